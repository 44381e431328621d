"""daskrec compare and daskrec backtest"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from daskrec.cli.evaluate import ListOptions, lists_at
from daskrec.cli.options import (
    AsJson,
    Cluster,
    ColumnOptions,
    Length,
    LogPath,
    assignments,
    given,
    split_ids,
    with_encoding,
    with_groups,
)
from daskrec.cli.output import note, print_json, say
from daskrec.cli.recommend import CatalogueOptions
from daskrec.cli.split import Split
from daskrec.cli.train import FeatureOptions, Weighting
from daskrec.errors import SettingError

LISTS = {"new": True, "repeats": False, None: None}  # `exclude_seen` for each value of --lists


@dataclass
class ContestOptions:
    """The options that both commands have."""

    models: Annotated[
        list[str] | None,
        Option(
            "--models",
            "--model",
            metavar="A,B",
            help="Names, NAME:SETTING=X:SETTING=Y, or files of lists.  [default: all]",
        ),
    ] = None
    list_options: ListOptions = None
    n: Length = 10
    lists: Annotated[str | None, Option(metavar="KIND", help="Judge only lists of new items, or repeats.")] = None
    metric: Annotated[str | None, Option(metavar="NAME", help="Decides the order, such as ndcg or rmse.")] = None
    liked_from: Annotated[float | None, Option(metavar="X", help="The lowest test rating that is relevant.")] = None
    seed: Annotated[int, Option(metavar="N", help="Of the split and the examples.")] = 0
    out: Annotated[str | None, Option("--out", "--report", metavar="FILE", help="Write the HTML report.")] = None
    items: Annotated[
        str | None, Option("--catalogue", "--items", metavar="FILE", help="A table of products, for their names.")
    ] = None
    items_id: Annotated[
        str | None,
        Option("--catalogue-id", "--items-id", metavar="COLUMN", help="Its ids.  [default: as in the log, else 0]"),
    ] = None
    names: Annotated[str | None, Option(metavar="COLUMN", help="Its column of names.")] = None
    examples: Annotated[int, Option(metavar="N", help="Users whose histories the report and the JSON show.")] = 4
    as_json: AsJson = False

    @contextmanager
    def running(
        self,
        log: list[str],
        test: str | None,
        columns: ColumnOptions,
        weighting: Weighting,
        features: FeatureOptions,
        cluster: Cluster,
    ) -> Iterator[dict[str, Any]]:
        """Check the options, start the cluster, and give the keywords of `daskrec.compare` or `daskrec.backtest`."""
        import daskrec
        from daskrec.selection.compare.lineup import names_lists
        from daskrec.storage.outputs import StorePath, check_file

        if self.lists not in LISTS:
            raise SettingError(f"--lists must be new or repeats, not {self.lists!r}. Files of lists go in --models.")
        if self.items and not self.names:
            raise SettingError("Say which column of --catalogue has the names, with --names COLUMN.")
        texts = [text.strip() for some in self.models or () for text in split_ids(some)]
        files = [text for text in texts if names_lists(text)]
        if self.out:
            if self.out.lower().endswith((".json", ".csv", ".parquet")):
                raise SettingError(
                    f"The report is HTML, which {self.out} is not named as. For JSON, use --json > FILE."
                )
            check_file(
                StorePath(self.out),
                [*columns.inputs(log), *features.paths(), *files, *filter(None, [test, self.items])],
            )
        features.table_options = with_encoding(features.table_options, columns.encoding)
        chosen = [lists_at(text, self.list_options, columns) if text in files else _model(text) for text in texts]
        with cluster.running():
            rows = columns.read(log)
            catalogue = CatalogueOptions(self.items, self.items_id, self.names, features.table_options)
            keywords = {
                "models": chosen if self.models else None,
                "n": self.n,
                "exclude_seen": LISTS[self.lists],
                "metric": self.metric and self.metric.lower(),
                "liked_from": self.liked_from,
                "seed": self.seed,
                "names": catalogue.read(self.names, rows.settings["item"]),
                "examples": self.examples,
                "exact_ids": columns.exact_ids or None,
                **features.read(rows.settings),
            }
            yield keywords | {"log": daskrec.pivot(rows, **given(weighting)) if given(weighting) else rows}

    def show(self, found: Any) -> None:
        if self.as_json:
            print_json(found.to_dict())
        else:
            say(str(found))
        if self.out:
            found.save(self.out)
            note(f"Wrote {self.out}")


@with_groups
def compare(
    log: LogPath,
    columns: ColumnOptions,
    how: Split,
    contest: ContestOptions,
    weighting: Weighting,
    features: FeatureOptions,
    cluster: Cluster,
    test: Annotated[str | None, Option(metavar="LOG", help="Test on this, in place of a split.")] = None,
) -> None:
    """Train every model that suits a log on one split, and compare their accuracy, time and memory.

    Example: daskrec compare sales/ --user customer --item sku --value quantity --time date --out report.html
    """
    import daskrec

    with contest.running(log, test, columns, weighting, features, cluster) as keywords:
        found = daskrec.compare(**keywords, test=test, **given(how))
    contest.show(found)


@with_groups
def backtest(
    log: LogPath,
    columns: ColumnOptions,
    contest: ContestOptions,
    weighting: Weighting,
    features: FeatureOptions,
    cluster: Cluster,
    periods: Annotated[int, Option(metavar="N", help="Periods to test on, up to the log's last day.")] = 4,
    days: Annotated[int, Option(metavar="N", help="In each period.")] = 7,
) -> None:
    """Test models on each of a log's last periods, after training on all the rows before that period.

    Example: daskrec backtest sales/ --user customer --item sku --time date --models popular,auto --out report.html
    """
    import daskrec

    with contest.running(log, None, columns, weighting, features, cluster) as keywords:
        found = daskrec.backtest(**keywords, periods=periods, days=days)
    contest.show(found)


def _model(text: str) -> Any:
    """An unfitted model from NAME or NAME:SETTING=X:SETTING=Y."""
    from daskrec.registry import model_type

    name, *settings = text.split(":")
    return model_type(name)(**assignments(settings, "--models"))

"""daskrec compare"""

from typing import Annotated, Any

from typer import Option

from daskrec.cli.options import (
    AsJson,
    Cluster,
    Columns,
    Length,
    LogPath,
    assignments,
    given,
    split_ids,
    with_encoding,
    with_groups,
)
from daskrec.cli.output import note, print_json, say
from daskrec.cli.recommend import Catalogue
from daskrec.cli.split import Split
from daskrec.cli.train import Features, Weighting
from daskrec.errors import SettingError

LISTS = {"new": True, "repeats": False, None: None}


@with_groups
def compare(
    log: LogPath,
    columns: Columns,
    how: Split,
    weighting: Weighting,
    features: Features,
    cluster: Cluster,
    models: Annotated[
        list[str] | None,
        Option("--models", "--model", metavar="A,B", help="Names, or NAME:SETTING=X:SETTING=Y.  [default: all]"),
    ] = None,
    test: Annotated[str | None, Option(metavar="LOG", help="Test on this, in place of a split.")] = None,
    n: Length = 10,
    lists: Annotated[str | None, Option(metavar="KIND", help="Judge only lists of new items, or repeats.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Decides the order.  [default: ndcg, rmse]")] = None,
    liked_from: Annotated[float | None, Option(metavar="X", help="The lowest test rating that is relevant.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Of the split and the examples.")] = 0,
    out: Annotated[str | None, Option("--out", "--report", metavar="FILE", help="Write the HTML report.")] = None,
    items: Annotated[str | None, Option(metavar="FILE", help="A table of products, for their names.")] = None,
    items_id: Annotated[str | None, Option(metavar="COLUMN", help="Its ids.  [default: as in the log, else 0]")] = None,
    names: Annotated[str | None, Option(metavar="COLUMN", help="Its column of names.")] = None,
    examples: Annotated[int, Option(metavar="N", help="Users whose histories the report and the JSON show.")] = 4,
    as_json: AsJson = False,
) -> None:
    """Train every model that suits a log on one split, and compare their accuracy, time and memory.

    Example: daskrec compare sales/ --user customer --item sku --value quantity --time date --out report.html
    """
    import daskrec
    from daskrec.storage.outputs import Place, check_file

    if lists not in LISTS:
        raise SettingError(f"--lists must be new or repeats, not {lists!r}.")
    if items and not names:
        raise SettingError("Say which column of --items has the names, with --names COLUMN.")
    if out:
        if out.lower().endswith((".json", ".csv", ".parquet")):
            raise SettingError(f"The report is HTML, which {out} is not named as. For JSON, use --json > FILE.")
        check_file(Place(out), [*columns.inputs(log), *features.paths(), *filter(None, [test, items])])
    features.table_options = with_encoding(features.table_options, columns.encoding)
    chosen = [_model(text) for some in models or () for text in split_ids(some)] if models else None
    with cluster.running():
        rows = columns.read(log)
        titles = Catalogue(items, items_id, names, features.table_options).read(names, rows.settings["item"])
        more = given(how) | features.read(rows.settings)
        found = daskrec.compare(
            daskrec.pivot(rows, **given(weighting)) if given(weighting) else rows,
            chosen,
            test=daskrec.read_log(test, **rows.settings) if test else None,
            n=n,
            exclude_seen=LISTS[lists],
            metric=metric,
            seed=seed,
            names=titles,
            examples=examples,
            liked_from=liked_from,
            exact_ids=columns.exact_ids or None,
            **more,
        )
    if as_json:
        print_json(found.to_dict())
    else:
        say(str(found))
    if out:
        found.save(out)
        note(f"Wrote {out}")


def _model(text: str) -> Any:
    from daskrec.registry import model_type

    name, *settings = text.strip().split(":")
    return model_type(name)(**assignments(settings, "--models"))

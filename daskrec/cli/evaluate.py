"""daskrec evaluate"""

from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Option

from daskrec.cli.options import (
    AsJson,
    Cluster,
    ColumnOptions,
    Length,
    LogPath,
    assignments,
    split_ids,
    with_encoding,
    with_groups,
)
from daskrec.cli.output import print_json, say
from daskrec.cli.recommend import CatalogueOptions, ListRules
from daskrec.errors import SettingError

METRICS = "rmse, mae, ndcg, precision, recall, hit_rate, map, mrr, auc, novelty, coverage, top20_share"
ListOptions = Annotated[
    list[str] | None,
    Option(
        "--list-option", metavar="NAME=VALUE", help="How to read lists made elsewhere, such as rank=slot or fill=false."
    ),
]


@with_groups
def evaluate(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A folder written by `daskrec train`, or with --train a file of lists.")
    ],
    log: LogPath,
    columns: ColumnOptions,
    rules: ListRules,
    catalogue: CatalogueOptions,
    cluster: Cluster,
    train: Annotated[
        str | None,
        Option(metavar="LOG", help="For lists made elsewhere: the rows before the test, or a model of them."),
    ] = None,
    list_options: ListOptions = None,
    n: Length = 10,
    metrics: Annotated[str | None, Option(metavar="A,B", help=f"Of {METRICS}.  [default: all]")] = None,
    candidates: Annotated[str | None, Option(metavar="FILE", help="Rank against these pairs alone.")] = None,
    liked_from: Annotated[float | None, Option(metavar="X", help="The lowest test rating that is relevant.")] = None,
    cold: Annotated[str, Option(metavar="HOW", help="Unknown users and items: drop, or fallback.")] = "drop",
    negatives: Annotated[str | None, Option(metavar="N", help="Items drawn for each user's AUC, or all.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed for drawing the negatives.")] = 0,
    per_user: Annotated[str | None, Option(metavar="FILE", help="Write each user's metrics: .csv or .parquet.")] = None,
    in_sample: Annotated[bool, Option("--in-sample", help="Accept rows that the model was trained on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure a saved model, or lists that were made elsewhere, on held-out rows.

    The log is read with the settings saved in the model, unless others are given.

    Example: daskrec evaluate model split/test.parquet -n 10
    """
    import pyarrow as pa

    import daskrec
    from daskrec.io.results import Results, check_output
    from daskrec.storage.outputs import StorePath

    catalogue.table_options = with_encoding(catalogue.table_options, columns.encoding)
    tables = candidates, *rules.paths(), catalogue.items, train
    inputs = [model, *columns.inputs(log), *filter(None, tables)]
    with cluster.running():
        judged, matrix, sources = _judged(model, train, columns, list_options)
        if per_user:
            check_output(StorePath(per_user), None, [*inputs, *sources])
        options = rules.keywords(matrix, catalogue) | {"exclude_seen": False if rules.include_seen else None}
        result = daskrec.evaluate(
            judged,
            columns.read(log, matrix.facts.settings),
            n,
            train=None if train is None else matrix,
            candidates=candidates,
            metrics=None if metrics is None else [name.strip().lower() for name in split_ids(metrics)],
            liked_from=liked_from,
            cold=cold,
            negatives=int(negatives) if negatives and negatives.isdecimal() else negatives,
            seed=seed,
            per_user=bool(per_user),
            in_sample=in_sample,
            exact_ids=columns.exact_ids,
            **options,
        )
        if per_user and result.per_user is not None:
            Results.of(pa.Table.from_pandas(result.per_user.reset_index(), preserve_index=False)).write(per_user)
    if as_json:
        print_json(result.to_dict())
    else:
        say(str(result))


def lists_at(path: str, list_options: list[str] | None, columns: ColumnOptions) -> Any:
    """--encoding applies to the lists too, unless --list-option names another."""
    import daskrec

    return daskrec.read_lists(path, **assignments(with_encoding(list_options, columns.encoding), "--list-option"))


def _judged(
    path: str, train: str | None, columns: ColumnOptions, list_options: list[str] | None
) -> tuple[Any, Any, Any]:
    """The model or the lists, the training matrix, and the files behind them."""
    import daskrec
    from daskrec.ingest.id_lists import has_table_suffix
    from daskrec.storage.outputs import StorePath
    from daskrec.storage.store import MANIFEST

    if train is None:
        if has_table_suffix(path) or list_options:
            raise SettingError("To judge lists that were made elsewhere, give the rows before the test as --train LOG.")
        model = daskrec.load(path)
        return model, model.fitted.matrix, model.fitted.inputs
    lists = lists_at(path, list_options, columns)
    store_path = StorePath(train)
    if store_path.fs.exists(f"{store_path.path}/{MANIFEST}"):
        matrix = daskrec.Interactions.open(train)
    else:  # --since and --until choose the rows of the test, so they do not apply here
        matrix = daskrec.pivot(replace(columns, since=None, until=None).read([train]))
    return lists, matrix, (*matrix.facts.sources, *lists.open().files)

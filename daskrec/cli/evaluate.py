"""daskrec evaluate"""

from typing import Annotated

from typer import Option

from daskrec.cli.options import (
    AsJson,
    Cluster,
    Columns,
    Length,
    LogPath,
    ModelPath,
    split_ids,
    with_encoding,
    with_groups,
)
from daskrec.cli.output import print_json, say
from daskrec.cli.recommend import Catalogue, ListRules

METRICS = "rmse, mae, ndcg, precision, recall, hit_rate, map, mrr, auc"


@with_groups
def evaluate(
    model: ModelPath,
    log: LogPath,
    columns: Columns,
    rules: ListRules,
    catalogue: Catalogue,
    cluster: Cluster,
    n: Length = 10,
    metrics: Annotated[str | None, Option(metavar="A,B", help=f"Of {METRICS}, coverage.  [default: all]")] = None,
    candidates: Annotated[str | None, Option(metavar="FILE", help="Rank against these pairs alone.")] = None,
    liked_from: Annotated[float | None, Option(metavar="X", help="The lowest test rating that is relevant.")] = None,
    cold: Annotated[str, Option(metavar="HOW", help="Unknown users and items: drop, or fallback.")] = "drop",
    negatives: Annotated[str | None, Option(metavar="N", help="Items drawn for each user's AUC, or all.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Of those draws.")] = 0,
    per_user: Annotated[str | None, Option(metavar="FILE", help="Write each user's metrics: .csv or .parquet.")] = None,
    in_sample: Annotated[bool, Option("--in-sample", help="Accept rows that the model was trained on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure a saved model on held-out rows.

    The log is read with the settings saved in the model, unless others are given.

    Example: daskrec evaluate model split/test.parquet -n 10
    """
    import pyarrow as pa

    import daskrec
    from daskrec.io.results import Results, check_output
    from daskrec.storage.outputs import Place

    catalogue.table_options = with_encoding(catalogue.table_options, columns.encoding)
    tables = candidates, rules.allow, rules.deny, rules.exclude, catalogue.items
    inputs = [model, *columns.inputs(log), *filter(None, tables)]
    with cluster.running():
        fitted = daskrec.load(model)
        if per_user:
            check_output(Place(per_user), None, [*inputs, *fitted.fitted.inputs])
        matrix = fitted.fitted.matrix
        options = rules.keywords(matrix, catalogue) | {"exclude_seen": False if rules.include_seen else None}
        result = daskrec.evaluate(
            fitted,
            columns.read(log, matrix.facts.settings),
            n,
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

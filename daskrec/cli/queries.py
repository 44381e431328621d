"""daskrec similar, explain and export"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli.options import AsJson, Cluster, ExactIds, Length, ModelPath, TableEncoding, id_list, with_groups
from daskrec.cli.output import print_frame
from daskrec.cli.recommend import hints, written
from daskrec.errors import SettingError

if TYPE_CHECKING:
    import pandas as pd

Out = Annotated[str | None, Option(metavar="PATH", help="A .parquet or .csv file, or a folder for parts.")]


def similar(
    model: ModelPath,
    items: Annotated[str | None, Option(metavar="IDS", help="A,B,C or a file.  [default: every item]")] = None,
    users: Annotated[str | None, Option(metavar="IDS", help="Find similar users instead.")] = None,
    n: Length = 10,
    out: Out = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """List the items most like some items, or the users most like some users.

    Example: daskrec similar model --items 85123A,22423 -n 5
    """
    import daskrec

    if items is not None and users is not None:
        raise SettingError("Give --items or --users, not both.")
    fitted = daskrec.load(model)
    matrix = fitted.fitted.matrix
    if users is not None:
        found = fitted.similar_users(id_list(users, encoding=encoding, **hints(matrix, "user")), n, exact_ids=exact_ids)
    else:
        chosen = matrix.items if items is None else id_list(items, encoding=encoding, **hints(matrix, "item"))
        found = fitted.similar_items(chosen, n, exact_ids=exact_ids)
    _deliver(found, out, (*fitted.fitted.inputs, *filter(None, [items, users])), as_json)


def explain(
    model: ModelPath,
    user: Annotated[str, Option(metavar="ID")],
    item: Annotated[str, Option(metavar="ID")],
    out: Out = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """Show which past purchases make up a user's score for an item.

    Example: daskrec explain model --user 17850 --item 22423
    """
    import daskrec

    fitted = daskrec.load(model)
    _deliver(fitted.explain(user, item, exact_ids=exact_ids), out, fitted.fitted.inputs, as_json)


def _deliver(frame: "pd.DataFrame", out: str | None, inputs: tuple[Any, ...], as_json: bool) -> None:
    import pyarrow as pa

    from daskrec.io.results import Results

    if out is None:
        return print_frame(frame, as_json)
    Results.of(pa.Table.from_pandas(frame, preserve_index=False), inputs).write(out)
    written(out, as_json)


@with_groups
def export(
    model: ModelPath,
    out: Annotated[str, Option(metavar="PATH", help="A .parquet or .csv file, or a folder for parts.")],
    cluster: Cluster,
    side: Annotated[str, Option(metavar="NAME", help="users or items.")] = "users",
    normalize: Annotated[bool, Option(help="Scale each vector to length 1. A zero vector stays zero.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write the users' or the items' vectors.

    Example: daskrec export model --side items --normalize --out products.parquet
    """
    import daskrec
    from daskrec.models.factors import FactorModel

    with cluster.running():
        fitted = daskrec.load(model)
        if not isinstance(fitted, FactorModel | daskrec.Auto):
            raise SettingError(f"The model {fitted.name} has no vectors. Train one with --model implicit-als or nmf.")
        fitted.vectors(side, normalize).write(out)
    written(out, as_json)

"""daskrec explain and export"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli.options import AsJson, Cluster, ExactIds, ModelPath, TableEncoding, with_encoding, with_groups
from daskrec.cli.output import print_frame
from daskrec.cli.recommend import Products, written
from daskrec.errors import SettingError

if TYPE_CHECKING:
    import pandas as pd

Out = Annotated[str | None, Option(metavar="PATH", help="A .parquet or .csv file, or a folder for parts.")]


@with_groups
def explain(
    model: ModelPath,
    catalogue: Products,
    user: Annotated[str, Option(metavar="ID", help="The customer.")],
    item: Annotated[str, Option(metavar="ID", help="The recommended product.")],
    out: Out = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """Show which past purchases make up a user's score for an item.

    Example: daskrec explain model --user 17850 --item 22423
    """
    import daskrec

    loaded = daskrec.load(model)
    catalogue.table_options = with_encoding(catalogue.table_options, encoding)
    names = catalogue.read(catalogue.names, loaded.fitted.matrix.facts.settings.get("item"))
    terms = loaded.explain(user, item, names=names, exact_ids=exact_ids)
    deliver(terms, out, (*loaded.fitted.inputs, *filter(None, [catalogue.items])), as_json)


def deliver(frame: "pd.DataFrame", out: str | None, inputs: tuple[Any, ...], as_json: bool) -> None:
    """Print a result, or write it to `out`, which must not be one of `inputs`."""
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
        loaded = daskrec.load(model)
        if not isinstance(loaded, FactorModel | daskrec.Auto):
            raise SettingError(
                f"The model {loaded.name} has no vectors. Train one with --model auto, implicit-als or nmf."
            )
        loaded.vectors(side, normalize).write(out)
    written(out, as_json)

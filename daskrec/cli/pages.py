"""daskrec similar, together, audience and segments"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli.options import (
    AsJson,
    Cluster,
    ExactIds,
    Length,
    ModelPath,
    TableEncoding,
    id_list,
    reading_tables,
    showing_matches,
    with_encoding,
    with_groups,
)
from daskrec.cli.output import note, print_frame
from daskrec.cli.queries import Out, deliver
from daskrec.cli.recommend import ItemRules, Products, hints, written
from daskrec.errors import SettingError

if TYPE_CHECKING:
    from daskrec.io.results import Results
    from daskrec.kernels.jit import Array
    from daskrec.models.base import Model
    from daskrec.models.fitted import Fitted
    from daskrec.models.queries import Query

Items = Annotated[str | None, Option("--items", metavar="IDS", help="A,B,C or a file.  [default: every item]")]
Wide = Annotated[bool, Option("--wide", help="One row for each item.")]


@with_groups
def similar(
    model: ModelPath,
    rules: ItemRules,
    catalogue: Products,
    cluster: Cluster,
    chosen: Items = None,
    users: Annotated[str | None, Option(metavar="IDS", help="Find similar users instead.")] = None,
    n: Length = 10,
    wide: Wide = False,
    out: Out = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """List the items most like some items, or the users most like some users.

    Example: daskrec similar model --items 85123A,22423 -n 5
    """
    from daskrec.models import related

    if chosen is not None and users is not None:
        raise SettingError("Give --items or --users, not both.")
    if users is not None and (wide or catalogue.names or rules != ItemRules()):
        raise SettingError("Rules, --names and --wide are for lists of items. Leave them out with --users.")
    catalogue.table_options = with_encoding(catalogue.table_options, encoding)
    with _loaded(model, cluster, out, [chosen, users, catalogue.items, *rules.paths()]) as loaded:
        fitted = loaded.fitted
        if users is not None:
            ids = id_list(users, **hints(fitted.matrix, "user"), **catalogue.options)
            return deliver(loaded.similar_users(ids, n, exact_ids=exact_ids), out, fitted.inputs, as_json)
        codes, query = _request(fitted, related.SIMILAR, chosen, rules, catalogue, n=n, wide=wide, exact_ids=exact_ids)
        _deliver_all(related.similar_results(fitted, codes, query), out, as_json)


@with_groups
def together(
    model: ModelPath,
    rules: ItemRules,
    catalogue: Products,
    cluster: Cluster,
    chosen: Items = None,
    n: Length = 10,
    min_orders: Annotated[int, Option(metavar="N", help="Only pairs that were in this many orders.")] = 2,
    wide: Wide = False,
    out: Out = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """List the items that are bought in the same orders as some items, or as each item.

    Train with --order if the log has order numbers. Otherwise a customer's day is an order.

    Example: daskrec together model --items 22423 --catalogue products.csv --names name
    """
    from daskrec.models.related import OTHER
    from daskrec.models.together import partners_of, together_results

    catalogue.table_options = with_encoding(catalogue.table_options, encoding)
    with _loaded(model, cluster, out, [chosen, catalogue.items, *rules.paths()]) as loaded:
        fitted = loaded.fitted
        codes, query = _request(fitted, OTHER, chosen, rules, catalogue, n=n, wide=wide, exact_ids=exact_ids)
        _deliver_all(together_results(fitted, partners_of(fitted, min_orders), codes, query), out, as_json)


@with_groups
def audience(
    model: ModelPath,
    catalogue: Products,
    cluster: Cluster,
    chosen: Annotated[str | None, Option("--items", metavar="IDS", help="The products: A,B,C or a file.")] = None,
    category: Annotated[str | None, Option(metavar="COLUMN", help="The column of categories in --catalogue.")] = None,
    within: Annotated[list[str] | None, Option("--in", metavar="NAME", help="A category, in place of --items.")] = None,
    n: Annotated[int, Option("-n", metavar="N", help="Customers in the audience.")] = 1000,
    exclude_seen: Annotated[
        bool | None,
        Option("--exclude-seen/--include-seen", help="Leave out those who have any.  [default: only on ratings]"),
    ] = None,
    repeat_after: Annotated[float | None, Option(metavar="DAYS", help="Leave out the last days' buyers.")] = None,
    allow_users: Annotated[str | None, Option(metavar="IDS", help="Only these customers: a file, or A,B,C.")] = None,
    deny_users: Annotated[str | None, Option(metavar="IDS", help="Never these customers.")] = None,
    out: Out = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """List the customers who are likeliest to buy any of some products, or anything in a category.

    Example: daskrec audience model --items 22423,22699 -n 500 --deny-users unsubscribed.csv --out campaign.csv
    """
    if (chosen is None) == (not within):
        raise SettingError("Give either --items, or a category with --catalogue FILE --category COLUMN --in NAME.")
    if (category is None) != (not within):
        raise SettingError("--category names the catalogue's column, and --in a category in it. Give both.")
    if catalogue.names:
        raise SettingError("An audience lists customers, so it has no product names. Leave out --names.")
    catalogue.table_options = with_encoding(catalogue.table_options, encoding)
    with _loaded(model, cluster, out, [chosen, catalogue.items, allow_users, deny_users]) as loaded:
        matrix = loaded.fitted.matrix
        with reading_tables():
            items = id_list(chosen, **hints(matrix, "item"), **catalogue.options)
            allowed = id_list(allow_users, **hints(matrix, "user"), **catalogue.options)
            denied = id_list(deny_users, **hints(matrix, "user"), **catalogue.options)
        if within:
            items = _members_of(within, catalogue.read(category, matrix.facts.settings.get("item")))
        found = loaded.audience(
            items,
            n,
            exclude_seen=exclude_seen,
            repeat_after=repeat_after,
            allow_users=allowed,
            deny_users=denied,
            exact_ids=exact_ids,
        )
        deliver(found, out, loaded.fitted.inputs, as_json)


@with_groups
def segments(
    model: ModelPath,
    catalogue: Products,
    cluster: Cluster,
    n: Annotated[int, Option("-n", metavar="N", help="Leading products of each segment.")] = 5,
    out: Annotated[
        str | None, Option(metavar="PATH", help="Write each user's segment: .parquet, .csv or parts.")
    ] = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """Show the customer segments of an nmf model, with their sizes and leading products.

    Example: daskrec segments model --catalogue products.csv --names name --out segments.csv
    """
    from daskrec.models.nmf import NMF

    catalogue.table_options = with_encoding(catalogue.table_options, encoding)
    with _loaded(model, cluster, out, [catalogue.items]) as loaded:
        if not isinstance(loaded, NMF):
            raise SettingError(
                f"{model} holds a model {loaded.name}, which has no segments. Train one with --model nmf, and "
                "--factors for the number of segments."
            )
        names = catalogue.read(catalogue.names, loaded.fitted.matrix.facts.settings.get("item"))
        found = loaded.segments(names, n, exact_ids=exact_ids)
        if out:
            found.members.write(out)
            note(f"Wrote {out}")
    print_frame(found.summary, as_json)


@contextmanager
def _loaded(model: str, cluster: Cluster, out: str | None, tables: list[str | None]) -> Iterator["Model"]:
    """Check that `out` replaces no input, and load the model. A cluster starts only if an option describes one."""
    import daskrec
    from daskrec.io.results import check_output
    from daskrec.storage.outputs import StorePath

    if out:
        check_output(StorePath(out), None, [model, *filter(None, tables)])
    with ExitStack() as stack:
        if replace(cluster, quiet=False, dashboard=True) != Cluster():
            stack.enter_context(cluster.running())
        elif not cluster.quiet:
            stack.enter_context(showing_matches())
        yield daskrec.load(model)


def _request(
    fitted: "Fitted", column: str, chosen: str | None, rules: ItemRules, catalogue: Products, **options: Any
) -> tuple["Array | None", "Query"]:
    """The codes of the items that are asked about, or None for all, and the query."""
    from daskrec.models.related import known_items, parse_related

    matrix = fitted.matrix
    options |= rules.item_keywords(matrix, catalogue)
    with reading_tables():
        items = id_list(chosen, **hints(matrix, "item"), **catalogue.options)
        if rules.exclude:
            options["exclude"] = _excluded_pairs(rules.exclude, fitted, column, catalogue.options)
    query = parse_related(fitted, column, **options)
    return None if items is None else known_items(fitted, items, query.exact_ids), query


def _excluded_pairs(path: str, fitted: "Fitted", column: str, options: dict[str, Any]) -> Any:
    """The pairs of items in a long or a wide result of `similar` or `together`, or in any file of two columns."""
    from daskrec.ingest import read_table
    from daskrec.ingest.id_lists import read_pairs
    from daskrec.ingest.options import Options
    from daskrec.ingest.sources import open_source
    from daskrec.models.related import listed_columns

    columns = open_source(path, Options.check(**options)).first.columns
    if "item" in columns and (listed := listed_columns(columns)):
        return read_table(path, ["item", *listed], ids=["item", *listed], **options)
    pairs = read_pairs(path, {"user": "item", "item": column}, fitted.matrix.item_ids, **options)
    return pairs.rename_columns(["item", column])


def _members_of(wanted: list[str], categories: Any) -> Any:
    """The ids of the products in any of these categories."""
    from difflib import get_close_matches

    known = categories.astype(str).unique().tolist()
    for name in wanted:
        if name not in known:
            lower = {other.lower(): other for other in known}
            close = [lower[match] for match in get_close_matches(name.lower(), lower)] or known[:5]
            raise SettingError(f"No product is in the category {name!r}. There are {', '.join(map(repr, close))}.")
    return categories.index[categories.astype(str).isin(wanted)]


def _deliver_all(results: "Results", out: str | None, as_json: bool) -> None:
    """Print lists that come as tasks, or write them to `out` block by block."""
    import pyarrow as pa

    from daskrec.ids.to_pandas import to_pandas

    if out is None:
        return print_frame(to_pandas(pa.concat_tables(results.stream(pa.table))), as_json)
    results.write(out)
    written(out, as_json)

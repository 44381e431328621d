"""daskrec recommend"""

import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli.options import (
    AsJson,
    Cluster,
    ExactIds,
    Length,
    ModelPath,
    TableEncoding,
    TableOptions,
    assignments,
    column,
    id_column,
    id_list,
    reading_tables,
    showing_matches,
    split_ids,
    with_encoding,
    with_groups,
)
from daskrec.cli.output import note, print_frame, print_json
from daskrec.errors import SettingError

if TYPE_CHECKING:
    from daskrec.matrix import Interactions

# The headers that the columns of a file of boosts are known by, as `loose` spells them.
_ITEM_HEADERS = "item", "itemid", "productid", "sku", "id"
_BOOST_HEADERS = "boost", "multiplier", "factor"


@dataclass
class CatalogueOptions:
    """The table of products from which names and categories are read."""

    items: Annotated[
        str | None,
        Option("--catalogue", "--items", metavar="FILE", help="A table of products, for names or categories."),
    ] = None
    items_id: Annotated[
        str | None,
        Option(
            "--catalogue-id",
            "--items-id",
            metavar="COLUMN",
            help="Its column of ids.  [default: the one named as in the log, else the first]",
        ),
    ] = None
    names: Annotated[str | None, Option(metavar="COLUMN", help="Its column of names, to show beside ids.")] = None
    table_options: TableOptions = None

    @property
    def options(self) -> dict[str, Any]:
        return assignments(self.table_options, "--table-option")

    @reading_tables()
    def read(self, name: str | None, in_log: Any) -> Any:
        """One column of the table as a Series by id."""
        from daskrec.ids.to_pandas import to_pandas
        from daskrec.ingest import read_table

        if name is None:
            return None
        if self.items is None:
            raise SettingError(f"Give the table that has the column {name!r} with --catalogue FILE.")
        columns = {"item": id_column(self.items, self.items_id, in_log, **self.options), "text": column(name)}
        table = read_table(self.items, columns, ids=["item"], numeric=False, **self.options)
        # An id with several texts, as when the log itself is the table, gets its most frequent one.
        counts = to_pandas(table.drop_null()).groupby(["item", "text"], sort=False).size()
        return counts.sort_values(ascending=False, kind="stable").index.to_frame().set_index("item")["text"]


@dataclass
class Products(CatalogueOptions):
    """The catalogue's options, for commands in which --items is not another name for --catalogue."""

    items: Annotated[
        str | None, Option("--catalogue", metavar="FILE", help="A table of products, for names or categories.")
    ] = None


@dataclass
class ItemRules:
    """The rules that any list takes, whether it is for a user or for an item."""

    allow: Annotated[str | None, Option(metavar="IDS", help="Only these items: a file, or A,B,C.")] = None
    deny: Annotated[str | None, Option(metavar="IDS", help="Never these items.")] = None
    exclude: Annotated[str | None, Option(metavar="FILE", help="Pairs never to list: whose list, and the item.")] = None
    sold_within: Annotated[float | None, Option(metavar="DAYS", help="Only items sold in the log's last days.")] = None
    category: Annotated[str | None, Option(metavar="COLUMN", help="The column of categories in --catalogue.")] = None
    max_per_category: Annotated[int | None, Option(metavar="N", help="The most items from one category.")] = None
    boost: Annotated[str | None, Option(metavar="FILE", help="Items, each with a multiplier of its score.")] = None
    novelty: Annotated[float | None, Option(metavar="X", help="From 0 to 1: how far to hold bestsellers back.")] = None

    def paths(self) -> list[str | None]:
        """The files that may be read, which no output must replace."""
        return [self.allow, self.deny, self.exclude, self.boost]

    @reading_tables()
    def item_keywords(self, matrix: "Interactions", catalogue: CatalogueOptions) -> dict[str, Any]:
        """The rules as keywords of a query, apart from `exclude`, whose pairs depend on the kind of list."""
        in_log = matrix.facts.settings.get("item")
        options = catalogue.options
        allow = id_list(self.allow, **hints(matrix, "item"), **options)
        if allow is not None and not len(allow):
            raise SettingError(f"--allow {self.allow!r} has no ids, so every list would be empty.")
        return {
            "allow": allow,
            "deny": id_list(self.deny, **hints(matrix, "item"), **options),
            "sold_within": self.sold_within,
            "categories": catalogue.read(self.category, in_log),
            "max_per_category": self.max_per_category,
            "boost": None if self.boost is None else _boosts(self.boost, in_log, options),
            "novelty": self.novelty,
            "names": catalogue.read(catalogue.names, in_log),
        }


@dataclass
class ListRules(ItemRules):
    """The rules of users' lists."""

    include_seen: Annotated[bool, Option("--include-seen", help="Allow items that the user has bought.")] = False
    repeat_after: Annotated[float | None, Option(metavar="DAYS", help="Allow an item again after so long.")] = None

    @reading_tables()
    def keywords(self, matrix: "Interactions", catalogue: CatalogueOptions) -> dict[str, Any]:
        return self.item_keywords(matrix, catalogue) | {
            "exclude_seen": not self.include_seen,
            "exclude": _excluded_pairs(self.exclude, matrix, catalogue.options) if self.exclude else None,
            "repeat_after": self.repeat_after,
        }


def _boosts(path: str, in_log: Any, options: dict[str, Any]) -> Any:
    """A table with a column of items and one of multipliers, as a Series by id."""
    from daskrec.ids.to_pandas import to_pandas
    from daskrec.ingest import read_table
    from daskrec.ingest.inputs import loose

    cells = read_table(path, numeric=False, **options)
    headers = [loose(name) for name in cells.column_names]
    while len(headers) > 2 and cells[len(headers) - 1].null_count == len(cells) > 0:  # left by a trailing separator
        headers.pop()
    item_headers = [loose(in_log), *_ITEM_HEADERS] if isinstance(in_log, str) else _ITEM_HEADERS
    item = next((headers.index(name) for name in item_headers if name in headers), None)
    boost = next((headers.index(name) for name in _BOOST_HEADERS if name in headers), None)
    if (item is None or boost is None) and len(headers) != 2:
        raise SettingError(
            f"{path} must have just two columns, the item and its multiplier, or else columns named item and boost."
        )
    if item is None:
        item = 1 if boost == 0 else 0
    if boost is None:
        boost = 1 - item
    table = read_table(path, {"item": item, "boost": boost}, ids=["item"], **options)
    return to_pandas(table.filter(table["item"].is_valid())).set_index("item")["boost"]


def _excluded_pairs(path: str, matrix: "Interactions", options: dict[str, Any]) -> Any:
    from daskrec.ids.matching import match_ids
    from daskrec.ids.to_pandas import to_pandas
    from daskrec.ingest.id_lists import read_pairs

    pairs = read_pairs(path, matrix.facts.settings, matrix.item_ids, **options)
    if len(pairs) and matrix.user_ids.codes(pairs["user"]).max() < 0 and matrix.item_ids.codes(pairs["item"]).max() < 0:
        # These are the wrong columns, or their ids are damaged.
        match_ids(pairs["item"], matrix.item_ids, path, "item", require_some=True)
    return to_pandas(pairs)


def hints(matrix: "Interactions", side: str) -> dict[str, Any]:
    """The keywords that help `read_ids` to tell a header from an id."""
    name = matrix.facts.settings.get(side)
    return {"prefer": [name] if isinstance(name, str) else [], "known": getattr(matrix, f"{side}_ids").canonical}


@with_groups
def recommend(
    model: ModelPath,
    rules: ListRules,
    catalogue: CatalogueOptions,
    cluster: Cluster,
    users: Annotated[
        str | None, Option(metavar="ID,ID", help="The users to make lists for.  [default: everyone]")
    ] = None,
    users_file: Annotated[str | None, Option(metavar="FILE", help="A list of users.")] = None,
    basket: Annotated[str | None, Option(metavar="ID,ID", help="Items of a visitor, or of one of --users.")] = None,
    n: Length = 10,
    wide: Annotated[bool, Option("--wide", help="One row for each user.")] = False,
    because: Annotated[bool, Option("--because", help="Add the purchase that counts most for each item.")] = False,
    out: Annotated[str | None, Option(metavar="PATH", help="A .parquet or .csv file, or a folder for parts.")] = None,
    form: Annotated[str | None, Option("--format", metavar="NAME", help="parquet, csv or mahout.")] = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """List the best items for some users, or for all.

    Without --out, the lists of the users that you name are printed as a table, and those of everyone as CSV.

    Example: daskrec recommend model -n 10 --out recs.parquet
    """
    import pyarrow as pa

    import daskrec
    from daskrec.ids.to_pandas import to_pandas
    from daskrec.ingest import read_ids
    from daskrec.io.results import Results, check_output
    from daskrec.storage.outputs import StorePath

    if users_file is not None and (users is not None or basket is not None):
        raise SettingError("Give only one of --users-file, --users and --basket. A basket may go with one of --users.")
    if basket is not None and users is not None and len(split_ids(users)) != 1:
        raise SettingError(f"A basket belongs to one customer, but --users names {len(split_ids(users))}.")
    if form == "mahout" and (wide or because or basket):
        raise SettingError("Mahout's format has its own layout, by user id. Leave out --wide, --because and --basket.")
    if out is None and form not in (None, "csv", "mahout"):
        raise SettingError(f"Only csv and mahout can be printed. Give --out for {form!r}.")
    catalogue.table_options = with_encoding(catalogue.table_options, encoding)
    tables = users, users_file, basket, *rules.paths(), catalogue.items
    inputs = [model, *filter(None, tables)]
    if out:
        check_output(StorePath(out), form, inputs)
    everyone = users is None and users_file is None and basket is None
    counts = nullcontext() if cluster.quiet else showing_matches()
    with cluster.running() if everyone or cluster.scheduler else counts:
        loaded = daskrec.load(model)
        matrix = loaded.fitted.matrix
        options = rules.keywords(matrix, catalogue) | {"n": n, "wide": wide, "because": because, "exact_ids": exact_ids}
        if basket is not None:
            items = _ids_or_file(basket, matrix, "item", catalogue)
            found = loaded.recommend_for(items, user=None if users is None else split_ids(users)[0], **options)
            lists = pa.Table.from_pandas(found, preserve_index=False)
            results = Results.of(lists, loaded.fitted.inputs)
        else:
            chosen = None if users is None else _ids_or_file(users, matrix, "user", catalogue)
            if users_file is not None:
                chosen = read_ids(users_file, **hints(matrix, "user"), **catalogue.options)
            results = loaded.lists(chosen, **options)
        if out:
            results.write(out, form)
        elif form or (everyone and not as_json):
            results.write_text(sys.stdout.buffer, form or "csv")
        else:
            print_frame(to_pandas(pa.concat_tables(results.stream(pa.table))), as_json)
    if out:
        written(out, as_json)


def _ids_or_file(text: str, matrix: "Interactions", side: str, catalogue: CatalogueOptions) -> Any:
    """Ids as A,B,C or in a file. Unlike in `id_list`, a file must be named like a table, and not like a known id."""
    from daskrec.ingest.id_lists import has_table_suffix, read_ids

    if has_table_suffix(text) and getattr(matrix, f"{side}_ids").codes(split_ids(text)).max() < 0:
        return read_ids(text, **hints(matrix, side), **catalogue.options)
    return split_ids(text)


def written(out: str, as_json: bool) -> None:
    """Say where the result was written."""
    if as_json:
        print_json({"path": out})
    else:
        note(f"Wrote {out}")

"""Lists of ids, such as the users to recommend for or the items to leave out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.arrow_streams import is_stream
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.types import TEXT, alike, flat, labels
from daskrec.ingest.headers import is_name
from daskrec.ingest.inputs import Column, Input, loose
from daskrec.ingest.options import Options, listed
from daskrec.ingest.sources import EmptyError, Source, names_in, open_source
from daskrec.ingest.tables import pair_columns, read_columns, read_table

_ID_NAME = re.compile(r"(^|[ _-])(?i:id|sku|ean|code)$|[a-z](I[dD]|Code)$")
_THING = re.compile("item|product|article|movie|film|user|customer")
_DESCRIPTION = re.compile("name|title|category|price|quantity|qty|amount|value|rating|count|date|time")
_TABLE_SUFFIXES = ".csv", ".txt", ".tsv", ".parquet", ".xlsx", ".gz"
_WIDE_ITEM = re.compile("item[0-9]+")


def has_table_suffix(text: str) -> bool:
    """Whether text ends as the name of a file of ids does."""
    return text.lower().endswith(_TABLE_SUFFIXES)


def wide_columns(names: Sequence[Any]) -> list[Any]:
    """The columns that hold the items of lists with one row for each user."""
    return [name for name in names if _WIDE_ITEM.fullmatch(loose(str(name)))]


def read_ids(
    path: Any,
    column: Column | None = None,
    *,
    prefer: Sequence[Column] = (),
    known: Any = None,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> pa.Array:
    """The distinct canonical ids in a file, in order: one to a line, all on one line, or a column of a table.

    A first line is a header if it is a usual name of a column, such as customer_id or SKU.
    prefer: names to look for, such as that of the log's own column. known: ids that exist, and so are no header.
    """
    chosen = Options.check(**options)
    asked = listed(column)
    prefer = listed(prefer)
    try:
        opened = open_source(path, chosen, asked, storage_options, spaces=False)
        if len(opened.first.names) == 1 and not is_stream(path) and chosen.header is None and not names_in(asked):
            bare = open_source(path, replace(chosen, header=False), (), storage_options, spaces=False)
            lists = [_below_header(replace(bare, inputs=[one]), prefer, known) for one in bare.inputs]
            return labels(pa.concat_arrays(alike(*lists))).unique()
    except EmptyError:
        return pa.array([], pa.int64())
    first = opened.first
    if column is None and len(first.names) > 1:
        if not first.headed and len(opened.inputs) == 1 and len(first.sample(0)) == 1:
            cells = alike(*(first.ids(array) for array in first.head(list(range(len(first.names))))))
            return labels(pa.concat_arrays(cells)).drop_null().unique()
        column = _id_column(first, prefer)
    ids = _ids(opened, column or 0).unique()
    name = first.columns[first.find(column or 0, "column")]
    return _without_header(ids, name, known) if first.headed and not first.types else ids


def _without_header(ids: pa.Array, header: str, known: Any) -> pa.Array:
    """The ids without the header, which files that were joined end to end repeat."""
    if ids.type != TEXT or pc.is_in(*alike(labels([header]), labels([] if known is None else known)))[0].as_py():
        return ids
    return labels(ids.filter(pc.not_equal(pc.utf8_ltrim(ids, "\ufeff"), header))).unique()


def _ids(opened: Source, column: Column) -> pa.Array:
    return flat(read_columns(opened, {"id": column}, ["id"])["id"]).drop_null()


def _id_column(first: Input, prefer: Sequence[Column]) -> int:
    own = {i: name for i, name in enumerate(first.names) if name != str(i) and not name.startswith("__index_level_")}
    preferred = [i for name in prefer for i in own if loose(own[i]) == loose(str(name))]
    for fitting in (preferred[:1], list(own), [i for i in own if _ID_NAME.search(own[i])]):
        if len(fitting) == 1:
            return fitting[0]
    raise LogError(
        f"{first.name}: a list of ids has one column, but this has {len(first.names)} "
        f"({', '.join(map(repr, first.names[:10]))}). Keep only the ids, or name their column with column=."
    )


def table_id_column(path: Any, in_log: Any, **options: Any) -> Column:
    """The column of a side table that has the log's name for its ids, else the first, unless that is in doubt."""
    first = open_source(path, Options.check(**options)).first
    if isinstance(in_log, str):
        if loose(in_log) in map(loose, first.columns):
            return in_log
        first.require_readable_header(in_log)
    leading, *others = first.names
    rivals = [name for name in others if _ID_NAME.search(name) or _THING.fullmatch(loose(name))]
    if rivals and not _ID_NAME.search(leading) and (not is_name(leading) or _DESCRIPTION.search(loose(leading))):
        raise LogError(
            f"{first.name}: no column is named as in the log, and its ids may be in {rivals[0]!r} and not in the first "
            "column. Name their column with --items-id, --item-features-id or --user-features-id."
        )
    return 0


def _below_header(opened: Source, prefer: Sequence[Column], known: Any) -> pa.Array:
    """The ids below a header, if there is one. A word above numbers, like POST above 22423, is not enough for that."""
    one = opened.first
    if len(one.names) > 1:
        raise LogError(f"{one.name}: a list of ids has one column, but this has {len(one.names)}.")
    ids = _ids(opened, 0)
    if one.headed or ids.type != TEXT:
        return ids
    ids = ids.filter(pc.not_equal(ids, "```"))  # copied from a page with its code fence
    top = ids[:20].to_pylist()
    exists = pc.is_in(*alike(ids[:20], labels([] if known is None else known))).to_pylist()
    preferred = {loose(str(name)) for name in prefer if not str(name).isdecimal()}
    for i, cell in enumerate(top[:4]):
        below = top[i + 1 :]
        named = loose(cell) in preferred or (is_name(cell) and not (below and all(map(is_name, below))))
        odd = known is not None and i == 0 and bool(below) and all(exists[1:]) and not any(map(str.isdigit, cell))
        if (named or odd) and not exists[i]:
            return _without_header(ids[i + 1 :], cell, known)
        if exists[i] or " " not in cell:  # only titles stand above a header
            break
    return ids


def read_pairs(path: Any, settings: Mapping[str, Any], items: SortedIds, **options: Any) -> pa.Table:
    """A file of users and their items as the columns user and item. It has a row for each pair, or is wide.

    settings: those of the log, whose names for the columns are looked for. items: the items of the log.
    """
    opened = open_source(path, Options.check(**options))
    user, item = pair_columns(path, settings, **options)
    wide = [] if isinstance(item, str) else wide_columns(opened.first.columns)
    columns = {"user": user} | {f"item {place}": name for place, name in enumerate(wide or [item])}
    users, *lists = map(flat, read_table(path, columns, ids=list(columns), **options).columns)
    if not wide and not isinstance(item, str):
        _refuse_other_layouts(opened, lists[0], {opened.first.find(user, "user"), item}, items)
    pairs = {"user": pa.concat_arrays([users] * len(lists)), "item": pa.concat_arrays(alike(*lists))}
    return pa.table(pairs).drop_null()


def _refuse_other_layouts(opened: Source, found: pa.Array, used: set[int], items: SortedIds) -> None:
    """Where the item column was taken by position, no other column may hold items, and no cell a whole list."""
    first = opened.first
    advice = "Save one pair to a row under the header user,item, or name the item columns item_1, item_2 and so on."
    for position in sorted(set(range(len(first.names))) - used):
        try:
            cells = first.ids(first.head([position])[0]).drop_null()
        except LogError:  # scores and the like
            continue
        if len(cells) and np.mean(items.codes(cells) >= 0) > 0.5:
            raise LogError(f"{first.name}: more than one column seems to hold items. {advice}")
    if found.type == TEXT and items.codes(found).max(initial=-1) < 0:
        parts = pc.split_pattern_regex(found[:100], r"[][,;|:\s]+").flatten()
        if items.codes(labels(parts.filter(pc.invert(pc.match_substring(parts, "."))))).max(initial=-1) >= 0:
            raise LogError(f"{first.name}: a cell holds several items, as in {found[0].as_py()!r:.60}. {advice}")

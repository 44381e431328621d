"""Side tables and feature tables. They are small enough to be read at once, by the readers that logs use."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError, SettingError
from daskrec.ids.to_pandas import to_pandas
from daskrec.ids.types import TEXT, alike, flat, has_byte, is_text, narrow, nullify, to_text
from daskrec.ingest import numbers
from daskrec.ingest.cleaning import blame, without_ids
from daskrec.ingest.date_columns import with_dates
from daskrec.ingest.inputs import Column, Input, loose
from daskrec.ingest.options import Options, listed
from daskrec.ingest.sources import Source, open_source
from daskrec.ingest.totals import ends_with_totals

if TYPE_CHECKING:
    import pandas as pd

_SHEET_ERRORS = ["", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
_MOSTLY = 0.8  # the share of a column's distinct values that makes it a column of amounts
Part = tuple[Input, int, pa.Array]


def read_table(
    source: Any,
    columns: Sequence[Column] | Mapping[str, Column] | None = None,
    *,
    ids: Sequence[Column] = (),
    numeric: bool = True,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> pa.Table:
    """A small table in any form that `read_log` takes, with the same reading options.

    columns: those to read, by default all. A dict gives them new names: {"item": "StockCode", "name": 2}.
    ids: those among them that hold ids, by their new names if they have any. They come back canonical.
    numeric: whether a column of text that holds only numbers becomes numbers.
    Empty cells are null. Columns of a file without a header are called "0", "1" and so on.
    """
    chosen = Options.check(**options)
    if isinstance(columns, Mapping):
        opened = open_source(source, chosen, list(columns.values()), storage_options)
        return read_columns(opened, columns, list(map(str, listed(ids))), numeric, chosen)
    columns = None if columns is None else listed(columns)
    ids = listed(ids)
    opened = open_source(source, chosen, [*listed(columns), *ids], storage_options)
    named = _by_name(opened.first, _positions(opened, columns))
    id_positions = {opened.first.find(column, "ids") for column in ids}
    return read_columns(opened, named, [n for n, i in named.items() if i in id_positions], numeric, chosen)


def pair_columns(path: Any, settings: Mapping[str, Any], too_wide: str | None = None, **options: Any) -> list[Column]:
    """The columns named as in the log's `settings`, or user and item. One without such a name is the first other.

    too_wide: the error, with {} for their number, if there are not two columns and their names do not settle it.
    """
    in_log = {side: name for side in ("user", "item") if isinstance(name := settings.get(side), str)}
    first = open_source(path, Options.check(**options), list(in_log.values())).first
    for name in in_log.values():
        first.require_readable_header(name)
    columns = first.columns
    places = {loose(name): place for place, name in reversed(list(enumerate(columns)))}
    found = [places.get(loose(in_log.get(side, side)), places.get(side)) for side in ("user", "item")]
    if None in found and too_wide and len(columns) != 2:
        raise LogError(f"{first.name}: {too_wide.format(len(columns))}")
    others = (place for place in range(3) if place not in found)
    return [next(others) if place is None else columns[place] for place in found]


def read_features(
    path: Any,
    id: Column,
    columns: Sequence[Column] | None = None,
    *,
    repeats: str = "error",
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """Facts about users or items, as a DataFrame indexed by id. `path` and `options` are as in `read_log`.

    Columns of numbers or dates get those types, other text stays text, lists in Parquet stay lists, and empty cells are
    missing. Rows without an id, a last row of totals, and further rows of one id are left out, and are counted by
    reason in the frame's `attrs["dropped"]`.
    repeats: where the rows of one id disagree, "error", or which to keep: "first" or "last".
    """
    if repeats not in ("error", "first", "last"):
        raise SettingError(f"repeats must be 'error', 'first' or 'last', not {repeats!r}.")
    chosen = Options.check(**options)
    columns = None if columns is None else listed(columns)
    opened = open_source(path, chosen, [id, *listed(columns)], storage_options)
    first = opened.first
    key = first.find(id, "id")
    named = _by_name(first, [key, *_positions(opened, columns)])
    name = next(iter(named))
    parts = _without_notes(_read_parts(opened, named, [name], chosen), name)
    table = _typed_table(parts, [name], True, chosen.decimal)
    if columns is None:  # what a trailing separator or pandas' own row numbers leave
        table = table.drop_columns([n for n, i in named.items() if i != key and _is_filler(table[n], first, i)])
    dropped = {"no id": table[name].null_count}
    while len(table) > 1 and not table[name][-1].is_valid:  # notes may follow the totals
        table = table[:-1]
    if not first.types and ends_with_totals(table, opened.name):
        table = table[:-1]
        dropped["totals"] = 1
    table = table.filter(table[name].is_valid())
    if not len(table):
        raise LogError(f"{opened.name}: no row has an id in column {name!r}.")
    table = with_dates(table.set_column(0, name, narrow(table[name])), chosen, opened.name)
    if not first.types:
        _refuse_stray_text(table, opened.name)
    distinct = _one_row_each(table, repeats, opened.name)
    dropped["repeated id"] = len(table) - len(distinct)
    frame = to_pandas(distinct).set_index(name)
    frame.attrs["dropped"] = {reason: count for reason, count in dropped.items() if count}
    if counts := [f"{count:,} ({reason})" for reason, count in frame.attrs["dropped"].items()]:
        logging.getLogger("daskrec.matching").debug("Rows left out of %s: %s", opened.name, ", ".join(counts))
    return frame


def _without_notes(parts: dict[str, list[Part]], key: str) -> dict[str, list[Part]]:
    """The words in a row without an id, such as a row of units, must not turn a column of numbers into text."""
    cleared: dict[str, list[Part]] = {name: [] for name in parts}
    for name, found in parts.items():
        for (one, position, cells), (_, _, ids) in zip(found, parts[key], strict=True):
            if ids.null_count and cells.type == TEXT:
                words = pc.invert(pc.match_substring_regex(cells, r"^-?\d[\d.,]*\W?$"))
                cells = nullify(cells, pc.and_(ids.is_null(), words))
            cleared[name].append((one, position, cells))
    return cleared


def _refuse_stray_text(table: pa.Table, source: str) -> None:
    """Fail if a word such as "on request" would turn prices into categories. Sizes such as 8.5 and XL may stay."""
    for name, column in zip(table.column_names[1:], table.columns[1:], strict=True):
        if column.type != TEXT:
            continue
        distinct = column.unique().drop_null()
        amounts = pc.match_substring_regex(distinct, r"^\W{0,3}(0|[1-9]\d*)([.,]\d*)?\W{0,3}$")
        fractions = pc.match_substring_regex(distinct.filter(amounts), r"[.,](\d\d|[1-46-9])")
        if not pc.any(fractions).as_py() or len(fractions) < _MOSTLY * len(distinct):
            continue
        for text in distinct.filter(pc.invert(amounts)).to_pylist():
            if not numbers.readings(text):
                raise LogError(
                    f"{source}, column {name!r}: {text!r:.80} is not a number, as nearly all the other values are. "
                    f"Correct it, count it as empty with missing=[{text!r:.80}], or leave the column out with columns=."
                )


def _positions(opened: Source, columns: Sequence[Column] | None) -> list[int]:
    """The positions of the columns named, or else of all but those from folder names that every file shares."""
    first = opened.first
    if columns is not None:
        return [first.find(column, "columns") for column in columns]
    varying = [any(one.constants.get(key) != value for one in opened.inputs) for key, value in first.constants.items()]
    return [i for i, keep in enumerate([True] * len(first.names) + varying) if keep]


def _by_name(first: Input, positions: Sequence[int]) -> dict[str, int]:
    named: dict[str, int] = {}
    for i in dict.fromkeys(positions):
        name = first.columns[i]
        first.require_readable_header(name)
        named[f"{name} ({i})" if name in named else name] = i
    return named


def _is_filler(values: pa.ChunkedArray, first: Input, position: int) -> bool:
    name = first.columns[position]
    if name.startswith("__index_level_"):
        return True
    if name != str(position) or first.types:
        return False
    counting = position == 0 and first.headed and pa.types.is_integer(values.type)
    return bool(counting or values.null_count == len(values))


def read_columns(
    opened: Source, columns: Mapping[str, Column], ids: list[str], numeric: bool = False, options: Options | None = None
) -> pa.Table:
    """All rows of `columns`, which are keyed by the names that they get. `ids` and `numeric` as in `read_table`."""
    options = options or Options()
    return _typed_table(_read_parts(opened, columns, ids, options), ids, numeric, options.decimal)


def _read_parts(
    opened: Source, columns: Mapping[str, Column], ids: list[str], options: Options
) -> dict[str, list[Part]]:
    """Each column batch by batch, with its text still as text."""
    missing = options.missing or ()
    parts: dict[str, list[Part]] = {name: [] for name in columns}
    for one, fields in opened.locate(columns):
        for arrays in one.scan(fields):
            for name, position, array in zip(columns, fields, arrays, strict=True):
                with blame(one, position):
                    cells = without_ids(one.ids(array), missing) if name in ids else _cells(one.words(array), missing)
                parts[name].append((one, position, cells))
    return parts


def _typed_table(parts: dict[str, list[Part]], ids: list[str], numeric: bool, decimal: str | None) -> pa.Table:
    counted = {name: found for name, found in parts.items() if numeric and name not in ids and _all_numbers(found)}
    # A column of 1.234 and 2.500 borrows its decimal mark from the others.
    marks = {name: _marks(found) for name, found in counted.items()}
    everywhere = set().union(*marks.values())
    for name, found in counted.items():
        shown = marks[name] or everywhere
        parts[name] = _as_numbers(found, decimal or (next(iter(shown)) if len(shown) == 1 else None))
    return pa.table({name: _unmarked(_joined(found, name in ids)) for name, found in parts.items()})


def _unmarked(array: pa.Array) -> pa.Array:
    return pc.utf8_rtrim(array, numbers.TYPED) if array.type == TEXT and has_byte(array, numbers.TYPED) else array


def _cells(array: pa.Array, missing: Sequence[str]) -> pa.Array:
    if pa.types.is_decimal(array.type):
        return array.cast(pa.float64())
    if not is_text(array.type) or "binary" in str(array.type):
        return array
    raw = array.cast(TEXT)
    text = pc.utf8_trim_whitespace(raw)
    if has_byte(raw, "\0"):  # the padding of fixed-width exports
        text = pc.utf8_trim(text, " \0")
    if has_byte(raw, numbers.TYPED):  # the mark is needed until the column is known to be text
        text = pc.if_else(pc.ends_with(raw, numbers.TYPED), pa.concat_arrays([raw]), text)
    return nullify(text, pc.is_in(text, pa.array([*_SHEET_ERRORS, *missing], TEXT)))


def _all_numbers(parts: list[Part]) -> bool:
    """Whether the text of files is all numbers. Codes such as 02134 are not, and typed text is meant as text."""
    texts = [array for one, _, array in parts if array.type == TEXT and not one.types]
    if not texts or any(array.type == TEXT and one.types for one, _, array in parts):
        return False
    distinct = pa.chunked_array(texts).unique().drop_null()
    digits = pc.match_substring_regex(distinct, r"\p{Nd}")
    if not pc.any(digits).as_py() or pc.any(pc.match_substring_regex(distinct, r"^0\d|^\d{16,}$")).as_py():
        return False
    unusual = distinct.filter(pc.invert(pc.match_substring_regex(distinct, r"^-?\d+(\.\d+)?$")))
    return all(numbers.readings(value.as_py()) for value in unusual)


def _marks(parts: list[Part]) -> set[str]:
    texts = (array for _, _, array in parts if array.type == TEXT)
    return {mark for array in texts for mark in numbers.clues(numbers.with_marks(array)[:10_000])[0]}


def _as_numbers(parts: list[Part], decimal: str | None) -> list[Part]:
    converted = []
    for one, position, array in parts:
        with blame(one, position):
            values = numbers.to_numbers(array, decimal, one.usual_decimal, np.float64)
        found = pa.array(values, from_pandas=True)
        whole = array.type == TEXT and pc.all(pc.match_substring_regex(array, r"^-?\d{1,15}$"), min_count=0).as_py()
        converted.append((one, position, found.cast(pa.int64()) if whole else found))
    return converted


def _joined(parts: list[Part], are_ids: bool) -> pa.Array:
    """One column from files whose types may differ."""
    arrays = [array if array.null_count < len(array) else pa.nulls(len(array)) for _, _, array in parts]
    if are_ids:
        return pa.concat_arrays(alike(*(array for _, _, array in parts))) if parts else pa.array([], pa.int64())
    if all(array.type == pa.null() for array in arrays):
        return pa.nulls(sum(map(len, arrays)), TEXT)
    try:
        return flat(pa.concat_tables([pa.table([array], ["a"]) for array in arrays], promote_options="permissive")["a"])
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        texts = []
        for one, position, array in parts:
            with blame(one, position):
                texts.append(to_text(array))
        return pa.concat_arrays(texts)


def _one_row_each(table: pa.Table, repeats: str, source: str) -> pa.Table:
    codes = flat(table.column(0)).dictionary_encode().indices.to_numpy()
    if codes.max() + 1 == len(table):
        return table
    kept = np.unique(codes, return_index=True)[1]
    if repeats == "last":
        kept = len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]
    for name in table.column_names[1:] if repeats == "error" else ():
        pairs = zip(table[name].to_pylist(), table[name].take(kept[codes]).to_pylist(), strict=True)
        for row, (own, other) in enumerate(pairs):
            if own != other and repr(own) != repr(other):
                raise LogError(
                    f"{source}: the id {table.column(0)[row].as_py()!r} has several rows that disagree: {name!r} is "
                    f"both {other!r:.60} and {own!r:.60}. Keep one row per id, leave that column out with columns=, "
                    "or set repeats='first' or 'last'."
                )
    return table.take(kept)

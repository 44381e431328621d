"""`where`: keep the rows that have, or lack, certain values in another column."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.errors import LogError, SettingError
from daskrec.ids.types import as_text, canonical, flat, labels
from daskrec.ingest.inputs import Column, Input, is_order
from daskrec.ingest.options import listed
from daskrec.ingest.times import NO_TIME, moment, to_times

_WHOLE_NUMBER = re.compile(r"0*(\d+)(,00?)?", re.ASCII)  # 007 or 7,00. Ids have lost a .0 already
_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
# How databases and shops export a boolean.
_FLAGS = {"true": ("1", "t", "y", "yes"), "false": ("0", "f", "n", "no")}


@dataclass(frozen=True)
class Condition:
    """One column of `where`. A row is kept if its cell is among `values` or, if `negated`, if it is not.

    The values are as `spelt` gives them, with "" for an empty cell.
    """

    column: Column
    values: tuple[str, ...]
    negated: bool

    @property
    def reason(self) -> str:
        """The reason under which the rows that fail are counted as dropped."""
        values = " or ".join(value or "empty" for value in self.values[:5]) + (" or ..." if self.values[5:] else "")
        return f"{self.column} is {'' if self.negated else 'not '}{values}"

    def holds(self, cells: pa.Array) -> np.ndarray:
        """For each cell, whether its row is kept."""
        return self._is_named(cells) != self.negated

    def _is_named(self, cells: pa.Array) -> np.ndarray:
        named = self._spellings()
        if pa.types.is_decimal(cells.type) and cells.type.scale:
            cells = cells.cast(pa.string()).cast(pa.float64())  # the direct cast can miss the nearest float
        if pa.types.is_floating(cells.type):
            numbers = cells.to_numpy(zero_copy_only=False)
            wanted = np.array([float(value) for value in named if _NUMBER.fullmatch(value)]).astype(numbers.dtype)
            return np.isin(numbers, wanted) | (np.isnan(numbers) & ("" in named))
        if pa.types.is_timestamp(cells.type):
            return np.isin(to_times(cells), [moment(value) if value else NO_TIME for value in self.values])
        encoded = categories(cells)
        flags = np.array([_plain_number(value) in named for value in (*encoded.dictionary.to_pylist(), "")])
        return flags[encoded.indices.fill_null(len(flags) - 1).to_numpy()]

    def _spellings(self) -> set[str]:
        """The values, and the other ways in which exports write them."""
        named = set(map(_plain_number, self.values))
        for flag, others in _FLAGS.items():
            if flag in self.values:
                named.update(others)
            elif not named.isdisjoint(others):
                named.add(flag)
        return named | {"null"} if "" in named else named


def _plain_number(text: str) -> str:
    return found[1] if (found := _WHOLE_NUMBER.fullmatch(text)) else text


def refuse_first_line_column(source: Input, position: int, condition: Condition) -> None:
    """Fail if only the first line of each order fills the column, as in Shopify's export.

    The orders are told apart by the column that is named for them, or else by the first.
    """
    if "" in condition.values or position >= len(source.names):
        return
    key = next((i for i, name in enumerate(source.names) if is_order(name)), 0)
    if key == position or pa.types.is_nested(source.type_of(key)):
        return
    orders = flat(source.sample(key)).dictionary_encode().indices.fill_null(-1).to_numpy()
    empty = flat(source.sample(position)).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    further_lines = np.diff(orders, prepend=-2) == 0
    if np.array_equal(empty, further_lines) and np.count_nonzero(further_lines[1:] > further_lines[:-1]) >= 2:
        name = source.names[position]
        order = source.names[key]
        raise LogError(
            f"{source.name}: only the first line of each order fills the column {name!r}, so where= (--where) would "
            f"misjudge the other lines. Fill them in first: rows[{name!r}] = rows.groupby({order!r})[{name!r}].ffill()"
        )


def parse_where(where: Any) -> tuple[Condition, ...]:
    """The conditions in a dict by column, whose entries are a value, a list of values, or {"not": values}."""
    if where is None:
        return ()
    if not isinstance(where, Mapping):
        raise SettingError(f'where must be a dict by column, such as {{"status": ["paid"]}}, not {where!r:.80}.')
    conditions = []
    for column, values in where.items():
        negated = isinstance(values, Mapping)
        if negated and list(values) != ["not"]:
            raise SettingError(f'where takes values or {{"not": values}} for {column!r}, not {values!r:.80}.')
        wanted = spelt(values["not"] if negated else values)
        if not wanted:
            raise SettingError(f"where names no value for {column!r}.")
        conditions.append(Condition(column, wanted, negated))
    return tuple(conditions)


def as_setting(conditions: tuple[Condition, ...]) -> dict[str, Any]:
    """What `parse_where` reads, in a form that can be saved as JSON."""
    return {str(one.column): {"not": list(one.values)} if one.negated else list(one.values) for one in conditions}


def spelt(values: Any) -> tuple[str, ...]:
    """One value or several, in the form in which `categories` gives cells. None is an empty cell."""
    given = [None] if values is None else listed(values)
    given = [str(value) if isinstance(value, bool | np.bool_) else value for value in given]
    return tuple(dict.fromkeys(_folded(text or "") for text in as_text(labels(given)).to_pylist()))


def categories(cells: pa.Array) -> pa.DictionaryArray:
    """Cells as text in lower case, so that "Paid" is "paid", and 1.0 is "1". Empty ones are null."""
    if cells.null_count == len(cells):
        cells = pa.nulls(len(cells), pa.int64())
    encoded = cells.dictionary_encode()
    names = pa.array(
        [name and _folded(name) for name in as_text(canonical(encoded.dictionary)).to_pylist()], pa.string()
    )
    merged = names.dictionary_encode()
    same = len(merged.dictionary) == len(names)
    return pa.DictionaryArray.from_arrays(
        encoded.indices if same else merged.indices.take(encoded.indices), merged.dictionary, safe=False
    )


def _folded(text: str) -> str:
    """The text in lower case, with one spelling for accents and for full-width letters."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).lower()

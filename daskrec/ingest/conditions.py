"""`where`: keep the rows that have, or lack, certain values in another column."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError
from daskrec.ids.types import as_text, canonical, labels
from daskrec.ingest.inputs import Column
from daskrec.ingest.options import listed


@dataclass(frozen=True)
class Condition:
    """values: as `spelt` gives them, with "" for an empty cell. negated: the rows with these values are left out."""

    column: Column
    values: tuple[str, ...]
    negated: bool

    @property
    def reason(self) -> str:
        """Under which the rows that fail are counted."""
        values = " or ".join(value or "empty" for value in self.values[:5]) + (" or ..." if self.values[5:] else "")
        return f"{self.column} is {'' if self.negated else 'not '}{values}"

    def holds(self, cells: pa.Array) -> np.ndarray:
        encoded = categories(cells)
        named = [value in self.values for value in (*encoded.dictionary.to_pylist(), "")]
        return (np.array(named) != self.negated)[encoded.indices.fill_null(len(named) - 1).to_numpy()]


def parse_where(where: Any) -> tuple[Condition, ...]:
    """From a dict by column, whose entries are a value, a list of values, or {"not": values}."""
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
    """In lower case, and with one spelling for accents and for full-width letters."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).lower()

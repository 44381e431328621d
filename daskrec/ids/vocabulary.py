"""Sorted categorical codes for ids."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.to_pandas import text_type
from daskrec.ids.types import TEXT, as_text, labels, nullify, text_bytes
from daskrec.kernels.csr import ascending, take
from daskrec.kernels.hashing import KeyTable
from daskrec.kernels.jit import Array
from daskrec.kernels.texts import first_bytes, hash_texts, same_texts

if TYPE_CHECKING:
    import pandas as pd


def keys(ids: pa.Array) -> Array:
    """An int64 for each id: the id itself, or a hash of its text."""
    if ids.type == pa.int64():
        return ids.to_numpy()
    return hash_texts(*text_bytes(ids)) if len(ids) else np.empty(0, np.int64)


def id_keys(ids: pa.Array) -> Array:
    """An int64 for each id, the same whether it is stored as a number or as text."""
    if ids.type == TEXT:
        return keys(ids)
    codes, distinct = factorize(ids)
    return take(keys(as_text(distinct)), codes)


def in_order(ids: pa.Array) -> Array:
    """The ascending order of distinct ids. Arrow, which is slower, sorts only the texts that start alike."""
    if not len(ids):
        return np.empty(0, np.intp)
    if ids.type != TEXT:
        return ascending(ids.to_numpy())
    starts = first_bytes(*text_bytes(ids))
    order = np.argsort(starts)
    alike = starts[order[1:]] == starts[order[:-1]]
    tied = np.flatnonzero(np.append(alike, False) | np.append(False, alike))
    order[tied] = order[tied][pc.sort_indices(ids.take(order[tied])).to_numpy()]
    return order


def factorize(ids: pa.Array) -> tuple[Array, pa.Array]:
    """An int32 code for each id, and the distinct ids in the order of their codes."""
    table = KeyTable(keys(ids))
    if ids.type == pa.int64():
        return table.codes, pa.array(table.distinct)
    distinct = ids.take(table.firsts)
    if not len(ids) or same_texts(*text_bytes(ids), *text_bytes(distinct), table.codes):
        return table.codes, distinct
    encoded = ids.dictionary_encode()  # two texts share a hash
    return encoded.indices.to_numpy(), encoded.dictionary


class Vocabulary(SortedIds):
    """The ids of one side in ascending order, with a hash table to look them up. An id's code is its position."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.ids,)

    @cached_property
    def index(self) -> "pd.Index":
        import pandas as pd

        if self.ids.type == TEXT:
            return pd.Index(pd.array(self.ids, dtype=text_type()))
        return pd.Index(self.ids.to_numpy())

    @cached_property
    def _table(self) -> KeyTable:
        table = KeyTable(keys(self.canonical))
        del table.codes
        return table

    def prepared(self) -> "Vocabulary":
        """Build the hash table now, rather than in every thread that first needs it."""
        _ = self._table
        return self

    def codes(self, ids: Any) -> Array:
        """The int32 code of each id, or −1."""
        ids = ids if isinstance(ids, pa.Array) and ids.type in (pa.int64(), TEXT) else labels(ids)
        mine = self.canonical
        usable, ids = in_type(ids, mine.type)
        if usable is not None:
            codes = np.full(len(usable), -1, np.int32)
            codes[usable] = self.codes(ids)
            return codes
        if mine.type != TEXT:
            return self._table.find(keys(ids))
        if len(self._table.distinct) < len(self):  # two texts share a hash
            return pc.index_in(ids, mine).fill_null(-1).to_numpy().copy()
        codes = self._table.find(keys(ids))
        if len(self):
            codes[pc.not_equal(mine.take(np.maximum(codes, 0)), ids).to_numpy(zero_copy_only=False)] = -1
        return codes


def in_type(ids: pa.Array, kind: pa.DataType) -> tuple[Array | None, pa.Array]:
    """Flags for the canonical ids that can have another type, or None if all can; and those ids in that type."""
    if kind == TEXT or ids.type == kind:
        usable = ids.is_valid() if ids.null_count else None
    else:
        usable = _fits(as_text(ids), kind)
    if usable is None or usable.true_count == len(ids):
        return None, ids if ids.type == kind else ids.cast(kind)
    return usable.to_numpy(zero_copy_only=False), ids.filter(usable).cast(kind)


def _fits(text: pa.Array, kind: pa.DataType) -> pa.Array:
    plain = pc.match_substring_regex(text, "^(0|-?[1-9][0-9]{0,19})$").fill_null(False)
    numbers = nullify(text, pc.invert(plain)).cast(pa.decimal128(21))
    return pc.equal(numbers, numbers.cast(kind, safe=False).cast(pa.decimal128(21))).fill_null(False)

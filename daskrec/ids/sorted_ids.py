"""A set of ids in ascending order, and the searches that comparing other ids with it takes."""

from bisect import bisect_left
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.ids.types import TEXT, alike, as_text, labels, text_bytes
from daskrec.kernels.jit import Array
from daskrec.kernels.text_search import search_texts
from daskrec.storage.row_blocks import RowBlocks

LONGEST_NUMBER = 64  # digits; anything longer has never been held as a number


class SortedIds:
    """Distinct ids in ascending order: integers by value, text by its bytes. An id's code is its position."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def type(self) -> pa.DataType:
        return self.ids.type

    @cached_property
    def blocks(self) -> RowBlocks[pa.Array]:
        return RowBlocks.of(self.ids)

    def take(self, codes: Any) -> pa.Array:
        """The ids that have these codes."""
        return self.ids.take(codes)

    @cached_property
    def canonical(self) -> pa.Array:
        """The ids as logs carry them, which for unsigned ones is text."""
        return as_text(self.ids) if self.ids.type == pa.uint64() else self.ids

    def codes(self, ids: Any) -> Array:
        """The int32 code of each id, or −1."""
        return pc.index_in(*alike(labels(ids), self.canonical)).fill_null(-1).to_numpy()

    def places(self, numbers: pa.Array) -> Array:
        """Where each number, written as text, would be inserted among the ids. It is 0 for one of another type."""
        if self.ids.type == TEXT:
            return search_texts(*text_bytes(self.ids), *text_bytes(numbers))
        mine = self.ids.to_numpy()
        limits = np.iinfo(mine.dtype)
        wanted = pc.if_else(pc.match_substring(numbers, "."), pa.scalar("0", TEXT), numbers).cast(pa.decimal256(76))
        wanted = pc.max_element_wise(wanted, pa.scalar(limits.min, wanted.type))
        wanted = pc.min_element_wise(wanted, pa.scalar(limits.max, wanted.type))
        return np.searchsorted(mine, wanted.cast(self.ids.type).to_numpy())

    @cached_property
    def padded_widths(self) -> list[int]:
        """The lengths of the ids that start with a zero. These ids are neighbours, so no others are read."""
        if self.ids.type != TEXT or not len(self) or self.ids[0].as_py() >= "1":
            return []
        offsets, data = text_bytes(self.ids)
        start, stop = (
            bisect_left(range(len(self)), ord(digit), key=lambda code: data[offsets[code]]) for digit in "01"
        )
        lengths = np.minimum(np.diff(offsets[start : stop + 1]), LONGEST_NUMBER)
        return np.flatnonzero(np.bincount(lengths)).tolist()

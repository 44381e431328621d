"""One partition of rows with its ids replaced by codes of its own."""

import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskrec.engine.scratch import Stored
from daskrec.io.ids import TEXT
from daskrec.io.rows import Rows
from daskrec.kernels.csr import tally
from daskrec.kernels.jit import Array
from daskrec.kernels.ledger import NO_TIMES
from daskrec.kernels.stripe import Stripe
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.merging import Counted
from daskrec.matrix.vocabulary import factorize, keys


class Outline(NamedTuple):
    """What the client learns of a partition before it plans the shuffle."""

    rows: int
    read: int
    dropped: dict[str, int]
    merge_bytes: tuple[int, ...]
    text: tuple[bool, ...]
    days: Histogram
    ratings: Histogram


@dataclass(frozen=True)
class Coded:
    """Each row has a code in codes[0] for its user, a place in sides[0].ids, and likewise in codes[1] for its item."""

    sides: tuple[Counted, ...]
    codes: tuple[Array, ...]
    values: Array
    times: Array
    read: int
    dropped: dict[str, int]
    days: Histogram
    ratings: Histogram  # empty where the values are amounts

    @classmethod
    def of(
        cls, ids: tuple[pa.Array, ...], codes: tuple[Array, ...], values: Array, times: Array, rated: bool
    ) -> "Coded":
        """`rated`: whether the values are ratings."""
        counts = (tally(some, len(side)) for side, some in zip(ids, codes, strict=True))
        ratings = Histogram.of_ratings(values) if rated else Histogram.empty()
        return cls(tuple(map(Counted, ids, counts)), codes, values, times, 0, {}, Histogram.of_times(times), ratings)

    @classmethod
    def of_rows(cls, rows: Rows, rated: bool) -> "Coded":
        codes, ids = zip(factorize(rows.users), factorize(rows.items), strict=True)
        values = np.ones(len(rows), np.float32) if rows.values is None else rows.values
        coded = cls.of(ids, codes, values, NO_TIMES if rows.times is None else rows.times, rated)
        return replace(coded, read=rows.read, dropped=rows.dropped)

    @classmethod
    def of_stripe(cls, stripe: Stripe, users: pa.Array, items: pa.Array, rated: bool) -> "Coded":
        """The rows behind a stripe of an earlier pivot."""
        entries, times = stripe.rows_as_read(len(items))
        return cls.of((users, items), (entries.entry_rows(), entries.indices), entries.values, times, rated)

    @classmethod
    def of_ids(cls, users: pa.Array, items: pa.Array) -> "Coded":
        """Ids without rows."""
        none = np.empty(0, np.int32)
        return cls.of((users, items), (none, none), np.empty(0, np.float32), NO_TIMES, False)

    def side(self, side: int) -> Counted:
        return self.sides[side]

    def outline(self) -> Outline:
        sizes = tuple(side.merge_bytes() for side in self.sides)
        text = tuple(side.ids.type == TEXT for side in self.sides)
        return Outline(len(self.values), self.read, self.dropped, sizes, text, self.days, self.ratings)

    def checksum(self) -> int:
        total = 0
        for array in (*self.codes, self.values, self.times, *(keys(side.ids) for side in self.sides)):
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
        return total


def encode(rows: Rows, allowance: int, rated: bool) -> Stored:
    return Stored(Coded.of_rows(rows, rated), allowance)

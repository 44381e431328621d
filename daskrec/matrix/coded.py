"""One partition of rows on its way into the pivot, with its items replaced by codes of its own."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.ids.types import TEXT, canonical, narrow
from daskrec.ids.vocabulary import factorize, keys
from daskrec.ingest.rows import Rows
from daskrec.kernels.events import NO_TIMES
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.merging import merge_bytes

NO_ITEM = -1  # the code in a row that only says that its user exists


class Outline(NamedTuple):
    """What the client learns of a partition before it plans the shuffle.

    rows: with an item. size: with or without one. user_bytes: of all their users' ids.
    sample: users of rows drawn at random. extremes: a few users that need the same type as all of them do.
    checksum: 0 unless it was asked for.
    """

    rows: int
    size: int
    read: int
    dropped: dict[str, int]
    user_bytes: int
    sample: pa.Array
    extremes: list[Any]
    item_bytes: int
    text_items: bool
    days: Histogram
    ratings: Histogram
    checksum: int


@dataclass(frozen=True)
class Coded:
    """users: the canonical id in each row. items: distinct ids, in which `codes` has each row's place.

    ratings: empty where the values are amounts.
    """

    users: pa.Array
    items: pa.Array
    codes: Array
    values: Array
    times: Array
    days: Histogram
    ratings: Histogram
    read: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    has_rows: bool = True

    @classmethod
    def of(cls, users: pa.Array, items: pa.Array, codes: Array, values: Array, times: Array, rated: bool) -> "Coded":
        """`rated`: whether the values are ratings."""
        ratings = Histogram.of_ratings(values) if rated else Histogram.empty()
        return cls(users, items, codes, values, times, Histogram.of_times(times), ratings)

    @classmethod
    def of_rows(cls, rows: Rows, rated: bool) -> "Coded":
        codes, items = factorize(rows.items)
        values = np.ones(len(rows), np.float32) if rows.values is None else rows.values
        coded = cls.of(rows.users, items, codes, values, NO_TIMES if rows.times is None else rows.times, rated)
        return replace(coded, read=rows.read, dropped=rows.dropped)

    @classmethod
    def of_block(cls, block: MatrixBlock, users: pa.Array, items: pa.Array, rated: bool) -> "Coded":
        """The rows behind a block of an earlier pivot. `users` are the block's, and `items` the whole matrix's."""
        entries, times = block.rows_as_read(len(items))
        return cls.of(canonical(users).take(entries.entry_rows()), items, entries.indices, entries.values, times, rated)

    @classmethod
    def of_ids(cls, users: pa.Array, items: pa.Array) -> "Coded":
        """Ids without rows."""
        codes = np.zeros(len(users), np.int32)
        coded = cls.of(users, items, codes, np.zeros(len(users), np.float32), NO_TIMES, False)
        return replace(coded, has_rows=False)

    @classmethod
    def of_idle_users(cls, block: MatrixBlock, users: pa.Array, n_items: int) -> "Coded":
        """The users of a block who have no rows, and whom `of_block` therefore leaves out."""
        idle = block.rows_as_read(n_items).entries.counts() == 0
        return cls.of_ids(canonical(users.filter(idle)), pa.array([], pa.int64()))

    def outline(self, sample_size: int, with_checksum: bool) -> Outline:
        size = len(self.users)
        drawn = np.arange(size) if size <= sample_size else np.random.default_rng(0).integers(size, size=sample_size)
        narrowest = narrow(self.users)
        extremes = ["text"] if narrowest.type == TEXT else [id for id in pc.min_max(narrowest).as_py().values() if id]
        return Outline(
            rows=size * self.has_rows,
            size=size,
            read=self.read,
            dropped=self.dropped,
            user_bytes=self.users.nbytes,
            sample=self.users.take(drawn),
            extremes=extremes,
            item_bytes=merge_bytes(self.items),
            text_items=self.items.type == TEXT,
            days=self.days,
            ratings=self.ratings,
            checksum=self.checksum() if with_checksum else 0,
        )

    def checksum(self) -> int:
        total = 0
        for array in self.codes, self.values, self.times, keys(self.items), keys(self.users):
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
        return total

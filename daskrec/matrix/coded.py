"""One partition of rows on its way into the pivot, with its items replaced by codes of its own."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.ids.types import TEXT, canonical, narrow
from daskrec.ids.vocabulary import factorize, keys
from daskrec.ingest.cleaning import order_keys
from daskrec.ingest.overlapping_files import FileSample, Sampler
from daskrec.ingest.rows import EVENT, INTEREST, ORDER, Rows, joined
from daskrec.kernels.events import NO_ORDER, NO_TIMES
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.partitioning import Columns
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.merging import merge_bytes

NO_ITEM = -1  # the code in a row that only says that its user exists


class Outline(NamedTuple):
    """What the client learns of a partition before it plans the shuffle.

    rows: with an item. size: with or without one. user_bytes: of all their users' ids.
    sample: users of rows drawn at random. extremes: a few users that need the same type as all of them do.
    checksum: 0 unless it was asked for. guest_rows: beside `rows`. kinds, has_orders, file_samples: as in `Coded`.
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
    guest_rows: int
    kinds: tuple[str, ...]
    has_orders: bool
    file_samples: list[FileSample]


@dataclass(frozen=True)
class Coded:
    """The rows of one partition, with their items as codes.

    users: the canonical id in each row. items: distinct ids, in which `codes` has each row's place.
    ratings: empty where the values are amounts.
    tags: where the log has events or orders. A purchase has the key of its order, which is not above 0, and any other
        row the place of its kind in `kinds`, from 1.
    guests: the lines of orders without a user, with the orders' keys for users.
    file_samples: a few rows of each file, by which files that overlap are found.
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
    tags: Array | None = None
    kinds: tuple[str, ...] = ()
    has_orders: bool = False
    guests: Columns | None = None
    file_samples: list[FileSample] = field(default_factory=list)

    @classmethod
    def of(cls, users: pa.Array, items: pa.Array, codes: Array, values: Array, times: Array, rated: bool) -> "Coded":
        """`rated`: whether the values are ratings."""
        ratings = Histogram.of_ratings(values) if rated else Histogram.empty()
        return cls(users, items, codes, values, times, Histogram.of_times(times), ratings)

    @classmethod
    def of_rows(cls, rows: Rows, rated: bool, sampler: Sampler | None = None) -> "Coded":
        codes, items = factorize(joined([rows.items, rows.guests.items]) if rows.guests else rows.items)
        values, times = _values_and_times(rows)
        tags = order_keys(rows.extra[ORDER]) if ORDER in rows.extra else None
        kinds: tuple[str, ...] = ()
        if EVENT in rows.extra:
            interest = rows.extra[INTEREST]
            events = rows.extra[EVENT]
            tags = np.where(interest, events.indices.to_numpy() + np.int64(1), NO_ORDER if tags is None else tags)
            values = np.where(interest, np.float32(1), values)
            kinds = tuple(events.dictionary.to_pylist())
        guests = None
        if rows.guests:
            guests = Columns(rows.guests.users.to_numpy(), codes[len(rows) :], *_values_and_times(rows.guests))
        coded = cls.of(rows.users, items, codes[: len(rows)], values, times, rated)
        return replace(
            coded,
            read=rows.read,
            dropped=rows.dropped,
            tags=tags,
            kinds=kinds,
            has_orders=ORDER in rows.extra,
            guests=guests,
            file_samples=sampler.draw(rows, coded.codes, items) if sampler else [],
        )

    @classmethod
    def of_block(cls, block: MatrixBlock, users: pa.Array, items: pa.Array, rated: bool) -> "Coded":
        """The rows behind a block of an earlier pivot. `users` are the block's, and `items` the whole matrix's."""
        parts = [block.rows_as_read(len(items)), *block.interest.values()]
        columns = [(entries.entry_rows(), entries.indices, entries.values, times) for entries, times in parts]
        rows, codes, values, times = (joined(list(column)) for column in zip(*columns, strict=True))
        coded = cls.of(canonical(users).take(rows), items, codes, values, times, rated)
        if not block.interest and not block.orders:
            return coded
        tags = np.repeat(np.arange(len(parts), dtype=np.int64), [part.entries.nnz for part in parts])
        if block.orders:
            tags[: len(block.orders.keys)] = block.orders.keys
        guests = None
        if block.guests:
            lines, keys_of_orders = block.guests
            guests = Columns(keys_of_orders, lines.entries.indices, lines.entries.values, lines.times)
        return replace(coded, tags=tags, kinds=tuple(block.interest), has_orders=bool(block.orders), guests=guests)

    @classmethod
    def of_ids(cls, users: pa.Array, items: pa.Array) -> "Coded":
        """Ids without rows."""
        codes = np.zeros(len(users), np.int32)
        coded = cls.of(users, items, codes, np.zeros(len(users), np.float32), NO_TIMES, False)
        return replace(coded, has_rows=False)

    @classmethod
    def of_idle_users(cls, block: MatrixBlock, users: pa.Array, n_items: int) -> "Coded":
        """The users of a block who have no rows, and whom `of_block` therefore leaves out."""
        parts = block.rows_as_read(n_items), *block.interest.values()
        idle = np.logical_and.reduce([part.entries.counts() == 0 for part in parts])
        return cls.of_ids(canonical(users.filter(idle)), pa.array([], pa.int64()))

    def without_times(self) -> "Coded":
        """The same rows, for a matrix that keeps no times."""
        guests = self.guests._replace(times=NO_TIMES) if self.guests else None
        return replace(self, times=NO_TIMES, days=Histogram.empty(), guests=guests)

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
            guest_rows=len(self.guests.users) if self.guests else 0,
            kinds=self.kinds,
            has_orders=self.has_orders,
            file_samples=self.file_samples,
        )

    def checksum(self) -> int:
        total = 0
        for array in self.codes, self.values, self.times, keys(self.items), keys(self.users):
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
        return total


def _values_and_times(rows: Rows) -> tuple[Array, Array]:
    values = np.ones(len(rows), np.float32) if rows.values is None else rows.values
    return values, NO_TIMES if rows.times is None else rows.times

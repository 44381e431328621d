"""What the pivot's shuffle carries for a log with events or orders: a tag for each row, and the guests' rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskrec.errors import LogError
from daskrec.ids.vocabulary import Vocabulary
from daskrec.kernels.csr import offsets, tally
from daskrec.kernels.events import AMOUNT, NO_ORDER, NO_TIMES, Events, OrderLines
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Aggregation, MatrixBlock
from daskrec.kernels.partitioning import Columns, partition
from daskrec.matrix.coded import Coded, Outline

MOST_KINDS = 100


class Tagging(NamedTuple):
    """What the rows' tags mean. A tag above 0 is a place among `kinds`, from 1, and any other is an order's key."""

    kinds: tuple[str, ...]
    has_orders: bool

    @classmethod
    def of(cls, outlines: Sequence[Outline]) -> "Tagging | None":
        """The tagging for all these partitions, or None if their rows need no tags."""
        kinds = sorted({kind for outline in outlines for kind in outline.kinds})
        if len(kinds) > MOST_KINDS:
            raise LogError(
                f"The event column has {len(kinds):,} different values, such as {kinds[0]!r:.60}, and the limit is "
                f"{MOST_KINDS}. Name the column that holds kinds such as view and purchase."
            )
        has_orders = any(outline.has_orders for outline in outlines)
        return cls(tuple(kinds), has_orders) if kinds or has_orders else None

    def tags_of(self, part: Coded) -> Array:
        """A partition's tags, in which it numbers the kinds in its own way."""
        if part.tags is None:
            return np.full(len(part.users), NO_ORDER, np.int64)
        if not part.kinds:
            return part.tags
        places = np.array([0, *(self.kinds.index(kind) + 1 for kind in part.kinds)], np.int64)
        return np.where(part.tags > 0, places.take(part.tags, mode="clip"), part.tags)

    def block(
        self, rows: Columns, tags: Array, guests: Columns, shape: tuple[int, int], aggregation: Aggregation, timed: bool
    ) -> MatrixBlock:
        """A block of the matrix from its rows, whose users are places in the block."""

        def chosen(flags: Array) -> tuple[Array, Array, Array, Array]:
            some = slice(None) if flags.all() else np.flatnonzero(flags)
            return rows.users[some], rows.items[some], rows.values[some], rows.times[some] if timed else NO_TIMES

        bought = tags <= NO_ORDER
        orders = OrderLines.sort(*chosen(bought), tags[bought], shape) if self.has_orders else None
        block = aggregation(orders.rows if orders else Events.sort(*chosen(bought), shape), timed)
        block = replace(block, orders=orders)
        if len(keys := guests.users):
            filed_under = (keys >> 16) % shape[0]  # the lowest bits have a part in choosing the block
            lines = OrderLines.sort(filed_under, guests.items, guests.values, guests.times, keys, shape)
            block = replace(block, guests=lines)
        interest = {}
        for tag, kind in enumerate(self.kinds, 1):
            if (of_kind := tags == tag).any():
                events = Events.sort(*chosen(of_kind), shape)
                interest[kind] = events if timed else Events(events.aggregate(AMOUNT)[0], NO_TIMES)
        return aggregation.with_interest(block, interest)


class GuestRuns(NamedTuple):
    """The guests' rows in a run for each block. All lines of one order go to one block."""

    starts: Array
    columns: Columns

    @classmethod
    def of(cls, parts: Sequence[Coded], items: Vocabulary, runs: int, timed: bool) -> "GuestRuns":
        routed = [(part, part.guests, (part.guests.users % runs).astype(np.int32)) for part in parts if part.guests]
        starts = offsets(sum((tally(blocks, runs) for *_, blocks in routed), np.zeros(runs, np.int64)))
        columns = Columns.empty(int(starts[-1]), timed)
        cursors = starts[:-1].copy()
        for part, guests, blocks in routed:
            partition(guests, blocks, items.codes(part.items), cursors, columns)
        return cls(starts, columns)

    def run(self, number: int) -> Columns:
        return Columns(*(column[self.starts[number] : self.starts[number + 1]] for column in self.columns))

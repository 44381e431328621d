"""How often and how lately things were bought: the counts from which Auto makes its features."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, search
from daskrec.kernels.events import DAY
from daskrec.kernels.jit import Array, inline, kernel
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.simd import AHEAD, prefetch

HALF_LIVES = 0.125, 0.5, 2, 8  # in periods: with monthly ones about four days, two weeks, two months and most of a year

# The rows of `Habits.pairs`. An occasion is a tick with a purchase of the item, and a visit is a tick with any.
DAYS, WEEKS, MONTHS, YEAR = range(4)  # the occasions, faded by each of the half-lives
RECENT = 4  # the occasions in the last half of a period
YEAR_AGO = 5  # the occasions in the coming period, a year ago
COUNT = 6  # all occasions
LAST = 7  # the age of the last occasion, in ticks
FIRST = 8  # the age of the first
AMOUNT = 9  # the net amount
LAST_VISITS = 10  # the occasions, halved for each later visit
MANY_VISITS = 11  # the occasions, halved for every eight later visits
CHANCES = 12  # the visits from the first occasion on
BUYERS = FIRST + 1  # the last column of the items' sums
NEVER_SOLD = 1e9


@dataclass(frozen=True)
class Clock:
    """Ages count whole ticks back from `now`, both in microseconds. `period`, in ticks, is what a list is for."""

    now: int = 0
    tick: int = DAY
    period: int = 28

    @property
    def recent(self) -> int:
        return -(-self.period // 2)

    @cached_property
    def weights(self) -> Array:
        """What an occasion of each age adds to each sum. The last row stands for all greater ages."""
        ages = np.arange(max(80 * self.period, 400))
        year = 365 * DAY // self.tick
        decays = [0.5 ** (ages / (self.period * half_life)) for half_life in HALF_LIVES]
        coming = (ages < year) & (ages >= year - self.period) & (self.tick == DAY) & (self.period < year / 2)
        return np.column_stack([*decays, ages < self.recent, coming]).astype(np.float32)


class Habits(NamedTuple):
    """Counts over the purchases of a block of users.

    pairs (rows, nnz): the rows named above, with a column for each pair of the block.
    visits (3, users): their number, their sum when faded like MONTHS, and the age of the last one.
    """

    block: MatrixBlock
    pairs: Array
    visits: Array

    @classmethod
    def of(cls, block: MatrixBlock, clock: Clock, visits: bool = False) -> "Habits":
        """Without times, every pair is one occasion, now. What rests on visits is counted only if asked for."""
        entries, times = block.events or (block.pairs, np.full(block.pairs.nnz, clock.now))
        ages = np.maximum(clock.now // clock.tick - times // clock.tick, 0)
        found = cls(
            block,
            np.zeros((CHANCES + 1 if visits else AMOUNT + 1, block.pairs.nnz), np.float32),
            np.zeros((3, len(block)), np.float32),
        )
        _count(block.pairs, entries, ages, clock.weights, visits, (found.pairs, found.visits))
        return found

    def add_to(self, sums: Array) -> None:
        """Count these users in the sums of each item. In the columns before COUNT, each buyer adds at most 1."""
        _item_sums(self.block.pairs.indices, self.pairs, sums)


def no_item_sums(n_items: int) -> Array:
    """(n_items, BUYERS + 1), with a column for each row of `Habits.pairs` up to FIRST.

    LAST is minus the age of the item's latest purchase, and FIRST is the age of its earliest.
    """
    sums = np.zeros((n_items, BUYERS + 1))
    sums[:, LAST] = -NEVER_SOLD
    return sums


def merged_item_sums(sums: Array, more: Array) -> Array:
    """The sums of two groups of users together. The columns LAST and FIRST take the maximum, and the others add."""
    total = sums + more
    total[:, LAST : FIRST + 1] = np.maximum(sums[:, LAST : FIRST + 1], more[:, LAST : FIRST + 1])
    return total


def baskets(block: MatrixBlock, clock: Clock) -> Csr:
    """A row for each visit with several items. Its values fade with its age."""
    assert block.events
    entries, times = block.events.where(block.events.entries.values > 0)
    rows = entries.entry_rows()
    weights = clock.weights[:, YEAR]
    ages = np.clip(clock.now // clock.tick - times // clock.tick, 0, 2**31 - 1)
    keep = block.pairs.find(rows, entries.indices) >= 0
    keep[1:] &= (rows[1:] != rows[:-1]) | (entries.indices[1:] != entries.indices[:-1]) | (ages[1:] != ages[:-1])
    visits = rows[keep].astype(np.int64) << 31 | ages[keep]
    ages = ages[keep]
    items = entries.indices[keep]
    order = np.argsort(visits, kind="stable")
    starts = np.flatnonzero(np.diff(visits[order], prepend=-1, append=-1))
    found = Csr(starts if len(order) else np.zeros(1, np.int64), items[order], weights.take(ages[order], mode="clip"))
    return found.rows(np.flatnonzero(found.counts() > 1))


@kernel
def _count(bought: Csr, events: Csr, ages: Array, weights: Array, with_visits: bool, out: tuple[Array, Array]) -> None:
    """Fill `Habits.pairs` and `Habits.visits`. A row below COUNT is Σ weights[age, row] over the pair's occasions.

    bought: the pairs. events: their rows, by item and then by time. ages (events.nnz,): in ticks.
    """
    pair_indptr, items, _ = bought
    indptr, indices, values = events
    pairs, visits = out
    oldest = len(weights) - 1
    seen = np.empty(len(ages) if with_visits else 0, np.int64)
    for user in range(len(indptr) - 1):
        t = indptr[user]
        stop = indptr[user + 1]
        n_visits = 0
        if with_visits:
            size = 0
            for s in range(t, stop):
                seen[size] = ages[s]
                size += values[s] > 0
            _sort(seen, size)
            for s in range(size):
                if s == 0 or seen[s] != seen[n_visits - 1]:
                    seen[n_visits] = seen[s]
                    visits[1, user] += weights[min(seen[s], oldest), MONTHS]
                    n_visits += 1
            visits[0, user] = n_visits
            visits[2, user] = seen[0] if size else 0
        for pair in range(pair_indptr[user], pair_indptr[user + 1]):
            while t < stop and indices[t] < items[pair]:
                t += 1
            last = -1
            while t < stop and indices[t] == items[pair]:  # from the oldest row on
                pairs[AMOUNT, pair] += values[t]
                if values[t] > 0 and ages[t] != last:
                    if with_visits:
                        since = search(seen, 0, n_visits, ages[t])
                        pairs[LAST_VISITS, pair] += np.exp2(np.float32(-since))
                        pairs[MANY_VISITS, pair] += np.exp2(np.float32(-since / 8))
                        pairs[CHANCES, pair] = max(pairs[CHANCES, pair], since + 1)
                    last = ages[t]
                    for row in range(COUNT):
                        pairs[row, pair] += weights[min(last, oldest), row]
                    pairs[COUNT, pair] += 1
                    pairs[FIRST, pair] = max(pairs[FIRST, pair], last)
                t += 1
            pairs[LAST, pair] = last
            pairs[AMOUNT, pair] = max(pairs[AMOUNT, pair], 0)


@inline
def _sort(values: Array, size: int) -> None:
    """Shell's sort of values[:size]. Most histories are short, and it compiles in a moment."""
    gap = 1
    while 3 * gap + 1 < size:
        gap = 3 * gap + 1
    while gap:
        for t in range(gap, size):
            value = values[t]
            place = t
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
        gap //= 3


@kernel
def _item_sums(items: Array, pairs: Array, sums: Array) -> None:
    """Add each column of `pairs` (rows, nnz) to the row of its item in `sums` (items, BUYERS + 1)."""
    for pair in range(len(items)):
        later = np.intp(items[min(pair + AHEAD, len(items) - 1)]) * sums.shape[1]
        prefetch(sums, later, (0,))
        prefetch(sums, later + BUYERS, (0,))  # a row is longer than a cache line
        item = np.uint32(items[pair])
        for row in range(COUNT):
            sums[item, row] += min(pairs[row, pair], 1)
        sums[item, COUNT] += pairs[COUNT, pair]
        sums[item, LAST] = max(sums[item, LAST], -pairs[LAST, pair])
        sums[item, FIRST] = max(sums[item, FIRST], pairs[FIRST, pair])
        sums[item, BUYERS] += 1

"""How often and how lately things were bought: the traits of pairs, users and items that a blend weighs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, search
from daskrec.kernels.events import DAY
from daskrec.kernels.jit import Array, inline, kernel
from daskrec.kernels.matrix_block import MatrixBlock

HALF_LIVES = 0.125, 0.5, 2, 8  # in periods
# The rows of `Habits.pairs`. The first six are sums over a pair's occasions.
STEADY, RECENT, YEAR_AGO, COUNT, LAST, FIRST, AMOUNT, LAST_VISITS, MANY_VISITS, CHANCES = 2, *range(4, 13)
ITEM_TRAITS = "days", "weeks", "months", "year", "recent", "buyers", "repeats", "age", "idle", "season"
USER_TRAITS, VISIT_TRAITS, OWN_TRAITS = 2, 3, 20  # the own traits end with those of the visits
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
        ages, year = np.arange(max(80 * self.period, 400)), 365 * DAY // self.tick
        decays = [0.5 ** (ages / (self.period * half_life)) for half_life in HALF_LIVES]
        coming = (ages < year) & (ages >= year - self.period) & (self.tick == DAY) & (self.period < year / 2)
        return np.column_stack([*decays, ages < self.recent, coming]).astype(np.float32)


class Habits(NamedTuple):
    """pairs (13, nnz): for each pair of the block, the rows named above. visits (3, users): their number, their
    steady sum and the last one's age. An occasion is a tick with a purchase of the item, a visit one with any."""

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
        _count(block.pairs.indptr, block.pairs.indices, *entries, ages, clock.weights, visits, *found[1:])
        return found

    def item_sums(self, n_items: int) -> Array:
        """(n_items, 10), for `add_item_sums` and `item_traits`."""
        sums = np.zeros((n_items, FIRST + 2))
        sums[:, LAST] = -NEVER_SOLD
        _item_sums(self.block.pairs.indices, self.pairs, sums)
        return sums

    def votes(self) -> Csr:
        """How much each of a user's items says about what they want now."""
        return self.block.pairs.with_values(np.sqrt(np.maximum(self.pairs[STEADY], np.float32(1e-4))))

    def user_traits(self, typical: float) -> Array:
        """(users, 2): the length of the history, against the `typical` one, and how much of it is recent."""
        pairs = self.block.pairs
        length, steady = pairs.counts() + 0.5, pairs.row_sums(self.pairs[STEADY]) + 0.25
        return np.clip(np.log(np.column_stack([length / typical, 2 * steady / length])), -4, 4)

    def visit_traits(self, clock: Clock) -> Array:
        """(VISIT_TRAITS, users): how often, how steadily and how lately each has come."""
        return np.log([np.maximum(self.visits[0], 1), self.visits[1] + 0.05, 1 + self.visits[2] / clock.period])

    def own_traits(self, entries: Array, clock: Clock) -> Array:
        """(entries, OWN_TRAITS) float32: what tells whether each of these pairs is bought again. Needs the visits."""
        own, visits = self.pairs[:, entries], self.visit_traits(clock)[:, self.block.pairs.entry_rows()[entries]]
        count, again = own[COUNT], own[COUNT] > 1
        gap = (own[FIRST] - own[LAST]) / np.maximum(count - 1, 1)
        due = again * np.clip(np.log((own[LAST] + clock.period / 2) / (gap + 1)), -3, 3)
        steady, usual = np.log(own[STEADY] + 0.02), np.log(own[MANY_VISITS] + 0.05)
        traits = [np.ones_like(count), steady, np.log1p(own[AMOUNT] / count), np.log(count), again]
        traits += [np.log(own[0] + 0.1), np.log(own[1] + 0.1), np.log(own[3] + 0.02), np.maximum(steady, 0) ** 2 / 2]
        traits += [np.log1p(own[LAST] / clock.period), np.log1p(own[FIRST] / clock.period), due, due**2 / 2]
        traits += [own[LAST_VISITS], usual, np.log((count + 0.5) / (own[CHANCES] + 2)), np.minimum(own[YEAR_AGO], 1)]
        return np.array([*traits, *visits], np.float32).T


def add_item_sums(sums: Array, more: Array) -> Array:
    total = sums + more
    total[:, LAST : FIRST + 1] = np.maximum(sums[:, LAST : FIRST + 1], more[:, LAST : FIRST + 1])
    return total


def item_traits(sums: Array, clock: Clock) -> Array:
    """(items, ITEM_TRAITS) float32, each a logarithm, and 0 for the item of the average purchase."""
    buyers = sums[:, -1]
    total = max(buyers.sum(), 1)
    repeats = (sums[:, COUNT] + 3 * max(sums[:, COUNT].sum(), 1) / total) / (buyers + 3)
    ages = np.column_stack([sums[:, FIRST], np.where(buyers > 0, -sums[:, LAST], 0)]) / clock.period
    season = (sums[:, YEAR_AGO] + 1) / (buyers * sums[:, YEAR_AGO].sum() / total + 1)
    traits = np.log(np.column_stack([sums[:, : RECENT + 1] + 0.5, buyers + 0.5, repeats, 1 + ages.clip(0, 60), season]))
    return (traits - buyers @ traits / total).astype(np.float32)


def baskets(block: MatrixBlock, clock: Clock) -> Csr:
    """A row for each visit with several items. Its values fade with its age."""
    assert block.events
    entries, times = block.events.where(block.events.entries.values > 0)
    rows, weights = entries.entry_rows(), clock.weights[:, len(HALF_LIVES) - 1]
    ages = np.clip(clock.now // clock.tick - times // clock.tick, 0, 2**31 - 1)
    keep = block.pairs.find(rows, entries.indices) >= 0
    keep[1:] &= (rows[1:] != rows[:-1]) | (entries.indices[1:] != entries.indices[:-1]) | (ages[1:] != ages[:-1])
    visits, ages, items = rows[keep].astype(np.int64) << 31 | ages[keep], ages[keep], entries.indices[keep]
    order = np.argsort(visits, kind="stable")
    starts = np.flatnonzero(np.diff(visits[order], prepend=-1, append=-1))
    found = Csr(starts if len(order) else np.zeros(1, np.int64), items[order], weights.take(ages[order], mode="clip"))
    return found.rows(np.flatnonzero(found.counts() > 1))


@kernel
def _count(
    pair_indptr: Array, items: Array, indptr: Array, indices: Array, values: Array, ages: Array, weights: Array,
    with_visits: bool, pairs: Array, visits: Array,
) -> None:  # fmt: skip
    oldest = len(weights) - 1
    seen = np.empty(len(ages) if with_visits else 0, np.int64)
    for user in range(len(indptr) - 1):
        t, stop, n_visits = indptr[user], indptr[user + 1], 0
        if with_visits:
            size = 0
            for s in range(t, stop):
                seen[size] = ages[s]
                size += values[s] > 0
            _sort(seen, size)
            for s in range(size):
                if s == 0 or seen[s] != seen[n_visits - 1]:
                    seen[n_visits] = seen[s]
                    visits[1, user] += weights[min(seen[s], oldest), STEADY]
                    n_visits += 1
            visits[0, user], visits[2, user] = n_visits, seen[0] if size else 0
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
            pairs[LAST, pair], pairs[AMOUNT, pair] = last, max(pairs[AMOUNT, pair], 0)


@inline
def _sort(values: Array, size: int) -> None:
    """Shell's sort of values[:size]. Most histories are short, and it compiles in a moment."""
    gap = 1
    while 3 * gap + 1 < size:
        gap = 3 * gap + 1
    while gap:
        for t in range(gap, size):
            value, place = values[t], t
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
        gap //= 3


@kernel
def _item_sums(items: Array, pairs: Array, sums: Array) -> None:
    for pair in range(len(items)):
        item = items[pair]
        for row in range(COUNT):
            sums[item, row] += min(pairs[row, pair], 1)
        sums[item, COUNT] += pairs[COUNT, pair]
        sums[item, LAST] = max(sums[item, LAST], -pairs[LAST, pair])
        sums[item, FIRST] = max(sums[item, FIRST], pairs[FIRST, pair])
        sums[item, FIRST + 1] += 1

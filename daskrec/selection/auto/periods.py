"""What is held out for validation: the log's last periods or, failing those, pairs drawn at random."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from daskrec import engine
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.kernels.draws import SPAN, lots
from daskrec.kernels.events import DAY, Events
from daskrec.kernels.habits import Clock
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.matrix.transposing import even_divisions
from daskrec.selection.auto.calendar import Calendar
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

PERIOD_SHARE = 1 / 12  # of the rows
MONTH, MONTH_ROWS = 30, 20_000  # a period is cut back to a month, if that leaves it this many rows
SHORTEST, FEWEST_TICKS = 7, 56
TIMES = 300_000  # read to place the periods
RANDOM_SHARE = 0.15


class Fold(Protocol):
    def sides(self, events: Events, users: Array) -> tuple[Array, Array]:
        """Flags for the rows to train on, and for those to be foreseen. `users` has the code of each of its users."""


@dataclass(frozen=True)
class Period:
    start: int
    stop: int

    def sides(self, events: Events, users: Array) -> tuple[Array, Array]:
        before = events.times < self.start
        return before, ~before & (events.times < self.stop)


@dataclass(frozen=True)
class Drawn:
    seed: int
    number: int

    def sides(self, events: Events, users: Array) -> tuple[Array, Array]:
        drawn = lots(self.seed, np.repeat(users, events.entries.counts()), events.entries.indices)
        held = drawn // int(RANDOM_SHARE * SPAN) == self.number
        return ~held, held


def some_users(counts: Array, seed: int, most_users: float, most_pairs: float) -> Array:
    """The ascending codes of a random sample of the users who have a count, within both limits."""
    codes = np.random.default_rng(seed).permutation(np.flatnonzero(counts))
    codes = codes[counts[codes] <= max(most_pairs / 10, counts[codes].min(initial=2**30))]  # no bot fills the sample
    return np.sort(codes[: int(min(most_users, np.count_nonzero(counts[codes].cumsum() < most_pairs) + 1.0))])


def clock_of(matrix: Interactions, sample: MatrixBlock, period: int | None = None, tick: int | None = None) -> Clock:
    """A period is the time of the last twelfth of the rows."""
    if sample.events is None or not len(times := Calendar.of(matrix.facts)(sample.events).times):
        return Clock(matrix.facts.last_time)
    first, nearly_last = np.quantile(times, [0.002, 0.998], method="nearest").tolist()
    now, span = matrix.facts.last_time, nearly_last - first
    if period is None or tick is None:
        tick = DAY if span >= FEWEST_TICKS * DAY // 2 else max(span // FEWEST_TICKS, 1)
        shares = [PERIOD_SHARE, min(MONTH_ROWS / max(matrix.facts.ledger_rows, 1), PERIOD_SHARE)]
        usual, enough = (now - np.quantile(times, 1 - np.array(shares), method="nearest")) // tick + 1
        period = int(np.clip(min(usual, max(enough, MONTH)), min(SHORTEST, span // tick // 8 + 1), 3650))
    return Clock(now, tick, period)


def last_periods(clock: Clock, count: int) -> list[Period]:
    """From the earliest on. Each ends with a tick."""
    end, length = (clock.now // clock.tick + 1) * clock.tick, clock.period * clock.tick
    return [Period(end - back * length, end - (back - 1) * length) for back in range(count, 0, -1)]


def askable(matrix: Interactions, folds: list[Fold], newcomers: bool = False) -> tuple[Array, Array]:
    """For each fold: flags for the users who have rows on both of its sides, and the share of rows to train on.

    With `newcomers`, a user needs no row to train on.
    """
    blocks = zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True)
    shared = matrix.shape[1], folds, matrix.facts.kind == "rating", Calendar.of(matrix.facts)
    tasks = (engine.task("auto-survey", _askable, block, first, *shared) for block, (first, _) in blocks)
    flags, kept, rows = zip(*engine.compute(tasks), strict=True)
    before, after = np.concatenate(flags, axis=2).swapaxes(0, 1)
    return after & (before | newcomers), np.sum(kept, axis=0) / max(sum(rows), 1)


def _askable(
    block: MatrixBlock, first: int, n_items: int, folds: list[Fold], ratings: bool, calendar: Calendar
) -> tuple[Array, Array, int]:
    events, users = calendar(block.rows_as_read(n_items)), np.arange(first, first + len(block))
    rows, counted = events.entries.entry_rows(), ratings | (events.entries.values > 0)
    flags, kept = np.zeros((len(folds), 2, len(block)), bool), np.zeros(len(folds))
    for number, fold in enumerate(folds):
        sides = fold.sides(events, users)
        for side, chosen in enumerate(sides):
            flags[number, side, rows[chosen & counted]] = True
        kept[number] = np.count_nonzero(sides[0])
    return flags, kept, len(rows)


def sampled(matrix: Interactions, codes: Array) -> Interactions:
    """The matrix of some users, whose rows fit in this process."""
    block = matrix.by_user.rows(codes)
    divisions = even_divisions(block.pairs.counts())
    blocks = RowBlocks(divisions, [BlockRef.of(block[start:stop]) for start, stop in pairwise(divisions.tolist())])
    users = BlockedVocabulary.of(matrix.user_ids.take(codes), divisions)
    return Interactions.measured(users, matrix.item_ids, blocks, matrix.facts)

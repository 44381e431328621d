"""Bounded samples of users, and the length of the periods that Auto validates on.

A sample is the users with the lowest hashes, so it is the same however the matrix is cut into blocks.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskrec import engine
from daskrec.auto.calendar import Calendar
from daskrec.auto.history import Fold
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.ids.vocabulary import Vocabulary
from daskrec.kernels.csr import Csr, tally
from daskrec.kernels.draws import hash_pairs
from daskrec.kernels.events import DAY, Events
from daskrec.kernels.habits import Clock
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.matrix.transposing import even_divisions
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

# The lengths of periods were set on Online Retail and Complete Journey, where they make a period about a month.
PERIOD_SHARE = 1 / 12  # of the rows
MONTH = 30  # ticks
MONTH_ROWS = 20_000  # a period is cut back to a month, if that leaves it this many rows
SHORTEST_PERIOD = 7  # ticks, so that each weekday is in it
FEWEST_TICKS = 56  # a log of under half as many days is cut into this many ticks
CLOCK_PAIRS = 300_000  # are read to place the periods, which puts a quantile within 0.1% of the rows


class Quota(NamedTuple):
    """The most that a sample may hold."""

    seed: int
    users: int
    pairs: int


class UserSample(NamedTuple):
    """Users in the order of their hashes, with the number of pairs of each."""

    hashes: Array
    codes: Array
    sizes: Array
    quota: Quota

    @classmethod
    def of(cls, block: MatrixBlock, first_user: int, eligible: Array, quota: Quota) -> "UserSample":
        rows = np.flatnonzero(eligible)
        codes = rows + first_user
        sizes = block.pairs.counts()[rows]
        drawn = hash_pairs(quota.seed, codes, np.zeros_like(codes))
        drawn[sizes > quota.pairs // 10] |= 2**62  # bots come last, so that none fills the sample
        return cls(drawn, codes, sizes, quota)._lowest()

    def merged(self, other: "UserSample") -> "UserSample":
        drawn, codes, sizes = (np.concatenate(pair) for pair in zip(self[:3], other[:3], strict=True))
        return UserSample(drawn, codes, sizes, self.quota)._lowest()

    def _lowest(self) -> "UserSample":
        order = np.argsort(self.hashes)[: self.quota.users]
        sizes = self.sizes[order]
        order = order[sizes.cumsum() - sizes < self.quota.pairs]
        return UserSample(self.hashes[order], self.codes[order], self.sizes[order], self.quota)


def sample_users(matrix: Interactions, quota: Quota) -> Array:
    """The ascending codes of some of the users who have a pair."""
    blocks = zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True)
    calls = [engine.Call(_active_users, block, first, quota) for block, (first, _) in blocks]
    return np.sort(engine.tree_reduce("auto-sample", UserSample.merged, calls).codes)


def _active_users(block: MatrixBlock, first_user: int, quota: Quota) -> UserSample:
    return UserSample.of(block, first_user, block.pairs.counts() > 0, quota)


def sample_matrix(matrix: Interactions, seed: int, pairs: int) -> Interactions:
    """The matrix of some users, who have about this many pairs."""
    codes = sample_users(matrix, Quota(seed, pairs, pairs))
    block = matrix.by_user.rows(codes)
    divisions = even_divisions(block.pairs.counts())
    blocks = RowBlocks(divisions, [BlockRef.of(block[start:stop]) for start, stop in pairwise(divisions.tolist())])
    users = BlockedVocabulary.of(matrix.user_ids.take(codes), divisions)
    return Interactions.measured(users, matrix.item_ids, blocks, matrix.facts)


def without_unsold(sample: Interactions) -> Interactions:
    """A sample without the items in none of its rows, which may be nearly all. Its orders are left out too."""
    n_items = sample.shape[1]
    blocks = [replace(block, orders=None, guests=None) for block in sample.by_user]
    named = [
        rows.entries.indices for block in blocks for rows in (block.rows_as_read(n_items), *block.interest.values())
    ]
    is_kept = tally(np.concatenate(named), n_items) > 0
    codes = np.cumsum(is_kept, dtype=np.int32) - np.int32(1)
    by_user = RowBlocks(sample.by_user.divisions, [BlockRef.of(_recoded(block, codes)) for block in blocks])
    items = Vocabulary(sample.item_ids.take(np.flatnonzero(is_kept)))
    return Interactions.measured(sample.user_ids, items, by_user, sample.facts)


def _recoded(block: MatrixBlock, codes: Array) -> MatrixBlock:
    def pairs(some: Csr) -> Csr:
        return some._replace(indices=codes[some.indices])

    def rows(some: Events) -> Events:
        return Events(pairs(some.entries), some.times)

    return MatrixBlock(
        pairs=pairs(block.pairs),
        returned=block.returned and pairs(block.returned),
        events=block.events and rows(block.events),
        interest={kind: rows(shown) for kind, shown in block.interest.items()},
        purchased=block.purchased and pairs(block.purchased),
    )


class Survey(NamedTuple):
    """What one fold offers: a sample of the users who have rows on both sides, and how many rows it trains on."""

    users: UserSample
    training_rows: int
    rows: int

    @property
    def codes(self) -> Array:
        return np.sort(self.users.codes)


def survey(matrix: Interactions, folds: list[Fold], quota: Quota, newcomers: bool = False) -> list[Survey]:
    """Survey every fold in one pass over the rows.

    With `newcomers`, a user can be evaluated without having a row to train on. So can one who had only browsed
    before a period.
    """
    blocks = zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True)
    shared = matrix.shape[1], tuple(folds), quota, newcomers, matrix.facts.kind == "rating", Calendar.of(matrix.facts)
    calls = [engine.Call(_survey_block, block, first, *shared) for block, (first, _) in blocks]
    return list(engine.tree_reduce("auto-survey", _merge_surveys, calls))


def _survey_block(
    block: MatrixBlock,
    first_user: int,
    n_items: int,
    folds: tuple[Fold, ...],
    quota: Quota,
    newcomers: bool,
    ratings: bool,
    calendar: Calendar,
) -> tuple[Survey, ...]:
    events = calendar(block.rows_as_read(n_items))
    users = np.arange(first_user, first_user + len(block))
    rows = events.entries.entry_rows()
    counted = ratings | (events.entries.values > 0)

    def has_rows(flags: Array) -> Array:
        found = np.zeros(len(block), bool)
        found[rows[flags & counted]] = True
        return found

    def has_browsed(fold: Fold) -> Array:
        found = np.zeros(len(block), bool)
        if fold.start is not None:
            for shown in interest:
                found[shown.entries.entry_rows()[shown.times < fold.start]] = True
        return found

    interest = [calendar(shown) for shown in block.interest.values()]
    surveys = []
    for fold in folds:
        training, asked = fold.sides(events, users)
        eligible = has_rows(asked) & (newcomers | has_rows(training) | has_browsed(fold))
        surveys.append(Survey(UserSample.of(block, first_user, eligible, quota), int(training.sum()), len(rows)))
    return tuple(surveys)


def _merge_surveys(left: tuple[Survey, ...], right: tuple[Survey, ...]) -> tuple[Survey, ...]:
    return tuple(
        Survey(one.users.merged(other.users), one.training_rows + other.training_rows, one.rows + other.rows)
        for one, other in zip(left, right, strict=True)
    )


def time_sample(matrix: Interactions, seed: int) -> MatrixBlock:
    """Enough rows to tell how the log runs in time."""
    return matrix.by_user.rows(sample_users(matrix, Quota(seed, CLOCK_PAIRS, CLOCK_PAIRS)))


def clock_of(matrix: Interactions, sample: MatrixBlock) -> Clock:
    """A period is the time that holds the last twelfth of the rows."""
    now = matrix.facts.last_time
    if sample.events is None:
        return Clock(now)
    times = Calendar.of(matrix.facts)(sample.events).times
    if not len(times):
        return Clock(now)
    first, nearly_last = np.quantile(times, [0.002, 0.998], method="nearest").tolist()
    span = nearly_last - first
    tick = DAY if span >= FEWEST_TICKS * DAY // 2 else max(span // FEWEST_TICKS, 1)
    shares = np.array([PERIOD_SHARE, min(MONTH_ROWS / max(matrix.facts.ledger_rows, 1), PERIOD_SHARE)])
    usual, enough = (now - np.quantile(times, 1 - shares, method="nearest")) // tick + 1
    longest = min(span // tick // 8 + 1, 3650)  # so that four periods leave half of the time to train on
    return Clock(now, tick, int(min(max(min(usual, max(enough, MONTH)), SHORTEST_PERIOD), longest)))

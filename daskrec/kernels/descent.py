"""Stochastic gradient descent on one block of users and one of items, and how blocks are partitioned and merged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskrec.kernels import sgd
from daskrec.kernels.csr import Csr, group
from daskrec.kernels.hashing import random_rows
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.sgd import BIAS, BIAS_SUM, EXTRA, FACTOR_SUM, StepRule, Tables
from daskrec.kernels.simd import aligned, lanes, padded
from daskrec.kernels.solver import ITEMS, USERS

FIRST_SUMS = 0.01, 0.1  # Adagrad's, for the factors and for the bias
FIRST_LENGTH = 0.1  # of a starting vector
CURVATURE = 1.0  # of the loss along a row, as a share of its squared gradient


@dataclass(frozen=True)
class ParameterBlock:
    """Some users or items, by ascending code.

    rows (n, width): their own parameters. active: the places of those that have a pair in the log.
    features: their weights on the rows of the shared table that `feature_rows` lists.
    """

    codes: Array
    rows: Array
    features: Csr
    feature_rows: Array
    active: Array

    @classmethod
    def of(cls, codes: Array, rows: Array, features: Csr, active: Array) -> "ParameterBlock":
        """`features` and `active`, a flag each, are for these codes alone."""
        used = np.bincount(features.indices) > 0
        places = (np.cumsum(used, dtype=np.int32) - np.int32(1))[features.indices]
        local = Csr(features.indptr, places, features.values)
        return cls(codes, rows, local, np.flatnonzero(used), np.flatnonzero(active).astype(np.int32))

    def tables(self, shared: Array) -> Tables:
        """This block in the form that the kernels take, with a copy of the shared rows that it names."""
        some = aligned(len(self.feature_rows), shared.shape[1])
        np.take(shared, self.feature_rows, axis=0, out=some, mode="clip")
        indptr, indices, weights = map(plain, self.features, (np.int64, np.int32, np.float32))
        return Tables(plain(self.rows, np.float32), some, indptr, indices, weights)

    def writable(self, in_place: bool) -> "ParameterBlock":
        return self if in_place and self.rows.flags.writeable else replace(self, rows=copied(self.rows))


def copied(rows: Array) -> Array:
    copy = aligned(*rows.shape)
    copy[:] = rows
    return copy


class ItemPartition(NamedTuple):
    """A partition of the items into blocks. locations (items, 2): each item's block, and its place there."""

    locations: Array
    blocks: int

    @classmethod
    def of(cls, owners: Array, blocks: int) -> "ItemPartition":
        starts, order = group(plain(owners, np.int32), blocks)
        locations = np.empty((len(owners), 2), np.int32)
        locations[:, 0] = owners
        locations[order, 1] = np.arange(len(owners)) - np.repeat(starts[:-1], np.diff(starts))
        return cls(locations, blocks)

    @classmethod
    def drawn(cls, active: Array, blocks: int, seed: int) -> "ItemPartition":
        """At random, with an equal share of the active items in each block."""
        order = np.flatnonzero(active).astype(np.int32)
        owners = np.empty(len(active), np.int32)
        sgd.shuffle(order, seed)
        owners[np.concatenate([order, np.flatnonzero(~active)])] = np.arange(len(active)) % blocks
        return cls.of(owners, blocks)

    def rows_for(self, block: ParameterBlock, to: int) -> tuple[Array, Array]:
        """The codes and rows that go from a block of another partition to block `to` of this one."""
        some = np.flatnonzero(self.locations[block.codes, 0] == to)
        return block.codes[some], np.take(block.rows, some, axis=0)

    def gathered(self, parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        """The codes and rows of one block, from what `rows_for` has taken from each of the old blocks."""
        parts = list(parts)
        codes = np.empty(sum(len(some) for some, _ in parts), np.int32)
        rows = aligned(len(codes), parts[0][1].shape[1])
        for some, theirs in parts:
            places = self.locations[some, 1]
            codes[places] = some
            rows[places] = theirs
        return codes, rows


class PairGrid(NamedTuple):
    """A block of users' pairs, by block of items: those of block j are keys and values starts[j]..starts[j + 1]."""

    starts: Array
    keys: Array
    values: Array

    @classmethod
    def of(cls, pairs: Csr, partition: ItemPartition) -> "PairGrid":
        starts = np.zeros(partition.blocks + 2, np.int64)
        keys = np.empty(pairs.nnz, np.int64)
        values = np.empty(pairs.nnz, np.float32)
        entries = Csr(*map(plain, pairs, (np.int64, np.int32, np.float32)))
        sgd.partition_pairs(entries, plain(partition.locations, np.int32), (starts, keys, values))
        return cls(starts[:-1], keys, values)

    def cell(self, block: int) -> tuple[Array, Array]:
        some = slice(self.starts[block], self.starts[block + 1])
        return plain(self.keys[some], np.int64), plain(self.values[some], np.float32)


class StratumResult(NamedTuple):
    """A block of users and one of items, after training on the pairs that they have in common.

    shared: for each side, its block's `feature_rows` and the trained copy of those rows.
    loss, pairs: totals for this block of users, over the epoch so far.
    """

    users: ParameterBlock
    items: ParameterBlock
    shared: tuple[tuple[Array, Array], ...] = ()
    loss: float = 0.0
    pairs: int = 0

    def fresh_users(self) -> tuple[ParameterBlock, float, int]:
        return self.users, 0.0, 0

    def onward_users(self) -> tuple[ParameterBlock, float, int]:
        return self.users, self.loss, self.pairs


@dataclass(frozen=True, kw_only=True)
class Descent:
    """The settings of SGD, and the steps that depend on them.

    loss: one of the constants in `sgd`. machine: whether this is a factorization machine.
    step_rules: for users and for items. draws: the most negatives for a pair. n_items: those that may be negatives.
    """

    rank: int
    seed: int
    loss: int
    machine: bool
    step_rules: tuple[StepRule, StepRule]
    draws: int
    n_items: int

    @property
    def width(self) -> int:
        return padded(self.rank + EXTRA)

    def seed_for(self, *place: int) -> int:
        return int(np.random.SeedSequence([self.seed, *place]).generate_state(1, np.uint64)[0]) >> 1

    def started(self, table: int, before: int, rows: Array, wanted: Array) -> Array:
        """Give the rows numbered `wanted` their starting values, in place, unless they have Adagrad sums already.

        before: the wanted rows of earlier blocks. Other rows do not count, so ids without pairs change nothing.
        """
        if (fresh := rows[wanted, self.rank + FACTOR_SUM] == 0).any():
            drawn = random_rows(self.seed_for(table), before, len(wanted), self.rank, self.width)
            drawn *= np.float32(FIRST_LENGTH / self.rank**0.5)
            drawn[:, self.rank + FACTOR_SUM], drawn[:, self.rank + BIAS_SUM] = FIRST_SUMS
            rows[wanted[fresh]] = drawn if fresh.all() else drawn[fresh]
        return rows

    def _shape(self) -> tuple[Array, tuple[int, ...]]:
        columns = np.arange(self.width)
        return np.array([columns < self.rank, columns == self.rank + BIAS], np.float32), lanes(self.width)

    def steps(self, keys: Array, values: Array, order: Array, pool: Array, sides: Sequence[Tables], seed: int) -> float:
        """`sgd.train`. A violator found at draw d has about (n − 1) / d items above the pair's, out of n."""
        ranks = max(self.n_items - 1, 1) / np.arange(1, self.draws + 1)
        weights = (np.log1p(ranks) / np.log1p(ranks[0])).astype(np.float32)
        pool = np.concatenate([pool, pool[: sgd.WINDOW]])
        pairs = sgd.TrainingPairs(keys, values, order, pool)
        loss = sgd.PairLoss(self.loss, weights, self.machine)
        return sgd.train(pairs, tuple(sides), self.step_rules, loss, seed, self.rank, *self._shape())

    def train_stratum(
        self,
        so_far: tuple[ParameterBlock, float, int],
        items: ParameterBlock,
        grid: PairGrid,
        shared: Sequence[Array],
        place: tuple[int, int, int],
        in_place: bool,
    ) -> StratumResult:
        """A step for each pair of two blocks, in random order. place: the epoch, the users' block and the items'."""
        users, loss, pairs = so_far
        keys, values = grid.cell(place[2])
        seed = self.seed_for(*place, 1)
        blocks = [block.writable(in_place) for block in (users, items)]
        sides = [block.tables(table) for block, table in zip(blocks, shared, strict=True)]
        order = np.arange(len(keys), dtype=np.int32)
        pool = items.active.copy()
        sgd.shuffle(order, seed)
        sgd.shuffle(pool, seed ^ 1)
        loss += self.steps(keys, values, order, pool, sides, seed ^ 2)
        copies = tuple((block.feature_rows, side.shared) for block, side in zip(blocks, sides, strict=True))
        return StratumResult(blocks[USERS], blocks[ITEMS], copies, loss, pairs + len(keys))

    def fold_in(self, user: Array, values: Array, history: Array, negatives: Array, epochs: int) -> None:
        """Train the row `user` (1, width) in place, with a value for each row of `history`. Items stay fixed."""
        user[0, self.rank + FACTOR_SUM : self.rank + EXTRA] = FIRST_SUMS
        order = np.tile(np.arange(len(history), dtype=np.int32), epochs)
        items = np.concatenate([history, negatives])
        seed = self.seed_for(0)
        sgd.shuffle(order, seed)
        sides = [Tables(rows, rows[:0], *Csr.empty(0)) for rows in (user, items)]
        frozen = StepRule(*np.zeros(len(StepRule._fields), np.float32))
        descent = replace(self, step_rules=(self.step_rules[USERS]._replace(dropout=frozen.dropout), frozen))
        pool = np.arange(len(history) if len(negatives) else 0, len(items), dtype=np.int32)
        descent.steps(np.arange(len(history), dtype=np.int64), plain(values, np.float32), order, pool, sides, seed)

    def merged(self, shared: Sequence[Array], copies: Sequence[Sequence[tuple[Array, Array]]]) -> tuple[Array, ...]:
        """The shared rows after a round in which several tasks each changed a copy."""
        copies = list(copies)
        return tuple(self._merged(shared[side], [one[side] for one in copies], side) for side in (USERS, ITEMS))

    def _merged(self, table: Array, copies: Sequence[tuple[Array, Array]], side: int) -> Array:
        """Small changes add up, but tasks that have each settled a row must be averaged, or they would overshoot.

        A task goes 1 − exp(−s) of the way, where s = Σ step · curvature is read off the growth of the Adagrad sum.
        One after another they would go 1 − exp(−Σ s), so the sum of the changes is scaled to that.
        """
        sums = slice(self.rank + FACTOR_SUM, self.rank + EXTRA)
        change = np.zeros_like(table)
        effort = np.zeros((len(table), 2))  # Σ s, for the factors and for the bias
        ways = np.zeros((len(table), 2))  # Σ (1 − exp(−s))
        stiffness = 2.0 * float(self.step_rules[side].shared_rate) * np.array([self.rank, 1]) * CURVATURE
        for feature_rows, rows in copies:
            before = table[feature_rows]
            change[feature_rows] += rows - before
            spent = stiffness * (np.sqrt(rows[:, sums], dtype=float) - np.sqrt(before[:, sums], dtype=float))
            effort[feature_rows] += spent
            ways[feature_rows] -= np.expm1(-spent)
        scale = np.divide(-np.expm1(-effort), ways, out=np.ones_like(ways), where=ways > 0).astype(np.float32)
        change[:, : self.rank] *= scale[:, :1]
        change[:, self.rank + BIAS] *= scale[:, 1]
        return np.add(table, change, out=change)

    def composed(self, own: Array, features: Csr, shared: Array) -> Array:
        """Each row's p, and then its b."""
        out = aligned(*own.shape)
        entries = map(plain, features, (np.int64, np.int32, np.float32))
        side = Tables(plain(own, np.float32), plain(shared, np.float32), *entries)
        sgd.compose(side, self.rank, self.machine, out, *self._shape())
        return out

    def decomposed(self, whole: Array, features: Csr, shared: Array) -> Array:
        """The own rows that `composed` would turn into `whole`, without their Adagrad sums."""
        own = np.zeros_like(whole)
        for part in slice(self.rank), self.rank + BIAS:
            own[:, part] = whole[:, part] - self.composed(own, features, shared)[:, part]
        return own

"""Stratified SGD (Gemulla et al., 2011): rounds in which each block of users meets another block of items.

The blocks of one round share no user and no item, so they run side by side and give the same result in any order.
Each works on a copy of the shared features' rows, and the copies are merged before the next round. Items are shuffled
into new blocks each epoch, so that any item can be the negative of any other. An epoch is one graph.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from daskrec.engine.calls import Call
from daskrec.engine.graphs import piece, place_of, span, task
from daskrec.engine.progress import stage
from daskrec.engine.remote import fetch
from daskrec.engine.resources import resources
from daskrec.engine.running import compute, persist, submit
from daskrec.engine.snapshots import snapshot
from daskrec.engine.training import Checkpoint, History, Saver, TrainingState
from daskrec.errors import TrainingError
from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.descent import Descent, ItemPartition, PairGrid, ParameterBlock, StratumResult, copied
from daskrec.kernels.jit import Array
from daskrec.kernels.row_counts import RowCounts
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.kernels.sparse_rows import SparseRows
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

SNAPSHOT_EVERY = 5  # epochs: the most that a lost worker can cost
CELL_PAIRS = 150_000  # fewer in a task, and scheduling it would cost a tenth as much as running it
BLOCK_BYTES = 64_000_000
MOST_BLOCKS = 128
DIVERGED = 10.0  # every loss starts near 1


class UserSide(NamedTuple):
    """Each user's weights on `n_features` features, and in `active` a flag for each user who has any pair."""

    features: SparseRows
    n_features: int
    active: RowBlocks[Array]


class ItemSide(NamedTuple):
    """The same for the items, which every process may hold whole."""

    features: Csr
    n_features: int
    active: Array


Sides = tuple[UserSide, ItemSide]


class _EpochState(NamedTuple):
    """The results of an epoch's last round, and for each side the rows of its features."""

    results: list[BlockRef[StratumResult]]
    shared: BlockRef[Sequence[Array]]


def user_divisions(users: RowCounts, active_items: Array, width: int, blocks: int | None) -> Array:
    """Cut the users into blocks. The cuts follow from the data alone, so every machine gives the same model."""
    if blocks is None:
        by_work = 2 ** round(math.log2(max(users.pairs / CELL_PAIRS, 1)) / 2)
        by_size = math.ceil((users.rows + len(active_items)) * width * 4 / BLOCK_BYTES)
        blocks = min(max(by_work, by_size), MOST_BLOCKS)
    return users.balanced(max(min(blocks, int(active_items.sum()) // 8), 1), per_row=2)


def require_memory(descent: Descent, divisions: Array, users: RowCounts, sides: Sides) -> None:
    """Refuse a memory limit under which a task could not hold its two blocks, or a worker the features' rows."""
    _, items = sides
    blocks = len(divisions) - 1
    row = 4 * descent.width
    pairs = users.cost(divisions).max()
    rows = np.diff(divisions).max() + len(items.active) / blocks
    copies = sum(min(blocks * side.n_features, side.features.nnz) for side in sides)
    table = (copies + 3 * sum(side.n_features for side in sides)) * row + 8 * items.features.nnz
    purpose = f"train {descent.rank} factors with blocks={blocks}"
    resources().require(purpose, task=max(2 * rows * row, 24 * pairs), table=table + 24 * len(items.active))


def stratified(
    descent: Descent,
    pairs: RowBlocks[Csr],
    sides: Sides,
    *,
    name: str,
    epochs: int,
    n_pairs: int,
    warm: Sequence[RowBlocks[Array]] | None = None,
    checkpoint: Checkpoint | None = None,
) -> TrainingState:
    """Train, from `warm` tables if given. `pairs` is cut by `user_divisions`.

    There are four tables: the users' rows, the items' rows, and the rows of each side's features. They stay where
    they were computed.
    """
    saver = Saver(checkpoint)
    warm, history = saver.load() or (warm, [])
    with stage("train " + name, epochs, rows_per_step=n_pairs) as progress:
        for row in history:
            progress.advance(loss=row["loss"])
        loop = _Epochs(descent, pairs, sides)
        state = loop.first_state(warm)
        clock = time.perf_counter()
        while (done := len(history) + 1) <= epochs:
            state = loop.epoch(state, done)
            reports = compute(piece("loss", attrgetter("loss", "pairs"), result) for result in state.results)
            losses, counts = zip(*reports, strict=True)
            loss = sum(losses) / max(sum(counts), 1)
            if not loss < DIVERGED:
                raise diverged(f"in epoch {done}, with a loss of {loss:.3g}")
            if done % SNAPSHOT_EVERY == 0 and done < epochs:
                *results, shared = snapshot([*state.results, state.shared])
                state = _EpochState(results, shared)
            now = time.perf_counter()
            history.append({"iteration": done, "loss": loss, "seconds": now - clock})
            clock = now
            progress.advance(loss=loss)
            if done < epochs and (saved := saver.offer(partial(loop.result, state, history))):
                state = loop.first_state(saved.tables)
        result = loop.result(state, history)
        if saved := saver.offer(lambda: result, force=True):
            return loop.result(loop.first_state(saved.tables), history)
        return result


def weights_span(weights: SparseRows, start: int, stop: int) -> Call[Csr]:
    """The features of a range of rows, as an argument for a task. Only the rows that have any are sent."""
    return Call(SparseRows.span, BlockRef.of(weights.between(start, stop)), start, stop)


def diverged(when: str) -> TrainingError:
    return TrainingError(f"Training diverged {when}. Use a smaller learning_rate, or more regularization.")


class _Epochs:
    """Builds the graphs of one fit. `count` is the number of blocks of each side, and of rounds in an epoch."""

    def __init__(self, descent: Descent, pairs: RowBlocks[Csr], sides: Sides) -> None:
        self.descent = descent
        self.pairs = pairs
        self.sides = sides
        _, self.items = sides
        self.count = len(pairs.blocks)
        self.item_side = BlockRef.of(self.items)
        self.item_divisions = np.arange(self.count + 1) * len(self.items.active) // self.count
        self.has_features = any(side.features.nnz for side in sides)
        self.in_place = resources().local  # elsewhere a task may be run again, and must leave its inputs as they were

    def first_state(self, warm: Sequence[RowBlocks[Array]] | None) -> _EpochState:
        """Start from the `warm` tables, or else from random rows."""
        users, items = self.sides
        user_flags = [span(users.active, *rows) for rows in self.pairs.ranges()]
        users_before = offsets(np.array(compute(piece("count", np.count_nonzero, flags) for flags in user_flags)))

        def block(side: int, first: int, stop: int, features: Any, active: Any, before: int) -> Any:
            given = span(warm[side], first, stop) if warm else None
            return task("start", _start, self.descent, side, first, features, active, before, given, spill="resident")

        def user_block(number: int, first: int, stop: int) -> Any:
            features = weights_span(users.features, first, stop)
            return block(USERS, first, stop, features, user_flags[number], int(users_before[number]))

        def item_block(first: int, stop: int) -> Any:
            features = BlockRef.of(items.features.span(first, stop))
            before = int(np.count_nonzero(items.active[:first]))
            return block(ITEMS, first, stop, features, BlockRef.of(items.active[first:stop]), before)

        ranges = zip(self.pairs.ranges(), pairwise(self.item_divisions.tolist()), strict=True)
        tasks = (
            task("start", StratumResult, user_block(number, *user_rows), item_block(*item_rows), spill="resident")
            for number, (user_rows, item_rows) in enumerate(ranges)
        )
        blank = [np.zeros((max(side.n_features, 1), self.descent.width), np.float32) for side in self.sides]
        shared = [copied(table.whole()) for table in warm[2:]] if warm else blank
        shared = [self.descent.started(2 + side, 0, rows, np.arange(len(rows))) for side, rows in enumerate(shared)]
        return _EpochState(persist(tasks), BlockRef.of(shared))

    def _repartitioned(
        self, state: _EpochState, partition: BlockRef[ItemPartition], finish: Callable[..., Any]
    ) -> list[Call[Any]]:
        """For each block of a new partition of the items, a call of `finish` on the rows that belong to it."""
        parts = (
            [piece("cut", _rows_for, partition, result, to) for result in state.results] for to in range(self.count)
        )
        return [Call(finish, partition, some, self.item_side) for some in parts]

    def epoch(self, state: _EpochState, epoch: int) -> _EpochState:
        """Submit an epoch. In round `shift`, block u of the users meets block u + shift of the items."""
        descent = self.descent
        partition = BlockRef.of(ItemPartition.drawn(self.items.active, self.count, descent.seed_for(epoch, 0, 0, 2)))
        grid: list[Any] = [Call(PairGrid.of, pairs, partition) for pairs in self.pairs.blocks]
        if self.count > 1:  # each is read in every round
            grid = [task("group-pairs", call.function, *call.args, spill="resident") for call in grid]
        users = [piece("cut", StratumResult.fresh_users, result) for result in state.results]
        items: list[Any] = self._repartitioned(state, partition, _item_block)
        shared: Any = state.shared
        for shift in range(self.count):
            results = []
            for u in range(self.count):
                i = (u + shift) % self.count
                arguments = users[u], items[i], grid[u], shared, (epoch, u, i), self.in_place
                place = place_of(u, self.count)
                result = task("descend", descent.train_stratum, *arguments, spill="resident", place=place)
                results.append(result)
                users[u] = piece("cut", StratumResult.onward_users, result)
                items[i] = piece("cut", attrgetter("items"), result)
            if self.has_features:
                copies = [piece("cut", attrgetter("shared"), result) for result in results]
                shared = task("merge-features", descent.merged, shared, copies, spill="resident")
        kept = submit([*results, shared] if self.has_features else results)
        if self.in_place:
            fetch(kept)
        return _EpochState(kept[: self.count], kept[-1] if self.has_features else state.shared)

    def result(self, state: _EpochState, history: History) -> TrainingState:
        """The four tables, with the items back in the order of their codes."""
        owners = np.repeat(np.arange(self.count, dtype=np.int32), np.diff(self.item_divisions))
        calls = self._repartitioned(state, BlockRef.of(ItemPartition.of(owners, self.count)), _item_rows)
        items = persist(task("finish", call.function, *call.args, spill="resident") for call in calls)
        users = persist(task("finish", attrgetter("users.rows"), result, spill="resident") for result in state.results)
        own = [RowBlocks(self.pairs.divisions, users), RowBlocks(self.item_divisions, items)]
        return TrainingState([*own, *map(RowBlocks.of, state.shared.open())], history)


def _start(
    descent: Descent, side: int, first: int, features: Csr, active: Array, before: int, given: Array | None
) -> ParameterBlock:
    """A block's first parameters. `before` counts the active rows of earlier blocks, and decides its random draws."""
    rows = copied(np.broadcast_to(np.float32(0), (len(active), descent.width)) if given is None else given)
    if descent.step_rules[side].dropout < 1:
        descent.started(side, before, rows, np.flatnonzero(active))
    return ParameterBlock.of(np.arange(first, first + len(rows), dtype=np.int32), rows, features, active)


def _rows_for(partition: ItemPartition, result: StratumResult, to: int) -> tuple[Array, Array]:
    return partition.rows_for(result.items, to)


def _item_block(partition: ItemPartition, parts: Sequence[tuple[Array, Array]], side: ItemSide) -> ParameterBlock:
    codes, rows = partition.gathered(parts)
    return ParameterBlock.of(codes, rows, side.features.rows(codes), side.active[codes])


def _item_rows(partition: ItemPartition, parts: Sequence[tuple[Array, Array]], _: ItemSide) -> Array:
    return partition.gathered(parts)[1]

"""Stratified SGD (Gemulla et al., 2011): rounds in which each block of users meets another block of items.

The blocks of one round share no user and no item, so they run side by side and give the same result in any order.
Each works on a copy of the shared features' rows, and the copies are merged before the next round. Items are dealt
anew each epoch, so that any item can be the negative of any other. An epoch is one graph.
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
from daskrec.engine.graphs import piece, span, task
from daskrec.engine.progress import stage
from daskrec.engine.remote import fetch
from daskrec.engine.resources import resources
from daskrec.engine.running import compute, persist, place_of, submit
from daskrec.engine.snapshots import snapshot
from daskrec.engine.training import Checkpoint, History, Progress, Saver
from daskrec.errors import TrainingError
from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.descent import Block, Cells, Descent, Seating, Visit, copied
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
    """The users' weights on `n_features` shared rows, and in blocks a flag for each user that the log has."""

    features: SparseRows
    n_features: int
    active: RowBlocks[Array]


class ItemSide(NamedTuple):
    """The same for the items, which every process may hold whole."""

    features: Csr
    n_features: int
    active: Array


Sides = tuple[UserSide, ItemSide]


class _State(NamedTuple):
    visits: list[BlockRef[Visit]]
    shared: BlockRef[Sequence[Array]]


def plan(users: RowCounts, active_items: Array, width: int, blocks: int | None) -> Array:
    """The bounds of the users' blocks. They follow from the data alone, so the machine has no say in the result."""
    if blocks is None:
        by_work = 2 ** round(math.log2(max(users.pairs / CELL_PAIRS, 1)) / 2)
        by_size = math.ceil((users.rows + len(active_items)) * width * 4 / BLOCK_BYTES)
        blocks = min(max(by_work, by_size), MOST_BLOCKS)
    return users.balanced(max(min(blocks, int(active_items.sum()) // 8), 1), per_row=2)


def require_memory(rule: Descent, bounds: Array, users: RowCounts, sides: Sides) -> None:
    _, items = sides
    blocks, row = len(bounds) - 1, 4 * rule.width
    pairs = users.cost(bounds).max()
    rows = np.diff(bounds).max() + len(items.active) / blocks
    copies = sum(min(blocks * side.n_features, side.features.nnz) for side in sides)
    table = (copies + 3 * sum(side.n_features for side in sides)) * row + 8 * items.features.nnz
    purpose = f"train {rule.rank} factors with blocks={blocks}"
    resources().require(purpose, task=max(2 * rows * row, 24 * pairs), table=table + 24 * len(items.active))


def stratified(
    rule: Descent,
    pairs: RowBlocks[Csr],
    sides: Sides,
    *,
    name: str,
    epochs: int,
    n_pairs: int,
    warm: Sequence[RowBlocks[Array]] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Progress:
    """Train, from `warm` tables if given. `pairs` is cut by `plan`.

    The tables are the users' own rows, the items', and the shared rows of each. They stay where they were computed.
    """
    saver = Saver(checkpoint)
    warm, history = saver.load() or (warm, [])
    with stage("train " + name, epochs, rows_per_step=n_pairs) as progress:
        for row in history:
            progress.advance(loss=row["loss"])
        loop = _Loop(rule, pairs, sides)
        state, clock = loop.first_state(warm), time.perf_counter()
        while (done := len(history) + 1) <= epochs:
            state = loop.epoch(state, done)
            reports = compute(piece("loss", attrgetter("loss", "pairs"), visit) for visit in state.visits)
            losses, counts = zip(*reports, strict=True)
            loss = sum(losses) / max(sum(counts), 1)
            if not loss < DIVERGED:
                raise diverged(f"in epoch {done}, with a loss of {loss:.3g}")
            if done % SNAPSHOT_EVERY == 0 and done < epochs:
                *visits, shared = snapshot([*state.visits, state.shared])
                state = _State(visits, shared)
            began, clock = clock, time.perf_counter()
            history.append({"iteration": done, "loss": loss, "seconds": clock - began})
            progress.advance(loss=loss)
            if done < epochs and (saved := saver.offer(partial(loop.progress, state, history))):
                state = loop.first_state(saved.tables)
        result = loop.progress(state, history)
        if saved := saver.offer(lambda: result, force=True):
            return loop.progress(loop.first_state(saved.tables), history)
        return result


def weights_span(weights: SparseRows, start: int, stop: int) -> Call[Csr]:
    """The features of a range of rows, as an argument for a task. Only the rows that have any are sent."""
    return Call(SparseRows.span, BlockRef.of(weights.between(start, stop)), start, stop)


def diverged(when: str) -> TrainingError:
    return TrainingError(f"Training diverged {when}. Use a smaller learning_rate, or more regularization.")


class _Loop:
    def __init__(self, rule: Descent, pairs: RowBlocks[Csr], sides: Sides) -> None:
        self.rule, self.pairs, self.sides = rule, pairs, sides
        _, self.items = sides
        self.count, self.item_side = len(pairs.blocks), BlockRef.of(self.items)
        self.item_bounds = np.arange(self.count + 1) * len(self.items.active) // self.count
        self.has_features = any(side.features.nnz for side in sides)
        self.in_place = resources().local  # elsewhere a task may be run again, and must leave its inputs as they were

    def first_state(self, warm: Sequence[RowBlocks[Array]] | None) -> _State:
        users, items = self.sides
        user_flags = [span(users.active, *rows) for rows in self.pairs.ranges()]
        users_before = offsets(np.array(compute(piece("count", np.count_nonzero, flags) for flags in user_flags)))

        def block(side: int, first: int, stop: int, features: Any, active: Any, before: int) -> Any:
            given = span(warm[side], first, stop) if warm else None
            return task("start", _start, self.rule, side, first, features, active, before, given, spill="resident")

        def user_block(number: int, first: int, stop: int) -> Any:
            features = weights_span(users.features, first, stop)
            return block(USERS, first, stop, features, user_flags[number], int(users_before[number]))

        def item_block(first: int, stop: int) -> Any:
            features = BlockRef.of(items.features.span(first, stop))
            before = int(np.count_nonzero(items.active[:first]))
            return block(ITEMS, first, stop, features, BlockRef.of(items.active[first:stop]), before)

        ranges = zip(self.pairs.ranges(), pairwise(self.item_bounds.tolist()), strict=True)
        tasks = (
            task("start", Visit, user_block(number, *user_rows), item_block(*item_rows), spill="resident")
            for number, (user_rows, item_rows) in enumerate(ranges)
        )
        blank = [np.zeros((max(side.n_features, 1), self.rule.width), np.float32) for side in self.sides]
        shared = [copied(table.whole()) for table in warm[2:]] if warm else blank
        shared = [self.rule.started(2 + side, 0, rows, np.arange(len(rows))) for side, rows in enumerate(shared)]
        return _State(persist(tasks), BlockRef.of(shared))

    def _dealt(self, state: _State, seating: BlockRef[Seating], finish: Callable[..., Any]) -> list[Call[Any]]:
        """A call for each block of items of a new seating."""
        parts = ([piece("cut", _leaving, seating, visit, to) for visit in state.visits] for to in range(self.count))
        return [Call(finish, seating, some, self.item_side) for some in parts]

    def epoch(self, state: _State, epoch: int) -> _State:
        rule = self.rule
        seating = BlockRef.of(Seating.drawn(self.items.active, self.count, rule.seed_for(epoch, 0, 0, 2)))
        cells: list[Any] = [Call(Cells.of, pairs, seating) for pairs in self.pairs.blocks]
        if self.count > 1:  # each is read in every round
            cells = [task("deal-pairs", call.function, *call.args, spill="resident") for call in cells]
        users = [piece("cut", Visit.fresh_users, visit) for visit in state.visits]
        items: list[Any] = self._dealt(state, seating, _item_block)
        shared: Any = state.shared
        for shift in range(self.count):
            visits = []
            for u in range(self.count):
                i = (u + shift) % self.count
                arguments = users[u], items[i], cells[u], shared, (epoch, u, i), self.in_place
                visits.append(
                    visit := task("descend", rule.visit, *arguments, spill="resident", place=place_of(u, self.count))
                )
                users[u], items[i] = piece("cut", Visit.onward_users, visit), piece("cut", attrgetter("items"), visit)
            if self.has_features:
                copies = [piece("cut", attrgetter("shared"), visit) for visit in visits]
                shared = task("merge-features", rule.merged, shared, copies, spill="resident")
        kept = submit([*visits, shared] if self.has_features else visits)
        if self.in_place:
            fetch(kept)
        return _State(kept[: self.count], kept[-1] if self.has_features else state.shared)

    def progress(self, state: _State, history: History) -> Progress:
        owners = np.repeat(np.arange(self.count, dtype=np.int32), np.diff(self.item_bounds))
        calls = self._dealt(state, BlockRef.of(Seating.of(owners, self.count)), _item_rows)
        items = persist(task("finish", call.function, *call.args, spill="resident") for call in calls)
        users = persist(task("finish", attrgetter("users.rows"), visit, spill="resident") for visit in state.visits)
        own = [RowBlocks(self.pairs.divisions, users), RowBlocks(self.item_bounds, items)]
        return Progress([*own, *map(RowBlocks.of, state.shared.open())], history)


def _start(
    rule: Descent, side: int, first: int, features: Csr, active: Array, before: int, given: Array | None
) -> Block:
    """`before` counts the active rows of earlier blocks."""
    rows = copied(np.broadcast_to(np.float32(0), (len(active), rule.width)) if given is None else given)
    if rule.paces[side].dropout < 1:
        rule.started(side, before, rows, np.flatnonzero(active))
    return Block.of(np.arange(first, first + len(rows), dtype=np.int32), rows, features, active)


def _leaving(seating: Seating, visit: Visit, to: int) -> tuple[Array, Array]:
    return seating.leaving(visit.items, to)


def _item_block(seating: Seating, parts: Sequence[tuple[Array, Array]], side: ItemSide) -> Block:
    codes, rows = seating.gathered(parts)
    return Block.of(codes, rows, side.features.rows(codes), side.active[codes])


def _item_rows(seating: Seating, parts: Sequence[tuple[Array, Array]], _: ItemSide) -> Array:
    return seating.gathered(parts)[1]

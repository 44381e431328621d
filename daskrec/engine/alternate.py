"""The alternating loop: solve one side's rows with the other side fixed, then swap."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import attrgetter, getitem
from typing import Any, NamedTuple, Protocol

import numpy as np

from daskrec.engine.calls import Call
from daskrec.engine.graphs import piece, span, task
from daskrec.engine.half_steps import ROW_COST, SIDE_NAMES, BlockLayout, Broadcast, SumsWhereFixed, half_step_for
from daskrec.engine.progress import stage
from daskrec.engine.remote import fetch, wait
from daskrec.engine.resources import active_client, release_freed_memory, resources
from daskrec.engine.running import compute, persist, submit
from daskrec.engine.snapshots import snapshot
from daskrec.engine.training import Checkpoint, History, Saver, TrainingState
from daskrec.errors import TrainingError
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.row_counts import RowCounts
from daskrec.kernels.solver import ITEMS, USERS, BlockStatistics, Factors, FixedSide, Solver
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

SNAPSHOT_EVERY = 10  # iterations: the most that a lost worker can cost
ENTRY_BYTES = 8  # in a block of the matrix
SMALLEST_BLOCK = 1_000_000  # pairs that are worth cutting from a saved block, for an idle thread
BRIEF = 200_000_000  # numbers that an iteration reads. Below this, five iterations share a graph.
TRIM_FROM = 2_000_000  # pairs. On 10M rows, earlier stages leave up to half a gigabyte with the allocators.


class Matrix(Protocol):
    """What the loop needs of a matrix. It asks for the blocks by item only if it is going to use them."""

    @property
    def row_counts(self) -> tuple[RowCounts, RowCounts]: ...

    def blocks_by(self, side: int) -> RowBlocks[MatrixBlock]: ...

    def forget_by_item(self) -> None: ...


class EarlyStopping(NamedTuple):
    stop: bool = False
    best: bool = True  # whether these factors are the ones to end with, should no better ones come


@dataclass(frozen=True)
class Validation:
    """Held-out pairs by user, and `errors(pairs, users, items)`, the sum of their squared errors."""

    blocks: RowBlocks[MatrixBlock]
    errors: Callable[[Csr, Array, Array], float]


class _State(NamedTuple):
    """For users and for items: the blocks of Factors, and their total BlockStatistics. They may not be computed yet."""

    factors: list[list[Any]]
    totals: list[Any]

    @classmethod
    def of(cls, factors: list[list[Any]]) -> "_State":
        return cls(factors, [_total(blocks) for blocks in factors])


def alternate(
    solver: Solver,
    matrix: Matrix,
    *,
    name: str,
    iterations: int,
    stopping: Callable[[History], EarlyStopping] = lambda _: EarlyStopping(),
    warm: list[RowBlocks[Array]] | None = None,
    validation: Validation | None = None,
    checkpoint: Checkpoint | None = None,
) -> TrainingState:
    """Train, from `warm` tables if they are given. The result stays where it was computed.

    The list `warm` is emptied once it has been read, so that the callers do not keep its tables alive.
    """
    if matrix.row_counts[USERS].pairs > TRIM_FROM:
        release_freed_memory()
    saver = Saver(checkpoint)
    start, history = saver.load() or (warm, [])
    with stage("train " + name, iterations, rows_per_step=matrix.row_counts[USERS].pairs) as progress:
        for row in history:
            progress.advance(**_figures(row))
        loop = _Loop(solver, matrix, validation)
        # Going on from a checkpoint's files rounds the factors at moments that the clock decides. So the loop does that
        # only where it must.
        follows_checkpoint = saver.must_be_followed()
        if follows_checkpoint:
            loop.ahead = 0  # iterations that were queued would be lost with each checkpoint
            loop.per_graph = 1
        best = loop.first_state(start)
        del start
        if warm:
            warm.clear()
        states = loop.states(best, len(history), iterations)
        clock = time.perf_counter()
        while len(history) < iterations and not (history and stopping(history).stop):
            state = next(states)
            figures = loop.figures(state)
            now = time.perf_counter()
            history.append({"iteration": len(history) + 1, **figures, "seconds": now - clock})
            clock = now
            progress.advance(**figures)
            if stopping(history).best:
                best = state
                saved = saver.offer(partial(loop.result, state, history), force=len(history) == iterations)
                if saved and follows_checkpoint:
                    best = loop.first_state(saved.tables)
                    states = loop.states(best, len(history), iterations)
        del states
        return loop.result(best, history)


def _figures(row: dict[str, Any]) -> dict[str, float]:
    return {key: value for key, value in row.items() if key not in ("iteration", "seconds")}


class _Loop:
    def __init__(self, solver: Solver, matrix: Matrix, validation: Validation | None) -> None:
        self.solver = solver
        self.validation = validation
        available = resources()
        counts = matrix.row_counts
        kinds = [half_step_for(solver, counts[side].rows, counts[1 - side].rows) for side in (USERS, ITEMS)]
        self.layouts = [self._layout(matrix, side, kinds[side]) for side in (USERS, ITEMS)]

        # Sums are taken over the blocks of the fixed side, so the side that they solve needs none.
        blocks_of = [1 - side if kinds[side] is SumsWhereFixed else side for side in (USERS, ITEMS)]
        prepared = {side: self._prepared(matrix.blocks_by(side), side) for side in sorted(set(blocks_of))}
        self.half_steps = [
            kinds[side](side, self.layouts[side], self.layouts[1 - side], prepared[blocks_of[side]])
            for side in (USERS, ITEMS)
        ]
        if ENTRY_BYTES * counts[USERS].pairs > available.resident_bytes * available.workers:
            matrix.forget_by_item()  # they would only fill the disk
        constants = compute(piece("sum-up", _constants, solver, block) for block in prepared[blocks_of[USERS]])
        self.constant = sum(constant for constant, _ in constants)
        self.entries = sum(entries for _, entries in constants)

        # The next iteration is queued while this one runs, unless a third set of factors would only fill the disk.
        roomy = 4 * solver.width * max(side.rows for side in counts) <= available.resident_bytes * available.workers
        self.ends_lineage = available.local and not roomy  # a state's lineage keeps the state before it alive
        self.ahead = int(roomy and active_client() is not None)
        numbers = solver.width * sum(side.pairs + ROW_COST * side.rows for side in counts)
        self.per_graph = SNAPSHOT_EVERY // 2 if roomy and numbers < BRIEF else 1

    def _layout(self, matrix: Matrix, side: int, kind: type) -> BlockLayout:
        available = resources()
        counts = matrix.row_counts[side]
        row_bytes = 12 * self.solver.width + 32 if kind is Broadcast else self.solver.exchange.row_bytes
        if kind is SumsWhereFixed:
            pair_bytes = 0
            ranges = max(available.workers, 2 * available.worker_threads if available.worker_threads > 1 else 1)
            divisions = counts.balanced(ranges, ROW_COST)
        else:
            pair_bytes = 16 if kind is Broadcast else 32
            divisions = matrix.blocks_by(side).divisions
            if len(divisions) <= available.threads < counts.pairs // SMALLEST_BLOCK:  # saved on a smaller machine
                divisions = counts.balanced(2 * available.threads, ROW_COST)
        available.require(f"train {self.solver.rank} factors", task=pair_bytes * counts.largest + row_bytes)
        return BlockLayout(counts, counts.rechunk(divisions, available.task_bytes, pair_bytes, row_bytes))

    def _prepared(self, blocks: RowBlocks[MatrixBlock], side: int) -> list[BlockRef[Csr]]:
        layout = self.layouts[side]
        return persist(
            task(f"weigh-{SIDE_NAMES[side]}", _prepare, self.solver, span(blocks, *rows), spill="resident", place=place)
            for rows, place in zip(layout.ranges, layout.places, strict=True)
        )

    def first_state(self, warm: Sequence[RowBlocks[Array]] | None) -> _State:
        factors = []
        for side, layout in enumerate(self.layouts):
            if warm:
                starts = (span(warm[side], *rows) for rows in layout.ranges)
            else:
                pairs = zip(layout.ranges, self.half_steps[side].marginals(), strict=True)
                starts = (Call(self.solver.start, side, first, marginals) for (first, _), marginals in pairs)
            name = f"start-{SIDE_NAMES[side]}"
            placed = zip(starts, layout.places, strict=True)
            factors.append(
                persist(task(name, Factors.of, rows, spill="resident", place=place) for rows, place in placed)
            )
        return _State.of(factors)

    def states(self, state: _State, done: int, iterations: int) -> Iterator[_State]:
        """The state after each further iteration. Those to come are queued, so that no core waits for the client."""
        queued: deque[_State] = deque()
        while done < iterations:
            count = min(SNAPSHOT_EVERY - done % SNAPSHOT_EVERY, iterations - done, self.per_graph)
            queued += self._submitted(state, range(done, done + count))
            state = queued[-1]
            done += count
            due = done % SNAPSHOT_EVERY == 0
            while queued and (len(queued) > self.ahead or due or done == iterations):
                yield queued.popleft()
            if due and done < iterations:
                state = _State.of([snapshot(blocks) for blocks in state.factors])

    def _submitted(self, state: _State, numbers: range) -> list[_State]:
        """Start these iterations as one graph, and return the state after each."""
        planned = []
        for number in numbers:
            state = self._iteration(self.solver.after(number), state)
            planned.append(state)
        lists = [blocks for factors, totals in planned for blocks in (*factors, totals)]
        tasks = [block for blocks in lists for block in blocks if not isinstance(block, Call)]
        started = dict(zip(map(id, tasks), submit(tasks), strict=True))
        return [_State(*_with_results(list(one), started)) for one in planned]

    def _iteration(self, solver: Solver, state: _State) -> _State:
        factors = list(state.factors)
        totals = list(state.totals)
        fixed_side: Any
        for side in solver.order:
            if solver.balanced and side == solver.order[0]:
                balance = task("balance", _balance, solver, 1 - side, *totals)
                fixed_side = Call(getitem, balance, 2)
                for each in USERS, ITEMS:
                    factors[each] = [
                        Call(Factors.times, block, Call(getitem, balance, each)) for block in factors[each]
                    ]
            else:
                fixed_side = task("fix-side", _fixed_side, solver, totals[1 - side])
            factors[side] = self.half_steps[side].tasks(solver, factors[side], factors[1 - side], fixed_side)
            totals[side] = _total(factors[side])
        return _State(factors, totals)

    def figures(self, state: _State) -> dict[str, float]:
        for blocks in state.factors:
            for block in blocks:
                wait(block)
            if self.ends_lineage:
                fetch(blocks)
        first, second = (state.totals[side].open() for side in self.solver.order)
        figures = self.solver.summarise(first, second, self.constant, self.entries)
        if not all(math.isfinite(x) for x in (*figures.values(), second.objective, second.gram.sum())):
            raise TrainingError(
                "Training overflowed: the values are too large for 32-bit floats. "
                'Use scale="log", a smaller alpha or more regularization, or remove the outliers that `inspect` shows.'
            )
        if self.validation:
            figures["validation_rmse"] = self._validation_rmse(self.validation, state)
        return figures

    def _validation_rmse(self, validation: Validation, state: _State) -> float:
        users, items = self.layouts
        tasks = (
            task(
                "validate",
                _errors,
                validation.errors,
                span(validation.blocks, *rows),
                block,
                state.factors[ITEMS],
                items.divisions,
                place=place,
            )
            for rows, block, place in zip(users.ranges, state.factors[USERS], users.places, strict=True)
        )
        squares, count = np.sum(compute(tasks), axis=0)
        return float(squares / count) ** 0.5

    def result(self, state: _State, history: History) -> TrainingState:
        tables = []
        for layout, blocks in zip(self.layouts, state.factors, strict=True):
            placed = zip(blocks, layout.places, strict=True)
            finished = persist(
                task("finish", Factors.unrotated, block, spill="resident", place=place) for block, place in placed
            )
            tables.append(RowBlocks(layout.divisions, finished))
        return TrainingState(tables, history)


def _with_results(argument: Any, results: dict[int, BlockRef[Any]]) -> Any:
    """Replace each task by its result, also inside lists and pieces."""
    if isinstance(argument, list):
        return [_with_results(element, results) for element in argument]
    if isinstance(argument, Call):
        return Call(argument.function, *_with_results(list(argument.args), results))
    return results[id(argument)]


def _total(blocks: list[Any]) -> Any:
    statistics = [piece("sum-up", attrgetter("statistics"), block) for block in blocks]
    return piece("add-up", BlockStatistics.total, statistics)


def _prepare(solver: Solver, block: MatrixBlock) -> Csr:
    return solver.prepare(block.pairs)


def _constants(solver: Solver, prepared: Csr) -> tuple[float, int]:
    return solver.constant(prepared), prepared.nnz


@np.errstate(all="ignore")
def _fixed_side(solver: Solver, total: BlockStatistics) -> FixedSide:
    return solver.fixed_side(total)


@np.errstate(all="ignore")
def _balance(solver: Solver, fixed: int, *totals: BlockStatistics) -> tuple[Array, Array, FixedSide]:
    """The users' and the items' scaling, and the `fixed` side once it is scaled."""
    scalings = solver.balance(*totals)
    return *scalings, solver.fixed_side(totals[fixed].times(scalings[fixed]))


def _errors(
    errors: Callable[[Csr, Array, Array], float],
    held_out: MatrixBlock,
    users: Factors,
    items: Sequence[Factors],
    divisions: Array,
) -> tuple[float, int]:
    pairs = held_out.pairs
    vectors = users.unrotated()
    squares = 0.0
    for block, (start, stop) in zip(items, pairwise(divisions), strict=True):
        some = pairs.where((pairs.indices >= start) & (pairs.indices < stop))
        squares += errors(some._replace(indices=some.indices - np.int32(start)), vectors, block.unrotated())
    return squares, pairs.nnz

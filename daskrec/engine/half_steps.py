"""The graph of a half-step: three ways to bring a block of rows together with the fixed side's factors.

`Broadcast` gives each worker the whole fixed table. `SumsWhereFixed` leaves that table where it is, and moves only
sums with a row for each of the rows that are solved. `BlockByBlock` is a broadcast whose table fits no worker.
"""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import methodcaller
from typing import Any

import numpy as np

from daskrec.engine.calls import Call
from daskrec.engine.graphs import task
from daskrec.engine.resources import resources
from daskrec.engine.running import persist
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.row_counts import RowCounts
from daskrec.kernels.shares import Share
from daskrec.kernels.solver import Factors, FixedSide, Marginals, PartialSums, Pending, Solver
from daskrec.storage.blocks import BlockRef

SIDE_NAMES = "users", "items"
ROW_COST = 8  # a row takes as long to solve as this many of its pairs


@dataclass(frozen=True, eq=False)
class BlockLayout:
    """How one side's factors are cut into blocks, and the `place` of each block among the workers."""

    counts: RowCounts
    divisions: Array

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return list(pairwise(self.divisions.tolist()))

    @cached_property
    def places(self) -> list[float]:
        costs = self.counts.cost(self.divisions, per_row=ROW_COST)
        return ((np.cumsum(costs) - costs / 2) / costs.sum()).tolist()

    def groups(self, count: int) -> dict[float, list[int]]:
        """The numbers of the blocks at each of `count` places, one for each worker."""
        groups = defaultdict(list)
        for number, place in enumerate(self.places):
            groups[(int(place * count) + 0.5) / count].append(number)
        return groups


class HalfStep(ABC):
    def __init__(self, side: int, own: BlockLayout, fixed: BlockLayout) -> None:
        self.side = side
        self.own = own
        self.fixed = fixed
        self.name = f"solve-{SIDE_NAMES[side]}"

    @abstractmethod
    def marginals(self) -> list[Any]:
        """The `Marginals` of each block of rows, as arguments for tasks."""

    @abstractmethod
    def tasks(self, solver: Solver, own: list[Any], fixed: list[Any], fixed_side: Any) -> list[Any]:
        """A task for each block of `own` Factors. `fixed_side` is the FixedSide of the `fixed` Factors."""

    def _packed(self, fixed: list[Any], fixed_side: Any) -> list[Any]:
        """Each block is packed once, where it is."""
        name = f"pack-{SIDE_NAMES[1 - self.side]}"
        pairs = zip(fixed, self.fixed.places, strict=True)
        return [task(name, FixedSide.pack, fixed_side, block, spill="resident", place=place) for block, place in pairs]


class Broadcast(HalfStep):
    """`blocks` are the prepared blocks of the side that is solved."""

    def __init__(self, side: int, own: BlockLayout, fixed: BlockLayout, blocks: list[BlockRef[Csr]]) -> None:
        super().__init__(side, own, fixed)
        self.blocks = blocks

    def marginals(self) -> list[Any]:
        return [Call(Marginals.of, block) for block in self.blocks]

    def tasks(self, solver: Solver, own: list[Any], fixed: list[Any], fixed_side: Any) -> list[Any]:
        workers = resources().workers
        sources = fixed if workers == 1 else self._packed(fixed, fixed_side)  # one worker packs straight into its table
        tasks = []
        for place, numbers in self.own.groups(workers).items():
            table = task("broadcast", BroadcastTable, fixed_side, self.fixed.divisions, place=place)
            for i in numbers:
                arguments = solver, self.side, self.blocks[i], own[i], sources, table
                tasks.append(task(self.name, _solve, *arguments, spill="resident", place=place))
        return tasks


class BroadcastTable:
    """The packed fixed table of one worker, which the tasks that need it fill together. It travels empty."""

    def __init__(self, fixed: FixedSide, divisions: Array) -> None:
        self.fixed = fixed
        self.divisions = divisions
        self.table = fixed.table(int(divisions[-1]))
        self.locks = [threading.Lock() for _ in divisions[1:]]
        self.missing = set(range(len(self.locks)))

    def __reduce__(self) -> tuple[Any, ...]:
        return BroadcastTable, (self.fixed, self.divisions)

    def filled(self, blocks: Sequence[Factors | Array]) -> Array:
        for waiting in False, True:  # first the blocks that no other thread is at, then wait for the rest
            for i, lock in enumerate(self.locks):
                if i in self.missing and lock.acquire(blocking=waiting):
                    try:
                        if i in self.missing:
                            self._fill(blocks[i], self.table[self.divisions[i] : self.divisions[i + 1]])
                            self.missing.remove(i)
                    finally:
                        lock.release()
        return self.table

    def _fill(self, block: Factors | Array, rows: Array) -> None:
        if isinstance(block, Factors):
            self.fixed.pack(block, rows)
        else:
            rows[:] = block


@np.errstate(all="ignore")  # the loop reports factors that are not finite
def _solve(solver: Solver, side: int, block: Csr, own: Factors, fixed: Sequence[Any], table: BroadcastTable) -> Factors:
    return solver.solve(side, block, own, table.filled(fixed), table.fixed)


class BlockByBlock(Broadcast):
    """Each task makes the solver's passes over the fixed blocks, and opens one at a time."""

    def __init__(self, side: int, own: BlockLayout, fixed: BlockLayout, blocks: list[BlockRef[Csr]]) -> None:
        super().__init__(side, own, fixed, blocks)
        self.shares = persist(
            task("split-columns", _split_columns, block, fixed.divisions, spill="resident", place=place)
            for block, place in zip(blocks, own.places, strict=True)
        )

    def tasks(self, solver: Solver, own: list[Any], fixed: list[Any], fixed_side: Any) -> list[Any]:
        packed = self._packed(fixed, fixed_side)
        tasks = []
        for shares, marginals, block, place in zip(self.shares, self.marginals(), own, self.own.places, strict=True):
            pending = Call(solver.begin, self.side, marginals, block, fixed_side)
            arguments = solver, pending, Call(_row_count, marginals), shares, packed
            tasks.append(task(self.name, _solve_by_passes, *arguments, spill="resident", place=place))
        return tasks


def _row_count(marginals: Marginals) -> int:
    return len(marginals.counts)


def _split_columns(block: Csr, divisions: Array) -> list[Share]:
    return [Share.of_columns(block, start, stop) for start, stop in pairwise(divisions.tolist())]


@np.errstate(all="ignore")
def _solve_by_passes(solver: Solver, state: Any, rows: int, shares: list[Share], packed: Sequence[Array]) -> Factors:
    for number in range(solver.exchange.passes):
        state = state.advance(solver.partial_sums(number, rows, state.probes(), zip(shares, packed, strict=True)))
    return state


class SumsWhereFixed(HalfStep):
    """Each worker adds up its own blocks' share of a pass, range by range, and the owner of a range takes the step.

    `blocks` are the prepared blocks of the fixed side. The side that is solved needs no matrix of its own.
    """

    def __init__(self, side: int, own: BlockLayout, fixed: BlockLayout, blocks: list[BlockRef[Csr]]) -> None:
        super().__init__(side, own, fixed)
        self.workers = resources().workers
        self.shares = persist(
            task("transpose", _transposed, block, own.counts.rows, spill="resident", place=place)
            for block, place in zip(blocks, fixed.places, strict=True)
        )
        groups = fixed.groups(self.workers).items()
        totals = []
        for (start, stop), owner in zip(own.ranges, own.places, strict=True):
            parts = [
                task("count-shares", Marginals.of_shares, [self.shares[i] for i in some], start, stop, place=place)
                for place, some in groups
            ]
            totals.append(task("count-rows", Marginals.total, parts, spill="resident", place=owner))
        self._marginals = persist(totals)

    def marginals(self) -> list[Any]:
        return self._marginals

    def tasks(self, solver: Solver, own: list[Any], fixed: list[Any], fixed_side: Any) -> list[Any]:
        # The groups stay as they are when a worker is lost, so that the sums are added in the same order.
        self.workers = max(self.workers, resources().workers)
        packed = self._packed(fixed, fixed_side)
        groups = {
            place: ([self.shares[i] for i in some], [packed[i] for i in some])
            for place, some in self.fixed.groups(self.workers).items()
        }
        passes = solver.exchange.passes
        tasks = []
        for marginals, block, rows, owner in zip(self._marginals, own, self.own.ranges, self.own.places, strict=True):
            arguments = self.side, marginals, block, fixed_side
            state = task("begin-steps", solver.begin, *arguments, spill="shuffle", place=owner)
            for number in range(passes):
                probes = task("probe", methodcaller("probes"), state, spill="shuffle", place=owner)
                sums = [
                    task("partial-sums", _sums, solver, number, rows, probes, *group, spill="shuffle", place=place)
                    for place, group in groups.items()
                ]
                last = number == passes - 1
                state = task(self.name, _advance, state, sums, spill="resident" if last else "shuffle", place=owner)
            tasks.append(state)
        return tasks


def _transposed(block: Csr, n_columns: int) -> Share:
    return Share.of(block.transposed(n_columns))


@np.errstate(all="ignore")
def _sums(
    solver: Solver, number: int, rows: tuple[int, int], probes: Array, shares: Sequence[Share], packed: Sequence[Array]
) -> PartialSums:
    parts = ((share.span(*rows), table) for share, table in zip(shares, packed, strict=True))
    return solver.partial_sums(number, rows[1] - rows[0], probes, parts)


@np.errstate(all="ignore")
def _advance(state: Pending, sums: Sequence[PartialSums]) -> Pending | Factors:
    return state.advance(PartialSums.total(sums))


def half_step_for(solver: Solver, own_rows: int, fixed_rows: int) -> type[Broadcast | SumsWhereFixed]:
    """Broadcast where the fixed table fits in a worker and that moves fewer bytes. Exact solves move a k × k sum."""
    available = resources()
    fits = 4 * solver.width * fixed_rows <= available.table_bytes
    sums_are_smaller = solver.exchange.sent_bytes * own_rows < solver.packed_bytes(fixed_rows)
    if available.workers > 1 and sums_are_smaller:
        return SumsWhereFixed
    if fits:
        return Broadcast
    cheap_sums = solver.exchange.row_bytes < 8 * solver.width**2
    return SumsWhereFixed if own_rows < fixed_rows and cheap_sums else BlockByBlock

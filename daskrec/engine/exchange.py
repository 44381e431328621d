"""Get the fixed side's factors to the stripes that need them.

While the fixed table fits in a worker, each worker assembles it once per half-step. When it does not, each stripe is
sent only the rows that it names, and the sums for its long rows are taken where the factors are.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec.engine.graphs import Inline, piece, task, together
from daskrec.engine.held import Held, hold
from daskrec.engine.resources import resources
from daskrec.engine.running import keep, peek
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.rule import Factors, Rule, Shared, Sums, Work

Step = Callable[[int, Work, Factors, Array, Shared, Array], Any]


@dataclass(frozen=True)
class Sweep:
    """One side's stripes, ready to be visited with the other side's factors."""

    rule: Rule
    side: int
    work: list[Held[Work]]
    fixed_bounds: Array
    routes: list[Held[tuple[Array, Csr]]] | None = None  # None while the fixed table is handed over whole

    def by_name(self) -> "Sweep":
        """This sweep with each stripe's columns renumbered to the rows that it names."""
        size = int(self.fixed_bounds[-1])
        routes = keep(task("name-rows", _route, work, size, store=True) for work in self.work)
        compact = keep(task("renumber", _compact, *pair, store=True) for pair in zip(self.work, routes, strict=True))
        return replace(self, work=compact, routes=routes)

    def tasks(self, name: str, step: Step, own: Sequence[Any], fixed: list[Any], brief: bool = False) -> Iterator[Any]:
        """One task for each stripe or, if they are `brief`, one for all. By name, `fixed` must be finished."""
        if self.routes is None:
            plan = self.rule, self.fixed_bounds, len(self.work)
            bench = hold(Workbench(*plan)) if resources().local else task("share-table", Workbench, *plan)
            visits = [[step, self.side, *pair, fixed, bench] for pair in zip(self.work, own, strict=True)]
            if brief:
                yield from together(name, [Inline(_visit_whole, arguments) for arguments in visits])
            else:
                yield from (task(name, _visit_whole, *arguments, store=True) for arguments in visits)
            return
        shared = self.rule.share(total_sums(fixed))
        ranges = list(pairwise(self.fixed_bounds.tolist()))
        for work, route, mine in zip(self.work, self.routes, own, strict=True):
            pieces = [
                piece("send-rows", _named_rows, self.rule, block, shared, route, *bounds)
                for block, bounds in zip(fixed, ranges, strict=True)
            ]
            yield task(name, _visit_named, step, self.side, work, mine, pieces, shared, store=True)


def total_sums(blocks: Sequence[Held[Factors] | Inline]) -> Sums:
    return Sums.total(peek("sum-up", sums_of, blocks))


def sums_of(block: Factors) -> Sums:
    return block.sums


class Workbench:
    """Where the threads of one worker assemble the fixed table together. It travels empty, and ends so."""

    def __init__(self, rule: Rule, bounds: Array, visits: int) -> None:
        self.rule, self.bounds, self.visits = rule, bounds, visits
        self.lock, self.locks = threading.Lock(), [threading.Lock() for _ in bounds[1:]]
        self.made: tuple[Shared, Array, set[int]] | None = None  # with the blocks that the table still lacks
        self.visited = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Workbench, (self.rule, self.bounds, self.visits)

    def assemble(self, fixed: Sequence[Factors]) -> tuple[Array, Shared]:
        with self.lock:
            if self.made is None:
                shared = self.rule.share(Sums.total([block.sums for block in fixed]))
                self.made = shared, shared.table(int(self.bounds[-1])), set(range(len(self.locks)))
            shared, table, missing = self.made
            self.visited += 1
            if self.visited >= self.visits:
                self.made = None
        for waiting in False, True:  # first the blocks that nobody else is at, then wait for the rest
            for i, lock in enumerate(self.locks):
                if i in missing and lock.acquire(blocking=waiting):
                    try:
                        if i in missing:
                            shared.hand_over(fixed[i], table[self.bounds[i] : self.bounds[i + 1]])
                            missing.remove(i)
                    finally:
                        lock.release()
        return table, shared


def _visit_whole(step: Step, side: int, work: Work, own: Factors, fixed: Sequence[Factors], bench: Workbench) -> Any:
    table, shared = bench.assemble(fixed)
    with np.errstate(all="ignore"):  # the loop reports factors that are not finite
        return step(side, work, own, table, shared, bench.rule.partial(work.long, table))


def _route(work: Work, size: int) -> tuple[Array, Csr]:
    named = np.zeros(size, bool)
    named[work.short.indices] = True
    return np.flatnonzero(named).astype(np.int32), work.long


def _compact(work: Work, route: tuple[Array, Csr]) -> Work:
    places = np.searchsorted(route[0], work.short.indices).astype(np.int32)
    return replace(work, short=work.short._replace(indices=places), long=Csr.empty(0))


def _named_rows(
    rule: Rule, block: Factors, shared: Shared, route: tuple[Array, Csr], start: int, stop: int
) -> tuple[Array, Array]:
    names, long = route
    rows = names[slice(*np.searchsorted(names, np.array([start, stop], np.int32)))] - start
    long = long.where((long.indices >= start) & (long.indices < stop))
    whole = shared.hand_over(block, shared.table(stop - start)) if long.nnz else shared.table(0)
    sums = rule.partial(long._replace(indices=long.indices - np.int32(start)), whole)
    return shared.hand_over(block, shared.table(len(rows)), rows), sums


def _visit_named(
    step: Step, side: int, work: Work, own: Factors, pieces: Sequence[tuple[Array, Array]], shared: Shared
) -> Any:
    table, filled = shared.table(int(work.short.indices.max(initial=-1)) + 1), 0
    long: Any = 0
    for rows, sums in pieces:
        table[filled : filled + len(rows)] = rows
        filled, long = filled + len(rows), long + sums
    with np.errstate(all="ignore"):
        return step(side, work, own, table, shared, long)

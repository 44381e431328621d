"""The alternating loop: solve one side's rows with the other side fixed, then swap."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskrec.engine.exchange import Step, Sweep, sums_of, total_sums
from daskrec.engine.graphs import Inline, piece, task
from daskrec.engine.held import Held
from daskrec.engine.progress import stage
from daskrec.engine.resources import active_client, resources
from daskrec.engine.running import compute, keep, start, start_parts
from daskrec.engine.striped import Side, Striped, recut
from daskrec.engine.training import Checkpoint, History, Progress, Saver
from daskrec.errors import TrainingError
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.rule import ITEMS, LONG_ROW, USERS, Factors, Rule, Work
from daskrec.kernels.stripe import Stripe

State = list[list[Held[Factors]]]

SIDE_NAMES = "users", "items"
ROUND = 10  # iterations between copies of the factors to the client: the most that a lost worker can cost
BRIEF = 200_000_000  # numbers that an iteration reads. Below this, a task for each stripe costs as much as it does.


class Verdict(NamedTuple):
    stop: bool = False
    best: bool = True  # whether these factors are the ones to end with, should no better ones come


@dataclass(frozen=True)
class Validation:
    """Held-out pairs by item, and `errors`, which gives their sum of squared errors and their number."""

    stripes: Striped[Stripe]
    prepare: Callable[[Csr], Work]
    errors: Step


def alternate(
    rule: Rule,
    sides: Sequence[Side],
    *,
    name: str,
    iterations: int,
    judge: Callable[[History], Verdict] = lambda _: Verdict(),
    warm: Sequence[Striped[Array]] | None = None,
    validation: Validation | None = None,
    checkpoint: Checkpoint | None = None,
) -> Progress:
    """Train, from `warm` tables if given. The result is in this process."""
    saver = Saver(checkpoint)
    warm, history = saver.load() or (warm, [])
    with stage("train " + name, iterations, rows_per_step=int(sides[USERS].counts.sum())) as progress:
        for row in history:
            progress.advance(**_figures(row))
        loop = _Loop(rule, sides, validation)
        best = loop.first_state(warm)
        states, clock = loop.states(best, len(history), iterations), time.perf_counter()
        while len(history) < iterations and not (history and judge(history).stop):
            state = next(states)
            figures = loop.figures(state)
            began, clock = clock, time.perf_counter()
            history.append({"iteration": len(history) + 1, **figures, "seconds": clock - began})
            progress.advance(**figures)
            if judge(history).best:
                best = state
                saver.offer(partial(loop.progress, state, history), force=len(history) == iterations)
        del states
        return loop.progress(best, history)


def _figures(row: dict[str, Any]) -> dict[str, float]:
    return {key: value for key, value in row.items() if key not in ("iteration", "seconds")}


class _Loop:
    def __init__(self, rule: Rule, sides: Sequence[Side], validation: Validation | None) -> None:
        self.rule, self.validation = rule, validation
        available, row = resources(), 4 * rule.width
        self.whole = [len(sides[1 - side].counts) * row <= available.table_bytes for side in (USERS, ITEMS)]
        self.bounds = []
        for side, (stripes, counts) in enumerate(sides):
            sizes = counts * np.float32(16) + np.float32(3 * row + 32)
            if not self.whole[side]:
                sizes += np.where(counts > LONG_ROW, 0, counts) * np.float32(1.5 * row)
            available.require(f"train at rank {rule.rank}", task=float(sizes.max()))
            self.bounds.append(recut(stripes.bounds, sizes))
        self.sweeps = [self._sweep(side, sides[side].stripes, rule.prepare) for side in (USERS, ITEMS)]
        if validation:
            self.held_out = self._sweep(ITEMS, validation.stripes, validation.prepare)
        self.ahead = int(all(self.whole) and active_client() is not None)
        numbers = rule.width * sum(int(counts.sum()) + 8 * len(counts) for _, counts in sides)
        self.batch = ROUND // 2 if all(self.whole) and numbers < BRIEF else 1
        few = max(map(len, self.bounds)) - 1 <= available.threads
        self.together = self.batch > 1 and few and available.local and active_client() is not None

    def _sweep(self, side: int, stripes: Striped[Stripe], prepare: Callable[[Csr], Work]) -> Sweep:
        spans = (stripes.span(*bounds) for bounds in pairwise(self.bounds[side]))
        work = keep(task(f"weigh-{SIDE_NAMES[side]}", _prepare, prepare, span, store=True) for span in spans)
        return Sweep(self.rule, side, work, self.bounds[1 - side])

    def first_state(self, warm: Sequence[Striped[Array]] | None) -> State:
        state = []
        for side, sweep in enumerate(self.sweeps):
            name, ranges = f"start-{SIDE_NAMES[side]}", pairwise(self.bounds[side])
            if warm:
                tasks = (task(name, Factors.of, warm[side].span(*bounds), store=True) for bounds in ranges)
            else:
                pairs = zip(ranges, sweep.work, strict=True)
                tasks = (task(name, _start, self.rule, side, low, work, store=True) for (low, _), work in pairs)
            state.append(keep(tasks))
        self.sweeps = [sweep if self.whole[sweep.side] else sweep.by_name() for sweep in self.sweeps]
        if self.validation and not self.whole[ITEMS]:
            self.held_out = self.held_out.by_name()
        return state

    def states(self, state: State, done: int, iterations: int) -> Iterator[State]:
        """The state after each further iteration. Those to come are queued, so that no core waits for the client."""
        queued: deque[State] = deque()
        while done < iterations:
            count = min(ROUND - done % ROUND, iterations - done, self.batch)
            queued += self._started(state, count)
            state, done = queued[-1], done + count
            while queued and (len(queued) > self.ahead or done % ROUND == 0 or done == iterations):
                yield queued.popleft()
            if done % ROUND == 0:
                # Dask remembers how each result was made, and would replay every iteration to replace a lost one.
                state = [[block.bring() for block in blocks] for blocks in state]

    def _started(self, state: State, count: int) -> list[State]:
        """So many iterations, in one graph."""
        planned: list[Any] = [state]
        for _ in range(count):
            planned.append(self._iteration(planned[-1]))
        if not all(self.whole):
            return planned[1:]
        flat = [block for sides in planned[1:] for blocks in sides for block in blocks]
        started: Iterator[Any] = iter(start_parts(flat) if self.together else start(flat))
        return [[[next(started) for _ in blocks] for blocks in state] for _ in range(count)]

    def _iteration(self, state: list[list[Any]]) -> list[list[Any]]:
        """The tasks of one iteration or, where a table is sent by name, their results."""
        blocks = list(state)
        if self.rule.balanced:
            sums = ([piece("sum-up", sums_of, block) for block in side] for side in state)
            turns: Any = task("balance", self.rule.balance, *sums)
            turns = turns if all(self.whole) else compute([turns])[0]
            blocks = [[Inline(Factors.times, [block, turns, side]) for block in state[side]] for side in (USERS, ITEMS)]
        for side in self.rule.order:
            name = f"solve-{SIDE_NAMES[side]}"
            tasks = self.sweeps[side].tasks(name, self.rule.solve, blocks[side], blocks[1 - side], self.together)
            blocks[side] = list(tasks) if all(self.whole) else keep(tasks)
        return blocks

    def figures(self, state: State) -> dict[str, float]:
        first, second = (total_sums(state[side]) for side in self.rule.order)
        figures = self.rule.summarise(first, second)
        if not all(math.isfinite(x) for x in (*figures.values(), second.objective, second.gram.sum())):
            raise TrainingError(
                "Training overflowed: the values are too large for 32-bit floats. "
                'Use scale="log", a smaller alpha or more regularization, or remove the outliers that `inspect` shows.'
            )
        if self.validation:
            tasks = self.held_out.tasks("validate", self.validation.errors, state[ITEMS], state[USERS])
            squares, count = np.sum(compute(tasks), axis=0)
            figures["validation_rmse"] = float(squares / count) ** 0.5
        return figures

    def progress(self, state: State, history: History) -> Progress:
        plain = (keep(task("finish", Factors.plain, block, store=True) for block in blocks) for blocks in state)
        return Progress([Striped(*table).bring() for table in zip(self.bounds, plain, strict=True)], history)


def _prepare(prepare: Callable[[Csr], Work], stripe: Stripe) -> Work:
    return prepare(stripe.pairs)


def _start(rule: Rule, side: int, first_row: int, work: Work) -> Factors:
    return Factors.of(rule.start(side, first_row, work))

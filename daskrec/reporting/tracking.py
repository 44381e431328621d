"""Follow a job's stages as they run, for the terminal, the notebook and the dashboard alike."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypedDict
from uuid import uuid4

from daskrec.engine.progress import Stage
from daskrec.errors import DaskrecError
from daskrec.reporting import compiling
from daskrec.reporting.figures import compact, curves, duration, figure, label
from daskrec.reporting.markup import shortened

PACE_WINDOW = 20  # the pace of a stage is measured over this many of its latest steps
REPLAYED = 0.001  # seconds; an iteration that takes less was replayed from a checkpoint
LONGEST_MESSAGE = 2000


class StageView(TypedDict):
    """What a display shows of a stage. It holds plain values, so that it can be sent to the scheduler."""

    id: str
    parent: str  # the id of the stage around it, or ""
    name: str
    path: str
    depth: int
    state: str
    share: float | None
    steps: str  # such as "3/15"
    took: str
    rate: str  # rows a second
    figures: str  # of the latest iteration, such as its loss
    upcoming: list[str]  # the names of the stages that are still to run inside it


class _Step(NamedTuple):
    """How many steps a stage had done after working for some seconds."""

    done: int
    seconds: float


def outcome(error: BaseException | None) -> tuple[str, str]:
    """The state in which this exception leaves a job ("done", "stopped" or "failed"), and the message of a failure."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "done", ""
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        return "stopped", ""
    message = str(error) if isinstance(error, DaskrecError) else f"{type(error).__name__}: {error}".removesuffix(": ")
    sendable = message.encode(errors="backslashreplace").decode()  # a file's name need not be valid Unicode
    return "failed", shortened(sendable, LONGEST_MESSAGE)


class Track:
    """The progress of one stage: where it is among the others, how fast it goes and how it ended.

    state: "running", or else its `outcome`.
    inner: the stage that is running directly inside this one.
    upcoming: the part of the stage's plan that has not begun.
    """

    def __init__(self, stage: Stage, parent: "Track | None") -> None:
        self.stage = stage
        self.parent = parent
        self.id = uuid4().hex
        self.depth: int = parent.depth + 1 if parent else 0
        self.state = "running"
        self.message = ""
        self.inner: Track | None = None
        self.upcoming = dict(stage.plan)
        self.finished_cost = 0.0  # how much of the plan has been done by stages that have ended
        self.thread = threading.get_ident()
        self._earlier_error = sys.exception()  # a stage may begin inside an `except` block
        self._compiled_before = compiling.clock.seconds
        self._steps = deque([_Step(stage.done, 0.0)], PACE_WINDOW)
        self._took: float | None = None
        self._pace: float | None = None  # seconds for each step

    def update(self) -> None:
        """Take in what has changed in the stage."""
        if self.stage.done != self._steps[-1].done:
            self._measure_pace(_Step(self.stage.done, self.worked))
        if self.stage.finished:
            self.end(self.current_error())
            if self.state == "failed" and self.parent:
                self.state = "stopped"  # the stage around it may recover, as when tuning runs out of time

    def _measure_pace(self, step: _Step) -> None:
        took = step.seconds - self._steps[-1].seconds
        is_iteration = bool(self.stage.metrics)
        if is_iteration and took < REPLAYED:
            self._steps.clear()
        elif is_iteration and self._pace is None:
            # The first iteration includes the set-up, so it counts only until there is a second.
            self._pace = took
            self._steps.clear()
        else:
            oldest = self._steps[0]
            self._pace = (step.seconds - oldest.seconds) / (step.done - oldest.done)
        self._steps.append(step)

    def current_error(self) -> BaseException | None:
        """The exception that this thread is handling, unless it was raised before the stage began."""
        error = sys.exception()
        return None if error is self._earlier_error else error

    def end(self, error: BaseException | None) -> None:
        self._took = self.stage.seconds
        self._earlier_error = None
        self.upcoming = {}
        self.state, self.message = outcome(error)

    def enter(self, inner: "Track") -> None:
        """A stage begins inside this one. Any that were planned before it have been skipped."""
        self.inner = inner
        names = list(self.upcoming)
        if inner.stage.name in names:
            later = names[names.index(inner.stage.name) + 1 :]
            self.upcoming = {name: self.upcoming[name] for name in later}

    def leave(self, inner: "Track") -> None:
        """A stage inside this one has ended. If it was cut short, only the part that it did counts as done."""
        if self.inner is inner:
            self.inner = None
        self.finished_cost += self._cost_done(inner)

    def _cost_done(self, inner: "Track") -> float:
        return self.stage.plan.get(inner.stage.name, 0.0) * (inner.share or 0.0)

    @property
    def seconds(self) -> float:
        return self.stage.seconds if self._took is None else self._took

    @property
    def worked(self) -> float:
        """The seconds of a running stage without those spent compiling, which say nothing about the rest of it."""
        return max(self.stage.seconds - (compiling.clock.seconds - self._compiled_before), 0.0)

    @property
    def rows_per_second(self) -> float | None:
        return self.stage.rows_per_step / self._pace if self.stage.rows_per_step and self._pace else None

    @property
    def seconds_left(self) -> float | None:
        """How long the remaining steps would take at the present pace, if the stage counts its steps."""
        if self.state != "running" or not self._pace or not self.stage.total:
            return None
        latest = self._steps[-1]
        into_next_step = min(self.worked - latest.seconds, self._pace)
        return max((self.stage.total - latest.done) * self._pace - into_next_step, 0.0)

    @property
    def path(self) -> str:
        """The name, after those of the stages around it."""
        return f"{self.parent.path} › {self.stage.name}" if self.parent else self.stage.name

    @property
    def share(self) -> float | None:
        """How much of the stage is done, from 0 to 1, if that is known."""
        stage = self.stage
        if self.state == "done":
            return 1.0
        if stage.plan:
            begun = self._cost_done(self.inner) if self.inner else 0.0
            return min((self.finished_cost + begun) / sum(stage.plan.values()), 1.0)
        return min(stage.done / stage.total, 1.0) if stage.total else None

    def shown(self) -> StageView:
        stage = self.stage
        rate = self.rows_per_second
        return {
            "id": self.id,
            "parent": self.parent.id if self.parent else "",
            "name": stage.name,
            "path": self.path,
            "depth": self.depth,
            "state": self.state,
            "share": self.share,
            "steps": f"{stage.done:,}/{stage.total:,}" if stage.total else f"{stage.done:,}" if stage.done else "",
            "took": duration(self.seconds),
            "rate": "" if rate is None else compact(rate),
            "figures": "  ".join(f"{label(name)} {figure(value)}" for name, value in curves(stage.metrics).items()),
            "upcoming": list(self.upcoming),
        }


class Tracker:
    """A listener for `engine.progress`, which calls `show` with a stage's Track whenever that changes.

    job: stands for the whole job, and has the outermost stages inside it.
    """

    def __init__(self, show: Callable[[Track], None], plan: Mapping[str, float] | None = None) -> None:
        self.show = show
        self.running: dict[Stage, Track] = {}
        self.job = Track(Stage("", None, plan=plan or {}), None)

    def __call__(self, stage: Stage) -> None:
        track = self.running.get(stage)
        if track is None:
            around = [other for other in list(self.running.values()) if other.thread == threading.get_ident()]
            track = self.running[stage] = Track(stage, around[-1] if around else None)
            (track.parent or self.job).enter(track)
        track.update()
        if stage.finished:
            del self.running[stage]
            (track.parent or self.job).leave(track)
        self.show(track)

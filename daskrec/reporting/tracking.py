"""Follow a job's stages as they run, for the terminal, the notebook and the dashboard alike."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

from daskrec.engine.progress import Stage
from daskrec.errors import DaskrecError
from daskrec.reporting import compiling
from daskrec.reporting.figures import compact, curves, duration, figure, label
from daskrec.reporting.markup import shortened

WINDOW = 20  # the latest steps, which set the pace
REPLAYED = 0.001  # seconds; an iteration that takes less comes from a checkpoint
LONGEST_MESSAGE = 2000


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
    """A stage with its place among the others, its pace and its state: "running", or else its `outcome`.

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
        self.finished_cost = 0.0  # of the planned stages that have run
        self.thread = threading.get_ident()
        self._handling = sys.exception()
        self._compiled_before = compiling.clock.seconds
        self._marks = deque([(stage.done, 0.0)], WINDOW)
        self._took: float | None = None
        self._pace: float | None = None

    def update(self) -> None:
        stage, now = self.stage, self.worked
        if stage.done != self._marks[-1][0]:
            if stage.metrics and now - self._marks[-1][1] < REPLAYED:
                self._marks = deque([(stage.done, now)], WINDOW)
            elif stage.metrics and self._pace is None:
                # The first iteration includes the set-up, so it counts only until there is a second.
                self._pace = now - self._marks[-1][1]
                self._marks = deque([(stage.done, now)], WINDOW)
            else:
                self._marks.append((stage.done, now))
                self._pace = (now - self._marks[0][1]) / (stage.done - self._marks[0][0])
        if stage.finished:
            error = sys.exception()
            self.end(None if error is self._handling else error)
            if self.state == "failed" and self.parent:
                self.state = "stopped"  # the stage around it may recover, as when tuning runs out of time

    def end(self, error: BaseException | None) -> None:
        self._took = self.stage.seconds
        self._handling = None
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
        if self.inner is inner:
            self.inner = None
        self.finished_cost += self.stage.plan.get(inner.stage.name, 0.0)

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
        """At the pace of the stage's own steps."""
        if self.state != "running" or not self._pace or not self.stage.total:
            return None
        done, when = self._marks[-1]
        return max((self.stage.total - done) * self._pace - min(self.worked - when, self._pace), 0.0)

    @property
    def path(self) -> str:
        """The name, after those of the stages around it."""
        return f"{self.parent.path} › {self.stage.name}" if self.parent else self.stage.name

    @property
    def share(self) -> float | None:
        """How much of the stage is done, from 0 to 1, if that is known."""
        stage, inner = self.stage, self.inner
        if self.state == "done":
            return 1.0
        if stage.plan:
            begun = stage.plan.get(inner.stage.name, 0.0) * (inner.share or 0.0) if inner else 0.0
            return min((self.finished_cost + begun) / sum(stage.plan.values()), 1.0)
        return min(stage.done / stage.total, 1.0) if stage.total else None

    def shown(self) -> dict[str, Any]:
        """Everything that a display needs, with the figures as text."""
        stage, rate = self.stage, self.rows_per_second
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

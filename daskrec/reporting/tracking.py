"""Follow stages as they run, for the terminal, the notebook and the dashboard alike."""

import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from daskrec.engine.progress import Stage
from daskrec.reporting.figures import compact, curves, duration, figure, label

WINDOW = 20  # the latest steps, which set the pace
REPLAYED = 0.001  # seconds; an iteration that takes less comes from a checkpoint


class Track:
    """A stage with its place among the others, its pace and its outcome: "running", "done" or "stopped"."""

    def __init__(self, stage: Stage, parent: "Track | None") -> None:
        self.stage, self.parent, self.id = stage, parent, uuid4().hex
        self.depth: int = parent.depth + 1 if parent else 0
        self.state = "running"
        self._thread, self._handling = threading.get_ident(), sys.exception()
        self._marks = deque([(stage.done, 0.0)], WINDOW)
        self._took: float | None = None
        self._pace: float | None = None

    def update(self) -> None:
        stage, now = self.stage, self.stage.seconds
        if stage.done != self._marks[-1][0]:
            if stage.metrics and now - self._marks[-1][1] < REPLAYED:
                self._marks.clear()
            elif stage.metrics and self._pace is None:
                # The first iteration includes the set-up, so it counts only until there is a second.
                self._pace = now - self._marks.pop()[1]
            self._marks.append((stage.done, now))
            if len(self._marks) > 1:
                self._pace = (now - self._marks[0][1]) / (stage.done - self._marks[0][0])
        if stage.finished:
            self._took = now
            self.state = "done" if sys.exception() is self._handling else "stopped"
            self._handling = None

    @property
    def seconds(self) -> float:
        return self.stage.seconds if self._took is None else self._took

    @property
    def rows_per_second(self) -> float | None:
        return self.stage.rows_per_step / self._pace if self.stage.rows_per_step and self._pace else None

    @property
    def seconds_left(self) -> float | None:
        if self.state != "running" or not self._pace or not self.stage.total:
            return None
        done, when = self._marks[-1]
        return max((self.stage.total - done) * self._pace - min(self.seconds - when, self._pace), 0.0)

    def shown(self) -> dict[str, Any]:
        """Everything that a display needs, with the figures as text."""
        stage, left, rate = self.stage, self.seconds_left, self.rows_per_second
        return {
            "id": self.id,
            "name": stage.name,
            "depth": self.depth,
            "state": self.state,
            "share": 1.0 if self.state == "done" else min(stage.done / stage.total, 1) if stage.total else None,
            "steps": f"{stage.done:,}/{stage.total:,}" if stage.total else f"{stage.done:,}" if stage.done else "",
            "took": duration(self.seconds),
            "left": "" if left is None else duration(left, 0),
            "rate": "" if rate is None else compact(rate),
            "figures": "  ".join(f"{label(name)} {figure(value)}" for name, value in curves(stage.metrics).items()),
        }


class Tracker:
    """A listener for `engine.progress`, which calls `show` with a stage's Track whenever that changes."""

    def __init__(self, show: Callable[[Track], None]) -> None:
        self.show = show
        self.running: dict[Stage, Track] = {}

    def __call__(self, stage: Stage) -> None:
        if stage not in self.running:
            around = [track for track in list(self.running.values()) if track._thread == threading.get_ident()]
            self.running[stage] = Track(stage, around[-1] if around else None)
        track = self.running.pop(stage) if stage.finished else self.running[stage]
        track.update()
        self.show(track)

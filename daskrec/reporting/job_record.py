"""What the scheduler keeps of one job for the dashboard. Its size is bounded, however long the job runs."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dask.utils import key_split

from daskrec.engine._compat import TaskSpan

MOST_STAGES = 200
MOST_POINTS = 1000  # of one curve; a longer one is thinned
MOST_TASKS = 5000


@dataclass
class Cursor:
    """How much of a job one browser has been sent."""

    revision: int = 0
    tasks: int = 0


class JobRecord:
    def __init__(self) -> None:
        self.summary: dict[str, Any] = {}
        self.stages: dict[str, dict[str, Any]] = {}
        self.charts: dict[str, dict[str, dict[str, list[Any]]]] = {}  # by stage, chart and curve
        self.tasks: deque[TaskSpan] = deque(maxlen=MOST_TASKS)
        self.revision = 0
        self._task_count = 0
        self._chart_revisions: dict[str, int] = {}

    @property
    def ended(self) -> bool:
        return bool(self.summary["ended"])

    def update(self, summary: dict[str, Any], stages: Iterable[dict[str, Any]], points: Iterable[Any]) -> None:
        self.revision += 1
        self.summary = summary
        self.stages |= {stage["id"]: stage for stage in stages}
        for stage, chart, name, step, value in points:
            curve = self.charts.setdefault(stage, {}).setdefault(chart, {}).setdefault(name, [])
            if len(curve) >= MOST_POINTS:
                spacing = 2 * (step - curve[0][0]) / MOST_POINTS
                curve[1:] = {point[0] // spacing: point for point in curve[1:]}.values()
            curve.append((step, value))
            self._chart_revisions[stage] = self.revision
        if self.ended:
            self._close_stages()
        self._forget_stages()

    def add_task(self, task: TaskSpan) -> None:
        self.tasks.append(task)
        self._task_count += 1

    def abandon(self) -> None:
        """The client has left. If it did not say how its job ended, it was killed or cut off."""
        if not self.ended:
            state = "lost" if self.summary["state"] == "running" else self.summary["state"].replace("idle", "done")
            self.update(self.summary | {"state": state, "ended": True, "upcoming": [], "compiling": False}, [], [])

    def since(self, cursor: Cursor) -> dict[str, Any] | None:
        """The job with those charts and tasks that are new to `cursor`, which is moved on."""
        if (cursor.revision, cursor.tasks) == (self.revision, self._task_count):
            return None
        changed = [stage for stage, revision in self._chart_revisions.items() if revision > cursor.revision]
        new_tasks = islice(self.tasks, max(len(self.tasks) - (self._task_count - cursor.tasks), 0), None)
        cursor.revision, cursor.tasks = self.revision, self._task_count
        return self.summary | {
            "stages": list(self.stages.values()),
            "charts": {stage: self.charts[stage] for stage in changed},
            "tasks": [task._asdict() | {"key": key_split(task.key)} for task in new_tasks],
        }

    def _close_stages(self) -> None:
        for stage in self.stages.values():
            if stage["state"] == "running":
                stage.update(state="stopped", upcoming=[])

    def _forget_stages(self) -> None:
        """The innermost go first, so that no stage outlives the one around it."""
        ended = [stage for stage in self.stages.values() if stage["state"] != "running"]
        ended.sort(key=lambda stage: -stage["depth"])
        for stage in ended[: max(len(self.stages) - MOST_STAGES, 0)]:
            del self.stages[stage["id"]]
            self.charts.pop(stage["id"], None)
            self._chart_revisions.pop(stage["id"], None)

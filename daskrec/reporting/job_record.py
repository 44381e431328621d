"""What the scheduler keeps of one job for the dashboard. Its size is bounded, however long the job runs."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypedDict

from dask.utils import key_split

from daskrec.engine._compat import TaskSpan
from daskrec.reporting.tracking import StageView

MOST_STAGES = 200
MOST_POINTS = 1000  # of one curve; a longer one is thinned
MOST_TASKS = 5000


class JobSummary(TypedDict):
    """What the top of the page shows of a job."""

    command: str  # such as "daskrec train", or "" for a client in Python
    started: float  # Unix time
    state: str  # "running", "idle", "done", "stopped", "failed", "lost" or "disconnected"
    message: str  # of a failure
    ended: bool  # whether this summary is the last
    took: str
    left: str
    scope: str  # the stage that `left` covers, or "" for the whole job
    upcoming: list[str]
    compiling: bool


class CurvePoint(NamedTuple):
    """One figure of one iteration. `stage` is the id of the stage that it belongs to."""

    stage: str
    chart: str
    curve: str
    step: int
    value: float


@dataclass
class Cursor:
    """How much of a job one browser has been sent."""

    revision: int = 0
    tasks: int = 0


class JobRecord:
    """The latest state of a job. `revision` counts its updates, so that a browser is sent only what is new to it."""

    def __init__(self, summary: JobSummary) -> None:
        self.summary = summary
        self.stages: dict[str, StageView] = {}
        self.charts: dict[str, dict[str, dict[str, list[tuple[int, float]]]]] = {}  # by stage, chart and curve
        self.tasks: deque[TaskSpan] = deque(maxlen=MOST_TASKS)
        self.revision = 0
        self._task_count = 0
        self._chart_revisions: dict[str, int] = {}

    @property
    def ended(self) -> bool:
        return self.summary["ended"]

    def update(self, summary: JobSummary, stages: Iterable[StageView], points: Iterable[CurvePoint]) -> None:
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
        """The client has left. Unless it has said so itself, its job is never shown as finished."""
        if not self.ended:
            state = self.summary["state"]
            state = {"running": "lost", "idle": "disconnected"}.get(state, state)
            self.update(self.summary | {"state": state, "ended": True, "upcoming": [], "compiling": False}, [], [])

    def since(self, cursor: Cursor) -> dict[str, Any] | None:
        """The job with those charts and tasks that are new to `cursor`, which is moved on."""
        if (cursor.revision, cursor.tasks) == (self.revision, self._task_count):
            return None
        changed = [stage for stage, revision in self._chart_revisions.items() if revision > cursor.revision]
        new_tasks = islice(self.tasks, max(len(self.tasks) - (self._task_count - cursor.tasks), 0), None)
        cursor.revision = self.revision
        cursor.tasks = self._task_count
        return {
            **self.summary,
            "stages": list(self.stages.values()),
            "charts": {stage: self.charts[stage] for stage in changed},
            "tasks": [task._asdict() | {"key": key_split(task.key)} for task in new_tasks],
        }

    def _close_stages(self) -> None:
        for stage in self.stages.values():
            if stage["state"] == "running":
                stage.update({"state": "stopped", "upcoming": []})

    def _forget_stages(self) -> None:
        """Drop ended stages beyond the limit. The innermost go first, so that none outlives the one around it."""
        ended = [stage for stage in self.stages.values() if stage["state"] != "running"]
        ended.sort(key=lambda stage: -stage["depth"])
        for stage in ended[: max(len(self.stages) - MOST_STAGES, 0)]:
            del self.stages[stage["id"]]
            self.charts.pop(stage["id"], None)
            self._chart_revisions.pop(stage["id"], None)

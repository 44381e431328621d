"""The daskrec page of the dashboard. This runs in the scheduler."""

import json
from importlib.resources import files
from typing import Any

from distributed import SchedulerPlugin
from tornado.web import RequestHandler

from daskrec.engine import _compat
from daskrec.errors import ClusterError

NAME = "daskrec"  # of the page, the plugin and the topic of its events
MOST_STAGES = 200
MOST_POINTS = 1000  # of one curve; a longer one is thinned
FILES = {"": "text/html", ".js": "text/javascript", ".css": "text/css"}


class Board(SchedulerPlugin):
    """Keeps the stages that clients report, and serves them."""

    name = NAME
    idempotent = True

    def __init__(self) -> None:
        self.stages: dict[str, dict[str, Any]] = {}
        self.charts: dict[str, dict[str, dict[str, list[Any]]]] = {}  # by stage, chart and curve
        self.has_panes = False

    def start(self, scheduler: Any) -> None:  # type: ignore[override]
        """Where the page cannot be served this raises, and the client then links to Dask's status page."""
        has_panes = _compat.add_page(scheduler, NAME, r"|\.js|\.css|\.json", _Page, {"board": self})
        if has_panes is None:
            raise ClusterError("This version of Dask does not let a plugin add a page to its dashboard.")
        self.has_panes = has_panes

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != NAME:
            return
        for stage in msg["stages"]:
            self.stages[stage["id"]] = {**stage, "client": msg["client"]}
        for stage, chart, name, step, value in msg["points"]:
            curve = self.charts.setdefault(stage, {}).setdefault(chart, {}).setdefault(name, [])
            if len(curve) >= MOST_POINTS:
                spacing = 2 * (step - curve[0][0]) / MOST_POINTS
                curve[1:] = {point[0] // spacing: point for point in curve[1:]}.values()
            curve.append((step, value))
        ended = sorted((s for s in self.stages.values() if s["state"] != "running"), key=lambda s: not s["depth"])
        for stage in ended[: max(len(self.stages) - MOST_STAGES, 0)]:
            del self.stages[stage["id"]]
            self.charts.pop(stage["id"], None)

    def remove_client(self, scheduler: Any, client: str) -> None:
        for stage in self.stages.values():
            if stage["client"] == client and stage["state"] == "running":
                stage.update(state="stopped", left="")

    def state(self, chosen: str) -> dict[str, Any]:
        """Every stage, and the charts of the chosen one, or else of the latest that has any."""
        charted = [stage for stage in self.stages if stage in self.charts]
        if chosen not in charted:
            chosen = charted[-1] if charted else ""
        return {
            "stages": [{**stage, "charted": stage["id"] in self.charts} for stage in self.stages.values()],
            "chosen": chosen,
            "charts": self.charts.get(chosen, {}),
            "panes": self.has_panes,
        }


class _Page(RequestHandler):
    def initialize(self, board: Board) -> None:
        self.board = board

    def get(self, suffix: str) -> None:
        self.set_header("Content-Type", f"{FILES.get(suffix, 'application/json')}; charset=utf-8")
        self.set_header("Content-Security-Policy", "default-src 'self'")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-cache")
        if suffix in FILES:
            self.write((files(__package__) / "static" / f"board{suffix or '.html'}").read_bytes())
        else:
            self.write(json.dumps(self.board.state(self.get_argument("stage", ""))))

"""Keep clients' jobs and serve them as the daskrec page of the dashboard. This runs in the scheduler."""

import asyncio
import json
from contextlib import suppress
from importlib.resources import files
from typing import Any

from distributed import SchedulerPlugin
from tornado.iostream import StreamClosedError
from tornado.web import RequestHandler

from daskrec.engine import _compat
from daskrec.errors import ClusterError
from daskrec.reporting.job_record import Cursor, JobRecord
from daskrec.reporting.templating import render

NAME = "daskrec"  # of the page, the plugin and the topic of its events
MOST_JOBS = 10
KEEP_ALIVE = 20  # seconds; proxies close a stream that stays silent
CONTENT_TYPES = {
    "": "text/html",
    ".js": "text/javascript",
    "-charts.js": "text/javascript",
    ".css": "text/css",
    ".json": "application/json",
    ".events": "text/event-stream",
}
DASK_PAGES = "status", "workers", "tasks", "system", "groups"

open_pages: set["_Page"] = set()  # those that this process streams to


class Board(SchedulerPlugin):
    """Keeps the jobs that clients report. A client has one job, so they are kept by the client's id."""

    name = NAME
    idempotent = True

    def __init__(self) -> None:
        self.jobs: dict[str, JobRecord] = {}
        self.has_dask_pages = False

    def start(self, scheduler: Any) -> None:  # type: ignore[override]
        """Add the page. If that raises, the client links to Dask's status page instead."""
        suffixes = "|".join(CONTENT_TYPES).replace(".", r"\.")
        has_dask_pages = _compat.add_page(scheduler, NAME, suffixes, _Page, {"board": self})
        if has_dask_pages is None:
            raise ClusterError("This version of Dask does not let a plugin add a page to its dashboard.")
        self.has_dask_pages = has_dask_pages

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != NAME:
            return
        self.jobs.setdefault(msg["client"], JobRecord(msg["job"])).update(msg["job"], msg["stages"], msg["points"])
        ended = [client for client, job in self.jobs.items() if job.ended]
        for client in ended[: max(len(self.jobs) - MOST_JOBS, 0)]:
            del self.jobs[client]
        self._push()

    def transition(self, key: Any, start: Any, finish: Any, *args: Any, **details: Any) -> None:
        if start == "processing" and (task := _compat.task_span(key, details)):
            for job in self.jobs.values():
                if not job.ended:
                    job.add_task(task)

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client in self.jobs:
            self.jobs[client].abandon()
            self._push()

    async def before_close(self) -> None:
        for page in self._pages():
            page.closed.set()

    def news(self, cursors: dict[str, Cursor]) -> dict[str, Any]:
        """Return every job's id, and what has changed in each since its cursor. The cursors are advanced."""
        for client in cursors.keys() - self.jobs.keys():
            del cursors[client]
        changes = {client: job.since(cursors.setdefault(client, Cursor())) for client, job in self.jobs.items()}
        return {"jobs": list(self.jobs), "changes": {client: found for client, found in changes.items() if found}}

    def _pages(self) -> list["_Page"]:
        return [page for page in list(open_pages) if page.board is self]

    def _push(self) -> None:
        for page in self._pages():
            page.push()


class _Page(RequestHandler):
    """Serves the page's files, and its data as server-sent events.

    Data is pushed, not polled, so that a job's end reaches the browser before the cluster closes, even in a
    background tab, and the job need not wait for it.
    """

    def initialize(self, board: Board) -> None:
        self.board = board
        self.cursors: dict[str, Cursor] = {}
        self.closed = asyncio.Event()
        self.sent: asyncio.Future[None] | None = None

    async def get(self, suffix: str) -> None:
        self.set_header("Content-Type", f"{CONTENT_TYPES[suffix]}; charset=utf-8")
        self.set_header("Content-Security-Policy", "default-src 'self'")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-cache")
        if suffix == ".events":
            await self._stream()
        elif suffix == ".json":
            self.write(json.dumps(self.board.news({})))
        elif suffix:
            self.write((files(__package__) / "static" / f"board{suffix}").read_bytes())
        else:
            self.write(render("board.html", dask_pages=DASK_PAGES if self.board.has_dask_pages else ()))

    async def _stream(self) -> None:
        self.set_header("X-Accel-Buffering", "no")  # or nginx would hold the events back
        open_pages.add(self)
        try:
            while not self.closed.is_set():
                self.push()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.closed.wait(), KEEP_ALIVE)
        finally:
            open_pages.discard(self)

    def push(self) -> None:
        """Send what is new. A browser that has stopped reading gets nothing until it has caught up."""
        if self.closed.is_set() or (self.sent is not None and not self.sent.done()):
            return
        self.write(f"data: {json.dumps(self.board.news(self.cursors))}\n\n")
        self.sent = self.flush()
        self.sent.add_done_callback(self._after_push)

    def _after_push(self, sent: "asyncio.Future[None]") -> None:
        if sent.cancelled() or isinstance(sent.exception(), StreamClosedError):
            self.closed.set()
        elif any(self.cursors.get(client, Cursor()).revision < job.revision for client, job in self.board.jobs.items()):
            self.push()

    def on_connection_close(self) -> None:
        self.closed.set()

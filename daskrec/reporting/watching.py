"""Send the progress of this process's jobs to the daskrec page of a cluster's dashboard."""

import atexit
import logging
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

from distributed import Client

from daskrec.engine import progress
from daskrec.engine.resources import active_client
from daskrec.errors import SettingError
from daskrec.reporting import compiling
from daskrec.reporting.board import NAME, Board, open_pages
from daskrec.reporting.estimate import Countdown
from daskrec.reporting.figures import chart_of, curves, duration, label
from daskrec.reporting.job_record import CurvePoint, JobSummary
from daskrec.reporting.tracking import Track, Tracker
from daskrec.reporting.worker_compiling import hear_workers

logger = logging.getLogger("daskrec")

INTERVAL = 0.25  # seconds between reports while a stage runs

_feeds: weakref.WeakKeyDictionary[Client, "Feed"] = weakref.WeakKeyDictionary()


class Feed:
    """Reports one client's job to the scheduler, from a thread of its own so that training never waits for it."""

    def __init__(self, client: Client) -> None:
        self.client = weakref.ref(client)
        self.started = time.time()
        self.describe("", {})
        self.latest: Track | None = None  # of the outermost stages
        self.finished_seconds = 0.0
        self.reported: JobSummary | None = None
        self.changed: deque[Track] = deque()
        self.points: deque[CurvePoint] = deque()
        self.due = threading.Event()
        progress.listeners.append(self.listen)
        self.thread = threading.Thread(target=self.run, name="daskrec-dashboard", daemon=True)
        self.thread.start()

    def describe(self, command: str, plan: Mapping[str, float]) -> None:
        self.tracker = Tracker(self.note, plan)
        self.countdown = Countdown(self.tracker.job)
        self.command = command

    def listen(self, stage: progress.Stage) -> None:
        if stage in self.tracker.running or ((client := self.client()) is not None and active_client() is client):
            self.tracker(stage)

    def note(self, track: Track) -> None:
        stage = track.stage
        if not stage.finished:
            for name, value in curves(stage.metrics).items():
                self.points.append(CurvePoint(track.id, chart_of(name), label(name), stage.done, value))
        self.changed.append(track)
        if track.parent is None:
            self.latest = track
            if stage.finished:
                self.finished_seconds += track.seconds
                self.due.set()

    def summary(self) -> JobSummary:
        """A command runs until it ends. A client in Python is idle between stages, unless the last was cut short."""
        job = self.tracker.job
        state = job.state
        message = job.message
        ended = state != "running"
        if not ended and not self.command and not self.tracker.running:
            state = "idle"
            if self.latest is not None and self.latest.state != "done":
                state = self.latest.state
                message = self.latest.message
        subject = self.countdown.subject
        return {
            "command": self.command,
            "started": self.started,
            "state": state,
            "message": message,
            "ended": ended,
            "took": duration(job.seconds if self.command else self.stage_seconds(), 0 if state == "running" else 1),
            "left": self.countdown.text(),
            "scope": subject.stage.name if subject else "",
            "upcoming": list(job.upcoming),
            "compiling": state == "running" and compiling.clock.running,
        }

    def stage_seconds(self) -> float:
        """The time of the outermost stages, which leaves out the pauses between a notebook's cells."""
        inner = self.tracker.job.inner
        return self.finished_seconds + (inner.seconds if inner else 0.0)

    def finish(self, error: BaseException | None, timeout: float = 1.0) -> None:
        """Report how the job ended, and wait until the scheduler has that, unless it does not answer."""
        job = self.tracker.job
        if job.state == "running":
            job.end(error or job.current_error())
        self.due.set()
        self.thread.join(timeout)

    def run(self) -> None:
        while self.report():
            self.due.wait(INTERVAL)
            self.due.clear()
        progress.listeners.remove(self.listen)
        self.changed.clear()

    def report(self) -> bool:
        """Send what is new, and return whether there will be more to send."""
        client = self.client()
        if client is None or client.status in ("closing", "closed"):
            return False
        # In this order, a job's end comes with all of its stages, and each point with its stage or after it.
        job = self.summary()
        points = [tuple(point) for point in _drained(self.points)]
        tracks = dict.fromkeys([*list(self.tracker.running.values()), *_drained(self.changed)])
        stages = [track.shown() for track in sorted(tracks, key=lambda track: (track.stage.started, track.depth))]
        try:
            if stages or points or job != self.reported:
                client.log_event(NAME, {"client": client.id, "job": job, "stages": stages, "points": points})
        except Exception as error:  # the job finds out by itself, and says so better
            logger.debug("The dashboard missed a report: %s", error)
        self.reported = job
        return not job["ended"]


def _drained(queue: deque[Any]) -> list[Any]:
    return [queue.popleft() for _ in range(len(queue))]


def watch(client: Client) -> str:
    """Show the jobs that run on `client` on the daskrec page of its dashboard, and return the link.

    Where the scheduler cannot serve that page, the link leads to Dask's status page.
    """
    if not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise SettingError("watch needs a distributed.Client that is open and not asynchronous.")
    hear_workers(client)
    if client not in _feeds:
        try:
            client.register_plugin(Board())
        except Exception as error:  # whatever the scheduler raised: it lacks daskrec, or Dask has changed
            logger.info("The scheduler cannot serve the daskrec page: %s", error)
        else:
            _feeds[client] = Feed(client)
    return link(client)


def link(client: Client) -> str:
    status = Client.dashboard_link.fget(client) or ""  # type: ignore[attr-defined]
    return f"{status.removesuffix('status').rstrip('/')}/{NAME}" if status and client in _feeds else status


def describe(client: Client, command: str, plan: Mapping[str, float]) -> None:
    """Before its first stage, name the command that `client` runs and give its plan (see `engine.progress.Stage`)."""
    if feed := _feeds.get(client):
        feed.describe(command, plan)


def finish(client: Client, error: BaseException | None) -> None:
    """Tell the page how the job ended. An embedded cluster is about to close, so it is told only if a page is open.

    error: what ended the client's `with` block. Without one, it is the error that is being handled, as in `finally`.
    """
    feed = _feeds.get(client)
    if feed and (client.cluster is None or open_pages):
        feed.finish(error)


@atexit.register
def _finish_at_exit() -> None:
    """Report the end of a script that has left its client open. This runs before Dask's handlers close the cluster."""
    interactive = hasattr(sys, "ps1")  # there, the last error did not end anything
    uncaught = None if interactive else getattr(sys, "last_value", None)
    for client in list(_feeds):
        finish(client, uncaught)

"""Send the progress of this process's jobs to the daskrec page of a cluster's dashboard."""

import logging
import threading
import weakref
from collections import deque
from typing import Any

from distributed import Client

from daskrec.engine import progress
from daskrec.engine.resources import active_client
from daskrec.errors import SettingError
from daskrec.reporting import compiling
from daskrec.reporting.board import NAME, Board
from daskrec.reporting.figures import chart_of, curves, label
from daskrec.reporting.tracking import Track, Tracker

logger = logging.getLogger("daskrec")

INTERVAL = 0.25  # seconds between reports while a stage runs

_feeds: weakref.WeakKeyDictionary[Client, "Feed"] = weakref.WeakKeyDictionary()


class Feed:
    """Training only appends to queues here. A thread of the feed's own talks to the scheduler."""

    def __init__(self, client: Client) -> None:
        self.client = weakref.ref(client)
        self.tracker = Tracker(self.note)
        self.changed: deque[Track] = deque()
        self.points: deque[tuple[str, str, str, int, float]] = deque()
        self.sending = threading.Lock()
        self.caught_up = threading.Event()
        self.due = threading.Event()
        progress.listeners.append(self.listen)
        threading.Thread(target=self.run, name="daskrec-dashboard", daemon=True).start()

    def listen(self, stage: progress.Stage) -> None:
        if stage in self.tracker.running or ((client := self.client()) is not None and active_client() is client):
            self.tracker(stage)

    def note(self, track: Track) -> None:
        stage = track.stage
        if not stage.finished:
            for name, value in curves(stage.metrics).items():
                self.points.append((track.id, chart_of(name), label(name), stage.done, value))
        self.changed.append(track)
        if stage.finished and track.parent is None:
            self.due.set()

    def flush(self, timeout: float = 1.0) -> None:
        """Wait until the page is up to date, but not for a scheduler that does not answer."""
        if self.changed or self.sending.locked():
            self.caught_up.clear()
            self.due.set()
            self.caught_up.wait(timeout)

    def run(self) -> None:
        while self.report():
            if not self.changed:
                self.caught_up.set()
            self.due.wait(INTERVAL)
            self.due.clear()
        progress.listeners.remove(self.listen)
        self.changed.clear()
        self.caught_up.set()

    def report(self) -> bool:
        """Send what is new, and say whether the client is still open."""
        client = self.client()
        if client is None or client.status in ("closing", "closed"):
            return False
        with self.sending:
            # Points first, so that each one's stage is in the same report or an earlier one.
            points = _drained(self.points)
            tracks = dict.fromkeys([*list(self.tracker.running.values()), *_drained(self.changed)])
            stages = [track.shown() for track in sorted(tracks, key=lambda track: track.stage.started)]
            try:
                if stages or points:
                    client.log_event(NAME, {"client": client.id, "stages": stages, "points": points})
            except Exception as error:  # the job finds out by itself, and says so better
                logger.debug("The dashboard missed a report: %s", error)
        return True


def _drained(queue: deque[Any]) -> list[Any]:
    return [queue.popleft() for _ in range(len(queue))]


def watch(client: Client) -> str:
    """Show the jobs that run on `client` on the daskrec page of its dashboard, and return the link.

    Where the scheduler cannot serve that page, the link leads to Dask's status page.
    """
    if not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise SettingError("watch needs a distributed.Client that is open and not asynchronous.")
    compiling.hear_workers(client)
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


def flush(client: Client) -> None:
    if feed := _feeds.get(client):
        feed.flush()

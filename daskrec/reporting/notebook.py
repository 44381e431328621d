"""Progress in a Jupyter notebook: one display for each cell, updated in place. It needs no widgets."""

import sys
import time
from functools import cache
from typing import Any

from daskrec.engine import progress
from daskrec.reporting.estimate import Countdown
from daskrec.reporting.markup import BLUE, RED
from daskrec.reporting.templating import render
from daskrec.reporting.tracking import Track, Tracker
from daskrec.storage.config import setting

INTERVAL = 0.2  # seconds between updates
MOST_ROWS = 12
BRIEF = 1.0  # seconds; a stage that takes less leaves no row behind


class Bars:
    """The progress bars of the cell that is running.

    An inner stage has a bar only while it runs. An outermost one keeps its bar if it has figures, was cut short or was
    not brief.
    """

    def __init__(self) -> None:
        self.tracker = Tracker(self.show)
        self.countdown = Countdown(self.tracker.job)
        self.next_cell()

    def next_cell(self, _: Any = None) -> None:
        self.tracks: dict[Track, None] = {}  # an ordered set
        self.handle: Any = None  # IPython's, for updating the display
        self.not_before = 0.0  # the time of the next update that is not urgent

    def show(self, track: Track) -> None:
        from IPython.display import HTML, display

        if setting("daskrec.progress") in (False, 0, "False", "false", "0"):  # text, until Dask has been imported
            return
        urgent = track.parent is None and (track.stage.finished or track not in self.tracks)
        self.tracks[track] = None
        notable = track.stage.metrics or track.state in ("stopped", "failed") or track.seconds >= BRIEF
        if track.stage.finished and not (track.parent is None and notable):
            del self.tracks[track]
        if urgent or time.monotonic() >= self.not_before:
            self.tracks = dict.fromkeys(list(self.tracks)[-MOST_ROWS:])
            view = HTML(self.html())
            if self.handle is None:
                self.handle = display(view, display_id=True)
            else:
                self.handle.update(view)
            self.not_before = time.monotonic() + INTERVAL

    def html(self) -> str:
        """Only the outermost running stage shows the time left, since that covers those inside it."""
        subject = self.countdown.subject
        stages = [track.shown() for track in list(self.tracks)]
        estimated = subject.id if subject else ""
        return str(
            render("bars.html", stages=stages, estimated=estimated, left=self.countdown.text(), red=RED, blue=BLUE)
        )


@cache
def listen() -> None:
    """Show progress from now on, if this process is a notebook's kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is not None:
        bars = Bars()
        shell.events.register("pre_run_cell", bars.next_cell)  # type: ignore[union-attr]
        progress.listeners.append(bars.tracker)

"""Progress in a Jupyter notebook: one display for each cell, updated in place. It needs no widgets."""

import sys
import time
from functools import cache
from typing import Any

from daskrec.engine import progress
from daskrec.reporting.markup import BLUE, RED, Html, faint, grid, panel, tag
from daskrec.reporting.tracking import Track, Tracker
from daskrec.storage.config import setting

INTERVAL = 0.2  # seconds between updates
MOST_ROWS = 12
BRIEF = 1.0  # seconds


class Bars:
    """Stages within another stage come and go. An outermost one stays if it has figures, failed or was not brief."""

    def __init__(self) -> None:
        self.next_cell()

    def next_cell(self, _: Any = None) -> None:
        self.tracks: dict[Track, None] = {}
        self.handle: Any = None
        self.not_before = 0.0

    def show(self, track: Track) -> None:
        from IPython.display import HTML, display

        if setting("daskrec.progress") in (False, 0, "False", "false", "0"):  # text, until Dask has been imported
            return
        urgent = track.parent is None and (track.stage.finished or track not in self.tracks)
        self.tracks[track] = None
        notable = track.stage.metrics or track.state == "stopped" or track.seconds >= BRIEF
        if track.stage.finished and not (track.parent is None and notable):
            del self.tracks[track]
        if urgent or time.monotonic() >= self.not_before:
            self.tracks = dict.fromkeys(list(self.tracks)[-MOST_ROWS:])
            view = HTML(panel(grid(map(_row, list(self.tracks)), "max-content 140px max-content max-content auto")))
            if self.handle is None:
                self.handle = display(view, display_id=True)
            else:
                self.handle.update(view)
            self.not_before = time.monotonic() + INTERVAL


def _row(track: Track) -> list[object]:
    shown = track.shown()
    colour = RED if track.state == "stopped" else BLUE
    filled = tag("div", style=f"height:6px;border-radius:3px;background:{colour};width:{shown['share'] or 0:.0%}")
    bar: Html = tag("div", filled, style="border-radius:3px;background:rgba(128,128,128,.25)")
    timing = f"{shown['left']} left" if shown["left"] else "stopped" if track.state == "stopped" else shown["took"]
    figures = "  ".join(filter(None, [shown["figures"], shown["rate"] and f"{shown['rate']} rows/s"]))
    name = tag("span", shown["name"], style=f"padding-left:{track.depth}em")
    return [name, bar, faint(shown["steps"]), faint(timing), tag("span", figures, style="white-space:pre-wrap")]


@cache
def listen() -> None:
    """Show progress from now on, if this process is a notebook's kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is not None:
        bars = Bars()
        shell.events.register("pre_run_cell", bars.next_cell)  # type: ignore[union-attr]
        progress.listeners.append(Tracker(bars.show))

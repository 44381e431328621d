"""Progress on stderr: bars in a terminal, and plain lines in a pipe."""

import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from daskrec.cli.output import note, printable
from daskrec.engine.progress import listening
from daskrec.reporting import compiling
from daskrec.reporting.estimate import Countdown
from daskrec.reporting.figures import duration
from daskrec.reporting.tracking import Track, Tracker

NAME_WIDTH = 20
LONGEST_SILENCE = 30.0  # seconds, in a pipe


class _Bars:
    """A bar for each running stage. Each outermost stage leaves a line behind, as a record of the job."""

    def __init__(self, plan: Mapping[str, float]) -> None:
        self.tracker = Tracker(self.show, plan)
        self.countdown = Countdown(self.tracker.job)
        self.console = Console(stderr=True)
        self.animated = sys.stderr.isatty() and not self.console.is_dumb_terminal
        self.live = ExitStack()
        self.idle = True  # whether no bars are on the screen
        self.printed_at = time.monotonic()

    def show(self, track: Track) -> None:
        if not self.tracker.running:
            self.live.close()
            self.idle = True
        elif self.idle and self.animated:
            # Only while a stage runs, since results go to the same terminal in between.
            live = Live(self, console=self.console, transient=True, redirect_stdout=False, refresh_per_second=5)
            self.live.enter_context(live)
            self.idle = False
        if track.state == "done" and track.parent is None:
            shown = track.shown()
            note(f"{printable(shown['name']):<{NAME_WIDTH}} {shown['took']:>8}  {shown['figures']}".rstrip())
            self.printed_at = time.monotonic()

    def break_silences(self, over: threading.Event) -> None:
        """Print where the job is whenever nothing has been printed for a while, so that a log shows it is alive."""
        while not over.wait(max(self.printed_at + LONGEST_SILENCE - time.monotonic(), 0.0)):
            if time.monotonic() < self.printed_at + LONGEST_SILENCE:
                continue
            if running := list(self.tracker.running.values()):
                shown = running[-1].shown()
                stage = f"{shown['path'].replace('›', '>')} {shown['steps']}".rstrip()
                facts = stage, shown["figures"], self.outlook()
                note(f"  after {duration(self.tracker.job.seconds, 0)}: {printable(', '.join(filter(None, facts)))}")
            self.printed_at = time.monotonic()

    def outlook(self) -> str:
        """The time left in words. It is the same estimate as on the dashboard."""
        if compiling.clock.running:
            return "compiling"
        left = self.countdown.text()
        subject = self.countdown.subject
        if not left or subject is None:
            return ""
        return f"{left} left" if subject is self.tracker.job else f"{left} left in {printable(subject.stage.name)}"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """One line for each running stage. What a narrow terminal has no room for is cut from the right."""
        rows = [track.shown() for track in list(self.tracker.running.values())]
        names = ["  " * row["depth"] + printable(row["name"]) for row in rows]
        width = max([NAME_WIDTH, *map(len, names)])
        for name, row in zip(names, rows, strict=True):
            line = Text(f"{name:<{width}} ")
            bar_width = 12 if options.max_width < 100 else 24
            bar = ProgressBar(1.0, row["share"] or 0.0, bar_width, complete_style="blue", finished_style="blue")
            for segment in console.render(bar):
                line.append(segment.text, segment.style)
            line.pad_right(width + 1 + bar_width - len(line))
            facts = row["steps"], row["took"], row["figures"], row["rate"] and f"{row['rate']} rows/s"
            line.append(" " + "  ".join(filter(None, facts)))
            while line.cell_len > options.max_width and (gap := line.plain.rfind("  ")) > width + bar_width:
                line = line[:gap]
            line.truncate(options.max_width)
            yield line
        upcoming = [name for row in reversed(rows) for name in row["upcoming"]] + list(self.tracker.job.upcoming)
        footer = self.outlook(), f"to come: {printable(', '.join(upcoming))}" if upcoming else ""
        if any(footer):
            yield Text("; ".join(filter(None, footer)), style="dim", no_wrap=True, overflow="ellipsis")


@contextmanager
def showing_progress(plan: Mapping[str, float]) -> Iterator[None]:
    """Show the stages that run inside this block. `plan` comes from `cli.plans`."""
    bars = _Bars(plan)
    over = threading.Event()
    if not bars.animated:
        threading.Thread(target=bars.break_silences, args=[over], name="daskrec-progress", daemon=True).start()
    try:
        with bars.live, listening(bars.tracker):
            yield
    finally:
        over.set()

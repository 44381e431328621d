"""Notice when Numba compiles, so that a slow first run is not taken for the usual speed."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from numba.core import event

logger = logging.getLogger("daskrec.compiling")

MESSAGE = "Compiling for this machine and these settings. That takes a while, once: later runs reuse the result."
UNCACHED = "Compiling, and there is no folder to keep the result in. Set NUMBA_CACHE_DIR to one that you can write to."

LONGEST = 180  # seconds; a worker that has not finished a kernel by then is taken to be lost

_told = threading.Lock()  # taken, and never released, by whoever prints the message first


class CompileTimer:
    """A stopwatch that runs while this process or any of its workers is compiling a kernel."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[str, float] = {}  # by the process that is compiling
        self._seconds = 0.0
        self._read_at = 0.0

    def switch(self, process: str, on: bool) -> None:
        """Record that a process has started or stopped compiling."""
        with self._lock:
            self._advance()
            self._deadlines.pop(process, None)
            if on:
                self._deadlines[process] = self._read_at + LONGEST

    @property
    def running(self) -> bool:
        with self._lock:
            return any(time.monotonic() < deadline for deadline in self._deadlines.values())

    @property
    def seconds(self) -> float:
        with self._lock:
            self._advance()
            return self._seconds

    def _advance(self) -> None:
        now = time.monotonic()
        until = min(now, max(self._deadlines.values(), default=0.0))
        self._seconds += max(until - self._read_at, 0.0)
        self._read_at = now


clock = CompileTimer()


def hear(process: str, started: bool, kept: bool) -> None:
    """A process has started or finished compiling a kernel, whose code is `kept` on disk or not."""
    clock.switch(process, started)
    if started and _told.acquire(blocking=False):
        logger.warning(MESSAGE if kept else UNCACHED)


class _Listener(event.Listener):
    """Reports when one of our kernels starts and stops compiling.

    Numba sends its event only for a function that is not in its cache, and compiles one function at a time.
    """

    def __init__(self, report: Callable[[bool, bool], None]) -> None:
        self.report = report
        self.kernel: Any = None  # the functions that it calls are compiled within it

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        function = getattr(dispatcher, "py_func", None)
        if self.kernel is None and (getattr(function, "__module__", None) or "").startswith("daskrec."):
            self.kernel = dispatcher
            self.report(True, dispatcher.stats.cache_path is not None)

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] is self.kernel:
            self.kernel = None
            self.report(False, True)


@cache
def listen() -> None:
    """Notice compiling in this process from now on."""
    event.register("numba:compile", _Listener(partial(hear, "here")))


def pass_on(report: Callable[[bool, bool], None]) -> None:
    """From now on, leave the message to another process, and call `report` with `hear`'s `started` and `kept`."""
    _told.acquire(blocking=False)
    event.register("numba:compile", _Listener(report))


@contextmanager
def at_first_kernel(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` once, when this process starts to compile a kernel that it can keep on disk."""
    once = cache(action)

    def report(started: bool, kept: bool) -> None:
        if started and kept:
            once()

    with event.install_listener("numba:compile", _Listener(report)):
        yield

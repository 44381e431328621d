"""Report the progress of a job to whoever listens: the log, a terminal, a notebook or the dashboard."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

logger = logging.getLogger("daskrec")


@dataclass(eq=False)
class Stage:
    """One stage of a job, such as the pivot or a model's iterations. Stages may nest.

    total: the number of its steps, if that is known.
    plan: the names of the stages that will run directly inside it, in order, each with its cost relative to the
        others'. Displays list them as still to come, and estimate the time left from them. Any may be skipped.
    time_limit: the seconds after which it ends, however many steps are left.
    """

    name: str
    total: int | None
    rows_per_step: float = 0
    plan: Mapping[str, float] = field(default_factory=dict)
    time_limit: float = math.inf
    done: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    finished: bool = False
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def advance(self, **metrics: float) -> None:
        """One more step is done, with figures such as its loss."""
        self.done += 1
        self.metrics = metrics
        if metrics:
            logger.debug("%s %d: %s", self.name, self.done, metrics)
        self.announce()

    def announce(self) -> None:
        for listener in list(listeners):
            listener(self)


listeners: list[Callable[[Stage], None]] = []


@contextmanager
def stage(
    name: str,
    total: int | None = None,
    rows_per_step: float = 0,
    *,
    plan: Mapping[str, float] | None = None,
    time_limit: float = math.inf,
) -> Iterator[Stage]:
    """Report a stage that lasts as long as this context. `Stage` describes the arguments."""
    current = Stage(name, total, rows_per_step, plan or {}, time_limit)
    current.announce()
    try:
        yield current
        logger.info("%s took %.2f s", name, current.seconds)
    finally:
        current.finished = True
        current.announce()


@contextmanager
def accounted_as(name: str) -> Iterator[None]:
    """If the work in this context reports no stage of its own, report it as one with this name when it ends."""
    whole = Stage(name, None, finished=True)
    heard: set[Stage] = set()
    with listening(heard.add):
        yield
    if not heard:
        logger.info("%s took %.2f s", name, whole.seconds)
        whole.announce()


@contextmanager
def listening(listener: Callable[[Stage], None]) -> Iterator[None]:
    """Call `listener` whenever a stage starts, advances or ends."""
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)

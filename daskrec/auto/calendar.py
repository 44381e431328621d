"""The times by which Auto counts: those of a shop that never closed, and whose log has no strays."""

from dataclasses import dataclass, field

import numpy as np

from daskrec.kernels.events import DAY, Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Strays
from daskrec.matrix.facts import Facts


@dataclass(frozen=True)
class Calendar:
    """Moves the rows from before a closure forward, so that no period, half-life or age is spent on it.

    closures: as in `Facts`. Now, and every time since the last closure, stays what it is.
    """

    strays: Strays = field(default_factory=Strays)
    closures: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, facts: Facts) -> "Calendar":
        # The training side of a split keeps the closures of the whole log, and may end before some of them.
        today = facts.last_time // DAY
        return cls(facts.strays, tuple((closed, opened) for closed, opened in facts.closures if opened <= today))

    def __call__(self, events: Events) -> Events:
        events = self.strays.mended(events)
        if not self.closures or not len(events.times):
            return events
        return events.with_times(events.times + DAY * self._closed_days_after(events.times // DAY))

    def _closed_days_after(self, days: Array) -> Array:
        skipped = np.zeros_like(days)
        for closed, opened in self.closures:
            skipped += np.maximum(opened - 1 - np.maximum(days, closed), 0)
        return skipped

    def real_time(self, time: int) -> int:
        """The time of the log that was moved to this one."""
        for closed, opened in reversed(self.closures):
            if time < opened * DAY:
                time -= (opened - 1 - closed) * DAY
        return time

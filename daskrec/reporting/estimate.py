"""Estimate how long a job has left, from the plans of its stages and the time that they have taken so far.

A plan gives relative costs only. The seconds that a unit of cost takes are measured as the job runs, so the estimate
needs no knowledge of the machine.
"""

import math
import time

from daskrec.reporting.figures import roughly
from daskrec.reporting.tracking import Track

PRIOR_WEIGHT = 0.03  # what was expected of a stage counts like having timed this share of its plan
OVERRUN = 0.25  # a stage that cannot measure its progress has at least this share of its time so far left
SMOOTHING = 0.1  # the estimate follows a change over about this share of the time left
LEAST = 0.1  # seconds; the estimate never reaches 0 while the job runs


def seconds_left(track: Track, expected: float | None = None) -> float | None:
    """How long a running stage has left, or None if nothing is known yet.

    expected: how long the whole stage should take, judging by the stages before it.
    """
    left = _by_plan(track, expected) if track.stage.plan else track.seconds_left
    if left is None:
        left = _unmeasured(track, expected)
    if track.stage.time_limit < math.inf:
        allowed = max(track.stage.time_limit - track.seconds, 0.0)
        return min(left, allowed) if left is not None and track.stage.total else allowed
    return left


def _by_plan(track: Track, expected: float | None) -> float | None:
    """What the running inner stage has left, plus the cost of those to come at the seconds per cost so far."""
    plan = track.stage.plan
    inner = track.inner
    seconds = track.worked
    cost = track.finished_cost
    if expected is not None:
        seconds += PRIOR_WEIGHT * expected
        cost += PRIOR_WEIGHT * sum(plan.values())
    inner_left = 0.0
    if inner is not None:
        inner_cost = plan.get(inner.stage.name, 0.0)
        inner_expected = inner_cost * max(seconds - inner.worked, 0.0) / cost if cost and inner_cost else None
        found = seconds_left(inner, inner_expected)
        if found is not None:
            inner_left = found
            cost += inner_cost
    if not cost:
        return None
    return inner_left + sum(track.upcoming.values()) * (seconds + inner_left) / cost


def _unmeasured(track: Track, expected: float | None) -> float | None:
    """The time left for a stage that has no plan, and has counted no step."""
    if expected is None:
        return None
    inner = track.inner
    inner_left = seconds_left(inner) if inner else None
    return max(expected - track.worked, OVERRUN * track.worked, inner_left or 0.0)


class Countdown:
    """The estimate as it is shown: it counts down, and drifts towards a new value instead of jumping to it."""

    def __init__(self, job: Track) -> None:
        self.job = job
        self._subject: Track | None = None
        self._left = 0.0
        self._when = 0.0

    @property
    def subject(self) -> Track | None:
        """What the estimate covers: the whole job if it has a plan, and otherwise its outermost running stage."""
        return self.job if self.job.stage.plan else self.job.inner

    def seconds(self) -> float | None:
        subject = self.subject
        left = seconds_left(subject) if subject and subject.state == "running" else None
        if left is None:
            return None
        left = max(left, LEAST)
        now = time.monotonic()
        if subject is self._subject:
            passed = now - self._when
            counted_down = max(self._left - passed, LEAST)
            weight = 1 - math.exp(-passed / (SMOOTHING * min(left, counted_down)))
            left = counted_down * (left / counted_down) ** weight
        self._subject = subject
        self._left = left
        self._when = now
        return left

    def text(self) -> str:
        """The estimate in words, such as "about 40 s". It is empty while there is none."""
        left = self.seconds()
        return "" if left is None else roughly(left)

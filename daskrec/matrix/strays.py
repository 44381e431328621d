"""Which times and ratings of a log are strays: mistyped values and placeholders, far from all the rest.

This decides a log's first time, its "now", its closures and its rating scale.
Strays are sought from the middle of a histogram towards each end. `kernels.block.Strays` says what they count as.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.jit import Array
from daskrec.matrix.histogram import Histogram

EXAMPLES = 3
MINORITY = 1 / 3  # values that weigh more than this, against the ordinary ones, are never strays

# Gaps between days with rows, in days.
SHORT_GAP = 14  # is always ordinary
LONGEST_CLOSURE = 2 * 366
LONGEST_GAP = 9 * 365  # short of a mistyped decade
SILENT_ROWS = 100  # a gap is remarkable only if the log would usually have had this many rows in it
NEARBY_DAYS = 10  # with rows, from which the rate of rows at an end of the log is taken
BATCH_ROWS = 5  # are enough to show that trade has resumed
TRICKLE_DAYS = 8  # with rows, are enough to make a thin tail
MONTH = 28
IDLE = 1 / 50  # of the usual rate of rows, or less, is not trade
BUSY = 1 / 5  # of the rows of a usual day make a day of trade

FEWEST_RATINGS = 5  # that can show a scale
STARS = 0.5, 5  # these ratings are ordinary on any scale that they could belong to
FAR_RATING = 4  # times the size of the largest ordinary one


class Ordinary(NamedTuple):
    """The range of the ordinary values, the number of rows outside it, and the commonest values of those, as text."""

    low: float
    high: float
    strays: int
    examples: list[str]


def day_text(time: float) -> str:
    return str(np.datetime64(int(time), "us").astype("datetime64[D]"))


def ordinary_times(days: Histogram) -> Ordinary:
    if not len(days.keys):
        return Ordinary(0, 0, 0, [])
    middle = _middle(days.counts)
    end = len(days.keys) - 1
    instant = days.lows == days.highs
    # Where a day's rows usually have many times, rows that share one are a single order, or a placeholder.
    dates_only = _weight(days.counts[instant]) > _weight(days.counts[~instant])
    events = days.counts if dates_only else np.where(instant, 1, days.counts)
    last = _last_ordinary_day(days.keys, days.counts, events, middle, dates_only)
    first = end - _last_ordinary_day(-days.keys[::-1], days.counts[::-1], events[::-1], end - middle, dates_only)
    last = first + _last_before_trickle(days.keys[first : last + 1], days.counts[first : last + 1])
    return _ordinary(days, first, last, day_text)


def _last_ordinary_day(days: Array, counts: Array, events: Array, middle: int, dates_only: bool) -> int:
    """The place of the last day that belongs with the `middle` one. Days are judged in runs, between the gaps."""
    starts = np.flatnonzero(np.diff(days) > SHORT_GAP) + 1
    bounds = [*starts[starts > middle].tolist(), len(days)]
    last = bounds[0] - 1
    for start, stop in pairwise(bounds):
        gap = days[start] - days[last]
        nearby = slice(max(last + 1 - NEARBY_DAYS, 0), last + 1)
        usual_rate = events[nearby].sum() / (days[last] - days[nearby.start] + 1)
        rows = events[start:stop].sum()
        length = days[stop - 1] - days[start] + 1

        too_heavy = _weight(events[start:stop]) > MINORITY * _weight(counts[: last + 1])
        quiet_anyway = gap * usual_rate < SILENT_ROWS
        long_reopened = length >= MONTH and rows >= length * usual_rate / 4
        # A first batch may be small. A run that stays idle for more than a week is rows with the wrong year.
        enough = max(min(BATCH_ROWS, counts.sum() / 100), (length - 7) * usual_rate * IDLE)
        if dates_only and length == 1:  # one order's lines cannot be told apart, so it takes a day of trade
            enough = max(enough, BUSY * usual_rate)
        trickle = days[start : start + TRICKLE_DAYS]
        thin_tail = len(trickle) == TRICKLE_DAYS and gap <= trickle[-1] - trickle[0] <= 2 * LONGEST_CLOSURE
        if (
            too_heavy
            or (gap <= LONGEST_GAP and (quiet_anyway or long_reopened))
            or (gap <= LONGEST_CLOSURE and (rows >= enough or thin_tail))
        ):
            last = stop - 1
    return last


def _last_before_trickle(days: Array, counts: Array) -> int:
    """The place of the last day, unless steady trade stops dead and a trickle of rows goes on for months.

    That is what scattered rows look like when their year is one too high. A real tail thins out by degrees.
    """
    last = len(days) - 1
    rows_so_far = counts.cumsum()
    nearly_last = int(np.searchsorted(rows_so_far, (1 - IDLE) * rows_so_far[-1]))
    usual = _usual_day(days, counts, nearly_last)
    cliff = int(np.flatnonzero(counts > BUSY * usual)[-1])
    if cliff < nearly_last or last - cliff < TRICKLE_DAYS or days[last] - days[cliff + 1] < 3 * MONTH:
        return last
    next_month = counts[(days > days[cliff]) & (days <= days[cliff] + MONTH)].sum()
    return cliff if next_month <= IDLE * usual * MONTH else last


def _usual_day(days: Array, counts: Array, place: int) -> float:
    """The median number of rows on the days of the month that ends at this place, those without any included."""
    start = int(np.searchsorted(days, days[place] - MONTH, "right"))
    month = counts[start : place + 1]
    return float(np.median(np.pad(month, (0, MONTH - len(month)))))


def closures(days: Histogram, first_time: float, last_time: float) -> list[list[int]]:
    """Where steady trade stopped for a month or more: the day before and the day after, as days since 1970."""
    inside = (days.lows >= first_time) & (days.highs <= last_time)
    keys = days.keys[inside]
    counts = days.counts[inside]
    if not len(keys):
        return []
    # A few returns or late orders do not end a closure, but the last day does, however small its first batch.
    typical = np.quantile(counts, 0.25, weights=counts, method="inverted_cdf")
    busy = np.union1d(np.flatnonzero(counts > BUSY * typical), [len(keys) - 1])
    found = []
    for gap in np.flatnonzero(np.diff(keys[busy]) > MONTH).tolist():
        before, after = busy[gap], busy[gap + 1]
        expected = _usual_day(keys, counts, before) * (keys[after] - keys[before] - 1)
        # Trade resumes after the longest silence, and perhaps slowly.
        resumed = before + 1 + int(np.diff(keys[before : after + 1]).argmax())
        if keys[resumed] - keys[resumed - 1] > MONTH:
            after = resumed
        if expected >= SILENT_ROWS and counts[before + 1 : after].sum() <= IDLE * expected:
            found.append([int(keys[before]), int(keys[after])])
    return found


def ordinary_ratings(ratings: Histogram) -> Ordinary:
    if not len(ratings.keys):
        return Ordinary(0, 0, 0, [])
    middle = _middle(ratings.counts)
    first, last = 0, len(ratings.keys) - 1
    # Strays at one end widen the scale against which the other end is judged, so go on until neither end moves.
    while ratings.counts.sum() >= FEWEST_RATINGS:
        values = ratings.lows[first : last + 1].astype(np.float64)
        counts = ratings.counts[first : last + 1]
        above = _count_stray_ratings(values, counts, middle - first)
        below = _count_stray_ratings(values[::-1], counts[::-1], last - middle)
        if not above and not below:
            break
        first, last = first + below, last - above
    return _ordinary(ratings, first, last, "{:g}".format)


def _count_stray_ratings(values: Array, counts: Array, middle: int) -> int:
    """How many of the last values are strays. The values may rise or fall; those before `middle` are not judged."""
    total = counts.sum()
    steps = np.abs(np.diff(values))
    # On a continuous scale, nearly every step is too small to matter.
    for step in np.flatnonzero(steps >= np.abs(values[1:]) / 20):
        start = int(step) + 1
        body = values[:start]
        value = values[start]
        edge = values[step]
        if start <= middle or _weight(counts[start:]) > MINORITY * _weight(counts[:start]):
            continue
        if STARS[0] <= value <= STARS[1] or (0 <= value < edge and edge != 1):
            continue
        rare = total >= 100 and counts[start:].sum() <= max(3, total / 1000)
        apart = steps[step] >= np.ptp(body) / 2 and steps[step] > 1.5 * steps[:step].max(initial=0)
        far = apart and len(body) > 1 and abs(value) >= FAR_RATING * np.abs(body).max()
        past_the_end = edge in ((5, 10) if value > edge else (1,)) and counts[start] <= counts[step] / 100
        # A scale with a negative half is about symmetric, and −1 below 1 to 5 is not that.
        stars = total >= 20 and len(body) > 2 and body.min() >= 0 and body.max() >= 4
        lone_negative = stars and value < 0 and value.is_integer() and start + 1 == len(values)
        thumbs = -2 <= value <= 0 and len(body) < 3 and body.max() <= 2
        # A scale that is in full use up to 5 or 10 ends there, also where a few more rows lie well beyond it.
        full_scale = len(body) >= 4 and value > edge and edge in (5, 10)
        beyond_full = apart and full_scale and counts[start:].sum() <= min(total / 50, counts[step] / 5)
        if not thumbs and (far or lone_negative or beyond_full or (rare and (apart or past_the_end))):
            return len(values) - start
    return 0


def _weight(counts: Array) -> float:
    """The weight of some bins. Square roots make many bins outweigh the one crowded bin of a placeholder."""
    return float(np.sqrt(counts).sum())


def _middle(counts: Array) -> int:
    weights = np.sqrt(counts).cumsum()
    return int(np.searchsorted(weights, weights[-1] / 2))


def _ordinary(histogram: Histogram, first: int, last: int, text: Callable[[Any], str]) -> Ordinary:
    outside = np.r_[:first, last + 1 : len(histogram.keys)]
    commonest = outside[np.argsort(-histogram.counts[outside], kind="stable")[:EXAMPLES]]
    examples = [text(value) for value in histogram.lows[commonest].tolist()] + ["..."] * (len(outside) > EXAMPLES)
    strays = int(histogram.counts[outside].sum())
    return Ordinary(histogram.lows[first].item(), histogram.highs[last].item(), strays, examples)

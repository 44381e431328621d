"""The geometry of the report's charts. The templates draw them, and the style sheet colours them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from daskrec.selection.compare.backtest_result import Backtest

UNITS = (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")
MOST_LINES = 6  # as many as have colours of their own
MOST_DATES = 6  # as many as fit under the chart on a phone
MOST_POINTS = 400  # of a learning curve


class Axis:
    """An axis with about `count` round ticks that cover some values. With `whole`, the ticks are whole numbers.

    Calling it with a value gives that value's position, between `start` and `end`.
    """

    def __init__(self, values: Iterable[float], start: float, end: float, count: int = 5, whole: bool = False) -> None:
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        rough = max((high - low) or abs(high) or 1.0, abs(high) * 1e-6) / count
        power = 10.0 ** math.floor(math.log10(max(rough, whole)))
        self.step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough)
        first = math.floor(low / self.step)
        self.ticks = [self.step * i for i in range(first, max(math.ceil(high / self.step), first + 1) + 1)]
        self.start = start
        self.end = end

    def __call__(self, value: float) -> float:
        share = min(max((value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 0), 1)
        return round(self.start + share * (self.end - self.start), 1)

    def text(self, tick: float) -> str:
        """A tick's label. All ticks of an axis have one unit, and enough decimals to tell them apart."""
        largest = max(map(abs, self.ticks))
        size, unit = next(((size, unit) for size, unit in UNITS if largest >= size), (1, ""))
        return f"{tick / size:.{max(-math.floor(math.log10(self.step / size) + 1e-9), 0)}f}{unit}"


class Point(NamedTuple):
    """x is a percentage of the width. y and the ends of its interval are pixels from the top."""

    x: float
    y: float
    low: float
    high: float


class Trend(NamedTuple):
    """The chart of the best models' scores, period by period. days: the position and text of each period's label."""

    up: Axis
    days: list[tuple[float, str]]
    lines: dict[str, list[Point]]

    @classmethod
    def of(cls, backtest: "Backtest") -> "Trend":
        metric = backtest.task.metric
        periods = backtest.periods
        values = {}
        for standing in backtest.task.standings[:MOST_LINES]:
            each = [period.standing(standing.label).evaluation for period in periods]
            values[standing.label] = [(found[metric], *found.intervals[metric]) for found in each]
        up = Axis([value for line in values.values() for point in line for value in point], 226, 8)
        width = 100 / len(periods)
        centres = [width * (place + 0.5) for place in range(len(periods))]
        lines = {}
        for number, (label, line) in enumerate(values.items()):
            shift = width * 0.04 * (number - (len(values) - 1) / 2)  # so that the intervals do not hide each other
            lines[label] = [Point(round(x + shift, 2), *map(up, point)) for x, point in zip(centres, line, strict=True)]
        days = [(round(x, 2), _day_and_month(period.first_day)) for x, period in zip(centres, periods, strict=True)]
        return cls(up, days[:: math.ceil(len(days) / MOST_DATES)], lines)


def _day_and_month(iso_day: str) -> str:
    """Such as "6 Nov", because "11-06" is read differently from country to country."""
    return date.fromisoformat(iso_day).strftime("%d %b").removeprefix("0")


class Curves(NamedTuple):
    """One measure of a model against the iteration, in a drawing of 340 by 190."""

    label: str
    measure: str
    across: Axis
    up: Axis
    lines: dict[str, list[tuple[float, float]]]

    @classmethod
    def of(cls, label: str, measure: str, lines: Mapping[str, Sequence[tuple[int, float]]]) -> "Curves":
        points = [point for line in lines.values() for point in line]
        across = Axis([step for step, _ in points], 58, 328, whole=True)
        up = Axis([value for _, value in points], 154, 8, count=4)
        thinned = {name: [*line[:: len(line) // MOST_POINTS + 1], line[-1]] for name, line in lines.items()}
        drawn = {name: [(across(step), up(value)) for step, value in line] for name, line in thinned.items()}
        return cls(label, measure, across, up, drawn)

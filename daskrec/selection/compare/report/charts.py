"""The report's charts, as inline SVG. Colours come from the style sheet."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from daskrec.reporting.markup import Html, shortened, tag

WIDTH = 1080
UNITS = (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")
ROW, LETTER = 26, 6.4  # pixels
LONGEST_LABEL = 36


class Mark(NamedTuple):
    """kind: "best", "baseline" or "model"."""

    label: str
    kind: str
    value: float
    low: float
    high: float
    coverage: float | None


class Axis:
    """Round ticks that cover some values, and where a value lies from `start` to `end`."""

    def __init__(self, values: Iterable[float], start: float, end: float, count: int = 5, whole: bool = False) -> None:
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        rough = max((high - low) or abs(high) or 1.0, abs(high) * 1e-6) / count
        power = 10.0 ** math.floor(math.log10(max(rough, whole)))
        self.step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough)
        first = math.floor(low / self.step)
        self.ticks = [self.step * i for i in range(first, max(math.ceil(high / self.step), first + 1) + 1)]
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        share = min(max((value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 0), 1)
        return round(self.start + share * (self.end - self.start), 1)

    def text(self, tick: float) -> str:
        """All ticks of an axis have one unit, and as many decimals as tell them apart."""
        largest = max(map(abs, self.ticks))
        size, unit = next(((size, unit) for size, unit in UNITS if largest >= size), (1, ""))
        return f"{tick / size:.{max(-math.floor(math.log10(self.step / size) + 1e-9), 0)}f}{unit}"


def _svg(width: float, height: float, description: str, *parts: Html) -> Html:
    return tag("svg", *parts, viewBox=f"0 0 {width} {height}", role="img", aria_label=description)


def _text(x: float, y: float, words: str, anchor: str = "middle", kind: str = "") -> Html:
    return tag("text", words, x=x, y=y, text_anchor=anchor, class_=kind)


def _columns(axis: Axis, top: float, bottom: float, text: Callable[[float], str] | None = None) -> Iterable[Html]:
    for tick in axis.ticks:
        yield tag("line", x1=axis(tick), x2=axis(tick), y1=top, y2=bottom, class_="rule")
        yield _text(axis(tick), bottom + 15, (text or axis.text)(tick))


def intervals(marks: Sequence[Mark], metric: str, from_zero: bool, coverage: str) -> Html:
    """Each model's value with its confidence interval and, beside that, a bar for its coverage."""
    names = [shortened(mark.label, LONGEST_LABEL) for mark in marks]
    left, top, covered = max(map(len, names)) * LETTER + 24, 26, any(m.coverage is not None for m in marks)
    bottom = top + ROW * len(marks)
    ends = [end for mark in marks for end in (mark.low, mark.value, mark.high)]
    axis = Axis([*ends, 0.0] if from_zero else ends, left, WIDTH - (310 if covered else 30), count=8)
    shares = Axis([0.0, 1.0], WIDTH - 250, WIDTH - 30, count=2)
    parts = [_text(left, 14, f"{metric}, with its 95% interval", "start", "title"), *_columns(axis, top, bottom)]
    if covered:
        parts += _text(shares(0), 14, coverage, "start", "title"), *_columns(shares, top, bottom, "{:.0%}".format)
    for row, (name, mark) in enumerate(zip(names, marks, strict=True)):
        y = top + ROW * (row + 0.5)
        shapes = [
            tag("title", f"{mark.label}: {mark.value:.4f}"),
            _text(left - 12, y + 4, name, "end", "name"),
            tag("line", x1=axis(mark.low), x2=axis(mark.high), y1=y, y2=y),
            tag("circle", cx=axis(mark.value), cy=y, r=4.5),
        ]
        if mark.coverage is not None:
            length = round(shares(mark.coverage) - shares(0), 1)
            shapes.append(tag("rect", x=shares(0), y=y - 5, height=10, width=length))
        parts.append(tag("g", *shapes, class_=mark.kind))
    return _svg(WIDTH, bottom + 22, f"{metric} of each model", *parts)


def curves(lines: Mapping[str, Sequence[tuple[int, float]]], measure: str) -> Html:
    """A measure against the iteration."""
    width, height, points = 340, 190, [point for line in lines.values() for point in line]
    across = Axis([step for step, _ in points], 58, width - 12, whole=True)
    up = Axis([value for _, value in points], height - 36, 8, count=4)
    parts = [*_columns(across, up.end, up.start), _text((across.start + across.end) / 2, height - 4, "iteration")]
    for tick in up.ticks:
        parts.append(tag("line", x1=across.start, x2=across.end, y1=up(tick), y2=up(tick), class_="rule"))
        parts.append(_text(across.start - 6, up(tick) + 4, up.text(tick), "end"))
    for index, line in enumerate(lines.values()):
        drawn = [*line[:: len(line) // 400 + 1], line[-1]]
        path = tag("polyline", points=" ".join(f"{across(step)},{up(value)}" for step, value in drawn))
        end = tag("circle", cx=across(line[-1][0]), cy=up(line[-1][1]), r=3)
        parts.append(tag("g", path, end, class_=f"series-{index % 3}"))
    return _svg(width, height, f"{measure} by iteration", *parts)

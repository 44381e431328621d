"""Plots of a model and a matrix. They need matplotlib, which is optional, and each returns its Figure."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskrec.errors import SettingError
from daskrec.kernels.jit import Array
from daskrec.reporting.figures import charts_of, compact
from daskrec.reporting.markup import BLUE, COLOURS, shortened

try:
    from matplotlib import pyplot
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
except ImportError as error:
    raise SettingError("Plots need matplotlib. Run: pip install 'daskrec[plot]'") from error

LONGEST_NAME = 32


class Plot(Figure):
    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """Close a figure that is shown as a cell's result, or Jupyter would show it again when the cell ends."""
        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return {}


def _panels(count: int, size: tuple[float, float], across: int) -> tuple[Figure, list[Any]]:
    columns = min(count, across)
    rows = math.ceil(count / across)
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained", FigureClass=Plot)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def history(model: str, rows: Sequence[Mapping[str, Any]]) -> Figure:
    if not (charts := charts_of(rows)):
        raise SettingError(f"{model} does not train in iterations, so it has no learning curve.")
    figure, panels = _panels(len(charts), (4.8, 3.2), across=3)
    for panel, (measure, curves) in zip(panels, charts.items(), strict=True):
        for index, (name, curve) in enumerate(curves.items()):
            marker = "." if len(curve) <= 40 else ""
            panel.plot(*zip(*curve, strict=True), marker=marker, color=COLOURS[index % len(COLOURS)], label=name)
        panel.set(xlabel="iteration", ylabel=measure)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        if list(curves) != [measure]:
            panel.legend(frameon=False)
    figure.suptitle(model)
    return figure


def long_tail(user_counts: Array, item_counts: Array) -> Figure:
    """Plot the counts from the largest down. A line has at most 1,000 points, however many users there are."""
    figure, (sizes, shares) = _panels(2, (4.8, 3.2), across=2)
    sides = ("items", "users of each item", item_counts), ("users", "items of each user", user_counts)
    for (side, meaning, counts), colour in zip(sides, COLOURS, strict=False):
        if not len(ordered := np.sort(counts[counts > 0])[::-1]):
            continue
        ranks = np.union1d(*(space(1, len(ordered), 500).round().astype(int) for space in (np.geomspace, np.linspace)))
        sizes.loglog(ranks, ordered[ranks - 1], color=colour, label=meaning)
        share = np.concatenate(([0], np.cumsum(ordered, dtype=np.float64))) / ordered.sum()
        fifth = np.interp(len(ordered) / 5, np.arange(len(share)), share)
        label = f"the top 20% of {side} have {fifth:.0%}"
        shares.plot([0, *ranks / len(ordered)], share[[0, *ranks]], color=colour, label=label)
    sizes.set(xlabel="rank", ylabel="pairs")
    shares.set(xlabel="share of items or users, largest first", ylabel="share of pairs", xlim=(0, 1), ylim=(0, 1.02))
    for axis in sizes.xaxis, sizes.yaxis:
        axis.set_major_formatter(lambda count, _: compact(count).replace(".0", ""))
    for axis in shares.xaxis, shares.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    sizes.legend(frameon=False)
    shares.legend(frameon=False, loc="lower right")
    figure.suptitle("The long tail")
    return figure


def components(leading: Sequence[tuple[int, Sequence[str], Array]], n: int) -> Figure:
    """`leading` has each component's number, and the names and the weights of its n heaviest items."""
    figure, panels = _panels(len(leading), (3.8, 0.7 + 0.22 * n), across=3)
    for panel, (number, names, weights) in zip(panels, leading, strict=True):
        short = [shortened(" ".join(name.split()), LONGEST_NAME) for name in names]
        panel.barh(range(len(weights)), weights, color=BLUE)
        panel.set_yticks(range(len(weights)), short, parse_math=False, usetex=False)
        panel.set_ylim(n - 0.4, -0.6)
        panel.set_title(f"component {number}", loc="left", fontsize="medium")
        panel.tick_params(labelsize="small", left=False)
    return figure

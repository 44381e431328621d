"""The cards that stand for a Log, a matrix or a model in a notebook. They are drawn from plain values."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from markupsafe import Markup

from daskrec.kernels.jit import Array
from daskrec.kernels.row_counts import RowCounts
from daskrec.reporting.figures import charts_of, figure
from daskrec.reporting.markup import BLUE, COLOURS, shortened
from daskrec.reporting.templating import render

MOST_BLOCKS = 32  # in a block map; more are drawn in groups
MOST_POINTS = 200
LONGEST_TEXT = 200


def unfitted_model(name: str, settings: Mapping[str, Any]) -> Markup:
    return card(name, "not fitted", {"settings": keywords(settings) or "none"})


def fitted_model(
    name: str,
    settings: Mapping[str, Any],
    next_settings: Mapping[str, Any],
    trained_on: str,
    history: Sequence[Mapping[str, Any]],
    summary: str,
) -> Markup:
    """The card of a fitted model. `settings` were used for the fit, and `next_settings` are the present ones."""
    facts: dict[str, object] = {"settings": keywords(settings) or "none"}
    if changed := {key: value for key, value in next_settings.items() if value != settings[key]}:
        facts["for the next fit"] = keywords(changed)
    facts["trained on"] = trained_on
    if charts := charts_of(history):
        facts["iterations"] = f"{len(history):,}"
    return card(name, "fitted", facts, *map(_sparklines, charts.values()), summary=summary)


def keywords(settings: Mapping[str, Any]) -> str:
    return ", ".join(shortened(f"{name}={value!r}", LONGEST_TEXT) for name, value in settings.items())


def card(title: str, state: str, facts: Mapping[str, object], *pictures: Markup, summary: str = "") -> Markup:
    return render("card.html", title=title, state=state, facts=facts, summary=summary, pictures=pictures)


def block_map(side: str, bounds: Array, counts: RowCounts) -> Markup:
    """The matrix with users down and items across, cut as it is stored. Darker blocks are denser."""
    count = len(bounds) - 1
    cuts = np.unique(bounds[np.linspace(0, count, min(count, MOST_BLOCKS) + 1).astype(int)]).tolist()
    sizes = counts.cost(cuts).round().astype(int).tolist()
    blocks = [(start, stop, pairs) for (start, stop), pairs in zip(pairwise(cuts), sizes, strict=True)]
    densest = max((pairs / (stop - start) for start, stop, pairs in blocks), default=0) or 1
    shapes = []
    for start, stop, pairs in blocks:
        offset = start / cuts[-1]
        size = (stop - start) / cuts[-1]
        box = (0, offset, 1, size) if side == "user" else (offset, 0, size, 1)
        place = {name: f"{share:.2%}" for name, share in zip(("x", "y", "width", "height"), box, strict=True)}
        hint = f"{side}s {start:,} to {stop - 1:,}: {pairs:,} pairs"
        shade = f"{0.1 + 0.45 * pairs / (stop - start) / densest:.2f}"
        shapes.append({"place": place, "hint": hint, "shade": shade})
    caption = f"{count:,} {'block' if count == 1 else 'blocks'} by {side}"
    return render("block_map.html", caption=caption, blocks=shapes, colour=BLUE)


def _sparklines(curves: Mapping[str, list[tuple[int, float]]]) -> Markup:
    width, height = 150, 56
    steps, values = zip(*(point for curve in curves.values() for point in curve), strict=True)
    across = max(max(steps) - 1, 1)
    low = min(values)
    down = (max(values) - low) or 1
    lines = []
    for index, (name, curve) in enumerate(curves.items()):
        colour = COLOURS[index % len(COLOURS)]
        some = [*curve[:: math.ceil(len(curve) / MOST_POINTS)], curve[-1]]
        points = " ".join(f"{width * (s - 1) / across:.1f},{height * (1 - (v - low) / down):.1f}" for s, v in some)
        lines.append({"key": f"{name} {figure(curve[-1][1])}", "points": points, "colour": colour})
    return render("sparklines.html", lines=lines, width=width, height=height)

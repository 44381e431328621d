"""What a Log, a matrix and a model look like in a notebook. No view reads a file or runs a task."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec.ingest import Log
from daskrec.kernels.jit import Array
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.reporting.figures import charts_of, figure
from daskrec.reporting.markup import BLUE, COLOURS, Html, faint, grid, panel, shortened, tag

MOST_BLOCKS = 32  # in a block map; more are drawn in groups
MOST_POINTS = 200
LONGEST_TEXT = 200


def log_view(log: Log) -> Html:
    roles = log.cleaner.roles
    facts: dict[str, object] = {role: f"column {log.settings[role]!r}" for role in roles}
    first, *others = log.sources or ["a DataFrame"]
    facts |= {"source": f"{first} and {len(others):,} more" if others else first, "partitions": f"{log.npartitions:,}"}
    if options := {name: value for name, value in log.settings.items() if name not in roles}:
        facts["read with"] = _keywords(options)
    state = "lazy, with rows filtered or split off" if log.steps else "lazy"
    return _card("Log", f"of {log.kind}s; {state}", facts)


def matrix_view(matrix: Interactions) -> Html:
    (users, items), known = matrix.shape, matrix.facts
    facts: dict[str, object] = {
        "shape": f"{users:,} users × {items:,} items",
        "pairs": f"{matrix.nnz:,} ({100 * matrix.nnz / max(users * items, 1):.3g}% of the cells)",
        "values": f"{figure(known.lowest)} to {figure(known.highest)}, mean {figure(known.mean)}",
    }
    if known.has_time:
        facts["period"] = " to ".join(str(np.datetime64(t, "us"))[:10] for t in (known.first_time, known.last_time))
    if known.dropped:
        facts["rows dropped"] = ", ".join(f"{reason}: {count:,}" for reason, count in known.dropped.items())
    maps = [_block_map("user", matrix.by_user.divisions, matrix.user_counts)]
    if "by_item" in vars(matrix):  # a saved matrix makes this side when a model needs it
        maps.append(_block_map("item", matrix.by_item.divisions, matrix.item_counts))
    return _card("Interactions", f"of {known.kind}s", facts, *maps)


def model_view(model: Model) -> Html:
    name, settings = type(model).__name__, model.get_params()
    if not model.is_fitted:
        return _card(name, "not fitted", {"settings": _keywords(settings) or "none"})
    fitted = model.fitted
    (users, items), history = fitted.matrix.shape, fitted.parameters.history
    facts: dict[str, object] = {"settings": _keywords(fitted.settings) or "none"}
    if changed := {key: value for key, value in settings.items() if value != fitted.settings[key]}:
        facts["for the next fit"] = _keywords(changed)
    facts["trained on"] = f"{users:,} users, {items:,} items, {fitted.matrix.nnz:,} pairs"
    if charts := charts_of(history):
        facts["iterations"] = f"{len(history):,}"
    if summary := model.summary():
        facts["summary"] = tag("span", summary, style="white-space:pre-wrap;font:12px/1.5 monospace")
    return _card(name, "fitted", facts, *map(_sparklines, charts.values()))


def _keywords(settings: Mapping[str, Any]) -> str:
    return ", ".join(shortened(f"{name}={value!r}", LONGEST_TEXT) for name, value in settings.items())


def _card(title: str, state: str, facts: Mapping[str, object], *pictures: Html) -> Html:
    table = grid(([faint(name), value] for name, value in facts.items()), "max-content auto", align="baseline")
    text = tag("div", tag("b", title), " ", faint(state), table, style="max-width:54em;overflow-wrap:anywhere")
    return panel(text, *pictures, style="display:flex;flex-wrap:wrap;gap:8px 28px;align-items:flex-start")


def _block_map(side: str, bounds: Array, counts: Array) -> Html:
    """The matrix with users down and items across, cut as it is stored. Darker matrix_blocks are denser."""
    width, height, matrix_blocks = 120, 90, len(bounds) - 1
    cuts = np.unique(bounds[np.linspace(0, matrix_blocks, min(matrix_blocks, MOST_BLOCKS) + 1).astype(int)]).tolist()
    blocks = [(start, stop, int(counts[start:stop].sum())) for start, stop in pairwise(cuts)]
    densest = max((pairs / (stop - start) for start, stop, pairs in blocks), default=0) or 1
    shapes = []
    for start, stop, pairs in blocks:
        offset, size = start / cuts[-1], (stop - start) / cuts[-1]
        box = (0, offset, 1, size) if side == "user" else (offset, 0, size, 1)
        place = {name: f"{share:.2%}" for name, share in zip(("x", "y", "width", "height"), box, strict=True)}
        hint = tag("title", f"{side}s {start:,} to {stop - 1:,}: {pairs:,} pairs")
        shade = f"{0.1 + 0.45 * pairs / (stop - start) / densest:.2f}"
        shapes.append(tag("rect", hint, **place, fill=BLUE, fill_opacity=shade, stroke=BLUE))
    caption = faint(f"{matrix_blocks:,} {'block' if matrix_blocks == 1 else 'matrix_blocks'} by {side}")
    return tag("div", caption, tag("svg", *shapes, width=width, height=height, style="display:block;overflow:visible"))


def _sparklines(curves: Mapping[str, list[tuple[int, float]]]) -> Html:
    width, height = 150, 56
    steps, values = zip(*(point for curve in curves.values() for point in curve), strict=True)
    across, low = max(max(steps) - 1, 1), min(values)
    down = (max(values) - low) or 1
    keys, lines = [], []
    for index, (name, curve) in enumerate(curves.items()):
        colour, some = COLOURS[index % len(COLOURS)], [*curve[:: math.ceil(len(curve) / MOST_POINTS)], curve[-1]]
        points = " ".join(f"{width * (s - 1) / across:.1f},{height * (1 - (v - low) / down):.1f}" for s, v in some)
        keys.append(tag("div", f"{name} {figure(curve[-1][1])}", style=f"color:{colour}"))
        lines.append(tag("polyline", points=points, fill="none", stroke=colour, stroke_width=2, stroke_linecap="round"))
    style = "display:block;overflow:visible;margin:4px 0"
    return tag("div", *keys, tag("svg", *lines, width=width, height=height, style=style))

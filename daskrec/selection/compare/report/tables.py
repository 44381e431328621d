"""A comparison's tables as rows of text, for the terminal and the report alike."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from daskrec.reporting.figures import duration

if TYPE_CHECKING:
    from daskrec.selection.compare.result import Comparison, Task

BRIEF = "rmse", "mae", "ndcg", "recall", "coverage"
WIDTH = 110


def size(count: float) -> str:
    for scale, unit in (1e9, "GB"), (1e6, "MB"):
        if count >= scale:
            return f"{count / scale:.{1 if count < 10 * scale else 0}f} {unit}"
    return f"{max(count / 1e3, 1):.0f} kB"


def seconds(value: float) -> str:
    return duration(value, 2 if value < 10 else 1)


def table(comparison: Comparison, task: Task, brief: bool) -> list[list[str]]:
    """A header, and a row for each model. The deciding metric comes first, with its interval."""
    found = task.standings[0].evaluation
    others = [name for name in found if name != task.metric and (name in BRIEF or not brief)]
    rows = [["model", task.label(), "95% interval", *map(task.label, others), "fit", "evaluate", "peak RAM", "size"]]
    for standing in task.standings:
        entry, metrics = comparison.entries[standing.label], standing.evaluation
        figures = (
            "" if name not in metrics else format(metrics[name], ".1%" if name == "coverage" else ".4f")
            for name in others
        )
        interval = "{:.4f}-{:.4f}".format(*metrics.intervals[task.metric])
        costs = seconds(entry.fit_seconds), seconds(standing.seconds), size(entry.peak_bytes), size(entry.model_bytes)
        rows.append([standing.label, f"{metrics[task.metric]:.4f}", interval, *figures, *costs])
    return rows


def as_text(comparison: Comparison) -> str:
    lines = comparison.notes()
    for task in comparison.tasks.values():
        rows = table(comparison, task, brief=True)
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines += ["", f"{task.title} ({task.scope()})"]
        lines += ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows]
        lines += textwrap.wrap(task.verdict(), WIDTH, break_on_hyphens=False)
    if comparison.failed:
        lines += ["", *(f"Left out {label}: {why}" for label, why in comparison.failed.items())]
    return "\n".join(lines)

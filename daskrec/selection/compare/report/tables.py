"""A comparison's tables as rows of text, for the terminal and the report alike."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from daskrec.reporting.figures import duration

if TYPE_CHECKING:
    from daskrec.selection.compare.backtest_result import Backtest
    from daskrec.selection.compare.result import Comparison, Standing, Task

BRIEF = "rmse", "mae", "ndcg", "recall", "novelty", "coverage", "top20_share"  # the metrics that a terminal shows
FORMATS = {"coverage": ".1%", "top20_share": ".1%", "novelty": ".2f"}
INTERVAL = "{:.4f} to {:.4f}"
WIDTH = 110

Table = list[list[str]]  # a header, and then a row for each model


def size(count: float) -> str:
    for scale, unit in (1e9, "GB"), (1e6, "MB"):
        if count >= scale:
            return f"{count / scale:.{1 if count < 10 * scale else 0}f} {unit}"
    return f"{max(count / 1e3, 1):.0f} kB"


def seconds(value: float) -> str:
    return duration(value, 2 if value < 10 else 1)


def quality(task: Task, brief: bool) -> Table:
    """Each model's metrics. The deciding one comes first, with its interval and its paired gap to the leader."""
    measured = dict.fromkeys(name for standing in task.standings for name in standing.evaluation)
    others = [name for name in measured if name != task.metric and (name in BRIEF or not brief)]
    rows = [["model", task.label(), "95% interval", "behind the leader", *map(task.label, others)]]
    for standing in task.standings:
        metrics = standing.evaluation
        figures = [format(metrics[name], FORMATS.get(name, ".4f")) if name in metrics else "" for name in others]
        interval = INTERVAL.format(*metrics.intervals[task.metric])
        gap = "" if standing is task.standings[0] else INTERVAL.format(*standing.behind)
        rows.append([standing.label, f"{metrics[task.metric]:.4f}", interval, gap, *figures])
    return rows


def costs(comparison: Comparison, task: Task) -> Table:
    """Each model's time and memory. Lists that were made elsewhere have only the time taken to evaluate them."""
    rows = [["model", "fit", "evaluate", "peak RAM", "size"]]
    for standing in task.standings:
        entry = comparison.entries[standing.label]
        cells = seconds(entry.fit_seconds), seconds(standing.seconds), size(entry.peak_bytes), size(entry.model_bytes)
        if entry.model is None:
            cells = "", seconds(standing.seconds), "", ""
        rows.append([standing.label, *cells])
    return rows


def joined(left: Table, right: Table) -> Table:
    """Two tables of the same models, side by side."""
    return [first + second[1:] for first, second in zip(left, right, strict=True)]


def periods(backtest: Backtest) -> Table:
    """Each model's deciding metric in each period."""
    rows = [[backtest.task.label(), *(period.first_day for period in backtest.periods)]]
    for overall in backtest.task.standings:
        cells = [_marked(period.standing(overall.label), period.task) for period in backtest.periods]
        rows.append([overall.label, *cells])
    return rows


def _marked(standing: Standing, task: Task) -> str:
    mark = "* " if standing is task.standings[0] else "~ " if standing.tied else ""
    return f"{mark}{standing.evaluation[task.metric]:.4f}"


def as_text(comparison: Comparison, backtest: Backtest | None = None) -> str:
    lines = [line for note in (backtest or comparison).notes() for line in _wrapped(note)]
    if backtest:
        lines += ["", *_aligned(periods(backtest)), "* leads the period, and ~ is too close to call with the leader."]
    for task in comparison.tasks.values():
        lines += ["", f"{task.title} ({(backtest or task).scope()})"]
        lines += _aligned(joined(quality(task, brief=True), costs(comparison, task)))
        lines += _wrapped((backtest or task).verdict())
        for standing in task.standings:
            if notes := standing.evaluation.list_notes():
                lines += _wrapped(f"{standing.label}: {' '.join(notes)}")
    if comparison.failed:
        lines += ["", *(f"Left out {label}: {why}" for label, why in comparison.failed.items())]
    return "\n".join(lines)


def _aligned(rows: Table) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for label, *cells in rows]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, break_on_hyphens=False)

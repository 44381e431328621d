"""A comparison's tables as rows of text, for the terminal and the report alike."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from daskrec.reporting.figures import duration

if TYPE_CHECKING:
    from daskrec.selection.compare.backtest_result import Backtest
    from daskrec.selection.compare.result import Comparison, Standing, Task

BRIEF = "rmse", "mae", "ndcg", "recall", "novelty", "coverage", "top20_share"
FORMATS = {"coverage": ".1%", "top20_share": ".1%", "novelty": ".2f"}
WIDTH = 110


def size(count: float) -> str:
    for scale, unit in (1e9, "GB"), (1e6, "MB"):
        if count >= scale:
            return f"{count / scale:.{1 if count < 10 * scale else 0}f} {unit}"
    return f"{max(count / 1e3, 1):.0f} kB"


def seconds(value: float) -> str:
    return duration(value, 2 if value < 10 else 1)


def table(comparison: Comparison, task: Task, brief: bool) -> list[list[str]]:
    """A header, and a row for each model. The deciding metric comes first, with its interval and its paired gap."""
    measured = dict.fromkeys(name for standing in task.standings for name in standing.evaluation)
    others = [name for name in measured if name != task.metric and (name in BRIEF or not brief)]
    header = ["model", task.label(), "95% interval", "behind the leader", *map(task.label, others)]
    rows = [[*header, "fit", "evaluate", "peak RAM", "size"]]
    for standing in task.standings:
        entry, metrics = comparison.entries[standing.label], standing.evaluation
        figures = [format(metrics[name], FORMATS.get(name, ".4f")) if name in metrics else "" for name in others]
        interval = "{:.4f}-{:.4f}".format(*metrics.intervals[task.metric])
        gap = "" if standing is task.standings[0] else "{:.4f} to {:.4f}".format(*standing.behind)
        costs = seconds(entry.fit_seconds), seconds(standing.seconds), size(entry.peak_bytes), size(entry.model_bytes)
        if entry.model is None:
            costs = "", seconds(standing.seconds), "", ""
        rows.append([standing.label, f"{metrics[task.metric]:.4f}", interval, gap, *figures, *costs])
    return rows


def periods(backtest: Backtest) -> list[list[str]]:
    """A header, and for each model its deciding metric in each period."""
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
        lines += ["", f"{task.title} ({(backtest or task).scope()})", *_aligned(table(comparison, task, brief=True))]
        lines += _wrapped((backtest or task).verdict())
        for standing in task.standings:
            if notes := standing.evaluation.list_notes():
                lines += _wrapped(f"{standing.label}: {' '.join(notes)}")
    if comparison.failed:
        lines += ["", *(f"Left out {label}: {why}" for label, why in comparison.failed.items())]
    return "\n".join(lines)


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for label, *cells in rows]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, break_on_hyphens=False)

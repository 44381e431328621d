"""A comparison or a backtest as one HTML page, which has no script and fetches nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from daskrec._version import __version__
from daskrec.evaluation.result import ERRORS
from daskrec.reporting.figures import charts_of
from daskrec.reporting.templating import render
from daskrec.selection.compare.report import charts, tables, words
from daskrec.selection.experiment import RATINGS

if TYPE_CHECKING:
    from daskrec.selection.compare.backtest_result import Backtest
    from daskrec.selection.compare.result import Comparison, Entry, Standing, Task

LISTS_SHOWN = 2  # of the best models, beside the best baseline


class TaskSection(NamedTuple):
    """What the page shows of one task. kinds: how each standing is coloured. listed: whose example lists are shown."""

    task: Task
    scope: str
    about: str
    verdict: str
    kinds: list[str]
    axis: charts.Axis
    table: list[list[str]]
    listed: list[str]


def page(comparison: Comparison, backtest: Backtest | None = None) -> str:
    measures = {
        name: task.label(name)
        for task in comparison.tasks.values()
        for one in task.standings
        for name in one.evaluation
    }
    return str(
        render(
            "report/page.html",
            **_common(comparison, backtest, brief=False),
            title="Backtest" if backtest else "Model comparison",
            trend=backtest and charts.Trend.of(backtest),
            descriptions={label: _description(entry) for label, entry in comparison.entries.items()},
            curves=_curves(comparison),
            meanings={label: words.METRICS[name] for name, label in measures.items()} | words.TERMS,
            errors=ERRORS,
            version=__version__,
        )
    )


def summary(comparison: Comparison, backtest: Backtest | None = None) -> str:
    """The tables alone, in a notebook's own style."""
    return str(render("report/summary.html", **_common(comparison, backtest, brief=True)))


def _common(comparison: Comparison, backtest: Backtest | None, brief: bool) -> dict[str, Any]:
    return {
        "comparison": comparison,
        "notes": (backtest or comparison).notes(),
        "sections": [_section(comparison, task, backtest, brief) for task in comparison.tasks.values()],
        "periods": backtest and tables.periods(backtest),
    }


def _section(comparison: Comparison, task: Task, backtest: Backtest | None, brief: bool) -> TaskSection:
    ends = [
        end for one in task.standings for end in (one.evaluation[task.metric], *one.evaluation.intervals[task.metric])
    ]
    liked = comparison.data["kind"] == "rating" and task.name != RATINGS
    return TaskSection(
        task,
        (backtest or task).scope(),
        words.LIKED if liked else words.TASKS[task.name],
        (backtest or task).verdict(),
        [_kind(comparison, task, standing) for standing in task.standings],
        charts.Axis(ends if task.metric in ERRORS else [0.0, *ends], 0, 100, count=4),
        tables.table(comparison, task, brief),
        _listed(comparison, task),
    )


def _kind(comparison: Comparison, task: Task, standing: Standing) -> str:
    if standing is task.standings[0]:
        return "best"
    if standing.tied:
        return "tied"
    return "baseline" if comparison.entries[standing.label].baseline else "model"


def _listed(comparison: Comparison, task: Task) -> list[str]:
    """The best two, and the best lists that were made elsewhere, or else the best baseline's, or else one more."""
    if task.name == RATINGS:
        return []
    labels = [standing.label for standing in task.standings]
    external = [label for label in labels if comparison.entries[label].model is None]
    others = [*external[:1], *([task.baseline.label] if task.baseline else []), *labels]
    return list(dict.fromkeys([*labels[:LISTS_SHOWN], *others]))[: LISTS_SHOWN + 1]


def _description(entry: Entry) -> tuple[str, str]:
    """An entrant in plain words, and the call that makes it."""
    if entry.model is None:
        return words.EXTERNAL, ""
    settings = ", ".join(f"{name}={value!r}" for name, value in entry.model.get_params().items() if value is not None)
    description = words.MODELS.get(entry.model.name, words.OWN_MODEL)
    if entry.model.name == "popular" and (days := entry.model.get_params()["days"]):
        description = words.RECENT.format(days)
    return description, f"{type(entry.model).__name__}({settings})"


def _curves(comparison: Comparison) -> list[charts.Curves]:
    return [
        # The only validation data that a model is handed here is the test data.
        charts.Curves.of(label, measure, {name.replace("validation", "test"): line for name, line in lines.items()})
        for label, entry in comparison.entries.items()
        for measure, lines in charts_of(entry.history).items()
    ]

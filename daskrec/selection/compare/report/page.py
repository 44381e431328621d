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

LISTS_SHOWN = 2  # how many of the best models have their example lists shown, beside a baseline's


class TaskSection(NamedTuple):
    """What the page shows of one task."""

    task: Task
    scope: str
    about: str
    verdict: str
    hits: str  # the result as a share of the users, which needs no knowledge of the metric
    metric_meaning: str
    kinds: list[str]  # for each standing, the class that gives its colour
    overlaps: bool  # whether a model that is clearly behind has an interval that overlaps the leader's
    axis: charts.Axis
    quality: tables.Table
    costs: tables.Table
    listed: list[str]  # the labels of the models whose example lists are shown


def page(comparison: Comparison, backtest: Backtest | None = None) -> str:
    kind = comparison.data["kind"]
    return str(
        render(
            "report/page.html",
            **_common(comparison, backtest, brief=False),
            title="Backtest" if backtest else "Model comparison",
            trend=backtest and charts.Trend.of(backtest),
            descriptions={label: _description(entry, kind) for label, entry in comparison.entries.items()},
            calls={label: _call(entry) for label, entry in comparison.entries.items()},
            curves=_curves(comparison),
            glossary=_glossary(comparison),
            word=words.VOCABULARY[kind],
            errors=ERRORS,
            version=__version__,
        )
    )


def summary(comparison: Comparison, backtest: Backtest | None = None) -> str:
    """The tables alone, in a notebook's own style."""
    return str(render("report/summary.html", **_common(comparison, backtest, brief=True), joined=tables.joined))


def _common(comparison: Comparison, backtest: Backtest | None, brief: bool) -> dict[str, Any]:
    return {
        "comparison": comparison,
        "notes": (backtest or comparison).notes(),
        "sections": [_section(comparison, task, backtest, brief) for task in comparison.tasks.values()],
        "periods": backtest and tables.periods(backtest),
    }


def _section(comparison: Comparison, task: Task, backtest: Backtest | None, brief: bool) -> TaskSection:
    kind = comparison.data["kind"]
    intervals = [standing.evaluation.intervals[task.metric] for standing in task.standings]
    drawn = [standing.evaluation[task.metric] for standing in task.standings]
    drawn += [end for interval in intervals for end in interval]
    if task.metric not in ERRORS:
        drawn.append(0.0)
    best_low, best_high = intervals[0]
    behind = [interval for interval, standing in zip(intervals, task.standings, strict=True) if not standing.tied]
    return TaskSection(
        task=task,
        scope=(backtest or task).scope(),
        about=words.in_words_of(kind, words.TASKS[task.name]),
        verdict=(backtest or task).verdict(),
        hits=_hits(task, kind),
        metric_meaning=words.in_words_of(kind, words.METRICS[task.metric]),
        kinds=[_kind(comparison, task, standing) for standing in task.standings],
        overlaps=any(low <= best_high and best_low <= high for low, high in behind),
        axis=charts.Axis(drawn, 0, 100, count=4),
        quality=tables.quality(task, brief),
        costs=tables.costs(comparison, task),
        listed=_listed(comparison, task),
    )


def _hits(task: Task, kind: str) -> str:
    best = task.standings[0]
    if "hit_rate" not in best.evaluation:
        return ""
    sentence = words.in_words_of(kind, words.HITS, share=best.evaluation["hit_rate"], label=best.label)
    if task.baseline is None or task.baseline is best:
        return f"{sentence}."
    return f"{sentence}, against {task.baseline.evaluation['hit_rate']:.0%} from {task.baseline.label}."


def _kind(comparison: Comparison, task: Task, standing: Standing) -> str:
    if standing is task.standings[0]:
        return "best"
    if standing.tied:
        return "tied"
    return "baseline" if comparison.entries[standing.label].baseline else "model"


def _listed(comparison: Comparison, task: Task) -> list[str]:
    """The best two models and a third: the best lists from elsewhere, else the best baseline, else the next model."""
    if task.name == RATINGS:
        return []
    labels = [standing.label for standing in task.standings]
    external = [label for label in labels if comparison.entries[label].model is None]
    others = [*external[:1], *([task.baseline.label] if task.baseline else []), *labels]
    return list(dict.fromkeys([*labels[:LISTS_SHOWN], *others]))[: LISTS_SHOWN + 1]


def _description(entry: Entry, kind: str) -> str:
    if entry.model is None:
        return words.in_words_of(kind, words.EXTERNAL)
    if entry.model.name == "popular" and (days := entry.model.get_params()["days"]):
        return words.in_words_of(kind, words.RECENT, days=days)
    return words.in_words_of(kind, words.MODELS.get(entry.model.name, words.OWN_MODEL))


def _call(entry: Entry) -> str:
    """The Python that makes the entry's model. Lists that were made elsewhere have none."""
    if entry.model is None:
        return ""
    settings = ", ".join(f"{name}={value!r}" for name, value in entry.model.get_params().items() if value is not None)
    return f"{type(entry.model).__name__}({settings})"


def _glossary(comparison: Comparison) -> dict[str, str]:
    """The meaning of each metric and term that this report uses."""
    metrics: dict[str, str] = {}
    terms: dict[str, str] = {}
    for task in comparison.tasks.values():
        metrics |= {task.label(name): words.METRICS[name] for one in task.standings for name in one.evaluation}
        if task.name != RATINGS:
            n = task.standings[0].evaluation.settings["n"]
            terms |= {term.format(n=n): meaning for term, meaning in words.LIST_TERMS.items()}
    kind = comparison.data["kind"]
    return {term: words.in_words_of(kind, meaning) for term, meaning in (metrics | terms | words.TERMS).items()}


def _curves(comparison: Comparison) -> list[charts.Curves]:
    return [
        # The only validation data that a model is handed here is the test data.
        charts.Curves.of(label, measure, {name.replace("validation", "test"): line for name, line in lines.items()})
        for label, entry in comparison.entries.items()
        for measure, lines in charts_of(entry.history).items()
    ]

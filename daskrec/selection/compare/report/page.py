"""A comparison as one HTML page. It has no script and fetches nothing, and all of the users' text in it is escaped."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from daskrec._version import __version__
from daskrec.evaluation.result import ERRORS
from daskrec.reporting.figures import charts_of
from daskrec.reporting.markup import Html, panel, tag
from daskrec.selection.compare.examples import Example
from daskrec.selection.compare.report import charts
from daskrec.selection.compare.report.tables import table
from daskrec.selection.experiment import RATINGS

if TYPE_CHECKING:
    from daskrec.selection.compare.result import Comparison, Standing, Task

LISTS_SHOWN = 2  # of the best models, beside the best baseline
MEANINGS = {
    "95% interval": "Where the figure would likely fall with other users like these.",
    "Too close to call": "User by user, the gap to the leader has a 95% interval that includes 0.",
    "RMSE, MAE": "The root mean square and the mean size of the error of a predicted rating. Lower is better.",
    "NDCG": "Hits in a list, counting more the higher they stand. A perfect list scores 1.",
    "Precision, recall": "The share of a list that is hits, and the share of a user's relevant items that it finds.",
    "Hit rate": "The share of users with at least one hit.",
    "MAP, MRR": "The mean precision at each hit, and 1 over the rank of the first.",
    "AUC": "The chance that a relevant item outscores another. Guessing gives 0.5.",
    "Coverage": "The share of all items that are in somebody's list.",
    "Peak RAM, size": "The memory of the whole job while the model trained, and the size of what it learnt.",
}


def _quiet(text: str) -> Html:
    return tag("p", text, class_="quiet")


def _box(kind: str, *children: object) -> Html:
    return tag("div", *children, class_=kind)


def page(comparison: Comparison) -> str:
    policy = {"http-equiv": "Content-Security-Policy", "content": "default-src 'none'; style-src 'unsafe-inline'"}
    head = (
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html(tag("meta", **policy).removesuffix("</meta>")),
        tag("title", "Model comparison"),
        tag("style", Html((files("daskrec.selection.compare.report") / "report.css").read_text("utf-8"))),
    )
    body = [tag("h1", "Model comparison"), _quiet(" ".join(comparison.notes()))]
    body += (_task(comparison, task) for task in comparison.tasks.values())
    if comparison.failed:
        reasons = (tag("li", tag("b", label), f": {why}") for label, why in comparison.failed.items())
        body.append(tag("section", tag("h2", "Left out"), tag("ul", *reasons)))
    body += _examples(comparison), _learning(comparison), _settings(comparison), _meanings(comparison)
    body.append(_quiet(f"Made by daskrec {__version__}."))
    return "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", tag("main", *body)), lang="en")


def summary(comparison: Comparison) -> Html:
    """The tables alone, in a notebook's own style."""
    parts = [tag("p", " ".join(comparison.notes()))]
    for task in comparison.tasks.values():
        parts += tag("b", f"{task.title} ({task.scope()})"), _table(comparison, task, True), tag("p", task.verdict())
    return panel(*parts, *(tag("p", f"Left out {label}: {why}") for label, why in comparison.failed.items()))


def _kind(comparison: Comparison, task: Task, standing: Standing) -> str:
    if standing is task.standings[0]:
        return "best"
    return "baseline" if comparison.entries[standing.label].baseline else "model"


def _table(comparison: Comparison, task: Task, brief: bool) -> Html:
    header, *rows = table(comparison, task, brief)
    lines = []
    for standing, (label, *figures) in zip(task.standings, rows, strict=True):
        cells = tag("th", label, scope="row"), *(tag("td", figure) for figure in figures)
        lines.append(tag("tr", *cells, class_=_kind(comparison, task, standing)))
    return tag("table", tag("thead", tag("tr", *(tag("th", cell) for cell in header))), tag("tbody", *lines))


def _task(comparison: Comparison, task: Task) -> Html:
    marks = []
    for one in task.standings:
        found = one.evaluation
        figures = found[task.metric], *found.intervals[task.metric], found.get("coverage")
        marks.append(charts.Mark(one.label, _kind(comparison, task, one), *figures))
    better = "lower" if task.metric in ERRORS else "higher"
    chart = charts.intervals(marks, f"{task.label()} ({better} is better)", better == "higher", task.label("coverage"))
    heading = tag("h2", task.title, " ", tag("span", task.scope(), class_="quiet"))
    wide = _box("scroll chart", chart), _box("scroll", _table(comparison, task, False))
    return tag("section", heading, tag("p", task.verdict()), *wide)


def _examples(comparison: Comparison) -> Html:
    if not comparison.examples:
        return Html()
    about = "They were drawn by lot, not picked. A tick marks a listed item that is relevant in the user's test data."
    cards = (_example(comparison, example) for example in comparison.examples)
    return tag("section", tag("h2", "Some users' lists"), _quiet(about), *cards)


def _example(comparison: Comparison, example: Example) -> Html:
    ratings = comparison.data["kind"] == "rating"
    before, after, sign = ("Rated", "Liked", "★") if ratings else ("Bought", "Bought", "×")
    values = [f"{sign} {item['value']:g}" for item in example.history]
    again = ["again" if item["repeat"] else "" for item in example.held_out]
    history = _items(f"{before} before", example.history, example.history_size, values)
    truth = _items(f"{after} in the test", example.held_out, example.held_out_size, again)
    known = tag("div", tag("p", "The user's own data", class_="caption"), _box("lists facts", history, truth))
    tasks = [task for task in comparison.tasks.values() if task.name != RATINGS]
    listed = (_lists(task, example, opened=task is tasks[0]) for task in tasks)
    return tag("article", tag("h3", "User ", tag("bdi", example.user)), _box("sides", known, tag("div", *listed)))


def _lists(task: Task, example: Example, opened: bool) -> Html:
    """The best models' lists, and the best baseline's or else one more."""
    others = [one for one in task.standings if one is not task.baseline]
    columns = []
    for one in [*others[:LISTS_SHOWN], task.baseline] if task.baseline else others[: LISTS_SHOWN + 1]:
        items = example.lists[task.name][one.label]
        columns.append(_items(one.label, items, len(items), ["✓" if item["hit"] else "" for item in items]))
    return tag("details", tag("summary", task.title), _box("lists", *columns), **({"open": ""} if opened else {}))


def _items(title: str, items: list[dict[str, Any]], total: int, remarks: Iterable[str]) -> Html:
    lines = []
    for item, remark in zip(items, remarks, strict=True):
        tip = item["item"] if item["name"] is None else f"{item['item']}: {item['name']}"
        name = tag("bdi", item["item"] if item["name"] is None else item["name"], title=tip)
        lines.append(tag("li", name, tag("span", remark), class_="hit" if item.get("hit") else ""))
    more = f"and {total - len(items):,} more" if total > len(items) else "" if items else "nothing"
    return tag("div", tag("h4", title, title=title), tag("ol", *lines), _quiet(more))


def _learning(comparison: Comparison) -> Html:
    figures = []
    for label, entry in comparison.entries.items():
        for measure, lines in charts_of(entry.history).items():
            # The only validation data that a model is handed here is the test data.
            names = (name.replace("validation", "test") for name in lines)
            keys = (tag("span", name, class_=f"series-{index % 3}") for index, name in enumerate(names))
            figures.append(tag("figure", tag("figcaption", tag("b", label), *keys), charts.curves(lines, measure)))
    if not figures:
        return Html()
    about = "Each model has a loss of its own, so compare the shapes: a curve that still falls wants more iterations."
    return tag("section", tag("h2", "Learning curves"), _quiet(about), _box("curves", *figures))


def _settings(comparison: Comparison) -> Html:
    terms: list[Html] = []
    for label, entry in comparison.entries.items():
        given = entry.model.get_params().items()
        settings = ", ".join(f"{name}={value!r}" for name, value in given if value is not None)
        said = [tag("pre", entry.summary)] if entry.summary else []
        terms += tag("dt", label), tag("dd", tag("code", f"{type(entry.model).__name__}({settings})"), *said)
    return tag("section", tag("h2", "Settings"), tag("dl", *terms))


def _meanings(comparison: Comparison) -> Html:
    wanted = {term: text for term, text in MEANINGS.items() if "RMSE" not in term or RATINGS in comparison.tasks}
    terms = (part for term, text in wanted.items() for part in (tag("dt", term), tag("dd", text)))
    return tag("section", tag("h2", "What the figures mean"), tag("dl", *terms))

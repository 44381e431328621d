"""What Auto chose and how it scored, in plain text."""

import textwrap
from typing import Any

import numpy as np

from daskrec.auto.parameters import AutoParameters, BlendParameters, RatingParameters
from daskrec.auto.report import ANY, NEW, RMSE, Figure, Report
from daskrec.kernels.events import DAY
from daskrec.models.fitted import Fitted
from daskrec.models.item_to_item.knn import ItemKNN

WIDTH = 79
HEADINGS = {NEW: "new products", ANY: "with repeats", RMSE: "RMSE"}
LABELS = {
    "auto": "Auto",
    "popular": "Bestsellers of all time",
    "buy-again": "Buy it again",
    "mean": "The mean rating",
    "implicit-als": "Factors alone",
    "explicit-als": "Factors alone",
    "item-knn": "Neighbours alone",
    "hybrid": "Features alone",
    "slim": "SLIM alone",
    "ease": "EASE alone",
    "rp3beta": "RP3beta alone",
    "next-item": "Next item alone",
}


def summary(fitted: Fitted[Any]) -> str:
    parameters: AutoParameters = fitted.parameters
    report = parameters.report
    shares = sorted(parameters.shares.items(), key=lambda share: -share[1])
    blend = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005)
    sentences = [_validated(report), f"Settings: {_settings(parameters)}."]
    if blend:
        sentences.append(f"Blend: {blend}.")
    if report.skipped:
        sentences.append(f"Skipped, as they earned no weight: {', '.join(report.skipped)}.")
    if report.bots:
        users = "1 user has" if report.bots == 1 else f"{report.bots:,} users have"
        sentences.append(f"{users} far more items than the rest, as bots do. Auto trains only on their favourites.")
    for kind, name in report.kept.items():
        label = _label(parameters, name)
        sentences.append(f"“{label}” clearly beat the blend ({HEADINGS[kind]}), so Auto gives those lists.")
    if fitted.matrix.nnz != parameters.validated_pairs:
        pairs = parameters.validated_pairs
        sentences.append(f"This is from before the latest update, when the log had {pairs:,} pairs.")
    lines = [textwrap.fill(sentence, WIDTH, break_on_hyphens=False) for sentence in sentences]
    return "\n".join(lines + (["", *_table(parameters)] if report.scores else []))


def _duration(microseconds: float) -> str:
    units = ("day", DAY), ("hour", DAY / 24), ("minute", DAY / 1440), ("second", 1e6)
    unit, size = next((pair for pair in units if microseconds >= pair[1]), units[-1])
    count = max(round(microseconds / size), 1)
    return f"{count:,} {unit}{'s' * (count != 1)}"


def _validated(report: Report) -> str:
    if not report.folds:
        return "The log is too small to validate on, so Auto kept its starting settings."
    if not report.periods:
        return f"Auto validated on {report.folds} random hold-outs, then used all rows."
    start, end = report.periods[0]
    first = np.datetime64(start, "us").astype("datetime64[D]")
    return f"Auto validated on {report.folds} periods of {_duration(end - start)} from {first}, then used all rows."


def _settings(parameters: AutoParameters) -> str:
    chosen = []
    if parameters.factors is not None:
        als = parameters.factors.settings
        chosen += [f"{als['factors']} factors", f"regularization {als['regularization']:.3g}"]
    if isinstance(parameters, BlendParameters):
        recipe = parameters.recipe
        chosen += [
            f"alpha {als['alpha']:.3g}",
            f"{recipe.neighbours} neighbours",
            f"purchases counted by {'days' if recipe.reading.signal == 'occasions' else 'amount'}",
        ]
        if recipe.reading.half_life:
            chosen.append(f"half-life {_duration(recipe.reading.half_life * DAY)}")
    elif isinstance(parameters, RatingParameters) and parameters.neighbours is not None:
        chosen.append(f"{parameters.neighbours.settings['neighbours'] or ItemKNN.usual[True].neighbours} neighbours")
    return ", ".join(chosen or ["as given"])


def _label(parameters: AutoParameters, model: str) -> str:
    if model == "recent" and isinstance(parameters, BlendParameters):
        return f"Bestsellers, last {_duration(parameters.clock.recent * parameters.clock.tick)}"
    return LABELS.get(model, f"{model} alone")


def _cells(figure: Figure | None, with_coverage: bool) -> str:
    value = "-" if figure is None else f"{figure.value:.3f} ± {figure.high - figure.value:.3f}"
    coverage = "-" if figure is None or figure.coverage is None else f"{figure.coverage:.1%}"
    return _aligned(value, coverage if with_coverage else None)


def _aligned(value: str, coverage: str | None) -> str:
    return f"{value:>16}" + ("" if coverage is None else f"{coverage:>10}")


def _table(parameters: AutoParameters) -> list[str]:
    scores = parameters.report.scores
    users = {figure.measure: figure.users for figure in scores}
    figures = {(figure.model, figure.measure): figure for figure in scores}
    covered = any(figure.coverage is not None for figure in scores)
    title = "Lower is better" if RMSE in users else "NDCG@10, higher is better"
    rows = [(title, [_aligned(HEADINGS[measure], "coverage" if covered else None) for measure in users])]
    for model in dict.fromkeys(figure.model for figure in scores):
        rows.append((_label(parameters, model), [_cells(figures.get((model, key)), covered) for key in users]))
    rows.append(("Users evaluated", [_aligned(f"{count:,}", "" if covered else None) for count in users.values()]))
    return [f"{label:<27}{''.join(cells)}".rstrip() for label, cells in rows]

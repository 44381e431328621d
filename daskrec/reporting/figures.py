"""The figures of a job as curves and as text."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

ABBREVIATIONS = "rmse", "mae", "ndcg", "auc"


def curves(figures: Mapping[str, Any]) -> dict[str, float]:
    """The finite figures of an iteration that say how well a model fits, such as its loss."""
    wanted = (name for name in figures if name not in ("iteration", "epoch", "seconds", "change"))
    numbers = {name: float(figures[name]) for name in wanted if hasattr(figures[name], "__float__")}
    return {name: value for name, value in numbers.items() if math.isfinite(value)}


def chart_of(name: str) -> str:
    """The chart on which a figure is drawn. The training and validation curves of one measure share a chart."""
    return label(name.removeprefix("train_").removeprefix("validation_"))


def charts_of(history: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, list[tuple[int, float]]]]:
    """The points of a model's history, by chart and by curve."""
    charts: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for step, row in enumerate(history, 1):
        for name, value in curves(row).items():
            charts.setdefault(chart_of(name), {}).setdefault(label(name), []).append((step, value))
    return charts


def label(name: str) -> str:
    """A figure's name for display, such as "train RMSE" for train_rmse."""
    return " ".join(word.upper() if word.split("@")[0] in ABBREVIATIONS else word for word in name.split("_"))


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.5g}"


def compact(count: float) -> str:
    """A count in a few characters, such as "10.4M"."""
    for size, unit in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if count >= size:
            return f"{count / size:.1f}{unit}"
    return f"{count:.0f}"


def duration(seconds: float, decimals: int = 1) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{seconds:.{decimals}f} s"


def roughly(seconds: float) -> str:
    """An estimated duration, rounded more coarsely the longer it is."""
    if seconds < 57.5:
        step = 1 if seconds < 20 else 5
        return f"about {max(step * round(seconds / step), 1)} s"
    if seconds < 285:
        return f"about {round(seconds / 30) / 2:g} min"
    minutes = round(seconds / 60)
    return f"about {minutes} min" if minutes < 60 else f"about {duration(600 * round(seconds / 600))}"

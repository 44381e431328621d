"""The settings that `tune` searches, and over what ranges."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from daskrec.errors import SettingError
from daskrec.matrix import Interactions
from daskrec.matrix.pivoting import check_weighting
from daskrec.models.base import Model
from daskrec.models.hybrid import Hybrid
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.settings import SCALES
from daskrec.selection.models import changed_settings

WEIGHTING = {"pivot_signal": "signal", "pivot_half_life": "half_life"}  # options of `pivot`, by their names in a space
HALF_LIVES = [None, 14, 30, 60, 120, 240, 480]  # days


def usual_space(model: Model, matrix: Interactions, errors: bool) -> dict[str, Any]:
    """The settings to search by default, each with a range as a pair or its choices as a list.

    errors: the aim is to predict ratings, and not to list items.
    """
    facts = matrix.facts
    spread = max(facts.deviation, 1e-3)
    amounts = facts.kind == "amount"
    timed = facts.has_dates
    scale = {"scale": [name for name in SCALES if name != "linear"]} if amounts else {}
    weighting = {}
    if amounts and timed and facts.signal == "amount" and facts.half_life is None:
        weighting = {"pivot_signal": ["amount", "occasions"], "pivot_half_life": HALF_LIVES}
    days = {"days": (2.0, 365.0)} if timed else {}
    similarity = {} if errors else {"similarity": ["cosine", "bm25"], **scale, **weighting}
    neighbours = {"neighbours": (10, 500), "shrinkage": (10.0, 1000.0) if errors else (0.1, 300.0), **similarity}
    regression: dict[str, Any] = {"l2": (1.0, 1000.0), "relative_l2": (0.03, 3.0), "user_damping": (0.0, 1.0), **scale}
    regression["popularity_discount"] = (0.0, 0.4)
    walk = {"alpha": (0.0, 1.2), "beta": (0.0, 0.7), "neighbours": (30, 1000)}
    order = {"window": (2, 40), "fade": (0.4, 1.0), "backwards": (0.0, 1.0), "history_fade": (0.3, 1.0)}
    penalties = {"regularization": (0.005 * spread, 0.2 * spread), "damping": (0.5 * spread, 30 * spread)}
    descent = {"factors": [16, 32, 64, 128], "epochs": (5, 60), "learning_rate": (0.01, 0.3)}
    descent |= {"regularization": (1e-4, 0.3)}
    if isinstance(model, Hybrid) and model.loss == "warp":
        descent["max_sampled"] = (5, 100)
    spaces: dict[str, dict[str, Any]] = {
        "implicit-als": {"factors": [16, 32, 64, 128], **_around(model, matrix), **scale, **weighting},
        "explicit-als": {"factors": [14, 30, 62, 126], **penalties, "bias_penalty": (0.1 / spread, 2 / spread)},
        "nmf": {"factors": (4, 128), **scale, **weighting},
        "hybrid": descent,
        "fm": descent,
        "item-knn": neighbours,
        "rp3beta": {**walk, **scale},
        "next-item": {**walk, **order},
        "slim": {**regression, "l1": (0.001, 3.0)},
        "ease": regression,
        "user-knn": neighbours,
        "popular": days,
        "buy-again": {"half_life": (3.0, 730.0), **days} if timed else {},
    }
    kept = changed_settings(model)
    return {name: values for name, values in spaces.get(model.name, model.search_space).items() if name not in kept}


def _around(model: Model, matrix: Interactions) -> dict[str, tuple[float, float]]:
    """Implicit ALS derives alpha and regularization from the matrix, so the search stays near those values."""
    if not isinstance(model, ImplicitALS):
        return {}
    pairs = zip(("alpha", "regularization"), model.strengths(matrix), strict=True)
    return {name: (float(f"{value / 5:.2g}"), float(f"{value * 5:.2g}")) for name, value in pairs if value > 0}


def first_changes(space: Mapping[str, BaseDistribution]) -> list[dict[str, Any]]:
    """Changes that often help, to try alone before the search begins."""
    first = ("pivot_half_life", 60), ("factors", 128), ("similarity", "bm25")
    return [{name: value} for name, value in first if value in getattr(space.get(name), "choices", ())]


def nearest_point(space: Mapping[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A point of the space near these settings. Where it lacks a setting's value, the middle of the range."""
    point = {}
    for name, values in space.items():
        if isinstance(values, CategoricalDistribution):
            point[name] = settings[name] if settings.get(name, ...) in values.choices else values.choices[0]
        elif values.log:
            value = settings.get(name)
            centre = type(values.low)((values.low * values.high) ** 0.5)
            point[name] = value if value is not None and values.low <= value <= values.high else centre
    return point


def rounded(value: Any, distribution: Any) -> Any:
    """A value to three digits, so that a user can type the best settings again."""
    if not isinstance(value, float) or hasattr(distribution, "choices") or distribution.step:
        return value
    return min(max(float(f"{value:.3g}"), distribution.low), distribution.high)


def distributions(space: Mapping[str, Any], model: Model, kind: str, has_time: bool) -> dict[str, BaseDistribution]:
    """A space as Optuna takes it, with each end and choice checked. A range above 0 is searched on a log scale."""
    found = {}
    for name, given in space.items():
        if given is None:
            continue
        values = _ends_or_choices(name, given)
        for value in values:
            if name in WEIGHTING:
                check_weighting(kind, has_time, **{"signal": "amount", "half_life": None, WEIGHTING[name]: value})
            else:
                type(model)(**{str(name): value}).check_kind(kind)
        if isinstance(given, BaseDistribution):
            found[name] = given
        elif isinstance(given, tuple):
            low, high = values
            found[name] = (IntDistribution if _is_whole(model, name) else FloatDistribution)(low, high, log=low > 0)
        else:
            found[name] = CategoricalDistribution(values)
    return found


def _ends_or_choices(name: str, given: Any) -> list[Any]:
    if isinstance(given, CategoricalDistribution):
        return list(given.choices)
    if isinstance(given, FloatDistribution) and not given.low and not given.step:
        return [given.high]  # 0 itself is never drawn
    if isinstance(given, FloatDistribution | IntDistribution):
        return [given.low, given.high]
    listed = given if isinstance(given, list | range | tuple) else ()
    values = [value.item() if isinstance(value, np.generic) else value for value in listed]
    if values and (not isinstance(given, tuple) or _is_range(values)):
        return values
    raise SettingError(f"The space of {name} must be a range (low, high) or a list of choices, not {given!r}.")


def _is_range(ends: list[Any]) -> bool:
    return len(ends) == 2 and all(type(end) in (int, float) for end in ends) and -1e30 < ends[0] < ends[1] < 1e30


def _is_whole(model: Model, name: str) -> bool:
    limits = next((field.metadata.get("limits") for field in fields(model) if field.name == name), None)
    return limits is not None and limits.kind is int

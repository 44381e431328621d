"""Give names to the weights of a blend that was saved in format 1, where they are known by their places."""

from dataclasses import replace

import numpy as np

from daskrec.auto.features import CONSTANT, LOG_SCORE
from daskrec.models.item_to_item.tables import from_padded
from daskrec.models.parameters import NamedParameters

USER = ["user_length", "user_freshness"]
ITEM = [f"item_{name}" for name in "days weeks months year recent buyers repeats age idle season".split()]  # noqa: SIM905
PAIR = [
    f"pair_{name}"
    for name in "months amount count again days weeks year months_squared idle age overdue overdue_squared "  # noqa: SIM905
    "last_visits many_visits rate season".split()
]
REPEATS = [CONSTANT, *PAIR, "visit_count", "visit_months", "visit_idle", LOG_SCORE, *ITEM, *USER]
SIGNALS = {
    "factors": "history",
    "popularity": "sales",
    "neighbours": "steady",
    "baskets": "steady",
    "features": "place",
}
TABLES = "neighbours", "baskets"


def from_format_1(saved: NamedParameters) -> NamedParameters:
    """Parameters that are in today's form pass through unchanged."""
    report = {name: value for name, value in saved.facts["report"].items() if name != "tried"}
    saved = replace(saved, facts=saved.facts | {"report": report})
    return _named_weights(saved) if "mixture" in saved.arrays else saved


def _named_weights(old: NamedParameters) -> NamedParameters:
    """The array "mixture" has the log of the sharpness, and then for each part a constant and a weight for each
    feature of users and of items. The array "own" has the weights of `REPEATS`."""
    arrays = dict(old.arrays)
    items = dict(old.items)
    facts = dict(old.facts)
    names = [name for name in SIGNALS if name == "popularity" or name in facts["parts"]]
    log_sharpness, *mixture = arrays.pop("mixture").tolist()
    gates = {
        name: {"signals": {SIGNALS[name]: constant}, "features": dict(zip(USER + ITEM, weights, strict=True))}
        for name, (constant, *weights) in zip(names, np.reshape(mixture, (len(names), -1)).tolist(), strict=True)
    }
    repeats = dict(zip(REPEATS, arrays.pop("own").tolist(), strict=True))
    facts["weights"] = {"gates": gates, "repeats": repeats, "log_sharpness": log_sharpness}

    arrays["item-feature-values"] = np.ascontiguousarray(arrays.pop("traits").T)
    facts["item_feature_names"] = ITEM
    facts["typical_length"] = facts.pop("typical")
    recipe = facts["recipe"]
    facts["recipe"] = {
        "reading": {name: recipe[name] for name in ("signal", "half_life", "liked_from")},
        "alpha_factor": recipe["confidence"],
        "regularization_factor": recipe["penalty"],
    } | {name: recipe[name] for name in ("als", "hybrid", "neighbours")}

    for name in TABLES:
        if name in names:
            table = from_padded(items.pop(f"{name}-neighbours"), items.pop(f"{name}-similarities"))
            items[f"table-{name}"] = table  # type: ignore[assignment]
    facts["parts"] = {name: part for name, part in facts["parts"].items() if name not in TABLES}
    return NamedParameters(old.users, items, arrays, facts, old.history)

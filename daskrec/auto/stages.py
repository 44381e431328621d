"""The stages that Auto announces, and the plans from which displays estimate the time left.

A plan gives relative costs (see `engine.progress.Stage`). Here their unit is one iteration of ALS over the whole
matrix.
"""

from collections.abc import Iterable

from daskrec.auto.effort import Effort

VALIDATE = "validate"
PICK = "pick settings"
FINAL = "final fit"
USUAL = "usual settings"
REGULARIZATION = "try regularization"
MORE_FACTORS = "try more factors"
FEATURES = "train hybrid"
FACTORS = "train implicit-als"
TABLES = "item tables"
WEIGHTS = "learn weights"

Plan = dict[str, float]


def fit(effort: Effort) -> Plan:
    return {VALIDATE: 3.5 if effort.brief else 25.0, FINAL: 1.0}


def validation(fold_plans: dict[str, Plan], effort: Effort) -> Plan:
    picking = 3.0 if effort.sampled else 40.0 if effort.brief else 230.0
    return {PICK: picking} | {name: sum(plan.values()) for name, plan in fold_plans.items()}


def picking(searches: Plan, effort: Effort) -> Plan:
    """The unit is one fit of ALS. Without a sample, the usual settings include the first fold's tables."""
    return {USUAL: 1.5 if effort.sampled else 4.0} | searches


def picking_for_ratings(small: bool) -> Plan:
    """On ratings, the unit of cost is a whole fit of ALS. Only a small log tries more factors."""
    return {USUAL: 1.0, REGULARIZATION: 2.5, MORE_FACTORS: 1.3} if small else {USUAL: 1.0, REGULARIZATION: 1.5}


def models_on_ratings(models: Iterable[str]) -> Plan:
    """The plan of a stage that fits each of these models once."""
    costs = {"explicit-als": 1.0, "item-knn": 0.7, "hybrid": 3.0}
    return {f"train {model}": costs[model] for model in models}


def validation_on_ratings(models: list[str], small: bool) -> Plan:
    """The first fold does not fit ALS again, because picking the settings has done that."""
    fits = sum(models_on_ratings(models).values())
    return {PICK: sum(picking_for_ratings(small).values()), fold_name(0, 2): fits - 0.9, fold_name(1, 2): fits}


def fit_on_ratings(models: list[str], small: bool, sampled_share: float) -> Plan:
    """Validation sees `sampled_share` of the ratings. The final fit sees all, at a lower cost for each."""
    final = sum(models_on_ratings(models).values()) / sampled_share**0.8
    return {VALIDATE: sum(validation_on_ratings(models, small).values()), FINAL: final}


def fold_name(number: int, folds: int) -> str:
    return f"fold {number + 1} of {folds}"


def folds(sharing: list[bool], effort: Effort, described: bool) -> dict[str, Plan]:
    """Each fold's plan, by its name. sharing: whether each keeps the item tables of the fold before it."""
    plans = {}
    for number, shares_tables in enumerate(sharing):
        plan = _features(effort, described)
        if number or effort.sampled:  # otherwise picking the settings has trained the first fold
            plan |= ({} if shares_tables else {TABLES: _tables(effort)}) | {FACTORS: 3.0 if number else 7.0}
        plans[fold_name(number, len(sharing))] = plan | {WEIGHTS: 3.0 if effort.sampled else 40.0}
    return plans


def final(effort: Effort, described: bool) -> Plan:
    return _features(effort, described) | {TABLES: _tables(effort), FACTORS: 5.0}


def _tables(effort: Effort) -> float:
    """A small log's tables keep more neighbours, and may include EASE."""
    return 10.0 if effort.sampled else 30.0


def _features(effort: Effort, described: bool) -> Plan:
    return {FEATURES: 15.0 if effort.sampled else 40.0} if described else {}

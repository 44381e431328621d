"""Auto on purchases: validate, refit the parts on everything, and answer with their blend."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from daskrec.kernels.habits import AMOUNT, COUNT, Clock, Habits, baskets
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid import Hybrid
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.parameters import NamedParameters
from daskrec.ranking.scorer import Users
from daskrec.selection.auto import parts
from daskrec.selection.auto.blend import BlendScorer, Weights, blend_scorer
from daskrec.selection.auto.lessons import leading_terms, sunken_own, untaught_own
from daskrec.selection.auto.nesting import folded_in, settings_for, trial_fit
from daskrec.selection.auto.parts import FACTORS, FEATURES, Recipe
from daskrec.selection.auto.periods import TIMES, clock_of, some_users
from daskrec.selection.auto.validation import LARGE, Outcome, Validator, first_guess
from daskrec.storage.outputs import PathLike

NEIGHBOURS_KEPT = 30
BASKET_SHARE = 0.4  # of the pairs must have been bought with something else, for baskets to be a part
REPEAT_SHARE = 0.1  # of the pairs must have been bought more than once, for own items to lead without evidence
PICKED = "factors", "regularization", "alpha", "neighbours"


def validate(matrix: Interactions, given: dict[str, Any], tables: Any) -> dict[str, Any]:
    """The plan for `fit`, as JSON holds it. `given`: the settings that the user set."""
    sample = _sample(matrix, given["seed"])
    clock, facts = clock_of(matrix, sample), matrix.facts
    weighted = facts.signal != "amount" or "scale" in given or not facts.has_time
    hybrid = ({"epochs": 5} if matrix.nnz > LARGE else {}) | settings_for(Hybrid, given, "regularization")
    recipe = Recipe(
        als={"factors": 64, "iterations": 8 if matrix.nnz > LARGE else 12} | settings_for(ImplicitALS, given),
        hybrid=None if tables is None else hybrid,
        neighbours=given.get("neighbours", NEIGHBOURS_KEPT),
        baskets=False,
        signal=facts.signal if weighted else "occasions",
        half_life=facts.half_life,
        liked_from=matrix.purchases("binary", given.get("liked_from")).liked_from,
    )
    if facts.has_time:
        sample = recipe.reader(matrix, clock)(sample)
        recipe = replace(recipe, baskets=baskets(sample, clock).nnz > BASKET_SHARE * sample.pairs.nnz)
    free = set(PICKED) - set(given)
    if not weighted:
        free.add("signal")
    if facts.has_time and facts.half_life is None:
        free.add("half_life")
    outcome = Validator(matrix, recipe, clock, free, tables, given["seed"]).run()
    weights = outcome.weights and [outcome.weights.mixture.tolist(), outcome.weights.own.tolist()]
    return {"recipe": asdict(outcome.recipe), "clock": asdict(clock), "weights": weights, "report": outcome.report}


def fit(matrix: Interactions, plan: dict[str, Any], tables: Any, folder: PathLike | None) -> NamedParameters:
    recipe, clock = Recipe(**plan["recipe"]), Clock(**plan["clock"])
    past, weights = parts.past_of(matrix, recipe, clock), plan["weights"] and Weights(*map(np.array, plan["weights"]))
    learnt = parts.fit_parts(past, recipe, clock, tables, checkpoint=folder)
    return _finished(past, learnt, Outcome(recipe, weights, plan["report"]))


def relearn(fitted: Fitted, matrix: Interactions) -> NamedParameters:
    """The settings and the weights stay. The parts are brought up to date."""
    facts, old = fitted.named.facts, Clock(**fitted.named.facts["clock"])
    clock, recipe = clock_of(matrix, _sample(matrix, 0), old.period, old.tick), Recipe(**facts["recipe"])
    past = parts.past_of(matrix, recipe, clock)
    learnt = parts.fit_parts(past, recipe, clock, warm=fitted)
    return _finished(past, learnt, Outcome(recipe, Weights.of(fitted.named), facts["report"]))


def _finished(past: Interactions, learnt: NamedParameters, outcome: Outcome) -> NamedParameters:
    fitted = trial_fit(past, learnt)
    users = fitted.users(some_users(past.user_counts, 0, 200, 50_000))
    weights = outcome.weights or first_guess(fitted, users)[1]
    if not outcome.report.get("periods"):  # only a cut in time can show repeats
        own = Habits.of(users.block, Clock(**learnt.facts["clock"])).pairs[COUNT if past.facts.has_time else AMOUNT]
        repeats = np.count_nonzero(own > 1) > REPEAT_SHARE * len(own)
        weights = replace(weights, own=untaught_own() if repeats else sunken_own())
    learnt.arrays |= {"mixture": weights.mixture, "own": weights.own}
    shares = _shares(blend_scorer(fitted, weights), users)
    learnt.facts |= {"report": outcome.report, "shares": dict(zip(parts.part_names(learnt), shares, strict=True))}
    # Someone unknown gets what is popular lately, if the log has times.
    learnt.arrays["popularity"] = (4 * learnt.arrays["recent"] + learnt.arrays["buyers"] / 10) / np.float32(4.1)
    return learnt


def _shares(blend: BlendScorer, users: Users) -> list[float]:
    """Each part's mean share of the scores in these users' lists of ten new items."""
    terms = leading_terms(blend, users, 10)
    terms = terms[terms.any(axis=2)]
    return ((terms / np.maximum(terms.sum(axis=1, keepdims=True), 1e-30)).sum(axis=0) / max(len(terms), 1)).tolist()


def _sample(matrix: Interactions, seed: int) -> MatrixBlock:
    return matrix.by_user.rows(some_users(matrix.user_counts, seed, np.inf, TIMES))


def scorer(fitted: Fitted) -> Any:
    return fitted.once("blend", lambda: blend_scorer(fitted, Weights.of(fitted.named)))


def fold_in(fitted: Fitted, block: MatrixBlock) -> dict[str, Array]:
    bought = scorer(fitted).shop.reader(block)
    models: dict[str, Any] = {FACTORS: parts.factors_of(fitted)}
    if FEATURES in fitted.named.facts["parts"]:
        models[FEATURES] = parts.features_of(fitted)
    return folded_in(models, bought)


def nearest(fitted: Fitted, side: int, codes: Array, n: int) -> tuple[Array, Array]:
    """By the factors. Whom those know nothing of, the features may."""
    model = parts.factors_of(fitted)
    others, scores = model.fitted.nearest(side, codes, n)
    if FEATURES in fitted.named.facts["parts"] and len(cold := np.flatnonzero(others[:, 0] < 0)):
        described = parts.features_of(fitted)
        others[cold], scores[cold] = described.fitted.nearest(side, codes[cold], n)
    return others, scores


def contributions(fitted: Fitted, user: int, item: int) -> list[tuple[str, int, float]]:
    """A term for each part. For an item of the user's own, "own purchases" is what those change of the score."""
    blend, users = scorer(fitted), fitted.users(np.array([user]))
    at = np.zeros(1, np.int32), np.array([item], np.int32)
    terms = dict(zip(parts.part_names(fitted.named), blend.terms(blend.shoppers(users), *at)[0].tolist(), strict=True))
    if blend.shop.reader.purchases(users.block).pairs.find(*at)[0] >= 0:
        terms["own purchases"] = float(blend.pairs(users, *at)[0]) - sum(terms.values())
    return [(name, -1, amount) for name, amount in terms.items()]

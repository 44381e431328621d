"""Auto on purchases: validate, and then train the components that earned a weight on all rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.auto import learning, stages, training
from daskrec.auto.bots import Trimmed, trim_bots
from daskrec.auto.components import Blend, Profile, signals_for
from daskrec.auto.counting import item_sums
from daskrec.auto.effort import FOR_LARGE, LARGE, effort_for
from daskrec.auto.history import PurchaseWeighting, pairs_only
from daskrec.auto.interest import kinds_to_learn
from daskrec.auto.parameters import (
    FACTORS,
    FEATURES,
    BlendConfig,
    BlendParameters,
    fitted_part,
    folded_in,
    part_of,
    reader_of,
    settings_for,
)
from daskrec.auto.picking import searches_for
from daskrec.auto.report import ANY, NEW
from daskrec.auto.rivals import winner_scorer
from daskrec.auto.sampling import Quota, clock_of, sample_users, time_sample
from daskrec.auto.scorer import BlendScorer
from daskrec.auto.trial import SCALING_USERS, Trial
from daskrec.auto.validation import Outcome, Validator
from daskrec.auto.weights import OWN_ITEMS_FIRST, OWN_ITEMS_LAST, Weights
from daskrec.engine.checkpoint import CheckpointFolder
from daskrec.engine.training import TrainingState
from daskrec.kernels.csr import Csr
from daskrec.kernels.habits import AMOUNT, COUNT, Clock, Habits
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions, Model
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid import Hybrid
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.item_to_item import ease
from daskrec.models.parameters import NamedParameters, with_prefix
from daskrec.ranking.scorer import Scorer

# Lists for everyone take a step for each pair and neighbour of each table. This many take a core about half a second.
TABLE_STEPS = 240_000_000
FEWEST_NEIGHBOURS = 30
MOST_NEIGHBOURS = 300  # 1,000 gained nothing over 300 on parts of Steam and Gowalla
WARM_ITERATIONS = 4  # of the final ALS, which starts from the last fold's
MOST_EASE_CELLS = 500_000_000  # items × items, each of which is computed; so many take a core about five seconds
MOST_COMPARISONS = 2e9  # of two buyers of one item, in lists for everyone; these too take about five seconds
REPEAT_SHARE = 0.1  # of the pairs must have been bought more than once, for a log to count as one with repeats


def fit(
    model: Model[Any], matrix: Interactions, given: dict[str, Any], options: FitOptions, saved: CheckpointFolder | None
) -> BlendParameters:
    """Validate, and train on all rows.

    given: the settings that the user set.
    saved: the checkpoint, which keeps the outcome of the validation and the vectors that it ended with.
    """
    trimmed = trim_bots(matrix)
    matrix = trimmed.matrix
    state = saved.load() if saved else None
    if state is None:
        validator = _validator(model, trimmed, given, replace(options, checkpoint=None))
        outcome = validator.run()
        state = TrainingState(validator.warm or [], [outcome.to_named().facts])
        del validator
        if saved:
            saved.save(state)
    outcome = Outcome.from_named(NamedParameters(facts=state.history[0]))
    config = outcome.recipe
    clock = outcome.clock
    warm = list(state.tables)
    del state

    with engine.stage(stages.FINAL, plan=stages.final(effort_for(matrix), config.hybrid is not None)):
        purchases = config.reading.purchases(matrix, clock)
        folder = training.part_folder(options.checkpoint, FEATURES)
        features = training.train_features(purchases, config, replace(options, checkpoint=folder))
        with engine.stage(stages.TABLES):
            tables = training.train_tables(purchases, config, clock, list(dict(outcome.signals)))
            sums = item_sums(purchases, clock)
        repeats = None if outcome.report.periods else _unlearnt_repeats(purchases, clock)
        purchases = pairs_only(purchases)
        iterations = WARM_ITERATIONS if warm and "iterations" not in given else None
        factors = training.train_factors(purchases, config, warm, iterations, options.checkpoint)
    weights = outcome.weights or Weights({})
    parameters = training.assemble(purchases, config, clock, weights, factors, features, tables, sums)
    if outcome.weights is None:
        outcome = _unvalidated(Fitted(model, purchases, parameters), matrix, outcome)
    assert outcome.weights is not None
    weights = outcome.weights if repeats is None else replace(outcome.weights, repeats=repeats)
    report = replace(outcome.report, bots=trimmed.n_bots)
    parameters = replace(parameters, weights=weights, closures=matrix.facts.closures)
    return replace(parameters, shares=outcome.shares, report=report, fallbacks=dict(report.kept))


def _validator(model: Model[Any], trimmed: Trimmed, given: dict[str, Any], options: FitOptions) -> Validator:
    matrix = trimmed.matrix
    facts = matrix.facts
    effort = effort_for(matrix)
    large = effort is FOR_LARGE
    sample = time_sample(matrix, given["seed"])
    clock = clock_of(matrix, sample)
    keeps_signal = facts.signal != "amount" or "scale" in given or not facts.has_time
    reading = PurchaseWeighting(
        signal=facts.signal if keeps_signal else "occasions",
        half_life=facts.half_life,
        liked_from=matrix.purchases("binary", given.get("liked_from")).liked_from,
        trimming=trimmed.trimming,
    )
    described = any(options.features)
    hybrid = ({"epochs": 5} if large else {}) | settings_for(Hybrid, given, "regularization")
    affordable = int(np.clip(TABLE_STEPS // max(matrix.nnz, 1), FEWEST_NEIGHBOURS, MOST_NEIGHBOURS))
    config = BlendConfig(
        reading=reading,
        als={"factors": 64, "iterations": 8 if large else 12} | settings_for(ImplicitALS, given),
        hybrid=hybrid if described else None,
        neighbours=given.get("neighbours", affordable),
    )
    free = {"factors", "regularization", "alpha"} - set(given)
    if not keeps_signal:
        free.add("signal")
    if facts.has_time and facts.half_life is None:
        free.add("half_life")
    log = _profile(matrix, reading.reader(matrix, clock)(sample), clock, described)
    start = Outcome(recipe=config, clock=clock, signals=signals_for(log))
    return Validator(model, matrix, start, searches_for(matrix, clock, free, effort), options, given["seed"], effort)


def _profile(matrix: Interactions, sample: MatrixBlock, clock: Clock, described: bool) -> Profile:
    amounts = Habits.of(sample, clock).pairs[AMOUNT]
    comparisons = float(np.square(matrix.item_counts, dtype=np.float64).sum())
    return Profile(
        times=sample.events is not None,
        amounts=len(amounts) > 0 and float(np.mean(amounts != np.median(amounts))) > REPEAT_SHARE,
        described=described,
        invertible=matrix.shape[1] ** 2 <= MOST_EASE_CELLS and ease.solves_exactly(matrix),
        comparable=effort_for(matrix) is not FOR_LARGE and comparisons <= MOST_COMPARISONS,
        events=kinds_to_learn(matrix.facts),
    )


def _unvalidated(fitted: Blend, matrix: Interactions, outcome: Outcome) -> Outcome:
    """Even weights, for a log that is too small to learn them from."""
    codes = sample_users(fitted.matrix, Quota(0, SCALING_USERS, LARGE))
    unscaled = learning.unscaled_weights(outcome.signals, fitted.parameters.item_feature_names)
    if not len(codes):
        return replace(outcome, weights=unscaled)
    histories = outcome.recipe.reading.reader(matrix, outcome.clock)(matrix.by_user.rows(codes))
    trial = Trial(fitted, codes, histories, Csr.empty(len(codes)), 0).with_parameters(weights=unscaled)
    weights = trial.even_weights()
    examples = trial.with_parameters(weights=weights).example_batches(repeats=False)
    (shares,) = engine.compute([engine.task("auto-learn", learning.signal_shares, weights, examples)])
    return replace(outcome, weights=weights, shares=learning.component_shares(shares))


def _unlearnt_repeats(purchases: Interactions, clock: Clock) -> dict[str, float]:
    """Where no period can show how own items rank: first if the log has repeats, and otherwise last."""
    counts = Habits.of(time_sample(purchases, 0), clock).pairs[COUNT if purchases.facts.has_time else AMOUNT]
    has_repeats = np.count_nonzero(counts > 1) > REPEAT_SHARE * len(counts)
    return dict(OWN_ITEMS_FIRST if has_repeats else OWN_ITEMS_LAST)


def update(fitted: Blend, matrix: Interactions) -> BlendParameters:
    """The settings and the weights stay. The components are brought up to date."""
    old = fitted.parameters
    trimmed = trim_bots(matrix)
    config = replace(old.recipe, reading=replace(old.recipe.reading, trimming=trimmed.trimming))
    clock = replace(old.clock, now=matrix.facts.last_time)
    purchases = config.reading.purchases(trimmed.matrix, clock)
    als = training.factor_model(purchases, config)
    factors = part_of(als, als._warm_fit(fitted_part(fitted, FACTORS, ImplicitALS), purchases))
    features = None
    if old.features is not None:
        hybrid = fitted_part(fitted, FEATURES, Hybrid)
        features = part_of(hybrid.model, hybrid.model._warm_fit(hybrid, purchases))
    tables = training.train_tables(purchases, config, clock, list(old.tables))
    new = training.assemble(
        purchases, config, clock, old.weights, factors, features, tables, item_sums(purchases, clock)
    )
    return with_validation_of(old, replace(new, closures=trimmed.matrix.facts.closures))


def with_validation_of(old: BlendParameters, new: BlendParameters) -> BlendParameters:
    """The new parameters, with what the validation of the old ones found."""
    kept = "shares", "report", "fallbacks", "validated_pairs", "described"
    return replace(new, **{name: getattr(old, name) for name in kept})


def scorer(fitted: Blend, repeats: bool) -> Scorer:
    """The blend scores new items and a user's own on one scale, so it serves both kinds of list."""
    winner = fitted.parameters.fallbacks.get(ANY if repeats else NEW)
    if winner is not None:
        return fitted.once(("rival", winner), lambda: winner_scorer(fitted, winner))
    return fitted.once("blend", lambda: BlendScorer(fitted, fitted.parameters.weights))


def fold_in(fitted: Blend, block: MatrixBlock, user: int | None) -> dict[str, Array]:
    parameters = fitted.parameters
    reader = fitted.once("reader", lambda: reader_of(fitted))
    bought = reader(block)
    rows = with_prefix(FACTORS, fitted_part(fitted, FACTORS, ImplicitALS).fold_in(bought))
    if parameters.features is not None:
        rows |= with_prefix(FEATURES, folded_in(fitted_part(fitted, FEATURES, Hybrid), bought, user))
    return rows

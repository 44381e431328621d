"""Auto on ratings: the settings, and the weighted mean of models, with the lowest RMSE on held-out ratings."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.auto import stages
from daskrec.auto.effort import LARGE
from daskrec.auto.mean import MeanScorer
from daskrec.auto.parameters import (
    FACTORS,
    FEATURES,
    NEIGHBOURS,
    RatingParameters,
    fitted_part,
    folded_in,
    part_of,
    settings_for,
    users_of,
)
from daskrec.auto.report import AUTO, RMSE, Figure, Report
from daskrec.auto.sampling import Quota, sample_matrix, sample_users
from daskrec.auto.training import part_folder
from daskrec.engine.checkpoint import CheckpointFolder
from daskrec.engine.training import History, TrainingState
from daskrec.evaluation import hold_out
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.metrics import Moments
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions, Model
from daskrec.models.explicit_als import ExplicitALS
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid import Hybrid
from daskrec.models.item_to_item.knn import ItemKNN
from daskrec.models.parameters import NamedParameters, Parameters, Part, with_prefix
from daskrec.models.terms import NO_ITEM, Term, cut_to_scale

Mean = Fitted[RatingParameters]
KINDS: dict[str, type[Model[Any]]] = {FACTORS: ExplicitALS, NEIGHBOURS: ItemKNN, FEATURES: Hybrid}
HELD_OUT = 0.1  # of the ratings
FEWEST_RATINGS = 300  # beyond one for each user or item, so that 30 can be held out
MOST_HELD_OUT = 250_000  # held-out ratings, which put an RMSE within about 0.003
MOST_CELLS = 300_000_000  # a mean of models scores every item for every user, so a larger shop gets one model
STEP = 1.25  # between the values of the regularization that are tried; the defaults are seldom two steps off
LEAST_WEIGHT = 0.05  # a model with less is not worth scoring
HIGHER_RANK = 62  # with the two biases, 64 columns


@dataclass(frozen=True, kw_only=True, eq=False)
class RatingOutcome(Parameters):
    """What validation settles. members: each one's settings. penalty: a multiple of ALS's usual regularization."""

    members: dict[str, dict[str, Any]]
    weights: dict[str, float]
    penalty: float = 1.0
    report: Report = field(default_factory=Report)

    def member(self, name: str, matrix: Interactions) -> Model[Any]:
        model = KINDS[name](**self.members[name])
        if isinstance(model, ExplicitALS) and model.regularization is None:
            usual = model._solver(matrix)
            model.regularization = usual.regularization * self.penalty
            model.damping = usual.damping * self.penalty
            model.bias_penalty = usual.anchor**-2
        return model


@dataclass(frozen=True)
class HeldOut:
    """A matrix to train on, and the ratings that it lacks of some of its users."""

    train: Interactions
    codes: Array
    truth: Csr

    @classmethod
    def of(cls, matrix: Interactions, seed: int) -> "HeldOut":
        train, test = hold_out(matrix, "random", fraction=HELD_OUT, seed=seed)
        codes = sample_users(test, Quota(seed, MOST_HELD_OUT, MOST_HELD_OUT))
        return cls(train, codes, test.by_user.rows(codes).pairs)

    def errors(self, outcome: RatingOutcome, name: str, options: FitOptions) -> Array:
        """Fit one member to the training ratings, and return its errors on the held-out ones."""
        model = outcome.member(name, self.train)
        model._set_state(self.train, model._fit(self.train, options))
        users = self.train.user_ids.take(self.codes).take(self.truth.entry_rows())
        items = self.train.item_ids.take(self.truth.indices)
        return model.predict(users, items).astype(np.float64) - self.truth.values

    def figure(self, name: str, errors: Array) -> Figure:
        return Figure.of(name, RMSE, Moments.of(self.truth.row_sums(errors**2), self.truth.counts()))


def _is_small(matrix: Interactions) -> bool:
    return matrix.shape[0] * matrix.shape[1] <= MOST_CELLS


def _sample_size(matrix: Interactions, options: FitOptions) -> int:
    """How many of the ratings validation uses."""
    return LARGE // 2 if matrix.nnz > LARGE and not any(options.features) else matrix.nnz


def _members_to_try(matrix: Interactions, given: dict[str, Any], options: FitOptions) -> dict[str, dict[str, Any]]:
    members = {FACTORS: settings_for(ExplicitALS, given)}
    if _is_small(matrix):
        members[NEIGHBOURS] = settings_for(ItemKNN, given, "scale")
    if any(options.features):
        members[FEATURES] = settings_for(Hybrid, given, "regularization") | {"loss": "squared"}
    return members


def _model_names(members: Iterable[str]) -> list[str]:
    return [KINDS[member].name for member in members]


def plan(matrix: Interactions, given: dict[str, Any], options: FitOptions) -> stages.Plan:
    """The relative costs of the stages of `fit`."""
    models = _model_names(_members_to_try(matrix, given, options))
    return stages.fit_on_ratings(models, _is_small(matrix), _sample_size(matrix, options) / matrix.nnz)


def validate(matrix: Interactions, given: dict[str, Any], options: FitOptions) -> RatingOutcome:
    """Pick on one random tenth of the ratings, and check on another."""
    members = _members_to_try(matrix, given, options)
    small = _is_small(matrix)
    outcome = RatingOutcome(members=members, weights={FACTORS: 1.0})
    if (size := _sample_size(matrix, options)) < matrix.nnz:
        matrix = sample_matrix(matrix, given["seed"], size)
    if matrix.nnz < FEWEST_RATINGS + max(matrix.active):
        return outcome
    folds = [stages.fold_name(number, 2) for number in range(2)]
    models = _model_names(members)
    with engine.stage(stages.VALIDATE, plan=stages.validation_on_ratings(models, small)):
        first = HeldOut.of(matrix, given["seed"])
        with engine.stage(stages.PICK, plan=stages.picking_for_ratings(small)):
            outcome, of_factors = _pick(first, outcome, {"regularization", "factors"} - set(given), small)
        with engine.stage(folds[0], plan=stages.models_on_ratings(models[1:])):
            errors = {name: of_factors if name == FACTORS else first.errors(outcome, name, options) for name in members}
            weights = _weights(errors, small)

        with engine.stage(folds[1], plan=stages.models_on_ratings(models)):
            second = HeldOut.of(matrix, given["seed"] + 1)
            later = {name: second.errors(outcome, name, options) for name in members}
        scores = [second.figure(AUTO, np.sum([weight * later[name] for name, weight in weights.items()], axis=0))]
        scores += [second.figure(KINDS[name].name, found) for name, found in later.items()]
        scores.append(second.figure("mean", second.train.facts.mean - second.truth.values.astype(np.float64)))
    weights = _weights({name: np.append(errors[name], later[name]) for name in members}, small)
    return replace(outcome, weights=weights, report=Report(folds=2, scores=scores))


def _pick(held_out: HeldOut, outcome: RatingOutcome, free: set[str], small: bool) -> tuple[RatingOutcome, Array]:
    """The outcome with ALS's best settings, and its errors with them."""
    with engine.stage(stages.USUAL):
        best = held_out.errors(outcome, FACTORS, FitOptions())

    def improves(other: RatingOutcome) -> bool:
        nonlocal outcome, best
        found = held_out.errors(other, FACTORS, FitOptions())
        better = bool(found @ found < 0.999 * (best @ best))
        if better:
            outcome = other
            best = found
        return better

    if "regularization" in free:
        with engine.stage(stages.REGULARIZATION):
            for step in STEP, 1 / STEP:
                for _ in range(5 if small else 1):
                    with engine.stage(f"{outcome.penalty * step:.3g} times the usual"):
                        if not improves(replace(outcome, penalty=outcome.penalty * step)):
                            break
                if outcome.penalty != 1:
                    break
    if "factors" in free and small:
        with engine.stage(stages.MORE_FACTORS):
            higher = outcome.members[FACTORS] | {"factors": HIGHER_RANK}
            improves(replace(outcome, members=outcome.members | {FACTORS: higher}))
    return outcome, best


def _weights(errors: dict[str, Array], several: bool) -> dict[str, float]:
    """The weights with the least squared error that add up to 1. A model that would count for little is left out.

    several: whether a mean of models is affordable. If not, the best one gets all the weight.
    """
    names = sorted(errors, key=lambda name: errors[name] @ errors[name])[: None if several else 1]
    while True:
        table = np.array([errors[name] for name in names])
        weights = np.linalg.solve(table @ table.T + np.eye(len(names)), np.ones(len(names)))
        weights /= weights.sum()
        if weights.min() >= LEAST_WEIGHT:
            return {name: round(float(weights[names.index(name)]), 6) for name in errors if name in names}
        del names[int(weights.argmin())]


def fit(
    matrix: Interactions, given: dict[str, Any], options: FitOptions, saved: CheckpointFolder | None
) -> RatingParameters:
    """Validate, and train the members that earned a weight on all ratings. `saved` keeps the outcome."""
    state = saved.load() if saved else None
    if state is None:
        state = TrainingState([], [validate(matrix, given, replace(options, checkpoint=None)).to_named().facts])
        if saved:
            saved.save(state)
    outcome = RatingOutcome.from_named(NamedParameters(facts=state.history[0]))
    parts = {}
    with engine.stage(stages.FINAL, plan=stages.models_on_ratings(_model_names(outcome.weights))):
        for name in outcome.weights:
            model = outcome.member(name, matrix)
            own = replace(options, checkpoint=part_folder(options.checkpoint, name))
            parts[name] = part_of(model, model._fit(matrix, own))
    return with_parts(RatingParameters(shares=outcome.weights, report=outcome.report), parts)


def update(fitted: Mean, matrix: Interactions) -> RatingParameters:
    parts = {name: part_of(old.model, old.model._warm_fit(old, matrix)) for name, old in members_of(fitted).items()}
    return with_parts(fitted.parameters, parts)


def with_parts(parameters: RatingParameters, parts: dict[str, Part[Any]]) -> RatingParameters:
    history: History = next((part.parameters.history for part in parts.values() if part.parameters.history), [])
    return replace(parameters, **parts, history=history, popularity=None)  # type: ignore[arg-type]


def members_of(fitted: Mean) -> dict[str, Fitted[Any]]:
    return {name: fitted_part(fitted, name, KINDS[name]) for name in fitted.parameters.shares}


def _offset(member: Fitted[Any]) -> float:
    """What a member adds to its raw scores. That is the mean rating, which `Hybrid` keeps from its first fit."""
    if isinstance(member.model, Hybrid):
        return float(member.parameters.centre)
    return member.matrix.facts.mean if member.settings.get("biases", True) else 0.0


def scorer(fitted: Mean) -> MeanScorer:
    shares = fitted.parameters.shares
    facts = fitted.matrix.facts
    members = members_of(fitted)
    offset = sum(shares[name] * _offset(member) for name, member in members.items())
    scorers = [member.scorer() for member in members.values()]
    usable = (fitted.matrix.item_counts > 0) | (FEATURES in shares)
    return MeanScorer(scorers, shares, offset, (facts.lowest, facts.highest), usable)


def fold_in(fitted: Mean, block: MatrixBlock, user: int | None) -> dict[str, Array]:
    rows: dict[str, Array] = {}
    for name, member in members_of(fitted).items():
        rows |= with_prefix(name, folded_in(member, block, user))
    return rows


def contributions(fitted: Mean, user: int, item: int) -> list[Term]:
    """Each member's weight times its raw prediction. Only their sum is cut to the rating scale."""
    mean = scorer(fitted)
    users = fitted.users(np.array([user]))
    pair = np.zeros(1, int), np.array([item])
    members = members_of(fitted)
    terms = []
    for member, (name, weight) in zip(mean.members, mean.weights.items(), strict=True):
        prediction = _offset(members[name]) + float(member.pairs(users_of(name, users), *pair)[0])
        terms.append((name, NO_ITEM, weight * prediction))
    raw = mean.offset + float(mean.pairs(users, *pair)[0])
    return [*terms, *cut_to_scale(raw, mean.scale)]

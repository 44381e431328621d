"""Auto on ratings: the settings, and the weighted mean of models, with the lowest RMSE on held-out ratings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskrec import engine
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
from daskrec.models.parameters import NamedParameters, Parameters
from daskrec.models.terms import NO_ITEM, Term, cut_to_scale
from daskrec.selection.auto.evidence import figure
from daskrec.selection.auto.mean import MeanScorer
from daskrec.selection.auto.nesting import folded_in, nest, part_of, settings_for, users_of
from daskrec.selection.auto.parts import FACTORS, FEATURES, NEIGHBOURS
from daskrec.selection.auto.periods import sampled, some_users
from daskrec.selection.auto.validation import LARGE
from daskrec.storage.outputs import PathLike

KINDS: dict[str, type[Model]] = {FACTORS: ExplicitALS, NEIGHBOURS: ItemKNN, FEATURES: Hybrid}
FEWEST_RATINGS, HELD_OUT = 300, 0.1
MOST_CELLS = 300_000_000  # a mean of models scores every item for every user, so a larger shop gets one model
STEP, LEAST_WEIGHT = 1.25, 0.05
HIGHER_RANK = 62  # with the two biases, 64 columns


@dataclass(frozen=True)
class HeldOut:
    """A matrix to train on, and the ratings that it lacks."""

    train: Interactions
    truth: Csr

    @classmethod
    def of(cls, matrix: Interactions, seed: int) -> "HeldOut":
        train, test = hold_out(matrix, "random", fraction=HELD_OUT, seed=seed)
        return cls(train, test.by_user.whole().pairs)

    def misses(self, model: Model, tables: Any = None) -> Array:
        model._set_state(self.train, _learn(model, self.train, None, tables))
        users, items = self.train.user_ids.take(self.truth.entry_rows()), self.train.item_ids.ids
        return model.predict(users, items.take(self.truth.indices)).astype(np.float64) - self.truth.values

    def figure(self, name: str, misses: Array) -> dict[str, Any]:
        return figure(name, "rmse", Moments.of(self.truth.row_sums(misses**2), self.truth.counts()))


def validate(matrix: Interactions, given: dict[str, Any], tables: Any) -> dict[str, Any]:
    """Pick on one random tenth of the ratings, and check on another. Returns the plan for `fit`, as JSON holds it."""
    members = {FACTORS: settings_for(ExplicitALS, given)}
    small = matrix.shape[0] * matrix.shape[1] <= MOST_CELLS
    if small:
        members[NEIGHBOURS] = settings_for(ItemKNN, given, "scale")
    if tables is not None:
        members[FEATURES] = settings_for(Hybrid, given, "regularization") | {"loss": "squared"}
    plan: dict[str, Any] = {"members": members, "weights": {FACTORS: 1.0}, "penalty": 1.0, "report": {}}
    if matrix.nnz > LARGE and tables is None:
        matrix = sampled(matrix, some_users(matrix.user_counts, given["seed"], np.inf, LARGE / 2))
    if matrix.nnz < FEWEST_RATINGS + max(matrix.active):
        return plan
    with engine.stage("validate", 2) as progress:
        first = HeldOut.of(matrix, given["seed"])
        plan, factors = _pick(first, plan, {"regularization", "factors"} - set(given), small)
        misses = {FACTORS: factors}
        misses |= {name: first.misses(_member(name, plan, first.train), tables) for name in list(members)[1:]}
        progress.advance()

        second, weights = HeldOut.of(matrix, given["seed"] + 1), _weights(misses, small)
        later = {name: second.misses(_member(name, plan, second.train), tables) for name in members}
        scores = [second.figure("auto", sum(weight * later[name] for name, weight in weights.items()))]  # type: ignore[arg-type]
        scores += [second.figure(KINDS[name].name, found) for name, found in later.items()]
        scores.append(second.figure("mean", second.train.facts.mean - second.truth.values.astype(np.float64)))
        progress.advance()
    weights = _weights({name: np.append(misses[name], later[name]) for name in members}, small)
    return plan | {"weights": weights, "report": {"folds": 2, "periods": [], "scores": scores}}


def _pick(held_out: HeldOut, plan: dict[str, Any], free: set[str], small: bool) -> tuple[dict[str, Any], Array]:
    """The plan with ALS's best settings, and its misses with them."""
    best = held_out.misses(_member(FACTORS, plan, held_out.train))

    def improves(change: dict[str, Any]) -> bool:
        nonlocal plan, best
        found = held_out.misses(_member(FACTORS, plan | change, held_out.train))
        if better := bool(found @ found < 0.999 * (best @ best)):
            plan, best = plan | change, found
        return better

    for step in (STEP, 1 / STEP) if "regularization" in free else ():
        for _ in range(5 if small else 1):
            if not improves({"penalty": plan["penalty"] * step}):
                break
        if plan["penalty"] != 1:
            break
    if "factors" in free and small:
        members = plan["members"]
        improves({"members": members | {FACTORS: members[FACTORS] | {"factors": HIGHER_RANK}}})
    return plan, best


def _weights(misses: dict[str, Array], several: bool) -> dict[str, float]:
    """Positive, with a sum of 1, and the least squared error. A model that would count for little is left out."""
    names = sorted(misses, key=lambda name: misses[name] @ misses[name])[: None if several else 1]
    while True:
        table = np.array([misses[name] for name in names])
        weights = np.linalg.solve(table @ table.T + np.eye(len(names)), np.ones(len(names)))
        weights /= weights.sum()
        if weights.min() >= LEAST_WEIGHT:
            return {name: round(float(weights[names.index(name)]), 6) for name in misses if name in names}
        del names[int(weights.argmin())]


def _member(name: str, plan: dict[str, Any], matrix: Interactions) -> Model:
    model = KINDS[name](**plan["members"][name])
    if isinstance(model, ExplicitALS) and model.regularization is None:
        usual = model._solver(matrix)
        model.regularization, model.damping = usual.regularization * plan["penalty"], usual.damping * plan["penalty"]
        model.bias_penalty = usual.anchor**-2
    return model


def _learn(model: Model, matrix: Interactions, checkpoint: PathLike | None, tables: Any) -> Parameters:
    return model._fit(matrix, FitOptions(checkpoint=checkpoint, features=tables or (None, None)))


def fit(matrix: Interactions, plan: dict[str, Any], tables: Any, folder: PathLike | None) -> NamedParameters:
    learnt = NamedParameters(facts={"shares": plan["weights"], "report": plan["report"]})
    for name in plan["weights"]:
        model = _member(name, plan, matrix)
        nest(learnt, name, model, part := _learn(model, matrix, folder and f"{folder}/{name}", tables))
        learnt.history = learnt.history or part.history
    return learnt


def relearn(fitted: Fitted, matrix: Interactions) -> NamedParameters:
    learnt = NamedParameters(facts={name: fitted.named.facts[name] for name in ("shares", "report")})
    for name, model in _members(fitted).items():
        nest(learnt, name, model, part := model._warm_fit(model.fitted, matrix))
        learnt.history = learnt.history or part.history
    return learnt


def _members(fitted: Fitted) -> dict[str, Model]:
    return {name: part_of(fitted, name, KINDS[name]) for name in fitted.named.facts["shares"]}


def _offsets(fitted: Fitted) -> dict[str, float]:
    """What each member adds to its raw scores: the mean rating, unless it has no biases."""
    mean = fitted.matrix.facts.mean
    return {name: mean if getattr(model, "biases", True) else 0.0 for name, model in _members(fitted).items()}


def scorer(fitted: Fitted) -> Any:
    members, shares, facts = _members(fitted), fitted.named.facts["shares"], fitted.matrix.facts
    offset = sum(shares[name] * own for name, own in _offsets(fitted).items())
    scorers = [model.fitted.scorer() for model in members.values()]
    usable = (fitted.matrix.item_counts > 0) | (FEATURES in shares)
    return MeanScorer(scorers, shares, offset, (facts.lowest, facts.highest), usable)


def fold_in(fitted: Fitted, block: MatrixBlock) -> dict[str, Array]:
    return folded_in(_members(fitted), block)


def nearest(fitted: Fitted, side: int, codes: Array, n: int) -> tuple[Array, Array]:
    first, *_ = _members(fitted).values()
    return first.fitted.nearest(side, codes, n)


def contributions(fitted: Fitted, user: int, item: int) -> list[Term]:
    """Each member's weight times its raw prediction. Only their sum is cut to the rating scale."""
    mean = scorer(fitted)
    users = fitted.users(np.array([user]))
    pair = np.zeros(1, int), np.array([item])
    offsets = _offsets(fitted)
    terms = []
    for member, (name, weight) in zip(mean.members, mean.weights.items(), strict=True):
        prediction = offsets[name] + float(member.pairs(users_of(name, users), *pair)[0])
        terms.append((name, NO_ITEM, weight * prediction))
    raw = mean.offset + float(mean.pairs(users, *pair)[0])
    return [*terms, *cut_to_scale(raw, mean.scale)]

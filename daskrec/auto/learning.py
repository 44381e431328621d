"""Fit the weights of a blend to the examples of the folds so far. This runs in one task."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np

from daskrec.auto.components import COMPONENTS, POPULARITY
from daskrec.auto.examples import ExampleBatch, TrainingExamples, signal_name
from daskrec.auto.features import CONSTANT, LOG_SCORE, USER_FEATURES
from daskrec.auto.scorer import log_scores
from daskrec.auto.weights import OWN_ITEMS_FIRST, Gate, Weights
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.choice import Batches, Choices, Likelihood, Mixture, Outcomes, Prior, linear, most_probable
from daskrec.kernels.jit import Array
from daskrec.storage.allocators import trim_allocators
from daskrec.storage.memory import budget

T = TypeVar("T")
R = TypeVar("R")
Signal = tuple[str, str]  # the name of a component, and that of one of its signals

# The prior's deviations, set on validation parts of Online Retail, Complete Journey, Beauty, Steam and MovieLens.
COMPONENT_DEVIATION = 1.5  # a component's weight may well be twenty times more or less than an even share
SIGNAL_DEVIATION = 1.0  # of one signal from the others of its component
USER_DEVIATION = 0.2
ITEM_DEVIATION = 0.2
COMMON_ITEM_DEVIATION = 0.3  # an item feature's weight is mostly the same in all components
REPEAT_DEVIATION = 0.15
SHARPNESS = 2.0  # fits have given between 1.5 and 4
SHARPNESS_DEVIATION = 0.3
TYPICAL_SCORE = 0.1  # of the best items; this only sets the scale on which scores are shown
STEEPEST_DECAY = 0.6  # what `period_decay` comes to where the weights are a random walk
LEAST_SHARE = 0.025  # of the scores, for a component to stay. The prior alone keeps a useless one at 1 to 2%.
LEAST_SIGNAL_SHARE = 0.25  # of the share of its component's strongest signal; the others stand in for one with less
# Added to the log of an own item's score. A lead of 0.15 to 0.6 gained about 0.5% of NDCG on three validation months
# of Online Retail, and changed nothing on one of Complete Journey.
OWN_LEAD = 0.25
LISTED = 10  # the places of a list over which shares are measured


def _each(function: Callable[[T], R], batches: Iterable[T]) -> list[R]:
    """`map`, on all of this worker's threads, which are idle while the weights are learnt.

    A fit makes dozens of passes of a few milliseconds, so a task for each batch in each pass would gain nothing.
    """
    with ThreadPoolExecutor(budget().worker_threads) as pool:
        return list(pool.map(serial_blas()(function), batches))


@dataclass(frozen=True)
class WeightOrder:
    """The order in which `Mixture` takes the named weights and the named columns."""

    signals: list[Signal]
    features: list[str]

    @classmethod
    def of(cls, weights: Weights) -> "WeightOrder":
        features = dict.fromkeys(name for gate in weights.gates.values() for name in gate.features)
        return cls(weights.signals(), list(features))

    @property
    def components(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.signals))

    @property
    def link(self) -> Mixture:
        return Mixture(np.array([self.components.index(name) for name, _ in self.signals]))

    def table(self, examples: TrainingExamples) -> Array:
        return examples.columns.select([*(signal_name(*signal) for signal in self.signals), *self.features])

    def vector(self, weights: Weights) -> Array:
        constants = [weights.gates[name].signals[signal] for name, signal in self.signals]
        gates = [weights.gates[name].features.get(key, 0.0) for name in self.components for key in self.features]
        return np.array([weights.log_sharpness, *constants, *gates])

    def named(self, vector: Array, like: Weights) -> Weights:
        """The inverse of `vector`, with only the weights that `like` has."""
        constants = dict(zip(self.signals, vector[1:].tolist(), strict=False))
        rows = vector[1 + len(self.signals) :].reshape(len(self.components), -1).tolist()
        gates = {
            name: Gate(
                {signal: constants[name, signal] for signal in like.gates[name].signals},
                {key: row[self.features.index(key)] for key in like.gates[name].features},
            )
            for name, row in zip(self.components, rows, strict=True)
        }
        return replace(like, gates=gates, log_sharpness=float(vector[0]))

    def prior(self, expected: Weights) -> Prior:
        """A Gaussian prior around the `expected` weights. A feature that a gate does not have is held at 0."""
        has = np.array([[key in expected.gates[name].features for key in self.features] for name in self.components])
        of_item = np.array([key not in USER_FEATURES for key in self.features])
        apart = np.where(has, np.where(of_item, ITEM_DEVIATION, USER_DEVIATION), 1e-4)
        deviations = np.concatenate(
            [[SHARPNESS_DEVIATION], np.full(len(self.signals), SIGNAL_DEVIATION), apart.ravel()]
        )
        covariance = np.diag(deviations**2)
        owners = self.link.owners
        constants = slice(1, 1 + len(self.signals))
        covariance[constants, constants] += (owners[:, None] == owners) * COMPONENT_DEVIATION**2
        follows = np.array([COMPONENTS[name].follows_trends for name in self.components], float)
        common = np.kron(np.outer(follows, follows), np.diag(of_item * COMMON_ITEM_DEVIATION**2))
        covariance[1 + len(self.signals) :, 1 + len(self.signals) :] += common
        return Prior(self.vector(expected), np.linalg.inv(covariance))

    def choices(self, examples: TrainingExamples) -> Choices:
        """A user who bought n of their examples counts √n, so that no one large order decides."""
        purchases = np.bincount(examples.users, examples.bought)
        chosen = examples.bought / np.sqrt(np.maximum(purchases, 1))[examples.users]
        return Choices.of(examples.users, self.table(examples), chosen)

    def terms(self, weights: Weights, examples: TrainingExamples) -> Array:
        """(signals, examples): what each signal adds to each score."""
        return self.link.terms(self.vector(weights), self.table(examples))


def unscaled_weights(signals: Sequence[Signal], item_features: Sequence[str]) -> Weights:
    """The weights to start from: each component's `leaning`, and a multiplier of 1 for each signal."""
    gates: dict[str, Gate] = {}
    for name, signal in signals:
        component = COMPONENTS[name]
        neutral = dict.fromkeys([*USER_FEATURES, *(item_features if component.follows_trends else ())], 0.0)
        gates.setdefault(name, Gate({}, neutral | component.leaning)).signals[signal] = 0.0
    return Weights(gates, log_sharpness=float(np.log(SHARPNESS)))


def even_weights(unscaled: Weights, examples: ExampleBatch) -> Weights:
    """Before any evidence: the weights at which each component's best scores are equally large."""
    order = WeightOrder.of(unscaled)
    vector = order.vector(unscaled)
    terms = order.terms(unscaled, examples.new)
    for number, (name, _) in enumerate(order.signals):
        best = terms[number, _leading(examples.new.users, terms[number], LISTED // 2)]
        scale = best[best > 0].mean() if (best > 0).any() else 1.0
        share = 1 / len(unscaled.gates) / len(unscaled.gates[name].signals)
        vector[1 + number] = np.log(TYPICAL_SCORE * share / scale)
    return order.named(vector, unscaled)


def _leading(users: Array, scores: Array, n: int) -> Array:
    """The examples that are among the best n of their user."""
    bits = scores.astype(np.float32).view(np.int32).astype(np.int64)
    ascending = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # one key of integers sorts five times faster than two
    ranked = np.argsort((users.astype(np.int64) << 32) - ascending)
    return ranked[np.arange(len(users)) - np.searchsorted(users, users) < n]


def signal_shares(weights: Weights, fold: Sequence[ExampleBatch]) -> dict[Signal, float]:
    """Each signal's mean share of the scores in the users' lists of new items."""
    order = WeightOrder.of(weights)

    def summed(part: ExampleBatch) -> Array:
        terms = order.terms(weights, part.new)
        sizes = np.abs(terms[:, _leading(part.new.users, terms.sum(axis=0), LISTED)])
        return (sizes / np.maximum(sizes.sum(axis=0), 1e-30)).sum(axis=1)

    totals = sum(_each(summed, fold), np.zeros(len(order.signals)))
    return dict(zip(order.signals, (totals / max(totals.sum(), 1e-30)).tolist(), strict=True))


class LearntWeights(NamedTuple):
    weights: Weights
    shares: dict[str, float]


def learn(expected: Weights, start: Weights, timed: bool, prune: bool, *folds: Sequence[ExampleBatch]) -> LearntWeights:
    """The most probable weights, from the examples of each fold, the earliest first.

    expected: the mean of the prior. start: the last weights, which have the signals that are still in the blend.
    prune: drop the signals that earn too little.
    """
    trim_allocators()  # the threads of `_each` are new, and cannot reuse the memory that earlier tasks have freed
    folds = tuple(list(fold) for fold in folds)
    weights, importances = _fit_gates(expected, start, folds, timed)
    shares = signal_shares(weights, folds[-1])
    earning = _earning(shares)
    if prune and len(earning) < len(shares):
        weights, importances = _fit_gates(expected, weights.keeping(earning), folds, timed)
        shares = signal_shares(weights, folds[-1])
    if timed:
        weights = replace(weights, repeats=_fit_repeats(weights, folds, importances))
    return LearntWeights(weights, component_shares(shares))


def _earning(shares: dict[Signal, float]) -> list[Signal]:
    """The signals whose share of the scores is large enough for them to stay."""
    earning = []
    for name, total in component_shares(shares).items():
        if total >= LEAST_SHARE or COMPONENTS[name].essential:
            own = {key: share for key, share in shares.items() if key[0] == name}
            least = LEAST_SIGNAL_SHARE * max(own.values()) if COMPONENTS[name].overlapping else 0.0
            earning += [key for key, share in own.items() if share >= least]
    return earning


def component_shares(shares: dict[Signal, float]) -> dict[str, float]:
    return {name: sum(share for key, share in shares.items() if key[0] == name) for name, _ in shares}


def _fit_gates(
    expected: Weights, start: Weights, folds: Sequence[Sequence[ExampleBatch]], timed: bool
) -> tuple[Weights, list[float]]:
    """Fit the gates of the signals in `start`. Returns the weights, and how much each fold counted."""
    order = WeightOrder.of(start)
    prior = order.prior(expected)
    vector = order.vector(start)
    choices = [_each(order.choices, (part.new for part in fold)) for fold in folds]
    by_fold = [[(1.0, batch) for batch in batches if len(batch.starts)] for batches in choices]
    decay = period_decay(order.link, by_fold, prior, vector) if timed else 1.0
    importances = [decay**back for back in reversed(range(len(folds)))]
    batches = [(importance, batch) for importance, fold in zip(importances, by_fold, strict=True) for _, batch in fold]
    return order.named(most_probable(Likelihood(order.link, batches, _each), prior, vector), start), importances


def period_decay(link: Mixture, periods: Sequence[Batches], prior: Prior, weights: Array) -> float:
    """How much a period counts of the next: the blend follows a drift, and hedges where the periods just disagree.

    Each period pulls the weights its own way. Where the shop drifts, neighbouring periods pull more alike than distant
    ones, and the latest says most about the next. Where promotions come and go, they do not, and all count the same.
    The decay is the mean squared distance between the pulls of neighbours, over that between the others.
    """
    masses = [sum(batch.chosen.sum() for _, batch in batches if isinstance(batch, Choices)) for batches in periods]
    if len(periods) < 3 or not all(masses):
        return 1.0
    gradients = [Likelihood(link, batches, _each).loss(weights)[1] for batches in periods]
    pulls = [gradient / mass for gradient, mass in zip(gradients, masses, strict=True)]
    together = Likelihood(link, [batch for batches in periods for batch in batches], _each)
    metric = np.linalg.inv(together.information(weights) + prior.precision)
    near: list[float] = []
    far: list[float] = []
    for early, late in combinations(range(len(periods)), 2):
        difference = pulls[early] - pulls[late]
        (near if late == early + 1 else far).append(difference @ metric @ difference)
    return float(np.clip(np.mean(near) / (np.mean(far) + 1e-30), STEEPEST_DECAY, 1))


def user_losses(expected: Weights, fold: Sequence[ExampleBatch]) -> Array:
    """The negative log-likelihood of each user who bought an example, under the best weights for these examples."""
    fold = list(fold)
    weights, _ = _fit_gates(expected, expected, [fold], timed=False)
    order = WeightOrder.of(weights)

    def of_users(part: ExampleBatch) -> Array:
        batch = order.choices(part.new)
        if not len(batch.starts):
            return np.zeros(0)
        return batch.losses(order.link(order.vector(weights), batch.table).values)[0]

    return np.concatenate([np.zeros(0), *_each(of_users, fold)])


def _fit_repeats(
    weights: Weights, folds: Sequence[Sequence[ExampleBatch]], importances: list[float]
) -> dict[str, float]:
    """Own and new items each get a logistic model of being bought.

    An own item then scores what a new one would need in order to be as likely, and a little more.
    """
    counted = [(weight, part) for weight, fold in zip(importances, folds, strict=True) for part in fold]
    own = [(importance, part.own) for importance, part in counted if part.own is not None]
    new = [(importance, part.new) for importance, part in counted]
    own_features = [name for name in own[0][1].columns.names if "/" not in name]
    user_features = [name for name in own_features if name.startswith(("user_", "visit_"))]
    own_weights = _logistic(weights, own, own_features, OWN_ITEMS_FIRST | {"pair_amount": 0.1})
    new_weights = _logistic(weights, new, user_features, {LOG_SCORE: 1.0})
    slope = max(new_weights.pop(LOG_SCORE), 0.5)  # a flat slope would blow up whatever it divides
    repeats = {name: (weight - new_weights.get(name, 0.0)) / slope for name, weight in own_weights.items()}
    repeats[CONSTANT] += OWN_LEAD
    return repeats


def _logistic(
    weights: Weights, counted: Sequence[tuple[float, TrainingExamples]], features: list[str], expected: dict[str, float]
) -> dict[str, float]:
    """Fit a logistic regression of being bought on a constant, the log of the blend's score, and these features."""
    order = WeightOrder.of(weights)
    popularity = order.signals.index((POPULARITY, "sales"))

    def outcomes(examples: TrainingExamples) -> Outcomes:
        terms = order.terms(weights, examples)
        logs = log_scores(terms.sum(axis=0), terms[popularity])
        return Outcomes(np.vstack([np.ones_like(logs), logs, examples.columns.select(features)]), examples.bought)

    importances, parts = zip(*counted, strict=True)
    batches = list(zip(importances, _each(outcomes, parts), strict=True))
    names = [CONSTANT, LOG_SCORE, *features]
    mean = np.array([0.0, *(expected.get(name, 0.0) for name in names[1:])])
    bought = sum(batch.bought.sum() for _, batch in batches)
    total = sum(len(batch.bought) for _, batch in batches)
    average = sum(batch.table.sum(axis=1, dtype=np.float64) for _, batch in batches) / max(total, 1)
    mean[0] = np.log((bought + 0.5) / (total - bought + 0.5)) - np.sum(average * mean)
    precision = np.diag([0.01] + [REPEAT_DEVIATION**-2] * (len(names) - 1))  # the constant is all but free
    fitted = most_probable(Likelihood(linear, batches, _each), Prior(mean, precision), mean)
    return dict(zip(names, fitted.tolist(), strict=True))

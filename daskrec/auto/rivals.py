"""The simpler models that the blend is measured against. One that clearly wins gives the lists instead."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from daskrec.auto.components import COMPONENTS, LAUNCHES, POPULARITY, Blend
from daskrec.auto.examples import ValidationUsers
from daskrec.auto.features import CONSTANT, LOG_SCORE
from daskrec.auto.report import ANY, AUTO, NEW, Figure, clearly_positive
from daskrec.auto.scorer import BlendScorer
from daskrec.auto.weights import OWN_ITEMS_LAST, Gate, Weights
from daskrec.kernels.events import DAY
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.metrics import Moments
from daskrec.models.baselines import BuyAgain, Popular, PopularParameters
from daskrec.models.fitted import Fitted
from daskrec.ranking.measuring import HeldOutUsers, Request, Tally, measure
from daskrec.ranking.ranker import Popularity, Ranker
from daskrec.ranking.rules import Rules
from daskrec.ranking.scorer import Scorer

N = 10  # the places of a list that are judged
POPULAR = "popular"
RECENT = "recent"
BUY_AGAIN = "buy-again"
BASELINES = POPULAR, RECENT, BUY_AGAIN
COMPONENT_OF = {component.model: name for name, component in COMPONENTS.items() if component.model}
FAINT = -12.0  # the exponent of a gate whose component only orders the items that the others do not score
LAUNCH_GAP = 2.0  # between the exponents for popularity and for launches, so that a launch stays below one sale


def rivals_of(weights: Weights, timed: bool) -> dict[str, list[str]]:
    """Each rival, with the kinds of list that it is measured on. Only a cut in time can show repeats."""
    alone = {model: [NEW] for model, name in COMPONENT_OF.items() if name in weights.gates}
    if not timed:
        return {POPULAR: [NEW]} | alone
    return {POPULAR: [NEW, ANY], RECENT: [NEW, ANY], BUY_AGAIN: [ANY]} | alone


def baseline(fitted: Blend, name: str) -> Fitted[PopularParameters]:
    """One of the `BASELINES`, fitted from what the blend has counted."""
    blend = fitted.parameters
    liked_from = fitted.parameters.recipe.reading.liked_from
    if name == POPULAR:
        return Fitted(Popular(), fitted.matrix, PopularParameters(shares=blend.buyers, popularity=blend.buyers))
    order = blend.recent + blend.buyers / (2 * fitted.matrix.shape[0])
    parameters = PopularParameters(shares=blend.recent, popularity=order)
    if name == RECENT:
        return Fitted(Popular(), fitted.matrix, parameters)
    half_life = 2 * blend.clock.period * blend.clock.tick / DAY
    return Fitted(BuyAgain(half_life=half_life, liked_from=liked_from), fitted.matrix, parameters)


def rival_scorer(fitted: Blend, name: str) -> Scorer:
    """A baseline, or a component alone: by the first of its signals, and with no gates."""
    if name in BASELINES:
        return baseline(fitted, name).scorer()
    component = COMPONENT_OF[name]
    signal, *_ = fitted.parameters.weights.gates[component].signals
    return BlendScorer(fitted, Weights({component: Gate({signal: 0.0})}, dict(OWN_ITEMS_LAST)))


def winner_scorer(fitted: Blend, name: str) -> Scorer:
    """The scorer of a rival that has beaten the blend.

    No rival can score an item that has never sold. So in a model with features, the rival is written as a blend, in
    which such items come in `Hybrid`'s order, after those to which the rival gives a positive score.
    """
    learnt = fitted.parameters.weights.gates
    if LAUNCHES not in learnt:
        return rival_scorer(fitted, name)
    sales = {"item_buyers": 1.0} if name == POPULAR else {"item_recent": 1.0, "item_buyers": 0.001}
    level = 0.0 if name in (POPULAR, RECENT) else FAINT
    gates = {POPULARITY: Gate({"sales": level}, sales), LAUNCHES: Gate({"score": level - LAUNCH_GAP}, sales)}
    if name in BASELINES:
        repeats = {CONSTANT: 0.0} | ({"pair_months": 1.0, LOG_SCORE: 0.0} if name == BUY_AGAIN else {LOG_SCORE: 1.0})
        return BlendScorer(fitted, Weights(gates, repeats))
    component = COMPONENT_OF[name]
    signal, *_ = learnt[component].signals
    gates[component] = Gate({signal: learnt[component].signals[signal]})
    return BlendScorer(fitted, Weights(gates, dict(OWN_ITEMS_LAST)))


def measure_rival(fitted: Blend, name: str, kinds: Sequence[str], asked: Sequence[ValidationUsers]) -> dict[str, Tally]:
    popularity = (baseline(fitted, name) if name in BASELINES else fitted).popularity
    return measure_lists(rival_scorer(fitted, name), popularity, kinds, asked)


def measure_lists(
    scorer: Scorer, popularity: Popularity, kinds: Sequence[str], asked: Sequence[ValidationUsers]
) -> dict[str, Tally]:
    """What `evaluate` would find, for each kind of list."""
    n_items = len(popularity.shares)
    request = Request(
        N, Purchases("binary"), ratings=False, lists=True, auc=False, negatives=None, seed=0, per_user=True
    )
    tallies = {kind: Tally() for kind in kinds}
    for users, truth, _ in asked:
        block = HeldOutUsers(users, truth, np.arange(len(users)), np.ones(len(users), bool))
        for kind, tally in tallies.items():
            ranker = Ranker(scorer, popularity, Rules(min(N, n_items), n_items, exclude_seen=kind == NEW))
            tally.add(measure(request, ranker, None, block))
    return tallies


@dataclass
class Scoreboard:
    """By model and kind of list, for each fold: the NDCG of each evaluated user, and the coverage."""

    ndcg: dict[tuple[str, str], list[Array]] = field(default_factory=dict)
    coverage: dict[tuple[str, str], list[float]] = field(default_factory=dict)

    def add(self, model: str, kind: str, tally: Tally, n_items: int) -> None:
        if tally.listed is not None:
            self.ndcg.setdefault((model, kind), []).append(np.concatenate([each for _, each in tally.each["ndcg"]]))
            self.coverage.setdefault((model, kind), []).append(np.count_nonzero(tally.listed[:-1]) / n_items)

    def _complete(self) -> dict[tuple[str, str], Array]:
        """Each model's NDCG by user, over all folds. A component that was dropped before the last fold is left out."""
        return {
            (model, kind): np.concatenate(folds)
            for (model, kind), folds in self.ndcg.items()
            if len(folds) == len(self.ndcg[AUTO, kind])
        }

    def figures(self) -> list[Figure]:
        return [
            Figure.of(model, kind, Moments.of(values), float(np.mean(self.coverage[model, kind])))
            for (model, kind), values in self._complete().items()
        ]

    def winners(self, weights: Weights) -> dict[str, str]:
        """For each kind of list, the best rival if it clearly beat the blend."""
        scores = self._complete()
        rivals = rivals_of(weights, timed=True)
        winners = {}
        for kind in NEW, ANY:
            measured = {model: scores[model, kind] for model in rivals if (model, kind) in scores}
            best = max(measured, key=lambda model: measured[model].mean(), default=None)
            if best is not None and clearly_positive(measured[best] - scores[AUTO, kind]):
                winners[kind] = best
        return winners

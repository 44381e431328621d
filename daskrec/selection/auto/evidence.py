"""How the blend and the baselines scored on the periods that the blend had not yet learnt from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import DAY
from daskrec.kernels.habits import OWN_TRAITS, Clock
from daskrec.kernels.jit import Array
from daskrec.kernels.metrics import LIST_METRICS, Moments, list_metrics
from daskrec.models.baselines import BuyAgain
from daskrec.models.fitted import Fitted
from daskrec.ranking.ranker import Popularity, Ranker
from daskrec.ranking.rules import Rules
from daskrec.ranking.scorer import Scorer, Users
from daskrec.ranking.sparse import OwnScorer, PopularScorer
from daskrec.selection.auto.blend import REACH, Weights
from daskrec.selection.auto.lessons import GATES, gate_of
from daskrec.selection.auto.nesting import users_of
from daskrec.selection.auto.parts import FACTORS, factors_of, neighbours_of

N = 10
AUTO, POPULAR, RECENT, BUY_AGAIN, ALS, KNN = "auto", "popular", "recent", "buy-again", "implicit-als", "item-knn"
NEW, ANY = "new", "any"


def clearly_positive(differences: Array) -> bool:
    """Whether the 95% interval of their mean lies above zero."""
    moments = Moments.of(differences)
    return moments.users > 1 and moments.mean > moments.margin


def figure(model: str, measure: str, moments: Moments) -> dict[str, Any]:
    """A row of `Auto.validation`. For "rmse", the moments are those of the squared errors."""
    mean, power = moments.mean, 0.5 if measure == "rmse" else 1
    margin = min(moments.margin, mean if measure == "rmse" else 1.0)  # one user alone gives no finite margin
    ends = {"low": max(mean - margin, 0.0) ** power, "high": (mean + margin) ** power}
    return {"model": model, "measure": measure, "value": mean**power, **ends, "users": int(moments.users)}


@dataclass
class Scores:
    """NDCG@10 for each user who was asked, by model and kind of list."""

    each: dict[tuple[str, str], Array] = field(default_factory=dict)

    def add(self, fitted: Fitted, blend: Scorer, users: Users, truth: Csr, timed: bool) -> None:
        """`timed`: the truth came after a cut in time, so it may hold repeats."""
        arrays, matrix, clock = fitted.named.arrays, fitted.matrix, Clock(**fitted.named.facts["clock"])
        ever = Popularity.of(arrays["buyers"], matrix.item_counts > 0)
        lately = Popularity.of(arrays["recent"] + arrays["buyers"] / (2 * matrix.shape[0]), matrix.item_counts > 0)
        rivals: dict[str, tuple[Scorer, Users, Popularity]] = {
            AUTO: (blend, users, ever),
            POPULAR: (PopularScorer(ever, arrays["buyers"]), users, ever),
            ALS: (factors_of(fitted).fitted.scorer(), users_of(FACTORS, users), ever),
            KNN: (neighbours_of(fitted).fitted.scorer(), users, ever),
        }
        if timed:
            count = BuyAgain(half_life=2 * clock.period * clock.tick / DAY)._counter(matrix)
            rivals[RECENT] = PopularScorer(lately, arrays["recent"]), users, lately
            rivals[BUY_AGAIN] = OwnScorer(count, lately), users, lately
        for kind in (NEW, ANY) if timed else (NEW,):
            rules = Rules(min(N, matrix.shape[1]), matrix.shape[1], kind == NEW)
            relevant = truth.where(rules.excluded(users.block).find(truth.entry_rows(), truth.indices) < 0)
            rows = np.flatnonzero(relevant.counts())
            for name, (scorer, asked, fallback) in rivals.items():
                if len(rows) and (name, kind) != (BUY_AGAIN, NEW):
                    lists = Ranker(scorer, fallback, rules).lists(asked[rows]).items
                    found = list_metrics(lists, relevant.rows(rows), N)[LIST_METRICS.index("ndcg")]
                    self.each[name, kind] = np.append(self.each.get((name, kind), []), found)

    def rows(self) -> list[dict[str, Any]]:
        return [figure(name, kind, Moments.of(values)) for (name, kind), values in self.each.items()]

    def _winner(self, kind: str, names: tuple[str, ...]) -> str | None:
        """The best of these, if it clearly beat the blend."""
        scored = [name for name in names if (name, kind) in self.each]
        best = max(scored, key=lambda name: self.each[name, kind].mean(), default=None)
        return best if best and clearly_positive(self.each[best, kind] - self.each[AUTO, kind]) else None

    def guarded(self, weights: Weights) -> tuple[Weights, dict[str, str]]:
        """Where a simple model clearly did better, weights that give its lists; and its name, by kind of list."""
        kept = {NEW: self._winner(NEW, (POPULAR, RECENT, ALS)), ANY: self._winner(ANY, (BUY_AGAIN,))}
        if kept[NEW]:
            gates = np.zeros_like(weights.mixture[1:]).reshape(-1, GATES)
            gates[:, 0] = -2 * REACH
            gates[0 if kept[NEW] == ALS else 1, 0] = -3
            gates[1, gate_of("buyers")] = 0.001 if kept[NEW] == RECENT else 1
            gates[1, gate_of("recent")] = kept[NEW] == RECENT
            weights = Weights(np.append(weights.mixture[0], gates), weights.own)
        if kept[ANY]:
            own = np.zeros_like(weights.own)
            own[:2], own[OWN_TRAITS] = (15, 1), 0.01
            weights = Weights(weights.mixture, own)
        return weights, {kind: name for kind, name in kept.items() if name}

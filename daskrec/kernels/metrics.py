"""Accuracy for each user, and its mean over users with a confidence interval."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, search
from daskrec.kernels.jit import Array, kernel, plain

LIST_METRICS = "precision", "recall", "hit_rate", "ndcg", "map", "mrr"


def list_metrics(lists: Array, relevant: Csr, n: int) -> Array:
    """(6, m) float64, in the order of LIST_METRICS.

    lists (m, at most n): items, best first, −1 past the end. relevant: each user's set R, which is not empty.
    With h hits, at the ranks r₁ < r₂ < ...: precision h / n; recall h / |R|; hit rate 1 if h > 0;
    NDCG Σ 1 / log₂(rⱼ + 1) over the same sum for the ranks 1..min(n, |R|); AP Σ (j / rⱼ) / min(n, |R|); RR 1 / r₁.
    """
    gains = 1 / np.log2(np.arange(n) + 2)
    found = np.zeros((len(LIST_METRICS), len(lists)))
    _list_metrics(plain(lists, np.int32), relevant.indptr, relevant.indices, gains, found)
    return found


@kernel
def _list_metrics(lists: Array, indptr: Array, relevant: Array, gains: Array, found: Array) -> None:
    """lists (m, at most n). indptr (m + 1,), relevant: each R, sorted. gains (n,): of each rank. found (6, m)."""
    n = len(gains)
    for user in range(len(lists)):
        first, last = indptr[user], indptr[user + 1]
        hits = 0
        gain = 0.0
        precisions = 0.0
        reciprocal_rank = 0.0
        for place in range(lists.shape[1]):
            if search(relevant, first, last, lists[user, place]) >= 0:
                hits += 1
                gain += gains[place]
                precisions += hits / (place + 1)
                reciprocal_rank = max(reciprocal_rank, 1 / (place + 1))
        most_hits = min(n, last - first)
        ideal_gain = 0.0
        for place in range(most_hits):
            ideal_gain += gains[place]
        found[0, user] = hits / n
        found[1, user] = hits / (last - first)
        found[2, user] = hits > 0
        found[3, user] = gain / ideal_gain
        found[4, user] = precisions / most_hits
        found[5, user] = reciprocal_rank


def auc(relevant: Csr, others: Csr) -> Array:
    """Each user's share of (relevant, other) pairs in which the relevant item scores higher, a tie counting half.

    The values of both blocks are scores. A user without such a pair gets NaN.
    """
    found = np.empty(relevant.n_rows)
    _auc(relevant.indptr, relevant.values.astype(np.float32), others.indptr, plain(others.values, np.float32), found)
    return found


@kernel
def _auc(indptr: Array, scores: Array, other_indptr: Array, other_scores: Array, found: Array) -> None:
    """Two CSR blocks of m users' scores, of which the first is sorted in place where that helps. found (m,)."""
    for user in range(len(found)):
        mine = scores[indptr[user] : indptr[user + 1]]
        theirs = other_scores[other_indptr[user] : other_indptr[user + 1]]
        halves = np.int64(0)  # a win counts 2, and a tie 1
        if min(len(mine), len(theirs)) <= 256:  # comparing all pairs runs on vector lanes
            for score in mine:
                for t in range(len(theirs)):
                    halves += np.int32(score > theirs[t]) + np.int32(score >= theirs[t])
        else:
            mine.sort()
            for other in theirs:
                halves += 2 * len(mine) - np.searchsorted(mine, other) - np.searchsorted(mine, other, side="right")
        found[user] = halves / (2.0 * len(mine) * len(theirs))


class Moments(NamedTuple):
    """Sums over users of a total y and a weight w, for the ratio Σy / Σw. They add up over blocks."""

    users: float = 0
    y: float = 0
    w: float = 0
    yy: float = 0
    yw: float = 0
    ww: float = 0

    @classmethod
    def of(cls, totals: Array, weights: Array | None = None) -> "Moments":
        """Users with a NaN total or no weight are left out. Weights default to 1, which gives the plain mean."""
        weights = np.ones(len(totals)) if weights is None else np.asarray(weights, np.float64)
        counted = ~np.isnan(totals) & (weights > 0)
        y = totals[counted]
        w = weights[counted]
        return cls(len(y), *map(float, (y.sum(), w.sum(), y @ y, y @ w, w @ w)))

    def plus(self, other: "Moments") -> "Moments":
        return Moments(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def mean(self) -> float:
        return self.y / self.w

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval: 1.96 standard errors, with the user as the unit that is sampled."""
        if self.users < 2:
            return float("inf")
        spread = max(self.yy - 2 * self.mean * self.yw + self.mean**2 * self.ww, 0)
        return 1.96 * (spread * self.users / (self.users - 1)) ** 0.5 / self.w

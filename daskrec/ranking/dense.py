"""The simplest way to write a scorer: a score for every item."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from daskrec.errors import SettingError
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.top import new_heaps, offer, read_heaps
from daskrec.ranking.scorer import Scorer, Users

BATCH_CELLS = 500_000  # scores that are held at once


@dataclass(frozen=True)
class DenseScorer(Scorer):
    """`scores(users)` gives an array with a row for each of a few users and a column for each of `n_items` items.

    An item whose score is NaN or infinite is not recommended.
    The time grows with users × items, but the memory does not.
    """

    scores: Callable[[Users], Array]
    n_items: int

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        allowed = np.ones(self.n_items, bool) if allowed is None else allowed
        heaps = new_heaps(len(users), n)
        for start, stop in self._batches(len(users)):
            scores = self._checked_scores(users[start:stop]).ravel()
            indptr = np.arange(stop - start + 1, dtype=np.int64) * self.n_items
            indices = np.tile(np.arange(self.n_items, dtype=np.int32), stop - start)
            candidates = Csr(indptr, indices, scores).where(np.isfinite(scores))
            offer(heaps[start:stop], candidates, allowed, excluded.span(start, stop))
        return read_heaps(heaps)

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        distinct, places = np.unique(rows, return_inverse=True)
        order = np.argsort(places, kind="stable")
        sorted_places = places[order]
        found = np.empty(len(rows), np.float32)
        for start, stop in self._batches(len(distinct)):
            scores = self._checked_scores(users[distinct[start:stop]])
            first, last = np.searchsorted(sorted_places, [start, stop])
            some = order[first:last]
            found[some] = scores[places[some] - start, items[some]]
        return found

    def scaled(self, weights: Array) -> "DenseScorer":
        return DenseScorer(lambda users: self.shown(self._checked_scores(users)) * weights, self.n_items)

    def _batches(self, n_users: int) -> Iterator[tuple[int, int]]:
        size = max(BATCH_CELLS // max(self.n_items, 1), 1)
        return ((start, min(start + size, n_users)) for start in range(0, n_users, size))

    def _checked_scores(self, users: Users) -> Array:
        scores = np.array(self.scores(users), np.float32, order="C")
        expected = len(users), self.n_items
        if scores.shape != expected:
            raise SettingError(f"The model gave scores of shape {scores.shape}, where users × items is {expected}.")
        return scores

"""Score by a weighted mean of models that predict ratings."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskrec.auto.parameters import users_of
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.top import new_heaps, offer, read_heaps
from daskrec.ranking.scorer import Scorer, Users

CELLS = 500_000  # scored at once


@dataclass(frozen=True)
class MeanScorer(Scorer):
    """The weighted mean of the members' raw scores, plus `offset`, within the `scale`. `usable` flags items."""

    members: list[Scorer]
    weights: dict[str, float]
    offset: float
    scale: tuple[float, float]
    usable: Array

    def _mean(self, method: str, users: Users, rows: Array, items: Array) -> Array:
        scores = np.zeros(len(rows), np.float32)
        for member, (name, weight) in zip(self.members, self.weights.items(), strict=True):
            scores += np.float32(weight) * getattr(member, method)(users_of(name, users), rows, items)
        return scores

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        return self._mean("pairs", users, rows, items)

    def cold(self, users: Users, rows: Array, items: Array) -> Array:
        return self._mean("cold", users, rows, items)

    def shown(self, raw: Array) -> Array:
        return np.clip(raw + np.float32(self.offset), *self.scale)

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        if len(self.weights) == 1:
            return self.members[0].top(users_of(next(iter(self.weights)), users), n, allowed, excluded)
        usable = self.usable if allowed is None else self.usable & allowed
        items = np.flatnonzero(usable).astype(np.int32)
        heaps = new_heaps(len(users), n)
        for start, stop in pairwise([*range(0, len(users), CELLS // (len(items) + 1) + 1), len(users)]):
            count = stop - start
            grid = Csr(np.arange(count + 1, dtype=np.int64) * len(items), np.tile(items, count), np.empty(0))
            scores = grid.with_values(self.pairs(users[start:stop], grid.entry_rows(), grid.indices))
            offer(heaps[start:stop], scores, usable, excluded.span(start, stop))
        return read_heaps(heaps)

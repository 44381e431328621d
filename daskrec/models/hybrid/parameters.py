"""The parameters of a model with features, as a fitted model keeps them and as training needs them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.engine.stratified import diverged
from daskrec.ids.sorted_ids import SortedIds
from daskrec.kernels.csr import Csr
from daskrec.kernels.descent import Descent
from daskrec.kernels.jit import Array
from daskrec.kernels.sgd import BIAS, EXTRA, FACTOR_SUM, SQUARED
from daskrec.kernels.simd import padded
from daskrec.kernels.solver import USERS
from daskrec.matrix.features import Encoding, FeatureTable
from daskrec.models.fitted import Learnt
from daskrec.models.hybrid.features import SIDES, Features
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks


@dataclass(frozen=True)
class Layout:
    """Between training's rows and the vectors whose product is a score: users (p, b, 1) and items (q, 1, b).

    Ratings are learnt in units of their deviation, `unit`, which the vectors have in them.
    """

    rule: Descent
    unit: float

    def vectors(self, side: int, whole: Array) -> Array:
        rank = self.rule.rank
        vectors = np.zeros((len(whole), padded(rank + 2)), np.float32)
        np.multiply(whole[:, :rank], np.float32(self.unit**0.5), out=vectors[:, :rank])
        vectors[:, rank + side], vectors[:, rank + 1 - side] = whole[:, rank + BIAS] * np.float32(self.unit), 1
        return vectors

    def whole(self, side: int, vectors: Array) -> Array:
        """The inverse of `vectors`."""
        rank = self.rule.rank
        whole = np.zeros((len(vectors), self.rule.width), np.float32)
        whole[:, :rank] = vectors[:, :rank] / np.float32(self.unit**0.5)
        whole[:, rank + BIAS] = vectors[:, rank + side] / np.float32(self.unit)
        return whole

    def finished(self, side: int, own: Array, features: Csr, shared: Array) -> tuple[Array, Array]:
        """A block's vectors and its Adagrad sums. Ratings aside, a user of whom nothing is known gets zeros."""
        vectors, rank = self.vectors(side, self.rule.composed(own, features, shared)), self.rule.rank
        sums = own[:, rank + FACTOR_SUM : rank + EXTRA].copy()
        if not np.isfinite(np.vecdot(vectors, vectors).sum() + sums.sum()):
            raise diverged("in its last steps")
        if side == USERS and self.rule.loss != SQUARED:
            vectors[(sums[:, 0] == 0) & (features.counts() == 0)] = 0
        return vectors, sums


@dataclass(frozen=True)
class Parameters:
    """One side of a fitted model. Own rows are not kept: they are the vectors less the features' part."""

    side: int
    vectors: RowBlocks[Array]
    sums: Array
    shared: Array
    features: Features

    @classmethod
    def of(cls, layout: Layout, side: int, own: RowBlocks[Array], shared: Array, features: Features) -> "Parameters":
        if not np.isfinite(shared).all():
            raise diverged("in its last steps")
        blocks, sums = [], []
        for rows, (start, stop) in zip(own, own.ranges(), strict=True):
            vectors, some = layout.finished(side, rows, features.weights.span(start, stop), shared)
            blocks.append(BlockRef.spill(vectors))
            sums.append(some)
        return cls(side, RowBlocks(own.divisions, blocks), np.concatenate(sums), shared, features)

    @classmethod
    def read(cls, learnt: Learnt, side: int) -> "Parameters":
        name = SIDES[side]
        sums, shared, *weights = (learnt.arrays[f"{name}-{part}"] for part in _ARRAYS)
        facts = learnt.facts[f"{name}_features"]
        features = Features(Encoding.from_json(facts["columns"]), Csr(*weights), facts["unseen"])
        return cls(side, (learnt.users, learnt.items)[side]["vectors"], sums, shared, features)

    def write(self, learnt: Learnt) -> None:
        name, arrays = SIDES[self.side], (self.sums, self.shared, *self.features.weights)
        (learnt.users, learnt.items)[self.side]["vectors"] = self.vectors
        learnt.arrays |= {f"{name}-{part}": array for part, array in zip(_ARRAYS, arrays, strict=True)}
        facts: dict[str, Any] = {"columns": self.features.encoding.to_json(), "unseen": self.features.unseen}
        learnt.facts[f"{name}_features"] = facts

    def own_rows(self, layout: Layout, codes: Array) -> Array:
        """Training's rows for some codes; zeros for −1, and for those that have never been trained."""
        rule, own = layout.rule, np.zeros((len(codes), layout.rule.width), np.float32)
        if len(trained := np.flatnonzero((codes >= 0) & (self.sums[codes, 0] > 0))):
            some = codes[trained]
            whole = layout.whole(self.side, self.vectors.rows(some))
            rows = rule.decomposed(whole, self.features.weights.rows(some), self.shared)
            rows[:, rule.rank + FACTOR_SUM : rule.rank + EXTRA] = self.sums[some]
            own[trained] = rows
        return own

    def carried_over(
        self, layout: Layout, old: SortedIds, new: SortedIds, table: FeatureTable | None = None
    ) -> tuple[Features, RowBlocks[Array]]:
        """The features and the own rows of the `new` ids, which take in the `old`."""
        codes = old.codes(new.canonical)
        size = max(min(engine.resources().task_bytes // 8, 16_000_000) // (4 * layout.rule.width), 1)
        bounds = np.append(np.arange(0, len(codes), size), len(codes))
        blocks = [BlockRef.spill(self.own_rows(layout, codes[a:b])) for a, b in pairwise(bounds)]
        return self.features.carried_over(codes, new, table), RowBlocks(bounds, blocks)


_ARRAYS = "sums", "shared", "feature-indptr", "feature-indices", "feature-weights"

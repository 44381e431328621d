"""The parameters of a model with features, as a fitted model keeps them and as training needs them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.engine.stratified import diverged
from daskrec.engine.training import History
from daskrec.ids.sorted_ids import SortedIds
from daskrec.kernels.csr import Csr
from daskrec.kernels.descent import Descent
from daskrec.kernels.jit import Array
from daskrec.kernels.sgd import BIAS, EXTRA, FACTOR_SUM, SQUARED
from daskrec.kernels.simd import padded
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix.features import Encoding, FeatureTable
from daskrec.models.factors import FactorParameters
from daskrec.models.hybrid.features import Features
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
class SideParameters:
    """One side of a fitted model. Own rows are not kept: they are the vectors less the features' part."""

    side: int
    vectors: RowBlocks[Array]
    sums: Array
    shared: Array
    features: Features

    @classmethod
    def of(
        cls, layout: Layout, side: int, own: RowBlocks[Array], shared: Array, features: Features
    ) -> "SideParameters":
        if not np.isfinite(shared).all():
            raise diverged("in its last steps")
        blocks, sums = [], []
        for rows, (start, stop) in zip(own, own.ranges(), strict=True):
            vectors, some = layout.finished(side, rows, features.weights.span(start, stop), shared)
            blocks.append(BlockRef.spill(vectors))
            sums.append(some)
        return cls(side, RowBlocks(own.divisions, blocks), np.concatenate(sums), shared, features)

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


@dataclass(frozen=True)
class Objective:
    """What the first fit settles for good: the code of the loss, and the centre and the unit of the values."""

    loss: int
    centre: float
    unit: float


@dataclass(frozen=True)
class FeatureMetadata:
    """columns: the `Encoding`, as JSON. unseen: by column, how many values of the last table had no feature."""

    columns: Any
    unseen: dict[str, int]


@dataclass(frozen=True, kw_only=True, eq=False)
class HybridParameters(FactorParameters):
    """Beside the vectors, each side has Adagrad's sums, a row for each feature, and its features as a CSR matrix."""

    loss: int
    centre: float
    unit: float
    user_sums: Array
    user_shared: Array
    user_feature_indptr: Array
    user_feature_indices: Array
    user_feature_weights: Array
    user_features: FeatureMetadata
    item_sums: Array
    item_shared: Array
    item_feature_indptr: Array
    item_feature_indices: Array
    item_feature_weights: Array
    item_features: FeatureMetadata

    @classmethod
    def of(
        cls, users: SideParameters, items: SideParameters, rank: int, objective: Objective, history: History
    ) -> "HybridParameters":
        return cls(
            rank=rank,
            loss=objective.loss,
            centre=objective.centre,
            unit=objective.unit,
            history=history,
            user_vectors=users.vectors,
            user_sums=users.sums,
            user_shared=users.shared,
            user_feature_indptr=users.features.weights.indptr,
            user_feature_indices=users.features.weights.indices,
            user_feature_weights=users.features.weights.values,
            user_features=FeatureMetadata(users.features.encoding.to_json(), users.features.unseen),
            item_vectors=items.vectors,
            item_sums=items.sums,
            item_shared=items.shared,
            item_feature_indptr=items.features.weights.indptr,
            item_feature_indices=items.features.weights.indices,
            item_feature_weights=items.features.weights.values,
            item_features=FeatureMetadata(items.features.encoding.to_json(), items.features.unseen),
        )

    @property
    def objective(self) -> Objective:
        return Objective(self.loss, self.centre, self.unit)

    @cached_property
    def sides(self) -> tuple[SideParameters, SideParameters]:
        """The users' parameters and the items'."""
        user_weights = Csr(self.user_feature_indptr, self.user_feature_indices, self.user_feature_weights)
        item_weights = Csr(self.item_feature_indptr, self.item_feature_indices, self.item_feature_weights)
        users = Features(Encoding.from_json(self.user_features.columns), user_weights, self.user_features.unseen)
        items = Features(Encoding.from_json(self.item_features.columns), item_weights, self.item_features.unseen)
        return (
            SideParameters(USERS, self.user_vectors, self.user_sums, self.user_shared, users),
            SideParameters(ITEMS, self.item_vectors, self.item_sums, self.item_shared, items),
        )

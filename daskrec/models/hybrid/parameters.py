"""The parameters of a model with features, as a fitted model keeps them and as training needs them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.engine.stratified import diverged, weights_span
from daskrec.engine.training import History
from daskrec.kernels.csr import Csr
from daskrec.kernels.descent import Descent
from daskrec.kernels.jit import Array
from daskrec.kernels.sgd import BIAS, EXTRA, FACTOR_SUM, SQUARED
from daskrec.kernels.simd import padded
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.kernels.sparse_rows import SparseRows
from daskrec.matrix import Interactions, growing
from daskrec.matrix.features import Encoding, FeatureTable
from daskrec.models.factors import FactorParameters
from daskrec.models.hybrid.features import SIDES, SideFeatures
from daskrec.models.parameters import ItemTable, NamedParameters, UserTable
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

BLOCK_BYTES = 16_000_000  # of the rows that an update carries over


@dataclass(frozen=True)
class VectorLayout:
    """Converts between the rows that SGD trains and the vectors whose product is a score: (p, b, 1) and (q, 1, b).

    SGD learns ratings in multiples of their deviation, `unit`. The vectors give them on the rating scale.
    """

    descent: Descent
    unit: float

    def vectors(self, side: int, rows: Array) -> Array:
        """The vectors of training rows that include their features' part."""
        rank = self.descent.rank
        vectors = np.zeros((len(rows), padded(rank + 2)), np.float32)
        np.multiply(rows[:, :rank], np.float32(self.unit**0.5), out=vectors[:, :rank])
        vectors[:, rank + side] = rows[:, rank + BIAS] * np.float32(self.unit)
        vectors[:, rank + 1 - side] = 1
        return vectors

    def training_rows(self, side: int, vectors: Array) -> Array:
        """The inverse of `vectors`."""
        rank = self.descent.rank
        rows = np.zeros((len(vectors), self.descent.width), np.float32)
        rows[:, :rank] = vectors[:, :rank] / np.float32(self.unit**0.5)
        rows[:, rank + BIAS] = vectors[:, rank + side] / np.float32(self.unit)
        return rows

    def finished(self, side: int, own: Array, features: Csr, shared: Array) -> tuple[Array, Array]:
        """A block's vectors and its Adagrad sums. Ratings aside, a user of whom nothing is known gets zeros."""
        vectors = self.vectors(side, self.descent.composed(own, features, shared))
        rank = self.descent.rank
        sums = own[:, rank + FACTOR_SUM : rank + EXTRA].copy()
        if not np.isfinite(np.vecdot(vectors, vectors).sum() + sums.sum()):
            raise diverged("in its last steps")
        if side == USERS and self.descent.loss != SQUARED:
            vectors[(sums[:, 0] == 0) & (features.counts() == 0)] = 0
        return vectors, sums

    def own_rows(self, side: int, vectors: Array, sums: Array, features: Csr, shared: Array) -> Array:
        """The inverse of `finished`. Rows that have never been trained are zeros."""
        rank = self.descent.rank
        own = np.zeros((len(vectors), self.descent.width), np.float32)
        if len(trained := np.flatnonzero(sums[:, 0] > 0)):
            composed = self.training_rows(side, vectors[trained])
            rows = self.descent.decomposed(composed, features.rows(trained), shared)
            rows[:, rank + FACTOR_SUM : rank + EXTRA] = sums[trained]
            own[trained] = rows
        return own


@dataclass(frozen=True)
class SideParameters:
    """One side of a fitted model: its vectors, their Adagrad sums, and in `shared` a row for each feature.

    The row of a user's or an item's own id is not kept, because it is the vector less the features' part.
    """

    side: int
    vectors: RowBlocks[Array]
    sums: RowBlocks[Array]
    shared: Array
    features: SideFeatures

    @classmethod
    def of(
        cls, layout: VectorLayout, side: int, own: RowBlocks[Array], shared: Array, features: SideFeatures
    ) -> "SideParameters":
        if not np.isfinite(shared).all():
            raise diverged("in its last steps")
        held = BlockRef.of(shared)
        results = engine.persist(
            engine.task("finish", _finished, layout, side, block, weights_span(features.weights, start, stop), held)
            for block, (start, stop) in zip(own.blocks, own.ranges(), strict=True)
        )
        both = RowBlocks(own.divisions, results)
        return cls(side, both.map(getitem, 0), both.map(getitem, 1), shared, features)

    def own_rows(self, layout: VectorLayout, codes: Array) -> Array:
        """The rows that SGD trains for these users or items, without their features' part."""
        weights = self.features.weights.rows(codes)
        return layout.own_rows(self.side, self.vectors.rows(codes), self.sums.rows(codes), weights, self.shared)

    def carried_over(
        self, layout: VectorLayout, old: Interactions, new: Interactions, table: FeatureTable | None = None
    ) -> tuple[SideFeatures, RowBlocks[Array]]:
        """The features and the own rows for the ids of the `new` matrix, which include those of the `old` one."""
        side = self.side
        held = BlockRef.of(self.shared)
        limit = min(engine.resources().task_bytes // 8, BLOCK_BYTES)
        row_bytes = 4 * layout.descent.width
        old_divisions = old.row_counts[side].rechunk(self.vectors.divisions, limit, per_row=row_bytes)
        tasks = []
        for start, stop in pairwise(old_divisions.tolist()):
            vectors = engine.span(self.vectors, start, stop)
            sums = engine.span(self.sums, start, stop)
            weights = weights_span(self.features.weights, start, stop)
            tasks.append(
                engine.task("carry-over", layout.own_rows, side, vectors, sums, weights, held, spill="resident")
            )
        own = RowBlocks(old_divisions, engine.persist(tasks))

        old_ids = old.vocabularies[side]
        new_ids = new.vocabularies[side]
        new_divisions = new.row_counts[side].rechunk(new_ids.blocks.divisions, limit, per_row=row_bytes)
        own = growing.carried_over(own, old_ids, new_ids, np.zeros(layout.descent.width, np.float32), new_divisions)
        return self.features.carried_over(old_ids, new_ids, table), own


def _finished(layout: VectorLayout, side: int, own: Array, features: Csr, shared: Array) -> tuple[BlockRef[Array], ...]:
    return tuple(map(BlockRef.spill, layout.finished(side, own, features, shared)))


@dataclass(frozen=True)
class Objective:
    """The code of the loss, and the centre and the unit of the values. Updates keep those of the first fit."""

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
    """Beside the vectors, each side has Adagrad's sums, a row for each feature, and its features as `SparseRows`."""

    loss: int
    centre: float
    unit: float
    user_sums: UserTable
    user_shared: Array
    user_feature_codes: Array
    user_feature_indptr: Array
    user_feature_indices: Array
    user_feature_weights: Array
    user_features: FeatureMetadata
    item_sums: ItemTable
    item_shared: Array
    item_feature_codes: Array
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
            user_feature_codes=users.features.weights.codes,
            user_feature_indptr=users.features.weights.stored.indptr,
            user_feature_indices=users.features.weights.stored.indices,
            user_feature_weights=users.features.weights.stored.values,
            user_features=FeatureMetadata(users.features.encoding.to_json(), users.features.unseen),
            item_vectors=items.vectors,
            item_sums=items.sums,
            item_shared=items.shared,
            item_feature_codes=items.features.weights.codes,
            item_feature_indptr=items.features.weights.stored.indptr,
            item_feature_indices=items.features.weights.stored.indices,
            item_feature_weights=items.features.weights.stored.values,
            item_features=FeatureMetadata(items.features.encoding.to_json(), items.features.unseen),
        )

    @classmethod
    def migrate(cls, named: NamedParameters, settings: dict[str, Any]) -> NamedParameters:
        """Format 1 has the sums as plain arrays, and a row of features for every id."""
        if "sums" in named.users:
            return named
        users = dict(named.users)
        items = dict(named.items)
        arrays = dict(named.arrays)
        for name, tables in zip(SIDES, (users, items), strict=True):
            tables["sums"] = RowBlocks.of(arrays.pop(f"{name}-sums"))
            indptr = arrays[f"{name}-feature-indptr"]
            codes = np.flatnonzero(np.diff(indptr)).astype(np.int32)
            arrays[f"{name}-feature-codes"] = codes
            arrays[f"{name}-feature-indptr"] = np.append(indptr[codes], indptr[-1])
        return replace(named, users=users, items=items, arrays=arrays)

    @property
    def objective(self) -> Objective:
        return Objective(self.loss, self.centre, self.unit)

    @cached_property
    def sides(self) -> tuple[SideParameters, SideParameters]:
        """The users' parameters and the items'."""
        user_rows = Csr(self.user_feature_indptr, self.user_feature_indices, self.user_feature_weights)
        item_rows = Csr(self.item_feature_indptr, self.item_feature_indices, self.item_feature_weights)
        user_weights = SparseRows(self.user_feature_codes, user_rows)
        item_weights = SparseRows(self.item_feature_codes, item_rows)
        users = SideFeatures(Encoding.from_json(self.user_features.columns), user_weights, self.user_features.unseen)
        items = SideFeatures(Encoding.from_json(self.item_features.columns), item_weights, self.item_features.unseen)
        return (
            SideParameters(USERS, self.user_vectors, self.user_sums, self.user_shared, users),
            SideParameters(ITEMS, self.item_vectors, self.item_sums, self.item_shared, items),
        )

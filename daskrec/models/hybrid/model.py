"""`Hybrid` and `FactorizationMachine`: their settings, and what they answer."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack, cast

import numpy as np

from daskrec.engine import stratified
from daskrec.errors import SettingError
from daskrec.ingest import Log
from daskrec.kernels import sgd
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix import Interactions
from daskrec.matrix.features import FeatureTable
from daskrec.models import queries, visitors
from daskrec.models.base import FitOptions
from daskrec.models.factors import FactorModel
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid.features import (
    SIDES,
    SideFeatures,
    digest_of,
    feature_table,
    feature_tables,
    with_described,
)
from daskrec.models.hybrid.parameters import HybridParameters, SideParameters, VectorLayout
from daskrec.models.hybrid.training import LOSSES, Training
from daskrec.models.queries import ListOptions
from daskrec.models.settings import LARGEST_RANK, MOST_ITERATIONS, SCALES, choice, flag, number, whole
from daskrec.models.terms import NO_ITEM, Term, cut_to_scale
from daskrec.ranking.scorer import ScoreTransform
from daskrec.storage.outputs import PathLike
from daskrec.storage.row_blocks import RowBlocks

if TYPE_CHECKING:
    import pandas as pd

NEGATIVES = 2048  # items that a new user's history is ranked against
FEWEST_PASSES = 20  # over that history
FEWEST_WARM_EPOCHS = 3  # in an update


@dataclass(kw_only=True, eq=False)
class Hybrid(FactorModel[HybridParameters]):
    """Matrix factorisation over features (Kula, 2015): a pair scores b_u + b_i + p·q, each a sum over features.

    loss: "warp" or "bpr" rank purchases above other items, "logistic" classifies them, "squared" predicts ratings.
    learning_rate: Adagrad's. By default it follows the loss and the number of factors.
    regularization: the L2 penalty in each step; by default it follows the loss and the size of the data.
    user_regularization, item_regularization: one side's, in its place.
    max_sampled: the most negatives that are drawn for a pair.
    user_identity, item_identity: whether each also has a feature of its own.
    user_dropout, item_dropout: on a side with features, the share of steps without identities, as newcomers are.
    blocks: of users, and of items. That many tasks can run at once. By default it follows the size of the data.
    """

    name = "hybrid"
    parameters_type = HybridParameters
    takes = frozenset({"user_features", "item_features", "exact_ids"})
    machine: ClassVar[bool] = False  # whether it is a factorization machine

    factors: int = whole(64, high=LARGEST_RANK)
    loss: str = choice("warp", tuple(LOSSES))
    epochs: int = whole(20, high=MOST_ITERATIONS)
    seed: int = whole(0, low=0)
    learning_rate: float | None = number(None, above=True)
    regularization: float | None = number(None)
    user_regularization: float | None = number(None)
    item_regularization: float | None = number(None)
    max_sampled: int = whole(30, high=10_000)
    user_identity: bool = flag(True)
    item_identity: bool = flag(True)
    user_dropout: float = number(0.1, high=0.9)
    item_dropout: float = number(0.0, high=0.9)
    scale: str = choice("log", SCALES)
    liked_from: float | None = number(None, low=-math.inf)
    blocks: int | None = whole(None, high=stratified.MOST_BLOCKS)

    # Fitting

    @serial_blas()
    def fit(
        self,
        data: Interactions | Log,
        user_features: "pd.DataFrame | None" = None,
        item_features: "pd.DataFrame | None" = None,
        *,
        checkpoint: PathLike | None = None,
        exact_ids: bool = False,
    ) -> Self:
        """Features are DataFrames indexed by id. Their users and items need not be in the log.

        exact_ids: ids of a table that differ from the log's only by zeros or rounding really are other ids.
        """
        tables = feature_tables(data, user_features, item_features)
        for name, table, identity in zip(SIDES, tables, (self.user_identity, self.item_identity), strict=True):
            if table is None and not identity:
                raise SettingError(
                    f"With {name}_identity=False, {name}s are known only by their features. Give {name}_features."
                )
        matrix = with_described(self._matrix_of(data, checkpoint), tables, exact_ids)
        return self._train(matrix, FitOptions(checkpoint=checkpoint, features=tables, exact_ids=exact_ids))

    def check_kind(self, kind: str) -> None:
        if self.loss == "squared" and kind != "rating":
            raise SettingError(
                'loss="squared" predicts ratings, and this log has amounts. Name the column with rating= (--rating), '
                "or use another loss."
            )

    def _fit(self, matrix: Interactions, options: FitOptions) -> HybridParameters:
        checkpoint = options.checkpoint
        features = [SideFeatures.of(table, matrix, side) for side, table in enumerate(options.features)]
        training = Training(self, matrix)
        saved = self._checkpoint_folder(checkpoint, matrix, feature_data=checkpoint and digest_of(features))
        return training.train(training.objective(), features, self.epochs, checkpoint=saved)

    def _warm_fit(self, fitted: Fitted[HybridParameters], matrix: Interactions) -> HybridParameters:
        """Train for a few epochs from the known parameters. Their number follows how much the matrix has grown."""
        training = Training(self, matrix)
        layout = training.layout(fitted.parameters.objective)
        known = fitted.parameters.sides
        features, own = zip(*(side.carried_over(layout, fitted.matrix, matrix) for side in known), strict=True)
        warm = [*own, *(RowBlocks.of(side.shared) for side in known)]
        needed = math.ceil(4 * self.epochs * abs(matrix.nnz - fitted.matrix.nnz) / max(matrix.nnz, 1))
        epochs = min(max(needed, FEWEST_WARM_EPOCHS), self.epochs)
        return training.train(fitted.parameters.objective, features, epochs, warm)

    # Newcomers

    def add_users(self, features: "pd.DataFrame", *, exact_ids: bool = False) -> Self:
        """Add users who are described by their features, with no training. Known users get the new values."""
        return self._add(USERS, features, exact_ids)

    def add_items(self, features: "pd.DataFrame", *, exact_ids: bool = False) -> Self:
        """Add items that are described by their features, with no training. Known items get the new values."""
        return self._add(ITEMS, features, exact_ids)

    @serial_blas()
    def _add(self, side: int, frame: Any, exact_ids: bool) -> Self:
        fitted = self.fitted
        old = fitted.parameters
        table = self._newcomers(side, frame)
        tables = (table, None) if side == USERS else (None, table)
        matrix = with_described(fitted.matrix, tables, exact_ids, newcomers=True)
        layout = Training(cast(Hybrid, fitted.model), matrix).layout(old.objective)
        known = old.sides[side]
        features, own = known.carried_over(layout, fitted.matrix, matrix, table)
        changed = SideParameters.of(layout, side, own, known.shared, features)
        users, items = (changed, old.sides[ITEMS]) if side == USERS else (old.sides[USERS], changed)
        if ignored := features.ignored(side):
            logging.getLogger("daskrec").info("%s", ignored)
        return self._extend(fitted, matrix, HybridParameters.of(users, items, old.rank, old.objective, old.history))

    def _newcomers(self, side: int, frame: Any) -> FeatureTable:
        table = feature_table(frame, "features", self.fitted.matrix.facts.settings.get(SIDES[side]))
        self.fitted.parameters.sides[side].features.require_columns(table, side)
        return table

    @property
    def unseen_values(self) -> dict[str, dict[str, int]]:
        """For "user" and "item", by column: how many values of the last table given were ignored as unknown."""
        parameters = self.fitted.parameters
        return {"user": dict(parameters.user_features.unseen), "item": dict(parameters.item_features.unseen)}

    def recommend_for(
        self,
        history: Mapping[Any, float] | Any = (),
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        *,
        user: Any = None,
        features: Mapping[str, Any] | None = None,
        **options: Unpack[ListOptions],
    ) -> "pd.DataFrame":
        """The best n items for someone who is not in the model, from their `history`, their `features`, or both.

        With `user`, the history is that user's current basket, and `features` count only if the user is unknown.
        """
        fitted = self.fitted
        query = queries.parse_query(fitted, n, exclude_seen, allow, deny, **options)
        fold_in = None
        if features is not None:
            known = fitted.parameters.sides[USERS].features
            table = self._newcomers(USERS, known.one_row(features))
            if (weights := known.encoding.encode(table, np.zeros(1, np.int32), 1)[0]).nnz:
                fold_in = partial(cast(Hybrid, fitted.model)._fold_in, fitted, features=weights)
        return visitors.recommend_for(fitted, history, query, user, fold_in)

    def _fold_in_known(self, fitted: Fitted[HybridParameters], block: MatrixBlock, user: int) -> dict[str, Array]:
        weights = fitted.parameters.sides[USERS].features.weights.span(user, user + 1)
        return self._fold_in(fitted, block, weights if weights.nnz else None)

    def _fold_in(
        self, fitted: Fitted[HybridParameters], block: MatrixBlock, features: Csr | None = None
    ) -> dict[str, Array]:
        """Train one more user, starting from the row that their features give. The items stay fixed."""
        layout = self._layout(fitted)
        table = fitted.parameters.item_vectors
        descent = layout.descent
        pairs = Training(self, fitted.matrix).examples(fitted.parameters.objective)(block)
        user = np.zeros((1, descent.width), np.float32)
        if features is not None:
            user = descent.composed(user, features, fitted.parameters.user_shared)
        elif not pairs.nnz:
            return {"vectors": 0 * layout.vectors(USERS, user)}

        def drawn() -> tuple[Array, Array]:
            sold = np.flatnonzero(fitted.matrix.item_counts).astype(np.int32)
            sgd.shuffle(sold, descent.seed_for(0))
            return sold[:NEGATIVES], layout.training_rows(ITEMS, table.rows(sold[:NEGATIVES]))

        codes, rows = fitted.once("negatives", drawn)
        negatives = rows[~np.isin(codes, pairs.indices)]
        history = layout.training_rows(ITEMS, table.rows(pairs.indices))
        descent.fold_in(user, pairs.values, history, negatives, max(self.epochs, FEWEST_PASSES))
        return {"vectors": layout.vectors(USERS, user)}

    # Scores

    def predicts_ratings(self, matrix: Interactions) -> bool:
        return self.loss == "squared"

    def _layout(self, fitted: Fitted[HybridParameters]) -> VectorLayout:
        return Training(self, fitted.matrix).layout(fitted.parameters.objective)

    def _score_transform(self, fitted: Fitted[HybridParameters]) -> ScoreTransform:
        layout = self._layout(fitted)
        facts = fitted.matrix.facts
        users, items = (layout.vectors(side, np.zeros((1, layout.descent.width)))[0] for side in (USERS, ITEMS))
        scale = (facts.lowest, facts.highest) if self.loss == "squared" else None
        return ScoreTransform(offset=fitted.parameters.centre, scale=scale, blanks=(users, items))

    def _recommendable(self, fitted: Fitted[HybridParameters], vectors: Array, start: int) -> Array:
        return vectors[:, : self.factors].any(axis=1) | (fitted.matrix.item_counts[start : start + len(vectors)] > 0)

    def _contributions(self, fitted: Fitted[HybridParameters], user: int, item: int) -> list[Term]:
        """A term for each of the item's features, one for the item itself, and the baseline that all items share.

        A factorization machine has one more for the pairs of those features. A rating has one if it is cut to scale.
        """
        layout = self._layout(fitted)
        known = fitted.parameters.sides[ITEMS]
        weights = known.features.weights.span(item, item + 1)
        rows = [known.own_rows(layout, np.array([item])), known.shared[weights.indices] * weights.values[:, None]]
        parts = layout.vectors(ITEMS, np.concatenate(rows)).astype(np.float64)
        vector = fitted.parameters.user_vectors.rows(np.array([user]))[0]
        user_bias = float(vector[self.factors])
        labels = ["item", *map(known.features.encoding.label, weights.indices)]
        terms = list(zip(labels, (parts @ vector - user_bias).tolist(), strict=True))
        if self.machine:
            factors = parts[:, : self.factors]
            products = (np.square(factors.sum(axis=0)).sum() - np.square(factors).sum()) / 2
            terms.append(("feature pairs", float(products * vector[self.factors + 1])))
        transform = self._score_transform(fitted)
        terms.append(("baseline", user_bias + transform.offset))
        if transform.scale:
            score = sum(amount for _, amount in terms)
            terms += [(part, amount) for part, _, amount in cut_to_scale(score, transform.scale)]
        return [(part, NO_ITEM, amount) for part, amount in terms if abs(amount) > 1e-6]

    @property
    def user_biases(self) -> "pd.Series":
        """The part of each user's scores that is the same for all items. It does not include the mean rating."""
        return self._biases(USERS)

    @property
    def item_biases(self) -> "pd.Series":
        """The part of each item's score that is the same for all users."""
        return self._biases(ITEMS)

    def _summary(self) -> str:
        fitted = self.fitted
        lines = (one.features.summary(fitted.matrix, one.side) for one in fitted.parameters.sides)
        return "\n".join(filter(None, lines))


@dataclass(kw_only=True, eq=False)
class FactorizationMachine(Hybrid):
    """A factorization machine (Rendle, 2010): `Hybrid`, plus every pair among a user's features and among an item's."""

    name = "fm"
    machine = True

"""From a hybrid model's settings and a matrix to the settings of SGD, and to the fitted parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from daskrec import engine
from daskrec.engine import stratified
from daskrec.engine.training import Checkpoint
from daskrec.kernels import sgd
from daskrec.kernels.csr import offsets
from daskrec.kernels.descent import Descent
from daskrec.kernels.examples import Examples, typical
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix import Interactions
from daskrec.models.hybrid.features import SideFeatures, active_rows
from daskrec.models.hybrid.parameters import HybridParameters, Objective, SideParameters, VectorLayout
from daskrec.storage.row_blocks import RowBlocks

if TYPE_CHECKING:
    from daskrec.models.hybrid.model import Hybrid

LOSSES = {"warp": sgd.WARP, "bpr": sgd.BPR, "logistic": sgd.SAMPLED_LOGISTIC, "squared": sgd.SQUARED}
FIRST_STEPS = {"warp": 0.4, "bpr": 0.8, "logistic": 0.8, "squared": 0.25}  # the learning rate times √factors


@dataclass(frozen=True)
class Training:
    """Derives everything that SGD needs from a model's settings and a matrix, and runs it."""

    model: "Hybrid"
    matrix: Interactions

    def objective(self) -> Objective:
        """Choose the loss, and the centre and the unit in which the matrix's values are learnt."""
        model = self.model
        matrix = self.matrix
        facts = matrix.facts
        loss = LOSSES[model.loss]
        if loss == sgd.SQUARED:
            return Objective(loss, facts.mean, facts.deviation or 1.0)
        purchases = matrix.purchases(model.scale, model.liked_from)
        unit = 1.0
        if purchases.liked_from is not None:
            loss = sgd.LOGISTIC if model.loss == "logistic" and facts.lowest < purchases.liked_from else loss
        elif model.scale != "binary":
            sample = Examples(loss, purchases).sample
            first_pairs = offsets(np.array(list(matrix.by_user.map(_pair_count))))[:-1]
            blocks = zip(matrix.by_user.blocks, first_pairs.tolist(), strict=True)
            unit = typical(engine.compute(engine.task("sample-weights", sample, *at, matrix.nnz) for at in blocks))
        return Objective(loss, 0.0, unit)

    def examples(self, objective: Objective) -> Examples:
        purchases = self.matrix.purchases(self.model.scale, self.model.liked_from)
        return Examples(objective.loss, purchases, objective.centre, objective.unit)

    def _step_rule(self, side: int, sharing: float) -> sgd.StepRule:
        """One side's learning rates and penalties. A feature that more rows share learns faster, and is penalised less.

        sharing: how many users or items have a feature, on average. It is 0 without features.
        """
        model = self.model
        rate = model.learning_rate
        penalty = (model.user_regularization, model.item_regularization)[side]
        if rate is None:
            rate = min(FIRST_STEPS[model.loss] / model.factors**0.5, 0.25)
        if penalty is None:
            penalty = model.regularization
        if penalty is None:
            penalty = self._usual_penalty()
            penalty *= 1.5 if sharing and side == ITEMS and model.loss != "squared" else 1  # leave more to the features
        dropout = (model.user_dropout, model.item_dropout)[side] if sharing else 0.0
        has_identity = (model.user_identity, model.item_identity)[side]
        return sgd.StepRule(
            rate=np.float32(rate),
            penalty=np.float32(penalty),
            shared_rate=np.float32(rate * np.clip(sharing**0.25, 1, 3)),
            shared_penalty=np.float32(penalty * np.clip(5 / max(sharing, 5), 0.1, 1)),
            dropout=np.float32(dropout if has_identity else 1),
        )

    def _usual_penalty(self) -> float:
        """The default L2 penalty, which falls as the data grows."""
        loss = self.model.loss
        pairs = self.matrix.nnz
        if loss == "squared":
            return float(np.clip(0.47 / (pairs / sum(self.matrix.active)) ** 0.5, 0.03, 0.11))
        return (0.05 if loss == "warp" else 0.015) * float(np.clip((100_000 / pairs) ** 0.4, 0.15, 2.5))

    def layout(self, objective: Objective, sharing: Sequence[float] = (0, 0)) -> VectorLayout:
        descent = Descent(
            rank=self.model.factors,
            seed=self.model.seed,
            loss=objective.loss,
            machine=self.model.machine,
            step_rules=(self._step_rule(USERS, sharing[USERS]), self._step_rule(ITEMS, sharing[ITEMS])),
            draws=self.model.max_sampled,
            n_items=self.matrix.active[ITEMS],
        )
        return VectorLayout(descent, objective.unit if self.model.loss == "squared" else 1.0)

    def train(
        self,
        objective: Objective,
        features: Sequence[SideFeatures],
        epochs: int,
        warm: list[RowBlocks[Array]] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> HybridParameters:
        matrix = self.matrix
        user_features, item_features = features
        user_side = stratified.UserSide(user_features.weights, len(user_features.encoding), active_rows(matrix, USERS))
        item_weights = item_features.weights.span(0, matrix.shape[ITEMS])
        item_side = stratified.ItemSide(item_weights, len(item_features.encoding), matrix.item_counts > 0)
        sides = user_side, item_side
        layout = self.layout(objective, [features[side].sharing(matrix, side) for side in (USERS, ITEMS)])
        divisions = stratified.user_divisions(
            matrix.user_rows, item_side.active, layout.descent.width, self.model.blocks
        )
        stratified.require_memory(layout.descent, divisions, matrix.user_rows, sides)
        examples = self.examples(objective)
        spans = (engine.span(matrix.by_user, start, stop) for start, stop in pairwise(divisions))
        blocks = engine.persist(engine.task("weigh-users", examples, span, spill="resident") for span in spans)
        tables, history = stratified.stratified(
            layout.descent,
            RowBlocks(divisions, blocks),
            sides,
            name=self.model.name,
            epochs=epochs,
            n_pairs=self.matrix.nnz,
            warm=warm,
            checkpoint=checkpoint,
        )
        users, items = (
            SideParameters.of(layout, side, tables[side], tables[2 + side].whole(), features[side])
            for side in (USERS, ITEMS)
        )
        return HybridParameters.of(users, items, self.model.factors, objective, history)


def _pair_count(block: MatrixBlock) -> int:
    return block.pairs.nnz

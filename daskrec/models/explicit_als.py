"""ALS on ratings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from daskrec.engine.alternate import EarlyStopping, Validation
from daskrec.engine.training import History
from daskrec.errors import SettingError
from daskrec.ingest import Log
from daskrec.kernels.jit import Array
from daskrec.kernels.least_squares import Explicit
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix import Interactions
from daskrec.matrix.held_out import held_out
from daskrec.models.alternating import AlternatingModel
from daskrec.models.base import FitOptions
from daskrec.models.factors import FactorParameters, item_table
from daskrec.models.fitted import Fitted
from daskrec.models.settings import LARGEST_RANK, MOST_ITERATIONS, choice, flag, number, whole
from daskrec.models.terms import NO_ITEM, Term, cut_to_scale
from daskrec.ranking.scorer import ScoreTransform
from daskrec.storage.outputs import PathLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass(kw_only=True, eq=False)
class ExplicitALS(AlternatingModel):
    """ALS-WR (Zhou et al., 2008): squared error over observed cells, plus λ Σ count · ‖row‖².

    regularization: λ. Given alone, it makes the loss plain ALS-WR. Without it, this setting and the next two follow
        σ, the standard deviation of the ratings: λ = 0.04 σ, damping = 6.5 σ and bias_penalty = 0.4 / σ.
        Without biases, damping would pull predictions towards 0, so the default is then λ = 0.09 σ alone.
    damping: a flat penalty added to each row's λ · count. It holds back users and items with few ratings.
    bias_penalty: the weight of a squared bias in ‖row‖², where a squared factor weighs 1.
    biases: predict μ + b_u + b_i + u·m, with the biases learnt jointly with the factors.
    nonnegative: factors, but not biases, are at least 0. Each row is then an exact constrained solve.
    solver: "cg" takes `steps` conjugate gradient steps from the last solution; "exact" solves each row.
    patience: with a validation log, stop after this many iterations without a better RMSE, and keep the best.
    """

    name = "explicit-als"
    takes = frozenset({"validation", "exact_ids"})

    factors: int = whole(30, high=LARGEST_RANK)
    regularization: float | None = number(None)
    damping: float | None = number(None)
    bias_penalty: float | None = number(None, low=1e-9, high=1e9)
    iterations: int = whole(15, high=MOST_ITERATIONS)
    seed: int = whole(0, low=0)
    biases: bool = flag(True)
    nonnegative: bool = flag(False)
    solver: str = choice("cg", ("cg", "exact"))
    steps: int = whole(2, high=LARGEST_RANK)
    patience: int | None = whole(None)

    def fit(
        self,
        data: Interactions | Log,
        validation: Interactions | Log | None = None,
        *,
        checkpoint: PathLike | None = None,
        exact_ids: bool = False,
    ) -> Self:
        """With a `validation` log, `history` has its RMSE, over the pairs whose user and item are in training.

        A matrix serves too, if it comes from the same `hold_out` as `data`.
        exact_ids: validation ids that look like damaged forms of the log's, such as 101 for 0101, really are different.
        """
        if validation is not None:
            if not isinstance(validation, Interactions | Log):
                raise SettingError(f"validation must be a Log, not a {type(validation).__name__}. Use read_log.")
            self.check_kind(validation.kind if isinstance(validation, Log) else validation.facts.kind)
        if self.patience is not None and validation is None:
            raise SettingError("patience stops on the RMSE of a validation log. Give one to fit (--validation).")
        options = FitOptions(checkpoint=checkpoint, validation=validation, exact_ids=exact_ids)
        return self._train(self._matrix_of(data, checkpoint), options)

    def check_kind(self, kind: str) -> None:
        if kind != "rating":
            raise SettingError(
                "ExplicitALS predicts ratings, and this log has amounts. Name the column with rating= (--rating), "
                "or use ImplicitALS."
            )

    def _fit(self, matrix: Interactions, options: FitOptions) -> FactorParameters:
        validation = options.validation
        checkpoint = options.checkpoint
        exact_ids = options.exact_ids
        if validation is None:
            return super()._fit(matrix, options)
        if isinstance(validation, Log):
            validation = held_out(validation, matrix, "the validation log", exact_ids=exact_ids, overridable=False)
        if not validation.has_ids_of(matrix):
            raise SettingError("The validation matrix has other ids than the training matrix. Give its Log instead.")
        if not validation.nnz:
            raise SettingError("No row of the validation log has both a user and an item that are in training.")
        solver = self._solver(matrix)
        saved = self._checkpoint_folder(checkpoint, matrix, validation_data=checkpoint and validation.fingerprint)
        checked = Validation(validation.by_user, solver.squared_errors)
        return self._alternate(matrix, validation=checked, checkpoint=saved)

    def _solver(self, matrix: Interactions) -> Explicit:
        facts = matrix.facts
        spread = max(facts.deviation, 1e-3)
        if self.regularization is None:
            regularization = (0.04 if self.biases else 0.09) * spread
            damping = 6.5 * spread if self.biases else 0.0
            bias_penalty = 0.4 / spread
        else:  # plain ALS-WR
            regularization = self.regularization
            damping = 0.0
            bias_penalty = 1.0
        return Explicit(
            rank=self.factors,
            seed=self.seed,
            regularization=regularization,
            damping=damping if self.damping is None else self.damping,
            anchor=(self.bias_penalty or bias_penalty) ** -0.5,
            steps=self.steps if self.solver == "cg" and not self.nonnegative else None,
            nonnegative=self.nonnegative,
            biases=self.biases,
            mean=facts.mean if self.biases else 0.0,
            scale=(facts.lowest, facts.highest),
        )

    def _stopping(self, history: History) -> EarlyStopping:
        if self.patience is None or "validation_rmse" not in history[-1]:
            return EarlyStopping()
        since_best = len(history) - 1 - int(np.argmin([row["validation_rmse"] for row in history]))
        return EarlyStopping(stop=since_best >= self.patience, best=since_best == 0)

    def predicts_ratings(self, matrix: Interactions) -> bool:
        return True

    def _score_transform(self, fitted: Fitted[FactorParameters]) -> ScoreTransform:
        solver = self._solver(fitted.matrix)
        blanks = (solver.blank(USERS), solver.blank(ITEMS)) if self.biases else None
        return ScoreTransform(offset=solver.mean, scale=solver.scale, blanks=blanks, cold=fitted.matrix.facts.mean)

    def _recommendable(self, fitted: Fitted[FactorParameters], vectors: Array, start: int) -> Array:
        return fitted.matrix.item_counts[start : start + len(vectors)] > 0

    def _contributions(self, fitted: Fitted[FactorParameters], user: int, item: int) -> list[Term]:
        """The baseline is the mean plus the item's bias. The user's bias is part of their ratings' terms."""
        if self.nonnegative:
            raise SettingError(
                "With nonnegative=True, a score is not a sum over past ratings, so it cannot be explained by them."
            )
        solver = self._fitted_solver(fitted)
        terms, product = self._least_squares_terms(fitted, user, item, "rating")
        if self.biases:
            item_bias = float(item_table(fitted).rows(np.array([item]))[0] @ solver.blank(USERS))
            terms.insert(0, ("baseline", NO_ITEM, solver.mean + item_bias))
        elif product == 0:  # the user or the item has no rating, so `predict` answers with the mean
            return [("baseline", NO_ITEM, fitted.matrix.facts.mean)]
        return [*terms, *cut_to_scale(product + solver.mean, solver.scale)]

    @property
    def user_biases(self) -> "pd.Series":
        """Each user's bias, indexed by id."""
        return self._biases(USERS, self._anchor)

    @property
    def item_biases(self) -> "pd.Series":
        """Each item's bias, indexed by id."""
        return self._biases(ITEMS, self._anchor)

    @property
    def _anchor(self) -> float:
        """The constant by which a stored bias is multiplied in a score, or 0 without biases."""
        solver = cast(ExplicitALS, self.fitted.model)._solver(self.fitted.matrix)
        return solver.biases * solver.anchor

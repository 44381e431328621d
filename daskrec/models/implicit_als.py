"""Implicit ALS."""

import math
from dataclasses import dataclass

import numpy as np

from daskrec.engine.alternate import EarlyStopping
from daskrec.engine.training import History
from daskrec.kernels.fold_in import Spectrum, short_rows
from daskrec.kernels.jit import Array
from daskrec.kernels.least_squares import Implicit
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.models.alternating import AlternatingModel
from daskrec.models.factors import FactorParameters, item_table
from daskrec.models.fitted import Fitted
from daskrec.models.reasons import AlsReasons, Reasons
from daskrec.models.settings import LARGEST_RANK, MOST_ITERATIONS, SCALES, choice, number, whole
from daskrec.models.terms import Term
from daskrec.ranking.scorer import ScoreTransform

USUAL_ITERATIONS = 15
# On MovieLens 1M, Online Retail and Complete Journey, stopping here costs at most 0.4% of the NDCG of 15 iterations.
TOLERANCE = 3e-4


@dataclass(kw_only=True, eq=False)
class ImplicitALS(AlternatingModel):
    """Least squares on implicit feedback, with confidence 1 + alpha · scale(value) (Hu, Koren and Volinsky, 2008).

    alpha: by default, what gives a typical purchase an extra confidence of 1 where histories are long, rising to 10
        where they are short.
    regularization: λ. By default it is set near the level of the matrix's noise, below which it removes structure.
    iterations: by default, training stops once an iteration lowers the loss by less than 0.03%, or after 15.
    unobserved_weight: α₀ in the loss of Rendle et al. (2021), Σ_bought c (1 − x·y)² + α₀ Σ_all (x·y)².
    frequency_scaling: each row's λ is multiplied by (count + α₀ · size of the other side) to this power.
    solver: "cg" takes `steps` conjugate gradient steps from the last solution; "exact" solves each row.
    liked_from: the lowest rating that counts as a purchase.
    """

    name = "implicit-als"
    folds_in_batches = True

    factors: int = whole(64, high=LARGEST_RANK)
    regularization: float | None = number(None)
    alpha: float | None = number(None)
    iterations: int | None = whole(None, high=MOST_ITERATIONS)
    seed: int = whole(0, low=0)
    scale: str = choice("log", SCALES)
    unobserved_weight: float | None = number(None, above=True)
    frequency_scaling: float = number(0.0, high=2)
    solver: str = choice("cg", ("cg", "exact"))
    steps: int = whole(2, high=LARGEST_RANK)
    liked_from: float | None = number(None, low=-math.inf)

    def strengths(self, matrix: Interactions) -> tuple[float, float]:
        """Alpha and the regularization: as given, or as suits this matrix."""
        if self.alpha is not None and self.regularization is not None:
            return self.alpha, self.regularization
        nnz = max(matrix.nnz, 1)
        users, items = (max(size, 1) for size in matrix.active)
        mean_log = math.log(2) if matrix.facts.kind == "rating" else max(matrix.facts.mean_log, 1e-20)
        typical = {"log": mean_log, "linear": math.expm1(mean_log), "binary": 1.0}[self.scale]
        alpha = min(max(30 / (nnz / users) ** 0.6, 1), 10) / typical if self.alpha is None else self.alpha
        if self.regularization is not None:
            return alpha, self.regularization
        # λ is taken off every singular value, and those of a random matrix like this one end at `noise`.
        noise = (math.sqrt(nnz / users) + math.sqrt(nnz / items)) * max(1 - nnz / (users * items), 0.01)
        rest = self.unobserved_weight or 1.0
        regularization = 0.75 * noise * rest * ((1 + alpha * typical) / rest) ** 0.6
        row = math.sqrt((nnz / users + rest * items) * (nnz / items + rest * users))
        return alpha, regularization / row**self.frequency_scaling

    def _solver(self, matrix: Interactions) -> Implicit:
        alpha, regularization = self.strengths(matrix)
        return Implicit(
            rank=self.factors,
            seed=self.seed,
            regularization=regularization,
            steps=self.steps if self.solver == "cg" else None,
            purchases=matrix.purchases(self.scale, self.liked_from),
            alpha=alpha,
            unobserved_weight=self.unobserved_weight,
            frequency_scaling=self.frequency_scaling,
        )

    @property
    def _most_iterations(self) -> int:
        return self.iterations or USUAL_ITERATIONS

    def _stopping(self, history: History) -> EarlyStopping:
        if self.iterations is not None or len(history) < 3:
            return EarlyStopping()
        first, before, now = (row["loss"] for row in history[-3:])
        # From a random start the loss may linger before it falls, so a small gain counts only while gains shrink.
        return EarlyStopping(stop=before - now <= min(TOLERANCE * before, first - before))

    def _score_transform(self, fitted: Fitted[FactorParameters]) -> ScoreTransform:
        return ScoreTransform()

    def _fold_in(self, fitted: Fitted[FactorParameters], block: MatrixBlock) -> dict[str, Array]:
        solver = self._fitted_solver(fitted)
        rank = self.factors
        slope, shift, _ = solver.loss_weights
        history = solver.prepare(block.pairs)
        is_long = history.counts() > rank
        short = history.where(~is_long.repeat(history.counts()))
        spectrum = self._spectrum(fitted)
        items = item_table(fitted).rows(short.indices)[:, :rank]
        confidences = short.values.astype(np.float64)
        ridge = solver.ridge(short.counts(), fitted.matrix.shape[1])
        vectors = np.zeros((len(block), solver.width), np.float32)
        vectors[:, :rank] = short_rows(short.indptr, items, slope * confidences + shift, confidences, ridge, spectrum)
        for row in np.flatnonzero(is_long).tolist():
            vectors[row] = super()._fold_in(fitted, block[row : row + 1])["vectors"][0]
        return {"vectors": vectors}

    def _spectrum(self, fitted: Fitted[FactorParameters]) -> Spectrum:
        """The part of the users' normal equations that is the same for all of them."""
        everywhere = self._fitted_solver(fitted).loss_weights.everywhere
        learnt = slice(self.factors)
        return fitted.once("spectrum", lambda: Spectrum.of(everywhere * self._item_gram(fitted)[learnt, learnt]))

    def _reasons(self, fitted: Fitted[FactorParameters], repeats: bool) -> Reasons:
        return AlsReasons(self._fitted_solver(fitted), item_table(fitted), self._spectrum(fitted))

    def _contributions(self, fitted: Fitted[FactorParameters], user: int, item: int) -> list[Term]:
        """A term for each purchase, as Hu, Koren and Volinsky derive it, and one for what has not converged."""
        terms, _ = self._least_squares_terms(fitted, user, item, "purchase")
        return terms

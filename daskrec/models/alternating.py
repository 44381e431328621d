"""What implicit ALS, explicit ALS and NMF share: one loop, with a solver each."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskrec.engine.alternate import EarlyStopping, alternate
from daskrec.engine.training import History
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix import Interactions
from daskrec.matrix.growing import carried_over
from daskrec.matrix.transposing import even_divisions
from daskrec.models.base import FitOptions
from daskrec.models.factors import FactorModel, FactorParameters, item_table
from daskrec.models.fitted import Fitted
from daskrec.models.terms import Term, unconverged

SMALL = 1_000_000  # pairs


class FoldInInputs(NamedTuple):
    """One user's prepared values, the vectors of those items, and the Gram matrix and number of all items."""

    history: Csr
    vectors: Array
    gram: Array
    n_items: int


@dataclass(kw_only=True, eq=False)
class AlternatingModel(FactorModel[FactorParameters]):
    @abstractmethod
    def _solver(self, matrix: Interactions) -> Any: ...

    @property
    def _most_iterations(self) -> int:
        return self.get_params()["iterations"]

    def _stopping(self, history: History) -> EarlyStopping:
        return EarlyStopping()

    def _fit(self, matrix: Interactions, options: FitOptions) -> FactorParameters:
        return self._alternate(matrix, checkpoint=self._checkpoint_folder(options.checkpoint, matrix))

    def _warm_fit(self, fitted: Fitted[FactorParameters], matrix: Interactions) -> FactorParameters:
        """A few iterations from the known vectors: more, the more the matrix has grown."""
        old = fitted.matrix
        solver = self._solver(matrix)
        iterations = self._most_iterations
        users = fitted.parameters.user_vectors
        items = fitted.parameters.item_vectors
        warm = [
            carried_over(users, old.user_ids, matrix.user_ids, solver.blank(USERS), matrix.by_user.divisions),
            carried_over(items, old.item_ids, matrix.item_ids, solver.blank(ITEMS), even_divisions(matrix.item_counts)),
        ]
        needed = math.ceil(4 * iterations * abs(matrix.nnz - old.nnz) / max(matrix.nnz, 1))
        # A new item that only new users bought is reached in the second iteration. On a small matrix, more are cheap.
        both_new = all(now > then for now, then in zip(matrix.shape, old.shape, strict=True))
        least = 4 if matrix.nnz < SMALL else 2 if both_new else 1
        return self._alternate(matrix, warm=warm, iterations=max(min(needed, iterations), least))

    def _alternate(self, matrix: Interactions, **options: Any) -> FactorParameters:
        solver = self._solver(matrix)
        options = {"iterations": self._most_iterations, "stopping": self._stopping, **options}
        progress = alternate(solver, matrix, name=self.name, **options)
        users, items = progress.tables
        return FactorParameters(user_vectors=users, item_vectors=items, rank=solver.rank, history=progress.history)

    def _fitted_solver(self, fitted: Fitted[FactorParameters]) -> Any:
        return fitted.once("solver", lambda: self._solver(fitted.matrix))

    def _fold_in_inputs(self, fitted: Fitted[FactorParameters], block: MatrixBlock) -> FoldInInputs:
        row = self._fitted_solver(fitted).prepare(block.pairs)
        vectors = item_table(fitted).rows(row.indices)
        return FoldInInputs(row, vectors, self._item_gram(fitted), fitted.matrix.shape[1])

    def _fold_in(self, fitted: Fitted[FactorParameters], block: MatrixBlock) -> dict[str, Array]:
        return {"vectors": self._fitted_solver(fitted).fold_in(*self._fold_in_inputs(fitted, block))}

    def _least_squares_terms(
        self, fitted: Fitted[FactorParameters], user: int, item: int, part: str
    ) -> tuple[list[Term], float]:
        """The terms of a pair's product of vectors, and that product.

        Each entry of the user's history has a term, called `part`, in the exact solution for the stored item vectors.
        Training stops short of that solution, and what the stored user vector differs by is one more term.
        """
        users = fitted.users(np.array([user]))
        stored = users.tables["vectors"][0]
        target = item_table(fitted).rows(np.array([item]))[0]
        inputs = self._fold_in_inputs(fitted, users.block)
        learnt, system, right_sides = self._fitted_solver(fitted).user_system(*inputs)
        # With A x = b for the exact vector and A w = y for the item's, x · y = w · b and (s − x) · y = w · (A s − b).
        weights = np.linalg.solve(system, target[learnt])
        amounts = weights @ right_sides
        gap = float(weights @ (system @ stored[learnt] - right_sides.sum(axis=1)))
        entries = zip(inputs.history.indices.tolist(), amounts.tolist(), strict=True)
        terms = [(part, past, amount) for past, amount in entries]
        return terms + unconverged(gap, amounts), float(stored @ target)

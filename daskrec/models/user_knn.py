"""Recommend what the people who buy the same items have bought."""

from dataclasses import dataclass

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import MEAN_BY_LEFT, SMALLEST, rows_of
from daskrec.kernels.solver import USERS
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions
from daskrec.models.fitted import Fitted
from daskrec.models.neighbourhood import Biases, Neighbourhood, NeighbourModel
from daskrec.models.parameters import UserTable
from daskrec.models.terms import NO_ITEM, Term
from daskrec.ranking.scorer import Users
from daskrec.ranking.sparse import ProductScorer, SparseTable


@dataclass(frozen=True, kw_only=True, eq=False)
class UserKnnParameters(Biases):
    """Each user's nearest users, best first and −1 where there are fewer, and their similarities."""

    user_neighbours: UserTable
    user_similarities: UserTable

    @property
    def width(self) -> int:
        return self.user_neighbours.rows(np.zeros(1, np.intp)).shape[1]


@dataclass(kw_only=True, eq=False)
class UserKNN(NeighbourModel[UserKnnParameters]):
    """Each of a user's nearest users votes for their own items, with their weight times the similarity.

    On ratings, the prediction is the baseline plus the similarity-weighted mean of how far the neighbours' ratings
    were from their own baselines. By default it keeps 100 neighbours by BM25; on ratings, 200 with shrinkage 100.

    """

    __doc__ = f"{__doc__}{NeighbourModel.__doc__}"
    name = "user-knn"
    parameters_type = UserKnnParameters
    scores_by_other_users = True
    usual = Neighbourhood(100, "bm25", 0), Neighbourhood(200, "centred", 100)

    def _fit(self, matrix: Interactions, options: FitOptions) -> UserKnnParameters:
        biases = self._fit_biases(matrix)
        width = max(min(self._neighbourhood(matrix).neighbours, matrix.shape[0] - 1), 1)
        tables = self._search(matrix, biases, USERS, matrix.by_user).tables(width, self.name)
        return UserKnnParameters(
            user_bias=biases.user_bias,
            item_bias=biases.item_bias,
            user_neighbours=tables["neighbours"],
            user_similarities=tables["similarities"],
        )

    def _scorer(self, fitted: Fitted[UserKnnParameters], repeats: bool) -> ProductScorer:
        return self._product_scorer(fitted, _own_neighbours, self._rows(fitted), MEAN_BY_LEFT)

    def _rows(self, fitted: Fitted[UserKnnParameters]) -> SparseTable:
        """Every user's weighted history, which their neighbours' scores are sums of."""

        def built() -> SparseTable:
            users = fitted.matrix.by_user
            weigh = self._weigher(fitted.matrix, fitted.parameters, USERS)
            blocks = (weigh(block.pairs, start) for block, (start, _) in zip(users, users.ranges(), strict=True))
            return SparseTable.of(blocks, fitted.matrix.nnz)

        return fitted.once("votes", built)

    def _nearest(self, fitted: Fitted[UserKnnParameters], side: int, codes: Array, n: int) -> tuple[Array, Array]:
        kept = fitted.parameters
        if side == USERS and n <= kept.width:
            return kept.user_neighbours.rows(codes)[:, :n], kept.user_similarities.rows(codes)[:, :n]
        return self._nearest_by_index(fitted, side, codes, n)

    def _fold_in(self, fitted: Fitted[UserKnnParameters], block: MatrixBlock) -> dict[str, Array]:
        return self._fold_in_known(fitted, block, -1)

    def _fold_in_known(self, fitted: Fitted[UserKnnParameters], block: MatrixBlock, user: int) -> dict[str, Array]:
        """Search for the neighbours of a history. The `user` whose history it is does not count as one."""
        rows = super()._fold_in(fitted, block)
        index, measure = self._index(fitted, USERS)
        vectors = measure.with_biases(rows.get("bias")).vectors(block, 0)
        nearest = index.nearest(vectors, np.array([user]), measure.form, fitted.parameters.width)
        rows["neighbours"], rows["similarities"] = nearest
        return rows

    def _contributions(self, fitted: Fitted[UserKnnParameters], user: int, item: int) -> list[Term]:
        """One term for each similar user who has the item. Who they are is not shown."""
        neighbours = _own_neighbours(fitted.users(np.array([user])))
        _, near, histories = next(self._rows(fitted).named_by(neighbours))
        found = histories.find(near.indices, np.full(near.nnz, item))
        votes = zip(near.values[found >= 0].tolist(), histories.values[found[found >= 0]].tolist(), strict=True)
        return self._terms(fitted, user, item, [("similar user", NO_ITEM, *vote) for vote in votes])


def _own_neighbours(users: Users) -> Csr:
    return rows_of(users.tables["neighbours"], np.maximum(users.tables["similarities"], SMALLEST))

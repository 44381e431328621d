"""What the item-to-item models share: a sparse table of weights, and the answers that follow from it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.products import Form
from daskrec.kernels.solver import ITEMS
from daskrec.kernels.top import new_heaps, offer, read_heaps
from daskrec.models.base import Model
from daskrec.models.fitted import Fitted
from daskrec.models.parameters import Parameters, SparseItemTable
from daskrec.models.reasons import Reasons, TableReasons
from daskrec.models.terms import Term
from daskrec.ranking.scorer import Users
from daskrec.ranking.sparse import ProductScorer, SparseTable

History = Callable[[Users], Csr]


@dataclass(frozen=True, kw_only=True, eq=False)
class TableParameters(Parameters):
    """Row i of `item_weights` says how much item i, in a user's history, adds to the scores of other items."""

    item_weights: SparseItemTable


P = TypeVar("P", bound=TableParameters)


@dataclass(kw_only=True, eq=False)
class ItemToItem(Model[P]):
    """A user's scores are their weighted history times the table. A subclass defines `_fit` and `_history`."""

    parameters_type: ClassVar[type[Any]] = TableParameters

    @abstractmethod
    def _history(self, fitted: Fitted[P]) -> History:
        """A picklable function that gives the weight of each item in the histories of a block of users."""

    def _scorer(self, fitted: Fitted[P], repeats: bool) -> ProductScorer:
        return ProductScorer(self._history(fitted), self._rows(fitted), Form(), fitted.matrix.shape[1], None)

    def _rows(self, fitted: Fitted[P]) -> SparseTable:
        """The table as scorers read it. Lists with repeats and lists without share it."""
        return fitted.once("table", lambda: SparseTable.of_table(fitted.parameters.item_weights))

    def _nearest(self, fitted: Fitted[P], side: int, codes: Array, n: int) -> tuple[Array, Array]:
        """An item's largest positive weights."""
        if side != ITEMS:
            return super()._nearest(fitted, side, codes, n)
        weights = fitted.parameters.item_weights.rows(codes).pairs
        heaps = new_heaps(len(codes), n)
        offer(heaps, weights.where(weights.values > 0), np.ones(fitted.matrix.shape[1], bool), Csr.empty(len(codes)))
        return read_heaps(heaps)

    def _similarity_reads_users(self, fitted: Fitted[P]) -> bool:
        return False

    def _contributions(self, fitted: Fitted[P], user: int, item: int) -> list[Term]:
        return [("purchase", past, weight * value) for past, weight, value in self._votes(fitted, user, item)]

    def _reasons(self, fitted: Fitted[P], repeats: bool) -> Reasons:
        return TableReasons(self._history(fitted), self._rows(fitted), fitted.matrix.shape[1])

    def _votes(self, fitted: Fitted[P], user: int, item: int) -> list[tuple[int, float, float]]:
        """Each of the user's items that has a weight towards `item`: its code, that weight, and its own value."""
        history = self._history(fitted)(fitted.users(np.array([user])))
        weights = fitted.parameters.item_weights.rows(history.indices).pairs
        votes = weights.where(weights.indices == item)
        rows = votes.entry_rows()
        columns = history.indices[rows], votes.values, history.values[rows]
        return list(zip(*(column.tolist() for column in columns), strict=True))


def history_of(read: Callable[[Csr], Csr]) -> History:
    """The history that `read` makes of the users' pairs."""
    return partial(_read_pairs, read)


def _read_pairs(read: Callable[[Csr], Csr], users: Users) -> Csr:
    return read(users.block.pairs)

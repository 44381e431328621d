"""Recommend the nearest items of those that a user has."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import MEAN_BY_RIGHT
from daskrec.kernels.similarity import Amounts, Centring, ItemBm25, Residuals
from daskrec.kernels.solver import ITEMS
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions
from daskrec.models.fitted import Fitted
from daskrec.models.item_to_item.base import History, ItemToItem, TableParameters, history_of
from daskrec.models.item_to_item.counts import cooccurrence
from daskrec.models.item_to_item.tables import Cosine, build_tables, from_padded
from daskrec.models.neighbourhood import Biases, Neighbourhood, NeighbourModel
from daskrec.models.parameters import NamedParameters
from daskrec.models.terms import Term
from daskrec.ranking.scorer import Users
from daskrec.ranking.sparse import ProductScorer


@dataclass(frozen=True, kw_only=True, eq=False)
class ItemKnnParameters(TableParameters, Biases):
    """The weights are the similarities of each item's neighbours."""

    @classmethod
    def migrate(cls, named: NamedParameters, settings: dict[str, Any]) -> NamedParameters:
        """Format 1 has two dense tables in place of the weights."""
        if "neighbours" not in named.items:
            return named
        tables: dict[str, Any] = dict(named.items)
        tables["weights"] = from_padded(tables.pop("neighbours"), tables.pop("similarities"))
        return replace(named, items=tables)


@dataclass(kw_only=True, eq=False)
class ItemKNN(NeighbourModel[ItemKnnParameters], ItemToItem[ItemKnnParameters]):
    """Each item of a user's history votes for its nearest items, with its weight times their similarity.

    On ratings, the prediction is the baseline plus the similarity-weighted mean of how far those ratings were from
    their own baselines. By default it keeps 20 neighbours by cosine, shrinkage 10; on ratings 100, shrinkage 100.

    """

    __doc__ = f"{__doc__}{NeighbourModel.__doc__}"
    name = "item-knn"
    parameters_type = ItemKnnParameters
    usual = Neighbourhood(20, "cosine", 10), Neighbourhood(100, "centred", 100)

    def _fit(self, matrix: Interactions, options: FitOptions) -> ItemKnnParameters:
        neighbours, similarity, shrinkage = self._neighbourhood(matrix)
        biases = self._fit_biases(matrix)
        counts = cooccurrence(matrix, self._reader(matrix, biases, similarity))
        (table,) = build_tables(counts, [Cosine(neighbours, shrinkage, normalise=similarity != "bm25")], self.name)
        return ItemKnnParameters(item_weights=table, user_bias=biases.user_bias, item_bias=biases.item_bias)

    def _reader(self, matrix: Interactions, biases: Biases, similarity: str) -> Amounts | Centring | ItemBm25:
        """What turns a block's pairs into the values whose products are the similarities."""
        if biases.item_bias is not None:
            return Centring(matrix.facts.mean, biases.item_bias.whole())
        amounts = self._amounts(matrix)
        if similarity == "bm25":
            return ItemBm25.of(amounts, matrix.item_totals("knn-measure", _read, amounts), matrix.active[ITEMS])
        return amounts

    def _history(self, fitted: Fitted[ItemKnnParameters]) -> History:
        if fitted.parameters.item_bias is None:
            return history_of(self._amounts(fitted.matrix))
        return partial(_residuals, fitted.matrix.facts.mean, fitted.parameters.item_bias.whole())

    def _scorer(self, fitted: Fitted[ItemKnnParameters], repeats: bool) -> ProductScorer:
        return self._product_scorer(fitted, self._history(fitted), self._rows(fitted), MEAN_BY_RIGHT)

    def _nearest(self, fitted: Fitted[ItemKnnParameters], side: int, codes: Array, n: int) -> tuple[Array, Array]:
        if side == ITEMS and n <= self._neighbourhood(fitted.matrix).neighbours:
            return super()._nearest(fitted, side, codes, n)
        return self._nearest_by_index(fitted, side, codes, n)

    def _contributions(self, fitted: Fitted[ItemKnnParameters], user: int, item: int) -> list[Term]:
        part = "rating" if self.predicts_ratings(fitted.matrix) else "purchase"
        return self._terms(fitted, user, item, [(part, *vote) for vote in self._votes(fitted, user, item)])


def _read(block: MatrixBlock, amounts: Amounts) -> Csr:
    return amounts(block.pairs)


def _residuals(mean: float, item_biases: Array, users: Users) -> Csr:
    return Residuals(mean, users.tables["bias"], item_biases)(users.block.pairs)

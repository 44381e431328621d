"""What ItemKNN and UserKNN share: their similarities, and on ratings their baseline."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import SHRUNK, SUM, Form
from daskrec.kernels.similarity import BIAS_DAMPING, Amounts, Centring, Residuals, rarity
from daskrec.kernels.solver import USERS
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.models.fitted import Fitted
from daskrec.models.neighbour_search import Index, Measure, NeighbourSearch, rows_by_item
from daskrec.models.parameters import ItemTable, Parameters, UserTable
from daskrec.models.settings import SCALES, choice, number, whole
from daskrec.models.terms import NO_ITEM, Term, cut_to_scale
from daskrec.ranking.scorer import Users
from daskrec.ranking.sparse import Baseline, ProductScorer, SparseTable
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

MOST_NEIGHBOURS = 10_000
BIAS_ROUNDS = 3
MEAN_DAMPING = 0.1  # of similarity: a prediction from few or distant neighbours stays near the baseline


class Neighbourhood(NamedTuple):
    """The settings whose defaults depend on whether the model predicts ratings."""

    neighbours: int
    similarity: str
    shrinkage: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Biases(Parameters):
    """Each user's and each item's bias. Both are None unless the model predicts ratings."""

    user_bias: UserTable | None = None
    item_bias: ItemTable | None = None


P = TypeVar("P", bound=Biases)


@dataclass(kw_only=True, eq=False)
class NeighbourModel(Model[P]):
    """neighbours: how many are kept for each user or item.
    similarity: "cosine" or "bm25" of the amounts, or "centred": the cosine of ratings less their baselines, which
        predicts ratings, and is the default on them.
    shrinkage: a similarity that rests on n common entries is multiplied by n / (n + shrinkage).
    liked_from: the lowest rating that counts as a purchase, for "cosine" and "bm25".
    """

    usual: ClassVar[tuple[Neighbourhood, Neighbourhood]]  # on amounts, and on ratings

    neighbours: int | None = whole(None, high=MOST_NEIGHBOURS)
    similarity: str | None = choice(None, ("cosine", "bm25", "centred"))
    shrinkage: float | None = number(None)
    scale: str = choice("log", SCALES)
    liked_from: float | None = number(None, low=-math.inf)

    def check_kind(self, kind: str) -> None:
        if self.similarity == "centred" and kind != "rating":
            raise SettingError('similarity="centred" is for ratings. Name their column with rating= (--rating).')

    def predicts_ratings(self, matrix: Interactions) -> bool:
        return matrix.facts.kind == "rating" and self.similarity in (None, "centred")

    def _neighbourhood(self, matrix: Interactions) -> Neighbourhood:
        usual = self.usual[self.predicts_ratings(matrix)]
        shrinkage = usual.shrinkage if self.shrinkage is None else self.shrinkage
        return Neighbourhood(self.neighbours or usual.neighbours, self.similarity or usual.similarity, shrinkage)

    def _amounts(self, matrix: Interactions) -> Amounts:
        return Amounts(matrix.purchases(self.scale, self.liked_from))

    def _fit_biases(self, matrix: Interactions) -> Biases:
        """Items' and users' damped mean distances from the mean rating, each given the other's.

        A user's bias follows from that user's row, so the items' biases are sums over the blocks of users.
        """
        if not self.predicts_ratings(matrix):
            return Biases()
        mean = matrix.facts.mean
        centring = None
        for _ in range(BIAS_ROUNDS):
            misses = matrix.item_totals("knn-biases", _misses, mean, BlockRef.of(centring))
            centring = Centring(mean, (misses / (matrix.item_counts + BIAS_DAMPING)).astype(np.float32))
        assert centring is not None
        shared = BlockRef.of(centring)
        blocks = engine.persist(
            engine.task("knn-biases", _user_biases, block, shared, spill="resident") for block in matrix.by_user.blocks
        )
        return Biases(
            user_bias=RowBlocks(matrix.by_user.divisions, blocks), item_bias=RowBlocks.of(centring.item_biases)
        )

    def _weigher(self, matrix: Interactions, biases: Biases, side: int) -> Residuals | Amounts:
        """A function that turns a block of one side's pairs into amounts, or into ratings less their baselines."""
        if biases.user_bias is None or biases.item_bias is None:
            return self._amounts(matrix)
        both = biases.user_bias.whole(), biases.item_bias.whole()
        return Residuals(matrix.facts.mean, both[side], both[1 - side])

    def _search(self, matrix: Interactions, biases: Biases, side: int, rows: RowBlocks[MatrixBlock]) -> NeighbourSearch:
        """The search among the users or among the items, whose pairs are in `rows`."""
        sizes = matrix.row_counts[side]
        counts = matrix.item_counts if side == USERS else matrix.user_counts
        weigh = self._weigher(matrix, biases, side)
        _, similarity, shrinkage = self._neighbourhood(matrix)
        if isinstance(weigh, Residuals):
            return NeighbourSearch(rows, sizes, counts, Measure(weigh, True, Form(SHRUNK, shrinkage)))
        if similarity == "bm25":
            totals = engine.stream([engine.Call(_total, block, weigh) for block in rows.blocks], name="knn-measure")
            present = max(sizes.active, 1)
            weigh = Amounts(weigh.purchases, rarity(counts, present), max(sum(totals) / present, 1e-30))
        form = Form(SHRUNK, shrinkage) if shrinkage else Form(SUM)
        return NeighbourSearch(rows, sizes, counts, Measure(weigh, similarity != "bm25", form))

    def _index(self, fitted: Fitted[P], side: int) -> tuple[Index, Measure]:
        """An index of one side, for questions that the kept neighbours cannot answer. It is built on first use."""

        def built() -> tuple[Index, Measure]:
            search = self._search(fitted.matrix, fitted.parameters, side, _rows_of_side(fitted, side))
            return search.index(), search.measure

        return fitted.once(("index", side), built)

    def _similarity_reads_users(self, fitted: Fitted[P]) -> bool:
        return True  # the index is made of the matrix

    def _nearest_by_index(self, fitted: Fitted[P], side: int, codes: Array, n: int) -> tuple[Array, Array]:
        index, measure = self._index(fitted, side)
        block = _rows_of_side(fitted, side).rows(codes)
        return index.nearest(measure.of_rows(codes).vectors(block, 0), codes, measure.form, n)

    def _product_scorer(
        self, fitted: Fitted[P], left: Callable[[Users], Csr], right: SparseTable, mean: int
    ) -> ProductScorer:
        """Scores are `left(users) @ right`. On ratings, `mean` is MEAN_BY_LEFT or MEAN_BY_RIGHT: see `Form`."""
        matrix = fitted.matrix
        if fitted.parameters.item_bias is None:
            return ProductScorer(left, right, Form(SUM), matrix.shape[1], None)
        biases = fitted.parameters.item_bias.whole()
        order = np.argsort(-biases, kind="stable").astype(np.int32)
        scale = matrix.facts.lowest, matrix.facts.highest
        baseline = Baseline(matrix.facts.mean, scale, biases, order[matrix.item_counts[order] > 0])
        return ProductScorer(left, right, Form(mean, MEAN_DAMPING), matrix.shape[1], baseline)

    def _fold_in(self, fitted: Fitted[P], block: MatrixBlock) -> dict[str, Array]:
        if fitted.parameters.item_bias is None:
            return {}
        return {"bias": _user_biases(block, Centring(fitted.matrix.facts.mean, fitted.parameters.item_bias.whole()))}

    def _terms(self, fitted: Fitted[P], user: int, item: int, votes: list[tuple[str, int, float, float]]) -> list[Term]:
        """The terms of a score, from each neighbour's part, item, similarity and value."""
        user_bias = fitted.parameters.user_bias
        item_bias = fitted.parameters.item_bias
        if user_bias is None or item_bias is None:
            return [(part, past, similarity * value) for part, past, similarity, value in votes]
        mass = sum(similarity for _, _, similarity, _ in votes) + MEAN_DAMPING
        shares = [(part, past, similarity * value / mass) for part, past, similarity, value in votes]
        facts = fitted.matrix.facts
        baseline = facts.mean + float(user_bias.rows(np.array([user]))[0]) + float(item_bias.rows(np.array([item]))[0])
        prediction = baseline + sum(amount for *_, amount in shares)
        return [("baseline", NO_ITEM, baseline), *shares, *cut_to_scale(prediction, (facts.lowest, facts.highest))]


def _rows_of_side(fitted: Fitted[P], side: int) -> RowBlocks[MatrixBlock]:
    if side == USERS:
        return fitted.matrix.by_user
    return fitted.once("rows by item", lambda: rows_by_item(fitted.matrix))


def _total(block: MatrixBlock, weigh: Amounts) -> float:
    return float(weigh(block.pairs).values.sum(dtype=np.float64))


def _misses(block: MatrixBlock, mean: float, centring: Centring | None) -> Csr:
    """Ratings less the mean and, after the first round, less their users' biases."""
    pairs = block.pairs
    misses = pairs.values - np.float32(mean)
    if centring is not None:
        misses -= np.repeat(centring.user_biases(pairs), pairs.counts())
    return pairs.with_values(misses)


def _user_biases(block: MatrixBlock, centring: Centring) -> Array:
    return centring.user_biases(block.pairs)

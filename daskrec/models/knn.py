"""Neighbourhood models: items bought by the same people, and people who buy the same items."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import MEAN_BY_LEFT, MEAN_BY_RIGHT, SHRUNK, SMALLEST, SUM, Form, rows_of
from daskrec.kernels.similarity import Amounts, Residuals, rarity
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions, Model
from daskrec.models.fitted import Fitted
from daskrec.models.neighbour_search import Index, Measure, Search
from daskrec.models.parameters import ItemTable, NamedParameters, Parameters, UserTable
from daskrec.models.settings import SCALES, choice, number, whole
from daskrec.models.terms import NO_ITEM, Term, cut_to_scale
from daskrec.ranking.scorer import Users
from daskrec.ranking.sparse import Baseline, ProductScorer, Rows
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

MOST_NEIGHBOURS = 10_000
BIAS_DAMPING, BIAS_ROUNDS = 5.0, 3
MEAN_DAMPING = 0.1  # of similarity: a prediction from few or distant neighbours stays near the baseline


class Usual(NamedTuple):
    neighbours: int
    similarity: str
    shrinkage: float


@dataclass(frozen=True, kw_only=True, eq=False)
class NeighbourParameters(Parameters):
    """The neighbours of one side, and on ratings the biases of both."""

    user_bias: UserTable | None = None
    user_neighbours: UserTable | None = None
    user_similarities: UserTable | None = None
    item_bias: ItemTable | None = None
    item_neighbours: ItemTable | None = None
    item_similarities: ItemTable | None = None


@dataclass(kw_only=True, eq=False)
class NeighbourModel(Model[NeighbourParameters]):
    """neighbours: how many are kept of each.
    similarity: "cosine" or "bm25" of the amounts, or "centred": the cosine of ratings less their baselines, which
        predicts ratings, and is the default on them.
    shrinkage: a similarity that rests on n common entries is multiplied by n / (n + shrinkage).
    liked_from: the lowest rating that counts as a purchase, for "cosine" and "bm25".
    """

    parameters_type = NeighbourParameters
    side: ClassVar[int]
    usual: ClassVar[tuple[Usual, Usual]]  # on amounts, and on ratings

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

    def _fit(self, matrix: Interactions, options: FitOptions) -> NeighbourParameters:
        learnt, ratings = NamedParameters(), self.predicts_ratings(matrix)
        if ratings:
            learnt.users["bias"], learnt.items["bias"] = map(RowBlocks.of, _biases(matrix))
        n = max(min(self.neighbours or self.usual[ratings].neighbours, matrix.shape[self.side] - 1), 1)
        tables = self._search(matrix, learnt, self.side).tables(n, self.name)
        (learnt.users, learnt.items)[self.side].update(tables)
        return NeighbourParameters.from_named(learnt)

    def _weigher(self, matrix: Interactions, learnt: NamedParameters, side: int) -> Residuals | Amounts:
        """What scores are made of, for a block of the rows of one side."""
        if not self.predicts_ratings(matrix):
            return Amounts(matrix.purchases(self.scale, self.liked_from))
        biases = learnt.users["bias"].whole(), learnt.items["bias"].whole()
        return Residuals(matrix.facts.mean, biases[side], biases[1 - side])

    def _search(self, matrix: Interactions, learnt: NamedParameters, side: int) -> Search:
        rows, sizes = matrix.blocks_by(side), matrix.row_counts[side]
        counts, weigh = matrix.item_counts if side == USERS else matrix.user_counts, self._weigher(matrix, learnt, side)
        usual = self.usual[self.predicts_ratings(matrix)]
        shrinkage = usual.shrinkage if self.shrinkage is None else self.shrinkage
        bm25 = (self.similarity or usual.similarity) == "bm25"
        if isinstance(weigh, Residuals):
            return Search(rows, sizes, counts, Measure(weigh, True, Form(SHRUNK, shrinkage)))
        if bm25:
            totals = engine.compute(engine.task("knn-measure", _total, block, weigh) for block in rows.blocks)
            present = max(sizes.active, 1)
            weigh = Amounts(weigh.purchases, rarity(counts, present), max(sum(totals) / present, 1e-30))
        form = Form(SHRUNK, shrinkage) if shrinkage else Form(SUM)
        return Search(rows, sizes, counts, Measure(weigh, not bm25, form))

    def _index(self, fitted: Fitted, side: int) -> tuple[Index, Measure]:
        """For questions that the kept neighbours cannot answer. It is built when first asked for."""

        def built() -> tuple[Index, Measure]:
            search = self._search(fitted.matrix, fitted.named, side)
            return search.index_here(), search.measure

        return fitted.once(("index", side), built)

    def _nearest(self, fitted: Fitted, side: int, codes: Array, n: int) -> tuple[Array, Array]:
        tables = (fitted.named.users, fitted.named.items)[side]
        if side == self.side and (kept := tables["neighbours"].rows(codes)).shape[1] >= n:
            return kept[:, :n], tables["similarities"].rows(codes)[:, :n]
        index, measure = self._index(fitted, side)
        block = (fitted.matrix.by_user if side == USERS else fitted.matrix.by_item.localize()).rows(codes)
        return index.nearest(measure.of_rows(codes).vectors(block, 0), codes, measure.form, n)

    def _product_scorer(self, fitted: Fitted, left: Callable[[Users], Csr], right: Rows, mean: int) -> ProductScorer:
        matrix, form, baseline = fitted.matrix, Form(SUM), None
        if self.predicts_ratings(matrix):
            biases, facts = fitted.named.items["bias"].whole(), matrix.facts
            order = np.argsort(-biases, kind="stable").astype(np.int32)
            baseline = Baseline(facts.mean, (facts.lowest, facts.highest), biases, order[matrix.item_counts[order] > 0])
            form = Form(mean, MEAN_DAMPING)
        return ProductScorer(left, right, form, matrix.shape[1], baseline)

    def _scorer(self, fitted: Fitted, repeats: bool = False) -> ProductScorer:
        return fitted.once("knn-scorer", lambda: self._product_scorer(fitted, *self._factors(fitted)))

    @abstractmethod
    def _factors(self, fitted: Fitted) -> tuple[Callable[[Users], Csr], Rows, int]:
        """The two matrices whose product is the scores, and which of them weighs a mean of ratings."""

    def _fold_in(self, fitted: Fitted, block: MatrixBlock) -> dict[str, Array]:
        if not self.predicts_ratings(fitted.matrix):
            return {}
        pairs = block.pairs
        misses = pairs.values - fitted.matrix.facts.mean - fitted.named.items["bias"].rows(pairs.indices)
        return {"bias": np.array([misses.sum() / (pairs.nnz + BIAS_DAMPING)], np.float32)}

    def _terms(self, fitted: Fitted, user: int, item: int, terms: list[tuple[str, int, float, float]]) -> list[Term]:
        """The terms of a score, from each neighbour's part, item, similarity and value."""
        if not self.predicts_ratings(fitted.matrix):
            return [(part, past, similarity * value) for part, past, similarity, value in terms]
        mass = sum(similarity for _, _, similarity, _ in terms) + MEAN_DAMPING
        shares = [(part, past, similarity * value / mass) for part, past, similarity, value in terms]
        facts = fitted.matrix.facts
        user_bias = float(fitted.named.users["bias"].rows(np.array([user]))[0])
        item_bias = float(fitted.named.items["bias"].rows(np.array([item]))[0])
        baseline = facts.mean + user_bias + item_bias
        prediction = baseline + sum(amount for *_, amount in shares)
        return [("baseline", NO_ITEM, baseline), *shares, *cut_to_scale(prediction, (facts.lowest, facts.highest))]


@dataclass(kw_only=True, eq=False)
class ItemKNN(NeighbourModel):
    """Each item of a user's history votes for its nearest items, with its weight times their similarity.

    On ratings, the prediction is the baseline plus the similarity-weighted mean of how far those ratings were from
    their own baselines. By default it keeps 20 neighbours by cosine, shrinkage 10; on ratings 100, shrinkage 100.

    """

    __doc__ = f"{__doc__}{NeighbourModel.__doc__}"
    name = "item-knn"
    side = ITEMS
    usual = Usual(20, "cosine", 10), Usual(100, "centred", 100)

    def _history(self, fitted: Fitted) -> Callable[[Users], Csr]:
        if self.predicts_ratings(fitted.matrix):
            return partial(_own_residuals, fitted.matrix.facts.mean, fitted.named.items["bias"].whole())
        return partial(_own_amounts, Amounts(fitted.matrix.purchases(self.scale, self.liked_from)))

    def _factors(self, fitted: Fitted) -> tuple[Callable[[Users], Csr], Rows, int]:
        tables = fitted.named.items
        right = Rows.of(neighbour_blocks(tables), fitted.matrix.shape[1] * _width(tables))
        return self._history(fitted), right, MEAN_BY_RIGHT

    def _contributions(self, fitted: Fitted, user: int, item: int) -> list[Term]:
        own, tables = self._history(fitted)(fitted.users(np.array([user]))), fitted.named.items
        part = "rating" if self.predicts_ratings(fitted.matrix) else "purchase"
        rows, places = np.nonzero(tables["neighbours"].rows(own.indices) == item)
        similarities = tables["similarities"].rows(own.indices)[rows, places]
        terms = zip(own.indices[rows].tolist(), similarities.tolist(), own.values[rows].tolist(), strict=True)
        return self._terms(fitted, user, item, [(part, *term) for term in terms])


@dataclass(kw_only=True, eq=False)
class UserKNN(NeighbourModel):
    """Each of a user's nearest users votes for their own items, with their weight times the similarity.

    On ratings, the prediction is the baseline plus the similarity-weighted mean of how far the neighbours' ratings
    were from their own baselines. By default it keeps 100 neighbours by BM25; on ratings, 200 with shrinkage 100.

    """

    __doc__ = f"{__doc__}{NeighbourModel.__doc__}"
    name = "user-knn"
    side = USERS
    scores_by_other_users = True
    usual = Usual(100, "bm25", 0), Usual(200, "centred", 100)

    def _factors(self, fitted: Fitted) -> tuple[Callable[[Users], Csr], Rows, int]:
        matrix, weigh = fitted.matrix, self._weigher(fitted.matrix, fitted.named, USERS)
        blocks = (weigh(block.pairs, a) for block, (a, _) in zip(matrix.by_user, matrix.by_user.ranges(), strict=True))
        return _own_neighbours, Rows.of(blocks, matrix.nnz), MEAN_BY_LEFT

    def _fold_in(self, fitted: Fitted, block: MatrixBlock) -> dict[str, Array]:
        rows, (index, measure) = super()._fold_in(fitted, block), self._index(fitted, USERS)
        vectors = measure.with_biases(rows.get("bias")).vectors(block, 0)
        n = _width(fitted.named.users)
        rows["neighbours"], rows["similarities"] = index.nearest(vectors, np.array([-1]), measure.form, n)
        return rows

    def _contributions(self, fitted: Fitted, user: int, item: int) -> list[Term]:
        """One term for each similar user who has the item. Who they are is not shown."""
        users, scorer = fitted.users(np.array([user])), self._scorer(fitted)
        _, near, right = next(scorer.right.named_by(_own_neighbours(users)))
        found = right.find(near.indices, np.full(near.nnz, item))
        terms = zip(near.values[found >= 0].tolist(), right.values[found[found >= 0]].tolist(), strict=True)
        return self._terms(fitted, user, item, [("similar user", NO_ITEM, *term) for term in terms])


def neighbour_blocks(tables: dict[str, RowBlocks[Array]]) -> Iterator[Csr]:
    """The kept neighbours of one side, a block at a time."""
    for block, ends in zip(tables["neighbours"], tables["neighbours"].ranges(), strict=True):
        yield _kept(block, tables["similarities"].rows(np.arange(*ends)))


def _width(tables: dict[str, RowBlocks[Array]]) -> int:
    return tables["neighbours"].rows(np.zeros(1, np.intp)).shape[1]


def _kept(neighbours: Array, similarities: Array) -> Csr:
    return rows_of(neighbours, np.maximum(similarities, SMALLEST))


def _own_neighbours(users: Users) -> Csr:
    return _kept(users.tables["neighbours"], users.tables["similarities"])


def _own_amounts(weigh: Amounts, users: Users) -> Csr:
    return weigh(users.block.pairs)


def _own_residuals(mean: float, item_biases: Array, users: Users) -> Csr:
    return Residuals(mean, users.tables["bias"], item_biases)(users.block.pairs)


def _total(block: MatrixBlock, weigh: Amounts) -> float:
    return float(weigh(block.pairs).values.sum(dtype=np.float64))


def _biases(matrix: Interactions) -> list[Array]:
    """Users' and items' damped mean distances from the mean rating, each given the other's."""
    biases = [np.zeros(size, np.float32) for size in matrix.shape]
    for side in (ITEMS, USERS) * BIAS_ROUNDS:
        blocks, other = matrix.blocks_by(side), BlockRef.of(biases[1 - side])
        tasks = (engine.task("knn-biases", _row_biases, block, matrix.facts.mean, other) for block in blocks.blocks)
        biases[side] = np.concatenate(engine.compute(tasks))
    return biases


def _row_biases(block: MatrixBlock, mean: float, column_biases: Array) -> Array:
    pairs = block.pairs
    misses = pairs.row_sums(pairs.values - np.float32(mean) - column_biases[pairs.indices])
    return (misses / (pairs.counts() + BIAS_DAMPING)).astype(np.float32)

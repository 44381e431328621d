"""The parts of a blend, each trained on the purchases up to some moment."""

from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import Csr, offsets, tally
from daskrec.kernels.events import RATING, Events
from daskrec.kernels.habits import RECENT, Clock, Habits, add_item_sums, baskets, item_traits
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Aggregation, MatrixBlock, Purchases
from daskrec.kernels.products import SHRUNK, Form
from daskrec.kernels.row_counts import RowCounts
from daskrec.kernels.similarity import Amounts
from daskrec.matrix import Interactions
from daskrec.matrix.blocked_matrix import pair_counts
from daskrec.matrix.transposing import transposed
from daskrec.models.base import FitOptions
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid import Hybrid
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.item_to_item.knn import ItemKNN, ItemKnnParameters
from daskrec.models.item_to_item.tables import from_padded
from daskrec.models.neighbour_search import Measure, Search
from daskrec.models.parameters import NamedParameters
from daskrec.selection.auto.calendar import Calendar
from daskrec.selection.auto.nesting import as_amounts, nest, part_of
from daskrec.selection.auto.periods import Fold
from daskrec.storage.outputs import PathLike
from daskrec.storage.row_blocks import RowBlocks

FACTORS, POPULARITY, NEIGHBOURS, BASKETS, FEATURES = "factors", "popularity", "neighbours", "baskets", "features"
BASKET_SHRINKAGE = 3


@dataclass(frozen=True)
class Recipe:
    """The settings of the parts. `als` and `hybrid` are keywords of those models; `hybrid` is None without features.

    confidence, penalty: multiples of the alpha and the regularization that ALS would choose, where `als` has none.
    """

    als: dict[str, Any]
    hybrid: dict[str, Any] | None
    neighbours: int
    baskets: bool
    signal: str
    half_life: float | None
    liked_from: float | None
    confidence: float = 1.0
    penalty: float = 1.0

    def with_als(self, **settings: Any) -> "Recipe":
        return replace(self, als=self.als | settings)

    def reader(self, matrix: Interactions, clock: Clock) -> "Reader":
        aggregation = Aggregation(False, self.signal, self.half_life, clock.now)
        return Reader(matrix.shape[1], aggregation, self.liked_from, Calendar.of(matrix.facts))


@dataclass(frozen=True)
class Reader:
    """From a matrix's rows to purchases, weighted for the parts. A rating that is liked is one purchase."""

    n_items: int
    aggregation: Aggregation
    liked_from: float | None
    calendar: Calendar = field(default_factory=Calendar)

    def __call__(self, block: MatrixBlock, first_user: int = 0, fold: Fold | None = None) -> MatrixBlock:
        """With a fold, only its rows to train on."""
        events = self.calendar(block.rows_as_read(self.n_items))
        if fold is not None:
            events = events.where(fold.sides(events, np.arange(first_user, first_user + len(block)))[0])
        return self.aggregation(self._liked(events), block.events is not None)

    def truth(self, block: MatrixBlock, users: Array, fold: Fold) -> Csr:
        """The purchases that a fold holds out. `users` has the code of each of the block's users."""
        events = self.calendar(block.rows_as_read(self.n_items))
        return Aggregation(False)(self._liked(events.where(fold.sides(events, users)[1])), False).pairs

    def purchases(self, block: MatrixBlock) -> MatrixBlock:
        """Unweighted, where that saves the work."""
        if self.liked_from is not None:
            return self(block)
        return MatrixBlock(block.pairs, block.returned, block.events and self.calendar(block.events))

    def _liked(self, events: Events) -> Events:
        """A pair's latest rating decides, so any cut in time has to be made first."""
        if self.liked_from is None:
            return events
        pairs, times = events.aggregate(RATING)
        return Events(pairs.with_values(np.ones(pairs.nnz)), times).where(pairs.values >= np.float32(self.liked_from))


def past_of(matrix: Interactions, recipe: Recipe, clock: Clock, fold: Fold | None = None) -> Interactions:
    """The purchases to train on, with the times of Auto's calendar."""
    facts = {"kind": "amount", "signal": recipe.signal, "half_life": recipe.half_life, "last_time": clock.now}
    settled = {"stray_times": 0, "stray_ratings": 0, "closures": []}
    return matrix.derive("auto-weigh", recipe.reader(matrix, clock), fold, **facts, **settled)


def factor_model(past: Interactions, recipe: Recipe) -> ImplicitALS:
    model = ImplicitALS(**recipe.als)
    if model.alpha is None:
        model.alpha = model.strengths(past)[0] * recipe.confidence
    if model.regularization is None:
        model.regularization = model.strengths(past)[1] * recipe.penalty
    return model


def add_factors(
    learnt: NamedParameters,
    past: Interactions,
    recipe: Recipe,
    warm: Fitted | None = None,
    checkpoint: PathLike | None = None,
) -> None:
    model = factor_model(past, recipe)
    part = (
        model._warm_fit(factors_of(warm).fitted, past) if warm else model._fit(past, FitOptions(checkpoint=checkpoint))
    )
    nest(learnt, FACTORS, model, part)
    learnt.history = part.history


def add_neighbours(learnt: NamedParameters, past: Interactions, recipe: Recipe, clock: Clock) -> None:
    model = ItemKNN(neighbours=recipe.neighbours, scale="binary")
    nest(learnt, NEIGHBOURS, model, model._fit(past, FitOptions()))
    if not recipe.baskets:
        return
    held = engine.persist(
        engine.task("auto-baskets", _baskets, block, clock, spill="resident") for block in past.by_user.blocks
    )
    sizes = [block.map(pair_counts).open() for block in held]
    blocks = RowBlocks(offsets(np.array([len(size) for size in sizes])), held)
    calls = [engine.Call(_column_counts, block, past.shape[1]) for block in held]
    counts = engine.tree_reduce("count-pairs", np.add, calls)
    measure = Measure(Amounts(Purchases("linear")), True, Form(SHRUNK, BASKET_SHRINKAGE))
    search = Search(transposed(blocks, counts), RowCounts.of(counts), np.concatenate(sizes), measure)
    found = search.tables(min(recipe.neighbours, past.shape[1]), "basket-knn")
    nest(learnt, BASKETS, model, ItemKnnParameters(item_weights=from_padded(**found)))


def fit_parts(
    past: Interactions,
    recipe: Recipe,
    clock: Clock,
    tables: Any = None,
    warm: Fitted | None = None,
    checkpoint: PathLike | None = None,
) -> NamedParameters:
    """tables: of features, as `Hybrid._fit` takes them. warm: the same parts, before the matrix grew."""
    tasks = (engine.task("auto-count", _item_sums, block, clock, past.shape[1]) for block in past.by_user.blocks)
    sums, users = reduce(add_item_sums, engine.stream(tasks)), max(past.active[0], 1)
    buyers, recent = sums[:, -1], sums[:, RECENT]
    arrays = {"traits": item_traits(sums, clock), "buyers": buyers / users, "recent": recent / users}
    learnt = NamedParameters(
        arrays={name: array.astype(np.float32) for name, array in arrays.items()},
        facts={"recipe": asdict(recipe), "clock": asdict(clock), "typical": max(past.nnz / users, 1)},
    )
    add_factors(learnt, past, recipe, warm, checkpoint and f"{checkpoint}/{FACTORS}")
    add_neighbours(learnt, past, recipe, clock)
    if recipe.hybrid is not None:
        model = Hybrid(**recipe.hybrid)
        if warm:
            part = model._warm_fit(features_of(warm).fitted, past)
        else:
            part = model._fit(
                past, FitOptions(checkpoint=checkpoint and f"{checkpoint}/{FEATURES}", features=tables or (None, None))
            )
        nest(learnt, FEATURES, model, part)
    return learnt


def part_names(learnt: NamedParameters) -> list[str]:
    """In the order of the blend's weights."""
    return [FACTORS, POPULARITY, *(name for name in (NEIGHBOURS, BASKETS, FEATURES) if name in learnt.facts["parts"])]


def factors_of(fitted: Fitted) -> ImplicitALS:
    return part_of(fitted, FACTORS, ImplicitALS, as_amounts(fitted.matrix))


def neighbours_of(fitted: Fitted) -> ItemKNN:
    return part_of(fitted, NEIGHBOURS, ItemKNN, as_amounts(fitted.matrix))


def features_of(fitted: Fitted) -> Hybrid:
    return part_of(fitted, FEATURES, Hybrid, as_amounts(fitted.matrix))


def _column_counts(block: MatrixBlock, n_items: int) -> Array:
    return tally(block.pairs.indices, n_items)


def _baskets(block: MatrixBlock, clock: Clock) -> MatrixBlock:
    return MatrixBlock(baskets(block, clock))


def _item_sums(block: MatrixBlock, clock: Clock, n_items: int) -> Array:
    return Habits.of(block, clock).item_sums(n_items)

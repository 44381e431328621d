"""Find each row's nearest rows of a sparse matrix, block against block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.engine.striped import Side, recut
from daskrec.kernels.csr import Csr, balanced, side_by_side
from daskrec.kernels.jit import Array
from daskrec.kernels.products import Form, offer_products
from daskrec.kernels.similarity import Amounts, Residuals, most_sharers, thinned, unit_length
from daskrec.kernels.stripe import Stripe
from daskrec.kernels.top import new_heaps, read_heaps

TASK_PAIRS = 100_000  # fewer are not worth a task of their own


@dataclass(frozen=True)
class Measure:
    """Similarities are products, in `form`, of rows as `weigh(pairs, first_row)` gives them; `unit`: at length 1."""

    weigh: Amounts | Residuals
    unit: bool
    form: Form

    def vectors(self, stripe: Stripe, first_row: int) -> Csr:
        weighed = self.weigh(stripe.pairs, first_row)
        return unit_length(weighed) if self.unit else weighed

    def with_biases(self, biases: Array | None) -> "Measure":
        """For other rows, which have these biases if the values are ratings."""
        if isinstance(self.weigh, Amounts) or biases is None:
            return self
        return replace(self, weigh=replace(self.weigh, row_biases=biases))

    def of_rows(self, rows: Array) -> "Measure":
        return self.with_biases(self.weigh.row_biases[rows] if isinstance(self.weigh, Residuals) else None)


@dataclass(frozen=True)
class Index:
    """All rows, in panels that are turned over, so that a column leads to the rows that have it."""

    panels: Sequence[Csr]
    bounds: Array

    def nearest(self, vectors: Csr, own: Array, form: Form, n: int) -> tuple[Array, Array]:
        """The n nearest rows of each vector but its `own`, −1 where there are fewer, and their similarities."""
        heaps = new_heaps(vectors.n_rows, n)
        itself = Csr.one_each(own)
        for panel, (start, stop) in zip(self.panels, pairwise(self.bounds.tolist()), strict=True):
            offer_products(heaps, vectors, panel, form, np.ones(stop - start, bool), itself, start)
        others, similarities = read_heaps(heaps)
        return others, np.where(others >= 0, similarities, np.float32(0))


class Search:
    """The rows of one side of a matrix, weighed and indexed. `column_counts` are the other side's counts."""

    def __init__(self, side: Side, column_counts: Array, measure: Measure) -> None:
        self.measure, self.counts = measure, side.counts
        held, counts, ranges = engine.hold(measure), engine.hold(column_counts), side.stripes.ranges()
        blocks = zip(side.stripes.blocks, ranges, strict=True)
        weighed = engine.keep(engine.task("knn-weigh", Measure.vectors, held, b, a, store=True) for b, (a, _) in blocks)
        self.vectors = engine.Striped(side.stripes.bounds, weighed)

        # Neighbouring blocks share a panel for as long as it fits in a task's memory.
        parts = int(side.counts.sum()) * 20 // engine.resources().task_bytes + 1
        groups = balanced(np.array([side.counts[a:b].sum() + 1 for a, b in ranges]), parts).tolist()
        most, panels = most_sharers(column_counts), []
        for first, last in pairwise(groups):
            turned = [
                engine.task("knn-turn", _turn, weighed[i], ranges[i][0], ranges[first][0], counts, most, store=True)
                for i in range(first, last)
            ]
            panels.append(turned[0] if len(turned) == 1 else engine.task("knn-join", side_by_side, turned, store=True))
        self.panels, self.bounds = engine.keep(panels), side.stripes.bounds[groups]

    def index_here(self) -> engine.Inline:
        """An Index that outlives the cluster."""
        return engine.Inline(Index, [[panel.bring() for panel in self.panels], self.bounds])

    def tables(self, n: int, name: str) -> dict[str, engine.Striped[Array]]:
        """Every row's "neighbours" and "similarities", (rows, n) each, in this process."""
        available, index = engine.resources(), engine.Inline(Index, [self.panels, self.bounds])
        pairs = self.counts.astype(np.float32)
        bounds = recut(self.vectors.bounds, pairs, max(float(pairs.sum()) / (4 * available.threads) + 1, TASK_PAIRS))
        bounds = recut(bounds, np.full(len(pairs), 48 * n, np.float32))
        tasks = (
            engine.task(name, _nearest, index, _span(self.vectors, start, stop), start, self.measure.form, n)
            for start, stop in pairwise(bounds.tolist())
        )
        with engine.stage(f"train {name}", len(bounds) - 1, float(pairs.sum()) / (len(bounds) - 1)) as progress:
            held = [[engine.hold(table, spill=True) for table in found] for found in engine.stream(tasks, progress)]
        names = "neighbours", "similarities"
        return {name: engine.Striped(bounds, [pair[i] for pair in held]) for i, name in enumerate(names)}


def _span(vectors: engine.Striped[Csr], start: int, stop: int) -> Any:
    block = int(np.searchsorted(vectors.bounds, start, side="right")) - 1
    first = int(vectors.bounds[block])
    return engine.piece("knn-cut", Csr.span, vectors.blocks[block], start - first, stop - first)


def _turn(vectors: Csr, first_row: int, panel_start: int, counts: Array, most: int) -> Csr:
    return thinned(vectors, first_row, counts, most).transposed(len(counts), first_row - panel_start)


def _nearest(index: Index, vectors: Csr, first_row: int, form: Form, n: int) -> tuple[Array, Array]:
    return index.nearest(vectors, np.arange(first_row, first_row + vectors.n_rows), form, n)

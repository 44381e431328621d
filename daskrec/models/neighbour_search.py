"""Find each row's nearest rows of a sparse matrix, block against block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import Csr, balanced, side_by_side
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import Form, offer_products
from daskrec.kernels.row_counts import RowCounts
from daskrec.kernels.similarity import Amounts, Residuals, most_sharers, pairs_by_length, thinned, unit_length
from daskrec.kernels.top import new_heaps, read_heaps
from daskrec.storage.blocks import BlockRef, Blocks
from daskrec.storage.row_blocks import RowBlocks

TASK_PAIRS = 100_000  # fewer are not worth a task of their own


@dataclass(frozen=True)
class Measure:
    """Similarities are products, in `form`, of rows as `weigh(pairs, first_row)` gives them; `unit`: at length 1."""

    weigh: Amounts | Residuals
    unit: bool
    form: Form

    def vectors(self, block: MatrixBlock, first_row: int) -> Csr:
        weighed = self.weigh(block.pairs, first_row)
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
    divisions: Array

    def nearest(self, vectors: Csr, own: Array, form: Form, n: int) -> tuple[Array, Array]:
        """The n nearest rows of each vector but its `own`, −1 where there are fewer, and their similarities."""
        heaps = new_heaps(vectors.n_rows, n)
        itself = Csr.one_each(own)
        for panel, (start, stop) in zip(self.panels, pairwise(self.divisions.tolist()), strict=True):
            offer_products(heaps, vectors, panel, form, np.ones(stop - start, bool), itself, start)
        others, similarities = read_heaps(heaps)
        return others, np.where(others >= 0, similarities, np.float32(0))


class Search:
    """The rows of one side of a matrix, weighed and indexed. `column_counts` are the other side's counts."""

    def __init__(self, rows: RowBlocks[MatrixBlock], counts: RowCounts, column_counts: Array, measure: Measure) -> None:
        self.measure, self.counts = measure, counts
        held, sharers, ranges = BlockRef.of(measure), BlockRef.of(column_counts), rows.ranges()
        blocks = zip(rows.blocks, ranges, strict=True)
        weighed = engine.persist(
            engine.task("knn-weigh", Measure.vectors, held, b, a, spill="resident") for b, (a, _) in blocks
        )
        self.vectors = RowBlocks(rows.divisions, weighed)

        # Neighbouring blocks share a panel for as long as it fits in a task's memory.
        parts = self.counts.pairs * 20 // engine.resources().task_bytes + 1
        groups = balanced(self.counts.cost(rows.divisions) + 1, parts).tolist()
        most, panels = most_sharers(pairs_by_length(column_counts)), []
        for first, last in pairwise(groups):
            turned = [
                engine.task(
                    "knn-turn", _turn, weighed[i], ranges[i][0], ranges[first][0], sharers, most, spill="resident"
                )
                for i in range(first, last)
            ]
            panels.append(
                turned[0] if len(turned) == 1 else engine.task("knn-join", side_by_side, turned, spill="resident")
            )
        self.panels, self.divisions = engine.persist(panels), rows.divisions[groups]

    def index_here(self) -> Index:
        """An Index that outlives the cluster."""
        for panel in self.panels:
            panel.localize()
        return Index(Blocks(self.panels), self.divisions)

    def tables(self, n: int, name: str) -> dict[str, RowBlocks[Array]]:
        """Every row's "neighbours" and "similarities", (rows, n) each."""
        available, index = engine.resources(), engine.Call(Index, self.panels, self.divisions)
        pairs = self.counts.pairs
        divisions = self.counts.rechunk(
            self.vectors.divisions, max(pairs / (4 * available.threads) + 1, TASK_PAIRS), per_pair=1
        )
        divisions = self.counts.rechunk(divisions, available.task_bytes, per_row=48 * n)
        tasks = (
            engine.task(name, _nearest, index, _span(self.vectors, start, stop), start, self.measure.form, n)
            for start, stop in pairwise(divisions.tolist())
        )
        with engine.stage(f"train {name}", len(divisions) - 1, pairs / (len(divisions) - 1)) as progress:
            found = engine.persist(tasks, progress)
        names = "neighbours", "similarities"
        return {name: RowBlocks(divisions, [pair.map(getitem, i) for pair in found]) for i, name in enumerate(names)}


def _span(vectors: RowBlocks[Csr], start: int, stop: int) -> Any:
    block = int(np.searchsorted(vectors.divisions, start, side="right")) - 1
    first = int(vectors.divisions[block])
    return engine.piece("knn-cut", Csr.span, vectors.blocks[block], start - first, stop - first)


def _turn(vectors: Csr, first_row: int, panel_start: int, counts: Array, most: int) -> Csr:
    return thinned(vectors, first_row, counts, most).transposed(len(counts), first_row - panel_start)


def _nearest(index: Index, vectors: Csr, first_row: int, form: Form, n: int) -> tuple[BlockRef[Array], ...]:
    return tuple(map(BlockRef.spill, index.nearest(vectors, np.arange(first_row, first_row + vectors.n_rows), form, n)))

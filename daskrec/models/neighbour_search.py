"""Find each row's nearest rows of a sparse matrix, block against block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from operator import getitem
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.engine.resources import active_client
from daskrec.kernels.csr import Csr, balanced, side_by_side
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import Form, offer_products
from daskrec.kernels.row_counts import RowCounts
from daskrec.kernels.similarity import Amounts, Residuals, most_sharers, pairs_by_length, thinned, unit_length
from daskrec.kernels.top import new_heaps, read_heaps
from daskrec.matrix import Interactions
from daskrec.matrix.transposing import even_divisions
from daskrec.storage.blocks import BlockRef, Blocks
from daskrec.storage.row_blocks import RowBlocks

TASK_PAIRS = 100_000  # fewer are not worth a task of their own
PANEL_BYTES = 20  # for a pair, while a panel is joined from its parts


@dataclass(frozen=True)
class Measure:
    """The similarity of two rows is the product, in `form`, of their vectors.

    weigh: called with a block's pairs and its first row, it makes their vectors.
    unit: the vectors are then scaled to length 1.
    """

    weigh: Amounts | Residuals
    unit: bool
    form: Form

    def vectors(self, block: MatrixBlock, first_row: int) -> Csr:
        weighed = self.weigh(block.pairs, first_row)
        return unit_length(weighed) if self.unit else weighed

    def with_biases(self, biases: Array | None) -> "Measure":
        """The same measure for other rows, which have these biases if the values are ratings."""
        if isinstance(self.weigh, Amounts) or biases is None:
            return self
        return replace(self, weigh=replace(self.weigh, row_biases=biases))

    def of_rows(self, rows: Array) -> "Measure":
        """The same measure for a block that holds only these rows."""
        return self.with_biases(self.weigh.row_biases[rows] if isinstance(self.weigh, Residuals) else None)


@dataclass(frozen=True)
class Index:
    """An inverted index of all rows. Each panel is the transpose of a range of them, cut at `divisions`."""

    panels: Sequence[Csr]
    divisions: Array

    def nearest(self, vectors: Csr, own: Array, form: Form, n: int) -> tuple[Array, Array]:
        """Each vector's n nearest rows other than its `own` row, −1 where there are fewer, and their similarities."""
        heaps = new_heaps(vectors.n_rows, n)
        itself = Csr.one_each(own)
        for panel, (start, stop) in zip(self.panels, pairwise(self.divisions.tolist()), strict=True):
            offer_products(heaps, vectors, panel, form, np.ones(stop - start, bool), itself, start)
        others, similarities = read_heaps(heaps)
        return others, np.where(others >= 0, similarities, np.float32(0))


@dataclass(frozen=True)
class NeighbourSearch:
    """The rows of one side of a matrix, their counts, the other side's counts, and how rows are compared."""

    rows: RowBlocks[MatrixBlock]
    counts: RowCounts
    column_counts: Array
    measure: Measure

    def index(self) -> Index:
        """An index in this process, for queries. Without a client, building it does not import Dask."""
        groups = self._panel_groups()
        parts = engine.stream(self._panel_parts(self._weighing(), groups), name="knn-transpose")
        panels = [BlockRef.spill(side_by_side(list(islice(parts, last - first)))) for first, last in pairwise(groups)]
        return Index(Blocks(panels), self.rows.divisions[groups])

    def _weighing(self) -> list[engine.Call[Csr]]:
        """For each block of rows, the call that makes its vectors."""
        measure = BlockRef.of(self.measure)
        blocks = zip(self.rows.blocks, self.rows.ranges(), strict=True)
        return [engine.Call(Measure.vectors, measure, block, start) for block, (start, _) in blocks]

    def _panel_groups(self) -> list[int]:
        """The first block of each panel. Neighbouring blocks share one for as long as it fits in a task's memory."""
        panels = self.counts.pairs * PANEL_BYTES // engine.resources().task_bytes + 1
        return balanced(self.counts.cost(self.rows.divisions) + 1, panels).tolist()

    def _panel_parts(self, vectors: Sequence[Any], groups: list[int]) -> list[engine.Call[Csr]]:
        """For each block of vectors, its part of a panel."""
        starts = self.rows.divisions.tolist()
        column_counts = BlockRef.of(self.column_counts)
        most = most_sharers(pairs_by_length(self.column_counts))
        return [
            engine.Call(_panel_part, vectors[number], starts[number], starts[first], column_counts, most)
            for first, last in pairwise(groups)
            for number in range(first, last)
        ]

    def _persist_index(self, vectors: RowBlocks[Csr]) -> engine.Call[Index]:
        """An index whose panels stay on the workers, as an argument for a task."""
        groups = self._panel_groups()
        parts = _tasks("knn-transpose", self._panel_parts(vectors.blocks, groups))
        panels = engine.persist(
            parts[first]
            if last == first + 1
            else engine.task("knn-join", side_by_side, parts[first:last], spill="resident")
            for first, last in pairwise(groups)
        )
        return engine.Call(Index, panels, self.rows.divisions[groups])

    def tables(self, n: int, name: str) -> dict[str, RowBlocks[Array]]:
        """Every row's "neighbours" and "similarities", (rows, n) each."""
        vectors = RowBlocks(self.rows.divisions, engine.persist(_tasks("knn-weigh", self._weighing())))
        index = self._persist_index(vectors)
        available = engine.resources()
        pairs = self.counts.pairs
        divisions = self.counts.rechunk(
            vectors.divisions, max(pairs / (4 * available.threads) + 1, TASK_PAIRS), per_pair=1
        )
        divisions = self.counts.rechunk(divisions, available.task_bytes, per_row=48 * n)
        tasks = (
            engine.task(name, _nearest, index, _span(vectors, start, stop), start, self.measure.form, n)
            for start, stop in pairwise(divisions.tolist())
        )
        with engine.stage(f"train {name}", len(divisions) - 1, pairs / (len(divisions) - 1)) as progress:
            found = engine.persist(tasks, progress)
        return {
            table: RowBlocks(divisions, [pair.map(getitem, place) for pair in found])
            for place, table in enumerate(["neighbours", "similarities"])
        }


def rows_by_item(matrix: Interactions) -> RowBlocks[MatrixBlock]:
    """The pairs by item, in this process. `matrix.by_item` is a graph, which a loaded model should not need."""
    if active_client() is not None:
        return matrix.by_item.localize()
    blocks = zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True)
    calls = (engine.Call(_transposed, block, matrix.shape[1], start) for block, (start, _) in blocks)
    allowance = engine.resources().shuffle_bytes
    columns = [BlockRef.spill(part, allowance) for part in engine.stream(calls, name="transpose")]
    divisions = even_divisions(matrix.item_counts)
    joins = (engine.Call(_joined, columns, start, stop) for start, stop in pairwise(divisions.tolist()))
    return RowBlocks(divisions, [BlockRef.spill(block) for block in engine.stream(joins, name="pivot-items")])


def _transposed(block: MatrixBlock, n_items: int, first_user: int) -> Csr:
    return block.pairs.transposed(n_items, first_user)


def _joined(columns: Sequence[Csr], start: int, stop: int) -> MatrixBlock:
    return MatrixBlock(side_by_side([part.span(start, stop) for part in columns]))


def _tasks(name: str, calls: Sequence[engine.Call[Csr]]) -> list[Any]:
    return [engine.task(name, call.function, *call.args, spill="resident") for call in calls]


def _span(vectors: RowBlocks[Csr], start: int, stop: int) -> Any:
    """A range of vectors that lies within one block, as an argument for a task."""
    block = int(np.searchsorted(vectors.divisions, start, side="right")) - 1
    first = int(vectors.divisions[block])
    return engine.piece("knn-cut", Csr.span, vectors.blocks[block], start - first, stop - first)


def _panel_part(vectors: Csr, first_row: int, panel_start: int, counts: Array, most: int) -> Csr:
    return thinned(vectors, first_row, counts, most).transposed(len(counts), first_row - panel_start)


def _nearest(index: Index, vectors: Csr, first_row: int, form: Form, n: int) -> tuple[BlockRef[Array], ...]:
    return tuple(map(BlockRef.spill, index.nearest(vectors, np.arange(first_row, first_row + vectors.n_rows), form, n)))

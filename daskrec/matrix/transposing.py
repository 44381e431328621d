"""The same pairs by item, for the models that need whole columns."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import Csr, balanced, side_by_side
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix.shuffle import block_count, require_count
from daskrec.storage.row_blocks import RowBlocks

ID_COST = 8  # a row takes as long to solve as this many of its pairs


def even_divisions(counts: Array) -> Array:
    """The divisions of blocks of equal cost, from the number of pairs in each row."""
    costs = counts.astype(np.int64) + ID_COST
    return balanced(costs, block_count(int(costs.sum())))


def transposed(blocks: RowBlocks[MatrixBlock], column_counts: Array) -> RowBlocks[MatrixBlock]:
    """The matrix in blocks of items. `column_counts` has the number of pairs in each column."""
    divisions = even_divisions(column_counts)
    columns = engine.persist(
        engine.task("transpose", _transpose, block, len(column_counts), start, spill="shuffle")
        for block, (start, _) in zip(blocks.blocks, blocks.ranges(), strict=True)
    )
    count = len(divisions) - 1
    routed = engine.routed("pivot-cut", partial(_columns, divisions), columns, count)
    joined = engine.persist(
        engine.task(
            "pivot-items",
            _join,
            pieces,
            int(column_counts[divisions[number] : divisions[number + 1]].sum()),
            spill="resident",
            place=engine.place_of(number, count),
        )
        for number, pieces in enumerate(routed)
    )
    return RowBlocks(divisions, joined)


def _transpose(block: MatrixBlock, n_columns: int, first_row: int) -> Csr:
    return block.pairs.transposed(n_columns, first_row)


def _columns(divisions: Array, block: Csr, number: int) -> Csr:
    return block.span(int(divisions[number]), int(divisions[number + 1]))


def _join(pieces: Sequence[Csr], expected: int) -> MatrixBlock:
    pairs = side_by_side(pieces)
    require_count(pairs.nnz, expected)
    return MatrixBlock(pairs)

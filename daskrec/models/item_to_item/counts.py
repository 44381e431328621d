"""The items × items counts as a sum over shards of users. They are never held: tasks add up a range of rows each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter, getitem
from typing import Any, Protocol

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import Csr, balanced
from daskrec.kernels.item_to_item.counts import ItemTotals, Product, Selection, needs_support
from daskrec.kernels.item_to_item.shards import CooccurrenceShard, CountWeighting, Shard
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.row_counts import RowCounts
from daskrec.kernels.similarity import MOST_SHARERS, TERMS, most_sharers, pairs_by_length
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks, stack

Table = RowBlocks[MatrixBlock]  # a row for each item, whose columns are in no order

SHARD_BYTES = 8  # for a pair
LARGEST_SHARD = SHARD_BYTES * 2**30  # bytes, so that what a shard numbers fits in an int32
CELL_BYTES = 24  # for a cell of a partial sum or of a table, with its copy
TASK_TERMS = 2_000_000  # fewer are not worth a task of their own
TASK_CELLS = 4_000_000  # of working memory; a task with more is no faster, and raises the peak
KEPT_CELL_TERMS = 5  # keeping a cell takes about as long as adding so many terms


class BasketMatrix(Protocol):
    """Rows of items that count as bought together, such as the users of an `Interactions`."""

    @property
    def by_user(self) -> RowBlocks[MatrixBlock]: ...

    @property
    def user_rows(self) -> RowCounts: ...

    @property
    def shape(self) -> tuple[int, int]: ...


@dataclass(frozen=True)
class Counts:
    """A matrix that fits in a worker is one shard, which every worker reads. A larger one stays where its users are.

    indexes: for each shard, the index by item of each of its blocks.
    working_cells: for each item, the most cells that a task holds to add up its row.
    """

    shards: list[BlockRef[Shard]]
    indexes: list[list[BlockRef[Csr]]]
    totals: ItemTotals
    working_cells: Array

    @classmethod
    def of(cls, matrix: BasketMatrix, pair_bytes: float, shard_type: Any, *args: Any) -> "Counts":
        """`shard_type.of(block, first_user, n_items, *args)` makes the shard and the index of a block of users."""
        n_items = matrix.shape[1]
        parts, indexes = _indexed_blocks(matrix.by_user, shard_type, n_items, *map(BlockRef.of, args))
        groups = _group_blocks(matrix, pair_bytes) if len(parts) > 1 else [(0, 1)]
        shards = parts
        if len(groups) < len(parts):
            shards = engine.persist(
                engine.task(
                    "count-join",
                    shard_type.join,
                    parts[first:last],
                    spill="table" if len(groups) == 1 else "resident",
                    place=engine.place_of(number, len(groups)),
                )
                for number, (first, last) in enumerate(groups)
            )
        by_shard = [indexes[first:last] for first, last in groups]
        row_starts = len(indexes) * 8 / CELL_BYTES  # a task copies each item's start in each index
        if len(shards) == 1:
            totals = shards[0].map(attrgetter("totals")).open()
            return cls(shards, by_shard, totals, totals.entries + row_starts)
        calls = [engine.Call(attrgetter("totals"), shard) for shard in shards]
        totals = engine.tree_reduce("count-totals", ItemTotals.combined, calls)
        partial_sums = np.minimum(totals.terms, len(shards) * n_items)
        return cls(shards, by_shard, totals, totals.entries + row_starts + partial_sums)

    @property
    def n_items(self) -> int:
        return len(self.working_cells)

    def strongest(self, selections: Sequence[Selection], name: str) -> list[Table]:
        """What each selection keeps of every row, from one pass over the counts."""
        divisions = self._divisions(selections)
        shared = BlockRef.of(list(selections))
        with_support = needs_support(selections)
        calls = (
            engine.Call(_strongest, self._rows(start, stop, with_support), start, shared)
            for start, stop in pairwise(divisions.tolist())
        )
        with engine.stage(f"train {name}", len(divisions) - 1) as progress:
            found = engine.persist(engine.dealt(name, calls), progress)
        return [
            _in_few_blocks(
                RowBlocks(divisions, [blocks.map(getitem, number) for blocks in found]), self._kept(selection)
            )
            for number, selection in enumerate(selections)
        ]

    def _kept(self, selection: Selection) -> Array:
        """For each item, the most cells that a selection keeps."""
        return np.minimum(selection.most, self.totals.terms)

    def _divisions(self, selections: Sequence[Selection]) -> Array:
        """Ranges of items that share the work evenly among the threads, and that each fit in a task's memory."""
        available = engine.resources()
        kept = sum(map(self._kept, selections))
        work = self.totals.terms + KEPT_CELL_TERMS * kept + 1
        memory = (self.working_cells + kept) * CELL_BYTES / available.task_bytes
        tasks = min(work.sum() // TASK_TERMS + 1, available.threads * (1 if work.sum() < 100 * TASK_TERMS else 4))
        if len(self.shards) == 1:
            tasks = max(tasks, min(self.working_cells.sum() // TASK_CELLS, 32 * available.threads))
        shares = np.maximum(work * (tasks / work.sum()), memory)
        return balanced(shares, int(np.ceil(shares.sum() - 1e-6)))

    def _rows(self, start: int, stop: int, with_support: bool) -> Any:
        """A task's argument: the `Product` for a range of items. Each worker adds up its own users' share."""
        products = [
            engine.Call(Shard.product, shard, indexes, start, stop)
            for shard, indexes in zip(self.shards, self.indexes, strict=True)
        ]
        runs = worker_runs(len(self.shards))
        if len(runs) == 1:
            return engine.Call(_product, products, self.n_items, with_support)
        partial_sums = [
            engine.task(
                "count-share", _partial_sum, products[run], self.n_items, with_support, spill="resident", place=place
            )
            for run, place in runs
        ]
        return engine.Call(Product.total, partial_sums)


def cooccurrence(matrix: BasketMatrix, read: Callable[[Csr], Csr], damping: float = 0.0, power: float = 1.0) -> Counts:
    """How much each two items are bought by the same users, as `CountWeighting` defines it."""
    weighting = CountWeighting(read, damping, power)
    return Counts.of(matrix, SHARD_BYTES, CooccurrenceShard, weighting, _longest_history(matrix))


def worker_runs(count: int) -> list[tuple[slice, float]]:
    """Which of so many blocks of users each worker holds, and the `place` of a task that runs there."""
    runs = min(engine.resources().workers, count)
    return [(slice(count * run // runs, count * (run + 1) // runs), engine.place_of(run, runs)) for run in range(runs)]


def _indexed_blocks(
    blocks: RowBlocks[MatrixBlock], shard_type: Any, *args: Any
) -> tuple[list[BlockRef[Shard]], list[BlockRef[Csr]]]:
    """The shard of each block, and its index. They are stored apart, because a join replaces only the shards."""
    count = len(blocks.blocks)
    if count == 1:
        work: list[Any] = [engine.piece("count-index", _indexed, shard_type, blocks.blocks[0], 0, *args)]
    else:
        work = [
            engine.task("count-index", _indexed, shard_type, block, first, *args, place=engine.place_of(number, count))
            for number, (block, (first, _)) in enumerate(zip(blocks.blocks, blocks.ranges(), strict=True))
        ]
    made = engine.persist(work)
    return [both.map(getitem, 0) for both in made], [both.map(getitem, 1) for both in made]


def _indexed(shard_type: Any, *args: Any) -> tuple[BlockRef[Any], ...]:
    return tuple(map(BlockRef.spill, shard_type.of(*args)))


def _longest_history(matrix: BasketMatrix) -> int:
    """How many items of one user may count, so that the work is linear in the matrix."""
    rows = matrix.user_rows
    if rows.largest <= MOST_SHARERS and rows.largest * rows.pairs <= TERMS:
        return MOST_SHARERS
    calls = [engine.Call(_pairs_by_length, block) for block in matrix.by_user.blocks]
    return most_sharers(engine.tree_reduce("count-lengths", np.add, calls))


def _pairs_by_length(block: MatrixBlock) -> Array:
    return pairs_by_length(block.pairs.counts())


def _group_blocks(matrix: BasketMatrix, pair_bytes: float) -> list[tuple[int, int]]:
    """The ranges of blocks that make a shard each.

    A single shard stays in memory beside the resident blocks, within the table's share. One of several is joined within
    a task's share, which then holds its parts too.
    """
    available = engine.resources()
    size = matrix.user_rows.pairs * pair_bytes
    room = available.table_bytes - available.resident_bytes
    shards = 1 if size <= room else max(int(2 * size // available.task_bytes) + 1, available.workers)
    shards = max(shards, int(size // LARGEST_SHARD) + 1)
    return list(pairwise(balanced(matrix.user_rows.cost(matrix.by_user.divisions) + 1, shards).tolist()))


def _in_few_blocks(table: Table, cells: Array) -> Table:
    """Join small blocks. Adding up a range of rows takes far more memory than the `cells` that each row keeps."""
    available = engine.resources()
    count = max(4 * available.threads, int(cells.sum() * CELL_BYTES // available.task_bytes) + 1)
    if len(table.blocks) <= 4 * count:
        return table
    groups = balanced(np.add.reduceat(cells + 1, table.divisions[:-1]), count)
    joined = engine.persist(
        engine.task("count-join", stack, table.blocks[first:last], spill="resident") for first, last in pairwise(groups)
    )
    return RowBlocks(table.divisions[groups], joined)


def _product(shares: Sequence[Product], n_items: int, with_support: bool) -> Product:
    """The sum of several shards' shares. They are made one at a time."""
    if len(shares) == 1:
        return shares[0]
    return Product.total([share.added_up(n_items, with_support) for share in shares])


def _partial_sum(shares: Sequence[Product], n_items: int, with_support: bool) -> Product:
    return _product(shares, n_items, with_support).added_up(n_items, with_support)


def _strongest(rows: Product, first_item: int, selections: Sequence[Selection]) -> tuple[BlockRef[MatrixBlock], ...]:
    return tuple(BlockRef.spill(MatrixBlock(kept)) for kept in rows.strongest(first_item, selections))

"""Recipes that turn counts into a sparse table of weights, with a row for each item of a history."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import Csr, tally
from daskrec.kernels.item_to_item.counts import ItemTotals, Selection
from daskrec.kernels.item_to_item.pruning import pruned
from daskrec.kernels.item_to_item.regression import ElasticNet, Gram, Head, regress
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import SMALLEST, rows_of
from daskrec.matrix.transposing import transposed
from daskrec.models.item_to_item.counts import Counts, Table
from daskrec.storage.blocks import BlockRef, Blocks
from daskrec.storage.memory import budget
from daskrec.storage.row_blocks import RowBlocks

HEAD = 4096  # the bestsellers whose counts with each other are all kept, in 34 MB
TAIL_CELLS = 2  # for each candidate that a target may have, the counts that every other item keeps
CACHE_BYTES = 500_000  # the candidates' Gram matrices of one batch, where nothing calls for a larger one


class Recipe(ABC):
    """One way to make a table. It names the cells of the counts that it needs, so that recipes can share a pass."""

    @abstractmethod
    def selections(self, totals: ItemTotals) -> list[Selection]: ...

    def finish(self, kept: Sequence[Table], totals: ItemTotals, name: str) -> Table:
        """The table, from what each of the selections has kept."""
        return kept[0]


def build_tables(counts: Counts, recipes: Sequence[Recipe], name: str) -> list[Table]:
    """A table for each recipe, from one pass over the counts. `name` is shown on the dashboard."""
    wanted = [recipe.selections(counts.totals) for recipe in recipes]
    kept = iter(counts.strongest([selection for selections in wanted for selection in selections], name))
    return [
        recipe.finish(list(islice(kept, len(selections))), counts.totals, name)
        for recipe, selections in zip(recipes, wanted, strict=True)
    ]


@dataclass(frozen=True)
class Cosine(Recipe):
    """G[i, j] / √(G[i, i] G[j, j]) × n / (n + shrinkage), for n common users. Without `normalise`, G[i, j] × that."""

    neighbours: int = 20
    shrinkage: float = 0.0
    normalise: bool = True

    def selections(self, totals: ItemTotals) -> list[Selection]:
        scales = inverse_power(totals.diagonal, 0.5 if self.normalise else 0.0)
        return [Selection(scales, scales, _each(totals, self.neighbours), self.shrinkage)]


@dataclass(frozen=True)
class RandomWalk(Recipe):
    """G[i, j] / (sales of i)^alpha / (sales of j)^beta. On counts that are damped by alpha, this is RP3beta."""

    alpha: float = 0.7
    beta: float = 0.3
    neighbours: int = 300

    def selections(self, totals: ItemTotals) -> list[Selection]:
        scales = inverse_power(totals.amounts, self.alpha), inverse_power(totals.amounts, self.beta)
        return [Selection(*scales, _each(totals, self.neighbours))]


@dataclass(frozen=True)
class Regression(Recipe):
    """An elastic net for each item over its candidates, which are its nearest items by cosine.

    l1, l2: the penalties, on the scale of the counts.
    relative_l2: a further ridge, as a multiple of an item's own count.
    popularity_discount: the weights towards an item are divided by its sales to this power.
    neighbours: how many weights are kept from each item, so that a bestseller's row stays short.
    most_items: only this many of the best-selling items are regressed, and only on each other. None is for all.
    """

    l1: float = 0.0
    l2: float = 10.0
    relative_l2: float = 0.2
    positive: bool = True
    popularity_discount: float = 0.0
    candidates: int = 100
    neighbours: int = 300
    most_items: int | None = None

    def ridge(self, diagonal: Array) -> Array:
        return (self.l2 + self.relative_l2 * diagonal).astype(np.float32)

    def selections(self, totals: ItemTotals) -> list[Selection]:
        ones = np.ones(len(totals.diagonal), np.float32)
        scales = inverse_power(totals.diagonal, 0.5)
        ranks = _ranks(scales)
        included = ranks < (self.most_items or len(ranks))
        candidates = _each(totals, self.candidates) * included
        gram_cells = np.where(ranks < HEAD, ranks + 1, TAIL_CELLS * self.candidates) * included
        return [
            Selection(ones, self._candidate_scales(totals) * included, candidates, raw=True),
            Selection(ones, scales, gram_cells, triangular=True, raw=True),
        ]

    def _candidate_scales(self, totals: ItemTotals) -> Array:
        return inverse_power(totals.diagonal + self.ridge(totals.diagonal), 0.5)

    def finish(self, kept: Sequence[Table], totals: ItemTotals, name: str) -> Table:
        candidates, cells = kept
        n_items = len(candidates)
        ranks = BlockRef.of(_ranks(inverse_power(totals.diagonal, 0.5)))
        collecting: Any = engine.piece(f"{name}-gram", _head, cells.blocks, cells.divisions, ranks)
        (head,) = engine.persist([collecting])
        shared = BlockRef.of(totals), head, cells.blocks, cells.divisions
        solving = (
            engine.Call(self._solve, block, first_item, *shared)
            for block, (first_item, _) in zip(candidates.blocks, candidates.ranges(), strict=True)
        )
        tasks = engine.dealt(f"{name}-solve", solving, "resident")
        with engine.stage(f"solve {name}", len(candidates.blocks)) as progress:
            by_target = RowBlocks(candidates.divisions, engine.persist(tasks, progress))
        calls = [engine.Call(_column_counts, block, n_items) for block in by_target.blocks]
        by_source = transposed(by_target, engine.tree_reduce(f"{name}-count", np.add, calls))
        blocks = engine.persist(
            engine.task(f"{name}-prune", _prune, block, self.neighbours, spill="resident") for block in by_source.blocks
        )
        return RowBlocks(by_source.divisions, blocks)

    def _solve(
        self,
        candidates: MatrixBlock,
        first_item: int,
        totals: ItemTotals,
        head: Head,
        cells: Sequence[MatrixBlock],
        divisions: Array,
    ) -> MatrixBlock:
        """Where the Gram's blocks do not fit in memory together, large batches make up for opening them in turn."""
        blocks: Sequence[Csr] = Blocks([engine.Call(_pairs_of, cells, number) for number in range(len(cells))])
        batch_bytes = budget().task_bytes // 2
        if sum(block.nnz for block in blocks) * 8 < budget().table_bytes / budget().worker_threads:
            blocks = list(blocks)
            batch_bytes = CACHE_BYTES
        diagonal = totals.diagonal.astype(np.float32)
        objective = ElasticNet(diagonal, self.ridge(totals.diagonal), float(self.l1), self.positive)
        weights = regress(candidates.pairs, first_item, Gram(head, blocks, divisions), objective, batch_bytes)
        discounts = inverse_power(totals.amounts[first_item : first_item + weights.n_rows], self.popularity_discount)
        return MatrixBlock(weights.with_values(weights.values * np.repeat(discounts, weights.counts())))


def from_padded(neighbours: RowBlocks[Array], similarities: RowBlocks[Array]) -> Table:
    """From two tables with the same number of places in each row, in which an empty place has the neighbour −1."""
    blocks = []
    for block, (start, stop) in zip(neighbours, neighbours.ranges(), strict=True):
        weights = np.maximum(similarities.rows(np.arange(start, stop)), SMALLEST)
        blocks.append(BlockRef.spill(MatrixBlock(rows_of(block, weights))))
    return RowBlocks(neighbours.divisions, blocks)


def inverse_power(totals: Array, exponent: float) -> Array:
    """totals^−exponent in float32. An item whose total is 0 has no counts to scale, and gets a large finite value."""
    return np.minimum(np.maximum(totals, 1e-30) ** -exponent, 1e30).astype(np.float32)


def _each(totals: ItemTotals, most: int) -> Array:
    return np.full(len(totals.terms), min(most, len(totals.terms)), np.int32)


def _ranks(scales: Array) -> Array:
    """The order that a triangular selection with these scales goes by."""
    ranks = np.empty(len(scales), np.int32)
    ranks[np.argsort(scales, kind="stable")] = np.arange(len(scales))
    return ranks


def _pairs_of(blocks: Sequence[MatrixBlock], number: int) -> Csr:
    return blocks[number].pairs


def _head(cells: Sequence[MatrixBlock], divisions: Array, ranks: Array) -> Head:
    return Head.of((block.pairs for block in cells), divisions, ranks, min(HEAD, len(ranks)))


def _column_counts(block: MatrixBlock, n_items: int) -> Array:
    return tally(block.pairs.indices, n_items)


def _prune(block: MatrixBlock, most: int) -> MatrixBlock:
    return MatrixBlock(pruned(block.pairs, most))

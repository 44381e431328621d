"""Scorers whose scores are counts, or cells of a sparse product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from daskrec.kernels.csr import Csr, balanced, group, offsets, take
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import SUM, Form, offer_products, products_at
from daskrec.kernels.row_copies import copy_rows
from daskrec.kernels.top import fill, new_heaps, offer, read_heaps
from daskrec.ranking.ranker import Popularity
from daskrec.ranking.scorer import Scorer, Users
from daskrec.storage.blocks import BlockRef, Blocks
from daskrec.storage.memory import budget
from daskrec.storage.row_blocks import RowBlocks

NAMED_ENTRIES = 3_000_000  # of a table in several blocks, gathered at once


@dataclass(frozen=True)
class PopularScorer(Scorer):
    """The same score for everyone. Items without a buyer are left to the fallback."""

    popularity: Popularity
    shares: Array

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        usable = self.shares > 0 if allowed is None else allowed & (self.shares > 0)
        items = np.full((len(users), n), -1, np.int32)
        order = self.popularity.order
        fill(items, order[usable[order]], excluded.indptr, excluded.indices, np.zeros(len(usable), bool))
        return items, self.shares[items]

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        return self.shares[items]

    def scaled(self, weights: Array) -> "PopularScorer":
        shares = self.shares * weights
        order = self.popularity.order
        return PopularScorer(replace(self.popularity, order=order[np.argsort(-shares[order], kind="stable")]), shares)

    def tie_order(self, items: Array) -> Array:
        return self.popularity.places[items]

    def cold(self, users: Users, rows: Array, items: Array) -> Array:
        return np.where(items >= 0, self.shares[items], np.float32(0))


@dataclass(frozen=True)
class OwnScorer(Scorer):
    """Each user's own pairs, with the values that `count` gives them. Ties go to the more popular item."""

    count: Callable[[MatrixBlock], Csr]
    popularity: Popularity

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        own = self.count(users.block)
        order = self.popularity.order
        usable = excluded.find(own.entry_rows(), own.indices) < 0
        own = own.where(usable if allowed is None else usable & allowed[own.indices])
        places = self.popularity.places
        heaps = new_heaps(len(users), n)
        offer(heaps, own._replace(indices=places[own.indices]), np.ones(len(places), bool), Csr.empty(len(users)))
        found, scores = read_heaps(heaps)
        return np.append(order, np.int32(-1))[found], scores

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        own = self.count(users.block)
        return np.append(own.values, np.float32(0))[own.find(rows, items)]

    def scaled(self, weights: Array) -> "OwnScorer":
        return replace(self, count=lambda block: _scaled_columns(self.count(block), weights))

    def tie_order(self, items: Array) -> Array:
        return self.popularity.places[items]


@dataclass(frozen=True)
class SparseTable:
    """A sparse table in blocks of rows, which are opened one at a time. `lengths` has the entries of each row."""

    blocks: Sequence[Csr]
    divisions: Array
    lengths: Array

    @classmethod
    def of(cls, blocks: Iterator[Csr], nnz: int) -> "SparseTable":
        """The blocks are joined if the whole table fits in a task's memory, because one block is faster."""
        if nnz * 16 < budget().task_bytes:
            blocks = iter([Csr.stack(list(blocks))])
        held = []
        lengths = []
        for block in blocks:
            held.append(BlockRef.spill(block))
            lengths.append(block.counts().astype(np.int32))
        return cls(Blocks(held), offsets(np.array([len(some) for some in lengths])), np.concatenate(lengths))

    @classmethod
    def of_table(cls, table: RowBlocks[MatrixBlock]) -> "SparseTable":
        return cls.of((block.pairs for block in table), sum(block.pairs.nnz for block in table))

    def scaled(self, weights: Array) -> "SparseTable":
        """The table with each column times its weight."""
        blocks = [BlockRef.spill(_scaled_columns(block, weights)) for block in self.blocks]
        return replace(self, blocks=Blocks(blocks))

    def named_by(self, left: Csr) -> Iterator[tuple[slice, Csr, Csr]]:
        """Split the product of `left` and this table into parts that fit in memory.

        Yields a range of the rows of `left`, those rows, and the rows of the table that they refer to.
        """
        if len(self.blocks) == 1 or not left.n_rows:
            yield slice(0, left.n_rows), left, self.blocks[0]
            return
        terms = left.row_sums(self.lengths[left.indices]) + 1
        parts = min(int(terms.sum()) // NAMED_ENTRIES + 1, left.n_rows)
        for start, stop in pairwise(balanced(terms, parts).tolist()):
            some = left.span(start, stop)
            named, places = np.unique(some.indices, return_inverse=True)
            right = copy_rows(self.blocks, self.divisions, named, self.lengths[named])
            yield slice(start, stop), some._replace(indices=places.astype(np.int32)), right

    def products(self, left: Csr, form: Form, rows: Array, items: Array, n_items: int) -> Array:
        """Cells of left @ table."""
        indptr, order = group(plain(rows, np.int32), left.n_rows)
        wanted = Csr(indptr, take(plain(items, np.int32), order), np.empty(len(order), np.float32))
        found = np.empty(len(order), np.float32)
        for part, some, right in self.named_by(left):
            places = order[indptr[part.start] : indptr[part.stop]]
            found[places] = products_at(some, right, form, wanted.span(part.start, part.stop), n_items)
        return found


@dataclass(frozen=True)
class Baseline:
    """The expected rating without any neighbours. `order`: rated items by falling bias."""

    mean: float
    scale: tuple[float, float]
    item_biases: Array
    order: Array


@dataclass(frozen=True)
class ProductScorer(Scorer):
    """Scores are cells of `left(users) @ right`; on ratings, plus the baseline, with users' tables["bias"]."""

    left: Callable[[Users], Csr]
    right: SparseTable
    form: Form
    n_items: int
    baseline: Baseline | None

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        heaps = new_heaps(len(users), n)
        prior = (self.baseline.item_biases, self.baseline.order) if self.baseline else None
        allowed = np.ones(self.n_items, bool) if allowed is None else allowed
        for part, left, right in self.right.named_by(self.left(users)):
            offer_products(heaps[part], left, right, self.form, allowed, excluded.span(part.start, part.stop), 0, prior)
        items, scores = read_heaps(heaps)
        return items, scores + users.tables["bias"][:, None] if self.baseline else scores

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        scores = self.right.products(self.left(users), self.form, rows, items, self.n_items)
        return scores + self.baseline.item_biases[items] + users.tables["bias"][rows] if self.baseline else scores

    def scaled(self, weights: Array) -> "ProductScorer | None":
        if self.baseline or self.form.kind != SUM:
            return None
        return replace(self, right=self.right.scaled(weights))

    def shown(self, raw: Array) -> Array:
        return np.clip(raw + np.float32(self.baseline.mean), *self.baseline.scale) if self.baseline else raw

    def cold(self, users: Users, rows: Array, items: Array) -> Array:
        scores = super().cold(users, rows, items)
        if self.baseline:
            scores[rows >= 0] += users.tables["bias"][rows[rows >= 0]]
            scores[items >= 0] += self.baseline.item_biases[items[items >= 0]]
        return scores


def _scaled_columns(table: Csr, weights: Array) -> Csr:
    return table.with_values(table.values * take(weights, table.indices))

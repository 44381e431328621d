"""Nearest neighbours, and scorers that rank items for an item where others rank them for a user."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import unit_rows
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.products import rows_of
from daskrec.kernels.top import Catalogue, new_heaps, offer, read_heaps
from daskrec.ranking.scorer import Scorer, Users, in_batches
from daskrec.storage.row_blocks import RowBlocks


def directions(table: RowBlocks[Array], rank: int) -> Iterable[Catalogue]:
    """Each block's rows, scaled to length 1, without those that are zero."""
    for block, (start, _) in zip(table, table.ranges(), strict=True):
        unit = unit_rows(block, rank)
        yield Catalogue.of(unit, rank, start, np.asarray(unit.any(axis=1)))


def nearest(catalogues: Sequence[Catalogue], vectors: Array, codes: Array, n: int) -> tuple[Array, Array]:
    """For each vector, the n most similar rows other than its own. A zero vector has none."""
    return _by_cosine(catalogues, vectors, n, None, Csr.one_each(codes))


def _by_cosine(
    catalogues: Sequence[Catalogue], vectors: Array, n: int, allowed: Array | None, excluded: Csr
) -> tuple[Array, Array]:
    unit = unit_rows(vectors, vectors.shape[1])
    heaps = new_heaps(len(vectors), n)
    for catalogue in catalogues:
        catalogue.offer(heaps, unit, allowed, excluded)
    others, cosines = read_heaps(heaps)
    return others, cosines.clip(-1, 1)


def as_users(codes: Array) -> Users:
    """Each of these items as a user who has only that item. The rule against seen items keeps it off its own list."""
    return Users(MatrixBlock(Csr.one_each(codes)), {"row": np.arange(len(codes))})


class ItemScorer(Scorer):
    """Ranks items for the users that `as_users` makes."""

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        raise TypeError("Related items are listed, and never scored pair by pair.")


@dataclass(frozen=True)
class CosineScorer(ItemScorer):
    """The cosine of the first `rank` columns of the items' vectors. `catalogues` has their `directions`."""

    catalogues: Sequence[Catalogue]
    vectors: RowBlocks[Array]
    rank: int

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        vectors = self.vectors.rows(users.block.pairs.indices)[:, : self.rank]
        return _by_cosine(self.catalogues, vectors, n, allowed, excluded)


@dataclass(frozen=True)
class ListedScorer(ItemScorer):
    """Scores that were computed beforehand, with a row for each of the items that were given to `as_users`."""

    scores: Csr
    n_items: int

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        heaps = new_heaps(len(users), n)
        scores = self.scores if len(users) == self.scores.n_rows else self.scores.rows(users.tables["row"])
        offer(heaps, scores, np.ones(self.n_items, bool) if allowed is None else allowed, excluded)
        return read_heaps(heaps)


@dataclass(frozen=True)
class NearestScorer(ItemScorer):
    """For a model that only has `nearest(codes, n)`, which knows no rules. Lists are read deeper until enough pass."""

    nearest: Callable[[Array, int], tuple[Array, Array]]
    n_items: int

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        codes = users.block.pairs.indices
        if allowed is None and excluded.nnz == len(codes):  # each item excludes only itself
            return self.nearest(codes, n)
        allowed = np.ones(self.n_items, bool) if allowed is None else allowed
        heaps = new_heaps(len(codes), n)
        ended = np.zeros(len(codes), bool)
        depth = 2 * n
        while not ended.all():
            depth = min(depth, self.n_items)
            for rows in in_batches(np.flatnonzero(~ended), depth):
                others, scores = self.nearest(codes[rows], depth)
                some = new_heaps(len(rows), n)
                offer(some, rows_of(others, scores), allowed, excluded.rows(rows))
                heaps[rows] = some
                full = read_heaps(some)[0][:, -1] >= 0
                ended[rows] = full | (others[:, -1] < 0) | (depth == self.n_items)
            depth *= 4
        return read_heaps(heaps)

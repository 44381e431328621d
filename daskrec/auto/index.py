"""The items' side of scores that are a dense product plus a sparse one, arranged for an exact top-N."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskrec.kernels.blend import Leaders, NormedVectors, offer_voted, voted_cells
from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import pair_scores
from daskrec.kernels.jit import Array
from daskrec.kernels.products import rows_of
from daskrec.kernels.top import EMPTY, Catalogue, new_heaps, offer, read_heaps
from daskrec.ranking.scorer import scaled_catalogue
from daskrec.ranking.sparse import SparseTable
from daskrec.storage.blocks import BlockRef

SPARE_LEADERS = 10  # beyond the length of the list, so that a few negative votes do not call for a second scan
SCAN_SPEED = 8  # a scan scores about this many items in the time that one item's vector takes to fetch and score
MOST_LEADERS = 2_000_000  # of all users, held at once


@dataclass(frozen=True)
class BlendIndex:
    """A pair scores its user's vector times its item's, plus the cell of the user's votes times the table."""

    vectors: BlockRef[Array]
    norms: Array
    catalogue: BlockRef[Catalogue]
    table: SparseTable
    n_items: int

    @classmethod
    def of(cls, vectors: Array, rank: int, table: Iterator[Csr], nnz: int) -> "BlendIndex":
        """vectors: padded, with `rank` columns in use. table: in blocks of rows, which have `nnz` entries in all."""
        catalogue = Catalogue.of(vectors, max(rank, 1), usable=np.asarray(vectors.any(axis=1)))
        norms = NormedVectors.of(vectors).norms
        return cls(BlockRef.spill(vectors), norms, BlockRef.spill(catalogue), SparseTable.of(table, nnz), len(vectors))

    def scaled(self, weights: Array) -> "BlendIndex":
        """The index of every score times its item's weight."""
        vectors = self.vectors.open()
        catalogue = BlockRef.spill(scaled_catalogue(self.catalogue.open(), vectors, 0, weights))
        weighted = BlockRef.spill(vectors * weights[:, None])
        return BlendIndex(weighted, self.norms * weights, catalogue, self.table.scaled(weights), self.n_items)

    def products(self, vectors: Array, pairs: Csr) -> Array:
        """The dense part of the scores of these pairs."""
        return pair_scores(vectors, self.vectors.open(), pairs.entry_rows(), pairs.indices)

    def cells(self, votes: Csr, pairs: Csr) -> Array:
        """(pairs, sets): the sparse part, for each set of votes. `votes.values` has a column for each set."""
        cells = np.zeros((pairs.nnz, votes.values.shape[1]), np.float32)
        for users, some, table in self.table.named_by(votes):
            wanted = pairs.span(users.start, users.stop)
            entries = slice(pairs.indptr[users.start], pairs.indptr[users.stop])
            cells[entries] = voted_cells(some, table, wanted, self.n_items)
        return cells

    def scores(self, vectors: Array, votes: Csr, pairs: Csr) -> Array:
        return self.products(vectors, pairs) + self._votes_for(votes, pairs)

    def _votes_for(self, votes: Csr, pairs: Csr) -> Array:
        return self.cells(votes._replace(values=votes.values[:, None]), pairs)[:, 0]

    def offer(self, heaps: Array, vectors: Array, votes: Csr, allowed: Array | None, excluded: Csr) -> None:
        """Offer each user's best items to their heap.

        Where votes are few, the items that have any go first. The scan of the catalogue then starts from a high bar,
        and mostly ends at once. Where they are many, the scan goes first, and its leaders bound the other items' dense
        products. Negative votes can make the leaders worthless, and for such users it looks deeper.
        """
        depth = min(heaps.shape[1] + SPARE_LEADERS, self.n_items)
        scans_first = self.table.lengths[votes.indices].sum() * SCAN_SPEED > len(heaps) * self.n_items
        by_product = new_heaps(len(heaps), depth if scans_first else 0)
        if scans_first:
            self.catalogue.open().offer(by_product, vectors, allowed, excluded)
        leaders, products = read_heaps(by_product)
        items = NormedVectors(self.vectors.open(), self.norms)
        usable = np.ones(self.n_items, bool) if allowed is None else allowed
        for users, some, table in self.table.named_by(votes):
            led = Leaders(leaders[users], products[users])
            skipped = excluded.span(users.start, users.stop)
            offer_voted(heaps[users], vectors[users], items, some, table, led, usable, skipped)

        if scans_first:
            pending = np.flatnonzero(heaps[:, 0] < by_product[:, 0])
        else:
            pending = np.flatnonzero(self._offer_leaders(heaps, vectors, votes, allowed, excluded, depth))
        while len(pending) and depth < self.n_items:
            depth = min(4 * depth, self.n_items)
            unsettled = []
            for rows in np.array_split(pending, min(len(pending) * depth // MOST_LEADERS + 1, len(pending))):
                own = heaps[rows]
                again = self._offer_leaders(own, vectors[rows], votes.rows(rows), allowed, excluded.rows(rows), depth)
                heaps[rows] = own
                unsettled.append(rows[again])
            pending = np.concatenate(unsettled)

    def _offer_leaders(
        self, heaps: Array, vectors: Array, votes: Csr, allowed: Array | None, excluded: Csr, depth: int
    ) -> Array:
        """Offer up to `depth` leaders: the best items by the dense product, where that alone would enter the heap.

        Returns a flag for each user whose heap a further item might still enter.
        """
        by_product = heaps[:, :1].repeat(depth, axis=1)
        self.catalogue.open().offer(by_product, vectors, allowed, excluded)
        by_product[by_product == heaps[:, :1]] = EMPTY
        if (by_product != EMPTY).any():
            leaders = rows_of(*read_heaps(by_product))
            in_heap = np.sort(read_heaps(heaps)[0], axis=1)
            listed = rows_of(in_heap, in_heap)
            leaders = leaders.where(listed.find(leaders.entry_rows(), leaders.indices) < 0)
            scores = leaders.with_values(leaders.values + self._votes_for(votes, leaders))
            offer(heaps, scores, np.ones(self.n_items, bool), listed)
        return np.asarray(heaps[:, 0] < by_product[:, 0])

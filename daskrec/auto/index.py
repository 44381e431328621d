"""The items' side of scores that are a dense product plus a sparse one, arranged for an exact top-N."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskrec.kernels.blend import offer_blended, voted_cells
from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import pair_scores
from daskrec.kernels.jit import Array
from daskrec.kernels.top import Catalogue, new_heaps, read_heaps
from daskrec.ranking.scorer import scaled_catalogue
from daskrec.ranking.sparse import SparseTable
from daskrec.storage.blocks import BlockRef

SPARE_LEADERS = 10  # beyond the length of the list. More take longer to find, and fewer leave a looser bound.
MOST_LEADERS = 2_000_000  # of all users, held at once


@dataclass(frozen=True)
class BlendIndex:
    """A pair scores its user's vector times its item's, plus the cell of the user's votes times the table."""

    vectors: BlockRef[Array]
    catalogue: BlockRef[Catalogue]
    table: SparseTable
    n_items: int

    @classmethod
    def of(cls, vectors: Array, rank: int, table: Iterator[Csr], nnz: int) -> "BlendIndex":
        """vectors: padded, with `rank` columns in use. table: in blocks of rows, which have `nnz` entries in all."""
        catalogue = Catalogue.of(vectors, max(rank, 1), usable=np.asarray(vectors.any(axis=1)))
        return cls(BlockRef.spill(vectors), BlockRef.spill(catalogue), SparseTable.of(table, nnz), len(vectors))

    def scaled(self, weights: Array) -> "BlendIndex":
        """The index of every score times its item's weight."""
        vectors = self.vectors.open()
        catalogue = BlockRef.spill(scaled_catalogue(self.catalogue.open(), vectors, 0, weights))
        weighted = BlockRef.spill(vectors * weights[:, None])
        return BlendIndex(weighted, catalogue, self.table.scaled(weights), self.n_items)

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
        return self.products(vectors, pairs) + self.cells(votes._replace(values=votes.values[:, None]), pairs)[:, 0]

    def offer(self, heaps: Array, vectors: Array, votes: Csr, allowed: Array | None, excluded: Csr) -> None:
        """Offer each user's best items to their heap.

        The leaders by the dense product bound that of every other item. Negative votes can push the leaders below
        their own bound, and then an item without votes might be better. For such users it takes more leaders.
        """
        before = heaps.copy()
        depth = min(heaps.shape[1] + SPARE_LEADERS, self.n_items)
        pending = np.flatnonzero(self._offer(heaps, vectors, votes, allowed, excluded, depth))
        while len(pending) and depth < self.n_items:
            depth = min(4 * depth, self.n_items)
            unsettled = []
            for users in np.array_split(pending, min(len(pending) * depth // MOST_LEADERS + 1, len(pending))):
                some = before[users]
                again = self._offer(some, vectors[users], votes.rows(users), allowed, excluded.rows(users), depth)
                heaps[users] = some
                unsettled.append(users[again])
            pending = np.concatenate(unsettled)

    def _offer(
        self, heaps: Array, vectors: Array, votes: Csr, allowed: Array | None, excluded: Csr, depth: int
    ) -> Array:
        """Returns a flag for each user whose heap an item without votes might still enter."""
        by_product = new_heaps(len(heaps), depth)
        self.catalogue.open().offer(by_product, vectors, allowed, excluded)
        leaders, products = read_heaps(by_product)
        usable = np.ones(self.n_items, bool) if allowed is None else allowed
        for users, some, table in self.table.named_by(votes):
            led = leaders[users], products[users]
            skipped = excluded.span(users.start, users.stop)
            offer_blended(heaps[users], vectors[users], self.vectors.open(), some, table, led, usable, skipped)
        return np.asarray(heaps[:, 0] < by_product[:, 0])

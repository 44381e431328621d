"""The items' side of scores that are a dense product plus a sparse one, arranged for an exact top-N."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskrec.kernels.blend import BlendItems, BlendUsers, offer_blended, voted_cells
from daskrec.kernels.byte_tiles import ByteTiles
from daskrec.kernels.csr import Csr, take
from daskrec.kernels.dense import pair_scores
from daskrec.kernels.jit import Array
from daskrec.ranking.sparse import SparseTable
from daskrec.storage.blocks import BlockRef

_ALL_ALLOWED = np.empty(0, bool)


@dataclass(frozen=True)
class BlendIndex:
    """A pair scores its user's vector times its item's, plus the cell of the user's votes times the table.

    The table's columns are the items' places in `tiles`, and so do not ascend within a row.
    """

    vectors: BlockRef[Array]
    tiles: BlockRef[ByteTiles]
    table: SparseTable
    rank: int
    n_items: int

    @classmethod
    def of(cls, vectors: Array, rank: int, table: Iterator[Csr], nnz: int) -> "BlendIndex":
        """vectors: padded with zeros after `rank` columns. table: in blocks of rows, with `nnz` entries in all."""
        tiles = ByteTiles.of(vectors, max(rank, 1))
        by_place = SparseTable.of((_renumbered(block, tiles.places) for block in table), nnz)
        return cls(BlockRef.spill(vectors), BlockRef.spill(tiles), by_place, rank, len(vectors))

    def scaled(self, weights: Array) -> "BlendIndex":
        """The index of every score times its item's weight."""
        items = self.tiles.open().items
        by_item = (_renumbered(block, items) for block in self.table.blocks)
        table = (block.with_values(block.values * take(weights, block.indices)) for block in by_item)
        return self.of(self.vectors.open() * weights[:, None], self.rank, table, int(self.table.lengths.sum()))

    def products(self, vectors: Array, pairs: Csr) -> Array:
        """The dense part of the scores of these pairs."""
        return pair_scores(vectors, self.vectors.open(), pairs.entry_rows(), pairs.indices)

    def cells(self, votes: Csr, pairs: Csr) -> Array:
        """(pairs, sets): the sparse part, for each set of votes. `votes.values` has a column for each set."""
        pairs = _renumbered(pairs, self.tiles.open().places)
        cells = np.zeros((pairs.nnz, votes.values.shape[1]), np.float32)
        for users, some, table in self.table.named_by(votes):
            wanted = pairs.span(users.start, users.stop)
            entries = slice(pairs.indptr[users.start], pairs.indptr[users.stop])
            cells[entries] = voted_cells(some, table, wanted, self.n_items)
        return cells

    def scores(self, vectors: Array, votes: Csr, pairs: Csr) -> Array:
        return self.products(vectors, pairs) + self.cells(votes._replace(values=votes.values[:, None]), pairs)[:, 0]

    def offer(self, heaps: Array, vectors: Array, votes: Csr, allowed: Array | None, excluded: Csr) -> None:
        """Offer each user's best items to their heap."""
        allowed = _ALL_ALLOWED if allowed is None else allowed
        for rows, some, table in self.table.named_by(votes):
            users = BlendUsers(vectors[rows], some, excluded.span(rows.start, rows.stop))
            offer_blended(heaps[rows], users, BlendItems(self.vectors.open(), self.tiles.open(), table, allowed))


def _renumbered(table: Csr, columns: Array) -> Csr:
    return table._replace(indices=take(columns, table.indices))

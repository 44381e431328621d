"""Ranges of users, in the form from which their share of any row of the counts is added up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskrec.kernels.csr import Csr, offsets, side_by_side
from daskrec.kernels.draws import HASH_RANGE, hash_pairs
from daskrec.kernels.item_to_item.counts import ItemTotals, Product
from daskrec.kernels.jit import Array, kernel
from daskrec.kernels.matrix_block import MatrixBlock


@dataclass(frozen=True)
class Shard(ABC):
    """The histories of some neighbouring blocks of users. A row of the counts may read any of them.

    Each block also has an index by item, of which a range of rows reads only that range. So the indexes stay apart.
    sizes: for each block, how many things its index numbers from 0.
    """

    sizes: tuple[int, ...]
    totals: ItemTotals

    @classmethod
    @abstractmethod
    def join(cls, shards: Sequence[Self]) -> Self:
        """One shard of neighbouring ones."""

    @abstractmethod
    def _product(self, index: Csr) -> Product: ...

    def product(self, indexes: Sequence[Csr], start: int, stop: int) -> Product:
        """These users' share of the rows of the items from `start` up to `stop`."""
        parts = (index.span(start, stop) for index in indexes)
        if len(self.sizes) == 1:
            return self._product(*parts)
        firsts = offsets(np.array(self.sizes))[:-1].astype(np.int32)
        # Copies, since a view would keep its whole index mapped.
        shifted = [
            Csr(part.indptr, part.indices + first, part.values.copy())
            for part, first in zip(parts, firsts, strict=True)
        ]
        return self._product(side_by_side(shifted))


def joined_summary(shards: Sequence[Shard]) -> tuple[tuple[int, ...], ItemTotals]:
    """The sizes and the totals of the shard that joins these."""
    sizes = shards[0].sizes
    totals = shards[0].totals
    for number in range(1, len(shards)):
        sizes += shards[number].sizes
        totals = totals.combined(shards[number].totals)
    return sizes, totals


@dataclass(frozen=True)
class CountWeighting:
    """G[i, j] = Σᵤ (Σₖ xᵤₖ)^−damping × (xᵤᵢ xᵤⱼ)^power, where `read` turns a block's pairs into the values x."""

    read: Callable[[Csr], Csr]
    damping: float = 0.0
    power: float = 1.0

    def user_weights(self, values: Csr) -> Array:
        if not self.damping:
            return np.ones(values.n_rows, np.float32)
        return (np.maximum(values.row_sums(values.values), 1e-15) ** -self.damping).astype(np.float32)

    def raised(self, values: Csr) -> Csr:
        if self.power == 1 or (values.values == 1).all():
            return values
        return values.with_values(values.values ** np.float32(self.power))


@dataclass(frozen=True)
class CooccurrenceShard(Shard):
    """The counts are `index @ by_user`. Only the index carries the users' weights.

    by_user: where all its values are 1, it keeps a single one.
    """

    by_user: Csr

    @classmethod
    def of(
        cls, block: MatrixBlock, first_user: int, n_items: int, weighting: CountWeighting, longest: int
    ) -> tuple[Self, Csr]:
        """A block's shard and its index. About `longest` items of any one user count towards other items' rows."""
        values = weighting.read(block.pairs)
        raised = weighting.raised(values)
        by_user = _sampled(raised, first_user, longest)
        if (by_user.values == 1).all():
            by_user = by_user.with_values(np.ones(1))
        index = raised.transposed(n_items)
        sums = np.zeros((3, n_items))
        _weigh(*index, weighting.user_weights(values), by_user.indptr, sums)
        amounts = sums[0] if raised is values else np.bincount(values.indices, values.values, n_items)
        return cls((by_user.n_rows,), ItemTotals(amounts, sums[1], sums[2], index.counts()), by_user), index

    @classmethod
    def join(cls, shards: Sequence[Self]) -> Self:
        blocks = [shard.by_user for shard in shards]
        if all(len(block.values) <= 1 and (block.values == 1).all() for block in blocks):
            return cls(*joined_summary(shards), Csr.stack(blocks).with_values(np.ones(1)))
        filled = [block.with_values(np.broadcast_to(block.values, block.nnz)) for block in blocks]
        return cls(*joined_summary(shards), Csr.stack(filled))

    def _product(self, index: Csr) -> Product:
        return Product(index, self.by_user)


def _sampled(pairs: Csr, first_user: int, longest: int) -> Csr:
    """Of each row with over `longest` entries, about that many, drawn the same way whatever the blocks are."""
    lengths = pairs.counts()
    heavy = np.flatnonzero(lengths > longest)
    if not len(heavy):
        return pairs
    _, entries = pairs.entries_of(heavy)
    users = np.repeat(heavy, lengths[heavy])
    keep = np.ones(pairs.nnz, bool)
    keep[entries] = hash_pairs(0, pairs.indices[entries], users + first_user) < HASH_RANGE * (longest / lengths[users])
    return pairs.where(keep)


@kernel
def _weigh(indptr: Array, users: Array, values: Array, weights: Array, user_indptr: Array, totals: Array) -> None:
    """Multiply the values by their users' weights, and fill `totals` (3, items) with the first three `ItemTotals`."""
    for item in range(len(indptr) - 1):
        for t in range(indptr[item], indptr[item + 1]):
            user = np.uint32(users[t])
            value = np.float64(values[t])
            values[t] *= weights[user]
            totals[0, item] += value
            totals[1, item] += value * values[t]
            totals[2, item] += user_indptr[user + 1] - user_indptr[user]

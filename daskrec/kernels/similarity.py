"""The vectors whose products are similarities, between items or between users."""

from dataclasses import dataclass

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.draws import HASH_RANGE, hash_pairs
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.products import SMALLEST

K1, B = 1.2, 0.75  # the usual constants of BM25
TERMS = 2_000_000_000  # the work that a fit may take, or TERMS_PER_PAIR for each pair if that is more
TERMS_PER_PAIR = 150
FEWEST_SHARERS = 100
MOST_SHARERS = 5000
BIAS_DAMPING = 5.0  # a bias is a mean over the ratings and so many zeros


@dataclass(frozen=True)
class Residuals:
    """Ratings less their baseline: the mean, and a bias for the row and for the column."""

    mean: float
    row_biases: Array
    column_biases: Array

    def __call__(self, pairs: Csr, first_row: int = 0) -> Csr:
        rows = np.repeat(self.row_biases[first_row : first_row + pairs.n_rows], pairs.counts())
        return pairs.with_values(pairs.values - np.float32(self.mean) - rows - self.column_biases[pairs.indices])


@dataclass(frozen=True)
class Centring:
    """`Residuals` for a block of users, whose biases follow from their own ratings."""

    mean: float
    item_biases: Array

    def user_biases(self, pairs: Csr) -> Array:
        misses = pairs.row_sums(pairs.values - np.float32(self.mean) - self.item_biases[pairs.indices])
        return (misses / (pairs.counts() + BIAS_DAMPING)).astype(np.float32)

    def __call__(self, pairs: Csr) -> Csr:
        return Residuals(self.mean, self.user_biases(pairs), self.item_biases)(pairs)


@dataclass(frozen=True)
class Amounts:
    """Purchases as positive weights. With `rarity`, for each column, they are weighted as in BM25."""

    purchases: Purchases
    rarity: Array | None = None
    average_length: float = 1.0

    def __call__(self, pairs: Csr, first_row: int = 0) -> Csr:
        pairs = self.purchases(pairs)
        if self.rarity is None:
            return pairs.with_values(np.clip(pairs.values, SMALLEST, 1 / SMALLEST))
        lengths = (pairs.row_sums(pairs.values) / self.average_length).astype(np.float32)
        return _bm25(pairs, np.repeat(lengths, pairs.counts()), self.rarity[pairs.indices])


@dataclass(frozen=True)
class ItemBm25:
    """BM25 with the items as its documents, for a block of users. lengths: of each item, relative to the average."""

    amounts: Amounts
    lengths: Array
    active_items: int

    @classmethod
    def of(cls, amounts: Amounts, item_totals: Array, active_items: int) -> "ItemBm25":
        average = max(item_totals.sum() / max(active_items, 1), 1e-30)
        return cls(amounts, (item_totals / average).astype(np.float32), active_items)

    def __call__(self, pairs: Csr) -> Csr:
        bought = self.amounts(pairs)
        rarities = np.repeat(rarity(pairs.counts(), self.active_items), bought.counts())
        return _bm25(bought, self.lengths[bought.indices], rarities)


def _bm25(pairs: Csr, lengths: Array, rarities: Array) -> Csr:
    """For each entry, the relative length of its document and the rarity of its term."""
    saturated = pairs.values * (K1 + 1) / (K1 * (1 - B + B * lengths) + pairs.values)
    return pairs.with_values(np.maximum(saturated * rarities, SMALLEST))


def rarity(counts: Array, rows: int) -> Array:
    """BM25's inverse frequency of columns that stand in `counts` of the rows. It is always positive."""
    return np.log1p((rows - counts + 0.5) / (counts + 0.5)).astype(np.float32)


def unit_length(pairs: Csr) -> Csr:
    """Rows scaled to length 1. Values that are positive stay at least SMALLEST."""
    lengths = np.sqrt(pairs.row_sums(np.square(pairs.values, dtype=np.float64)))
    values = pairs.values / np.repeat(np.maximum(lengths, 1e-6 * SMALLEST).astype(np.float32), pairs.counts())
    return pairs.with_values(np.where(values > 0, np.maximum(values, SMALLEST), values))


def pairs_by_length(lengths: Array) -> Array:
    """The pairs in rows of each length up to MOST_SHARERS, which also stands for the longer ones."""
    return np.bincount(np.minimum(lengths, MOST_SHARERS), lengths, MOST_SHARERS + 1)


def most_sharers(pairs: Array) -> int:
    """How many entries of one row may count, so that Σ length × min(length, that) is linear in the matrix.

    pairs: as `pairs_by_length` gives them.
    """
    limits = np.arange(FEWEST_SHARERS, MOST_SHARERS + 1, 100)
    terms = np.minimum(np.arange(len(pairs)), limits[:, None]) @ pairs
    return int(limits[terms <= max(TERMS, TERMS_PER_PAIR * pairs.sum())].max(initial=FEWEST_SHARERS))


def thinned(pairs: Csr, first_row: int, counts: Array, most: int) -> Csr:
    """Of each column with over `most` entries in all, about that many, drawn the same way whatever the blocks."""
    if counts.max(initial=0) <= most:
        return pairs
    crowded = np.flatnonzero((counts > most)[pairs.indices])
    rows = np.searchsorted(pairs.indptr, crowded, side="right") - 1 + first_row
    columns = pairs.indices[crowded]
    keep = np.ones(pairs.nnz, bool)
    keep[crowded] = hash_pairs(0, rows, columns) < HASH_RANGE * (most / counts[columns])
    return pairs.where(keep)

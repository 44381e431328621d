"""The solver of non-negative matrix factorisation: ‖X − U Vᵀ‖² over all cells, with U, V ≥ 0."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import add_gram, multiply_rows, symmetric, tile_rows, widest
from daskrec.kernels.hashing import random_rows
from daskrec.kernels.jit import Array, kernel, plain
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.shares import Coefficients, add_share
from daskrec.kernels.simd import LANES, ZERO, Lanes, aligned, dot, lanes, load, maximum, prefetch, splat, store
from daskrec.kernels.solver import (
    BlockStatistics,
    Exchange,
    Factors,
    FixedSide,
    Marginals,
    PartialSums,
    Parts,
    Pending,
    Solver,
)

AHEAD = 32
BATCH = 64  # rows that are transposed, so that lanes run across rows
ACROSS = lanes(BATCH)
SWEEPS = 3  # of HALS over a row's coordinates. They cost far less than the sparse product that they share.
# HALS goes this much beyond each row's update. On MovieLens 1M, Online Retail and a generated log, anything from 0.3
# to 0.6 reached a given error in a half to two thirds of the iterations.
OVERSHOOT = np.float32(0.5)
FLOOR = np.float32(1e-16)  # multiplicative updates never leave zero, and crawl among subnormal numbers


@dataclass(frozen=True, kw_only=True)
class NonNegative(Solver):
    purchases: Purchases
    multiplicative: bool
    mean: float  # roughly, of X over all cells

    def prepare(self, pairs: Csr) -> Csr:
        return self.purchases(pairs)

    def constant(self, prepared: Csr) -> float:
        return float(np.square(prepared.values).sum(dtype=np.float64))

    def start(self, side: int, first_row: int, marginals: Marginals) -> Array:
        rows = random_rows(2 * self.seed + side, first_row, len(marginals.counts), self.rank, self.width)
        np.abs(rows, out=rows)
        rows *= np.float32((self.mean / self.rank) ** 0.5)
        return rows

    def blank(self, side: int) -> Array:
        """Not zero, which multiplicative updates could never leave."""
        return (np.arange(self.width) < self.rank) * np.float32((self.mean / self.rank) ** 0.5)

    def solve(self, side: int, block: Csr, own: Factors, table: Array, fixed: FixedSide) -> Factors:
        return self.update(block, table, block.counts().astype(np.int32), own, fixed, aligned(block.n_rows, self.width))

    def update(self, block: Csr, table: Array, counts: Array, own: Factors, fixed: FixedSide, rows: Array) -> Factors:
        """Solve into `rows`. With a `block` of no rows, they hold its product with the fixed table already."""
        upper = np.zeros((self.width, self.width))
        given = plain(counts, np.int32), table, plain(own.values, np.float32)
        settings = fixed.gram.astype(np.float32), self.rank, self.multiplicative
        cross, change = _solve(*block, *given, *settings, rows, upper, lanes(self.width), widest())
        return Factors(rows, None, BlockStatistics(symmetric(upper), len(rows), objective=-2 * cross, change=change))

    @property
    def exchange(self) -> Exchange:
        return Exchange(1, 4 * 4 * self.width, 4 * self.width)

    def begin(self, side: int, marginals: Marginals, own: Factors, fixed: FixedSide) -> Pending:
        return _PendingProducts(self, marginals.counts, own, fixed)

    def partial_sums(self, number: int, rows: int, probes: Array, parts: Parts) -> PartialSums:
        sums = aligned(rows, self.width)
        sums[:] = 0
        for share, table in parts:
            add_share(share, table, probes, Coefficients(np.float32(1), ZERO, ZERO), sums)
        return PartialSums(sums, 0.0)

    def summarise(
        self, first: BlockStatistics, second: BlockStatistics, constant: float, entries: int
    ) -> dict[str, Any]:
        """The loss needs no users × items product: it is ‖X‖² − 2 ⟨XᵀU, V⟩ + ⟨UᵀU, VᵀV⟩."""
        loss = constant + second.objective + float(np.vdot(first.gram, second.gram))
        return {"loss": max(loss, 0.0), "change": (first.change * second.change) ** 0.5}

    def fold_in(self, history: Csr, vectors: Array, gram: Array, others: int) -> Array:
        """The best vector, (1, width), for a user with one row of prepared values."""
        row = (history.values @ vectors)[None]
        _hals(np.zeros_like(row), np.ones(1, np.int32), gram.astype(np.float32), self.rank, 200, ZERO, row)
        return row


@dataclass(frozen=True)
class _PendingProducts(Pending):
    """Rows that wait for their product with the fixed table, which is all that an update needs of the matrix."""

    solver: NonNegative
    counts: Array
    own: Factors
    fixed: FixedSide

    def probes(self) -> Array:
        return np.empty((0, self.solver.width), np.float32)

    def advance(self, sums: PartialSums) -> Factors:
        rows = aligned(*sums.rows.shape)
        rows[:] = sums.rows
        return self.solver.update(Csr.empty(0), self.probes(), self.counts, self.own, self.fixed, rows)


@kernel
def _solve(
    indptr: Array,
    indices: Array,
    values: Array,
    counts: Array,
    table: Array,
    old: Array,
    fixed_gram: Array,
    rank: int,
    multiplicative: bool,
    rows: Array,
    gram: Array,
    width: Lanes,
    wide: Lanes,
) -> tuple[float, float]:
    """Fill `rows` with the update of `old`, and `add_gram` of them."""
    k = len(width) * LANES
    size, cross, change = tile_rows(k), 0.0, 0.0
    for first in range(0, len(rows), size):
        tile = rows[first : first + size]
        if len(indptr) > 1:
            multiply(indptr[first:], indices, values, table, tile, width)
        if multiplicative:
            sums = _lee_and_seung(old[first:], counts[first:], fixed_gram, rank, tile, width, wide)
        else:
            sums = _hals(old[first:], counts[first:], fixed_gram, rank, np.intp(SWEEPS), OVERSHOOT, tile)
        cross, change = cross + sums[0], change + sums[1]
        add_gram(tile, gram, wide)
    return cross, change


@kernel
def multiply(indptr: Array, indices: Array, values: Array, table: Array, products: Array, width: Lanes) -> None:
    """products (m, k) = the sparse block times table (n, k)."""
    k, end = len(width) * LANES, len(indices) - 1
    for u in range(len(products)):
        total = splat(ZERO, width)
        for t in range(indptr[u], indptr[u + 1]):
            prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
            total = total + load(table, np.intp(indices[np.uint64(t)]) * k, width) * values[np.uint64(t)]
        store(products, u * k, total)


@kernel
def _lee_and_seung(
    old: Array, counts: Array, gram: Array, rank: int, rows: Array, width: Lanes, wide: Lanes
) -> tuple[float, float]:
    """Replace B = `rows` (m, k) by X = `old` after xⱼ ← xⱼ bⱼ / (G x)ⱼ. Returns ⟨B, new X⟩ and ‖new X − X‖².

    A row without entries becomes zero.
    """
    k, products, learnt = len(width) * LANES, np.empty_like(rows), np.zeros(rows.shape[1], np.float32)
    learnt[:rank] = 1
    multiply_rows(old[: len(rows)], gram, products, wide)
    cross = change = 0.0
    for u in range(len(rows)):
        before, b = load(old, u * k, width), load(rows, u * k, width)
        x = maximum(before * (b / maximum(load(products, u * k, width), FLOOR * FLOOR)), FLOOR)
        x = x * load(learnt, 0, width) * np.float32(counts[u] > 0)
        store(rows, u * k, x)
        cross, change = cross + dot(x, b), change + dot(x - before, x - before)
    return cross, change


@kernel
def _hals(
    old: Array, counts: Array, gram: Array, rank: int, sweeps: int, overshoot: np.float32, rows: Array
) -> tuple[float, float]:
    """As `_lee_and_seung`, with xⱼ ← max(0, xⱼ + (bⱼ − (G x)ⱼ) / Gⱼⱼ) for each coordinate in turn.

    After the sweeps a row goes on to max(0, x + overshoot · (x − old)), unless its loss there would exceed the old one.
    """
    beyond = np.zeros((rank, BATCH), np.float32)
    accepted = np.zeros(BATCH, np.float32)
    before, x = np.zeros((rank, BATCH), np.float32), np.zeros((rank, BATCH), np.float32)
    b, filled = np.zeros((rank, BATCH), np.float32), np.zeros(BATCH, np.float32)
    cross = change = 0.0
    for first in range(0, len(rows), BATCH):
        size = min(BATCH, len(rows) - first)
        if size < BATCH:
            before[:], b[:] = 0, 0
        for lane in range(BATCH):
            filled[lane] = lane < size and counts[first + lane] > 0
        for lane in range(size):
            for j in range(rank):
                before[j, lane], b[j, lane] = old[np.uint64(first + lane), j], rows[np.uint64(first + lane), j]
        for j in range(rank):
            store(x, j * BATCH, load(before, j * BATCH, ACROSS) * load(filled, 0, ACROSS))
        for _ in range(sweeps):
            for j in range(rank):
                product = splat(ZERO, ACROSS)
                for i in range(rank):
                    product = product + load(x, i * BATCH, ACROSS) * gram[j, i]
                current, target = load(x, j * BATCH, ACROSS), load(b, j * BATCH, ACROSS)
                if gram[j, j] > 1e-30:  # else the other side has dropped this component, and may take it up again
                    store(x, j * BATCH, maximum(current + (target - product) * np.float32(1 / gram[j, j]), ZERO))
        for j in range(rank):
            current = load(x, j * BATCH, ACROSS)
            store(beyond, j * BATCH, maximum(current + (current - load(before, j * BATCH, ACROSS)) * overshoot, ZERO))
        rise = splat(ZERO, ACROSS)  # of the loss from old to z, which is (z − old) · (G (z + old) − 2 b)
        for j in range(rank):
            slope = load(b, j * BATCH, ACROSS) * np.float32(-2)
            for i in range(rank):
                slope = slope + (load(beyond, i * BATCH, ACROSS) + load(before, i * BATCH, ACROSS)) * gram[j, i]
            rise = rise + (load(beyond, j * BATCH, ACROSS) - load(before, j * BATCH, ACROSS)) * slope
        store(accepted, 0, rise)
        for lane in range(BATCH):
            accepted[lane] = accepted[lane] < 0
        for j in range(rank):
            current = load(x, j * BATCH, ACROSS)
            current = current + (load(beyond, j * BATCH, ACROSS) - current) * load(accepted, 0, ACROSS)
            store(x, j * BATCH, current)
            step = current - load(before, j * BATCH, ACROSS)
            cross += dot(current, load(b, j * BATCH, ACROSS))
            change += dot(step, step)
        for lane in range(size):
            for j in range(rank):
                rows[np.uint64(first + lane), j] = x[j, lane]
    return cross, change

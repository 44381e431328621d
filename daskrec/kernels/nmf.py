"""The solver of non-negative matrix factorisation: ‖X − U Vᵀ‖² over all cells, with U, V ≥ 0."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import Solved, add_gram, multiply_rows, symmetric, tile_rows, widest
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
FOLD_IN_SWEEPS = 200
# HALS goes this much beyond each row's update. On MovieLens 1M, Online Retail and a generated log, anything from 0.3
# to 0.6 reached a given error in a half to two thirds of the iterations.
OVERSHOOT = np.float32(0.5)
FLOOR = np.float32(1e-16)  # multiplicative updates never leave zero, and crawl among subnormal numbers


class Update(NamedTuple):
    """gram (k, k): G, of the fixed side. rank: how many of the k columns are in use."""

    gram: Array
    rank: int
    multiplicative: bool


class OldRows(NamedTuple):
    """The rows (m, k) before their update, and the number of entries (m,) of each."""

    rows: Array
    counts: Array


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
        old = OldRows(plain(own.values, np.float32), plain(counts, np.int32))
        update = Update(fixed.gram.astype(np.float32), self.rank, self.multiplicative)
        cross, change = _solve(block, table, old, update, Solved(rows, upper), lanes(self.width), widest())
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
        old = OldRows(np.zeros_like(row), np.ones(1, np.int32))
        _hals(old, Update(gram.astype(np.float32), self.rank, False), FOLD_IN_SWEEPS, ZERO, row)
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
    block: Csr, table: Array, old: OldRows, update: Update, solved: Solved, width: Lanes, wide: Lanes
) -> tuple[float, float]:
    """Update the rows tile by tile, against the fixed table (n, k). Returns the sums of `_lee_and_seung`."""
    size = tile_rows(len(width) * LANES)
    cross = change = 0.0
    for first in range(0, len(solved.rows), size):
        tile = solved.rows[first : first + size]
        if len(block.indptr) > 1:
            _multiply(Csr(block.indptr[first:], block.indices, block.values), table, tile, width)
        rest = OldRows(old.rows[first:], old.counts[first:])
        if update.multiplicative:
            tile_cross, tile_change = _lee_and_seung(rest, update, tile, width, wide)
        else:
            tile_cross, tile_change = _hals(rest, update, np.intp(SWEEPS), OVERSHOOT, tile)
        cross += tile_cross
        change += tile_change
        add_gram(tile, solved.gram, wide)
    return cross, change


@kernel
def _multiply(block: Csr, table: Array, products: Array, width: Lanes) -> None:
    """products (m, k) = the sparse block times table (n, k)."""
    indptr, indices, values = block
    k = len(width) * LANES
    end = len(indices) - 1
    for u in range(len(products)):
        total = splat(ZERO, width)
        for t in range(indptr[u], indptr[u + 1]):
            prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
            total = total + load(table, np.intp(indices[np.uint64(t)]) * k, width) * values[np.uint64(t)]
        store(products, u * k, total)


@kernel
def _lee_and_seung(old: OldRows, update: Update, rows: Array, width: Lanes, wide: Lanes) -> tuple[float, float]:
    """Replace B = `rows` (m, k) by X = `old` after xⱼ ← xⱼ bⱼ / (G x)ⱼ. Returns ⟨B, new X⟩ and ‖new X − X‖².

    A row without entries becomes zero.
    """
    k = len(width) * LANES
    learnt = np.zeros(k, np.float32)
    learnt[: update.rank] = 1
    products = np.empty_like(rows)
    multiply_rows(old.rows[: len(rows)], update.gram, products, wide)
    cross = change = 0.0
    for u in range(len(rows)):
        before = load(old.rows, u * k, width)
        b = load(rows, u * k, width)
        x = maximum(before * (b / maximum(load(products, u * k, width), FLOOR * FLOOR)), FLOOR)
        x = x * load(learnt, 0, width) * np.float32(old.counts[u] > 0)
        store(rows, u * k, x)
        cross += dot(x, b)
        change += dot(x - before, x - before)
    return cross, change


@kernel
def _hals(old: OldRows, update: Update, sweeps: int, overshoot: np.float32, rows: Array) -> tuple[float, float]:
    """As `_lee_and_seung`, with xⱼ ← max(0, xⱼ + (bⱼ − (G x)ⱼ) / Gⱼⱼ) for each coordinate in turn.

    After the sweeps a row goes on to max(0, x + overshoot · (x − old)), unless its loss there would exceed the old one.
    """
    gram = update.gram
    rank = update.rank
    before = np.zeros((rank, BATCH), np.float32)
    x = np.zeros((rank, BATCH), np.float32)
    beyond = np.zeros((rank, BATCH), np.float32)
    b = np.zeros((rank, BATCH), np.float32)
    filled = np.zeros(BATCH, np.float32)
    accepted = np.zeros(BATCH, np.float32)
    cross = change = 0.0
    for first in range(0, len(rows), BATCH):
        size = min(BATCH, len(rows) - first)
        if size < BATCH:
            before[:] = 0
            b[:] = 0
        for lane in range(BATCH):
            filled[lane] = lane < size and old.counts[first + lane] > 0
        for lane in range(size):
            for j in range(rank):
                before[j, lane] = old.rows[np.uint64(first + lane), j]
                b[j, lane] = rows[np.uint64(first + lane), j]
        for j in range(rank):
            store(x, j * BATCH, load(before, j * BATCH, ACROSS) * load(filled, 0, ACROSS))
        for _ in range(sweeps):
            for j in range(rank):
                product = splat(ZERO, ACROSS)
                for i in range(rank):
                    product = product + load(x, i * BATCH, ACROSS) * gram[j, i]
                current = load(x, j * BATCH, ACROSS)
                target = load(b, j * BATCH, ACROSS)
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

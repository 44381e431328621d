"""Regress each item on its candidates, by coordinate descent on their own small Gram matrix.

With G the candidates' counts with each other, and g their counts with the target, the weights minimise
½ wᵀGw − gᵀw + ½ Σₖ ridgeₖ wₖ² + l1 Σₖ |wₖ|.

Most of the time goes into collecting G. A target's candidates are therefore sorted by rank, so that each stored row
of counts fills one row of G's lower triangle, from left to right.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, inline, kernel, uncounted
from daskrec.kernels.simd import LANES, ZERO, lanes, load, padded, prefetch, splat, store

LINE = lanes(LANES)
SWEEPS = 50
TOLERANCE = np.float32(3e-3)  # descent stops once no weight moves by this share of the largest
ROWS_AHEAD = 3  # between the prefetch of a row of counts and its use


class Head(NamedTuple):
    """All counts among the `size` items of the lowest ranks, which are the bestsellers.

    ranks (items,): each item's place by falling diagonal.
    triangle: the count of the ranks r and s < r is at r (r + 1) / 2 + s.
    """

    ranks: Array
    size: int
    triangle: Array

    @classmethod
    def of(cls, blocks: Iterable[Csr], divisions: Array, ranks: Array, size: int) -> "Head":
        """From the blocks of a `Gram` in which the rows of these items are complete."""
        head = cls(ranks, size, np.zeros(size * (size + 1) // 2, np.float32))
        for block, first_item in zip(blocks, divisions.tolist(), strict=False):
            _fill_triangle(head, block, first_item)
        return head


class Gram(NamedTuple):
    """The counts of items with each other. A pair is stored once, under the item with the higher rank.

    blocks, divisions: for each item beyond the head, its strongest cells. A cell that was not kept counts as 0.
    """

    head: Head
    blocks: Sequence[Csr]
    divisions: Array


class ElasticNet(NamedTuple):
    """diagonal, ridge (items,): each item's count with itself, and its penalty. positive: no weight is below 0."""

    diagonal: Array
    ridge: Array
    l1: float
    positive: bool


def regress(candidates: Csr, first_item: int, gram: Gram, objective: ElasticNet, batch_bytes: int) -> Csr:
    """The weights of each target's candidates, for the targets from `first_item` on. Zeros are dropped.

    candidates: a row for each target, with the counts g. Each of the Gram's blocks is opened once for a batch.
    """
    head = gram.head
    width = int(candidates.counts().max(initial=0))
    stride = padded(width + 1)  # the last column takes the cells that belong to no candidate
    batch_size = min(batch_bytes // (4 * stride * stride) + 1, candidates.n_rows)
    grams = np.zeros((batch_size, stride, stride), np.float32)
    places = np.full(len(head.ranks), stride - 1, np.uint16)
    targets = Csr(candidates.indptr, np.empty_like(candidates.indices), np.empty_like(candidates.values))
    _sort_by_rank(candidates, head.ranks, targets)
    for start in range(0, targets.n_rows, batch_size):
        batch = Csr(targets.indptr[start : start + batch_size + 1], targets.indices, targets.values)
        for block, first_row in zip(gram.blocks, gram.divisions.tolist(), strict=False):
            _copy_tail(grams, batch, head, block, first_row, places)
        _solve(grams, batch, first_item + start, head, objective)
    return targets.where(targets.values != 0)


@uncounted
def _fill_triangle(head: Head, block: Csr, first_item: int) -> None:
    ranks, size, triangle = head
    indptr, indices, values = block
    for row in range(len(indptr) - 1):
        rank = np.int64(ranks[first_item + row])
        if rank < size:
            for t in range(indptr[row], indptr[row + 1]):
                triangle[rank * (rank + 1) // 2 + ranks[indices[t]]] = values[t]


@kernel
def _sort_by_rank(rows: Csr, ranks: Array, out: Csr) -> None:
    """Copy each row's entries in the order of their ranks. Counting the lower ones is vectorised, unlike a sort."""
    indptr, indices, values = rows
    _, to_indices, to_values = out
    own_ranks = np.empty(len(ranks), np.int32)
    for row in range(len(indptr) - 1):
        first = indptr[row]
        size = indptr[row + 1] - first
        for a in range(size):
            own_ranks[a] = ranks[indices[first + a]]
        for a in range(size):
            lower = np.int32(0)
            for b in range(size):
                lower = np.int32(lower + np.int32(own_ranks[b] < own_ranks[a]))
            to_indices[first + lower] = indices[first + a]
            to_values[first + lower] = values[first + a]


@kernel
def _copy_tail(grams: Array, targets: Csr, head: Head, block: Csr, first_row: int, places: Array) -> None:
    """Fill the lower triangle's rows for the candidates that are beyond the head and in this block of the counts.

    grams (targets, stride, stride). places (items,): working space, which is stride − 1 everywhere between calls.
    """
    indptr, candidates, _ = targets
    ranks, head_size, _ = head
    cell_indptr, columns, counts = block
    stride = grams.shape[1]
    flat = grams.reshape(-1)
    found = np.empty(stride, np.int64)
    starts = np.empty(stride, np.uint64)
    stops = np.empty(stride, np.uint64)
    for target in range(len(indptr) - 1):
        first = indptr[target]
        size = indptr[target + 1] - first
        count = 0
        for a in range(size):
            item = candidates[np.uint64(first + a)]
            found[count] = a
            count += (ranks[np.uint32(item)] >= head_size) & (0 <= item - first_row < len(cell_indptr) - 1)
        if not count:
            continue
        for k in range(count):
            row = np.uint64(candidates[first + found[k]] - first_row)
            starts[k] = cell_indptr[row]
            stops[k] = cell_indptr[row + np.uint64(1)]
        for a in range(size):
            places[np.uint32(candidates[np.uint64(first + a)])] = a
        for k in range(-ROWS_AHEAD, count):
            if k + ROWS_AHEAD < count:
                for s in range(np.int64(starts[k + ROWS_AHEAD]), np.int64(stops[k + ROWS_AHEAD]), LANES):
                    prefetch(columns, s, LINE)
                    prefetch(counts, s, LINE)
            if k < 0:
                continue
            row_start = (target * stride + found[k]) * stride
            for b in range(0, found[k], LANES):
                store(flat, row_start + b, splat(ZERO, LINE))
            for s in range(starts[k], stops[k]):
                flat[np.uint64(row_start) + places[np.uint32(columns[s])]] = counts[s]
        for a in range(size):
            places[np.uint32(candidates[np.uint64(first + a)])] = stride - 1


@kernel
def _solve(grams: Array, targets: Csr, first_item: int, head: Head, objective: ElasticNet) -> None:
    """Complete each target's G, and replace its counts g in `targets` with its weights."""
    indptr, candidates, values = targets
    ranks, head_size, triangle = head
    diagonal, ridge, l1, positive = objective
    stride = grams.shape[1]
    own_ranks = np.empty(stride, np.uint32)
    residuals = np.zeros(stride, np.float32)
    inverses = np.empty(stride, np.float32)
    weights = np.empty(stride, np.float32)
    for target in range(len(indptr) - 1):
        first = indptr[target]
        size = indptr[target + 1] - first
        gram = grams[target]
        for a in range(size):
            item = candidates[first + a]
            own_ranks[a] = ranks[item]
            inverses[a] = 1 / (diagonal[item] + ridge[item])
        for a in range(size):
            rank = np.int64(own_ranks[a])
            if rank >= head_size:
                break
            row_start = np.uint64(rank * (rank + 1) // 2)
            for b in range(a):
                gram[a, b] = triangle[row_start + own_ranks[b]]
        for a in range(size):
            for b in range(a):
                gram[b, a] = gram[a, b]
            gram[a, a] = ZERO
        # Cells that were not kept can leave the objective without a minimum, unless the weights are positive.
        for attempt in range(2):
            for a in range(size):
                residuals[a] = values[first + a]
                weights[a] = ZERO
            bounded = positive or attempt == 1
            gain = _descend(gram, size, residuals, inverses, np.float32(l1), bounded, weights)
            if bounded or gain <= diagonal[first_item + target]:
                break
        for a in range(size):
            values[first + a] = weights[a]


@inline
def _descend(
    gram: Array, size: int, residuals: Array, inverses: Array, l1: np.float32, positive: bool, weights: Array
) -> np.float32:
    """Sweep until the weights settle, and return by how much the squared error has fallen.

    residuals: g − Gw, where G's diagonal is left out. inverses: 1 / (G's diagonal + ridge).
    The true error cannot fall by more than the target's diagonal.
    """
    gain = ZERO
    for _ in range(SWEEPS):
        largest_step = largest_weight = ZERO
        for a in range(size):
            residual = residuals[a]
            shrunk = max(residual - l1, ZERO) + (ZERO if positive else min(residual + l1, ZERO))
            weight = shrunk * inverses[a]
            step = weight - weights[a]
            if step != 0:
                weights[a] = weight
                row = a * gram.shape[1]
                for b in range(0, size, LANES):
                    store(residuals, b, load(residuals, b, LINE) - load(gram, row + b, LINE) * step)
                gain += step * step / inverses[a]
                largest_step = max(largest_step, abs(step))
                largest_weight = max(largest_weight, abs(weight))
        if largest_step <= TOLERANCE * largest_weight:
            break
    return gain

"""Regress each item on its candidates, by coordinate descent on their own small Gram matrix.

With G the candidates' counts with each other, and g their counts with the target, the weights minimise
½ wᵀGw − gᵀw + ½ Σₖ ridgeₖ wₖ² + l1 Σₖ |wₖ|.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, inline, kernel, uncounted
from daskrec.kernels.simd import LANES, ZERO, lanes, load, padded, store

LINE = lanes(LANES)
SWEEPS = 50
TOLERANCE = np.float32(3e-3)  # descent stops once no weight moves by this share of the largest


class Gram(NamedTuple):
    """The counts of items with each other. A pair is stored once, under the item with the higher rank.

    ranks: each item's place by falling diagonal. head: the lower triangle for the first `head_size` ranks, row by row.
    blocks, divisions: the strongest cells of every other item's row. A cell that was not kept counts as 0.
    """

    diagonal: Array
    ranks: Array
    head_size: int
    head: Array
    blocks: Sequence[Csr]
    divisions: Array


def head_triangle(blocks: Iterable[Csr], divisions: Array, ranks: Array, head_size: int) -> Array:
    """`Gram.head`, from blocks in which the rows of the head are complete."""
    head = np.zeros(head_size * (head_size + 1) // 2, np.float32)
    for block, first_item in zip(blocks, divisions.tolist(), strict=False):
        _fill_triangle(*block, first_item, ranks, head_size, head)
    return head


def regress(
    candidates: Csr, first_item: int, gram: Gram, ridge: Array, l1: float, positive: bool, batch_bytes: int
) -> Csr:
    """The weights of each target's candidates, for the targets from `first_item` on. Zeros are dropped.

    candidates: a row for each target, with the counts g. Each of the Gram's blocks is opened once for a batch.
    """
    width = int(candidates.counts().max(initial=0))
    stride = padded(width + 1)  # the last column takes the cells that belong to no candidate
    batch_size = min(batch_bytes // (4 * stride * stride) + 1, candidates.n_rows)
    local = np.empty((batch_size, stride, stride), np.float32)
    places = np.full(len(gram.ranks), stride - 1, np.uint16)
    weights = np.empty(candidates.nnz, np.float32)
    for start in range(0, candidates.n_rows, batch_size):
        indptr = candidates.indptr[start : start + batch_size + 1]
        _copy_head(local, indptr, candidates.indices, gram.ranks, gram.head_size, gram.head)
        for block, first_row in zip(gram.blocks, gram.divisions.tolist(), strict=False):
            _copy_tail(local, indptr, candidates.indices, gram.ranks, gram.head_size, *block, first_row, places)
        _solve(local, indptr, *candidates[1:], first_item + start, gram.diagonal, ridge, l1, positive, weights)
    return candidates.with_values(weights).where(weights != 0)


@uncounted
def _fill_triangle(
    indptr: Array, indices: Array, values: Array, first_item: int, ranks: Array, head_size: int, head: Array
) -> None:
    for row in range(len(indptr) - 1):
        rank = np.int64(ranks[first_item + row])
        if rank < head_size:
            for t in range(indptr[row], indptr[row + 1]):
                head[rank * (rank + 1) // 2 + ranks[indices[t]]] = values[t]


@kernel
def _copy_head(local: Array, indptr: Array, candidates: Array, ranks: Array, head_size: int, head: Array) -> None:
    """Clear each target's Gram matrix, and enter each pair of candidates from the head on one side of its diagonal."""
    head_places = np.empty(local.shape[1], np.uint32)
    head_ranks = np.empty(local.shape[1], np.uint32)
    for target in range(len(indptr) - 1):
        size = indptr[target + 1] - indptr[target]
        count = 0
        for a in range(size):
            for b in range(local.shape[2]):
                local[target, a, b] = ZERO
            head_places[count] = a
            head_ranks[count] = ranks[candidates[indptr[target] + a]]
            count += head_ranks[count] < head_size
        for a in range(count):
            for b in range(a):
                high = np.uint64(max(head_ranks[a], head_ranks[b]))
                low = np.uint64(min(head_ranks[a], head_ranks[b]))
                cell = (high * (high + np.uint64(1)) >> np.uint64(1)) + low
                local[target, head_places[a], head_places[b]] = head[cell]


@uncounted
def _copy_tail(
    local: Array, indptr: Array, candidates: Array, ranks: Array, head_size: int,
    gram_indptr: Array, gram_indices: Array, gram_values: Array, first_row: int, places: Array,
) -> None:  # fmt: skip
    """Enter the rows of those candidates that are in this block and beyond the head."""
    for target in range(len(indptr) - 1):
        first, last = indptr[target], indptr[target + 1]
        marked = False
        for t in range(first, last):
            row = candidates[t] - first_row
            if row < 0 or row >= len(gram_indptr) - 1 or ranks[candidates[t]] < head_size:
                continue
            for s in range(first, first if marked else last):
                places[np.uint32(candidates[s])] = s - first
            marked = True
            for s in range(np.uint64(gram_indptr[row]), np.uint64(gram_indptr[row + 1])):
                local[target, np.uint64(t - first), places[np.uint32(gram_indices[s])]] = gram_values[s]
        for s in range(first, last if marked else first):
            places[np.uint32(candidates[s])] = local.shape[2] - 1


@kernel
def _solve(
    local: Array, indptr: Array, candidates: Array, counts: Array, first_item: int, diagonal: Array, ridge: Array,
    l1: float, positive: bool, weights: Array,
) -> None:  # fmt: skip
    residuals = np.zeros(local.shape[2], np.float32)
    inverses = np.empty(local.shape[2], np.float32)
    for target in range(len(indptr) - 1):
        first = indptr[target]
        size = indptr[target + 1] - first
        for a in range(size):
            for b in range(a):
                local[target, a, b] = local[target, b, a] = local[target, a, b] + local[target, b, a]
            local[target, a, a] = ZERO
            inverses[a] = 1 / (diagonal[candidates[first + a]] + ridge[candidates[first + a]])
        # Cells that were not kept can leave the objective without a minimum, unless the weights are positive.
        for attempt in range(2):
            for a in range(size):
                residuals[a] = counts[first + a]
                weights[first + a] = ZERO
            bounded = positive or attempt == 1
            gain = _descend(local, target, size, residuals, inverses, np.float32(l1), bounded, weights, first)
            if bounded or gain <= diagonal[first_item + target]:
                break


@inline
def _descend(
    local: Array, target: int, size: int, residuals: Array, inverses: Array, l1: np.float32, positive: bool,
    weights: Array, first: int,
) -> np.float32:  # fmt: skip
    """Sweep until the weights settle, and return by how much the squared error has fallen.

    residuals: g − Gw, where G's diagonal is left out. The true error cannot fall by more than the target's diagonal.
    """
    gain = ZERO
    for _ in range(SWEEPS):
        largest_step = largest_weight = ZERO
        for a in range(size):
            residual = residuals[a]
            shrunk = max(residual - l1, ZERO) + (ZERO if positive else min(residual + l1, ZERO))
            weight = shrunk * inverses[a]
            step = weight - weights[first + a]
            if step != 0:
                weights[first + a] = weight
                row = (target * local.shape[1] + a) * local.shape[2]
                for b in range(0, size, LANES):
                    store(residuals, b, load(residuals, b, LINE) - load(local, row + b, LINE) * step)
                gain += step * step / inverses[a]
                largest_step = max(largest_step, abs(step))
                largest_weight = max(largest_weight, abs(weight))
        if largest_step <= TOLERANCE * largest_weight:
            break
    return gain

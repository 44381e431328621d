"""Conjugate gradients for weighted least squares.

Each row x, with entries (j, b) and y = unit · table[j], minimises

    Σ (a (x·y)² − 2 b (x·y)) + Σ (diagonal + ridge) x²,    a = slope · b + shift.

Coordinates where `free` is 0 keep their value and pay no ridge.
"""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.dense import add_gram, multiply_rows, tile_rows
from daskrec.kernels.jit import Array, kernel
from daskrec.kernels.simd import AHEAD, LANES, ZERO, Lanes, dot, load, prefetch, splat, store

CACHED = 1 << 17  # numbers of a row's vectors that stay in the cache from one pass to the next


class Problem(NamedTuple):
    """table (n, k), and (k,) for the other arrays.

    `spread` is the mean of y², so that diagonal + ridge + spread · Σ a estimates the diagonal of a row's system.
    """

    slope: np.float32
    shift: np.float32
    table: Array
    unit: Array
    diagonal: Array
    spread: Array
    free: Array


@kernel
def improve(
    indptr: Array,
    indices: Array,
    values: Array,
    ridge: Array,
    problem: Problem,
    steps: int,
    old: Array,
    turn: Array,
    rows: Array,
    gram: Array,
    width: Lanes,
    wide: Lanes,
) -> tuple[float, float]:
    """Fill `rows` (m, k) by steps from old · turn, and `add_gram` of them. Returns their objective and its ridge.

    With an empty `turn` they start from `old`, and only the diagonal of `gram` is added to.
    """
    k, squares = len(width) * LANES, np.empty(rows.shape[1], np.float32)
    size, objective, penalty = tile_rows(k), 0.0, 0.0
    for first in range(0, len(rows), size):
        tile = rows[first : first + size]
        if len(turn):
            multiply_rows(old[first : first + size], turn, tile, wide)
        else:
            for u in range(len(tile)):
                store(tile, u * k, load(old, (first + u) * k, width))
        sums = _descend(indptr[first:], indices, values, ridge[first:], problem, steps, tile, width)
        objective, penalty = objective + sums[0], penalty + sums[1]
        if len(turn):
            add_gram(tile, gram, wide)
        else:
            total = splat(ZERO, width)
            for u in range(len(tile)):
                total = total + load(tile, u * k, width) * load(tile, u * k, width)
            store(squares, 0, total)
            for j in range(k):
                gram[j, j] += squares[j]
    return objective, penalty


@kernel
def _descend(
    indptr: Array, indices: Array, values: Array, ridge: Array, problem: Problem, steps: int, rows: Array, width: Lanes
) -> tuple[float, float]:
    """Preconditioned steps, in place. A row without entries becomes zero."""
    slope, shift, table, unit, diagonal, spread, free = problem
    k, end = len(width) * LANES, len(indices) - 1
    objective = penalty = 0.0
    for u in range(len(rows)):
        first, last = indptr[u], indptr[u + 1]
        x, mask = load(rows, u * k, width), load(free, 0, width)
        if first == last:
            store(rows, u * k, x - x * mask)
            continue
        damping = (load(diagonal, 0, width) + ridge[u]) * mask
        probe, total, weight, loss = x * load(unit, 0, width), splat(ZERO, width), ZERO, 0.0
        for t in range(first, last):
            prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
            y, b = load(table, np.intp(indices[np.uint64(t)]) * k, width), values[np.uint64(t)]
            a, score = slope * b + shift, dot(y, probe)
            miss = b - a * score
            total = total + y * miss
            weight += a
            loss -= score * (b + miss)
        loss += dot(damping * x, x)
        residual = total * load(unit, 0, width) - damping * x
        inverse = mask / (damping + load(spread, 0, width) * weight + np.float32(1e-20))
        direction = residual * inverse
        size = dot(direction, residual)
        enough = size * np.float32(1e-12) + np.float32(1e-30)
        for _ in range(steps):
            if size <= enough:
                break
            probe, total = direction * load(unit, 0, width), splat(ZERO, width)
            cold = (last - first) * k > CACHED
            for t in range(first, last):
                if cold:
                    prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
                y = load(table, np.intp(indices[np.uint64(t)]) * k, width)
                total = total + y * ((slope * values[np.uint64(t)] + shift) * dot(y, probe))
            product = total * load(unit, 0, width) + damping * direction
            curvature = dot(direction, product)
            if not curvature > size * np.float32(1e-6):  # a flat direction: rounding, or no regularisation
                break
            step = size / curvature
            x, residual = x + direction * step, residual - product * step
            loss -= step * size
            scaled = residual * inverse
            previous, size = size, dot(scaled, residual)
            direction = scaled + direction * (size / previous)
        store(rows, u * k, x)
        objective += loss
        penalty += ridge[u] * dot(x * load(free, 0, width), x)
    return objective, penalty

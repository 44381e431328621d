"""Conjugate gradients for weighted least squares.

Each row x, with entries (j, b) and y = unit · table[j], minimises

    Σ (a (x·y)² − 2 b (x·y)) + Σ (diagonal + ridge) x²,    a = slope · b + shift.

Coordinates where `free` is 0 keep their value and pay no ridge.
"""

from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.dense import add_gram, multiply_rows, tile_rows
from daskrec.kernels.jit import Array, inline, kernel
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
    rotation: Array,
    rows: Array,
    gram: Array,
    width: Lanes,
    wide: Lanes,
) -> tuple[float, float]:
    """Fill `rows` (m, k) by steps from old · rotation, and `add_gram` of them. Returns their objective and its ridge.

    With an empty `rotation` they start from `old`, and only the diagonal of `gram` is added to.
    """
    k, squares = len(width) * LANES, np.empty(rows.shape[1], np.float32)
    size, objective, penalty = tile_rows(k), 0.0, 0.0
    for first in range(0, len(rows), size):
        tile = rows[first : first + size]
        if len(rotation):
            multiply_rows(old[first : first + size], rotation, tile, wide)
        else:
            for u in range(len(tile)):
                store(tile, u * k, load(old, (first + u) * k, width))
        sums = _descend(indptr[first:], indices, values, ridge[first:], problem, steps, tile, width)
        objective, penalty = objective + sums[0], penalty + sums[1]
        if len(rotation):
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
        inverse = _preconditioner(mask, damping, load(spread, 0, width), weight)
        residual, direction, size = _first_direction(x, total * load(unit, 0, width), damping, inverse)
        enough = _enough(size)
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
            x, residual, direction, size, gain = _step(x, residual, direction, size, product, inverse)
            loss -= gain
        store(rows, u * k, x)
        objective += loss
        penalty += ridge[u] * dot(x * load(free, 0, width), x)
    return objective, penalty


@inline
def _preconditioner(mask: Any, damping: Any, spread: Any, weight: np.float32) -> Any:
    """The inverse of the estimated diagonal of a row's system, and 0 where the row is not free."""
    return mask / (damping + spread * weight + np.float32(1e-20))


@inline
def _first_direction(x: Any, total: Any, damping: Any, inverse: Any) -> Any:
    """From total = Σ (b − a x·y) y: the residual, the direction, and their product."""
    residual = total - damping * x
    direction = residual * inverse
    return residual, direction, dot(direction, residual)


@inline
def _enough(size: np.float32) -> np.float32:
    """The size of the residual at which a row that started with `size` has converged."""
    return size * np.float32(1e-12) + np.float32(1e-30)


@inline
def _step(x: Any, residual: Any, direction: Any, size: np.float32, product: Any, inverse: Any) -> Any:
    """The first four after one step, and what that takes off the loss. `product` is the system times `direction`."""
    curvature = dot(direction, product)
    if not curvature > size * np.float32(1e-6):  # a flat direction: rounding, or no regularisation
        return x, residual, direction, ZERO, ZERO
    step = size / curvature
    residual = residual - product * step
    scaled = residual * inverse
    remaining = dot(scaled, residual)
    return x + direction * step, residual, scaled + direction * (remaining / size), remaining, step * size


class Iterate(NamedTuple):
    """Conjugate gradients between two passes: (m, k) for the first three, and (m,) for the others."""

    rows: Array
    residuals: Array
    directions: Array
    sizes: Array
    enough: Array


class RowTerms(NamedTuple):
    """(m,) each: a row's number of entries, its Σ a, and its ridge."""

    counts: Array
    weights: Array
    ridge: Array


@kernel
def advance(
    first: bool, sums: Array, terms: RowTerms, problem: Problem, old: Iterate, new: Iterate, width: Lanes
) -> float:
    """`_descend`, one pass at a time: fill `new` from `old` and the `sums` (m, k) that `add_share` took.

    In the `first` pass the probes were the rows, and later the directions. Returns the change of the objective.
    """
    _, _, _, unit, diagonal, spread, free = problem
    k = len(width) * LANES
    change = 0.0
    for u in range(len(sums)):
        x = load(old.rows, u * k, width)
        mask = load(free, 0, width)
        damping = (load(diagonal, 0, width) + terms.ridge[u]) * mask
        inverse = _preconditioner(mask, damping, load(spread, 0, width), terms.weights[u])
        total = load(sums, u * k, width) * load(unit, 0, width)
        if first:
            if terms.counts[u] == 0:
                x = x - x * mask
            change += dot(damping * x, x)
            residual, direction, size = _first_direction(x, total, damping, inverse)
            new.enough[u] = _enough(size)
        else:
            residual = load(old.residuals, u * k, width)
            direction = load(old.directions, u * k, width)
            size = old.sizes[u]
            new.enough[u] = old.enough[u]
            if size > old.enough[u]:
                product = damping * direction - total
                x, residual, direction, size, gain = _step(x, residual, direction, size, product, inverse)
                change -= gain
        store(new.rows, u * k, x)
        store(new.residuals, u * k, residual)
        store(new.directions, u * k, direction)
        new.sizes[u] = size
    return change

"""Conjugate gradients for weighted least squares.

Each row x, with entries (j, b) and y = unit · table[j], minimises

    Σ (a (x·y)² − 2 b (x·y)) + Σ (diagonal + ridge) x²,    a = slope · b + shift.

Coordinates where `free` is 0 keep their value and pay no ridge.
"""

from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import Solved, add_gram, multiply_rows, tile_rows
from daskrec.kernels.jit import Array, inline, kernel
from daskrec.kernels.simd import AHEAD, LANES, ZERO, Lanes, dot, load, prefetch, splat, store

CACHED = 1 << 17  # numbers of a row's vectors that stay in the cache from one pass to the next


class Problem(NamedTuple):
    """What the systems of all rows share, named as in the formula above.

    table (n, k): the fixed side's packed vectors. unit, diagonal, free: (k,) each.
    spread (k,): the mean of y², so that diagonal + ridge + spread · Σ a estimates the diagonal of a row's system.
    """

    slope: np.float32
    shift: np.float32
    table: Array
    unit: Array
    diagonal: Array
    spread: Array
    free: Array


class Steps(NamedTuple):
    """The number of steps. A row that they take from x₀ to x is over-relaxed to x + overshoot · (x − x₀)."""

    number: int
    overshoot: np.float32


class Origin(NamedTuple):
    """The rows start from rows (m, k) · rotation (k, k), or from `rows` themselves if `rotation` is empty."""

    rows: Array
    rotation: Array


@kernel
def solve_by_gradients(
    block: Csr,
    ridge: Array,
    problem: Problem,
    steps: Steps,
    start: Origin,
    solved: Solved,
    width: Lanes,
    wide: Lanes,
) -> tuple[float, float]:
    """Take `steps` towards the minimum of the formula above, for each of the m rows of `block`.

    ridge (m,): each row's λ. width: `lanes(k)`. wide: `widest()`, for the dense products.
    Returns the objective and its ridge part.
    Without a rotation, only the diagonal of the Gram matrix is added to.
    """
    k = len(width) * LANES
    size = tile_rows(k)
    squares = np.empty(k, np.float32)
    objective = penalty = 0.0
    for first in range(0, len(solved.rows), size):
        tile = solved.rows[first : first + size]
        if len(start.rotation):
            multiply_rows(start.rows[first : first + size], start.rotation, tile, wide)
        else:
            for u in range(len(tile)):
                store(tile, u * k, load(start.rows, (first + u) * k, width))
        rest = Csr(block.indptr[first:], block.indices, block.values)
        tile_objective, tile_penalty = _descend(rest, ridge[first:], problem, steps, tile, width)
        objective += tile_objective
        penalty += tile_penalty
        if len(start.rotation):
            add_gram(tile, solved.gram, wide)
        else:
            total = splat(ZERO, width)
            for u in range(len(tile)):
                total = total + load(tile, u * k, width) * load(tile, u * k, width)
            store(squares, 0, total)
            for j in range(k):
                solved.gram[j, j] += squares[j]
    return objective, penalty


@kernel
def _descend(
    block: Csr, ridge: Array, problem: Problem, steps: Steps, rows: Array, width: Lanes
) -> tuple[float, float]:
    """Preconditioned steps, in place. A row without entries becomes zero.

    A pass over the row's entries gives its residual, and each step takes one more. The last step leaves no residual
    to update, so its pass only measures the curvature.
    """
    indptr, indices, values = block
    slope, shift, table, unit, diagonal, spread, free = problem
    k = len(width) * LANES
    end = len(indices) - 1
    objective = penalty = 0.0
    for u in range(len(rows)):
        first, last = indptr[u], indptr[u + 1]
        x = load(rows, u * k, width)
        mask = load(free, 0, width)
        if first == last:
            store(rows, u * k, x - x * mask)
            continue
        damping = (load(diagonal, 0, width) + ridge[u]) * mask
        probe = x * load(unit, 0, width)
        total = splat(ZERO, width)
        weight = ZERO
        loss = gain = 0.0
        for t in range(first, last):
            prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
            y = load(table, np.intp(indices[np.uint64(t)]) * k, width)
            b = values[np.uint64(t)]
            a = slope * b + shift
            score = dot(y, probe)
            miss = b - a * score
            total = total + y * miss
            weight += a
            loss -= score * (b + miss)
        loss += dot(damping * x, x)
        inverse = _preconditioner(mask, damping, load(spread, 0, width), weight)
        residual, direction, size = _first_direction(x, total * load(unit, 0, width), damping, inverse)
        enough = _enough(size)
        cold = (last - first) * k > CACHED
        for _ in range(steps.number - 1):
            if size <= enough:
                break
            probe = direction * load(unit, 0, width)
            total = splat(ZERO, width)
            for t in range(first, last):
                if cold:
                    prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
                y = load(table, np.intp(indices[np.uint64(t)]) * k, width)
                total = total + y * ((slope * values[np.uint64(t)] + shift) * dot(y, probe))
            product = total * load(unit, 0, width) + damping * direction
            x, residual, direction, size, step_gain = _step(x, residual, direction, size, product, inverse)
            gain += step_gain
        if size > enough:
            probe = direction * load(unit, 0, width)
            curvature = dot(damping * direction, direction)
            for t in range(first, last):
                if cold:
                    prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
                score = dot(load(table, np.intp(indices[np.uint64(t)]) * k, width), probe)
                curvature += (slope * values[np.uint64(t)] + shift) * score * score
            length = _step_length(size, curvature)
            x = x + direction * length
            gain += length * size
        x, gain = _over_relaxed(load(rows, u * k, width), x, gain, steps.overshoot)
        store(rows, u * k, x)
        objective += loss - gain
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
def _step_length(size: np.float32, curvature: np.float32) -> np.float32:
    """The distance to the minimum along a direction. It is 0 for a flat one, from rounding or no regularisation."""
    return size / curvature if curvature > size * np.float32(1e-6) else ZERO


@inline
def _step(x: Any, residual: Any, direction: Any, size: np.float32, product: Any, inverse: Any) -> Any:
    """The first four after one step, and what that takes off the loss. `product` is the system times `direction`."""
    length = _step_length(size, dot(direction, product))
    if length == 0:
        return x, residual, direction, ZERO, ZERO
    residual = residual - product * length
    scaled = residual * inverse
    remaining = dot(scaled, residual)
    return x + direction * length, residual, scaled + direction * (remaining / size), remaining, length * size


@inline
def _over_relaxed(start: Any, x: Any, gain: float, overshoot: np.float32) -> Any:
    """The row beyond x, and its gain over `start`. Along that line the loss is a parabola with its minimum at x."""
    return x + (x - start) * overshoot, gain * (1 - overshoot * overshoot)


class Iterate(NamedTuple):
    """Conjugate gradients between two passes: (m, k) for the first three, and (m,) for the others.

    `gains` is what the steps so far have taken off each row's loss.
    """

    rows: Array
    residuals: Array
    directions: Array
    sizes: Array
    enough: Array
    gains: Array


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

    In the `first` pass the probes were the rows, and later the directions. Returns Σ (diagonal + ridge) x² of the
    rows in the first pass, and 0 in the others.
    """
    _, _, _, unit, diagonal, spread, free = problem
    k = len(width) * LANES
    damped = 0.0
    for u in range(len(sums)):
        x = load(old.rows, u * k, width)
        mask = load(free, 0, width)
        damping = (load(diagonal, 0, width) + terms.ridge[u]) * mask
        inverse = _preconditioner(mask, damping, load(spread, 0, width), terms.weights[u])
        total = load(sums, u * k, width) * load(unit, 0, width)
        if first:
            if terms.counts[u] == 0:
                x = x - x * mask
            damped += dot(damping * x, x)
            residual, direction, size = _first_direction(x, total, damping, inverse)
            new.enough[u] = _enough(size)
            new.gains[u] = 0
        else:
            residual = load(old.residuals, u * k, width)
            direction = load(old.directions, u * k, width)
            size = old.sizes[u]
            new.enough[u] = old.enough[u]
            new.gains[u] = old.gains[u]
            if size > old.enough[u]:
                product = damping * direction - total
                x, residual, direction, size, gain = _step(x, residual, direction, size, product, inverse)
                new.gains[u] += gain
        store(new.rows, u * k, x)
        store(new.residuals, u * k, residual)
        store(new.directions, u * k, direction)
        new.sizes[u] = size
    return damped


@kernel
def finish(
    curvatures: Array, terms: RowTerms, problem: Problem, old: Iterate, overshoot: np.float32, rows: Array, width: Lanes
) -> float:
    """The last step of `_descend`, from the `curvatures` (m,) that `add_curvatures` took along the directions.

    rows (m, k) holds where the steps started, and is replaced by where they end. Returns the gain of all the steps.
    """
    k = len(width) * LANES
    gained = 0.0
    for u in range(len(rows)):
        x = load(old.rows, u * k, width)
        gain = np.float64(old.gains[u])
        if old.sizes[u] > old.enough[u]:
            direction = load(old.directions, u * k, width)
            damping = (load(problem.diagonal, 0, width) + terms.ridge[u]) * load(problem.free, 0, width)
            length = _step_length(old.sizes[u], curvatures[u] + dot(damping * direction, direction))
            x = x + direction * length
            gain += length * old.sizes[u]
        if terms.counts[u]:
            x, gain = _over_relaxed(load(rows, u * k, width), x, gain, overshoot)
        store(rows, u * k, x)
        gained += gain
    return gained

"""Row solvers for weighted least squares.

Each row x, with entries (j, b) and y = table[j], minimises

    Σ (a (x·y)² − 2 b (x·y)) + Σ (diagonal + ridge) x²,    a = slope · b + shift.

Coordinates where `free` is 0 keep their value and pay no ridge.
"""

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, inline, kernel
from daskrec.kernels.simd import LANES, Lanes, dot, lanes, load, prefetch, splat, store

AHEAD = 24  # entries of prefetch distance
CACHED = 1 << 17  # floats of a row's vectors that stay in the cache from one pass to the next
ZERO = np.float32(0)


@kernel
def conjugate_gradients(
    indptr: Array,
    indices: Array,
    values: Array,
    slope: np.float32,
    shift: np.float32,
    table: Array,
    unit: Array,
    diagonal: Array,
    spread: Array,
    free: Array,
    ridge: Array,
    rows: Array,
    steps: int,
    width: Lanes,
) -> float:
    """Improve each of `rows` (m, k) in place by preconditioned steps, and return the sum of their objectives.

    table (n, k), whose rows are y / unit. ridge (m,). unit, diagonal, spread and free (k,). `spread` is the mean of y²,
    so that diagonal + ridge + spread · Σ a estimates the system's diagonal. A row without entries becomes zero.
    """
    k, end = len(width) * LANES, len(indices) - 1
    objective = 0.0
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
    return objective


def normal_equations(block: Csr, slope: float, shift: float, table: Array) -> Array:
    """(m, k + 1, k) float64: for each row, Σ a y yᵀ with Σ b y below it. They add up over any split of the entries."""
    k = table.shape[1]
    equations = np.zeros((block.n_rows, k + 1, k))
    if block.nnz:
        _accumulate(*block, np.float32(slope), np.float32(shift), table, equations, lanes(k))
    return equations


@kernel
def _accumulate(
    indptr: Array,
    indices: Array,
    values: Array,
    slope: np.float32,
    shift: np.float32,
    table: Array,
    equations: Array,
    width: Lanes,
) -> None:
    """Sums run in float32 over a batch of entries, and in float64 across batches."""
    k, batch = len(width) * LANES, 64
    ys, weighted = np.empty((batch, k), np.float32), np.empty((batch, k + 1), np.float32)
    line = np.empty(k, np.float32)
    for u in range(len(equations)):
        for first in range(indptr[u], indptr[u + 1], batch):
            count = min(batch, indptr[u + 1] - first)
            for t in range(count):
                prefetch(table, np.intp(indices[min(first + t + AHEAD, len(indices) - 1)]) * k, width)
                y, b = load(table, np.intp(indices[first + t]) * k, width), values[first + t]
                store(ys, t * k, y)
                store(weighted, t * (k + 1), y * (slope * b + shift))
                weighted[t, k] = b
            for i in range(k + 1):
                even, odd = splat(ZERO, width), splat(ZERO, width)
                for t in range(0, count - 1, 2):
                    even = even + load(ys, t * k, width) * weighted[t, i]
                    odd = odd + load(ys, (t + 1) * k, width) * weighted[t + 1, i]
                if count % 2:
                    even = even + load(ys, (count - 1) * k, width) * weighted[count - 1, i]
                store(line, 0, even + odd)
                for j in range(k):
                    equations[u, i, j] += line[j]


@kernel
def solve_exactly(equations: Array, diagonal: Array, free: Array, bounded: Array, ridge: Array, rows: Array) -> float:
    """Replace each of `rows` (m, k) by its minimiser, with x ≥ 0 where `bounded`; return the sum of the objectives.

    Bounds are met by block principal pivoting (Kim and Park, 2011): solve with some coordinates held at zero, and
    swap those that break the optimality conditions, all at once while that helps and else one at a time.
    """
    k, objective = rows.shape[1], 0.0
    x, solved, wrong = np.empty(k), np.empty(k, np.bool_), np.empty(k, np.bool_)
    factor, places = np.empty((k, k)), np.empty(k, np.int64)
    for u in range(len(rows)):
        system, tolerance = equations[u], 0.0
        for i in range(k):
            system[i, i] += (diagonal[i] + ridge[u]) * free[i]
            solved[i] = free[i] > 0 and (not bounded[i] or rows[u, i] > 0)
            tolerance = max(tolerance, 1e-10 * abs(system[k, i]))
        fewest, tries = k + 1, 0
        for _ in range(20 * k):
            for i in range(k):
                x[i] = 0.0 if free[i] else rows[u, i]
            _cholesky_solve(system, solved, x, factor, places)
            count = last = 0
            for i in range(k):
                wrong[i] = bounded[i] and (x[i] < 0 if solved[i] else _gradient(system, x, i) < -tolerance)
                if wrong[i]:
                    count, last = count + 1, i
            if count == 0:
                break
            fewest, tries = (count, 0) if count < fewest else (fewest, tries + 1)
            for i in range(k):
                if wrong[i] and (tries < 3 or i == last):
                    solved[i] = not solved[i]
        for i in range(k):
            objective += x[i] * (_gradient(system, x, i) - system[k, i])
            rows[u, i] = max(x[i], 0.0) if bounded[i] else x[i]
    return objective


@inline
def _gradient(system: Array, x: Array, i: int) -> float:
    result = -system[len(x), i]
    for j in range(len(x)):
        result += system[i, j] * x[j]
    return result


@inline
def _cholesky_solve(system: Array, solved: Array, x: Array, factor: Array, places: Array) -> None:
    """Solve for the `solved` coordinates of x, which come in as zero. One that the others determine stays zero."""
    size, noise = 0, 0.0
    for i in range(len(x)):
        if solved[i]:
            places[size] = i
            size, noise = size + 1, max(noise, 1e-11 * system[i, i])
    z = np.empty(size)
    for i in range(size):
        z[i] = -_gradient(system, x, places[i])
        for j in range(i, size):
            factor[i, j] = system[places[i], places[j]]
    for i in range(size):  # the upper factor, with its diagonal inverted
        pivot = factor[i, i]
        inverse = pivot**-0.5 if pivot > max(1e-7 * system[places[i], places[i]], noise) else 0.0
        factor[i, i] = inverse
        z[i] *= inverse
        for j in range(i + 1, size):
            factor[i, j] *= inverse
        for j in range(i + 1, size):
            multiple, source, target = factor[i, j], factor[i, j:size], factor[j, j:size]
            z[j] -= multiple * z[i]
            for c in range(size - j):
                target[c] -= multiple * source[c]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            z[i] -= factor[i, j] * z[j]
        z[i] *= factor[i, i]
        x[places[i]] = z[i]


def pair_scores(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """left[rows[t]] · right[columns[t]], for tables of one padded width."""
    scores = np.empty(len(rows), np.float32)
    _pair_scores(left, right, rows.astype(np.int32), columns.astype(np.int32), scores, lanes(left.shape[1]))
    return scores


@kernel
def _pair_scores(left: Array, right: Array, rows: Array, columns: Array, scores: Array, width: Lanes) -> None:
    k = len(width) * LANES
    for t in range(len(rows)):
        later = min(t + AHEAD // 2, len(rows) - 1)
        prefetch(left, np.intp(rows[later]) * k, width)
        prefetch(right, np.intp(columns[later]) * k, width)
        scores[t] = dot(load(left, np.intp(rows[t]) * k, width), load(right, np.intp(columns[t]) * k, width))

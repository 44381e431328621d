"""Exact solutions of each row's least squares, with bounds if need be.

A row x minimises xᵀ A x − 2 xᵀ Σ b y, where A = Σ a y yᵀ + diag(diagonal + ridge). The sums run over the row's
entries: y is the entry's row of the fixed table, b is its value, and a = slope · b + shift.
"""

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, inline, kernel
from daskrec.kernels.simd import AHEAD, LANES, ZERO, Lanes, lanes, load, prefetch, splat, store

BATCH = 64  # entries


def normal_equations(block: Csr, slope: np.float32, shift: np.float32, table: Array) -> Array:
    """For each of the block's m rows, Σ a y yᵀ with Σ b y below it. They add up over any split of the entries.

    table (n, k): the fixed side. Returns (m, k + 1, k) in float64.
    """
    k = table.shape[1]
    equations = np.zeros((block.n_rows, k + 1, k))
    if block.nnz:
        _accumulate(block, np.float32(slope), np.float32(shift), table, equations, lanes(k))
    return equations


@kernel
def _accumulate(block: Csr, slope: np.float32, shift: np.float32, table: Array, equations: Array, width: Lanes) -> None:
    """Add to each row's `equations`. Sums run in float32 over a batch of entries, and in float64 across batches."""
    indptr, indices, values = block
    k = len(width) * LANES
    ys = np.empty((BATCH, k), np.float32)
    weighted = np.empty((BATCH, k + 1), np.float32)  # a y, and then b
    line = np.empty(k, np.float32)
    for u in range(len(equations)):
        for first in range(indptr[u], indptr[u + 1], BATCH):
            count = min(BATCH, indptr[u + 1] - first)
            for t in range(count):
                prefetch(table, np.intp(indices[min(first + t + AHEAD, len(indices) - 1)]) * k, width)
                y = load(table, np.intp(indices[first + t]) * k, width)
                b = values[first + t]
                store(ys, t * k, y)
                store(weighted, t * (k + 1), y * (slope * b + shift))
                weighted[t, k] = b
            for i in range(k + 1):
                even = splat(ZERO, width)  # two sums, so that one addition need not wait for the last
                odd = splat(ZERO, width)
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

    equations: from `normal_equations`; the penalties are added to them in place. ridge (m,).
    diagonal, free, bounded (k,). A coordinate whose `free` is 0 keeps the value that it has in `rows`.

    Bounds are met by block principal pivoting (Kim and Park, 2011): solve with some coordinates held at zero, and
    swap those that break the optimality conditions, all at once while that helps and else one at a time.
    """
    k = rows.shape[1]
    objective = 0.0
    x = np.empty(k)
    solved = np.empty(k, np.bool_)  # the coordinates that are not held
    wrong = np.empty(k, np.bool_)  # those that break the optimality conditions
    factor = np.empty((k, k))
    places = np.empty(k, np.int64)
    for u in range(len(rows)):
        system = equations[u]
        tolerance = 0.0
        for i in range(k):
            system[i, i] += (diagonal[i] + ridge[u]) * free[i]
            solved[i] = free[i] > 0 and (not bounded[i] or rows[u, i] > 0)
            tolerance = max(tolerance, 1e-10 * abs(system[k, i]))
        fewest = k + 1
        tries = 0  # swaps since the number of wrong coordinates was last at a new low
        for _ in range(20 * k):
            for i in range(k):
                x[i] = 0.0 if free[i] else rows[u, i]
            _cholesky_solve(system, solved, x, factor, places)
            count = 0
            last = 0
            for i in range(k):
                wrong[i] = bounded[i] and (x[i] < 0 if solved[i] else _gradient(system, x, i) < -tolerance)
                if wrong[i]:
                    count += 1
                    last = i
            if count == 0:
                break
            tries = 0 if count < fewest else tries + 1
            fewest = min(count, fewest)
            for i in range(k):
                if wrong[i] and (tries < 3 or i == last):
                    solved[i] = not solved[i]
        for i in range(k):
            objective += x[i] * (_gradient(system, x, i) - system[k, i])
            rows[u, i] = max(x[i], 0.0) if bounded[i] else x[i]
    return objective


@inline
def _gradient(system: Array, x: Array, i: int) -> float:
    """Coordinate i of A x − Σ b y."""
    result = -system[len(x), i]
    for j in range(len(x)):
        result += system[i, j] * x[j]
    return result


@inline
def _cholesky_solve(system: Array, solved: Array, x: Array, factor: Array, places: Array) -> None:
    """Solve for the `solved` coordinates of x, which come in as zero. One that the others determine stays zero.

    factor (k, k) and places (k,) are working space.
    """
    size = 0
    noise = 0.0
    for i in range(len(x)):
        if solved[i]:
            places[size] = i
            size += 1
            noise = max(noise, 1e-11 * system[i, i])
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
            multiple = factor[i, j]
            source = factor[i, j:size]
            target = factor[j, j:size]
            z[j] -= multiple * z[i]
            for c in range(size - j):
                target[c] -= multiple * source[c]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            z[i] -= factor[i, j] * z[j]
        z[i] *= factor[i, i]
        x[places[i]] = z[i]

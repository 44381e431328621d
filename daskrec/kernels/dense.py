"""Products of factors: with a small matrix, with themselves, and in pairs.

BLAS waits for memory while it packs the rows, cannot write half floats, and cannot be called between the steps of a
kernel without taking the GIL.
"""

from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.jit import Array, inline, kernel, plain
from daskrec.kernels.simd import AHEAD, LANES, ZERO, Lanes, dot, lanes, load, prefetch, register_floats, splat, store

GROUP = 6  # rows whose sums stay in registers together
TILE = 1 << 16  # floats of factors that several steps work on while they are in the cache
BATCH = 1 << 14  # floats whose products are summed in float32


class Solved(NamedTuple):
    """Where a solver's kernel writes: rows (m, k), and a gram (k, k) to whose upper triangle it adds rowsᵀ rows."""

    rows: Array
    gram: Array


def widest() -> Lanes:
    """As many columns as a group has registers for, beside those of one row of the matrix and a spare.

    That is 64 with AVX-512. It is 16 with AVX2, and with NEON, whose 32 registers of 4 floats hold as much.
    """
    return lanes(64 if register_floats() >= 64 * (GROUP + 2) else LANES)


@inline
def group_products(rows: Array, some: Any, matrix: Array, start: int, stride: int, depth: int, width: Lanes) -> Any:
    """For each of six rows r: the sum, over j below `depth`, of rows[r, j] · the vector at start + j · stride."""
    r0, r1, r2 = np.uint64(some[0]), np.uint64(some[1]), np.uint64(some[2])
    r3, r4, r5 = np.uint64(some[3]), np.uint64(some[4]), np.uint64(some[5])
    s0 = s1 = s2 = s3 = s4 = s5 = splat(ZERO, width)
    for j in range(depth):
        y = load(matrix, start + j * stride, width)
        c = np.uint64(j)
        s0 = s0 + y * rows[r0, c]
        s1 = s1 + y * rows[r1, c]
        s2 = s2 + y * rows[r2, c]
        s3 = s3 + y * rows[r3, c]
        s4 = s4 + y * rows[r4, c]
        s5 = s5 + y * rows[r5, c]
    return s0, s1, s2, s3, s4, s5


@inline
def store_group(out: Array, some: Any, column: int, vectors: Any) -> None:
    """Write six vectors into six rows of `out`, from `column` on."""
    k = out.shape[1]
    store(out, some[0] * k + column, vectors[0])
    store(out, some[1] * k + column, vectors[1])
    store(out, some[2] * k + column, vectors[2])
    store(out, some[3] * k + column, vectors[3])
    store(out, some[4] * k + column, vectors[4])
    store(out, some[5] * k + column, vectors[5])


@inline
def _group(first: int, last: int) -> Any:
    """Six numbers from `first` on. The `last` is repeated where they run out."""
    r1, r2, r3 = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return first, r1, r2, r3, min(first + 4, last), min(first + 5, last)


@inline
def tile_rows(width: int) -> int:
    """How many rows of this width make a tile."""
    return max(TILE // width, 256)


def multiply(rows: Array, matrix: Array, out: Array) -> Array:
    """out = rows (m, k) times matrix (k, k), in float32 or as half floats. k is a multiple of 16."""
    multiply_rows(plain(rows, np.float32), plain(matrix, np.float32), out, widest())
    return out


@kernel
def multiply_rows(rows: Array, matrix: Array, out: Array, wide: Lanes) -> None:
    """out (m, k) = rows (m, k) @ matrix (k, k), taking six rows and `wide` columns at a time."""
    k = len(matrix)
    step = len(wide) * LANES
    for first in range(0, len(rows), GROUP):
        some = _group(first, len(rows) - 1)
        for column in range(0, k - step + 1, step):
            _columns(rows, some, matrix, out, column, wide)
        for column in range(k - k % step, k, LANES):
            _columns(rows, some, matrix, out, column, (0,))


@inline
def _columns(rows: Array, some: Any, matrix: Array, out: Array, column: int, width: Lanes) -> None:
    k = len(matrix)
    for member in range(GROUP):
        prefetch(rows, (some[0] + 2 * GROUP + member) * k + column, width)
    store_group(out, some, column, group_products(rows, some, matrix, column, k, k, width))


def scaled(rows: Array, factors: Array, out: Array) -> Array:
    """out = rows (m, k) times a factor for each column, in float32 or as half floats."""
    _scaled(plain(rows, np.float32), plain(factors, np.float32), out)
    return out


@kernel
def _scaled(rows: Array, factors: Array, out: Array) -> None:
    k = len(factors)
    for row in range(len(rows)):
        for j in range(0, k, LANES):
            store(out, row * k + j, load(rows, row * k + j, (0,)) * load(factors, j, (0,)))


def gram_of(rows: Array) -> Array:
    """rowsᵀ rows, in float64."""
    gram = np.zeros((rows.shape[1],) * 2)
    add_gram(plain(rows, np.float32), gram, widest())
    return symmetric(gram)


def symmetric(upper: Array) -> Array:
    """The symmetric matrix that has this upper triangle."""
    return np.triu(upper) + np.triu(upper, 1).T


@kernel
def add_gram(rows: Array, gram: Array, wide: Lanes) -> None:
    """Add rowsᵀ rows to the upper triangle of `gram`. What is left below the diagonal means nothing."""
    k = len(gram)
    step = len(wide) * LANES
    size = max(BATCH // k, 256)
    sums = np.zeros((k, k), np.float32)
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        for top in range(0, k, GROUP):
            some = _group(top, k - 1)
            column = top - top % LANES
            while column < k:
                if column + step <= k:
                    column += _gram_block(batch, some, column, sums, wide)
                elif column + 2 * LANES <= k and step > LANES:
                    column += _gram_block(batch, some, column, sums, (0, 0))
                else:
                    column += _gram_block(batch, some, column, sums, (0,))
        flat = gram.reshape(-1)
        added = sums.reshape(-1)
        for cell in range(k * k):
            flat[cell] += added[cell]


@inline
def _gram_block(batch: Array, some: Any, column: int, sums: Array, width: Lanes) -> int:
    store_group(sums, some, column, group_products(batch.T, some, batch, column, len(sums), len(batch), width))
    return len(width) * LANES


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


def unit_rows(vectors: Array, rank: int) -> Array:
    """The first `rank` columns, with each row scaled to length 1. A zero row stays zero."""
    units = np.empty((len(vectors), rank), np.float32)
    _unit_rows(plain(vectors, np.float32), units)
    return units


@kernel
def _unit_rows(vectors: Array, units: Array) -> None:
    for row in range(len(units)):
        squares = 0.0  # in float64, where those of tiny rows do not vanish
        for j in range(units.shape[1]):
            squares += np.float64(vectors[row, j]) ** 2
        scale = 1 / np.sqrt(squares) if squares > 0 else 0.0
        for j in range(units.shape[1]):
            units[row, j] = vectors[row, j] * scale

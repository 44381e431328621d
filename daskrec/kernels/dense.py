"""Rows of factors times a small matrix.

BLAS waits for memory while it packs the rows, and cannot write half floats. This reads and writes as it multiplies.
"""

from typing import Any

import numpy as np

from daskrec.kernels.jit import Array, inline, kernel, plain
from daskrec.kernels.simd import LANES, Lanes, lanes, load, prefetch, register_floats, splat, store

GROUP = 6  # rows whose sums stay in registers together
ZERO = np.float32(0)


def widest() -> Lanes:
    """As many columns as a group has registers for."""
    return lanes(64 if register_floats() >= 64 * (GROUP + 2) else LANES)


@inline
def group_products(rows: Array, some: Any, matrix: Array, start: int, stride: int, depth: int, width: Lanes) -> Any:
    """For each of six rows r: the sum, over j below `depth`, of rows[r, j] · the vector at start + j · stride."""
    r0, r1, r2 = np.uint64(some[0]), np.uint64(some[1]), np.uint64(some[2])
    r3, r4, r5 = np.uint64(some[3]), np.uint64(some[4]), np.uint64(some[5])
    s0 = s1 = s2 = s3 = s4 = s5 = splat(ZERO, width)
    for j in range(depth):
        y, c = load(matrix, start + j * stride, width), np.uint64(j)
        s0, s1, s2 = s0 + y * rows[r0, c], s1 + y * rows[r1, c], s2 + y * rows[r2, c]
        s3, s4, s5 = s3 + y * rows[r3, c], s4 + y * rows[r4, c], s5 + y * rows[r5, c]
    return s0, s1, s2, s3, s4, s5


def multiply(rows: Array, matrix: Array, out: Array) -> Array:
    """out = rows (m, k) times matrix (k, k), in float32 or as half floats. k is a multiple of 16."""
    _multiply(plain(rows, np.float32), plain(matrix, np.float32), out, widest())
    return out


@kernel
def _multiply(rows: Array, matrix: Array, out: Array, wide: Lanes) -> None:
    k, last, step = len(matrix), len(rows) - 1, len(wide) * LANES
    for first in range(0, len(rows), GROUP):
        r1, r2, r3 = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        some = first, r1, r2, r3, min(first + 4, last), min(first + 5, last)
        for column in range(0, k - step + 1, step):
            _columns(rows, some, matrix, out, column, wide)
        for column in range(k - k % step, k, LANES):
            _columns(rows, some, matrix, out, column, (0,))


@inline
def _columns(rows: Array, some: Any, matrix: Array, out: Array, column: int, width: Lanes) -> None:
    k = len(matrix)
    for member in range(GROUP):
        prefetch(rows, (some[0] + 2 * GROUP + member) * k + column, width)
    s0, s1, s2, s3, s4, s5 = group_products(rows, some, matrix, column, k, k, width)
    store(out, some[0] * k + column, s0)
    store(out, some[1] * k + column, s1)
    store(out, some[2] * k + column, s2)
    store(out, some[3] * k + column, s3)
    store(out, some[4] * k + column, s4)
    store(out, some[5] * k + column, s5)

"""Exact EASE (Steck, 2019), from the inverse of the smaller of the two Gram matrices.

With Λ the ridge and P = (XᵀX + Λ)⁻¹, the weight from item i to item j is −P[i, j] / P[j, j].
With fewer users than items, P = Λ^−½ (I − YᵀK⁻¹Y) Λ^−½, where Y = XΛ^−½ and K = YYᵀ + I.
"""

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, kernel, uncounted
from daskrec.kernels.simd import aligned, lanes, load, splat, store

STRIP = 64  # rows of P that are made together
WIDTH = lanes(STRIP)
TILE = 256  # rows and columns that are mirrored together


def add_sparse_gram(rows: Csr, gram: Array) -> None:
    """Add rowsᵀ @ rows to the upper triangle of `gram`, which has a row for each of their columns."""
    _add_gram(gram, rows.transposed(len(gram)), rows)


def invert(gram: Array) -> Array:
    """The whole inverse of a positive definite matrix, of which the upper triangle is given, in the same memory."""
    from scipy.linalg import get_lapack_funcs

    factorise, invert_factor = get_lapack_funcs(("potrf", "potri"), (gram,))
    factor, failed = factorise(gram.T, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("The Gram matrix is not positive definite.")
    inverse = invert_factor(factor, lower=True, overwrite_c=True)[0].T
    for start in range(0, len(inverse), TILE):
        stop = start + TILE
        inverse[stop:, start:stop] = inverse[start:stop, stop:].T
        corner = inverse[start:stop, start:stop]
        corner[:] = np.triu(corner) + np.triu(corner, 1).T
    return inverse


def leverages(by_item: Csr, inverse: Array) -> Array:
    """The diagonal of YᵀK⁻¹Y, for Yᵀ `by_item` and K⁻¹ `inverse`."""
    found = np.empty(by_item.n_rows)
    _leverages(*by_item, inverse, found)
    return found


def projected_rows(by_item: Csr, inverse: Array, start: int, stop: int) -> Array:
    """At most STRIP rows of YᵀK⁻¹Y."""
    halfway = np.zeros((STRIP, len(inverse)), np.float32)
    _sum_rows(*by_item.span(start, stop), inverse, halfway)
    by_user = aligned(len(inverse), STRIP)
    by_user[:] = halfway.T
    columns = aligned(by_item.n_rows, STRIP)
    _sum_strips(*by_item, by_user, columns)
    return np.ascontiguousarray(columns.T[: stop - start])


@uncounted
def _add_gram(gram: Array, left: Csr, right: Csr) -> None:
    """gram += the upper triangle of left @ right. The columns of each row of `right` must ascend."""
    left_indptr, middles, weights = left
    indptr, indices, values = right
    for row in range(len(gram)):
        for t in range(left_indptr[row], left_indptr[row + 1]):
            for s in range(indptr[middles[t] + 1] - 1, indptr[middles[t]] - 1, -1):
                column = indices[np.uint64(s)]
                if column < row:
                    break
                gram[row, np.uint32(column)] += weights[t] * values[np.uint64(s)]


@uncounted
def _leverages(indptr: Array, users: Array, values: Array, inverse: Array, found: Array) -> None:
    for item in range(len(found)):
        total = 0.0
        for t in range(indptr[item], indptr[item + 1]):
            for s in range(indptr[item], indptr[item + 1]):
                total += np.float64(values[t]) * values[s] * inverse[users[t], np.uint32(users[s])]
        found[item] = total


@kernel
def _sum_rows(indptr: Array, users: Array, values: Array, inverse: Array, sums: Array) -> None:
    """sums (STRIP, users) += some rows of Yᵀ, times K⁻¹."""
    for row in range(len(indptr) - 1):
        for t in range(indptr[row], indptr[row + 1]):
            user = users[t]
            value = values[t]
            for column in range(inverse.shape[1]):
                sums[row, column] += value * inverse[user, column]


@uncounted
def _sum_strips(indptr: Array, users: Array, values: Array, strips: Array, sums: Array) -> None:
    """sums (items, STRIP) = Yᵀ @ strips (users, STRIP)."""
    for item in range(len(sums)):
        total = splat(np.float32(0), WIDTH)
        for t in range(indptr[item], indptr[item + 1]):
            total = total + load(strips, users[t] * STRIP, WIDTH) * values[t]
        store(sums, item * STRIP, total)

"""Rows of the product of two sparse matrices, one at a time, so that the product itself is never held."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, search
from daskrec.kernels.jit import Array, inline, kernel, plain
from daskrec.kernels.simd import ZERO, prefetch
from daskrec.kernels.top import key_score, make_key, push

SUM, SHRUNK, MEAN_BY_LEFT, MEAN_BY_RIGHT = range(4)
SMALLEST = np.float32(1e-15)  # the product of two such values is still above zero in float32
AHEAD = 6  # entries between asking for a row and reading it
ONE = np.float32(1)
CANCELLED = np.float32(-0.0)  # a sum of terms that is 0, which its bits tell from a cell without terms
NO_PRIOR = np.empty(0, np.float32)


class Form(NamedTuple):
    """What a cell makes of its terms l·r, with d the damping.

    SUM: Σ l·r, for values of either sign. SHRUNK: Σ l·r × n / (n + d), for n terms.
    MEAN_BY_LEFT: Σ l·r / (Σ l + d), where every l is positive. MEAN_BY_RIGHT: likewise, with r.
    """

    kind: int = SUM
    damping: float = 0.0


def offer_products(
    heaps: Array,
    left: Csr,
    right: Csr,
    form: Form,
    allowed: Array,
    excluded: Csr,
    first_column: int = 0,
    prior: tuple[Array, Array] | None = None,
) -> None:
    """Offer the positive cells of left @ right to each row's heap, as columns from `first_column` on.

    allowed: a flag for each column of `right`. excluded: for each row, columns as they are offered.
    prior: a score to add for each column, and the columns by falling prior. Every cell is then offered, even one
        without terms.
    """
    scores, order = prior or (NO_PRIOR, np.empty(0, np.int32))
    shared = plain(allowed, np.bool_), excluded.indptr, excluded.indices, first_column
    _offer(heaps, *left, *right, form.kind, np.float32(form.damping), *shared, scores, order)


def products_at(left: Csr, right: Csr, form: Form, wanted: Csr, n_columns: int) -> Array:
    """The cells of left @ right at the entries of `wanted`. A cell without terms is 0."""
    found = np.zeros(wanted.nnz, np.float32)
    _at(*left, *right, form.kind, np.float32(form.damping), wanted.indptr, wanted.indices, n_columns, found)
    return found


def product(left: Csr, right: Csr, n_columns: int, least: Array) -> Csr:
    """The cells of left @ right that reach each row's `least`, in no order."""
    terms = left.row_sums(right.indptr[left.indices + 1] - right.indptr[left.indices])
    size = int(np.minimum(terms, n_columns).sum()) + 1
    found = Csr(np.zeros_like(left.indptr), np.empty(size, np.int32), np.empty(size, np.float32))
    _multiply(*left, *right, n_columns, plain(least, np.float32), *found)
    return found.span(0, found.n_rows)


def rows_of(columns: Array, values: Array) -> Csr:
    """A table with the same number of places in each row, −1 for an empty one. Columns stay in their order."""
    indptr = np.arange(len(columns) + 1, dtype=np.int64) * columns.shape[1]
    return Csr(indptr, plain(columns, np.int32).ravel(), plain(values, np.float32).ravel()).where(columns.ravel() >= 0)


@inline
def gather(
    first: int, last: int, middles: Array, weights: Array, indptr: Array, indices: Array, values: Array, kind: int,
    sums: Array, masses: Array, touched: Array,
) -> int:  # fmt: skip
    """Add up the rows that middles[first:last] name. Returns how many columns, listed in `touched`, have terms."""
    count, end = np.uint64(0), len(middles) - 1
    each, by_left, by_right = ONE * (kind == SHRUNK), ONE * (kind == MEAN_BY_LEFT), ONE * (kind == MEAN_BY_RIGHT)
    for t in range(first, last):
        prefetch(indptr, np.intp(middles[min(t + 2 * AHEAD, end)]), (0,))
        later = indptr[np.uint32(middles[min(t + AHEAD, end)])]
        prefetch(indices, later, (0, 0, 0))
        prefetch(values, later, (0, 0, 0))
        middle, weight = np.uint32(middles[t]), weights[t]
        start, stop = np.uint64(indptr[middle]), np.uint64(indptr[middle + 1])
        if kind == SUM:
            for s in range(start, stop):
                column = np.uint32(indices[s])
                before = sums[column]
                touched[count] = column
                count += np.uint64(np.float32(before).view(np.int32) == 0)
                total = before + weight * values[s]
                sums[column] = total if total != 0 else CANCELLED
        else:
            mass = each + by_left * weight
            for s in range(start, stop):
                column = np.uint32(indices[s])
                before = masses[column]
                touched[count] = column
                count += np.uint64(np.float32(before).view(np.int32) == 0)
                masses[column] = before + (mass + by_right * values[s])
                sums[column] += weight * values[s]
    return np.int64(count)  # type: ignore[return-value]


@inline
def _cell(total: np.float32, mass: np.float32, kind: int, damping: np.float32) -> np.float32:
    return total * (mass if kind == SHRUNK else ONE) / (mass + damping)


@kernel
def _offer(
    heaps: Array, left_indptr: Array, middles: Array, weights: Array, indptr: Array, indices: Array, values: Array,
    kind: int, damping: np.float32, allowed: Array, skip_indptr: Array, skip: Array, first_column: int, prior: Array,
    order: Array,
) -> None:  # fmt: skip
    sums, masses = np.zeros(len(allowed), np.float32), np.zeros(len(allowed), np.float32)
    touched, floor = np.empty(len(allowed) + 1, np.uint32), np.float32(-3e38 if len(prior) else 1e-37)
    for row in range(len(heaps)):
        first, last = left_indptr[row], left_indptr[row + 1]
        count = gather(first, last, middles, weights, indptr, indices, values, kind, sums, masses, touched)
        first, last = skip_indptr[row], skip_indptr[row + 1]
        for column in order:
            key = make_key(prior[column], column + first_column)
            if key <= heaps[row, 0]:
                break
            if masses[column] == 0 and allowed[column] and search(skip, first, last, column + first_column) < 0:
                push(heaps, row, key)
        for t in range(first, last):
            if 0 <= skip[t] - first_column < len(sums) and (kind == SUM or masses[skip[t] - first_column] != 0):
                sums[skip[t] - first_column] = -np.inf
        bar = max(key_score(heaps[row, 0]), floor)
        for t in range(count):
            column = touched[t]
            score = sums[column]
            sums[column] = ZERO
            if kind != SUM:
                score = _cell(score, masses[column], kind, damping) + (prior[column] if len(prior) else ZERO)
                masses[column] = ZERO
            if score >= bar and allowed[column]:
                key = make_key(score, np.int64(column) + first_column)
                if key > heaps[row, 0]:
                    push(heaps, row, key)
                    bar = max(key_score(heaps[row, 0]), floor)
        for t in range(first, last):
            if 0 <= skip[t] - first_column < len(sums):
                sums[skip[t] - first_column] = ZERO


@kernel
def _at(
    left_indptr: Array, middles: Array, weights: Array, indptr: Array, indices: Array, values: Array, kind: int,
    damping: np.float32, wanted_indptr: Array, wanted: Array, n_columns: int, found: Array,
) -> None:  # fmt: skip
    sums, masses = np.zeros(n_columns, np.float32), np.zeros(n_columns, np.float32)
    touched = np.empty(n_columns + 1, np.uint32)
    for row in range(len(wanted_indptr) - 1):
        if wanted_indptr[row] == wanted_indptr[row + 1]:
            continue
        first, last = left_indptr[row], left_indptr[row + 1]
        count = gather(first, last, middles, weights, indptr, indices, values, kind, sums, masses, touched)
        for t in range(wanted_indptr[row], wanted_indptr[row + 1]):
            total, mass = sums[wanted[t]], masses[wanted[t]]
            found[t] = _cell(total, mass, kind, damping) if mass else total
        for t in range(count):
            sums[touched[t]] = masses[touched[t]] = ZERO


@kernel
def _multiply(
    left_indptr: Array, middles: Array, weights: Array, indptr: Array, indices: Array, values: Array, n_columns: int,
    least: Array, to_indptr: Array, to_indices: Array, to_values: Array,
) -> None:  # fmt: skip
    sums, touched, kept = np.zeros(n_columns, np.float32), np.empty(n_columns + 1, np.uint32), np.uint64(0)
    for row in range(len(to_indptr) - 1):
        first, last = left_indptr[row], left_indptr[row + 1]
        count = gather(first, last, middles, weights, indptr, indices, values, SUM, sums, sums, touched)
        for t in range(count):
            column = touched[t]
            to_indices[kept], to_values[kept] = column, sums[column]
            kept += np.uint64(sums[column] >= least[row])
            sums[column] = ZERO
        to_indptr[row + 1] = kept

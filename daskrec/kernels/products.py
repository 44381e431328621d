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


class _Eligible(NamedTuple):
    """The columns that may be listed, as `offer_products` takes them."""

    allowed: Array
    excluded_indptr: Array
    excluded: Array
    first_column: int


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
    eligible = _Eligible(plain(allowed, np.bool_), excluded.indptr, excluded.indices, first_column)
    _offer(heaps, left, right, form.kind, np.float32(form.damping), eligible, (scores, order))


def products_at(left: Csr, right: Csr, form: Form, wanted: Csr, n_columns: int) -> Array:
    """The cells of left @ right at the entries of `wanted`. A cell without terms is 0."""
    found = np.zeros(wanted.nnz, np.float32)
    _at(left, right, form.kind, np.float32(form.damping), wanted.indptr, wanted.indices, n_columns, found)
    return found


def rows_of(columns: Array, values: Array) -> Csr:
    """A table with the same number of places in each row, −1 for an empty one. Columns stay in their order."""
    indptr = np.arange(len(columns) + 1, dtype=np.int64) * columns.shape[1]
    return Csr(indptr, plain(columns, np.int32).ravel(), plain(values, np.float32).ravel()).where(columns.ravel() >= 0)


@inline
def accumulate_row(
    first: int, last: int, middles: Array, weights: Array, indptr: Array, indices: Array, values: Array, kind: int,
    sums: Array, masses: Array, touched: Array,
) -> int:  # fmt: skip
    """One row of a product: sums += Σₜ weights[t] × row middles[t] of (indptr, indices, values), for first ≤ t < last.

    sums, masses (columns,): zeros on entry. Unless `kind` is SUM, `masses` gets the n, Σ l or Σ r of `Form`.
    values: one for each entry, or a single one for all, which spares half of the reading.
    Returns how many columns have terms. They are listed in `touched` (columns + 1,).
    The arrays come one by one, because unpacking a tuple here would count references for every row.
    """
    count = np.uint64(0)
    end = len(middles) - 1
    own = np.uint64(-np.int64(len(values) > 1))  # a mask that takes an entry's place to its value's
    each = ONE * (kind == SHRUNK)
    by_left = ONE * (kind == MEAN_BY_LEFT)
    by_right = ONE * (kind == MEAN_BY_RIGHT)
    for t in range(first, last):
        prefetch(indptr, np.intp(middles[min(t + 2 * AHEAD, end)]), (0,))
        later = indptr[np.uint32(middles[min(t + AHEAD, end)])]
        prefetch(indices, later, (0, 0, 0))
        prefetch(values, later & np.int64(own), (0, 0, 0))
        middle = np.uint32(middles[t])
        weight = weights[t]
        start = np.uint64(indptr[middle])
        stop = np.uint64(indptr[middle + 1])
        if kind == SUM:
            for s in range(start, stop):
                column = np.uint32(indices[s])
                before = sums[column]
                touched[count] = column
                count += np.uint64(np.float32(before).view(np.int32) == 0)
                total = before + weight * values[s & own]
                sums[column] = total if total != 0 else CANCELLED
        else:
            mass = each + by_left * weight
            for s in range(start, stop):
                column = np.uint32(indices[s])
                before = masses[column]
                touched[count] = column
                count += np.uint64(np.float32(before).view(np.int32) == 0)
                masses[column] = before + (mass + by_right * values[s & own])
                sums[column] += weight * values[s & own]
    return np.int64(count)  # type: ignore[return-value]


@inline
def _cell(total: np.float32, mass: np.float32, kind: int, damping: np.float32) -> np.float32:
    return total * (mass if kind == SHRUNK else ONE) / (mass + damping)


@kernel
def _offer(
    heaps: Array, left: Csr, right: Csr, kind: int, damping: np.float32, eligible: _Eligible,
    priors: tuple[Array, Array],
) -> None:  # fmt: skip
    """See `offer_products`. A row's excluded columns get the sum −∞, so that the loop over its cells need not ask."""
    left_indptr, middles, weights = left
    indptr, indices, values = right
    allowed, skip_indptr, skip, first_column = eligible
    prior, order = priors
    sums = np.zeros(len(allowed), np.float32)
    masses = np.zeros(len(allowed), np.float32)
    touched = np.empty(len(allowed) + 1, np.uint32)
    floor = np.float32(-3e38 if len(prior) else 1e-37)
    for row in range(len(heaps)):
        first = left_indptr[row]
        last = left_indptr[row + 1]
        count = accumulate_row(first, last, middles, weights, indptr, indices, values, kind, sums, masses, touched)
        first = skip_indptr[row]
        last = skip_indptr[row + 1]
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
    left: Csr, right: Csr, kind: int, damping: np.float32, wanted_indptr: Array, wanted: Array, n_columns: int,
    found: Array,
) -> None:  # fmt: skip
    left_indptr, middles, weights = left
    indptr, indices, values = right
    sums = np.zeros(n_columns, np.float32)
    masses = np.zeros(n_columns, np.float32)
    touched = np.empty(n_columns + 1, np.uint32)
    for row in range(len(wanted_indptr) - 1):
        if wanted_indptr[row] == wanted_indptr[row + 1]:
            continue
        first = left_indptr[row]
        last = left_indptr[row + 1]
        count = accumulate_row(first, last, middles, weights, indptr, indices, values, kind, sums, masses, touched)
        for t in range(wanted_indptr[row], wanted_indptr[row + 1]):
            total = sums[wanted[t]]
            mass = masses[wanted[t]]
            found[t] = _cell(total, mass, kind, damping) if mass else total
        for t in range(count):
            sums[touched[t]] = masses[touched[t]] = ZERO

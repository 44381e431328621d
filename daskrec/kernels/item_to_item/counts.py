"""Rows of the items × items counts, which are made one at a time and cut down to their strongest cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.item_to_item.pruning import keep_largest, new_keys
from daskrec.kernels.jit import Array, inline, kernel, plain, uncounted
from daskrec.kernels.products import SHRUNK, SUM, accumulate_row
from daskrec.kernels.simd import ZERO, prefetch

NO_SUPPORT = np.empty(0, np.float32)


class ItemTotals(NamedTuple):
    """Sums over users, with a number for each item.

    amounts: of the item's values. diagonal: the item's count with itself. terms: how many terms its row adds up.
    entries: how many it has in the index by item.
    """

    amounts: Array
    diagonal: Array
    terms: Array
    entries: Array

    def combined(self, other: "ItemTotals") -> "ItemTotals":
        return ItemTotals(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Selection(NamedTuple):
    """Which cells of the counts G to keep. Each array has a value for every item.

    A cell's strength is G[i, j] × column_scales[j] × n / (n + shrinkage), where n is its support: the number of its
    terms. Row i keeps its most[i] strongest positive cells off the diagonal, each multiplied by row_scales[i].

    triangular: only columns that come before the row, in the order of their scales and then of their codes.
    raw: the column's scale only decides which cells are kept, and is taken out of their values again.
    """

    row_scales: Array
    column_scales: Array
    most: Array
    shrinkage: float = 0.0
    triangular: bool = False
    raw: bool = False


class _Criteria(NamedTuple):
    """Several selections as arrays: scales (items, selections), most (selections, rows), the others (selections,)."""

    scales: Array
    shrinkages: Array
    triangular: Array
    most: Array


class _Kept(NamedTuple):
    """The cells that several selections keep. ends (selections, rows + 1): an indptr for each, with its start given."""

    ends: Array
    columns: Array
    strengths: Array


class Product(NamedTuple):
    """Some rows of the counts, as `left @ right`.

    right: it may have a single value for all its entries.
    support: where `right` holds partial sums, the number of terms in each. It is empty if that is not needed.
    """

    left: Csr
    right: Csr
    support: Array = NO_SUPPORT

    @classmethod
    def total(cls, parts: Sequence["Product"]) -> "Product":
        """The sum of products that `added_up` has returned."""
        n_rows = parts[0].left.n_rows
        rows = np.arange(len(parts) * n_rows, dtype=np.int32).reshape(len(parts), n_rows).T.ravel()
        left = Csr(offsets(np.full(n_rows, len(parts))), rows, np.ones(len(rows), np.float32))
        return cls(left, Csr.stack([part.right for part in parts]), np.concatenate([part.support for part in parts]))

    def added_up(self, n_items: int, with_support: bool) -> "Product":
        """The same rows with one entry for each cell, so that they no longer refer to any user."""
        size = int(np.minimum(self._terms(), n_items).sum())
        cells = Csr(np.zeros_like(self.left.indptr), np.empty(size, np.int32), np.empty(size, np.float32))
        support = np.empty(size if with_support else 0, np.float32)
        _add_up(self, with_support, n_items, cells, support)
        cells = cells.span(0, cells.n_rows)
        return Product(Csr.one_each(np.arange(cells.n_rows)), cells, support[: cells.nnz])

    def strongest(self, first_item: int, selections: Sequence[Selection]) -> list[Csr]:
        """What each selection keeps of these rows, which belong to the items from `first_item` on."""
        n_rows = self.left.n_rows
        items = slice(first_item, first_item + n_rows)
        most = np.array([selection.most[items] for selection in selections], np.int64)
        starts = offsets(np.minimum(most, self._terms()).sum(axis=1).astype(np.int64))
        ends = np.repeat(starts[:-1, None], n_rows + 1, axis=1)
        columns = np.empty(starts[-1], np.int32)
        strengths = np.empty(starts[-1], np.float32)
        criteria = _Criteria(
            scales=np.stack([selection.column_scales for selection in selections], axis=1, dtype=np.float32),
            shrinkages=np.array([selection.shrinkage for selection in selections], np.float32),
            triangular=np.array([selection.triangular for selection in selections]),
            most=most,
        )
        keys = new_keys(int(most.max(initial=0)))
        _strongest(self, needs_support(selections), first_item, criteria, keys, _Kept(ends, columns, strengths))
        return [
            _finished(selection, first_item, indptr, columns, strengths)
            for selection, indptr in zip(selections, ends, strict=True)
        ]

    def _terms(self) -> Array:
        return row_terms(self.left, self.right.indptr)


def _finished(selection: Selection, first_item: int, indptr: Array, columns: Array, strengths: Array) -> Csr:
    """One selection's part of the kernel's output. It is copied if a view would keep much else alive."""
    kept = slice(indptr[0], indptr[-1])
    table = Csr(indptr - indptr[0], columns[kept], strengths[kept])
    scales = plain(selection.row_scales[first_item:], np.float32), plain(selection.column_scales, np.float32)
    _scale(*table, *scales, selection.raw)
    if table.nnz > 0.8 * len(columns):
        return table
    return Csr(table.indptr, table.indices.copy(), table.values.copy())


def needs_support(selections: Sequence[Selection]) -> bool:
    return any(selection.shrinkage for selection in selections)


def row_terms(left: Csr, right_indptr: Array) -> Array:
    """How many terms each row of `left @ right` adds up."""
    terms = np.zeros(left.n_rows, np.int64)
    _row_terms(left.indptr, left.indices, plain(right_indptr, np.int64), terms)
    return terms


@kernel
def _row_terms(indptr: Array, middles: Array, right_indptr: Array, terms: Array) -> None:
    for row in range(len(terms)):
        for t in range(indptr[row], indptr[row + 1]):
            middle = np.uint32(middles[t])
            terms[row] += right_indptr[middle + 1] - right_indptr[middle]


@uncounted
def _scale(indptr: Array, indices: Array, values: Array, row_scales: Array, column_scales: Array, raw: bool) -> None:
    for row in range(len(indptr) - 1):
        scale = row_scales[row]
        for t in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            values[t] *= scale / column_scales[np.uint32(indices[t])] if raw else scale


@inline
def _add_row(
    first: int, last: int, middles: Array, weights: Array, indptr: Array, indices: Array, values: Array,
    support: Array, with_support: bool, sums: Array, supports: Array, touched: Array,
) -> int:  # fmt: skip
    """Add up one row in `sums` and `supports`, and return how many columns are listed in `touched`."""
    kind = SHRUNK if with_support and not len(support) else SUM
    count = 0
    for channel in range(2 if len(support) else 1):
        source, target = (support, supports) if channel else (values, sums)
        count = accumulate_row(first, last, middles, weights, indptr, indices, source, kind, target, supports, touched)
    return count


@kernel
def _add_up(product: Product, with_support: bool, n_items: int, out: Csr, to_support: Array) -> None:
    """out = left @ right, with its columns in no order. `to_support` gets the number of terms of each entry."""
    left_indptr, middles, weights = product.left
    indptr, indices, values = product.right
    support = product.support
    to_indptr, to_indices, to_values = out
    sums = np.zeros(n_items, np.float32)
    supports = np.zeros(n_items, np.float32)
    touched = np.empty(n_items + 1, np.uint32)
    for row in range(len(to_indptr) - 1):
        first = left_indptr[row]
        last = left_indptr[row + 1]
        end = to_indptr[row]
        count = _add_row(
            first, last, middles, weights, indptr, indices, values, support, with_support, sums, supports, touched
        )
        for t in range(count):
            column = touched[t]
            to_indices[np.uint64(end + t)] = column
            to_values[np.uint64(end + t)] = sums[column]
            sums[column] = ZERO
            if with_support:
                to_support[np.uint64(end + t)] = supports[column]
                supports[column] = ZERO
        to_indptr[row + 1] = end + count


@kernel
def _strongest(
    product: Product, with_support: bool, first_item: int, criteria: _Criteria, keys: Array, kept: _Kept
) -> None:
    """Add up each row of left @ right once, and append its strongest cells to `kept` for every `Selection`."""
    left_indptr, middles, weights = product.left
    indptr, indices, values = product.right
    support = product.support
    scales, shrinkages, triangular, most = criteria
    ends, to_columns, to_strengths = kept
    n_items = len(scales)
    sums = np.zeros(n_items, np.float32)
    supports = np.zeros(n_items, np.float32)
    touched = np.empty(n_items + 1, np.uint32)
    cells = np.empty(n_items, np.float32)
    cell_supports = np.empty(n_items, np.float32)
    strengths = np.empty(n_items, np.float32)
    columns = touched.view(np.int32)
    for row in range(len(left_indptr) - 1):
        first = left_indptr[row]
        last = left_indptr[row + 1]
        item = first_item + row
        count = _add_row(
            first, last, middles, weights, indptr, indices, values, support, with_support, sums, supports, touched
        )
        sums[item] = ZERO
        for t in range(count):
            column = touched[t]
            prefetch(scales, np.intp(column) * len(most), (0,))
            cells[t] = max(sums[column], ZERO)
            sums[column] = ZERO
        for t in range(count if with_support else 0):
            cell_supports[t] = supports[touched[t]]
            supports[touched[t]] = ZERO
        for s in range(len(most)):
            if not most[s, row]:
                ends[s, row + 1] = ends[s, row]
                continue
            for t in range(count):
                strengths[t] = scales[touched[t], s]
            own_scale = scales[item, s] if triangular[s] else np.float32(np.inf)
            for t in range(count):
                scale = strengths[t]
                before = (scale < own_scale) | ((scale == own_scale) & (columns[t] < item))
                strengths[t] = cells[t] * scale * np.float32(before)
            shrinkage = shrinkages[s]
            for t in range(count if shrinkage else 0):
                strengths[t] *= cell_supports[t] / (cell_supports[t] + shrinkage)
            ends[s, row + 1] = keep_largest(
                columns, strengths, np.int64(0), count, most[s, row], keys, to_columns, to_strengths, ends[s, row]
            )

"""Compressed sparse rows, and the counting sort that builds them."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from daskrec.kernels.jit import Array, kernel, plain
from daskrec.kernels.simd import prefetch

AHEAD = 16  # entries between asking for the place that one is moved to, and moving it
TILE = 1024  # rows that are bisected together


class Csr(NamedTuple):
    """indptr (rows + 1,) int64 from 0; indices (nnz,) int32, ascending in a row; values (nnz,) float32."""

    indptr: Array
    indices: Array
    values: Array

    @classmethod
    def empty(cls, rows: int) -> "Csr":
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))

    @classmethod
    def one_each(cls, columns: Array) -> "Csr":
        """A row for each of these columns, with a 1 in it."""
        rows = len(columns)
        return cls(np.arange(rows + 1, dtype=np.int64), columns.astype(np.int32), np.ones(rows, np.float32))

    @classmethod
    def from_entries(cls, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> "Csr":
        """Entries in any order. Repeats stay, in their order."""
        rows = plain(rows, np.int32)
        columns = plain(columns, np.int32)
        values = plain(values, np.float32)
        by_column = np.zeros(shape[1] + 2, np.int64)
        by_row = np.zeros(shape[0] + 2, np.int64)
        indices = np.empty(len(rows), np.int32)
        moved = np.empty(len(rows), np.float32)
        _sort(rows, columns, values, by_column, by_row, np.empty((len(rows), 2), np.int32), indices, moved)
        return cls(by_row[:-1], indices, moved)

    @classmethod
    def stack(cls, blocks: Sequence["Csr"]) -> "Csr":
        """One block below the other."""
        indptrs, indices, values = zip(*blocks, strict=True)
        counts = np.concatenate([np.diff(indptr) for indptr in indptrs])
        return cls(offsets(counts), np.concatenate(indices), np.concatenate(values))

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def nnz(self) -> int:
        return len(self.indices)

    def counts(self) -> Array:
        return self.indptr[1:] - self.indptr[:-1]

    def entry_rows(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_rows, dtype=np.int32), self.counts())

    def row_sums(self, values: Array) -> Array:
        """Add up one number per entry, in float64."""
        return np.bincount(self.entry_rows(), values, self.n_rows)

    def span(self, start: int, stop: int) -> "Csr":
        """Rows start..stop, as a view."""
        first, last = self.indptr[start], self.indptr[stop]
        return Csr(self.indptr[start : stop + 1] - first, self.indices[first:last], self.values[first:last])

    def entries_of(self, rows: Array) -> tuple[Array, Array]:
        """The indptr of a block of these rows, and where its entries are in this one."""
        first = self.indptr[rows]
        counts = self.indptr[rows + 1] - first
        indptr = offsets(counts)
        return indptr, np.arange(indptr[-1]) + np.repeat(first - indptr[:-1], counts)

    def rows(self, rows: Array) -> "Csr":
        indptr, entries = self.entries_of(rows)
        return Csr(indptr, self.indices[entries], self.values[entries])

    def where(self, keep: Array) -> "Csr":
        """The entries where `keep` is true."""
        if keep.all():
            return self
        entries = np.flatnonzero(keep)
        return Csr(np.searchsorted(entries, self.indptr), self.indices[entries], self.values[entries])

    def with_values(self, values: Array) -> "Csr":
        return Csr(self.indptr, self.indices, plain(values, np.float32))

    def transposed(self, n_columns: int, first_row: int = 0) -> "Csr":
        """Columns as rows. Row r becomes column first_row + r."""
        starts = np.zeros(n_columns + 2, np.int64)
        rows = np.empty(self.nnz, np.int32)
        moved = np.empty(self.nnz, np.float32)
        _scatter(*self, int(first_row), starts, rows, moved)
        return Csr(starts[:-1], rows, moved)

    def find(self, rows: Array, columns: Array) -> Array:
        """Where each (row, column) is among the entries, or −1."""
        return _find(self.indptr, self.indices, plain(rows, np.int32), plain(columns, np.int32))


def offsets(counts: Array) -> Array:
    """The `indptr`, (m + 1,), of m rows with these numbers of entries."""
    result = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=result[1:])
    return result


def union(blocks: Sequence[Csr], n_columns: int) -> Csr:
    """All the entries of blocks with the same rows. Repeats stay."""
    filled = [block for block in blocks if block.nnz]
    if len(filled) < 2:
        return filled[0] if filled else blocks[0]
    entries = [(block.entry_rows(), block.indices, block.values) for block in filled]
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    return Csr.from_entries(rows, columns, values, (blocks[0].n_rows, n_columns))


def side_by_side(blocks: Sequence[Csr]) -> Csr:
    """Join blocks with the same rows and ascending ranges of columns."""
    if len(blocks) == 1:
        return blocks[0]
    indptr = reduce(np.add, (block.indptr for block in blocks))
    joined = Csr(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32))
    cursor = indptr[:-1].copy()
    for block in blocks:
        _append(*block, cursor, joined.indices, joined.values)
    return joined


def balanced(costs: Array, parts: int) -> Array:
    """Bounds of at most `parts` non-empty ranges of about equal cost."""
    spent = np.cumsum(costs, dtype=np.float64)
    cuts = np.searchsorted(spent - np.asarray(costs) / 2, spent[-1] * np.arange(1, parts) / parts)
    return np.unique(np.concatenate(([0], cuts, [len(costs)])))


def ascending(keys: Array) -> Array:
    """The order of distinct integers. Where each has room for its place too, sorting is several times faster."""
    bits = len(keys).bit_length()
    if not len(keys) or (int(keys.max()) - int(keys.min())) >> (63 - bits):
        return np.argsort(keys)
    return np.sort((keys - keys.min()).astype(np.int64) << bits | np.arange(len(keys))) & ((1 << bits) - 1)


def tally(keys: Array, n_keys: int) -> Array:
    """How often each int32 key below n_keys comes. NumPy's bincount would first widen them."""
    starts = np.zeros(n_keys + 2, np.int64)
    _count(plain(keys, np.int32), starts)
    return np.diff(starts[1:]).astype(np.int32)


def take(values: Array, order: Array) -> Array:
    """values[order] for int32 positions, which NumPy would first widen. 4-byte types share one compiled kernel."""
    bits = values.view(np.int32 if values.itemsize == 4 else np.int64)
    taken = np.empty(len(order), bits.dtype)
    _take(plain(bits, bits.dtype), plain(order, np.int32), taken)
    return taken.view(values.dtype)


def group(keys: Array, n_keys: int) -> tuple[Array, Array]:
    """Counting sort of int32 keys below n_keys: where each key's run starts, and the stable order."""
    starts = np.zeros(n_keys + 2, np.int64)
    order = np.empty(len(keys), np.int32)
    _group(keys, starts, order)
    return starts[:-1], order


@kernel
def _take(values: Array, order: Array, taken: Array) -> None:
    for t in range(len(order)):
        taken[t] = values[np.uint32(order[t])]


@kernel
def _count(keys: Array, starts: Array) -> None:
    """Leave in starts[key + 1] where the run of `key` begins; filling the runs moves that to starts[key]."""
    for key in keys:
        starts[np.uint32(key) + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]


@kernel
def _group(keys: Array, starts: Array, order: Array) -> None:
    _count(keys, starts)
    for t in range(len(keys)):
        slot = np.uint32(keys[t]) + 1
        order[np.uint64(starts[slot])] = t
        starts[slot] += 1


@kernel
def _sort(
    rows: Array,
    columns: Array,
    values: Array,
    by_column: Array,
    by_row: Array,
    between: Array,
    indices: Array,
    moved: Array,
) -> None:
    """Two counting sorts. `between` them an entry's row and value share a cache line."""
    bits = values.view(np.int32)
    moved_bits = moved.view(np.int32)
    _count(columns, by_column)
    _count(rows, by_row)
    end = len(rows) - 1
    for t in range(len(rows)):
        prefetch(by_column, np.intp(columns[min(t + 2 * AHEAD, end)]) + 1, (0,))
        prefetch(between, 2 * by_column[np.uint32(columns[min(t + AHEAD, end)]) + 1], (0,))
        slot = np.uint32(columns[t]) + 1
        place = np.uint64(by_column[slot])
        between[place, 0] = rows[t]
        between[place, 1] = bits[t]
        by_column[slot] += 1
    for column in range(len(by_column) - 2):
        for t in range(by_column[column], by_column[column + 1]):
            prefetch(by_row, np.intp(between[min(t + 2 * AHEAD, end), 0]) + 1, (0,))
            later = by_row[np.uint32(between[min(t + AHEAD, end), 0]) + 1]
            prefetch(indices, later, (0,))
            prefetch(moved_bits, later, (0,))
            slot = np.uint32(between[t, 0]) + 1
            place = np.uint64(by_row[slot])
            indices[place] = column
            moved_bits[place] = between[t, 1]
            by_row[slot] += 1


@kernel
def _scatter(
    indptr: Array, indices: Array, values: Array, first_row: int, starts: Array, rows: Array, moved: Array
) -> None:
    _count(indices, starts)
    end = len(indices) - 1
    for row in range(len(indptr) - 1):
        for t in range(indptr[row], indptr[row + 1]):
            prefetch(starts, np.intp(indices[min(t + 2 * AHEAD, end)]) + 1, (0,))
            later = starts[np.uint32(indices[min(t + AHEAD, end)]) + 1]
            prefetch(rows, later, (0,))
            prefetch(moved, later, (0,))
            slot = np.uint32(indices[t]) + 1
            place = np.uint64(starts[slot])
            rows[place] = first_row + row
            moved[place] = values[t]
            starts[slot] += 1


@kernel
def _append(indptr: Array, indices: Array, values: Array, cursor: Array, to_indices: Array, to_values: Array) -> None:
    for row in range(len(cursor)):
        shift = cursor[row] - indptr[row]
        for t in range(indptr[row], indptr[row + 1]):
            to_indices[t + shift] = indices[t]
            to_values[t + shift] = values[t]
        cursor[row] = shift + indptr[row + 1]


@kernel
def search(indices: Array, first: int, last: int, column: int) -> int:
    """Where `column` is in the ascending indices[first:last], or −1."""
    size = last - first
    if size == 0:
        return -1
    while size > 1:
        half = size >> 1
        first += half if indices[np.uint64(first + half)] <= column else 0
        size -= half
    return first if indices[np.uint64(first)] == column else -1


@kernel
def _find(indptr: Array, indices: Array, rows: Array, columns: Array) -> Array:
    found = np.empty(len(rows), np.int64)
    for t in range(len(rows)):
        found[t] = search(indices, indptr[rows[t]], indptr[rows[t] + 1], columns[t])
    return found


@kernel
def locate(bounds: Array, rows: Array) -> Array:
    """The range, between ascending `bounds`, that each row falls in.

    Each step of the bisection is taken for a whole tile. Row by row it compiles to branches, which are mispredicted.
    """
    found = np.zeros(len(rows), np.int32)
    for start in range(0, len(rows), TILE):
        size = len(bounds) - 1
        while size > 1:
            half = size >> 1
            for t in range(np.uint64(start), np.uint64(min(start + TILE, len(rows)))):
                found[t] += half * (bounds[np.uint32(found[t] + half)] <= rows[t])
            size -= half
    return found

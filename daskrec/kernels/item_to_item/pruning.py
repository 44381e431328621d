"""Keep the entries of a row that are largest in magnitude, in time linear in the row.

A heap, as in `kernels.top`, is slower for the hundreds of entries that a row of weights keeps.
"""

import numpy as np

from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.jit import Array, inline, kernel, uncounted
from daskrec.kernels.simd import ZERO, above, lanes, load, lowest_bit

MAGNITUDE = 0x7FFFFFFF  # the bits of a float32 without its sign, and also the largest column
RUN = 32  # entries that are compared with the bar at once
RUN_LANES = lanes(RUN)
SLACK = 2 * RUN  # further room for keys, so that a short list is not cut back too often


def pruned(rows: Csr, most: int) -> Csr:
    """At most `most` entries of each row, in no order. Zeros are dropped, and ties go to the lower column."""
    size = int(np.minimum(rows.counts(), most).sum())
    kept = Csr(np.zeros_like(rows.indptr), np.empty(size, np.int32), np.empty(size, np.float32))
    _prune(rows.with_values(rows.values), most, new_keys(most), kept)
    return kept.span(0, kept.n_rows)


def pruned_dense(rows: Array, most: int) -> Csr:
    """The same for the rows of a dense float32 array."""
    count, width = rows.shape
    columns = np.tile(np.arange(width, dtype=np.int32), count)
    return pruned(Csr(offsets(np.full(count, width)), columns, rows.ravel()), most)


def new_keys(most: int) -> Array:
    """The working space of `keep_largest`."""
    return np.empty(2 * most + SLACK, np.int64)


@kernel
def _prune(rows: Csr, most: int, keys: Array, out: Csr) -> None:
    indptr, indices, values = rows
    to_indptr, to_indices, to_values = out
    for row in range(len(indptr) - 1):
        to_indptr[row + 1] = keep_largest(
            indices, values, indptr[row], indptr[row + 1], most, keys, to_indices, to_values, to_indptr[row]
        )


@uncounted
def keep_largest(
    columns: Array, values: Array, first: int, last: int, most: int, keys: Array,
    to_columns: Array, to_values: Array, end: int,
) -> int:  # fmt: skip
    """Append the `most` largest of the entries from `first` up to `last` at `end`, and return the new end.

    The entries are read from `columns` and `values`, and go to `to_columns` and `to_values`. keys: from `new_keys`.
    A key holds an entry's magnitude, its column counted downwards, and its sign. Keys are collected if they pass a
    bar, which rises each time that the collection is cut back to `most`.
    """
    size = np.uint64(0)
    bar = np.int64(0xFFFFFFFF)  # the best key of a zero
    for start in range(first, last, RUN):
        if start + RUN <= last:
            run = load(values, start, RUN_LANES)
            least = np.int32(bar >> 32 if bar >> 32 else 1).view(np.float32)  # the bar's magnitude, but above zero
            passing = above(run, least) | above(ZERO - run, least)
        else:
            passing = (1 << (last - start)) - 1
        while passing:
            t = np.uint64(start + lowest_bit(passing))
            passing &= passing - 1
            bits = np.int64(np.float32(values[t]).view(np.int32))
            key = (bits & MAGNITUDE) << 32 | (MAGNITUDE - np.int64(columns[t])) << 1 | (bits >> 31 & 1)
            keys[size] = key
            size += np.uint64(key > bar)
        if np.int64(size) > (most if start + RUN >= last else most + (most + SLACK) // 2):
            bar = _select(keys, np.int64(size), most)
            size = np.uint64(most)
    for place in range(np.int64(size)):
        key = keys[place]
        to_columns[end + place] = MAGNITUDE - (key >> 1 & MAGNITUDE)
        to_values[end + place] = np.int32(key >> 32 | (key & 1) << 31).view(np.float32)
    return end + np.int64(size)  # type: ignore[return-value]


@inline
def _select(keys: Array, size: int, most: int) -> int:
    """Quickselect: move the `most` largest of `size` distinct keys to the front, and return the least of them."""
    low = 0
    high = size - 1
    draw = size
    while low < high:
        draw = (draw * 1103515245 + 12345) & MAGNITUDE
        chosen = low + (draw * (high - low + 1) >> 31)
        pivot = keys[chosen]
        keys[chosen] = keys[high]
        border = np.uint64(low)
        for t in range(np.uint64(low), np.uint64(high)):
            key = keys[t]
            keys[t] = keys[border]
            keys[border] = key
            border += np.uint64(key > pivot)
        keys[high] = keys[border]
        keys[border] = pivot
        place = int(np.int64(border))
        low = place + 1 if place <= most - 1 else low
        high = place - 1 if place >= most - 1 else high
    return keys[most - 1]

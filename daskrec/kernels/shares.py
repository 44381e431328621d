"""Sums over the entries of a matrix, taken one block of the fixed side at a time."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, kernel, plain
from daskrec.kernels.simd import AHEAD, LANES, ZERO, Lanes, dot, lanes, load, prefetch, store

ROWS_AHEAD = 6  # between the prefetch of a row's sum and its use


class Share(NamedTuple):
    """The entries that name one block of the fixed side, by the rows that are being solved.

    rows: the ascending int32 numbers of the rows that have such entries. entries: a row for each of them, with
    columns that count from the start of the block.
    """

    rows: Array
    entries: Csr

    @classmethod
    def of(cls, block: Csr) -> "Share":
        rows = np.flatnonzero(block.counts()).astype(np.int32)
        return cls(rows, block._replace(indptr=np.append(block.indptr[rows], block.nnz)))

    @classmethod
    def of_columns(cls, block: Csr, start: int, stop: int) -> "Share":
        some = block.where((block.indices >= start) & (block.indices < stop))
        return cls.of(some._replace(indices=some.indices - np.int32(start)))

    def span(self, start: int, stop: int) -> "Share":
        """The part for the rows from `start` up to `stop`, numbered from there."""
        first, last = np.searchsorted(self.rows, np.array([start, stop], np.int32))
        return Share(self.rows[first:last] - np.int32(start), self.entries.span(first, last))


class Coefficients(NamedTuple):
    """An entry with the value b and the score s counts `target` · b − (`slope` · b + `shift`) · s times."""

    target: np.float32
    slope: np.float32
    shift: np.float32


def add_share(share: Share, table: Array, probes: Array, coefficients: Coefficients, sums: Array) -> float:
    """For each entry (i, j, b), add c · table[j] to sums[i], where c follows from b and s = table[j] · probes[i].

    table (n, k), in float32 or half floats. sums (m, k). probes (m, k), or (0, k) for c = b.
    Returns the squared error's part that depends on the scores, Σ −s · (b + c).
    """
    return _add_share(*_plain(share, table, probes), coefficients, sums, lanes(table.shape[1]))


def add_curvatures(share: Share, table: Array, probes: Array, coefficients: Coefficients, sums: Array) -> None:
    """For each entry (i, j, b), add (slope · b + shift) · (table[j] · probes[i])² to sums[i]. sums is (m,)."""
    _add_curvatures(*_plain(share, table, probes), coefficients, sums, lanes(table.shape[1]))


def _plain(share: Share, table: Array, probes: Array) -> tuple[Array, Csr, Array, Array]:
    entries = Csr(*map(plain, share.entries, (np.int64, np.int32, np.float32)))
    return plain(share.rows, np.int32), entries, plain(table, table.dtype), plain(probes, np.float32)


@kernel
def _add_share(
    rows: Array, entries: Csr, table: Array, probes: Array, coefficients: Coefficients, sums: Array, width: Lanes
) -> float:
    indptr, indices, values = entries
    target, slope, shift = coefficients
    k = len(width) * LANES
    end = len(indices) - 1
    loss = 0.0
    for row in range(len(rows)):
        at = np.intp(rows[row]) * k
        later = np.intp(rows[min(row + ROWS_AHEAD, len(rows) - 1)]) * k
        prefetch(sums, later, width)
        total = load(sums, at, width)
        if len(probes):
            prefetch(probes, later, width)
            probe = load(probes, at, width)
            for t in range(indptr[row], indptr[row + 1]):
                prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
                y = load(table, np.intp(indices[np.uint64(t)]) * k, width)
                b = values[np.uint64(t)]
                score = dot(y, probe)
                coefficient = target * b - (slope * b + shift) * score
                total = total + y * coefficient
                loss -= score * (b + coefficient)
        else:
            for t in range(indptr[row], indptr[row + 1]):
                prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
                total = total + load(table, np.intp(indices[np.uint64(t)]) * k, width) * values[np.uint64(t)]
        store(sums, at, total)
    return loss


@kernel
def _add_curvatures(
    rows: Array, entries: Csr, table: Array, probes: Array, coefficients: Coefficients, sums: Array, width: Lanes
) -> None:
    indptr, indices, values = entries
    k = len(width) * LANES
    end = len(indices) - 1
    for row in range(len(rows)):
        prefetch(probes, np.intp(rows[min(row + ROWS_AHEAD, len(rows) - 1)]) * k, width)
        probe = load(probes, np.intp(rows[row]) * k, width)
        total = ZERO
        for t in range(indptr[row], indptr[row + 1]):
            prefetch(table, np.intp(indices[np.uint64(min(t + AHEAD, end))]) * k, width)
            score = dot(load(table, np.intp(indices[np.uint64(t)]) * k, width), probe)
            total += (coefficients.slope * values[np.uint64(t)] + coefficients.shift) * score * score
        sums[rows[row]] += total

"""A sparse matrix in which most rows may be empty, and take no room."""

from dataclasses import dataclass

import numpy as np

from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.jit import Array


@dataclass(frozen=True)
class SparseRows:
    """`stored` has a row for each of the ascending `codes`. Every other row is empty.

    Searches use the type of `codes`, which NumPy would otherwise convert whole for each of them.
    """

    codes: Array
    stored: Csr

    @classmethod
    def empty(cls) -> "SparseRows":
        return cls(np.empty(0, np.int32), Csr.empty(0))

    @classmethod
    def of(cls, codes: Array, rows: Csr) -> "SparseRows":
        """From a row for each of these distinct codes, in any order."""
        filled = np.flatnonzero(rows.counts())
        order = filled[np.argsort(codes[filled])]
        return cls(codes[order].astype(np.int32), rows.rows(order))

    @property
    def nnz(self) -> int:
        return self.stored.nnz

    def between(self, start: int, stop: int) -> "SparseRows":
        """Keep only the rows from `start` up to `stop`. Their codes stay as they are."""
        first, last = np.searchsorted(self.codes, np.array([start, stop], self.codes.dtype)).tolist()
        return SparseRows(self.codes[first:last], self.stored.span(first, last))

    def span(self, start: int, stop: int) -> Csr:
        """A range of rows, the empty ones included."""
        some = self.between(start, stop)
        counts = np.zeros(stop - start, np.int64)
        counts[some.codes - start] = some.stored.counts()
        return Csr(offsets(counts), some.stored.indices, some.stored.values)

    def rows(self, codes: Array) -> Csr:
        """Any rows, in the order given."""
        if not len(self.codes):
            return Csr.empty(len(codes))
        places = np.minimum(np.searchsorted(self.codes, codes.astype(self.codes.dtype)), len(self.codes) - 1)
        found = self.codes[places] == codes
        some = self.stored.rows(places[found])
        counts = np.zeros(len(codes), np.int64)
        counts[found] = some.counts()
        return Csr(offsets(counts), some.indices, some.values)

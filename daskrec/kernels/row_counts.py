"""How a matrix's pairs are spread over its rows, in a summary whose size does not grow with the matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskrec.kernels.csr import balanced, offsets
from daskrec.kernels.jit import Array

CELLS = 1 << 14  # up to this many rows, each has its own count


@dataclass(frozen=True, eq=False)
class RowCounts:
    """The number of pairs in each cell, which is one of at most CELLS equal ranges of rows.

    The cells follow from the number of rows alone, so the summaries of blocks can be added up.

    largest: the most pairs in one row. active: the rows that have any.
    """

    rows: int
    cells: Array
    largest: int
    active: int

    @classmethod
    def of(cls, counts: Array, first_row: int = 0, rows: int | None = None) -> "RowCounts":
        """From the counts of a table's rows, or of the block of them that starts at `first_row`."""
        rows = len(counts) if rows is None else rows
        marks = _marks(rows)
        cells = np.diff(offsets(counts)[np.clip(marks - first_row, 0, len(counts))])
        return cls(rows, cells, int(counts.max(initial=0)), int(np.count_nonzero(counts)))

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.rows, self.cells + other.cells, max(self.largest, other.largest), self.active + other.active
        )

    @property
    def pairs(self) -> int:
        return int(self.cells.sum())

    def cost(self, divisions: Sequence[int] | Array, per_pair: float = 1, per_row: float = 0) -> Array:
        """The cost of each range of rows. Within a cell, the pairs are taken to be spread evenly."""
        return np.diff(np.interp(divisions, _marks(self.rows), self._spent(per_pair, per_row)))

    def balanced(self, parts: int, per_row: float = 0) -> Array:
        """The divisions of at most `parts` ranges of about equal cost, where a pair costs 1."""
        marks = _marks(self.rows)
        return marks[balanced(self.cells + per_row * np.diff(marks), parts)]

    def rechunk(self, divisions: Array, limit: float, per_pair: float = 0, per_row: float = 0) -> Array:
        """These divisions and more, so that no range costs much over `limit`."""
        marks = _marks(self.rows)
        spent = self._spent(per_pair, per_row)
        cuts = [divisions]
        spent_before = np.interp(divisions, marks, spent)
        for (start, stop), (low, high) in zip(pairwise(divisions), pairwise(spent_before), strict=True):
            targets = np.linspace(low, high, int((high - low) // limit) + 2)[1:-1]
            cuts.append(np.clip(np.ceil(np.interp(targets, spent, marks)), start, stop).astype(np.int64))
        return np.unique(np.concatenate(cuts))

    def _spent(self, per_pair: float, per_row: float) -> Array:
        """The cost of all rows before each mark."""
        return per_pair * offsets(self.cells).astype(np.float64) + per_row * _marks(self.rows)


def _marks(rows: int) -> Array:
    """The first row of each cell, and then the number of rows."""
    return np.append(np.arange(0, rows, max(-(-rows // CELLS), 1)), rows)

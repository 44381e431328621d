"""Copy chosen rows out of a sparse table whose blocks are opened one at a time."""

from collections.abc import Sequence

import numpy as np

from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.jit import Array, plain, uncounted


def copy_rows(blocks: Sequence[Csr], divisions: Array, rows: Array, lengths: Array) -> Csr:
    """The ascending `rows`, which have these lengths. A block that holds none of them is not opened."""
    indptr = offsets(lengths)
    copied = Csr(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32))
    ends = np.searchsorted(rows, divisions)
    for number in np.flatnonzero(np.diff(ends)).tolist():
        first, last = ends[number], ends[number + 1]
        within = plain(rows[first:last] - divisions[number], np.int64)
        _copy(*blocks[number], within, indptr[first:last], copied.indices, copied.values)
    return copied


@uncounted
def _copy(
    indptr: Array, indices: Array, values: Array, rows: Array, starts: Array, to_indices: Array, to_values: Array
) -> None:
    for place in range(len(rows)):
        source = np.uint64(indptr[rows[place]])
        target = np.uint64(starts[place])
        for t in range(np.uint64(indptr[rows[place] + 1]) - source):
            to_indices[target + t] = indices[source + t]
            to_values[target + t] = values[source + t]

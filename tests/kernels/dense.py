"""Between the dense arrays of the references and the kernels' own forms."""

import numpy as np
from hypothesis import strategies as st

from daskrec.kernels.csr import Csr
from daskrec.kernels.simd import padded
from daskrec.kernels.solver import Factors

SEEDS = st.integers(0, 2**32 - 1)
RANKS = st.sampled_from([1, 2, 7, 14, 16, 17, 30, 50, 62])  # each multiple of 16 is compiled once


def sparse_rows(rng, most_rows=20, most_columns=90):
    """Whole numbers up to 5, with rows from empty to full."""
    shape = rng.integers(1, most_rows), rng.integers(1, most_columns)
    return rng.integers(1, 6, shape) * (rng.random(shape) < rng.uniform(-0.2, 1.1, (shape[0], 1))).astype(float)


def csr_of(dense):
    rows, columns = np.nonzero(dense)
    indptr = np.searchsorted(rows, np.arange(len(dense) + 1)).astype(np.int64)
    return Csr(indptr, columns.astype(np.int32), dense[rows, columns].astype(np.float32))


def dense_of(block, n_columns):
    dense = np.zeros((block.n_rows, n_columns))
    np.add.at(dense, (np.repeat(np.arange(block.n_rows), np.diff(block.indptr)), block.indices), block.values)
    return dense


def padded_table(values, width=None):
    return np.pad(values, [(0, 0), (0, (width or padded(values.shape[1])) - values.shape[1])]).astype(np.float32)


def half_step(rule, side, dense, fixed, start=None):
    """The rows of `dense` solved against `fixed`, and their sums."""
    work, other = rule.prepare(csr_of(dense)), Factors.of(padded_table(fixed, rule.width))
    own = np.tile(rule.blank(side), (len(dense), 1)) if start is None else padded_table(start, rule.width)
    shared = rule.share(other.sums)
    table = shared.hand_over(other, shared.table(len(fixed)))
    solved = rule.solve(side, work, Factors.of(own), table, shared, rule.partial(work.long, table))
    return solved.plain(), solved.sums

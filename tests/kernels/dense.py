"""Between the dense arrays of the references and the kernels' own forms."""

from itertools import pairwise

import numpy as np
from hypothesis import strategies as st

from daskrec.kernels.csr import Csr
from daskrec.kernels.shares import Share
from daskrec.kernels.simd import padded
from daskrec.kernels.solver import Factors, Marginals, PartialSums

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


def _prepared(solver, side, dense, fixed, start):
    other = Factors.of(padded_table(fixed, solver.width))
    own = np.tile(solver.blank(side), (len(dense), 1)) if start is None else padded_table(start, solver.width)
    whole = solver.fixed_side(other.statistics)
    return solver.prepare(csr_of(dense)), Factors.of(own), whole.pack(other, whole.table(len(fixed))), whole


def half_step(solver, side, dense, fixed, start=None):
    """The rows of `dense` solved against the whole `fixed` table, and their statistics."""
    solved = solver.solve(side, *_prepared(solver, side, dense, fixed, start))
    return solved.unrotated(), solved.statistics


def half_step_by_sums(solver, side, dense, fixed, start=None):
    """The same by partial sums: the fixed table is in four blocks, of which two workers hold two each."""
    block, own, table, whole = _prepared(solver, side, dense, fixed, start)
    cuts = np.linspace(0, len(fixed), 5).astype(int)
    parts = [(Share.of_columns(block, low, high), table[low:high]) for low, high in pairwise(cuts)]
    state = solver.begin(side, Marginals.of_shares([share for share, _ in parts], 0, len(dense)), own, whole)
    for number in range(solver.exchange.passes):
        sums = [solver.partial_sums(number, len(dense), state.probes(), some) for some in (parts[:2], parts[2:])]
        state = state.advance(PartialSums.total(sums))
    return state.unrotated(), state.statistics


HALF_STEPS = st.sampled_from([half_step, half_step_by_sums])

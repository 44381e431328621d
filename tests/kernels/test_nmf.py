"""NMF's updates against their dense definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.nmf import FOLD_IN_SWEEPS, OVERSHOOT, SWEEPS, NonNegative
from daskrec.kernels.solver import USERS, Factors
from tests.kernels.dense import HALF_STEPS, RANKS, SEEDS, csr_of, half_step, padded_table, sparse_rows


def solver_of(rank, multiplicative):
    return NonNegative(rank=rank, seed=0, purchases=Purchases("linear"), multiplicative=multiplicative, mean=1.0)


def problem(seed, rank):
    rng = np.random.default_rng(seed)
    x = sparse_rows(rng, most_rows=150)
    return x, rng.random((len(x), rank)) + 0.01, rng.random((x.shape[1], rank)) + 0.01


@given(SEEDS, RANKS, HALF_STEPS)
def test_hals_minimises_one_column_at_a_time_and_overshoots_where_the_loss_allows(seed, rank, half_step):
    x, u, v = problem(seed, rank)
    expected = u * x.any(axis=1, keepdims=True)
    for j in list(range(rank)) * SWEEPS:
        rest = x - expected @ v.T + np.outer(expected[:, j], v[:, j])
        expected[:, j] = np.maximum(rest @ v[:, j] / (v[:, j] @ v[:, j]), 0)
    solved, _ = half_step(solver_of(rank, False), USERS, x, v, u)
    beyond = np.maximum(expected + OVERSHOOT * (expected - u), 0)
    old_loss, new_loss = (np.square(x - rows @ v.T).sum(axis=1) for rows in (u, beyond))
    expected = np.where((new_loss < old_loss)[:, None], beyond, expected)
    clear = np.abs(new_loss - old_loss) > 1e-3 * old_loss
    np.testing.assert_allclose(solved[clear, :rank], expected[clear], rtol=2e-3, atol=3e-3)
    assert (np.square(x - solved[:, :rank] @ v.T).sum(axis=1) <= old_loss * (1 + 1e-4)).all()


@given(SEEDS, RANKS, HALF_STEPS)
def test_the_multiplicative_update_is_lee_and_seungs(seed, rank, half_step):
    x, u, v = problem(seed, rank)
    solved, _ = half_step(solver_of(rank, True), USERS, x, v, u)
    np.testing.assert_allclose(solved[:, :rank], u * (x @ v) / (u @ v.T @ v), rtol=1e-4, atol=1e-7)


@given(SEEDS, RANKS, st.booleans(), HALF_STEPS)
def test_the_loss_and_the_change_equal_their_dense_twins(seed, rank, multiplicative, half_step):
    x, u, v = problem(seed, rank)
    solver = solver_of(rank, multiplicative)
    solved, sums = half_step(solver, USERS, x, v, u)
    prepared = solver.prepare(csr_of(x))
    fixed = Factors.of(padded_table(v)).statistics
    loss = solver.summarise(fixed, sums, solver.constant(prepared), prepared.nnz)["loss"]
    assert loss == pytest.approx(((x - solved[:, :rank] @ v.T) ** 2).sum(), abs=1e-5 * (x**2).sum() + 1e-4)
    assert sums.change == pytest.approx(((solved[:, :rank] - u) ** 2).sum(), rel=1e-4)


@pytest.mark.parametrize("multiplicative", [False, True])
def test_zero_factors_divide_nothing_by_zero(multiplicative):
    x, u, v = problem(0, 4)
    for start, fixed in (0 * u, v), (u, 0 * v), (0 * u, 0 * v), (u, v * [1, 0, 1, 0]):
        solved, _ = half_step(solver_of(4, multiplicative), USERS, x, fixed, start)
        assert np.isfinite(solved).all()
        assert (solved >= 0).all()


@given(SEEDS, st.sampled_from([1, 2, 7, 17]))
def test_a_new_user_is_swept_from_zero_without_overshoot(seed, rank):
    rng = np.random.default_rng(seed)
    x = rng.integers(1, 6, 60) * (rng.random(60) < 0.4)
    v = rng.random((60, rank)) ** 3
    expected = np.zeros(rank)
    for j in list(range(rank)) * FOLD_IN_SWEEPS:
        expected[j] = max(expected[j] + (x - v @ expected) @ v[:, j] / (v[:, j] @ v[:, j]), 0)
    table = padded_table(v)
    found = solver_of(rank, False).fold_in(csr_of(x[None]), table[x > 0], table.T @ table, 60)
    np.testing.assert_allclose(found[0, :rank], expected, rtol=1e-3, atol=1e-3)

"""One half-step of each ALS solver against the textbook's dense normal equations, in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from daskrec.kernels import least_squares
from daskrec.kernels.least_squares import Explicit, Implicit
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.solver import ITEMS, USERS, Factors
from tests.kernels.dense import HALF_STEPS, RANKS, SEEDS, half_step, half_step_by_sums, padded_table, sparse_rows


def implicit_solver(rank, steps, **options):
    options = {"regularization": 0.7, "alpha": 2.0, "purchases": Purchases("linear")} | options
    return Implicit(rank=rank, seed=0, steps=steps, **options)


def explicit_solver(rank, steps, **options):
    options = {"regularization": 0.1, "biases": False, "mean": 0.0, "scale": (1, 5)} | options
    return Explicit(rank=rank, seed=0, steps=steps, **options)


def problem(seed, rank):
    rng = np.random.default_rng(seed)
    amounts = sparse_rows(rng)
    return amounts, rng.standard_normal((amounts.shape[1], rank)) / rank**0.5


@given(SEEDS, RANKS, st.sampled_from([None, 200]), HALF_STEPS)
def test_implicit_rows_solve_the_weighted_problem_over_all_cells(seed, rank, steps, half_step):
    amounts, y = problem(seed, rank)
    confidence, bought = 1 + 2 * amounts, amounts > 0
    expected = np.array(
        [
            np.linalg.solve(y.T @ np.diag(c) @ y + 0.7 * np.eye(rank), y.T @ (c * p))
            for c, p in zip(confidence, bought, strict=True)
        ]
    )
    solved, sums = half_step(implicit_solver(rank, steps), USERS, amounts, y)
    np.testing.assert_allclose(solved[:, :rank], expected, atol=2e-4)
    assert not solved[:, rank:].any()
    loss = (confidence * (bought - expected @ y.T) ** 2).sum() + 0.7 * (expected**2).sum()
    assert sums.objective + confidence[bought].sum() == pytest.approx(loss, rel=1e-4, abs=1e-3)
    np.testing.assert_allclose(sums.gram[:rank, :rank], expected.T @ expected, atol=2e-3)


@given(SEEDS, RANKS, st.sampled_from([None, 200]), HALF_STEPS)
def test_the_loss_of_rendle_weighs_every_cell_and_scales_lambda(seed, rank, steps, half_step):
    amounts, y = problem(seed, rank)
    expected = []
    for p in amounts > 0:
        ridge = 0.05 * (p.sum() + 0.3 * len(y))
        expected.append(np.linalg.solve(y[p].T @ y[p] + 0.3 * y.T @ y + ridge * np.eye(rank), y[p].sum(axis=0)))
    solver = implicit_solver(rank, steps, regularization=0.05, alpha=0.0, unobserved_weight=0.3, frequency_scaling=1.0)
    np.testing.assert_allclose(half_step(solver, USERS, amounts, y)[0][:, :rank], expected, atol=2e-4)


@given(SEEDS, RANKS, st.integers(1, 4), HALF_STEPS)
def test_a_few_steps_report_the_true_loss_and_never_raise_it(seed, rank, steps, half_step):
    amounts, y = problem(seed, rank)
    start = np.random.default_rng(seed).standard_normal((len(amounts), rank))

    def losses(x):
        return ((1 + 2 * amounts) * ((amounts > 0) - x @ y.T) ** 2).sum(axis=1) + 0.7 * (x**2).sum(axis=1)

    solved, sums = half_step(implicit_solver(rank, steps), USERS, amounts, y, start)
    assert (losses(solved[:, :rank]) <= losses(start) + 1e-4).all()
    constant = (1 + 2 * amounts)[amounts > 0].sum()
    assert sums.objective + constant == pytest.approx(losses(solved[:, :rank]).sum(), rel=1e-3, abs=1e-2)


@given(SEEDS, RANKS, st.integers(1, 3), HALF_STEPS)
def test_later_iterations_take_items_half_as_far_again_and_report_their_true_loss(seed, rank, steps, half_step):
    amounts, y = problem(seed, rank)
    start = np.random.default_rng(seed).standard_normal((len(amounts), rank))
    solver = implicit_solver(rank, steps)
    usual = half_step(solver.after(1), ITEMS, amounts, y, start)[0][:, :rank]
    expected = (start + 1.5 * (usual - start)) * amounts.any(axis=1, keepdims=True)
    found, sums = half_step(solver.after(2), ITEMS, amounts, y, start)
    np.testing.assert_allclose(found[:, :rank], expected, atol=2e-3)
    loss = ((1 + 2 * amounts) * ((amounts > 0) - expected @ y.T) ** 2).sum() + 0.7 * (expected**2).sum()
    assert sums.objective + (1 + 2 * amounts)[amounts > 0].sum() == pytest.approx(loss, rel=1e-3, abs=1e-2)
    np.testing.assert_allclose(half_step(solver.after(2), USERS, amounts, y, start)[0][:, :rank], usual, atol=2e-3)


@given(SEEDS, RANKS, st.sampled_from([None, 200]), HALF_STEPS)
def test_explicit_rows_fit_observed_cells_with_lambda_times_the_count(seed, rank, steps, half_step):
    ratings, y = problem(seed, rank)
    expected = [
        np.linalg.solve(y[r > 0].T @ y[r > 0] + 0.1 * max((r > 0).sum(), 1) * np.eye(rank), y.T @ r) for r in ratings
    ]
    solved, _ = half_step(explicit_solver(rank, steps), USERS, ratings, y)
    np.testing.assert_allclose(solved[:, :rank], expected, atol=1e-3)


@given(SEEDS, RANKS, st.sampled_from([None, 200]), st.sampled_from([USERS, ITEMS]), HALF_STEPS)
def test_a_bias_is_solved_jointly_with_the_factors(seed, rank, steps, side, half_step):
    ratings, y = problem(seed, rank)
    other_bias, fixed = np.random.default_rng(seed).normal(0, 0.5, len(y)), np.ones((len(y), rank + 2))
    fixed[:, :rank], fixed[:, rank + 1 - side] = y, other_bias
    design = np.column_stack([y, np.ones(len(y))])
    expected = []
    for r in ratings:
        a, target = design[r > 0], (r - 3 - other_bias)[r > 0]
        expected.append(np.linalg.solve(a.T @ a + 0.1 * max(len(a), 1) * np.eye(rank + 1), a.T @ target))
    solved, _ = half_step(explicit_solver(rank, steps, biases=True, mean=3.0), side, ratings, fixed)
    np.testing.assert_allclose(solved[:, [*range(rank), rank + side]], expected, atol=1e-3)
    assert (solved[:, rank + 1 - side] == 1).all()


@given(SEEDS, RANKS, HALF_STEPS)
def test_non_negative_rows_are_the_constrained_minimum(seed, rank, half_step):
    ratings, y = problem(seed, rank)
    expected = []
    for r in ratings:
        ridge = (0.1 * max((r > 0).sum(), 1)) ** 0.5 * np.eye(rank)
        expected.append(nnls(np.vstack([y[r > 0], ridge]), np.append(r[r > 0], np.zeros(rank)))[0])
    solved, _ = half_step(explicit_solver(rank, None, nonnegative=True), USERS, ratings, y)
    np.testing.assert_allclose(solved[:, :rank], expected, atol=1e-3)


@given(SEEDS, RANKS, st.integers(1, 4), st.booleans())
def test_a_few_steps_by_partial_sums_are_the_steps_against_the_whole_table(seed, rank, steps, explicit):
    amounts, y = problem(seed, rank)
    start = np.random.default_rng(seed).standard_normal((len(amounts), rank))
    solver = explicit_solver(rank, steps) if explicit else implicit_solver(rank, steps)
    expected, expected_sums = half_step(solver, USERS, amounts, y, start)
    found, sums = half_step_by_sums(solver, USERS, amounts, y, start)
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert sums.objective == pytest.approx(expected_sums.objective, rel=1e-3, abs=1e-2)
    assert sums.penalty == pytest.approx(expected_sums.penalty, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("steps", [None, 3])
def test_a_singular_system_without_regularisation_stays_finite_and_fits(steps):
    ratings, y = np.array([[4.0, 0, 0], [0, 0, 0]]), np.ones((3, 5))
    solved, _ = half_step(explicit_solver(5, steps, regularization=0.0), USERS, ratings, y)
    np.testing.assert_allclose(solved[:, :5] @ y[0], [4, 0], atol=1e-4)


@pytest.mark.parametrize("half_step", [half_step, half_step_by_sums])
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
@pytest.mark.parametrize("explicit", [False, True])
def test_half_floats_give_the_same_rows_whatever_the_size_of_the_factors(monkeypatch, explicit, size, half_step):
    amounts, y = problem(5, 30)
    options = {"regularization": 0.5 * size**2}
    solver = explicit_solver(30, 200, **options) if explicit else implicit_solver(30, 200, **options)
    usual, usual_sums = half_step(solver, USERS, amounts, y * size)
    monkeypatch.setattr(least_squares, "LARGE_TABLE", 0)
    halved, sums = half_step(solver, USERS, amounts, y * size)
    assert 1e-5 < np.abs(halved - usual).max() / np.abs(usual).max() < 2e-3
    assert sums.objective == pytest.approx(usual_sums.objective, rel=1e-3)


def test_rows_in_many_tiles_equal_the_exact_solutions_and_their_sums():
    rng = np.random.default_rng(0)
    amounts, y = rng.integers(0, 3, (9000, 12)).astype(float), rng.standard_normal((12, 5))
    solvers = (implicit_solver(5, steps, frequency_scaling=1.0) for steps in (50, None))
    (solved, sums), (exact, exact_sums) = (half_step(solver, USERS, amounts, y) for solver in solvers)
    np.testing.assert_allclose(solved, exact, atol=1e-4)
    np.testing.assert_allclose(sums.gram, np.float64(solved).T @ solved, atol=1e-3)
    ridge = 0.7 * ((amounts > 0).sum(axis=1) + 12)
    assert [sums.penalty, exact_sums.penalty] == pytest.approx([ridge @ np.square(exact).sum(axis=1)] * 2, rel=1e-4)


@given(SEEDS, RANKS, st.integers(1, 80))
def test_balancing_keeps_every_product_and_reaches_the_least_penalty(seed, rank, rows):
    """That minimum is twice the nuclear norm of the product."""
    rng = np.random.default_rng(seed)
    tables = [rng.standard_normal((size, rank)) * rng.uniform(0.3, 3, rank) for size in (rows, 70)]
    blocks = [Factors.of(padded_table(table)) for table in tables]
    scalings = implicit_solver(rank, 2).balance(*(block.statistics for block in blocks))
    users, items = map(Factors.times, blocks, scalings)
    product = tables[0] @ tables[1].T
    np.testing.assert_allclose(users.unrotated() @ items.unrotated().T, product, atol=1e-4 * np.abs(product).max())
    penalty = np.square(users.unrotated()).sum() + np.square(items.unrotated()).sum()
    assert penalty == pytest.approx(2 * np.linalg.norm(product, "nuc"), rel=0.05)
    assert np.trace(users.statistics.gram + items.statistics.gram) == pytest.approx(penalty, rel=1e-2)

"""Products of factors, and half floats, against NumPy in float64."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels.dense import gram_of, multiply, pair_scores, scaled, unit_rows
from daskrec.kernels.simd import HALF
from tests.kernels.dense import RANKS, SEEDS, padded_table

WIDTHS = st.sampled_from([16, 32, 48, 64, 80, 112, 192])


@given(SEEDS, WIDTHS, st.integers(0, 40))
def test_rows_times_a_matrix(seed, width, count):
    rng = np.random.default_rng(seed)
    rows, matrix = rng.standard_normal((count, width)), rng.standard_normal((width, width))
    np.testing.assert_allclose(multiply(rows, matrix, np.empty(rows.shape, np.float32)), rows @ matrix, atol=1e-4)


@given(SEEDS, WIDTHS, st.integers(0, 2500))
def test_the_gram_matrix(seed, width, count):
    rows = np.random.default_rng(seed).standard_normal((count, width))
    gram = gram_of(rows)
    np.testing.assert_allclose(gram, rows.T @ rows, atol=1e-5 * count)
    assert (gram == gram.T).all()


@given(SEEDS, RANKS)
def test_pair_scores_are_dot_products(seed, rank):
    rng = np.random.default_rng(seed)
    left, right = rng.standard_normal((2, 9, rank))
    rows, columns = rng.integers(0, 9, (2, 40))
    found = pair_scores(padded_table(left), padded_table(right), rows, columns)
    np.testing.assert_allclose(found, (left @ right.T)[rows, columns], atol=1e-4)


@given(SEEDS)
def test_half_floats_are_written_as_numpy_rounds_them(seed):
    rng = np.random.default_rng(seed)
    values = np.float32(rng.uniform(-1, 1, (50, 16)) * 2.0 ** rng.integers(-28, 16, (50, 16)))
    found = multiply(values, np.eye(16), np.empty(values.shape, HALF)).view(np.float16)
    normal = np.abs(values) >= 2.0**-14
    np.testing.assert_array_equal(found[normal], values.astype(np.float16)[normal])
    np.testing.assert_allclose(found[~normal], values[~normal], atol=2.0**-24)


def test_every_finite_half_float_is_read_exactly():
    halves = np.arange(2**16, dtype=HALF)
    halves = halves[np.isfinite(halves.view(np.float16))].reshape(-1, 16)
    rows, columns = np.divmod(np.arange(halves.size), 16)
    found = pair_scores(np.eye(16, dtype=np.float32), halves, columns, rows)
    np.testing.assert_array_equal(found, halves.view(np.float16).ravel())


@given(SEEDS, WIDTHS, st.integers(0, 40))
def test_columns_are_scaled_into_floats_or_half_floats(seed, width, count):
    rng = np.random.default_rng(seed)
    rows, factors = rng.standard_normal((count, width)), rng.standard_normal(width)
    np.testing.assert_allclose(scaled(rows, factors, np.empty(rows.shape, np.float32)), rows * factors, rtol=1e-6)
    halves = scaled(rows, factors, np.empty(rows.shape, HALF)).view(np.float16)
    np.testing.assert_allclose(np.float64(halves), rows * factors, rtol=2.0**-10, atol=2.0**-24)


@given(SEEDS, RANKS)
def test_unit_rows_are_the_leading_columns_over_their_norm(seed, rank):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((9, rank + 2)) * 10.0 ** rng.integers(-25, 26, (9, 1))
    expected = rows[:, :rank] / np.linalg.norm(rows[:, :rank], axis=1, keepdims=True)
    np.testing.assert_allclose(unit_rows(rows, rank), expected, rtol=1e-6)

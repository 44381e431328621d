"""Sums over one block of the fixed side, against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels.shares import Coefficients, Share, add_curvatures, add_share
from tests.kernels.dense import SEEDS, csr_of, padded_table, sparse_rows


@given(SEEDS, st.sampled_from([1, 7, 30]))
def test_a_share_adds_its_gradients_and_curvatures_to_the_sums(seed, rank):
    """Small whole numbers make every sum exact, in any order."""
    rng = np.random.default_rng(seed)
    values = sparse_rows(rng)
    table, probes = (padded_table(rng.integers(-1, 2, (count, rank))) for count in values.shape[::-1])
    share, coefficients = Share.of(csr_of(values)), Coefficients(*np.float32([3, 2, 1]))
    scores = np.float64(probes) @ table.T
    weights = (2 * values + 1) * (values != 0)
    counted = 3 * values - weights * scores

    sums = np.ones_like(probes)
    loss = add_share(share, table, probes, coefficients, sums)
    np.testing.assert_array_equal(sums, 1 + counted @ table)
    assert loss == pytest.approx(-(scores * (values + counted)).sum())

    curvatures = np.ones(len(values), np.float32)
    add_curvatures(share, table, probes, coefficients, curvatures)
    np.testing.assert_array_equal(curvatures, 1 + (weights * scores**2).sum(axis=1))

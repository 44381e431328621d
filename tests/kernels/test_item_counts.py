"""What the item-to-item models take from each block of users, against dense arrays and pandas."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.kernels.item_to_item.sequences import FAINTEST, recency_weights
from daskrec.kernels.item_to_item.shards import _weigh
from daskrec.kernels.matrix_block import Purchases
from tests.kernels.dense import SEEDS, csr_of, dense_of, sparse_rows
from tests.samples import log_of, shop


@given(SEEDS)
def test_an_index_is_weighed_by_user_and_totalled_by_item(seed):
    rng = np.random.default_rng(seed)
    values = sparse_rows(rng)
    weights = rng.integers(1, 5, len(values)).astype(np.float32)
    index, totals = csr_of(values.T), np.zeros((3, values.shape[1]))
    _weigh(*index, weights, csr_of(values).indptr, totals)
    np.testing.assert_array_equal(dense_of(index, len(values)), values.T * weights)
    terms = np.count_nonzero(values, axis=1) @ (values != 0)
    np.testing.assert_array_equal(totals, [values.sum(axis=0), weights @ values**2, terms])


@given(st.integers(0, 1000), st.sampled_from([0.3, 0.9, 1]))
def test_a_purchase_fades_once_for_each_later_moment_of_its_user(seed, fade):
    rows = shop(200, 6, 30, seed).query("value > 0")
    rows = rows.assign(time=rows["time"].dt.floor("7D"))
    matrix = daskrec.pivot(log_of(rows))
    found = recency_weights(matrix.by_user.whole(), Purchases("linear"), fade)

    later = rows.groupby("user")["time"].rank("dense", ascending=False) - 1
    pairs = rows.assign(factor=fade**later).groupby(["user", "item"])
    factors = pairs["factor"].max()
    expected = (pairs["value"].sum() * factors * (factors >= FAINTEST)).unstack(fill_value=0)
    np.testing.assert_allclose(dense_of(found, matrix.shape[1]), expected, rtol=1e-5)

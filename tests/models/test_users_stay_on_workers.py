"""Training on worker processes brings nothing to the client that grows with the number of users."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import daskrec
from daskrec.engine.remote import OnCluster
from daskrec.errors import SettingError
from daskrec.kernels.csr import Csr
from daskrec.kernels.examples import SAMPLE
from daskrec.kernels.sparse_rows import SparseRows
from tests.clusters import measuring_gather

USERS, ITEMS = 60_000, 40


def log_of(users, seed=0):
    items = np.random.default_rng(seed).integers(0, ITEMS, 2 * len(users))
    return daskrec.read_log(pd.DataFrame({"user": np.tile(users, 2), "item": items}), user="user", item="item")


def test_fits_fetch_no_table_of_the_users(monkeypatch):
    fetched = []
    measured = measuring_gather(fetched)
    described = pd.DataFrame({"kind": list("abab")}, pd.Index([3, 50_000, 7, 9], name="user"))
    settings = {"factors": 4, "epochs": 2, "blocks": 2}
    expected = daskrec.Hybrid(**settings).fit(log_of(np.arange(USERS)), described).recommend([3, 59_999])
    with daskrec.cluster(workers=2, threads=1, dashboard_port=None):
        matrix = daskrec.pivot(log_of(np.arange(USERS)), blocks=3)
        with monkeypatch.context() as patch:
            patch.setattr(OnCluster, "gather", staticmethod(measured))
            daskrec.Popular().fit(matrix)
            model = daskrec.Hybrid(**settings).fit(matrix, described)
            model.summary()
            warm = model._warm_fit(model.fitted, matrix)
        assert 0 < sum(fetched) < 4 * SAMPLE + USERS // 2  # the sample of weights has a fixed size
        assert all(isinstance(block.location, OnCluster) for block in warm.user_vectors.blocks + warm.user_sums.blocks)
        assert max(array.nbytes for array in model.fitted.named.arrays.values()) < 1000
        pd.testing.assert_frame_equal(model.recommend([3, 59_999]), expected)


def test_sparse_rows_agree_with_a_dense_matrix():
    rng = np.random.default_rng(0)
    dense = rng.poisson(0.15, (30, 4)).astype(np.float32)
    order = rng.permutation(30)
    shuffled = scipy.sparse.csr_array(dense[order])
    rows = SparseRows.of(order, Csr(shuffled.indptr.astype(np.int64), shuffled.indices, shuffled.data))

    def as_dense(block):
        return scipy.sparse.csr_array(tuple(block)[::-1], shape=(block.n_rows, 4)).toarray()

    assert len(rows.codes) == dense.any(axis=1).sum() < 30
    np.testing.assert_array_equal(as_dense(rows.span(7, 22)), dense[7:22])
    np.testing.assert_array_equal(as_dense(rows.rows(order)), dense[order])
    assert not as_dense(SparseRows.empty().rows(order)).any()


def test_the_row_numbers_of_a_filtered_table_of_features_are_refused():
    log = daskrec.read_log(pd.DataFrame({"u": np.arange(30) // 2, "i": np.arange(30) % 10 + 1}), user="u", item="i")
    products = pd.DataFrame({"product": range(1, 11), "colour": list("ababababab")})
    with pytest.raises(SettingError, match="row numbers"):
        daskrec.Hybrid().fit(log, item_features=products[products["colour"] == "b"])

"""What a row means, checked against pandas, for any partitioning."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.ids import vocabulary
from tests.samples import log_of, shop, table

DAY = pd.Timestamp("2025-03-01")
ROWS = st.lists(
    st.tuples(st.integers(0, 6), st.sampled_from(["a", "B", "007", "7"]), st.integers(-2, 4), st.integers(0, 100)),
    max_size=50,
).map(lambda rows: table([(u, i, v, DAY + pd.Timedelta(hours=h)) for u, i, v, h in [*rows, (9, "z", 1, 100)]]))


def cells(matrix):
    entries = matrix.to_scipy().tocoo()
    assert (matrix.by_item.whole().pairs.values == entries.T.tocsr().data).all()
    assert (matrix.by_item.whole().pairs.indices == entries.T.tocsr().indices).all()
    return dict(zip(zip(matrix.users[entries.row], matrix.items[entries.col], strict=True), entries.data, strict=True))


def parted(frame, parts):
    return dd.from_pandas(frame, npartitions=parts)


@given(ROWS, st.integers(1, 4), st.sampled_from([1, 3, 16]))
def test_amounts_add_up_and_only_positive_sums_stay(rows, parts, blocks):
    net = rows.groupby(["user", "item"])["value"].sum()
    matrix = daskrec.pivot(log_of(parted(rows, parts)), blocks)
    assert cells(matrix) == net[net > 0].to_dict()
    assert matrix.nnz == (net > 0).sum()
    assert matrix.users.is_monotonic_increasing
    assert matrix.items.is_monotonic_increasing


@given(ROWS, st.integers(1, 4), st.booleans())
def test_a_pair_keeps_its_latest_rating_even_if_zero_or_negative(rows, parts, timed):
    rows = rows.rename(columns={"value": "rating"})
    latest = (rows.sort_values("time", kind="stable") if timed else rows).groupby(["user", "item"])["rating"].last()
    assert cells(daskrec.pivot(log_of(parted(rows, parts), "rating", timed), 3)) == latest.to_dict()


@given(ROWS, st.sampled_from(["amount", "occasions"]), st.sampled_from([None, 0.5, 30]))
def test_occasions_and_half_life_weigh_the_pairs_that_the_plain_sum_keeps(rows, signal, half_life):
    expected = {}
    for pair, some in rows.groupby(["user", "item"]):
        bought = some[some["value"] > 0].sort_values("time")
        decay = 0.5 ** ((rows["time"].max() - bought["time"]) / pd.Timedelta(days=half_life or 1))
        decay = decay if half_life else decay * 0 + 1
        if some["value"].sum() > 0 and signal == "occasions":
            expected[pair] = decay[~bought["time"].dt.date.duplicated()].sum()
        elif some["value"].sum() > 0:
            expected[pair] = decay @ bought["value"] * some["value"].sum() / bought["value"].sum()
    assert cells(daskrec.pivot(log_of(rows), signal=signal, half_life=half_life)) == pytest.approx(expected, rel=1e-5)


def test_without_values_each_row_counts_one():
    log = daskrec.read_log(table([(1, "a"), (1, "a"), (2, "b")]), user="user", item="item")
    assert cells(daskrec.pivot(log)) == {(1, "a"): 2, (2, "b"): 1}


def test_a_return_cancels_within_rounding_but_a_small_amount_stays():
    rows = [(1, "a", 0.1), (1, "a", 0.2), (1, "a", -0.3), (1, "b", 1e-9), (2, "a", 80995), (2, "a", -80994)]
    assert cells(daskrec.pivot(log_of(table(rows)))) == pytest.approx({(1, "b"): 1e-9, (2, "a"): 1})


def test_a_very_old_purchase_fades_but_stays():
    rows = table([(1, "a", 1, pd.Timestamp("1975-01-01")), (1, "b", 1, DAY)])
    assert 0 < cells(daskrec.pivot(log_of(rows), half_life=1))[1, "a"] < 1e-20


def test_a_shape_whose_dense_form_could_never_fit():
    """Dense, this would take 640 GB."""
    size = 400_000
    rows = pd.DataFrame({"user": np.arange(2 * size) // 2, "item": (np.arange(2 * size) + 1) // 2 % size})
    with dask.config.set({"daskrec.memory-limit": "2GB"}):
        matrix = daskrec.pivot(daskrec.read_log(rows, user="user", item="item"))
        model = daskrec.ImplicitALS(factors=4, iterations=1).fit(matrix)
        assert (matrix.shape, matrix.nnz) == ((size, size), 2 * size)
        assert matrix.to_dask_array().sum(axis=0).compute().todense().tolist() == [2] * size
        assert len(model.recommend([0, size - 1])) == 20


def test_ids_that_share_a_hash_stay_apart(monkeypatch):
    expected = cells(daskrec.pivot(log_of(shop())))
    monkeypatch.setattr(vocabulary, "hash_texts", lambda starts, _: np.arange(len(starts) - 1) * 0)
    assert cells(daskrec.pivot(log_of(parted(shop(), 3)))) == expected


def test_a_saved_matrix_opens_whole(tmp_path):
    matrix = daskrec.pivot(log_of(shop()), 3, half_life=30)
    matrix.save(tmp_path / "matrix")
    opened = daskrec.Interactions.open(tmp_path / "matrix")
    assert cells(opened) == cells(matrix)
    assert (opened.digest, opened.facts) == (matrix.digest, matrix.facts)


def test_the_fingerprint_follows_the_ids_and_not_the_blocks():
    rows = shop()
    user = rows.columns[0]
    renamed = rows.assign(**{user: rows[user].mask(rows[user] == rows[user].max(), rows[user].max() + 1)})
    one, three, other = (daskrec.pivot(log_of(some), blocks=n) for some, n in [(rows, 1), (rows, 3), (renamed, 1)])
    assert one.fingerprint == three.fingerprint != other.fingerprint


def test_to_and_from_sparse_matrices():
    given_matrix = scipy.sparse.csr_array(np.array([[0, 2, 0], [0, 0, 0], [3, 0, 1]]))
    matrix = daskrec.Interactions.from_sparse(given_matrix, users=["z", "y", "x"], items=[30, 10, 20])
    assert cells(matrix) == {("z", 10): 2, ("x", 30): 3, ("x", 20): 1}
    assert matrix.shape == (3, 3)
    array = matrix.to_dask_array().compute()
    assert (array.todense() == matrix.to_scipy().toarray()).all()
    assert daskrec.Interactions.from_sparse(array).nnz == 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: daskrec.pivot(shop()), "Make one with daskrec.read_log"),
        (lambda: daskrec.pivot(log_of(shop()), blocks=0), "blocks must be"),
        (lambda: daskrec.pivot(log_of(shop()), signal="days"), "signal must be"),
        (lambda: daskrec.pivot(log_of(shop()), half_life=-1), "half_life must be"),
        (lambda: daskrec.pivot(log_of(shop(), time=False), half_life=9), "need times"),
        (lambda: daskrec.pivot(log_of(shop(), "rating"), signal="occasions"), "this log has ratings"),
        (lambda: daskrec.pivot(log_of(shop()[:0])), "no (usable )?rows"),
        (lambda: daskrec.pivot(log_of(table([(None, "a", 1)]))), "All were dropped"),
        (lambda: daskrec.pivot(log_of(table([(1, "a", 1), (1, "a", -1)]))), "cancelled by a return"),
        (lambda: daskrec.pivot(log_of(table([(1, "a", 3e38), (1, "a", 3e38)]))), "add up to more"),
        (lambda: daskrec.Interactions.from_sparse(np.eye(2)), "Expected a sparse"),
        (lambda: daskrec.Interactions.from_sparse(scipy.sparse.eye_array(2), users=[1, "1"]), "different"),
        (lambda: daskrec.Interactions.from_sparse(scipy.sparse.eye_array(2) * np.nan), "finite"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(daskrec.DaskrecError, match=message):
        make()

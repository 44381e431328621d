"""The tables of the item-to-item models against dense references in float64."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import dask
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet

import daskrec
from daskrec.kernels.csr import Csr
from daskrec.kernels.item_to_item.pruning import pruned_dense
from daskrec.kernels.item_to_item.sequences import recency_weights
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.products import Form, offer_products, products_at
from daskrec.kernels.top import new_heaps, read_heaps
from daskrec.models.item_to_item import counts as counts_module
from daskrec.models.item_to_item import tables as tables_module
from daskrec.models.item_to_item.counts import cooccurrence
from daskrec.models.item_to_item.ease import ease_table
from daskrec.models.item_to_item.sequences import transitions
from daskrec.models.item_to_item.tables import Cosine, RandomWalk, Regression, build_tables
from daskrec.storage.memory import Budget
from tests.samples import log_of, shop, table

LINEAR = Purchases("linear")


def amounts(users=90, items=40, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.uniform(1, 3, (users, items)) * (rng.random((users, items)) < 0.05 + 0.4 * rng.random(items) ** 2)
    values[3] = values[:, 5] = 0
    return values


def matrix_of(values):
    return daskrec.Interactions.from_sparse(scipy.sparse.csr_array(values), blocks=3)


def dense(rows, width=None):
    rows = rows if isinstance(rows, Csr) else rows.whole().pairs
    return scipy.sparse.csr_array(rows[::-1], shape=(rows.n_rows, width or rows.n_rows)).toarray()


def largest(weights, n):
    order = np.argsort(-np.abs(weights), axis=1, kind="stable")[:, :n]
    kept = np.zeros_like(weights)
    np.put_along_axis(kept, order, np.take_along_axis(weights, order, 1), 1)
    return kept


def off_diagonal(weights):
    return np.nan_to_num(weights) * (1 - np.eye(len(weights)))


def damped(values, damping):
    return values * np.maximum(values.sum(axis=1, keepdims=True), 1e-9) ** (-damping / 2)


@pytest.fixture(params=["one shard", "partial sums"])
def shards(request, monkeypatch):
    monkeypatch.setattr(counts_module, "TASK_TERMS", 100)
    if request.param == "partial sums":
        monkeypatch.setattr(counts_module, "_group_blocks", lambda matrix, _: [(0, 1), (1, len(matrix.by_user.blocks))])


@given(st.integers(0, 999), st.integers(1, 700), st.integers(1, 300))
def test_pruning_keeps_the_largest_magnitudes_and_breaks_ties_by_column(seed, width, most):
    rows = np.random.default_rng(seed).integers(-9, 10, (4, width)).astype(np.float32)
    rows[0] = np.arange(width)
    np.testing.assert_array_equal(dense(pruned_dense(rows, most), width), largest(rows, most))


def test_terms_that_cancel_leave_a_product_exact():
    left = Csr(np.array([0, 41]), np.arange(41, dtype=np.int32), np.ones(41, np.float32))
    signs = np.where(np.arange(41) % 2, -1, 1)
    right = pruned_dense(np.float32(np.outer(signs, [1, -2, 3])), 3)
    assert products_at(left, right, Form(), right.span(0, 1), 3).tolist() == [1, -2, 3]
    heaps = new_heaps(1, 3)
    offer_products(heaps, left, right, Form(), np.ones(3, bool), Csr.empty(1))
    assert read_heaps(heaps)[0].tolist() == [[2, 0, -1]]


def test_a_task_stays_in_its_memory_with_many_blocks_and_a_huge_catalogue(monkeypatch):
    pairs = scipy.sparse.random_array((2000, 100_000), density=1e-4, rng=0)
    counts = cooccurrence(daskrec.Interactions.from_sparse(pairs, blocks=40), LINEAR)
    monkeypatch.setattr(Budget, "task_bytes", 5_000_000)
    divisions = counts._divisions(Cosine(1).selections(counts.totals))
    tracemalloc.start()
    for start, stop in pairwise(divisions.tolist()):
        counts._rows(start, stop, False).open()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6_000_000


@pytest.mark.parametrize("ones", [slice(0, 45), slice(45, None), slice(None)])
def test_blocks_of_ones_join_with_blocks_of_amounts(shards, ones):
    values = amounts()
    values[ones] = np.sign(values[ones])
    (counts,) = build_tables(cooccurrence(matrix_of(values), LINEAR), [Cosine(40, normalise=False)], "test")
    np.testing.assert_allclose(dense(counts), off_diagonal(values.T @ values), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_one_pass_gives_the_cosine_and_the_random_walk(shards):
    values = amounts()
    counts = cooccurrence(matrix_of(values), LINEAR, damping=0.7, power=0.7)
    cosine, walk = build_tables(counts, [Cosine(7, 3), RandomWalk(0.7, 0.3, 9)], "test")

    to_user = np.nan_to_num(values / values.sum(axis=0)) ** 0.7
    to_item = np.nan_to_num(values / values.sum(axis=1, keepdims=True)) ** 0.7
    expected = off_diagonal(to_user.T @ to_item / values.sum(axis=0) ** 0.3)
    np.testing.assert_allclose(dense(walk), largest(expected, 9), rtol=1e-4)

    gram = (values**0.7).T @ to_item
    common = np.sign(values).T @ np.sign(values)
    expected = off_diagonal(gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal())) * common / (common + 3))
    np.testing.assert_allclose(dense(cosine), largest(expected, 7), rtol=1e-4)


@pytest.mark.parametrize("head", [4096, 12])
@pytest.mark.parametrize("candidates", [39, 20])
def test_slim_is_an_elastic_net_over_each_items_candidates(shards, monkeypatch, head, candidates):
    monkeypatch.setattr(tables_module, "HEAD", head)
    values = amounts()
    recipe = Regression(l1=0.5, l2=4, relative_l2=0, candidates=candidates, neighbours=40)
    (found,) = build_tables(cooccurrence(matrix_of(values), LINEAR, damping=0.5), [recipe], "test")

    rows = damped(values, 0.5)
    gram = rows.T @ rows
    allowed = largest(off_diagonal(gram / np.sqrt(gram.diagonal() + 4)), candidates) > 0
    expected = np.zeros_like(gram)
    solver = ElasticNet(4.5 / len(rows), l1_ratio=0.5 / 4.5, positive=True, fit_intercept=False, tol=1e-8)
    for item in np.flatnonzero(allowed.any(axis=1)):
        expected[allowed[item], item] = solver.fit(rows[:, allowed[item]], rows[:, item]).coef_
    np.testing.assert_allclose(dense(found), expected, atol=2e-3)


def test_slim_on_the_bestsellers_is_slim_on_a_log_without_the_other_items(shards):
    values = amounts()
    best = np.sort(np.argsort(-np.square(values).sum(axis=0))[:15])
    recipe = Regression(l1=0.5, l2=4, candidates=8)
    (alone,) = build_tables(cooccurrence(matrix_of(values[:, best]), LINEAR), [recipe], "test")
    (found,) = build_tables(cooccurrence(matrix_of(values), LINEAR), [replace(recipe, most_items=15)], "test")
    expected = np.zeros((40, 40))
    expected[np.ix_(best, best)] = dense(alone)
    assert np.count_nonzero(expected) > 40
    np.testing.assert_allclose(dense(found), expected, atol=1e-5)


def test_a_table_that_was_added_up_in_many_ranges_has_few_blocks(monkeypatch):
    counts = cooccurrence(matrix_of(amounts()), LINEAR)
    (expected,) = build_tables(counts, [Cosine(7)], "test")
    monkeypatch.setattr(counts_module.Counts, "_divisions", lambda *_: np.arange(41))
    with dask.config.set(num_workers=1):
        (found,) = build_tables(counts, [Cosine(7)], "test")
    assert len(found.blocks) == 4
    np.testing.assert_array_equal(dense(found), dense(expected))


def ease(values, l2, relative_l2, damping, discount):
    rows = damped(values, damping)
    gram = rows.T @ rows
    inverse = np.linalg.inv(gram + np.diag(l2 + relative_l2 * gram.diagonal()))
    return off_diagonal(-inverse / inverse.diagonal() / np.maximum(values.sum(axis=0), 1e-9) ** discount)


@pytest.mark.parametrize(("shape", "method"), [((400, 300), "items"), ((270, 330), "users")])
def test_exact_ease_matches_the_inverse_of_the_item_gram_matrix(shape, method):
    values = amounts(*shape)
    recipe = Regression(l2=5, relative_l2=0.5, positive=False, popularity_discount=0.2, neighbours=shape[1])
    found, how = ease_table(matrix_of(values), LINEAR, 0.5, recipe)
    expected = ease(values, 5, 0.5, 0.5, 0.2)
    assert how == method
    assert (expected < -1e-3).any()
    np.testing.assert_allclose(dense(found), expected, atol=1e-5)


def test_approximate_ease_is_exact_where_every_item_is_a_candidate():
    values = np.delete(amounts(4000, 25), 5, axis=1)
    assert (values.T @ values > 0).all()
    recipe = Regression(l2=5, relative_l2=0.5, positive=False, popularity_discount=0.2, neighbours=10)
    found, how = ease_table(matrix_of(values), LINEAR, 0.5, recipe, exact=False)
    expected = ease(values, 5, 0.5, 0.5, 0.2)
    kept = dense(found) != 0
    assert how == "asked"
    assert (kept.sum(axis=1) == 10).all()
    np.testing.assert_allclose(dense(found)[kept], expected[kept], atol=1e-3)
    assert np.abs(expected[kept]).sum() > 0.999 * np.abs(largest(expected, 10)).sum()


def test_transitions_fade_with_the_distance_and_count_less_backwards(shards):
    frame = shop(1500, 30, 20).drop_duplicates(["user", "time"])
    matrix = daskrec.pivot(log_of(frame), blocks=3)
    (found,) = build_tables(transitions(matrix, LINEAR, 3, 0.6, 0.25), [RandomWalk(0, 0, 20)], "test")

    expected = np.zeros((20, 20))
    kept = frame[(frame["value"] > 0) & (frame.groupby(["user", "item"])["value"].transform("sum") > 0)]
    for _, own in kept.groupby("user"):
        items = matrix.items.get_indexer(own["item"])
        for distance in (1, 2, 3):
            np.add.at(expected, (items[:-distance], items[distance:]), 0.6 ** (distance - 1))
            np.add.at(expected, (items[distance:], items[:-distance]), 0.25 * 0.6 ** (distance - 1))
    np.testing.assert_allclose(dense(found), off_diagonal(expected), rtol=1e-4)


def test_purchases_of_one_moment_have_no_order():
    days = {"a": "2025-01-01", "b": "2025-01-05", "c": "2025-01-05"}
    matrix = daskrec.pivot(log_of(table([(1, item, 1, day) for item, day in days.items()])))
    (found,) = build_tables(transitions(matrix, LINEAR, 3, 1.0, 0.5), [RandomWalk(0, 0, 3)], "test")
    assert dense(found).tolist() == [[0, 1, 1], [0.5, 0, 0.75], [0.5, 0.75, 0]]
    assert recency_weights(matrix.by_user.whole(), LINEAR, 0.25).values.tolist() == [0.25, 1, 1]


def test_a_bot_adds_work_in_proportion_to_its_purchases():
    terms = []
    for items in 20_000, 40_000:
        matrix = daskrec.Interactions.from_sparse(scipy.sparse.csr_array(np.ones((1, items))))
        terms.append(cooccurrence(matrix, LINEAR).totals.terms.sum())
    assert all(later < 2.1 * earlier for earlier, later in pairwise(terms))

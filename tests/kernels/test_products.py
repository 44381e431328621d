"""Sparse products against dense ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels.csr import Csr
from daskrec.kernels.products import (
    MEAN_BY_LEFT,
    MEAN_BY_RIGHT,
    SHRUNK,
    SUM,
    Form,
    offer_products,
    products_at,
)
from daskrec.kernels.similarity import most_sharers, pairs_by_length, thinned
from daskrec.kernels.top import new_heaps, read_heaps


def sparse(dense):
    rows, columns = np.nonzero(dense)
    return Csr.from_entries(rows, columns, dense[rows, columns], dense.shape)


def factors(rng, kind):
    """Signed wherever the form allows it."""
    left, right = (rng.uniform(0.1, 2, shape) * (rng.random(shape) < 0.3) for shape in ((7, 9), (9, 12)))
    if kind in (SHRUNK, MEAN_BY_RIGHT):
        left *= rng.choice([-1, 1], left.shape)
    if kind in (SHRUNK, MEAN_BY_LEFT):
        right *= rng.choice([-1, 1], right.shape)
    return left, right


def cells(left, right, kind):
    terms = 1.0 * (left != 0) @ (right != 0)
    if kind == SUM:
        return left @ right
    if kind == SHRUNK:
        return left @ right * terms / (terms + 0.5)
    return left @ right / (0.5 + (left @ (right != 0) if kind == MEAN_BY_LEFT else (left != 0) @ right))


@pytest.mark.parametrize("kind", [SUM, SHRUNK, MEAN_BY_LEFT, MEAN_BY_RIGHT])
@given(seed=st.integers(0, 10**6), n=st.integers(1, 12))
def test_the_best_cells_and_chosen_cells_are_those_of_the_dense_product(kind, seed, n):
    rng = np.random.default_rng(seed)
    left, right = factors(rng, kind)
    expected, form = cells(left, right, kind), Form(kind, 0.5)
    found = products_at(sparse(left), sparse(right), form, sparse(np.ones(expected.shape)), 12)
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-5)

    allowed, excluded, prior = rng.random(12) < 0.8, rng.random(expected.shape) < 0.2, None
    if kind in (MEAN_BY_LEFT, MEAN_BY_RIGHT):
        biases = rng.normal(size=12).astype(np.float32)
        prior, expected = (biases, np.argsort(-biases).astype(np.int32)), expected + biases
    expected = np.where(allowed & ~excluded & (bool(prior) | (expected > 0)), expected, -np.inf)
    heaps = new_heaps(7, n)
    offer_products(heaps, sparse(left), sparse(right), form, allowed, sparse(1.0 * excluded), 0, prior)
    items, scores = read_heaps(heaps)
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :n], atol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(expected, items, 1)[items >= 0], scores[items >= 0], atol=1e-5)


def test_a_crowded_column_is_thinned_alike_in_any_blocks_and_the_work_stays_linear():
    dense = np.ones((4000, 2))
    dense[50:, 1] = 0
    pairs, counts = sparse(dense), np.array([4000, 50])
    whole = thinned(pairs, 0, counts, 200)
    kept = np.bincount(whole.indices)
    assert 150 < kept[0] < 250
    assert kept[1] == 50
    halves = [thinned(pairs.span(a, b), a, counts, 200) for a, b in ((0, 1234), (1234, 4000))]
    np.testing.assert_array_equal(Csr.stack(halves).indptr, whole.indptr)

    counts = np.array([5_000_000] * 20 + [30] * 100_000)
    assert counts @ np.minimum(counts, most_sharers(pairs_by_length(counts))) <= 150 * counts.sum()
    assert most_sharers(pairs_by_length(np.array([3000] * 10))) >= 3000

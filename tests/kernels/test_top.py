"""Top-N against a full sort of dense scores."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels import quantised, top
from daskrec.kernels.dense import unit_rows
from daskrec.kernels.top import Catalogue, cap_categories, fill, new_heaps, offer, read_heaps
from tests.kernels.dense import RANKS, SEEDS, csr_of, padded_table


def best(scores, usable, n):
    """By falling score, then by item; −1 where there are too few."""
    lists = [sorted(np.flatnonzero(ok), key=lambda i: (-row[i], i)) for row, ok in zip(scores, usable, strict=True)]
    return [(some + [-1] * n)[:n] for some in lists]


@given(SEEDS, RANKS, st.sampled_from([1, 10, 70]), st.integers(1, 3))
def test_pruning_by_norm_is_exact_and_ties_go_to_the_lower_item(seed, rank, n, blocks):
    """Whole numbers make every product exact, and many of them equal."""
    rng = np.random.default_rng(seed)
    users = rng.integers(-2, 3, (rng.integers(1, 220), rank))
    items = rng.integers(-2, 3, (rng.integers(3, 400), rank))
    items *= rng.geometric(0.3, (len(items), 1))
    allowed, excluded = rng.random(len(items)) < rng.random() + 0.3, rng.random((len(users), len(items))) < 0.2
    heaps = new_heaps(len(users), n)
    for some in np.array_split(np.arange(len(items)), blocks):
        catalogue = Catalogue.of(padded_table(items[some]), rank, int(some[0]))
        catalogue.offer(heaps, padded_table(users), allowed, csr_of(excluded))
    found, scores = read_heaps(heaps)
    dense = users @ items.T
    assert found.tolist() == best(dense, allowed & ~excluded & users.any(axis=1, keepdims=True), n)
    assert (scores == np.take_along_axis(dense, found, 1))[found >= 0].all()


@given(SEEDS, st.sampled_from([1e-12, 1.0, 1e12]))
def test_pruning_holds_for_factors_of_any_size(seed, size):
    rng = np.random.default_rng(seed)
    users, items = rng.standard_normal((30, 8)) * size, rng.standard_normal((500, 8)) * rng.lognormal(0, 1, (500, 1))
    heaps = new_heaps(30, 5)
    Catalogue.of(padded_table(items), 8).offer(heaps, padded_table(users), None, csr_of(np.zeros((30, 500))))
    np.testing.assert_allclose(read_heaps(heaps)[1], -np.sort(-users @ items.T)[:, :5], rtol=1e-4)


@pytest.mark.skipif(not quantised.register_lanes(), reason="this CPU cannot multiply bytes in one instruction")
@given(SEEDS, RANKS, st.sampled_from([1e-12, 1.0, 1e12]), st.sampled_from([1e-3, 0.05, 10.0]))
def test_a_first_pass_in_eight_bits_changes_no_item_and_no_score(seed, rank, size, spread):
    """With a small spread the items are so alike that rounding to 8 bits reorders them."""
    rng = np.random.default_rng(seed)
    users = padded_table(rng.standard_normal((rng.integers(12, 250), rank)) * size)
    items = rng.standard_normal(rank) + spread * rng.standard_normal((1500, rank))
    items = padded_table(items / np.linalg.norm(items, axis=1, keepdims=True))
    allowed, excluded = rng.random(1500) < 0.9, csr_of(rng.random((len(users), 1500)) < 0.1)
    found = []
    for threshold in np.inf, 0:
        with mock.patch.multiple(top, HEAD=1, QUANTISED_FROM=threshold):
            catalogue = Catalogue.of(items, rank)
            found.append(new_heaps(len(users), 3))
            catalogue.offer(found[-1], users, allowed, excluded)
        assert ("_quantised" in vars(catalogue)) == (threshold == 0)
    assert (np.sort(found[0]) == np.sort(found[1])).all()


@pytest.mark.skipif(not quantised.register_lanes(), reason="this CPU cannot multiply bytes in one instruction")
@given(SEEDS, RANKS, st.sampled_from([1, 2, 4, 1000]), st.sampled_from([-1, 1]))
def test_the_largest_sums_of_bytes_do_not_overflow(seed, rank, filled, sign):
    """Users and items are nearly parallel or opposite, with all their weight in a few equal numbers or in all."""
    rng = np.random.default_rng(seed)
    direction = (np.arange(rank) < filled) * rng.choice([-1, 1])
    users = padded_table(sign * direction + 1e-3 * rng.standard_normal((12, rank)))
    items = direction + 1e-3 * rng.standard_normal((400, rank))
    items = padded_table(items / np.linalg.norm(items, axis=1, keepdims=True))
    heaps = new_heaps(12, 3)
    with mock.patch.multiple(top, HEAD=1, QUANTISED_FROM=0):
        Catalogue.of(items, rank).offer(heaps, users, None, csr_of(np.zeros((12, 400))))
    exact = new_heaps(12, 3)
    Catalogue.of(items, rank).offer(exact, users, None, csr_of(np.zeros((12, 400))))
    assert (np.sort(heaps) == np.sort(exact)).all()


def test_each_array_of_allowed_items_gets_masks_of_its_own():
    catalogue = Catalogue.of(padded_table(np.arange(1, 21)[:, None]), 1)
    for item in [*range(20), 3, 3]:
        heaps = new_heaps(1, 1)
        catalogue.offer(heaps, padded_table(np.ones((1, 1))), np.arange(20) <= item, csr_of(np.zeros((1, 20))))
        assert read_heaps(heaps)[0].tolist() == [[item]]


@given(SEEDS)
def test_sparse_scores_are_offered_with_the_same_filters(seed):
    rng = np.random.default_rng(seed)
    scores, allowed, excluded = rng.integers(-3, 4, (9, 30)), rng.random(30) < 0.7, rng.random((9, 30)) < 0.3
    heaps = new_heaps(9, 12)
    offer(heaps, csr_of(scores), allowed, csr_of(excluded))
    assert read_heaps(heaps)[0].tolist() == best(scores, allowed & ~excluded & (scores != 0), 12)


def test_empty_places_are_filled_without_repeats_or_skipped_items():
    items = np.array([[2, -1, -1], [0, 1, 2], [-1, -1, -1]], np.int32)
    skip = csr_of(np.array([[0, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 1]]))
    fill(items, np.array([3, 2, 1, 0], np.int32), skip.indptr, skip.indices, np.zeros(4, bool))
    assert items.tolist() == [[2, 1, 0], [0, 1, 2], [2, -1, -1]]


@given(SEEDS, st.integers(1, 3))
def test_a_cap_keeps_the_first_items_of_each_category(seed, cap):
    rng = np.random.default_rng(seed)
    categories = rng.integers(-1, 3, 20).astype(np.int32)
    items = np.array([rng.permutation(20) for _ in range(4)], np.int32)
    for row, places in zip(categories[items].tolist(), cap_categories(items, categories, cap, 9), strict=True):
        expected = [place for place, kind in enumerate(row) if kind < 0 or row[:place].count(kind) < cap]
        assert places.tolist() == (expected + [-1] * 9)[:9]


def test_unit_rows_have_length_one_however_small_and_zero_stays_zero():
    rows = np.array([[3, 4], [0, 0], [3e-30, -4e-30], [3e30, 4e30]], np.float32)
    np.testing.assert_allclose(unit_rows(rows, 2), [[0.6, 0.8], [0, 0], [0.6, -0.8], [0.6, 0.8]], rtol=1e-6)


@given(SEEDS, st.integers(1, 12))
def test_a_filled_list_goes_on_with_the_first_items_that_it_may_take(seed, n):
    rng = np.random.default_rng(seed)
    lists = [rng.permutation(15)[:length].tolist() for length in rng.integers(0, n + 1, 8)]
    order, skipped = rng.permutation(15)[:12].astype(np.int32), rng.random((8, 15)) < 0.3
    found, skip = np.int32([(own + [-1] * n)[:n] for own in lists]), csr_of(skipped)
    fill(found, order, skip.indptr, skip.indices, np.zeros(15, bool))
    for user, own in enumerate(lists):
        more = [item for item in order if item not in own and not skipped[user, item]]
        assert found[user].tolist() == (own + more + [-1] * n)[:n]

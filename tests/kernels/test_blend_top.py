"""The top-N of a dense product plus a sparse one, and the bounds in bytes that prune it, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from daskrec.kernels import byte_tiles
from daskrec.kernels.blend import BlendItems, BlendUsers, offer_blended
from daskrec.kernels.byte_tiles import SHIFT, TILE, ByteTiles, tile_products
from daskrec.kernels.simd import store
from daskrec.kernels.top import new_heaps, read_heaps
from tests.kernels.dense import SEEDS, csr_of, padded_table


def top(users, items, votes, table, allowed, excluded, n):
    vectors = padded_table(items)
    tiles = ByteTiles.of(vectors, items.shape[1])
    heaps = new_heaps(len(users), n)
    offer_blended(
        heaps,
        BlendUsers(padded_table(users), csr_of(votes), csr_of(excluded)),
        BlendItems(vectors, tiles, csr_of(table[:, tiles.items]), allowed),
    )
    return read_heaps(heaps)


@given(SEEDS, st.sampled_from([1, 5, 33]), st.sampled_from([1, 10, 150]), st.sampled_from([0.02, 0.9]))
def test_lists_are_exact_and_ties_go_to_the_lower_item(seed, rank, n, share_allowed):
    """Whole numbers make every score exact. Some users and items have no vector, and are listed only for votes."""
    rng = np.random.default_rng(seed)
    n_items = rng.integers(1, 500)
    users = rng.integers(-2, 3, (12, rank)) * (rng.random((12, 1)) < 0.8)
    items = rng.integers(-2, 3, (n_items, rank)) * (rng.geometric(0.2, (n_items, 1)) - 1)
    votes = rng.integers(-1, 3, (12, 9)) * (rng.random((12, 9)) < 0.4)
    table = rng.integers(-10, 30, (9, n_items)) * (rng.random((9, n_items)) < 0.2)
    allowed = rng.random(n_items) < share_allowed
    excluded = rng.random((12, n_items)) < 0.1
    scores = users @ items.T + votes @ table
    scored = (users.any(axis=1)[:, None] & items.any(axis=1)) | (abs(votes) @ abs(table) > 0)

    found, found_scores = top(users, items, votes, table, allowed, excluded, n)
    for user, usable in enumerate(scored & allowed & ~excluded):
        expected = sorted(np.flatnonzero(usable), key=lambda item: (-scores[user, item], item))[:n]
        assert found[user].tolist() == expected + [-1] * (n - len(expected))
        assert found_scores[user, : len(expected)].tolist() == scores[user, expected].tolist()


@given(SEEDS, st.sampled_from([3, 65, 257]), st.sampled_from([1e-12, 1.0, 1e12]), st.sampled_from([1e-3, 0.05, 10.0]))
def test_pruning_in_bytes_changes_no_item_and_no_score(seed, rank, size, spread):
    """With a small spread, rounding to bytes reorders the items. A list of all items is made without pruning."""
    rng = np.random.default_rng(seed)
    users = rng.standard_normal((6, rank)) * size
    items = rng.standard_normal(rank) + spread * rng.standard_normal((400, rank))
    table = rng.standard_normal((6, 400)) * (rng.random((6, 400)) < 0.1) * size * spread
    arguments = users, items, np.eye(6), table, np.empty(0, bool), np.zeros((6, 400))
    for short, whole in zip(top(*arguments, 3), top(*arguments, 400), strict=True):
        np.testing.assert_array_equal(short, whole[:, :3])


@pytest.mark.parametrize("has_avx2", [True, False])
def test_products_of_bytes_are_those_of_the_rounded_vectors(monkeypatch, has_avx2):
    if not has_avx2:
        monkeypatch.setattr(byte_tiles, "cpu_features", str)
    rng = np.random.default_rng(0)
    vectors = padded_table(np.vstack([np.ones((1, 12)), rng.standard_normal((2 * TILE - 1, 12))]))
    tiles = ByteTiles.of(vectors, 12)
    numbers = tiles.numbers.swapaxes(1, 2).reshape(-1, 12).astype(int) - SHIFT
    errors = np.linalg.norm(vectors[tiles.items, :12] - numbers * tiles.scales[:, None], axis=1)
    largest = errors.reshape(2, TILE).max(axis=1)
    assert (largest <= tiles.errors).all()
    assert (tiles.errors < 1.1 * largest).all()

    @njit
    def products(user, numbers, out):
        for tile in range(len(numbers)):
            store(out, tile * TILE, tile_products(user, numbers, tile, np.int32(7)))

    found = np.empty(2 * TILE, np.float32)
    for user in np.full(12, byte_tiles.LARGEST_OF_USER, np.int8), rng.integers(-63, 64, 12, np.int8):
        products(user, tiles.numbers, found)
        np.testing.assert_array_equal(found, 7 + (numbers + SHIFT) @ user)

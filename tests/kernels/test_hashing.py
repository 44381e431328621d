"""Hashes, digests and what is drawn from them, against the same arithmetic in plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels.hashing import digest_entries, random_rows
from daskrec.kernels.sgd import shuffle
from tests.kernels.dense import SEEDS, csr_of, sparse_rows
from tests.kernels.test_draws import mix

FIRST_ROWS = st.sampled_from([0, 7, 2**31 - 100])


@given(SEEDS, FIRST_ROWS, st.integers(1, 16))
def test_a_starting_number_is_the_standardised_sum_of_four_draws(seed, first_row, rank):
    states = [mix(mix(seed) + first_row + row) for row in range(5)]
    hashes = np.array([[mix(state + j * 0x9E3779B97F4A7C15) for j in range(rank)] for state in states], np.uint64)
    draws = hashes.view(np.uint16).reshape(5, rank, 4) / 2**16
    expected = (draws - 0xFFFF / 2**17).sum(axis=2) / np.sqrt(4 / 12)
    np.testing.assert_allclose(random_rows(seed, first_row, 5, rank, 16)[:, :rank], expected, rtol=1e-6)


@given(SEEDS, FIRST_ROWS, st.booleans())
def test_a_digest_adds_up_a_hash_of_each_entry(seed, first_row, timed):
    rng = np.random.default_rng(seed)
    dense = sparse_rows(rng)
    dense = np.float32(dense * rng.standard_normal(dense.shape))
    cells = np.argwhere(dense).tolist()
    times = rng.integers(-(2**62), 2**62, len(cells) * timed)
    hashes = [mix(mix((first_row + i) * 2**32 + j) ^ int(dense.view(np.uint32)[i, j])) for i, j in cells]
    if timed:
        hashes = [mix(state ^ (time % 2**64)) for state, time in zip(hashes, times.tolist(), strict=True)]
    assert digest_entries(*csr_of(dense), times, first_row) == sum(hashes) % 2**64


@given(SEEDS, st.integers(0, 200))
def test_a_shuffle_is_fisher_and_yatess(seed, size):
    expected, state = list(range(size)), mix(seed)
    for place in reversed(range(1, size)):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        other = (state >> 32) * (place + 1) >> 32
        expected[place], expected[other] = expected[other], expected[place]
    found = np.arange(size, dtype=np.int32)
    shuffle(found, seed)
    assert found.tolist() == expected

"""The seeded draws against the same arithmetic in plain Python."""

import numpy as np
import pytest

from daskrec.kernels.csr import Csr
from daskrec.kernels.draws import hash_pairs, negatives


def mix(x):
    """The finaliser of SplitMix64."""
    z = (x + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def test_a_pair_hashes_as_the_formula_says():
    left, right = np.random.default_rng(0).integers(-(2**62), 2**62, (2, 20)).tolist()
    expected = [mix(mix(mix(7) + a) + b) >> 2 for a, b in zip(left, right, strict=True)]
    assert hash_pairs(7, np.array(left), np.array(right)).tolist() == expected


@pytest.mark.parametrize("draws", [None, 6])
def test_negatives_are_the_candidates_that_are_not_barred(draws):
    pool = [1, 2, 4, 7, 8]
    keys = [11, 5, 900, 3]
    is_barred = np.random.default_rng(0).random((4, 10)) < np.array([[0], [0.4], [0.6], [1]])
    rows, columns = np.nonzero(is_barred)
    barred = Csr.from_entries(rows, columns, np.ones(len(rows)), is_barred.shape)
    found = negatives(np.array(pool), barred, draws, np.array(keys), seed=7)
    for row, key in enumerate(keys):
        candidates = pool
        if draws:
            candidates = [pool[(mix(mix(mix(7) + key) + draw) >> 32) * len(pool) >> 32] for draw in range(draws)]
        assert found.span(row, row + 1).indices.tolist() == [item for item in candidates if not is_barred[row, item]]

"""The terms of sparse products, their counts and their sums, against dense arrays."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels.blend import voted_cells
from daskrec.kernels.item_to_item.counts import row_terms
from daskrec.kernels.reasons import add_rows, largest_terms, table_terms
from tests.kernels.dense import SEEDS, csr_of, sparse_rows


def votes_and_table(rng):
    """Whole numbers make every product exact."""
    votes = sparse_rows(rng)
    shape = votes.shape[1], 12
    return votes, rng.integers(-4, 5, shape) * (rng.random(shape) < 0.5)


@given(SEEDS)
def test_a_row_of_a_product_has_a_term_for_each_pair_of_entries_that_meet(seed):
    votes, table = votes_and_table(np.random.default_rng(seed))
    expected = np.count_nonzero(votes[:, :, None] * table, axis=(1, 2))
    np.testing.assert_array_equal(row_terms(csr_of(votes), csr_of(table).indptr), expected)


@given(SEEDS, st.integers(1, 4))
def test_each_set_of_votes_gives_the_cells_of_its_own_product(seed, sets):
    rng = np.random.default_rng(seed)
    votes, table = votes_and_table(rng)
    weights = votes[:, :, None] * rng.integers(-2, 3, (*votes.shape, sets))
    wanted = rng.random((len(votes), 12)) < rng.random((len(votes), 1))
    found = voted_cells(csr_of(votes).with_values(weights[votes != 0]), csr_of(table), csr_of(wanted), 12)
    np.testing.assert_array_equal(found, np.einsum("ujs,ji->uis", weights, table)[wanted])


@given(SEEDS, st.integers(1, 12))
def test_a_term_is_a_vote_times_a_cell_and_an_empty_place_has_none(seed, n):
    rng = np.random.default_rng(seed)
    votes, table = votes_and_table(rng)
    items = np.array([rng.permutation(12)[:n] for _ in votes])
    items[np.arange(n) >= rng.integers(0, n + 2, (len(votes), 1))] = -1
    users, voters = np.nonzero(votes)
    expected = votes[users, voters, None] * table[voters[:, None], items[users]] * (items[users] >= 0)
    np.testing.assert_array_equal(table_terms(csr_of(votes), csr_of(table), items, 12), expected)


@given(SEEDS, st.integers(0, 40))
def test_terms_are_added_to_their_rows_unless_they_have_none(seed, count):
    rng = np.random.default_rng(seed)
    sums, rows, terms = rng.integers(-9, 10, (6, 3)), rng.integers(-1, 6, count), rng.integers(-9, 10, (count, 3))
    found = np.float32(sums)
    add_rows(found, rows, terms)
    np.testing.assert_array_equal(found, sums + (np.arange(6)[:, None] == rows) @ terms)


@given(SEEDS)
def test_the_largest_term_must_be_positive_and_ties_go_to_the_lower_item(seed):
    rng = np.random.default_rng(seed)
    bought = sparse_rows(rng, most_columns=12) != 0
    terms = rng.integers(-3, 4, (*bought.shape, 5)) * bought[:, :, None]
    expected = np.where(terms.max(axis=1) > 0, terms.argmax(axis=1), -1)
    np.testing.assert_array_equal(largest_terms(csr_of(bought), np.float32(terms[bought])), expected)

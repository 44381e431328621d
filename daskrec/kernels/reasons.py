"""Split the scores of whole lists into a term for each past purchase, and find the largest term.

`items` (users, n) holds the lists, with −1 in an empty place. A table of terms has a row for each entry of the users'
histories, and a column for each place of that user's list.
"""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, kernel, plain

BATCH_VALUES = 1_000_000  # of the item vectors of users who are solved at once


class NormalEquations(NamedTuple):
    """User u's vector solves (diag(spectrum) + ridge[u] I + Σⱼ aⱼ yⱼ yⱼᵀ) x = Σⱼ bⱼ yⱼ, over their entries j.

    history: a row for each user, whose columns are rows of `vectors` and whose values are b. weights (nnz,): a.
    vectors (rows, k): y, in the eigenbasis of the Gram matrix of all items. spectrum (k,): its eigenvalues.
    """

    history: Csr
    weights: Array
    vectors: Array
    spectrum: Array
    ridge: Array


def least_squares_terms(equations: NormalEquations, items: Array) -> Array:
    """(nnz, n): the term bⱼ yⱼᵀ A⁻¹ yᵢ of entry j in the score of item i, where A is the user's system.

    `items` are rows of `equations.vectors`. Users whose histories are equally long are solved together.
    """
    history = equations.history
    terms = np.zeros((history.nnz, items.shape[1]), np.float32)
    lengths = history.counts()
    for length in np.unique(lengths[lengths > 0]).tolist():
        users = np.flatnonzero(lengths == length)
        batches = len(users) * (length + items.shape[1]) * len(equations.spectrum) // BATCH_VALUES + 1
        for batch in np.array_split(users, min(batches, len(users))):
            entries = history.indptr[batch, None] + np.arange(length)
            terms[entries] = history.values[entries, None] * _influences(equations, batch, entries, items[batch])
    return terms


def _influences(equations: NormalEquations, users: Array, entries: Array, items: Array) -> Array:
    """(users, h, n): Y A⁻¹ Tᵀ, where Y holds the vectors of a user's h entries and T those of their list.

    With M for the inverse of A's diagonal part, Woodbury's identity gives Y A⁻¹ = (I + Y M Yᵀ diag(a))⁻¹ Y M. That is
    the smaller system while h is below the rank.
    """
    past = equations.vectors[equations.history.indices[entries]]
    listed = equations.vectors[items].mT
    weights = equations.weights[entries][:, None, :]
    diagonal = (equations.spectrum + equations.ridge[users, None])[:, None, :]
    _, length, rank = past.shape
    if length >= rank:
        return np.asarray(past @ np.linalg.solve((past.mT * weights) @ past + diagonal * np.eye(rank), listed))
    scaled = past / diagonal
    return np.linalg.solve(np.eye(length) + (scaled @ past.mT) * weights, scaled @ listed)


def table_terms(votes: Csr, table: Csr, items: Array, n_items: int) -> Array:
    """(votes.nnz, n): the term votes[u, j] × table[j, i] of entry j in the score of item i."""
    terms = np.zeros((votes.nnz, items.shape[1]), np.float32)
    _table_terms(votes, table, plain(items, np.int32), np.full(n_items + 1, -1, np.int32), terms)
    return terms


def add_rows(sums: Array, rows: Array, terms: Array) -> None:
    """sums[rows[t]] += terms[t], for each t whose row is not −1. A row may come several times."""
    _add_rows(sums, plain(rows, np.int64), plain(terms, np.float32))


def largest_terms(history: Csr, terms: Array) -> Array:
    """(users, n): for each place, the item of the entry with the largest term, or −1 if no term is above 0."""
    found = np.full((history.n_rows, terms.shape[1]), -1, np.int32)
    _largest_terms(history.indptr, history.indices, terms, found)
    return found


@kernel
def _table_terms(votes: Csr, table: Csr, items: Array, places: Array, terms: Array) -> None:
    """`places` is −1 for every item on entry and on return. Its last cell takes the empty places."""
    vote_indptr, voters, weights = votes
    indptr, indices, values = table
    for user in range(len(items)):
        for place in range(items.shape[1]):
            places[items[user, place]] = place
        for t in range(vote_indptr[user], vote_indptr[user + 1]):
            for s in range(np.uint64(indptr[voters[t]]), np.uint64(indptr[voters[t] + 1])):
                place = places[np.uint32(indices[s])]
                if place >= 0:
                    terms[t, place] = weights[t] * values[s]
        for place in range(items.shape[1]):
            places[items[user, place]] = -1


@kernel
def _add_rows(sums: Array, rows: Array, terms: Array) -> None:
    for t in range(len(rows)):
        if rows[t] >= 0:
            for place in range(terms.shape[1]):
                sums[rows[t], place] += terms[t, place]


@kernel
def _largest_terms(indptr: Array, indices: Array, terms: Array, found: Array) -> None:
    for user in range(len(found)):
        for place in range(found.shape[1]):
            largest = np.float32(0)
            for t in range(indptr[user], indptr[user + 1]):
                if terms[t, place] > largest:
                    largest = terms[t, place]
                    found[user, place] = indices[t]

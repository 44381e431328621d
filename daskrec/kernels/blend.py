"""Scores that are a product of two dense vectors plus a cell of a sparse product, and their exact top-N.

    score(u, i) = users[u] · items[i] + Σ_j votes[u, j] table[j, i]

Any of the values may be negative. Dense vectors are float32, padded to a multiple of 16 columns.
"""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, kernel, plain
from daskrec.kernels.simd import LANES, ZERO, dot, load, prefetch, splat
from daskrec.kernels.top import key_score, make_key, push

AHEAD = 4  # votes between asking for a row of the table and reading it
UNTOUCHED = np.int32(-(2**31))  # the bits of −0.0, which no sum that has had 0.0 added to it can be
LOWEST = np.float32(-3e38)  # every score reaches this, apart from the −∞ of an excluded item


def voted_cells(votes: Csr, table: Csr, wanted: Csr, n_items: int) -> Array:
    """The cells of votes @ table at the entries of `wanted`, for several sets of votes in one pass over the table.

    votes.values is (nnz, sets). Returns (wanted.nnz, sets) float32.
    """
    cells = np.zeros((wanted.nnz, votes.values.shape[1]), np.float32)
    weights = plain(votes.values, np.float32)
    places = np.full(n_items, -1, np.int32)
    _voted_cells(votes.indptr, votes.indices, weights, *table, wanted.indptr, wanted.indices, places, cells)
    return cells


@kernel
def _voted_cells(
    vote_indptr: Array, voters: Array, weights: Array, indptr: Array, indices: Array, values: Array,
    wanted_indptr: Array, wanted: Array, places: Array, cells: Array,
) -> None:  # fmt: skip
    for row in range(len(wanted_indptr) - 1):
        first, last = wanted_indptr[row], wanted_indptr[row + 1]
        if first == last:
            continue
        for t in range(first, last):
            places[wanted[t]] = t
        for t in range(vote_indptr[row], vote_indptr[row + 1]):
            for s in range(np.uint64(indptr[voters[t]]), np.uint64(indptr[voters[t] + 1])):
                place = places[np.uint32(indices[s])]
                if place >= 0:
                    for k in range(cells.shape[1]):
                        cells[place, k] += weights[t, k] * values[s]
        for t in range(first, last):  # an item that is wanted twice was summed at its last place
            for k in range(cells.shape[1]):
                cells[t, k] = cells[places[wanted[t]], k]
        for t in range(first, last):
            places[wanted[t]] = -1


class NormedVectors(NamedTuple):
    """vectors (rows, width), and norms (rows,), which are rounded up so that their products bound every score."""

    vectors: Array
    norms: Array

    @classmethod
    def of(cls, vectors: Array) -> "NormedVectors":
        vectors = plain(vectors, np.float32)
        return cls(vectors, np.sqrt(np.vecdot(vectors, vectors)) * np.float32(1.0001) + np.float32(1e-18))


class Leaders(NamedTuple):
    """Each user's best items by the dense product alone and those products, (users, depth), as from `read_heaps`."""

    items: Array
    products: Array


def offer_voted(
    heaps: Array,
    users: Array,
    items: NormedVectors,
    votes: Csr,
    table: Csr,
    leaders: Leaders,
    allowed: Array,
    excluded: Csr,
) -> None:
    """Offer each user's heap the leaders, if any, and the items that have a term in votes @ table.

    The dense product of an item that is no leader is at most ‖x‖·‖y‖, and at most the last leader's. It is computed
    only if the item's votes and that bound together reach the heap.
    """
    sums = np.full(len(items.norms), -0.0, np.float32)
    space = sums, sums.view(np.int32), np.empty(len(sums) + 1, np.uint32)
    rules = plain(allowed, np.bool_), excluded.indptr, excluded.indices
    items = NormedVectors(plain(items.vectors, np.float32), plain(items.norms, np.float32))
    _offer_voted(heaps, NormedVectors.of(users), items, votes, table, leaders, rules, space)


@kernel
def _offer_voted(
    heaps: Array, users: NormedVectors, items: NormedVectors, votes: Csr, table: Csr, leaders: Leaders,
    rules: tuple[Array, Array, Array], space: tuple[Array, Array, Array],
) -> None:  # fmt: skip
    """space: each item's sum of votes, the bits of those sums, and room for a list of the items that have one."""
    leading, products = leaders
    user_vectors, user_norms = users
    item_vectors, item_norms = items
    vote_indptr, voters, weights = votes
    indptr, indices, values = table
    allowed, skip_indptr, skip = rules
    sums, bits, touched = space
    width = user_vectors.shape[1]
    last_vote = len(voters) - 1
    for user in range(len(heaps)):
        count = np.uint64(0)
        for t in range(vote_indptr[user], vote_indptr[user + 1]):
            prefetch(indptr, np.intp(voters[min(t + 2 * AHEAD, last_vote)]), (0,))
            later = indptr[np.uint32(voters[min(t + AHEAD, last_vote)])]
            prefetch(indices, later, (0, 0, 0))
            prefetch(values, later, (0, 0, 0))
            voter = np.uint32(voters[t])
            weight = weights[t]
            for s in range(np.uint64(indptr[voter]), np.uint64(indptr[voter + 1])):
                column = np.uint32(indices[s])
                before = sums[column]
                touched[count] = column
                count += np.uint64(np.float32(before).view(np.int32) == UNTOUCHED)
                sums[column] = before + (weight * values[s] + ZERO)

        for t in range(skip_indptr[user], skip_indptr[user + 1]):
            if bits[skip[t]] != UNTOUCHED:
                sums[skip[t]] = -np.inf

        ceiling = -LOWEST
        for place in range(leading.shape[1]):
            item = leading[user, place]
            if item < 0:
                ceiling = ZERO  # the other items have no vector
                break
            key = make_key(products[user, place] + sums[item], item)
            if key > heaps[user, 0]:
                push(heaps, user, key)
            if bits[item] != UNTOUCHED:
                sums[item] = -np.inf
            ceiling = max(products[user, place] * np.float32(1.00001), ZERO)

        norm = user_norms[user]
        bar = max(key_score(heaps[user, 0]), LOWEST)
        for t in range(count):
            column = touched[t]
            total = sums[column]
            bits[column] = UNTOUCHED
            if total + ceiling >= bar and total + norm * item_norms[column] >= bar and allowed[column]:
                lanes = splat(ZERO, (0,))
                for j in range(0, width, LANES):
                    own = load(user_vectors, user * width + j, (0,))
                    lanes = lanes + own * load(item_vectors, np.intp(column) * width + j, (0,))
                key = make_key(dot(lanes, splat(np.float32(1), (0,))) + total, np.int64(column))
                if key > heaps[user, 0]:
                    push(heaps, user, key)
                    bar = max(key_score(heaps[user, 0]), LOWEST)

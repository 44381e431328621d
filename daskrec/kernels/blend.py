"""Scores that are a product of two dense vectors plus a cell of a sparse product, and their exact top-N.

    score(u, i) = users[u] · items[i] + Σ_j votes[u, j] table[j, i]

Any of the values may be negative. Dense vectors are float32, padded to a multiple of 16 columns.
"""

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, kernel, plain
from daskrec.kernels.simd import LANES, ZERO, dot, load, prefetch, splat
from daskrec.kernels.top import key_score, make_key, push

AHEAD = 4  # votes between asking for a row of the table and reading it
UNTOUCHED = np.int32(-(2**31))  # the bits of −0.0, which no sum that has had 0.0 added to it can be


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


def offer_blended(
    heaps: Array,
    users: Array,
    items: Array,
    votes: Csr,
    table: Csr,
    leaders: tuple[Array, Array],
    allowed: Array,
    excluded: Csr,
) -> None:
    """Offer each user's heap the dense leaders, and every item with votes that could reach the heap.

    leaders: the best items by the dense product alone and those products, as `read_heaps` gives them. No other item
    has a larger product than the last leader, so an item needs its own only if its votes make up the difference.
    """
    sums = np.full(len(items), -0.0, np.float32)
    touched = np.empty(len(items) + 1, np.uint32)
    rules = plain(allowed, np.bool_), excluded.indptr, excluded.indices
    dense = plain(users, np.float32), plain(items, np.float32)
    _offer_blended(heaps, *dense, *votes, *table, *leaders, *rules, sums, sums.view(np.int32), touched)


@kernel
def _offer_blended(
    heaps: Array, users: Array, items: Array, vote_indptr: Array, voters: Array, weights: Array, indptr: Array,
    indices: Array, values: Array, leaders: Array, products: Array, allowed: Array, skip_indptr: Array, skip: Array,
    sums: Array, bits: Array, touched: Array,
) -> None:  # fmt: skip
    width, depth, last_vote = users.shape[1], leaders.shape[1], len(voters) - 1
    for user in range(len(heaps)):
        count = np.uint64(0)
        for t in range(vote_indptr[user], vote_indptr[user + 1]):
            prefetch(indptr, np.intp(voters[min(t + 2 * AHEAD, last_vote)]), (0,))
            later = indptr[np.uint32(voters[min(t + AHEAD, last_vote)])]
            prefetch(indices, later, (0, 0, 0))
            prefetch(values, later, (0, 0, 0))
            voter, weight = np.uint32(voters[t]), weights[t]
            for s in range(np.uint64(indptr[voter]), np.uint64(indptr[voter + 1])):
                column = np.uint32(indices[s])
                before = sums[column]
                touched[count] = column
                count += np.uint64(np.float32(before).view(np.int32) == UNTOUCHED)
                sums[column] = before + (weight * values[s] + ZERO)

        for t in range(skip_indptr[user], skip_indptr[user + 1]):
            if bits[skip[t]] != UNTOUCHED:
                sums[skip[t]] = -np.inf
        bound = ZERO  # with fewer leaders than places, the other items have no vector
        for place in range(depth):
            item = leaders[user, place]
            if item < 0:
                break
            key = make_key(products[user, place] + sums[item], item)
            if key > heaps[user, 0]:
                push(heaps, user, key)
            if bits[item] != UNTOUCHED:
                sums[item] = -np.inf
            if place == depth - 1:
                bound = products[user, place] + np.float32(1e-5) * abs(products[user, place])

        needed = key_score(heaps[user, 0]) - bound
        for t in range(count):
            column = touched[t]
            total = sums[column]
            bits[column] = UNTOUCHED
            if total >= needed and total > -np.inf and allowed[column]:
                lanes = splat(ZERO, (0,))
                for j in range(0, width, LANES):
                    lanes = lanes + load(users, user * width + j, (0,)) * load(items, np.intp(column) * width + j, (0,))
                key = make_key(dot(lanes, splat(np.float32(1), (0,))) + total, np.int64(column))
                if key > heaps[user, 0]:
                    push(heaps, user, key)
                    needed = key_score(heaps[user, 0]) - bound

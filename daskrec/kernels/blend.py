"""Scores that are a product of two dense vectors plus a cell of a sparse product, and their exact top-N.

    score(u, i) = users[u] · items[i] + Σ_j votes[u, j] table[j, i]

Any of the values may be negative. Dense vectors are float32, padded to a multiple of 16 columns.
"""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.byte_tiles import LARGEST_OF_USER, SHIFT, TILE, WORD, ByteTiles, quantise, tile_products
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, inline, kernel, plain, uncounted
from daskrec.kernels.simd import LANES, ZERO, above, dot, lanes, load, lowest_bit, prefetch, splat, store
from daskrec.kernels.top import EMPTY, key_item, key_score, make_key, push

AHEAD = 4  # votes between asking for a row of the table and reading it
UNTOUCHED = np.float32(-0.0)  # no sum that has had 0.0 added to it can be this
UNTOUCHED_BITS = UNTOUCHED.view(np.int32)
CLOSED = np.float32(-np.inf)  # the sum of an item that is excluded, or has been offered
LOWEST = np.float32(-3e38)
_LINE = lanes(LANES)
_TILE = lanes(TILE)


def voted_cells(votes: Csr, table: Csr, wanted: Csr, n_items: int) -> Array:
    """The cells of votes @ table at the entries of `wanted`, for several sets of votes in one pass over the table.

    votes.values is (nnz, sets). Returns (wanted.nnz, sets) float32.
    """
    cells = np.zeros((wanted.nnz, votes.values.shape[1]), np.float32)
    votes = votes.with_values(votes.values)
    _voted_cells(votes, table, (wanted.indptr, wanted.indices), np.full(n_items, -1, np.int32), cells)
    return cells


@kernel
def _voted_cells(votes: Csr, table: Csr, pairs: tuple[Array, Array], entries: Array, cells: Array) -> None:
    """entries (items,): all −1, as it is left. While a row is summed, it has each wanted item's entry."""
    vote_indptr, voters, weights = votes
    indptr, indices, values = table
    wanted_indptr, wanted = pairs
    for row in range(len(wanted_indptr) - 1):
        first = wanted_indptr[row]
        last = wanted_indptr[row + 1]
        if first == last:
            continue
        for t in range(first, last):
            entries[wanted[t]] = t
        for t in range(vote_indptr[row], vote_indptr[row + 1]):
            for s in range(np.uint64(indptr[voters[t]]), np.uint64(indptr[voters[t] + 1])):
                entry = entries[np.uint32(indices[s])]
                if entry >= 0:
                    for k in range(cells.shape[1]):
                        cells[entry, k] += weights[t, k] * values[s]
        for t in range(first, last):  # an item that is wanted twice was summed at its last entry
            for k in range(cells.shape[1]):
                cells[t, k] = cells[entries[wanted[t]], k]
        for t in range(first, last):
            entries[wanted[t]] = -1


class BlendUsers(NamedTuple):
    """vectors (m, width), votes (m, voters), and the items that each of the m users must not get."""

    vectors: Array
    votes: Csr
    excluded: Csr


class BlendItems(NamedTuple):
    """vectors (items, width) and their tiles. table (voters, places): its columns are places in the tiles.

    allowed: a flag for each item, or no flags if all are allowed.
    """

    vectors: Array
    tiles: ByteTiles
    table: Csr
    allowed: Array


class _Scratch(NamedTuple):
    """sums: the votes for each place. touched: the places that have votes. seeds (1, n): a heap of those with most.

    masks: a bit for each allowed item of each tile, once `is_masked` says so. rounded: the user's vector in bytes.
    bounds: of the scores in one tile.
    """

    sums: Array
    touched: Array
    seeds: Array
    masks: Array
    is_masked: Array
    rounded: Array
    bounds: Array


def offer_blended(heaps: Array, users: BlendUsers, items: BlendItems) -> None:
    """Offer each user's heap (m, n) every item that could enter it. A pair needs votes, or two nonzero vectors.

    The items with the most votes go first, which raises the score that the others need. The tiles follow, for as long
    as ‖x‖·‖y‖ reaches that score. After that only votes can make up the difference. Bounds in bytes decide which
    items of a tile are scored, and all scores are exact.
    """
    count, words, *_ = items.tiles.numbers.shape
    scratch = _Scratch(
        sums=np.full(count * TILE, UNTOUCHED),
        touched=np.empty(count * TILE + 1, np.uint32),
        seeds=np.empty((1, heaps.shape[1]), np.int64),
        masks=np.empty(count, np.int64),
        is_masked=np.zeros(count, bool),
        rounded=np.empty(words * WORD, np.int8),
        bounds=np.empty(TILE, np.float32),
    )
    users = users._replace(vectors=plain(users.vectors, np.float32))
    items = items._replace(vectors=plain(items.vectors, np.float32), allowed=plain(items.allowed, np.bool_))
    _offer_blended(heaps, users, items, scratch)


@uncounted
def _offer_blended(heaps: Array, users: BlendUsers, items: BlendItems, scratch: _Scratch) -> None:
    """See `offer_blended`. Each user leaves every sum UNTOUCHED for the next."""
    excluded = users.excluded
    sums = scratch.sums
    for user in range(len(heaps)):
        count = _add_votes(users.votes, user, items.table, scratch)
        for t in range(excluded.indptr[user], excluded.indptr[user + 1]):
            sums[items.tiles.places[excluded.indices[t]]] = CLOSED
        _offer_most_voted(heaps, users.vectors, user, items, count, scratch)
        length = np.sqrt(_product(users.vectors, user, users.vectors, user))
        scanned = 0
        if length > 0:
            length += np.float32(1e-18)
            scanned = _offer_tiles(heaps, users.vectors, user, length, items, scratch)

        bar = _bar(heaps, user)
        for t in range(count):  # beyond the scanned tiles, only items with votes can enter
            place = scratch.touched[t]
            total = sums[place]
            sums[place] = UNTOUCHED
            norm = items.tiles.norms[place // np.uint32(TILE)]
            if (place >= scanned) & (length * norm + total >= bar) and _is_allowed(items, place):
                bar = _offer_item(heaps, users.vectors, user, items, np.int64(place), total)
        for t in range(excluded.indptr[user], excluded.indptr[user + 1]):
            sums[items.tiles.places[excluded.indices[t]]] = UNTOUCHED


@inline
def _add_votes(votes: Csr, user: int, table: Csr, scratch: _Scratch) -> np.uint64:
    """Put the user's row of votes @ table in `sums`, and its places in `touched`. Returns their number."""
    indptr, indices, values = table
    voters = votes.indices
    last = len(voters) - 1
    count = np.uint64(0)
    for t in range(votes.indptr[user], votes.indptr[user + 1]):
        prefetch(indptr, np.intp(voters[min(t + 2 * AHEAD, last)]), _LINE)
        later = indptr[np.uint32(voters[min(t + AHEAD, last)])]
        prefetch(indices, later, _TILE)
        prefetch(values, later, _TILE)
        voter = np.uint32(voters[t])
        weight = votes.values[t]
        for s in range(np.uint64(indptr[voter]), np.uint64(indptr[voter + 1])):
            place = np.uint32(indices[s])
            before = scratch.sums[place]
            scratch.touched[count] = place
            count += np.uint64(np.float32(before).view(np.int32) == UNTOUCHED_BITS)
            scratch.sums[place] = before + (weight * values[s] + ZERO)
    return count


@inline
def _offer_most_voted(heaps: Array, users: Array, user: int, items: BlendItems, count: int, scratch: _Scratch) -> None:
    """Offer as many of the `count` touched items as the heap has room for, and close them."""
    seeds = scratch.seeds
    for t in range(seeds.shape[1]):
        seeds[0, t] = EMPTY
    least = ZERO
    for t in range(count):
        place = scratch.touched[t]
        if scratch.sums[place] > least and _is_allowed(items, place):
            push(seeds, 0, make_key(scratch.sums[place], np.int64(place)))
            least = max(key_score(seeds[0, 0]), ZERO)
    width = users.shape[1]
    for t in range(seeds.shape[1]):
        if seeds[0, t] != EMPTY:
            for j in range(0, width, LANES):
                prefetch(items.vectors, np.intp(items.tiles.items[key_item(seeds[0, t])]) * width + j, _LINE)
    for t in range(seeds.shape[1]):
        if seeds[0, t] != EMPTY:
            seed = key_item(seeds[0, t])
            _offer_item(heaps, users, user, items, seed, scratch.sums[seed])
            scratch.sums[seed] = CLOSED


@inline
def _offer_tiles(heaps: Array, users: Array, user: int, length: float, items: BlendItems, scratch: _Scratch) -> int:
    """Offer tiles until no product can enter the heap. `length` is the user's norm. Returns the first place left."""
    tiles = items.tiles
    scale, error = quantise(users, user, LARGEST_OF_USER, scratch.rounded)
    unshift = 0
    for j in range(len(scratch.rounded)):
        unshift -= SHIFT * scratch.rounded[j]
    rounding = np.float32(2.5e-7) * np.float32(users.shape[1]) * length  # of a product in float32, for a norm of 1
    bar = _bar(heaps, user)
    for first in range(0, tiles.n_nonzero, TILE):
        tile = first // TILE
        norm = tiles.norms[tile]
        if length * norm < bar:
            return first
        hits = _allowed_lanes(items, tile, scratch)
        if not hits:
            continue
        slack = length * tiles.errors[tile] + error * (norm + tiles.errors[tile]) + rounding * norm + np.float32(1e-37)
        products = tile_products(scratch.rounded, tiles.numbers, tile, np.int32(unshift))
        bounds = (products * load(tiles.scales, first, _TILE) * scale + slack) + load(scratch.sums, first, _TILE)
        hits &= above(bounds, bar)
        if hits:
            store(scratch.bounds, 0, bounds)
        while hits:
            lane = lowest_bit(hits)
            hits &= hits - 1
            if scratch.bounds[lane] >= bar:
                bar = _offer_item(heaps, users, user, items, first + lane, scratch.sums[first + lane])
    return tiles.n_nonzero


@inline
def _allowed_lanes(items: BlendItems, tile: int, scratch: _Scratch) -> np.int64:
    """A bit for each item of a tile that is allowed and has a vector. Tiles that no user reaches cost nothing."""
    if not scratch.is_masked[tile]:
        mask = np.int64(0)
        for lane in range(min(TILE, items.tiles.n_nonzero - tile * TILE)):
            mask |= np.int64(_is_allowed(items, tile * TILE + lane)) << lane
        scratch.masks[tile] = mask
        scratch.is_masked[tile] = True
    return scratch.masks[tile]


@inline
def _is_allowed(items: BlendItems, place: int) -> bool:
    return len(items.allowed) == 0 or items.allowed[np.uint32(items.tiles.items[place])]


@inline
def _offer_item(heaps: Array, users: Array, user: int, items: BlendItems, place: int, votes: float) -> np.float32:
    """Offer the exact score of the item in one place. Returns the score that the next item needs."""
    item = np.int64(items.tiles.items[place])
    key = make_key(_product(users, user, items.vectors, item) + votes, item)
    if key > heaps[user, 0]:
        push(heaps, user, key)
    return _bar(heaps, user)


@inline
def _bar(heaps: Array, user: int) -> np.float32:
    """The score that an item needs to enter the heap. It is finite, so that a CLOSED item never has it."""
    return max(key_score(heaps[user, 0]), LOWEST)


@inline
def _product(left: Array, row: int, right: Array, column: int) -> np.float32:
    width = left.shape[1]
    sums = splat(ZERO, _LINE)
    for j in range(0, width, LANES):
        sums = sums + load(left, row * width + j, _LINE) * load(right, column * width + j, _LINE)
    return dot(sums, splat(np.float32(1), _LINE))

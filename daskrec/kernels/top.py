"""Exact top-N.

A user's best items so far are a heap of int64 keys. A key orders by score and then by lower item number, so ties
break the same way however the work is cut.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, search
from daskrec.kernels.dense import GROUP, group_products, store_group, widest
from daskrec.kernels.jit import Array, inline, kernel, plain, uncounted
from daskrec.kernels.quantised import RUN, QuantisedTiles, QuantisedUsers, least_sum, reaching, register_lanes
from daskrec.kernels.simd import LANES, ZERO, Lanes, above, aligned, load, lowest_bit, splat, store

TILE = 64  # items scored together
CHUNK = 192  # users that share one pass over the catalogue
# The tiles, for each place in a list, that are scored exactly before the rest are sifted. Where the norms prune well,
# HEAD leaves nothing to sift, so the catalogue is never quantised. From MANY users on, that is repaid, and one will do.
HEAD = 8
MANY = 4000
QUANTISED_FROM = 1 << 22  # products of a user and a tile's row that are left, below which 8 bits do not pay
ROOM = CHUNK + GROUP  # for a list of a chunk's users, with its padding
KEPT_MASKS = 4
EMPTY = np.int64(-0x7F800001 << 32 | 0xFFFFFFFF)  # the best key with a score of −∞
LOW = 0xFFFFFFFF  # the half of a key that holds its item


def new_heaps(users: int, n: int) -> Array:
    """(users, n) empty places. The first of each row always holds its worst key."""
    return np.full((users, n), EMPTY)


def read_heaps(heaps: Array) -> tuple[Array, Array]:
    """Items (−1 for an empty place) and scores, best first."""
    items = np.empty(heaps.shape, np.int32)
    scores = np.empty(heaps.shape, np.float32)
    _read(np.sort(heaps, axis=1), items, scores)
    return items, scores


@kernel
def _read(ascending: Array, items: Array, scores: Array) -> None:
    n = items.shape[1]
    for user in range(len(items)):
        for place in range(n):
            key = ascending[user, n - 1 - place]
            items[user, place] = -1 if key == EMPTY else key_item(key)
            scores[user, place] = key_score(key)


@inline
def make_key(score: float, item: int) -> np.int64:
    bits = np.int64(np.float32(np.float32(score) + ZERO).view(np.int32))  # adding zero turns −0 into 0
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | (LOW - item)


@inline
def key_item(key: int) -> int:
    return LOW - (key & LOW)


@inline
def key_score(key: int) -> np.float32:
    bits = key >> 32
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


@inline
def push(heaps: Array, user: int, key: int) -> None:
    """Put `key` in the place of the user's worst, heaps[user, 0], which it must beat."""
    one = np.uint64(1)  # unsigned indices need no check for negative values
    n = np.uint64(heaps.shape[1])
    row = np.uint64(user)
    place = np.uint64(0)
    child = one
    while child < n:
        child += np.uint64(heaps[row, min(child + one, n - one)] < heaps[row, child])
        if heaps[row, child] >= key:
            break
        heaps[row, place] = heaps[row, child]
        place = child
        child += child + one
    heaps[row, place] = key


def offer(heaps: Array, scores: Csr, allowed: Array, excluded: Csr) -> None:
    """Offer each user's stored scores to their heap, for the items that are allowed and not excluded for them."""
    _offer(heaps, *scores, plain(allowed, np.bool_), excluded.indptr, excluded.indices)


@kernel
def _offer(
    heaps: Array, indptr: Array, indices: Array, scores: Array, allowed: Array, skip_indptr: Array, skip: Array
) -> None:
    for user in range(len(heaps)):
        for t in range(indptr[user], indptr[user + 1]):
            item = indices[t]
            key = make_key(scores[t], item)
            if (
                key > heaps[user, 0]
                and allowed[item]
                and search(skip, skip_indptr[user], skip_indptr[user + 1], item) < 0
            ):
                push(heaps, user, key)


@kernel
def fill(items: Array, order: Array, skip_indptr: Array, skip: Array, listed: Array) -> None:
    """Fill the empty places of each list in `items` (m, n) from `order`, without repeats or skipped items.

    listed: a false flag for every item, which is left as it came.
    """
    n = items.shape[1]
    for user in range(len(items)):
        if items[user, n - 1] >= 0:
            continue
        given = 0
        while items[user, given] >= 0:
            listed[items[user, given]] = True
            given += 1
        place = given
        for item in order:
            if not listed[item] and search(skip, skip_indptr[user], skip_indptr[user + 1], item) < 0:
                items[user, place] = item
                place += 1
                if place == n:
                    break
        for place in range(given):
            listed[items[user, place]] = False


@kernel
def cap_categories(items: Array, categories: Array, cap: int, n: int) -> Array:
    """The first n places of each list in `items` (m, depth) that leave at most `cap` items of one category.

    Returns (m, n), with −1 where there are fewer.
    """
    places = np.full((len(items), n), -1)
    used = np.zeros(categories.max() + 2, np.int64)  # the last is for the category −1, which has no cap
    for user in range(len(items)):
        taken = 0
        for place in range(items.shape[1]):
            if taken == n or items[user, place] < 0:
                break
            category = categories[items[user, place]]
            if category < 0 or used[category] < cap:
                used[category] += 1
                places[user, taken] = place
                taken += 1
        for place in places[user, :taken]:
            used[categories[items[user, place]]] = 0
    return places


@dataclass(frozen=True)
class Catalogue:
    """Item vectors by falling norm, in tiles (tiles, rank, 64).

    A score is at most ‖x‖·‖y‖, so a user is finished once that bound falls below their n-th score.
    """

    tiles: Array
    items: Array  # the item in each place, −1 for padding
    norms: Array  # the largest in each tile
    masks: Array  # a bit for each place of a tile that has an item
    _latest: dict[int, tuple[Array, Array]] = field(default_factory=dict, repr=False)  # see `_allowed_masks`

    @classmethod
    def of(cls, vectors: Array, rank: int, first_item: int = 0, usable: Array | None = None) -> "Catalogue":
        norms = np.sqrt(np.vecdot(vectors, vectors))
        order = np.argsort(-norms)
        if usable is not None:
            order = order[usable[order]]
        count = -(-len(order) // TILE)
        items = np.full(count * TILE, -1, np.int32)
        items[: len(order)] = order + first_item
        tiles = aligned(count, rank * TILE).reshape(count, rank, TILE)
        _pack(plain(vectors, np.float32), items, first_item, tiles)
        return cls(tiles, items, norms[order[::TILE]] * np.float32(1.0001) + np.float32(1e-18), _bits(items >= 0))

    def offer(self, heaps: Array, users: Array, allowed: Array | None, excluded: Csr, floor: float = -3e38) -> None:
        """Offer every item with a score of at least `floor` to the heap of each of `users` (m, at least rank).

        A zero vector says nothing about its user, who is offered nothing. The flags in `allowed` must never change.
        """
        masks = self.masks if allowed is None else self._allowed_masks(allowed)
        users = plain(users, np.float32)
        squares = np.vecdot(users, users)
        lengths = np.where(squares > 0, np.sqrt(squares) + np.float32(1e-18), np.float32(np.nan))  # NaN passes no bound
        lists = _HeapState(heaps, np.full(len(users), floor, np.float32), excluded.indptr, excluded.indices)
        tiles = _Tiles(self.tiles, self.items, self.norms, masks)
        count = len(self.tiles)
        rank = self.tiles.shape[1]
        head = (HEAD if len(users) < MANY else 1) * heaps.shape[1]
        if not register_lanes() or len(users) < 2 * GROUP or len(users) * rank * (count - head) < QUANTISED_FROM:
            _scan(lists, users, lengths, tiles, 0, count, None, widest())
            return
        _scan(lists, users, lengths, tiles, 0, head, None, widest())
        least_norms = np.nan_to_num(lists.bars.astype(np.float64) / lengths, nan=np.inf)
        left = np.searchsorted(-self.norms[head:], -least_norms).sum()
        rough = (QuantisedUsers.of(users[:, :rank]), self._quantised) if left * rank >= QUANTISED_FROM else None
        _scan(lists, users, lengths, tiles, head, count, rough, widest())

    def _allowed_masks(self, allowed: Array) -> Array:
        """Prepared rules pass the same array every time, so the masks of the last few arrays are kept."""
        kept = self._latest.get(id(allowed))
        if kept is None or kept[0] is not allowed:
            kept = allowed, self.masks & _bits(allowed[self.items])
            if len(self._latest) >= KEPT_MASKS:
                self._latest.clear()
            self._latest[id(allowed)] = kept
        return kept[1]

    @cached_property
    def _quantised(self) -> QuantisedTiles:
        return QuantisedTiles.of(self.tiles)


class _Tiles(NamedTuple):
    """A Catalogue's arrays, where `masks` has only the allowed items."""

    vectors: Array
    items: Array
    norms: Array
    masks: Array


class _HeapState(NamedTuple):
    """Each user's heap, the score that an item needs to enter it, and the items to skip, in CSR form."""

    heaps: Array
    bars: Array
    skip_indptr: Array
    skip: Array


def _bits(flags: Array) -> Array:
    return np.packbits(flags, bitorder="little").view("<i8")


@kernel
def _pack(vectors: Array, items: Array, first_item: int, tiles: Array) -> None:
    for place in range(len(items)):
        for j in range(tiles.shape[1]):
            tiles[place // TILE, j, place % TILE] = vectors[items[place] - first_item, j] if items[place] >= 0 else 0


@kernel
def _scan(
    lists: _HeapState, users: Array, lengths: Array, tiles: _Tiles, start: int, stop: int, rough: Any, width: Lanes
) -> None:
    """Offer the tiles from `start` up to `stop` to `users` (m, at least rank), whose norms are `lengths`.

    rough: None, or the QuantisedUsers and the QuantisedTiles, which then rule out most tiles for most users.

    Users go through the tiles in chunks. `active` has those of a chunk whom a later tile could still give a better
    item. For each part of a tile, `asked` has those of them whom the rough scores have not ruled out. They are scored
    six at a time, and a user's `hits` is the bit set of the items that may be better.
    """
    vectors, _, norms, masks = tiles
    bars = lists.bars
    rank = vectors.shape[1]
    step = len(width) * LANES
    active = np.empty(ROOM, np.uint32)
    least = np.zeros(ROOM, np.int32)
    asked = active if rough is None else np.empty(TILE // step * ROOM, np.uint32)
    n_asked = np.empty(TILE // step, np.int64)
    scores = np.empty((GROUP, step), np.float32)
    hits = np.empty(GROUP, np.int64)
    for first in range(0, len(users), CHUNK):
        count = min(CHUNK, len(users) - first)
        for g in range(count):
            active[g] = first + g
            bars[first + g] = max(key_score(lists.heaps[first + g, 0]), bars[first + g])
        for tile in range(start, stop):
            if rough is None or tile == start or tile % RUN == 0:
                kept = 0
                for g in range(count):
                    user = active[g]
                    active[kept] = user
                    kept += lengths[user] * norms[tile] >= bars[user]
                count = kept
                if count == 0:
                    break
                for g in range(count, count + GROUP):
                    active[g] = active[count - 1]
                if rough is not None:
                    for g in range(count):
                        user = active[g]
                        run = tile // RUN
                        least[g] = least_sum(rough[0], user, lengths[user], rough[1], run, norms[tile], bars[user])
            if not masks[tile]:
                continue
            if rough is not None:
                _sift(rough[0].words, active, least, count, rough[1].words, tile, asked, n_asked, width)
            for part in range(TILE // step):
                mask = masks[tile] >> part * step
                at = tile * rank * TILE + part * step
                low = 0 if rough is None else part * ROOM
                high = count if rough is None else low + n_asked[part]
                for g in range(low, high, GROUP):
                    some = _six(asked, g)
                    if high - g > 1:
                        s = group_products(users, some, vectors, at, TILE, rank, width)
                        h0, h1, h2 = above(s[0], bars[some[0]]), above(s[1], bars[some[1]]), above(s[2], bars[some[2]])
                        h3, h4, h5 = above(s[3], bars[some[3]]), above(s[4], bars[some[4]]), above(s[5], bars[some[5]])
                        if not (h0 | h1 | h2 | h3 | h4 | h5) & mask:
                            continue
                        hits[0], hits[1], hits[2], hits[3], hits[4], hits[5] = h0, h1, h2, h3, h4, h5
                        store_group(scores, (0, 1, 2, 3, 4, 5), 0, s)
                    else:
                        own = splat(ZERO, width)
                        for j in range(rank):
                            own = own + load(vectors, at + j * TILE, width) * users[some[0], j]
                        hits[0] = above(own, bars[some[0]])
                        store(scores, 0, own)
                    for member in range(min(GROUP, high - g)):
                        user = asked[g + member]
                        bits = hits[member] & mask
                        while bits:
                            lane = lowest_bit(bits)
                            bits &= bits - 1
                            item = tiles.items[np.uint64(tile * TILE + part * step + lane)]
                            key = make_key(scores[member, np.uint64(lane)], item)
                            skipped = lists.skip_indptr[user], lists.skip_indptr[user + 1]
                            if key > lists.heaps[user, 0] and search(lists.skip, *skipped, item) < 0:
                                push(lists.heaps, user, key)
                        bars[user] = max(key_score(lists.heaps[user, 0]), bars[user])


@uncounted
def _sift(
    users: Array, active: Array, least: Array, count: int, tiles: Array, tile: int,
    asked: Array, n_asked: Array, width: Lanes,
) -> None:  # fmt: skip
    """List in `asked` (parts × ROOM,) the first `count` active users who reach their `least` in each part of a tile.

    users, tiles: the quantised words. Each list is padded with a user, so that it can be read six at a time.
    """
    step = len(width) * LANES
    for part in range(TILE // step):
        n_asked[part] = 0
    for g in range(0, count, GROUP):
        some = _six(active, g)
        limits = _six(least, g)
        for part in range(TILE // step):
            members = reaching(users, some, limits, tiles, tile * tiles.shape[1] * TILE + part * step, width)
            members &= (1 << min(GROUP, count - g)) - 1
            while members:
                asked[part * ROOM + n_asked[part]] = active[g + lowest_bit(members)]
                n_asked[part] += 1
                members &= members - 1
    for part in range(TILE // step):
        for g in range(GROUP):
            asked[part * ROOM + n_asked[part] + g] = active[0]


@inline
def _six(values: Array, at: int) -> Any:
    return values[at], values[at + 1], values[at + 2], values[at + 3], values[at + 4], values[at + 5]

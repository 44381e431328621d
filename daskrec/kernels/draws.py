"""Seeded draws that depend on what is drawn for, and never on how the data is cut into blocks."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, search
from daskrec.kernels.hashing import mix
from daskrec.kernels.jit import Array, kernel, plain

HASH_RANGE = 2**62  # a hash is uniform from 0 up to this


def hash_pairs(seed: int, left: Array, right: Array) -> Array:
    """mix(mix(mix(seed) + left) + right) >> 2 for each pair of int64 keys, as int64. All three arrays are (n,)."""
    drawn = np.empty(len(left), np.int64)
    _hash_pairs(seed % 2**63, plain(left, np.int64), plain(right, np.int64), drawn)
    return drawn


@kernel
def _hash_pairs(seed: int, left: Array, right: Array, drawn: Array) -> None:
    for t in range(len(drawn)):
        drawn[t] = mix(mix(mix(seed) + np.uint64(left[t])) + np.uint64(right[t])) >> np.uint64(2)


def negatives(pool: Array, barred: Csr, draws: int | None, keys: Array, seed: int) -> Csr:
    """For each row, items of the ascending `pool` that are not `barred` to it: all, or those of `draws` draws.

    Draws are with replacement, and follow from the seed and the row's key. They come in the order drawn.
    """
    room = barred.n_rows * (len(pool) if draws is None else draws)
    indptr = np.zeros(barred.n_rows + 1, np.int64)
    items = np.empty(room, np.int32)
    if len(pool):
        sampling = _Sampling(plain(pool, np.int32), draws or 0, plain(keys, np.int64), seed % 2**63)
        _negatives(sampling, barred.indptr, barred.indices, indptr, items)
    return Csr(indptr, items[: indptr[-1]], np.empty(indptr[-1], np.float32))


class _Sampling(NamedTuple):
    """The arguments of `negatives`. With 0 draws, every item of the pool is taken."""

    pool: Array
    draws: int
    keys: Array
    seed: int


@kernel
def _negatives(sampling: _Sampling, barred_indptr: Array, barred: Array, indptr: Array, items: Array) -> None:
    """Fill `indptr` and `items`. Each candidate is written, and then overwritten by the next if it is barred."""
    pool, draws, keys, seed = sampling
    count = 0
    size = np.uint64(len(pool))
    for row in range(len(keys)):
        first = barred_indptr[row]
        last = barred_indptr[row + 1]
        if draws:
            state = mix(mix(seed) + np.uint64(keys[row]))
            for draw in range(draws):
                item = pool[(mix(state + np.uint64(draw)) >> np.uint64(32)) * size >> np.uint64(32)]
                items[count] = item
                count += search(barred, first, last, item) < 0
        else:
            for item in pool:
                while first < last and barred[first] < item:
                    first += 1
                items[count] = item
                count += first == last or barred[first] != item
        indptr[row + 1] = count

"""Hash tables that number keys, and random numbers that depend only on seed and position."""

import numpy as np

from daskrec.kernels.csr import take
from daskrec.kernels.jit import Array, inline, kernel, plain
from daskrec.kernels.simd import prefetch

AHEAD = 16
FEW_KEYS = 2**17 - 1  # distinct ones, whose table stays in the cache. It is tried first.
CROWDED = 256
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def mix(value: int) -> np.uint64:
    """The finaliser of SplitMix64: a bijection in which every bit affects every other."""
    z = np.uint64(value) + GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def _slot(key: int, shift: np.uint64) -> np.uint64:
    z = np.uint64(key) * np.uint64(0xBF58476D1CE4E5B9)
    return (z ^ (z >> np.uint64(32))) * np.uint64(0x94D049BB133111EB) >> shift


class KeyTable:
    """Numbers int64 keys 0, 1, ..., and finds them again. `firsts` is where each first appears.

    The numbers follow the keys' hashes. So looking up one table's keys in another reads memory in order, which on a
    large table is several times faster than at random.
    """

    def __init__(self, keys: Array) -> None:
        keys = plain(keys, np.int64)
        codes = np.empty(len(keys), np.int32)
        for most in min(len(keys), FEW_KEYS), len(keys):
            bits = most.bit_length() + 1
            firsts = np.empty(most, np.int32)
            self.slots = np.zeros(1 << bits, np.int32)
            self.shift = np.uint64(64 - bits)
            if (count := _number(keys, self.slots, self.shift, np.empty(most, np.int64), firsts, codes)) >= 0:
                break
        order = np.empty(count + 1, np.int32)
        numbers = np.empty(count, np.int32)
        _renumber(self.slots, order, numbers)
        self.codes = take(numbers, codes)
        self.firsts = take(firsts, order[:count])
        self.distinct = take(keys, self.firsts)

    def find(self, keys: Array) -> Array:
        """Where each key first appears among the table's, or −1."""
        found = np.empty(len(keys), np.int32)
        _find(plain(keys, np.int64), self.slots, self.shift, self.distinct, self.firsts, found)
        return found


@kernel
def _number(keys: Array, slots: Array, shift: np.uint64, distinct: Array, firsts: Array, codes: Array) -> int:
    """Open addressing. A slot holds a key's number plus one, and 0 while it is free.

    A table that has no room for every key gives up, with −1, once it is full or keys in hash order crowd one end.
    """
    mask = np.uint64(len(slots) - 1)
    count = 0
    for t in range(len(keys)):
        if t + 2 * AHEAD < len(keys):
            prefetch(slots, np.intp(_slot(keys[t + 2 * AHEAD], shift)), (0,))
            prefetch(distinct, slots[_slot(keys[t + AHEAD], shift)] - 1, (0,))
        key = keys[t]
        slot = home = _slot(key, shift)
        while slots[slot] and distinct[np.uint32(slots[slot] - 1)] != key:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            if len(distinct) < len(keys) and (count == len(distinct) or (slot - home) & mask > CROWDED):
                return -1
            distinct[count] = key
            firsts[count] = t
            count += 1
            slots[slot] = count
        codes[t] = slots[slot] - 1
    return count


@kernel
def _renumber(slots: Array, order: Array, numbers: Array) -> None:
    """Number the keys by their slots. order[new] is the old number, with a spare place, and numbers[old] the new."""
    count = 0
    for slot in range(len(slots)):
        order[np.uint64(count)] = slots[slot] - 1
        taken = slots[slot] > 0
        count += taken
        slots[slot] = count * taken
    for new in range(count):
        numbers[np.uint32(order[new])] = new


@kernel
def _find(keys: Array, slots: Array, shift: np.uint64, distinct: Array, firsts: Array, found: Array) -> None:
    mask = np.uint64(len(slots) - 1)
    for t in range(len(keys)):
        if t + 2 * AHEAD < len(keys):
            prefetch(slots, np.intp(_slot(keys[t + 2 * AHEAD], shift)), (0,))
            number = slots[_slot(keys[t + AHEAD], shift)] - 1
            prefetch(distinct, number, (0,))
            prefetch(firsts, number, (0,))
        slot = _slot(keys[t], shift)
        while slots[slot] and distinct[np.uint32(slots[slot] - 1)] != keys[t]:
            slot = (slot + np.uint64(1)) & mask
        found[t] = firsts[np.uint32(slots[slot] - 1)] if slots[slot] else -1


def random_rows(seed: int, first_row: int, rows: int, rank: int, width: int) -> Array:
    """(rows, width) float32, zero beyond `rank`, else bell-shaped with mean 0 and variance 1.

    Each number depends only on the seed, its row and its column, so blocks can be cut anywhere.
    """
    table = np.zeros((rows, width), np.float32)
    _random_rows(seed % 2**63, int(first_row), rank, table)
    return table


@kernel
def _random_rows(seed: int, first_row: int, rank: int, table: Array) -> None:
    low = np.uint64(0xFFFF)
    for row in range(len(table)):
        state = mix(mix(seed) + np.uint64(first_row + row))
        for j in range(rank):
            z = mix(state + np.uint64(j) * GOLDEN)
            four = (z & low) + (z >> np.uint64(16) & low) + (z >> np.uint64(32) & low) + (z >> np.uint64(48))
            table[row, j] = np.float32(np.int64(four) - 2 * 0xFFFF) * np.float32(3**0.5 / 0x10000)


@kernel
def digest_entries(indptr: Array, indices: Array, values: Array, times: Array, first_row: int) -> np.uint64:
    """A sum of one hash for each entry, which is the same in any order and for any cut into blocks."""
    total = np.uint64(0)
    for row in range(len(indptr) - 1):
        for t in range(indptr[row], indptr[row + 1]):
            state = mix(mix((first_row + row) << 32 | indices[t]) ^ np.uint64(np.float32(values[t]).view(np.uint32)))
            total += mix(state ^ np.uint64(times[t])) if len(times) else state
    return total

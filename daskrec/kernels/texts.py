"""Hash, compare and order texts. Text i is the bytes text[starts[i]:starts[i + 1]]."""

import numpy as np

from daskrec.kernels.hashing import mix
from daskrec.kernels.jit import Array, inline, plain, uncounted


def hash_texts(starts: Array, text: Array) -> Array:
    """An int64 hash of each text. Different texts may, very rarely, share one."""
    hashes = np.empty(len(starts) - 1, np.int64)
    _hash_texts(plain(starts, np.int64), plain(text, np.uint8), hashes)
    return hashes


@uncounted
def _hash_texts(starts: Array, text: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        at = starts[i]
        stop = starts[i + 1]
        state = np.uint64(stop - at)
        while stop - at > 8:
            state = mix(state ^ _word(text, at))
            at += 8
        last = _word(text, stop - 8) if stop - starts[i] >= 8 else _short(text, at, stop)
        hashes[i] = mix(mix(state) ^ last)


@inline
def _word(text: Array, at: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(8):
        word |= np.uint64(text[np.uint64(at + byte)]) << np.uint64(8 * byte)
    return word


@inline
def _short(text: Array, at: int, stop: int) -> np.uint64:
    """Up to 7 bytes as a number, the first highest. Reading 8 at once spares a loop of varying length."""
    word = np.uint64(0)
    if stop >= 8:
        for byte in range(8):
            word = word << np.uint64(8) | np.uint64(text[np.uint64(stop - 8 + byte)])
        return word & ((np.uint64(1) << np.uint64(8 * (stop - at))) - np.uint64(1))
    for t in range(at, stop):
        word = word << np.uint64(8) | np.uint64(text[t])
    return word


def same_texts(starts: Array, text: Array, known_starts: Array, known: Array, codes: Array) -> bool:
    """Whether each text is the known one that its code names."""
    bounds = (plain(x, np.int64) for x in (starts, known_starts))
    data = (plain(x, np.uint8) for x in (text, known))
    return _same_texts(*bounds, *data, codes)


@uncounted
def _same_texts(starts: Array, known_starts: Array, text: Array, known: Array, codes: Array) -> bool:
    differences = np.uint64(0)
    for i in range(len(codes)):
        at = starts[i]
        other = known_starts[np.uint32(codes[i])]
        size = starts[i + 1] - at
        if size != known_starts[np.uint32(codes[i] + 1)] - other:
            return False
        if size < 8:
            for t in range(size):
                differences |= np.uint64(text[np.uint64(at + t)] ^ known[np.uint64(other + t)])
        else:
            for t in range(0, size, 8):
                differences |= _word(text, at + min(t, size - 8)) ^ _word(known, other + min(t, size - 8))
    return differences == 0


def first_bytes(starts: Array, text: Array) -> Array:
    """A uint64 for each text that never contradicts their order: the 8 bytes after those that all start with."""
    found = np.empty(len(starts) - 1, np.uint64)
    _first_bytes(plain(starts, np.int64), plain(text, np.uint8), found)
    return found


@uncounted
def _first_bytes(starts: Array, text: Array, found: Array) -> None:
    common = starts[1] - starts[0]
    for i in range(len(found)):
        same = 0
        while same < min(common, starts[i + 1] - starts[i]) and text[starts[i] + same] == text[starts[0] + same]:
            same += 1
        common = same
    for i in range(len(found)):
        word = np.uint64(0)
        for at in range(starts[i] + common, starts[i] + common + 8):
            word = word << np.uint64(8) | np.uint64(text[at] if at < starts[i + 1] else 0)
        found[i] = word

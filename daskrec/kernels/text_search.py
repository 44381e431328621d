"""Binary search among sorted texts. Text i is the bytes text[starts[i]:starts[i + 1]]."""

import numpy as np

from daskrec.kernels.jit import Array, inline, plain, uncounted


def search_texts(sorted_starts: Array, sorted_text: Array, starts: Array, text: Array) -> Array:
    """For each text, how many of the sorted texts come before it in byte order, as `np.searchsorted` gives."""
    places = np.empty(len(starts) - 1, np.int64)
    haystack = plain(sorted_starts, np.int64), plain(sorted_text, np.uint8)
    _search_texts(*haystack, plain(starts, np.int64), plain(text, np.uint8), places)
    return places


@uncounted
def _search_texts(sorted_starts: Array, sorted_text: Array, starts: Array, text: Array, places: Array) -> None:
    for i in range(len(places)):
        low = 0
        high = len(sorted_starts) - 1
        while low < high:
            middle = (low + high) // 2
            if _precedes(sorted_text, sorted_starts[middle], sorted_starts[middle + 1], text, starts[i], starts[i + 1]):
                low = middle + 1
            else:
                high = middle
        places[i] = low


@inline
def _precedes(left: Array, left_start: int, left_stop: int, right: Array, right_start: int, right_stop: int) -> bool:
    for step in range(min(left_stop - left_start, right_stop - right_start)):
        if left[left_start + step] != right[right_start + step]:
            return left[left_start + step] < right[right_start + step]
    return left_stop - left_start < right_stop - right_start

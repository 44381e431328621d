"""Put the rows of lists that were made elsewhere in order."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import Events
from daskrec.kernels.jit import Array, kernel

SAME_LIST_SECONDS = 600  # a job may stamp each row of one list with a time of its own


class OrderedLists(NamedTuple):
    """places: each user's distinct items, with their places from 1 as values.

    The others are counts for each user. superseded: the rows of their earlier lists. duplicates: the rows that repeat
    an item. ties: the items whose key equals that of the one before.
    """

    places: Csr
    superseded: Array
    duplicates: Array
    ties: Array


def order_keys(numbers: Array) -> Array:
    """An int64 for each float64, in the same order, so that no rank or score is rounded on its way."""
    bits = (numbers + 0.0).view(np.int64)  # adding 0 turns −0 into 0
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


def ordered_lists(rows: Events) -> OrderedLists:
    """`rows.times` holds each row's order key, lowest first, and its values are when its list was made, in seconds.

    Only the rows of a user's latest list count. An item keeps its best key, and a tie goes to the lower item code.
    """
    entries = rows.entries
    counts = entries.counts()
    latest = np.maximum.reduceat(entries.values, entries.indptr[:-1][counts > 0])
    window = np.where(latest < 25_000, 0, SAME_LIST_SECONDS)  # such small times only count the lists: 1, 2, 3
    is_current = entries.values >= np.repeat(latest - window, counts[counts > 0])
    current = rows if is_current.all() else rows.where(is_current)
    places = current.entries.with_values(np.zeros(current.entries.nnz, np.float32))
    duplicates = np.zeros(entries.n_rows, np.int32)
    ties = np.zeros(entries.n_rows, np.int32)
    _order(places, current.times, np.empty(places.nnz, np.int64), duplicates, ties)
    return OrderedLists(places.where(places.values > 0), counts - places.counts(), duplicates, ties)


@kernel
def _order(lists: Csr, keys: Array, kept: Array, duplicates: Array, ties: Array) -> None:
    """Write each entry's place into `lists.values`, where a duplicate keeps its 0.

    lists (m rows, nnz entries): by item, and within an item by key. keys (nnz,). kept (nnz,): scratch.
    duplicates (m,), ties (m,): counted here.
    """
    indptr, items, places = lists
    for user in range(len(indptr) - 1):
        count = 0
        for entry in range(indptr[user], indptr[user + 1]):
            if count and items[kept[count - 1]] == items[entry]:
                duplicates[user] += 1
            else:
                kept[count] = entry
                count += 1
        order = np.argsort(keys[kept[:count]], kind="mergesort")
        for place in range(count):
            places[kept[order[place]]] = place + 1
            if place and keys[kept[order[place]]] == keys[kept[order[place - 1]]]:
                ties[user] += 1

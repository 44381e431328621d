"""Put the rows of lists that were made elsewhere in order."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import Events
from daskrec.kernels.jit import Array, kernel


class OrderedLists(NamedTuple):
    """places: each user's distinct items, with their places from 1 as values.

    duplicates: for each user, the rows that repeat an item. ties: the items whose key equals that of the one before.
    """

    places: Csr
    duplicates: Array
    ties: Array


def order_keys(numbers: Array) -> Array:
    """An int64 for each float64, in the same order, so that no rank or score is rounded on its way."""
    bits = (numbers + 0.0).view(np.int64)  # adding 0 turns −0 into 0
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


def ordered_lists(rows: Events) -> OrderedLists:
    """`rows.times` holds each row's order key, lowest first, and its values are the day on which its list was made.

    Only a user's rows of their latest day count. An item keeps its best key, and a tie goes to the lower item code.
    """
    users = rows.entries.n_rows
    places = np.zeros(rows.entries.nnz, np.float32)
    duplicates, ties = np.zeros(users, np.int32), np.zeros(users, np.int32)
    _order(*rows.entries, rows.times, np.empty(len(places), np.int64), places, duplicates, ties)
    return OrderedLists(rows.entries.with_values(places).where(places > 0), duplicates, ties)


@kernel
def _order(
    indptr: Array, items: Array, days: Array, keys: Array, kept: Array, places: Array, duplicates: Array, ties: Array
) -> None:
    for user in range(len(indptr) - 1):
        latest = -np.inf
        for t in range(indptr[user], indptr[user + 1]):
            latest = max(latest, days[t])
        count = 0
        for t in range(indptr[user], indptr[user + 1]):  # by item, and then by key
            if days[t] < latest:
                continue
            if count and items[kept[count - 1]] == items[t]:
                duplicates[user] += 1
            else:
                kept[count] = t
                count += 1
        order = np.argsort(keys[kept[:count]], kind="mergesort")
        for place in range(count):
            places[kept[order[place]]] = place + 1
            if place and keys[kept[order[place]]] == keys[kept[order[place - 1]]]:
                ties[user] += 1

"""Which items were bought together."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import AMOUNT, DAY, NO_ORDER, NO_TIMES, Events
from daskrec.kernels.hashing import GOLDEN, KeyTable
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Strays

GUEST = -1


class Orders(NamedTuple):
    """items: a row for each order, with the net amount of each item that it kept.

    users: the row in the block of each order's customer, in ascending order, and then GUEST for the guests' orders.
    times: of one of each order's lines. Empty where the log has none.
    """

    items: Csr
    users: Array
    times: Array


def orders_of(block: MatrixBlock, n_items: int, strays: Strays) -> Orders:
    """The orders of a block, guests' included.

    Where a row has no order id, its customer's day is the order. Without times, all the customer's purchases are.
    """
    purchases = block.rows_as_read(n_items)
    keys = strays.redated(purchases.times) // DAY if len(purchases.times) else np.zeros(purchases.entries.nnz, np.int64)
    if block.orders:
        keys = np.where(block.orders.keys == NO_ORDER, keys, block.orders.keys)
    items, users, times = _grouped(purchases, keys, n_items)
    if block.guests:
        guests = _grouped(*block.guests, n_items)
        items = Csr.stack([items, guests.items])
        users = np.append(users, np.full_like(guests.users, GUEST))
        times = np.append(times, guests.times)
    return Orders(items, users, strays.redated(times))


def _grouped(lines: Events, keys: Array, n_items: int) -> Orders:
    """The lines of one row that have one key are an order, so two customers may have the same order number."""
    entries = lines.entries
    rows = lines.entries.entry_rows()
    table = KeyTable((keys.view(np.uint64) + rows.astype(np.uint64) * GOLDEN).view(np.int64))
    is_first = np.zeros(len(keys), bool)
    is_first[table.firsts] = True
    numbers = np.cumsum(is_first, dtype=np.int32)[table.firsts] - 1  # by first line, and therefore by row
    by_order = Csr.from_entries(numbers[table.codes], entries.indices, entries.values, (len(numbers), n_items))
    sums, _ = Events(by_order, NO_TIMES).aggregate(AMOUNT)
    kept = sums.where(sums.values > 0)
    filled = kept.counts() > 0
    firsts = np.flatnonzero(is_first)[filled]
    items = Csr(np.append(0, kept.indptr[1:][filled]), kept.indices, kept.values)
    return Orders(items, rows[firsts], lines.times[firsts] if len(lines.times) else NO_TIMES)

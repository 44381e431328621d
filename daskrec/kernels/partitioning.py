"""Partition a log's rows by the block that their user belongs to."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.jit import Array, kernel, plain


class Columns(NamedTuple):
    """Rows with an int64 for each user, an int32 code for each item, float32 values, and int64 times or none."""

    users: Array
    items: Array
    values: Array
    times: Array

    @classmethod
    def empty(cls, rows: int, timed: bool) -> "Columns":
        return cls(
            np.empty(rows, np.int64),
            np.empty(rows, np.int32),
            np.empty(rows, np.float32),
            np.empty(rows * timed, np.int64),
        )


def partition(given: Columns, blocks: Array, item_codes: Array, cursors: Array, out: Columns) -> None:
    """Append each row to the run of its block in `out`, keeping their order, with item_codes[item] for its item.

    blocks (rows,): each row's block. cursors: where each block's next row goes; they are moved on.
    """
    given = Columns(*map(plain, given, (np.int64, np.int32, np.float32, np.int64)))
    _partition(given, plain(blocks, np.int32), plain(item_codes, np.int32), cursors, out)


@kernel
def _partition(given: Columns, blocks: Array, item_codes: Array, cursors: Array, out: Columns) -> None:
    users, items, values, times = given
    to_users, to_items, to_values, to_times = out
    for t in range(len(users)):
        block = np.uint32(blocks[t])
        place = np.uint64(cursors[block])
        cursors[block] += 1
        to_users[place] = users[t]
        to_items[place] = item_codes[np.uint32(items[t])]
        to_values[place] = values[t]
        if len(times):
            to_times[place] = times[t]

"""Draw rows by their content, so that a row that stands in two files is drawn from both or from neither."""

import numpy as np

from daskrec.kernels.hashing import GOLDEN
from daskrec.kernels.jit import Array, kernel, plain


def drawn_rows(times: Array, codes: Array, item_keys: Array, share: float) -> Array:
    """The rows r for which (times[r] + item_keys[codes[r]]) · GOLDEN mod 2⁶⁴ is among the lowest `share` of all values.

    times (n,), codes (n,): each row's time and item. item_keys (items,): a well-mixed int64 for each item.
    """
    if share >= 1:
        return np.arange(len(times))
    rows = np.empty(len(times), np.int32)  # only the pages that are written take memory
    limit = np.uint64(share * 2**64)
    count = _draw(plain(times, np.int64), plain(codes, np.int32), plain(item_keys, np.int64), limit, rows)
    return rows[:count].copy()


@kernel
def _draw(times: Array, codes: Array, item_keys: Array, limit: np.uint64, rows: Array) -> int:
    count = 0
    for row in range(len(times)):
        if np.uint64(times[row] + item_keys[np.uint32(codes[row])]) * GOLDEN < limit:
            rows[count] = row
            count += 1
    return count

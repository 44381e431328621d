"""Deal a log's rows to the stripes of their users."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import locate, offsets
from daskrec.kernels.jit import Array, kernel, plain


class Dealt(NamedTuple):
    """Rows by their codes. `times` is empty where the log has none."""

    users: Array
    items: Array
    values: Array
    times: Array

    @classmethod
    def join(cls, parts: Sequence["Dealt"]) -> "Dealt":
        parts = list(parts)
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def by_stripe(self, user_codes: Array, item_codes: Array, counts: Array, bounds: Array) -> list["Dealt"]:
        """The rows of each stripe, in their order, with new codes. A user's counts from the start of the stripe.

        user_codes, item_codes: the new code for each present one. counts: the rows of each present user.
        """
        stripes = locate(bounds, user_codes)
        starts = offsets(np.bincount(stripes, counts, len(bounds) - 1).astype(np.int64))
        seats = np.stack([stripes, user_codes - bounds[stripes].astype(np.int32)], axis=1)
        given = Dealt(*map(plain, self, (np.int32, np.int32, np.float32, np.int64)))
        dealt = Dealt(*map(np.empty_like, given))
        _deal(given, seats, plain(item_codes, np.int32), starts.copy(), dealt)
        return [Dealt(*parts) for parts in zip(*(np.split(column, starts[1:-1]) for column in dealt), strict=True)]


@kernel
def _deal(given: Dealt, seats: Array, item_codes: Array, cursor: Array, dealt: Dealt) -> None:
    users, items, values, times = given
    to_users, to_items, to_values, to_times = dealt
    for t in range(len(users)):
        user = np.uint32(users[t])
        stripe = np.uint32(seats[user, 0])
        place = np.uint64(cursor[stripe])
        cursor[stripe] += 1
        to_users[place], to_items[place], to_values[place] = seats[user, 1], item_codes[np.uint32(items[t])], values[t]
        if len(times):
            to_times[place] = times[t]

"""How often each customer comes, and how often they take one of some items. A visit is a day with a purchase."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import DAY, Events
from daskrec.kernels.jit import Array, kernel, plain


class Visits(NamedTuple):
    """For each user, weighted sums in float64: of their visits, their rows, and their visits with a wanted item."""

    days: Array
    rows: Array
    wanted_days: Array

    @classmethod
    def of(cls, events: Events, wanted: Array, last_day: int, day_weights: Array) -> "Visits":
        """wanted: a flag for each item. day_weights: of `last_day`, and of each earlier day back to the log's first."""
        sums = np.zeros((3, events.entries.n_rows))
        _count(*events.entries, events.times, plain(wanted, np.bool_), last_day, plain(day_weights, np.float64), sums)
        return cls(*sums)


def row_totals(pattern: Csr, by_column: Array) -> Array:
    """For each row, the sum of `by_column` over its entries, in float64."""
    sums = np.zeros(pattern.n_rows)
    _add_to_rows(pattern.indptr, pattern.indices, plain(by_column, np.float64), sums)
    return sums


@kernel
def _add_to_rows(indptr: Array, indices: Array, by_column: Array, sums: Array) -> None:
    for row in range(len(sums)):
        total = 0.0
        for t in range(indptr[row], indptr[row + 1]):
            total += by_column[np.uint32(indices[t])]
        sums[row] = total


@kernel
def _count(
    indptr: Array, items: Array, values: Array, times: Array, wanted: Array, last_day: int, weights: Array, sums: Array
) -> None:
    visitor = np.full(len(weights), -1, np.int32)  # the last user who came on each day
    buyer = np.full(len(weights), -1, np.int32)
    for user in range(len(indptr) - 1):
        days = rows = wanted_days = 0.0
        for t in range(indptr[user], indptr[user + 1]):
            if values[t] <= 0:
                continue
            age = min(max(last_day - times[t] // DAY, 0), len(weights) - 1)
            rows += weights[age]
            days += weights[age] * (visitor[age] != user)
            visitor[age] = user
            if wanted[items[t]] and buyer[age] != user:
                wanted_days += weights[age]
                buyer[age] = user
        sums[0, user], sums[1, user], sums[2, user] = days, rows, wanted_days

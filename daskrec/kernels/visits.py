"""How often each customer comes, and how often they take one of some items. A visit is a day with a purchase."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import DAY, Events
from daskrec.kernels.jit import Array, kernel, plain


class Visits(NamedTuple):
    """Sums of the weights of days, (users,) float64 each.

    days: over the user's visits. rows: over their purchases. wanted_days: over their visits with a wanted item.
    """

    days: Array
    rows: Array
    wanted_days: Array

    @classmethod
    def of(cls, events: Events, wanted: Array, last_day: int, day_weights: Array) -> "Visits":
        """wanted: a flag for each item. day_weights: of `last_day`, and of each earlier day back to the log's first."""
        visits = cls(*np.zeros((3, events.entries.n_rows)))
        _count(events, plain(wanted, np.bool_), last_day, plain(day_weights, np.float64), visits)
        return visits


def row_totals(pattern: Csr, by_column: Array) -> Array:
    """(rows,) float64: for each row, the sum of `by_column` (columns,) over its entries."""
    sums = np.zeros(pattern.n_rows)
    _add_to_rows(pattern.indptr, pattern.indices, plain(by_column, np.float64), sums)
    return sums


def column_totals(pattern: Csr, by_row: Array, n_columns: int) -> Array:
    """(n_columns, k) float64: for each column, the sum of `by_row` (rows, k) over the rows that have an entry there."""
    sums = np.zeros((n_columns, by_row.shape[1]))
    _add_to_columns(pattern.indptr, pattern.indices, plain(by_row, np.float64), sums)
    return sums


@kernel
def _add_to_rows(indptr: Array, indices: Array, by_column: Array, sums: Array) -> None:
    for row in range(len(sums)):
        total = 0.0
        for t in range(indptr[row], indptr[row + 1]):
            total += by_column[np.uint32(indices[t])]
        sums[row] = total


@kernel
def _add_to_columns(indptr: Array, indices: Array, by_row: Array, sums: Array) -> None:
    for row in range(len(by_row)):
        for t in range(indptr[row], indptr[row + 1]):
            for j in range(by_row.shape[1]):
                sums[np.uint32(indices[t]), j] += by_row[row, j]


@kernel
def _count(events: Events, wanted: Array, last_day: int, day_weights: Array, visits: Visits) -> None:
    """See `Visits.of`. Returns are skipped."""
    (indptr, items, values), times = events
    user_days, user_rows, user_wanted_days = visits
    last_visitor = np.full(len(day_weights), -1, np.int32)  # on each day
    last_buyer = np.full(len(day_weights), -1, np.int32)  # of a wanted item, on each day
    for user in range(len(indptr) - 1):
        days = rows = wanted_days = 0.0
        for t in range(indptr[user], indptr[user + 1]):
            if values[t] <= 0:
                continue
            age = min(max(last_day - times[t] // DAY, 0), len(day_weights) - 1)
            rows += day_weights[age]
            days += day_weights[age] * (last_visitor[age] != user)
            last_visitor[age] = user
            if wanted[items[t]] and last_buyer[age] != user:
                wanted_days += day_weights[age]
                last_buyer[age] = user
        user_days[user] = days
        user_rows[user] = rows
        user_wanted_days[user] = wanted_days

"""What the rows of one user and item add up to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, take
from daskrec.kernels.jit import Array, kernel, plain

DAY = 86_400_000_000  # times are microseconds since 1970
NEVER = np.iinfo(np.int64).min
NO_TIMES = np.empty(0, np.int64)
NO_ORDER = 0  # the key of a row without an order id. All other keys are negative
AMOUNT, OCCASIONS, RATING = range(3)
ROUNDING = 2.0**-23  # values are float32


class Events(NamedTuple):
    """A log's rows by user and item, then by time, then in file order. `times` is empty where the log has none."""

    entries: Csr
    times: Array

    @classmethod
    def sort(cls, rows: Array, columns: Array, values: Array, times: Array, shape: tuple[int, int]) -> "Events":
        if not len(times):
            return cls(Csr.from_entries(rows, columns, values, shape), times)
        places = np.arange(len(times), dtype=np.int32)  # they travel as the bits of the values
        entries = Csr.from_entries(rows, columns, places.view(np.float32), shape)
        order = entries.values.view(np.int32)
        times = take(times, order)
        _order_by_time(entries, times, order)
        return cls(entries.with_values(take(plain(values, np.float32), order)), times)

    @classmethod
    def stack(cls, parts: Sequence["Events"]) -> "Events":
        return cls(Csr.stack([part.entries for part in parts]), np.concatenate([part.times for part in parts]))

    @classmethod
    def empty(cls, rows: int) -> "Events":
        return cls(Csr.empty(rows), NO_TIMES)

    def span(self, start: int, stop: int) -> "Events":
        return Events(
            self.entries.span(start, stop), self.times[self.entries.indptr[start] : self.entries.indptr[stop]]
        )

    def rows(self, rows: Array) -> "Events":
        indptr, entries = self.entries.entries_of(rows)
        picked = Csr(indptr, self.entries.indices[entries], self.entries.values[entries])
        return Events(picked, self.times[entries] if len(self.times) else NO_TIMES)

    def where(self, keep: Array) -> "Events":
        return Events(self.entries.where(keep), self.times[keep] if len(self.times) else NO_TIMES)

    def with_times(self, times: Array) -> "Events":
        """The same rows with new times, sorted by those within each pair. `times` is sorted in place."""
        order = np.arange(len(times))
        _order_by_time(self.entries, times, order)
        return Events(self.entries.with_values(self.entries.values[order]), times)

    def aggregate(self, signal: int, half_life: float | None = None, now: int = 0) -> tuple[Csr, Array]:
        """One entry per pair, and the time of its last purchase or rating (empty without times).

        RATING keeps the latest value. Otherwise the plain sum decides: a pair whose sum is 0 or less, within
        rounding, keeps that sum, at most 0. The others get a positive weight: the amount, or the OCCASIONS (distinct
        days with a purchase), each purchase halved for every `half_life` days before `now`. A return takes its share
        from all of the pair's purchases alike.
        """
        size = self.entries.nnz
        pairs = Csr(np.zeros_like(self.entries.indptr), np.empty(size, np.int32), np.empty(size, np.float32))
        last = np.empty(len(self.times), np.int64)
        rate = 0.0 if half_life is None else 1 / (half_life * DAY)
        _aggregate(self, signal, rate, int(now), pairs, last)
        return pairs.span(0, pairs.n_rows), last[: pairs.indptr[-1]]


class OrderLines(NamedTuple):
    """Rows of purchases, and for each the int64 key of its order."""

    rows: Events
    keys: Array

    @classmethod
    def sort(
        cls, rows: Array, columns: Array, values: Array, times: Array, keys: Array, shape: tuple[int, int]
    ) -> "OrderLines":
        places = np.arange(len(keys), dtype=np.int32)  # they travel as the bits of the values
        entries, times = Events.sort(rows, columns, places.view(np.float32), times, shape)
        order = entries.values.view(np.int32)
        return cls(Events(entries.with_values(values[order]), times), keys[order])

    @classmethod
    def stack(cls, parts: Sequence["OrderLines"]) -> "OrderLines":
        return cls(Events.stack([part.rows for part in parts]), np.concatenate([part.keys for part in parts]))

    @classmethod
    def empty(cls, rows: int) -> "OrderLines":
        return cls(Events.empty(rows), np.empty(0, np.int64))

    def span(self, start: int, stop: int) -> "OrderLines":
        indptr = self.rows.entries.indptr
        return OrderLines(self.rows.span(start, stop), self.keys[indptr[start] : indptr[stop]])

    def of_rows(self, rows: Array) -> "OrderLines":
        return OrderLines(self.rows.rows(rows), self.keys[self.rows.entries.entries_of(rows)[1]])

    def where(self, keep: Array) -> "OrderLines":
        return OrderLines(self.rows.where(keep), self.keys[keep])


def _order_by_time(entries: Csr, times: Array, order: Array) -> None:
    """Sort `times` and `order` within each pair. Logs mostly come in time order, so few pairs need it."""
    repeats = entries.indices[1:] == entries.indices[:-1]
    row_starts = entries.indptr[(entries.indptr > 0) & (entries.indptr < len(times))]
    repeats[row_starts - 1] = False
    late = np.flatnonzero(repeats & (times[1:] < times[:-1]))
    if len(late):
        pair = np.concatenate(([0], np.cumsum(~repeats)))
        unsorted = np.zeros(pair[-1] + 1, bool)
        unsorted[pair[late]] = True
        places = np.flatnonzero(unsorted[pair])
        moved = places[np.lexsort((times[places], pair[places]))]
        times[places] = times[moved]
        order[places] = order[moved]


@kernel
def _aggregate(events: Events, signal: int, rate: float, now: int, pairs: Csr, to_times: Array) -> None:
    """Fill `pairs` and `to_times` as `Events.aggregate` describes. `rate` is the halvings for each unit of time."""
    indptr, indices, values = events.entries
    times = events.times
    to_indptr, to_indices, to_values = pairs
    count = 0
    timed = len(times) > 0
    for row in range(len(indptr) - 1):
        t = indptr[row]
        stop = indptr[row + 1]
        while t < stop:
            column = indices[t]
            net = 0.0
            bought = 0.0
            weight = 0.0
            last = NEVER
            while t < stop and indices[t] == column:
                value = np.float64(values[t])
                time = times[t] if timed else 0
                if signal == RATING:
                    weight = value
                    last = time
                else:
                    net += value
                    if value > 0:
                        bought += value
                        if signal == OCCASIONS:
                            value = np.float64(last == NEVER or last // DAY != time // DAY)
                        weight += value * 0.5 ** ((now - time) * rate) if rate else value
                        last = time
                t += 1
            if signal != RATING:
                if net <= min(ROUNDING * (2 * bought - net), 0.5):
                    weight = min(net, 0.0)
                else:
                    weight = max(weight * (net / bought) if signal == AMOUNT and net != bought else weight, 1e-30)
            to_indices[count] = column
            to_values[count] = weight
            if timed:
                to_times[count] = last
            count += 1
        to_indptr[row + 1] = count


@kernel
def count_days(times: Array, first_day: int, counts: Array, earliest: Array, latest: Array) -> None:
    """Add each time to the count and the extremes of its day. Days beyond either end of the arrays go to that end."""
    for time in times:
        day = min(max(time // DAY - first_day, 0), len(counts) - 1)
        counts[day] += 1
        earliest[day] = min(earliest[day], time)
        latest[day] = max(latest[day], time)

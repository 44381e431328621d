"""A summary of times or ratings that each partition makes of its own rows, and that merges exactly."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import tally
from daskrec.kernels.hashing import KeyTable
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.ledger import DAY, NEVER, count_days

# Times before 1800 share one bin, and so do those from 2300 on, which bounds the size of a histogram.
FIRST_DAY, LAST_DAY = np.array(["1800-01-01", "2300-01-01"], "datetime64[D]").astype(np.int64).tolist()
DROPPED_BITS = 16  # of a float32 rating, so that a bin is under 1% wide


class Histogram(NamedTuple):
    """The bins that hold a row, by rising value: each one's key, its rows, and their lowest and highest value."""

    keys: Array
    counts: Array
    lows: Array
    highs: Array

    @classmethod
    def empty(cls) -> "Histogram":
        return cls(*np.zeros((4, 0), np.int64))

    @classmethod
    def of_times(cls, times: Array) -> "Histogram":
        """One bin for each day, whose key is the number of days since 1970."""
        if not len(times):
            return cls.empty()
        first, last = np.clip([times.min() // DAY, times.max() // DAY], FIRST_DAY, LAST_DAY).tolist()
        counts = np.zeros(last - first + 1, np.int64)
        earliest = np.full(len(counts), np.iinfo(np.int64).max)
        latest = np.full(len(counts), NEVER)
        count_days(plain(times, np.int64), first, counts, earliest, latest)
        used = np.flatnonzero(counts)
        return cls(used + first, counts[used], earliest[used], latest[used])

    @classmethod
    def of_ratings(cls, ratings: Array) -> "Histogram":
        if not len(ratings):
            return cls.empty()
        table = KeyTable(plain(ratings, np.float32).view(np.int32).astype(np.int64))
        values = table.distinct.astype(np.int32).view(np.float32) + np.float32(0)  # the sum turns −0 into 0
        sizes = np.abs(values).view(np.int32).astype(np.int64) >> DROPPED_BITS
        keys = np.where(values < 0, -sizes - 1, sizes)
        return cls.merge([cls(keys, tally(table.codes, len(values)).astype(np.int64), values, values)])

    @classmethod
    def merge(cls, parts: Iterable["Histogram"]) -> "Histogram":
        """The histogram of all the parts' rows, whatever their order."""
        filled = [part for part in parts if len(part.keys)]
        if not filled:
            return cls.empty()
        keys, counts, lows, highs = map(np.concatenate, zip(*filled, strict=True))
        order = np.argsort(keys)
        distinct, starts = np.unique(keys[order], return_index=True)
        return cls(
            distinct,
            np.add.reduceat(counts[order], starts),
            np.minimum.reduceat(lows[order], starts),
            np.maximum.reduceat(highs[order], starts),
        )

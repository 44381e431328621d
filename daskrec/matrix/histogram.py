"""A summary of times or ratings that each partition makes of its own rows, and that merges exactly."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from daskrec.kernels.events import DAY, NEVER, count_days
from daskrec.kernels.jit import Array, plain

# Times before 1800 share one bin, and so do those from 2300 on, which bounds the size of a histogram.
FIRST_DAY, LAST_DAY = np.array(["1800-01-01", "2300-01-01"], "datetime64[D]").astype(np.int64).tolist()
CHUNK = 1 << 16  # ratings, whose temporary arrays fit in the cache
FLOAT_STEP = DAY >> 16  # the time from one float32 to the next, which puts 65,536 of them in a day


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
        """Bins under 1% wide. Each rating is mapped to a time, in the same order, so that one kernel counts both."""
        if len(ratings) > CHUNK:
            return cls.merge(cls.of_ratings(ratings[start : start + CHUNK]) for start in range(0, len(ratings), CHUNK))
        bits = (np.asarray(ratings, np.float32) + np.float32(0)).view(np.int32)  # the sum turns −0 into 0
        days = cls.of_times(np.multiply(_in_order(bits), FLOAT_STEP, dtype=np.int64))
        lows, highs = (_in_order((times // FLOAT_STEP).astype(np.int32)) for times in (days.lows, days.highs))
        return cls(days.keys, days.counts, lows.view(np.float32), highs.view(np.float32))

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


def _in_order(bits: Array) -> Array:
    """From the bits of float32s to int32s that sort as the floats do, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)

"""Which rows are held out. A cut looks only at a row's ids, time and amount, so any partitioning gives one answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from daskrec.errors import SettingError
from daskrec.ingest import filters
from daskrec.kernels.draws import HASH_RANGE, hash_pairs
from daskrec.kernels.events import NEVER
from daskrec.kernels.hashing import KeyTable
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Strays
from daskrec.limits import Limits
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.strays import ordinary_times

WAYS = "time", "random", "leave-one-out", "item-cold", "user-cold"
FRACTION = 0.2  # that is held out by default
MINUTE = 60_000_000
LATEST = -int(NEVER) - 1  # no row is later
HASH_BINS = 1 << 16
NARROWEST_GAP = 0.005  # the smallest empty share of the hashes' range that is taken for a sign of an earlier split
FEW_TIMES = 2_000_000  # up to this many times are counted one by one, and more of them in ranges


class Keyed(NamedTuple):
    """Rows as a cut sees them. `users` and `items` compute each row's `id_keys`, which a cut by time never needs."""

    users: Callable[[], Array]
    items: Callable[[], Array]
    values: Array | None
    times: Array


class Scan(Protocol):
    """One pass over all rows: `function(keyed, *args)` of each block.

    `lazily`: the caller may well stop early, and does not mind seeing some rows twice.
    """

    def __call__(self, function: Callable[..., Any], *args: Any, lazily: bool = False) -> Iterable[Any]: ...


Cut = Callable[[Keyed], Array]  # true for the rows that are held out


@dataclass(frozen=True)
class Redated:
    """A cut, or any other function of rows, that sees each stray time as the log's first."""

    function: Callable[..., Any]
    strays: Strays

    def __call__(self, rows: Keyed, *args: Any) -> Any:
        return self.function(rows._replace(times=self.strays.redated(rows.times)), *args)


@dataclass(frozen=True)
class From:
    """Holds out the rows from this time on."""

    time: int

    def __call__(self, rows: Keyed) -> Array:
        return rows.times >= self.time


@dataclass(frozen=True)
class Lottery:
    """Holds out the pairs, users or items whose hash lies from `low` up to `high`, both as shares of its range."""

    by: str
    seed: int
    low: float
    high: float

    def __call__(self, rows: Keyed) -> Array:
        drawn = _hashes_of(rows, self.by, self.seed)
        return (drawn >= int(self.low * HASH_RANGE)) & (drawn < int(self.high * HASH_RANGE))


def _hashes_of(rows: Keyed, by: str, seed: int) -> Array:
    if by == "random":
        return hash_pairs(seed, rows.users(), rows.items())
    side = rows.items() if by == "item-cold" else rows.users()
    return hash_pairs(seed, side, np.zeros_like(side))


def unused_seed(scan: Scan, by: str, seed: int) -> int:
    """`seed`, or the next that follows from it if these rows are one side of a split with that seed.

    The same hashes again would hold out none of a training side. Such a side shows itself, even when read from a file,
    by a range of hashes that is too wide to be empty by chance. On other data the first block usually settles it.
    """
    while True:
        taken = np.zeros(HASH_BINS, bool)
        for part in scan(_bins_taken, by, seed, lazily=True):
            taken |= part
            gap = (np.diff(np.flatnonzero(taken), prepend=-1, append=HASH_BINS).max() - 1) / HASH_BINS
            if gap < NARROWEST_GAP:
                return seed
        count = int(taken.sum())
        if count < 2 or count * (1 - gap) ** count > 1e-3:
            return seed
        seed = int(hash_pairs(seed, *[np.zeros(1, np.int64)] * 2)[0])


def _bins_taken(rows: Keyed, by: str, seed: int) -> Array:
    return np.bincount(_hashes_of(rows, by, seed) // (HASH_RANGE // HASH_BINS), minlength=HASH_BINS) > 0


@dataclass(frozen=True)
class Last:
    """Holds out each user's rows from the time in `marks` on or, with a seed, their pair that has that hash."""

    users: KeyTable
    marks: Array  # with one more, for users who are not in the table, that no row reaches
    seed: int | None

    def __call__(self, rows: Keyed) -> Array:
        users = rows.users()
        marks = self.marks[self.users.find(users)]
        return rows.times >= marks if self.seed is None else hash_pairs(self.seed, users, rows.items()) == marks


@dataclass(frozen=True)
class Plan:
    """The options of a split, checked. `cut` makes any passes over the rows that they call for."""

    by: str
    ratings: bool
    has_time: bool
    at: int | None
    fraction: float
    seed: int
    basket: int  # microseconds before a user's last purchase that count as the same basket

    @classmethod
    def of(
        cls,
        kind: str,
        has_time: bool,
        time_format: str | None,
        by: str | None,
        at: Any,
        fraction: float | None,
        seed: int,
        basket_minutes: float = 0,
    ) -> "Plan":
        if by is None:
            by = "time" if has_time or at is not None else "random"
        Limits(str, choices=WAYS).checked("by", by)
        if by == "time" and not has_time:
            raise SettingError('A split by time needs times. Name the column with time= (--time), or use by="random".')
        if at is not None and by != "time":
            raise SettingError(f'at= (--at) is the date of a split by time, so it does not go with by="{by}".')
        if fraction is not None and (at is not None or by == "leave-one-out"):
            raise SettingError(f"Give only one of fraction= and {'leave-one-out' if at is None else 'at='}.")
        has_baskets = by == "leave-one-out" and has_time and kind != "rating"
        if Limits(float, low=0, high=1e9).checked("basket_minutes", basket_minutes) and not has_baskets:
            raise SettingError("basket_minutes is for leave-one-out on a log of purchases with times.")
        if isinstance(at, float | np.floating) and 0 < at < 1:
            fraction = 1 - float(at)
            at = None
        fraction = FRACTION if fraction is None else fraction
        if not (isinstance(fraction, float | np.floating) and 0 < fraction < 1):
            raise SettingError(f"fraction is the share to hold out, above 0 and below 1, not {fraction!r}.")
        moment = None if at is None else filters.extent(at, "at", time_format)[0]
        seed = Limits(int, low=0).checked("seed", seed)
        return cls(by, kind == "rating", has_time, moment, float(fraction), seed, int(basket_minutes * MINUTE))

    def cut(self, scan: Scan, redated: bool = False) -> Cut:
        """Find the cut. `redated` says that `scan` has replaced stray times already, as it can for a matrix."""
        if self.by not in ("time", "leave-one-out"):
            return Lottery(self.by, unused_seed(scan, self.by, self.seed), 0, self.fraction)
        if self.by == "time" and self.at is not None and redated:
            return From(self.at)
        cut, days = self._cut_in_time(scan)
        span = ordinary_times(days)
        if redated or not span.strays:
            return cut or From(_quantile(scan, days, 1 - self.fraction))

        strays = Strays(times=(int(span.low), int(span.high)))

        def redating_scan(function: Callable[..., Any], *args: Any, lazily: bool = False) -> Iterable[Any]:
            return scan(Redated(function, strays), *args, lazily=lazily)

        return Redated(self.cut(redating_scan, redated=True), strays)

    def _cut_in_time(self, scan: Scan) -> tuple[Cut | None, Histogram]:
        """Count the rows of each day in one pass. That also gives the cut, unless it lies at a quantile."""
        if self.by == "leave-one-out":
            return self._last(scan)
        return None if self.at is None else From(self.at), Histogram.merge(scan(_days))

    def _last(self, scan: Scan) -> tuple[Last, Histogram]:
        seed = None if self.has_time and not self.ratings else self.seed
        parts: list[_Ends] = []
        days = []
        for part, some_days in scan(_ends_and_days, self.ratings, seed):
            parts.append(part)
            days.append(some_days)
            if sum(len(later.users) for later in parts[1:]) > len(parts[0].users):
                parts = [_Ends.merge(parts)]
        users, _, last, low, high = _Ends.merge(parts)
        marks = last - self.basket
        keeps_some = low < (marks if seed is None else high)  # a user's only basket or item stays in training
        cut = Last(KeyTable(users[keeps_some]), np.append(marks[keeps_some], LATEST), seed)
        return cut, Histogram.merge(days)


class _Ends(NamedTuple):
    """For each user: the latest time, the highest mark at that time, and the lowest and the highest mark of all.

    A row's mark is its pair's hash or, without a seed, its time. Returns do not count.
    """

    users: Array
    times: Array
    last: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Keyed, ratings: bool, seed: int | None) -> "_Ends":
        users = rows.users()
        times = rows.times if len(rows.times) else np.zeros(len(users), np.int64)
        marks = times if seed is None else hash_pairs(seed, users, rows.items())
        counted = slice(None) if ratings or rows.values is None else rows.values > 0
        return cls.merge([cls(users[counted], times[counted], *[marks[counted]] * 3)])

    @classmethod
    def merge(cls, parts: list["_Ends"]) -> "_Ends":
        users, times, last, low, high = map(np.concatenate, zip(*parts, strict=True))
        table = KeyTable(users)

        def highest(values: Array) -> Array:
            found = np.full(len(table.distinct), NEVER)
            np.maximum.at(found, table.codes, values)
            return found

        latest = highest(times)
        last = highest(np.where(times == latest[table.codes], last, NEVER))
        return cls(table.distinct, latest, last, -highest(-low), highest(high))


def _days(rows: Keyed) -> Histogram:
    return Histogram.of_times(rows.times)


def _ends_and_days(rows: Keyed, ratings: bool, seed: int | None) -> tuple[_Ends, Histogram]:
    return _Ends.of(rows, ratings, seed), _days(rows)


def _quantile(scan: Scan, days: Histogram, share: float) -> int:
    """The time before which most nearly `share` of the rows lie, with some on each side. Passes narrow it down."""
    counts = days.counts  # of the rows in each range of time, which runs from `lows` to `highs`
    lows = days.lows
    highs = days.highs
    total = int(counts.sum())
    if not total:
        return 0
    before = 0  # rows that are earlier than all the ranges
    shift = 40  # a range is 2**shift microseconds long
    while True:
        ends = before + counts.cumsum()
        here = min(int(np.searchsorted(ends, share * total)), len(ends) - 1)
        before = int(ends[here] - counts[here])
        low = int(lows[here])
        high = int(highs[here])
        if low == high:
            break
        shift = max(shift - 16, 0) if counts[here] > FEW_TIMES else 0
        found = [np.concatenate(column) for column in zip(*scan(_count_times, low, high, shift), strict=True)]
        periods, places = np.unique(found[0], return_inverse=True)
        counts = np.bincount(places, found[1]).astype(np.int64)
        lows = np.maximum(periods << shift, low)
        highs = np.minimum((periods << shift) + ((1 << shift) - 1), high)
    rows_before = {low: before, low + 1: ends[here]}  # a cut goes just before the rows of that time, or just after
    options = [(abs(rows - share * total), time) for time, rows in rows_before.items() if 0 < rows < total]
    if not options:
        raise SettingError('All rows of the log have the same time, so it cannot be split by time. Use by="random".')
    return min(options)[1]


def _count_times(rows: Keyed, low: int, high: int, shift: int) -> tuple[Array, Array]:
    table = KeyTable(rows.times[(rows.times >= low) & (rows.times <= high)] >> shift)
    return table.distinct, np.bincount(table.codes)

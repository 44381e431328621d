"""Times as microseconds since 1970, in UTC where they have a zone."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import flat, is_text, to_text
from daskrec.ingest.numbers import MISSING, is_number
from daskrec.ingest.options import TIME_UNITS
from daskrec.kernels.events import DAY, NEVER

HOUR = DAY // 24
NO_TIME = NEVER
_EPOCH = date(1970, 1, 1)
_EXCEL_EPOCH = 25_569
_UNIX_UNITS = ("s", "ms", "us", "ns")
_UNIT_STEPS = (1e11, 1e14, 1e17)  # the next unit begins at each step
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:size]: i for i, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_HOUR = r"(?:(?:t|,? +(?:at )?|_)(?P<hour>\d\d?))?"
_NUMBERED = r"(?P<a>\d\d?)(?P<mark>[-/.]) ?(?P<b>\d\d?)(?P=mark) ?(?P<year>\d{4}|\d\d)\.?"
_DATES = [
    re.compile(_WEEKDAY + pattern + _HOUR, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?|[a-z]+)[-/.月] ?(?P<day>\d\d?)[.日]?",
        _NUMBERED,
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]+)\.?,?[-/ ]?(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]+)\.?[-/ ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[-/ ]+(?P<year>\d{4})",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<year>\d{4})-(?P<month>\d\d)",
    )
]
_CLOCK = re.compile(
    r"([0-5]\d)(?::([0-5]\d|60)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:([-+])(\d\d?)(?::?([0-5]\d))?)?(?: utc|\[[\w/+-]+\])?",
    re.ASCII,
)
_NUMBER = re.compile(r"-?\d{1,19}([.,]\d+)?(e\+?\d\d?)?", re.ASCII)
_OTHER_COMPACT = {
    "%d%m%Y": r"[1-3]?\d[0-3]\d(19[89]|20[0-4])\d",
    "%Y%m": r"(19[89]|20[0-4])\d(0[1-9]|1[0-2])",
    "%y%m%d": r"[1-3]\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])",
}
_BASIC_ISO = r"^(\d{4})(\d\d)(\d\d)[T _-](\d\d)(\d\d)(\d\d)"


def to_times(array: pa.Array, dayfirst: bool | None = None, time_format: str | None = None) -> np.ndarray:
    """A column as int64 microseconds, NO_TIME where it has none."""
    array = flat(array)
    kind = array.type
    if array.null_count == len(array):
        return np.full(len(array), NO_TIME)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        stamps = array.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False).view(pa.int64())
        return (stamps.fill_null(NO_TIME) if stamps.null_count else stamps).to_numpy()
    if not (is_text(kind) or is_number(kind)):
        raise LogError(f"its values are of type {kind}, not times. Name another column")
    if time_format and "%" in time_format:
        return _from_pattern(to_text(array), time_format)
    if is_number(kind):
        return _from_numbers(array, time_format)
    text = to_text(array)
    for target in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.float64()):
        try:
            text[:64].cast(target)  # failing on every row is slow
            array = text.cast(target)
        except pa.ArrowInvalid:
            continue
        return to_times(array, dayfirst, time_format)
    return _from_text(text, dayfirst, time_format)


def moment(value: Any, unit: str | None = None) -> int:
    """One time, as a user gives it in an option."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    try:
        found = int(to_times(pa.array([value]), None, unit)[0])
    except (pa.ArrowException, OverflowError):
        found = NO_TIME
    if found == NO_TIME:
        raise LogError(f"{value!r} is not a time")
    return found


def is_date(text: str) -> bool:
    return any(_day(text.partition(":")[0], order) for order in (True, False))


def numbered_days(array: pa.Array) -> list[str]:
    """The distinct days of a text column that are written like 01/02/2024."""
    text = to_text(flat(array))
    text = text.filter(pc.match_substring_regex(text, r"^\D*\d\d?[-/.] ?\d\d?[-/.]"))
    return _halves(text)[0].unique().to_pylist()


def clues(days: Iterable[str]) -> tuple[dict[bool, str], str | None]:
    """A day that proves each order in use (True: day first), and a day whose meaning depends on the order."""
    proofs: dict[bool, str] = {}
    doubtful = None
    for text in days:
        one, other = _day(text, True), _day(text, False)
        if one != other:
            shown = re.sub(r"(?<=\d)[ T]+\d\d?$", "", text.strip())
            if one and other:
                doubtful = doubtful or shown
            else:
                proofs.setdefault(bool(one), shown)
    return proofs, doubtful


def undecided(text: str) -> LogError:
    return LogError(
        f"{text!r} may have the day or the month first. Set dayfirst=True (--dayfirst) or dayfirst=False (--monthfirst)"
    )


def numbers_in(array: pa.Array) -> np.ndarray:
    """Those values of a time column that are numbers."""
    array = flat(array)
    if is_text(array.type):
        text = pc.utf8_trim_whitespace(to_text(array))
        array = pc.replace_substring(text.filter(pc.match_substring_regex(text, f"^{_NUMBER.pattern}$")), ",", ".")
    elif not is_number(array.type):
        return np.empty(0)
    numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers[np.isfinite(numbers)]


def unit_of(sample: np.ndarray) -> str | None:
    """The time_format for a log with these numbers as times, or None if each shows its own by its size."""
    small = sample[(np.abs(sample) < 1e8) & ~_like_dates(sample, 1)]
    if len(small) < len(sample):
        small = small[np.abs(small) > 1]  # placeholders among real times
    if not len(small):
        return None
    if ((small > _EXCEL_EPOCH) & (small < 73_051)).all():  # 1970 to 2099
        return "excel"
    for pattern, digits in _OTHER_COMPACT.items():
        if all(re.fullmatch(digits, f"{number:.0f}") for number in small):
            raise LogError(
                f"{small[0]:.0f} looks like a date, but not of the form 20240131. Give its pattern with time_format= "
                f"(--time-format), such as {pattern!r}, or 's' for seconds"
            )
    return _UNIX_UNITS[int(np.searchsorted(_UNIT_STEPS, np.abs(sample).max(), "right"))]


def _like_dates(numbers: np.ndarray, scale: int) -> np.ndarray:
    return (numbers >= 19_00_01_01 * scale) & (numbers < 21_00_00_00 * scale)


def _from_numbers(array: pa.Array, unit: str | None) -> np.ndarray:
    """Times from numbers. Without a unit, their size shows it: no two units overlap between 1973 and 5138."""
    exact = pa.types.is_integer(array.type)
    if array.type == pa.float32() and abs(pc.max(array).as_py()) >= 2**24 and unit is None:
        raise LogError("32-bit floats are too coarse to hold these times exactly. Store them as integers")
    numbers = array.cast(pa.int64() if exact else pa.float64(), safe=False).fill_null(0).to_numpy()
    absent = ~np.isfinite(numbers) | array.is_null().to_numpy(zero_copy_only=False)
    if absent.any():
        numbers = np.where(absent, 0, numbers)
    if unit in TIME_UNITS:
        times = _scaled(numbers, TIME_UNITS[unit])
    elif numbers.min() >= 1e8 and numbers.max() < 1e11:
        times = _scaled(numbers, TIME_UNITS["s"])
    else:
        times = np.empty(len(numbers), np.int64)
        sizes = np.searchsorted(_UNIT_STEPS, np.abs(numbers), "right")
        for size, name in enumerate(_UNIX_UNITS):
            times[sizes == size] = _scaled(numbers[sizes == size], TIME_UNITS[name])
        for scale in (1, 10**4, 10**6):
            if (compact := _like_dates(numbers, scale)).any():
                times[compact] = _from_compact(numbers[compact].astype(np.int64), scale)
        if unit == "excel":
            serial = np.abs(numbers) < 1e6
            times[serial] = _scaled(numbers[serial] - _EXCEL_EPOCH, DAY // 1000) * 1000
    times[absent] = NO_TIME
    return times


def _scaled(numbers: np.ndarray, factor: float) -> np.ndarray:
    if len(numbers) and (largest := max(float(numbers.max()), -float(numbers.min()))) * factor > 9e18:
        raise LogError(f"{largest:g} is too large to be a time. Name another column, or set time_format=")
    if numbers.dtype.kind == "f":
        return np.rint(numbers * factor).astype(np.int64)
    return numbers * factor if factor >= 1 else numbers // round(1 / factor)


def _from_compact(numbers: np.ndarray, scale: int) -> np.ndarray:
    """Times from numbers such as 20240131, 202401311830 or 20240131183000."""
    days, clock = np.divmod(numbers * (10**6 // scale), 10**6)
    year, month, day = days // 10**4, days // 100 % 100, days % 100
    hour, minute, second = clock // 10**4, clock // 100 % 100, clock % 100
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    wrong = (month < 1) | (month > 12) | (dates.astype("datetime64[M]") != months)
    wrong |= (hour > 23) | (minute > 59) | (second > 60)
    if wrong.any():
        raise LogError(
            f"{numbers[wrong][0]} looks like a date such as 20240131 but is none. Correct it, or say what the numbers "
            "are with time_format= (--time-format), such as 's' or '%d%m%Y'"
        )
    return dates.astype(np.int64) * DAY + ((hour * 60 + minute) * 60 + second) * 10**6


def _from_pattern(text: pa.Array, pattern: str) -> np.ndarray:
    import pandas as pd

    distinct = pc.utf8_trim_whitespace(text).fill_null("").dictionary_encode()
    values = distinct.dictionary.to_pylist()
    if re.fullmatch("(%[YymdHMS])+", pattern):  # stored as a number, 01022024 has lost its zero
        values = [value.zfill(len(f"{_EPOCH:{pattern}}")) if value.isdigit() else value for value in values]
    try:
        parsed = pd.to_datetime(values, format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise LogError(f"time_format {pattern!r} is not a valid pattern ({error})") from None
    for position in np.flatnonzero(parsed.isna()):
        if values[position].lower() not in MISSING:
            raise LogError(f"{values[position]!r:.80} does not fit time_format {pattern!r}")
    return parsed.tz_localize(None).to_numpy("datetime64[us]").view(np.int64)[distinct.indices.to_numpy()]


def _halves(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each value before and after its first colon. Both halves repeat far more often than whole times do."""
    parts = pc.split_pattern(text, ":", max_splits=1)
    offsets = parts.offsets.to_numpy()
    return parts.values.take(offsets[:-1]), parts.values.take(pa.array(offsets[:-1] + 1, mask=np.diff(offsets) < 2))


def _from_text(text: pa.Array, dayfirst: bool | None, unit: str | None) -> np.ndarray:
    text = text.fill_null("")
    if pc.any(pc.match_substring_regex(text, _BASIC_ISO)).as_py():
        text = pc.replace_substring_regex(text, _BASIC_ISO, r"\1-\2-\3 \4:\5:\6")
    heads, tails = (half.dictionary_encode(null_encoding="encode") for half in _halves(text))
    days, hours, problem = _read_heads(heads.dictionary.to_pylist(), dayfirst, unit)
    clocks = np.array([_clock(tail) for tail in tails.dictionary.to_pylist()], np.int64)
    head, tail = heads.indices.to_numpy(), tails.indices.to_numpy()
    days = days[head]
    hours = hours[head]
    offset = clocks[tail, 0]
    half = clocks[tail, 1]
    absent = days == NO_TIME
    has_clock = tails.dictionary.is_valid().to_numpy(zero_copy_only=False)[tail]
    wrong = problem[head] | ((offset == NO_TIME) | (has_clock & (hours < 0)) | ((half >= 0) & (hours > 12))) & ~absent
    if wrong.any():
        raise _unreadable(text[int(wrong.argmax())].as_py(), dayfirst)
    hours = np.where(half >= 0, hours % 12 + half, np.maximum(hours, 0))
    return np.where(absent, NO_TIME, days + hours * HOUR + offset)


def _read_heads(heads: list[str], dayfirst: bool | None, unit: str | None) -> tuple[np.ndarray, ...]:
    """For each head its midnight, its hour or -1, and whether it is unreadable."""
    if dayfirst is None and (doubtful := clues(heads)[1]):
        raise undecided(doubtful)
    days = np.full(len(heads), NO_TIME)
    hours = np.full(len(heads), -1)
    problem = np.zeros(len(heads), bool)
    numbers = {}
    for i, head in enumerate(heads):
        plain = head.strip().lower()
        if _NUMBER.fullmatch(plain):
            numbers[i] = float(plain.replace(",", "."))
        elif found := (_day(head, True) or _day(head, False) if dayfirst is None else _day(head, dayfirst)):
            days[i], hours[i] = found
        else:
            problem[i] = plain not in MISSING and not plain.startswith("0000-00-00")
    if numbers:
        days[list(numbers)] = _from_numbers(pa.array(numbers.values(), pa.float64()), unit)
    return days, hours, problem


@lru_cache(2**16)
def _day(head: str, dayfirst: bool) -> tuple[int, int] | None:
    """Midnight of the day, and the hour or -1. None if this is no date."""
    head = unicodedata.normalize("NFKC", head[:100]).strip().lower()
    match = next(filter(None, (pattern.fullmatch(head) for pattern in _DATES)), None)
    if not match:
        return None
    found = match.groupdict()
    if "a" in found:
        found["day"], found["month"] = (found["a"], found["b"]) if dayfirst else (found["b"], found["a"])
    year = int(found["year"])
    hour = int(found["hour"] or -1)
    if len(found["year"]) == 2:
        year += 2000 if year < 69 else 1900
        if year > date.today().year + 1:  # 24/01/31 has the year first, which takes a time_format
            return None
    try:
        day = date(year, _MONTH.get(found["month"]) or int(found["month"]), int(found.get("day", 1)))
    except ValueError:
        return None
    return ((day - _EPOCH).days * DAY, hour) if hour <= 24 else None


@lru_cache(2**16)
def _clock(tail: str | None) -> tuple[int, int]:
    """Microseconds after the hour, less the zone's offset (NO_TIME if unreadable); and 0 for AM, 12 for PM or -1."""
    if tail is None:
        return 0, -1
    match = _CLOCK.fullmatch(" ".join(tail.lower().split()))
    if not match:
        return NO_TIME, -1
    minute, second, fraction, half, sign, zone_hours, zone_minutes = match.groups("")
    zone = (int(zone_hours or 0) * 60 + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    seconds = (int(minute) - zone) * 60 + int(second or 0)
    return seconds * 10**6 + int(fraction[:6].ljust(6, "0")), {"a": 0, "p": 12, "": -1}[half]


def _unreadable(text: str, dayfirst: bool | None) -> LogError:
    head = text.partition(":")[0]
    if dayfirst is not None and not _day(head, dayfirst) and _day(head, not dayfirst):
        return LogError(
            f"{text!r} cannot have the {'day' if dayfirst else 'month'} first, as the log's dates are taken to have. "
            "Write all dates in one order, or set dayfirst= (--dayfirst, --monthfirst)"
        )
    return LogError(
        f"{text!r:.80} is not a date or time in a known form. Correct it, name another column, "
        "or give its pattern with time_format= (--time-format), such as '%d.%m.%Y %H:%M'"
    )

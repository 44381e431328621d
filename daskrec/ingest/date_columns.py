"""Find the columns of a feature table whose text is dates, and read them as the times of a log are read."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import flat, is_text, to_text
from daskrec.ingest import times
from daskrec.ingest.numbers import MISSING
from daskrec.ingest.options import Options

_FIRST_VALUES = 20  # a column with no date among these is not looked at any further
_VERSION = re.compile(r"(0|[1-9]\d?)\.(0|[1-9]\d?)\.\d+")
_VERSION_NAME = re.compile(r"version|firmware|build|revision|^(ver|rev)$", re.IGNORECASE)
_DATE_NAME = re.compile(r"date|datum|fecha|(^|[ _])(day|tag|at|on|since|seit)$", re.IGNORECASE)


def with_dates(table: pa.Table, options: Options, source: str) -> pa.Table:
    """The table with timestamps for its dates. The first column holds ids, which stay as they are.

    A column of 01/02/2024 and 03/04/2024 borrows the order of day and month from the others.
    """
    columns = {name: flat(table[name]) for name in table.column_names[1:]}
    dates = {name: _by_pattern(cells, options.time_format) for name, cells in columns.items()}
    spelt = {name: cells for name, cells in columns.items() if dates[name] is None and holds_dates(cells, name)}
    shared_order = _day_order(spelt.values())
    for name, cells in spelt.items():
        orders = options.dayfirst, _day_order([cells]), shared_order
        try:
            dates[name] = to_dates(cells, next((order for order in orders if order is not None), None))
        except LogError as error:
            raise LogError(f"{source}, column {name!r}: {error}.") from None
    for name, found in dates.items():
        if found is not None:
            table = table.set_column(table.column_names.index(name), name, found)
    return table


def holds_dates(cells: pa.Array, name: str) -> bool:
    """Whether this is text, and nearly all of it is dates, or most of it is and the rest is words such as "unknown"."""
    if not is_text(cells.type) or "binary" in str(cells.type):
        return False
    distinct = to_text(flat(cells)).unique().drop_null()
    if not any(map(_is_date, distinct[:_FIRST_VALUES].to_pylist())):
        return False
    values = [value for value in distinct.to_pylist() if value.strip().lower() not in MISSING]
    if are_versions(values, name):
        return False
    others = [value for value in values if not _is_date(value)]
    if any(re.search(r"\d", value) for value in others):
        return len(others) <= len(values) / 10
    return len(others) <= len(values) / 2


def are_versions(values: Iterable[str], name: str) -> bool:
    """Whether values such as 1.10.12, which could be dates with a short year, are version numbers.

    Dates show themselves by a leading zero, a long year, the column's name, or days from all over the month.
    """
    matches = [_VERSION.fullmatch(value.strip()) for value in values if re.search(r"\d", value)]
    found = [match for match in matches if match]
    if not found or len(found) < len(matches) or any(re.search(r"\.(19|20)\d\d$", match[0]) for match in found):
        return False
    if _DATE_NAME.search(name):
        return False
    days = {int(match[1]) for match in found}
    like_days = max(days) - min(days) >= 10 and all(times.is_date(match[0]) for match in found)
    return bool(_VERSION_NAME.search(name)) or not like_days


def _day_order(columns: Iterable[pa.Array]) -> bool | None:
    """Whether the day comes first, if the dates in these columns show one order."""
    proofs = {order for cells in columns for order in times.clues(times.numbered_days(cells))[0]}
    return proofs.pop() if len(proofs) == 1 else None


def to_dates(cells: pa.Array, dayfirst: bool | None = None) -> pa.Array:
    """A column of which `holds_dates` is true, as timestamps."""
    text = to_text(flat(cells))
    if dayfirst is None:
        proofs, doubtful = times.clues(times.numbered_days(text))
        if proofs:
            dayfirst = next(iter(proofs))
        elif doubtful and "." in doubtful:  # nobody writes month.day.year
            dayfirst = True
    for word in text.filter(pc.invert(pc.match_substring_regex(text, r"\d"))).unique().to_pylist():
        if word.strip().lower() not in MISSING:
            raise LogError(
                f"{word!r:.80} is not a date, as the other values are. "
                f"If it stands for none, read the table with missing=[{word!r:.80}]"
            )
    return _stamps(times.to_times(text, dayfirst))


def _by_pattern(cells: pa.Array, time_format: str | None) -> pa.Array | None:
    """A text column as timestamps, if all of it fits the pattern that the user gave."""
    if "%" not in (time_format or "") or not is_text(cells.type) or cells.null_count == len(cells):
        return None
    try:
        return _stamps(times.to_times(cells, None, time_format))
    except LogError:
        return None


def _stamps(microseconds: np.ndarray) -> pa.Array:
    return pa.array(microseconds, pa.timestamp("us"), mask=microseconds == times.NO_TIME)


def _is_date(text: str) -> bool:
    """Digits alone are a number or a code. The placeholder 0000-00-00 is a date, though a missing one."""
    return not text.strip().isdigit() and (times.is_date(text) or text.startswith("0000-00-00"))

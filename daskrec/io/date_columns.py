"""Find the columns of a feature table whose text is dates, and read them as the times of a log are read."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.io import times
from daskrec.io.ids import flat, is_text, to_text
from daskrec.io.numbers import MISSING

_FIRST_VALUES = 20  # a column with no date among these is not looked at any further


def holds_dates(cells: pa.Array) -> bool:
    """Whether this is text, and nearly all of it is dates, or most of it is and the rest is words such as "unknown"."""
    if not is_text(cells.type) or "binary" in str(cells.type):
        return False
    distinct = to_text(flat(cells)).unique().drop_null()
    if not any(map(_is_date, distinct[:_FIRST_VALUES].to_pylist())):
        return False
    values = [value for value in distinct.to_pylist() if value.strip().lower() not in MISSING]
    others = [value for value in values if not _is_date(value)]
    if any(re.search(r"\d", value) for value in others):
        return len(others) <= len(values) / 10
    return len(others) <= len(values) / 2


def day_order(columns: Iterable[pa.Array]) -> bool | None:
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


def by_pattern(cells: pa.Array, time_format: str | None) -> pa.Array | None:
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

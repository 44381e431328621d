"""The steps behind `Log.filter`."""

import re
from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ids.matching import match_ids
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.types import alike
from daskrec.ingest.cleaning import Cleaner
from daskrec.ingest.options import TIME_UNITS
from daskrec.ingest.rows import Rows
from daskrec.ingest.times import is_date, moment
from daskrec.kernels.events import DAY
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    from daskrec.ingest.log import Log


class Deferred:
    """An argument of a step that takes a pass over the log to find, and so is found once, on first use."""

    def __init__(self, find: Callable[..., Any], *args: Any) -> None:
        self._find = find
        self._args = args
        self._held: BlockRef | None = None

    def get(self) -> Any:
        if self._held is None:
            self._held = BlockRef.of(self._find(*self._args))
        return self._held


def period(since: Any, until: Any, cleaner: Cleaner) -> tuple[int | None, int | None]:
    """The first and the last microsecond to keep."""
    if "time" not in cleaner.roles:
        raise SettingError("since and until need to know when each row happened. Name the time column with time=.")
    first = None if since is None else extent(since, "since", cleaner.time_format)[0]
    last = None if until is None else extent(until, "until", cleaner.time_format)[1]
    if first is not None and last is not None and first > last:
        raise SettingError(f"since ({since}) is later than until ({until}), so no row could be kept.")
    return first, last


def extent(value: Any, option: str, unit: str | None) -> tuple[int, int]:
    """The first and the last microsecond of a year, a month, a day or a moment."""
    text = str(value).strip()
    try:
        if unit in TIME_UNITS and re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", text):  # counted as the log's own times are
            start = moment(text, unit)
            return start, start
        if re.fullmatch(r"[12][0-9]{3}(-[0-9]{2})?", text):
            span = np.datetime64(text)
            following = span + np.timedelta64(1, "M" if "-" in text else "Y")
            return moment(span), moment(following) - 1
        if not re.fullmatch(r"-?[0-9]{1,7}(\.[0-9]*)?", text):
            start = moment(value)
            return start, start + (DAY - 1 if is_date(text) and ":" not in text and start % DAY == 0 else 0)
    except ValueError:
        pass
    raise SettingError(f"{option} is {value!r}. Give a time such as 2024-01-31 or 2024-01-31T18:00.")


def within(rows: Rows, first: int | None, last: int | None) -> Rows:
    if first is not None:
        rows = rows.keep(np.asarray(rows.times) >= first, "before since")
    if last is not None:
        rows = rows.keep(np.asarray(rows.times) <= last, "after until")
    return rows


def without_items(rows: Rows, excluded: pa.Array, exact_ids: bool) -> Rows:
    if not exact_ids:
        match_ids(excluded, SortedIds(rows.items.unique().sort()), "exclude_items", "item", report=False)
    return rows.keep(_not_in(rows.items, excluded), "excluded item")


def minimums(users: int | None, items: int | None) -> tuple[int, int]:
    for option, least in (("min_user_interactions", users), ("min_item_interactions", items)):
        if least is not None and (not isinstance(least, Integral) or least < 0):
            raise SettingError(f"{option} must be a whole number, 0 or more, not {least!r}.")
    return int(users or 1), int(items or 1)


def without_rare(rows: Rows, rare: tuple[pa.Array, pa.Array]) -> Rows:
    rows = rows.keep(_not_in(rows.users, rare[0]), "user with too few rows")
    return rows.keep(_not_in(rows.items, rare[1]), "item with too few rows")


def find_rare(log: "Log", min_user: int, min_item: int) -> tuple[pa.Array, ...]:
    """The users and items outside the largest part of the log in which all have enough rows."""
    rare = (pa.array([], pa.int64()),) * 2
    while True:
        counted = list(engine.stream(log.map(without_rare, BlockRef.of(rare)).tasks(_count, name="count-rows")))
        found = [_below([both[side] for both in counted], least) for side, least in enumerate((min_user, min_item))]
        rare = tuple(pa.concat_arrays(alike(old, new)) for old, new in zip(rare, found, strict=True))
        # With one minimum alone, leaving out its rare ids takes no row from the others.
        if min(min_user, min_item) <= 1 or not any(map(len, found)):
            return rare


def _count(rows: Rows) -> list[pa.StructArray]:
    return [pc.value_counts(rows.users), pc.value_counts(rows.items)]


def _below(counted: list[pa.StructArray], least: int) -> pa.Array:
    ids = pa.chunked_array(alike(*(part.field("values") for part in counted)))
    table = pa.table({"id": ids, "rows": pa.chunked_array([part.field("counts") for part in counted])})
    totals = table.group_by("id").aggregate([("rows", "sum")])
    return totals["id"].filter(pc.less(totals["rows_sum"], least)).combine_chunks()


def _not_in(ids: pa.Array, others: pa.Array) -> np.ndarray:
    if not len(others):
        return np.ones(len(ids), bool)
    return ~pc.is_in(*alike(ids, others)).to_numpy(zero_copy_only=False)

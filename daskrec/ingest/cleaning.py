"""Convert the columns of a file, in whatever types it has them, to Rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import alike, canonical, labels, nullify
from daskrec.ids.vocabulary import id_keys
from daskrec.ingest.conditions import Condition, categories
from daskrec.ingest.inputs import Arrays, Input, Piece
from daskrec.ingest.nested import leaves
from daskrec.ingest.numbers import is_number, to_numbers
from daskrec.ingest.rows import EVENT, INTEREST, ORDER, FileRuns, Rows
from daskrec.ingest.times import NO_TIME, to_times
from daskrec.kernels.events import NO_ORDER

JOIN_KEY = "on"
ID_ROLES = "user", "item", ORDER, JOIN_KEY


@contextmanager
def blame(source: Input, position: int) -> Iterator[None]:
    """Put the file and the column in front of a LogError about a value."""
    try:
        yield
    except LogError as error:
        raise LogError(f"{source.name}, column {source.columns[position]!r}: {str(error).rstrip('.')}.") from None


def _within(source: Input, position: int) -> str:
    """Advice for someone who named a nested column."""
    name = source.columns[position]
    fields = [repr(".".join([name, *path]) + mark) for path, _, mark in leaves(source.type_of(position))]
    return f"Name a field within it: {', '.join(fields[:12])}" if fields else "Name another column"


def without_ids(ids: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Canonical ids, with null for those that the option `missing` names."""
    if not missing:
        return ids
    return canonical(nullify(ids, pc.is_in(*alike(ids, labels(missing)))))


def order_keys(orders: pa.Array) -> np.ndarray:
    """A negative int64 for each order id, the same in every partition and batch, and NO_ORDER for a null."""
    keys = np.full(len(orders), NO_ORDER, np.int64)
    if orders.null_count < len(orders):
        keys[np.asarray(orders.is_valid())] = id_keys(orders.drop_null()) | np.iinfo(np.int64).min
    return keys


@dataclass(frozen=True)
class Converted:
    """Columns by role, in their final types but still with gaps, and the rows that were dropped before that."""

    columns: dict[str, Any]
    dropped: dict[str, int]


@dataclass(frozen=True)
class Cleaner:
    """Turns a file's columns into Rows. It takes a column for each role, and then one for each condition.

    roles: user and item, then value or rating, time, event and order where they are given.
    purchase: the kinds of event that are purchases.
    """

    roles: tuple[str, ...]
    decimal: str | None = None
    dayfirst: bool | None = None
    time_format: str | None = None
    missing: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    purchase: tuple[str, ...] = ()

    @property
    def number(self) -> str:
        """The name of the column of values."""
        return "rating" if "rating" in self.roles else "value"

    def read(self, pieces: Sequence[Piece]) -> Rows:
        parts = (self.clean(piece.input, piece.fields, arrays) for piece in pieces for arrays in piece.batches())
        return Rows.concat(chain([next(parts, self.nothing())], parts))

    def clean(self, source: Input, fields: Sequence[int], arrays: Arrays) -> Rows:
        rows = self.complete(self.convert(source, fields, arrays))
        return replace(rows, files=FileRuns((source.name,), (len(rows),)))

    def failed_conditions(self, source: Input, fields: Sequence[int], arrays: Arrays) -> np.ndarray:
        """For each row, the number of the first condition that it fails, from 1; or 0 if it meets all."""
        failed = np.zeros(len(arrays[0]), np.int16)
        for number, condition in reversed(list(enumerate(self.conditions))):
            place = len(self.roles) + number
            with blame(source, fields[place]):
                failed[~condition.holds(source.words(arrays[place]))] = number + 1
        return failed

    def count_failures(self, failed: np.ndarray) -> dict[str, int]:
        counts = np.bincount(failed, minlength=len(self.conditions) + 1)[1:].tolist()
        return {condition.reason: count for condition, count in zip(self.conditions, counts, strict=True) if count}

    def convert(self, source: Input, fields: Sequence[int], arrays: Arrays) -> Converted:
        """The rows that meet the conditions. What the others hold is never looked at."""
        dropped = {}
        if self.conditions:
            failed = self.failed_conditions(source, fields, arrays)
            if dropped := self.count_failures(failed):
                kept = pa.array(failed == 0)
                arrays = [array.filter(kept) for array in arrays[: len(self.roles)]]
        columns = {}
        for role, position, array in zip(self.roles, fields, arrays, strict=False):
            with blame(source, position):
                columns[role] = self._convert(role, source, array)
        return Converted(columns, dropped)

    def try_out(self, source: Input, fields: Sequence[int]) -> None:
        """Fail now if a column cannot be what it is named for: by its first values where they are at hand, or type."""
        for role, position in zip([*self.roles, *["value to compare"] * len(self.conditions)], fields, strict=True):
            if pa.types.is_nested(kind := source.type_of(position)):
                with blame(source, position):
                    raise LogError(
                        f"its values are of type {kind}, but a log has one {role} in each row. "
                        + _within(source, position)
                    )
        for role, position in zip(self.roles, fields, strict=False):
            kind = source.type_of(position)
            fits = role in (*ID_ROLES, EVENT) or (pa.types.is_timestamp(kind) if role == "time" else is_number(kind))
            # Where there are conditions, the first rows may be among those that are left out.
            if not (source.types and fits) and not self.conditions:
                sample = source.sample(position)
                with blame(source, position):
                    self._convert(role, source, sample)

    def no_columns(self) -> dict[str, Any]:
        """The columns of `convert` without rows."""
        ids = pa.array([], pa.int64())
        empty = dict.fromkeys(ID_ROLES, ids) | {"time": np.empty(0, np.int64), EVENT: categories(ids)}
        return {role: empty.get(role, np.empty(0, np.float32)) for role in self.roles}

    def nothing(self) -> Rows:
        return self.complete(Converted(self.no_columns(), {}))

    def _convert(self, role: str, source: Input, array: pa.Array | pa.ChunkedArray) -> Any:
        if role in ID_ROLES:
            return without_ids(source.ids(array), self.missing)
        if role == EVENT:
            return categories(source.words(array))
        if role == "time":
            return to_times(source.words(array), self.dayfirst, self.time_format)
        return to_numbers(source.words(array), self.decimal, source.usual_decimal)

    def complete(self, converted: Converted) -> Rows:
        """Drop the rows that lack something, each under the first thing that it lacks."""
        found = converted.columns
        dropped = converted.dropped
        extra = {role: found[role] for role in (EVENT, ORDER) if role in found}
        if EVENT in extra:
            is_interest = np.array([*(kind not in self.purchase for kind in extra[EVENT].dictionary.to_pylist()), True])
            extra[INTEREST] = is_interest[extra[EVENT].indices.fill_null(len(is_interest) - 1).to_numpy()]
        read = len(found["user"]) + sum(dropped.values())
        rows = Rows(found["user"], found["item"], found.get(self.number), found.get("time"), read, dropped, extra)
        if not rows.users.null_count:
            return self._with_all_else(rows)
        guests = self._guests(rows) if ORDER in extra else None
        return replace(self._with_all_else(rows.keep(rows.users.is_valid(), "no user")), guests=guests)

    def _guests(self, rows: Rows) -> Rows | None:
        in_order = pc.and_(rows.users.is_null(), rows.extra[ORDER].is_valid())
        guests = self._with_all_else(rows.keep(in_order, "no guest").purchases())
        return replace(guests, users=pa.array(order_keys(guests.extra[ORDER]))) if len(guests) else None

    def _with_all_else(self, rows: Rows) -> Rows:
        if rows.items.null_count:
            rows = rows.keep(rows.items.is_valid(), "no item")
        if EVENT in rows.extra and rows.extra[EVENT].null_count:
            rows = rows.keep(rows.extra[EVENT].is_valid(), "no event")
        if rows.values is not None:
            usable = np.isfinite(rows.values)
            rows = rows.keep(usable | rows.extra[INTEREST] if INTEREST in rows.extra else usable, f"no {self.number}")
        if rows.times is not None:
            rows = rows.keep(rows.times != NO_TIME, "no time")
        return rows

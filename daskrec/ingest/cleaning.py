"""From the columns of a file, in whatever types, to Rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import alike, canonical, labels, nullify
from daskrec.ingest.inputs import Arrays, Input, Piece
from daskrec.ingest.numbers import is_number, to_numbers
from daskrec.ingest.rows import Rows
from daskrec.ingest.times import NO_TIME, to_times


@contextmanager
def blame(source: Input, position: int) -> Iterator[None]:
    """Put the file and the column in front of a LogError about a value."""
    try:
        yield
    except LogError as error:
        raise LogError(f"{source.name}, column {source.columns[position]!r}: {str(error).rstrip('.')}.") from None


def without_ids(ids: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Canonical ids, with null for those that the option `missing` names."""
    if not missing:
        return ids
    return canonical(nullify(ids, pc.is_in(*alike(ids, labels(missing)))))


@dataclass(frozen=True)
class Cleaner:
    """roles: what each column read stands for: user, item, then value or rating and time where given."""

    roles: tuple[str, ...]
    decimal: str | None = None
    dayfirst: bool | None = None
    time_format: str | None = None
    missing: tuple[str, ...] = ()

    @property
    def number(self) -> str:
        """The name of the column of values."""
        return "rating" if "rating" in self.roles else "value"

    def read(self, pieces: Sequence[Piece]) -> Rows:
        parts = (self.clean(piece.input, piece.fields, arrays) for piece in pieces for arrays in piece.batches())
        return Rows.concat(chain([next(parts, self.nothing())], parts))

    def clean(self, source: Input, fields: Sequence[int], arrays: Arrays) -> Rows:
        found = {}
        for role, position, array in zip(self.roles, fields, arrays, strict=True):
            with blame(source, position):
                found[role] = self._convert(role, source, array)
        return self._complete(found)

    def try_out(self, source: Input, fields: Sequence[int]) -> None:
        """Fail now if a column cannot be what it is named for: by its first values where they are at hand, or type."""
        for role, position in zip(self.roles, fields, strict=True):
            kind = source.type_of(position)
            fits = role in ("user", "item") or (pa.types.is_timestamp(kind) if role == "time" else is_number(kind))
            sample = None if source.types and fits else source.sample(position)
            with blame(source, position):
                if pa.types.is_nested(kind):
                    raise LogError(f"its values are of type {kind}, but a log has one {role} in each row")
                if sample is not None:
                    self._convert(role, source, sample)

    def nothing(self) -> Rows:
        empty = {"user": pa.array([], pa.int64()), "item": pa.array([], pa.int64()), "time": np.empty(0, np.int64)}
        return self._complete({role: empty.get(role, np.empty(0, np.float32)) for role in self.roles})

    def _convert(self, role: str, source: Input, array: pa.Array | pa.ChunkedArray) -> Any:
        if role in ("user", "item"):
            return without_ids(source.ids(array), self.missing)
        if role == "time":
            return to_times(source.words(array), self.dayfirst, self.time_format)
        return to_numbers(source.words(array), self.decimal, source.usual_decimal)

    def _complete(self, found: dict[str, Any]) -> Rows:
        """Drop the rows that lack something, each under the first thing that it lacks."""
        rows = Rows(found["user"], found["item"], found.get(self.number), found.get("time"), len(found["user"]))
        if rows.users.null_count:
            rows = rows.keep(rows.users.is_valid(), "no user")
        if rows.items.null_count:
            rows = rows.keep(rows.items.is_valid(), "no item")
        if rows.values is not None:
            rows = rows.keep(np.isfinite(rows.values), f"no {self.number}")
        if rows.times is not None:
            rows = rows.keep(rows.times != NO_TIME, "no time")
        return rows

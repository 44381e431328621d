"""The interface of every file format: named columns, and pieces of rows that tasks can read independently."""

import math
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ids.types import TEXT, canonical, flat, is_text
from daskrec.storage.blocks import opened
from daskrec.storage.memory import machine_cores

PARTITION_ROWS = 1_000_000
ROW_TEXT = 64  # bytes of text that a row may have before it counts as more than one, so 64 MB to a partition
Column = str | int
Path = tuple[str, ...]  # the names on the way to a nested field
Arrays = list[pa.Array | pa.ChunkedArray]
T = TypeVar("T")


@dataclass(frozen=True)
class Piece:
    """A stretch of one input: `input.read(fields, span)` yields about `rows` rows.

    span: rows that are held in memory or in a scratch file are a BlockRef.
    weight: the memory that one of its rows takes, in ordinary rows. Long text makes it more than 1.
    """

    input: "Input"
    fields: tuple[int, ...]
    span: Any
    rows: int
    weight: float = 1.0

    def batches(self) -> Iterator[Arrays]:
        """The columns at `fields`, in one or more batches."""
        names = self.input.names
        constants = list(self.input.constants.values())
        stored = sorted({i for i in self.fields if i < len(names)}) or [0]
        for arrays in self.input.read(stored, opened(self.span)):
            found = dict(zip(stored, arrays, strict=True))
            for i in set(self.fields) - found.keys():
                found[i] = pa.repeat(pa.scalar(constants[i - len(names)], TEXT), len(arrays[0]))
            yield [found[i] for i in self.fields]


Partition = tuple[Piece, ...]


@dataclass(eq=False)
class Input(ABC):
    """One file or DataFrame.

    names: its columns; "0", "1", ... where it has no header. constants: further columns, from its path.
    types: the columns' types, or None for text whose meaning is still to be found.
    headed: whether the names are its own; None if its first row may be a header as well as data.
    usual_decimal: the decimal mark of text in this kind of file, unless its values show otherwise.
    """

    name: str
    names: list[str]
    headed: bool | None = field(default=True, kw_only=True)
    usual_decimal: str | None = field(default=".", kw_only=True)
    constants: dict[str, str | None] = field(default_factory=dict, kw_only=True)
    types: list[pa.DataType] | None = field(default=None, kw_only=True)

    @abstractmethod
    def spans(self, weight: float = 1.0) -> list[tuple[Any, int]]:
        """Its stretches in order, each with about how many rows it has. An empty input has none.

        weight: as in `Piece`.
        """

    @abstractmethod
    def read(self, fields: list[int], span: Any) -> Iterator[Arrays]:
        """The columns at `fields`, which ascend, for one of `spans()`."""

    @abstractmethod
    def head(self, fields: list[int]) -> Arrays:
        """The first rows of the columns at `fields`, without reading a whole span."""

    @property
    def columns(self) -> list[str]:
        return [*self.names, *self.constants]

    @property
    def has_rows(self) -> bool:
        return bool(self.spans())

    @property
    def estimated_rows(self) -> int:
        return sum(rows for _, rows in self.spans())

    @property
    def is_slow(self) -> bool:
        """Whether looking into it means waiting for a server or for decompression."""
        return False

    def ids(self, array: pa.Array | pa.ChunkedArray) -> pa.Array:
        """One of its columns as canonical ids."""
        return canonical(array)

    def words(self, array: pa.Array | pa.ChunkedArray) -> pa.Array:
        """One of its other columns. Text that did not decode is an error."""
        return flat(array)

    def require_readable_header(self, wanted: Column) -> None:  # noqa: B027
        """Fail if a header that did not decode is, or may hide, the name `wanted`. Only text files have such."""

    def with_fields_only(self, paths: Sequence[Path]) -> "Input":
        """An input that may leave all other nested fields unread."""
        return self

    def scan(self, fields: Sequence[int]) -> Iterator[Arrays]:
        """All its rows, batch by batch, in this process."""
        for span, rows in self.spans():
            yield from Piece(self, tuple(fields), span, rows).batches()

    def pieces(self, fields: Sequence[int], weight: float) -> list[Piece]:
        """Its rows in pieces that can be read independently, in any process."""
        return [Piece(self, tuple(fields), span, rows, weight) for span, rows in self.spans(weight)]

    def text_bytes(self, fields: Sequence[int]) -> float:
        """About how many bytes of text a row has in these columns, once they are decoded."""
        samples = (flat(self.sample(i)) for i in fields if is_text(self.type_of(i)))
        return sum(sample.nbytes / max(len(sample), 1) for sample in samples)

    def sample(self, position: int) -> pa.Array | pa.ChunkedArray:
        """The start of one column."""
        if position >= len(self.names):
            return pa.array([list(self.constants.values())[position - len(self.names)]], pa.string())
        return self.head([position])[0]

    def first_row(self) -> list[str]:
        return [str(array[0].as_py()) for array in self.head(list(range(len(self.names)))) if len(array)]

    def type_of(self, position: int) -> pa.DataType:
        return self.types[position] if self.types and position < len(self.types) else pa.string()

    def find(self, column: Column, option: str, by_name: bool = False) -> int:
        """The position of a column given by name or position. Case and spaces count only to tell two apart."""
        columns = self.columns
        if isinstance(column, str):
            for spelling in (str, str.strip, loose):
                matches = [i for i, name in enumerate(columns) if spelling(name) == spelling(column)]
                if len(matches) == 1:
                    return matches[0]
                if matches:
                    raise LogError(
                        f"{self.name}: the columns at positions {matches} are all called {column!r}. "
                        f"Give {option} the position of the right one."
                    )
        if not by_name and str(column).isdecimal() and int(column) < len(columns):
            return int(column)
        if not self.headed:
            raise LogError(
                f"{self.name}: there is no column {column!r} for {option}. Its first row is {self.first_row()!r:.300}. "
                f"If that is data, give positions from 0 to {len(columns) - 1}; if it is split wrongly, set separator=."
            )
        close = get_close_matches(str(column), [name for name in columns if option != "user" or not is_order(name)], 1)
        listed = ", ".join(f"{name!r:.60}" for name in columns[:40]) + (", ..." if len(columns) > 40 else "")
        raise LogError(
            f"{self.name}: there is no column {column!r} for {option}. "
            + (f"Did you mean {close[0]!r}? " if close else "")
            + f"Its columns are {listed}."
        )


def loose(name: str) -> str:
    """A column name without the differences that people don't mean."""
    name = name if name.isascii() else unicodedata.normalize("NFKC", name)
    return "".join(name.replace("_", " ").replace("-", " ").split()).casefold()


def is_order(name: str) -> bool:
    """Whether a column's name says that it holds the ids of orders."""
    return bool(re.fullmatch(r"(order|invoice|receipt|transaction|basket)(id|no|nr|number|key)?", loose(name)))


def may_name_events(name: str) -> bool:
    """Whether a column or a nested field with this name may hold kinds of event."""
    pattern = r"(event|action|behaviou?r|interaction|activity)(type|name|kind|action)?|type|kind"
    return bool(re.fullmatch(pattern, loose(name.rpartition(".")[2])))


def spread(things: Sequence[T], count: int) -> list[T]:
    """At most `count` of them, evenly spaced from the first to the last."""
    return [things[i] for i in np.linspace(0, len(things) - 1, min(count, len(things)), dtype=int)]


def partition_rows(total: float, weight: float = 1.0) -> float:
    """The rows in a partition: up to PARTITION_ROWS, and fewer for long rows or to share a small log among cores."""
    most = PARTITION_ROWS / weight
    cores = machine_cores()
    rounds = max(math.ceil(total / (1.1 * most * cores)), 1)
    return float(np.clip(total / (rounds * cores), most / 5, most))


def even_cuts(total: int, size: float) -> list[tuple[int, int]]:
    """0 to `total` in equal stretches of about `size`, and at most 1.5 times that."""
    count = max(1, min(round(total / size), total))
    return [(total * i // count, total * (i + 1) // count) for i in range(count)] if total else []

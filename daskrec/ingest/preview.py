"""A first look at a source whose columns nobody has named yet."""

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ids.types import TEXT, is_text
from daskrec.ingest.inputs import Column, Input
from daskrec.ingest.numbers import readings
from daskrec.ingest.options import Options
from daskrec.ingest.sources import open_source
from daskrec.ingest.suggestion import Sample, by_name, by_place
from daskrec.ingest.times import is_date

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class ColumnPreview:
    """kind: what its first values look like: "number", "time", "text" or "empty".
    undecoded: its name or one of those values, if that is not text in the encoding used, with its bytes spelt out.
    """

    position: int
    name: str | None
    kind: str
    samples: list[str]
    undecoded: str | None = None


@dataclass(frozen=True)
class Preview:
    """suggested: keywords for `read_log`. It lacks user or item where no column looks like one."""

    files: int
    columns: list[ColumnPreview]
    suggested: dict[str, Column]


def preview(source: Any, *, storage_options: dict[str, Any] | None = None, **options: Any) -> Preview:
    """The columns of the first file, with samples, and a guess at what each is for."""
    opened = open_source(source, Options.check(**options), (), storage_options)
    first = opened.first
    columns, samples = [], []
    for position, name in enumerate(first.columns):
        sample, undecoded = _sample(first, position)
        if name in getattr(first, "undecoded_names", ()):
            undecoded = name
        named = first.headed or position >= len(first.names)
        shown = list(dict.fromkeys(sample.filled))[:3]
        columns.append(ColumnPreview(position, name if named else None, sample.kind, shown, undecoded))
        samples.append(sample)
    return Preview(len(opened.files), columns, by_name(samples) if first.headed else by_place(samples))


def _sample(source: Input, position: int) -> tuple[Sample, str | None]:
    """The start of a column, and the first of its cells that does not decode, if any."""
    array = source.sample(position)[:SAMPLE_ROWS]
    try:
        array = source.words(array)
    except LogError:
        cells = [value and value.decode("utf-8", "backslashreplace") for value in array.to_pylist()]
        undecoded = next((cell for cell in cells if cell and "\\x" in cell), None)
        return Sample(position, source.columns[position], "text", cells), undecoded
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp("s"), safe=False)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        array = array.cast(TEXT)  # Python's own dates end with the year 9999
    cells = [None if value is None else str(value).strip() or None for value in array.to_pylist()]
    name = source.columns[position]
    kind = _kind(name, [cell for cell in cells if cell], is_text(array.type) or pa.types.is_temporal(array.type))
    return Sample(position, name, kind, cells), None


def _kind(name: str, cells: list[str], spelt: bool) -> str:
    """`spelt`: whether the column's type is one that can hold a date that is written out."""
    if not cells:
        return "empty"
    if all(map(readings, cells)):
        # Only its name, or the lack of one, tells a Unix time from a long id.
        timely = re.search(r"time|date|day|(^|[^a-z])(ts|at)$|^\d+$", name.lower()) and name not in ("0", "1")
        return "time" if timely and (all(map(_is_unix_time, cells)) or all(map(is_date, cells))) else "number"
    dated = [is_date(cell) for cell in cells if any(map(str.isdigit, cell))]
    return "time" if spelt and dated and all(dated) else "text"


def _is_unix_time(cell: str) -> bool:
    """From 1985 to 2065, in seconds or in a finer unit."""
    number = next(iter(readings(cell).values()))
    return any(5e8 < number / unit < 3e9 for unit in (1, 1e3, 1e6, 1e9))

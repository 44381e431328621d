"""A first look at a source whose columns nobody has named yet."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import permutations
from os.path import commonpath, commonprefix
from pathlib import Path
from typing import Any

import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ids.types import TEXT, is_text
from daskrec.ingest.date_columns import are_versions
from daskrec.ingest.event_kinds import is_event_column, purchase_kinds, sampled_kinds
from daskrec.ingest.inputs import Input, is_order, loose, may_name_events
from daskrec.ingest.json_lines import JsonInput
from daskrec.ingest.nested import FlattenedInput
from daskrec.ingest.numbers import readings
from daskrec.ingest.options import Options
from daskrec.ingest.sources import Source, open_source
from daskrec.ingest.suggestion import Sample, by_name, by_place, order_of_lines, void_statuses
from daskrec.ingest.times import is_date

SAMPLE_ROWS = 200
MOST_TABLES = 12  # with different columns, among which lines and their orders are sought


@dataclass(frozen=True)
class ColumnPreview:
    """One column of a source, with a few of its values.

    kind: what its first values look like: "number", "time", "text" or "empty".
    undecoded: its name or one of those values, if that is not text in the encoding used, with its bytes spelt out.
    """

    position: int
    name: str | None
    kind: str
    samples: list[str]
    undecoded: str | None = None


@dataclass(frozen=True)
class Preview:
    """The columns of a source, and a guess at how to read it as a log.

    suggested: keywords for `read_log`. It lacks user or item where no column looks like one.
        Its "purchase" is empty where none of the first rows looks like one.
    lines: the files to read, if the source holds both lines and their orders.
    """

    files: int
    columns: list[ColumnPreview]
    suggested: dict[str, Any]
    lines: list[str] = field(default_factory=list)


def preview(source: Any, *, storage_options: dict[str, Any] | None = None, **options: Any) -> Preview:
    """The columns of the first file, with samples, and a guess at what each is for."""
    chosen = Options.check(**options)
    opened = open_source(source, chosen, (), storage_options, keep=())
    if isinstance(first := opened.first, JsonInput):  # the first few events of a web shop may name no product
        further = JsonInput.of(first.file, first.compression, chosen, SAMPLE_ROWS)
        first.first_objects = further.first_objects
        first.learn(further.shape)
    opened = opened.with_nested_fields()
    alone = _preview_of([one for one in opened.inputs if one.has_rows] or [opened.first], len(opened.files))
    if not opened.first.headed or {"user", "item"} <= alone.suggested.keys():
        return alone
    return _with_join(opened, chosen) or alone


def _preview_of(inputs: list[Input], files: int) -> Preview:
    first = inputs[0]
    columns = []
    samples = []
    for position, name in enumerate(first.columns):
        if isinstance(first, FlattenedInput) and pa.types.is_nested(first.type_of(position)):
            continue  # its fields are listed
        sample, undecoded = _sample(first, position)
        if name in getattr(first, "undecoded_names", ()):
            undecoded = name
        named = first.headed or position >= len(first.names)
        shown = list(dict.fromkeys(sample.filled))[:3]
        columns.append(ColumnPreview(position, name if named else None, sample.kind, shown, undecoded))
        samples.append(sample)
    if not first.headed:
        return Preview(files, columns, by_place(samples))
    events = _events(inputs, [column.name for column in columns if column.name and not column.undecoded])
    suggested: dict[str, Any] = by_name(samples, bool(events))
    if "rating" not in suggested:
        suggested |= events
        if order := order_of_lines(samples):
            suggested["order"] = order.name
    if where := void_statuses(samples):
        suggested["where"] = where
    return Preview(files, columns, suggested)


def _events(inputs: list[Input], names: list[str]) -> dict[str, Any]:
    for name in filter(may_name_events, names):
        with suppress(LogError):  # reading the log will report what is wrong with its later rows
            if is_event_column(name, kinds := sampled_kinds(inputs, name)):
                return {"event": name, "purchase": purchase_kinds(kinds)}
    return {}


def _with_join(opened: Source, options: Options) -> Preview | None:
    """Lines that lack their customer, and a table of orders among the source's files or beside its only one."""
    inputs = opened.inputs + _orders_beside(opened, options)
    groups: dict[tuple[str, ...], list[Input]] = {}
    for one in inputs:
        groups.setdefault(tuple(one.columns), []).append(one)
    if not 2 <= len(groups) <= MOST_TABLES:
        return None
    tables = [(files, _preview_of(files, len(files))) for files in groups.values()]
    for (line_files, lines), (order_files, orders) in permutations(tables, 2):
        ours, theirs = lines.suggested, orders.suggested
        if "item" not in ours or "user" in ours or "user" not in theirs or "item" in theirs:
            continue
        sides = {"lines": line_files[0].columns, "orders": order_files[0].columns}
        key = next(filter(is_order, sides["lines"]), None)
        other = next(
            (name for wanted in (key, "id") for name in sides["orders"] if loose(name) == loose(wanted or "")), None
        )
        if key is None or other is None:
            continue
        suggested = _by_side(ours, "lines", sides) | _by_side(theirs, "orders", sides, ("user", "time", "where"))
        if "where" in ours and "where" in theirs:
            suggested["where"] |= _by_side(ours, "lines", sides)["where"]
        join = commonpath([one.name for one in order_files]) if len(order_files) > 1 else order_files[0].name
        if any(one.name.startswith(f"{join}/") for one in line_files):
            join = commonprefix([one.name for one in order_files]) + "*"  # noqa: RUF071
        suggested |= {"order": key, "join": join, "on": key if key == other else [key, other]}
        return Preview(len(line_files), lines.columns, suggested, [one.name for one in line_files])
    return None


def _by_side(
    suggested: dict[str, Any], side: str, sides: dict[str, list[str]], only: tuple[str, ...] | None = None
) -> dict[str, Any]:
    """One side's suggestions, with its prefix for the names that both sides have."""

    def named(name: str) -> str:
        return f"{side}.{name}" if all(loose(name) in map(loose, names) for names in sides.values()) else name

    found = {}
    for option, value in suggested.items():
        if only is None or option in only:
            where = option == "where" and {named(name): values for name, values in value.items()}
            found[option] = where or (named(value) if isinstance(value, str) else value)
    return found


def _orders_beside(opened: Source, options: Options) -> list[Input]:
    """The files on this disk, in the folder of a source's only file, whose names say that they hold orders."""
    file = getattr(opened.first, "file", None)
    if len(opened.files) != 1 or file is None or not file.local:
        return []
    found = []
    for path in sorted(Path(file.path).parent.glob("*[oO]rders*"))[:MOST_TABLES]:
        if path.is_file() and str(path) != file.path:
            with suppress(LogError):
                found.append(open_source(path, options).first)
    return found


def _sample(source: Input, position: int) -> tuple[Sample, str | None]:
    """The start of a column, and the first of its cells that does not decode, if any."""
    name = source.columns[position]
    nested = isinstance(source, FlattenedInput) and position >= len(source.inner.columns)
    array = source.sample(position)
    if nested and not is_order(name.rpartition(".")[2]):  # most events have an empty list of items
        array = array.drop_null() or array
    array = array[:SAMPLE_ROWS]
    try:
        array = source.words(array)
    except LogError:
        cells = [value and value.decode("utf-8", "backslashreplace") for value in array.to_pylist()]
        undecoded = next((cell for cell in cells if cell and "\\x" in cell), None)
        return Sample(position, name, "text", cells), undecoded
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp("s"), safe=False)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        array = array.cast(TEXT)  # Python's own dates end with the year 9999
    cells = [None if value is None else str(value).strip() or None for value in array.to_pylist()]
    kind = _kind(name, [cell for cell in cells if cell], is_text(array.type) or pa.types.is_temporal(array.type))
    return Sample(position, name, kind, cells, nested), None


def _kind(name: str, cells: list[str], spelt: bool) -> str:
    """What the cells look like. `spelt` says whether the column's type can hold a date that is written out."""
    if not cells:
        return "empty"
    if all(map(readings, cells)):
        # Only its name, or the lack of one, tells a Unix time from a long id.
        timely = re.search(r"time|date|day|(^|[^a-z])(ts|at)$|^\d+$", name.lower()) and name not in ("0", "1")
        return "time" if timely and (all(map(_is_unix_time, cells)) or all(map(is_date, cells))) else "number"
    dated = [is_date(cell) for cell in cells if any(map(str.isdigit, cell))]
    return "time" if spelt and dated and all(dated) and not are_versions(cells, name) else "text"


def _is_unix_time(cell: str) -> bool:
    """Whether this is a time from 1985 to 2065, in seconds or in a finer unit."""
    number = next(iter(readings(cell).values()))
    return any(5e8 < number / unit < 3e9 for unit in (1, 1e3, 1e6, 1e9))

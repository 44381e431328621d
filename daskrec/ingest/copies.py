"""Find two files of one log that hold the same export, whose rows would count twice.

What is known of a file once it is opened picks the few suspects. Only those are read, and only their first block.
Exports that overlap but start at different rows show no such sign, so a fixed number of files is searched for those.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from daskrec.errors import LogError
from daskrec.ids.types import alike, flat
from daskrec.ingest.cleaning import Cleaner
from daskrec.ingest.inputs import Input
from daskrec.ingest.parquet import ParquetInput
from daskrec.ingest.rows import Rows
from daskrec.ingest.sources import Located
from daskrec.ingest.text.input import TextInput

_OPENING_ROWS = 5  # files that differ within so many rows are not compared any further
_CHANCE_ROWS = 20  # without times, two days may well have fewer rows than this in common
_SAME_PERIOD = 0.99  # files that have this share of their periods in common are parts of one export
_LIST_COLUMNS = ["user", "item", "score", "rank", "source"]
_File = TypeVar("_File")
_COPY_MARK = re.compile(r" ?\(\d+\)|[ _-]+copy( \d+)?|copy of ", re.IGNORECASE)


@dataclass(eq=False)
class _Export:
    """One file of a log, with the positions of the log's columns in it."""

    input: Input
    fields: list[int]
    cleaner: Cleaner

    @cached_property
    def opening(self) -> tuple[tuple[Any, ...], ...]:
        """Its first rows, in a form that is the same in every format."""
        stored = [position for position in self.fields if position < len(self.input.names)] or [0]
        head = dict(zip(stored, self.input.head(stored), strict=True))
        length = len(head[stored[0]])
        arrays = [head[i] if i in head else self.input.sample(i).take(np.zeros(length, int)) for i in self.fields]
        rows = self.cleaner.clean(self.input, self.fields, arrays)
        return _sales(rows, np.arange(min(len(rows), _OPENING_ROWS)))

    def first_block(self) -> Rows:
        return self.cleaner.clean(self.input, self.fields, next(self.input.scan(self.fields)))

    @cached_property
    def first_cells(self) -> list[list[str]]:
        """The first rows in all columns, also those that the log does not use."""
        columns = self.input.head(list(range(len(self.input.names))))
        tops = [flat(column[:_CHANCE_ROWS]) for column in columns]
        # Arrow spells the cells, because Python's own dates end with the year 9999.
        return [[top[row : row + 1].to_string() for row in range(len(top))] for top in tops]


def refuse_copies(located: Located, cleaner: Cleaner) -> None:
    """Fail if a file holds the rows of another, or begins with all of them as a later export of one table does."""
    if len(located) < 2:
        return
    exports = [_Export(one, fields, cleaner) for one, fields in located]
    _refuse_own_lists(exports)
    for suspects in _suspects(exports):
        for similar in _groups(suspects, lambda export: export.opening[:1]):
            # In this order a copy stands next to its original, however many files begin alike.
            similar.sort(key=lambda export: (export.opening, export.first_cells, export.input.estimated_rows))
            for first, second in pairwise(similar):
                if _is_copy(first, second):
                    raise _doubled(first.input, second.input, "are the same export, or one continues the other")
    if "time" in cleaner.roles:
        _refuse_overlapping_text(exports)
        _refuse_overlapping_parquet(exports)


def _doubled(first: Input, second: Input, finding: str) -> LogError:
    return LogError(
        f"{first.name} and {second.name} {finding}, so rows would count twice. Remove the doubled rows, or name the "
        "right files with a glob. If both are meant to count, set allow_copies=True (--allow-copies)."
    )


def _refuse_own_lists(exports: list[_Export]) -> None:
    """Fail if recommendations were written into the log's folder, where they would count as purchases."""
    lists = [export.input for export in exports if export.input.names[: len(_LIST_COLUMNS)] == _LIST_COLUMNS]
    if 0 < len(lists) < len(exports):
        raise LogError(
            f"{lists[0].name} holds recommendations, which would count as rows of the log. Move it away from the log's "
            "files, or name those with a glob."
        )


def _end_pairs(files: list[_File]) -> list[tuple[_File, _File]]:
    """Exports that overlap do so all through a folder, so the first two files and the last two stand for the others."""
    if len(files) < 2:
        return []
    return list(dict.fromkeys([(files[0], files[1]), (files[-2], files[-1])]))


def _refuse_overlapping_text(exports: list[_Export]) -> None:
    """Fail if the first lines of a text file stand within its neighbour, as in nightly exports of the last week."""
    texts = [
        export.input
        for export in exports
        if isinstance(export.input, TextInput) and max(export.fields) < len(export.input.names)
    ]
    for pair in _end_pairs(texts):
        lines = {one: one.first_lines() for one in pair}
        for inner, outer in (pair, pair[::-1]):
            rows = inner.first_rows[:_OPENING_ROWS]
            count = len(rows) + sum(cell.count("\n") for row in rows for cell in row)
            opening = re.match(rb"(?:[\r\n]*+[^\r\n]++){%d}" % count, lines[inner])
            distinct = len(set(map(tuple, rows))) == _OPENING_ROWS
            if not distinct or not opening:
                continue
            # Each line is sought by itself, since the other export may be sorted in another way.
            other = b"\n" + lines[outer]
            if all(b"\n" + line in other for line in opening[0].splitlines() if line):
                raise _doubled(pair[0], pair[1], "overlap: the first rows of one are also in the other")


def _refuse_overlapping_parquet(exports: list[_Export]) -> None:
    """Fail if two Parquet files cover a period in common, and have the same rows for it."""
    for first, second in _end_pairs([export for export in exports if isinstance(export.input, ParquetInput)]):
        if _periods_cross(first, second) and _share_rows(first.first_block(), second.first_block()):
            raise _doubled(first.input, second.input, "overlap: they have the same rows for a period")


def _periods_cross(first: _Export, second: _Export) -> bool:
    """Whether the footers show periods that overlap in part. Parts of one period, or of successive ones, do not."""
    ours, theirs = _period(first), _period(second)
    if ours is None or theirs is None:
        return False
    common = min(ours[1], theirs[1]) - max(ours[0], theirs[0])
    whole = max(ours[1], theirs[1]) - min(ours[0], theirs[0])
    return 0 < common < _SAME_PERIOD * whole


def _period(export: _Export) -> tuple[float, float] | None:
    """The first and last time of a Parquet file as the numbers that it stores, if its footer has them."""
    assert isinstance(export.input, ParquetInput)
    name = export.input.columns[export.fields[list(export.cleaner.roles).index("time")]]
    with export.input.file.open() as handle:
        footer = pq.read_metadata(handle)
    if name not in footer.schema.names:
        return None
    position = footer.schema.names.index(name)
    statistics = [footer.row_group(group).column(position).statistics for group in range(footer.num_row_groups)]
    ends = [end for found in statistics if found and found.has_min_max for end in (found.min_raw, found.max_raw)]
    return (min(ends), max(ends)) if ends and isinstance(ends[0], int | float) else None


def _share_rows(first: Rows, second: Rows) -> bool:
    """Whether a sample of the second's rows, from within the period that both cover, are all in the first."""
    if not len(first) or not len(second):
        return False
    assert first.times is not None
    assert second.times is not None
    inside = np.flatnonzero((second.times > first.times.min()) & (second.times < first.times.max()))
    sample = inside[: 2 * _CHANCE_ROWS]
    wanted = set(_sales(second, sample))
    same_user = np.asarray(pc.is_in(*alike(first.users, second.users.take(sample))))
    candidates = np.flatnonzero(same_user & np.isin(first.times, second.times[sample]))
    return len(wanted) >= _CHANCE_ROWS and wanted.issubset(_sales(first, candidates))


def _sales(rows: Rows, places: np.ndarray) -> tuple[tuple[Any, ...], ...]:
    """Some of the rows, in a form that is the same in every file."""
    ids = [map(str, side.take(places).to_pylist()) for side in (rows.users, rows.items)]
    numbers = [column[places].tolist() for column in (rows.values, rows.times) if column is not None]
    return tuple(zip(*ids, *numbers, strict=True))


def _groups(exports: Iterable[_Export], key: Callable[[_Export], Hashable]) -> list[list[_Export]]:
    """The sets of two or more that have one key."""
    groups = defaultdict(list)
    for export in exports:
        groups[key(export)].append(export)
    return [group for group in groups.values() if len(group) > 1]


def _suspects(exports: list[_Export]) -> Iterator[list[_Export]]:
    """Groups of files that may be copies, found without reading anything."""
    yield from _groups(exports, _original_name)
    for group in _groups(exports, _fingerprint):
        parquet = {export: export.input for export in group if isinstance(export.input, ParquetInput)}
        if len({one.codec for one in parquet.values()}) == 1:
            # The equal parts of a large log often have equal statistics, but hardly ever the same size.
            sizes = {export: one.file.size for export, one in parquet.items()}
            yield from _groups(group, sizes.get)
        else:
            yield group


def _original_name(export: _Export) -> str:
    """One name for orders.csv, orders (1).csv, orders.csv.gz and orders.xlsx."""
    return re.sub(r"(\.[a-zA-Z]+\d?)+$", "", _COPY_MARK.sub("", export.input.name))


def _fingerprint(export: _Export) -> Hashable:
    one = export.input
    if isinstance(one, ParquetInput):
        return sum(one.group_rows), one.extremes
    if isinstance(one, TextInput):
        stored = [position for position in export.fields if position < len(one.names)]
        rows = (row for row in one.first_rows[:_OPENING_ROWS] if len(row) == len(one.names))
        return tuple(tuple(row[position] for position in stored) for row in rows)
    return export.opening  # a workbook is in memory already


def _is_copy(first: _Export, second: _Export) -> bool:
    """Whether two files are more alike than chance makes them."""
    if first.opening != second.opening[: len(first.opening)]:
        return False
    timed = "time" in first.cleaner.roles
    fewest_rows = min(first.input.estimated_rows, second.input.estimated_rows)
    if not timed and _in_one_series(first, second) and fewest_rows <= _CHANCE_ROWS:
        return False
    # An order number or a date that the log does not use can tell two sales apart. With times, a run of equal rows is
    # proof enough, and other columns, such as an order's status, may have changed between the exports.
    if type(first.input) is type(second.input) and not (timed and len(first.opening) == _OPENING_ROWS):
        ours, theirs = first.first_cells, second.first_cells
        for name, cells in zip(first.input.names, ours, strict=True):
            others = theirs[second.input.names.index(name)] if name in second.input.names else cells
            if any(cell != other for cell, other in zip(cells, others, strict=False)):
                return False
    blocks = first.first_block(), second.first_block()
    if len(set(first.opening)) == 1 and len(blocks[0]) != len(blocks[1]):
        return False  # one sale that goes on past the end of a file
    return _agree(*blocks)


def _in_one_series(first: _Export, second: _Export) -> bool:
    """Whether their names differ only in numbers or partitions, as those of daily files do."""
    patterns = {re.sub(r"=[^/]*|\d+", "#", export.input.name) for export in (first, second)}
    return len(patterns) == 1 and _original_name(first) != _original_name(second)


def _agree(first: Rows, second: Rows) -> bool:
    """Whether the shorter is the start of the longer."""
    count = min(len(first), len(second))
    for ours, theirs in (alike(first.users, second.users), alike(first.items, second.items)):
        if not ours[:count].equals(theirs[:count]):
            return False
    numbers = (first.values, second.values), (first.times, second.times)
    return count > 0 and all(a is None or b is None or np.array_equal(a[:count], b[:count]) for a, b in numbers)

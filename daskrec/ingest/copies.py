"""Find two files of one log that hold the same export, whose rows would count twice.

What is known of a file once it is opened picks the few suspects. Only those are read, and only their first block.
Exports that overlap but start at different rows show no such sign. `overlapping_files` finds those as the log is read.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ids.types import alike, flat
from daskrec.ids.vocabulary import keys
from daskrec.ingest.cleaning import Cleaner
from daskrec.ingest.inputs import Input
from daskrec.ingest.nested import FlattenedInput
from daskrec.ingest.overlapping_files import counted_twice
from daskrec.ingest.parquet import ParquetInput
from daskrec.ingest.rows import Rows
from daskrec.ingest.sources import Located
from daskrec.ingest.text.input import TextInput

_OPENING_ROWS = 5  # files that differ within so many rows are not compared any further
_CHANCE_ROWS = 20  # without times, two days may well have fewer rows than this in common
_LIST_COLUMNS = ["user", "item", "score", "rank", "source"]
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

    @property
    def stored(self) -> Input:
        """The file as it is stored, without further columns for its nested fields."""
        return self.input.inner if isinstance(self.input, FlattenedInput) else self.input

    @cached_property
    def first_cells(self) -> dict[str, list[str]]:
        """The first rows in all plain columns, also those that the log does not use."""
        positions = _plain_columns(self.stored)
        cells = {}
        for position, column in zip(positions, self.stored.head(positions) if positions else [], strict=True):
            top = flat(column[:_CHANCE_ROWS])
            # Arrow spells the cells, because Python's own dates end with the year 9999.
            cells[self.stored.names[position]] = [top[row : row + 1].to_string() for row in range(len(top))]
        return cells


def refuse_copies(located: Located, cleaner: Cleaner) -> None:
    """Fail if a file holds the rows of another, or begins with all of them as a later export of one table does."""
    if len(located) < 2:
        return
    exports = [_Export(one, fields, cleaner) for one, fields in located]
    _refuse_own_lists(exports)
    for suspects in _suspects(exports):
        for similar in _groups(suspects, lambda export: export.opening[:1]):
            # In this order a copy stands next to its original, however many files begin alike.
            similar.sort(key=lambda one: (one.opening, list(one.first_cells.values()), one.input.estimated_rows))
            for first, second in pairwise(similar):
                if _is_copy(first, second):
                    finding = "are the same export, or one continues the other"
                    raise counted_twice(first.input.name, second.input.name, finding)
    if "time" not in cleaner.roles:
        _refuse_resorted(exports)


def _refuse_own_lists(exports: list[_Export]) -> None:
    """Fail if recommendations were written into the log's folder, where they would count as purchases."""
    lists = [export.input for export in exports if export.input.names[: len(_LIST_COLUMNS)] == _LIST_COLUMNS]
    if 0 < len(lists) < len(exports):
        raise LogError(
            f"{lists[0].name} holds recommendations, which would count as rows of the log. Move it away from the log's "
            "files, or name those with a glob."
        )


def _refuse_resorted(exports: list[_Export]) -> None:
    """Fail if a file holds the rows of another in another order. Without times, it takes every column to show that.

    Three or more files that look alike are taken for the equal parts of one export, and are not read.
    """
    for group in _groups(exports, _look_in_any_order):
        first, second = group[:2]
        if len(group) > 2 or first.input.estimated_rows <= _CHANCE_ROWS or first.opening == second.opening:
            continue
        if _user_sum(first) == _user_sum(second):
            cells = _sorted_cells(first.stored)
            if len(cells) > _CHANCE_ROWS and cells.equals(_sorted_cells(second.stored)):
                raise counted_twice(first.input.name, second.input.name, "hold the same rows in another order")


def _user_sum(export: _Export) -> int:
    """A checksum of the first block's users in any order, which is far quicker than sorting the rows."""
    return int(keys(export.first_block().users).sum())


def _look_in_any_order(export: _Export) -> Hashable:
    """What stays the same when a file's rows are sorted again. Other formats show nothing, and match no other file."""
    one = export.stored
    if isinstance(one, ParquetInput):
        return tuple(one.columns), tuple(one.constants.values()), sum(one.group_rows), one.extremes
    if isinstance(one, TextInput):
        return tuple(one.columns), tuple(one.constants.values()), one.size
    return export


def _sorted_cells(source: Input) -> pa.Table:
    """The file's first batch of rows, in all its plain columns, in an order that follows from the cells alone."""
    positions = _plain_columns(source)
    if not positions:
        return pa.table({})
    names = list(map(str, positions))
    table = pa.table([flat(array) for array in next(source.scan(positions))], names)
    return table.sort_by([(name, "ascending") for name in names if table[name].null_count < len(table)])


def _plain_columns(source: Input) -> list[int]:
    return [position for position in range(len(source.names)) if not pa.types.is_nested(source.type_of(position))]


def _sales(rows: Rows, places: np.ndarray) -> tuple[tuple[Any, ...], ...]:
    """Some of the rows, in a form that is the same in every file."""
    ids = [map(str, side.take(places).to_pylist()) for side in (rows.users, rows.items)]
    numbers = [np.nan_to_num(column[places]).tolist() for column in (rows.values, rows.times) if column is not None]
    return tuple(zip(*ids, *numbers, strict=True))


def _groups(exports: Iterable[_Export], key: Callable[[_Export], Hashable]) -> list[list[_Export]]:
    """The groups of two or more files that have the same key."""
    groups = defaultdict(list)
    for export in exports:
        groups[key(export)].append(export)
    return [group for group in groups.values() if len(group) > 1]


def _suspects(exports: list[_Export]) -> Iterator[list[_Export]]:
    """Groups of files that may be copies, found without reading anything."""
    yield from _groups(exports, _original_name)
    for group in _groups(exports, _fingerprint):
        parquet = {export: export.stored for export in group if isinstance(export.stored, ParquetInput)}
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
    one = export.stored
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
        for name, cells in first.first_cells.items():
            others = second.first_cells.get(name, cells)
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
    compared = [(ours[:count], theirs[:count]) for ours, theirs in numbers if ours is not None and theirs is not None]
    return count > 0 and all(np.array_equal(*pair, equal_nan=True) for pair in compared)  # a view has no amount

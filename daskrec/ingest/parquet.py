"""Parquet files, each read by its own schema, so that types may drift from one to the next."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskrec.ids.types import TEXT, flat, is_text
from daskrec.ingest import inputs
from daskrec.ingest.files import File
from daskrec.ingest.frames import band_name
from daskrec.ingest.inputs import Arrays, Input, Path, even_cuts

_BATCH_ROWS = 2**17
_COMPARED_COLUMNS = 4
_PANDAS_TYPES = {"pandas.period": pa.timestamp("us"), "pandas.interval": TEXT}  # and what each is read as
_MEASURED_GROUPS = 64
_LIST_LEVELS = re.compile(r"\.(list\.(element|item)|bag\.array(_element)?|array)(?=\.|$)")  # as writers name them


class Span(NamedTuple):
    """Row groups, and the rows wanted from them if not all. weight: as in `Piece`."""

    groups: tuple[int, ...]
    cut: tuple[int, int] | None = None
    weight: float = 1.0


@dataclass(eq=False)
class ParquetInput(Input):
    """A Parquet file, as its footer describes it.

    row_ids: a named RangeIndex, which pandas stores as metadata alone. It is the last of `names`.
    pandas_types: by position, the name and the parameters of each type that only pandas gives a meaning.
    codec, extremes: the compression of its first row group and a hash of the columns' ranges there, to tell a copy.
    leaves: where it has nested columns, Parquet's paths of the fields within them.
    narrowed: those of the leaves that are read in place of their whole columns.
    """

    file: File
    group_rows: list[int]
    row_ids: range | None
    pandas_types: dict[int, tuple[str, dict[str, Any]]]
    codec: str
    extremes: int
    leaves: tuple[str, ...] = ()
    narrowed: tuple[str, ...] = ()

    @classmethod
    def open(cls, file: File) -> Self:
        """Read the footer, which a truncated file lacks."""
        with file.open() as handle:
            reader = _reader(handle)
            schema = reader.schema_arrow
            metadata = reader.metadata
            indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        rows = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        names = schema.names
        types = schema.types
        pandas_types = {i: found for i, column in enumerate(schema) if (found := _pandas_type(column))}
        for position, (name, _) in pandas_types.items():
            types[position] = _PANDAS_TYPES[name]
        row_ids = None
        for index in indexes:
            if isinstance(index, dict) and index.get("name") is not None and str(index["name"]) not in names:
                numbers = range(index["start"], index["stop"], index["step"])
                if len(numbers) == sum(rows):  # other tools pass the metadata on unchanged after they drop rows
                    row_ids = numbers
                    names.append(str(index["name"]))
                    types.append(pa.int64())
        constants = {key: value for key, value in file.hive.items() if key not in names}
        opened = cls(
            file.name, names, file, rows, row_ids, pandas_types, *_looks(metadata), constants=constants, types=types
        )
        if any(map(pa.types.is_nested, types)):
            paths = (metadata.schema.column(i).path for i in range(metadata.num_columns))
            opened.leaves = tuple(path for path in paths if path not in names)
        return opened

    def with_fields_only(self, paths: Sequence[Path]) -> Input:
        wanted = {".".join(path) for path in paths}
        leaves = tuple(leaf for leaf in self.leaves if _LIST_LEVELS.sub("", leaf) in wanted)
        nested = sum(len(path) > 1 for path in set(paths))
        return replace(self, narrowed=leaves) if nested and len(leaves) == nested else self

    @property
    def is_slow(self) -> bool:
        return not self.file.local

    def is_plain(self, position: int) -> bool:
        """Whether a column is stored in the file as numbers, text or timestamps, which any reader takes alike."""
        if position >= len(self.names) or not self._is_stored(position) or position in self.pandas_types:
            return False
        kind = self.type_of(position)
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp
        return kind in (pa.string(), TEXT) or any(test(kind) for test in tests)

    def text_bytes(self, fields: Sequence[int]) -> float:
        """A dictionary hides the size of its column, so the first rows are measured as well as the footer's figures."""
        names = self._text_names(fields)
        if not names:
            return 0
        with self.file.open() as handle:
            metadata = _reader(handle).metadata
        columns = [i for i in range(metadata.num_columns) if metadata.schema.column(i).path in names]
        step = math.ceil(metadata.num_row_groups / _MEASURED_GROUPS)
        groups = map(metadata.row_group, range(0, metadata.num_row_groups, step))
        stated = max(sum(_value_bytes(group.column(i)) for i in columns) for group in groups)
        return max(stated, super().text_bytes(fields))

    def spans(self, weight: float = 1.0) -> list[tuple[Any, int]]:
        spans: list[tuple[Span, int]] = []
        size = inputs.partition_rows(sum(self.group_rows), weight)
        # A row group can only be decoded from its start, so it gets as few cuts as memory allows.
        most = (2 if weight == 1 else 1) * inputs.PARTITION_ROWS / weight
        for index, rows in enumerate(self.group_rows):
            if rows * weight > 1.5 * inputs.PARTITION_ROWS:
                cuts = even_cuts(rows, rows / math.ceil(rows / most))
                spans += [(Span((index,), cut, weight), cut[1] - cut[0]) for cut in cuts]
            elif spans and spans[-1][0].cut is None and spans[-1][1] + rows <= 1.25 * size:
                last, before = spans.pop()
                spans.append((Span((*last.groups, index)), before + rows))
            elif rows:
                spans.append((Span((index,)), rows))
        return spans

    def read(self, fields: list[int], span: Span) -> Iterator[Arrays]:
        groups, cut, weight = span
        if cut:
            # Long ids that stay in their dictionary cost little while the rows before the cut are passed over.
            encoded = self._text_names(fields) if weight > 2 else None
            yield from self._stream(fields, groups, *cut, math.ceil(_BATCH_ROWS / weight), encoded)
        else:
            with self.file.open() as handle:
                reader = _reader(handle, pre_buffer=not self.file.local)
                table = reader.read_row_groups(groups, self._names(fields), use_threads=False)
            yield self._pick(table, fields, sum(self.group_rows[: groups[0]]))
        self.file.require_unchanged()

    def head(self, fields: list[int]) -> Arrays:
        groups = tuple(index for index, rows in enumerate(self.group_rows) if rows)[:1]
        batches = list(self._stream(fields, groups, 0, 4096, 4096))
        return batches[0] if batches else [pa.nulls(0) for _ in fields]

    def _stream(
        self,
        fields: list[int],
        groups: tuple[int, ...],
        start: int,
        stop: int,
        size: int,
        encoded: list[str] | None = None,
    ) -> Iterator[Arrays]:
        """Batches of `size` rows. The columns named in `encoded` are read as dictionaries."""
        with self.file.open() as handle:
            reader = _reader(handle, buffer_size=2**20, pre_buffer=False, read_dictionary=encoded)
            at = 0
            for batch in reader.iter_batches(size, groups, self._names(fields), use_threads=False):
                if at + len(batch) > start:
                    first_row = sum(self.group_rows[: groups[0]]) + max(start, at)
                    yield self._pick(batch[max(start - at, 0) : stop - at], fields, first_row)
                at += len(batch)
                if at >= stop:
                    return

    def _text_names(self, fields: Sequence[int]) -> list[str]:
        stored = (i for i in fields if i < len(self.names) and i not in self.pandas_types)
        return [self.names[i] for i in stored if is_text(self.type_of(i))]

    def _is_stored(self, position: int) -> bool:
        return self.row_ids is None or position < len(self.names) - 1

    def _names(self, fields: list[int]) -> list[str]:
        """The stored columns to read. Without any, the first is read to count the rows."""
        names = list(dict.fromkeys(self.names[i] for i in fields if self._is_stored(i))) or self.names[:1]
        within = ([leaf for leaf in self.narrowed if leaf.startswith(f"{name}.")] or [name] for name in names)
        return [path for paths in within for path in paths]

    def _pick(self, table: pa.Table | pa.RecordBatch, fields: list[int], first_row: int) -> Arrays:
        """The columns at `fields` from the rows that were read, which start at `first_row` of the file."""
        arrays: Arrays = []
        for position in fields:
            if self.row_ids is not None and not self._is_stored(position):
                ids = self.row_ids[first_row : first_row + len(table)]
                arrays.append(pa.array(np.arange(ids.start, ids.stop, ids.step, dtype=np.int64)))
                continue
            # Parquet selects by name, and a name may stand for several columns.
            name = self.names[position]
            column = table.column(table.schema.get_all_field_indices(name)[self.names[:position].count(name)])
            if position in self.pandas_types:
                column = _from_pandas_type(flat(column), *self.pandas_types[position])
            arrays.append(column)
        return arrays


def _reader(handle: Any, **options: Any) -> pq.ParquetFile:
    """A reader that takes INT96 times as microseconds. As nanoseconds they would wrap outside 1677 to 2262."""
    return pq.ParquetFile(handle, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options)


def _value_bytes(column: pq.ColumnChunkMetaData) -> float:
    """The footer's signs of how long a column's values are: their size as encoded, and that of the two extremes."""
    size = column.total_uncompressed_size / max(column.num_values, 1)
    statistics = column.statistics
    if statistics is None or not statistics.has_min_max:
        return size
    return max(size, (len(statistics.min_raw) + len(statistics.max_raw)) / 2)


def _looks(metadata: pq.FileMetaData) -> tuple[str, int]:
    if not metadata.num_row_groups or not metadata.num_columns:
        return "", 0
    group = metadata.row_group(0)
    columns = [group.column(i) for i in range(min(group.num_columns, _COMPARED_COLUMNS))]
    statistics = [column.statistics for column in columns]
    ranges = tuple((found.min_raw, found.max_raw) for found in statistics if found is not None and found.has_min_max)
    return columns[0].compression, hash(ranges)


def _pandas_type(column: pa.Field) -> tuple[str, dict[str, Any]] | None:
    """The name and parameters of a period or an interval. Until pandas registers them, Arrow has them as metadata."""
    if isinstance(column.type, pa.ExtensionType):
        name = column.type.extension_name
        parameters = column.type.__arrow_ext_serialize__()
    else:
        metadata = column.metadata or {}
        name = metadata.get(b"ARROW:extension:name", b"").decode()
        parameters = metadata.get(b"ARROW:extension:metadata", b"{}")
    return (name, json.loads(parameters)) if name in _PANDAS_TYPES else None


def _from_pandas_type(stored: pa.Array, name: str, parameters: dict[str, Any]) -> pa.Array:
    """Periods as their starts and intervals as text, just as they are read from a DataFrame."""
    if name == "pandas.interval":
        return pa.array([band and band_name(band["left"], band["right"]) for band in stored.to_pylist()], TEXT)
    import pandas as pd

    ordinals = stored.fill_null(pd.NaT.value).to_numpy()
    starts = pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(parameters["freq"])).start_time
    return pa.array(starts.to_numpy("datetime64[us]"), from_pandas=True)

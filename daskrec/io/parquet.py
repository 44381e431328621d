"""Parquet files, each read by its own schema, so that types may drift from one to the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from daskrec.io import inputs
from daskrec.io.files import File
from daskrec.io.inputs import Arrays, Input, even_cuts

_BATCH_ROWS = 2**17
# Row groups, and the rows wanted from them if not all.
Span = tuple[tuple[int, ...], tuple[int, int] | None]


@dataclass(eq=False)
class ParquetInput(Input):
    file: File
    group_rows: list[int]

    @classmethod
    def open(cls, file: File) -> Self:
        """Read the footer, which a truncated file lacks."""
        with file.open() as handle:
            reader = pq.ParquetFile(handle)
            schema, metadata = reader.schema_arrow, reader.metadata
        rows = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        constants = {key: value for key, value in file.hive.items() if key not in schema.names}
        return cls(file.name, schema.names, file, rows, constants=constants, types=schema.types)

    def spans(self) -> list[tuple[Any, int]]:
        spans: list[tuple[Span, int]] = []
        size = inputs.partition_rows(sum(self.group_rows))
        for index, rows in enumerate(self.group_rows):
            if rows > 1.5 * inputs.PARTITION_ROWS:
                # A row group can only be decoded from its start, so it gets as few cuts as memory allows.
                cuts = even_cuts(rows, rows / -(-rows // (2 * inputs.PARTITION_ROWS)))
                spans += [(((index,), cut), cut[1] - cut[0]) for cut in cuts]
            elif spans and spans[-1][0][1] is None and spans[-1][1] + rows <= 1.25 * size:
                (groups, _), before = spans.pop()
                spans.append((((*groups, index), None), before + rows))
            elif rows:
                spans.append((((index,), None), rows))
        return spans

    def read(self, fields: list[int], span: Span) -> Iterator[Arrays]:
        groups, cut = span
        if cut:
            yield from self._stream(fields, groups, *cut, _BATCH_ROWS)
        else:
            with self.file.open() as handle:
                reader = pq.ParquetFile(handle, pre_buffer=not self.file.local, page_checksum_verification=True)
                table = reader.read_row_groups(groups, self._names(fields), use_threads=False)
            yield self._pick(table, fields)
        self.file.require_unchanged()

    def head(self, fields: list[int]) -> Arrays:
        groups = tuple(index for index, rows in enumerate(self.group_rows) if rows)[:1]
        batches = list(self._stream(fields, groups, 0, 4096, 4096))
        return batches[0] if batches else [pa.nulls(0) for _ in fields]

    def _stream(self, fields: list[int], groups: tuple[int, ...], start: int, stop: int, size: int) -> Iterator[Arrays]:
        with self.file.open() as handle:
            reader = pq.ParquetFile(handle, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
            at = 0
            for batch in reader.iter_batches(size, groups, self._names(fields), use_threads=False):
                if at + len(batch) > start:
                    yield self._pick(batch[max(start - at, 0) : stop - at], fields)
                at += len(batch)
                if at >= stop:
                    return

    def _names(self, fields: list[int]) -> list[str]:
        return list(dict.fromkeys(self.names[i] for i in fields))

    def _pick(self, table: pa.Table | pa.RecordBatch, fields: list[int]) -> Arrays:
        """Parquet selects by name, and a name may stand for several columns."""
        names = self.names
        return [table.column(table.schema.get_all_field_indices(names[i])[names[:i].count(names[i])]) for i in fields]

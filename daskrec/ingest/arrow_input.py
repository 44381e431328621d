"""An Arrow stream as an input.

A stream can be read only once, and only in this process, but a log is read several times and by any worker. So its
columns are copied a batch at a time into blocks, which go to scratch files once their share of the memory is full.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self
from uuid import UUID

import pyarrow as pa

from daskrec.errors import DaskrecError, LogError
from daskrec.ids.arrow_streams import exporter, plain_type
from daskrec.ids.types import flat
from daskrec.ingest import inputs
from daskrec.ingest.inputs import Arrays, Column, Input, Piece, loose, may_name_events
from daskrec.storage.blocks import BlockRef
from daskrec.storage.memory import budget
from daskrec.storage.urls import without_secrets

HEAD_ROWS = 4096
RESIDENT_SHARE = 0.25  # of the memory for blocks. The matrix needs the rest


@dataclass(eq=False)
class StreamInput(Input):
    """A stream that has been copied into blocks.

    blocks: the kept columns by position, each block with its number of rows. first: the start of every column.
    """

    blocks: list[tuple[BlockRef[dict[int, pa.Array]], int]] = field(repr=False)
    first: Arrays = field(repr=False)

    @classmethod
    def open(cls, source: Any, keep: Sequence[Column] | None, name: str | None = None) -> Self:
        """Read the whole stream and keep these columns, by default all. If there are none, read only its start."""
        name = name or f"the {type(source).__name__}"
        with naming_errors(name):
            reader = pa.RecordBatchReader.from_stream(exporter(source))
            names = reader.schema.names
            named = needed_columns(names, keep)
            kept = with_event_columns(names, named)
            stream = cls(name, names, [], [_plain(pa.chunked_array([], kind)) for kind in reader.schema.types])
            for table in _tables(reader, whole=bool(named)):
                if not stream.blocks:
                    stream.first = [_plain(column[:HEAD_ROWS]) for column in table.columns]
                columns = {position: _plain(table.column(position)) for position in kept}
                stream.blocks.append((BlockRef.spill(columns, RESIDENT_SHARE * budget().resident_bytes), len(table)))
                if not named:
                    break
        stream.types = [array.type for array in stream.first]
        return stream

    def spans(self, weight: float = 1.0) -> list[tuple[Any, int]]:
        return list(self.blocks)

    def pieces(self, fields: Sequence[int], weight: float) -> list[Piece]:
        """Each piece carries only its own block."""
        bare = replace(self, blocks=[], first=[])
        return [Piece(bare, tuple(fields), block, rows, weight) for block, rows in self.blocks]

    def read(self, fields: list[int], span: dict[int, pa.Array]) -> Iterator[Arrays]:
        """Yield the columns of a span. For a column that was not kept, that is only its first rows."""
        yield [span[position] if position in span else self.first[position] for position in fields]

    def head(self, fields: list[int]) -> Arrays:
        return [self.first[position] for position in fields]


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    """Turn any error of a library or a database into a LogError that names the source and quotes no password."""
    try:
        yield
    except (DaskrecError, MemoryError):
        raise
    except Exception as error:
        raise LogError(f"{name}: its rows cannot be read ({without_secrets(str(error))}).") from None


def needed_columns(names: Sequence[str], wanted: Sequence[Column] | None) -> list[int]:
    """The positions of the columns that these names or positions may mean, or that hold them as nested fields."""
    if wanted is None:
        return list(range(len(names)))
    meant = {loose(part) for column in wanted for part in (str(column), re.split(r"[.\[]", str(column))[0])}
    return [position for position, name in enumerate(names) if loose(name) in meant or str(position) in meant]


def with_event_columns(names: Sequence[str], positions: list[int]) -> list[int]:
    """These columns, and those that are looked at to see whether views would count as purchases."""
    return [position for position, name in enumerate(names) if position in positions or may_name_events(name)]


def _tables(reader: pa.RecordBatchReader, whole: bool) -> Iterator[pa.Table]:
    """The stream in tables of at most a third of a partition, in rows and in the bytes that wait to be copied."""
    most_rows = max(inputs.PARTITION_ROWS // 3, 1) if whole else HEAD_ROWS
    most_bytes = inputs.PARTITION_ROWS * inputs.ROW_TEXT // 3
    waiting: list[pa.RecordBatch] = []
    load = 0.0
    for batch in reader:
        share = max(len(batch) / most_rows, batch.nbytes / most_bytes)
        for start, stop in inputs.even_cuts(len(batch), len(batch) / max(share, 1) or 1):
            waiting.append(batch[start:stop])
            load += share * (stop - start) / len(batch)
            if load >= 0.7:
                yield pa.Table.from_batches(waiting)
                waiting = []
                load = 0.0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """A column in memory of its own, because a slice would keep and pickle all that it was cut from."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        column = column.cast(plain_type(kind)).cast(plain_type(kind.value_type))
    column = column.cast(plain_type(column.type))
    array = flat(pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type))
    if getattr(kind, "type_name", None) == "uuid" and pa.types.is_binary(array.type):  # as PostgreSQL's driver has it
        return pa.array([value and str(UUID(bytes=value)) for value in array.to_pylist()], pa.large_string())
    return array

"""Ordinary Parquet, read by `dd.read_parquet`. This module imports Dask, so import it only where a log is read."""

from collections.abc import Sequence
from glob import has_magic
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine
from dask.utils import natural_sort_key

from daskrec.ingest.files import File
from daskrec.ingest.frame_tasks import Opaque
from daskrec.ingest.inputs import Partition, Piece
from daskrec.ingest.parquet import ParquetInput

MOST_FILES = 1024  # each task carries the sizes and versions of all


def is_ordinary(partitions: Sequence[Partition]) -> bool:
    """Whether the files are on a disk, share one plain schema, and are each the right size for a partition.

    Dask sorts files by name, so they must be in that order already. It would ask a remote store about one at a time.
    """
    if len(partitions) > MOST_FILES or not all(len(pieces) == 1 and _is_plain(pieces[0]) for pieces in partitions):
        return False
    schemas = {(piece.fields, tuple(_schema(piece))) for (piece,) in partitions}
    paths = [_file(piece).path for (piece,) in partitions]
    return len(schemas) == 1 and paths == sorted(set(paths), key=natural_sort_key)


def read(partitions: Sequence[Partition]) -> dd.DataFrame:
    """The log's columns as they are stored, a file to a partition. Each has its file's name in `attrs["file"]`."""
    files = {_file(piece).path: _file(piece) for (piece,) in partitions}
    for file in files.values():
        file.require_unchanged()  # or Dask would stumble over it, with an error of its own
    file_format = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us", page_checksum_verification=True)
    # A narrower schema selects the columns, because `columns=` would let Dask join files into larger partitions.
    # An explicit partitioning ignores the names of folders, and makes Dask read with this format's options.
    dataset = {
        "schema": _schema(partitions[0][0]),
        "format": file_format,
        "partitioning": {"schema": pa.schema([]), "flavor": "hive"},
    }
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.read_parquet(
            list(files),
            engine=_CheckedEngine,
            index=False,
            dtype_backend="pyarrow",
            split_row_groups=False,
            ignore_metadata_file=True,
            parquet_file_extension=None,
            dataset=dataset,
            files=Opaque(files),
        )


class _CheckedEngine(ArrowDatasetEngine):
    """Dask's reader, but a file that cannot be read or has changed is an error that names it."""

    @classmethod
    def read_partition(cls, fs: Any, pieces: Any, *args: Any, **options: Any) -> pd.DataFrame:  # type: ignore[override]
        file: File = options.pop("files").value[pieces[0]]
        with file.naming_errors():
            partition = super().read_partition(fs, pieces, *args, **options)
        file.require_unchanged()
        partition.attrs["file"] = file.name
        return partition


def _is_plain(piece: Piece) -> bool:
    """Whether this is a whole file, in which the log's columns are stored as numbers, text or timestamps."""
    source = piece.input
    if not isinstance(source, ParquetInput) or not source.file.local or has_magic(source.file.path):
        return False
    if piece.rows != sum(source.group_rows) or len(set(source.names)) < len(source.names):
        return False
    return all(source.is_plain(position) for position in piece.fields)


def _schema(piece: Piece) -> pa.Schema:
    return pa.schema([(piece.input.names[i], piece.input.type_of(i)) for i in sorted(set(piece.fields))])


def _file(piece: Piece) -> File:
    assert isinstance(piece.input, ParquetInput)
    return piece.input.file

"""Ordinary Parquet, read by `dd.read_parquet`. This module imports Dask, so import it only where a log is read."""

from collections.abc import Callable, Sequence
from glob import has_magic

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from daskrec.engine import _compat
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
    return len(schemas) == 1 and paths == _compat.in_dasks_order(set(paths))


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
            engine=_compat.parquet_engine(),
            index=False,
            dtype_backend="pyarrow",
            split_row_groups=False,
            ignore_metadata_file=True,
            parquet_file_extension=None,
            dataset=dataset,
            guard=_FileGuard(files),
        )


class _FileGuard(Opaque[dict[str, File]]):
    """The log's files by path. A file that cannot be read, or that has changed, is an error that names it."""

    def read(self, path: str, read: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        file = self.value[path]
        with file.naming_errors():
            partition = read()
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

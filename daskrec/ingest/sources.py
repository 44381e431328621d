"""Open each file of a source in its own format, and find the same columns in all of them."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from fsspec.core import strip_protocol

from daskrec.errors import LogError, SettingError
from daskrec.ids.arrow_streams import is_stream
from daskrec.ingest import excel, json_lines, lakehouse
from daskrec.ingest.arrow_input import StreamInput
from daskrec.ingest.files import File, list_files
from daskrec.ingest.frames import FrameInput, is_frame
from daskrec.ingest.headers import named_row
from daskrec.ingest.inputs import Column, Input, is_order, loose
from daskrec.ingest.nested import flattened
from daskrec.ingest.options import Options
from daskrec.ingest.parquet import ParquetInput
from daskrec.ingest.table_formats import InsideTable
from daskrec.ingest.text.input import SAMPLE_BYTES, TextInput
from daskrec.ingest.text.streams import compression_of, reading

Located = list[tuple[Input, list[int]]]
_DELIMITED = ".csv", ".tsv", ".dat"
_DATABASES = {  # by the bytes at a place in the file, the name and the two lines that read it
    (0, b"SQLite format 3\0"): (
        "an SQLite",
        'rows = pandas.read_sql("SELECT * FROM sales", sqlite3.connect({!r}))',
    ),
    (8, b"DUCK"): ("a DuckDB", 'rows = duckdb.connect({!r}, read_only=True).sql("SELECT * FROM sales")'),
}


@dataclass(frozen=True)
class Source:
    """The opened files of a path, or one table. `inputs` leaves out empty files, and `files` names them all."""

    name: str
    inputs: list[Input]
    files: tuple[str, ...]

    @property
    def first(self) -> Input:
        """The input whose columns stand for all: the first with rows, if any has."""
        return next((one for one in self.inputs if one.has_rows), self.inputs[0])

    def with_nested_fields(self) -> "Source":
        """The same source with a further column for each field within a nested column."""
        return replace(self, inputs=[flattened(one) for one in self.inputs])

    def locate(self, columns: Mapping[str, Column]) -> Located:
        """Each input that has rows, with the positions of the columns, which are keyed by the option that named them.

        A position counts in the first file. Other files may have that column elsewhere, under the same name.
        """
        first = self.first
        if first.headed is None and not names_in(list(columns.values())):
            raise LogError(
                f"{first.name}: its first row may be a header or data, and nothing in it tells which. "
                "Give the columns by name, or set header=True or header=False (--header, --no-header)."
            )
        try:
            return self._locate(columns)
        except LogError as error:
            if (other := self._other_table()) is None:
                raise
            raise LogError(
                f"{error} If {first.name} and {other[0].name} are lines and their orders, give the lines as the log, "
                f"and the orders with join= and on={other[1]!r} (--join, --on)."
            ) from None

    def _other_table(self) -> tuple[Input, str] | None:
        """An input that has other columns than the first, and a column of order ids that both have."""
        ours = set(map(loose, self.first.columns))
        for one in self.inputs:
            theirs = set(map(loose, one.columns))
            if ours - theirs and theirs - ours:
                return next(((one, name) for name in one.columns if is_order(name) and loose(name) in ours), None)
        return None

    def _locate(self, columns: Mapping[str, Column]) -> Located:
        first = self.first
        positions = [first.find(column, option) for option, column in columns.items()]
        located = []
        for one in (one for one in self.inputs if one.has_rows):
            if one.headed and first.headed and one.columns != first.columns:
                names = zip(columns, (first.columns[i] for i in positions), strict=True)
                located.append((one, [one.find(name, option, by_name=True) for option, name in names]))
            elif len(one.columns) == len(first.columns):
                located.append((one, positions))
            else:
                raise LogError(
                    f"{one.name}: it has {len(one.columns)} columns where {first.name} has {len(first.columns)}, and "
                    "no header to match them by. If it is not part of the data, name the others with a glob."
                )
        return located


def open_source(
    source: Any,
    options: Options,
    columns: Sequence[Column] = (),
    storage_options: dict[str, Any] | None = None,
    spaces: bool = True,
    keep: Sequence[Column] | None = None,
) -> Source:
    """Open any kind of source that a log or a table may be.

    columns: those that the caller will ask for, which help to find the header.
    spaces: whether the columns of a text file may be separated by spaces.
    keep: the only columns whose rows will be read, if that is known. A stream cannot be asked for others later.
    """
    for column in columns:
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise SettingError(f"A column is a name or a 0-based position, not {column!r:.80}.")
    if is_frame(source):
        frame = FrameInput.open(source)
        return Source(frame.name, [frame], ())
    try:
        source = _with_iceberg_loaded(source)
        files = [] if is_stream(source) or lakehouse.library_of(source) else list_files(source, storage_options)
    except InsideTable as table:
        path = _only_local_path(source)
        if path is None or table.library == "hudi" or os.path.realpath(path) != os.path.realpath(table.root):
            raise
        source = lakehouse.load_table(table.library, path)
        files = []
    if lakehouse.library_of(source):
        live = lakehouse.open_table(source, keep)
        return Source(live.name, [live], (live.name,))
    if not files:
        stream = StreamInput.open(source, keep)
        return Source(stream.name, [stream], ())
    wanted = names_in(columns)
    opened = _each(lambda file: _open(file, options, wanted, spaces), files)
    if not wanted and options.header is None:
        # A header that can be told from the data in one file is a header in the others too.
        header = next((names_in(one.names) for one in opened if one and one.headed), [])
        for i, one in enumerate(opened):
            if header and one and not one.headed and named_row([one.first_row()], header) == 0:
                opened[i] = _open(files[i], options, header, spaces)
    name = files[0].name + (f" and {len(files) - 1:,} more files" if len(files) > 1 else "")
    if not any(opened):
        raise EmptyError(f"{name}: empty, with neither rows nor a header.")
    inputs = [one for one in opened if one]
    json_lines.share_columns(inputs, wanted)
    return Source(name, inputs, tuple(file.name for file in files))


def _only_local_path(source: Any) -> str | None:
    """The source's one path, if it is on a disk. The tables' libraries know nothing of fsspec's credentials."""
    entry = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    path = os.fspath(entry).removeprefix("file://") if isinstance(entry, str | os.PathLike) else ""
    return strip_protocol(path) if path and "://" not in path else None


def _with_iceberg_loaded(source: Any) -> Any:
    """The metadata file of an Iceberg table stands for that version of the table."""
    path = _only_local_path(source)
    return lakehouse.load_table("pyiceberg", path) if path and path.endswith(".metadata.json") else source


class EmptyError(LogError):
    """A source with nothing in it, which is a fault for a log but not for a list of ids."""


def names_in(columns: Sequence[Column]) -> list[str]:
    return [column for column in columns if isinstance(column, str) and not column.isdecimal()]


def _each(function: Callable[[File], Input | None], files: list[File]) -> list[Input | None]:
    """`function` of each file. Threads are used where the time goes on waiting for a server or on decompression."""
    if len(files) == 1 or (files[0].local and not files[0].path.endswith(".gz")):
        return [function(file) for file in files]
    pool = ThreadPoolExecutor(4 if files[0].local else 16)
    try:
        return list(pool.map(function, files))
    finally:
        pool.shutdown(cancel_futures=True)


def _refuse_database(file: File, start: bytes) -> None:
    for (place, magic), (name, line) in _DATABASES.items():
        if start.startswith(magic, place) and b"\0" in start[:32]:
            raise LogError(
                f"{file.name}: this is {name} database. Read the table that you want in Python:\n"
                f"  {line.format(file.name)}\n  log = daskrec.read_log(rows, user=..., item=...)"
            )


def _open(file: File, options: Options, wanted: list[str], spaces: bool) -> Input | None:
    path = file.name.partition("::")[0].lower()
    if path.endswith((".parquet", ".parq", ".pq")):
        return ParquetInput.open(file)
    with file.open() as handle:
        start = handle.read(SAMPLE_BYTES)
    if start.startswith(b"PAR1\x15"):
        return ParquetInput.open(file)
    _refuse_database(file, start)
    compression = compression_of(start)
    if start.startswith(b"\xd0\xcf\x11\xe0") or (
        compression == "zip" and (path.endswith(excel.SUFFIXES) or b"xl/work" in start)
    ):
        return excel.ExcelInput.open(file, options, wanted)
    text = start
    if compression and not any(suffix in path for suffix in _DELIMITED):
        with reading(file, compression) as read:
            text = read(1024)
    if json_lines.is_json(text):
        return json_lines.JsonInput.of(file, compression, options)
    wanted = [name for name in wanted if name not in file.hive]
    return TextInput.open(file, start, compression, options, wanted, spaces)

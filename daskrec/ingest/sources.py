"""Open each file of a source in its own format, and find the same columns in all of them."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from daskrec.errors import LogError, SettingError
from daskrec.ingest import excel
from daskrec.ingest.files import File, list_files
from daskrec.ingest.frames import FrameInput, is_frame
from daskrec.ingest.headers import named_row
from daskrec.ingest.inputs import Column, Input
from daskrec.ingest.options import Options
from daskrec.ingest.parquet import ParquetInput
from daskrec.ingest.text.input import SAMPLE_BYTES, TextInput
from daskrec.ingest.text.streams import compression_of

Located = list[tuple[Input, list[int]]]


@dataclass(frozen=True)
class Source:
    """inputs: those files that have anything in them, at least one. files: the names of all."""

    name: str
    inputs: list[Input]
    files: tuple[str, ...]

    @property
    def first(self) -> Input:
        """The input whose columns stand for all: the first with rows, if any has."""
        return next((one for one in self.inputs if one.has_rows), self.inputs[0])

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
) -> Source:
    """`columns` helps to find the header. With `spaces`, a text file's columns may be separated by them."""
    for column in columns:
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise SettingError(f"A column is a name or a 0-based position, not {column!r:.80}.")
    if is_frame(source):
        frame = FrameInput.open(source)
        return Source(frame.name, [frame], ())
    files = list_files(source, storage_options)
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
    return Source(name, [one for one in opened if one], tuple(file.name for file in files))


class EmptyError(LogError):
    """A source with nothing in it, which is a fault for a log but not for a list of ids."""


def names_in(columns: Sequence[Column]) -> list[str]:
    return [column for column in columns if isinstance(column, str) and not column.isdecimal()]


def _each(function: Callable[[File], Input | None], files: list[File]) -> list[Input | None]:
    """Threads pay off where the time goes on waiting for a server or on decompression."""
    if len(files) == 1 or (files[0].local and not files[0].path.endswith(".gz")):
        return [function(file) for file in files]
    pool = ThreadPoolExecutor(4 if files[0].local else 16)
    try:
        return list(pool.map(function, files))
    finally:
        pool.shutdown(cancel_futures=True)


def _open(file: File, options: Options, wanted: list[str], spaces: bool) -> Input | None:
    path = file.name.partition("::")[0].lower()
    if path.endswith((".parquet", ".parq", ".pq")):
        return ParquetInput.open(file)
    with file.open() as handle:
        start = handle.read(SAMPLE_BYTES)
    if start.startswith(b"PAR1\x15"):
        return ParquetInput.open(file)
    compression = compression_of(start)
    if start.startswith(b"\xd0\xcf\x11\xe0") or (
        compression == "zip" and (path.endswith(excel.SUFFIXES) or b"xl/work" in start)
    ):
        return excel.ExcelInput.open(file, options, wanted)
    wanted = [name for name in wanted if name not in file.hive]
    return TextInput.open(file, start, compression, options, wanted, spaces)

"""A text file as an input. It hands over its cells as text, for others to interpret."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import TEXT, canonical, flat, has_byte, is_text, text_bytes
from daskrec.ingest import inputs
from daskrec.ingest.files import File
from daskrec.ingest.inputs import Arrays, Column, Input, Piece, even_cuts
from daskrec.ingest.options import Options
from daskrec.ingest.text import records
from daskrec.ingest.text.decoding import is_decoded, printable, require_text, text_if_utf8, to_utf8, undecodable
from daskrec.ingest.text.dialect import UNIT, Dialect, sniff
from daskrec.ingest.text.parsing import parse, prepared, without_guards
from daskrec.ingest.text.records import Malformed
from daskrec.ingest.text.streams import estimated_size, reading
from daskrec.storage.blocks import BlockRef

SAMPLE_BYTES = 2**16


class _Unpacked(NamedTuple):
    """Whole records from a compressed file, packed again with LZ4, which is quick. first: they begin the file."""

    packed: np.ndarray
    size: int
    first: bool


@dataclass(eq=False)
class TextInput(Input):
    """A file of delimited text.

    size: in bytes, decompressed; an estimate for a compressed file.
    undecoded_names: those of its names that hold bytes which did not decode, and show them as in Gr\\xf6\\xdfe.
    """

    file: File
    compression: str | None
    dialect: Dialect
    missing: tuple[str, ...]
    size: int
    row_bytes: float
    first_rows: list[list[str]] = field(repr=False)
    undecoded_names: tuple[str, ...] = ()

    @classmethod
    def open(
        cls, file: File, start: bytes, compression: str | None, options: Options, wanted: Sequence[str], spaces: bool
    ) -> Self | None:
        """Open the file, or return None if it is empty. `start` is its first SAMPLE_BYTES, as stored."""
        sample = start
        size = file.size
        asked = SAMPLE_BYTES
        if compression or (len(start) == asked and len(start.splitlines()) < 8 + (options.skip_rows or 0)):
            with reading(file, compression) as read:
                sample = read(asked)
                if len(sample.splitlines()) < 8 + (options.skip_rows or 0):
                    asked += 4 * records.MAX_LINE
                    sample += read(4 * records.MAX_LINE)
        if sample.startswith(b"PAR1\x15"):
            raise LogError(f"{file.name}: this is a Parquet file inside an archive. Unpack it first.")
        try:
            if b"\0" not in sample:
                records.require_short_lines(sample)
            found = sniff(sample, len(sample) < asked, options, wanted, spaces)
        except Malformed as error:
            raise LogError(f"{file.name}: one of its first lines {error.problem}") from None
        except LogError as error:
            raise LogError(f"{file.name}: {error}.") from None
        if found is None:
            if len(sample) < asked:
                return None
            raise LogError(f"{file.name}: its first megabytes hold no row. Is this a table of text?")
        row_bytes = len(sample) / max(sample.count(b"\n"), sample.count(b"\r"), 1)
        if len(sample) < asked:
            size = len(sample) if found.rows else 0
        elif compression:
            size = estimated_size(file, compression)
        width = found.dialect.width
        names = [*(found.header or [])[:width], *[""] * width][:width]
        return cls(
            file.name,
            [printable(name) or str(i) for i, name in enumerate(names)],
            file,
            compression,
            found.dialect,
            options.empty_cells,
            size,
            row_bytes,
            found.rows,
            tuple(printable(name) for name in names if not is_decoded(name)),
            headed=found.header is not None if found.certain else None,
            constants={key: value for key, value in file.hive.items() if key not in names},
            # Where the comma is the decimal mark, spreadsheets separate with something else.
            usual_decimal="." if found.dialect.separator == "," else None,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "first_rows": []}

    @property
    def is_slow(self) -> bool:
        return self.compression is not None

    def text_bytes(self, fields: Sequence[int]) -> float:
        return super().text_bytes(fields) if self.row_bytes > inputs.ROW_TEXT else self.row_bytes

    def pieces(self, fields: Sequence[int], weight: float) -> list[Piece]:
        """A compressed file cannot be entered in the middle, so one that is too large for a task is unpacked here."""
        if self.compression is None or self.estimated_rows * weight <= 2 * inputs.PARTITION_ROWS:
            return super().pieces(fields, weight)
        pieces: list[Piece] = []
        with reading(self.file, self.compression) as read, self._naming_lines():
            for block in records.blocks(read, 0, None, self.dialect):
                packed = np.frombuffer(pa.compress(block, "lz4", asbytes=True), np.uint8)
                held = BlockRef.spill(_Unpacked(packed, len(block), first=not pieces), allowance=0)
                pieces.append(Piece(self, tuple(fields), held, int(len(block) / self.row_bytes) + 1, weight))
        return pieces

    def spans(self, weight: float = 1.0) -> list[tuple[Any, int]]:
        if self.compression:
            return [((0, None), int(self.size / self.row_bytes) + 1)] if self.size else []
        rows = inputs.partition_rows(self.size / self.row_bytes, weight)
        stretch = max(self.row_bytes * rows, 2 * records.lookahead(self.dialect))
        cuts = even_cuts(math.ceil(self.size / 4), stretch / 4)  # in fours, so that no UTF-16 or UTF-32 unit is cut
        return [
            ((4 * start, 4 * stop if i < len(cuts) - 1 else None), int(4 * (stop - start) / self.row_bytes) + 1)
            for i, (start, stop) in enumerate(cuts)
        ]

    def read(self, fields: list[int], span: tuple[int, int | None] | _Unpacked) -> Iterator[Arrays]:
        if isinstance(span, _Unpacked):
            with self._naming_lines():
                yield self._parse(pa.decompress(span.packed, span.size, "lz4", asbytes=True), fields, span.first)
            return
        with reading(self.file, self.compression, span[0]) as read, self._naming_lines():
            for i, block in enumerate(records.blocks(read, *span, self.dialect)):
                yield self._parse(block, fields, first=i == 0 and span[0] == 0)

    def _parse(self, block: bytes, fields: list[int], first: bool) -> Arrays:
        arrays = parse(prepared(block, self.dialect, first), self.dialect, fields, self.missing)
        return self._without_headers(arrays, fields) if self.headed else arrays

    @contextmanager
    def _naming_lines(self) -> Iterator[None]:
        """Report malformed text with its line. The file must be unchanged at the end."""
        try:
            yield
        except Malformed as error:
            self.file.require_unchanged()
            raise LogError(f"{self.name}: {self._locate(error.line)} {error.problem}") from None
        self.file.require_unchanged()

    def head(self, fields: list[int]) -> Arrays:
        rows = [row for row in self.first_rows if len(row) == self.dialect.width]
        rows = [row for row in rows if not (self.headed and row[1:] and row[1].strip() == self.names[1])]  # a header
        cells = ([None if row[i] in self.missing else row[i] for row in rows] for i in fields)
        raw = ([cell and to_utf8(cell) for cell in column] for column in cells)
        arrays = [text_if_utf8(pa.array(column, pa.large_binary())) for column in raw]
        guarded = any(row[i].startswith(("'", "=")) for row in rows for i in fields)
        return [without_guards(array) for array in arrays] if guarded else arrays

    def ids(self, array: pa.Array | pa.ChunkedArray) -> pa.Array:
        array = self.words(array)
        return canonical(_plain_ids(array.cast(TEXT), self.dialect) if is_text(array.type) else array)

    def words(self, array: pa.Array | pa.ChunkedArray) -> pa.Array:
        return require_text(flat(array), self.dialect.encoding)

    def find(self, column: Column, option: str, by_name: bool = False) -> int:
        try:
            return super().find(column, option, by_name)
        except LogError:
            self.require_readable_header(column)
            raise

    def require_readable_header(self, wanted: Column) -> None:
        if wanted in self.undecoded_names:
            unreadable = [str(wanted)]
        elif str(wanted).isascii() or wanted in self.columns:
            return
        else:
            top = [] if self.headed else [cell for row in self.first_rows[:4] for cell in row]
            unreadable = [*self.undecoded_names, *(printable(cell) for cell in top if not is_decoded(cell))]
        if unreadable:
            raise LogError(f"{self.name}: in its header, {undecodable(unreadable[0], self.dialect.encoding)}.")

    def _without_headers(self, arrays: Arrays, fields: list[int]) -> Arrays:
        """Files that were joined end to end repeat their header. One of numbers, like 0,1,2, may be a row as well."""
        if all(self.names[i].isdecimal() for i in fields):
            return arrays
        matches: list[pa.Array] = []
        for array, i in zip(arrays[::-1], fields[::-1], strict=True):
            if array.type != TEXT:
                continue
            matches.append(pc.equal(array if i or not matches else pc.utf8_ltrim(array, "\ufeff"), self.names[i]))
            if not pc.any(matches[-1]).as_py():
                return arrays
        if len(matches) < min(2, len(self.names)):
            return arrays
        keep = pc.invert(reduce(pc.and_, matches).fill_null(False))
        return [array.filter(keep) for array in arrays]

    def _locate(self, line: bytes) -> str:
        """A line by its number, if it is found as it stands in the file, and by how it starts."""
        line = line.splitlines()[0] if line else line
        line = line.replace(UNIT.encode(), self.dialect.separator.encode())
        shown = repr(line.decode("utf-8", "replace")[:100])
        before = 0
        tail = b"\n"
        pattern = re.compile(b"\n" + re.escape(line) + (rb"[\r\n]" if len(line) < 60 else b""))
        with reading(self.file, self.compression) as read:
            for _ in range(64):
                more = read(records.BLOCK)
                data = tail + (more or b"\n")
                if found := pattern.search(data):
                    return f"line {before + data.count(10, 0, found.start()) + 1:,} ({shown})"
                if not more:
                    break
                before = before + data[:-256].count(10)
                tail = data[-256:]
        return f"the line {shown}"


def _plain_ids(ids: pa.Array, dialect: Dialect) -> pa.Array:
    """Ids without what spreadsheets and exports add to them."""
    if text_bytes(ids)[1].view(np.int8).min(initial=127) > ord("."):  # as signed bytes, all beyond ASCII are negative
        return ids
    if dialect.separator != "," and has_byte(ids, ","):  # 17850,0 was a float
        ids = pc.replace_substring_regex(ids, r"^ *(-?\d+),(00?) *$", r"\1.\2")
    if any(has_byte(ids, first) for first in "\0\xe2\xef"):  # padding, and marks that nobody can see
        ids = pc.utf8_trim(ids, " \0\u200b\ufeff")
    if has_byte(ids, "."):
        _require_ungrouped(ids)
    return ids


def _require_ungrouped(ids: pa.Array) -> None:
    """1.000 is the id 1 beside 2.000, but a thousand beside 1.001, and would then be merged with another id."""
    round_ids = ids.filter(pc.ends_with(ids, ".000"))
    round_ids = round_ids.filter(pc.match_substring_regex(round_ids, r"^[1-9]\d{0,2}\.000$"))
    if len(round_ids) and pc.any(pc.match_substring_regex(ids, r"^\d{1,3}(\.(\d\d[1-9]|\d[1-9]0|[1-9]00))?$")).as_py():
        raise LogError(
            f"the id {round_ids[0].as_py()!r} may have a thousands separator or a decimal point. "
            "Export the data again with this column formatted as text"
        )

"""A block of records to columns of text. Arrow does the parsing."""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from daskrec.ids.types import TEXT, flat, has_byte, text_bytes
from daskrec.ingest.inputs import Arrays
from daskrec.ingest.text import records
from daskrec.ingest.text.decoding import decode, text_if_utf8, to_utf8
from daskrec.ingest.text.dialect import UNIT, Dialect
from daskrec.ingest.text.records import Malformed

# Rows of spaces or bare separators, the count that database shells add, and DOS's end-of-file mark.
_FILLER = r"[ \t\x1a%s]+|\(\d+ rows?(?: affected)?\)|```"


def prepared(block: bytes, dialect: Dialect, first: bool) -> bytes:
    """A block as Arrow can parse it: UTF-8, with one byte between fields."""
    if dialect.encoding != "utf-8":
        block = to_utf8(decode(block, dialect.encoding))
    records.require_short_lines(block)
    if first:
        top = re.match(rb"(?:\xef\xbb\xbf)*(?:[^\r\n]*+(?:\r\n|\r|\n|\Z)){%d}" % dialect.skip, block)
        block = block[top.end() if top else 0 :]
    separator = dialect.separator.encode()
    if dialect.escaped:
        block = block.replace(b'\\"', b'""')
    if dialect.padded:
        block = re.sub(re.escape(separator) + rb' +"', lambda _: separator + b'"', block)
    if len(separator) > 1:
        block = block.replace(separator, UNIT.encode())
    elif separator == b" ":
        block = _single_spaces(block, dialect.quoted)
    return block


def parse(block: bytes, dialect: Dialect, fields: list[int], missing: Sequence[str]) -> Arrays:
    """The columns at `fields` of a prepared block."""
    if not block or block.isspace():
        return [pa.array([], TEXT) for _ in fields]
    quotes = dialect.quoted and b'"' in block
    names = [str(i) for i in fields]
    # Arrow hands a ragged row over as text. Bytes that are not UTF-8 therefore pass through it as Latin-1.
    carrier = "utf-8" if _is_utf8(block) else "latin-1"
    text = block if carrier == "utf-8" else block.decode(carrier).encode()
    filler = re.compile(_FILLER % re.escape(dialect.delimiter))
    ragged: list[csv.InvalidRow] = []

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if filler.fullmatch(row.text):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(text) + 1 if quotes else max(4 * records.MAX_LINE, 2**16),
                column_names=[str(i) for i in range(dialect.width)],
            ),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=quotes and '"',
                newlines_in_values=quotes,
                invalid_row_handler=on_ragged_row,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_binary()),
                include_columns=names,
                null_values=[cell.encode().decode(carrier) for cell in missing],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        table = None
        failure = str(error)
    if quotes:
        records.require_closed_quotes(block, dialect.delimiter, None if table is None else len(table))
    if ragged:
        raise _ragged(ragged[0], carrier)
    if table is None:
        raise Malformed(f"or one after it cannot be parsed ({failure:.200}).", block[:100])
    if all(column.null_count for column in table.columns):
        table = _without_blank_rows(table, block, dialect)
    arrays = [_as_text(flat(column), carrier) for column in table.columns]
    if quotes and len(dialect.separator) > 1:
        arrays = [pc.replace_substring(array, UNIT, dialect.separator) for array in arrays]
    if b"'" in block or b"=" in block:
        arrays = [without_guards(array) for array in arrays]
    return arrays


def without_guards(cells: pa.Array) -> pa.Array:
    """Take off what keeps a spreadsheet from changing a cell.

    ="007" keeps its zeros. One apostrophe, which our own CSV files add, keeps text from being run as a formula.
    """
    if has_byte(cells, "=") and pc.any(pc.starts_with(cells, '="')).as_py():
        cells = pc.replace_substring_regex(cells, r'^="([^"]*)"$', r"\1")
    if has_byte(cells, "'") and pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, r"^'('*[=+\-@\t\r])", r"\1", max_replacements=1)
    return cells


def _single_spaces(block: bytes, quoted: bool) -> bytes:
    parts = (b"\n" + block + b"\n").split(b'"') if quoted else [b"\n" + block + b"\n"]
    outside = b'"'.join(parts[::2]) if quoted else parts[0]
    while b"  " in outside:
        outside = outside.replace(b"  ", b" ")
    for edge in (b"\n", b"\r"):
        outside = outside.replace(b" " + edge, edge).replace(edge + b" ", edge)
    parts[::2] = outside.split(b'"') if quoted else [outside]
    return b'"'.join(parts)[1:]


def _is_utf8(block: bytes) -> bool:
    return block.isascii() or text_if_utf8(pa.array([block], pa.large_binary())).type == TEXT


def _as_text(cells: pa.Array, carrier: str) -> pa.Array:
    """Cells that were decoded as `carrier`, as text. If the file's own bytes are not UTF-8, they stay bytes."""
    if carrier == "utf-8" or text_bytes(cells)[1].max(initial=0) < 128:
        return cells.view(TEXT)  # the block is known to be valid, and is cut only at ASCII characters
    distinct = cells.dictionary_encode()
    stored = [cell.decode().encode(carrier) for cell in distinct.dictionary.to_pylist()]
    return text_if_utf8(pa.array(stored, cells.type).take(distinct.indices))


def _without_blank_rows(table: pa.Table, block: bytes, dialect: Dialect) -> pa.Table:
    """A line of bare separators is no row. Other lines may be empty in just these columns, so the lines are counted."""
    empty = np.flatnonzero(reduce(pc.and_, (column.is_null() for column in table.columns)).to_numpy())
    if not len(empty) or dialect.width == 1:
        return table
    separators = re.escape(dialect.delimiter.encode() * (dialect.width - 1))
    blank = len(re.findall(rb"[\r\n]%b(?=[\r\n])" % separators, b"\n" + block + b"\n"))
    keep = np.ones(len(table), bool)
    keep[empty[:blank]] = False
    return table.filter(keep)


def _ragged(row: csv.InvalidRow, carrier: str) -> Malformed:
    return Malformed(
        f"has {row.actual_columns} fields where {row.expected_columns} are expected. The file may be cut short, or a "
        "value may hold a separator without quotes around it. Correct it, or set separator=, skip_rows= or encoding= "
        "if they are wrong.",
        row.text.encode(carrier),
    )

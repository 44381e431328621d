"""Cut delimited text into blocks of whole records, although quoted fields may hold line breaks.

A cut is placed by looking at the bytes after it alone, so tasks agree on it without reading what comes before. It is
then proved: the first block starts outside quotes, and every block is checked to end outside them.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.ingest.text.dialect import Dialect

MAX_LINE = 2**20
BLOCK = 2**23
_BREAK = re.compile(rb"[\r\n]")
_ODD_QUOTES = re.compile(rb'"(?<!"")(?:"")*+(?!")')
_ENOUGH_RECORDS = 20


class Malformed(Exception):
    """Text that cannot be parsed. `line` is its start, by which it can be found."""

    def __init__(self, problem: str, line: bytes = b"") -> None:
        self.problem = problem
        self.line = line


def lookahead(dialect: Dialect) -> int:
    """The bytes that placing a cut looks at. No stretch is shorter, so cuts stay in order."""
    return 2 * MAX_LINE * dialect.code_unit


def blocks(read: Callable[[int], bytes], start: int, stop: int | None, dialect: Dialect) -> Iterator[bytes]:
    """The records from the cut after `start`, where `read` stands, to the cut after `stop` or the end of the file."""
    ahead = lookahead(dialect)
    window = read(ahead)
    begin = _cut(window, dialect) if start else 0
    while stop is None or start < stop:
        step = BLOCK if stop is None or stop - start >= BLOCK + ahead else stop - start
        more = read(step) if len(window) == ahead else b""
        if len(more) < step:
            # The file ends within reach, which makes the next cut its end.
            if block := window[begin:] + more:
                yield block
            return
        following = more[-ahead:]
        end = _cut(following, dialect)
        yield b"".join((memoryview(window)[begin:], memoryview(more)[: step - ahead + end]))
        window = following
        begin = end
        start = start + step


def _cut(window: bytes, dialect: Dialect) -> int:
    """The start of a record in `window`, or its end if the file ends there."""
    if len(window) < lookahead(dialect):
        return len(window)
    unit = dialect.code_unit
    if unit > 1:
        order = ">" if dialect.encoding.endswith("be") else "<"
        window = np.minimum(np.frombuffer(window, f"{order}u{unit}"), 255).astype(np.uint8).tobytes()
    if dialect.escaped:
        window = window.replace(b'\\"', b'""')
    first = _BREAK.search(window, 0, MAX_LINE + 1)
    if not first:
        raise too_long(window)
    # Inside quotes, a closing quote would have to follow within the length of a line.
    reach = first.end() + MAX_LINE
    quote = window.find(b'"', first.end(), reach) if dialect.quoted else -1
    odd = _ODD_QUOTES.search(window, quote, reach) if quote >= 0 else None
    if not odd:
        return first.end() * unit
    # Walk on from that quote's line until enough records in a row have the right number of fields.
    record = _record(dialect.separator, dialect.width, dialect.padded)
    at = _line_start(window, odd.start())
    good = first.end()
    run = 0
    while run < _ENOUGH_RECORDS:
        if match := record.match(window, at):
            at = match.end()
            good = match.end()
            run = run + 1
        elif (skip := _BREAK.search(window, at)) and not (run and at > MAX_LINE):
            at = skip.end()
            run = 0
        else:
            break
    return good * unit


def _line_start(data: bytes, position: int) -> int:
    start = data.rfind(b"\n", 0, position) + 1
    return max(start, data.rfind(b"\r", start, position) + 1)


@cache
def _record(separator: str, width: int, padded: bool) -> re.Pattern[bytes]:
    mark = re.escape(separator)
    other = rf"[^{mark}\r\n]" if len(separator) == 1 else rf"(?:(?!{mark})[^\r\n])"
    field = rf'(?:"[^"]*+(?:""[^"]*+)*+" *?|(?!"){other}*+)'
    gap = " *+" if padded or separator == " " else ""
    return re.compile(rf"{gap}{field}(?:{mark}{gap}{field}){{{width - 1}}} *[\r\n]++".encode())


def too_long(line: bytes) -> Malformed:
    return Malformed(f"is longer than the limit of {MAX_LINE:,} bytes. Is this a table of text?", line[:60])


def require_short_lines(block: bytes) -> None:
    at = 0
    while len(block) - at > MAX_LINE:
        end = block.rfind(b"\n", at, at + MAX_LINE + 1)
        if end < 0 and (end := block.rfind(b"\r", at, at + MAX_LINE + 1)) < 0:
            raise too_long(block[at:])
        at = end + 1


def require_closed_quotes(block: bytes, delimiter: str, rows: int | None) -> None:
    """A stray quote at the start of a field swallows rows up to the next quote, perhaps leaving the right width."""
    if rows is not None and block.endswith(b"\n") and np.count_nonzero(np.frombuffer(block, np.uint8) == 10) == rows:
        block = block[block.rfind(b"\n", 0, -1) + 1 :]  # one line per row, so only the last can be open
    mark = rf"\x{ord(delimiter):02x}"
    rest = rf'(?:[^"{mark}\r\n][^{mark}\r\n]*)?'
    field = rf'(?:"(?:[^"]|"")*" *|"(?:[^"\r\n]|"")*"{rest}|{rest})'
    fields = rf"(?:{field}[{mark}\r\n])*"
    if not pc.match_substring_regex(pa.array([block], pa.large_binary()), rf"\A{fields}{field}\z")[0].as_py():
        good = re.match(f"{fields}+".encode(), block)
        start = _line_start(block, good.end() if good else 0)
        raise Malformed(
            "opens a quote that is not closed at the end of a field. Correct it, or if quotes mean nothing in "
            "this file, set quoted=False (--no-quotes).",
            block[start : start + 200],
        )

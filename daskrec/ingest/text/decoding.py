"""Bytes to text: UTF-8, the encoding of a byte-order mark, or the one that the user names. Nothing is guessed.

Bytes that do not decode are carried along as invalid UTF-8. They are an error only in a column that is read.
"""

import codecs
import re

import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import TEXT

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")

# Python's own "surrogateescape" gives up on the ASCII bytes within a broken UTF-16 or Shift JIS character.
codecs.register_error("daskrec.invalid", lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]


def encoding_of(sample: bytes, named: str | None) -> str:
    """The encoding of a file that starts with `sample`, where `named` is the user's option."""
    for mark, encoding in _MARKS.items():
        if sample.startswith(mark):
            return encoding
    if named is None:
        return "utf-8"
    # One option covers all the files of a command, so it is about those that are not UTF-8.
    if not sample.isascii() and b"\0" not in sample and is_decoded(codecs.utf_8_decode(sample, "surrogateescape")[0]):
        return "utf-8"
    name = codecs.lookup(named).name
    return {"utf-16": "utf-16-le", "utf-32": "utf-32-le", "utf-8-sig": "utf-8"}.get(name, name)


def decode(data: bytes, encoding: str) -> str:
    """The text, with lone surrogates for the bytes that do not decode."""
    return data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "daskrec.invalid")


def to_utf8(text: str) -> bytes:
    """The result of `decode` as UTF-8, which is invalid wherever the file's bytes were."""
    return text.encode("utf-8", "surrogateescape")


def is_decoded(text: str) -> bool:
    return text.isascii() or not _ESCAPED_BYTE.search(text)


def printable(text: str) -> str:
    """The result of `decode` with its invalid bytes spelt out, as in Gr\\xf6\\xdfe."""
    return to_utf8(text).decode("utf-8", "backslashreplace")


def text_if_utf8(cells: pa.Array) -> pa.Array:
    """Cells of bytes as text. If any is invalid they stay bytes, which `require_text` refuses."""
    try:
        return cells.cast(TEXT)
    except pa.ArrowInvalid:
        return cells


def require_text(cells: pa.Array, encoding: str) -> pa.Array:
    """The result of `text_if_utf8`, unless it holds bytes that did not decode."""
    if not pa.types.is_large_binary(cells.type):
        return cells
    for value in cells.filter(pc.match_substring_regex(cells, r"[\x80-\xff]")).unique():
        text = decode(value.as_py(), "utf-8")
        if not is_decoded(text):
            raise LogError(undecodable(printable(text), encoding))
    return cells.cast(TEXT)


def undecodable(shown: str, encoding: str) -> str:
    """The message about a cell that did not decode."""
    return (
        f"'{shown:.80}' is not valid {encoding.upper()}. Name the file's encoding with encoding= (--encoding, or for a "
        "side table --table-option encoding=NAME). Windows saves Western European text as cp1252, Central European as "
        "cp1250, Cyrillic as cp1251, Turkish as cp1254, Baltic as cp1257 and Japanese as cp932"
    )

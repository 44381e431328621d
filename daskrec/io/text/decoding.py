"""Which encoding a text file has. Only names and descriptions are ever decoded by a guess, never ids."""

import codecs
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.io.ids import TEXT

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_CODE_PAGES = ("cp1252", "cp932")


def encoding_of(sample: bytes, named: str | None, wanted: Sequence[str]) -> str | None:
    """From the start of a file, the option and the names of the wanted columns. None: UTF-8 until it proves not."""
    if marked := next((name for mark, name in _MARKS.items() if sample.startswith(mark)), None):
        return marked
    if named:
        if not sample.isascii() and b"\0" not in sample and _is_utf8(sample, whole=False):
            return "utf-8"  # in a folder of both kinds, the option is about the others
        name = codecs.lookup(named).name
        return {"utf-16": "utf-16-le", "utf-32": "utf-32-le", "utf-8-sig": "utf-8"}.get(name, name)
    if b"\0" in sample[:64] and sample.count(0) > len(sample) // 8:
        return _guess(sample[: len(sample) // 2 * 2], ("utf_16_le", "utf_16_be"))
    # Names outside ASCII can only be found by decoding them, and finding them proves the encoding.
    if sample and not "".join(wanted).isascii() and not _is_utf8(sample.splitlines()[0]):
        return _guess(sample.rpartition(b"\n")[0] or sample)
    return None


def decoded_header(header: list[str], sample: bytes) -> list[str]:
    """`header` has any bytes that were not UTF-8 as surrogates."""
    raw = [cell.encode("utf-8", "surrogateescape") for cell in header]
    encoding = None if all(map(_is_utf8, raw)) else _guess(sample.rpartition(b"\n")[0] or sample)
    return [cell.decode(encoding or "utf-8", "replace").strip() for cell in raw]


def text_if_utf8(cells: pa.Array) -> pa.Array:
    """Other bytes stay bytes, for `decoded` or `undecodable_ids`."""
    try:
        return cells.cast(TEXT)
    except pa.ArrowInvalid:
        return cells


def decoded(cells: pa.Array) -> pa.Array:
    distinct, encoding = cells.dictionary_encode(), _guess(b"\n".join(_not_utf8(cells)))
    if encoding is None:
        raise LogError("its text is not UTF-8. Name its encoding with encoding= (--encoding)")
    texts = [
        value.decode("utf-8" if _is_utf8(value) else encoding, "replace") for value in distinct.dictionary.tolist()
    ]
    return pa.array(texts, TEXT).take(distinct.indices)


def undecodable_ids(cells: pa.Array) -> LogError:
    """A wrong guess would rename them, or split them between files."""
    odd = _not_utf8(cells)
    likely = _guess(b"\n".join(odd)) or "cp1252"
    return LogError(
        f"the id {odd[0].decode('utf-8', 'backslashreplace')!r:.80} is not UTF-8, and the file does not say which "
        f"encoding it has. Name it with encoding= (--encoding), such as {likely!r}"
    )


def _not_utf8(cells: pa.Array) -> list[bytes]:
    distinct = cells.filter(pc.match_substring_regex(cells, r"[\x80-\xff]")).unique().to_pylist()
    return [value for value in distinct if not _is_utf8(value)][:1000]


def _is_utf8(data: bytes, whole: bool = True) -> bool:
    """Unless it is `whole`, the data may end in the middle of a character."""
    try:
        codecs.utf_8_decode(data, "strict", whole)
    except UnicodeDecodeError:
        return False
    return True


def _guess(data: bytes, candidates: Sequence[str] = _CODE_PAGES) -> str | None:
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=list(candidates), preemptive_behaviour=False, threshold=1.0)
    best = min(matches, key=lambda match: (match.chaos, match.encoding), default=None)
    return codecs.lookup(best.encoding).name if best else None

"""A file's bytes from any offset on, decompressed if need be."""

import lzma
import re
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ingest.files import File

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ",
    "zip": rb"PK\x03\x04",
}
_STEP = 2**22


def compression_of(start: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)


@contextmanager
def reading(file: File, compression: str | None, offset: int = 0) -> Iterator[tuple[Callable[[int], bytes], Any]]:
    """`read(size)`, which returns fewer bytes only at the end, and the handle of the file underneath."""
    with file.open() as handle:
        if compression is None:
            handle.seek(offset)
            stream, at = handle, offset
        elif compression == "gzip":
            stream = _Gzip(handle, _bookmarks(file.fs, file.path, file.size, file.version), offset)
            at = stream.at
        else:
            stream, at = _decompressed(file, handle, compression), 0
        while at < offset and (skipped := len(stream.read(min(offset - at, _STEP)))):
            at += skipped
        yield stream.read, handle


def full_size(file: File, compression: str | None) -> int:
    if compression is None:
        return file.size
    with reading(file, compression) as (read, _):
        return sum(iter(lambda: len(read(_STEP)), 0))


def _decompressed(file: File, handle: Any, compression: str) -> Any:
    if compression == "xz":
        return lzma.LZMAFile(handle)
    if compression != "zip":
        return pa.input_stream(handle, compression=compression)
    archive = zipfile.ZipFile(handle)
    members = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if len(members) != 1:
        raise LogError(f"{file.name}: the archive holds {len(members)} files. Unpack it and name the right ones.")
    return archive.open(members[0])


@lru_cache(16)
def _bookmarks(*_file: Any) -> dict[int, tuple[int, Any]]:
    """This process's places in one gzip file: offset -> (offset in the compressed bytes, decompressor)."""
    return {}


class _Gzip:
    """gzip has no index, so a reader leaves bookmarks that spare later ones from starting at the top."""

    def __init__(self, handle: Any, bookmarks: dict[int, tuple[int, Any]], offset: int) -> None:
        self.handle, self.bookmarks, self.pending = handle, bookmarks, b""
        places = [0, *sorted(bookmarks)]
        self.at = places[bisect_right(places, offset) - 1]
        position, inflater = bookmarks[self.at] if self.at else (0, zlib.decompressobj(31))
        self.inflater = inflater.copy()
        handle.seek(position)

    def read(self, size: int) -> bytes:
        parts = []
        while size:
            self.pending = self.pending or self.handle.read(min(max(size // 8, 4096), 2**20))
            if self.inflater.eof:
                if not self.pending:
                    break
                self.pending = self.pending.lstrip(b"\0")
                if not self.pending:
                    continue
                self.inflater = zlib.decompressobj(31)  # another member follows
            starved = not self.pending
            parts.append(self.inflater.decompress(self.pending, min(size, _STEP - self.at % _STEP)))
            if starved and not parts[-1] and not self.inflater.eof:
                raise EOFError("the compressed data ends early")
            self.pending = self.inflater.unused_data if self.inflater.eof else self.inflater.unconsumed_tail
            size -= len(parts[-1])
            self.at += len(parts[-1])
            if parts[-1] and self.at % (4 * _STEP) == 0 and not self.inflater.eof:
                self.bookmarks[self.at] = (self.handle.tell() - len(self.pending), self.inflater.copy())
        return b"".join(parts)

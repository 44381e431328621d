"""A file's bytes, decompressed if need be."""

import gzip
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
_BUFFER = 2**17
_MEASURED_BYTES = 2**22
_USUAL_RATIO = 10


def compression_of(start: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)


@contextmanager
def reading(file: File, compression: str | None, offset: int = 0) -> Iterator[Callable[[int], bytes]]:
    """`read(size)`, which returns fewer bytes only at the end. A compressed file can only be read from offset 0."""
    with file.open() as handle:
        handle.seek(offset)
        yield handle.read if compression is None else _decompressed(file, handle, compression).read


def estimated_size(file: File, compression: str) -> int:
    """The size of a compressed file's text, from the ratio of its first megabytes. That of a small one is a guess."""
    if file.size * _USUAL_RATIO < _MEASURED_BYTES:
        return file.size * _USUAL_RATIO
    with file.open() as handle:
        stream = _decompressed(file, handle, compression)
        size = len(stream.read(_MEASURED_BYTES))
        return size if size < _MEASURED_BYTES else size * file.size // max(handle.tell(), 1)


def _decompressed(file: File, handle: Any, compression: str) -> Any:
    if compression in ("gzip", "xz"):
        buffered = pa.input_stream(handle, compression=None, buffer_size=_BUFFER)  # each read may be a request
        return gzip.GzipFile(fileobj=buffered, mode="rb") if compression == "gzip" else lzma.LZMAFile(buffered)
    if compression != "zip":
        return pa.input_stream(handle, compression=compression)
    archive = zipfile.ZipFile(handle)
    members = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if len(members) != 1:
        raise LogError(f"{file.name}: the archive holds {len(members)} files. Unpack it and name the right ones.")
    return archive.open(members[0])

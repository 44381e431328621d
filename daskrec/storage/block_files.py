"""The files of a saved folder: plain arrays, one after the other, which the manifest describes.

A file has one or more sections, and each section holds the arrays of one block. So a block can be mapped, or
downloaded, without the rest of its file.
"""

import math
from collections.abc import Callable, Iterable
from typing import IO, Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from daskrec.kernels.jit import Array
from daskrec.storage.locations import ALIGNMENT

CHUNK = 1 << 20  # bytes that are checked or written at a time, so that they are still in the processor's cache


class Section(TypedDict):
    """A range of a file's bytes. `arrays` has the NumPy type and the shape of each array, in the file's order."""

    start: int
    stop: int
    checksum: int
    arrays: dict[str, tuple[str, list[int]]]


class FileRecord(TypedDict):
    """A file's entry in the manifest: its size, and its sections by the names of their tables."""

    bytes: int
    sections: dict[str, Section]


class Codec(NamedTuple):
    """How one kind of block becomes named arrays, and how it is put together again."""

    encode: Callable[[Any], dict[str, Array]]
    decode: Callable[[dict[str, Array]], Any]


def _encode_array(array: Array) -> dict[str, Array]:
    return {"values": array}


def _decode_array(arrays: dict[str, Array]) -> Array:
    return arrays["values"]


def _encode_ids(ids: pa.Array) -> dict[str, Array]:
    if ids.type != pa.large_string():
        return {"values": ids.to_numpy()}
    _, offsets, text = ids.buffers()
    ends = np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset)
    return {"offsets": ends - ends[0], "text": np.frombuffer(text, np.uint8)[ends[0] : ends[-1]]}


def _decode_ids(arrays: dict[str, Array]) -> pa.Array:
    buffers = [None, *map(pa.py_buffer, arrays.values())]
    if "text" in arrays:
        return pa.Array.from_buffers(pa.large_string(), len(arrays["offsets"]) - 1, buffers)
    return pa.Array.from_buffers(pa.from_numpy_dtype(arrays["values"].dtype), len(arrays["values"]), buffers)


ARRAY = Codec(_encode_array, _decode_array)
IDS = Codec(_encode_ids, _decode_ids)


def checksum(data: Array) -> int:
    """The sum of these bytes as 32-bit words, modulo 2³²."""
    return int(data.view("<u4").sum(dtype=np.uint32))


def _padded(size: int) -> int:
    """Every array is followed by at least one zero, so that no file is empty, which could not be mapped."""
    return size + ALIGNMENT - size % ALIGNMENT


def write_sections(file: IO[bytes], sections: Iterable[tuple[str, dict[str, Array]]]) -> FileRecord:
    """Write each block's arrays as a section under its name, and return what the manifest says of the file."""
    record = FileRecord(bytes=0, sections={})
    for name, arrays in sections:
        section = Section(start=record["bytes"], stop=record["bytes"], checksum=0, arrays={})
        for key, array in arrays.items():
            section["arrays"][key] = array.dtype.str, list(array.shape)
            section["checksum"] = (section["checksum"] + _write_array(file, array)) % 2**32
            section["stop"] += _padded(array.nbytes)
        record["sections"][name] = section
        record["bytes"] = section["stop"]
    return record


def _write_array(file: IO[bytes], array: Array) -> int:
    """Write an array and its padding, and return their checksum."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    body, rest = np.split(data, [len(data) - len(data) % ALIGNMENT])
    tail = np.zeros(ALIGNMENT, np.uint8)
    tail[: len(rest)] = rest
    total = 0
    for chunk in *(body[start : start + CHUNK] for start in range(0, len(body), CHUNK)), tail:
        total += checksum(chunk)
        file.write(chunk.data)
    return total


def read_section(section: Section, codec: Codec, data: memoryview, first_byte: int = 0) -> Any:
    """A section's block, as views of `data`, which holds the file from `first_byte` on."""
    arrays = {}
    offset = section["start"] - first_byte
    for name, (dtype, shape) in section["arrays"].items():
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        offset += _padded(arrays[name].nbytes)
    return codec.decode(arrays)


def has_its_checksums(file: IO[bytes], record: FileRecord) -> bool:
    """Whether every section has its recorded checksum. The file must have its recorded size, and be at its start."""
    buffer = np.empty(CHUNK, np.uint8)
    for section in record["sections"].values():
        total = 0
        for start in range(section["start"], section["stop"], CHUNK):
            chunk = buffer[: section["stop"] - start]
            file.readinto(chunk)  # type: ignore[attr-defined]
            total += checksum(chunk)
        if total % 2**32 != section["checksum"]:
            return False
    return True


def aligned_copy(data: bytes | memoryview) -> Array:
    """Copy bytes to writable memory that is aligned as the arrays of a mapped file are."""
    spare = np.empty(len(data) + ALIGNMENT, np.uint8)
    copy = spare[-spare.ctypes.data % ALIGNMENT :][: len(data)]
    copy[:] = np.frombuffer(data, np.uint8)
    return copy

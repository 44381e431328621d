"""Where a block can be: in memory, in a mapped file, or at a URL. The engine adds one more place, a cluster."""

import mmap
import os
import pickle
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from daskrec.errors import FileGoneError, StoreError
from daskrec.storage.scratch import remove_with, scratch_folder

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

SMALL = 1 << 16  # bytes of arrays that are not worth a file
ALIGNMENT = 64  # bytes: every array in a file starts at a multiple of this

_resident: dict[int, int] = {}  # the bytes of each block that counts against this process's allowance


class Location(ABC):
    """Where the value of a `BlockRef` is now. `nbytes` is its size, or 0 if that is unknown or does not count."""

    nbytes: int = 0

    @abstractmethod
    def open(self) -> Any:
        """The block's value, in this process."""

    @property
    def url(self) -> "AtUrl | None":
        """Where another process could read the block, if it can reach the same storage."""
        return None

    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(value, *args)`, computed where the block is. If that is elsewhere, the result's Location."""
        return function(self.open(), *args)

    def localized(self, allowance: float) -> "Location":
        """A location of the same block that needs neither a cluster nor a network."""
        return self


class InMemory(Location):
    def __init__(self, value: Any, nbytes: int = 0) -> None:
        """`nbytes` count against the allowance for as long as this object lives."""
        self.value = value
        self.nbytes = nbytes
        if nbytes:
            _resident[id(self)] = nbytes
            weakref.finalize(self, _resident.pop, id(self), None)

    def open(self) -> Any:
        return self.value


@dataclass(frozen=True, eq=False)
class AtUrl(Location):
    """A file on any fsspec store, or on the local disk if `fs` is None. `decode` turns its bytes into the block."""

    fs: "AbstractFileSystem | None"
    path: str
    decode: Callable[[memoryview], Any]
    nbytes: int = 0

    @property
    def url(self) -> "AtUrl":
        return self

    def exists(self) -> bool:
        if self.fs is None:
            return os.access(self.path, os.R_OK)
        self.fs.invalidate_cache(self.path)
        return self.fs.exists(self.path)

    def open(self) -> Any:
        try:
            if self.fs is not None:
                return self.decode(memoryview(bytearray(self.fs.cat_file(self.path))))
            with Path(self.path).open("rb") as file:
                return self.decode(mapped(file))
        except FileNotFoundError:
            raise FileGoneError(self.path) from None

    def localized(self, allowance: float) -> Location:
        return self if self.fs is None else spilled(self.open(), allowance)


class ScratchFile(Location):
    """A block that was written to a scratch folder. The file is removed with this object.

    It is mapped only while a reader holds its arrays, so it does not count as resident memory.
    """

    def __init__(self, url: AtUrl) -> None:
        self._url = url
        self.nbytes = url.nbytes
        remove_with(self, url.path)

    @property
    def url(self) -> AtUrl:
        return self._url

    def open(self) -> Any:
        return self._url.open()


class OnDemand(Location):
    """A block that this process does not hold. `read` maps it or makes it each time that it is opened."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self.read = read

    def open(self) -> Any:
        return self.read()


def spilled(value: Any, allowance: float) -> Location:
    """Keep a value in memory while this process's blocks take at most `allowance` bytes, and else in a scratch file.

    Dask's own spilling evicts the block that was used longest ago, which in a loop over all blocks is always the one
    needed next, and writes it again each time. A scratch file is written once.
    """
    outline, buffers = _split(value)
    array_bytes = sum(buffer.nbytes for buffer in buffers)
    nbytes = len(outline) + array_bytes
    if array_bytes < SMALL or sum(list(_resident.values())) + nbytes <= allowance:
        return InMemory(value, nbytes)
    return ScratchFile(_write(outline, buffers, None))


def write_scratch(value: Any, folder: str) -> AtUrl:
    """Write a value to a new file in `folder`, for another process to own."""
    return _write(*_split(value), folder)


def _split(value: Any) -> tuple[bytes, list[memoryview]]:
    """A value's pickle without its arrays, and their memory."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return outline, [buffer.raw() for buffer in buffers]


def _write(outline: bytes, buffers: list[memoryview], folder: str | None) -> AtUrl:
    """The file holds only the arrays. The pickle stays in memory, so nothing on a disk is ever unpickled."""
    spans = []
    try:
        handle, path = tempfile.mkstemp(dir=folder or scratch_folder())
        with os.fdopen(handle, "wb") as file:
            for buffer in buffers:
                file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
                spans.append((file.tell(), file.tell() + buffer.nbytes))
                file.write(buffer)
            nbytes = file.tell()
    except OSError as error:
        raise StoreError(f"Cannot write a scratch file: {error}. Name another folder with --scratch.") from error
    return AtUrl(None, path, partial(_join, outline, spans), nbytes)


def _join(outline: bytes, spans: list[tuple[int, int]], data: memoryview) -> Any:
    """Small arrays are copied. As views they would keep the whole file mapped, for as long as a summary holds one."""
    buffers = [data[start:stop] if stop - start >= SMALL else bytearray(data[start:stop]) for start, stop in spans]
    return pickle.loads(outline, buffers=buffers)


def mapped(file: IO[bytes]) -> memoryview:
    """Map a file copy-on-write, so that its arrays are writable, which is what the kernels are compiled for."""
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))

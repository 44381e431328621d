"""Blocks that are in a saved folder. Workers read them at their URLs, and this process from a copy of its own."""

import gc
import os
import posixpath
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

from fsspec.implementations.arrow import ArrowFSWrapper

from daskrec.errors import FileGoneError, StoreError
from daskrec.storage import pinning
from daskrec.storage.block_files import Codec, Section, aligned_copy, checksum, read_section
from daskrec.storage.locations import AtUrl, Location, OnDemand, spilled
from daskrec.storage.memory import budget
from daskrec.storage.outputs import StorePath

_remote: "WeakSet[SavedBlock]" = WeakSet()


def damaged(folder: object, name: str, how: str = "has been changed") -> StoreError:
    return StoreError(f"{folder} is damaged: {name} {how}. Restore it from a copy, or make it again.")


@dataclass(frozen=True, eq=False, kw_only=True)
class _RemoteSection(AtUrl):
    """A section of a file on a remote store. Only its bytes are downloaded, and they are checked as they arrive."""

    section: Section

    def open(self) -> Any:
        assert self.fs is not None
        # On Arrow's file systems, fsspec would open a range that starts at 0 as a stream, and then seek in it.
        options = {"seekable": True} if isinstance(self.fs, ArrowFSWrapper) else {}
        try:
            data = aligned_copy(
                self.fs.cat_file(self.path, start=self.section["start"], end=self.section["stop"], **options)
            )
        except FileNotFoundError:
            raise FileGoneError(self.path) from None
        if len(data) != self.nbytes or checksum(data) != self.section["checksum"]:
            raise damaged(*posixpath.split(self.path))
        return self.decode(data.data)


def section_url(store_path: StorePath, file: str, section: Section, codec: Codec) -> AtUrl:
    """The URL of one section of a file, whose path is relative to `store_path`."""
    path = f"{store_path.path}/{file}"
    size = section["stop"] - section["start"]
    if store_path.local:
        read = read_section if pinning.OPEN_FILES_CAN_BE_DELETED else _read_copy
        return AtUrl(None, path, partial(read, section, codec), size)
    decode = partial(read_section, section, codec, first_byte=section["start"])
    return _RemoteSection(store_path.fs, path, decode, size, section=section)


def _read_copy(section: Section, codec: Codec, file: memoryview) -> Any:
    """A section's block that does not keep its file mapped, so that Windows lets the next save delete the file."""
    start = section["start"]
    return read_section(section, codec, aligned_copy(file[start : section["stop"]]).data, first_byte=start)


class Remapped(OnDemand):
    """A block of a large folder, which is mapped only while it is read, and so does not count as resident memory."""

    nbytes = 1  # its size is unknown, but with 0 a process that receives it would never spill it


class SavedBlock(Location):
    """A block in a saved folder.

    own: this process's copy, which stays readable whatever becomes of the folder. If it is None, the first reader
        downloads one.
    """

    def __init__(self, url: AtUrl, own: Location | None) -> None:
        self._url = url
        self._withdrawn = False
        self.own = own
        self.nbytes = url.nbytes
        if url.fs is not None:
            _remote.add(self)

    @property
    def url(self) -> AtUrl | None:
        gone = not os.access(self._url.path, os.F_OK) if self._url.fs is None else self._withdrawn
        return None if gone else self._url

    def open(self) -> Any:
        if self.own is None:
            self.own = spilled(self._url.open(), budget().resident_bytes)
        return self.own.open()

    def localized(self, allowance: float) -> Location:
        if self.own is None:
            self.own = spilled(self._url.open(), allowance)
        return self


def withdraw(store_path: StorePath, data_folder: str, download: bool) -> None:
    """Stop pointing new tasks at a data folder on a remote store, which is about to be removed.

    download: fetch its blocks that are still in use in this process.
    """
    prefix = f"{store_path.path}/{data_folder}/"
    if download and any(block.own is None and block._url.path.startswith(prefix) for block in list(_remote)):
        gc.collect()
    for block in list(_remote):
        if block._url.path.startswith(prefix):
            block._withdrawn = True
            if download:
                try:
                    block.localized(budget().resident_bytes)
                except (StoreError, OSError):
                    continue  # the block says so when it is next used

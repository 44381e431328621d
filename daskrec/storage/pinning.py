"""Keep a saved file readable in this process after its folder has been saved over or deleted."""

import os
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from daskrec.storage.block_files import Codec, Section, read_section
from daskrec.storage.locations import mapped
from daskrec.storage.scratch import remove_with, scratch_folder

# Windows cannot delete a file that is open or mapped, so a save there would leave the old model's data behind.
OPEN_FILES_CAN_BE_DELETED = sys.platform != "win32"
SHARE_OF_LIMIT = 4  # held files may take a quarter of the process's descriptors, and their mappings as many again

_held: "weakref.WeakSet[object]" = weakref.WeakSet()


class PinnedFile:
    """A file on a disk is held open. Any other is copied to the scratch folder, for as long as this object lives."""

    def __init__(self, fs: AbstractFileSystem, path: str) -> None:
        self._file: IO[bytes] | None = None
        if isinstance(fs, LocalFileSystem) and OPEN_FILES_CAN_BE_DELETED and _may_hold_another():
            self._file = Path(path).open("rb")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            _held.add(self)
            return
        handle, self._copy = tempfile.mkstemp(dir=scratch_folder())
        os.close(handle)
        remove_with(self, self._copy)
        fs.get_file(path, self._copy)

    @property
    def is_held_open(self) -> bool:
        return self._file is not None

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        if self._file is not None:
            yield self._file
            return
        with Path(self._copy).open("rb") as file:
            yield file

    def mapped(self) -> memoryview:
        with self.opened() as file:
            return mapped(file)

    def lasting_map(self) -> memoryview:
        """A mapping that outlasts this object. Its descriptor is counted in place of the file's."""
        data = self.mapped()
        _held.add(data.obj)
        return data

    def read(self, section: Section, codec: Codec) -> Any:
        return read_section(section, codec, self.mapped())


def _may_hold_another() -> bool:
    """Whether one more file may stay open. This raises the soft limit, often only 1,024 or 256, if it has to."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = SHARE_OF_LIMIT * (len(_held) + 1)
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return True
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (ValueError, OSError):
        return False
    return True

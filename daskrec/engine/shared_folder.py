"""Let worker processes write files into a folder, if it is the same folder for them as for the client.

A path such as `model/` exists on every host's own disk. So the client puts a marker there, and workers write only if
each of them finds it. Every attempt at a file has a name of its own, so a task that runs twice, or is killed, never
touches a finished file. The client keeps the files that tasks have reported, and removes the rest.
"""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from daskrec.engine.resources import ask_workers, workers_can_read
from daskrec.storage import commits
from daskrec.storage.locations import AtUrl
from daskrec.storage.outputs import StorePath

T = TypeVar("T")

MARKER = ".writing"


def workers_can_reach(store_path: StorePath) -> bool:
    """Whether `store_path` is on a remote store, and there are worker processes which that store answers."""
    answers = [] if store_path.local else ask_workers(AtUrl(store_path.fs, store_path.path, bytes).exists)
    return bool(answers) and not any(isinstance(answer, Exception) for answer in answers)


@dataclass(frozen=True)
class SharedFolder:
    """A new folder that belongs to one write. Its path has a random part, so no other host has one like it."""

    fs: AbstractFileSystem
    path: str

    @property
    def _marker(self) -> AtUrl:
        return AtUrl(None if isinstance(self.fs, LocalFileSystem) else self.fs, f"{self.path}/{MARKER}", bytes)

    @contextmanager
    def offered_to_workers(self) -> Iterator[bool]:
        """Whether there are worker processes, and all see the folder. They may write until this context ends."""
        self.fs.pipe_file(self._marker.path, b"daskrec")
        try:
            yield workers_can_read(self._marker)
        finally:
            with suppress(FileNotFoundError):
                self.fs.rm_file(self._marker.path)

    def write(self, stem: str, fill: Callable[..., T], *args: Any) -> tuple[str, T]:
        """Make a new file by `fill(file, *args)`. Returns the file's name and what `fill` has returned."""
        name = f"{stem}-{uuid4().hex[:8]}.bin"
        file: IO[bytes]
        with self.fs.open(f"{self.path}/{name}", "wb") as file:
            result = fill(file, *args)
        if isinstance(self.fs, LocalFileSystem):
            commits.flush_to_disk(f"{self.path}/{name}")
        return name, result

    def write_on_worker(self, stem: str, fill: Callable[..., T], *args: Any) -> tuple[str, T] | None:
        """`write` in a task. None leaves the file to the client: this worker has joined late, or may only read."""
        try:
            if not self._marker.exists():
                return None
            name, result = self.write(stem, fill, *args)
        except OSError as error:
            if isinstance(error, PermissionError) or error.errno == errno.EROFS:
                return None
            raise
        if not self._marker.exists():  # the client has finished or given up, and will not tidy up again
            commits.remove(self.fs, f"{self.path}/{name}")
            return None
        return name, result

    def keep_only(self, sizes: dict[str, int]) -> None:
        """Check that these files have arrived whole, and remove those of attempts that came to nothing."""
        found = commits.file_sizes(self.fs, self.path)
        if sizes and not found and not isinstance(self.fs, LocalFileSystem):
            raise commits.OvertakenError  # whoever commits to a remote folder removes the others' files
        for name, size in sizes.items():
            # A network disk may list a folder as it was a moment ago, so the file itself has the last word.
            if found.get(name) != size and self.fs.size(f"{self.path}/{name}") != size:
                raise OSError(errno.EIO, f"{name} has not arrived whole")
        for name in found.keys() - sizes.keys():
            with suppress(FileNotFoundError):
                self.fs.rm_file(f"{self.path}/{name}")

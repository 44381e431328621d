"""How writers take turns, and how a finished file takes the place of an old one on each kind of store.

On a disk, a writer holds a lock. On S3, it replaces a folder's manifest only if nobody else has done so. Other stores
have neither, so the manifest is compared just before it is replaced. Nothing here needs Dask.
"""

import logging
import os
import posixpath
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import has_magic
from pathlib import Path
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

LOCK = ".daskrec.lock"
# Windows cannot replace a file while someone reads it, as a server does with the manifest every few seconds.
READER_SECONDS = 5.0 if os.name == "nt" else 0.0

# These have no real folders, and an upload appears whole or not at all.
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "az", "oss"}
# S3's answers to a conditional write whose file has changed, is being written by another, or has been deleted.
_S3_CONFLICTS = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


class OvertakenError(Exception):
    """Another writer has replaced the manifest since this one read it."""


def protocols(fs: AbstractFileSystem) -> set[str]:
    return {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)


def is_object_store(fs: AbstractFileSystem) -> bool:
    return bool(protocols(fs) & _OBJECT_STORES)


def is_s3(fs: AbstractFileSystem) -> bool:
    return "s3" in protocols(fs)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock file, which a thread may do more than once. The system frees the lock of a killed process."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, mode=0o666, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logging.getLogger("daskrec").info("Waiting for the writer that holds %s", path)
        lock.acquire(poll_interval=0.01)
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # filelock starts over if the file that it has locked turns out to be deleted.
            with suppress(OSError):
                path.unlink()
        lock.release()


@contextmanager
def locked_beside(path: Path) -> Iterator[None]:
    """Be the only writer of a file or folder that will be replaced by a rename."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _locked(path.with_name(f".{path.name}{LOCK}")):
        yield


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Be the only writer of a folder. The lock is inside it, where every container that mounts the folder finds it."""
    if not folder.exists():
        with locked_beside(folder):
            if not folder.exists():
                yield
                return
    with _locked(folder / LOCK):
        yield


def flush_to_disk(path: str | Path) -> None:
    """Wait until a closed file, or the list of a folder's names, would survive a power cut."""
    is_folder = Path(path).is_dir()
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not is_folder:  # Windows and some network disks cannot flush a folder
            raise


def replace_on_disk(new: Path, path: Path) -> None:
    """Rename a finished file over the old one, whose permissions it takes."""
    flush_to_disk(new)
    with suppress(FileNotFoundError):
        shutil.copymode(path, new)
    deadline = time.monotonic() + READER_SECONDS
    while True:
        try:
            new.replace(path)
            break
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.05)
    flush_to_disk(path.parent)


def partial_name(name: str) -> str:
    """A hidden name for a file or folder while it is being written."""
    return f".{name}.{uuid4().hex[:8]}.partial"


def make_folder(fs: AbstractFileSystem, path: str) -> None:
    """Make a folder, unless this is an object store, which needs none and would try to create the bucket."""
    if not is_object_store(fs):
        fs.makedirs(path, exist_ok=True)


@contextmanager
def replacing(fs: AbstractFileSystem, path: str) -> Iterator[str]:
    """The path to send a remote file to, so that the old one stays until the new one has arrived in full."""
    if is_object_store(fs):
        yield path
        return
    folder, name = posixpath.split(path)
    make_folder(fs, folder)
    partial = f"{folder}/{partial_name(name)}"
    try:
        yield partial
        move(fs, partial, path)
    finally:
        with suppress(OSError):
            fs.rm_file(partial)


def move(fs: AbstractFileSystem, source: str, path: str) -> None:
    """Rename a file or, where the store cannot, have the store copy it. The caller removes what is left of `source`."""
    if is_object_store(fs) or type(fs).mv is AbstractFileSystem.mv:  # that one copies too, but expands [...]
        fs.cp_file(source, path)
    else:
        fs.mv(source, path)


def file_sizes(fs: AbstractFileSystem, folder: str) -> dict[str, int]:
    """The size of each file in a folder and its subfolders, by its relative path, whatever listings are cached."""
    fs.invalidate_cache()
    found = fs.find(folder, detail=True)
    return {path[len(folder) + 1 :]: info["size"] for path, info in found.items() if info["type"] == "file"}


def upload(fs: AbstractFileSystem, local: Path, path: str) -> None:
    with replacing(fs, path) as target:
        fs.put_file(str(local), target)


def remove(fs: AbstractFileSystem, path: str) -> None:
    """Delete a file or a folder, if possible. What stays is removed by a later write."""
    with suppress(OSError):
        if isinstance(fs, LocalFileSystem) or not has_magic(path):
            fs.rm(path, recursive=True)
            return
        for file in fs.find(path):  # `rm` would take [...] for a pattern
            fs.rm_file(file)
        if not is_object_store(fs):
            fs.rmdir(path)


def read_if_present(fs: AbstractFileSystem, path: str) -> bytes | None:
    """A small file as it is now, whatever listings are cached."""
    fs.invalidate_cache()
    try:
        return fs.cat_file(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


class Manifest:
    """The file that names a folder's contents, as one writer has last seen it. `text` is None if there is none.

    On a disk, hold the folder's lock from before this is made until after `commit`.
    """

    def __init__(self, fs: AbstractFileSystem, path: str) -> None:
        self.fs = fs
        self.path = path
        self._etag = None
        if is_s3(fs):
            # The tag is read first: a change between the two reads then fails the commit.
            with suppress(FileNotFoundError):
                self._etag = fs.info(path, refresh=True)["ETag"]
        self.text = read_if_present(fs, path)

    @property
    def excludes_others(self) -> bool:
        """Whether a commit is certain to stop every writer that began before it."""
        return isinstance(self.fs, LocalFileSystem) or is_s3(self.fs)

    def commit(self, text: bytes) -> None:
        """Replace the manifest, or raise OvertakenError if it is no longer the one that this writer has seen."""
        if read_if_present(self.fs, self.path) != self.text:
            raise OvertakenError
        if isinstance(self.fs, LocalFileSystem):
            self._commit_on_disk(text)
        elif is_s3(self.fs):
            self._commit_on_s3(text)
        else:
            with replacing(self.fs, self.path) as target:
                self.fs.pipe_file(target, text)
        self.text = text

    def _commit_on_disk(self, text: bytes) -> None:
        path = Path(self.path)
        partial = path.with_name(partial_name(path.name))
        try:
            partial.write_bytes(text)
            replace_on_disk(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    def _commit_on_s3(self, text: bytes) -> None:
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        try:
            self._etag = self.fs.pipe_file(self.path, text, **condition)["ETag"]
        except OSError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if code == "NotImplemented":  # a store that imitates S3, without its conditions
                self.fs.pipe_file(self.path, text)
            elif code not in _S3_CONFLICTS:
                raise
            else:
                # A request that was sent again conflicts with its own first try.
                now = Manifest(self.fs, self.path)
                if now.text != text:
                    raise OvertakenError from error
                self._etag = now._etag

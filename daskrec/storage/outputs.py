"""Where an output may go, and single files that appear whole or not at all."""

import errno
import glob
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from daskrec.errors import StoreError
from daskrec.storage import commits
from daskrec.storage.scratch import scratch_folder
from daskrec.storage.urls import without_secrets

PathLike = str | os.PathLike[str]
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", commits.LOCK}


class StorePath:
    """A path on any fsspec file system."""

    def __init__(
        self, path: PathLike, storage_options: dict[str, Any] | None = None, fs: AbstractFileSystem | None = None
    ) -> None:
        self.given = os.fspath(path)
        if not self.given:
            raise StoreError("The path is empty.")
        try:
            if fs is None:
                self.fs, self.path = url_to_fs(self.given, **(storage_options or {}))
            else:
                self.fs = fs
                self.path = fs._strip_protocol(self.given)
        except (ImportError, ValueError) as error:
            raise StoreError(without_secrets(f"{self}: {error}")) from error
        self.local = isinstance(self.fs, LocalFileSystem)
        self.path = Path(self.path).resolve().as_posix() if self.local else self.path.rstrip("/")
        self.fs.invalidate_cache()
        if not self.local:
            self._reach()

    def _reach(self) -> None:
        """Fail now if the store does not answer. Credentials may be limited to a prefix, so only that is asked for."""
        bucket, _, key = self.path.partition("/")
        try:
            if commits.is_s3(self.fs):
                with suppress(PermissionError):  # reading or writing may still be allowed
                    self.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=f"{key}/" if key else "", MaxKeys=1)
            else:
                self.fs.exists(self.path)
        except FileNotFoundError as error:
            raise StoreError(f"Cannot reach {self}: there is no {bucket!r} there.") from error
        except Exception as error:  # each store has its own, such as for missing credentials
            raise StoreError(without_secrets(f"Cannot reach {self}: {error}")) from error

    def __str__(self) -> str:
        return without_secrets(self.given)

    @property
    def address(self) -> str:
        """The path in a canonical form, which is the same however it was written."""
        return self.path if self.local else self.fs.unstrip_protocol(self.path)

    def entries(self) -> set[str]:
        """The names in this folder; none if it does not exist."""
        if self.fs.isfile(self.path):
            raise StoreError(f"{self} is a file, where a folder is needed. Name another path.")
        try:
            inside = [entry.rstrip("/") for entry in self.fs.ls(self.path, detail=False)]
        except FileNotFoundError:
            return set()
        return {posixpath.basename(entry) for entry in inside if entry != self.path} - LITTER

    def refuse_inputs(self, inputs: Iterable[PathLike]) -> None:
        """Refuse this path as an output if it is an input, holds one, or lies inside an input folder."""
        for source in inputs:
            given = os.fspath(source)
            if "::" in given and "://" in given:  # a member of an archive, or a cached file: the last link holds it
                given = given.rpartition("::")[2]
            if self.local == ("://" in given.removeprefix("file://")):
                continue
            other = StorePath(given).path if self.local else self.fs._strip_protocol(given).rstrip("/")
            same = self.local and all(map(os.path.exists, (other, self.path))) and Path(other).samefile(self.path)
            if same or f"{other}/".startswith(f"{self.path}/") or self.path.startswith(f"{other}/"):
                name = without_secrets(given)
                raise StoreError(f"The output {self} would replace or change the input {name}. Name another path.")

    def require_writable(self) -> None:
        if commits.protocols(self.fs) & {"http", "https"}:
            raise StoreError(f"Cannot write {self}: a web address can only be read. Name a folder or a bucket.")
        if self.local:
            path = Path(self.path)
            if os.access(path, os.F_OK) and not (path.is_file() or path.is_dir()):
                raise StoreError(f"Cannot write {self}: it is a pipe or a device, which a file will not replace.")
            nearest = path if path.is_dir() else next(folder for folder in path.parents if folder.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise StoreError(f"Cannot write {self}: {nearest} is not a folder that you may write to.")

    def locked(self) -> AbstractContextManager[None]:
        """Make other writers of this folder wait. Only a disk has locks."""
        return commits.locked_folder(Path(self.path)) if self.local else nullcontext()

    def remove(self, path: str) -> None:
        commits.remove(self.fs, path)


@contextmanager
def failing_clearly(store_path: StorePath, action: str = "write") -> Iterator[None]:
    """Turn a failure of the store into a StoreError that names the path."""
    try:
        yield
    except commits.OvertakenError:
        raise StoreError(
            f"{store_path} was taken over by another writer during this write, so nothing of this one was kept. "
            "Run it again."
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot {action} {store_path}: {without_secrets(str(error.strerror or error))}.") from error


def not_ours(store_path: StorePath, foreign: set[str]) -> StoreError:
    return StoreError(
        f"{store_path} holds {min(foreign)!r}, which is not part of such an output. Name a new or empty folder."
    )


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """A hidden name next to `path`, from which a rename is atomic. Whatever still has that name at the end is removed.

    The caller holds the lock of `path`, so any earlier drafts were left by killed runs, and are removed too.
    """
    disk = LocalFileSystem()
    for left in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial*"):
        commits.remove(disk, left.as_posix())
    draft = path.with_name(commits.partial_name(path.name))
    try:
        yield draft
    finally:
        commits.remove(disk, draft.as_posix())


@contextmanager
def scratch_draft() -> Iterator[Path]:
    """A local folder in which to finish an output before it is uploaded."""
    with tempfile.TemporaryDirectory(dir=scratch_folder(), ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def check_file(store_path: StorePath, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a path where a single file cannot or may not be written."""
    store_path.refuse_inputs(inputs)
    store_path.require_writable()
    with failing_clearly(store_path):
        if store_path.fs.isdir(store_path.path):
            raise StoreError(f"{store_path} is a folder, which a file will not replace. Name another path.")


@contextmanager
def whole_file(store_path: StorePath) -> Iterator[IO[bytes]]:
    """Open a file for writing that replaces the old one only once it is complete."""
    if not store_path.local:
        with scratch_draft() as folder:
            draft = folder / posixpath.basename(store_path.path)
            with draft.open("wb") as file:
                yield file
            commits.upload(store_path.fs, draft, store_path.path)
        return
    path = Path(store_path.path)
    with commits.locked_beside(path), draft_beside(path) as draft:
        with draft.open("wb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(path.stat().st_mode | 0o600)  # a private file's next version is private from the start
            yield file
        try:
            commits.replace_on_disk(draft, path)
        except OSError as error:
            if error.errno == errno.EBUSY:
                raise StoreError(
                    f"Cannot replace {store_path}: the file is a mount point. Mount its folder."
                ) from error
            raise


@contextmanager
def whole_files(folder: StorePath) -> Iterator[Path]:
    """A local folder for files that belong together. None of them moves into `folder` until all are complete."""
    if not folder.local:
        with scratch_draft() as draft:
            yield draft
            for file in sorted(draft.iterdir()):
                commits.upload(folder.fs, file, f"{folder.path}/{file.name}")
        return
    path = Path(folder.path)
    path.mkdir(parents=True, exist_ok=True)
    with folder.locked(), draft_beside(path / "daskrec") as draft:
        draft.mkdir()
        yield draft
        files = sorted(draft.iterdir())
        for file in files:
            commits.flush_to_disk(file)
        for file in files:
            commits.replace_on_disk(file, path / file.name)

"""Write results without harming anything: whole or not at all, never over an input, never into a foreign folder."""

import glob
import json
import os
import posixpath
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from daskrec.errors import StoreError

PathLike = str | os.PathLike[str]
MARKER = "_daskrec.json"  # lists the parts that we wrote; Parquet readers skip names that start with an underscore
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Place:
    """A path on any fsspec file system."""

    def __init__(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        self.given = os.fspath(path)
        if not self.given:
            raise StoreError("The path is empty.")
        try:
            self.fs, self.path = url_to_fs(self.given, **(storage_options or {}))
        except (ImportError, ValueError) as error:
            raise StoreError(f"{self.given}: {error}") from error
        self.local = isinstance(self.fs, LocalFileSystem)
        self.path = Path(self.path).resolve().as_posix() if self.local else self.path.rstrip("/")
        self.fs.invalidate_cache()
        if not self.local:
            self._reach()

    def _reach(self) -> None:
        """Fail now if the store does not answer, or has no such bucket: writing would create one."""
        try:
            found = self.fs.exists(bucket := self.path.partition("/")[0])
        except Exception as error:  # each store has its own, such as for missing credentials
            raise StoreError(f"Cannot reach {self}: {error}") from error
        if bucket and not found:
            raise StoreError(f"Cannot reach {self}: there is no {bucket!r} there, or you may not see it.")

    def __str__(self) -> str:
        return self.given

    def entries(self) -> set[str]:
        """The names in this folder; none if it does not exist."""
        if self.fs.isfile(self.path):
            raise StoreError(f"{self} is a file, where a folder is needed. Name another path.")
        if not self.fs.exists(self.path):
            return set()
        inside = (entry.rstrip("/") for entry in self.fs.ls(self.path, detail=False))
        return {posixpath.basename(entry) for entry in inside if entry != self.path} - LITTER

    def refuse_inputs(self, inputs: Iterable[PathLike]) -> None:
        """An output may not be an input, hold one, or lie inside an input folder."""
        for given in inputs:
            if self.local == ("://" in os.fspath(given).removeprefix("file://")):
                continue
            other = Place(given).path if self.local else self.fs._strip_protocol(os.fspath(given)).rstrip("/")
            same = self.local and all(map(os.path.exists, (other, self.path))) and Path(other).samefile(self.path)
            if same or f"{other}/".startswith(f"{self.path}/") or self.path.startswith(f"{other}/"):
                raise StoreError(f"The output {self} would replace or change the input {given}. Name another path.")

    def require_writable(self) -> None:
        if self.local:
            path = Path(self.path)
            if os.access(path, os.F_OK) and not (path.is_file() or path.is_dir()):
                raise StoreError(f"Cannot write {self}: it is a pipe or a device, which a file will not replace.")
            nearest = next(folder for folder in path.parents if folder.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise StoreError(f"Cannot write {self}: {nearest} is not a folder that you may write to.")

    def beside(self) -> str:
        """A hidden name next to this one, from which a rename is atomic. Those that killed runs left go."""
        folder, name = posixpath.split(self.path)
        self.fs.makedirs(folder, exist_ok=True)
        for left in Path(folder).glob(f".{glob.escape(name)}.{'[0-9a-f]' * 8}.partial*"):
            self.remove(left.as_posix())
        return f"{folder}/.{name}.{uuid4().hex[:8]}.partial"

    def remove(self, path: str) -> None:
        with suppress(OSError):
            self.fs.rm(path, recursive=True)


@contextmanager
def failing_clearly(place: Place, action: str = "write") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot {action} {place}: {error.strerror or error}.") from error


@contextmanager
def whole_file(place: Place, path: str | None = None) -> Iterator[IO[bytes]]:
    """A file that takes the place of the old one only once it is complete."""
    path = path or place.path
    if not place.local:
        with place.fs.open(path, "wb", autocommit=False) as file:
            try:
                yield file
            except BaseException:
                file.close()
                file.discard()
                raise
        file.commit()
        return
    partial = Path(Place(path).beside())
    try:
        with partial.open("wb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            yield file
            flush_to_disk(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush_to_disk(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def check_file(place: Place, inputs: Iterable[PathLike] = ()) -> None:
    place.refuse_inputs(inputs)
    place.require_writable()
    with failing_clearly(place):
        if place.fs.isdir(place.path):
            raise StoreError(f"{place} is a folder, which a file will not replace. Name another path.")


def check_parts(place: Place, inputs: Iterable[PathLike] = ()) -> set[str]:
    """Refuse a folder that holds anything but parts that we wrote, and return those."""
    place.refuse_inputs(inputs)
    place.require_writable()
    with failing_clearly(place):
        found, ours = place.entries(), set()
        if MARKER in found:
            with suppress(ValueError, KeyError, TypeError):
                ours = {MARKER, *json.loads(place.fs.cat_file(f"{place.path}/{MARKER}"))["parts"]}
    if found - ours:
        raise not_ours(place, found - ours)
    return found


def not_ours(place: Place, foreign: set[str]) -> StoreError:
    return StoreError(
        f"{place} holds {min(foreign)!r}, which is not part of such an output. Name a new or empty folder."
    )


@contextmanager
def whole_parts(place: Place, names: list[str]) -> Iterator[Callable[[str, Any], None]]:
    """A folder of parts that replaces an earlier one, with none of the old parts left. Yields `write(name, bytes)`.

    On a local disk the folders are swapped. Object stores cannot rename, so there the old parts go last.
    """
    old = check_parts(place)
    folder = place.beside() if place.local else place.path

    def write(name: str, data: Any) -> None:
        with place.fs.open(f"{folder}/{name}", "wb") as file:
            file.write(data)

    def mark(parts: Iterable[str]) -> None:
        write(MARKER, json.dumps({"parts": sorted(parts)}).encode())

    try:
        place.fs.makedirs(folder, exist_ok=True)
        mark({*names, *old})
        yield write
    except BaseException:
        for path in [folder] if place.local else [f"{folder}/{name}" for name in names]:
            place.remove(path)
        raise
    if not place.local:
        for name in old - {MARKER, *names}:
            place.fs.rm_file(f"{folder}/{name}")
    mark(names)
    if place.local:
        aside = f"{folder}.old"
        with suppress(FileNotFoundError):
            shutil.copymode(place.path, folder)
            Path(place.path).rename(aside)
        Path(folder).rename(place.path)
        place.remove(aside)

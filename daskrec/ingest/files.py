"""List the files that a path, a folder, a glob, a list or a URL stands for."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from glob import has_magic
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from daskrec.errors import DaskrecError, LogError
from daskrec.ingest.table_formats import TableCheck
from daskrec.storage.urls import without_secrets

# What tools and people leave beside the data. A name such as _site=shop is a partition.
_HIDDEN = re.compile(r"(^|/)(\.|~\$|_[^/=]*(/|$))")
_NOT_DATA = re.compile(
    r"\.(crc|md|pdf|md5|sha\d+|metadata)$|_\$folder\$$|:zone\.identifier$"
    r"|(^|/)((readme|licen[cs]e)(\.txt|\.rst|\.html)?|thumbs\.db|desktop\.ini|manifest(\.json)?)$",
    re.IGNORECASE,
)
Listing = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class File:
    """A file as it was when listed.

    path: what `fs` opens, which may hold a password or a signature.
    name: its absolute path, or its URL without any secret. Only this is ever shown or saved.
    """

    fs: AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)
    name: str
    size: int
    version: tuple[tuple[str, Any], ...]

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def hive(self) -> dict[str, str | None]:
        """The columns that folders named key=value stand for."""
        folders = without_secrets(self.path).split("/")[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
        return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The file's bytes."""
        with (
            self.naming_errors(),
            pa.OSFile(self.path) if self.local else self.fs.open(self.path, "rb", cache_type="none") as handle,
        ):
            yield handle

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Whatever goes wrong while the file is read becomes a LogError that names it."""
        try:
            yield
        except (DaskrecError, MemoryError):
            raise
        except Exception as error:
            # The traceback of a store's own error would show the whole URL.
            raise self._unreadable(error) from (error if self.local else None)

    def _unreadable(self, error: Exception) -> LogError:
        cause = without_secrets(str(error))
        if isinstance(error, PermissionError):
            return LogError(f"{self.name}: permission to read it was denied ({cause}).")
        if "range requests" in cause or "Cannot seek streaming" in cause:
            return LogError(
                f"{self.name}: the server does not answer range requests, so the file cannot be read in parts. "
                "Download it, or put simplecache:: before the URL."
            )
        self.require_unchanged()
        return LogError(
            f"{self.name}: cannot be read, and may be truncated or corrupt ({cause}). "
            "Write it again, or move it away from the other files."
        )

    def require_unchanged(self) -> None:
        """Fail if the file has changed since it was listed. A log is read in pieces, which must be of one version."""
        self.fs.invalidate_cache(self.path)
        try:
            info = self.fs.info(self.path)
        except FileNotFoundError:
            raise LogError(
                f"{self.name}: the file is gone, or this worker cannot see it. On a cluster of several machines, "
                "keep the data on a shared disk or give a URL such as s3://bucket/folder."
            ) from None
        now = dict(_version(info))  # a listing may tell more or less than this does
        # Some stores put quotes around an ETag in one answer and not in another.
        changed = any(str(now.get(key, value)).strip('"') != str(value).strip('"') for key, value in self.version)
        if changed or info["size"] != self.size:
            raise LogError(f"{self.name}: the file has changed since it was listed. Let it be finished, then rerun.")


def list_files(source: Any, storage_options: dict[str, Any] | None = None) -> list[File]:
    """The files of `source`, each once: a list in its own order, a folder or glob in the natural order of names."""
    single = isinstance(source, str | os.PathLike) or not isinstance(source, Iterable)
    files: dict[tuple[AbstractFileSystem | None, str], File] = {}
    checks: dict[AbstractFileSystem, TableCheck] = {}
    for entry in [source] if single else source:
        if not isinstance(entry, str | os.PathLike):
            raise LogError(
                f"Cannot read from an object of type {type(entry).__name__}. "
                "Give a path, glob or URL, a list of them, a DataFrame, or anything with Arrow's stream interface."
            )
        url = os.fspath(entry)
        if not url:
            raise LogError("The path is empty. Name a file or a folder.")
        for file in _files_at(url, storage_options or {}, checks):
            files.setdefault((None, os.path.realpath(file.path)) if file.local else (file.fs, file.path), file)
    if not files:
        raise LogError("The list of files is empty.")
    for fs, check in checks.items():
        # A link may lead into a table, or out of one, so both ends are looked at.
        ends = ((real, file.path) for (_, real), file in files.items() if file.fs == fs)
        check.refuse_tables_above({path for both in ends for path in both})
    return list(files.values())


def _files_at(url: str, storage_options: dict[str, Any], checks: dict[AbstractFileSystem, TableCheck]) -> list[File]:
    shown = without_secrets(url)
    try:
        fs, root = url_to_fs(url, **storage_options)
        found = _expand(fs, root, shown, checks.setdefault(fs, TableCheck(fs)))
    except DaskrecError:
        raise
    except ImportError as error:
        raise LogError(f"{shown}: {error}. For s3:// URLs, run: pip install 'daskrec[s3]'") from error
    except Exception as error:  # each storage library has its own
        message = f"{shown}: cannot be listed ({without_secrets(str(error))}). Check the path and the right to read it."
        raise LogError(message) from (error if shown == url else None)
    if not found:
        raise LogError(f"{shown}: the folder is empty, or holds no data files.")
    if any(info["size"] is None for info in found.values()):
        raise LogError(f"{shown}: the server does not tell its size, so it cannot be read in parts. Download it.")
    return [
        File(fs, path, _name(fs, path, shown), found[path]["size"], _version(found[path]))
        for path in sorted(found, key=_natural)
    ]


def _name(fs: AbstractFileSystem, path: str, url: str) -> str:
    """A member of an archive is named with the archive that `url` goes on to, as in zip://a.csv::s3://shop/b.zip."""
    if isinstance(fs, LocalFileSystem):
        return path
    name = without_secrets(fs.unstrip_protocol(path))
    member, _, archive = url.partition("::")
    return f"{name}::{archive}" if archive and "://" in member else name


def _expand(fs: AbstractFileSystem, root: str, shown: str, check: TableCheck) -> Listing:
    fs.invalidate_cache()
    if fs.isfile(root):
        return {root: fs.info(root)}
    if fs.isdir(root):
        return _walk(fs, root, check)
    if not has_magic(without_secrets(root)):
        raise LogError(f"{shown}: no such file or folder.")
    found: Listing = {}
    fixed = re.split(r"[*?\[]", root)[0].rpartition("/")[0]
    for path, info in fs.glob(root, detail=True).items():
        if _HIDDEN.search(path[len(fixed) :]):
            continue
        if fs.isdir(path):
            found |= _walk(fs, path, check)
        elif not _NOT_DATA.search(path):
            found[path] = fs.info(path) if info.get("islink") else info
    if not found:
        raise LogError(f"{shown}: no file matches this pattern.")
    return found


def _walk(fs: AbstractFileSystem, folder: str, check: TableCheck, above: tuple[str, ...] = ()) -> Listing:
    """The data files below a folder. Links are followed, except back to where they came from."""
    if not isinstance(fs, LocalFileSystem):
        listing = fs.find(folder, detail=True)
        check.see_listing(folder, listing)
        return {
            path: info
            for path, info in listing.items()
            if info["type"] == "file" and not _HIDDEN.search(path[len(folder) :]) and not _NOT_DATA.search(path)
        }
    real = os.path.realpath(folder)
    files: Listing = {}
    for path in [] if real in above else fs.ls(folder, detail=False):
        if _HIDDEN.search(path[len(folder) :]) or (_NOT_DATA.search(path) and not fs.isdir(path)):
            continue
        info = fs.info(path)
        files |= _walk(fs, path, check, (*above, real)) if info["type"] == "directory" else {path: info}
    return files


def _version(info: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """The best sign of a change that this kind of storage gives."""
    for key in ("ETag", "etag", "mtime", "LastModified", "last_modified", "updated", "created"):
        if (value := info.get(key)) is not None:
            return ((key, value.timestamp() if isinstance(value, datetime) else value),)
    return ()


def _natural(path: str) -> list[Any]:
    """A sort key by which part.2 comes before part.10, which matters where the last rating in file order wins."""
    return [(int(word), word) if i % 2 else word for i, word in enumerate(re.split(r"([0-9]+)", path))]

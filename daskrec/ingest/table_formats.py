"""Find the files of Delta, Iceberg and Hudi tables, where only the table's own log tells which rows are live."""

import os
import posixpath
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from daskrec.errors import LogError
from daskrec.storage.urls import without_secrets

# The folder that each format keeps in a table's root, and how to name the format and read its live rows.
_FORMATS = {
    "_delta_log": ("a Delta", "deltalake"),
    ".hoodie": ("a Hudi", "hudi"),
    "metadata": ("an Iceberg", "pyiceberg"),
}
_WHOLE_TABLE = "Give this folder alone as the source or, if it is not on a disk, {}. Choose rows with where=."
_ADVICE = {
    "deltalake": _WHOLE_TABLE.format("a deltalake.DeltaTable"),
    "pyiceberg": _WHOLE_TABLE.format("its pyiceberg table"),
    "hudi": "Export its live rows as Parquet to a folder outside it, or pass them from the hudi package.",
}
_BOOKKEEPING = re.compile(r"/(_delta_log|\.hoodie)/[^/]|/(metadata)/[^/]*\.metadata\.json(?:\.gz)?$")
# These formats keep their rows in Parquet, ORC or Avro. Other files are no part of a table, wherever they lie.
_NEVER_IN_TABLES = re.compile(r"\.(csv|tsv|txt|dat|xls[xmb]?|ods|zip)(\.(gz|bz2|xz|zst|lz4))?$", re.IGNORECASE)
_REQUESTS_AT_ONCE = 16


class InsideTable(LogError):
    """Files that belong to a table. root: its folder, as fsspec's path. library: the package that reads it."""

    root: str
    library: str


@dataclass
class TableCheck:
    """Looks for the root of a table above the files of one store, with as few requests as it can.

    cleared: the folders that are known not to be the root of a table.
    """

    fs: AbstractFileSystem
    cleared: set[str] = field(default_factory=set)

    def see_listing(self, folder: str, paths: Iterable[str]) -> None:
        """A complete listing of `folder` settles it, and all folders within it, without further requests."""
        paths = list(paths)
        self._refuse_bookkeeping(paths)
        self.cleared.update(above for above in _folders_above(paths) if len(above) >= len(folder))

    def refuse_tables_above(self, paths: Iterable[str]) -> None:
        # A signed URL opens one file and tells nothing about the folders above it.
        suspects = [path for path in paths if not _NEVER_IN_TABLES.search(path) and not re.search(r"://.*\?", path)]
        folders = sorted(_folders_above(suspects) - self.cleared)
        if isinstance(self.fs, LocalFileSystem):
            places = [f"{folder}/{name}" for folder in folders for name in _FORMATS]
            listings = [self._list(place) for place in places if os.access(place, os.F_OK)]
        else:
            # Partitions that differ only in their values are laid out alike, so one stands for the others.
            layouts = {re.sub(r"=[^/]*|(?<=/)[\d-]+(?=/|$)", "=", folder): folder for folder in folders}
            places = [f"{folder}/{name}" for folder in layouts.values() for name in _FORMATS]
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                listings = list(pool.map(self._list, places))
        self._refuse_bookkeeping(path for listing in listings for path in listing)

    def _list(self, folder: str) -> list[str]:
        try:
            return self.fs.ls(folder, detail=False)
        except Exception:  # each store has its own errors for a folder that is absent or not ours to see
            return []

    def _refuse_bookkeeping(self, paths: Iterable[str]) -> None:
        for path in paths:
            if found := _BOOKKEEPING.search(f"/{path}"):
                root = path[: max(found.start() - 1, 0)]
                shown = root if isinstance(self.fs, LocalFileSystem) else self.fs.unstrip_protocol(root)
                name, library = _FORMATS[found[1] or found[2]]
                error = InsideTable(
                    f"{without_secrets(shown)}: this is {name} table, whose files include deleted and superseded "
                    f"rows. {_ADVICE[library]}"
                )
                error.root = root
                error.library = library
                raise error


def _folders_above(paths: Iterable[str]) -> set[str]:
    """Every folder that holds one of these files at any depth, up to a bucket, a server or the top of a disk."""
    folders: set[str] = set()
    for path in paths:
        folder = posixpath.dirname(path)
        while folder.strip("/") and not folder.endswith(":") and folder not in folders:
            folders.add(folder)
            folder = posixpath.dirname(folder)
    return folders

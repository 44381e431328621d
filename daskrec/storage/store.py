"""Folders that hold a model, a matrix or a checkpoint. docs/formats.md describes them.

Arrays go into a new subfolder, and the manifest that names it is replaced last. So a folder is whole at every moment,
also on an object store, which cannot rename. `commits` keeps two writers apart.
"""

import json
import mmap
import os
import re
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, TypeVar
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskrec._version import __version__
from daskrec.errors import StoreError
from daskrec.kernels.jit import Array
from daskrec.storage import commits
from daskrec.storage.blocks import BlockRef
from daskrec.storage.locations import Location
from daskrec.storage.memory import budget
from daskrec.storage.outputs import PathLike, Place, draft_beside, failing_clearly, not_ours, scratch_draft
from daskrec.storage.row_blocks import RowBlocks

FORMAT = 1
MANIFEST = "daskrec.json"
_OURS = re.compile(r"data-[0-9a-f]{12}|\.daskrec\.json\.[0-9a-f]{8}\.partial")
_CHUNK = 1 << 22
_MOST_READS = 50  # of a folder that is saved over each time

T = TypeVar("T")


@dataclass
class Lineage:
    """The saved folders that a model stems from, so that saving it loses nobody else's rows.

    versions: for each folder's address, the name of its data when the model was loaded from it or saved to it.
    extended: the model was given more rows or features, so it is meant to follow those versions and no others.
    """

    versions: dict[str, str] = field(default_factory=dict)
    extended: bool = False

    def require_current(self, place: Place, manifest: bytes | None) -> None:
        expected = self.versions.get(place.address)
        found = _facts(manifest).get("data")
        if self.extended and expected and found and found != expected:
            raise StoreError(
                f"{place} has been replaced since this model was loaded from it or saved to it, and saving would lose "
                "that change. Nothing was saved. Repeat the update on the model that is there now, or name another "
                "folder."
            )


def _facts(manifest: bytes | None) -> dict[str, Any]:
    """What a manifest says, unchecked. One that is missing or unreadable says nothing."""
    try:
        facts = json.loads(manifest or b"{}")
    except ValueError:
        return {}
    return facts if isinstance(facts, dict) else {}


def _checksum(data: Array) -> int:
    """The sum of an array's 32-bit words, or of its bytes for smaller types, modulo 2³²."""
    words = data.reshape(-1).view(np.uint32 if data.itemsize % 4 == 0 else np.uint8)
    return int(words.sum(dtype=np.uint32))


def _digest(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


class Writer:
    """Adds files to a folder that is being saved, and facts to its manifest."""

    def __init__(self, place: Place, folder: str, files: ExitStack) -> None:
        self.place, self.folder, self._open_files = place, folder, files
        self.facts: dict[str, Any] = {}
        self.files: dict[str, dict[str, int]] = {}

    def _create(self, name: str) -> IO[bytes]:
        return self._open_files.enter_context(self.place.fs.open(f"{self.folder}/{name}", "wb"))

    def finish(self) -> None:
        """Close the files, and wait for the disk, which takes them all in little more time than one."""
        self._open_files.close()
        if self.place.local:
            folder = Path(self.folder)
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(commits.flush_to_disk, [*folder.iterdir(), folder, folder.parent]))

    def appender(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Callable[[Array], None]:
        """Start a .npy file, whose rows are then appended block by block."""
        file, dtype = self._create(f"{name}.npy"), np.dtype(dtype)
        header = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
        np.lib.format.write_array_header_1_0(file, header)
        size = file.tell() + dtype.itemsize * int(np.prod(shape))
        record = self.files[f"{name}.npy"] = {"bytes": size, "checksum": 0, "header": zlib.crc32(repr(header).encode())}

        def append(block: Array) -> None:
            block = np.ascontiguousarray(block, dtype)
            file.write(block.reshape(-1).view(np.uint8).data)
            record["checksum"] = (record["checksum"] + _checksum(block)) % 2**32

        return append

    def array(self, name: str, array: Array) -> None:
        self.appender(name, array.dtype, array.shape)(array)

    def row_blocks(self, name: str, table: "RowBlocks[Array]") -> None:
        append = None
        for block in table:
            append = append or self.appender(name, block.dtype, (len(table), *block.shape[1:]))
            append(block)

    def table(self, name: str, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=False)
        data = sink.getvalue()
        self._create(f"{name}.parquet").write(memoryview(data))
        self.files[f"{name}.parquet"] = {"bytes": len(data), "checksum": zlib.crc32(data)}


def check_destination(place: Place, kind: str, inputs: Iterable[PathLike] = ()) -> set[str]:
    """Refuse anything but a new or empty folder, or an earlier one of this kind. Returns the data to be replaced."""
    place.refuse_inputs(inputs)
    place.require_writable()
    with failing_clearly(place):
        entries = place.entries()
        manifest = commits.read_if_present(place.fs, f"{place.path}/{MANIFEST}") if MANIFEST in entries else None
    ours = {name for name in entries if _OURS.fullmatch(name)}
    if MANIFEST not in entries and entries - ours:
        raise not_ours(place, entries - ours)
    if MANIFEST in entries:
        found = _facts(manifest).get("kind", kind if ours else "file named daskrec.json")  # ours may be damaged
        if found != kind:
            raise StoreError(f"{place} holds a {found}, which a {kind} will not replace. Name another folder.")
    return ours


@contextmanager
def reserved(place: Place, kind: str, inputs: Iterable[PathLike] = ()) -> Iterator[None]:
    """Check a destination and, on a disk, keep other writers waiting. An update holds this from `load` to `save`."""
    check_destination(place, kind, inputs)
    with ExitStack() as stack:
        with failing_clearly(place):
            stack.enter_context(place.locked())
        yield


@contextmanager
def saving(
    place: Place, kind: str, inputs: Iterable[PathLike] = (), lineage: Lineage | None = None
) -> Iterator[Writer]:
    """Write a folder's new data, commit its manifest, and remove the old data."""
    lineage = lineage or Lineage()
    data = f"data-{uuid4().hex[:12]}"
    with reserved(place, kind, inputs), failing_clearly(place), _root(place) as root:
        # The manifest is read before the listing, so whoever writes data that is listed will fail to commit after us.
        manifest = commits.Manifest(place.fs, f"{root}/{MANIFEST}")
        lineage.require_current(place, manifest.text)
        old = check_destination(place, kind)
        abandoned: set[str] = set()
        if not manifest.excludes_others:
            # Unnamed data may be that of a writer who commits at this very moment, so it is left for the next save.
            before = _facts(manifest.text)
            abandoned = old - {before.get("data"), *before.get("abandoned", ())}
        try:
            commits.make_folder(place.fs, f"{root}/{data}")
            with ExitStack() as files:
                writer = Writer(place, f"{root}/{data}", files)
                yield writer
                writer.finish()
            content = {"format": FORMAT, "kind": kind, "daskrec": __version__, "data": data, "files": writer.files}
            if abandoned:
                content["abandoned"] = sorted(abandoned)
            content = json.loads(json.dumps(content | writer.facts, default=lambda number: number.item()))
            manifest.commit(json.dumps(content | {"checksum": _digest(content)}, indent=1).encode())
        except BaseException:
            if _facts(commits.read_if_present(place.fs, manifest.path)).get("data") != data:
                place.remove(f"{root}/{data}")
            raise
        for name in old - abandoned:
            place.remove(f"{place.path}/{name}")
    lineage.versions[place.address] = data


@contextmanager
def _root(place: Place) -> Iterator[str]:
    """The folder to write into. A new one on a disk gets its name only once it is complete."""
    path = Path(place.path)
    if not place.local or path.exists():
        yield place.path
        return
    with draft_beside(path) as draft:
        yield draft.as_posix()
        draft.rename(path)
        commits.flush_to_disk(path.parent)


class ArrayFile:
    """An open .npy file whose rows are mapped on demand. It stays readable when its folder is saved over."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, file.close)
        np.lib.format.read_magic(file)
        self.shape, fortran, self.dtype = np.lib.format.read_array_header_1_0(file)
        self.header = {"descr": self.dtype.str, "fortran_order": fortran, "shape": self.shape}
        self.offset, self.row_bytes = file.tell(), self.dtype.itemsize * int(np.prod(self.shape[1:]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(len(self))
        shape = stop - start, *self.shape[1:]
        if not np.prod(shape):
            return np.empty(shape, self.dtype)
        first = self.offset + start * self.row_bytes
        skip = first % mmap.ALLOCATIONGRANULARITY
        size = skip + shape[0] * self.row_bytes
        mapped = mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_COPY, offset=first - skip)
        return np.ndarray(shape, self.dtype, mapped, skip)

    def checksum(self) -> int:
        chunk, total = np.empty(_CHUNK // self.dtype.itemsize, self.dtype), 0
        while size := self.file.readinto(chunk.view(np.uint8)):  # type: ignore[attr-defined]
            total += _checksum(chunk[: size // self.dtype.itemsize])
        return total % 2**32


class _Reopened(Location):
    """Rows of open files, which are mapped afresh each time that they are read."""

    nbytes = 1

    def __init__(self, cut: Callable[[], Any]) -> None:
        self.cut = cut

    def open(self) -> Any:
        return self.cut()


class Reader:
    """A saved folder. Each file is checked against the manifest when it is opened."""

    def __init__(self, place: Place, *kinds: str) -> None:
        self.place = place
        self._kinds = kinds
        self._adopt(self._current_manifest())

    def _current_manifest(self) -> bytes:
        place = self.place
        with failing_clearly(place, "read"):
            text = commits.read_if_present(place.fs, f"{place.path}/{MANIFEST}")
            if text is None:
                cause = f"it has no {MANIFEST}" if place.fs.exists(place.path) else "there is no such folder"
                raise StoreError(f"{place} is not a saved {self._kinds[0]}: {cause}.")
        return text

    def _adopt(self, text: bytes) -> None:
        place, kinds = self.place, self._kinds
        self._manifest = text
        try:
            self.facts = json.loads(text)
            if self.facts["format"] > FORMAT:
                raise StoreError(
                    f"{place} was saved in format {self.facts['format']}, and this daskrec ({__version__}) reads "
                    f"formats up to {FORMAT}. Upgrade daskrec to open it."
                )
            if self.facts.pop("checksum") != _digest(self.facts):
                raise ValueError
        except (ValueError, KeyError, TypeError):
            raise self._damaged(MANIFEST, "has been changed or cut short") from None
        if self.facts["kind"] not in kinds:
            raise StoreError(f"{place} holds a {self.facts['kind']}, not a {kinds[0]}.")
        self.small = sum(file["bytes"] for file in self.facts["files"].values()) <= budget().resident_bytes

    def whole(self, read: "Callable[[Reader], T]") -> T:
        """`read(self)` of one version of the folder. If a save removes the files meanwhile, the new ones are read."""
        for _ in range(_MOST_READS):
            try:
                return read(self)
            except StoreError:
                text = self._current_manifest()
                if text == self._manifest:
                    raise
                self._adopt(text)
        raise StoreError(f"{self.place} is saved over faster than it can be read. Try again, or save less often.")

    def _damaged(self, name: str, how: str = "has been changed") -> StoreError:
        return StoreError(f"{self.place} is damaged: {name} {how}. Restore it from a copy, or make it again.")

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self.facts["files"]

    def _open(self, name: str) -> IO[bytes]:
        path = f"{self.place.path}/{self.facts['data']}/{name}"
        with failing_clearly(self.place, "read"):
            try:
                file = Path(path).open("rb") if self.place.local else self._download(path)  # noqa: SIM115
            except FileNotFoundError:
                raise self._damaged(name, "is missing") from None
        if os.fstat(file.fileno()).st_size != self.facts["files"][name]["bytes"]:
            file.close()
            raise self._damaged(name, "is not the size it was saved with")
        return file

    def _download(self, path: str) -> IO[bytes]:
        """A local copy, which lasts for as long as it is open."""
        with scratch_draft() as folder:
            self.place.fs.get_file(path, str(folder / "copy"))
            return (folder / "copy").open("rb")

    def rows(self, name: str) -> ArrayFile | Array:
        """An array to slice by rows. That of a large folder is mapped only for as long as a slice lives."""
        name += ".npy"
        record = self.facts["files"][name]
        try:
            file = ArrayFile(self._open(name))
        except Exception as error:  # NumPy's header parser fails in many ways
            raise (error if isinstance(error, StoreError) else self._damaged(name)) from None
        if zlib.crc32(repr(file.header).encode()) != record["header"] or file.checksum() != record["checksum"]:
            raise self._damaged(name)
        return file[:] if self.small else file

    def array(self, name: str) -> Array:
        return self.rows(name)[:]

    def blocks(self, bounds: Array, cut: Callable[[int, int], Any]) -> "RowBlocks[Any]":
        """Blocks that `cut(start, stop)` takes from the arrays of `rows`."""
        cuts = [partial(cut, int(start), int(stop)) for start, stop in pairwise(bounds)]
        return RowBlocks(bounds, [BlockRef.of(cut()) if self.small else BlockRef(_Reopened(cut)) for cut in cuts])

    def row_blocks(self, name: str) -> "RowBlocks[Array]":
        rows = self.rows(name)
        size = len(rows) if self.small else max(budget().task_bytes // 4 // max(rows[:1].nbytes, 1), 1)
        return self.blocks(np.append(np.arange(0, len(rows), size), len(rows)), lambda start, stop: rows[start:stop])

    def table(self, name: str) -> pa.Table:
        name += ".parquet"
        with self._open(name) as file:
            data = file.read()
        if zlib.crc32(data) != self.facts["files"][name]["checksum"]:
            raise self._damaged(name)
        return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)

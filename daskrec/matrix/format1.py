"""Read folders of format 1, which has one .npy file for each array and a Parquet file for each side's ids."""

import mmap
import os
import weakref
import zlib
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskrec.errors import StoreError
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.ids.types import flat
from daskrec.ids.vocabulary import Vocabulary
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.row_counts import RowCounts
from daskrec.matrix.blocked_matrix import BlockedMatrix
from daskrec.matrix.facts import Facts
from daskrec.matrix.transposing import even_divisions
from daskrec.storage import pinning
from daskrec.storage.blocks import BlockRef
from daskrec.storage.memory import budget
from daskrec.storage.outputs import failing_clearly, scratch_draft
from daskrec.storage.row_blocks import RowBlocks
from daskrec.storage.saved_blocks import Remapped, damaged
from daskrec.storage.store import Reader

_CHUNK = 1 << 22


def _checksum(data: Array) -> int:
    """The sum of an array's 32-bit words, or of its bytes for smaller types, modulo 2³²."""
    words = data.reshape(-1).view(np.uint32 if data.itemsize % 4 == 0 else np.uint8)
    return int(words.sum(dtype=np.uint32))


class ArrayFile:
    """An open .npy file whose rows are mapped on demand. It stays readable when its folder is saved over."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, file.close)
        np.lib.format.read_magic(file)
        self.shape, fortran, self.dtype = np.lib.format.read_array_header_1_0(file)
        self.header = {"descr": self.dtype.str, "fortran_order": fortran, "shape": self.shape}
        self.offset = file.tell()
        self.row_bytes = self.dtype.itemsize * int(np.prod(self.shape[1:]))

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
        chunk = np.empty(_CHUNK // self.dtype.itemsize, self.dtype)
        total = 0
        while size := self.file.readinto(chunk.view(np.uint8)):  # type: ignore[attr-defined]
            total += _checksum(chunk[: size // self.dtype.itemsize])
        return total % 2**32


class Format1Contents:
    """Each file is checked against the manifest when it is opened."""

    def __init__(self, reader: Reader) -> None:
        self.store_path = reader.store_path
        self.facts = reader.facts
        self.small = reader.small

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self.facts["files"]

    def _open(self, name: str) -> IO[bytes]:
        path = f"{self.store_path.path}/{self.facts['data']}/{name}"
        in_place = self.store_path.local and pinning.OPEN_FILES_CAN_BE_DELETED
        with failing_clearly(self.store_path, "read"):
            try:
                file = Path(path).open("rb") if in_place else self._download(path)  # noqa: SIM115
            except FileNotFoundError:
                raise damaged(self.store_path, name, "is missing") from None
        if os.fstat(file.fileno()).st_size != self.facts["files"][name]["bytes"]:
            file.close()
            raise damaged(self.store_path, name, "is not the size it was saved with")
        return file

    def _download(self, path: str) -> IO[bytes]:
        """A local copy, which lasts for as long as it is open."""
        with scratch_draft() as folder:
            self.store_path.fs.get_file(path, str(folder / "copy"))
            return (folder / "copy").open("rb")

    def rows(self, name: str) -> ArrayFile | Array:
        """An array to slice by rows. That of a large folder is mapped only for as long as a slice lives."""
        name += ".npy"
        record = self.facts["files"][name]
        try:
            file = ArrayFile(self._open(name))
        except Exception as error:  # NumPy's header parser fails in many ways
            raise (error if isinstance(error, StoreError) else damaged(self.store_path, name)) from None
        if zlib.crc32(repr(file.header).encode()) != record["header"] or file.checksum() != record["checksum"]:
            raise damaged(self.store_path, name)
        return file[:] if self.small else file

    def array(self, name: str) -> Array:
        return self.rows(name)[:]

    def blocks(self, bounds: Array, cut: Callable[[int, int], Any]) -> "RowBlocks[Any]":
        """Blocks that `cut(start, stop)` takes from the arrays of `rows`."""
        cuts = [partial(cut, int(start), int(stop)) for start, stop in pairwise(bounds)]
        return RowBlocks(bounds, [BlockRef.of(cut()) if self.small else BlockRef(Remapped(cut)) for cut in cuts])

    def row_blocks(self, name: str, codec: object = None) -> "RowBlocks[Array]":
        """Every table of this format is dense, so none needs a codec."""
        rows = self.rows(name)
        size = len(rows) if self.small else max(budget().task_bytes // 4 // max(rows[:1].nbytes, 1), 1)
        return self.blocks(np.append(np.arange(0, len(rows), size), len(rows)), lambda start, stop: rows[start:stop])

    def table(self, name: str) -> pa.Table:
        name += ".parquet"
        with self._open(name) as file:
            data = file.read()
        if zlib.crc32(data) != self.facts["files"][name]["checksum"]:
            raise damaged(self.store_path, name)
        return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


def read_matrix(contents: Format1Contents) -> BlockedMatrix:
    tables = [contents.table(side) for side in ("users", "items")]
    users, items = (flat(table["id"]) for table in tables)
    user_counts, item_counts = (table["pairs"].to_numpy() for table in tables)
    files = {
        name: [contents.rows(f"{name}-{part}") for part in Csr._fields]
        for name in ("pairs", "returned", "rows")
        if f"{name}-indptr" in contents
    }
    times: Any = contents.rows("rows-times") if "rows" in files else None

    def cut(start: int, stop: int) -> MatrixBlock:
        blocks = {}
        entries = {}
        for name, (indptr, indices, values) in files.items():
            ends = indptr[start : stop + 1]
            entries[name] = slice(int(ends[0]), int(ends[-1]))
            blocks[name] = Csr(ends - ends[0], indices[entries[name]], values[entries[name]])
        events = Events(blocks["rows"], times[entries["rows"]]) if "rows" in blocks else None
        return MatrixBlock(blocks["pairs"], blocks.get("returned"), events)

    sizes = np.diff(files["rows"][0][:]) if "rows" in files else user_counts
    by_user = contents.blocks(even_divisions(sizes), cut)
    user_ids = BlockedVocabulary.of(users, by_user.divisions)
    facts = Facts(**contents.facts["matrix"])
    return BlockedMatrix(user_ids, Vocabulary(items), by_user, RowCounts.of(user_counts), item_counts, facts)

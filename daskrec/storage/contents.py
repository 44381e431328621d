"""The arrays and tables of a saved folder, checked against its manifest."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from daskrec.kernels.jit import Array
from daskrec.storage import commits
from daskrec.storage.block_files import ARRAY, Codec, FileRecord, aligned_copy, has_its_checksums, read_section
from daskrec.storage.blocks import BlockRef
from daskrec.storage.locations import InMemory, Location
from daskrec.storage.memory import machine_cores
from daskrec.storage.outputs import failing_clearly
from daskrec.storage.pinning import PinnedFile
from daskrec.storage.row_blocks import RowBlocks
from daskrec.storage.saved_blocks import Remapped, SavedBlock, damaged, section_url
from daskrec.storage.store import Reader

REMOTE_THREADS = 8  # downloads at a time


class Contents:
    """An opened folder. Every file is read and checked, and stays readable whatever becomes of the folder.

    leave_on_store: only the files' sizes are checked now. Each block is read and checked by whoever needs it.
    """

    def __init__(self, reader: Reader, leave_on_store: bool = False) -> None:
        self._store_path = reader.store_path
        self._data: str = reader.facts["data"]
        self._files: dict[str, FileRecord] = reader.facts["files"]
        self._tables = reader.facts["blocks"]
        self._small = reader.small
        self._copies: dict[str, PinnedFile | memoryview] = {}
        with failing_clearly(self._store_path, "read"):
            if leave_on_store:
                self._check_sizes()
                return
            with ThreadPoolExecutor(machine_cores() if self._store_path.local else REMOTE_THREADS) as threads:
                self._copies = dict(zip(self._files, threads.map(self._checked_copy, self._files), strict=True))

    def _check_sizes(self) -> None:
        sizes = commits.file_sizes(self._store_path.fs, f"{self._store_path.path}/{self._data}")
        for name in self._files:
            self._require_size(name, sizes.get(name))

    def _require_size(self, name: str, size: int | None) -> None:
        if size != self._files[name]["bytes"]:
            raise damaged(self._store_path, name, "is missing" if size is None else "is not the size it was saved with")

    def _checked_copy(self, name: str) -> PinnedFile | memoryview:
        """Check a file and keep it readable. Those of a small folder stay mapped, so that a query opens nothing."""
        try:
            pinned = PinnedFile(self._store_path.fs, f"{self._store_path.path}/{self._data}/{name}")
        except FileNotFoundError:
            raise damaged(self._store_path, name, "is missing") from None
        with pinned.opened() as file:
            self._require_size(name, os.fstat(file.fileno()).st_size)
            if not has_its_checksums(file, self._files[name]):
                raise damaged(self._store_path, name)
        if not self._small:
            return pinned
        if pinned.is_held_open:
            return pinned.lasting_map()
        return aligned_copy(pinned.mapped()).data

    def row_blocks(self, name: str, codec: Codec = ARRAY) -> RowBlocks[Any]:
        table = self._tables[name]
        blocks: list[BlockRef[Any]] = [BlockRef(self._block(file, name, codec)) for file in table["files"]]
        return RowBlocks(np.array(table["divisions"], np.int64), blocks)

    def value(self, name: str, codec: Codec) -> Any:
        """Read a value that was not cut into blocks."""
        (file,) = self._tables[name]["files"]
        return self._block(file, name, codec).open()

    def array(self, name: str) -> Array:
        return self.value(name, ARRAY)

    def _block(self, file: str, name: str, codec: Codec) -> SavedBlock:
        section = self._files[file]["sections"][name]
        copy = self._copies.get(file)
        own: Location | None = None
        if isinstance(copy, PinnedFile):
            own = Remapped(partial(copy.read, section, codec))
        elif copy is not None:
            own = InMemory(read_section(section, codec, copy))
        return SavedBlock(section_url(self._store_path, f"{self._data}/{file}", section, codec), own)

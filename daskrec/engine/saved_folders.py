"""Write and open models, matrices and checkpoints, with each block's file written where the block is."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import IO, Any, NamedTuple

from daskrec.engine.calls import Call
from daskrec.engine.remote import OnCluster
from daskrec.engine.resources import active_client, workers_can_read
from daskrec.engine.running import stream
from daskrec.engine.shared_folder import SharedFolder
from daskrec.kernels.jit import Array
from daskrec.storage import store
from daskrec.storage.block_files import ARRAY, Codec, FileRecord, write_sections
from daskrec.storage.blocks import BlockRef, Blocks
from daskrec.storage.contents import Contents
from daskrec.storage.locations import AtUrl, Location
from daskrec.storage.outputs import PathLike, StorePath
from daskrec.storage.pinning import PinnedFile
from daskrec.storage.row_blocks import RowBlocks
from daskrec.storage.saved_blocks import Remapped, SavedBlock, section_url

WRITING_THREADS = 8  # they mostly wait for the disk or the network
WHOLE = "whole"  # the file of everything that is not cut into blocks


class _Entry(NamedTuple):
    """A block of the table `name`."""

    name: str
    block: BlockRef[Any]
    codec: Codec


class Writer:
    """Collects what a folder is to hold, and the facts for its manifest.

    Blocks of different tables share a file if they are of the same side and have the same rows.

    by_workers: once the folder is saved, whether worker processes could see it.
    """

    def __init__(self, draft: store.DataDraft) -> None:
        self.facts = draft.facts
        self.by_workers = False
        self._draft = draft
        self._folder = SharedFolder(draft.store_path.fs, draft.path)
        self._entries: dict[str, list[_Entry]] = defaultdict(list)  # by the stem of their file's name
        self._tables: dict[str, dict[str, Any]] = {}

    def row_blocks(self, name: str, side: str, table: RowBlocks[Any], codec: Codec = ARRAY) -> None:
        stems = [f"{side}-{start}-{stop}" for start, stop in table.ranges()]
        self._tables[name] = {"divisions": table.divisions.tolist(), "files": stems}
        for stem, block in zip(stems, table.blocks, strict=True):
            self._entries[stem].append(_Entry(name, block, codec))

    def value(self, name: str, value: Any, codec: Codec) -> None:
        """Add a value that is in the client, and is not cut into blocks."""
        self._tables[name] = {"files": [WHOLE]}
        self._entries[WHOLE].append(_Entry(name, BlockRef.of(value), codec))

    def array(self, name: str, array: Array) -> None:
        self.value(name, array, ARRAY)

    def finish(self) -> None:
        """Write and check the files, and describe them in the manifest's facts."""
        written = self._write_files()
        self._folder.keep_only({file: record["bytes"] for file, record in written.values()})
        self.facts["files"] = dict(written[stem] for stem in self._entries)
        self.facts["blocks"] = {
            name: table | {"files": [written[stem][0] for stem in table["files"]]}
            for name, table in self._tables.items()
        }
        moves = [move for stem in self._entries.keys() - {WHOLE} for move in self._moves(stem, *written[stem])]
        self._draft.once_committed = partial(_relocate, moves)

    def _write_files(self) -> dict[str, tuple[str, FileRecord]]:
        """Let the workers write what they can, and write the rest here. Returns each stem's file and its record."""
        with self._folder.offered_to_workers() as self.by_workers:
            theirs = [stem for stem in self._entries if self.by_workers and self._workers_have(stem)]
            calls = [Call(self._folder.write_on_worker, *self._arguments(stem)) for stem in theirs]
            reports = stream(calls, name="save") if calls else ()
            written = {stem: report for stem, report in zip(theirs, reports, strict=True) if report is not None}
        ours = {stem: Call(self._folder.write, *self._arguments(stem)) for stem in self._entries if stem not in written}
        # Blocks that come from the cluster pass through the client one at a time.
        from_cluster = any(
            isinstance(entry.block.location, OnCluster) for stem in ours for entry in self._entries[stem]
        )
        threads = ThreadPoolExecutor(1 if from_cluster else WRITING_THREADS)
        try:
            return written | dict(zip(ours, threads.map(Call.open, ours.values()), strict=True))
        finally:
            threads.shutdown(cancel_futures=True)

    def _workers_have(self, stem: str) -> bool:
        """Whether a file has a block on the cluster, or only blocks that the workers can read themselves."""
        locations = [entry.block.location for entry in self._entries[stem]]
        if any(isinstance(location, OnCluster) and location.client is active_client() for location in locations):
            return True
        return all((url := location.url) is not None and workers_can_read(url) for location in locations)

    def _arguments(self, stem: str) -> tuple[Any, ...]:
        names, blocks, codecs = zip(*self._entries[stem], strict=True)
        return stem, _fill, names, codecs, list(blocks)

    def _moves(self, stem: str, file: str, record: FileRecord) -> Iterator[tuple[BlockRef[Any], Location]]:
        """Each block's location once the folder is saved. A file on a disk is pinned while the lock is held."""
        store_path = self._draft.store_path
        pinned = cache(partial(PinnedFile, store_path.fs, f"{self._draft.path}/{file}"))
        for name, block, codec in self._entries[stem]:
            section = record["sections"][name]
            before = block.location
            own = _own_copy(before)
            if own is None and store_path.local:
                own = Remapped(partial(pinned().read, section, codec))
            saved = SavedBlock(section_url(store_path, f"{self._draft.data}/{file}", section, codec), own)
            stays = isinstance(before, OnCluster) and not self.by_workers
            yield block, _SavedOnCluster(before, saved) if stays else saved  # type: ignore[arg-type]


def _fill(file: IO[bytes], names: Sequence[str], codecs: Sequence[Codec], blocks: Blocks[Any]) -> FileRecord:
    sections = zip(names, codecs, blocks, strict=True)
    return write_sections(file, ((name, codec.encode(block)) for name, codec, block in sections))


def _own_copy(location: Location) -> Location | None:
    """Where this process has a block without a cluster or a network, if anywhere."""
    if isinstance(location, _SavedOnCluster):
        return location.saved.own
    if isinstance(location, SavedBlock):
        return location.own
    return None if isinstance(location, OnCluster | AtUrl) else location


def _relocate(moves: list[tuple[BlockRef[Any], Location]]) -> None:
    for block, location in moves:
        block.location = location


class _SavedOnCluster(OnCluster):
    """A block in a folder that the workers cannot see. Their tasks go on using the cluster's copy."""

    def __init__(self, before: OnCluster, saved: SavedBlock) -> None:
        super().__init__(before._future, before.needs)
        self.saved = saved

    @property
    def url(self) -> AtUrl | None:
        return self.saved.url

    def open(self) -> Any:
        return self.saved.open()

    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        if self.saved.own is None and self.client.status == "running":
            return super().map(function, *args)
        return self.saved.map(function, *args)

    def localized(self, allowance: float) -> Location:
        return self.saved


@contextmanager
def saving(
    store_path: StorePath, kind: str, inputs: Iterable[PathLike] = (), lineage: store.Lineage | None = None
) -> Iterator[Writer]:
    """Save what is given to the writer. Afterwards its blocks have URLs, and no longer need their cluster."""
    with store.replacing(store_path, kind, inputs, lineage) as draft:
        writer = Writer(draft)
        yield writer
        writer.finish()


def open_contents(reader: store.Reader) -> Contents:
    """Copy or map a folder's files, unless it is a large one on a remote store that worker processes can read."""
    store_path = reader.store_path
    if store_path.local or reader.small:
        return Contents(reader)
    file = f"{store_path.path}/{reader.facts['data']}/{next(iter(reader.facts['files']))}"
    return Contents(reader, leave_on_store=workers_can_read(AtUrl(store_path.fs, file, bytes)))

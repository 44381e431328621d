"""Cut the lineage of a training loop's state.

Dask remembers how each result was made, and would replay every iteration so far to replace a lost one.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from daskrec.engine.graphs import task
from daskrec.engine.remote import fetch
from daskrec.engine.resources import resources, workers_can_read
from daskrec.engine.running import compute
from daskrec.storage.blocks import BlockRef
from daskrec.storage.locations import AtUrl, MappedFile, write_scratch
from daskrec.storage.scratch import scratch_folder


def can_snapshot() -> bool:
    if resources().local:
        return True
    with tempfile.NamedTemporaryFile(dir=scratch_folder()) as marker:
        return workers_can_read(AtUrl(None, marker.name, bytes))


def snapshot(blocks: Sequence[BlockRef[Any]]) -> list[BlockRef[Any]]:
    """The same blocks without their past.

    Worker processes write them to the client's scratch folder. If they cannot see it, the blocks keep their lineage.
    """
    if resources().local:
        fetch(blocks)
        return list(blocks)
    if not can_snapshot():
        return list(blocks)
    written = compute(task("snapshot", _write, block, scratch_folder()) for block in blocks)
    pairs = zip(blocks, written, strict=True)
    return [block if url is None else BlockRef(MappedFile(url, owned=True), block.allowance) for block, url in pairs]


def _write(value: Any, folder: str) -> AtUrl | None:
    """A worker that has only just joined may be on a host without the folder."""
    return write_scratch(value, folder) if Path(folder).is_dir() else None

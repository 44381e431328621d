"""Cut the lineage of a training loop's state.

Dask remembers how each result was made, and would replay every iteration so far to replace a lost one.
"""

import os
from collections.abc import Sequence
from typing import Any

from daskrec.engine.graphs import task
from daskrec.engine.remote import OnCluster
from daskrec.engine.resources import ask_workers
from daskrec.engine.running import compute, persist
from daskrec.storage.blocks import BlockRef
from daskrec.storage.locations import AtUrl, ScratchFile, write_scratch
from daskrec.storage.scratch import scratch_folder


def can_snapshot() -> bool:
    """Whether every worker process can use the client's scratch folder. No other host has a folder of that name."""
    return all(answer is True for answer in ask_workers(_is_usable, scratch_folder()))


def snapshot(blocks: Sequence[BlockRef[Any]]) -> list[BlockRef[Any]]:
    """The same blocks without their lineage.

    Worker processes write theirs to the client's scratch folder. If they cannot, the blocks keep their lineage.
    """
    blocks = persist(blocks)
    remote = [block for block in blocks if isinstance(block.location, OnCluster)]
    if not remote or not can_snapshot():
        return blocks
    urls = compute(task("snapshot", _write, block, scratch_folder()) for block in remote)
    written: dict[BlockRef[Any], BlockRef[Any]] = {
        block: BlockRef(ScratchFile(url), block.allowance)
        for block, url in zip(remote, urls, strict=True)
        if url is not None
    }
    return [written.get(block, block) for block in blocks]


def _is_usable(folder: str) -> bool:
    return os.access(folder, os.R_OK | os.W_OK)


def _write(value: Any, folder: str) -> AtUrl | None:
    """A worker that has only just joined may be on a host without the folder."""
    return write_scratch(value, folder) if _is_usable(folder) else None

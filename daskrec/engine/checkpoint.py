"""Training's progress in a folder, from which the same job resumes."""

import json
from typing import Any

from daskrec.engine.saved_folders import open_contents, saving
from daskrec.engine.training import TrainingState
from daskrec.errors import StoreError
from daskrec.storage.blocks import BlockRef
from daskrec.storage.outputs import PathLike, StorePath
from daskrec.storage.row_blocks import RowBlocks
from daskrec.storage.store import FORMAT, MANIFEST, Reader, check_destination


class CheckpointFolder:
    """Saves and loads the progress of one job, and refuses that of any other.

    job: whatever decides the result, which is the model, its settings and digests of its data.
    """

    def __init__(self, path: PathLike, job: dict[str, Any]) -> None:
        self.store_path = StorePath(path)
        self.job = json.loads(json.dumps(job))
        check_destination(self.store_path, "checkpoint")

    def load(self) -> TrainingState | None:
        if MANIFEST not in self.store_path.entries():
            return None
        return Reader(self.store_path, "checkpoint").whole(self._read)

    def _read(self, reader: Reader) -> TrainingState:
        if reader.facts["format"] != FORMAT:
            raise StoreError(
                f"The checkpoint in {self.store_path} was made by an earlier release of daskrec, and cannot be "
                "resumed. Delete it, or name another."
            )
        saved = reader.facts["job"]
        for key in [*self.job, *saved]:
            if saved.get(key) != self.job.get(key):
                other = "other data" if key.endswith("data") else f"{key}={saved.get(key)!r}, not {self.job.get(key)!r}"
                raise StoreError(
                    f"The checkpoint in {self.store_path} was made with {other}. Delete it, or name another."
                )
        contents = open_contents(reader)
        tables = [contents.row_blocks(f"table-{i}") for i in range(reader.facts["tables"])]
        return TrainingState(tables, reader.facts["history"])

    def save(self, state: TrainingState) -> TrainingState | None:
        # Saving points a reference at its file. The caller's must not depend on a checkpoint, so these are copies.
        tables = [RowBlocks(table.divisions, list(map(_copy, table.blocks))) for table in state.tables]
        with saving(self.store_path, "checkpoint") as writer:
            writer.facts |= {"job": self.job, "history": state.history, "tables": len(tables)}
            for i, table in enumerate(tables):
                writer.row_blocks(f"table-{i}", f"table{i}", table)
        return TrainingState(tables, state.history) if writer.by_workers else None


def _copy(block: BlockRef[Any]) -> BlockRef[Any]:
    return BlockRef(block.location, block.allowance)

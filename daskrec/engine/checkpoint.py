"""Training's progress in a folder, from which the same job resumes."""

import json
from typing import Any

from daskrec.engine.training import Progress
from daskrec.errors import StoreError
from daskrec.storage.outputs import PathLike, Place
from daskrec.storage.store import MANIFEST, Reader, check_destination, saving


class CheckpointFolder:
    """`job` is whatever decides the result: the model, its settings and digests of its data."""

    def __init__(self, path: PathLike, job: dict[str, Any]) -> None:
        self.place, self.job = Place(path), json.loads(json.dumps(job))
        check_destination(self.place, "checkpoint")

    def load(self) -> Progress | None:
        if MANIFEST not in self.place.entries():
            return None
        return Reader(self.place, "checkpoint").whole(self._read)

    def _read(self, reader: Reader) -> Progress:
        saved = reader.facts["job"]
        for key in [*self.job, *saved]:
            if saved.get(key) != self.job.get(key):
                other = "other data" if key.endswith("data") else f"{key}={saved.get(key)!r}, not {self.job.get(key)!r}"
                raise StoreError(f"The checkpoint in {self.place} was made with {other}. Delete it, or name another.")
        return Progress(
            [reader.row_blocks(f"table-{i}") for i in range(reader.facts["tables"])], reader.facts["history"]
        )

    def save(self, progress: Progress) -> None:
        with saving(self.place, "checkpoint") as writer:
            writer.facts |= {"job": self.job, "history": progress.history, "tables": len(progress.tables)}
            for i, table in enumerate(progress.tables):
                writer.row_blocks(f"table-{i}", table)

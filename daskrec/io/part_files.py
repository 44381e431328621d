"""Write a result as a folder of Parquet parts, each by the task that has computed it."""

import io
from collections.abc import Callable, Iterable, Mapping
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from daskrec.engine.shared_folder import SharedFolder, workers_can_reach
from daskrec.storage.outputs import StorePath, failing_clearly
from daskrec.storage.parts import SUMMARIES, whole_parts

Files = Mapping[str, bytes | pa.Buffer]  # by their paths in the folder


class Delivery(NamedTuple):
    """What a task reports of one partition's files.

    written: for each that the task has written, its name in the draft and its size. left: those for the client.
    """

    written: dict[str, tuple[str, int]]
    left: Files


def deliver(files: Files, folder: SharedFolder | None) -> Delivery:
    """Write a task's files, or leave them for the client if `folder` is None or cannot be reached."""
    written = {}
    for name, data in files.items():
        if folder and name not in SUMMARIES and (report := folder.write_on_worker("part", _fill, data)):
            written[name] = report
    return Delivery(written, {name: data for name, data in files.items() if name not in written})


def write_parts(store_path: StorePath, compute: Callable[[SharedFolder | None], Iterable[Delivery]]) -> None:
    """Replace the parts at `store_path`. `compute(folder)` runs a task for each partition, which ends in `deliver`."""
    with failing_clearly(store_path), whole_parts(store_path, on_store=workers_can_reach(store_path)) as draft:
        folder = SharedFolder(draft.fs, draft.path)
        written: dict[str, tuple[str, int]] = {}
        summaries: dict[str, pq.FileMetaData] = {}
        with folder.offered_to_workers() as accepted:
            for delivery in compute(folder if accepted else None):
                written |= delivery.written
                for name, data in delivery.left.items():
                    if name in SUMMARIES:
                        _add_summary(summaries, name, data)
                    else:
                        written[name] = folder.write("part", _fill, data)
        for name, summary in summaries.items():
            encoded = io.BytesIO()
            summary.write_metadata_file(encoded)
            written[name] = folder.write("summary", _fill, encoded.getvalue())
        folder.keep_only(dict(written.values()))
        draft.files.update({name: drafted for name, (drafted, _) in written.items()})


def _fill(file: IO[bytes], data: bytes | pa.Buffer) -> int:
    file.write(memoryview(data))
    return len(data)


def _add_summary(summaries: dict[str, pq.FileMetaData], name: str, data: bytes | pa.Buffer) -> None:
    """Parquet's summary files list the row groups of all parts, and each task knows only its own."""
    summary = pq.read_metadata(pa.BufferReader(data))
    if name in summaries:
        summaries[name].append_row_groups(summary)
    else:
        summaries[name] = summary

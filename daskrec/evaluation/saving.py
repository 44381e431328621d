"""One side of a split as a table that can be written to a file and read as a log again."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from daskrec import engine
from daskrec.ingest import Log, Rows
from daskrec.io.results import Results

PARTITION_BYTES = 100_000_000  # about a million rows, while they are read and written


class _Partitions(Results):
    def stream(self, then: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """Reading is quicker than writing, so no more partitions are started than can wait in memory."""
        available = engine.resources()
        tasks = (engine.task(self.name, then, call, *args) for call in self.calls)
        size = max(available.resident_bytes // PARTITION_BYTES, available.worker_threads)
        with engine.stage(self.name, len(self.calls)) as progress:
            while batch := list(islice(tasks, size)):
                yield from engine.stream(batch, progress)


def column_names(log: Log) -> dict[str, str]:
    """For each role, the log's own name for its column. A column given by position is named after its role."""
    names = {role: log.settings[role] if isinstance(log.settings[role], str) else role for role in log.cleaner.roles}
    return names if len(set(names.values())) == len(names) else {role: role for role in names}


def as_results(side: Log, whole: Log) -> Results:
    """The columns that were read. Ids have the types of the `whole` log, so that both sides agree."""
    arguments = list(column_names(whole).values()), whole.id_types
    calls = [engine.Call(Rows.table_with_guests, rows, *arguments) for rows in side.tasks()]
    return _Partitions("write", calls, side.cleaner.nothing().table(*arguments).schema, whole.sources)

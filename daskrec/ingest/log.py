"""`Log`: a Dask DataFrame of clean rows, and the counts of those that were dropped."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pyarrow as pa

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ids.to_pandas import to_pandas
from daskrec.ids.types import TEXT, labels, narrow
from daskrec.ids.vocabulary import factorize
from daskrec.ingest import filters, log_frames
from daskrec.ingest.arguments import listed_ids
from daskrec.ingest.cleaning import Cleaner
from daskrec.ingest.frame_tasks import partition_calls
from daskrec.ingest.inputs import Partition
from daskrec.ingest.joining import Join
from daskrec.ingest.overlapping_files import FileSample, Sampler, refuse_overlaps
from daskrec.ingest.rows import Rows, joined
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.delayed import Delayed

ROW_ROOM = 120  # bytes of the share for resident blocks, for each row, that make a log small: four times its size


class LogCounts(NamedTuple):
    """The rows that were read, those in the log, and the others by the reason for which they were dropped."""

    read: int
    used: int
    dropped: dict[str, int]


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Who bought or rated what, and when. Made by `read_log`. It is lazy, and outlives any cluster.

    sources: the paths or URLs of its files.
    settings: keywords with which `read_log` reads another file in the same way. They can be saved as JSON.
    """

    partitions: tuple[Partition, ...]
    cleaner: Cleaner
    sources: tuple[str, ...]
    settings: dict[str, Any]
    # Makes this log's frame from another's. It waits for the first use, because a split's cut takes a pass to find.
    derive: "Callable[[], dd.DataFrame] | None" = None
    filtered: bool = False
    steps_have_blocks: bool = False
    join: Join | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the log without its cached frames, which are made again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _rows(self) -> "dd.DataFrame":
        """`frame`, but each partition has its counts, and its ids in the type that suits that partition."""
        if self.derive:
            return self.derive()
        return log_frames.read_frame(self.partitions, self.join.cleaner(self.cleaner) if self.join else self.cleaner)

    @property
    def kind(self) -> str:
        """What its numbers mean: "amount" or "rating"."""
        return "rating" if "rating" in self.cleaner.roles else "amount"

    @property
    def has_time(self) -> bool:
        """Whether the log has a time column."""
        return "time" in self.cleaner.roles

    def purchases(self) -> Self:
        """This log without its rows of other kinds of event, which are counted as dropped."""
        return self.map(Rows.purchases) if self.cleaner.purchase else self

    @property
    def files_of_rows(self) -> int:
        """The number of its sources, apart from any orders that are joined."""
        return len(self.sources) - len(self.join.files if self.join else ())

    @property
    def sampler(self) -> Sampler | None:
        """What draws the rows by which files that overlap are found. None if there can be none, or they may count."""
        if not self.has_time or self.files_of_rows < 2 or self.settings.get("allow_copies"):
            return None
        return Sampler.of(self.partitions, self.files_of_rows, joined=self.join is not None)

    @property
    def stamps(self) -> dict[str, str]:
        """For each file, its size and version when it was listed."""
        files = (getattr(piece.input, "file", None) for pieces in self.partitions for piece in pieces)
        return {file.name: f"{file.size} {file.version}" for file in files if file}

    @property
    def npartitions(self) -> int:
        """The number of partitions in which it is read."""
        return len(self.partitions)

    def __repr__(self) -> str:
        columns = ", ".join(f"{role}={self.settings[role]!r}" for role in self.cleaner.roles)
        return f"Log({columns}; files: {len(self.sources):,}, partitions: {self.npartitions:,})"

    def _repr_html_(self) -> str:
        from daskrec.ingest.view import log_view

        return log_view(self)

    def tasks(self, then: Callable[..., Any] | None = None, *args: Any, name: str = "read") -> "list[Delayed]":
        """One task per partition of the frame, in file order, that returns its Rows or `then(rows, *args)`."""
        held = any(isinstance(piece.span, BlockRef) for pieces in self.partitions for piece in pieces)
        calls = partition_calls(self._rows, log_frames.given_frame(self.partitions), held or self.steps_have_blocks)
        if then is None:
            return [engine.task(name, Rows.from_frame, call) for call in calls]
        return [engine.task(name, then, engine.Call(Rows.from_frame, call), *args) for call in calls]

    def remembered(self) -> Self:
        """This log, for work that takes several passes. If it is small, and the worker is here, it is read once."""
        return replace(self, derive=partial(_remembered, self))

    def map(self, step: Callable[..., Rows], *args: Any, columns: dict[str, Any] | None = None) -> Self:
        """This log with `step(rows, *args)` applied to each partition of its frame. Pass anything large as a BlockRef.

        columns: the dtype of each column that the step adds, and None for each that it removes.
        """
        has_blocks = self.steps_have_blocks or any(isinstance(arg, BlockRef | filters.Deferred) for arg in args)
        derive = partial(_mapped, self, step, args, columns or {})
        return replace(self, derive=derive, filtered=True, steps_have_blocks=has_blocks)

    def filter(
        self,
        *,
        since: Any = None,
        until: Any = None,
        min_user_interactions: int | None = None,
        min_item_interactions: int | None = None,
        exclude_items: Any = None,
        exact_ids: bool = False,
    ) -> Self:
        """A log with fewer rows. Those left out are counted by reason.

        since, until: keep `since <= time <= until`. A day, a month or a year stands for all of it.
        exclude_items: ids to leave out, such as postage and bags.
        exact_ids: one of those that differs from an id of the log only by zeros or rounding really is another id.
        min_user_interactions, min_item_interactions: leave out users and items with fewer rows, again and again until
        all that remain have enough. This comes last, and reads the log once per round when it is first used.
        """
        log = self
        if since is not None or until is not None:
            log = log.map(filters.within, *filters.period(since, until, self.cleaner))
        if exclude_items is not None and len(excluded := listed_ids(exclude_items, None, "exclude_items").drop_null()):
            named = labels([*self.settings.get("exclude_items", []), *excluded.to_pylist()]).unique()
            log = log.map(filters.without_items, excluded, exact_ids)
            log = replace(log, settings={**log.settings, "exclude_items": named.to_pylist()})
            if exact_ids:
                log = replace(log, settings={**log.settings, "exact_ids": True})
        least = filters.minimums(min_user_interactions, min_item_interactions)
        if max(least) > 1:
            log = log.remembered()
            log = log.map(filters.without_rare, filters.Deferred(filters.find_rare, log, *least))
        return log

    @cached_property
    def id_types(self) -> tuple[pa.DataType, ...]:
        """The types that hold the user ids and the item ids of every partition."""
        if not self.join and all(log_frames.has_integer_ids(self.partitions, side) for side in (0, 1)):
            return pa.int64(), pa.int64()
        extremes = engine.compute(self.tasks(_extreme_ids, name="find-id-types"))
        return tuple(narrow(labels([i for found in extremes for i in found[side]])).type for side in (0, 1))

    @cached_property
    def frame(self) -> "dd.DataFrame":
        """The rows as a lazy Dask DataFrame: user, item, and where the log has them value or rating, time, event
        and order.

        Unless the files' types say that the ids are integers, finding their type reads the log once.
        """
        layout = self.cleaner.roles, self.id_types
        meta = to_pandas(self.cleaner.nothing().table(*layout))
        return self._rows.map_partitions(_settle_types, *layout, meta=meta, enforce_metadata=False)

    @cached_property
    def counts(self) -> LogCounts:
        """How many rows were `read`, how many are `used`, and how many were `dropped` for each reason."""
        read = 0
        dropped = Counter[str]()
        samples: list[FileSample] = []
        for part, drawn in engine.stream(self.tasks(_counts, self.sampler, name="count-rows")):
            read += part.read
            dropped.update(part.dropped)
            samples += drawn
        refuse_overlaps(samples)
        return LogCounts(read, read - dropped.total(), dict(dropped))


def _mapped(log: Log, step: Callable[..., Rows], args: tuple[Any, ...], columns: dict[str, Any]) -> "dd.DataFrame":
    found = [arg.get() if isinstance(arg, filters.Deferred) else arg for arg in args]
    return log_frames.map_rows(log._rows, step, found, _meta(log._rows, columns))


def _remembered(log: Log) -> "dd.DataFrame":
    available = engine.resources()
    rows = sum(piece.rows * piece.weight for pieces in log.partitions for piece in pieces)
    if not available.local or rows * ROW_ROOM > available.resident_bytes:
        return log._rows
    return log_frames.from_blocks(engine.persist(log.tasks(BlockRef.spill)), _meta(log._rows, {}))


def _meta(frame: "dd.DataFrame", changes: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    dtypes = frame.dtypes.to_dict() | changes
    return pd.DataFrame({name: pd.array([], dtype) for name, dtype in dtypes.items() if dtype is not None})


def _counts(rows: Rows, sampler: Sampler | None) -> tuple[LogCounts, list[FileSample]]:
    samples = sampler.draw(rows, *factorize(rows.items)) if sampler else []
    return LogCounts(rows.read, len(rows), rows.dropped), samples


def _extreme_ids(rows: Rows) -> list[list[Any]]:
    """For users and for items, a few ids that need the same type as all of them do."""
    found = []
    items = joined([rows.items, rows.guests.items]) if rows.guests else rows.items
    for ids in map(narrow, (rows.users, items)):
        found.append(["text"] if ids.type == TEXT else [i for i in pa.compute.min_max(ids).as_py().values() if i])
    return found


def _settle_types(partition: "pd.DataFrame", names: tuple[str, ...], types: tuple[pa.DataType, ...]) -> "pd.DataFrame":
    return to_pandas(Rows.from_frame(partition).table(names, types))


def require_log(log: Any, advice: str = "") -> None:
    if not isinstance(log, Log):
        raise SettingError(f"Expected a Log, not a {type(log).__name__}. Make one with daskrec.read_log(...){advice}.")

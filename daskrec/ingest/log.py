"""The lazy log: partitions that can be read at any time, and the steps to apply to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
from dask.delayed import Delayed

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ids.to_pandas import to_pandas
from daskrec.ids.types import TEXT, labels, narrow
from daskrec.ingest import filters
from daskrec.ingest.arguments import listed_ids
from daskrec.ingest.cleaning import Cleaner
from daskrec.ingest.inputs import Piece
from daskrec.ingest.rows import Rows
from daskrec.io.result_frames import result_frame
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import dask.dataframe as dd

ROW_ROOM = 120  # bytes of the share for resident blocks, for each row, that make a log small: four times its size
Calls = tuple[tuple[Callable[..., Any], int], ...]  # each step, and how many of the task's arguments are its own


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Who took or rated what, and when. Made by `read_log`. It is lazy, and outlives any cluster.

    sources: the paths or URLs of its files.
    settings: keywords with which `read_log` reads another file in the same way. They can be saved as JSON.
    """

    partitions: tuple[tuple[Piece, ...], ...]
    cleaner: Cleaner
    sources: tuple[str, ...]
    settings: dict[str, Any]
    steps: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...] = field(default=())
    memory: tuple[int, filters.Deferred] | None = None  # the partitions after so many steps; see `remembered`

    @property
    def kind(self) -> str:
        """What its numbers mean: "amount" or "rating"."""
        return "rating" if "rating" in self.cleaner.roles else "amount"

    @property
    def has_time(self) -> bool:
        return "time" in self.cleaner.roles

    @property
    def stamps(self) -> dict[str, str]:
        """For each file, its size and version when it was listed."""
        files = (getattr(piece.input, "file", None) for pieces in self.partitions for piece in pieces)
        return {file.name: f"{file.size} {file.version}" for file in files if file}

    @property
    def npartitions(self) -> int:
        return len(self.partitions)

    def __repr__(self) -> str:
        columns = ", ".join(f"{role}={self.settings[role]!r}" for role in self.cleaner.roles)
        return f"Log({columns}; files: {len(self.sources):,}, partitions: {self.npartitions:,})"

    def _repr_html_(self) -> str:
        from daskrec.ingest.view import log_view

        return log_view(self)

    def tasks(self, then: Callable[..., Any] | None = None, *args: Any, name: str = "read") -> list[Delayed]:
        """One task per partition, in file order, that returns its Rows or `then(rows, *args)`."""
        done, kept = self.memory if self.memory and self._is_small_and_near() else (0, None)
        steps = [*self.steps[done:], *([(then, args)] if then else [])]
        calls = tuple((step, len(arguments)) for step, arguments in steps)
        arguments = [a.get() if isinstance(a, filters.Deferred) else a for _, some in steps for a in some]
        if kept:
            return [engine.task(name, _apply, rows, calls, *arguments) for rows in kept.get().open()]
        tasks = []
        for pieces in self.partitions:
            # Rows that are in memory or in another graph have to reach the task as its dependencies.
            given = [piece.span if isinstance(piece.span, BlockRef | Delayed) else None for piece in pieces]
            bare = tuple(p if rows is None else replace(p, span=None) for p, rows in zip(pieces, given, strict=True))
            tasks.append(engine.task(name, _Plan(bare, self.cleaner, calls).run, given, *arguments))
        return tasks

    def remembered(self) -> Self:
        """This log, for work that takes several passes. If it is small, and the worker is here, it is read once."""
        return replace(self, memory=(len(self.steps), filters.Deferred(_keep, self)))

    def _is_small_and_near(self) -> bool:
        available, rows = engine.resources(), sum(piece.rows for pieces in self.partitions for piece in pieces)
        return available.local and rows * ROW_ROOM <= available.resident_bytes

    def map(self, step: Callable[..., Any], *args: Any) -> Self:
        """This log with `step(rows, *args) -> Rows` applied to each partition whenever it is read."""
        return replace(self, steps=(*self.steps, (step, args)))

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
        if all(_signed(p.input.type_of(i)) for pieces in self.partitions for p in pieces for i in p.fields[:2]):
            return pa.int64(), pa.int64()
        extremes = engine.compute(self.tasks(_extreme_ids, name="find-id-types"))
        return tuple(narrow(labels([i for found in extremes for i in found[side]])).type for side in (0, 1))

    @cached_property
    def frame(self) -> "dd.DataFrame":
        """The rows as a lazy Dask DataFrame: user, item, and where the log has them value or rating, and time.

        Unless the files' types say that the ids are integers, finding their type reads the log once.
        """
        layout = self.cleaner.roles, self.id_types
        return result_frame(self.tasks(_to_pandas, *layout), _to_pandas(self.cleaner.nothing(), *layout), self.sources)


@dataclass(frozen=True)
class _Plan:
    """What one task does."""

    pieces: tuple[Piece, ...]
    cleaner: Cleaner
    calls: Calls

    def run(self, given: Sequence[Any], *arguments: Any) -> Any:
        spans = [piece.span if rows is None else rows for piece, rows in zip(self.pieces, given, strict=True)]
        return _apply(self.cleaner.read(list(zip(self.pieces, spans, strict=True))), self.calls, *arguments)


def _apply(result: Any, calls: Calls, *arguments: Any) -> Any:
    for step, count in calls:
        result, arguments = step(result, *arguments[:count]), arguments[count:]
    return result


def _keep(log: Log) -> list[BlockRef[Rows]]:
    return engine.persist(log.tasks(BlockRef.spill))


def _signed(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) and kind != pa.uint64()


def _extreme_ids(rows: Rows) -> list[list[Any]]:
    """For users and for items, a few ids that need the same type as all of them do."""
    found = []
    for ids in map(narrow, (rows.users, rows.items)):
        found.append(["text"] if ids.type == TEXT else [i for i in pa.compute.min_max(ids).as_py().values() if i])
    return found


def _to_pandas(rows: Rows, names: tuple[str, ...], types: tuple[pa.DataType, ...]) -> Any:
    return to_pandas(rows.table(names, types))


def require_log(log: Any, advice: str = "") -> None:
    if not isinstance(log, Log):
        raise SettingError(f"Expected a Log, not a {type(log).__name__}. Make one with daskrec.read_log(...){advice}.")

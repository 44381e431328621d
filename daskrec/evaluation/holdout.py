"""Split a matrix without reading its log again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.evaluation.cuts import Cut, Keyed, Plan
from daskrec.evaluation.splits import HELD_OUT, results
from daskrec.evaluation.truth import COLD
from daskrec.ids.vocabulary import id_keys
from daskrec.ingest import filters
from daskrec.kernels.events import NEVER, Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Aggregation, MatrixBlock, Strays
from daskrec.matrix import Interactions
from daskrec.storage.blocks import BlockRef

LATEST = -int(NEVER) - 1


def hold_out(
    matrix: Interactions,
    by: str | None = None,
    *,
    at: Any = None,
    until: Any = None,
    fraction: float | None = None,
    seed: int = 0,
    basket_minutes: float = 0,
    keep_cold: bool = False,
) -> tuple[Interactions, Interactions]:
    """What `split` does, for a matrix: one to train on and one to give to `evaluate`, both with the matrix's ids.

    The training matrix is weighted like the original, with any half-life counted from its own last row.
    until: leave later rows out of the test matrix, so that `at` and `until` make a window.
    keep_cold: keep test users and items that have no training rows, as the cold splits always do.
    """
    if not isinstance(matrix, Interactions):
        raise SettingError(f"hold_out takes a matrix, not a {type(matrix).__name__}. Split a log with daskrec.split.")
    facts, unit = matrix.facts, matrix.facts.settings.get("time_format")
    plan = Plan.of(facts.kind, facts.has_time, unit, by, at, fraction, seed, basket_minutes)
    if until is not None and plan.by != "time":
        raise SettingError(f'until ends the window of a split by time, so it does not go with by="{plan.by}".')
    end = LATEST if until is None else filters.extent(until, "until", unit)[1]
    sides = matrix.vocabularies if plan.by != "time" else ()
    keys = [id_keys(side.canonical) for side in sides]
    reader = BlockRef.of(_Reader(matrix.shape[1], facts.has_time, keys, facts.strays))

    def tasks(name: str, function: Callable[..., Any], *args: Any) -> list[Any]:
        blocks = zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True)
        return [engine.task(name, function, block, first_user, reader, *args) for block, (first_user, _) in blocks]

    def scan(function: Callable[..., Any], *args: Any, lazily: bool = False) -> Iterable[Any]:
        return results(tasks("find-split", _apply, function, *args), lazily)

    cut = BlockRef.of(plan.cut(scan, redated=True))
    kept, held, asked, *times = np.array(list(scan(_outline, cut, end))).T
    if not kept.any() or not asked.any():
        raise SettingError(f"This split leaves no row {'to test on' if kept.any() else 'to train on'}. Choose another.")
    first, last = (int(times[0].min()), int(times[1].max())) if facts.has_time else (0, 0)
    dropped = facts.dropped | {HELD_OUT: facts.dropped.get(HELD_OUT, 0) + int(held.sum())}
    arguments = reader, cut, replace(facts, first_time=first, last_time=last).aggregation
    train = matrix.derive("hold-out", _training, *arguments, first_time=first, last_time=last, dropped=dropped)
    if not train.nnz:
        raise SettingError("This split leaves no purchase to train on. Choose another.")

    warm, cold = None, {}
    if not keep_cold and not plan.by.endswith("cold"):
        warm = BlockRef.of((train.user_counts > 0, train.item_counts > 0))
        counts = np.sum(engine.compute(tasks("count-cold", _count_cold, cut, end, warm)), axis=0).tolist()
        cold = {reason: n for reason, n in zip(COLD, counts, strict=True) if n}
    plain = {"signal": "amount", "half_life": None, "read": int(asked.sum()), "dropped": cold}
    unweighted = Aggregation(plan.ratings, strays=facts.strays)
    return train, matrix.derive("hold-out", _truth, reader, cut, unweighted, end, warm, **plain)


@dataclass(frozen=True)
class _Reader:
    n_items: int
    timed: bool
    keys: list[Array]  # of users and of items, unless the cut is by time
    strays: Strays

    def __call__(self, block: MatrixBlock, first_user: int) -> tuple[Events, Keyed]:
        events = block.rows_as_read(self.n_items)
        return events, self.keyed(events, first_user)

    def keyed(self, events: Events, first_user: int, guests: Array | None = None) -> Keyed:
        """guests: the keys of these rows' orders, if they have no users."""
        entries = events.entries

        def users() -> Array:
            if guests is not None:
                return id_keys(pa.array(guests))
            return np.repeat(self.keys[0][first_user : first_user + entries.n_rows], entries.counts())

        return Keyed(
            users,
            lambda: self.keys[1][entries.indices],
            entries.values,
            self.strays.redated(events.times),
        )


def _apply(block: MatrixBlock, first_user: int, reader: _Reader, function: Callable[..., Any], *args: Any) -> Any:
    return function(reader(block, first_user)[1], *args)


def _outline(rows: Keyed, cut: Cut, end: int) -> list[int]:
    """The rows kept, held out, and held out up to `end`; and the first and the last time that is kept."""
    held = cut(rows)
    times = rows.times[~held] if len(rows.times) else rows.times
    asked = held if end == LATEST else held & (rows.times <= end)
    counts = [int(np.count_nonzero(flags)) for flags in (~held, held, asked)]
    return [*counts, times.min(initial=LATEST), times.max(initial=NEVER)]


def _training(block: MatrixBlock, first_user: int, reader: _Reader, cut: Cut, aggregation: Aggregation) -> MatrixBlock:
    def is_kept(events: Events, guests: Array | None) -> Array:
        return ~cut(reader.keyed(events, first_user, guests))

    return aggregation.again(block, reader.n_items, is_kept)


def _asked(block: MatrixBlock, first_user: int, reader: _Reader, cut: Cut, end: int) -> Events:
    events, rows = reader(block, first_user)
    return events.where(cut(rows) if end == LATEST else cut(rows) & (rows.times <= end))


def _warm(events: Events, first_user: int, warm: tuple[Array, Array]) -> tuple[Array, Array]:
    return warm[0][first_user + events.entries.entry_rows()], warm[1][events.entries.indices]


def _count_cold(
    block: MatrixBlock, first_user: int, reader: _Reader, cut: Cut, end: int, warm: tuple[Array, Array]
) -> list[Any]:
    users, items = _warm(_asked(block, first_user, reader, cut, end), first_user, warm)
    return [np.count_nonzero(~users), np.count_nonzero(users & ~items)]


def _truth(
    block: MatrixBlock,
    first_user: int,
    reader: _Reader,
    cut: Cut,
    aggregation: Aggregation,
    end: int,
    warm: tuple[Array, Array] | None,
) -> MatrixBlock:
    events = _asked(block, first_user, reader, cut, end)
    if warm is not None:
        events = events.where(np.logical_and(*_warm(events, first_user, warm)))
    return aggregation(events, reader.timed)

"""Split a log into a training log and a test log, lazily."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.evaluation.cuts import Cut, Keyed, Lottery, Plan, unused_seed
from daskrec.ids.vocabulary import id_keys
from daskrec.ingest import Log, Rows
from daskrec.ingest.filters import Deferred
from daskrec.ingest.log import require_log
from daskrec.kernels.events import NO_TIMES
from daskrec.limits import Limits

HELD_OUT = "held out"  # the reason under which a training log counts the test rows as dropped
IN_TRAINING = "in training"  # and a test log the training rows
MOST_FOLDS = 1000
SAMPLED_ROWS = 50_000  # that a scan which may stop early looks at first


def split(
    log: Log,
    by: str | None = None,
    *,
    at: Any = None,
    fraction: float | None = None,
    seed: int = 0,
    basket_minutes: float = 0,
) -> tuple[Log, Log]:
    """A training log and a test log. Each row is in one, whatever the order, partitions and storage types.

    by: "time" (the default where there are times) holds out the rows from `at` on, or the last `fraction` of them.
        "random" holds out a `fraction` of the pairs of user and item, each with all of its rows.
        "item-cold" and "user-cold" hold out a `fraction` of the items or users, each with all of its rows.
        "leave-one-out" holds out each user's last basket: the rows from `basket_minutes` before their last purchase
        on. For ratings it is the latest pair, and without times one pair at random. A user who would have nothing
        left stays in training.
    fraction: the share to hold out; by default 0.2.

    A row with a stray date, such as a mistyped year, counts as being from the log's first time.
    """
    log = _for_splitting(log)
    plan = Plan.of(log.kind, log.has_time, log.cleaner.time_format, by, at, fraction, seed, basket_minutes)
    return _sides(log, Deferred(plan.cut, partial(_scan, log)))


def folds(log: Log, k: int = 5, by: str = "random", *, seed: int = 0) -> list[tuple[Log, Log]]:
    """k splits whose test logs share no row and together make up the log. by: "random", "item-cold" or "user-cold"."""
    log = _for_splitting(log)
    Limits(str, choices=("random", "item-cold", "user-cold")).checked("by", by)
    k = Limits(int, low=2, high=MOST_FOLDS).checked("k", k)
    seed = Limits(int, low=0).checked("seed", seed)
    unused = Deferred(unused_seed, partial(_scan, log), by, seed)
    return [_sides(log, Deferred(_fold, by, unused, fold, k)) for fold in range(k)]


def _fold(by: str, seed: Deferred, fold: int, k: int) -> Lottery:
    return Lottery(by, seed.get().open(), fold / k, (fold + 1) / k)


def _for_splitting(log: Any) -> Log:
    require_log(log, ", or split a matrix with daskrec.hold_out")
    return log.remembered()


def _sides(log: Log, cut: Deferred) -> tuple[Log, Log]:
    marked = log.map(_mark, cut, columns={HELD_OUT: bool}).remembered()
    return marked.map(_side, False, columns={HELD_OUT: None}), marked.map(_side, True, columns={HELD_OUT: None})


def _mark(rows: Rows, cut: Cut) -> Rows:
    return replace(rows, extra=rows.extra | {HELD_OUT: cut(_keyed(rows))})


def _side(marked: Rows, test: bool) -> Rows:
    extra = dict(marked.extra)
    held_out = extra.pop(HELD_OUT)
    return replace(marked, extra=extra).keep(held_out == test, IN_TRAINING if test else HELD_OUT)


def _keyed(rows: Rows) -> Keyed:
    times = NO_TIMES if rows.times is None else rows.times
    return Keyed(partial(id_keys, rows.users), partial(id_keys, rows.items), rows.values, times)


def _scan(log: Log, function: Callable[..., Any], *args: Any, lazily: bool = False) -> Iterable[Any]:
    start = log.map(_first_rows).tasks(_apply, function, *args, name="find-split")[:1] if lazily else []
    return scan_results([*start, *log.tasks(_apply, function, *args, name="find-split")], lazily)


def _first_rows(rows: Rows) -> Rows:
    return rows.keep(np.arange(len(rows)) < SAMPLED_ROWS, HELD_OUT)


def scan_results(tasks: list[Any], lazily: bool) -> Iterable[Any]:
    """The tasks' results in order. With `lazily`, no other task starts until the first one's result has been taken."""
    return chain(engine.stream(tasks[:1]), engine.stream(tasks[1:])) if lazily else engine.stream(tasks)


def _apply(rows: Rows, function: Callable[..., Any], *args: Any) -> Any:
    return function(_keyed(rows.purchases()), *args)

"""Split a matrix without reading its log again. Whatever has a row for each user stays on the workers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.evaluation.cuts import LATEST, Cut, Keyed, Plan
from daskrec.evaluation.splits import HELD_OUT, scan_results
from daskrec.ids.vocabulary import Vocabulary, id_keys
from daskrec.ingest import filters
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import NEVER, Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Aggregation, MatrixBlock, Strays
from daskrec.matrix import Interactions
from daskrec.matrix.assembly import UNKNOWN_ITEM, UNKNOWN_USER
from daskrec.matrix.facts import Facts
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks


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
    facts = matrix.facts
    time_format = facts.settings.get("time_format")
    plan = Plan.of(facts.kind, facts.has_time, time_format, by, at, fraction, seed, basket_minutes)
    if until is not None and plan.by != "time":
        raise SettingError(f'until ends the window of a split by time, so it does not go with by="{plan.by}".')
    end = LATEST if until is None else filters.extent(until, "until", time_format)[1]
    blocks = _keyed_blocks(matrix, with_ids=plan.by != "time")

    def scan(function: Callable[..., Any], *args: Any, lazily: bool = False) -> Iterable[Any]:
        return scan_results([engine.task("find-split", _apply, block, function, *args) for block in blocks], lazily)

    cut = BlockRef.of(plan.cut(scan, redated=True))
    outline = _CutCounts.merge(engine.compute(engine.task("find-split", _outline, block, cut, end) for block in blocks))
    if not outline.kept or not outline.tested:
        raise SettingError(
            f"This split leaves no row {'to test on' if outline.kept else 'to train on'}. Choose another."
        )

    train_facts = replace(facts, dropped=facts.dropped | {HELD_OUT: facts.dropped.get(HELD_OUT, 0) + outline.held_out})
    if facts.has_time:
        train_facts = replace(train_facts, first_time=outline.first_time, last_time=outline.last_time)
    calls = [engine.Call(_training_block, block, cut, train_facts.aggregation) for block in blocks]
    train = _with_blocks(matrix, calls, train_facts)
    if not train.nnz:
        raise SettingError("This split leaves no purchase to train on. Choose another.")

    test_rows = [engine.Call(_test_rows, block, cut, end) for block in blocks]
    cold: dict[str, int] = {}
    if not keep_cold and not plan.by.endswith("cold"):
        test_rows, cold = _without_cold(test_rows, train)
    unweighted = Aggregation(plan.ratings, strays=facts.strays)
    calls = [engine.Call(unweighted, rows, facts.has_time) for rows in test_rows]
    test_facts = replace(facts, signal="amount", half_life=None, read=outline.tested, dropped=cold)
    return train, _with_blocks(matrix, calls, test_facts)


def items_with_rows(matrix: Interactions) -> Array:
    """For each item, whether the matrix has a row of any kind for it. A pivot of the rows would know just these."""
    found = matrix.item_counts > 0
    facts = matrix.facts
    if facts.returned or facts.event_rows or facts.has_orders:
        calls = [engine.Call(_other_items, block, matrix.shape[1]) for block in matrix.by_user.blocks]
        found |= engine.tree_reduce("find-items", np.logical_or, calls)
    return found


@dataclass(frozen=True)
class _KeyedBlock:
    """A block of users with the `id_keys` of its users and of all items. A cut by time needs no keys."""

    block: MatrixBlock
    n_items: int
    strays: Strays
    user_keys: Array
    item_keys: Array

    def purchases(self) -> Events:
        return self.block.rows_as_read(self.n_items)

    def keyed(self, events: Events, guest_orders: Array | None = None) -> Keyed:
        """Some of the block's rows as a cut sees them. For the rows of guests, their orders stand in for users."""
        entries = events.entries

        def users() -> Array:
            if guest_orders is not None:
                return id_keys(pa.array(guest_orders))
            return np.repeat(self.user_keys, entries.counts())

        return Keyed(users, lambda: self.item_keys[entries.indices], entries.values, self.strays.redated(events.times))


def _keyed_blocks(matrix: Interactions, with_ids: bool) -> list[engine.Call[_KeyedBlock]]:
    user_keys: list[Any] = [None] * len(matrix.by_user.blocks)
    item_keys = None
    if with_ids:
        calls = [engine.Call(_keys_of, ids) for ids in matrix.user_ids.blocks.blocks]
        user_keys = engine.persist(calls, name="hash-ids")
        item_keys = BlockRef.of(id_keys(matrix.item_ids.canonical))
    return [
        engine.Call(_KeyedBlock, block, matrix.shape[1], matrix.facts.strays, keys, item_keys)
        for block, keys in zip(matrix.by_user.blocks, user_keys, strict=True)
    ]


def _keys_of(ids: pa.Array) -> Array:
    return id_keys(Vocabulary(ids).canonical)


def _with_blocks(matrix: Interactions, calls: Sequence[engine.Call[MatrixBlock]], facts: Facts) -> Interactions:
    by_user = RowBlocks(matrix.by_user.divisions, engine.persist(calls, name="hold-out"))
    return Interactions.measured(matrix.user_ids, matrix.item_ids, by_user, facts)


def _apply(block: _KeyedBlock, function: Callable[..., Any], *args: Any) -> Any:
    return function(block.keyed(block.purchases()), *args)


class _CutCounts(NamedTuple):
    """How many purchases a cut keeps, holds out, and holds out within the test window; and the times that it keeps."""

    kept: int
    held_out: int
    tested: int
    first_time: int
    last_time: int

    @classmethod
    def merge(cls, parts: Sequence["_CutCounts"]) -> "_CutCounts":
        kept, held_out, tested, firsts, lasts = zip(*parts, strict=True)
        return cls(sum(kept), sum(held_out), sum(tested), min(firsts), max(lasts))


def _outline(block: _KeyedBlock, cut: Cut, end: int) -> _CutCounts:
    purchases = block.keyed(block.purchases())
    held = cut(purchases)
    held_out = int(np.count_nonzero(held))
    tested = held_out if end == LATEST else int(np.count_nonzero(held & (purchases.times <= end)))
    kept_times = [purchases.times[~held] if len(purchases.times) else purchases.times]
    for rows in map(block.keyed, block.block.interest.values()):  # a pivot's span of time includes views
        if len(rows.times):
            kept_times.append(rows.times[~cut(rows)])
    first_time = min(int(times.min(initial=LATEST)) for times in kept_times)
    last_time = max(int(times.max(initial=NEVER)) for times in kept_times)
    return _CutCounts(len(held) - held_out, held_out, tested, first_time, last_time)


def _training_block(block: _KeyedBlock, cut: Cut, aggregation: Aggregation) -> MatrixBlock:
    def is_kept(events: Events, guest_orders: Array | None) -> Array:
        return ~cut(block.keyed(events, guest_orders))

    return aggregation.again(block.block, block.n_items, is_kept)


def _test_rows(block: _KeyedBlock, cut: Cut, end: int) -> Events:
    events = block.purchases()
    rows = block.keyed(events)
    return events.where(cut(rows) if end == LATEST else cut(rows) & (rows.times <= end))


def _without_cold(
    test_rows: Sequence[engine.Call[Events]], train: Interactions
) -> tuple[list[engine.Call[Events]], dict[str, int]]:
    """Each block's test rows whose user and item have a training row, and the counts of the others by reason."""
    known_items = BlockRef.of(items_with_rows(train))
    blocks = [(rows, trained, known_items) for rows, trained in zip(test_rows, train.by_user.blocks, strict=True)]
    counts = np.sum(engine.compute(engine.task("count-cold", _count_cold, *args) for args in blocks), axis=0).tolist()
    cold = {reason: count for reason, count in zip((UNKNOWN_USER, UNKNOWN_ITEM), counts, strict=True) if count}
    return [engine.Call(_warm_rows, *args) for args in blocks], cold


def _other_rows(block: MatrixBlock) -> list[Csr]:
    """The users' rows that may have left no pair in the matrix: returns, and views or the like."""
    return [*filter(None, [block.returned]), *(events.entries for events in block.interest.values())]


def _other_items(block: MatrixBlock, n_items: int) -> Array:
    """For each item, whether it is among the `_other_rows` or in a guest's order."""
    found = np.zeros(n_items, bool)
    for table in _other_rows(block):
        found[table.indices] = True
    if block.guests:
        found[block.guests.rows.entries.indices] = True
    return found


def _are_known(test: Events, trained: MatrixBlock, known_items: Array) -> tuple[Array, Array]:
    """For each test row, whether its user has a training row, and whether its item has."""
    known_users = np.logical_or.reduce([table.counts() > 0 for table in (trained.pairs, *_other_rows(trained))])
    return known_users[test.entries.entry_rows()], known_items[test.entries.indices]


def _count_cold(test: Events, trained: MatrixBlock, known_items: Array) -> tuple[int, int]:
    users, items = _are_known(test, trained, known_items)
    return int(np.count_nonzero(~users)), int(np.count_nonzero(users & ~items))


def _warm_rows(test: Events, trained: MatrixBlock, known_items: Array) -> Events:
    return test.where(np.logical_and(*_are_known(test, trained, known_items)))

"""Line up data that a model is judged on with its training matrix, and refuse rows that are in that matrix."""

import math
from typing import Any, NamedTuple

import numpy as np

from daskrec import engine
from daskrec.errors import LogError
from daskrec.ids.matching import match_ids
from daskrec.ingest import Log
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import AMOUNT, DAY, NO_TIMES, RATING, Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.overlap import common_rows
from daskrec.matrix.interactions import Interactions
from daskrec.matrix.overlap import time_precision
from daskrec.matrix.pivoting import aligned
from daskrec.storage.blocks import BlockRef

# Without times, a purchase that was taken in looks like a repeat. It is a leak only if nearly all test pairs are in
# training, where the log's own repeat rate would have brought at least this many new ones.
NEARLY_ALL = 0.98
FEWEST_NEW_PAIRS = 10


class Overlap(NamedTuple):
    """Counts of test rows, or of test pairs where there are no times."""

    common: int  # also in training
    exposed: int  # no later than training's last row, and so could be
    total: int


def held_out(
    test: Log | Interactions,
    trained: Interactions,
    source: str,
    *,
    exact_ids: bool = False,
    in_sample: bool = False,
    overridable: bool = True,
) -> Interactions:
    """A log `aligned` with the training matrix, or a matrix as it is, once its ids and its rows have been checked.

    source: names the data in messages. exact_ids: as in `match_ids`. in_sample: rows of training are welcome.
    overridable: whether the caller has `in_sample` as an option, for the message to name.
    """
    sources = test.sources if isinstance(test, Log) else test.facts.sources
    # The two sides of a split come from the same files, so they spell their ids alike.
    exact_ids = exact_ids or (bool(sources) and set(sources) == set(trained.facts.sources))
    codes = None
    if isinstance(test, Interactions):
        test = test.with_event_weights(None)
    if isinstance(test, Log):
        test = aligned(test.purchases(), trained, None if exact_ids else source)
    elif not test.has_ids_of(trained):
        users = match_ids(test.user_ids.canonical, trained.user_ids, source, "user", exact_ids=exact_ids, report=False)
        items = match_ids(test.item_ids.canonical, trained.item_ids, source, "item", exact_ids=exact_ids, report=False)
        codes = users, items
    if not in_sample and (leak := _leak(test, trained, codes)):
        override = " To measure the fit to training rows, give in_sample=True (--in-sample)." if overridable else ""
        raise LogError(
            f"The model has already taken in rows of {source}: {leak}. That is a leak, and the figures would be too "
            f"good. Train on the other side of a split, or keep only the later rows with since= (--since).{override}"
        )
    return test


def _leak(test: Interactions, trained: Interactions, codes: tuple[Array, Array] | None) -> str | None:
    """What shows that test rows are in training, beyond the doubles that the training log has itself."""
    timed = test.facts.has_time and trained.facts.has_time
    strays = test.facts.stray_times or trained.facts.stray_times  # which the first and last times leave out
    if timed and not strays and test.facts.first_time // DAY > trained.facts.last_time // DAY:
        return None
    # A spreadsheet drops the seconds, or the time of day, so rows are compared at the coarser of the two precisions.
    unit = max(time_precision(test), time_precision(trained)) if timed else 1
    overlap = _overlap(test, trained, codes, unit)
    if not overlap.common:
        return None
    counted = f"{overlap.common:,} of its {overlap.total:,}"
    pairs = int(trained.item_buyers.sum())
    rows = max(trained.facts.read - sum(trained.facts.dropped.values()) - sum(trained.facts.event_rows.values()), pairs)
    repeated = min(2 * (1 - pairs / rows), 1.0)  # at most this share of the rows shares its pair with another
    if timed:
        tasks = (engine.task("find-doubles", _count_doubles, block, unit) for block in trained.by_user.blocks)
        doubled = sum(engine.compute(tasks)) / max(trained.facts.ledger_rows, 1)
        if _is_beyond_chance(overlap, doubled):
            return f"{counted} rows are in training, with the same user, item and {'date' if unit == DAY else 'time'}"
    elif test.facts.kind == trained.facts.kind == "rating":
        if _is_beyond_chance(overlap, repeated):
            return f"{counted} ratings are in training, with the same user and item"
    elif overlap.common >= NEARLY_ALL * overlap.total:
        single = sum(engine.compute(engine.task("find-singles", _count_singles, b) for b in trained.by_user.blocks))
        if max(1 - repeated, min(single / rows, 1.0)) * overlap.total >= FEWEST_NEW_PAIRS:
            return f"{counted} pairs of user and item are in training, with at least their amounts"
    return None


def _is_beyond_chance(overlap: Overlap, share: float) -> bool:
    """`share` of the training rows have a double. An honest split parts doubles at no higher a rate."""
    if overlap.common == overlap.total:
        return True
    expected = max(overlap.exposed, overlap.common) * min(2 * share, (1 + share) / 2)
    return overlap.common > expected + 3 * math.sqrt(expected) + 2


def _overlap(test: Interactions, trained: Interactions, codes: tuple[Array, Array] | None, unit: int) -> Overlap:
    items = None if codes is None else BlockRef.of(codes[1])
    kinds = test.facts.kind, trained.facts.kind

    def task(block: Any, start: int, stop: int) -> Any:
        if codes is None:
            old = engine.span(trained.by_user, start, stop)
            known = None
        else:
            users = codes[0][start:stop]
            old = BlockRef.spill(trained.by_user.rows(np.maximum(users, 0)))
            known = BlockRef.of(users >= 0)
        arguments = known, items, kinds, trained.facts.last_time, unit
        return engine.task("find-overlap", _count_overlap, old, block, *arguments)

    blocks = zip(test.by_user.blocks, test.by_user.ranges(), strict=True)
    counts = list(engine.stream(task(block, start, stop) for block, (start, stop) in blocks if stop > start))
    return Overlap(*np.sum(counts, axis=0).tolist())


def _count_overlap(
    old: MatrixBlock,
    new: MatrixBlock,
    known: Array | None,
    items: Array | None,
    kinds: tuple[str, str],
    last_time: int,
    unit: int,
) -> Overlap:
    """known, items: where the two have other ids, whether `old` has each user, and its code for each item."""
    if old.events and new.events:
        mine = _comparable(_recoded(new.events, known, items), unit)
        common = common_rows(_comparable(old.events, unit), mine)
        return Overlap(common, int(np.count_nonzero(mine.times <= last_time)), mine.entries.nnz)
    pairs = _recoded(Events(_plain_pairs(new, kinds[0]), NO_TIMES), known, items).entries
    taken_in = _plain_pairs(old, kinds[1])
    places = taken_in.find(pairs.entry_rows(), pairs.indices)
    before, after = taken_in.values[places[places >= 0]], pairs.values[places >= 0]
    if kinds[0] != kinds[1]:
        return Overlap(len(before), pairs.nnz, pairs.nnz)
    contained = before == after if kinds[0] == "rating" else before >= after
    return Overlap(int(contained.sum()), pairs.nnz, pairs.nnz)


def _comparable(events: Events, unit: int) -> Events:
    """The rows with their times rounded down to the unit, and without values, which two logs may read differently."""
    entries, times = events
    return Events(entries.with_values(np.zeros(entries.nnz, np.float32)), times - times % unit)


def _plain_pairs(block: MatrixBlock, kind: str) -> Csr:
    """Without the weighting that a pivot may have applied."""
    return block.events.aggregate(RATING if kind == "rating" else AMOUNT)[0] if block.events else block.bought


def _recoded(events: Events, known: Array | None, items: Array | None) -> Events:
    if known is None or items is None:
        return events
    kept = events.where(known[events.entries.entry_rows()] & (items[events.entries.indices] >= 0))
    entries = kept.entries
    shape = (len(known), int(items.max(initial=0)) + 1)
    return Events.sort(entries.entry_rows(), items[entries.indices], entries.values, kept.times, shape)


def _count_doubles(block: MatrixBlock, unit: int) -> int:
    """The rows that have the user, item and time of another row."""
    assert block.events
    entries, times = _comparable(block.events, unit)
    same = (np.diff(entries.entry_rows()) == 0) & (np.diff(entries.indices) == 0) & (np.diff(times) == 0)
    return int(np.count_nonzero(np.append(same, False) | np.append(False, same)))


def _count_singles(block: MatrixBlock) -> int:
    """The pairs that were bought once. Their share of the rows estimates how often a new row is a new pair."""
    return int(np.count_nonzero(_plain_pairs(block, "amount").values == 1))

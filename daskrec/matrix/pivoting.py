"""The pivot: from a log's rows to sparse stripes, by user and by item."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.engine.resources import release_freed_memory
from daskrec.errors import LogError, SettingError
from daskrec.io import Log, Rows
from daskrec.io.log import require_log
from daskrec.kernels.jit import Array
from daskrec.kernels.stripe import Folding, Stripe
from daskrec.limits import Limits
from daskrec.matrix import merging, shuffle
from daskrec.matrix.coded import Coded, encode
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.interactions import Facts, Interactions
from daskrec.matrix.vocabulary import Vocabulary

MOST_BLOCKS = 4096
MOST_IDS = 2**31 - 1


def pivot(log: Log, blocks: int | None = None, signal: str = "amount", half_life: float | None = None) -> Interactions:
    """Turn a log into a sparse users × items matrix.

    blocks: stripes on each side; by default as many as suit the threads and the memory at hand.
    signal: a pair's weight is its "amount", or its "occasions", the distinct days with a purchase.
    half_life: days after which a purchase counts half, back from the log's last row that is no stray.
    """
    require_log(log)
    Limits(int, 1, MOST_BLOCKS, optional=True).checked("blocks", blocks)
    check_weighting(log.kind, log.has_time, signal, half_life)
    facts = Facts(log.kind, log.has_time, signal, half_life, log.settings, list(log.sources), log.stamps)
    matrix = assemble(read_tasks(log), facts, blocks)
    if not matrix.nnz:
        raise LogError("No pair of user and item has an amount above 0: every purchase is cancelled by a return.")
    if half_life is not None or signal == "occasions":
        matrix.facts.require_dates('signal="occasions"' if half_life is None else "half_life")
    return matrix


def check_weighting(kind: str, has_time: bool, signal: str, half_life: float | None) -> None:
    if signal not in ("amount", "occasions"):
        raise SettingError(f'signal must be "amount" or "occasions", not {signal!r}.')
    if half_life is not None and not (isinstance(half_life, int | float | np.number) and 0 < half_life < math.inf):
        raise SettingError(f"half_life must be a number of days above 0, not {half_life!r}.")
    if signal == "occasions" or half_life is not None:
        if kind == "rating":
            raise SettingError("signal and half_life weigh amounts. A pair of a rating log keeps its latest rating.")
        if not has_time:
            raise SettingError('signal="occasions" and half_life need times. Name the column with time= (--time).')


def reweighted(matrix: Interactions, weighting: dict[str, Any]) -> Interactions:
    """What `pivot` would give with this weighting, from the rows that the matrix keeps."""
    folding = replace(matrix.folding, **weighting)
    return matrix if folding == matrix.folding else matrix.derive("reweigh", _refolded, folding, **weighting)


def _refolded(stripe: Stripe, first_user: int, folding: Folding) -> Stripe:
    assert stripe.ledger
    return folding(stripe.ledger, True)


def read_tasks(log: Log) -> list[Any]:
    return log.tasks(encode, engine.resources().passing_bytes, log.kind == "rating", name="read-and-encode")


def stripe_tasks(matrix: Interactions) -> list[Any]:
    """The rows behind a matrix, as parts for another pivot."""
    users, items = matrix.user_ids.canonical, engine.hold(matrix.item_ids.canonical)
    rated = matrix.facts.kind == "rating"
    return [
        engine.task(
            "unpivot", Coded.of_stripe, block, engine.hold(pa.concat_arrays([users[a:b]])), items, rated, store=True
        )
        for block, (a, b) in zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True)
    ]


def with_ids(matrix: Interactions, users: pa.Array, items: pa.Array) -> Interactions:
    """The matrix with an empty row or column for each of these canonical ids that it lacks."""
    users, items = (
        ids.filter(side.codes(ids) < 0) for ids, side in [(users, matrix.user_ids), (items, matrix.item_ids)]
    )
    if not len(users) and not len(items):
        return matrix
    extra = engine.task("encode", Coded.of_ids, engine.hold(users.unique()), engine.hold(items.unique()), store=True)
    return assemble([*stripe_tasks(matrix), extra], matrix.facts)


def aligned(log: Log, matrix: Interactions) -> Interactions:
    """Another log, such as a test period, pivoted with a matrix's ids and stripes, and plain amounts.

    Rows of other users and items are counted in `facts.dropped` as "unknown user" and "unknown item".
    """
    ids = [engine.hold(Vocabulary(side.ids).prepared()) for side in matrix.vocabularies]
    everyone = engine.task("encode", _all_ids, *ids, store=True)
    tasks = [*read_tasks(log.map(_known_rows, *ids)), everyone]
    scale = matrix.scale if log.kind == "rating" else None
    return assemble(tasks, Facts(log.kind, log.has_time), bounds=matrix.by_user.bounds, scale=scale)


def _all_ids(users: Vocabulary, items: Vocabulary) -> Coded:
    return Coded.of_ids(users.canonical, items.canonical)


def _known_rows(rows: Rows, users: Vocabulary, items: Vocabulary) -> Rows:
    rows = rows.keep(users.codes(rows.users) >= 0, "unknown user")
    return rows.keep(items.codes(rows.items) >= 0, "unknown item")


def assemble(
    tasks: list[Any],
    facts: Facts,
    blocks: int | None = None,
    bounds: Array | None = None,
    scale: Histogram | None = None,
) -> Interactions:
    """Pivot the Coded parts that `tasks` make. The rows that they read are added to the counts in `facts`.

    scale: other ratings that help to tell which of these are strays.
    """
    available = engine.resources()
    available.require("pivot")
    with engine.stage("read", len(tasks)) as progress:
        parts = engine.keep(tasks, progress)
        outlines = engine.peek("outline", Coded.outline, parts)
    dropped = sum((Counter(outline.dropped) for outline in outlines), Counter(facts.dropped))
    facts = replace(facts, read=facts.read + sum(outline.read for outline in outlines), dropped=dict(dropped))
    if bounds is None and not any(outline.rows for outline in outlines):
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        raise LogError("The log has no usable rows." + (f" All were dropped ({reasons})." if reasons else ""))
    facts = facts.judged(
        Histogram.merge(outline.days for outline in outlines),
        Histogram.merge([scale or Histogram.empty(), *(outline.ratings for outline in outlines)]),
    )

    with engine.stage("encode ids"):
        (users, user_rows), (items, item_rows) = merging.merge(
            [
                (
                    [engine.piece("cut", Coded.side, part, side) for part in parts],
                    [outline.merge_bytes[side] for outline in outlines],
                    any(outline.text[side] for outline in outlines),
                )
                for side in (0, 1)
            ]
        )
    if max(len(users), len(items)) > MOST_IDS:
        raise LogError(f"The log has more than {MOST_IDS:,} users or items, which is the limit.")
    index_bytes = sum(side.ids.nbytes + 24 * len(side) for side in (users, items))
    largest = max(int(user_rows.max()) * shuffle.ROW_BYTES, 16 * len(items))
    available.require("pivot this log", task=largest, table=index_bytes)

    bounds = shuffle.stripe_bounds(user_rows, blocks) if bounds is None else bounds
    item_bounds = shuffle.stripe_bounds(np.minimum(item_rows, len(users)), blocks)
    folding = facts.folding
    with engine.stage("pivot", len(bounds) + len(item_bounds) - 2) as progress:
        rows = [outline.rows for outline in outlines]
        stripes = shuffle.by_user(parts, rows, (users, items), user_rows, bounds, folding, facts.has_time, progress)
        ids = Vocabulary(users.ids), Vocabulary(items.ids)
        matrix = Interactions.of_stripes(*ids, stripes, facts, item_bounds, progress)
    if sum(rows) * shuffle.ROW_BYTES > available.usable:
        release_freed_memory()
    return matrix

"""The pivot: from a log's rows to sparse blocks of users."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.errors import LogError, SettingError
from daskrec.ids.matching import match_ids
from daskrec.ids.types import labels
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest import Log, Rows
from daskrec.ingest.event_kinds import refuse_misspelt_kinds
from daskrec.ingest.log import require_log
from daskrec.ingest.overlapping_files import Sampler
from daskrec.kernels.matrix_block import Aggregation, MatrixBlock
from daskrec.limits import Limits
from daskrec.matrix.assembly import assemble, assemble_like
from daskrec.matrix.coded import Coded
from daskrec.matrix.facts import Facts
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.interactions import Interactions
from daskrec.storage.blocks import BlockRef
from daskrec.storage.memory import budget

MOST_BLOCKS = 4096


def pivot(log: Log, blocks: int | None = None, signal: str = "amount", half_life: float | None = None) -> Interactions:
    """Turn a log into a sparse users × items matrix.

    blocks: of users; by default as many as suit the threads and the memory at hand.
    signal: a pair's weight is its "amount", or its "occasions", the distinct days with a purchase.
    half_life: days after which a purchase counts half, back from the log's last row that is no stray.
    """
    require_log(log)
    Limits(int, 1, MOST_BLOCKS, optional=True).checked("blocks", blocks)
    check_weighting(log.kind, log.has_time, signal, half_life)
    facts = Facts(log.kind, log.has_time, signal, half_life, log.settings, list(log.sources), log.stamps)
    if log.cleaner.purchase:
        facts = replace(facts, chosen_weights=log.settings.get("event_weights", {}))
    matrix = Interactions.of(assemble(read_tasks(log), facts, blocks))
    _require_named_kinds(matrix, log)
    if not matrix.nnz:
        raise LogError("No pair of user and item has an amount above 0: every purchase is cancelled by a return.")
    if half_life is not None or signal == "occasions":
        matrix.facts.require_dates('signal="occasions"' if half_life is None else "half_life")
    return matrix


def _require_named_kinds(matrix: Interactions, log: Log) -> None:
    """A kind of event that no row has is probably misspelt."""
    facts = matrix.facts
    others = ", ".join(f"{kind} ({rows:,})" for kind, rows in facts.event_rows.items()) or "none"
    if facts.event_rows and sum(facts.event_rows.values()) == facts.read - sum(facts.dropped.values()):
        raise LogError(
            f"No row is a purchase, of the kind {' or '.join(map(repr, log.cleaner.purchase))}. The log's kinds of "
            f"event are {others}. Name the right one with purchase= (--purchase)."
        )
    refuse_misspelt_kinds(facts.chosen_weights or {}, facts.event_rows)
    for kind in (facts.chosen_weights or {}).keys() - facts.event_rows.keys():
        logging.getLogger("daskrec").warning("event_weights names %r, but the log's other kinds are %s", kind, others)


def check_weighting(kind: str, has_time: bool, signal: str, half_life: float | None) -> None:
    if signal not in ("amount", "occasions"):
        raise SettingError(f'signal must be "amount" or "occasions", not {signal!r}.')
    if half_life is not None and not (isinstance(half_life, int | float | np.number) and 0 < half_life < math.inf):
        raise SettingError(f"half_life must be a number of days above 0, not {half_life!r}.")
    if signal == "occasions" or half_life is not None:
        if kind == "rating":
            raise SettingError("signal and half_life weigh amounts, and this log has ratings. Leave them out.")
        if not has_time:
            raise SettingError('signal="occasions" and half_life need times. Name the column with time= (--time).')


def reweighted(matrix: Interactions, weighting: dict[str, Any]) -> Interactions:
    """What `pivot` would give with this weighting, from the rows that the matrix keeps."""
    aggregation = replace(matrix.aggregation, **weighting)
    return (
        matrix
        if aggregation == matrix.aggregation
        else matrix.derive("reweigh", _aggregated_again, matrix.shape[1], aggregation, **weighting)
    )


def _aggregated_again(block: MatrixBlock, first_user: int, n_items: int, aggregation: Aggregation) -> MatrixBlock:
    return aggregation.again(block, n_items)


def read_tasks(log: Log, with_times: bool = True) -> list[Any]:
    """A task for each partition of a log, which makes it Coded."""
    return log.tasks(_encode, log.kind == "rating", log.sampler, with_times, name="read-and-encode")


def _encode(rows: Rows, rated: bool, sampler: Sampler | None, with_times: bool) -> BlockRef[Coded]:
    coded = Coded.of_rows(rows, rated, sampler)
    return BlockRef.spill(coded if with_times else coded.without_times(), budget().shuffle_bytes)


def unpivot_tasks(matrix: Interactions) -> list[Any]:
    """The ids and the rows behind a matrix, as parts for another pivot."""
    items = BlockRef.of(matrix.item_ids.canonical)
    rated = matrix.facts.kind == "rating"
    tasks = []
    for block, users in zip(matrix.by_user.blocks, matrix.user_ids.blocks.blocks, strict=True):
        tasks.append(engine.task("unpivot", Coded.of_block, block, users, items, rated, spill="shuffle"))
        if matrix.user_rows.active < matrix.shape[0]:
            tasks.append(engine.task("unpivot", Coded.of_idle_users, block, users, matrix.shape[1], spill="shuffle"))
    return tasks


def with_ids(matrix: Interactions, users: pa.Array, items: pa.Array) -> Interactions:
    """The matrix with an empty row or column for each of these canonical ids that it lacks."""
    users = users.filter(matrix.user_ids.codes(users) < 0).unique()
    items = items.filter(matrix.item_ids.codes(items) < 0).unique()
    if not len(users) and not len(items):
        return matrix
    extra = engine.task("encode", Coded.of_ids, BlockRef.of(users), BlockRef.of(items), spill="shuffle")
    return Interactions.of(assemble([*unpivot_tasks(matrix), extra], matrix.facts))


def aligned(log: Log, matrix: Interactions, source: str | None = None) -> Interactions:
    """Another log, such as a test period, pivoted with a matrix's ids and blocks, and plain amounts.

    Rows of other users and items are counted in `facts.dropped` as "unknown user" and "unknown item".
    source: names the log in messages. With it, ids that look like damaged forms of the matrix's are refused.
    """
    if source is not None:
        log = log.map(_check_items, BlockRef.of(matrix.item_ids.prepared()), source)
    scale = matrix.scale if log.kind == "rating" else Histogram.empty()
    found, users = assemble_like(read_tasks(log), Facts(log.kind, log.has_time), matrix, scale)
    if source is not None and len(users):
        match_ids(labels(users), matrix.user_ids, source, "user", report=False)
    return Interactions.of(found)


def _check_items(rows: Rows, items: Vocabulary, source: str) -> Rows:
    match_ids(rows.items, items, source, "item", report=False)
    return rows

"""From the partitions of a log to a matrix: read them, plan the shuffle from their outlines, and run it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.engine.resources import release_freed_memory
from daskrec.errors import LogError
from daskrec.ids.types import labels, narrow
from daskrec.ingest.overlapping_files import refuse_overlaps
from daskrec.matrix import merging, shuffle
from daskrec.matrix.blocked_matrix import BlockedMatrix
from daskrec.matrix.coded import Coded, Outline
from daskrec.matrix.facts import Facts
from daskrec.matrix.histogram import Histogram
from daskrec.storage.blocks import BlockRef

MOST_IDS = 2**31 - 1
SAMPLE = 1 << 19  # users, over all partitions, from which the blocks' ranges of ids are chosen
LEAST_SAMPLE, MOST_SAMPLE = 64, 4096  # from one partition
UNKNOWN_USER = "unknown user"
UNKNOWN_ITEM = "unknown item"


def assemble(tasks: list[Any], facts: Facts, blocks: int | None = None) -> BlockedMatrix:
    """Pivot the Coded parts that `tasks` make. The rows that they read are added to the counts in `facts`."""
    parts, outlines, facts = _read(tasks, facts, Histogram.empty())
    if not any(outline.rows for outline in outlines):
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in facts.dropped.items())
        raise LogError("The log has no usable rows." + (f" All were dropped ({reasons})." if reasons else ""))
    with engine.stage("encode ids"):
        items = merging.merge(
            [engine.piece("cut", attrgetter("items"), part) for part in parts],
            [outline.item_bytes for outline in outlines],
            any(outline.text_items for outline in outlines),
        )
        _require_few_enough(len(items))
        engine.resources().require("pivot this log", task=16 * len(items), table=items.ids.nbytes + 24 * len(items))
        kind = narrow(labels([user for outline in outlines for user in outline.extremes])).type
        splitters = shuffle.sampled_splitters(outlines, kind, blocks)
    return _shuffled(parts, outlines, shuffle.Routing(splitters, items, facts.aggregation, facts.has_time), facts)[0]


def assemble_like(
    tasks: list[Any], facts: Facts, like: BlockedMatrix, scale: Histogram
) -> tuple[BlockedMatrix, pa.Array]:
    """Pivot the parts with another matrix's ids and blocks. Rows of other users and items are counted as dropped.

    scale: other ratings that help to tell which of these are strays.
    Also returns some of the users as text, among them unknown ones; none if all are known.
    """
    parts, outlines, facts = _read(tasks, facts, scale)
    routing = shuffle.Routing(like.user_ids.lasts[:-1], like.item_ids, facts.aggregation, facts.has_time, like.user_ids)
    matrix, arrivals = _shuffled(parts, outlines, routing, facts)
    unknown = {
        UNKNOWN_USER: sum(block.unknown_user_rows for block in arrivals),
        UNKNOWN_ITEM: sum(block.unknown_item_rows for block in arrivals),
    }
    matrix.facts = replace(matrix.facts, dropped=dict(Counter(facts.dropped) + Counter(unknown)))
    strangers = [block.strangers for block in arrivals if block.strangers is not None]
    return matrix, pa.concat_arrays(strangers) if strangers else labels([])


def _read(tasks: list[Any], facts: Facts, scale: Histogram) -> tuple[list[BlockRef[Coded]], list[Outline], Facts]:
    available = engine.resources()
    available.require("pivot")
    sample_size = int(np.clip(SAMPLE // len(tasks), LEAST_SAMPLE, MOST_SAMPLE))
    with engine.stage("read", len(tasks)) as progress:
        parts = engine.persist(tasks, progress)
        # A part that is lost with its worker is read again, and must then have the checksum that it had.
        outlines = engine.compute(
            engine.piece("outline", Coded.outline, part, sample_size, not available.local) for part in parts
        )
    refuse_overlaps(sample for outline in outlines for sample in outline.file_samples)
    dropped = sum((Counter(outline.dropped) for outline in outlines), Counter(facts.dropped))
    facts = replace(facts, read=facts.read + sum(outline.read for outline in outlines), dropped=dict(dropped))
    days = Histogram.merge(outline.days for outline in outlines)
    ratings = Histogram.merge([scale, *(outline.ratings for outline in outlines)])
    return parts, outlines, facts.judged(days, ratings)


def _shuffled(
    parts: list[BlockRef[Coded]], outlines: Sequence[Outline], routing: shuffle.Routing, facts: Facts
) -> tuple[BlockedMatrix, list[shuffle.Arrivals]]:
    with engine.stage("pivot", len(routing.splitters) + 1) as progress:
        users, by_user, arrivals = shuffle.by_user(parts, outlines, routing, progress)
        _require_few_enough(len(users))
        matrix = BlockedMatrix.measured(users, routing.items, by_user, facts)
    if sum(outline.size for outline in outlines) * shuffle.ROW_BYTES > engine.resources().usable:
        release_freed_memory()
    return matrix, arrivals


def _require_few_enough(ids: int) -> None:
    if ids > MOST_IDS:
        raise LogError(f"The log has more than {MOST_IDS:,} users or items, which is the limit.")

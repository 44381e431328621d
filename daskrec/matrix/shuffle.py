"""The pivot's one shuffle: move each row to the block of its user, where the users are then numbered.

Blocks are ranges of ids, so the order of all ids follows from the order within each block.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, starmap
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec import engine
from daskrec.engine.progress import Stage
from daskrec.errors import ClusterError, LogError
from daskrec.ids.blocked_vocabulary import BlockedVocabulary, block_numbers, find_in_block
from daskrec.ids.types import TEXT, as_text
from daskrec.ids.vocabulary import Vocabulary, factorize, in_order, in_type
from daskrec.kernels.csr import balanced, offsets, take, tally
from daskrec.kernels.events import NO_TIMES, Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Aggregation, MatrixBlock
from daskrec.kernels.partitioning import Columns, partition
from daskrec.matrix.coded import NO_ITEM, Coded, Outline
from daskrec.matrix.tags import GuestRuns, Tagging
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

ROW_BYTES = 80  # of working memory for one row in any step of the pivot, with an id of 8 bytes
TAG_BYTES = 40  # more, in a log with events or orders
SMALLEST, LARGEST = 100_000, 8_000_000  # rows in a block, unless asked otherwise
EXAMPLES = 10_000  # of a block's unknown users, that are compared with the known ones


def block_count(rows: int, blocks: int | None = None, row_bytes: float = ROW_BYTES) -> int:
    """Two blocks for each thread, fewer for a small log, and more if memory is short."""
    available = engine.resources()
    needed = int(rows // min(available.task_bytes // row_bytes + 1, LARGEST if blocks is None else 2**30)) + 1
    if blocks is None:
        wanted = min(rows // SMALLEST, available.threads * (2 if rows > 40 * SMALLEST else 1))
        blocks = max(wanted, math.ceil(needed / available.threads) * available.threads if needed > 1 else 1)
    return max(blocks, needed)


def row_bytes(outlines: Sequence[Outline]) -> float:
    """The working memory for one row. The pivot holds a row's user id up to three times."""
    size = max(sum(outline.size for outline in outlines), 1)
    tags = TAG_BYTES * any(outline.kinds or outline.has_orders for outline in outlines)
    return ROW_BYTES + tags + 3 * max(sum(outline.user_bytes for outline in outlines) / size - 8, 0)


def sampled_splitters(outlines: Sequence[Outline], kind: pa.DataType, blocks: int | None) -> pa.Array:
    """The last id of each block but the last, so that the blocks get about equal numbers of rows."""
    filled = [outline for outline in outlines if outline.size]
    sample = pa.concat_arrays([_converted(outline.sample, kind) for outline in filled])
    weights = np.concatenate([np.full(len(outline.sample), outline.size / len(outline.sample)) for outline in filled])
    ids, codes = numbered(sample)
    rows = np.bincount(codes, weights)
    size = row_bytes(outlines)
    # A user's rows cannot be split. Only a count that rests on many draws says much about them.
    heaviest = float(rows.max(where=np.bincount(codes) >= 16, initial=0))
    engine.resources().require("pivot this log", task=heaviest * size)
    total = int(weights.sum()) + sum(outline.guest_rows for outline in outlines)
    return ids.take(balanced(rows, block_count(total, blocks, size))[1:-1] - 1)


def numbered(ids: pa.Array) -> tuple[pa.Array, Array]:
    """The distinct ids in ascending order, and the int32 place of each id among them."""
    codes, distinct = factorize(ids.view(pa.int64()) if ids.type == pa.uint64() else ids)
    distinct = distinct.view(ids.type)
    order = in_order(distinct)
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return distinct.take(order), take(places, codes)


def _converted(ids: pa.Array, kind: pa.DataType) -> pa.Array:
    return ids if ids.type == kind else as_text(ids).cast(kind)


class Routing(NamedTuple):
    """Where the rows go. With `known` users, rows of other users and items are dropped; else every id gets a code."""

    splitters: pa.Array
    items: Vocabulary
    aggregation: Aggregation
    timed: bool
    known: BlockedVocabulary | None = None


class Arrivals(NamedTuple):
    """What became of the rows of one block. `strangers` are some of its users, first known ones and then the others."""

    rows: int
    users: int
    last_user: pa.Array
    unknown_user_rows: int = 0
    unknown_item_rows: int = 0
    strangers: pa.Array | None = None


class Shuffled(NamedTuple):
    users: BlockedVocabulary
    by_user: RowBlocks[MatrixBlock]
    arrivals: list[Arrivals]


def by_user(parts: list[BlockRef[Coded]], outlines: Sequence[Outline], routing: Routing, progress: Stage) -> Shuffled:
    """Shuffle the rows into blocks of users. This empties `parts` as it goes, so that their memory is freed."""
    count = len(routing.splitters) + 1
    sizes = np.array([outline.size + 1 for outline in outlines])
    groups = list(pairwise(balanced(sizes, max(count, 8 * engine.resources().threads))))
    tagging = Tagging.of(outlines)
    shared = BlockRef.of(routing.splitters), BlockRef.of(routing.items.prepared()), routing.timed, tagging

    def partition_task(first: int, stop: int) -> object:
        some = [parts.pop(0) for _ in range(first, stop)]
        checksums = [outline.checksum for outline in outlines[first:stop]]
        return engine.task("pivot-partition", _Partitioned.of, some, checksums, *shared, spill="shuffle")

    partitioned = engine.persist(partition_task(*ends) for ends in groups)  # type: ignore[misc]
    settings = len(routing.items), routing.aggregation, routing.timed, tagging

    def block_task(number: int, pieces: list[Any]) -> object:
        if number == count - 1 and routing.known:  # it also counts the users whose ids cannot be of the known type
            pieces += [engine.piece("pivot-cut", attrgetter("misfits"), group) for group in partitioned]
        known = routing.known.blocks.blocks[number] if routing.known else None
        return engine.task("pivot-users", _assemble, pieces, known, *settings, place=engine.place_of(number, count))

    routed = engine.routed("pivot-cut", _Partitioned.run, partitioned, count)
    results = engine.persist(starmap(block_task, enumerate(routed)), progress)  # type: ignore[arg-type]
    ids, blocks, reports = ([result.map(getitem, part) for result in results] for part in range(3))
    arrivals = [report.open() for report in reports]
    require_count(sum(block.rows for block in arrivals), sum(outline.size for outline in outlines))
    users = routing.known or BlockedVocabulary.of_blocks(
        ids, [block.users for block in arrivals], [block.last_user for block in arrivals]
    )
    return Shuffled(users, RowBlocks(users.blocks.divisions, blocks), arrivals)


class _Rows(NamedTuple):
    users: pa.Array
    items: Array
    values: Array
    times: Array
    tags: Array
    guests: Columns


class _Partitioned(NamedTuple):
    """Rows in a run for each block. `misfits` are the users that cannot have the splitters' type."""

    starts: Array
    users: pa.Array
    columns: Columns
    misfits: pa.Array
    tags: Array
    guests: GuestRuns

    @classmethod
    def of(
        cls,
        parts: Sequence[Coded],
        checksums: list[int],
        splitters: pa.Array,
        items: Vocabulary,
        timed: bool,
        tagging: Tagging | None,
    ) -> "_Partitioned":
        parts = list(parts)
        for part, checksum in zip(parts, checksums, strict=True):
            if checksum and part.checksum() != checksum:  # it was lost with its worker, and has been read again
                raise LogError("The log changed while it was being read. Run the job again once it is stable.")
        kind = splitters.type
        runs = len(splitters) + 1
        routed = [_routed(part, splitters) for part in parts]
        starts = offsets(np.array([tally(blocks, runs) for _, blocks, _ in routed], np.int64).sum(axis=0))
        columns = Columns.empty(int(starts[-1]), timed)
        cursors = starts[:-1].copy()
        tags = np.empty(int(starts[-1]) if tagging else 0, np.int64)
        done = 0
        for part, (users, blocks, fitting) in zip(parts, routed, strict=True):
            # Text travels as its position among all the texts, and is fetched afterwards.
            handles = np.arange(done, done + len(users)) if kind == TEXT else users.to_numpy().view(np.int64)
            codes = items.codes(part.items) if part.has_rows else np.array([NO_ITEM], np.int32)
            times = part.times if part.has_rows or not timed else np.zeros(len(part.users), np.int64)
            given = Columns(handles, part.codes[fitting], part.values[fitting], times[fitting] if timed else NO_TIMES)
            if tagging:  # the tags travel in the place of the users, to the same places
                tagged = given._replace(users=tagging.tags_of(part)[fitting], times=NO_TIMES)
                partition(tagged, blocks, codes, cursors.copy(), columns._replace(users=tags))
            partition(given, blocks, codes, cursors, columns)
            done += len(users)
        if kind == TEXT:
            ordered = pa.concat_arrays([users for users, _, _ in routed]).take(columns.users)
        else:
            ordered = pa.array(columns.users).view(kind)
        misfits = [
            part.users.filter(~fitting)
            for part, (_, _, fitting) in zip(parts, routed, strict=True)
            if not isinstance(fitting, slice)
        ]
        strangers = pa.concat_arrays(misfits or [pa.array([], TEXT)])
        guests = GuestRuns.of(parts, items, runs, timed)
        return cls(starts, ordered, columns._replace(users=NO_TIMES), strangers, tags, guests)

    def run(self, number: int) -> _Rows:
        rows = slice(int(self.starts[number]), int(self.starts[number + 1]))
        users = pa.concat_arrays([self.users[rows]])  # a slice would pickle with the whole array
        _, items, values, times = self.columns
        return _Rows(users, items[rows], values[rows], times[rows], self.tags[rows], self.guests.run(number))


def _routed(part: Coded, splitters: pa.Array) -> tuple[pa.Array, Array, Array | slice]:
    """The users in the splitters' type, the block of each, and the rows that have such a user."""
    usable, users = in_type(part.users, splitters.type)
    return users, block_numbers(splitters, users), slice(None) if usable is None else usable


def _assemble(
    pieces: Sequence[_Rows | pa.Array],
    known: pa.Array | None,
    n_items: int,
    aggregation: Aggregation,
    timed: bool,
    tagging: Tagging | None,
) -> tuple[BlockRef[pa.Array] | None, BlockRef[MatrixBlock], Arrivals]:
    """A block's ids, unless they are `known` already, its rows of the matrix, and an account of what arrived."""
    pieces = list(pieces)
    runs = [piece for piece in pieces if isinstance(piece, _Rows)]
    misfits = [piece for piece in pieces if not isinstance(piece, _Rows)]
    users = pa.concat_arrays([run.users for run in runs])
    items, values, times, tags = (np.concatenate(column) for column in list(zip(*runs, strict=True))[1:-1])
    guests = Columns(*map(np.concatenate, zip(*(run.guests for run in runs), strict=True)))
    del pieces, runs
    if known is None:
        ids, rows = numbered(users)
        arrivals = Arrivals(len(rows), len(ids), pa.concat_arrays([ids[-1:]]))
    else:
        ids = known
        rows = find_in_block(known, users)
        arrivals = _account(users, rows, items, misfits, len(ids))
    del users
    if not (kept := (rows >= 0) & (items >= 0)).all():
        rows = rows[kept]
        items = items[kept]
        values = values[kept]
        times = times[kept] if timed else times
        tags = tags[kept] if tagging else tags
    shape = len(ids), n_items
    if tagging:
        if not (listed := guests.items >= 0).all():
            guests = Columns(*(column[listed] if len(column) else column for column in guests))
        block = tagging.block(Columns(rows, items, values, times), tags, guests, shape, aggregation, timed)
    else:
        block = aggregation(Events.sort(rows, items, values, times, shape), timed)
    if not np.isfinite(block.pairs.values).all():
        raise LogError("The amounts of one user and item add up to more than 3e38. Check value= (--value).")
    return BlockRef.spill(ids) if known is None else None, BlockRef.spill(block), arrivals


def _account(users: pa.Array, rows: Array, items: Array, misfits: list[pa.Array], n_users: int) -> Arrivals:
    unknown = rows < 0
    strangers = pa.concat_arrays([as_text(users.filter(unknown)), *misfits])
    examples = pa.concat_arrays(
        [as_text(pc.unique(users.filter(~unknown)[:EXAMPLES])[:100]), pc.unique(strangers)[:EXAMPLES]]
    )
    unknown_items = int(np.count_nonzero(~unknown & (items < 0)))
    arrived = len(rows) + sum(map(len, misfits))
    return Arrivals(
        arrived, n_users, pa.array([], users.type), len(strangers), unknown_items, examples if len(strangers) else None
    )


def require_count(arrived: int, sent: int) -> None:
    if arrived != sent:
        raise ClusterError(f"{sent:,} rows went into a shuffle and {arrived:,} came out. Did the log change meanwhile?")

"""Merge the ids of all partitions into one sorted vocabulary for each side."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.io.ids import TEXT, alike, as_text, narrow
from daskrec.kernels.csr import balanced
from daskrec.kernels.hashing import GOLDEN
from daskrec.kernels.jit import Array
from daskrec.matrix.vocabulary import Vocabulary, factorize, in_order, keys

MERGE_BYTES = 60  # to merge one id, beyond twice its own size
SKETCH = 256  # hashes, from which the number of distinct ids is estimated to within some 6%
BATCH = 2_000_000  # new ids that may wait, repeats and all, before they are added to the known ones


class Counted(NamedTuple):
    """Distinct ids, and the number of rows of each."""

    ids: pa.Array
    counts: Array

    def merge_bytes(self) -> int:
        return MERGE_BYTES * len(self.ids) + 2 * self.ids.nbytes

    def where(self, keep: Array) -> "Counted":
        return Counted(self.ids.filter(keep), self.counts[keep])

    def hashes(self) -> Array:
        return keys(self.ids).view(np.uint64) * GOLDEN


def _distinct(parts: Sequence[Counted]) -> Counted:
    if len(filled := [part for part in parts if len(part.ids)]) == 1:
        return Counted(filled[0].ids, filled[0].counts.astype(np.int64))
    codes, ids = factorize(pa.concat_arrays([part.ids for part in parts]))
    return Counted(ids, np.bincount(codes, np.concatenate([part.counts for part in parts]), len(ids)).astype(np.int64))


def _merge(parts: Sequence[Counted], text: bool, bucket: int = 0, buckets: int = 1, batch: int = BATCH) -> Counted:
    """The ids of one hash bucket. Memory follows their number, however many parts repeat them."""
    known = Counted(pa.array([], TEXT if text else pa.int64()), np.empty(0, np.int64))
    waiting: list[Counted] = []
    index = Vocabulary(known.ids)
    for part in parts:
        part = Counted(as_text(part.ids), part.counts) if text else part
        if buckets > 1:
            part = part.where((part.hashes() >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32) == bucket)
        if sum(len(some.ids) for some in waiting) > max(batch, len(known.ids) // 2):
            del index
            known, waiting = _distinct([known, *waiting]), []
            index = Vocabulary(known.ids)
        if len(index):
            codes = index.codes(part.ids)
            np.add.at(known.counts, codes, np.where(codes < 0, 0, part.counts).astype(np.int64))
            part = part.where(codes < 0)
        waiting.append(part)
    del index
    return _distinct([known, *waiting])


def _sketch(parts: Sequence[Counted]) -> tuple[Array, int]:
    """The smallest hashes, and the number of ids."""
    smallest, total = np.empty(0, np.uint64), 0
    for part in parts:
        hashes, total = part.hashes(), total + len(part.ids)
        few = np.sort(hashes)[:SKETCH] if len(smallest) < SKETCH else hashes[hashes < smallest[-1]]
        smallest = np.union1d(smallest, few)[:SKETCH]
    return smallest, total


def _buckets(groups: list[list[Any]], size: int, room: int) -> int:
    """How many ways to split ids that take `size` bytes with their repeats, so that each bucket fits a task."""
    if size <= room:
        return 1
    sketches, totals = zip(*engine.compute(engine.task("count-ids", _sketch, parts) for parts in groups), strict=True)
    smallest = np.unique(np.concatenate(sketches))[:SKETCH]
    distinct = min(len(smallest) * 2.0**64 / (float(smallest[-1]) + 1), sum(totals))
    return int(1.5 * distinct * size / sum(totals) // room) + 1


def _sorted(parts: Sequence[Counted], text: bool | None = None) -> tuple[Vocabulary, Array]:
    """Sort parts that share no ids or, with `text`, merge them first."""
    parts = list(parts) if text is None else [_merge(parts, text)]
    ids = narrow(pa.concat_arrays(alike(*(part.ids for part in parts))))
    order = in_order(ids)
    return Vocabulary(ids.take(order)), np.concatenate([part.counts for part in parts])[order]


def merge(sides: Sequence[tuple[list[Any], list[int], bool]]) -> list[tuple[Vocabulary, Array]]:
    """Each side's vocabulary, with the rows of each id.

    A side comes as its Counted parts (arguments for tasks), their `merge_bytes`, and whether any has text.
    Ids that are too many for one task are split by hash. Threads that this leaves idle take groups of the parts.
    """
    available = engine.resources()
    room = available.task_bytes
    finals: list[Any] = []
    batch = min(BATCH, room // (6 * MERGE_BYTES))
    for parts, sizes, text in sides:

        def grouped(count: int, parts: list[Any] = parts, sizes: list[int] = sizes) -> list[list[Any]]:
            return [parts[a:b] for a, b in pairwise(balanced(np.add(sizes, 1), min(count, sum(sizes) // 20_000_000)))]

        buckets = _buckets(grouped(available.threads), sum(sizes), room)
        groups = grouped(max(available.threads // buckets, available.workers))
        merged = [
            [engine.task("merge-ids", _merge, some, text, bucket, buckets, batch, store=True) for some in groups]
            for bucket in range(buckets)
        ]
        if buckets == 1:
            finals.append(engine.task("sort-ids", _sorted, merged[0], text if len(groups) > 1 else None))
        else:
            whole = (engine.task("merge-ids", _merge, same, text) if len(same) > 1 else same[0] for same in merged)
            finals.append(_sorted(list(engine.stream(whole))))
    computed = iter(engine.compute(final for final in finals if not isinstance(final, tuple)))
    return [final if isinstance(final, tuple) else next(computed) for final in finals]

"""Merge the items of all partitions into one sorted vocabulary."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.ids.types import TEXT, alike, as_text, narrow
from daskrec.ids.vocabulary import Vocabulary, factorize, in_order, keys
from daskrec.kernels.csr import balanced
from daskrec.kernels.hashing import GOLDEN
from daskrec.kernels.jit import Array

MERGE_BYTES = 60  # to merge one id, beyond twice its own size
SKETCH = 256  # hashes, from which the number of distinct ids is estimated to within some 6%
BATCH = 2_000_000  # new ids that may wait, repeats and all, before they are added to the known ones
TASK_BYTES = 20_000_000  # less is not worth a task of its own


def merge_bytes(ids: pa.Array) -> int:
    """The working memory that merging these distinct ids takes."""
    return MERGE_BYTES * len(ids) + 2 * ids.nbytes


def merge(parts: list[Any], sizes: list[int], text: bool) -> Vocabulary:
    """parts: each partition's distinct ids, as arguments for tasks. sizes: their `merge_bytes`. text: whether any are.

    Ids that are too many for one task are split by hash. Threads that this leaves idle take groups of the parts.
    """
    available = engine.resources()

    def grouped(count: int) -> list[list[Any]]:
        divisions = balanced(np.add(sizes, 1), min(count, sum(sizes) // TASK_BYTES))
        return [parts[start:stop] for start, stop in pairwise(divisions)]

    buckets = _count_buckets(grouped(available.threads), sum(sizes), available.task_bytes)
    groups = grouped(max(available.threads // buckets, available.workers))
    batch = min(BATCH, available.task_bytes // (6 * MERGE_BYTES))
    merged = []
    for bucket in range(buckets):
        same = [
            engine.task("merge-ids", _merge, some, text, bucket, buckets, batch, spill="resident") for some in groups
        ]
        merged.append(engine.task("merge-ids", _merge, same, text) if len(same) > 1 else same[0])
    return Vocabulary(_sorted(list(engine.stream(merged))))


def _hashes(ids: pa.Array) -> Array:
    return keys(ids).view(np.uint64) * GOLDEN


def _distinct(parts: Sequence[pa.Array]) -> pa.Array:
    filled = [part for part in parts if len(part)]
    return filled[0] if len(filled) == 1 else factorize(pa.concat_arrays(parts))[1]


def _merge(parts: Sequence[pa.Array], text: bool, bucket: int = 0, buckets: int = 1, batch: int = BATCH) -> pa.Array:
    """The ids of one hash bucket. Memory follows their number, however many parts repeat them."""
    known = Vocabulary(pa.array([], TEXT if text else pa.int64()))
    waiting: list[pa.Array] = []
    for part in parts:
        part = as_text(part) if text else part
        if buckets > 1:
            part = part.filter((_hashes(part) >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32) == bucket)
        if sum(map(len, waiting)) > max(batch, len(known) // 2):
            known = Vocabulary(known.ids)  # without its hash table, which would double the memory
            known = Vocabulary(_distinct([known.ids, *waiting]))
            waiting = []
        waiting.append(part.filter(known.codes(part) < 0) if len(known) else part)
    known = Vocabulary(known.ids)
    return _distinct([known.ids, *waiting])


def _sketch(parts: Sequence[pa.Array]) -> tuple[Array, int]:
    """The smallest hashes, and the number of ids."""
    smallest = np.empty(0, np.uint64)
    total = 0
    for part in parts:
        hashes = _hashes(part)
        total += len(part)
        few = np.sort(hashes)[:SKETCH] if len(smallest) < SKETCH else hashes[hashes < smallest[-1]]
        smallest = np.union1d(smallest, few)[:SKETCH]
    return smallest, total


def _count_buckets(groups: list[list[Any]], size: int, room: int) -> int:
    """How many ways to split ids that take `size` bytes with their repeats, so that each bucket fits a task."""
    if size <= room:
        return 1
    sketches, totals = zip(*engine.compute(engine.task("count-ids", _sketch, parts) for parts in groups), strict=True)
    smallest = np.unique(np.concatenate(sketches))[:SKETCH]
    distinct = min(len(smallest) * 2.0**64 / (float(smallest[-1]) + 1), sum(totals))
    return int(1.5 * distinct * size / sum(totals) // room) + 1


def _sorted(parts: Sequence[pa.Array]) -> pa.Array:
    """Merge parts that share no ids."""
    ids = narrow(pa.concat_arrays(alike(*parts)))
    return ids.take(in_order(ids))

"""Divide a log's inputs into partitions that are bounded in rows, in bytes of text and in files."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from daskrec.ingest import inputs
from daskrec.ingest.inputs import Partition, Piece
from daskrec.ingest.sources import Located

THREADS = 8
MOST_PIECES = 128  # in one partition
SMALL_ROWS = 20_000
SMALL_STEP = 16  # of the files with fewer rows than this, one in so many is measured


def plan_partitions(located: Located) -> tuple[Partition, ...]:
    """The partitions in file order."""
    pool = ThreadPoolExecutor(THREADS)
    try:
        # Threads pay off where the time goes on waiting for a server or on decompression.
        each = pool.map if len(located) > 1 and any(one.is_slow for one, _ in located) else map
        weights = _weights(located, each)
        found = list(each(lambda place, weight: place[0].pieces(place[1], weight), located, weights))
    finally:
        pool.shutdown(cancel_futures=True)
    return _grouped([piece for pieces in found for piece in pieces])


def _weights(located: Located, each: Callable[..., Iterable[Any]]) -> list[float]:
    """The `Piece.weight` of each input. A small file that is not measured gets that of the last one that was."""
    measured = [i for i, (one, _) in enumerate(located) if i % SMALL_STEP == 0 or one.estimated_rows >= SMALL_ROWS]
    widths = dict(zip(measured, each(lambda i: located[i][0].text_bytes(located[i][1]), measured), strict=True))
    weights = []
    width = 0.0
    for i in range(len(located)):
        width = widths.get(i, width)
        weights.append(max(width / inputs.ROW_TEXT, 1.0))
    return weights


def _grouped(pieces: Sequence[Piece]) -> tuple[Partition, ...]:
    """Neighbouring pieces together, in partitions of about `partition_rows`."""
    size = inputs.partition_rows(sum(piece.rows * piece.weight for piece in pieces))
    partitions: list[list[Piece]] = []
    load = 0.0
    for piece in pieces:
        if not partitions or load + piece.rows * piece.weight > 1.25 * size or len(partitions[-1]) >= MOST_PIECES:
            partitions.append([])
            load = 0.0
        partitions[-1].append(piece)
        load += piece.rows * piece.weight
    return tuple(map(tuple, partitions))

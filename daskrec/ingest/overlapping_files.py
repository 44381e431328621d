"""Find two files of a log with times that hold the same rows for some period, wherever those rows stand in them.

While the log is read, each partition draws a few rows by their content and keeps their hashes. The client compares the
files' samples. Equal rows here and there are ordinary, since an item may be scanned twice. Two files overlap only if,
from the first row that they share to the last, they share most of the rows that one of them has.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ids.types import TEXT, flat
from daskrec.ids.vocabulary import id_keys
from daskrec.ingest.inputs import Partition
from daskrec.ingest.log_frames import has_integer_ids
from daskrec.ingest.rows import EVENT, Rows
from daskrec.kernels.events import DAY
from daskrec.kernels.hashing import GOLDEN
from daskrec.kernels.jit import Array
from daskrec.kernels.row_sampling import drawn_rows

SAMPLE_ROWS = 2**14  # from the whole log, or ROWS_PER_FILE for each file if that is more
ROWS_PER_FILE = 100
FEWEST_SHARED = 5  # rows of the sample that show an overlap
MOSTLY = 0.7  # below 1, because rows may be corrected between two exports, or held out for a test
MOST_PAIRS = 100  # of files that are compared, of those that share most rows
QUARTER_HOUR = 900_000_000  # midnight in any time zone is a multiple of this


class FileSample(NamedTuple):
    """The hashes and the times of the rows that were drawn from one file, or from a part of it."""

    name: str
    hashes: Array
    times: Array


@dataclass(frozen=True)
class Sampler:
    """Draws a `share` of the rows. With `integer_items`, no partition has text ids, so none need be spelt out."""

    share: float
    integer_items: bool

    @classmethod
    def of(cls, partitions: Sequence[Partition], files: int, joined: bool) -> "Sampler":
        rows = sum(piece.rows for pieces in partitions for piece in pieces)
        share = max(SAMPLE_ROWS, ROWS_PER_FILE * files) / rows
        return cls(share, not joined and has_integer_ids(partitions, 1))

    def draw(self, rows: Rows, codes: Array, items: pa.Array) -> list[FileSample]:
        """A sample from each file of a partition. `codes` has each row's place among the distinct `items`."""
        if rows.times is None or not rows.files.names or not len(rows):
            return []
        item_keys = _mixed(items.to_numpy() if self.integer_items else id_keys(items))
        drawn = drawn_rows(rows.times, codes, item_keys, self.share)
        times = rows.times[drawn]
        columns = [id_keys(rows.users.take(drawn)), times]
        if rows.values is not None:
            columns.append(np.nan_to_num(rows.values[drawn]).view(np.int32))
        if EVENT in rows.extra:
            columns.append(id_keys(flat(rows.extra[EVENT].take(drawn)).cast(TEXT)))
        hashes = item_keys[codes[drawn]]
        for column in columns:
            hashes = _mixed(hashes + column)
        cuts = rows.files.among(drawn).ends[:-1]
        return list(map(FileSample, rows.files.names, np.split(hashes, cuts), np.split(times, cuts)))


def _mixed(keys: Array) -> Array:
    """A hash of each int64."""
    product = keys.view(np.uint64) * GOLDEN
    return ((product ^ (product >> np.uint64(32))) * GOLDEN).view(np.int64)


def counted_twice(first: str, second: str, finding: str) -> LogError:
    """The error about two files that hold the same rows."""
    return LogError(
        f"{first} and {second} {finding}, so rows would count twice. Remove the doubled rows, or name the "
        "right files with a glob. If both are meant to count, set allow_copies=True (--allow-copies)."
    )


def refuse_overlaps(samples: Iterable[FileSample]) -> None:
    """Fail if the samples show that two files hold the same rows for a period."""
    parts = defaultdict(list)
    for sample in samples:
        parts[sample.name].append(sample[1:])
    files = [FileSample(name, *map(np.concatenate, zip(*some, strict=True))) for name, some in parts.items()]
    for first, second in _pairs_that_share_rows(files):
        if (period := _doubled_period(first, second)) is not None:
            start, end = np.datetime_as_string(period.view("datetime64[us]"), "D")
            days = f"on {start}" if start == end else f"from about {start} to {end}"
            raise counted_twice(first.name, second.name, f"overlap: they have the same rows {days}")


def _pairs_that_share_rows(files: list[FileSample]) -> list[tuple[FileSample, FileSample]]:
    """A row that stands in several files counts for each of those and the next."""
    if len(files) < 2:
        return []
    hashes = np.concatenate([file.hashes for file in files])
    if np.diff(np.sort(hashes)).all():
        return []
    order = np.argsort(hashes, kind="stable")
    owners = np.repeat(np.arange(len(files)), [len(file.hashes) for file in files])[order]
    shared = np.flatnonzero((np.diff(hashes[order]) == 0) & (np.diff(owners) > 0))
    pairs, counts = np.unique(owners[shared] * len(files) + owners[shared + 1], return_counts=True)
    likeliest = np.sort(np.argsort(-counts, kind="stable")[:MOST_PAIRS])
    suspects = pairs[likeliest][counts[likeliest] >= FEWEST_SHARED]
    return [(files[pair // len(files)], files[pair % len(files)]) for pair in suspects.tolist()]


def _doubled_period(first: FileSample, second: FileSample) -> Array | None:
    """The first and the last time of the rows that two files share, unless those may be ordinary repeats."""
    shared_times = first.times[np.intersect1d(first.hashes, second.hashes, return_indices=True)[1]]
    period = np.array([shared_times.min(), shared_times.max()])
    within = [file.hashes[(file.times >= period[0]) & (file.times <= period[1])] for file in (first, second)]
    distinct = [len(np.unique(hashes)) for hashes in within]
    # With dates alone and few customers and products, each file repeats its own rows, and so the other's by chance.
    coarse = not (shared_times % QUARTER_HOUR).any() or period[1] < DAY  # or the times are counts such as 1, 2, 3
    if coarse and sum(distinct) < 0.8 * sum(map(len, within)):
        return None
    return period if len(shared_times) >= MOSTLY * min(distinct) else None

"""Add a batch of new rows to a matrix, and never the same rows twice."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ids.blocked_vocabulary import insertion_points
from daskrec.ids.matching import match_ids
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest import Log
from daskrec.kernels.jit import Array
from daskrec.matrix.assembly import assemble
from daskrec.matrix.facts import Facts
from daskrec.matrix.interactions import Interactions
from daskrec.matrix.overlap import is_taken_in, known_files
from daskrec.matrix.pivoting import read_tasks, unpivot_tasks
from daskrec.storage.row_blocks import RowBlocks


def grown(matrix: Interactions, log: Log, *, all_new: bool = False, exact_ids: bool = False) -> Interactions | None:
    """What a pivot of the old rows and then the new ones would give; None if the matrix has these rows already.

    all_new: rows that look like old ones are new. Only the very same files, given again, are still left out.
    exact_ids: ids that look like damaged forms of known ones really are different.
    """
    old = matrix.facts
    if (log.kind, log.has_time) != (old.kind, old.has_time):
        have, given = (f"{side.kind}s {'with' if side.has_time else 'without'} times" for side in (old, log))
        raise SettingError(f"The model was trained on {have}, but the new log has {given}. Name the same columns.")
    batch = Interactions.of(assemble(read_tasks(log), Facts(log.kind, log.has_time, chosen_weights=old.chosen_weights)))
    sides = zip(("user", "item"), batch.vocabularies, matrix.vocabularies, strict=True)
    codes = [match_ids(ids.canonical, known, "the new rows", side, exact_ids=exact_ids) for side, ids, known in sides]
    batches = old.batches or ([] if old.has_time else [matrix.digest])
    if all_new:
        if batch.digest in batches and 0 < len(known_files(matrix, log)) == log.files_of_rows:
            return None
    elif batch.digest in batches or is_taken_in(matrix, log, batch, codes):
        return None
    facts = replace(
        old,
        sources=list(dict.fromkeys([*old.sources, *log.sources])),
        stamps=old.stamps | log.stamps,
        read=old.read + batch.facts.read,
        dropped=dict(Counter(old.dropped) + Counter(batch.facts.dropped)),
        batches=[*batches, batch.digest],
    )
    return Interactions.of(assemble([*unpivot_tasks(matrix), *unpivot_tasks(batch)], facts))


def carried_over(
    table: RowBlocks[Array], old: SortedIds, new: SortedIds, blank: Array, divisions: Array
) -> RowBlocks[Array]:
    """A table with a row for each `old` id, laid out for the `new` ids. Ids that it lacks get the `blank` row.

    The new ids include the old ones, so there are none to add if there are as many.
    """
    if len(old) == len(new):
        return table
    tasks = []
    for number, ((start, stop), (low, high)) in enumerate(
        zip(pairwise(divisions.tolist()), _sources(old, new, divisions), strict=True)
    ):
        ranges = [(max(first, low), min(last, high)) for first, last in table.ranges() if first < high and low < last]
        old_ids = [engine.span(old.blocks, *rows) for rows in ranges]
        old_rows = [engine.span(table, *rows) for rows in ranges]
        arguments = engine.span(new.blocks, start, stop), old_ids, old_rows, blank
        place = engine.place_of(number, len(divisions) - 1)
        tasks.append(engine.task("carry-over", _carried, *arguments, spill="resident", place=place))
    return RowBlocks(divisions, engine.persist(tasks))


def _sources(old: SortedIds, new: SortedIds, divisions: Array) -> list[tuple[int, int]]:
    """For each range of new ids, the range of old ones that it takes in. Text is in another order than numbers."""
    if old.type != new.type:
        return [(0, len(old))] * (len(divisions) - 1)
    firsts = new.take(divisions[:-1])
    starts = np.sum(list(old.blocks.map(insertion_points, firsts)), axis=0)
    return list(pairwise([*starts.tolist(), len(old)]))


def _carried(ids: pa.Array, old_ids: Sequence[pa.Array], old_rows: Sequence[Array], blank: Array) -> Array:
    rows = np.tile(blank, (len(ids), 1))
    vocabulary = Vocabulary(ids)
    for some, values in zip(old_ids, old_rows, strict=True):
        codes = vocabulary.codes(Vocabulary(some).canonical)
        rows[codes[codes >= 0]] = values if codes.min() >= 0 else values[codes >= 0]
    return rows

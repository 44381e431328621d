"""Add a batch of new rows to a matrix, and never the same rows twice."""

from collections import Counter
from dataclasses import replace

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.io import Log
from daskrec.io.matching import match_ids
from daskrec.kernels.jit import Array
from daskrec.matrix.interactions import Facts, Interactions
from daskrec.matrix.overlap import is_taken_in, known_files
from daskrec.matrix.pivoting import assemble, read_tasks, stripe_tasks
from daskrec.matrix.vocabulary import Vocabulary


def grown(matrix: Interactions, log: Log, *, all_new: bool = False, exact_ids: bool = False) -> Interactions | None:
    """What a pivot of the old rows and then the new ones would give; None if the matrix has these rows already.

    all_new: rows that look like old ones are new. Only the very same files, given again, are still left out.
    exact_ids: ids that look like damaged forms of known ones really are different.
    """
    old = matrix.facts
    if (log.kind, log.has_time) != (old.kind, old.has_time):
        have, given = (f"{side.kind}s {'with' if side.has_time else 'without'} times" for side in (old, log))
        raise SettingError(f"The model was trained on {have}, but the new log has {given}. Name the same columns.")
    batch = assemble(read_tasks(log), Facts(log.kind, log.has_time))
    sides = zip(("user", "item"), batch.vocabularies, matrix.vocabularies, strict=True)
    codes = [match_ids(ids.canonical, known, "the new rows", side, exact_ids=exact_ids) for side, ids, known in sides]
    batches = old.batches or ([] if old.has_time else [matrix.digest])
    if all_new:
        if batch.digest in batches and 0 < len(known_files(matrix, log)) == len(log.sources):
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
    return assemble([*stripe_tasks(matrix), *stripe_tasks(batch)], facts)


def carried_over(
    table: engine.Striped[Array], old: Vocabulary, new: Vocabulary, blank: Array, bounds: Array
) -> engine.Striped[Array]:
    """A table with a row for each `old` id, laid out for the `new` ids. Ids that it lacks get the `blank` row."""
    if old.ids.equals(new.ids):
        return table
    blocks = []
    for codes in np.split(old.codes(new.canonical), bounds[1:-1]):
        rows = np.empty((len(codes), len(blank)), blank.dtype)
        rows[codes < 0] = blank
        table.copy_rows(codes, rows)
        blocks.append(engine.hold(rows, spill=True))
    return engine.Striped(bounds, blocks)

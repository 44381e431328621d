"""A matrix in a saved folder: one array for each field, whatever the blocks were."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.ids.types import flat
from daskrec.ids.vocabulary import Vocabulary
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import Events
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.row_counts import RowCounts
from daskrec.matrix.blocked_matrix import BlockedMatrix
from daskrec.matrix.facts import Facts
from daskrec.matrix.transposing import even_divisions
from daskrec.storage.store import Reader, Writer
from daskrec.storage.urls import without_secrets


class _CsrWriter:
    def __init__(self, writer: Writer, name: str, rows: int, nnz: int) -> None:
        self.indptr = writer.appender(f"{name}-indptr", np.int64, (rows + 1,))
        self.indices = writer.appender(f"{name}-indices", np.int32, (nnz,))
        self.values = writer.appender(f"{name}-values", np.float32, (nnz,))
        self.indptr(np.zeros(1, np.int64))
        self.written = 0

    def append(self, block: Csr) -> None:
        self.indptr(block.indptr[1:] + self.written)
        self.indices(block.indices)
        self.values(block.values)
        self.written += block.nnz


def write(matrix: BlockedMatrix, writer: Writer) -> None:
    facts, rows = matrix.facts, matrix.shape[0]
    # A matrix that was opened from a folder of format 1 may name its files by signed URLs.
    sources = [without_secrets(source) for source in facts.sources]
    stamps = {without_secrets(source): stamp for source, stamp in facts.stamps.items()}
    writer.facts["matrix"] = asdict(replace(facts, sources=sources, stamps=stamps))
    writer.table("users", pa.table({"id": matrix.user_ids.ids, "pairs": matrix.user_counts}))
    writer.table("items", pa.table({"id": matrix.item_ids.ids, "pairs": matrix.item_counts}))
    pairs = _CsrWriter(writer, "pairs", rows, matrix.nnz)
    returned = _CsrWriter(writer, "returned", rows, facts.returned) if facts.returned else None
    if facts.has_time:
        events = _CsrWriter(writer, "rows", rows, facts.ledger_rows)
        times = writer.appender("rows-times", np.int64, (facts.ledger_rows,))
    for block in matrix.by_user:
        pairs.append(block.pairs)
        if returned:
            returned.append(block.returned or Csr.empty(len(block)))
        if block.events:
            events.append(block.events.entries)
            times(block.events.times)


def read(reader: Reader) -> BlockedMatrix:
    tables = [reader.table(side) for side in ("users", "items")]
    users, items = (flat(table["id"]) for table in tables)
    user_counts, item_counts = (table["pairs"].to_numpy() for table in tables)
    files = {
        name: [reader.rows(f"{name}-{part}") for part in Csr._fields]
        for name in ("pairs", "returned", "rows")
        if f"{name}-indptr" in reader
    }
    times: Any = reader.rows("rows-times") if "rows" in files else None

    def cut(start: int, stop: int) -> MatrixBlock:
        blocks, entries = {}, {}
        for name, (indptr, indices, values) in files.items():
            ends = indptr[start : stop + 1]
            entries[name] = slice(int(ends[0]), int(ends[-1]))
            blocks[name] = Csr(ends - ends[0], indices[entries[name]], values[entries[name]])
        events = Events(blocks["rows"], times[entries["rows"]]) if "rows" in blocks else None
        return MatrixBlock(blocks["pairs"], blocks.get("returned"), events)

    sizes = np.diff(files["rows"][0][:]) if "rows" in files else user_counts
    by_user = reader.blocks(even_divisions(sizes), cut)
    user_ids = BlockedVocabulary.of(users, by_user.divisions)
    facts = Facts(**reader.facts["matrix"])
    return BlockedMatrix(user_ids, Vocabulary(items), by_user, RowCounts.of(user_counts), item_counts, facts)

"""A matrix in a saved folder: each block of rows with its users' ids, and the items' ids and counts whole."""

from dataclasses import asdict, replace

from daskrec.engine.saved_folders import Writer, open_contents
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.ids.vocabulary import Vocabulary
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.row_counts import RowCounts
from daskrec.matrix import format1
from daskrec.matrix.blocked_matrix import BlockedMatrix
from daskrec.matrix.facts import Facts
from daskrec.storage.block_files import ARRAY, IDS, Codec
from daskrec.storage.contents import Contents
from daskrec.storage.store import Reader
from daskrec.storage.urls import without_secrets


def _encode_block(block: Array | MatrixBlock) -> dict[str, Array]:
    if not isinstance(block, MatrixBlock):
        return ARRAY.encode(block)
    parts = {"pairs": block.pairs, "returned": block.returned, "rows": block.events.entries if block.events else None}
    arrays = {f"{name}-{field}": array for name, csr in parts.items() if csr for field, array in csr._asdict().items()}
    if block.events:
        arrays["rows-times"] = block.events.times
    return arrays


def _decode_block(arrays: dict[str, Array]) -> Array | MatrixBlock:
    if "pairs-indptr" not in arrays:
        return ARRAY.decode(arrays)
    parts = {
        name: Csr(*(arrays[f"{name}-{field}"] for field in Csr._fields))
        for name in ("pairs", "returned", "rows")
        if f"{name}-indptr" in arrays
    }
    events = Events(parts["rows"], arrays["rows-times"]) if "rows" in parts else None
    return MatrixBlock(parts["pairs"], parts.get("returned"), events)


TABLE_BLOCK = Codec(_encode_block, _decode_block)  # rows of the matrix, or of a dense or a sparse table


def write(matrix: BlockedMatrix, writer: Writer) -> None:
    facts, counts = matrix.facts, matrix.user_rows
    # A matrix that was opened from a folder of format 1 may name its files by signed URLs.
    sources = [without_secrets(source) for source in facts.sources]
    stamps = {without_secrets(source): stamp for source, stamp in facts.stamps.items()}
    writer.facts["matrix"] = asdict(replace(facts, sources=sources, stamps=stamps))
    writer.facts["users"] = {"rows": counts.rows, "largest": counts.largest, "active": counts.active}
    writer.row_blocks("ids", "users", matrix.user_ids.blocks, IDS)
    writer.row_blocks("matrix", "users", matrix.by_user, TABLE_BLOCK)
    writer.value("last-ids", matrix.user_ids.lasts, IDS)
    writer.array("pairs-by-users", counts.cells)
    writer.value("items", matrix.item_ids.ids, IDS)
    writer.array("pairs-by-item", matrix.item_counts)


def read(reader: Reader) -> BlockedMatrix:
    return read_with_contents(reader)[0]


def read_with_contents(reader: Reader) -> tuple[BlockedMatrix, Contents | format1.Format1Contents]:
    """A folder's matrix, and the means to read its other arrays and tables."""
    if reader.facts["format"] == 1:
        earlier = format1.Format1Contents(reader)
        return format1.read_matrix(earlier), earlier
    contents = open_contents(reader)
    matrix = BlockedMatrix(
        BlockedVocabulary(contents.row_blocks("ids", IDS), contents.value("last-ids", IDS)),
        Vocabulary(contents.value("items", IDS)),
        contents.row_blocks("matrix", TABLE_BLOCK),
        RowCounts(cells=contents.array("pairs-by-users"), **reader.facts["users"]),
        contents.array("pairs-by-item"),
        Facts(**reader.facts["matrix"]),
    )
    return matrix, contents

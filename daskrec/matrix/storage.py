"""A matrix in a saved folder: each block of rows with its users' ids, and the items' ids and counts whole."""

from dataclasses import asdict, replace

from daskrec.engine.saved_folders import Writer, open_contents
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.ids.vocabulary import Vocabulary
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import NO_TIMES, Events, OrderLines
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

_INTEREST = "interest-"  # followed by the kind of event


def _encode_block(block: Array | MatrixBlock) -> dict[str, Array]:
    if not isinstance(block, MatrixBlock):
        return ARRAY.encode(block)
    tables = {"pairs": block.pairs, "returned": block.returned, "bought": block.purchased}
    rows = {"rows": block.events, "guests": block.guests and block.guests.rows}
    rows |= {_INTEREST + kind: events for kind, events in block.interest.items()}
    if block.orders and not block.events:
        tables["lines"] = block.orders.rows.entries
    tables |= {name: events.entries for name, events in rows.items() if events}
    arrays = {f"{name}-{field}": array for name, csr in tables.items() if csr for field, array in csr._asdict().items()}
    arrays |= {f"{name}-times": events.times for name, events in rows.items() if events}
    keyed = {"orders": block.orders, "guests": block.guests}
    return arrays | {f"{name}-keys": lines.keys for name, lines in keyed.items() if lines}


def _decode_block(arrays: dict[str, Array]) -> Array | MatrixBlock:
    if "pairs-indptr" not in arrays:
        return ARRAY.decode(arrays)
    names = [name.removesuffix("-indptr") for name in arrays if name.endswith("-indptr")]
    tables = {name: Csr(*(arrays[f"{name}-{field}"] for field in Csr._fields)) for name in names}
    rows = {name: Events(table, arrays.get(f"{name}-times", NO_TIMES)) for name, table in tables.items()}
    return MatrixBlock(
        tables["pairs"],
        tables.get("returned"),
        rows.get("rows"),
        {name.removeprefix(_INTEREST): events for name, events in rows.items() if name.startswith(_INTEREST)},
        tables.get("bought"),
        OrderLines(rows.get("rows") or rows["lines"], arrays["orders-keys"]) if "orders-keys" in arrays else None,
        OrderLines(rows["guests"], arrays["guests-keys"]) if "guests" in rows else None,
    )


TABLE_BLOCK = Codec(_encode_block, _decode_block)  # rows of the matrix, or of a dense or a sparse table


def write(matrix: BlockedMatrix, writer: Writer) -> None:
    facts = matrix.facts
    counts = matrix.user_rows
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

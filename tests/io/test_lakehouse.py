"""Delta and Iceberg tables whose deleted rows are still in their data files, as Spark and Flink leave them."""

import json
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskrec
from daskrec.errors import LogError

ROWS = pa.table({"user": [1, 2, 3, 4], "item": ["a", "b", "c", "d"]})
DELETED = [1, 3]
LIVE = [(1, "a"), (3, "c")]


def z85(data):
    alphabet = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    numbers = struct.unpack(f">{len(data) // 4}I", data)
    return bytes(alphabet[number // 85**place % 85] for number in numbers for place in range(4, -1, -1)).decode()


def deletion_vector(folder, inline):
    """Delta's description of a roaring bitmap of the deleted rows, which stands in the log or in a file."""
    bitmap = struct.pack("<IQIIIHHI2H", 1681511377, 1, 0, 12346, 1, 0, len(DELETED) - 1, 16, *DELETED)
    vector = {"sizeInBytes": len(bitmap), "cardinality": len(DELETED)}
    if inline:
        return vector | {"storageType": "i", "pathOrInlineDv": z85(bitmap)}
    name = uuid.UUID(int=7)
    framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (folder / f"deletion_vector_{name}.bin").write_bytes(framed)
    return vector | {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1}


@pytest.mark.parametrize("inline", [True, False])
def test_the_rows_of_a_deletion_vector_are_gone(tmp_path, inline, listed):
    folder = tmp_path / "my sales"
    pytest.importorskip("deltalake").write_deltalake(folder, ROWS)
    first_commit = map(json.loads, (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    file = next(action["add"] for action in first_commit if "add" in action)
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    commit = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": file["path"], "dataChange": True}},
        {"add": file | {"deletionVector": deletion_vector(folder, inline)}},
    ]
    (folder / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    log = daskrec.read_log(folder, "user", "item")
    assert listed(log) == LIVE
    assert log.sources == (str(folder),)  # by which outputs are kept from replacing it


@pytest.fixture
def iceberg(tmp_path):
    catalog = pytest.importorskip("pyiceberg.catalog.memory").InMemoryCatalog("test", warehouse=tmp_path.as_uri())
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.sales", ROWS.schema)
    table.append(ROWS)
    return table


def add_delete_file(table, path, rows, content, **more):
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
    from pyiceberg.typedef import Record

    pq.write_table(rows, path)
    file = DataFile.from_args(
        content=DataFileContent[content],
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        **more,
    )
    file.spec_id = 0
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)


def test_the_rows_of_a_position_delete_file_are_gone(iceberg, tmp_path, listed):
    (data,) = iceberg.scan().plan_files()
    positions = pa.table({"file_path": [data.file.file_path] * len(DELETED), "pos": DELETED})
    add_delete_file(iceberg, tmp_path / "deletes.parquet", positions, "POSITION_DELETES")
    iceberg.append(ROWS[:2].set_column(0, "user", [[5, 6]]))
    for source in iceberg, iceberg.metadata_location:
        assert sorted(listed(daskrec.read_log(source, "user", "item"))) == [*LIVE, (5, "a"), (6, "b")]


def test_a_table_with_equality_deletes_is_refused(iceberg, tmp_path):
    add_delete_file(iceberg, tmp_path / "deletes.parquet", ROWS.take(DELETED), "EQUALITY_DELETES", equality_ids=[1])
    with pytest.raises(LogError, match="equality deletes"):
        daskrec.read_log(iceberg, "user", "item")

"""Joins, JSON Lines, nested fields, Arrow streams and tables."""

import gzip
import json
import sqlite3

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskrec
from daskrec.engine import _compat
from daskrec.errors import LogError
from daskrec.ingest import inputs, joining, preview
from daskrec.ingest.text import records
from daskrec.storage.locations import InMemory

ORDERS = "order_id,customer,status,at\no1,ann,paid,2025-01-02\no2,bob,voided,2025-01-03\no3,,paid,2025-01-04\n"
LINES = "order_id,sku,qty\no1,tea,2\no2,tea,1\no9,ink,1\no1,mug,1\no3,pen,1\n"
EVENTS = [
    {"user_pseudo_id": "a", "event_name": "page_view", "items": []},
    {"user_pseudo_id": "a", "event_name": "view_item", "items": [{"item_id": "tea", "item_name": "Tea"}]},
    {
        "user_pseudo_id": "b",
        "event_name": "purchase",
        "items": [{"item_id": "tea", "quantity": 2}, {"item_id": "mug", "quantity": 1}],
        "ecommerce": {"transaction_id": "t1"},
    },
]


def rows_of(log):
    return log.frame.compute().astype(object).replace({np.nan: None}).to_numpy().tolist()


def write_json(path, objects):
    path.write_text("".join(json.dumps(one) + "\n" for one in objects))
    return path


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "orders.csv").write_text(ORDERS)
    (tmp_path / "lines.csv").write_text(LINES)
    return tmp_path


@pytest.mark.parametrize("source", ["", "lines.csv"])
def test_the_suggested_join_reads_lines_with_their_orders(shop, source):
    found = preview(shop / source)
    log = daskrec.read_log(found.lines, **found.suggested)
    day = pd.Timestamp("2025-01-02")
    assert rows_of(log) == [["ann", "tea", 2, day, "o1"], ["ann", "mug", 1, day, "o1"]]
    assert log.counts.dropped == {"no order": 1, "status is voided": 1, "no user": 1}
    assert rows_of(daskrec.read_log(shop / "lines.csv", **json.loads(json.dumps(log.settings)))) == rows_of(log)


def test_a_join_that_could_mislead_is_refused(shop):
    with pytest.raises(LogError, match="join= and on='order_id'"):
        daskrec.read_log(shop, "customer", "sku")
    (shop / "orders.csv").write_text(ORDERS.replace("o3", "o1").replace(",at", ",qty"))
    options = {"join": shop / "orders.csv", "on": "order_id"}
    with pytest.raises(LogError, match=r"'lines\.qty' or 'orders\.qty'"):
        daskrec.read_log(shop / "lines.csv", "customer", "sku", "qty", **options)
    with pytest.raises(LogError, match="the order 'o1' stands twice"):
        daskrec.pivot(daskrec.read_log(shop / "lines.csv", "customer", "sku", "lines.qty", **options))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_join_in_many_buckets_is_what_pandas_gives(monkeypatch, lazy):
    monkeypatch.setattr(inputs, "PARTITION_ROWS", 300)
    monkeypatch.setattr(joining, "TABLE_BYTES", daskrec.engine.resources().task_bytes // 100)
    rng = np.random.default_rng(0)
    orders = pd.DataFrame({"id": [*map(str, rng.permutation(400)[:350]), "x"], "user": rng.integers(50, size=351)})
    lines = pd.DataFrame({"order": rng.integers(400, size=1000), "item": rng.integers(30, size=1000)})
    given = dd.from_pandas(orders, npartitions=3) if lazy else orders
    log = daskrec.read_log(lines, "user", "item", join=given, on=("order", "id"))
    expected = lines.assign(id=lines["order"].astype(str)).merge(orders)
    assert rows_of(log) == expected[["user", "item"]].to_numpy().tolist()
    assert len(log.join.cleaner(log.cleaner).index.buckets) > 2


@pytest.mark.parametrize("form", ["parquet", "json", "json.gz", "arrow"])
def test_a_list_gives_a_row_for_each_element(form, tmp_path):
    source = table = pa.Table.from_struct_array(pa.array(EVENTS))
    if form == "parquet":
        pq.write_table(table, source := tmp_path / "events.parquet")
    elif form != "arrow":
        source = write_json(tmp_path / "events", EVENTS)
        if form == "json.gz":
            source.write_bytes(gzip.compress(source.read_bytes()))
    suggested = preview(source).suggested
    assert suggested == {
        "user": "user_pseudo_id",
        "item": "items.item_id",
        "value": "items.quantity",
        "event": "event_name",
        "purchase": ["purchase"],
        "order": "ecommerce.transaction_id",
    }
    log = daskrec.read_log(source, **suggested)
    bought = [["b", item, units, "purchase", "t1"] for item, units in (("tea", 2), ("mug", 1))]
    assert rows_of(log) == [["a", "tea", None, "view_item", None], *bought]
    assert log.counts.dropped == {"no item": 1}


def test_plain_lists_are_named_with_brackets_and_two_lists_are_refused():
    table = pa.table({"user": [1, 2], "items": [[5, 6], None], "tags": [["x"], ["y"]]})
    assert rows_of(daskrec.read_log(table, "user", "items[]")) == [[1, 5], [1, 6]]
    with pytest.raises(LogError, match=r"'items\[\]'"):
        daskrec.read_log(table, "user", "items")
    with pytest.raises(LogError, match="different lists"):
        daskrec.read_log(table, "tags[]", "items[]")


def test_json_lines_may_change_their_types_and_gain_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_LINE", 2**10)
    monkeypatch.setattr(records, "BLOCK", 2**14)
    monkeypatch.setattr(inputs, "PARTITION_ROWS", 2000)
    early = [{"u": n % 9, "i": n, "q": 1, "note": [n, "mixed"]} for n in range(3000)]
    late = [{"u": "007", "i": 2**63 + 1, "q": 2.5, "order": 4}, {"u": 7, "i": "A", "q": "3"}, {"u": 1, "q": 1}]
    log = daskrec.read_log(write_json(tmp_path / "log.jsonl", early + late), "u", "i", "q", order="order")
    expected = [[str(row["u"]), str(row["i"]), 1, None] for row in early]
    assert rows_of(log) == [*expected, ["007", str(2**63 + 1), 2.5, "4"], ["7", "A", 3, None]]
    assert log.npartitions > 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"u": 1, "i": 2}\n{"u": 1, "i', r"line 2 .* is not a whole JSON object"),
        ('[{"u": 1, "i": 2}]', "one JSON array"),
        ('{\n  "u": 1,\n  "i": 2\n}', "one on each line"),
        ('{"u": 1, "j": 2}', "no column 'i'"),
    ],
)
def test_bad_json_is_named(text, message, tmp_path):
    (tmp_path / "log.json").write_text(text)
    with pytest.raises(LogError, match=message):
        daskrec.pivot(daskrec.read_log(tmp_path / "log.json", "u", "i"))


class Stream:
    """Another library's table, which can be read once."""

    def __init__(self, **columns):
        table = pa.table(columns)
        self.reader = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(50_000))

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def test_a_stream_beyond_its_share_of_memory_waits_in_scratch_files(monkeypatch):
    monkeypatch.setattr("daskrec.ingest.arrow_input.RESIDENT_SHARE", 0)
    numbers = np.arange(500_000)
    with dask.config.set({"daskrec.memory-limit": "2GB"}):
        log = daskrec.read_log(Stream(user=numbers % 1000, item=numbers // 1000, unused=numbers), "user", "item")
    blocks = [piece.span for pieces in log.partitions for piece in pieces]
    assert len(blocks) > 1
    assert not any(isinstance(block.location, InMemory) for block in blocks)
    assert all(list(block.open()) == [0, 1] for block in blocks)
    assert log.counts.used == daskrec.pivot(log).nnz == len(numbers)


def test_streams_serve_as_ids_pairs_and_tables():
    def text(*values):
        return pa.array(values, pa.string_view())

    model = daskrec.Popular().fit(daskrec.read_log(Stream(u=[1, 1, 1, 2, 3], i=text(*"abcad")), "u", "i"))
    lists = model.recommend(
        Stream(user=[3]),
        deny=Stream(item=text("b")),
        exclude=Stream(user=[3], item=text("a")),
        names=Stream(item=text("c"), name=text("Cup")),
    )
    assert lists[["item", "name"]].to_numpy().tolist() == [["c", "Cup"]]
    assert daskrec.read_ids(Stream(sku=text("a", "b", "a"))).to_pylist() == ["a", "b"]
    assert daskrec.read_features(Stream(sku=text("a"), price=[2.5]), "sku")["price"].to_dict() == {"a": 2.5}


def test_a_stream_that_breaks_off_is_an_error():
    def batches():
        yield pa.record_batch({"u": [1], "i": [2]})
        raise OSError("the connection was lost")

    reader = pa.RecordBatchReader.from_batches(pa.schema({"u": pa.int64(), "i": pa.int64()}), batches())
    with pytest.raises(LogError, match="the connection was lost"):
        daskrec.read_log(reader, "u", "i")


def test_a_delta_table_is_read_without_its_deleted_rows(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    rows = pa.table({"User Id": [1, 2, 3], "item": ["a", "b", "c"], "year": [2024, 2025, 2025]})
    deltalake.write_deltalake(tmp_path, rows, partition_by="year")
    deltalake.DeltaTable(tmp_path).delete("item = 'b'")
    for source in tmp_path, deltalake.DeltaTable(tmp_path):
        assert sorted(rows_of(daskrec.read_log(source, "user_id", "item"))) == [[1, "a"], [3, "c"]]
    assert rows_of(daskrec.read_log(tmp_path, 0, 1, where={"year": 2025})) == [[3, "c"]]
    with pytest.raises(LogError, match="Give this folder alone"):
        daskrec.read_log(tmp_path / "year=2025", "user_id", "item")


def test_an_iceberg_table_is_read_without_its_deleted_rows(tmp_path):
    catalog = pytest.importorskip("pyiceberg.catalog.memory").InMemoryCatalog("test", warehouse=tmp_path.as_uri())
    catalog.create_namespace("shop")
    rows = pa.table({"user": [1, 2, 3], "item": ["a", "b", "c"], "other": [0, 0, 0]})
    table = catalog.create_table("shop.sales", rows.schema)
    table.append(rows)
    table.delete("item = 'b'")
    for source in table, table.metadata_location:
        assert rows_of(daskrec.read_log(source, "user", "item")) == [[1, "a"], [3, "c"]]
    with pytest.raises(LogError, match="catalog knows its current version"):
        daskrec.read_log(table.location(), "user", "item")


def test_a_database_file_is_refused_with_lines_that_read_it(tmp_path):
    connection = sqlite3.connect(tmp_path / "shop.db")
    pd.DataFrame({"u": [1], "i": [2]}).to_sql("sales", connection, index=False)
    connection.close()
    with pytest.raises(LogError, match="an SQLite database") as refusal:
        daskrec.read_log(tmp_path / "shop.db", "u", "i")
    names = {"pandas": pd, "sqlite3": sqlite3, "daskrec": daskrec}
    for line in str(refusal.value).splitlines()[1:]:
        exec(line.strip().replace("user=..., item=...", "'u', 'i'"), names)
    assert rows_of(names["log"]) == [[1, 2]]


def test_a_log_is_read_without_the_parts_of_dask_that_it_does_not_promise(shop, monkeypatch):
    monkeypatch.delattr(_compat, "dependencies")
    log = daskrec.read_log(shop / "lines.csv", "order_id", "sku", exclude_items=["ink"])
    assert daskrec.pivot(log).nnz == 4


@pytest.mark.parametrize(("in_lines", "in_orders"), [("0099", "99"), ("99", "0099"), ("099", "0099")])
def test_order_ids_that_have_lost_their_zeros_are_refused(write, in_lines, in_orders):
    lines = write(f"order,item\n{in_lines},tea\n1000,mug\n0,ink\n", "lines.csv")
    join = {"join": write(f"order,user\n{in_orders},ann\n1000,bob\n", "orders.csv"), "on": "order"}
    with pytest.raises(LogError, match=f"'{in_lines}' is not among the orders, but '{in_orders}' is"):
        daskrec.pivot(daskrec.read_log(lines, "user", "item", **join))
    settings = daskrec.read_log(lines, "user", "item", **join, exact_ids=True).settings
    assert daskrec.read_log(lines, **settings).counts == (3, 1, {"no order": 2})


@pytest.mark.parametrize("form", ["parquet", "json"])
def test_nested_files_that_start_without_items_are_read_and_a_copy_is_refused(form, tmp_path):
    def save(name, user):
        events = [EVENTS[0]] * 5000 + [EVENTS[2]] * 30
        events = [event | {"user_pseudo_id": user, "params": [{"key": "page"}]} for event in events]
        if form == "json":
            write_json(tmp_path / name, events)
        else:
            pq.write_table(pa.Table.from_struct_array(pa.array(events)), tmp_path / name)

    save("monday", "ann")
    save("tuesday", "bob")
    columns = {"user": "user_pseudo_id", "item": "items.item_id", "event": "event_name", "purchase": "purchase"}
    assert daskrec.read_log(tmp_path, **columns).counts.used == 120
    save("tuesday (1)", "bob")
    with pytest.raises(LogError, match="same export"):
        daskrec.read_log(tmp_path, **columns)


def test_json_files_may_spell_a_key_differently(tmp_path):
    write_json(tmp_path / "old.jsonl", [{"user_id": 1, "items": [{"item_id": "tea"}]}])
    write_json(tmp_path / "renewed.jsonl", [{"userId": 2, "items": [{"itemId": "mug"}]}])
    assert rows_of(daskrec.read_log(tmp_path, "user_id", "items.item_id")) == [[1, "tea"], [2, "mug"]]


def test_json_in_utf8_keeps_its_encoding_beside_orders_in_another(write):
    lines = write('{"order": 1, "item": "thé"}\n', "lines.jsonl")
    orders = write("order,user\n1,Zoë\n".encode("cp1252"), "orders.csv")
    log = daskrec.read_log(lines, "user", "item", join=orders, on="order", encoding="cp1252")
    assert rows_of(log) == [["Zoë", "thé"]]


@pytest.mark.parametrize("form", ["parquet", "json"])
def test_an_analytics_export_that_starts_without_products_gets_a_suggestion(form, tmp_path):
    times = {"event_date": "20250101", "event_timestamp": 1735736160000000, "page": "/" * 1000}
    events = [event | times for event in [EVENTS[0] | {"event_name": "session_start"}] * 300 + EVENTS]
    if form == "json":
        write_json(tmp_path / "events", events)
    else:
        pq.write_table(pa.Table.from_struct_array(pa.array(events)), tmp_path / "events")
    expected = {"item": "items.item_id", "value": "items.quantity", "time": "event_timestamp", "purchase": ["purchase"]}
    assert preview(tmp_path).suggested.items() >= expected.items()


def test_json_numbers_among_text_keep_their_digits_and_their_decimal_point(write):
    path = write('{"u": "a", "i": 1.0, "q": "2,5"}\n{"u": 1234567890.1234567891, "i": "b", "q": 1.125}\n', "log.jsonl")
    log = daskrec.read_log(path, "u", "i", "q", decimal=",")
    assert rows_of(log) == [["a", "1", 2.5], ["1234567890.1234567891", "b", 1.125]]


def test_a_list_of_fixed_size_from_polars_gives_rows():
    items = pa.array([["a", "b"], ["c", "d"]], pa.list_(pa.string_view(), 2))
    log = daskrec.read_log(Stream(user=[1, 2], items=items), "user", "items[]", where={"user": 2})
    assert rows_of(log) == [[2, "c"], [2, "d"]]


def test_an_iceberg_table_is_read_one_file_at_a_time(tmp_path, monkeypatch):
    catalog = pytest.importorskip("pyiceberg.catalog.memory").InMemoryCatalog("test", warehouse=tmp_path.as_uri())
    catalog.create_namespace("shop")
    rows = pa.table({"user": range(30), "item": range(30)})
    table = catalog.create_table("shop.sales", rows.schema)
    for _ in range(3):
        table.append(rows)
    scan = pytest.importorskip("pyiceberg.io.pyarrow").ArrowScan
    read = scan.to_record_batches
    asked = []
    monkeypatch.setattr(scan, "to_record_batches", lambda self, files: asked.append(len(files)) or read(self, files))
    assert daskrec.read_log(table, "user", "item").counts.used == 90
    assert asked == [1, 1, 1]

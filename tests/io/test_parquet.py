import datetime as dt
import os
import subprocess
import sys
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskrec import engine
from daskrec.errors import LogError
from daskrec.ingest import preview, read_features, read_log


@pytest.fixture
def part(tmp_path):
    def part(name, row_group_size=None, **columns):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
        return path

    return part


def test_types_may_drift(part, tmp_path, listed):
    sevens = [
        pa.array([7], pa.int32()),
        pa.array([7], pa.uint64()),
        pa.array([7.0]),
        pa.array(["7"]),
        pa.array([Decimal("7.00")]),
        pa.DictionaryArray.from_arrays([1], ["unused", "7"]),
    ]
    for i, seven in enumerate(sevens):
        part(f"{i}.parquet", **dict.fromkeys("uiq" if i % 2 else "qiu", seven))
    assert listed(read_log(tmp_path, "u", "i", "q")) == [(7, 7, 7.0)] * len(sevens)


def test_large_ids_beside_nulls_stay_exact(part, tmp_path):
    part("a.parquet", u=[2**53 + 1, None, 2**53], i=pa.array([2**64 - 1, 1, 2], pa.uint64()))
    frame = read_log(tmp_path, "u", "i").frame.compute()
    assert frame.to_dict("list") == {"user": [2**53 + 1, 2**53], "item": [2**64 - 1, 2]}
    assert frame.dtypes.tolist() == ["int64", "uint64"]


def test_empty_parts_and_clutter_do_no_harm(part, write, tmp_path, whole):
    part("a.parquet")
    part("b.parquet", u=pa.array([], pa.string()), i=pa.array([], pa.float32()))
    part("c.parquet", u=[None, None], i=[None, None], t=[None, None])
    part("part-0", u=[1], i=[2], t=[1706725800])
    for name in ("_SUCCESS", ".part-0.crc", "part-0.crc", "_metadata", "_temporary/0/d.parquet"):
        write("junk", name)
    rows = whole(read_log(tmp_path, "u", "i", time="t"))
    assert (rows.users.to_pylist(), rows.dropped) == ([1], {"no user": 2})


def test_hive_folders_are_columns(part, tmp_path, listed, whole):
    part("day=2024-01-31/u=007/0.parquet", i=[1])
    part("day=2024-02-01/u=a%2Fb/0.parquet", i=[2])
    part("day=2024-02-01/u=__HIVE_DEFAULT_PARTITION__/0.parquet", i=[3])
    for source in (tmp_path, tmp_path / "day=*", tmp_path / "**" / "*.parquet"):
        log = read_log(source, "u", "i", time="day")
        assert listed(log) == [("007", 1, "2024-01-31T00:00:00"), ("a/b", 2, "2024-02-01T00:00:00")]
    assert whole(read_log(tmp_path, "u", "day")).read == 3


@pytest.mark.parametrize("row_group_size", [7, 100, 1000])
def test_a_huge_file_is_split(row_group_size, part, tiny_partitions):
    log = read_log(part("a.parquet", row_group_size, u=range(1000), i=range(1000)), "u", "i")
    parts = engine.compute(log.tasks())
    assert max(map(len, parts)) <= 200
    assert [user for rows in parts for user in rows.users.to_pylist()] == list(range(1000))


def test_tiny_files_are_grouped_in_natural_order(part, tmp_path, whole):
    for i in range(300):
        part(f"part.{i}.parquet", u=[i], i=[1])
    log = read_log(tmp_path, "u", "i")
    assert log.npartitions == 3
    assert whole(log).users.to_pylist() == list(range(300))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-20], lambda data: b"", lambda data: data[:4] + b"\xff" * 60 + data[64:]]
)
def test_a_damaged_part_is_named(damage, part, tmp_path, whole):
    part("a.parquet", u=[1], i=[1])
    bad = part("b.parquet", u=range(100), i=range(100))
    bad.write_bytes(damage(bad.read_bytes()))
    with pytest.raises(LogError, match=r"b\.parquet.*corrupt"):
        whole(read_log(tmp_path, "u", "i"))


def test_a_part_without_a_column_is_named_at_once(part, tmp_path):
    part("a.parquet", u=[1], i=[1])
    part("b.parquet", u=[1], other=[1])
    for item in ("i", 1):
        with pytest.raises(LogError, match=r"b\.parquet: there is no column 'i'"):
            read_log(tmp_path, "u", item)


def test_a_column_of_the_wrong_kind_is_named_at_once(part):
    path = part("a.parquet", u=[1], i=[1], basket=[[1, 2]], title=["tea"], flag=[True])
    for columns in ({"item": "basket"}, {"item": "i", "value": "title"}, {"item": "i", "time": "flag"}):
        with pytest.raises(LogError, match=f"column '{list(columns.values())[-1]}'"):
            read_log(path, "u", **columns)


def test_a_file_that_changes_or_goes_is_noticed(part, write, whole):
    for path in (part("a.parquet", u=[1], i=[1]), write("u,i\n1,1\n")):
        log = read_log(path, "u", "i")
        os.utime(path, (1, 1))
        with pytest.raises(LogError, match="has changed"):
            whole(log)
        path.unlink()
        with pytest.raises(LogError, match="is gone"):
            whole(log)


@pytest.mark.parametrize("row_group_size", [7, 1000])
def test_a_named_range_index_is_a_column(row_group_size, tmp_path, listed, tiny_partitions):
    ids = pd.RangeIndex(2000, 0, -2, name="id")
    path = tmp_path / "a.parquet"
    pd.DataFrame({"half": ids // 2}, ids).to_parquet(path, row_group_size=row_group_size)
    assert pq.read_schema(path).names == ["half"]
    assert read_features(path, "id")["half"].to_dict() == {i: i // 2 for i in ids}
    assert read_features(path, "id", []).index.tolist() == list(ids)
    assert listed(read_log(path, "id", "half")) == [(i, i // 2) for i in ids]

    pq.write_table(pq.read_table(path)[5:], path)
    with pytest.raises(LogError, match="no column 'id'"):
        read_features(path, "id")


@pytest.mark.parametrize("frequency", ["D", "W", "M", "Q", "h"])
def test_periods_are_their_starts(frequency, tmp_path, listed):
    frame = pd.DataFrame({"u": [1, 2], "i": [1, 2], "t": pd.PeriodIndex(["2024-01-01", None], freq=frequency)})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path, frame, frame.astype({"t": "category"})):
        assert listed(read_log(source, "u", "i", time="t")) == [(1, 1, "2024-01-01T00:00:00")]


def test_the_types_of_pandas_are_known_in_a_process_that_has_not_met_them(tmp_path):
    columns = {"month": pd.PeriodIndex(["2024-03"], freq="M"), "age": pd.IntervalIndex.from_breaks([18, 30])}
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    script = f"from daskrec import read_table; print(*read_table({str(tmp_path)!r}).to_pylist()[0].values())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed == "2024-03-01 00:00:00 18 to 30\n"


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_times_keep_their_year(store_schema, tmp_path, listed):
    times = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2024, 1, 31, 18, 30)]
    table = pa.table({"u": [1, 2, 3], "i": [1, 2, 3], "t": times})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert [row[2] for row in listed(read_log(tmp_path, "u", "i", time="t"))] == [time.isoformat() for time in times]


def test_a_preview_shows_dates_of_any_year(tmp_path):
    times = {"sold": pa.array([0, 0], pa.timestamp("ms", "UTC")), "expires": pa.array([0, 2**30], pa.date32())}
    pq.write_table(pa.table(times), tmp_path / "log.parquet")
    sold, expires = preview(tmp_path / "log.parquet").columns
    assert (sold.kind, sold.samples, expires.samples[0]) == ("time", ["1970-01-01 00:00:00"], "1970-01-01")

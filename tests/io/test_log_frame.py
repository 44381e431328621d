"""The Dask DataFrame behind a log: who reads it, how large its partitions are, and where it can be computed."""

import bz2
import gzip
import multiprocessing
import os
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

import daskrec
from daskrec import engine
from daskrec.errors import LogError
from daskrec.ingest import Rows, inputs, read_log
from daskrec.ingest.text import streams


def sales(rows=300):
    rng = np.random.default_rng(0)
    users = pd.array(rng.integers(0, 40, rows), "Int64")
    users[::50] = None
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "h")
    return pd.DataFrame({"note": "x", "u": users, "i": [f"p{i}" for i in rng.integers(0, 30, rows)], "t": times})


@pytest.fixture
def parts(tmp_path, tiny_partitions):
    """Ordinary Parquet: three files of one schema, each the size of a partition."""
    folder = tmp_path / "parts"
    folder.mkdir()
    for number, start in (2, 0), (10, 100), (11, 200):
        sales()[start : start + 100].to_parquet(folder / f"part-{number}.parquet")
    return folder


def reader_of(log):
    """The name of the first task in the frame's graph."""
    graph = log.frame.__dask_graph__()
    return {key[0].split("-")[0] for key, task in graph.items() if not task.dependencies}


def test_dask_reads_ordinary_parquet_and_from_map_the_rest(parts):
    files = sorted(parts.iterdir(), key=lambda path: int(path.stem[5:]))
    expected = sales().dropna()
    log = read_log(parts, "u", "i", time="t")
    assert type(log.frame) is dd.DataFrame
    assert reader_of(log) == {"read_parquet"}
    assert log.frame.optimize().npartitions == log.npartitions == 3
    rows = log.frame.compute()
    assert rows.to_numpy().tolist() == expected[["u", "i", "t"]].to_numpy().tolist()
    assert not rows.attrs

    backwards = read_log(files[::-1], "u", "i", time="t")
    assert reader_of(backwards) == {"read"}
    assert backwards.frame.head(1)["time"].item() == expected["t"][201]

    pd.read_parquet(files[1]).astype({"u": float}).to_parquet(files[1])
    drifting = read_log(parts, "u", "i", time="t")
    assert reader_of(drifting) == {"read"}
    pd.testing.assert_frame_equal(drifting.frame.compute(), rows)


def test_from_map_stands_in_if_dasks_parquet_engine_changes(parts, monkeypatch):
    monkeypatch.setattr("daskrec.ingest.dask_parquet.read", lambda: None)
    log = read_log(parts, "u", "i")
    assert (reader_of(log), log.counts.used) == ({"read"}, 294)


def test_counts_follow_filters_and_splits(parts):
    log = read_log(parts, "u", "i", time="t", since="2024-01-02")
    assert log.counts == (300, 271, {"no user": 6, "before since": 23})
    train, test = daskrec.split(log, at="2024-01-13")
    assert train.counts.dropped == {"no user": 6, "before since": 23, "held out": 12}
    assert (test.counts.used, len(test.frame), list(test.frame.columns)) == (12, 12, ["user", "item", "time"])


def test_errors_in_ordinary_parquet_name_file_and_column(parts):
    sales()[100:200].assign(i="4.71E+12").to_parquet(parts / "part-10.parquet")
    log = read_log(parts, "u", "i")
    assert reader_of(read_log(parts, "u", "t")) == {"read_parquet"}
    with pytest.raises(LogError, match=r"part-10\.parquet, column 'i'"):
        daskrec.pivot(log)


@pytest.mark.parametrize("used_before", [False, True])
def test_ordinary_parquet_must_not_change(used_before, parts):
    log = read_log(parts, "u", "i")
    if used_before:
        daskrec.pivot(log)
    (parts / "part-2.parquet").write_bytes(b"half")
    with pytest.raises(LogError, match=r"part-2\.parquet: the file has changed"):
        daskrec.pivot(log)


def test_the_checksums_of_ordinary_parquet_are_verified(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({"u": [0x0102030405060708, 1, 2**62], "i": [1, 2, 3]})
    pq.write_table(table, path, compression=None, use_dictionary=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(bytes(range(8, 0, -1)), bytes(8), 1))
    log = read_log(path, "u", "i")
    assert reader_of(log) == {"read_parquet"}
    with pytest.raises(LogError, match=r"a\.parquet.*corrupt"):
        daskrec.pivot(log)


@pytest.mark.parametrize("form", ["dictionary", "late", "plain", "files", "csv", "gzip", "categories"])
def test_partitions_of_long_ids_are_bounded_in_bytes(form, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PARTITION_ROWS", 40_000)
    monkeypatch.setattr("daskrec.ingest.text.records.MAX_LINE", 2**14)
    monkeypatch.setattr("daskrec.ingest.text.records.BLOCK", 2**19)
    items = [str(i % 50).ljust(1 if form == "late" and i < 5000 else 1000, "x") for i in range(20_000)]
    source = data = pd.DataFrame({"u": range(20_000), "i": pd.Categorical(items)})
    if form == "files":
        source = tmp_path
        for start in range(0, 20_000, 1000):
            data[start : start + 1000].astype({"i": str}).to_parquet(tmp_path / f"{start}.parquet")
    elif form in ("csv", "gzip"):
        source = tmp_path / "log.csv"
        data.to_csv(source, index=False, compression={"method": "gzip", "compresslevel": 0} if form == "gzip" else None)
    elif form != "categories":
        source = tmp_path / "log.parquet"
        data.astype({"i": str}).to_parquet(source, use_dictionary=form != "plain", row_group_size=10_000)
    partitions = engine.compute(read_log(source, "u", "i").tasks())
    assert max(rows.items.nbytes for rows in partitions) <= 2 * inputs.PARTITION_ROWS * inputs.ROW_TEXT
    assert Rows.concat(partitions).items.to_pylist() == items


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_large_compressed_text_is_read_once(pack, write, tiny_partitions, monkeypatch):
    path = write(pack(sales(3000).to_csv(index=False).encode()))
    log = read_log(path, "u", "i")
    assert log.npartitions > 10
    monkeypatch.setattr(streams, "_decompressed", lambda *args: pytest.fail("decompressed again"))
    assert log.frame["item"].compute().tolist() == sales(3000).dropna()["i"].tolist()
    os.utime(path, (1, 1))
    with pytest.raises(LogError, match="has changed"):
        daskrec.pivot(log)


def test_a_blank_row_is_told_from_one_that_is_empty_in_the_columns_read(write):
    log = read_log(write("u,i,note\n1,2,a\n,,\n,,b\n,,\n3,4,c\n"), "u", "i")
    assert log.counts == (3, 2, {"no user": 1})


@pytest.mark.parametrize("lazy", [False, True])
def test_a_task_holds_only_its_own_partition(lazy, tiny_partitions):
    def graph_size(rows):
        source = dd.from_pandas(sales(rows), chunksize=100) if lazy else sales(rows)
        return len(pickle.dumps(dict(read_log(source, "u", "i", exclude_items="p1").tasks()[0].dask)))

    assert graph_size(5000) < 1.2 * graph_size(500)


def test_a_partition_shares_its_memory_with_its_rows():
    rows = Rows(pa.array([1, 2]), pa.array(["a", "b"], pa.large_string()), np.ones(2, np.float32), np.arange(2), 2)
    again = Rows.from_frame(rows.to_frame("rating"))
    assert again.users.buffers()[1].address == rows.users.buffers()[1].address
    assert again.items.buffers()[2].address == rows.items.buffers()[2].address
    assert np.shares_memory(again.values, rows.values)
    assert np.shares_memory(again.times, rows.times)


def test_a_shuffled_dask_frame_is_a_source():
    shuffled = dd.from_pandas(sales(), 12).shuffle("i", shuffle_method="tasks")
    assert read_log(shuffled, "u", "i").counts == (300, 294, {"no user": 6})


def summary(log):
    train, test = daskrec.split(log.filter(min_user_interactions=7), "leave-one-out")
    return daskrec.pivot(train).to_scipy().toarray().tolist(), test.counts, len(test.frame)


def test_logs_are_read_by_the_processes_of_a_client_that_is_not_the_default(parts, write):
    packed = write(gzip.compress(sales().to_csv(index=False).encode()))
    sources = [parts, packed, sales(), dd.from_pandas(sales(), 3)]
    expected = summary(read_log(parts, "u", "i", time="t"))
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(set_as_default=False, **options) as client, client.as_current():
        assert not engine.resources().local
        for source in *sources, client.persist(sources[-1]):
            assert summary(read_log(source, "u", "i", time="t")) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_log_is_pivoted_in_a_forked_child(parts):
    log = read_log(parts, "u", "i")
    pairs = daskrec.pivot(log).nnz

    def pivot_again():
        assert daskrec.pivot(log).nnz == daskrec.pivot(read_log(parts, "u", "i")).nnz == pairs

    child = multiprocessing.get_context("fork").Process(target=pivot_again, daemon=True)
    child.start()
    child.join(300)
    assert child.exitcode == 0


def test_a_used_log_can_be_pickled(parts):
    train, _ = daskrec.split(read_log(parts, "u", "i", time="t"))
    rows = train.frame.compute()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(train)).frame.compute(), rows)

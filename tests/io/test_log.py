import datetime as dt
import gzip
import json
import pickle
import subprocess
import sys
from collections import Counter

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.sizeof import sizeof

from daskrec import engine
from daskrec.errors import LogError, SettingError
from daskrec.ingest import read_log
from daskrec.storage.blocks import BlockRef


@pytest.fixture
def sales():
    return pd.DataFrame(
        {
            "u": [1, 2.0, "3", None, 4, 5, 6],
            "i": pd.Categorical(["a", "POST", "b", "a", None, "a", "a"]),
            "q": pd.array([1, 2, 3, 4, 5, None, 7], "Int64"),
            "t": pd.to_datetime(["2024-01-01 00:00", "2024-01-02 12:00", *["2024-01-03 00:00"] * 4, None]),
        }
    )


def test_incomplete_rows_are_counted_by_reason(sales, whole):
    typed = sales.astype({"u": float})
    for source in (
        sales,
        typed.set_index("t"),
        dd.from_pandas(typed, 3),
        dd.from_pandas(typed.set_index("q"), 1, sort=False),
    ):
        rows = whole(read_log(source, "u", "i", "q", time="t"))
        assert rows.users.to_pylist() == [1, 2, 3]
        assert rows.dropped == {"no user": 1, "no item": 1, "no value": 1, "no time": 1}
        assert sizeof(rows) > 3 * 8


def test_the_frame_has_one_id_type_and_reads_back(tmp_path, tiny_partitions, listed):
    data = pd.DataFrame({"u": [str(i) for i in range(300)], "i": [*range(299), "x"], "r": 4.5, "t": 1706725800})
    log = read_log(data, "u", "i", rating="r", time="t")
    assert (log.kind, log.has_time, log.npartitions, log.sources) == ("rating", True, 3, ())
    for part in log.frame.partitions:
        assert part.compute().dtypes.equals(log.frame.dtypes)
    assert log.frame.dtypes.astype(str).tolist() == ["int64", "str", "float32", "datetime64[us]"]
    log.frame.to_parquet(tmp_path / "out")
    assert listed(read_log(tmp_path / "out", "user", "item", rating="rating", time="time")) == listed(log)


def test_steps_take_held_values_and_leave_the_log_alone(sales):
    log = read_log(sales, "u", "i", "q")
    small = log.map(lambda rows, most: rows.keep(rows.values <= most, "large"), BlockRef.of(2))
    assert engine.compute(small.tasks(lambda rows, add: len(rows) + add, 10)) == [12]
    assert engine.compute(log.tasks(len)) == [4]


@pytest.mark.parametrize(
    ("bounds", "users"),
    [
        ({"since": "2024-01-02"}, [2, 3]),
        ({"until": "2024-01-02"}, [1, 2]),
        ({"until": dt.date(2024, 1, 2)}, [1, 2]),
        ({"until": 20240102}, [1, 2]),
        ({"since": "2024", "until": "2024-01"}, [1, 2, 3]),
        ({"until": 2023}, []),
        ({"until": "2024-01-02 00:00"}, [1]),
        ({"until": pd.Timestamp("2024-01-02")}, [1]),
        ({"since": np.datetime64("2024-01-02"), "until": "2024-01-02T13:00+01:00"}, [2]),
    ],
)
def test_since_and_until(bounds, users, sales, whole):
    assert whole(read_log(sales, "u", "i", "q", time="t", **bounds)).users.to_pylist() == users


def test_settings_keep_excluded_items_but_not_the_period(sales, whole):
    log = read_log(sales, "u", np.int64(1), time="t", since="2024-01-01", exclude_items="POST").filter(
        exclude_items=[7]
    )
    assert json.loads(json.dumps(log.settings)) == {"user": "u", "item": 1, "time": "t", "exclude_items": ["POST", "7"]}
    assert whole(read_log(sales, **log.settings)).dropped["excluded item"] == 1


@pytest.mark.parametrize("least", [(3, 1), (1, 4), (3, 4)])
def test_minimums_hold_together(least, listed, tiny_partitions):
    rng = np.random.default_rng(0)
    pairs = [(str(u), int(i)) for u, i in rng.integers(0, 90, (400, 2))] + [("x", 1)] * 5
    log = read_log(pd.DataFrame(pairs), 0, 1, min_user_interactions=least[0], min_item_interactions=least[1])
    for _ in range(50):
        users, items = (Counter(side) for side in zip(*pairs, strict=True))
        pairs = [(u, i) for u, i in pairs if users[u] >= least[0] and items[i] >= least[1]]
    assert [(str(u), i) for u, i in listed(log)] == pairs


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"value": "q", "rating": "q"}, "not both"),
        ({"since": "2024-01-01"}, "time="),
        ({"time": "t", "since": "01/02/2024"}, "2024-01-31"),
        ({"time": "t", "since": "2024-02-01", "until": "2024-01-01"}, "later"),
        ({"min_user_interactions": -1}, "whole number"),
        ({"time": "t", "since": 30}, "2024-01-31"),
        ({"value": 1.5}, "name or a 0-based position"),
    ],
)
def test_bad_settings_are_refused(keywords, message, sales):
    with pytest.raises(SettingError, match=message):
        read_log(sales, "u", "i", **keywords)


def test_sources_that_hold_nothing(tmp_path, sales):
    cases = {"no such file": tmp_path / "a.csv", "no file matches": tmp_path / "*.csv", "folder is empty": tmp_path}
    for message, source in {**cases, "list of files": [], "type int": 3, "log is empty": sales[:0]}.items():
        with pytest.raises(LogError, match=message):
            read_log(source, "u", "i")


def test_a_file_named_twice_is_read_once(write, whole, monkeypatch):
    path = write("u,i\n1,2\n", "in/sales [1].csv")
    monkeypatch.chdir(path.parent)
    log = read_log([path.name, path.parent, path.parent / "*.csv"], "u", "i")
    monkeypatch.chdir(path.parent.parent)
    assert log.sources == (path.as_posix(),)
    assert whole(pickle.loads(pickle.dumps(log))).read == 1


def test_urls_go_through_fsspec(tmp_path, listed):
    fs = fsspec.filesystem("memory")
    root = f"memory://{tmp_path.name}"
    fs.pipe(f"{root}/a.csv.gz", gzip.compress(b"u,i\n1,2\n"))
    fs.pipe(f"{root}/b.parquet", pd.DataFrame({"u": [3], "i": [4]}).to_parquet())
    fs.pipe(f"{root}/c.csv.zst", pa.compress(b"u,i\n5,6\n", "zstd", asbytes=True))
    assert listed(read_log(root, "u", "i")) == [(1, 2), (3, 4), (5, 6)]
    fs.rm(root, recursive=True)


def test_importing_the_readers_leaves_dask_alone():
    code = "import sys, daskrec.ingest; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_placeholder_id_can_be_dropped(whole):
    rows = whole(read_log(pd.DataFrame({"u": [-1, 5], "i": ["a", "b"]}), "u", "i", missing=[-1, "guest"]))
    assert (rows.users.to_pylist(), rows.dropped) == ([5], {"no user": 1})

"""Results in files and in folders of parts, on every kind of store."""

import errno
import io
import os
from dataclasses import replace
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec import engine
from daskrec.errors import SettingError, StoreError
from daskrec.io.results import Results
from daskrec.storage import commits
from daskrec.storage.blocks import BlockRef
from daskrec.storage.outputs import StorePath
from tests.samples import log_of, shop

OPTIONS = {
    "none": {},
    "compression": {"compression": "zstd", "write_index": False},
    "overwrite": {"overwrite": True},
    "partitions": {"partition_on": "rank"},
    "names": {"name_function": lambda number: f"lists-{number}.parquet"},
    "summary": {"write_metadata_file": True},
}


def results(*users):
    tables = [pa.table({"user": [user], "rank": [place + 1]}) for place, user in enumerate(users)]
    return Results("write", [engine.Call(pa.table, BlockRef.of(table)) for table in tables], tables[0].schema)


def contents(path):
    fs, root = fsspec.url_to_fs(str(path))
    fs.invalidate_cache()
    return {name: fs.cat_file(name) for name in fs.find(root)}


def users_in(path):
    parts = [data for name, data in contents(path).items() if name.endswith(".parquet")]
    return sorted(user for data in parts for user in pq.read_table(io.BytesIO(data))["user"].to_pylist())


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["lists.csv", "parts"])
def test_a_pipe_is_not_replaced(name, tmp_path):
    os.mkfifo(tmp_path / name)
    with pytest.raises(StoreError, match="pipe or a device"):
        Results.of(pa.table({"user": [1]})).write(tmp_path / name)
    assert (tmp_path / name).is_fifo()


def test_to_parquet_replaces_an_earlier_run_whatever_the_options_of_either(anywhere):
    path = f"{anywhere}/lists [1]"
    for run, options in enumerate([*OPTIONS.values(), {}]):
        users = list(range(10 * run, 10 * run + 3 - run % 2))
        results(*users).to_dask().to_parquet(path, **options)
        assert users_in(path) == users
    assert len(StorePath(path).entries()) == len(users) + 1


def test_the_options_of_to_parquet_take_effect(anywhere):
    results(7, 8).to_dask().to_parquet(f"{anywhere}/lists", compression="zstd", partition_on=["rank"])
    assert StorePath(f"{anywhere}/lists").entries() == {"_daskrec.json", "rank=1", "rank=2"}
    part = next(data for name, data in contents(anywhere).items() if "rank=1" in name)
    assert pq.read_metadata(io.BytesIO(part)).row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize(
    "options",
    [*OPTIONS.values(), {"overwrite": True, "compute": False}, {"overwrite": True, "filesystem": "arrow"}],
)
def test_to_parquet_deletes_no_input_and_no_foreign_folder(tmp_path, options):
    for folder in "shop/sales", "notes":
        (tmp_path / folder).mkdir(parents=True)
        shop(100).to_parquet(tmp_path / folder / "2025.parquet")
    log = daskrec.read_log(tmp_path / "shop/sales", user="user", item="item")
    before = contents(tmp_path)
    frame = daskrec.Popular().fit(log).recommend_all()
    for path in "shop", "shop/sales", "notes":
        with pytest.raises(daskrec.DaskrecError):
            frame.to_parquet(tmp_path / path, **options)
    assert contents(tmp_path) == before


def test_a_file_put_among_partitioned_parts_is_not_deleted(tmp_path):
    results(1).to_dask().to_parquet(tmp_path / "lists", partition_on="rank")
    (tmp_path / "lists/rank=1/notes.txt").write_text("mine")
    with pytest.raises(StoreError, match=r"rank=1/notes\.txt"):
        results(2).write(tmp_path / "lists")


def test_appending_and_derived_frames_follow_the_rules_of_dask(tmp_path):
    results(1).to_dask().to_parquet(tmp_path / "lists", compression="zstd")
    results(2).to_dask().to_parquet(tmp_path / "lists", append=True)
    assert users_in(tmp_path / "lists") == [1, 2]
    frame = results(3, 4).to_dask()
    frame[frame["user"] > 3].to_parquet(tmp_path / "lists", overwrite=True)
    assert users_in(tmp_path / "lists") == [4]
    with pytest.raises(SettingError, match="compute=False"):
        frame.to_parquet(tmp_path / "later", compute=False)
    frame.copy().to_parquet(tmp_path / "later", compute=False).compute()
    assert users_in(tmp_path / "later") == [3, 4]


def test_remote_parts_are_not_overwritten_in_place(remote):
    results(1).to_dask().to_parquet(f"{remote}/lists", **OPTIONS["names"])
    with pytest.raises(StoreError, match="name_function"):
        results(2).to_dask().to_parquet(f"{remote}/lists", **OPTIONS["names"])
    assert users_in(remote) == [1]


@pytest.mark.parametrize("name", ["lists.csv", "lists.parquet", "lists"])
def test_an_interrupted_write_keeps_the_old_result(anywhere, monkeypatch, name):
    results(1, 2).write(f"{anywhere}/{name}")
    before = contents(anywhere)
    stream = Results.stream

    def cut_short(self, *args):
        yield from stream(replace(self, calls=self.calls[:1]), *args)
        interrupt()

    monkeypatch.setattr(Results, "stream", cut_short)
    with pytest.raises(KeyboardInterrupt):
        results(3, 4).write(f"{anywhere}/{name}")
    assert contents(anywhere) == before


@pytest.mark.parametrize("name", ["lists.parquet", "lists"])
def test_an_interrupted_upload_keeps_the_old_result(tmp_path, monkeypatch, name):
    path = f"memory://{tmp_path.name}/{name}"
    results(1, 2).write(path)

    def half(fs, local, remote):
        fs.pipe_file(remote, b"PAR1")
        interrupt()

    with monkeypatch.context() as patch:
        patch.setattr(type(StorePath(path).fs), "put_file", half)
        with pytest.raises(KeyboardInterrupt):
            results(3, 4).write(path)
    assert users_in(path) == [1, 2]
    results(5).write(path)
    assert users_in(path) == [5]


@pytest.mark.parametrize("known_beforehand", [True, False])
def test_a_mounted_folder_takes_parts(tmp_path, monkeypatch, known_beforehand):
    volume = tmp_path / "volume"
    volume.mkdir()

    def busy(source, target):
        if source == volume:
            raise OSError(errno.EBUSY, "Device or resource busy")
        os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "rename", busy)
    monkeypatch.setattr(Path, "is_mount", lambda path: known_beforehand and path == volume)
    for users in [1, 2], [3]:
        results(*users).write(volume)
        assert users_in(tmp_path) == users
    assert len(list(tmp_path.rglob("*"))) == 3


def test_a_writable_folder_in_a_read_only_one_takes_outputs(tmp_path, monkeypatch):
    for name in "model", "lists":
        (tmp_path / name).mkdir()
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != tmp_path and access(path, mode))
    untouched = tmp_path.stat().st_mtime_ns
    model = daskrec.Popular().fit(log_of(shop(100)))
    for _ in range(2):
        model.save(tmp_path / "model")
        daskrec.load(tmp_path / "model").lists([1000], n=1).write(tmp_path / "lists")
    assert users_in(tmp_path / "lists") == [1000]
    assert tmp_path.stat().st_mtime_ns == untouched


def test_new_parts_reach_the_disk_before_the_old_ones_go(tmp_path, monkeypatch):
    results(1).write(tmp_path / "lists")
    events = []
    remove = commits.remove
    monkeypatch.setattr(commits, "flush_to_disk", lambda path: events.append(Path(path).name))
    monkeypatch.setattr(commits, "remove", lambda fs, path: events.append("remove") or remove(fs, path))
    results(2).write(tmp_path / "lists")
    assert {"part-00000.parquet", "_daskrec.json", tmp_path.name} <= set(events[: events.index("remove")])


@given(st.lists(st.text("'=+-@1a.", min_size=1, max_size=4), min_size=1, unique=True))
def test_ids_read_back_from_csv_as_they_were(tmp_path_factory, ids):
    ids = [f"{text}x" for text in ids] + ["-5", "'-5", "'", "-"]
    path = tmp_path_factory.mktemp("csv") / "rows.csv"
    Results.of(pa.table({"user": ["u"] * len(ids), "item": ids})).write(path)
    assert not any(cell[0] in "=+-@" for cell in pd.read_csv(path, dtype=str)["item"] if cell != "-5")
    assert daskrec.read_log(path, "user", "item").frame.compute()["item"].tolist() == ids


def test_an_archive_is_an_input_if_a_member_of_it_is(tmp_path):
    with pytest.raises(StoreError, match="would replace"):
        Results.of(pa.table({"user": [1]}), (f"zip://a.csv::{tmp_path}/b.zip",)).write(tmp_path / "b.zip", "csv")


def test_a_result_without_parts_can_be_replaced(tmp_path):
    Results.of(pa.table({"user": [1], "rank": [1]})[:0]).to_dask().to_parquet(tmp_path / "lists", partition_on="rank")
    results(2).write(tmp_path / "lists")
    assert users_in(tmp_path) == [2]

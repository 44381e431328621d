"""Writers that overlap with each other, and with readers."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import fsspec
import pandas as pd
import pyarrow as pa
import pytest

import daskrec
from daskrec.errors import StoreError
from daskrec.io.results import Results
from daskrec.storage import commits
from daskrec.storage.contents import Contents
from daskrec.storage.outputs import StorePath, whole_file
from tests.samples import log_of, quick, shop

ROWS = shop(600)
OLD, FIRST, SECOND = ROWS[:400], ROWS[400:500], ROWS[500:]
MODEL = daskrec.Popular().fit(log_of(OLD))
OTHER = daskrec.Popular().fit(log_of(ROWS))


def rows_in(path):
    return daskrec.load(path).fitted.matrix.facts.read


def data_folders(path):
    return {name for name in StorePath(path).entries() if name.startswith("data-")}


def once_before(monkeypatch, owner, name, action):
    """Run `action` when the named function is first called."""
    original = getattr(owner, name)

    def interposed(*args, **options):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*args, **options)

    monkeypatch.setattr(owner, name, interposed)


@pytest.mark.parametrize("exists", [True, False])
def test_a_second_save_waits_for_the_first(tmp_path, monkeypatch, exists):
    path = tmp_path / "model"
    if exists:
        MODEL.save(path)
    second = threading.Thread(target=OTHER.save, args=[path])

    def start_second():
        second.start()
        second.join(0.3)
        assert second.is_alive()

    once_before(monkeypatch, commits.Manifest, "commit", start_second)
    MODEL.save(path)
    second.join()
    assert rows_in(path) == len(ROWS)
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]
    assert len(list(path.iterdir())) == 2


@pytest.mark.parametrize("exists", [True, False])
def test_a_remote_save_that_is_overtaken_fails_and_leaves_the_other_whole(remote, monkeypatch, exists):
    path = f"{remote}/model"
    if exists:
        MODEL.save(path)
    once_before(monkeypatch, commits.Manifest, "commit", lambda: OTHER.save(path))
    with pytest.raises(StoreError, match="another writer"):
        MODEL.save(path)
    assert rows_in(path) == len(ROWS)
    assert len(data_folders(path)) == 1


@pytest.mark.parametrize("exists", [True, False])
def test_s3_itself_refuses_a_manifest_that_comes_a_moment_late(bucket, tmp_path, monkeypatch, exists):
    path = f"s3://shop/{tmp_path.name}"
    with bucket.as_default():
        if exists:
            MODEL.save(path)
        once_before(monkeypatch, commits.Manifest, "_commit_on_s3", lambda: OTHER.save(path))
        with pytest.raises(StoreError, match="another writer"):
            MODEL.save(path)
        assert rows_in(path) == len(ROWS)


def test_a_store_without_conditions_stays_whole_when_two_commits_coincide(tmp_path, monkeypatch):
    path = f"memory://{tmp_path.name}"
    MODEL.save(path)
    once_before(monkeypatch, commits, "replacing", lambda: OTHER.save(path))
    MODEL.save(path)
    assert rows_in(path) == len(OLD)
    MODEL.save(path)
    MODEL.save(path)
    assert len(data_folders(path)) == 1


def test_an_update_does_not_undo_another(anywhere):
    path = f"{anywhere}/model"
    MODEL.save(path)
    first, second, idle = (daskrec.load(path) for _ in range(3))
    first.update(FIRST).save(path)
    for late in second.update(SECOND), idle.update(OLD):
        with pytest.raises(StoreError, match="has been replaced since"):
            late.save(f"{path}/")
    assert rows_in(path) == 500

    second.save(f"{anywhere}/elsewhere")
    first.update(SECOND).save(path)
    assert rows_in(path) == 600
    second.fit(log_of(OLD)).save(path)
    assert rows_in(path) == 400


def test_a_model_that_was_never_loaded_follows_what_it_saved(tmp_path):
    model = daskrec.Popular().fit(log_of(OLD))
    model.save(tmp_path / "model")
    copy(model).update(FIRST).save(tmp_path / "model")
    with pytest.raises(StoreError, match="has been replaced since"):
        model.update(SECOND).save(tmp_path / "model")


def test_added_items_do_not_undo_an_update(tmp_path):
    products = pd.DataFrame({"aisle": ["a", "b", "a"]}, index=["sku001", "sku002", "launch"])
    quick("hybrid").fit(log_of(OLD), item_features=products[:2]).save(tmp_path / "model")
    adding = daskrec.load(tmp_path / "model").add_items(products[2:])
    OTHER.save(tmp_path / "model")
    with pytest.raises(StoreError, match="has been replaced since"):
        adding.save(tmp_path / "model")


@pytest.mark.parametrize("read", [lambda path: daskrec.load(path).fitted.matrix, daskrec.Interactions.open])
def test_a_load_during_a_save_gets_the_new_model(anywhere, monkeypatch, read):
    path = f"{anywhere}/model"
    MODEL.save(path)
    once_before(monkeypatch, Contents, "__init__", lambda: OTHER.save(path))
    assert read(path).digest == OTHER.fitted.matrix.digest


def test_two_writers_of_one_file_both_finish(tmp_path):
    def write(text):
        for _ in range(10):
            with whole_file(StorePath(tmp_path / "lists.csv")) as file:
                file.write(text)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write, [b"first", b"the second"]))
    assert (tmp_path / "lists.csv").read_bytes() in (b"first", b"the second")
    assert len(list(tmp_path.iterdir())) == 1


def test_two_writers_of_a_folder_of_parts_both_finish(tmp_path):
    def write(user):
        for _ in range(10):
            Results.of(pa.table({"user": [user]})).write(tmp_path / "lists")

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write, [1, 2]))
    assert len(pd.read_parquet(tmp_path / "lists")) == 1
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("moment", [(commits, "upload"), (commits.Manifest, "commit")])
def test_of_two_remote_writers_of_parts_only_one_stays(remote, monkeypatch, moment):
    path = f"{remote}/lists"
    runs = [Results.of(pa.table({"user": [user]})) for user in range(3)]
    runs[0].write(path)
    once_before(monkeypatch, *moment, lambda: runs[2].write(path))
    with pytest.raises(StoreError, match="another writer"):
        runs[1].write(path)
    assert pd.read_parquet(StorePath(path).path, filesystem=StorePath(path).fs)["user"].tolist() == [2]
    with fsspec.open(f"{path}/_daskrec.json") as file:
        assert {*json.load(file)["parts"], "_daskrec.json"} == StorePath(path).entries()

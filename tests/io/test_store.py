"""Saved folders and written results: whole or not at all, and never over something else."""

import errno
import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

import daskrec
from daskrec.storage import commits, store
from daskrec.storage.outputs import StorePath
from tests.samples import log_of, quick, shop, table

ROWS = shop()
MODEL, OTHER = (quick("implicit-als", seed=seed).fit(log_of(ROWS)) for seed in (0, 1))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def saved(tmp_path):
    MODEL.save(tmp_path / "model")
    return tmp_path / "model"


def test_saving_again_replaces_the_model_and_leaves_nothing_stale(saved):
    loaded, count = daskrec.load(saved), len(contents(saved))
    OTHER.save(saved)
    assert len(contents(saved.parent)) == count
    pd.testing.assert_frame_equal(daskrec.load(saved).item_factors, OTHER.item_factors)
    pd.testing.assert_frame_equal(loaded.recommend([1000]), MODEL.recommend([1000]))
    loaded.save(saved)
    pd.testing.assert_frame_equal(daskrec.load(saved).item_factors, MODEL.item_factors)


@pytest.mark.parametrize("failing", ["flush_to_disk", "replace_on_disk"])
def test_a_full_disk_leaves_the_previous_model_as_it_was(saved, monkeypatch, failing):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(saved.parent)
    monkeypatch.setattr(commits, failing, full)
    for path in saved, saved.parent / "new":
        with pytest.raises(daskrec.DaskrecError, match="No space left"):
            OTHER.save(path)
    assert contents(saved.parent) == before


def test_a_kill_during_a_save_leaves_the_previous_model_whole(saved):
    script = (
        "import os, sys, daskrec, daskrec.storage.commits as commits; commits.replace_on_disk = lambda *_: os._exit(9);"
        "daskrec.load(sys.argv[1]).save(sys.argv[2])"
    )
    OTHER.save(saved.parent / "other")
    count = len(contents(saved))
    assert subprocess.run([sys.executable, "-c", script, saved.parent / "other", saved]).returncode == 9
    pd.testing.assert_frame_equal(daskrec.load(saved).item_factors, MODEL.item_factors)
    OTHER.save(saved)
    assert len(contents(saved)) == count


def test_what_a_killed_first_save_left_goes_with_the_next(tmp_path):
    (tmp_path / ".model [1].0123abcd.partial" / "data-0123456789ab").mkdir(parents=True)
    (tmp_path / ".model 1.0123abcd.partial").mkdir()
    MODEL.save(tmp_path / "model [1]")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".model 1.0123abcd.partial", "model [1]"]


@pytest.mark.parametrize("damage", ["missing", "cut short", "first byte", "header", "last byte"])
def test_damage_to_any_file_is_a_clear_error(saved, damage):
    for name, data in contents(saved).items():
        place = {"first byte": 0, "header": 21, "last byte": len(data) - 1}.get(damage)
        (saved / name).unlink()
        if damage == "cut short":
            (saved / name).write_bytes(data[:-3])
        elif place is not None:
            (saved / name).write_bytes(data[:place] + bytes([data[place] ^ 2]) + data[place + 1 :])
        with pytest.raises(daskrec.DaskrecError, match=name.name):
            daskrec.load(saved)
        (saved / name).write_bytes(data)


def test_a_newer_format_another_kind_and_no_folder_are_named(saved, tmp_path):
    daskrec.Interactions.open(saved).save(tmp_path / "matrix")
    with pytest.raises(daskrec.DaskrecError, match="holds a matrix, not a model"):
        daskrec.load(tmp_path / "matrix")
    with pytest.raises(daskrec.DaskrecError, match="holds a matrix, which a model will not replace"):
        MODEL.save(tmp_path / "matrix")
    with pytest.raises(daskrec.DaskrecError, match="no such folder"):
        daskrec.load(tmp_path / "nowhere")
    (saved / store.MANIFEST).write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(daskrec.DaskrecError, match="Upgrade daskrec"):
        daskrec.load(saved)


WRITERS = {
    "save": lambda model, path: model.save(path),
    "lists": lambda model, path: model.lists().write(path),
    "frame": lambda model, path: model.recommend_all().to_parquet(path),
    "vectors": lambda model, path: model.embeddings("items").to_parquet(path),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_no_output_replaces_its_input_or_a_folder_that_is_not_ours(tmp_path, write):
    for folder in "sales", "notes":
        (tmp_path / folder).mkdir()
        ROWS.to_parquet(tmp_path / folder / "part-00000.parquet")
    model = quick("nmf").fit(daskrec.read_log(tmp_path / "sales", user="user", item="item"))
    before = contents(tmp_path)
    for path in "sales", "sales/part-00000.parquet", "notes/../sales", "notes", ".":
        with pytest.raises(daskrec.DaskrecError):
            write(model, tmp_path / path)
    assert contents(tmp_path) == before


def test_lists_do_not_go_into_the_model_that_makes_them(saved):
    with pytest.raises(daskrec.DaskrecError, match="would replace or change the input"):
        daskrec.load(saved).lists().write(saved / "lists.csv")


def test_a_rerun_leaves_no_stale_parts(tmp_path):
    many = quick("nmf").fit(daskrec.pivot(log_of(ROWS), blocks=7))
    many.recommend_all(n=5).to_parquet(tmp_path / "lists")
    assert len(list(tmp_path.rglob("*.parquet"))) == 7
    MODEL.recommend_all(n=2).to_parquet(tmp_path / "lists")
    assert len(pd.read_parquet(tmp_path / "lists")) == 2 * 120
    assert [path.name for path in tmp_path.iterdir()] == ["lists"]


def test_a_saved_model_can_be_moved(saved, tmp_path):
    shutil.move(saved, tmp_path / "elsewhere [1]")
    assert len(daskrec.load(tmp_path / "elsewhere [1]").recommend([1000])) == 10


def test_ids_stay_text_in_csv_and_exact_in_parquet(tmp_path):
    items = ["=1+1", "@home", "-5", "007", 'a,"b"', "<b>"]
    model = quick("nmf").fit(log_of(table([("+49", item, 1) for item in items])))
    for name in "lists.csv", "lists.parquet":
        model.lists(exclude_seen=False).write(tmp_path / name)
    assert set(pd.read_parquet(tmp_path / "lists.parquet")["item"]) == set(items)
    text = pd.read_csv(tmp_path / "lists.csv", dtype=str)
    assert set(text["item"]) == {"'=1+1", "'@home", "-5", "007", 'a,"b"', "<b>"}
    assert set(text["user"]) == {"'+49"}


def test_a_mistyped_bucket_is_not_created(bucket):
    with pytest.raises(daskrec.DaskrecError, match="there is no 'shpo'"):
        MODEL.save("s3://shpo/model", storage_options=bucket.options)
    assert not bucket.fs.exists("shpo")


def test_a_remote_folder_with_brackets_loses_its_old_data(remote):
    for model in MODEL, OTHER:
        model.save(f"{remote}/model [1]")
    assert len(StorePath(f"{remote}/model [1]").entries()) == 2
    pd.testing.assert_frame_equal(daskrec.load(f"{remote}/model [1]").item_factors, OTHER.item_factors)


def test_credentials_that_are_limited_to_a_prefix_suffice(bucket, monkeypatch):
    call = type(bucket.fs)._call_s3

    async def within_the_prefix(fs, method, *args, **request):
        if not request.get("Key", request.get("Prefix", "")).startswith("team/") and method != "delete_objects":
            raise PermissionError("Access Denied")
        return await call(fs, method, *args, **request)

    monkeypatch.setattr(type(bucket.fs), "_call_s3", within_the_prefix)
    with bucket.as_default():
        for _ in range(2):
            MODEL.save("s3://shop/team/model")
            for name in "lists", "lists.csv":
                daskrec.load("s3://shop/team/model").lists([1000]).write(f"s3://shop/team/{name}")
        assert len(pd.read_csv("s3://shop/team/lists.csv")) == 10
        with pytest.raises(daskrec.DaskrecError, match="Access Denied"):
            MODEL.save("s3://shop/others/model")


@pytest.fixture
def served(tmp_path):
    """The address of `tmp_path` on a web server."""
    pytest.importorskip("aiohttp")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_model_loads_from_a_web_server(saved, served):
    pd.testing.assert_frame_equal(daskrec.load(f"http://{served}/model").item_factors, MODEL.item_factors)
    with pytest.raises(daskrec.DaskrecError, match="no such folder"):
        daskrec.load(f"http://{served}/other")
    with pytest.raises(daskrec.DaskrecError, match="can only be read"):
        MODEL.save(f"http://{served}/model")


def test_no_secret_is_saved_in_a_manifest(tmp_path, served, bucket):
    ROWS[:2000].to_csv(tmp_path / "old.csv", index=False)
    bucket.fs.pipe("shop/secrets/new.csv", ROWS[2000:].to_csv(index=False).encode())
    model = daskrec.Popular().fit(log_of(f"http://ana:hidden@{served}/old.csv?X-Amz-Signature=hidden"))
    model.update(log_of("s3://shop/secrets/new.csv", storage_options=bucket.options)).save(tmp_path / "model")
    manifest = (tmp_path / "model" / store.MANIFEST).read_text()
    assert "old.csv" in manifest
    assert "hidden" not in manifest


def test_a_signature_in_an_earlier_manifest_is_not_saved_again(tmp_path):
    matrix = daskrec.pivot(log_of(ROWS))
    url = "https://example.com/log.csv?sig=hidden"
    matrix.facts = replace(matrix.facts, sources=[url], stamps={url: "1 ()"})
    matrix.save(tmp_path / "matrix")
    assert "hidden" not in (tmp_path / "matrix" / store.MANIFEST).read_text()


def test_an_updated_model_still_keeps_lists_out_of_its_folder(saved):
    later = table([(1000, "new", 1, pd.Timestamp("2025-08-01"))])
    with pytest.raises(daskrec.DaskrecError, match="would replace or change the input"):
        daskrec.load(saved).update(later).lists().write(saved / store.MANIFEST, "csv")

"""Models, checkpoints and lists that worker processes write, and what happens where they cannot."""

import json
import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from distributed import Client
from distributed.comm import tcp

import daskrec
from daskrec.engine import running as running_tasks
from daskrec.engine import shared_folder
from daskrec.engine.remote import OnCluster
from daskrec.engine.resources import REFRESH
from daskrec.engine.shared_folder import SharedFolder
from daskrec.errors import FileGoneError
from daskrec.storage import commits
from daskrec.storage.blocks import BlockRef
from daskrec.storage.outputs import StorePath
from daskrec.storage.saved_blocks import SavedBlock
from daskrec.storage.scratch import scratch_folder
from daskrec.storage.store import Reader
from tests.clusters import processes
from tests.samples import log_of, quick, shop

ROWS = shop(rows=3000, users=200, items=60)


@pytest.fixture(scope="module")
def running(tmp_path_factory, bucket):
    with processes(tmp_path_factory.mktemp("cluster"), **bucket.environment) as started:
        started.start_scheduler()
        started.start_worker()
        started.start_worker()
        yield started


@contextmanager
def joined(running):
    with daskrec.cluster(running.address, dashboard_port=None) as client:
        client.wait_for_workers(2, timeout=90)
        yield client


@pytest.fixture
def written_here(monkeypatch):
    """The stem and the size of each file that this process writes."""
    files = []
    write = SharedFolder.write

    def recorded(folder, stem, *args):
        name, result = write(folder, stem, *args)
        files.append((stem, folder.fs.size(f"{folder.path}/{name}")))
        return name, result

    monkeypatch.setattr(SharedFolder, "write", recorded)
    return files


def fitted(name="implicit-als", **options):
    return quick(name).fit(daskrec.pivot(log_of(ROWS), blocks=3), **options)


def scores(model):
    return model.recommend(np.unique(ROWS["user"]), n=3)["score"]


def assert_holds_only_its_files(path):
    fs, root = fsspec.url_to_fs(str(path))
    manifest = json.loads(commits.read_if_present(fs, f"{root}/daskrec.json"))
    named = {f"{manifest['data']}/{name}" for name in manifest["files"]}
    assert set(commits.file_sizes(fs, root)) == named | {"daskrec.json"}


def test_less_than_the_user_ids_passes_through_the_client(running, tmp_path, monkeypatch, written_here):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"user": np.arange(600_000) // 3, "item": random.integers(100, size=600_000)})
    rows.to_parquet(tmp_path / "log.parquet")
    traffic = []
    to_frames, from_frames = tcp.to_frames, tcp.from_frames

    async def sending(*args, **options):
        frames = await to_frames(*args, **options)
        traffic.extend(memoryview(frame).nbytes for frame in frames)
        return frames

    async def receiving(frames, *args, **options):
        traffic.extend(memoryview(frame).nbytes for frame in frames)
        return await from_frames(frames, *args, **options)

    monkeypatch.setattr(tcp, "to_frames", sending)
    monkeypatch.setattr(tcp, "from_frames", receiving)
    with joined(running):
        log = daskrec.read_log(tmp_path / "log.parquet", user="user", item="item")
        daskrec.ImplicitALS(factors=64, iterations=2).fit(log).recommend_all().compute()
        traffic.clear()  # of the polling while the workers compiled
        model = daskrec.ImplicitALS(factors=64, iterations=2).fit(log, checkpoint=tmp_path / "checkpoint")
        model.save(tmp_path / "model")
        model.recommend_all().to_parquet(tmp_path / "lists")
    assert 0 < sum(traffic) + sum(size for _, size in written_here) < 8 * 200_000
    assert len(pd.read_parquet(tmp_path / "lists")) == 2_000_000


@pytest.mark.parametrize("name", ["implicit-als", "hybrid"])
def test_training_goes_on_from_a_checkpoint_which_the_model_does_not_need(running, bucket, tmp_path, monkeypatch, name):
    path = f"s3://shop/{tmp_path.name}"
    expected = scores(fitted(name))
    given_to_tasks = []
    monkeypatch.setattr("daskrec.engine.snapshots.can_snapshot", lambda: False)
    monkeypatch.setattr(SavedBlock, "url", property(lambda block: given_to_tasks.append(block._url) or block._url))
    with joined(running), bucket.as_default():
        model = fitted(name, checkpoint=path)
        assert_holds_only_its_files(path)
        last = Reader(StorePath(path), "checkpoint").facts["data"]
        assert any(last in url.path for url in given_to_tasks)
        bucket.fs.rm(path, recursive=True)
    np.testing.assert_allclose(scores(model), expected, atol=2e-3)


def test_a_checkpoint_changes_no_factor_where_workers_share_the_scratch_folder(running, tmp_path):
    with joined(running):
        plain, kept = (fitted(checkpoint=path).user_factors for path in (None, tmp_path / "checkpoint"))
    np.testing.assert_array_equal(plain, kept)


def test_a_saved_model_needs_no_cluster_and_survives_being_saved_over(running, anywhere, written_here):
    path = f"{anywhere}/model"
    with Client(running.address):
        model = fitted()
        expected = scores(model)
        model.save(path)
    assert all(block.location.url is not None for block in model.fitted.blocks())
    if not anywhere.startswith("arrow"):  # which the workers can import only if they find the tests
        streamed = any(stem.startswith("users") for stem, _ in written_here)
        assert streamed == anywhere.startswith("memory")
    assert_holds_only_its_files(path)
    np.testing.assert_array_equal(scores(daskrec.load(path)), expected)
    daskrec.Popular().fit(log_of(ROWS)).save(path)
    np.testing.assert_array_equal(scores(model), expected)


def test_a_model_whose_folder_is_deleted_while_workers_read_it_still_writes_its_lists(running, tmp_path):
    with joined(running):
        model = fitted()
        model.save(tmp_path / "model")
        assert not any(isinstance(block.location, OnCluster) for block in model.fitted.blocks())
        lists, expected = model.lists(n=3), scores(model)
        submit = running_tasks.submit

        def deleting_once_the_tasks_are_built(tasks):
            patch.undo()
            shutil.rmtree(tmp_path / "model")
            return submit(tasks)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(running_tasks, "submit", deleting_once_the_tasks_are_built)
            lists.write(tmp_path / "lists")
        assert not (tmp_path / "model").exists()
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "lists")["score"], expected, atol=1e-5)


def test_lists_with_and_without_options_replace_each_other(running, anywhere, written_here):
    path = f"{anywhere}/lists [1]"
    fs, root = fsspec.url_to_fs(path)
    with joined(running):
        frame = fitted().recommend_all(n=2)
        for options in {}, {"partition_on": "rank", "write_metadata_file": True}, {}:
            frame.to_parquet(path, **options)
            files = commits.file_sizes(fs, root)
            assert set(files) == {"_daskrec.json", *json.loads(fs.cat_file(f"{root}/_daskrec.json"))["parts"]}
            for names in [name for name in files if name.endswith(".parquet")], *[["_metadata"]] * bool(options):
                assert sum(pq.read_metadata(f"{root}/{name}", filesystem=fs).num_rows for name in names) == 400
    if not anywhere.startswith("arrow"):
        assert any(stem == "part" for stem, _ in written_here) == anywhere.startswith("memory")


def test_a_worker_that_is_killed_while_it_writes_leaves_nothing_behind(running, tmp_path):
    def die_at_the_first_file(flag):
        from daskrec.storage import commits

        flush = commits.flush_to_disk

        def dying(path):
            try:
                os.close(os.open(flag, os.O_CREAT | os.O_EXCL))
            except FileExistsError:
                return flush(path)
            os.truncate(path, 10)
            os._exit(9)

        commits.flush_to_disk = dying

    with joined(running) as client:
        model = fitted()
        expected = scores(model)
        client.run(die_at_the_first_file, str(tmp_path / "killed"))
        model.save(tmp_path / "model")
    running.start_worker()
    assert (tmp_path / "killed").exists()
    assert_holds_only_its_files(tmp_path / "model")
    np.testing.assert_allclose(scores(daskrec.load(tmp_path / "model")), expected, atol=1e-4)


def test_a_worker_without_the_marker_leaves_no_file(tmp_path):
    folder = SharedFolder(fsspec.filesystem("file"), tmp_path.as_posix())
    marker = tmp_path / shared_folder.MARKER
    assert folder.write_on_worker("part", lambda file: file.write(b"early")) is None
    marker.touch()
    assert folder.write_on_worker("part", lambda file: marker.unlink()) is None
    assert not list(tmp_path.iterdir())


def test_a_file_that_has_not_arrived_whole_stops_the_save(tmp_path, monkeypatch):
    model = fitted()
    monkeypatch.setattr(commits, "flush_to_disk", lambda path: Path(path).is_file() and os.truncate(path, 10))
    with pytest.raises(daskrec.DaskrecError, match="has not arrived whole"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_large_remote_model_is_left_to_the_workers(running, bucket, tmp_path, monkeypatch):
    path = f"s3://shop/{tmp_path.name}"
    model = fitted()
    with bucket.as_default():
        model.save(path)
        monkeypatch.setattr(Reader, "small", property(lambda _: False, lambda *_: None), raising=False)
        with joined(running):
            loaded = daskrec.load(path)
            loaded.lists(n=3).write(tmp_path / "lists")
            assert all(block.location.own is None for block in loaded.fitted.matrix.by_user.blocks[1:])
            file = loaded.fitted.matrix.by_user.blocks[-1].location.url.path
            bucket.fs.pipe_file(file, b"\1" * bucket.fs.size(file))
            with pytest.raises(daskrec.DaskrecError, match="is damaged"):
                loaded.lists(n=3).write(tmp_path / "lists")
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "lists")["score"], scores(model), atol=1e-5)


@contextmanager
def on_another_host(client, address, folder):
    """One worker stops finding the files in a folder, like one that has just joined from a host without it."""

    def hide(folder):
        from dataclasses import replace
        from functools import wraps

        from daskrec.storage.locations import AtUrl

        def misdirected(method):
            return wraps(method)(lambda url: method(replace(url, path=url.path.replace(folder, f"{folder}-absent"))))

        AtUrl.originals = AtUrl.open, AtUrl.exists
        AtUrl.open, AtUrl.exists = map(misdirected, AtUrl.originals)

    def restore():
        from daskrec.storage.locations import AtUrl

        AtUrl.open, AtUrl.exists = AtUrl.originals

    client.run(hide, str(folder), workers=[address])
    try:
        yield
    finally:
        client.run(restore, workers=[address])


def test_a_worker_that_cannot_see_a_block_gets_it_from_one_that_can(running):
    values = np.arange(100_000.0)
    block = BlockRef.spill(values, allowance=0)
    with joined(running) as client:
        late, other = daskrec.engine.resources().addresses
        tasks = [daskrec.engine.task("add-up", np.sum, block, place=0.0) for _ in range(2)]
        with on_another_host(client, late, scratch_folder()):
            (total,) = daskrec.engine.persist(tasks[:1])
            assert list(client.who_has()[total.location.future.key]) == [late]
            assert total.open() == values.sum()
            with on_another_host(client, other, scratch_folder()), pytest.raises(FileGoneError, match="cannot see it"):
                daskrec.engine.compute(tasks[1:])


def test_a_model_that_was_left_on_a_store_says_to_load_it_again_once_that_is_saved_over(running, bucket, tmp_path):
    path = f"s3://shop/{tmp_path.name}"
    with joined(running), bucket.as_default():
        model = fitted()
        model.save(path)
        bucket.fs.rm(path, recursive=True)  # as another process's save removes the old data
        time.sleep(REFRESH)
        for use in (
            lambda: model.recommend([1000]),
            lambda: model.lists().write(tmp_path / "lists"),
            lambda: model.recommend_all().compute(),
            lambda: quick("nmf").fit(model.fitted.matrix),
            lambda: model.save(tmp_path / "copy"),
        ):
            with pytest.raises(FileGoneError, match="load it again"):
                use()

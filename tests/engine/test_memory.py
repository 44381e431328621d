"""With little memory, blocks spill and large tables stay in their blocks. No result changes."""

import gc
import sys
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.engine import half_steps
from daskrec.kernels import least_squares
from daskrec.matrix import merging
from daskrec.registry import MODELS
from daskrec.storage import locations
from daskrec.storage.memory import Budget
from daskrec.storage.scratch import remove_unused_files
from tests.clusters import until
from tests.samples import log_of, quick, shop

ROWS = shop(rows=6000, users=400, items=120)
# A product that half of all customers bought, and a bot that bought everything.
SKEWED = pd.concat(
    [
        ROWS,
        ROWS.drop_duplicates("user")[::2].assign(item="bag"),
        ROWS.drop_duplicates("item").assign(user=1, value=1),
    ]
)


@contextmanager
def cramped(table_bytes=4000):
    with pytest.MonkeyPatch.context() as patch:
        for name, size in (
            ("resident_bytes", 0),
            ("shuffle_bytes", 0),
            ("table_bytes", table_bytes),
            ("task_bytes", 150_000),
        ):
            patch.setattr(Budget, name, size)
        patch.setattr(locations, "SMALL", 1000)
        yield patch


def answers(model):
    matrix = model.fitted.matrix
    scores = model.predict(np.repeat(matrix.users, 60), np.tile(matrix.items[:60], len(matrix.users)))
    return np.concatenate([scores, model.recommend_all(n=3).compute()["score"]])


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gives_the_same_answers_in_little_memory(name, tmp_path, monkeypatch):
    monkeypatch.setattr("daskrec.models.item_to_item.ease.LARGEST_INVERSE", 0)  # Auto has EASE only where that fits
    log = log_of(SKEWED, "rating" if name == "explicit-als" else "value")
    roomy = answers(quick(name).fit(log))
    with cramped():
        model = quick(name).fit(log)
        assert len(model.fitted.matrix.by_user.blocks) > 3
        np.testing.assert_allclose(answers(model), roomy, atol=2e-3)
        model.save(tmp_path / "model")
        np.testing.assert_allclose(answers(daskrec.load(tmp_path / "model")), answers(model), atol=1e-5)


@pytest.mark.parametrize("name", ["implicit-als", "explicit-als", "nmf"])
def test_a_table_that_is_too_large_is_never_assembled(name):
    train, test = daskrec.split(log_of(SKEWED, "rating"), by="random")
    more = {"validation": test} if name == "explicit-als" else {}
    with cramped(table_bytes=10**9):
        whole = quick(name).fit(train, **more)
    with cramped() as patch:
        patch.delattr(half_steps, "BroadcastTable")
        in_blocks = quick(name).fit(train, **more)
    pd.testing.assert_frame_equal(in_blocks.user_factors, whole.user_factors, atol=1e-3)
    pd.testing.assert_frame_equal(*(m.history.drop(columns="seconds") for m in (in_blocks, whole)), rtol=1e-3)


@pytest.mark.parametrize("name", ["implicit-als", "explicit-als"])
def test_half_floats_give_the_same_model_whole_and_in_blocks(name, monkeypatch):
    train, test = daskrec.split(log_of(SKEWED, "rating"), by="random")
    more = {"validation": test} if name == "explicit-als" else {}
    usual = quick(name, factors=20).fit(train, **more)
    monkeypatch.setattr(least_squares, "LARGE_TABLE", 0)
    for table_bytes in 10**9, 4000:
        with cramped(table_bytes):
            halved = quick(name, factors=20).fit(train, **more)
        assert 0 < np.abs(answers(halved) - answers(usual)).max() < 5e-3
        pd.testing.assert_frame_equal(*(m.history.drop(columns="seconds") for m in (halved, usual)), rtol=1e-3)


def test_ids_are_merged_in_buckets_when_one_task_cannot_hold_them(monkeypatch):
    rows = pd.DataFrame({"user": [f"u{i * 7919 % 9000}" for i in range(20_000)], "item": np.arange(20_000) % 7001})
    log = daskrec.read_log(dd.from_pandas(rows, npartitions=8), user="user", item="item")
    whole = daskrec.pivot(log)
    merge, merged_sizes = merging._merge, []

    def watched_merge(*arguments):
        merged = merge(*arguments)
        merged_sizes.append(len(merged))
        return merged

    monkeypatch.setattr(merging, "_merge", watched_merge)
    with cramped():
        bucketed = daskrec.pivot(log)
        assert bucketed.digest == whole.digest
    assert sum(merged_sizes) >= 7001
    assert max(merged_sizes) < 7001 / 2, "one task held most of the items"
    assert bucketed.users.tolist() == sorted(set(rows["user"]))
    assert bucketed.items.tolist() == list(range(7001))


def test_scratch_files_go_where_the_user_says_and_are_removed(tmp_path):
    def files():
        return [path for path in tmp_path.rglob("tmp*") if path.is_file()]

    with cramped(), daskrec.cluster(scratch=tmp_path, dashboard_port=None):
        model = quick("implicit-als").fit(log_of(ROWS))
    assert files()
    assert len(model.recommend([1000])) == 10
    del model
    gc.collect()
    if sys.platform == "win32":
        remove_unused_files()  # those that were mapped when their owners went
    assert not files()


@pytest.mark.skipif(sys.platform == "win32", reason="a file that is mapped is removed later there")
def test_als_keeps_two_sets_of_factors_on_disk_and_one_matrix_each_way(tmp_path, monkeypatch):
    written = {}
    on_disk = []
    write = locations._write

    def recording(outline, buffers, folder):
        url = write(outline, buffers, folder)
        written[url.path] = url.nbytes
        on_disk.append(sum(size for path, size in list(written.items()) if Path(path).exists()))
        return url

    with daskrec.cluster(scratch=tmp_path, dashboard_port=None):
        matrix = daskrec.pivot(log_of(shop(60_000, 40_000, 100)))
        monkeypatch.setattr(Budget, "resident_bytes", 0)
        monkeypatch.setattr(locations, "_write", recording)
        model = daskrec.ImplicitALS(factors=64, iterations=4)
        first = model._alternate(matrix, iterations=1)
        warm = [first.user_vectors, first.item_vectors]
        del first
        model._alternate(matrix, warm=warm)
    factors = 4 * 64 * sum(matrix.shape)
    assert 1.5 * factors < max(on_disk) < 2.5 * factors
    assert "by_item" not in vars(matrix)


def test_a_limit_that_cannot_work_is_refused_with_one_that_does():
    with pytest.raises(daskrec.DaskrecError, match=r"at least (\d\.\dGB)") as refusal:
        daskrec.cluster(threads=2, memory_limit="300MB")
    enough = str(refusal.value).split("at least ")[1].split()[0]
    with daskrec.cluster(threads=2, memory_limit=enough, dashboard_port=None):
        assert quick("implicit-als").fit(log_of(ROWS)).item_factors.shape == (120, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_limit": "lots"}, "not a size"),
        ({"workers": 0}, "at least 1"),
        ({"scheduler": "x", "threads": 1}, "where you start its workers"),
    ],
)
def test_bad_cluster_options_are_refused(options, message):
    with pytest.raises(daskrec.DaskrecError, match=message):
        daskrec.cluster(**options)


def test_nothing_of_a_finished_job_stays_in_the_embedded_cluster():
    def live_blocks():
        gc.collect()
        return len(locations._resident)

    with daskrec.cluster(dashboard_port=None):
        before = live_blocks()
        model = quick("nmf", iterations=100, tol=0.05).fit(log_of(ROWS))  # it stops with iterations still queued
        assert live_blocks() > before
        del model
        until(lambda: live_blocks() <= before, seconds=20)

"""A real cluster: a scheduler and workers in processes of their own, with data and models in a bucket."""

import os

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec import engine
from daskrec.engine.progress import listening
from daskrec.engine.remote import OnCluster
from daskrec.engine.resources import worker_states
from daskrec.models import fitted
from daskrec.registry import MODELS
from tests.clusters import processes, until
from tests.engine.test_memory import cramped
from tests.samples import log_of, quick, shop

ROWS = shop(rows=6000, users=400, items=120)


@pytest.fixture(scope="module")
def running(tmp_path_factory, bucket):
    with processes(tmp_path_factory.mktemp("cluster"), **bucket.environment) as started:
        started.start_scheduler()
        started.start_worker()
        started.start_worker()
        yield started


def joined(running):
    client = daskrec.cluster(running.address)
    client.wait_for_workers(2, timeout=90)
    return client


def everyone(model):
    return model.recommend_all(n=3).compute().reset_index(drop=True)


def job(name, source, **settings):
    log = log_of(source, "rating" if name == "explicit-als" else "value")
    train, test = daskrec.split(log)
    model = quick(name, **settings).fit(daskrec.pivot(train, blocks=4))
    return model, everyone(model), daskrec.evaluate(model, test)


@pytest.mark.parametrize("name", MODELS)
def test_worker_processes_give_what_threads_give(running, name):
    _, expected, expected_scores = job(name, ROWS)
    with joined(running):
        model, found, scores = job(name, dd.from_pandas(ROWS, npartitions=3))
    np.testing.assert_allclose(found["score"], expected["score"], atol=2e-3)
    assert scores["ndcg"] == pytest.approx(expected_scores["ndcg"], abs=2e-3)
    # The cluster has closed.
    pd.testing.assert_frame_equal(everyone(model), found)


def test_no_table_is_broadcast_that_outgrows_a_worker(running):
    expected = quick("implicit-als").fit(log_of(ROWS)).user_factors
    with joined(running), cramped() as patch:
        patch.delattr("daskrec.engine.half_steps.BroadcastTable")
        found = quick("implicit-als").fit(log_of(ROWS)).user_factors
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


def test_log_checkpoint_model_and_lists_in_a_bucket(running, bucket):
    for part in range(3):
        bucket.fs.pipe(f"shop/sales/{part}.parquet", ROWS[part::3].to_parquet())
    expected = quick("implicit-als").fit(log_of(ROWS))
    with joined(running), bucket.as_default():
        log = daskrec.read_log("s3://shop/sales", user="user", item="item", value="value", time="time")
        for blocks in 5, 2:
            model = quick("implicit-als").fit(daskrec.pivot(log, blocks), checkpoint="s3://shop/checkpoint")
            model.save("s3://shop/model")
            model.recommend_all(n=3).to_parquet("s3://shop/lists")
        loaded, lists = daskrec.load("s3://shop/model"), pd.read_parquet("shop/lists", filesystem=bucket.fs)
        with pytest.raises(daskrec.DaskrecError, match="would replace or change the input"):
            model.save("s3://shop/sales")
    pd.testing.assert_frame_equal(loaded.user_factors, expected.user_factors, atol=1e-3)
    pd.testing.assert_frame_equal(lists, loaded.recommend(loaded.user_factors.index, n=3), check_dtype=False)
    assert len(bucket.fs.ls("shop/model", refresh=True)) == 2


def test_an_unsaved_matrix_says_to_save_it_once_its_cluster_has_closed(running):
    with joined(running):
        matrix = daskrec.pivot(log_of(ROWS))
    with pytest.raises(daskrec.DaskrecError, match="Save it first"):
        quick("nmf").fit(matrix)


def test_models_and_their_lazy_results_outlive_the_cluster_despite_a_failed_task(running, tmp_path, monkeypatch):
    monkeypatch.setattr(fitted, "SPAN_BYTES", 5000)  # so that blocks are cut for the tasks
    with joined(running) as client:
        matrix = daskrec.pivot(log_of(shop()), blocks=2)
        model = quick("implicit-als").fit(matrix)
        failed = matrix.by_user.map(int)
        engine.outlive_cluster(failed.blocks)
        frames = [model.recommend_all(n=2), model.embeddings("users"), model.similar_items(n=2)]
        assert frames[0].npartitions > 2
        expected = [frame.compute() for frame in frames]
        lists = model.lists(n=2)
        array = daskrec.pivot(log_of(shop())).to_dask_array()
        assert isinstance(model.fitted.parameters.user_vectors.blocks[0].location, OnCluster)
    assert client.status == "closed"

    for frame, before in zip(frames, expected, strict=True):
        pd.testing.assert_frame_equal(frame.compute(), before)
    assert frames[0].query("rank == 1")["user"].count().compute() == 120
    lists.write(tmp_path / "lists")
    with daskrec.cluster(dashboard_port=None):
        frames[0].to_parquet(tmp_path / "frame", compression="zstd")
        pd.testing.assert_frame_equal(frames[1].compute(), expected[1])
    for name in "lists", "frame":
        assert pd.read_parquet(tmp_path / name)["score"].tolist() == expected[0]["score"].tolist()
    with pytest.raises(daskrec.DaskrecError, match="Save it first"):
        array.compute()


def killing(running, client, stage, step):
    """A listener that, at that step of that stage, kills the worker that holds the most and starts another."""
    killed = []

    def listen(current):
        if current.name.startswith(stage) and current.done >= step and not killed:
            held = client.has_what()
            killed.append(client.run(os.getpid)[max(held, key=lambda address: len(held[address]))])
            next(process for process in running.started if process.pid == killed[0]).kill()
            running.start_worker()

    return listen, killed


@pytest.mark.parametrize(("stage", "step"), [("encode ids", 0), ("pivot", 2), ("train", 13), ("rank", 1)])
def test_a_worker_killed_at_any_stage_changes_no_result(running, tmp_path, stage, step):
    for part in range(4):
        ROWS[part::4].to_parquet(tmp_path / f"{part}.parquet")
    log = daskrec.read_log(list(tmp_path.iterdir()), user="user", item="item", value="value")

    def run():
        model = quick("implicit-als", iterations=16).fit(daskrec.pivot(log, blocks=12))
        model.lists().write(tmp_path / "lists")
        return model.user_factors, pd.read_parquet(tmp_path / "lists")

    expected = run()
    with joined(running) as client:
        listener, killed = killing(running, client, stage, step)
        with listening(listener):
            found = run()
    assert killed
    for pair in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*pair, atol=1e-5)


def test_a_lost_worker_replays_no_iteration_before_the_last_cut(running):
    found = []

    def few_are_left():
        """The scheduler hears of released results a moment after the client has dropped them."""
        keys = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        return 0 < sum("solve" in key[0] for key in keys) <= 4 * 5  # iterations 21 to 25

    def check(current):
        if current.name.startswith("train") and current.done == 23:
            found.append(until(few_are_left, seconds=30))

    with joined(running) as client, listening(check):
        quick("implicit-als", iterations=25).fit(daskrec.pivot(log_of(ROWS), blocks=2))
    assert found == [True]


def test_without_shared_storage_a_lost_worker_costs_time_but_changes_no_result(running, monkeypatch):
    monkeypatch.setattr("daskrec.engine.snapshots.can_snapshot", lambda: False)
    expected = quick("implicit-als", iterations=13).fit(log_of(ROWS)).user_factors
    with joined(running) as client:
        listener, killed = killing(running, client, "train", 11)
        with listening(listener):
            found = quick("implicit-als", iterations=13).fit(log_of(ROWS)).user_factors
    assert killed
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


def test_a_paused_worker_is_an_error_and_not_a_hang(running):
    def pause(dask_worker, paused):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9 if paused else 0.8

    with joined(running) as client, dask.config.set({"daskrec.patience": 1}):
        client.run(pause, paused=True)
        until(lambda: all(worker["status"] == "paused" for worker in worker_states(client).values()))
        try:
            with pytest.raises(daskrec.DaskrecError, match="has been paused"):
                daskrec.pivot(log_of(ROWS))
        finally:
            client.run(pause, paused=False)

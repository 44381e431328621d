"""Clients and clusters that the user has made, of every kind."""

import asyncio
import subprocess
import sys

import dask
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream

import daskrec
from tests.clusters import until
from tests.samples import log_of, quick, shop

ROWS = shop()
ON_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
    "memory_limit": "2GB",
}


def in_process(**options):
    """The worker has no limit, since all that earlier tests left in this process would count against one."""
    options = ON_LOOPBACK | {"host": None, "memory_limit": None} | options
    return LocalCluster(n_workers=1, processes=False, protocol="inproc", **options)


def job(folder):
    """From a file to a saved model and everyone's lists. Returns the model and the lists."""
    folder.mkdir()
    ROWS.to_parquet(folder / "log.parquet")
    log = daskrec.read_log(folder / "log.parquet", user="user", item="item", value="value", time="time")
    train, _ = daskrec.split(log)
    model = quick("implicit-als").fit(train, checkpoint=folder / "checkpoint")
    model.save(folder / "model")
    model.lists(n=3).write(folder / "lists")
    assert len(daskrec.load(folder / "model").recommend([1000])) == 10
    return model, pd.read_parquet(folder / "lists")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return job(tmp_path_factory.mktemp("threads") / "job")[1]


def assert_job_runs_on(client, folder, expected):
    with get_task_stream(client) as stream:
        _, lists = job(folder)
    pd.testing.assert_frame_equal(lists, expected, atol=1e-3)
    assert any("solve-users" in str(task["key"]) for task in stream.data)


def test_a_cluster_that_adapts_from_zero_and_is_at_zero_again_between_fit_and_use(tmp_path, expected):
    with LocalCluster(n_workers=0, **ON_LOOPBACK) as cluster, Client(cluster) as client:
        adaptive = cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        model, lists = job(tmp_path / "job")
        pd.testing.assert_frame_equal(lists, expected, atol=1e-3)

        adaptive.stop()
        cluster.scale(0)
        until(lambda: not client.nthreads())
        with dask.config.set({"daskrec.patience": 0.1}):  # a saved model needs no worker
            first = daskrec.load(tmp_path / "job" / "model").recommend([1000], n=3)

        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        pd.testing.assert_frame_equal(model.recommend([1000], n=3), first, atol=1e-5)
        model.lists(n=3).write(tmp_path / "later")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "later"), lists)


@pytest.mark.parametrize("processes", [False, True])
def test_a_client_that_is_not_the_default_one(tmp_path, expected, processes):
    cluster = LocalCluster(n_workers=1, **ON_LOOPBACK) if processes else in_process()
    with cluster, Client(cluster, set_as_default=False) as client:
        with client.as_current():
            assert_job_runs_on(client, tmp_path / "job", expected)
            model = quick("implicit-als").fit(log_of(ROWS))
        assert len(model.recommend_all(n=3).compute()) == len(expected)


def test_an_asynchronous_client_is_left_alone(tmp_path, expected):
    async def beside(client):
        async with in_process(asynchronous=True) as other, Client(other, asynchronous=True):
            if client is None:
                pd.testing.assert_frame_equal(job(tmp_path / "alone")[1], expected, atol=1e-3)
            else:
                assert_job_runs_on(client, tmp_path / "beside", expected)
            assert not other.scheduler.transition_counter

    asyncio.run(beside(None))
    with daskrec.cluster(dashboard_port=None) as client:
        asyncio.run(beside(client))


class YarnShaped:
    """As in dask-yarn, `workers` is a method, and the scheduler is known only by its address."""

    def __init__(self, address):
        self.scheduler_address = address

    def workers(self):
        return []


def test_a_cluster_of_dask_yarns_shape(tmp_path, expected):
    with LocalCluster(n_workers=1, **ON_LOOPBACK) as cluster, Client(cluster.scheduler_address) as client:
        client.cluster = YarnShaped(cluster.scheduler_address)
        try:
            assert_job_runs_on(client, tmp_path / "job", expected)
        finally:
            client.cluster = None


def test_a_script_without_a_main_guard_gets_one_message(tmp_path):
    (tmp_path / "job.py").write_text("import daskrec\n\ndaskrec.cluster(workers=2, dashboard_port=None)\n")
    done = subprocess.run([sys.executable, tmp_path / "job.py"], capture_output=True, text=True, timeout=150)
    assert done.returncode == 1
    assert done.stderr.count("Traceback") == 1
    assert done.stderr.splitlines()[-1].endswith('under `if __name__ == "__main__":`.')

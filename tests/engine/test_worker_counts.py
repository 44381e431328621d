"""One, two and three worker processes, on a log with so many users an item that their vectors stay where they are."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sparse
from dask.utils import key_split
from distributed import get_task_stream

import daskrec
from tests.clusters import processes
from tests.samples import log_of, quick, shop

ROWS = shop(rows=12_000, users=3000, items=60)
MODELS = "implicit-als", "explicit-als", "nmf"


def fit(name):
    return quick(name).fit(daskrec.pivot(log_of(ROWS, "rating" if name == "explicit-als" else "value"), blocks=6))


@pytest.fixture(scope="module")
def expected():
    return {name: fit(name) for name in MODELS}


@pytest.fixture(scope="module")
def running(tmp_path_factory, expected):
    with processes(tmp_path_factory.mktemp("cluster")) as started:
        started.start_scheduler()
        yield started


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_same_seed_gives_the_same_model(running, expected, workers):
    while len(running.started) <= workers:
        running.start_worker()
    with daskrec.cluster(running.address, dashboard_port=None) as client:
        client.wait_for_workers(workers, timeout=90)
        for name in MODELS:
            with get_task_stream() as stream:
                model = fit(name)
            adding = {task["worker"] for task in stream.data if key_split(task["key"]) == "partial-sums"}
            assert len(adding) == (workers if workers > 1 else 0), name
            pd.testing.assert_frame_equal(model.user_factors, expected[name].user_factors, atol=1e-4)
            pd.testing.assert_frame_equal(model.item_factors, expected[name].item_factors, atol=1e-4)


def assert_sparse_chunks_make_the_round_trip():
    matrix = daskrec.pivot(log_of(ROWS[:2000], time=False), blocks=3)
    array = matrix.to_dask_array().rechunk((500, 25))
    back = daskrec.Interactions.from_sparse(array, matrix.users, matrix.items)
    assert back.users.equals(matrix.users)
    assert back.items.equals(matrix.items)
    np.testing.assert_array_equal(back.to_scipy().toarray(), matrix.to_scipy().toarray())

    # The middle rows and the last columns are chunks without entries, and their ids must still be there.
    dense = np.zeros((6, 4), np.float32)
    dense[[0, 1, 5], [1, 0, 1]] = 3, 4, 5
    chunks = da.from_array(dense, chunks=2).map_blocks(sparse.COO)
    np.testing.assert_array_equal(daskrec.Interactions.from_sparse(chunks).to_scipy().toarray(), dense)


def test_a_dask_array_of_sparse_chunks_on_threads():
    assert_sparse_chunks_make_the_round_trip()
    with pytest.raises(daskrec.DaskrecError, match="Expected a sparse"):
        daskrec.Interactions.from_sparse(da.ones((4, 4)))


def test_a_dask_array_of_sparse_chunks_on_worker_processes(running):
    while len(running.started) <= 2:
        running.start_worker()
    with daskrec.cluster(running.address, dashboard_port=None) as client:
        client.wait_for_workers(2, timeout=90)
        assert_sparse_chunks_make_the_round_trip()

"""Item-to-item models and Auto share their work between two worker processes."""

import numpy as np
import pytest
from dask.utils import key_split
from distributed import get_task_stream, get_worker

import daskrec
from daskrec import engine
from daskrec.auto import effort, validation
from tests.clusters import processes
from tests.models.test_item_to_item import weights_of
from tests.samples import log_of, shop

ROWS = shop(3000, 200, 40)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with processes(tmp_path_factory.mktemp("cluster")) as started:
        started.start_scheduler()
        started.start_worker()
        started.start_worker()
        yield started


@pytest.mark.parametrize(
    ("model", "kind", "adding_task"),
    [
        (daskrec.ItemKNN(neighbours=40), "value", "count-share"),
        (daskrec.ItemKNN(neighbours=40), "rating", "count-share"),
        (daskrec.SLIM(), "value", "count-share"),
        (daskrec.NextItem(), "value", "count-share"),
        (daskrec.EASE(), "value", "ease-gram"),
    ],
    ids=["item-knn", "item-knn-ratings", "slim", "next-item", "ease"],
)
def test_each_worker_adds_up_its_own_users(running, monkeypatch, tmp_path, model, kind, adding_task):
    expected = weights_of(model.fit(daskrec.pivot(log_of(ROWS, kind))))
    monkeypatch.setattr("daskrec.models.item_to_item.counts._group_blocks", lambda *_: [(0, 1), (1, 2), (2, 4)])
    with daskrec.cluster(running.address, dashboard_port=None) as client:
        client.wait_for_workers(2, timeout=90)
        matrix = daskrec.pivot(log_of(ROWS, kind), blocks=4)
        with get_task_stream() as stream:
            model.fit(matrix)
        model.save(tmp_path / "model")
    assert len({task["worker"] for task in stream.data if key_split(task["key"]) == adding_task}) == 2
    np.testing.assert_allclose(weights_of(daskrec.load(tmp_path / "model")), expected, atol=1e-4)


def test_tasks_that_share_one_large_input_are_dealt_in_turn(running):
    def address(shared):
        return get_worker().address

    with daskrec.cluster(running.address, dashboard_port=None) as client:
        client.wait_for_workers(2, timeout=90)
        (shared,) = engine.persist([engine.task("make", np.ones, 2_000_000)])
        workers = engine.compute(engine.dealt("read", [engine.Call(address, shared)] * 6))
    assert workers[0] != workers[1]
    assert workers == workers[:2] * 3


def test_auto_picks_the_settings_of_a_large_log_in_one_task(running, monkeypatch):
    monkeypatch.setattr(effort, "LARGE", 1000)
    monkeypatch.setattr(validation, "PICKING_PAIRS", 3000)
    log = log_of(shop(8000, 400, 200))
    expected = daskrec.Auto(factors=8).fit(log).chosen
    with daskrec.cluster(running.address, dashboard_port=None), get_task_stream() as stream:
        chosen = daskrec.Auto(factors=8).fit(log).chosen
    assert chosen["factors"] == pytest.approx(expected["factors"])
    assert [key_split(task["key"]) for task in stream.data].count("auto-pick") == 1

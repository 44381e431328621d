"""What the dashboard serves, where it listens, and that a job does not depend on it."""

import socket
from urllib.error import HTTPError
from urllib.parse import urlsplit

import dask
import distributed
import pandas as pd
import psutil
import pytest
from dask.utils import key_split

import daskrec
from daskrec import engine
from daskrec.engine import progress
from daskrec.registry import MODELS
from daskrec.reporting import job_record, watching
from daskrec.reporting.board import Board
from daskrec.reporting.figures import charts_of
from tests.reporting.helpers import board, fetch, last_charts, settled, until
from tests.samples import log_of, shop


def fitted():
    return daskrec.ImplicitALS(factors=4, iterations=3).fit(log_of(shop()))


def listeners():
    us = psutil.Process()
    sockets = (found for process in (us, *us.children(recursive=True)) for found in process.net_connections("inet"))
    return {found.laddr for found in sockets if found.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize(("workers", "port"), [(1, 0), (1, None), (2, None)])
def test_the_embedded_cluster_listens_on_loopback_only(workers, port):
    before = listeners()
    with daskrec.cluster(workers=workers, threads=1, dashboard_port=port) as client:
        opened = listeners() - before
        assert len(opened) >= 1 + workers  # the scheduler's page and each worker's, at least
        assert {address.ip for address in opened} == {"127.0.0.1"}
        assert urlsplit(client.dashboard_link).hostname == "127.0.0.1"


@pytest.mark.parametrize("name", MODELS)
def test_every_model_shows_its_training(name):
    quick = {"factors": 4, "iterations": 3, "epochs": 3}
    model = MODELS[name](**{key: value for key, value in quick.items() if key in MODELS[name].setting_names()})
    with daskrec.cluster(dashboard_port=0) as client, distributed.get_task_stream() as stream:
        model.fit(log_of(shop(), "rating" if name == "explicit-als" else "value"))
        with engine.stage("end"):
            pass
        state = settled(client.dashboard_link, "end")

    assert [stage["name"] for stage in state["stages"]][:3] == ["read", "encode ids", "pivot"]
    assert {stage["state"] for stage in state["stages"]} == {"done"}
    assert any(stage["name"].startswith("train ") and not stage["depth"] for stage in state["stages"])
    for chart, curves in charts_of(model.fitted.parameters.history).items():
        charts = last_charts(state)
        assert {curve: [tuple(point) for point in points] for curve, points in charts[chart].items()} == curves
    # Dask shows a task under key_split's name for it.
    keys = [task["key"] for task in stream.data]
    assert {key_split(key) for key in keys} == {group.rpartition("-")[0] for group, _ in keys}


def test_the_task_stream_reads_as_the_algorithm(tmp_path):
    with daskrec.cluster(dashboard_port=None), distributed.get_task_stream() as stream:
        fitted().lists().write(tmp_path / "lists.parquet")
    names = [key_split(task["key"]) for task in sorted(stream.data, key=lambda task: task["startstops"][0]["start"])]
    steps = ["read-and-encode", "merge-ids", "pivot-users", "pivot-items", "solve-users", "rank"]
    assert [name for name in dict.fromkeys(names) if name in steps] == steps
    assert max(map(len, names)) <= 15  # the progress pane cuts longer ones
    assert names.count("solve-users") == names.count("solve-items") == 3


def test_a_job_is_the_same_with_the_dashboard_off_or_its_port_taken(recwarn):
    with daskrec.cluster(dashboard_port=None) as client:
        without = fitted()
        with pytest.raises(HTTPError, match="404"):
            fetch(client.dashboard_link.replace("/status", "/daskrec"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with daskrec.cluster(dashboard_port=port) as client:
            moved = fitted()
            assert urlsplit(client.dashboard_link).port != port
            assert last_charts(settled(client.dashboard_link, "train implicit-als"))["loss"]
    pd.testing.assert_frame_equal(moved.item_factors, without.item_factors)
    assert not [warning for warning in recwarn if "Port" in str(warning.message)]


def test_the_link_falls_back_to_the_status_page(monkeypatch):
    monkeypatch.setattr(Board, "start", lambda self, scheduler: scheduler.no_such_attribute)
    with daskrec.cluster(dashboard_port=0) as client:
        assert len(fitted().history) == 3
        assert client.dashboard_link.endswith("/status")
        assert "Dask" in fetch(client.dashboard_link)


def test_the_link_follows_the_pattern_of_a_proxy():
    pattern = {"distributed.dashboard.link": "/user/ana/proxy/{port}/status"}
    with dask.config.set(pattern), daskrec.cluster(dashboard_port=0) as client:
        port = client.scheduler_info()["services"]["dashboard"]
        assert client.dashboard_link == f"/user/ana/proxy/{port}/daskrec"


def test_an_external_scheduler_keeps_showing_jobs_after_their_clients_leave(scheduler):
    with daskrec.cluster(scheduler) as client:
        link, first = client.dashboard_link, fitted()
    assert "<title>daskrec</title>" in fetch(link)
    printed, link = link, link.replace("/daskrec", "/team/daskrec")
    assert [value for _, value in last_charts(board(link))["loss"]["loss"]] == first.history.loss.tolist()

    with engine.stage("not on this cluster"), distributed.Client(scheduler) as own:
        assert daskrec.watch(own) == daskrec.watch(own) == printed
        running = engine.stage("cut short", 5)
        running.__enter__()
        until(lambda: [stage["name"] for stage in board(link)["stages"]] == ["cut short"])
    job = settled(link, "cut short")
    running.__exit__(None, None, None)
    assert (job["state"], job["stages"][0]["state"]) == ("lost", "stopped")
    with pytest.raises(daskrec.DaskrecError, match="open"):
        daskrec.watch(own)


def test_only_a_client_that_says_so_has_finished(scheduler):
    with distributed.Client(scheduler) as silent:
        link = daskrec.watch(silent).replace("/daskrec", "/team/daskrec")
        with engine.stage("only"):
            pass
        until(lambda: settled(link, "only")["state"] == "idle")
    assert until(lambda: board(link)["ended"]) and board(link)["state"] == "disconnected"

    client = daskrec.cluster(scheduler)
    with pytest.raises(KeyError):
        try:
            raise KeyError("oops")
        finally:
            client.close()
    assert until(lambda: board(link)["message"]) == "KeyError: 'oops'"


def test_a_closed_cluster_leaves_no_listener_behind():
    before = set(progress.listeners)
    with daskrec.cluster(dashboard_port=0):
        assert set(progress.listeners) - before
    until(lambda: set(progress.listeners) <= before)


def test_a_job_that_nobody_watches_does_not_wait_for_the_page(monkeypatch):
    waits = []
    monkeypatch.setattr(watching.Feed, "finish", lambda *arguments: waits.append(arguments))
    with daskrec.cluster(dashboard_port=0), engine.stage("brief"):
        pass
    assert not waits


def test_a_long_job_takes_bounded_memory_on_the_scheduler():
    kept = job_record.JobRecord({"ended": False})

    def report(number, points=(), state="done", depth=1):
        stages = [{"id": str(number), "state": state, "depth": depth}]
        kept.update({"ended": False}, stages, points)

    report("read", depth=0)
    report("long", [("long", "loss", "loss", step, 1 / step) for step in range(1, 20_001)], "running", 0)
    for number in range(1000):
        report(number, [(str(number), "loss", "loss", 1, 0.5)])

    assert len(kept.stages) == job_record.MOST_STAGES
    assert kept.charts.keys() == kept.stages.keys() - {"read"}
    assert list(kept.stages)[:2] == ["read", "long"]
    steps = [step for step, _ in kept.charts["long"]["loss"]["loss"]]
    assert len(steps) <= job_record.MOST_POINTS
    assert (steps[0], steps[-1]) == (1, 20_000)
    assert 0 < pd.Series(steps).diff().min() <= pd.Series(steps).diff().max() < 200

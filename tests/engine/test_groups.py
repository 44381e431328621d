"""The groups into which Dask sorts our tasks."""

import graphlib
from operator import getitem
from urllib.request import urlopen

import numpy as np
import pytest

import daskrec
from daskrec import engine
from daskrec.engine.progress import listening
from tests.samples import log_of, quick, shop


def groups(dask_scheduler):
    return {name: {other.name for other in group.dependencies} for name, group in dask_scheduler.task_groups.items()}


def test_the_groups_page_can_be_drawn_during_a_fit():
    statuses = []

    def visit(stage):
        if stage.name.startswith("train") and stage.done == 2 and not stage.finished:
            with urlopen(client.dashboard_link.replace("/daskrec", "/groups")) as page:
                statuses.append(page.status)

    with daskrec.cluster(threads=2, dashboard_port=0) as client, listening(visit):
        quick("implicit-als").fit(daskrec.pivot(log_of(shop()), blocks=2))
    assert statuses == [200]


@pytest.fixture(scope="module")
def client():
    with daskrec.cluster(workers=2, threads=1, dashboard_port=None) as started:
        yield started


@pytest.mark.parametrize("name", ["implicit-als", "hybrid"])
def test_groups_form_no_cycle_and_name_no_group_that_is_gone(client, name):
    seen = []
    with listening(lambda _: seen.append(client.run_on_scheduler(groups))):
        model = quick(name, **({"blocks": 2} if name == "hybrid" else {})).fit(daskrec.pivot(log_of(shop()), blocks=3))
        model.recommend([1000])
        assert sum(model.lists().stream(len)) == 1200
    assert max(map(len, seen)) > 10
    for graph in seen:
        graphlib.TopologicalSorter(graph).prepare()
        assert set().union(*graph.values()) <= set(graph)


def test_pieces_are_cut_where_their_block_is(client):
    """Many small tasks with one input look to Dask like the roots of a graph, which it sends to any worker."""
    [block] = engine.persist([engine.task("make", np.arange, 20_000_000, place=0.0)])
    key = block.location.future.key
    assert engine.compute(engine.piece("cut", getitem, block, i) for i in range(8)) == list(range(8))
    assert len(client.who_has()[key]) == 1

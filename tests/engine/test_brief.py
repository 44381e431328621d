"""Iterations that are briefer than scheduling a task for each stripe."""

from functools import partial

import numpy as np
import pytest
from distributed import get_task_stream

import daskrec
from daskrec.engine import alternate
from tests.samples import log_of, shop


@pytest.mark.parametrize(("blocks", "tasks"), [(2, 1), (3, 3)])
@pytest.mark.parametrize("kind", [daskrec.ImplicitALS, daskrec.ExplicitALS, partial(daskrec.NMF, tol=0)])
def test_stripes_share_a_task_while_each_has_a_thread_and_the_model_is_the_same(monkeypatch, kind, blocks, tasks):
    log, model = log_of(shop(2000), "rating"), kind(factors=4, iterations=13)
    with daskrec.cluster(threads=2, dashboard_port=None):
        matrix = daskrec.pivot(log, blocks=blocks)
        with get_task_stream() as stream:
            brief, history = model.fit(matrix).user_factors, model.history
        monkeypatch.setattr(alternate, "BRIEF", 0)
        np.testing.assert_array_equal(model.fit(matrix).user_factors, brief)
    assert history["loss"].tolist() == model.history["loss"].tolist()
    assert len(history) == 13
    assert sum(task["key"].startswith("solve-users") for task in stream.data) == 13 * tasks

"""Iterations that are so brief that several share one graph."""

from functools import partial

import numpy as np
import pytest

import daskrec
from daskrec.engine import alternate
from tests.samples import log_of, shop


@pytest.mark.parametrize("kind", [daskrec.ImplicitALS, daskrec.ExplicitALS, partial(daskrec.NMF, tol=0)])
def test_iterations_that_share_a_graph_give_the_same_model(monkeypatch, kind):
    graphs = []
    submit = alternate.submit
    monkeypatch.setattr(alternate, "submit", lambda tasks: graphs.append(None) or submit(tasks))
    log, model = log_of(shop(2000), "rating"), kind(factors=4, iterations=13)
    with daskrec.cluster(threads=2, dashboard_port=None):
        matrix = daskrec.pivot(log, blocks=3)
        brief, history = model.fit(matrix).user_factors, model.history
        assert len(graphs) == 3
        monkeypatch.setattr(alternate, "BRIEF", 0)
        np.testing.assert_array_equal(model.fit(matrix).user_factors, brief)
        assert len(graphs) == 3 + 13
    assert history["loss"].tolist() == model.history["loss"].tolist()

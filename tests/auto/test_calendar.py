"""Neither stray values nor a closure change what Auto learns."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from tests.samples import log_of, shop

ROWS = shop(4000, 300, 200)
USERS = ROWS["user"].unique()[:50]


def trained(rows, kind="value", **settings):
    return daskrec.Auto(factors=8, iterations=3, **settings).fit(log_of(rows, kind))


def assert_same_lists(model, expected):
    lists = [one.recommend(USERS, exclude_seen=False) for one in (model, expected)]
    assert lists[0]["item"].tolist() == lists[1]["item"].tolist()
    np.testing.assert_allclose(lists[0]["score"], lists[1]["score"], rtol=1e-4)


def test_the_days_of_a_closure_do_not_count():
    reopened = ROWS["time"].max().floor("D") - pd.Timedelta(days=3)
    earlier = pd.Timedelta(days=180)
    closed = trained(ROWS.assign(time=ROWS["time"].mask(ROWS["time"] < reopened, ROWS["time"] - earlier)))
    expected = trained(ROWS)
    assert_same_lists(closed, expected)
    starts = [np.datetime64(model.fitted.parameters.report.periods[0][0], "us") for model in (closed, expected)]
    assert starts[0] == starts[1] - earlier


@pytest.mark.parametrize(("kind", "settings"), [("value", {}), ("rating", {"liked_from": 4})])
def test_a_placeholder_date_counts_as_the_first_time(kind, settings):
    first = ROWS["time"].min()
    placeholders = (ROWS.index % 30 == 7) & (ROWS["time"] > first) & ~ROWS.duplicated(["user", "item"], keep=False)
    stray, expected = (
        trained(ROWS.assign(time=ROWS["time"].mask(placeholders, time)), kind, **settings)
        for time in (pd.Timestamp("2099-12-31"), first)
    )
    assert_same_lists(stray, expected)


def test_epochs_beside_iterations_is_reported_where_there_are_no_features(caplog):
    trained(ROWS[:100], epochs=2)
    assert "Auto trains for its 3 iterations" in caplog.text

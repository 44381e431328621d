"""A user who has bought most of the catalogue changes nobody else's list."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.auto.bots import without_bots
from tests.samples import log_of, shop

ROWS = shop(6000, 400, 800)
ITEMS = ROWS["item"].unique()
USERS = ROWS["user"].unique()
FIXED = {"factors": 8, "regularization": 5.0, "alpha": 2.0, "neighbours": 7, "scale": "log"}
BOT = 9999  # the last id, so that the others keep their codes


def buying(user, items):
    return pd.DataFrame({"user": user, "item": items, "value": 1, "rating": 5, "time": ROWS["time"].max()})


def assert_same_lists(model, clean):
    ours, theirs = (one.recommend(USERS) for one in (model, clean))
    assert len(ours.merge(theirs, on=["user", "item"])) > 0.99 * len(theirs)


@pytest.mark.parametrize("time", [True, False])
def test_a_bot_is_left_out_of_training_and_still_gets_a_list(time):
    clean = daskrec.Auto(**FIXED).fit(log_of(ROWS, time=time))
    model = daskrec.Auto(**FIXED).fit(log_of(pd.concat([ROWS, buying(BOT, ITEMS[20:])]), time=time))
    assert_same_lists(model, clean)
    assert "far more items than any other: 1." in " ".join(model.summary().split())
    assert "far more items" not in " ".join(clean.summary().split())
    assert set(model.recommend([BOT])["item"]) < set(ITEMS[:20])


def test_a_bot_that_comes_with_an_update_is_left_out_too():
    model = daskrec.Auto(**FIXED).fit(log_of(ROWS))
    buyers = model.fitted.parameters.buyers
    model.update(log_of(buying(BOT, ITEMS).assign(time=ROWS["time"].max() + pd.Timedelta(hours=1))))
    np.testing.assert_array_equal(model.fitted.parameters.buyers, buyers)


def test_wholesalers_are_not_bots():
    wholesalers = [buying(BOT + number, ITEMS[: 650 - 60 * number]) for number in range(10)]
    matrix = daskrec.pivot(log_of(pd.concat([ROWS, *wholesalers])))
    assert matrix.user_rows.largest == 650
    assert without_bots(matrix) is matrix


@pytest.mark.parametrize("time", [True, False])
def test_a_bot_loses_its_returns_and_orders_too(time):
    rows = pd.concat([ROWS, buying(BOT, ITEMS[1:]), buying(BOT, ITEMS[:1]).assign(value=-1)])
    rows["order"] = rows["user"]
    matrix = daskrec.pivot(log_of(rows, time=time, order="order"))
    read = without_bots(matrix).by_user.whole().rows_as_read(len(ITEMS))
    assert read.entries.counts().tolist() == [*ROWS.groupby("user").size(), 0]

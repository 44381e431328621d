"""A user who has bought most of the catalogue counts only for its favourites."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.auto.bots import trim_bots
from daskrec.auto.history import PurchaseWeighting
from daskrec.kernels.events import DAY
from daskrec.kernels.habits import Clock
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
def test_a_crawler_is_left_out_of_training_and_still_gets_a_list(time):
    clean = daskrec.Auto(**FIXED).fit(log_of(ROWS, time=time))
    model = daskrec.Auto(**FIXED).fit(log_of(pd.concat([ROWS, buying(BOT, ITEMS[20:])]), time=time))
    assert_same_lists(model, clean)
    assert "1 user has far more items" in " ".join(model.summary().split())
    assert "far more items" not in " ".join(clean.summary().split())
    assert set(model.recommend([BOT])["item"]) < set(ITEMS[:20])


def test_a_crawler_that_comes_with_an_update_is_left_out_too():
    model = daskrec.Auto(**FIXED).fit(log_of(ROWS))
    buyers = model.fitted.parameters.buyers
    model.update(log_of(buying(BOT, ITEMS).assign(time=ROWS["time"].max() + pd.Timedelta(hours=1))))
    np.testing.assert_array_equal(model.fitted.parameters.buyers, buyers)


def test_trade_accounts_keep_what_they_buy_most():
    staples = [f"bulk{number}" for number in range(20)]
    trade = pd.concat([buying(BOT + number, [*ITEMS[:600], *staples * 60]) for number in range(3)])
    habits = ROWS.groupby("user").head(2).sample(6000, replace=True, random_state=0)
    repeats = pd.concat([habits, trade])
    repeats["time"] = ROWS["time"].sample(len(repeats), replace=True, random_state=0).to_numpy()
    model = daskrec.Auto(**FIXED).fit(log_of(pd.concat([ROWS, repeats])))
    assert "3 users have far more items" in " ".join(model.summary().split())
    assert model.recommend([BOT], exclude_seen=False)["item"].isin(staples).sum() == 10
    assert model.similar_items(["bulk1"])["similar"].isin(staples).sum() == 10


def kept_items(matrix):
    trimmed = trim_bots(matrix).matrix
    return set(trimmed.items[trimmed.by_user.whole().pairs.rows(np.array([len(USERS)])).indices])


def test_a_bot_keeps_no_more_items_than_a_heavy_buyer():
    guests = buying(BOT, ITEMS).assign(value=np.arange(len(ITEMS)) + 1)
    matrix = daskrec.pivot(log_of(pd.concat([ROWS, guests]), time=False))
    heavy = np.sort(matrix.by_user.whole().pairs.counts())[-10]
    assert kept_items(matrix) == set(ITEMS[-heavy:])


@pytest.mark.parametrize("minutes_apart", [0, 1])
def test_neither_late_nor_dear_items_are_a_crawlers_favourites(minutes_apart):
    crawler = buying(BOT, ITEMS).assign(value=np.arange(len(ITEMS)) + 1)
    crawler["time"] -= pd.to_timedelta(minutes_apart * np.arange(len(ITEMS))[::-1], "min")
    assert kept_items(daskrec.pivot(log_of(pd.concat([ROWS, crawler])), half_life=30)) == set()


def test_a_standing_order_keeps_as_many_of_its_staples_as_a_heavy_buyer_has():
    staples = buying(BOT, ITEMS[:100])
    weeks = [staples.assign(time=staples["time"] - pd.Timedelta(weeks=week)) for week in (1, 2)]
    matrix = daskrec.pivot(log_of(pd.concat([ROWS, buying(BOT, ITEMS), *weeks])))
    heavy = np.sort(matrix.by_user.whole().pairs.counts())[-10]
    kept = kept_items(matrix)
    assert len(kept) == heavy
    assert kept < set(ITEMS[:100])


def test_a_guest_id_with_most_of_the_rows_does_not_move_the_periods():
    bestsellers = buying(BOT, np.tile(ITEMS[:15], 1400))
    bestsellers["time"] -= pd.to_timedelta(np.arange(len(bestsellers)) * 12, "s")
    clean = daskrec.Auto(**FIXED).fit(log_of(ROWS))
    model = daskrec.Auto(**FIXED).fit(log_of(pd.concat([ROWS, buying(BOT, ITEMS), bestsellers])))
    periods = [one.fitted.parameters.report.periods for one in (model, clean)]
    np.testing.assert_allclose(*periods, rtol=0, atol=4 * DAY)


def test_wholesalers_are_not_bots():
    wholesalers = [buying(BOT + number, ITEMS[: 650 - 60 * number]) for number in range(10)]
    matrix = daskrec.pivot(log_of(pd.concat([ROWS, *wholesalers])))
    assert matrix.user_rows.largest == 650
    assert trim_bots(matrix).matrix is matrix


@pytest.mark.parametrize("time", [True, False])
def test_a_crawler_loses_its_returns_and_orders_too(time):
    rows = pd.concat([ROWS, buying(BOT, ITEMS[1:]), buying(BOT, ITEMS[:1]).assign(value=-1)])
    rows["order"] = rows["user"]
    matrix = daskrec.pivot(log_of(rows, time=time, order="order"))
    read = trim_bots(matrix).matrix.by_user.whole().rows_as_read(len(ITEMS))
    assert read.entries.counts().tolist() == [*ROWS.groupby("user").size(), 0]


def days_before_the_end(days):
    return ROWS["time"].max().normalize() - pd.Timedelta(days=days)


@pytest.mark.parametrize("later", [False, True])
def test_a_crawler_does_not_hide_a_closure(tmp_path, later):
    rows = ROWS.copy()
    rows.loc[rows["time"] > days_before_the_end(40), "time"] += pd.Timedelta(days=90)
    crawler = buying(BOT, ITEMS).assign(time=pd.date_range(days_before_the_end(39), periods=len(ITEMS), freq="150min"))
    assert not daskrec.pivot(log_of(pd.concat([rows, crawler]))).facts.closures
    clean = daskrec.Auto(**FIXED).fit(log_of(rows))
    if later:
        model = daskrec.Auto(**FIXED).fit(log_of(rows)).update(log_of(crawler))
        clean.update(log_of(crawler[-1:]))
    else:
        model = daskrec.Auto(**FIXED).fit(log_of(pd.concat([rows, crawler])))
    model.save(tmp_path / "model")
    assert_same_lists(daskrec.load(tmp_path / "model"), clean)


@pytest.mark.parametrize("n_staples", [0, 15])
def test_only_a_bots_favourites_explain_its_factors(n_staples):
    staples = ITEMS[100 : 100 + n_staples]
    weeks = [buying(BOT, staples).assign(time=days_before_the_end(7 * week)) for week in (1, 2, 3) if n_staples]
    model = daskrec.Auto(**FIXED).fit(log_of(pd.concat([ROWS, buying(BOT, ITEMS[20:]), *weeks])))
    lists = model.recommend([BOT], n=20, because=1)
    for item, because in zip(lists["item"], lists["because"], strict=True):
        terms = model.explain(BOT, item)
        assert set(terms.loc[terms["part"] == "factors", "item"].dropna()) == set(staples)
        by_purchase = terms.groupby("item")["contribution"].sum()
        assert pd.isna(because) or by_purchase[because] == pytest.approx(by_purchase.max(), rel=1e-3)
    assert lists["because"].notna().any()


def trained_weight(rows, kind="value", **settings):
    """What the first item weighs for a bot that also has these rows of it."""
    matrix = daskrec.pivot(log_of(pd.concat([ROWS, buying(BOT, ITEMS[1:]), rows]), kind))
    purchases = PurchaseWeighting(**settings).purchases(trim_bots(matrix).matrix, Clock(matrix.facts.last_time))
    return purchases.to_scipy()[len(USERS), matrix.items.get_loc(ITEMS[0])]


@pytest.mark.parametrize("returned_on", [8, 9])
def test_a_favourite_keeps_its_returns(returned_on):
    times = [days_before_the_end(days) for days in (9, returned_on, 5, 2, 2)]
    assert trained_weight(buying(BOT, ITEMS[[0] * 5]).assign(value=[100, -100, 1, 2, 4], time=times)) == 7


@pytest.mark.parametrize(("last", "days", "weight"), [(1, 5, 0), (0, 4, 0), (4, 5, 1)])
def test_a_favourites_latest_rating_decides(last, days, weight):
    times = [days_before_the_end(9), days_before_the_end(5), days_before_the_end(days) + pd.Timedelta(minutes=1)]
    rows = buying(BOT, ITEMS[[0] * 3]).assign(rating=[5, 5, last], time=times)
    assert trained_weight(rows, "rating", liked_from=4) == weight


def test_ten_users_are_enough_to_tell_a_bot():
    nine = ROWS[ROWS["user"].isin(USERS[:9])]
    assert trim_bots(daskrec.pivot(log_of(pd.concat([nine, buying(BOT, ITEMS)])))).n_bots == 1


def test_a_return_on_the_same_day_leaves_a_favourites_occasions():
    times = [days_before_the_end(days) for days in (9, 8, 7, 7, 6, 6, 5)]
    rows = buying(BOT, ITEMS[[0] * 7]).assign(value=[10, 10, 2, -2, 2, -2, 2], time=times)
    assert trained_weight(rows, signal="occasions") == 5


def test_a_stray_rating_does_not_erase_that_days_rating_of_a_favourite():
    times = [days_before_the_end(days) for days in (9, 7, 5, 5)]
    rows = buying(BOT, ITEMS[[0] * 4]).assign(rating=[1, 1, 5, 999], time=times)
    assert trained_weight(rows, "rating", liked_from=4) == 1


def test_a_history_as_long_as_a_bots_still_gets_much_the_same_list():
    clean = daskrec.Auto(**FIXED).fit(log_of(ROWS))
    model = daskrec.Auto(**FIXED).fit(log_of(pd.concat([ROWS, buying(BOT, ITEMS)])))
    ours, theirs = (one.recommend_for(list(ITEMS[:600])) for one in (model, clean))
    assert len(ours.merge(theirs, on="item")) >= 8

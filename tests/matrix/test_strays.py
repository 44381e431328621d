"""Which times and ratings are strays, and that they move nothing."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.errors import SettingError
from daskrec.kernels.events import DAY
from daskrec.matrix.facts import Facts
from daskrec.matrix.histogram import Histogram

START = np.datetime64("2025-01-01", "us").astype(np.int64)


def at(*texts):
    return np.array(texts, "datetime64[us]").astype(np.int64)


def trade(rows, first_day, last_day, seed=0):
    return START + (np.random.default_rng(seed).uniform(first_day, last_day, rows) * DAY).astype(np.int64)


def judged(times=(), ratings=()):
    days, scale = Histogram.of_times(np.array(times, np.int64)), Histogram.of_ratings(np.array(ratings, np.float32))
    return Facts().judged(days, scale)


YEAR = trade(15_000, 0, 365)
STARS = np.random.default_rng(0).choice([1, 2, 3, 4, 5], 5000, p=[0.05, 0.1, 0.2, 0.35, 0.3])

STRAY_TIMES = {
    "a decade late": at("2035-06-01T10:00"),
    "a year late": at("2026-06-01T10:00"),
    "a year early": at("2024-06-01T10:00"),
    "an order of 20 lines a year late": at("2026-06-01T10:00").repeat(20),
    "the ends of the calendar": at("9999-12-31", "0001-01-01", "0202-03-04"),
    "three per cent in 2099": at("2099-12-31").repeat(450),
    "most rows in 1970": at("1970-01-01").repeat(30_000),
    "placeholders on both sides": at("1900-01-01", "1970-01-01", "2099-01-01").repeat(200),
    "three per cent a decade late": trade(450, 3650, 4015),
    "scattered rows a year late": trade(60, 366, 730),
    "scattered rows two years late": trade(30, 730, 1095),
}
REAL_TIMES = {
    "trade after a closure": trade(800, 545, 565),
    "a small first batch after a closure": trade(6, 545, 546),
    "a slow restart after a closure": trade(60, 545, 565),
    "one order after a holiday": trade(1, 375, 376),
    "a second era": trade(3000, 1500, 1600),
    "a pilot before the launch": trade(200, -300, -270),
    "a thin start": trade(40, -1100, 0),
    "a tail that dies away": START + ((365 + np.random.default_rng(0).pareto(2, 1500) * 40) * DAY).astype(np.int64),
}


@pytest.mark.parametrize("name", STRAY_TIMES)
def test_stray_times_move_neither_end_of_the_log(name):
    facts = judged(np.append(YEAR, STRAY_TIMES[name]))
    assert (facts.first_time, facts.last_time, facts.stray_times) == (YEAR.min(), YEAR.max(), len(STRAY_TIMES[name]))


@pytest.mark.parametrize("name", REAL_TIMES)
def test_real_rows_are_not_strays(name):
    times = np.append(YEAR, REAL_TIMES[name])
    facts = judged(times)
    assert (facts.first_time, facts.last_time, facts.stray_times) == (times.min(), times.max(), 0)


@pytest.mark.parametrize(
    "times",
    [
        np.concatenate([trade(2000, 365 * year, 365 * year + 40, year) for year in range(8)]),
        (START + np.arange(36) * 31 * DAY).repeat(500),
        trade(300, 0, 7300),
        at("2020-01-01", "2021-06-01", "2024-01-01"),
    ],
    ids=["seasonal", "monthly", "sparse", "tiny"],
)
def test_logs_that_are_mostly_gaps_have_no_strays(times):
    assert judged(times).stray_times == 0


def test_five_rows_are_enough_to_show_a_mistyped_year():
    facts = judged(at("2025-03-01", "2025-03-02", "2025-03-03", "2025-03-04", "2052-03-05"))
    assert (facts.last_time, facts.stray_examples) == (at("2025-03-04")[0], {"times": ["2052-03-05"]})


def test_a_closure_is_found_despite_a_few_returns_and_monthly_dates_are_none():
    times = np.concatenate([YEAR, trade(4, 366, 390), trade(800, 545, 565)])
    assert (np.array(judged(times).closures) - START // DAY).tolist() == [[364, 545]]
    assert judged((START + np.arange(36) * 31 * DAY).repeat(500)).closures == []


@pytest.mark.parametrize("strays", [[45], [99] * 1500, [-1], [-1] * 300, [10], [6], [0], [-999, -1, 45, 99, 3e30]])
def test_stray_ratings_leave_the_scale(strays):
    facts = judged(ratings=np.append(STARS, strays))
    assert (facts.rating_range, facts.stray_ratings) == ([1, 5], len(strays))


@pytest.mark.parametrize(
    "ratings",
    [
        [4, 5] * 2000 + [1],
        [1, 2, 3] * 2000 + [5],
        [*STARS, 0.5],
        [*STARS, *[0] * 100],
        [*range(1, 9)] * 500 + [10],
        [1] * 5000 + [-1],
        [1, 2] * 2000 + [-1] * 3,
        [*STARS[:1000], *[10] * 100],
        [1, 2, 3, 5, 8] * 200 + [13] * 5,
        [60, 80, 100] * 2000 + [0, 20],
        [1] * 5000 + [3] * 500 + [10] * 50,
        np.random.default_rng(0).uniform(-10, 10, 5000),
        np.random.default_rng(0).normal(3.5, 1, 5000),
    ],
)
def test_rare_but_real_ratings_are_not_strays(ratings):
    assert judged(ratings=ratings).stray_ratings == 0


@given(st.lists(st.integers(-(2**62), 2**62)), st.lists(st.floats(-1e6, 1e6, width=32)), st.integers(1, 5))
def test_any_partitioning_gives_one_judgement(times, ratings, parts):
    days = Histogram.merge(map(Histogram.of_times, np.array_split(np.array(times[::-1], np.int64), parts)))
    scale = Histogram.merge(map(Histogram.of_ratings, np.array_split(np.array(ratings[::-1], np.float32), parts)))
    assert Facts().judged(days, scale) == judged(times, ratings)
    assert (days.counts.sum(), scale.counts.sum()) == (len(times), len(ratings))


def rows(times, seed=0, **columns):
    rng = np.random.default_rng(seed)
    ids = {"user": rng.integers(0, 200, len(times)), "item": rng.integers(0, 80, len(times))}
    return pd.DataFrame(ids | {"time": np.array(times, "datetime64[us]")} | columns)


def read(*frames, **roles):
    return daskrec.read_log(pd.concat(frames), "user", "item", **(roles or {"time": "time"}))


SHOP = rows(YEAR[:6000])
MISDATED = rows(at("2099-12-31", "2035-01-01T09:00", "1970-01-01").repeat(30), seed=1)
REDATED = MISDATED.assign(time=SHOP["time"].min())
RATED = rows(YEAR[:5000], stars=STARS)


def assert_same_matrix(one, other):
    np.testing.assert_array_equal(one.to_scipy().toarray(), other.to_scipy().toarray())


@pytest.mark.parametrize("model", [daskrec.Popular(days=30), daskrec.BuyAgain(half_life=20), daskrec.ItemKNN()])
def test_a_stray_row_counts_as_one_from_the_first_time(model):
    def lists(extra):
        model.fit(daskrec.pivot(read(SHOP, extra), half_life=30))
        return model.recommend(range(200), exclude_seen=False, sold_within=3)

    pd.testing.assert_frame_equal(lists(MISDATED), lists(REDATED))


@pytest.mark.parametrize("how", [{}, {"at": "2025-11-01"}, {"by": "leave-one-out"}])
def test_splits_keep_stray_rows_in_training(how):
    expected = [daskrec.pivot(side) for side in daskrec.split(read(SHOP, REDATED), **how)]
    for side, matrix in zip(daskrec.split(read(SHOP, MISDATED), **how), expected, strict=True):
        assert_same_matrix(daskrec.pivot(side), matrix)
    held, expected = (daskrec.hold_out(daskrec.pivot(read(SHOP, x), half_life=30), **how) for x in (MISDATED, REDATED))
    for side, matrix in zip(held, expected, strict=True):
        assert_same_matrix(side, matrix)


def test_an_update_judges_all_rows_afresh(tmp_path):
    first_order, more = rows(trade(1, 545, 546), seed=2), rows(trade(50, 546, 548), seed=3)
    model = daskrec.Popular().fit(daskrec.pivot(read(SHOP, MISDATED, first_order), half_life=30))
    assert model.fitted.matrix.facts.stray_times == 91
    model.save(tmp_path / "model")
    updated = daskrec.load(tmp_path / "model").update(read(more)).fitted.matrix
    assert updated.facts.stray_times == 90
    assert_same_matrix(updated, daskrec.pivot(read(SHOP, MISDATED, first_order, more), half_life=30))


@pytest.mark.parametrize("roles", [{"rating": "stars"}, {"rating": "stars", "time": "time"}])
def test_a_stray_rating_is_seen_but_changes_no_prediction(roles, tmp_path):
    clean = daskrec.ExplicitALS(factors=4).fit(read(RATED, **roles))
    best = clean.recommend([7], n=1)["item"][0]
    typos = pd.concat([RATED[:1].assign(stars=99), RATED[:1].assign(user=7, item=best, stars=45)])
    daskrec.ExplicitALS(factors=4).fit(read(RATED, typos, **roles)).save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(7, range(80)), clean.predict(7, range(80)), atol=1e-4)
    assert best not in model.recommend([7], n=80)["item"].tolist()


def test_a_rating_with_a_stray_date_does_not_outlast_a_real_one():
    pair = {"user": 500, "item": 0}
    twice = rows(at("2099-01-01", "2025-05-05"), stars=[1, 4]).assign(**pair)
    assert daskrec.pivot(read(RATED, twice, rating="stars", time="time")).to_scipy()[200, 0] == 4


def test_ratings_from_elsewhere_are_judged_by_the_training_scale():
    pairs = RATED.drop_duplicates(["user", "item"])
    model, test = daskrec.ExplicitALS(factors=4).fit(read(pairs[3:], rating="stars")), pairs[:3]
    with_typo = daskrec.evaluate(model, read(test.assign(stars=[*test["stars"][:2], 45]), rating="stars"))
    assert with_typo.metrics["rmse"] == daskrec.evaluate(model, read(test[:2], rating="stars")).metrics["rmse"]
    assert len(model.recommend_for({1: 0.5, 2: 5})) == 10
    with pytest.raises(SettingError, match=r"45 is off this model's scale, which runs from 1 to 5"):
        model.recommend_for({1: 4, 2: 45})


def test_a_purchase_with_a_future_date_is_not_held_back_for_ever():
    model = daskrec.BuyAgain().fit(read(SHOP, rows(at("2099-12-31")).assign(user=500, item=3)))
    assert model.recommend([500], n=1, repeat_after=60)["item"].tolist() == [3]


def test_times_that_are_counts_are_not_taken_for_days():
    log = read(SHOP.assign(time=np.arange(len(SHOP)) // 10 + 1))
    with pytest.raises(SettingError, match="run from 1 to 600 and were read as seconds"):
        daskrec.pivot(log, half_life=30)
    with pytest.raises(SettingError, match="sold_within counts days"):
        daskrec.Popular().fit(log).recommend([1], sold_within=30)


@pytest.mark.parametrize(("lines", "strays"), [(8, 8), (19, 19), (60, 0)])
def test_with_dates_alone_one_order_in_the_wrong_year_is_no_reopening(lines, strays):
    days = np.r_[np.repeat(np.arange(20_000, 20_365), 100), [20_670] * lines]
    assert judged(days * DAY).stray_times == strays


def test_rare_thumbs_down_are_ratings():
    assert judged(ratings=np.repeat([0, 1], [2, 5000])).stray_ratings == 0


@pytest.mark.parametrize("strays", [[15] * 5, [10] * 15, [11, 15, 15, 33, 44]])
def test_a_handful_of_ratings_well_beyond_a_full_scale_are_strays(strays):
    facts = judged(ratings=np.append(STARS[:1000], strays))
    assert (facts.rating_range, facts.stray_ratings) == ([1, 5], len(strays))

"""Batches that may hold rows which the matrix has already."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.errors import LogError
from daskrec.kernels.events import Events
from daskrec.kernels.overlap import common_rows, repeated_rows
from daskrec.matrix.growing import grown
from daskrec.matrix.overlap import next_repeat_rate
from tests.samples import log_of, shop, table

ROWS = shop(6000, users=600, items=400).assign(time=lambda rows: rows["time"].dt.floor("D"), value=1)
SMALL_ROWS = st.lists(st.tuples(*[st.integers(0, 2)] * 4), min_size=1, max_size=60)


def events(rows):
    users, items, times, values = np.array(rows).T.copy()
    return Events.sort(np.int32(users), np.int32(items), np.float32(values), times, (3, 3))


@given(SMALL_ROWS, SMALL_ROWS)
def test_common_and_repeated_rows_are_those_of_multisets(old, new):
    assert common_rows(events(old), events(new)) == (Counter(old) & Counter(new)).total()
    assert repeated_rows(events(old)) == len(old) - len(set(old))


@pytest.mark.parametrize("rows", [2_000, 20_000, 60_000])
def test_the_repeat_rate_is_that_of_even_draws(rows):
    distinct = len(np.unique(np.random.default_rng(0).integers(0, 20_000, rows)))
    assert next_repeat_rate(rows, distinct) == pytest.approx(distinct / 20_000, abs=0.02)


def test_without_times_new_rows_are_taken_and_a_rolling_export_is_refused():
    matrix = daskrec.pivot(log_of(ROWS[:4000], time=False))
    for start in range(4000, 6000, 500):
        rolling = log_of(ROWS[start - 500 : start + 500], time=False)
        with pytest.raises(LogError, match=r"would count twice.*--all-new"):
            grown(matrix, rolling)
        matrix = grown(matrix, log_of(ROWS[start : start + 500], time=False))
    assert matrix.to_scipy().sum() == 6000
    assert grown(matrix, rolling, all_new=True).to_scipy().sum() == 7000


@pytest.mark.parametrize("guests", [[], ["guest"]])
def test_known_pairs_are_counted_however_the_ids_are_ordered_and_cut(guests):
    old = ROWS[:4000].assign(user=ROWS["user"] - 995)
    new = pd.concat([old[3000:], table([(guest, "sku001", 1) for guest in guests]) if guests else None])
    new = pd.concat([new, table([(5, "launch", 1), (9999, "sku001", 1)])]).astype({"user": str})
    known = len(old[3000:].drop_duplicates(["user", "item"]))
    with pytest.raises(LogError, match=f"^{known} of the {known + 2 + len(guests)} pairs"):
        grown(daskrec.pivot(log_of(old, time=False), blocks=5), log_of(new, time=False))


@pytest.mark.parametrize("most", [1, 5])
def test_a_log_that_repeats_itself_evenly_raises_no_alarm(most):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(1, [2001, 11, most + 1], (33_000, 3)), columns=["user", "item", "value"])
    matrix = grown(daskrec.pivot(log_of(rows[:30_000])), log_of(rows[30_000:]))
    assert matrix.to_scipy().sum() == rows["value"].sum()


def test_real_weeks_without_times_raise_no_alarm(shared_data):
    days = sorted((shared_data / "online-retail" / "by-day").glob("*.csv"))
    columns = {"user": "CustomerID", "item": "StockCode", "value": "Quantity"}
    matrix = daskrec.pivot(daskrec.read_log(days[:-18], **columns))
    for start in range(len(days) - 18, len(days), 6):
        matrix = grown(matrix, daskrec.read_log(days[start : start + 6], **columns))
    assert matrix.digest == daskrec.pivot(daskrec.read_log(days, **columns)).digest


def test_one_customer_may_order_a_basket_again():
    matrix = daskrec.pivot(log_of(ROWS, time=False))
    basket = ROWS[ROWS["user"] == 1001]
    assert grown(matrix, log_of(basket, time=False)).to_scipy().sum() == len(ROWS) + len(basket)


def test_ratings_that_come_again_replace_themselves():
    matrix = daskrec.pivot(log_of(ROWS[:5000], "rating", time=False))
    updated = grown(matrix, log_of(ROWS[4000:], "rating", time=False))
    assert updated.digest == daskrec.pivot(log_of(ROWS, "rating", time=False)).digest


def test_with_dates_a_repeat_is_taken_and_an_overlap_is_refused():
    one_day = ROWS[:1000].assign(time=ROWS["time"].max())
    morning = pd.concat([ROWS, one_day[:500]])
    matrix = daskrec.pivot(log_of(morning))
    afternoon = pd.concat([one_day[500:], one_day[:1]])
    assert grown(matrix, log_of(afternoon)).facts.ledger_rows == 7001
    assert grown(matrix, log_of(pd.concat([one_day[:1]] * 3))).facts.ledger_rows == 6503
    assert grown(matrix, log_of(one_day[:500])) is None
    with pytest.raises(LogError, match=r"same user, item, date and value.*--all-new"):
        grown(matrix, log_of(one_day[450:]))
    assert grown(matrix, log_of(one_day[450:]), all_new=True).facts.ledger_rows == 7050


def test_a_row_with_a_stray_date_is_known_again():
    rows = shop(500)
    stray = rows[:1].assign(time=pd.Timestamp("2205-01-01 10:00"))
    assert grown(daskrec.pivot(log_of(pd.concat([rows, stray]))), log_of(stray)) is None


def test_the_override_does_not_take_one_file_twice(tmp_path):
    for name in "monday.csv", "tuesday.csv":
        ROWS[:1].to_csv(tmp_path / name, index=False)
    monday, tuesday = (log_of(tmp_path / name, time=False) for name in ("monday.csv", "tuesday.csv"))
    matrix = grown(daskrec.pivot(log_of(ROWS, time=False)), monday, all_new=True)
    assert grown(matrix, monday, all_new=True) is None
    assert grown(matrix, tuesday, all_new=True).to_scipy().sum() == len(ROWS) + 2


@pytest.mark.parametrize("row", [("7", "0101", 1), ("007", "101", 1)])
def test_a_batch_whose_ids_lost_their_zeros_is_refused(row):
    model = daskrec.Popular().fit(log_of(table([("007", "0101", 1), ("008", "0102", 1)])))
    with pytest.raises(LogError, match="exact_ids"):
        model.update(table([row]))
    assert sum(model.update(table([row]), exact_ids=True).fitted.matrix.shape) == 5

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.errors import LogError


def shop(seed=0, rows=4000):
    """Customers keep to a few products, so that half of the rows are repeats, and some rows are exact doubles."""
    rng = np.random.default_rng(seed)
    users = rng.integers(0, 150, rows)
    frame = pd.DataFrame({"user": users, "item": (users + rng.geometric(0.12, rows)) % 90, "value": 1})
    frame["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 60 * 86400, rows)), "s")
    frame["date"] = frame["time"].dt.normalize()
    frame["stars"] = rng.integers(1, 6, rows)
    return pd.concat([frame, frame[::40]]).sort_values("time", ignore_index=True)


ROWS = shop()
READINGS = {
    "times": {"value": "value", "time": "time"},
    "dates": {"time": "date"},
    "untimed": {},
    "timed ratings": {"rating": "stars", "time": "time"},
    "ratings": {"rating": "stars"},
}


def evaluate(train, test, reading, as_matrix=False, **options):
    train, test = (daskrec.read_log(rows, "user", "item", **READINGS[reading]) for rows in (train, test))
    model = daskrec.Popular().fit(daskrec.pivot(train, blocks=3))
    return daskrec.evaluate(model, daskrec.pivot(test) if as_matrix else test, exclude_seen=False, **options)


@pytest.mark.parametrize("as_matrix", [False, True])
@pytest.mark.parametrize("reading", READINGS)
def test_rows_that_the_model_has_taken_in_are_a_leak(reading, as_matrix):
    with pytest.raises(LogError, match=r"already taken in.*in_sample=True"):
        evaluate(ROWS, ROWS[-200:], reading, as_matrix)
    assert evaluate(ROWS, ROWS[-200:], reading, as_matrix, in_sample=True).counts["pairs"] > 150


@pytest.mark.parametrize("reading", ["times", "dates", "timed ratings"])
def test_one_day_on_both_sides_is_a_leak(reading):
    with pytest.raises(LogError, match="already taken in"):
        evaluate(ROWS[ROWS["date"] <= "2024-02-01"], ROWS[ROWS["date"] >= "2024-02-01"], reading)


@pytest.mark.parametrize("unit", ["min", "D"])
@pytest.mark.parametrize("coarse_side", [0, 1])
def test_a_leak_is_found_where_one_side_has_lost_its_seconds_or_its_time_of_day(unit, coarse_side):
    def sides(train, test):
        both = [train, test]
        both[coarse_side] = both[coarse_side].assign(time=both[coarse_side]["time"].dt.floor(unit))
        return both

    last_day = ROWS["date"] == "2024-02-01"
    for leaked in ROWS[-200:], ROWS[last_day]:
        with pytest.raises(LogError, match="already taken in"):
            evaluate(*sides(ROWS.loc[: leaked.index[-1]], leaked), "times")
    noon = ROWS["time"].searchsorted(pd.Timestamp("2024-02-01 12:00"))
    assert evaluate(*sides(ROWS[:noon], ROWS[noon:]), "times").counts["pairs_in_training"] > 0


def test_a_leak_is_found_where_the_ids_are_sorted_otherwise():
    with_text = pd.concat([ROWS.astype({"user": str, "item": str}), ROWS[:1].assign(user="guest", item="POST")])
    with pytest.raises(LogError, match="200 of its 200 rows"):
        evaluate(with_text, ROWS[-200:], "times", as_matrix=True)


def test_rows_of_an_update_are_a_leak():
    old, new = (daskrec.read_log(rows, "user", "item", time="time") for rows in (ROWS[:3000], ROWS[3000:]))
    with pytest.raises(LogError, match="already taken in"):
        daskrec.evaluate(daskrec.BuyAgain().fit(old).update(new), new)


@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize("share", [0.5, 0.8, 0.99])
def test_honest_splits_with_repeats_and_doubled_rows_pass(reading, share):
    for rows in ROWS, ROWS.sample(frac=1, random_state=1):
        cut = int(share * len(rows))
        assert evaluate(rows[:cut], rows[cut:], reading).counts["pairs_in_training"] > 0

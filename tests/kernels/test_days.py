"""Counts of times by day, against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels.events import DAY, NEVER, count_days
from tests.kernels.dense import SEEDS


@given(SEEDS, st.sampled_from([-3, 0, 20_000]), st.integers(1, 8))
def test_each_day_gets_its_count_and_extremes_and_the_ends_take_what_lies_beyond(seed, first_day, days):
    rng = np.random.default_rng(seed)
    times = (first_day + rng.integers(-2, days + 2, 20)) * DAY + rng.choice([0, 1, DAY // 2, DAY - 1], 20)
    end = np.iinfo(np.int64).max
    counts, earliest, latest = np.zeros(days, np.int64), np.full(days, end), np.full(days, NEVER)
    count_days(times, first_day, counts, earliest, latest)
    places = np.digitize(times, (first_day + np.arange(1, days)) * DAY)
    by_day = [times[places == day].tolist() for day in range(days)]
    assert counts.tolist() == [len(some) for some in by_day]
    assert earliest.tolist() == [min(some, default=end) for some in by_day]
    assert latest.tolist() == [max(some, default=NEVER) for some in by_day]

"""A batch whose times are written more or less precisely than those of the model's log."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.errors import LogError

random = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "user": random.integers(1, 100, 600),
        "item": random.integers(1, 200, 600),
        "quantity": random.integers(1, 4, 600),
        "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(random.integers(0, 30 * 86400, 600)), "s"),
    }
)


def log(rows, unit):
    return daskrec.read_log(rows.assign(time=rows["time"].dt.floor(unit)), "user", "item", "quantity", time="time")


@pytest.mark.parametrize(("old", "new"), [("s", "min"), ("min", "s"), ("s", "D"), ("D", "s")])
def test_old_rows_are_known_at_another_precision(old, new):
    model = daskrec.Popular().fit(log(SALES[:400], old))
    for rows in SALES[300:], SALES[300:400]:
        with pytest.raises(LogError, match="in the model already"):
            model.update(log(rows, new))
    assert model.update(log(SALES[400:], new)).fitted.matrix.facts.ledger_rows == 600


def test_a_row_on_the_full_minute_that_is_given_again_changes_nothing():
    last = SALES[-1:].assign(time=pd.Timestamp("2025-02-01 10:00"))
    model = daskrec.Popular().fit(log(pd.concat([SALES, last]), "s"))
    assert model.update(log(last, "s")).fitted.matrix.facts.ledger_rows == 601

"""Files of one log whose rows would count twice although they start differently, and files that only look so."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.errors import LogError

random = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "user": random.integers(1, 100, 600),
        "item": random.integers(1, 50, 600),
        "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(random.integers(0, 30 * 86400, 600)), "s"),
    }
)
DATED = SALES.assign(time=SALES["time"].dt.floor("D"))


def read(folder, parts, form, **options):
    for number, part in enumerate(parts):
        getattr(part, f"to_{form}")(folder / f"export-{number}.{form}", index=False)
    return daskrec.read_log(folder, "user", "item", time="time", **options)


@pytest.mark.parametrize("sales", [SALES, DATED])
@pytest.mark.parametrize("order", ["time", "user"])
@pytest.mark.parametrize(("first", "second"), [(slice(400), slice(200, None)), (slice(400), slice(None))])
def test_parquet_exports_that_overlap_are_refused(tmp_path, sales, order, first, second):
    parts = [sales[rows].sort_values(order) for rows in (first, second)]
    with pytest.raises(LogError, match="count twice"):
        read(tmp_path, parts, "parquet")
    assert len(read(tmp_path, parts, "parquet", allow_copies=True).frame) == sum(map(len, parts))


def test_a_text_export_in_another_order_is_refused(tmp_path):
    with pytest.raises(LogError, match="count twice"):
        read(tmp_path, [SALES, SALES.sort_values("user")], "csv")


@pytest.mark.parametrize("sales", [SALES, DATED])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_two_shops_with_a_period_in_common_are_read(tmp_path, sales, form):
    parts = [sales[:400:2], sales[201::2]]
    assert len(read(tmp_path, parts, form).frame) == 400


@pytest.mark.parametrize("name", ["lists", "lists.csv"])
def test_recommendations_in_the_folder_of_a_log_are_no_purchases(tmp_path, name):
    lists = daskrec.Popular().fit(read(tmp_path, [SALES], "parquet")).recommend_all(n=1)
    if name == "lists":
        lists.to_parquet(tmp_path / name)
    else:
        lists.compute().to_csv(tmp_path / name, index=False)
    with pytest.raises(LogError, match="holds recommendations"):
        daskrec.read_log(tmp_path, "user", "item")
    assert len(daskrec.read_log(tmp_path / name, "user", "item").frame) == SALES["user"].nunique()

"""Files of one log whose rows would count twice although they start differently, and files that only look so."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.errors import LogError
from daskrec.ingest import overlapping_files
from daskrec.kernels.hashing import GOLDEN
from daskrec.kernels.row_sampling import drawn_rows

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
    log = daskrec.read_log(folder, "user", "item", **{"time": "time"} | options)
    daskrec.pivot(log)
    return log


@pytest.mark.parametrize("sales", [SALES, DATED])
@pytest.mark.parametrize("order", ["time", "user"])
@pytest.mark.parametrize(("first", "second"), [(slice(400), slice(200, None)), (slice(400), slice(None))])
def test_parquet_exports_that_overlap_are_refused(tmp_path, sales, order, first, second):
    parts = [sales[rows].sort_values(order) for rows in (first, second)]
    with pytest.raises(LogError, match="count twice"):
        read(tmp_path, parts, "parquet")
    assert len(read(tmp_path, parts, "parquet", allow_copies=True).frame) == sum(map(len, parts))


@pytest.mark.parametrize("time", ["time", None])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_an_export_in_another_order_is_refused(tmp_path, form, time):
    with pytest.raises(LogError, match="count twice"):
        read(tmp_path, [SALES, SALES.sort_values("user")], form, time=time)


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_subscription_is_no_copy_of_last_month(tmp_path, form):
    january = SALES.assign(time="2025-01-01")
    february = SALES.sort_values("user").assign(time="2025-02-01")
    assert read(tmp_path, [january, february], form, time=None).counts.used == 2 * len(SALES)


@pytest.mark.parametrize("sales", [SALES, DATED])
@pytest.mark.parametrize("sampled", [False, True])
def test_one_day_in_two_middle_files_is_found_by_every_use_of_the_log(tmp_path, sales, sampled, monkeypatch):
    if sampled:
        monkeypatch.setattr(overlapping_files, "SAMPLE_ROWS", 300)
        monkeypatch.setattr(overlapping_files, "ROWS_PER_FILE", 1)
    days = sales["time"].dt.day
    parts = [sales[days.between(*ends)].sort_values("user") for ends in ((1, 7), (8, 15), (15, 22), (23, 30))]
    parts[2] = pd.concat([parts[2], parts[2][-1:].assign(user="guest", item="POST")])  # its ids become text
    for number, part in enumerate(parts):
        part.to_csv(tmp_path / f"week-{number}.csv", index=False)
    log = daskrec.read_log(tmp_path, "user", "item", time="time", exclude_items=[1])
    for use in daskrec.pivot, daskrec.inspect, lambda log: log.counts:
        with pytest.raises(LogError, match=r"week-1\.csv and .*week-2\.csv overlap.* on 2025-01-15"):
            use(log)
    assert log.filter(until="2025-01-14").counts.used == ((days < 15) & (sales["item"] != 1)).sum()


def test_lines_that_overlap_are_found_by_the_times_of_their_orders(tmp_path):
    lines = SALES[["item"]].assign(order=range(len(SALES)))
    orders = SALES[["user", "time"]].assign(order=range(len(SALES)))
    with pytest.raises(LogError, match="overlap"):
        read(tmp_path, [lines[:400], lines[300:]], "csv", join=orders, on="order")


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ([pd.concat([SALES, SALES[::5]]).sort_values("time")[part::2] for part in (0, 1)], {}),
        ([DATED.assign(user=DATED["user"] % 2, item=DATED["item"] % 2)[part::2] for part in (0, 1)], {}),
        ([SALES.assign(kind="view"), SALES[300:].assign(kind="buy")], {"event": "kind", "purchase": "buy"}),
        ([SALES.assign(units=2), SALES[300:].assign(units=-1)], {"value": "units"}),
    ],
    ids=["scanned twice and dealt to two files", "few users and items", "views and purchases", "sales and returns"],
)
def test_files_that_share_rows_for_a_reason_are_read(tmp_path, parts, options):
    assert read(tmp_path, parts, "parquet", **options).counts.used == sum(map(len, parts))


def test_rows_are_drawn_as_numpy_draws_them():
    rng = np.random.default_rng(0)
    times = rng.integers(2**50, size=5000)
    codes = rng.integers(40, size=5000)
    keys = rng.integers(-(2**63), 2**63 - 1, size=40)
    expected = np.flatnonzero((times + keys[codes]).view(np.uint64) * GOLDEN < 2**61)
    np.testing.assert_array_equal(drawn_rows(times, codes, keys, 1 / 8), expected)
    assert len(expected) == pytest.approx(5000 / 8, rel=0.15)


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

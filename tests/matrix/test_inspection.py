import json

import numpy as np
import pandas as pd
import pytest

from daskrec.errors import SettingError
from daskrec.ingest import inputs, preview, read_log
from daskrec.matrix.inspection import inspect


@pytest.fixture(params=[7, 10**6], ids=["many partitions", "one partition"])
def sales(request, monkeypatch):
    monkeypatch.setattr(inputs, "PARTITION_ROWS", request.param)
    monkeypatch.setattr(inputs, "machine_cores", lambda: 1)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "u": rng.integers(1, 30, 400).astype(str),
            "i": rng.integers(1, 40, 400).astype(str),
            "q": rng.choice([1.0, 2.0, 2.0, 3.0, -2.0], 400),
            "t": pd.date_range("2024-01-01", periods=400, freq="h"),
        }
    )
    frame.loc[5, "u"] = None
    frame.loc[6, "q"] = np.nan
    return frame


def test_counts_match_pandas(sales):
    found = inspect(read_log(sales, "u", "i", "q", time="t", exclude_items=[3]))
    used = sales.dropna().query("i != '3'")
    sums = used.groupby(["u", "i"])["q"].sum()
    assert (found.rows_read, found.rows_used, found.rows_dropped) == (400, len(used), 400 - len(used))
    assert found.dropped == {"no user": 1, "no value": 1, "excluded item": 398 - len(used)}
    assert (found.users, found.items) == (used["u"].nunique(), used["i"].nunique())
    assert (found.pairs, found.cancelled_pairs) == ((sums > 0).sum(), (sums <= 0).sum())
    assert (found.repeats, found.returns) == (used.duplicated(["u", "i"]).sum(), (used["q"] < 0).sum())
    assert (found.first_time, found.last_time) == (used["t"].min().isoformat(), used["t"].max().isoformat())
    assert found.values == {"lowest": -2, "median": 2, "highest": 3}
    assert not (found.outliers or found.dominant_items or found.lookalikes or found.placeholder_users)
    assert found.memory["total"] < inspect(read_log(sales, "u", "i", "q", time="t"), factors=512).memory["total"]


def test_what_could_mislead_is_pointed_out(sales):
    sales.loc[10, ["u", "i", "q"]] = "7", "FUEL", 80995.5
    sales.loc[300, ["u", "i", "q"]] = "NULL", "007", -900
    found = json.loads(json.dumps(inspect(read_log(sales, "u", "i", "q")).to_dict()))
    assert found["outliers"] == {
        "rows": 2,
        "threshold": 30,
        "largest": [{"user": "7", "item": "FUEL", "value": 80995.5}, {"user": "NULL", "item": "007", "value": -900}],
    }
    share = 80995.5 / sales.dropna()["q"].clip(lower=0).sum()
    assert found["dominant_items"]["largest"] == [{"item": "FUEL", "amount_share": pytest.approx(share)}]
    assert found["lookalikes"] == {"items": {"ids": 2, "examples": [["007", "7"]]}}
    assert [entry["user"] for entry in found["placeholder_users"]] == ["NULL"]


def test_ratings_have_repeats_but_no_returns():
    frame = pd.DataFrame({"u": [1, 1, 2, 3], "i": [5, 5, 5, 6], "r": [-1, 4, 0, 99]})
    found = inspect(read_log(frame, "u", "i", rating="r"))
    assert (found.pairs, found.repeats, found.returns, found.cancelled_pairs) == (3, 1, 0, 0)
    assert found.outliers["largest"] == [{"user": 3, "item": 6, "value": 99}]


def test_a_log_that_no_model_could_use_is_still_described():
    frame = pd.DataFrame({"u": [1, 1], "i": [2, 2], "q": [1, -1], "none": None})
    assert inspect(read_log(frame, "none", "i")).dropped == {"no user": 2}
    found = inspect(read_log(frame, "u", "i", "q"))
    assert (found.pairs, found.cancelled_pairs, found.first_time) == (0, 1, None)
    assert inspect(read_log(frame, "u", "i")).values is None
    with pytest.raises(SettingError, match="read_log"):
        inspect(frame)


def shoppers(*, guest=None, guest_rows=0, items=40):
    """Two hundred customers, numbered from 1, with five purchases each, and perhaps one more id."""
    rng = np.random.default_rng(1)
    users = [*np.repeat(np.arange(1, 201), 5).astype(str), *[guest] * guest_rows]
    return pd.DataFrame({"u": users, "i": rng.integers(10_000, 10_000 + items, len(users)).astype(str)})


@pytest.mark.parametrize(
    ("guest", "rows", "items", "named"),
    [
        ("0", 100, 40, True),
        ("0", 100, 4, True),  # so few products that others have them all too
        ("0", 12, 40, False),
        ("99999", 100, 40, True),
        ("(not set)", 3, 40, True),
        ("Walk-in Customer", 3, 40, True),
        ("till@example.com", 1200, 40, True),
        ("wholesale@example.com", 600, 40, False),
    ],
)
def test_a_placeholder_user_is_named_and_missing_drops_it(guest, rows, items, named):
    frame = shoppers(guest=guest, guest_rows=rows, items=items)
    found = inspect(read_log(frame, "u", "i")).placeholder_users
    assert [(str(entry["user"]), entry["rows"]) for entry in found] == [(guest, rows)] * named
    without = inspect(read_log(frame, "u", "i", missing=[guest]))
    assert (without.rows_dropped, without.placeholder_users) == (rows, [])


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        (["POST", "POST", "BANK CHARGES", "M", "10001B"], ["POST", "BANK CHARGES", "M"]),
        (["COFFEE", "POSTER", "M"], []),
        (["(not set)", "MUG"], ["(not set)"]),
    ],
)
def test_charges_among_the_items_are_named(extra, named):
    frame = shoppers(items=400)
    frame.loc[: len(extra) - 1, "i"] = extra
    found = inspect(read_log(frame, "u", "i")).placeholder_items
    assert found == [{"item": item, "rows": extra.count(item)} for item in named]


def test_stray_rows_are_counted_and_move_neither_end_of_the_time_span(sales):
    sales["r"] = np.arange(400) % 5 + 1
    sales.loc[100, "t"] = pd.Timestamp("2204-01-05")
    sales.loc[200, "r"] = 45
    found = inspect(read_log(sales, "u", "i", rating="r", time="t"))
    assert (found.stray_times, found.stray_ratings) == (1, 1)
    assert (found.first_time, found.last_time) == ("2024-01-01T00:00:00", "2024-01-17T15:00:00")
    assert "2204-01-05" in found.stray_notes[0] and "45" in found.stray_notes[1]


def test_of_the_public_logs_only_online_retail_has_placeholders(shared_data):
    def placeholders(path):
        found = inspect(read_log(shared_data / path, **preview(shared_data / path).suggested))
        return found.placeholder_users, {entry["item"] for entry in found.placeholder_items}

    assert placeholders("online-retail/by-day") == ([], {"POST", "M", "C2", "D", "DOT", "CRUK", "BANK CHARGES", "PADS"})
    for path in "ml-latest-small/tags.csv", "superstore/Sample - Superstore.csv", "lists/citeulike/train.parquet":
        assert placeholders(path) == ([], set())

import datetime as dt
import json

import pandas as pd
import pytest

from daskrec.errors import LogError
from daskrec.ingest import read_log


@pytest.fixture
def column(write, listed):
    """The cells of one column, as read from a file."""

    def column(role, cells, separator=";", **options):
        lines = [f'1{separator}2{separator}"{cell}"\n' for cell in cells]
        path = write(separator.join("uix") + "\n" + "".join(lines))
        return [row[2] for row in listed(read_log(path, "u", "i", **{role: "x"}, **options))]

    return column


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "1.234", "1.234,5", "2"], [1.5, 1234, 1234.5, 2]),
        (["1.5", "1,234", "1,234.5", "12,34,567"], [1.5, 1234, 1234.5, 1234567]),
        (["1 234,5", "1\xa0000", "0,125"], [1234.5, 1000, 0.125]),
        (["1'234.50", "1,000,000"], [1234.5, 1e6]),
        (["(3)", "3-", "−3", "-$3", "3 €", "+3", "３", " 3 ", "3e0", ".5"], [-3, -3, -3, -3, 3, 3, 3, 3, 3, 0.5]),
        (["", "NA", "n/a", "NaN", "NULL", "inf", "1e99", "1"], [1]),
        (["1.234"] * 100 + ["0,5"], [1234] * 100 + [0.5]),
        (["1"] * 100 + ["0,5"], [1] * 100 + [0.5]),
    ],
    ids=lambda cells: str(cells[-1]),
)
def test_numbers(cells, numbers, column):
    assert column("value", cells) == numbers


@pytest.mark.parametrize("cell", ["1.2.3", "1,2,3", "--1", "(1", "1_000", "0x10", "5%", "e5", "#DIV/0!", "1 2"])
def test_what_is_no_number(cell, column):
    with pytest.raises(LogError, match=r"column 'x'.*is not a number"):
        column("value", ["1", cell])


def test_an_ambiguous_number_takes_an_option(column):
    for cells, separator in ((["1.250", "3"], ";"), (["1,250", "3"], ","), (["1.5", "2,5", "1.250"], ";")):
        with pytest.raises(LogError, match=r"1[.,]250.*decimal="):
            column("value", cells, separator)
    assert column("value", ["1.250"], decimal=",") == [1250]
    assert column("value", ["1.250"], decimal=".") == column("value", ["1.250"], ",") == [1.25]
    with pytest.raises(LogError, match="decimal mark"):
        column("value", ["1.5"], decimal=",")


EVENING = [
    "2024-01-31 18:30:00",
    "2024-01-31T18:30",
    "2024-01-31T18:30:00.000000000Z",
    "2024-01-31T19:30:00+01:00",
    "2024-02-01 00:00:00 +0530",
    "2024-01-31 13:30:00-05",
    "2024-01-31 18:30:00 UTC",
    "2024/01/31 18:30",
    "2024年1月31日 18:30",
    "31/01/2024 18:30",
    "31.01.24 18:30:00",
    "31-Jan-2024 6:30 pm",
    "January 31, 2024 6:30:00 PM",
    "Wed, 31 Jan 2024 18:30:00 GMT",
    "1706725800",
    "1706725800.0",
    "1706725800000",
    "1706725800000000",
    "1706725800000000000",
    "20240131183000",
    "202401311830",
]


@pytest.mark.parametrize("cell", [*EVENING, "1/31/2024 6:30:00 PM", "20240131T183000Z", "45322.77083333333"])
def test_one_moment_in_many_spellings(cell, column):
    assert column("time", [cell, "", "NaT"]) == column("time", [cell]) == ["2024-01-31T18:30:00"]


def test_spellings_may_mix(column):
    assert set(column("time", EVENING)) == {"2024-01-31T18:30:00"}


@pytest.mark.parametrize("cell", ["2024-01-31", "20240131", "31 Jan 2024", "1/31/24", "45322", "1/31/2024 12:00 AM"])
def test_days(cell, column):
    assert column("time", [cell]) == ["2024-01-31T00:00:00"]


@pytest.mark.parametrize(
    "cell", ["soon", "2024-02-30", "20240230", "31/31/2024", "2024-01-31 25:00", "18:30", "2024-01-31 10:00 EST"]
)
def test_what_is_no_time(cell, column):
    with pytest.raises(LogError, match=f"column 'x'.*{cell}.*time_format="):
        column("time", ["2024-01-01", cell])


def test_day_order_is_settled_for_the_whole_log(write, listed):
    early = write("u,i,t\n" + "1,1,01/02/2024\n" * 100, "in/a.csv")
    with pytest.raises(LogError, match=r"a\.csv, column 't': '01/02/2024'.*dayfirst="):
        read_log(early, "u", "i", time="t")
    for proof, day in (("13/02/2024", "2024-02-01"), ("02/13/2024", "2024-01-02")):
        write("u,i,t\n" + "1,1,01/02/2024\n" * 100 + f"2,2,{proof}\n", "in/b.csv")
        log = read_log(early.parent, "u", "i", time="t")
        assert listed(log)[0][2].startswith(day)
        assert listed(read_log(early, **json.loads(json.dumps(log.settings))))[0][2].startswith(day)


@pytest.mark.parametrize("padding", [0, 100])
def test_two_day_orders_in_one_log_are_refused(padding, column):
    with pytest.raises(LogError, match="one order"):
        column("time", ["13/02/2024"] * (1 + padding) + ["02/13/2024"])


def test_time_options(column):
    assert column("time", ["01/02/2024"], dayfirst=True) == column("time", ["01.02.2024"]) == ["2024-02-01T00:00:00"]
    assert column("time", ["24/01/31", ""], time_format="%y/%m/%d") == ["2024-01-31T00:00:00"]
    assert column("time", ["2"], time_format="days") == ["1970-01-03T00:00:00"]
    with pytest.raises(LogError, match="does not fit"):
        column("time", ["2024"], time_format="%y/%m/%d")


def test_a_counter_as_time_keeps_its_order(whole):
    ticks = [5, 30_000, 20_240_131, 10**9, 10**12]
    times = whole(read_log(pd.DataFrame({"u": 1, "i": 2, "t": ticks}), "u", "i", time="t")).times
    assert (times // 1000).tolist() == ticks


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2024-01-31"]).as_unit("s"),
        pd.to_datetime(["2024-01-31 01:00"]).as_unit("ns").tz_localize("Europe/Paris"),
        [dt.date(2024, 1, 31)],
        [20240131],
        [1706659200.0],
        pd.Categorical(["31/01/2024"]),
        pd.period_range("2024-01-31", periods=1),
    ],
)
def test_typed_times(times, listed):
    frame = pd.DataFrame({"u": 1, "i": 2, "t": times})
    assert listed(read_log(frame, "u", "i", time="t")) == [(1, 2, "2024-01-31T00:00:00")]


@pytest.mark.parametrize("start", ["01/01/2024", ""])
def test_a_large_log_whose_first_days_read_both_ways(start, column, monkeypatch):
    monkeypatch.setattr("daskrec.ingest.format_inference._SMALL_BYTES", 0)
    assert column("time", [start] * 100 + ["02/01/2024", "13/01/2024"])[-2] == "2024-01-02T00:00:00"


@pytest.mark.parametrize(("cell", "pattern"), [("1022024", "%d%m%Y"), ("240201", "%y%m%d"), ("202402", "%Y%m")])
def test_other_compact_dates_are_not_taken_for_seconds(cell, pattern, column):
    with pytest.raises(LogError, match=pattern):
        column("time", [cell])
    assert column("time", [cell], time_format=pattern) == ["2024-02-01T00:00:00"]


@pytest.mark.parametrize("name", ["DAY", "week_no", "OrderDate"])
def test_a_count_of_days_is_not_taken_for_seconds(name, write, listed):
    path = write(f"u,i,{name}\n1,1,1\n1,2,711\n")
    with pytest.raises(LogError, match=rf"column '{name}'.*time_format="):
        read_log(path, "u", "i", time=name)
    assert listed(read_log(path, "u", "i", time=name, time_format="days"))[0][2] == "1970-01-02T00:00:00"


def test_a_failed_formula_is_no_id(write, whole):
    rows = whole(read_log(write("u,i\n1,#N/A\n#REF!,2\n3,4\n"), "u", "i"))
    assert (rows.items.to_pylist(), rows.dropped) == ([4], {"no user": 1, "no item": 1})

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec import engine
from daskrec.errors import SettingError
from daskrec.evaluation import cuts
from daskrec.ids.types import TEXT
from daskrec.ingest import Rows
from daskrec.ingest.cleaning import Cleaner
from tests.samples import log_of, shop, table

WAYS = "time", "random", "leave-one-out", "item-cold", "user-cold"


def rows(log):
    frame = Rows.concat(engine.compute(log.tasks())).table(log.cleaner.roles, [TEXT, TEXT]).to_pandas()
    return frame.sort_values(list(frame.columns), ignore_index=True)


def pairs(frame):
    return set(zip(frame["user"], frame["item"], strict=True))


def day(number, minute=0):
    return pd.Timestamp("2025-01-01") + pd.Timedelta(days=number, minutes=minute)


@pytest.mark.parametrize("by", WAYS)
@pytest.mark.parametrize(("kind", "time"), [("value", True), ("rating", True), ("value", False)])
def test_a_split_shares_out_the_rows_alike_for_any_order_partitions_and_id_type(by, kind, time):
    if by == "time" and not time:
        by = None
    frame = shop(800)
    frame["user"] = frame["user"].astype(object).where(frame.index != 0, "guest")  # one partition has text ids
    train, test = map(rows, daskrec.split(log_of(frame.astype({"user": str}), kind, time), by, seed=3))
    both = pd.concat([train, test]).sort_values(list(train.columns), ignore_index=True)
    pd.testing.assert_frame_equal(both, rows(log_of(frame, kind, time)))
    assert len(train) > len(test) > 0

    shuffled = dd.from_pandas(frame.astype({"user": str}).sample(frac=1, random_state=0, ignore_index=True), 7)
    pd.testing.assert_frame_equal(rows(daskrec.split(log_of(shuffled, kind, time), by, seed=3)[1]), test)


def test_numbers_floats_and_text_of_one_id_fall_on_one_side():
    frame = shop(500)
    tests = [rows(daskrec.split(log_of(frame.astype({"user": t})), "random")[1]) for t in (int, float, str)]
    assert tests[0].equals(tests[1])
    assert tests[0].equals(tests[2])


def test_nothing_is_read_until_a_side_is_used(monkeypatch):
    log = log_of(shop(100))
    monkeypatch.setattr(daskrec.Log, "tasks", lambda *_, **__: pytest.fail("read"))
    assert all(len(daskrec.split(log, by)) == 2 for by in WAYS)


@pytest.mark.parametrize(
    ("by", "unit"), [("random", ["user", "item"]), ("item-cold", ["item"]), ("user-cold", ["user"])]
)
def test_a_unit_stays_on_one_side_and_the_seed_decides_which(by, unit):
    log = log_of(shop(8000, users=600, items=600))
    train, test = (rows(side)[unit].drop_duplicates() for side in daskrec.split(log, by, fraction=0.3))
    assert train.merge(test).empty
    assert len(test) / (len(train) + len(test)) == pytest.approx(0.3, abs=0.06)
    other = rows(daskrec.split(log, by, fraction=0.3, seed=1)[1])[unit].drop_duplicates()
    assert len(other.merge(test)) / len(test) == pytest.approx(0.3, abs=0.12)


@pytest.mark.parametrize("by", ["random", "item-cold", "user-cold"])
def test_a_side_can_be_split_again_with_the_same_seed_even_from_a_file(by):
    log = log_of(shop(6000, users=1500, items=3000))
    train, test = daskrec.split(log, by)
    twice = daskrec.split(train, by)[0]
    for side in map(rows, (train, test, twice, daskrec.folds(log, 5, by)[2][0])):
        again = log_of(dd.from_pandas(side, 3))
        held = rows(daskrec.split(again, by)[1])
        assert len(held) / len(side) == pytest.approx(0.2, abs=0.08)
        assert held.equals(rows(daskrec.folds(log_of(side), 5, by)[0][1]))
        assert daskrec.hold_out(daskrec.pivot(again), by, keep_cold=True)[1].facts.read == len(held)


def test_a_date_starts_the_test_period():
    frame = table([(1, 1, 1, day(8, 1439)), (1, 2, 1, day(9)), (2, 1, 1, day(9, 5))])
    train, test = map(rows, daskrec.split(log_of(frame), at="2025-01-10"))
    assert (len(train), len(test)) == (1, 2)


@given(st.lists(st.sampled_from([-(10**15), 0, 1, 2, 70_000, 2**32, 10**15]), min_size=2), st.floats(0.01, 0.99))
def test_a_fraction_cuts_at_the_nearest_time_and_never_inside_one(times, fraction):
    times = np.array(times)
    plan = cuts.Plan.of("amount", True, None, "time", None, fraction, 0)

    def scan(function, *args):
        return [function(cuts.Keyed(None, None, None, part), *args) for part in np.array_split(times, 3)]

    sizes = [np.sum(times >= time) for time in np.unique(times)[1:]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuts, "FEW_TIMES", 2)
        if not sizes:
            with pytest.raises(SettingError, match="same time"):
                plan.cut(scan)
        else:
            held, aim = np.sum(times >= plan.cut(scan, redated=True).time), fraction * len(times)
            assert abs(held - aim) == pytest.approx(min(abs(size - aim) for size in sizes))


def test_leave_one_out_takes_the_whole_last_basket_and_the_returns_after_it():
    frame = table(
        [
            ("ana", "a", 1, day(0)),
            ("ana", "b", 1, day(1)),
            ("ana", "c", 1, day(1, 2)),
            ("ana", "d", 2, day(1, 2)),
            ("ana", "a", -1, day(5)),
            ("one basket", "a", 1, day(0)),
            ("one basket", "b", 1, day(0)),
            ("only returns", "b", -1, day(0)),
        ]
    )
    assert pairs(rows(daskrec.split(log_of(frame), "leave-one-out")[1])) == {("ana", item) for item in "acd"}
    wider = daskrec.split(log_of(frame), "leave-one-out", basket_minutes=5)[1]
    assert pairs(rows(wider)) == {("ana", item) for item in "abcd"}


@pytest.mark.parametrize("time", [True, False])
def test_leave_one_out_takes_one_rated_pair_of_each_user_who_has_two(time):
    frame = shop(400).assign(time=lambda frame: frame["time"].dt.floor("50D"))
    train, test = map(rows, daskrec.split(log_of(frame, "rating", time), "leave-one-out"))
    distinct = frame.groupby("user")["item"].nunique()
    assert sorted(user for user, _ in pairs(test)) == distinct.index[distinct > 1].astype(str).tolist()
    assert not pairs(train) & pairs(test)
    if time:
        assert test.groupby("user")["time"].max().tolist() == frame.groupby("user")["time"].max()[distinct > 1].tolist()


def test_folds_make_up_the_log():
    log = log_of(shop(1000))
    sides = [(rows(train), rows(test)) for train, test in daskrec.folds(log, 3)]
    assert sum(len(test) for _, test in sides) == 1000
    assert set().union(*(pairs(test) for _, test in sides)) == pairs(rows(log))
    assert all(len(train) + len(test) == 1000 and not pairs(train) & pairs(test) for train, test in sides)


def entries(matrix):
    coo = matrix.to_scipy().tocoo()
    return dict(zip(zip(matrix.users[coo.row], matrix.items[coo.col], strict=True), coo.data, strict=True))


@pytest.mark.parametrize("by", WAYS)
@pytest.mark.parametrize(("kind", "weighting"), [("value", {"half_life": 20, "signal": "occasions"}), ("rating", {})])
def test_holding_out_from_a_matrix_is_splitting_its_log(by, kind, weighting):
    log = log_of(shop(900), kind)
    train, truth = daskrec.hold_out(daskrec.pivot(log, blocks=3, **weighting), by, seed=2, keep_cold=True)
    train_log, test_log = daskrec.split(log, by, seed=2)
    expected = daskrec.pivot(train_log, **weighting)
    assert entries(train) == entries(expected)
    assert train.facts.last_time == expected.facts.last_time
    assert entries(truth) == entries(daskrec.pivot(test_log))


def test_a_window_of_a_matrix_counts_and_drops_what_training_lacks():
    frame = table(
        [
            (1, "a", 1, day(0)),
            (2, "b", 1, day(0)),
            (1, "b", 3, day(2)),
            (1, "new", 1, day(2)),
            (3, "a", 1, day(2)),
            (2, "a", 1, day(4)),
        ]
    )
    train, truth = daskrec.hold_out(daskrec.pivot(log_of(frame)), at=day(1), until=day(3))
    assert entries(train) == {(1, "a"): 1, (2, "b"): 1}
    assert entries(truth) == {(1, "b"): 3}
    assert truth.facts.dropped == {"unknown user": 1, "unknown item": 1}
    with pytest.raises(SettingError, match="no row to test on"):
        daskrec.hold_out(daskrec.pivot(log_of(frame)), at="2030")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "luck"}, "by must be one of"),
        ({"by": "random", "at": "2025-02-01"}, "does not go with"),
        ({"at": "2025-02-01", "fraction": 0.1}, "Give only one"),
        ({"at": "soon"}, "Give a time"),
        ({"fraction": 20}, "above 0 and below 1"),
        ({"fraction": float("nan")}, "above 0 and below 1"),
        ({"seed": -1}, "seed"),
        ({"basket_minutes": 3}, "leave-one-out"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(SettingError, match=message):
        daskrec.split(log_of(shop(50)), **options)


def test_a_split_by_time_needs_times():
    with pytest.raises(SettingError, match="time="):
        daskrec.split(log_of(shop(50), time=False), "time")


@pytest.mark.parametrize(("row_room", "reads"), [(120, 1), (10**12, 5)])
def test_a_small_log_is_read_once_for_all_passes_and_both_sides(monkeypatch, row_room, reads):
    calls, read = [], Cleaner.read
    monkeypatch.setattr(Cleaner, "read", lambda *args: calls.append(1) or read(*args))
    monkeypatch.setattr("daskrec.ingest.log.ROW_ROOM", row_room)
    train, test = daskrec.split(log_of(shop(800), "value", True).filter(exclude_items=["none"]), "time")
    assert [len(rows(side)) for side in (train, test, train)] == pytest.approx([640, 160, 640], abs=20)
    assert len(calls) == reads * train.npartitions

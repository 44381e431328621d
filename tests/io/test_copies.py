"""The same export twice is refused, and files that only look alike are not."""

import gzip

import pandas as pd
import pytest

from daskrec import pivot
from daskrec.errors import LogError
from daskrec.ingest import copies, read_log
from daskrec.ingest.parquet import ParquetInput
from daskrec.ingest.text.input import TextInput

ORDERS = pd.DataFrame({"order": range(100), "u": [1, 2, 3, 4] * 25, "i": list("abcde") * 20, "t": "2025-03-01 09:00"})


def text(frame, **options):
    return frame.to_csv(index=False, **options).encode()


GUESTS_FIRST = text(ORDERS.assign(u=ORDERS["u"].where(ORDERS["order"] > 80)))
PAIRS = {
    "downloaded again": ("orders.csv", text(ORDERS[:2]), "orders (1).csv", text(ORDERS[:2])),
    "downloaded thrice": ("orders (1).csv", text(ORDERS[:2]), "orders (2).csv", text(ORDERS[:2])),
    "renamed": ("march.csv", text(ORDERS[:2]), "old/export.csv", text(ORDERS[:2])),
    "dated": ("2025-03-01.csv", text(ORDERS), "2025-03-02.csv", text(ORDERS)),
    "compressed": ("a.csv", text(ORDERS), "b.csv.gz", gzip.compress(text(ORDERS))),
    "saved again": ("a.csv", text(ORDERS), "b.csv", text(ORDERS, sep=";", lineterminator="\r\n")),
    "grown": ("a.csv", text(ORDERS[:30]), "b.csv", text(ORDERS)),
    "grown a little": ("orders.csv", text(ORDERS[:2]), "orders (1).csv", text(ORDERS[:3])),
    "guests first": ("a.csv", GUESTS_FIRST, "b.csv", GUESTS_FIRST),
    "parquet": ("a.parquet", ORDERS.to_parquet(), "b.parquet", ORDERS.to_parquet()),
    "recompressed": ("a.parquet", ORDERS.to_parquet(), "b.parquet", ORDERS.to_parquet(compression="zstd")),
    "converted": ("orders.csv", text(ORDERS), "orders.parquet", ORDERS.to_parquet()),
    "snapshots": ("at=1/a.csv", text(ORDERS), "at=2/a.csv", text(ORDERS)),
}


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("pair", PAIRS)
def test_a_copy_is_refused_and_both_files_are_named(pair, time, write, tmp_path, whole):
    first, content, second, copy = PAIRS[pair]
    paths = write(content, first), write(copy, second)
    with pytest.raises(LogError, match="allow_copies=True") as caught:
        read_log(tmp_path, "u", "i", time=time)
    assert all(path.as_posix() in str(caught.value) for path in paths)
    each = [len(whole(read_log(path, "u", "i"))) for path in paths]
    assert len(whole(read_log(tmp_path, "u", "i", time=time, allow_copies=True))) == sum(each)


@pytest.mark.parametrize("newest_first", [False, True])
def test_nightly_exports_of_the_last_week_are_refused(newest_first, write, tmp_path, whole):
    orders = ORDERS.assign(t=pd.date_range("2025-03-01", periods=100, freq="3h"))
    for night in range(3):
        rows = orders[8 * night : 8 * night + 56]
        write(text(rows[::-1] if newest_first else rows), f"weeks/{night}.csv")
        write(text(rows[:8]), f"days/{night}.csv")
    with pytest.raises(LogError, match=r"0\.csv and .*1\.csv overlap.*allow_copies="):
        pivot(read_log(tmp_path / "weeks", "u", "i", time="t"))
    assert len(whole(read_log(tmp_path / "days", "u", "i", time="t"))) == 24


def test_an_export_whose_other_columns_have_changed_is_a_copy(write, tmp_path):
    write(text(ORDERS.assign(status="open")), "a.csv")
    write(text(ORDERS.assign(status="paid")), "b.csv")
    with pytest.raises(LogError, match="count twice"):
        read_log(tmp_path, "u", "i", time="t")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ORDERS, ORDERS.assign(order=range(100, 200))),
        (ORDERS, ORDERS.assign(t="2025-03-08 09:00")),
        (ORDERS, ORDERS.assign(u=[*ORDERS["u"][:-1], 9])),
        (ORDERS[["u", "i"]][:3], ORDERS[["u", "i"]][:3]),
    ],
    ids=["other orders", "another day", "another last row", "two quiet days"],
)
@pytest.mark.parametrize("save", [text, pd.DataFrame.to_parquet])
def test_files_that_are_only_alike_count_in_full(first, second, save, write, tmp_path, whole):
    write(save(first), "day-1")
    write(save(second), "day-2")
    assert len(whole(read_log(tmp_path, "u", "i"))) == len(first) + len(second)


def test_a_partition_that_the_log_uses_tells_files_apart(write, tmp_path, whole):
    for day in ("2025-03-01", "2025-03-02"):
        write(text(ORDERS), f"day={day}/orders.csv")
    assert len(whole(read_log(tmp_path, "u", "i", time="day"))) == 200


def test_a_clean_folder_is_not_read_to_look_for_copies(write, tmp_path, monkeypatch):
    numbers = pd.DataFrame({"u": range(100), "i": 1})
    for part in range(3):
        write((numbers + part).to_parquet(), f"part-{part}.parquet")
        write(text(numbers + 10 + part), f"day-{part}.csv")
    monkeypatch.setattr(ParquetInput, "head", None)
    for kind in (ParquetInput, TextInput):
        monkeypatch.setattr(kind, "read", None)
    assert len(read_log(tmp_path, "u", "i").sources) == 6


def test_two_parts_with_the_same_size_and_extremes_are_not_sorted_to_compare_them(write, tmp_path, monkeypatch):
    for name, middle in ("a", [2, 3]), ("b", [4, 5]):
        write(pd.DataFrame({"u": [*middle, 1, 9] * 25, "i": 1}).to_parquet(), f"{name}.parquet")
    monkeypatch.setattr(copies, "_sorted_cells", None)
    assert len(read_log(tmp_path, "u", "i").sources) == 2

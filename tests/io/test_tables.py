import datetime as dt

import numpy as np
import pandas as pd
import pytest

from daskrec.errors import LogError
from daskrec.ingest import preview, read_features, read_ids, read_log, read_table

PRODUCTS = "sku,name,price,stock,zip\n7.0,Café crème,1.5,3,02134\n8,NA,,4,10001\n,none,1,1,1\n"


@pytest.mark.parametrize(
    "content",
    [
        PRODUCTS,
        PRODUCTS.encode("utf-16"),
        "Products\n" + PRODUCTS.replace(",", ";").replace("1.5", "1,5").replace(";;", ";n/a;").replace("\n", ";\r\n"),
        PRODUCTS.replace(",,", ",#DIV/0!,") + "8,NA,,4,10001\nTotal,,2.5,12,\n",
    ],
    ids=["clean", "utf-16", "spreadsheet", "repeat and total"],
)
def test_features(content, write):
    features = read_features(write(content), id="SKU")
    assert features.index.tolist() == [7, 8]
    assert features[["name", "stock", "zip"]].to_dict("list") == {
        "name": ["Café crème", "NA"],
        "stock": [3, 4],
        "zip": ["02134", "10001"],
    }
    np.testing.assert_array_equal(features["price"], [1.5, np.nan])
    assert list(features) == ["name", "price", "stock", "zip"]


def test_typed_features_keep_their_types(tmp_path):
    frame = pd.DataFrame({"id": ["a ", "007"], "tags": [["x", "y"], None], "size": ["38", "40"], "n": [1, 2]})
    frame[:1].to_parquet(tmp_path / "a.parquet")
    frame[1:].astype({"n": float}).to_parquet(tmp_path / "b.parquet")
    for source in (frame, frame.set_index("id"), tmp_path):
        features = read_features(source, "id")
        assert features.index.tolist() == ["a", "007"]
        assert list(features["tags"].iloc[0]) == ["x", "y"]
        assert features["tags"].isna().tolist() == [False, True]
        assert features[["size", "n"]].to_dict("list") == {"size": ["38", "40"], "n": [1, 2]}


def test_rows_that_disagree_take_an_option(write):
    path = write("id,name,kind\n1,old,a\n2,tea,b\n1,new,a\n")
    with pytest.raises(LogError, match=r"id 1 .*'name'.*repeats="):
        read_features(path, "id")
    assert read_features(path, "id", ["kind"])["kind"].to_dict() == {1: "a", 2: "b"}
    assert read_features(path, "id", repeats="first")["name"].to_dict() == {1: "old", 2: "tea"}
    assert read_features(path, "id", repeats="last")["name"].to_dict() == {1: "new", 2: "tea"}


def test_a_column_borrows_the_decimal_mark_of_the_others(write):
    path = write("id;grams;price\n1;1.250;2,5\n")
    assert read_features(path, "id").loc[1].tolist() == [1250, 2.5]
    with pytest.raises(LogError, match=r"'grams'.*decimal="):
        read_features(path, "id", ["grams"])


def test_tables(write):
    path = write("7.0|1984|x\n007|2001|y\n")
    assert read_table(path, ids=[0]).to_pydict() == {"0": ["7", "007"], "1": [1984, 2001], "2": ["x", "y"]}
    named = read_table(path, {"name": 1, "item": 0}, ids=["item"], numeric=False)
    assert named.to_pydict() == {"name": ["1984", "2001"], "item": ["7", "007"]}


@pytest.mark.parametrize("many", [pd.Index, np.array, iter, tuple])
def test_columns_and_missing_cells_may_be_any_collection(many, write):
    path = write("id,a,b,c\n1,2,?,4\n2,x,3,5\n")
    expected = {"a": [2, None], "b": [None, 3]}
    assert read_table(path, many(["a", "b"]), missing=many(["?", "x"])).to_pydict() == expected
    assert list(read_features(path, "id", many(["a", "b"]))) == ["a", "b"]


def test_bands_become_text():
    frame = pd.DataFrame({"id": [1, 2], "age": pd.cut([20, 40], [18, 30, 65])})
    assert read_features(frame, "id")["age"].tolist() == ["18 to 30", "30 to 65"]


@pytest.fixture
def workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")

    def workbook(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def test_a_workbook(workbook, listed):
    day = dt.datetime(2024, 1, 31)
    rows = [["Sales"], [], ["user", "item", "qty", "day"], [17850, "007", 2, day], [], ["17850", 7, 1.5, day.date()]]
    path = workbook(notes=[["Read me"]], sales=rows)
    expected = [(17850, "007", 2, day.isoformat()), (17850, "7", 1.5, day.isoformat())]
    assert listed(read_log(path, "user", "item", "qty", time="day")) == expected
    assert listed(read_log(path, 0, 1, 2, time=3)) == expected
    assert read_features(path, "item")["qty"].to_dict() == {"007": 2, "7": 1.5}
    assert read_ids(workbook(ids=[["SKU"], [7], ["A"]])).to_pylist() == ["7", "A"]


def test_a_workbook_is_not_half_read(workbook, listed):
    path = workbook(jan=[["u", "i"], [1, 2]], feb=[["u", "i"], [3, 4]])
    with pytest.raises(LogError, match=r"'jan', 'feb'.*sheet="):
        read_log(path, "u", "i")
    assert listed(read_log(path, "u", "i", sheet="Feb")) == [(3, 4)]
    for other in (1, "x"):
        with pytest.raises(LogError, match="merged"):
            read_log(workbook(a=[["u", "i"], [1234567890123450, 2], [other, 2]]), "u", "i")


def test_a_workbook_may_repeat_its_header_and_mark_missing_ids(workbook, whole):
    rows = whole(read_log(workbook(a=[["u", "i"], [1, 2], ["u", "i"], ["\\N", 3]]), "u", "i"))
    assert (rows.users.to_pylist(), rows.dropped) == ([1], {"no user": 1})


def test_a_typed_number_among_text_keeps_its_decimal_point(workbook, whole):
    cells = [["u", "i", "kg"], [1, 1.234, 1.234], [1, "1.10", "2,5"]]
    for source in workbook(a=cells), pd.DataFrame(cells[1:], columns=cells[0]):
        rows = whole(read_log(source, "u", "i", "kg"))
        assert rows.items.to_pylist() == ["1.234", "1.10"]
        assert rows.values.tolist() == pytest.approx([1.234, 2.5])


@pytest.mark.parametrize(("text", "number"), [("7", 7), ("2,5", 2.5), ("1.000", 1000)])
def test_a_typed_number_is_not_read_by_the_decimal_mark_of_text(text, number, workbook, whole):
    cells = [["u", "i", "kg", "size"], [1, 1.234, 1.234, 1.5], [2, "7", text, "XL"]]
    path = workbook(a=cells)
    for source in path, pd.DataFrame(cells[1:], columns=cells[0]):
        rows = whole(read_log(source, "u", "i", "kg", decimal=","))
        assert rows.items.to_pylist() == ["1.234", "7"]
        assert rows.values.tolist() == pytest.approx([1.234, number])
    features = read_features(path, "u", ["kg", "size"], decimal=",")
    assert features.to_dict("list") == {"kg": [1.234, number], "size": ["1.5", "XL"]}


def test_a_sheet_that_excel_never_shows_is_not_a_candidate(workbook, listed):
    path = workbook(cache=[["u", "i"], [1, 2]], sales=[["u", "i"], [3, 4]])
    book = pytest.importorskip("openpyxl").load_workbook(path)
    book["cache"].sheet_state = "veryHidden"
    book.save(path)
    assert listed(read_log(path, "u", "i")) == [(3, 4)]
    assert listed(read_log(path, "u", "i", sheet=1)) == [(3, 4)]
    assert listed(read_log(path, "u", "i", sheet="cache")) == [(1, 2)]


@pytest.mark.parametrize(
    ("text", "ids", "dropped"),
    [
        ("id,price\nShell,3\nEsso,4\nTotal,5\n", ["Shell", "Esso", "Total"], {}),
        ("id,kind\nShell,oil\nTotal,\n", ["Shell", "Total"], {}),
        ("id,kind,price\n1,oil,3\n2,oil,4\nTotal,oil,7\n", ["1", "2", "Total"], {}),
        ("id,price\n1,3\n2,4\nTotal,7\n,\n,9\n", [1, 2], {"totals": 1, "no id": 1}),
        ("id,kind,price\nShell,oil,3\nEsso,oil,4\nSumme:,,7\n", ["Shell", "Esso"], {"totals": 1}),
        ("id,price\n1,3\n1,3\n,4\n", [1], {"no id": 1, "repeated id": 1}),
    ],
)
def test_only_a_row_that_sums_up_is_a_total_and_every_row_is_counted(text, ids, dropped, write):
    features = read_features(write(text), "id")
    assert (features.index.tolist(), features.attrs["dropped"]) == (ids, dropped)


@pytest.mark.parametrize("rows", ["Shell,3\nEsso,4\nTotal,7\n", "A1,3\nA2,4\nTotal,3.5\n"])
def test_a_row_that_may_be_a_total_takes_an_option(rows, write):
    path = write("id,price\n" + rows)
    with pytest.raises(LogError, match=r"missing=\['Total'\]"):
        read_features(path, "id")
    assert read_features(path, "id", missing=["Total"])["price"].tolist() == [3, 4]


def test_dates_in_features_are_read_as_in_logs(write):
    path = write(
        "id,iso,slashes,dots,named,borrowed,code,title\n"
        "a,2024-01-15,15/01/2024,15.01.2024,15 Jan 2024,02/01/2024,2024-01,1 May 2020\n"
        "b,2024-02-01,01/02/2024,01.02.2024,1 Feb 2024,01/02/2024,2024-17,Tea\n"
        "c,0000-00-00,n/a,,,,2024-18,Jam\n"
    )
    features = read_features(path, "id")
    for name in ("iso", "slashes", "dots", "named"):
        assert features[name].tolist() == [pd.Timestamp("2024-01-15"), pd.Timestamp("2024-02-01"), pd.NaT]
    assert features.loc["a", ["borrowed", "code", "title"]].tolist() == [
        dt.datetime(2024, 1, 2),
        "2024-01",
        "1 May 2020",
    ]
    with pytest.raises(LogError, match=r"column 'borrowed'.*dayfirst="):
        read_features(path, "id", ["borrowed"])
    assert read_features(path, "id", ["borrowed"], dayfirst=False).loc["a", "borrowed"] == dt.datetime(2024, 2, 1)


@pytest.mark.parametrize(
    ("name", "cells", "first_date"),
    [
        ("software", ["1.10.12", "2.3.11", "1.9.10"], None),
        ("software", [*(f"1.{minor}.12" for minor in range(1, 13)), "2.0.1"], None),
        ("version", ["1.10.12", "14.2.10"], None),
        ("launch", ["1.10.12", "24.2.10"], "2012-10-01"),
        ("launch", ["1.10.12", "01.02.10"], "2012-10-01"),
        ("launch", ["1.10.2012", "1.2.2010"], "2012-10-01"),
        ("launch date", ["1.10.12", "1.2.10"], "2012-10-01"),
    ],
)
def test_version_numbers_are_no_dates(name, cells, first_date, write):
    path = write(f"user,item,{name}\n" + "".join(f"u{row},tea,{cell}\n" for row, cell in enumerate(cells)))
    assert read_features(path, "user")[name].iloc[0] == (pd.Timestamp(first_date) if first_date else cells[0])
    assert ("time" in preview(path).suggested) == bool(first_date)


def test_dates_in_features_take_the_options_of_logs(write):
    path = write("id,name,launch\n1,tea,2024|031\n")
    assert read_features(path, "id", time_format="%Y|%j").loc[1].tolist() == ["tea", dt.datetime(2024, 1, 31)]
    path = write("id,launch\n1,2024-01-31\n2,soon\n")
    with pytest.raises(LogError, match=r"column 'launch'.*missing=\['soon'\]"):
        read_features(path, "id")
    assert read_features(path, "id", missing="soon")["launch"].tolist() == [dt.datetime(2024, 1, 31), pd.NaT]


def test_missing_applies_to_the_ids_and_text_of_a_typed_table():
    frame = pd.DataFrame({"id": [1, 2, 0], "colour": ["red", "?", "blue"]})
    assert read_features(frame, "id", missing=["?", 0])["colour"].isna().to_dict() == {1: False, 2: True}


def test_a_row_of_units_does_not_turn_numbers_into_text(write):
    features = read_features(write("id,kind,price\n,,EUR\n1,tea\0,2.5\n2,jam,3\n"), "id")
    assert features.to_dict("list") == {"kind": ["tea", "jam"], "price": [2.5, 3]}


def test_a_word_among_prices_is_refused_but_one_among_sizes_is_not(write):
    path = write("id,price,size\n1,2.99,8\n2,3,8.5\n3,4.5,9\n4,12,10\n5,on request,XL\n")
    with pytest.raises(LogError, match=r"column 'price'.*missing=\['on request'\]"):
        read_features(path, "id")
    features = read_features(path, "id", missing=["on request"])
    assert features.loc[1].tolist() == [2.99, "8"]

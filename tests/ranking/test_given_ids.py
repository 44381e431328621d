"""Ids that callers give beside the log: damaged ones are refused, and odd containers do what was meant."""

import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskrec
from daskrec.errors import DaskrecError, LogError, SettingError
from daskrec.ids.types import labels

ROWS = pd.DataFrame(
    [("01", "0101"), ("02", "0101"), ("02", "0102"), ("03", "5103"), ("03", "0102"), ("04", "5104"), ("04", "0101")],
    columns=["customer", "sku"],
)
NUMBERS = ROWS.astype(int)


def log_of(rows, **options):
    return daskrec.read_log(rows, "customer", "sku", **options)


def fit(rows):
    return daskrec.ItemKNN().fit(log_of(rows))


def hybrid(rows, ids, **options):
    table = pd.DataFrame({"aisle": "tea"}, ids)
    return daskrec.Hybrid(factors=2, epochs=1).fit(log_of(rows), item_features=table, **options)


def one_row(user, item):
    return pd.DataFrame({"customer": [user], "sku": [item]})


# Each takes the rows, a good user and item, and one of each that differs from the log's by its zeros.
USES = {
    "deny": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).recommend([u], deny=[bad_i], **k),
    "allow": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).recommend([u], allow=[i, bad_i], **k),
    "excluded item": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).recommend([u], exclude={u: [bad_i]}, **k),
    "excluded user": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).recommend_all(exclude={bad_u: [i]}, **k),
    "names": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).recommend([u], names={i: "a", bad_i: "b"}, **k),
    "categories": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).recommend(
        [u], categories={i: "a", bad_i: "b"}, max_per_category=1, **k
    ),
    "user": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).recommend(bad_u, **k),
    "lists": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).lists([u, bad_u], **k),
    "basket": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).recommend_for({bad_i: 2}, **k),
    "predicted user": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).predict(bad_u, i, **k),
    "predicted item": lambda rows, u, i, bad_u, bad_i, **k: fit(rows).predict(u, [bad_i], **k),
    "exclude_items": lambda rows, u, i, bad_u, bad_i, **k: daskrec.pivot(log_of(rows, exclude_items=[bad_i], **k)),
    "features": lambda rows, u, i, bad_u, bad_i, **k: hybrid(rows, [i, 5104, bad_i], **k),
    "add_items": lambda rows, u, i, bad_u, bad_i, **k: hybrid(rows, [i, 5104]).add_items(
        pd.DataFrame({"aisle": "tea"}, [bad_i]), **k
    ),
    "test log": lambda rows, u, i, bad_u, bad_i, **k: daskrec.evaluate(
        fit(rows), log_of(pd.concat([one_row(u, i), one_row(bad_u, i)])), **k
    ),
    "test matrix": lambda rows, u, i, bad_u, bad_i, **k: daskrec.evaluate(
        fit(rows), daskrec.pivot(log_of(pd.concat([one_row(u, i), one_row(u, bad_i)]))), **k
    ),
    "candidates": lambda rows, u, i, bad_u, bad_i, **k: daskrec.evaluate(
        fit(rows), log_of(one_row(u, i)), candidates={u: [5104, bad_i]}, **k
    ),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("ids", [(ROWS, "01", "5103", 2, 102), (NUMBERS, 1, 5103, "02", "0102")], ids=["list", "log"])
def test_lost_zeros_are_refused_unless_the_ids_are_said_to_differ(use, ids):
    with pytest.raises(LogError, match=r"lost leading zeros.*exact_ids=True"):
        USES[use](*ids)
    assert USES[use](*ids, exact_ids=True) is not None


def test_questions_that_need_a_known_id_name_the_lost_zeros():
    model = fit(ROWS)
    for ask in lambda: model.similar_items([101]), lambda: model.explain(1, "0102"):
        with pytest.raises(LogError, match="lost leading zeros"):
            ask()
    with pytest.raises(SettingError, match="does not know the item 101"):
        model.similar_items([101], exact_ids=True)


def test_ids_that_really_differ_are_not_merged():
    model = fit(ROWS)
    assert "0102" in set(model.recommend(["01"], deny=[102], exact_ids=True)["item"])
    assert set(model.recommend([1], exact_ids=True)["source"]) == {"popular"}


def test_strangers_and_products_that_are_gone_are_ordinary():
    model = fit(ROWS)
    assert model.recommend(["01"], deny=["0999", 77], exclude={"09": ["0998"]}).equals(model.recommend(["01"]))
    assert model.recommend(["09"], n=1)["item"].tolist() == ["0101"]
    with pytest.raises(LogError, match="lost leading zeros"):
        model.recommend(["09"], exclude={9: ["0101"]})


@pytest.mark.parametrize("options", [{"allow": ["tea"]}, {"names": {"tea": "Tea"}}])
def test_a_list_or_table_of_which_nothing_matches_is_refused(options):
    with pytest.raises(LogError, match=r"No item in .* is in the log"):
        fit(ROWS).recommend(["01"], **options)


def test_a_mask_by_id_stands_for_the_ids_that_it_marks():
    model, marks = fit(ROWS), {"0102": False, "5103": True, "5104": None}
    for mask in pd.Series(marks), pd.Series(marks, dtype="boolean"), {"0102": False, "5103": True}:
        assert model.recommend(["01"], allow=mask)["item"].tolist() == ["5103"]
        assert set(model.recommend(["01"], deny=mask)["item"]) == {"0102", "5104"}
        assert model.recommend_for(mask).equals(model.recommend_for(["5103"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deny": "recalled.csv"}, "looks like a file"),
        ({"deny": ["recalled.csv"]}, "looks like a file"),
        ({"users": "customers.txt"}, "looks like a file"),
        ({"allow": Path("stock")}, "is a path"),
        ({"deny": "102,5103"}, "one piece of text"),
        ({"deny": pd.Series([True, False])}, "row numbers"),
        ({"deny": np.array([True, False])}, "True and False"),
        ({"deny": [True, False]}, "True and False"),
        ({"deny": [[102, 103], [104]]}, "cannot be an id"),
        ({"deny": pd.Series([0, 0], pd.Index([102, 5103], name="sku"))}, "ids in its index"),
        ({"names": pd.Series(["name"] * 200)}, "row numbers"),
        ({"names": pd.Series(["name"] * 200)[::-1].drop(7)}, "row numbers"),
        ({"categories": pd.Series(["tea"] * 200), "max_per_category": 1}, "row numbers"),
    ],
)
def test_what_is_no_list_of_ids_is_refused(options, message):
    with pytest.raises(DaskrecError, match=message):
        fit(NUMBERS).recommend(**{"users": [1]} | options)


def test_a_path_is_no_item_to_exclude():
    with pytest.raises(SettingError, match="looks like a file"):
        log_of(ROWS, exclude_items="fees.csv")


def test_a_column_of_a_table_is_a_basket():
    model = fit(NUMBERS)
    expected = model.recommend_for([5103, 102])
    for basket in pd.Series([5103, 102]), NUMBERS["sku"][3:5], NUMBERS["sku"][3:5].rename("other"):
        assert model.recommend_for(basket).equals(expected)
    assert model.recommend_for(pd.Series({5103: 1, 102: 1})).equals(expected)


def test_wide_lists_are_excluded_whole():
    model = fit(ROWS)
    assert model.recommend_all(exclude=model.recommend_all(n=3, wide=True).compute()).compute().empty


def test_row_numbers_are_features_ids_only_where_the_log_has_such_ids():
    aisles = pd.DataFrame({"aisle": ["tea", "tea", "mugs", "mugs"]})
    counted = NUMBERS.assign(sku=NUMBERS["sku"].rank(method="dense").astype(int))
    settings = daskrec.Hybrid(factors=2, epochs=1)
    for rows, table in (counted, aisles), (counted.assign(sku=counted["sku"] - 1), aisles.assign(id=[3, 2, 1, 0])):
        with pytest.raises(SettingError, match="row numbers"):
            settings.fit(log_of(rows), item_features=table)
    model = settings.fit(log_of(counted.assign(sku=counted["sku"] - 1)), item_features=aisles)
    assert "aisle=mugs" in set(model.explain(1, 3)["part"])
    with pytest.raises(SettingError, match="row numbers"):
        model.add_items(aisles[:1])


def test_long_ids_that_pandas_read_as_floats_are_refused():
    text = "customer,sku\n1234567890.1740819600,tea\n1234567890.1740819601,mug\n"
    with pytest.raises(LogError, match="dtype=str"):
        daskrec.pivot(log_of(pd.read_csv(io.StringIO(text))))
    assert daskrec.pivot(log_of(pd.read_csv(io.StringIO(text), dtype=str))).shape == (2, 2)


def test_narrow_decimals_are_ids():
    assert labels(pa.array([Decimal(17850), None], pa.decimal32(9, 0))).to_pylist() == [17850, None]
    assert labels(pa.array([Decimal("1.50"), Decimal(2)], pa.decimal64(12, 2))).to_pylist() == ["1.50", "2"]


@pytest.mark.parametrize("given", [["unsubscribed.csv"], ["ann,bob"]])
def test_text_that_is_no_list_of_users_is_refused(given):
    model = daskrec.Popular().fit(daskrec.read_log(pd.DataFrame({"u": ["ann", "bob"], "i": ["tea", "mug"]}), "u", "i"))
    with pytest.raises(SettingError, match="deny_users"):
        model.audience(["tea"], deny_users=given)

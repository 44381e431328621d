"""Columns of pandas tables given for ids, where the ids are small numbers that row numbers and counts resemble."""

import pandas as pd
import pytest

import daskrec
from daskrec.errors import LogError, SettingError

PRODUCTS = pd.DataFrame({"sku": range(1, 21), "name": [f"product {sku}" for sku in range(1, 21)], "stock": [0, 5] * 10})
IN_STOCK = PRODUCTS[PRODUCTS["stock"] > 0]


def popular(items):
    return daskrec.Popular().fit(daskrec.read_log(pd.DataFrame({"user": "ann", "item": items}), "user", "item"))


@pytest.fixture(scope="module")
def model():
    return popular(PRODUCTS["sku"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": IN_STOCK["name"]}, "row numbers"),
        ({"names": PRODUCTS["name"][1:]}, "row numbers"),
        ({"categories": IN_STOCK["name"], "max_per_category": 1}, "row numbers"),
        ({"deny": IN_STOCK["stock"] > 3}, "row numbers"),
        ({"deny": PRODUCTS.set_index("sku")["stock"]}, "ids in its index"),
        ({"deny": pd.Series([7, 7, 9], name="sku").value_counts()}, "ids in its index"),
        ({"deny": ["recalled.csv", "sold-out.csv"]}, "looks like a file"),
        ({"deny": "s3://shop/recalled"}, "looks like a file"),
        ({"deny": "3\n4\n"}, "one piece of text"),
    ],
)
def test_what_only_resembles_ids_is_refused(model, options, message):
    with pytest.raises(SettingError, match=message):
        model.recommend(["bob"], **options)


@pytest.mark.parametrize(
    "names",
    [
        IN_STOCK.set_index("sku")["name"],
        pd.Series({2: "product 2", 4: "product 4"}),
        PRODUCTS.set_index("sku").rename_axis(None)["name"],
    ],
)
def test_names_by_id_are_taken(model, names):
    assert model.recommend(["bob"], allow=[2], names=names)["name"].tolist() == ["product 2"]


def test_a_column_of_ids_is_taken_whatever_its_index(model):
    lines = pd.DataFrame({"order": [1, 2, 3], "sku": [4, 5, 6]}).set_index("order")
    assert set(model.recommend(["bob"], allow=lines["sku"])["item"]) == {4, 5, 6}


@pytest.mark.parametrize(("items", "denied"), [(["+4917", "+4918"], 4917), ([4917, 4918], "+4917")])
def test_an_id_that_lost_its_plus_sign_is_refused(items, denied):
    model = popular(items)
    with pytest.raises(LogError, match="plus sign"):
        model.recommend(["bob"], deny=[denied])
    assert len(model.recommend(["bob"], deny=[denied], exact_ids=True)) == 2
    assert len(model.recommend(["bob"], deny=[4919, "+4919"])) == 2

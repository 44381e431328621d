import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.matrix.features import Encoding, FeatureTable


def encoded(column, new=None, name="x", warm=None):
    """The column as it was understood, each row's weights by label, and the count of unseen values."""
    table = FeatureTable.of(pd.DataFrame({name: column}), "features")
    encoding = Encoding.of(table, np.ones(len(column), bool) if warm is None else np.array(warm, bool))
    encoding = Encoding.from_json(json.loads(json.dumps(encoding.to_json(), allow_nan=False)))
    table = table if new is None else FeatureTable.of(pd.DataFrame({name: new}), "features")
    block, unseen = encoding.encode(table, np.arange(len(table.ids)), len(table.ids))
    rows = (block.span(row, row + 1) for row in range(block.n_rows))
    weights = [{encoding.label(f): round(float(x), 2) for f, x in zip(*row[1:], strict=True)} for row in rows]
    return encoding.columns[0].kind, weights, unseen.get(name, 0)


@pytest.mark.parametrize(
    "column",
    [
        ["a|b", "b", None, "a | b|a", ""],
        ["a;b", "b", np.nan, "b; a", " "],
        ["a,b", "b", pd.NA, "b, a", None],
        ["['a', 'b']", "['b']", "[]", '["b","a"]', None],
        [["a", "b"], ["b"], None, ["b", "a", None], []],
        [{"a", "b"}, "b", np.nan, ("a", "b"), []],
        [np.array(["a", "b"]), np.array(["b"]), None, np.array(["b", "a"]), None],
        pd.Categorical(["a|b", "b", None, "b|a", None]),
    ],
    ids=range(8),
)
def test_tags_in_any_spelling(column):
    both = {"x=a": 0.71, "x=b": 0.71}
    assert encoded(column) == ("tags", [both, {"x=b": 1}, {}, both, {}], 0)


def test_a_comma_within_a_name_separates_nothing():
    assert encoded(["Home, Garden", "Toys"] * 2)[:2] == ("category", [{"x=Home, Garden": 1}, {"x=Toys": 1}] * 2)


def test_unseen_values_are_ignored_and_counted():
    assert encoded(["a|b", "b"], new=["a|z", "y|z", None]) == ("tags", [{"x=a": 1}, {}, {}], 3)
    assert encoded(["a", "a", "only unsold"], warm=[1, 1, 0]) == ("category", [{"x=a": 1}] * 2 + [{}], 1)


def test_a_number_is_shared_between_quantiles_whatever_the_outliers():
    kind, weights, _ = encoded([*range(0, 80, 10), 1e12], new=[15, -5, 1e15, np.nan, np.inf, 20])
    assert kind == "number"
    assert weights == [{"x≈10": 0.5, "x≈20": 0.5}, {"x≈0": 1}, {"x≈1e+12": 1}, {}, {}, {"x≈20": 1}]
    assert encoded([Decimal("1.5"), Decimal(3)], new=["1.5", None])[1] == [{"x≈1.5": 1}, {}]
    with pytest.raises(daskrec.DaskrecError, match="'x' held numbers or dates in training"):
        encoded([1.5, 3], new=["cheap"])


def test_dates_are_numbers_also_as_text():
    days = ["2024-01-01", "2024-01-03", None]
    for column in pd.to_datetime(days), pd.to_datetime(days, utc=True), pd.to_datetime(days).date, days:
        for new in pd.to_datetime(["2024-01-02"]), ["2024-01-02"]:
            assert encoded(column, new) == ("date", [{"x≈2024-01-01": 0.5, "x≈2024-01-03": 0.5}], 0)


@pytest.mark.parametrize("column", [[1, 0, None], [True, False, None], pd.array([True, False, None], "boolean")])
def test_a_flag_is_one_feature(column):
    assert encoded(column) == ("flag", [{"x": 1}, {}, {}], 0)


def test_numbered_codes_are_categories_in_any_storage_type():
    assert encoded([7, 300], new=[300.0, None], name="brand_id") == ("category", [{"brand_id=300": 1}, {}], 0)
    assert encoded(pd.Categorical([7, 300]), new=["7"]) == ("category", [{"x=7": 1}], 0)
    assert encoded([7, "XL", None])[1] == [{"x=7": 1}, {"x=XL": 1}, {}]


def test_free_text_gives_the_words_that_recur():
    names = [f"{colour} Mug no{i}" for i, colour in enumerate(["Red", "Größe"] * 10)]
    assert encoded(names, new=["GRÖßE teapot, no3"]) == ("words", [{"x=größe": 1}], 0)
    assert encoded([f"sku{i}" for i in range(20)])[1] == [{}] * 20


def test_lists_of_floats_are_standardised_vectors():
    kind, weights, unseen = encoded([[0.0, 10.0], [2.0, 30.0]], new=[[2.0, 20.0], [1.0], None])
    assert (kind, weights, unseen) == ("vector", [{"x[0]": 0.71}, {}, {}], 1)


CELLS = st.none() | st.floats() | st.integers() | st.text("ab|, 1", max_size=4) | st.booleans()


@given(st.lists(CELLS | st.lists(CELLS, max_size=3), min_size=1, max_size=25) | st.lists(st.floats(), min_size=1))
def test_any_column_gives_finite_weights_of_length_one_at_most(cells):
    for row in encoded(pd.Series(cells, dtype=object))[1]:
        assert sum(x**2 for x in row.values()) <= 1.02


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ("products.csv", "read_features"),
        (pd.DataFrame({"x": [1, 2]}, ["7", " 7.0"]), "several rows for the id 7"),
        (pd.DataFrame({"x": [1, 2]}, ["a", None]), "without an id"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "two columns called 'x'"),
        (pd.DataFrame({"x": [{"a": 1}]}), "column 'x' holds values of type struct"),
    ],
)
def test_a_table_that_cannot_be_used_says_why(frame, message):
    with pytest.raises(daskrec.DaskrecError, match=message):
        FeatureTable.of(frame, "features")


def test_bands_are_categories():
    table = FeatureTable.of(pd.DataFrame({"age": pd.cut([20, 40, 25], [18, 30, 65])}), "user_features")
    (column,) = Encoding.of(table, np.ones(3, bool)).columns
    assert (column.kind, column.values) == ("category", ["18 to 30", "30 to 65"])


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])
def test_dates_in_any_spelling_are_dates(pattern):
    days = pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-20"])
    assert encoded(list(days.strftime(pattern))) == encoded(days)


def test_dates_that_read_two_ways_are_refused():
    with pytest.raises(daskrec.DaskrecError, match=r"'x'.*dayfirst=.*read_features"):
        encoded(["01/02/2024", "03/04/2024"])

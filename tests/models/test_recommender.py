import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.errors import SettingError
from tests.samples import quick

ITEMS = [f"P{i:02}" for i in range(40)]
CATEGORIES = {item: f"c{i % 4}" for i, item in enumerate(ITEMS)}
NAMES = {item: item.lower() for item in ITEMS[1:]}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user": rng.integers(1, 60, 600),
            "item": rng.choice(ITEMS, 600),
            "value": rng.integers(1, 6, 600),
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 90, 600), "D"),
        }
    )


def fit(rows, model, **columns):
    return model.fit(daskrec.read_log(rows, user="user", item="item", **columns))


@pytest.fixture(scope="module")
def model(rows):
    return fit(rows, daskrec.ImplicitALS(factors=4, iterations=3), value="value", time="time")


def records(frame):
    frame = frame.drop(columns="user", errors="ignore").astype(object)
    return frame.where(frame.notna(), None).to_dict("records")


@pytest.mark.parametrize("user", [7, "7", 999])
def test_prepared_rules_give_the_lists_of_plain_queries(model, user):
    rules = {"n": 7, "allow": ITEMS[:30], "categories": CATEGORIES, "max_per_category": 2, "names": NAMES}
    rules["exclude"] = {user: ITEMS[:9]}
    prepared = model.prepare(**rules)
    expected = model.recommend([user], **rules)

    pd.testing.assert_frame_equal(prepared.recommend([user]), expected)
    assert prepared.top(user) == records(expected)
    assert prepared.top(user, ["unknown"]) == records(expected)
    assert prepared.top(user, ["P11"]) == records(model.recommend_for(["P11"], user=user, **rules))
    del rules["exclude"]
    assert prepared.top(basket={"P11": 3}) == records(model.recommend_for({"P11": 3}, **rules))


def test_capped_lists_do_not_depend_on_the_queries_before_them(model):
    """The ranker reads less far after lists that the cap left alone, and then meets some that it cuts deeply."""
    rules = {"n": 3, "categories": dict.fromkeys(ITEMS[:30], "one"), "max_per_category": 1}
    prepared = model.prepare(**rules)
    for user in range(1, 20):
        for _ in range(10):
            prepared.top_many([(user, None, ITEMS[:30])])
        assert prepared._ranker._first_depth == 4
        assert prepared.top(user) == records(model.recommend([user], **rules))


def test_prepared_rules_do_not_follow_their_lists(model):
    stock = ITEMS[:20]
    prepared = model.prepare(allow=stock)
    before = prepared.top(7)
    stock.clear()
    prepared.narrow(deny=ITEMS[:19])
    assert prepared.top(7) == before != []


def test_narrowing_adds_rules_and_lifts_none(model):
    prepared = model.prepare(allow=ITEMS[:30], categories=CATEGORIES, max_per_category=2)
    narrowed = prepared.narrow(12, allow=ITEMS[10:], deny=["P12"], max_per_category=5)
    expected = model.recommend([7], 12, allow=ITEMS[10:30], deny=["P12"], categories=CATEGORIES, max_per_category=2)

    assert narrowed.top(7) == records(expected)
    assert len(prepared.narrow(max_per_category=1).top(7)) == 4
    assert prepared.narrow(allow=["launched today"]).top(7) == []
    with pytest.raises(SettingError, match="needs categories"):
        model.prepare().narrow(max_per_category=1)


@pytest.mark.parametrize("columns", [{"value": "value"}, {"value": "value", "time": "time"}, {"rating": "value"}])
def test_a_basket_counts_as_the_users_latest_purchases(rows, columns):
    model = fit(rows, daskrec.ImplicitALS(factors=4, iterations=3), **columns)
    own = rows[rows["user"] == 7].groupby("item")["value"].agg("last" if "rating" in columns else "sum").to_dict()
    again, new = next(iter(own)), next(item for item in ITEMS if item not in own)
    whole = own | {again: 5 if "rating" in columns else own[again] + 5, new: 4}

    found = model.recommend_for({again: 5, new: 4}, user=7)
    pd.testing.assert_frame_equal(found, model.recommend_for(whole))
    with_repeats = model.recommend_for({again: 5, new: 4}, 40, exclude_seen=False, user=7)
    assert set(with_repeats["item"]) == set(ITEMS) - {again, new}


@pytest.mark.parametrize("name", ["implicit-als", "nmf", "user-knn", "popular", "hybrid"])
def test_a_batch_gives_each_visitor_their_own_list(rows, name):
    model = fit(rows, quick(name), value="value", time="time")
    prepared = model.prepare(5, categories=CATEGORIES, max_per_category=2, exclude={7: ITEMS[:9], "anna": ITEMS[9:]})
    visitors = [(7,), (None, ["P01", "P02"]), (8, {"P03": 2}, ITEMS[:20]), ("anna",), (), (None, {"P04": -1})]
    visitors += [(7, ["unknown"], ["P30"]), ("bo", ITEMS[:30]), (7,)]

    for visitor, found in zip(visitors, prepared.top_many(visitors), strict=True):
        expected = prepared.narrow(deny=visitor[2] if len(visitor) > 2 else None).top(*visitor[:2])
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=1e-4)


@pytest.mark.parametrize("unobserved_weight", [None, 0.3])
def test_short_and_long_histories_fold_in_as_the_dense_equations_say(rows, unobserved_weight):
    settings = {"alpha": 2, "regularization": 0.5, "scale": "linear", "unobserved_weight": unobserved_weight}
    model = fit(rows, daskrec.ImplicitALS(factors=6, iterations=3, **settings), value="value")
    baskets = [{item: 1 + i % 3 for i, item in enumerate(ITEMS[:size])} for size in (1, 9, 6, 7, 3)]
    y = model.item_factors.astype(float)

    for basket, found in zip(baskets, model.prepare(4).top_many((None, one) for one in baskets), strict=True):
        bought = pd.Series(basket).reindex(y.index, fill_value=0).to_numpy()
        confidence = np.where(bought > 0, 1 + 2 * bought, 0)
        weights = np.maximum(confidence, 1) if unobserved_weight is None else confidence + unobserved_weight
        x = np.linalg.solve(y.T @ (y * weights[:, None]) + 0.5 * np.eye(6), y.T @ confidence)
        expected = (y @ x).drop(list(basket)).nlargest(4)
        assert {place["item"]: place["score"] for place in found} == pytest.approx(expected.to_dict(), rel=1e-3)

"""Business rules against a filter of each user's full ranking."""

import pandas as pd
import pytest

import daskrec
from tests.samples import log_of, shop

ROWS = shop()
MODEL = daskrec.ImplicitALS(factors=6, regularization=1, iterations=3).fit(log_of(ROWS))
USERS, ITEMS = list(MODEL.user_factors.index), list(MODEL.item_factors.index)
FULL = MODEL.recommend(USERS, n=len(ITEMS), exclude_seen=False)
NET = ROWS.groupby(["user", "item"])["value"].sum()
LAST = ROWS[ROWS["value"] > 0].groupby(["user", "item"])["time"].max()[NET > 0]
AGE = (ROWS["time"].max() - LAST) / pd.Timedelta(days=1)
CATEGORIES = pd.Series({item: f"aisle {i // 15}" for i, item in enumerate(ITEMS[:-4])})


def without(frame, pairs):
    return frame[~pd.MultiIndex.from_frame(frame[["user", "item"]]).isin(pairs)]


def check(expected, n=5, **options):
    expected = expected.groupby("user").head(n)[["user", "item"]].to_numpy().tolist()
    assert MODEL.recommend(USERS, n, **options)[["user", "item"]].to_numpy().tolist() == expected
    assert MODEL.recommend_all(n, **options).compute()[["user", "item"]].to_numpy().tolist() == expected


UNSEEN = without(FULL, NET.index)


def test_the_full_ranking_is_that_of_the_dense_scores():
    scores = (MODEL.user_factors @ MODEL.item_factors.T).stack().drop(NET[NET <= 0].index)
    for user in USERS[:10]:
        assert FULL[FULL["user"] == user]["item"].tolist() == scores[user].sort_values(ascending=False).index.tolist()


def test_exclusions_by_user_as_a_frame_or_a_dict():
    first = UNSEEN.groupby("user").head(2)
    expected = UNSEEN.drop(first.index)
    check(expected, exclude=first)
    check(expected, exclude={"stranger": ITEMS, **first.groupby("user")["item"].agg(list).to_dict()})


def test_only_items_sold_lately():
    recent = AGE[AGE <= 2].index.get_level_values("item")
    assert 0 < recent.nunique() < len(ITEMS)
    check(UNSEEN[UNSEEN["item"].isin(recent)], sold_within=2)


def test_repeats_come_back_after_so_many_days():
    check(without(FULL, AGE[AGE < 60].index), repeat_after=60)


@pytest.mark.parametrize(("cap", "n"), [(1, 3), (2, 5), (1, 20)])
def test_at_most_so_many_from_one_category(cap, n):
    category = UNSEEN["item"].map(CATEGORIES).fillna(UNSEEN["item"])
    check(UNSEEN[UNSEEN.groupby(["user", category]).cumcount() < cap], n, categories=CATEGORIES, max_per_category=cap)


def test_rules_bind_the_popular_items_of_an_unknown_user_too():
    best = MODEL.recommend([-1], n=2)["item"].tolist()
    found = MODEL.recommend([-1], n=4, deny=best[:1], exclude={-1: best[1:]}, categories=CATEGORIES, max_per_category=1)
    assert not set(found["item"]) & set(best)
    assert found["item"].map(CATEGORIES).dropna().is_unique


def test_lists_carry_names_and_come_as_one_row_for_each_user():
    names = {item: item.upper() for item in ITEMS}
    long = MODEL.recommend(USERS, n=2, names=names)
    assert long["name"].tolist() == long["item"].str.upper().tolist()
    wide = MODEL.recommend_all(n=2, names=names, wide=True).compute()
    assert list(wide.columns) == ["user", "item_1", "name_1", "item_2", "name_2"]
    assert wide[["item_1", "item_2"]].to_numpy().ravel().tolist() == long["item"].tolist()


def test_a_short_wide_list_keeps_large_ids_exact():
    rows = pd.DataFrame({"user": [1, 2, 2], "item": [2**53 + 1, 2**53 + 1, 2**53 + 3]})
    model = daskrec.ImplicitALS(factors=2).fit(daskrec.read_log(rows, user="user", item="item"))
    assert model.recommend([1, 2], n=1, wide=True)["item_1"].tolist() == [2**53 + 3, pd.NA]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"n": 10**9}, "n must be"),
        ({"sold_within": -1}, "number of days"),
        ({"repeat_after": 3, "exclude_seen": False}, "Give only one"),
        ({"max_per_category": 2}, "go together"),
        ({"names": ["a"]}, "dict or a pandas Series"),
        ({"exclude": ["a"]}, "columns user and item"),
        ({"denied": ["a"]}, "no option 'denied'"),
    ],
)
def test_a_bad_rule_is_refused_before_any_work(options, message):
    with pytest.raises(daskrec.DaskrecError, match=message):
        MODEL.recommend_all(**options)

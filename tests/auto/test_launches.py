"""Products that have never sold, and customers who have never bought."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.auto import ratings, rivals
from tests.samples import log_of, shop

ROWS = shop(5000, 300, 120)
FIXED = {"factors": 8, "regularization": 5.0, "alpha": 2.0, "neighbours": 7, "scale": "log", "epochs": 8}
SOLD = pd.DataFrame({"aisle": [f"a{i // 30}" for i in range(120)], "price": 1.0}, [f"sku{i:03}" for i in range(120)])
SOLD["price"] += np.arange(120) % 7
# Their ids sort among those of the range, and say nothing of their aisle.
LAUNCHES = pd.DataFrame(
    {"aisle": [f"a{i % 4}" for i in range(80)], "price": 1 + np.arange(80) / 13}, [f"sku{i:03}n" for i in range(80)]
)
CUSTOMERS = pd.DataFrame({"taste": [f"t{i % 4}" for i in range(300)]}, np.arange(1000, 1300))
USERS = np.arange(1000, 1100)


def share_in_own_aisle(lists):
    return (LAUNCHES["aisle"][lists["item"]].str[1].astype(int).to_numpy() == lists["user"] % 4).mean()


@cache
def saved(kind):
    settings = FIXED if kind == "value" else {"factors": 8, "epochs": 20}
    return daskrec.Auto(**settings).fit(log_of(ROWS, kind), CUSTOMERS, SOLD).fitted


def test_launches_come_in_the_order_of_hybrid_and_cost_the_range_nothing():
    train, test = daskrec.split(log_of(ROWS), fraction=0.15)
    model = daskrec.Auto(**FIXED).fit(train, item_features=pd.concat([SOLD, LAUNCHES]))
    lists = model.recommend(USERS, 80, allow=LAUNCHES.index)
    assert set(lists["source"]) == {"model"}
    assert lists.groupby("user")["score"].nunique().min() > 70
    hybrid = daskrec.auto.newcomers.hybrid_of(model.fitted)
    theirs = pd.Series(hybrid.predict(lists["user"], lists["item"]))
    assert theirs.groupby(lists["user"]).diff().max() < 1e-4
    assert share_in_own_aisle(lists[lists["rank"] <= 10]) > 0.9

    plain = daskrec.Auto(**{name: value for name, value in FIXED.items() if name != "epochs"}).fit(train)
    ours, without = (daskrec.evaluate(one, test, metrics="ndcg").ndcg for one in (model, plain))
    assert ours > 0.95 * without


@pytest.mark.parametrize("winner", ["popular", "recent", "buy-again", "implicit-als", "a table"])
def test_a_rival_that_beats_the_blend_keeps_its_lists_and_ranks_launches_too(winner, monkeypatch):
    fitted = saved("value").as_model().add_items(LAUNCHES).fitted
    if winner == "a table":
        winner = next(iter(fitted.parameters.tables))
    parameters = replace(fitted.parameters, fallbacks={"new": winner, "any": winner})
    model = replace(fitted, parameters=parameters).as_model()
    lists = model.recommend(USERS, allow=LAUNCHES.index)
    assert len(lists) == 10 * len(USERS)
    assert share_in_own_aisle(lists) > 0.9
    first = lists.iloc[0]
    assert model.explain(first["user"], first["item"])["contribution"].sum() == pytest.approx(first["score"], 1e-4)

    repeats = winner in rivals.BASELINES
    ours = model.recommend(USERS, exclude_seen=not repeats)
    monkeypatch.setattr(daskrec.auto.purchases, "winner_scorer", rivals.rival_scorer)
    alone = replace(fitted, parameters=parameters).as_model().recommend(USERS, exclude_seen=not repeats)
    assert len(ours.merge(alone, on=["user", "item"])) > 0.97 * len(alone)


@pytest.mark.parametrize("kind", ["value", "rating"])
def test_added_items_and_users_get_lists_and_change_no_other_score(kind, tmp_path):
    model = saved(kind).as_model()
    pairs = np.repeat(USERS, 120), np.tile(SOLD.index, len(USERS))
    before = model.predict(*pairs)
    newcomers = pd.DataFrame({"taste": ["t0", "t1", "t2", "t3"]}, [4, 5, 6, 7])
    model.add_users(newcomers)
    np.testing.assert_allclose(model.predict(*pairs), before, rtol=1e-3, atol=1e-4)
    model.add_items(LAUNCHES).save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model")
    # A launch that enters a user's list by features moves the items below it down a place.
    assert np.corrcoef(model.predict(*pairs), before)[0, 1] > 0.97

    assert share_in_own_aisle(model.recommend(USERS, 5, allow=LAUNCHES.index)) > 0.85
    assert share_in_own_aisle(model.recommend(newcomers.index, 5, allow=LAUNCHES.index)) > 0.7
    if kind == "value":
        similar = model.similar_items(["sku001n"], 5)["similar"]
        assert set(pd.concat([SOLD, LAUNCHES])["aisle"][similar]) == {"a1"}
    later = ROWS[-1:].assign(item="sku001n", value=1, time=ROWS["time"].max() + pd.Timedelta(days=1))
    assert len(model.update(log_of(later, kind)).recommend(newcomers.index, 5)) == 20


def test_without_features_there_is_nothing_to_add_by():
    model = daskrec.Auto(factors=2).fit(log_of(ROWS[:50]))
    with pytest.raises(daskrec.DaskrecError, match="trained without features"):
        model.add_items(LAUNCHES)


def test_on_ratings_it_is_still_the_mean_of_its_members_after_an_update_that_moves_the_mean_rating():
    later = ROWS[:1500].assign(user=ROWS["user"] + 500, rating=1.0, time=ROWS["time"].max() + pd.Timedelta(days=1))
    model = saved("rating").as_model().update(log_of(later, "rating"))
    shares = model.fitted.parameters.shares
    assert "features" in shares
    pairs = np.repeat(USERS, 120), np.tile(SOLD.index, len(USERS))
    each = np.array([member.as_model().predict(*pairs) for member in ratings.members_of(model.fitted).values()])
    unclipped = ((each > 1) & (each < 5)).all(axis=0)
    expected = np.array(list(shares.values())) @ each
    np.testing.assert_allclose(model.predict(*pairs)[unclipped], expected[unclipped], rtol=1e-4)


@pytest.mark.parametrize("kind", ["value", "rating"])
def test_a_known_customers_features_count_beside_their_basket(kind):
    """Two customers who have never bought, and who differ only in their features."""
    model = saved(kind).as_model().add_users(pd.DataFrame({"taste": ["t0", "t1"]}, [4, 5]))
    first, second = (model.recommend_for({"sku119": 3}, n=119, user=user).set_index("item")["score"] for user in (4, 5))
    gains = (first - second).groupby(SOLD["aisle"]).mean()
    assert gains["a0"] > 0 > gains["a1"]


def test_added_items_leave_the_votes_of_similar_users_with_their_items(monkeypatch):
    monkeypatch.setattr("daskrec.auto.learning.LEAST_SHARE", 0)
    model = daskrec.Auto(**FIXED | {"epochs": 1}).fit(log_of(ROWS[:1500]), item_features=SOLD)
    item = model.recommend([1000], 1)["item"][0]
    before = model.explain(1000, item).set_index("part")["contribution"]["similar-users"]
    after = model.add_items(LAUNCHES).explain(1000, item).set_index("part")["contribution"]["similar-users"]
    assert after == pytest.approx(before, rel=1e-4)

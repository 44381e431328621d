"""The baselines and the neighbourhood models against their definitions."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.storage.blocks import opened
from daskrec.storage.memory import Budget
from tests.samples import log_of, shop, table

ROWS = shop(900, 50, 40)
DAYS = pd.date_range("2025-01-01", periods=40)
SMALL = table(
    [
        ("ann", "tea", 1, DAYS[0]),
        ("ann", "tea", 1, DAYS[1]),
        ("ann", "tea", 1, DAYS[1]),
        ("ann", "oil", 80_995, DAYS[39]),
        ("bo", "tea", 1, DAYS[2]),
        ("bo", "jam", 1, DAYS[38]),
        ("cy", "tea", 1, DAYS[3]),
        ("cy", "jam", 2, DAYS[39]),
        ("cy", "oil", 1, DAYS[38]),
        ("cy", "oil", -1, DAYS[39]),
    ]
)


def listed(model, user, **options):
    top = model.recommend([user], **options)
    return list(zip(top["item"], top["score"].astype(float).round(3), top["source"], strict=True))


def test_popular_counts_buyers_and_not_units_or_returns():
    found = listed(daskrec.Popular().fit(log_of(SMALL)), "ann", exclude_seen=False)
    assert found == [("tea", 1.0, "model"), ("jam", 0.667, "model"), ("oil", 0.333, "model")]
    recent = daskrec.Popular(days=14).fit(log_of(SMALL))
    assert listed(recent, "ann", exclude_seen=False)[:2] == [("jam", 0.667, "model"), ("oil", 0.333, "model")]
    assert recent.recommend(["new"])["item"].tolist() == ["jam", "oil", "tea"]


def test_buy_again_counts_occasions_or_without_times_amounts():
    assert listed(daskrec.BuyAgain().fit(log_of(SMALL)), "ann")[:2] == [("tea", 2, "model"), ("oil", 1, "model")]
    fading = daskrec.BuyAgain(half_life=19).fit(log_of(SMALL))
    assert listed(fading, "ann")[:2] == [("oil", 1, "model"), ("tea", round(0.5 ** (39 / 19) + 0.25, 3), "model")]
    assert listed(fading, "ann", repeat_after=7)[0][0] == "tea"
    assert listed(daskrec.BuyAgain().fit(log_of(SMALL, time=False)), "ann")[0] == ("oil", 80_995, "model")
    assert [item for item, *_ in listed(daskrec.BuyAgain().fit(log_of(SMALL)), "cy")] == ["tea", "jam"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (daskrec.Popular(days=3), "days needs times"),
        (daskrec.BuyAgain(half_life=3), "half_life needs times"),
        (daskrec.ItemKNN(similarity="centred"), "is for ratings"),
    ],
)
def test_a_setting_that_the_log_cannot_serve_is_an_error(model, message):
    with pytest.raises(daskrec.DaskrecError, match=message):
        model.fit(log_of(SMALL, time=False))


def similarities(x, similarity, shrinkage, stored):
    if similarity == "bm25":
        rarity = np.log1p((stored.any(axis=1).sum() - stored.sum(axis=0) + 0.5) / (stored.sum(axis=0) + 0.5))
        lengths = x.sum(axis=1, keepdims=True) / (x.sum() / stored.any(axis=1).sum())
        x = rarity * x * 2.2 / (x + 1.2 * (0.25 + 0.75 * lengths))
    else:
        x = x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30)
    common = 1.0 * stored @ stored.T
    found = x @ x.T * (common / (common + shrinkage) if shrinkage else 1)
    np.fill_diagonal(found, 0)
    return np.maximum(found, 0)


@pytest.mark.parametrize("kind", [daskrec.ItemKNN, daskrec.UserKNN])
@pytest.mark.parametrize(("similarity", "shrinkage"), [("cosine", 0), ("cosine", 5), ("bm25", 0), ("centred", 5)])
def test_scores_are_those_of_the_dense_definition(kind, similarity, shrinkage):
    matrix = daskrec.pivot(log_of(ROWS, "rating" if similarity == "centred" else "value"), blocks=3)
    x = matrix.to_scipy().toarray().astype(float)
    stored, baseline = x != 0, 0
    if similarity == "centred":
        mean, users, items = x[stored].mean(), np.zeros((len(x), 1)), 0
        for _ in range(3):
            items = (stored * (x - mean - users)).sum(axis=0) / (stored.sum(axis=0) + 5)
            users = ((stored * (x - mean - items)).sum(axis=1) / (stored.sum(axis=1) + 5))[:, None]
        baseline = mean + users + items
    x = stored * (x - baseline) if similarity == "centred" else np.log1p(x)
    turn = np.transpose if kind is daskrec.ItemKNN else np.asarray
    full = similarities(turn(x), similarity, shrinkage, turn(stored))

    model = kind(neighbours=6, similarity=similarity, shrinkage=shrinkage).fit(matrix)
    ids, similar = (
        (matrix.items, model.similar_items) if kind is daskrec.ItemKNN else (matrix.users, model.similar_users)
    )
    for n in 9, 6:  # more than are kept, and as many
        near = similar(ids, n)
        rows, columns = ids.get_indexer(near.iloc[:, 0]), ids.get_indexer(near["similar"])
        best = -np.sort(-full)[:, :n]
        np.testing.assert_allclose(near["score"], best[best > 0], rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(near["score"], full[rows, columns], rtol=1e-4, atol=1e-6)
    kept = np.zeros_like(full)
    kept[rows, columns] = near["score"]
    expected, mass = (side @ kept if kind is daskrec.ItemKNN else kept @ side for side in (x, stored))
    if similarity == "centred":
        expected = np.clip(baseline + expected / (mass + 0.1), 1, 5)
    found = model.predict(np.repeat(matrix.users, x.shape[1]), np.tile(matrix.items, len(x)))
    np.testing.assert_allclose(found, expected.ravel(), rtol=1e-4, atol=1e-5)
    top = model.recommend(matrix.users, n=1, exclude_seen=False).query("source == 'model'")
    if not matrix.facts.returned:
        np.testing.assert_allclose(top["score"], expected.max(axis=1), rtol=1e-4)
    for user, item, score in top[["user", "item", "score"]].to_numpy()[:5]:
        assert model.explain(user, item)["contribution"].sum() == pytest.approx(score, rel=1e-4)


@pytest.mark.parametrize("name", ["ItemKNN", "UserKNN"])
@pytest.mark.parametrize("kind", ["value", "rating"])
def test_little_memory_changes_no_answer(name, kind, monkeypatch):
    matrix = daskrec.pivot(log_of(ROWS, kind), blocks=4)
    whole = getattr(daskrec, name)(neighbours=8).fit(matrix)
    expected = whole.recommend(matrix.users), whole.predict(ROWS["user"], ROWS["item"]), whole.similar_users([1001])
    monkeypatch.setattr(Budget, "task_bytes", 4000)
    monkeypatch.setattr("daskrec.ranking.sparse.NAMED_ENTRIES", 500)
    pieces = getattr(daskrec, name)(neighbours=8).fit(matrix)
    assert len(opened(pieces.fitted.scorer()).right.blocks) > 1
    pd.testing.assert_frame_equal(pieces.recommend(matrix.users), expected[0])
    np.testing.assert_allclose(pieces.predict(ROWS["user"], ROWS["item"]), expected[1], rtol=1e-5)
    pd.testing.assert_frame_equal(pieces.similar_users([1001]), expected[2])


@pytest.mark.parametrize("kind", [daskrec.ItemKNN, daskrec.UserKNN])
def test_a_bot_and_a_bestseller_leave_real_neighbours_in_place(kind):
    """Users 2i and 2i + 1 share the items 2i and 2i + 1. User −1 bought everything, and everyone bought item −1."""
    ids = np.arange(12_000)
    users = np.concatenate([ids, ids, ids, np.full(len(ids), -1)])
    items = np.concatenate([ids, ids ^ 1, np.full(len(ids), -1), ids])
    model = kind(neighbours=2).fit(daskrec.read_log(pd.DataFrame({"user": users, "item": items}), "user", "item"))
    near = (model.similar_items if kind is daskrec.ItemKNN else model.similar_users)(ids, n=2)
    assert (near["similar"] == near.iloc[:, 0] ^ 1).sum() == len(ids)


@pytest.mark.parametrize("kind", [daskrec.ItemKNN, daskrec.UserKNN, daskrec.Popular, daskrec.BuyAgain])
def test_an_update_gives_the_model_of_the_whole_log(kind):
    updated, whole = kind().fit(log_of(ROWS[:600])).update(log_of(ROWS[600:])), kind().fit(log_of(ROWS))
    pd.testing.assert_frame_equal(updated.recommend(ROWS["user"]), whole.recommend(ROWS["user"]))


def test_a_history_gets_the_item_neighbours_list_of_the_user_who_has_it():
    model, own = daskrec.ItemKNN().fit(log_of(ROWS)), ROWS[ROWS["user"] == 1003].groupby("item")["value"].sum()
    pd.testing.assert_frame_equal(model.recommend_for(own), model.recommend([1003]).drop(columns="user"))


@pytest.mark.parametrize("size", [(40, 8, 8), (3000, 120, 60), (30_000, 3000, 400)])
def test_the_defaults_of_als_find_the_tastes_at_any_size_whatever_one_order_holds(size):
    rows = shop(*size)
    rows.loc[0, "value"] = 80_995
    model = daskrec.ImplicitALS().fit(log_of(rows))
    users, items = (
        np.repeat(rows["user"].unique()[:200], size[2]),
        np.tile(np.arange(size[2]), min(200, rows["user"].nunique())),
    )
    scores, own_aisle = model.predict(users, [f"sku{item:03}" for item in items]), items // (size[2] // 4) == users % 4
    assert scores[own_aisle].mean() > 2 * scores[~own_aisle].mean() > 0
    usual = daskrec.ImplicitALS().strengths(daskrec.pivot(log_of(rows[1:])))
    np.testing.assert_allclose(model.strengths(model.fitted.matrix), usual, rtol=0.4 if size[0] < 100 else 0.02)


def test_a_customer_with_a_basket_is_not_their_own_neighbour():
    rows = pd.DataFrame({"user": list("aaabbb"), "item": ["x", "y", "z", "x", "w", "v"]})
    model = daskrec.UserKNN(neighbours=1, similarity="cosine").fit(daskrec.read_log(rows, user="user", item="item"))
    found = model.recommend_for(["y"], user="a", n=2)
    assert (sorted(found["item"]), set(found["source"])) == (["v", "w"], {"model"})

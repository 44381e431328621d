"""Under boost and novelty, lists are the exact top-N of the adjusted scores."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.errors import LogError, SettingError
from daskrec.kernels.csr import Csr
from daskrec.ranking import dials
from daskrec.ranking.dense import DenseScorer
from daskrec.ranking.similar import as_users
from daskrec.registry import MODELS
from tests.samples import log_of, quick, shop


@cache
def matrix_of(kind):
    return daskrec.pivot(log_of(shop(), kind))


@cache
def trained(name, kind="value"):
    return quick(name).fit(matrix_of(kind))


def weights_of(matrix, boost, novelty):
    buyers = (matrix.to_scipy() != 0).sum(axis=0)
    return (1 + buyers / buyers[buyers > 0].mean()) ** (-0.6 * novelty) * boost.reindex(matrix.items).fillna(1)


def adjust(scores, weights):
    return np.where(scores < 0, scores / weights, scores * weights)


CASES = [(name, "value") for name in MODELS if name not in ("explicit-als", "fm")]
CASES += [(name, "rating") for name in ("explicit-als", "fm", "item-knn", "user-knn", "auto")]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_every_model_gives_the_top_of_all_its_adjusted_scores(name, kind, monkeypatch):
    model, matrix = trained(name, kind), matrix_of(kind)
    rng = np.random.default_rng(1)
    users = [*matrix.users[:40], 5]
    spread = pd.Series(np.exp(rng.normal(0, 1.5, 60)), matrix.items)
    for boost, novelty, repeats in (spread, 0.5, False), (pd.Series(3.0, matrix.items[::7]), 0, True):
        rules = {"exclude_seen": not repeats, "deny": matrix.items[5:9]}
        everything = model.recommend(users, n=60, **rules)
        weights = everything["item"].map(weights_of(matrix, boost, novelty))
        shares = everything["item"].map(pd.Series(model.fitted.popularity.shares, matrix.items))
        fallback = everything["source"] == "popular"
        everything["score"] = adjust(everything["score"].mask(fallback, shares), weights)
        ordered = everything.sort_values(["source", "score"], ascending=[True, False], kind="stable")
        for n, scaled_from in (7, 1), (7, 1000), (60, 1), (60, 1000):
            monkeypatch.setattr(dials, "SCALED_FROM", scaled_from)
            found = model.recommend(users, n=n, boost=boost, novelty=novelty, **rules)
            expected = ordered.groupby("user").head(n).sort_values("user", kind="stable")
            found = found.sort_values("user", kind="stable")
            truth = found[["user", "item"]].merge(everything)["score"]
            np.testing.assert_allclose(truth, expected["score"], rtol=1e-3, atol=1e-5)
            assert found["source"].tolist() == expected["source"].tolist()
            assert not found.duplicated(["user", "item"]).any()
            own = (found["source"] == "model").to_numpy()
            np.testing.assert_allclose(found["score"][own], truth[own], rtol=1e-3, atol=1e-5)


@dataclass(frozen=True)
class Plain(DenseScorer):
    def scaled(self, weights):
        return None


@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from([Plain, DenseScorer]))
def test_ties_zeros_and_negative_scores_are_exact_and_a_boost_never_lowers_an_item(seed, n, scorer_type):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-6, rng.integers(1, 7), (dials.SCALED_FROM, 70)).astype(np.float32)
    scorer = scorer_type(lambda users: scores[users.tables["row"]], 70)
    weights = rng.choice([0.25, 0.5, 1, 1.25, 1.5, 2, 64], 70).astype(np.float32)
    allowed = rng.random(70) < 0.9
    users = as_users(np.zeros(len(scores), np.int32))

    def top(weights, n):
        return dials.WeightedScorer(scorer, dials.Dials(weights)).top(users, n, allowed, Csr.empty(len(scores)))[0]

    dense = np.where(allowed, adjust(scores.astype(float), weights), -np.inf)
    np.testing.assert_array_equal(top(weights, n), np.argsort(-dense, axis=1, kind="stable")[:, :n])
    item = np.flatnonzero(allowed)[0]
    raised = weights.copy()
    raised[item] *= 1.5
    assert ((top(raised, 70) == item).argmax(axis=1) <= (top(weights, 70) == item).argmax(axis=1)).all()


@dataclass(frozen=True)
class UpToFive(Plain):
    def shown(self, raw):
        return np.minimum(raw, 5)


@pytest.mark.parametrize(
    ("scores", "weights", "expected"),
    [
        ([1] * 9 + [0.25], [1] * 7 + [1.25, 2, 8], [8]),  # the lower item of a tie is deep in its band's list
        ([6, 7, 3], [1, 1, 1.25], [1, 0, 2]),  # both are shown as 5
    ],
)
def test_equal_adjusted_scores_go_by_the_raw_score_and_then_by_item(scores, weights, expected):
    scorer = UpToFive(lambda users: np.array([scores]), len(scores))
    weighted = dials.WeightedScorer(scorer, dials.Dials(np.float32(weights)))
    items, _ = weighted.top(as_users(np.zeros(1, np.int32)), len(expected), None, Csr.empty(1))
    assert items[0].tolist() == expected


def test_items_that_never_sold_do_not_change_what_novelty_takes_for_typical():
    np.testing.assert_allclose(dials.novelty_weights(np.array([0, 0, 2, 6]), 1), np.array([1, 1, 1.5, 2.5]) ** -0.6)


@pytest.mark.parametrize(("name", "kind"), [("buy-again", "value"), ("popular", "value"), ("explicit-als", "rating")])
def test_a_boost_leaves_the_order_of_the_other_items_as_it_was(name, kind):
    model = trained(name, kind)
    users = matrix_of(kind).users
    plain, boosted = (model.recommend(users, n=60, boost=boost) for boost in ({}, {"sku003": 1.3, "gone": 2}))
    assert plain["item"].tolist() != boosted["item"].tolist()
    assert plain.query("item != 'sku003'")["item"].tolist() == boosted.query("item != 'sku003'")["item"].tolist()


def test_the_dials_go_with_a_cap_with_tasks_and_with_evaluate():
    model, matrix = trained("implicit-als"), matrix_of("value")
    categories = pd.Series(np.arange(60) % 5, matrix.items)
    deep = model.recommend(matrix.users, n=60, novelty=1)
    expected = deep.groupby(["user", deep["item"].map(categories)]).head(1).groupby("user").head(4)
    found = model.recommend_all(n=4, novelty=1, categories=categories, max_per_category=1).compute()
    assert found["item"].tolist() == expected["item"].tolist()
    test = log_of(shop(500, seed=3).assign(time=pd.Timestamp("2026-01-01")))
    plain, novel = (daskrec.evaluate(model, test, novelty=novelty).to_dict() for novelty in (0, 1))
    assert plain != novel


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"novelty": 1.5}, "novelty must be a number from 0 up to 1"),
        ({"boost": {"sku001": 0}}, "'sku001' is 0.*use deny"),
        ({"boost": {"sku001": np.inf}}, "is inf"),
        ({"boost": {"sku001": "high"}}, "is 'high'"),
        ({"boost": {"sku001": True}}, "True and False"),
        ({"boost": ["sku001"]}, "dict or a pandas Series"),
        ({"boost": pd.Series([1.5, 2], ["sku001", "sku001"])}, "two different boosts"),
        ({"boost": pd.Series([1.5, 2])}, "row numbers"),
        ({"boost": {"Teapot": 2}}, "No item in the boost"),
    ],
)
def test_bad_dials_are_refused(options, message):
    with pytest.raises((SettingError, LogError), match=message):
        trained("popular").recommend([1000], **options)

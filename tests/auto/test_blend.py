"""The blend's scores, lists and explanations, against its definition in dense float64 arithmetic."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import daskrec
from daskrec.auto import components, learning, similar_users
from daskrec.auto.index import BlendIndex
from daskrec.kernels.choice import Choices, Mixture, Prior
from daskrec.kernels.csr import Csr
from daskrec.kernels.top import new_heaps, read_heaps
from tests.samples import log_of, shop

ROWS = shop(2500, 80, 40)
ROWS = ROWS.assign(time=ROWS["time"].dt.floor("20D"))  # which makes baskets
FIXED = {"factors": 6, "regularization": 2.0, "alpha": 2.0, "neighbours": 7, "scale": "log"}


def csr_of(dense):
    sparse = csr_array(dense.astype(np.float32))
    return Csr(sparse.indptr.astype(np.int64), sparse.indices.astype(np.int32), sparse.data)


def dense_of(table, n_items):
    cells = table.whole().pairs
    return csr_array((cells.values, cells.indices, cells.indptr), (n_items, n_items)).toarray().astype(float)


@given(seed=st.integers(0, 10_000), n=st.integers(1, 12), shift=st.sampled_from([0, -3]))
def test_the_index_finds_the_best_items_whatever_the_signs(seed, n, shift):
    """With the shift nearly all votes are negative, so that the best items by the dense product are not enough."""
    rng = np.random.default_rng(seed)
    users, items = (rng.integers(-3, 4, (count, 16)).astype(np.float32) for count in (9, 120))
    users[:, 0] = items[:, 0] = 1
    votes = rng.integers(-1, 3, (9, 30)) * (rng.random((9, 30)) < 0.3)
    table = 10 * (rng.integers(-2, 3, (30, 120)) + shift) * (rng.random((30, 120)) < 0.3)
    allowed, excluded = rng.random(120) < 0.8, rng.random((9, 120)) < 0.1
    index = BlendIndex.of(items, 16, iter([csr_of(table)]), np.count_nonzero(table))
    scores = users @ items.T + votes @ table

    heaps = new_heaps(9, n)
    index.offer(heaps, users, csr_of(votes), allowed, csr_of(excluded))
    expected = np.argsort(-np.where(allowed & ~excluded, scores, -np.inf), axis=1, kind="stable")[:, :n]
    np.testing.assert_array_equal(read_heaps(heaps)[0], expected)

    wanted = rng.integers(0, 120, (9, 40))  # with repeats
    pairs = Csr(np.arange(10) * 40, wanted.ravel().astype(np.int32), np.ones(360, np.float32))
    np.testing.assert_array_equal(
        index.scores(users, csr_of(votes), pairs), np.take_along_axis(scores, wanted, 1).ravel()
    )


@cache
def unpruned():
    """With every component, those that only older models have too."""
    retired = patch.object(components.Retired, "signals", classmethod(lambda *_: ["steady"]))
    with patch.object(learning, "LEAST_SHARE", 0), retired:
        model = daskrec.Auto(**FIXED).fit(log_of(ROWS))
    parameters = replace(model.fitted.parameters, fallbacks={})
    return replace(model.fitted, parameters=parameters).as_model()


def votes_of_similar_users(bought, history, neighbours, items):
    def largest(values, n):
        return values * np.isin(np.arange(len(values)), np.argsort(-values.round(9), kind="stable")[:n])

    cosines = bought @ history / np.sqrt(np.maximum(bought.sum(axis=1) * history.sum(), 1))
    return largest(largest(cosines, neighbours) ** 3.5 @ bought * (1 - history), items)


def test_similar_users_vote_by_a_power_of_their_cosine(monkeypatch):
    monkeypatch.setattr(similar_users, "NEIGHBOURS", 4)
    monkeypatch.setattr(similar_users, "VOTED_ITEMS", 25)
    rng = np.random.default_rng(0)
    bought = (rng.random((30, 200)) < rng.random((30, 1)) / 2).astype(float)
    bought[[3, 29]] = 0
    histories = np.vstack([bought[:5], rng.random((3, 200)) < 0.2])  # known users, one without purchases, and visitors
    votes = similar_users.Histories.of(csr_of(bought.T)).votes(csr_of(histories))
    found = csr_array((votes.values, votes.indices, votes.indptr), histories.shape).toarray()
    expected = [votes_of_similar_users(bought, history, 4, 25) for history in histories]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def terms_by_definition(model, user):
    """For each component, (past items + 1, items). The last row is what is due to no past item."""
    parameters, n_items = model.fitted.parameters, model.fitted.matrix.shape[1]
    batch = model.fitted.scorer().batch(model.fitted.users(np.array([user])))
    features = parameters.item_features.at(slice(None)) | batch.features.at(0)
    factors = parameters.factors.parameters
    dense = {"factors": factors.item_vectors.whole().astype(float) @ factors.user_vectors.whole()[user]}
    terms = {}
    for name, gate in parameters.weights.gates.items():
        terms[name] = np.zeros((n_items + 1, n_items))
        for signal, constant in gate.signals.items():
            if name == "similar-users":
                bought = (model.fitted.matrix.to_scipy().toarray() > 0).astype(float)
                terms[name][-1] += np.exp(constant) * votes_of_similar_users(bought, bought[user], 50, 100)
            elif name in parameters.tables:
                table = dense_of(parameters.tables[name], n_items) ** (2 if name in ("baskets", "neighbours") else 1)
                own = batch.pairs.indices
                terms[name][own] += np.exp(constant) * batch.votes(signal)[:, None] * table[own]
            else:
                terms[name][-1] += np.exp(constant) * dense.get(name, 1.0)
        terms[name] *= np.exp(sum(weight * features[key] for key, weight in gate.features.items()))
    return terms


@pytest.mark.parametrize("user", [0, 7])
def test_scores_and_explanations_follow_from_the_named_weights(user):
    model = unpruned()
    matrix, terms = model.fitted.matrix, terms_by_definition(model, user)
    assert set(terms) == set(components.COMPONENTS) - {"features", "interest", "launches"}
    assert (terms["ease"] < 0).any()
    own = matrix.by_user.rows(np.array([user])).pairs.indices
    scores = model.predict([matrix.users[user]], matrix.items)
    as_new = sum(table.sum(axis=0) for table in terms.values())
    np.testing.assert_allclose(np.delete(scores, own), np.delete(as_new, own), rtol=1e-4, atol=1e-7)
    for item in range(0, matrix.shape[1], 5):
        shown = model.explain(matrix.users[user], matrix.items[item])
        assert shown["contribution"].sum() == pytest.approx(scores[item], rel=1e-3, abs=1e-6)
        assert ("own purchases" in set(shown["part"])) == (item in own)
        assert set(shown["item"].dropna()) <= set(matrix.items[own])
        assert shown.query("part == 'factors'")["item"].count() == len(own)
        for name, table in terms.items():
            rows = shown[shown["part"] == name]
            assert rows["contribution"].sum() == pytest.approx(table[:, item].sum(), rel=1e-3, abs=1e-6)
            if name in components.item_to_item_tables(model.fitted.parameters):
                expected = table[matrix.items.get_indexer(rows["item"]), item]
                np.testing.assert_allclose(rows["contribution"], expected, rtol=1e-4)


def test_an_own_item_scores_by_the_named_weights_of_repeats():
    model = unpruned()
    parameters, matrix = model.fitted.parameters, model.fitted.matrix
    terms = terms_by_definition(model, 3)
    batch = model.fitted.scorer().batch(model.fitted.users(np.array([3])), visits=True)
    own = batch.pairs.indices
    as_new = np.maximum(sum(table.sum(axis=0) for table in terms.values()), terms["popularity"][-1])
    features = {"constant": 1, "log_score": np.log(as_new[own])} | parameters.item_features.at(own)
    features |= batch.features.at(0) | batch.visit_features().at(0)
    features |= batch.pair_features(np.arange(len(own))).at(slice(None))
    assert set(features) == set(parameters.weights.repeats)
    expected = np.exp(sum(weight * features[name] for name, weight in parameters.weights.repeats.items()))
    np.testing.assert_allclose(model.predict([matrix.users[3]], matrix.items[own]), expected, rtol=1e-3)


def test_a_new_component_is_one_class(monkeypatch, tmp_path):
    class Parity(components.DenseComponent):
        """The users of this test buy even items or odd ones, by their first purchase."""

        name = "parity"

        @classmethod
        def signals(cls, log):
            return ["same"]

        def item_vectors(self, fitted):
            return np.eye(2, dtype=np.float32)[np.arange(fitted.matrix.shape[1]) % 2]

        def user_vectors(self, batch, signal):
            odd = batch.pairs.row_sums(batch.pairs.indices % 2) > 0
            return np.eye(2, dtype=np.float32)[odd.astype(int)]

    monkeypatch.setitem(components.COMPONENTS, "parity", Parity)
    rng = np.random.default_rng(0)
    users = rng.integers(0, 2000, 6000)
    rows = pd.DataFrame({"user": users, "item": 2 * rng.integers(0, 300, 6000) + users % 2})
    daskrec.Auto(**FIXED).fit(daskrec.read_log(rows, "user", "item")).save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model")
    assert model.fitted.parameters.shares["parity"] > 0.3
    top = model.recommend(users[:200], 3)
    assert ((top["user"] - top["item"]) % 2 == 0).mean() > 0.98


@pytest.mark.parametrize(("slopes", "decay"), [([-1, -0.3, 0.3, 1], 0.6), ([1, -1, 1, -1], 1), ([0.5, 0.5], 1)])
def test_later_periods_count_more_only_where_the_periods_drift(slopes, decay):
    rng = np.random.default_rng(0)
    periods = []
    for slope in slopes:
        trend = rng.normal(size=(500, 10))
        chosen = np.eye(10)[(slope * trend + rng.gumbel(size=trend.shape)).argmax(axis=1)]
        table = np.vstack([np.ones(5000), trend.ravel()])
        periods.append([(1.0, Choices.of(np.arange(5000) // 10, table, chosen.ravel()))])
    prior = Prior(np.zeros(3), np.eye(3))
    assert learning.period_decay(Mixture(np.array([0])), periods, prior, prior.mean) == decay


def test_where_promotions_come_and_go_the_lists_keep_the_steady_sellers():
    """Ten items always sell. Each promotion runs for two weeks, and the last has just ended."""
    rng = np.random.default_rng(0)
    day = rng.integers(0, 84, 24_000)
    promoted = 10 + 10 * (day // 14) + rng.integers(0, 10, len(day))
    kind = rng.random(len(day))
    item = np.select(
        [kind < 0.3, kind < 0.7], [rng.integers(0, 10, len(day)), promoted], rng.integers(0, 300, len(day))
    )
    time = pd.Timestamp("2025") + pd.to_timedelta(day, "D")
    rows = pd.DataFrame({"user": rng.integers(0, 6000, len(day)), "item": item, "value": 1, "time": time})
    top = daskrec.Auto(**FIXED).fit(log_of(rows)).recommend(rows["user"][:300], 20)
    assert (top["item"] < 10).groupby(top["user"]).sum().mean() > 7


def test_an_item_with_two_buyers_is_similar_to_nothing_much():
    rows = shop(6000, 300, 60)
    rare = rows.drop_duplicates("user")[:2].assign(item="rare", value=1)
    model = daskrec.Auto(**FIXED).fit(log_of(pd.concat([rows, rare])))
    common = model.similar_items(["sku000"], 5)
    assert common["similar"].str[3:].astype(int).max() < 15  # the same aisle
    assert model.similar_items(["rare"], 5)["score"].max() < 0.4 < common["score"].max() <= 1


def test_the_leading_examples_are_each_users_highest_of_either_sign():
    rng = np.random.default_rng(0)
    users = np.sort(rng.integers(0, 30, 400))
    scores = (rng.normal(-1, 1, 400) * 10.0 ** rng.integers(-9, 9, 400)).astype(np.float32)
    expected = [place for user in range(30) for place in np.argsort(-scores)[users[np.argsort(-scores)] == user][:5]]
    assert learning._leading(users, scores, 5).tolist() == expected

"""Every term that `explain` shows, against the model's definition in dense float64 arithmetic."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import daskrec
from daskrec.auto import ratings
from tests.samples import log_of, shop

ROWS = shop(1500, 60, 40)
# Ratings at both ends of the scale, which an additive model overshoots.
POLARISED = ROWS.assign(rating=np.where(ROWS["user"] % 3 + ROWS["item"].str[-1].astype(int) % 3 > 1, 5.0, 1.0))


def assert_terms(model, row, column, expected, tolerance=1e-4):
    """`expected` has a (part, past item's code or None, amount) for each term. Terms of about 0 may be left out."""
    matrix = model.fitted.matrix
    user, item = matrix.users[row], matrix.items[column]
    shown = model.explain(user, item)
    found = [
        (part, None if pd.isna(past) else matrix.items.get_loc(past), amount)
        for part, past, amount in shown[["part", "item", "contribution"]].to_numpy()
    ]
    for key in {term[:2] for term in found + expected}:
        ours, theirs = (sorted(term[2] for term in terms if term[:2] == key) for terms in (found, expected))
        assert (ours or [0]) == pytest.approx(theirs or [0], abs=tolerance, rel=tolerance), key
    score = model.predict([user], [item])[0]
    assert shown["contribution"].sum() == pytest.approx(score, abs=tolerance, rel=tolerance)
    return set(shown["part"])


def extreme_pairs(scores):
    """The pairs with the lowest, the median and the highest scores."""
    order = np.argsort(scores, axis=None)
    return zip(*np.unravel_index(order[[0, 1, len(order) // 2, -2, -1]], scores.shape), strict=True)


def cut(prediction):
    return "cut to scale", None, np.clip(prediction, 1, 5) - prediction


@pytest.mark.parametrize(
    "settings",
    [{"solver": "exact"}, {"steps": 1}, {"steps": 1, "unobserved_weight": 0.3, "frequency_scaling": 0.5}],
    ids=str,
)
def test_implicit_als_shows_the_exact_terms_and_what_has_not_converged(settings):
    matrix = daskrec.pivot(log_of(ROWS))
    model = daskrec.ImplicitALS(factors=6, regularization=1, alpha=4, iterations=2, **settings).fit(matrix)
    amounts = matrix.to_scipy().toarray().astype(float)
    x, y = model.user_factors.to_numpy(float), model.item_factors.to_numpy(float)
    unobserved = settings.get("unobserved_weight")
    parts = set()
    for user, item in extreme_pairs(x @ y.T):
        bought = amounts[user] > 0
        confidence = 1 + 4 * np.log1p(amounts[user])
        weights = confidence if unobserved is None else confidence * bought + unobserved
        ridge = 1 if unobserved is None else (bought.sum() + unobserved * len(y)) ** 0.5
        terms = bought * confidence * (y @ np.linalg.solve(y.T @ np.diag(weights) @ y + ridge * np.eye(6), y[item]))
        expected = [("purchase", past, terms[past]) for past in np.flatnonzero(bought)]
        parts |= assert_terms(model, user, item, [*expected, ("unconverged", None, x[user] @ y[item] - terms.sum())])
    assert parts == ({"purchase"} if "solver" in settings else {"purchase", "unconverged"})


@pytest.mark.parametrize("biases", [True, False])
def test_explicit_als_shows_the_baseline_the_exact_terms_and_both_remainders(biases):
    matrix = daskrec.pivot(log_of(POLARISED, "rating"))
    settings = {"regularization": 0.05, "damping": 0.5, "bias_penalty": 0.25, "iterations": 3, "biases": biases}
    model = daskrec.ExplicitALS(factors=3, **settings).fit(matrix)
    stars = matrix.to_scipy().toarray().astype(float)
    x, y = model.user_factors.to_numpy(float), model.item_factors.to_numpy(float)
    baselines, penalties = np.zeros(len(y)), np.ones(3)
    if biases:
        x, y = np.column_stack([x, model.user_biases]), np.column_stack([y, np.ones(len(y))])
        baselines, penalties = stars[stars > 0].mean() + model.item_biases.to_numpy(float), np.append(penalties, 0.25)
    predictions = baselines + x @ y.T
    parts = set()
    for user, item in extreme_pairs(predictions):
        rated = np.flatnonzero(stars[user])
        system = y[rated].T @ y[rated] + (0.05 * len(rated) + 0.5) * np.diag(penalties)
        terms = (stars[user] - baselines)[rated] * (y[rated] @ np.linalg.solve(system, y[item]))
        expected = [("rating", past, term) for past, term in zip(rated, terms, strict=True)]
        expected += [("baseline", None, baselines[item]), ("unconverged", None, x[user] @ y[item] - terms.sum())]
        parts |= assert_terms(model, user, item, [*expected, cut(predictions[user, item])])
    assert parts == {"rating", "unconverged", "cut to scale"} | ({"baseline"} if biases else set())


def test_without_biases_an_item_that_has_no_rating_is_explained_by_the_mean():
    stars = daskrec.pivot(log_of(ROWS, "rating")).to_scipy().toarray()
    stars[:, 0] = 0
    matrix = daskrec.Interactions.from_sparse(csr_array(stars), ratings=True)
    model = daskrec.ExplicitALS(factors=3, biases=False).fit(matrix)
    assert_terms(model, 0, 0, [("baseline", None, stars[stars > 0].mean())])


def dense_baselines(stars):
    rated = stars > 0
    mean, users = stars[rated].mean(), np.zeros((len(stars), 1))
    for _ in range(3):
        items = (rated * (stars - mean - users)).sum(axis=0) / (rated.sum(axis=0) + 5)
        users = ((rated * (stars - mean - items)).sum(axis=1) / (rated.sum(axis=1) + 5))[:, None]
    return mean + users + items


def dense_similarities(rows, stored, shrinkage):
    """Shrunk cosines between all rows, of which the positive ones count."""
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    common = 1.0 * stored @ stored.T
    similarities = unit @ unit.T * common / (common + shrinkage)
    np.fill_diagonal(similarities, 0)
    return np.maximum(similarities, 0)


@pytest.mark.parametrize("kind", [daskrec.ItemKNN, daskrec.UserKNN])
@pytest.mark.parametrize("column", ["value", "rating"])
def test_neighbours_show_each_vote(kind, column):
    matrix = daskrec.pivot(log_of(POLARISED, column))
    rated, by_item = column == "rating", kind is daskrec.ItemKNN
    model = kind(neighbours=100, similarity="centred" if rated else "cosine", shrinkage=5).fit(matrix)
    values = matrix.to_scipy().toarray().astype(float)
    stored = values > 0
    baselines = dense_baselines(values) if rated else np.zeros_like(values)
    x = stored * (values - baselines) if rated else np.log1p(values)
    similarities = dense_similarities(x.T, stored.T, 5) if by_item else dense_similarities(x, stored, 5)
    sums, masses = (side @ similarities if by_item else similarities @ side for side in (x, stored))
    divisors = masses + 0.1 if rated else np.ones_like(masses)
    predictions = baselines + sums / divisors
    parts = set()
    for user, item in extreme_pairs(predictions):
        votes = (x[user] * similarities[:, item] if by_item else similarities[user] * x[:, item]) / divisors[user, item]
        part = "similar user" if not by_item else "rating" if rated else "purchase"
        expected = [(part, voter if by_item else None, votes[voter]) for voter in np.flatnonzero(votes)]
        if rated:
            expected += [("baseline", None, baselines[user, item]), cut(predictions[user, item])]
        parts |= assert_terms(model, user, item, expected)
    assert parts == ({part, "baseline", "cut to scale"} if rated else {part})


def test_auto_on_ratings_shows_each_members_raw_prediction(monkeypatch):
    members = {"factors": {"factors": 3, "regularization": 0.05}, "neighbours": {"neighbours": 100, "shrinkage": 5}}
    plan = ratings.RatingOutcome(members=members, weights={"factors": 0.7, "neighbours": 0.3})
    monkeypatch.setattr(ratings, "validate", lambda *_: plan)
    matrix = daskrec.pivot(log_of(POLARISED, "rating"))
    model = daskrec.Auto().fit(matrix)

    stars = matrix.to_scipy().toarray().astype(float)
    rated = stars > 0
    als = daskrec.ExplicitALS(**members["factors"]).fit(matrix)
    factors = als.user_factors.to_numpy(float) @ als.item_factors.to_numpy(float).T
    factors += stars[rated].mean() + np.add.outer(als.user_biases.to_numpy(), als.item_biases.to_numpy())
    residuals = rated * (stars - dense_baselines(stars))
    similarities = dense_similarities(residuals.T, rated.T, 5)
    neighbours = dense_baselines(stars) + residuals @ similarities / (rated @ similarities + 0.1)
    predictions = 0.7 * factors + 0.3 * neighbours
    parts = set()
    for pair in extreme_pairs(predictions):
        expected = [("factors", None, 0.7 * factors[pair]), ("neighbours", None, 0.3 * neighbours[pair])]
        parts |= assert_terms(model, *pair, [*expected, cut(predictions[pair])])
    assert parts == {"factors", "neighbours", "cut to scale"}

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

import daskrec
from daskrec.errors import SettingError
from daskrec.kernels.solver import ITEMS, Marginals
from tests.samples import log_of, shop, table

FRAME = shop(2500).drop_duplicates(["user", "item"], keep="last")
LOG = log_of(FRAME, "rating")
MATRIX = daskrec.pivot(LOG, blocks=3)
RATINGS = MATRIX.to_scipy().toarray().astype(float)
RATED = RATINGS > 0


def raw_scores(model):
    mean = FRAME["rating"].mean() if model.biases else 0
    biases = np.add.outer(model.user_biases.to_numpy(), model.item_biases.to_numpy())
    return mean + biases + model.user_factors.to_numpy(float) @ model.item_factors.to_numpy(float).T


def test_the_worked_example():
    known = [("A", 1, 5), ("A", 3, 2), ("B", 4, 4), ("B", 5, 5), ("C", 1, 4), ("C", 2, 5), ("D", 2, 2), ("D", 4, 5)]
    frame = table(known, ("user", "item", "rating"))
    model = daskrec.ExplicitALS(factors=2, regularization=0.01, iterations=50).fit(log_of(frame, "rating"))
    np.testing.assert_allclose(model.predict(frame["user"], frame["item"]), frame["rating"], atol=0.05)
    lists = model.recommend(list("ABCD"), n=5)
    assert len(lists) == 12 and lists.merge(frame, on=["user", "item"]).empty
    assert lists["score"].between(2, 5).all() and set(lists["source"]) == {"model"}


@pytest.mark.parametrize("solver", ["cg", "exact"])
@pytest.mark.parametrize(
    "options", [{"biases": False}, {}, {"damping": 2.0, "bias_penalty": 0.25}, {"nonnegative": True, "damping": 1.0}]
)
def test_the_history_has_the_written_loss_and_it_falls(solver, options):
    model = daskrec.ExplicitALS(factors=4, regularization=0.07, iterations=6, solver=solver, **options).fit(MATRIX)
    squares = ((RATINGS - raw_scores(model))[RATED] ** 2).sum()
    penalty = 0
    for axis, factors, biases in (1, model.user_factors, model.user_biases), (0, model.item_factors, model.item_biases):
        norms = (factors**2).sum(axis=1) + options.get("bias_penalty", 1) * biases**2
        penalty += (0.07 * RATED.sum(axis) + options.get("damping", 0)) @ norms
    assert model.history["loss"].iloc[-1] == pytest.approx(squares + penalty, rel=1e-3)
    assert model.history["train_rmse"].iloc[-1] == pytest.approx((squares / RATED.sum()) ** 0.5, rel=1e-3)
    assert model.history["loss"].is_monotonic_decreasing


def test_items_start_from_their_mean_rating():
    rule = daskrec.ExplicitALS(factors=5, biases=False)._solver(MATRIX)
    start = rule.start(ITEMS, 0, Marginals.of(rule.prepare(MATRIX.by_item.whole().pairs)))
    np.testing.assert_allclose(start[:, 0], FRAME.groupby("item")["rating"].mean(), rtol=1e-6)
    assert 0 < np.abs(start[:, 1:5]).max() < 0.5


def test_a_bias_is_solved_together_with_its_factors():
    model = daskrec.ExplicitALS(factors=3, regularization=0.05, iterations=2, solver="exact").fit(MATRIX)
    users = np.column_stack([model.user_factors, np.ones(len(RATINGS))])
    targets = RATINGS - FRAME["rating"].mean() - model.user_biases.to_numpy()[:, None]
    for item, rated in enumerate(RATED.T):
        x = users[rated]
        expected = np.linalg.solve(x.T @ x + 0.05 * len(x) * np.eye(4), x.T @ targets[rated, item])
        np.testing.assert_allclose([*model.item_factors.iloc[item], model.item_biases.iloc[item]], expected, atol=1e-3)


def test_nonnegative_is_a_constrained_solve_and_not_clipping():
    model = daskrec.ExplicitALS(factors=6, regularization=0.01, iterations=3, biases=False, nonnegative=True).fit(
        MATRIX
    )
    users, items = model.user_factors.to_numpy(float), model.item_factors.to_numpy(float)
    assert users.min() >= 0 and items.min() == 0
    unlike_clipping = 0
    for item, rated in enumerate(RATED.T):
        x = np.vstack([users[rated], (0.01 * rated.sum()) ** 0.5 * np.eye(6)])
        y = np.append(RATINGS[rated, item], np.zeros(6))
        np.testing.assert_allclose(items[item], nnls(x, y)[0], atol=0.01)
        unlike_clipping += not np.allclose(items[item], np.linalg.lstsq(x, y)[0].clip(0), atol=0.05)
    assert unlike_clipping > 3


def test_the_fast_solver_ends_near_the_exact_one():
    fast, exact = (daskrec.ExplicitALS(solver=solver).fit(MATRIX) for solver in ("cg", "exact"))
    assert fast.history["loss"].iloc[-1] == pytest.approx(exact.history["loss"].iloc[-1], rel=1e-3)


def test_predictions_stay_on_the_scale_while_lists_go_by_the_raw_score():
    model = daskrec.ExplicitALS(factors=12, regularization=0.001).fit(MATRIX)
    raw = raw_scores(model)
    user = int((raw > 5).sum(axis=1).argmax())
    assert (raw[user] > 5).sum() > 3
    np.testing.assert_allclose(model.predict(MATRIX.users[user], MATRIX.items), raw[user].clip(1, 5), atol=1e-3)
    top = model.recommend([MATRIX.users[user]], n=4, exclude_seen=False)
    assert top["item"].tolist() == MATRIX.items[np.argsort(-raw[user])[:4]].tolist()
    assert top["score"].tolist() == [5] * 4


@pytest.mark.parametrize("options", [{}, {"regularization": 0.1}, {"biases": False}])
def test_unknown_ids_fall_back_on_the_biases(options):
    model = daskrec.ExplicitALS(factors=3, **options).fit(MATRIX)
    user, item = model.user_biases.abs().idxmax(), model.item_biases.abs().idxmax()
    expected = FRAME["rating"].mean() + np.array([model.user_biases[user], model.item_biases[item], 0])
    assert (expected[:2] != expected[2]).all() == model.biases
    np.testing.assert_allclose(model.predict([user, -1, -1], ["new", item, "new"]), expected, atol=1e-5)


def test_the_history_has_the_rmse_of_a_validation_log_or_matrix():
    train, test = daskrec.split(LOG, "random")
    history = daskrec.ExplicitALS(iterations=3).fit(train, validation=test).history
    for done in 1, 3:
        expected = daskrec.evaluate(daskrec.ExplicitALS(iterations=done).fit(train), test, metrics="rmse").rmse
        assert history["validation_rmse"][done - 1] == pytest.approx(expected, rel=1e-4)
    again = daskrec.ExplicitALS(iterations=3).fit(*daskrec.hold_out(MATRIX, "random")).history
    np.testing.assert_allclose(again["validation_rmse"], history["validation_rmse"], rtol=1e-4)


def test_early_stopping_keeps_the_best_iteration():
    train, test = daskrec.split(LOG, "random")
    model = daskrec.ExplicitALS(factors=8, regularization=0.02, iterations=50, patience=2).fit(train, validation=test)
    errors = model.history["validation_rmse"]
    assert len(errors) == errors.argmin() + 3 < 50
    assert daskrec.evaluate(model, test, metrics="rmse").rmse == pytest.approx(errors.min(), rel=1e-4)


@pytest.mark.parametrize(("times", "plus"), [(20, 0), (0.25, -0.25), (5, -15)])
def test_the_defaults_suit_any_rating_scale(times, plus):
    def rmse(frame):
        train, test = daskrec.split(log_of(frame, "rating"), "random")
        return daskrec.evaluate(daskrec.ExplicitALS().fit(train), test, metrics="rmse").rmse

    assert rmse(FRAME.assign(rating=FRAME["rating"] * times + plus)) == pytest.approx(times * rmse(FRAME), rel=0.005)


@pytest.mark.parametrize(
    ("options", "data", "validation", "message"),
    [
        ({}, log_of(FRAME), None, "has amounts"),
        ({}, LOG, log_of(FRAME), "has amounts"),
        ({"patience": 2}, LOG, None, "validation log"),
        ({}, LOG, pd.DataFrame(), "must be a Log"),
        ({}, LOG, log_of(FRAME.assign(user=-1), "rating"), "No row of the validation"),
        ({}, LOG, daskrec.pivot(log_of(FRAME[:9], "rating")), "other ids"),
    ],
)
def test_what_it_cannot_learn_from_is_an_error(options, data, validation, message):
    with pytest.raises(SettingError, match=message):
        daskrec.ExplicitALS(**options).fit(data, validation)


def test_as_it_comes_it_beats_svd_plus_plus_on_movielens(shared_data):
    log = daskrec.read_log(shared_data / "ml-100k" / "u.data", 0, 1, rating=2)
    fits = ((daskrec.ExplicitALS().fit(train), test) for train, test in daskrec.folds(log))
    assert np.mean([daskrec.evaluate(*fit, metrics="rmse", cold="fallback").rmse for fit in fits]) < 0.919


def test_a_validation_log_that_leaks_or_has_lost_its_zeros_is_refused():
    rows = shop().drop_duplicates(["user", "item"])
    rows = rows.assign(item="0" + rows["item"].str[3:])
    train, later = log_of(rows[:1200], "rating"), rows[1200:]
    model = daskrec.ExplicitALS(factors=3, iterations=2)
    with pytest.raises(daskrec.DaskrecError, match="already taken in rows of the validation log"):
        model.fit(train, log_of(rows[600:], "rating"))
    damaged = log_of(later.assign(item=later["item"].replace("0001", "1")), "rating")
    with pytest.raises(daskrec.DaskrecError, match="exact_ids"):
        model.fit(train, damaged)
    assert model.fit(train, damaged, exact_ids=True).history["validation_rmse"].notna().all()

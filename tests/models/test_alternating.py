"""Whole fits of implicit ALS and NMF: the loss that they report, when they stop, and awkward matrices."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import daskrec
from daskrec import NMF, ExplicitALS, ImplicitALS, Interactions
from tests.samples import log_of, shop, table

MATRIX = daskrec.pivot(log_of(shop()), blocks=3)
DENSE = MATRIX.to_scipy().toarray().astype(float)
SCALES = {"log": np.log1p(DENSE), "linear": DENSE, "binary": 1.0 * (DENSE > 0)}


def factors(model):
    return model.user_factors.to_numpy(float), model.item_factors.to_numpy(float)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("solver", ["cg", "exact"])
def test_implicit_als_reports_the_loss_of_hu_koren_and_volinsky(scale, solver):
    model = ImplicitALS(factors=5, regularization=2, alpha=4, iterations=6, scale=scale, solver=solver).fit(MATRIX)
    x, y = factors(model)
    loss = ((1 + 4 * SCALES[scale]) * ((DENSE > 0) - x @ y.T) ** 2).sum() + 2 * ((x**2).sum() + (y**2).sum())
    assert model.history["iteration"].tolist() == [1, 2, 3, 4, 5, 6]
    assert model.history["loss"].diff().max() < 1e-3
    assert model.history["loss"].iloc[-1] == pytest.approx(loss, rel=1e-4)


def test_the_options_for_the_loss_of_rendle():
    settings = {"regularization": 0.01, "alpha": 0, "unobserved_weight": 0.3, "frequency_scaling": 1}
    model = ImplicitALS(factors=5, iterations=4, **settings).fit(MATRIX)
    (x, y), seen = factors(model), DENSE > 0
    penalty = (seen.sum(1) + 0.3 * len(y)) @ (x**2).sum(1) + (seen.sum(0) + 0.3 * len(x)) @ (y**2).sum(1)
    loss = ((x @ y.T - 1)[seen] ** 2).sum() + 0.3 * ((x @ y.T) ** 2).sum() + 0.01 * penalty
    assert model.history["loss"].iloc[-1] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("solver", ["hals", "mu"])
def test_nmf_reports_its_squared_error_and_stays_non_negative(scale, solver):
    model = NMF(factors=4, iterations=12, scale=scale, solver=solver, tol=0).fit(MATRIX)
    u, v = factors(model)
    assert min(u.min(), v.min()) >= 0
    assert len(model.history) == 12
    assert model.history["loss"].diff().max() < 1e-3
    assert model.history["loss"].iloc[-1] == pytest.approx(((SCALES[scale] - u @ v.T) ** 2).sum(), rel=1e-4)


def test_nmf_stops_when_the_loss_settles():
    loss = NMF(factors=4, iterations=500, tol=1e-3).fit(MATRIX).history["loss"]
    assert len(loss) < 100
    assert 1 - loss.iloc[-1] / loss.iloc[-2] <= 1e-3


def test_nmf_stops_after_patience_iterations_without_a_smaller_change():
    history = [{"loss": 100.0 - i, "change": change} for i, change in enumerate([5, 1, 2, 3, 1.5])]
    assert [NMF(patience=3)._stopping(history[:length]).stop for length in (3, 4, 5)] == [False, False, True]
    assert not NMF(patience=3, tol=0)._stopping(history).stop


def test_embeddings_have_length_one_and_a_zero_row_stays_zero():
    rows = pd.concat([shop(), table([(5, "sku000", 1), (5, "sku000", -1)])])
    model = NMF(factors=4, iterations=5).fit(log_of(rows, time=False))
    unit = model.embeddings("users").compute().set_index("user")
    assert np.linalg.norm(unit, axis=1).round(5).tolist() == [0] + [1] * 120
    raw = model.embeddings("items", normalize=False).compute().set_index("item")
    pd.testing.assert_frame_equal(raw, model.item_factors)


@pytest.mark.parametrize("side", ["user", "item"])
def test_similar_is_the_cosine_of_the_factors(side):
    model = ImplicitALS(factors=5, regularization=1, iterations=3).fit(MATRIX)
    vectors = getattr(model, f"{side}_factors")
    unit = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
    for one in vectors.index[[7, 2]]:
        expected = (unit @ unit.loc[one]).drop(one).nlargest(4)
        found = getattr(model, f"similar_{side}s")([one], n=4)
        assert list(found.columns) == [side, "similar", "score", "rank"]
        assert found["similar"].tolist() == expected.index.tolist()
        np.testing.assert_allclose(found["score"], expected, atol=1e-5)


def test_a_second_fit_starts_afresh_and_the_seed_matters():
    model = ImplicitALS(factors=5, iterations=2, regularization=1)
    first = model.fit(MATRIX).item_factors
    pd.testing.assert_frame_equal(model.fit(MATRIX).item_factors, first)
    model.set_params(seed=1, factors=6)
    pd.testing.assert_frame_equal(model.item_factors, first)
    assert not np.allclose(model.set_params(factors=5).fit(MATRIX).item_factors, first)


AWKWARD = {
    "one cell": np.ones((1, 1)),
    "one user": np.arange(1.0, 9)[None],
    "one item": np.arange(1.0, 9)[:, None],
    "all alike": np.ones((6, 5)),
    "diagonal": np.eye(7),
    "empty rows": np.pad(np.ones((2, 2)), 3),
    "huge and tiny": np.array([[1e9, 1e-9, 0], [0, 1, 80995], [1e-20, 0, 0]]),
}
MODELS = {
    "als": lambda **more: ImplicitALS(**more),
    "als without λ": lambda **more: ImplicitALS(regularization=0, **more),
    "exact als without λ": lambda **more: ImplicitALS(regularization=0, solver="exact", **more),
    "als that shrinks to zero": lambda **more: ImplicitALS(regularization=1e6, **more),
    "explicit": lambda **more: ExplicitALS(**more),
    "explicit without λ": lambda **more: ExplicitALS(regularization=0, biases=False, **more),
    "hals": lambda **more: NMF(tol=0, **more),
    "mu": lambda **more: NMF(tol=0, solver="mu", **more),
}


@pytest.mark.parametrize("shape", AWKWARD)
@pytest.mark.parametrize("name", MODELS)
def test_tiny_and_degenerate_problems_stay_finite_long_after_they_converge(name, shape):
    values = scipy.sparse.csr_array(AWKWARD[shape])
    values.data[0] *= 1 + name.startswith("explicit") / 1024  # ratings that are all equal are refused
    matrix = Interactions.from_sparse(values, ratings=name.startswith("explicit"))
    model = MODELS[name](factors=9, iterations=120).fit(matrix)
    assert all(np.isfinite(side).all() for side in factors(model))
    assert np.isfinite(model.recommend(matrix.users, exclude_seen=False)["score"]).all()


def test_implicit_als_stops_on_a_flat_loss_unless_the_iterations_are_given():
    log = log_of(table([(user, item, 1) for user in range(40) for item in range(8) if user % 2 == item % 2]))
    stopped, full = (ImplicitALS(factors=4, iterations=count).fit(log).history["loss"] for count in (None, 15))
    assert 3 <= len(stopped) < len(full) == 15
    assert stopped.iloc[-1] == pytest.approx(full.iloc[-1], rel=1e-3)


def test_values_that_overflow_are_an_error_that_says_what_to_change():
    log = log_of(table([(1, "a", 1e37), (1, "b", 1), (2, "a", 1e37)]))
    with np.errstate(all="ignore"), pytest.raises(daskrec.DaskrecError, match='scale="log"'):
        ImplicitALS(factors=2, alpha=1000, scale="linear").fit(log)


@pytest.mark.parametrize(
    "setting",
    [{"factors": 0}, {"factors": 10**6}, {"factors": 2.5}, {"alpha": -1}, {"alpha": np.nan}, {"scale": "sqrt"}],
)
def test_a_bad_setting_is_refused_at_once(setting):
    with pytest.raises(daskrec.DaskrecError, match=f"{next(iter(setting))} must be"):
        ImplicitALS(**setting)


def test_without_biases_an_id_that_has_no_ratings_is_predicted_the_mean():
    ratings = Interactions.from_sparse(scipy.sparse.csr_array([[5, 3, 0], [4, 0, 0], [0, 0, 0]]), ratings=True)
    assert ExplicitALS(factors=2, biases=False).fit(ratings).predict([2, 0, 9], [0, 2, 0]).tolist() == [4, 4, 4]

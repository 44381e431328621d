"""`because` names the past purchase that has the largest terms in `explain`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.errors import SettingError
from daskrec.kernels import reasons as kernels
from daskrec.kernels.csr import Csr, offsets
from daskrec.models import reasons
from tests.samples import log_of, quick, shop

ROWS = shop(1500)
NAMES = {item: item.upper() for item in ROWS["item"]}


@cache
def trained(name, kind="value"):
    settings = {"factors": 10} if name == "implicit-als" else {}  # some histories are shorter, and some longer
    return quick(name, **settings).fit(daskrec.pivot(log_of(ROWS, kind), blocks=3))


CASES = [(name, "value") for name in ("implicit-als", "item-knn", "ease", "next-item", "auto")]


@pytest.mark.parametrize(("name", "kind"), [*CASES, ("item-knn", "rating")])
def test_the_reason_is_the_purchase_that_adds_most_to_the_score(name, kind, monkeypatch):
    monkeypatch.setattr(reasons, "BATCH_TERMS", 200)
    monkeypatch.setattr(reasons, "BATCH_PLACES", 3)
    model = trained(name, kind)
    found = model.recommend([5, *range(1000, 1012)], n=4, because=True, names=NAMES)
    assert list(found) == ["user", "item", "score", "rank", "source", "name", "because", "because_name"]
    assert found["because"][:4].isna().all()
    assert found["because"][4:].notna().mean() > 0.5
    pd.testing.assert_series_equal(found["because_name"], found["because"].str.upper(), check_names=False)
    for row in found[4:].itertuples():
        terms = model.explain(row.user, row.item).groupby("item")["contribution"].sum()
        assert terms.get(row.because, 0) == pytest.approx(max([0, *terms]), rel=1e-3)


def test_every_form_of_list_has_the_same_reasons():
    model = trained("implicit-als")
    expected = model.recommend(model.fitted.matrix.users, n=2, because=True)
    pd.testing.assert_frame_equal(model.recommend_all(n=2, because=True).compute().reset_index(drop=True), expected)
    wide = model.recommend_all(n=2, because=True, wide=True).compute()
    assert wide[["because_1", "because_2"]].to_numpy().ravel().tolist() == expected["because"].tolist()
    assert model.recommend_for([], n=2, user=1000, because=True)["because"].tolist() == expected["because"][:2].tolist()
    assert set(model.recommend_for(["sku001"], n=2, because=True)["because"]) == {"sku001"}
    assert trained("item-knn", "rating").recommend_for({}, because=True)["because"].isna().all()


def test_a_past_purchase_is_its_own_reason_and_a_view_is_none():
    rows = ROWS.assign(kind=np.where(ROWS.index % 2, "buy", "view"), item=ROWS["item"].str[3:].astype(int), value=1)
    model = quick("item-knn").fit(log_of(rows, event="kind", purchase="buy"))
    found = model.recommend(1000, n=60, exclude_seen=False, because=True)
    bought = rows.query("user == 1000 and kind == 'buy'")["item"]
    assert found["because"].dtype == "Int64"
    assert set(found["because"].dropna()) == set(bought)
    assert (found["because"] == found["item"])[found["item"].isin(bought)].all()


def test_a_model_without_terms_for_purchases_says_so_at_once():
    with pytest.raises(SettingError, match="This NMF cannot name the purchase"):
        trained("nmf").recommend_all(because=True)


def test_least_squares_terms_match_the_dense_solution(monkeypatch):
    monkeypatch.setattr(kernels, "BATCH_VALUES", 30)
    rng = np.random.default_rng(0)
    lengths = np.array([2, 0, 7, 2, 4, 2])
    history = Csr(offsets(lengths), rng.integers(0, 9, lengths.sum()), rng.random(lengths.sum(), np.float32))
    vectors = rng.standard_normal((9, 4))
    equations = kernels.NormalEquations(history, rng.random(history.nnz), vectors, rng.random(4), rng.random(6))
    items = rng.integers(0, 9, (6, 3))
    expected = []
    for user in range(6):
        own = history.entry_rows() == user
        y = vectors[history.indices[own]]
        system = np.diag(equations.spectrum + equations.ridge[user]) + y.T @ np.diag(equations.weights[own]) @ y
        expected.append(np.diag(history.values[own]) @ y @ np.linalg.inv(system) @ vectors[items[user]].T)
    np.testing.assert_allclose(kernels.least_squares_terms(equations, items), np.vstack(expected), rtol=1e-4)

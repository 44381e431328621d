"""Answers without a refit: aggregation in, explaining and updating."""

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec import NMF, ExplicitALS, ImplicitALS
from daskrec.registry import MODELS
from tests.samples import log_of, shop, table

ROWS = shop()
OLD, NEW = ROWS[:2800], ROWS[2800:]
LATER = ROWS["time"].max() + pd.Timedelta(days=1)


def als(**more):
    return ImplicitALS(**{"factors": 6, "regularization": 1, "iterations": 5} | more)


@pytest.mark.parametrize("scale", ["log", "linear", "binary"])
def test_a_history_is_folded_in_with_the_weights_of_training(scale):
    model = als(solver="exact", scale=scale).fit(log_of(ROWS))
    history = ROWS[ROWS["user"] == 1003].groupby("item")["value"].sum()
    expected = model.recommend([1003]).drop(columns="user")
    for form in history, history.to_dict():
        pd.testing.assert_frame_equal(model.recommend_for(form), expected, atol=1e-4)


def test_a_history_of_ratings_gets_the_exact_ridge_solution():
    model = ExplicitALS(factors=3, regularization=0.1, biases=False).fit(log_of(ROWS, "rating"))
    history = pd.Series({"sku001": 5, "sku020": 1, "sku033": 4})
    y = model.item_factors.loc[history.index].to_numpy(float)
    scores = (model.item_factors @ np.linalg.solve(y.T @ y + 0.3 * np.eye(3), y.T @ history)).drop(history.index)
    assert model.recommend_for(history, n=5)["item"].tolist() == scores.nlargest(5).index.tolist()


def test_nmf_folds_in_the_best_non_negative_vector():
    from scipy.optimize import nnls

    model = NMF(factors=4).fit(log_of(ROWS))
    history = pd.Series({"sku001": 3, "sku020": 1})
    vector = nnls(model.item_factors, np.log1p(history).reindex(model.item_factors.index, fill_value=0))[0]
    expected = (model.item_factors @ vector).drop(history.index).nlargest(3)
    np.testing.assert_allclose(model.recommend_for(history, n=3)["score"], expected, rtol=1e-3)


@pytest.mark.parametrize(("model", "kind"), [(als(), "value"), (ExplicitALS(factors=4), "rating")])
def test_contributions_come_from_past_items_and_add_up_to_the_score(model, kind):
    model.fit(log_of(ROWS, kind))
    top = model.recommend([1003], n=1).iloc[0]
    parts = model.explain(1003, top["item"])
    assert parts["contribution"].sum() == pytest.approx(top["score"], abs=1e-4)
    assert parts["share"].sum() == pytest.approx(1)
    assert set(parts["item"].dropna()) <= set(ROWS[ROWS["user"] == 1003]["item"])
    with pytest.raises(daskrec.DaskrecError, match="does not know the item 'nothing'"):
        model.explain(1003, "nothing")


def newcomers():
    """A new customer, a new product, an id that turns all ids into text, and a late return of an old purchase."""
    user, item = OLD[OLD["value"] > 0].iloc[0][["user", "item"]]
    rows = [(7, "new", 2), (7, "sku001", 1), (1001, "new", 1), ("guest", "sku002", 1), (user, item, -100)]
    return table([(*row, LATER) for row in rows]).assign(rating=4.0).astype({"user": str})


@pytest.mark.parametrize(
    ("kind", "timed", "options"),
    [
        ("value", True, {}),
        ("value", False, {}),
        ("value", True, {"signal": "occasions", "half_life": 30}),
        ("rating", True, {}),
        ("rating", False, {}),
    ],
)
def test_updates_end_with_the_matrix_of_a_full_pivot(tmp_path, kind, timed, options):
    als().fit(daskrec.pivot(log_of(OLD, kind, timed), **options)).save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model").update(NEW).update(newcomers())
    everything = pd.concat([ROWS.astype({"user": str}), newcomers()])
    full, updated = daskrec.pivot(log_of(everything, kind, timed), **options), model.fitted.matrix
    assert (updated.users.tolist(), updated.items.tolist()) == (full.users.tolist(), full.items.tolist())
    np.testing.assert_allclose(updated.to_scipy().toarray(), full.to_scipy().toarray(), rtol=1e-6)
    assert updated.facts.read == len(everything)
    assert model.recommend([7], n=1)["source"].tolist() == ["model"]
    assert model.item_factors.loc["new"].abs().sum() > 0


@pytest.mark.parametrize("name", MODELS)
def test_every_model_takes_an_update(name):
    kind = "rating" if name == "explicit-als" else "value"
    model = MODELS[name]().fit(log_of(OLD, kind)).update(newcomers())
    assert "new" in set(model.recommend(["stranger"], n=100)["item"])
    assert model.lists_seen or "sku001" not in set(model.recommend([7], n=100)["item"])


def test_an_update_starts_from_the_known_factors():
    model = als(iterations=30).fit(log_of(OLD))
    refit = als(iterations=30).fit(log_of(ROWS)).history["loss"]
    assert model.update(NEW).history["loss"].iloc[0] < refit.iloc[-1] * 1.02 < refit.iloc[0]


@pytest.mark.parametrize("timed", [True, False])
def test_a_batch_given_twice_counts_once(timed):
    model = als().fit(log_of(OLD, time=timed)).update(NEW)
    once = model.fitted
    for again in NEW, NEW[::-1], OLD:
        assert model.update(again).fitted is once


def test_a_batch_that_partly_overlaps_is_refused_and_changes_nothing():
    model = als().fit(log_of(OLD))
    before = model.fitted
    with pytest.raises(daskrec.DaskrecError, match="50 of the 250 new rows are in the model already"):
        model.update(ROWS[2750:])
    assert model.fitted is before


def test_late_rows_from_an_earlier_day_are_no_overlap():
    late = ROWS.index % 50 == 7
    model = als().fit(log_of(ROWS[~late])).update(ROWS[late])
    assert model.fitted.matrix.digest == daskrec.pivot(log_of(ROWS)).digest


def test_without_times_a_folder_with_old_and_new_files_is_refused(tmp_path):
    OLD.to_csv(tmp_path / "old.csv", index=False)
    model = als().fit(daskrec.read_log(tmp_path, user="user", item="item", value="value"))
    NEW.to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(daskrec.DaskrecError, match=r"old\.csv is in the model already"):
        model.update(tmp_path)
    with pytest.raises(daskrec.DaskrecError, match="hold the old rows too"):
        model.update(ROWS)


def test_a_week_is_read_with_the_date_order_of_training(tmp_path):
    (tmp_path / "old.csv").write_text("who;what;when\n1;a;25/01/2025\n2;b;31/01/2025\n")
    (tmp_path / "week.csv").write_text("who;what;when\n1;b;03/02/2025\n")
    als().fit(daskrec.read_log(tmp_path / "old.csv", user="who", item="what", time="when")).save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model").update(tmp_path / "week.csv")
    assert pd.Timestamp(model.fitted.matrix.facts.last_time, unit="us") == pd.Timestamp("2025-02-03")


def test_a_log_of_another_kind_is_refused():
    with pytest.raises(daskrec.DaskrecError, match="trained on amounts with times"):
        als().fit(log_of(OLD)).update(log_of(NEW, "rating"))

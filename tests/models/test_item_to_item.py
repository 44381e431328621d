"""SLIM, EASE, RP3beta and NextItem as their users meet them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import daskrec
from daskrec.selection.compare.lineup import applicable
from daskrec.storage.memory import Budget
from tests.samples import log_of, shop, table

ROWS = shop(1500, 80, 40)
KINDS = [daskrec.SLIM, daskrec.EASE, daskrec.RP3beta, daskrec.NextItem]


def weights_of(model):
    rows = model.fitted.parameters.item_weights.whole().pairs
    return scipy.sparse.csr_array(rows[::-1], shape=(rows.n_rows, rows.n_rows)).toarray().astype(float)


@pytest.mark.parametrize("kind", KINDS)
def test_every_answer_follows_from_the_table(kind):
    model = kind(neighbours=25, **({"history_fade": 1} if kind.needs_times else {})).fit(log_of(ROWS))
    matrix, weights = model.fitted.matrix, weights_of(model)
    histories = np.sign(matrix.to_scipy().toarray())
    scores = histories @ weights
    assert (weights < 0).any() == (kind is daskrec.EASE)
    assert np.count_nonzero(weights, axis=1).max() <= 25

    found = model.predict(np.repeat(matrix.users, 40), np.tile(matrix.items, 80))
    np.testing.assert_allclose(found, scores.ravel(), atol=1e-5)

    user = ROWS.groupby("user")["value"].min().idxmax()  # who has returned nothing
    row = matrix.users.get_loc(user)
    unseen = np.sort(scores[row][histories[row] == 0])[::-1]
    top = model.recommend([user], n=40).query("source == 'model'")
    np.testing.assert_allclose(top["score"], unseen[unseen > 0], atol=1e-5)
    basket = model.recommend_for(matrix.items[histories[row] > 0], n=3)
    assert basket["item"].tolist() == top["item"][:3].tolist()

    terms = model.explain(user, top["item"][0])
    past, best = matrix.items.get_indexer(terms["item"]), matrix.items.get_loc(top["item"][0])
    np.testing.assert_allclose(terms["contribution"], weights[past, best], rtol=1e-6)
    assert terms["contribution"].sum() == pytest.approx(top["score"][0], rel=1e-4)

    similar = model.similar_items(matrix.items[:1], n=40)
    np.testing.assert_allclose(similar["score"], np.sort(weights[0][weights[0] > 0])[::-1])


@pytest.mark.parametrize("kind", KINDS)
def test_an_update_gives_the_model_of_the_whole_log(kind):
    updated = kind().fit(log_of(ROWS[:900])).update(log_of(ROWS[900:]))
    np.testing.assert_allclose(weights_of(updated), weights_of(kind().fit(log_of(ROWS))), atol=1e-5)


def test_next_item_follows_the_last_purchase():
    orders = {"ann": "ab", "bo": "cd", "cy": "ac", "di": "ca"}
    rows = [(user, item, 1, f"2025-01-0{day}") for user in orders for day, item in enumerate(orders[user], 1)]
    model = daskrec.NextItem(backwards=0).fit(log_of(table(rows)))
    assert model.recommend(["cy", "di"], n=1)["item"].tolist() == ["d", "b"]


def test_next_item_needs_times_and_is_left_out_of_a_comparison_without_them():
    matrix = daskrec.pivot(log_of(ROWS, time=False))
    with pytest.raises(daskrec.DaskrecError, match="--time"):
        daskrec.NextItem().fit(matrix)
    assert {"slim", "next-item"} & set(applicable(matrix, False, False)) == {"slim"}


def test_ease_says_how_it_was_solved(monkeypatch, tmp_path):
    log = log_of(ROWS)
    assert "exactly, from the Gram matrix of the 40 items" in daskrec.EASE().fit(log).summary()
    with monkeypatch.context() as patch:
        patch.setattr(Budget, "table_bytes", 4 * 40**2 - 1)
        daskrec.EASE().fit(log).save(tmp_path / "model")
    assert "does not fit in the memory limit" in daskrec.load(tmp_path / "model").summary()
    monkeypatch.setattr("daskrec.models.item_to_item.ease.LARGEST_INVERSE", 39)
    assert "would take long" in daskrec.EASE().fit(log).summary()
    assert "exactly" in daskrec.EASE(exact=True).fit(log).summary()


def test_exact_ease_that_cannot_fit_is_refused_at_once():
    matrix = daskrec.Interactions.from_sparse(scipy.sparse.eye_array(2_000_000, format="csr"))
    with pytest.raises(daskrec.DaskrecError, match="2,000,000 items for exact EASE"):
        daskrec.EASE(exact=True).fit(matrix)


@pytest.mark.parametrize("kind", [daskrec.ItemKNN, *KINDS])
def test_shares_that_workers_add_up_give_the_same_table(kind, monkeypatch):
    matrix = daskrec.pivot(log_of(ROWS), blocks=4)
    expected = weights_of(kind().fit(matrix))
    runs = [(slice(0, 1), 0.25), (slice(1, None), 0.75)]
    for module in "counts", "ease":
        monkeypatch.setattr(f"daskrec.models.item_to_item.{module}.worker_runs", lambda _: runs)
    monkeypatch.setattr("daskrec.models.item_to_item.counts._group_blocks", lambda *_: [(0, 1), (1, 2), (2, 4)])
    np.testing.assert_allclose(weights_of(kind().fit(matrix)), expected, atol=1e-3)


def test_a_bestsellers_row_is_as_short_as_any_other():
    ids = np.arange(300)
    pairs = pd.DataFrame({"user": np.tile(ids, 2), "item": np.concatenate([ids, np.full(300, -1)])})
    model = daskrec.SLIM(neighbours=5).fit(daskrec.read_log(pairs, "user", "item"))
    assert np.count_nonzero(weights_of(model)[0]) == 5

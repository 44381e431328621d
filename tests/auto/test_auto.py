"""Auto finds what a log has to offer, says so, and answers exactly."""

from functools import cache
from itertools import combinations
from unittest.mock import Mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import daskrec
from daskrec.auto import effort, ratings, rivals, training, validation
from daskrec.auto.history import Fold, PurchaseReader
from daskrec.auto.sampling import sample_matrix, without_unsold
from daskrec.engine.progress import listening
from daskrec.evaluation.cuts import From
from daskrec.kernels.matrix_block import Aggregation
from daskrec.matrix.blocked_matrix import BlockedMatrix
from daskrec.storage.memory import Budget
from tests.conftest import ROOT
from tests.samples import log_of, shop, table

SHOP = ROOT / "data" / "shop"
ROWS = shop(4000, 300, 200)
FIXED = {"factors": 8, "regularization": 5.0, "alpha": 2.0, "neighbours": 7, "scale": "log"}  # nothing left to try


@cache
def sample_shop():
    log = daskrec.read_log(SHOP / "purchases.csv", "customer_id", "product_id", "quantity", time="timestamp")
    train, test = daskrec.split(log, fraction=0.15)
    return daskrec.pivot(train), test


@cache
def trained():
    return daskrec.Auto().fit(sample_shop()[0])


def ndcg(model, test, new=True):
    return daskrec.evaluate(model, test, exclude_seen=new, metrics="ndcg").ndcg


def grid(model):
    matrix = model.fitted.matrix
    scores = model.predict(np.repeat(matrix.users, matrix.shape[1]), np.tile(matrix.items, matrix.shape[0]))
    return scores.reshape(matrix.shape)


def test_it_beats_the_baselines_on_both_kinds_of_list_and_says_so():
    (train, test), model = sample_shop(), trained()
    assert ndcg(model, test) > 3 * ndcg(daskrec.Popular().fit(train), test)
    assert ndcg(model, test, False) > 1.15 * ndcg(daskrec.BuyAgain(half_life=60).fit(train), test, False)
    scores = model.validation.set_index(["model", "measure"])["value"]
    assert scores["auto", "new"] > scores["recent", "new"]
    assert scores["auto", "any"] > scores["buy-again", "any"]
    for words in (
        "4 periods",
        "Buy it again",
        f"{model.validation['coverage'][0]:.1%}",
        f"{scores['auto', 'new']:.3f}",
        f"{model.chosen['factors']['factors']} factors",
    ):
        assert words in model.summary()


def test_it_follows_a_range_that_changes_and_learns_that_nothing_is_bought_twice():
    rng = np.random.default_rng(0)
    day, user = rng.integers(0, 240, 6000), rng.integers(0, 900, 6000)
    item = (day + rng.integers(0, 45, 6000)) // 3 * 3 + user % 3
    rows = pd.DataFrame(
        {"user": user, "item": item, "value": 1, "time": pd.Timestamp("2025") + pd.to_timedelta(day, "D")}
    )
    train, test = daskrec.split(log_of(rows.sort_values("time").drop_duplicates(["user", "item"])), fraction=0.05)
    model = daskrec.Auto(**FIXED).fit(train)
    assert ndcg(model, test) > 1.5 * max(
        ndcg(m.fit(train), test) for m in (daskrec.Popular(days=14), daskrec.ImplicitALS())
    )
    assert ndcg(model, test, False) > 0.95 * ndcg(model, test)


@pytest.mark.parametrize("kind", ["value", "rating"])
@pytest.mark.parametrize("exclude_seen", [True, False])
def test_lists_hold_the_best_of_all_scores(kind, exclude_seen):
    rows = ROWS.assign(value=ROWS["value"].abs(), time=ROWS["time"].dt.floor("7D"))
    model = daskrec.Auto(**FIXED if kind == "value" else {"factors": 4}).fit(log_of(rows, kind))
    matrix, scores = model.fitted.matrix, grid(model)
    scores[:, ::3] = -np.inf
    if exclude_seen:
        scores[matrix.to_scipy().nonzero()] = -np.inf
    top = model.recommend(matrix.users, 4, exclude_seen, deny=matrix.items[::3])
    np.testing.assert_allclose(top["score"], -np.sort(-scores)[:, :4].ravel(), rtol=1e-4)


def test_without_times_own_items_lead_only_if_the_log_shows_repeats():
    for rows, least, most in (ROWS, 0.9, 1), (ROWS.drop_duplicates(["user", "item"]), 0, 0.01):
        model = daskrec.Auto(**FIXED).fit(daskrec.read_log(rows, "user", "item"))
        top = model.recommend(rows["user"], 1, exclude_seen=False)
        assert least <= len(top.merge(rows[["user", "item"]].drop_duplicates())) / len(top) <= most


def test_given_settings_are_kept():
    given = FIXED | {"iterations": 3, "solver": "exact"}
    model = daskrec.Auto(**given).fit(daskrec.pivot(log_of(ROWS), half_life=45))
    chosen = model.chosen["factors"] | {"neighbours": model.chosen["neighbours"]["neighbours"]}
    assert {name: chosen[name] for name in given} == given
    assert len(model.history) == 3
    assert "half-life 45 days" in " ".join(model.summary().split())


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"alpha": 3}, "rating", "alpha does not apply"),
        ({"nonnegative": True}, "value", "nonnegative does not apply"),
        ({"loss": "bpr"}, "value", "Give features"),
        ({"epochs": 5}, "value", "give iterations"),
        ({"liked_from": 9}, "rating", "No rating reaches"),
    ],
)
def test_a_setting_that_cannot_be_kept_is_an_error(settings, kind, message):
    with pytest.raises(daskrec.DaskrecError, match=message):
        daskrec.Auto(**settings).fit(log_of(ROWS, kind))


def test_on_ratings_it_picks_for_rmse_or_with_liked_from_ranks():
    train, test = daskrec.split(log_of(shop(9000, 200, 100), "rating"), "random")
    model = daskrec.Auto().fit(train)
    ours, theirs = (daskrec.evaluate(m, test) for m in (model, daskrec.ExplicitALS().fit(train)))
    assert ours.rmse < theirs.rmse + 0.002
    assert set(model.validation["measure"]) == {"rmse"}
    assert model.explain(1001, "sku001")["contribution"].sum() == pytest.approx(
        model.predict([1001], ["sku001"])[0], 1e-5
    )
    ranking = daskrec.Auto(liked_from=4, **FIXED).fit(train)
    assert daskrec.evaluate(ranking, test, liked_from=4).ndcg > daskrec.evaluate(model, test, liked_from=4).ndcg
    assert len(ranking.recommend_for({"sku001": 5, "sku030": 1})) == len(ranking.recommend_for({"sku030": 1})) == 10


def test_on_ratings_it_starts_from_the_defaults_of_als():
    log = log_of(ROWS[:250], "rating")  # too few to validate on
    np.testing.assert_allclose(grid(daskrec.Auto().fit(log)), grid(daskrec.ExplicitALS().fit(log)), atol=1e-4)


def test_features_reach_products_and_customers_that_the_log_lacks(tmp_path):
    tables = [daskrec.read_features(SHOP / f"{name}s.csv", f"{name}_id") for name in ("customer", "product")]
    (train, test), model = sample_shop(), daskrec.Auto(**FIXED, epochs=4)
    model.fit(train, *tables).save(tmp_path / "model")
    model, matrix = daskrec.load(tmp_path / "model"), model.fitted.matrix
    unsold, newcomers = matrix.items[matrix.item_counts == 0], matrix.users[matrix.user_counts == 0]
    assert len(model.similar_items(unsold[:1], 3)) == 3
    assert len(model.recommend(matrix.users[:1], 3, allow=unsold)) == 3
    lists = model.recommend(newcomers, 3)
    assert set(lists["source"]) == {"model"}
    assert lists.groupby("user")["item"].agg(tuple).nunique() > 1
    assert "launches" in set(model.explain(newcomers[0], unsold[0])["part"])
    assert len(model.update(test).recommend_for([matrix.items[0]])) == 10


def test_features_of_items_that_came_late_leave_the_periods_that_have_them():
    rows = ROWS.assign(item=ROWS["item"].where(ROWS.index < 3100, "late " + ROWS["item"]))
    late = pd.DataFrame({"aisle": "new"}, rows["item"][3100:].unique())
    assert "2 periods" in daskrec.Auto(**FIXED, epochs=1).fit(log_of(rows), item_features=late).summary()


@pytest.mark.parametrize("kind", ["value", "rating"])
def test_features_of_other_ids_are_refused_before_validation(kind):
    with (
        listening(lambda stage: pytest.fail("validated") if stage.name == "validate" else 0),
        pytest.raises(daskrec.DaskrecError, match="No id of item_features"),
    ):
        daskrec.Auto().fit(log_of(ROWS, kind), item_features=pd.DataFrame({"aisle": ["a"]}, ["other"]))


def test_a_checkpoint_knows_its_features_as_a_dask_frame_too(tmp_path):
    aisles, log = pd.DataFrame({"aisle": ["a", "a", "b"]}, ["sku000", "sku001", "sku050"]), log_of(ROWS[:250], "rating")
    for frame in dd.from_pandas(aisles), aisles:
        daskrec.Auto(factors=2).fit(log, item_features=frame, checkpoint=tmp_path / "progress")
    with pytest.raises(daskrec.DaskrecError):
        daskrec.Auto(factors=2).fit(log, item_features=dd.from_pandas(aisles[:2]), checkpoint=tmp_path / "progress")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", ["value", "rating"])
def test_it_does_not_validate_on_a_past_without_purchases(kind):
    """All but the last row are disliked, or returned at once."""
    rows = pd.concat([ROWS.assign(value=1, rating=1), ROWS.assign(value=-1, rating=1)])
    rows = pd.concat([rows, ROWS[-1:].assign(value=1, rating=5)])
    model = daskrec.Auto(factors=2, liked_from=5 if kind == "rating" else None).fit(log_of(rows, kind))
    assert model.recommend([1000], 1, exclude_seen=False)["item"].tolist() == ROWS["item"][-1:].tolist()


def test_a_later_rating_changes_neither_a_periods_past_nor_its_truth():
    days = [pd.Timestamp("2025-01-01") + pd.Timedelta(days=day) for day in (0, 10, 20)]
    rows = [(1, "a", 5, days[0]), (1, "a", 1, days[2]), (1, "b", 5, days[1]), (1, "b", 1, days[2])]
    rows += [(1, "c", 1, days[0]), (1, "c", 5, days[2])]
    matrix = daskrec.pivot(log_of(table(rows, ("user", "item", "rating", "time")), "rating"))
    period = Fold(*(From(day.value // 1000) for day in days[1:]))
    reader, block = PurchaseReader(3, Aggregation(False), liked_from=4), matrix.by_user.whole()
    assert reader(block, 0, period).pairs.indices.tolist() == [0]
    assert reader.truth(block, np.arange(1), period).indices.tolist() == [1]
    assert reader(block).pairs.indices.tolist() == [2]


DAY = pd.Timestamp("2025-01-01")
ODD = {
    "one user": ROWS.assign(user=1),
    "one item": ROWS.assign(item="a"),
    "one moment": ROWS.assign(time=DAY),
    "one hour": ROWS.assign(time=DAY + (ROWS["time"] - DAY) / 5000),
    "stray dates": ROWS.assign(
        time=ROWS["time"].mask(ROWS.index == 5, DAY.replace(2199)).mask(ROWS.index == 9, DAY.replace(1970))
    ),
    "one row each": ROWS.assign(user=range(len(ROWS))),
    "nothing shared": ROWS.assign(item=range(len(ROWS))),
    "everything bought": shop(4000, 40, 4),
    "huge amounts": ROWS.assign(value=ROWS["value"] * 1e12),
    "three rows": table([(1, "a", 1, DAY), (1, "b", 2, DAY), (2, "a", 1, DAY)]).assign(rating=[3, 4, 3]),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize(("kind", "time"), [("value", True), ("value", False), ("rating", True)])
def test_odd_logs_train_and_answer(name, kind, time):
    model = daskrec.Auto(factors=4, iterations=2, regularization=1.0).fit(log_of(ODD[name], kind, time))
    users = model.fitted.matrix.users[model.fitted.matrix.user_counts > 0][:20]
    top = model.recommend(users, 1, exclude_seen=False)
    assert top["user"].tolist() == users.tolist()
    assert np.isfinite(top["score"]).all()
    assert "Settings" in model.summary()
    if name == "stray dates" and (kind, time) == ("value", True):
        assert "periods of" in model.summary()
        assert "from 2025-0" in model.summary()


@pytest.mark.parametrize("kind", ["value", "rating"])
def test_a_checkpoint_spares_the_validation_and_gives_the_same_model(kind, tmp_path, monkeypatch):
    log, settings = log_of(ROWS, kind), {"factors": 4, "regularization": 1.0}
    first = daskrec.Auto(**settings).fit(log, checkpoint=tmp_path / "progress")
    monkeypatch.delattr(ratings, "validate")
    monkeypatch.delattr(validation.Validator, "run")
    again = daskrec.Auto(**settings).fit(log, checkpoint=tmp_path / "progress")
    np.testing.assert_allclose(grid(again), grid(first), rtol=1e-4, atol=1e-6)
    assert again.summary() == first.summary()
    with pytest.raises(daskrec.DaskrecError, match="factors=4, not 5"):
        daskrec.Auto(factors=5, regularization=1.0).fit(log, checkpoint=tmp_path / "progress")


def test_an_update_keeps_the_blend_until_the_log_outgrows_it():
    model = daskrec.Auto(**FIXED).fit(log_of(ROWS[:2000]))
    before = model.validation
    model.update(log_of(pd.concat([ROWS[2000:2100], ROWS[2099:2100].assign(user=7, item="new")])))
    pd.testing.assert_frame_equal(model.validation, before)
    assert "before the latest update" in model.summary()
    assert model.recommend([7], 1, exclude_seen=False)["source"].tolist() == ["model"]
    assert "before the latest update" not in model.update(log_of(ROWS[2100:])).summary()
    assert not model.validation.equals(before)


def test_a_large_log_picks_on_a_sample_and_little_memory_changes_no_list(monkeypatch):
    monkeypatch.setattr(effort, "LARGE", 1000)
    monkeypatch.setattr(validation, "PICKING_PAIRS", 3000)
    monkeypatch.setattr(training, "train_factors", factors := Mock(wraps=training.train_factors))
    monkeypatch.setattr(training, "train_tables", tables := Mock(wraps=training.train_tables))
    monkeypatch.setattr("daskrec.auto.learning.LEAST_SHARE", 0)
    model = daskrec.Auto(factors=8).fit(daskrec.pivot(log_of(shop(8000, 400, 200)), blocks=3))
    assert "2 periods" in model.summary()
    assert [call.args[0].shape[0] < 400 for call in factors.call_args_list] == [True] * 3 + [False] * 3
    assert sum("slim" in call.args[3] for call in tables.call_args_list) == 2  # for both periods, and at the end
    expected = model.recommend(model.fitted.matrix.users, exclude_seen=False)
    model.fitted.cache.clear()
    monkeypatch.setattr(Budget, "task_bytes", 20_000)
    monkeypatch.setattr("daskrec.ranking.sparse.NAMED_ENTRIES", 20_000)
    monkeypatch.setattr("daskrec.auto.scorer.CHUNK_PAIRS", 2000)
    pd.testing.assert_frame_equal(model.recommend(model.fitted.matrix.users, exclude_seen=False), expected)
    assert len(model.fitted.scorer(True).index.table.blocks) > 1


def test_a_log_with_few_pairs_and_a_huge_catalogue_has_two_periods_and_tries_alpha(monkeypatch):
    pairs = scipy.sparse.random_array((1000, 400_000), density=10 / 400_000, rng=0)
    assert effort.effort_for(daskrec.Interactions.from_sparse(pairs)) is effort.FOR_WIDE
    monkeypatch.setattr(effort, "WIDE", 5000)
    heard = set()
    with listening(lambda stage: heard.add(stage.name)):
        assert "2 periods" in daskrec.Auto(factors=8).fit(log_of(ROWS)).summary()
    assert {name for name in heard if name.startswith("try")} == {"try a half-life", "try alpha"}


def test_the_first_fold_takes_over_what_picking_has_trained(monkeypatch):
    monkeypatch.setattr(training, "train_factors", factors := Mock(wraps=training.train_factors))
    monkeypatch.setattr(training, "train_tables", tables := Mock(wraps=training.train_tables))
    settings = {name: value for name, value in FIXED.items() if name != "regularization"}
    daskrec.Auto(**settings).fit(log_of(ROWS))
    sizes = [call.args[0].nnz for call in tables.call_args_list]
    assert len(sizes) == len(set(sizes)) == 5  # four periods, and all rows
    tried = [call.args[1] for call in factors.call_args_list if call.args[0].nnz == sizes[0]]
    assert len(tried) > 1
    assert all(one != other for one, other in combinations(tried, 2))
    assert all(block.events is None for block in factors.call_args.args[0].by_user)


def test_a_sample_without_its_unsold_items_has_the_same_rows():
    rows = ROWS.assign(kind=np.where(np.arange(len(ROWS)) % 3, "purchase", "view"))
    sample = sample_matrix(daskrec.pivot(log_of(rows, event="kind", purchase="purchase")), 0, 100)
    small = without_unsold(sample)
    own = rows[rows["user"].isin(sample.users)]
    assert small.items.tolist() == sorted(set(own["item"]))
    assert len(small.items) < len(sample.items)

    def parts(matrix):
        block = matrix.by_user.whole()
        pairs = block.pairs, block.bought, block.events.entries, block.interest["view"].entries
        return [(some.indptr, matrix.items[some.indices].to_numpy(), some.values) for some in pairs]

    np.testing.assert_equal(parts(small), parts(sample))


def test_no_table_with_a_row_for_each_user_is_gathered(monkeypatch):
    matrix = daskrec.pivot(log_of(ROWS), blocks=3)
    monkeypatch.setattr(BlockedMatrix, "user_counts", property(lambda _: pytest.fail("gathered")))
    assert "4 periods" in daskrec.Auto(**FIXED).fit(matrix).summary()


def test_a_component_that_earns_no_weight_is_not_trained_again():
    model = trained()
    skipped = model.fitted.parameters.report.skipped
    assert skipped
    assert not set(skipped) & {*model.fitted.parameters.tables, *model.fitted.parameters.weights.gates}
    assert f"no weight: {skipped[0]}" in " ".join(model.summary().split())


@pytest.mark.parametrize(("winner", "kind"), [("popular", "new"), ("buy-again", "any"), ("implicit-als", "new")])
def test_a_rival_that_clearly_wins_gives_the_lists(winner, kind, monkeypatch, tmp_path):
    add = rivals.Scoreboard.add

    def flattering(board, model, measure, *rest):
        add(board, model, measure, *rest)
        if (model, measure) == (winner, kind):
            board.ndcg[model, measure][-1][:] = 1

    monkeypatch.setattr(rivals.Scoreboard, "add", flattering)
    matrix = daskrec.pivot(log_of(ROWS))
    daskrec.Auto(**FIXED).fit(matrix).save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model")
    assert "clearly beat the blend" in model.summary()
    half_life = 2 * model.fitted.parameters.clock.period
    theirs = {
        "popular": lambda: daskrec.Popular().fit(matrix),
        "buy-again": lambda: daskrec.BuyAgain(half_life=half_life).fit(matrix),
        "implicit-als": lambda: daskrec.ImplicitALS(factors=8)._set_state(
            matrix, model.fitted.parameters.factors.parameters
        ),
    }[winner]()
    users = matrix.users[matrix.user_counts > 3]
    found, expected = (one.recommend(users, 3, exclude_seen=kind == "new") for one in (model, theirs))
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-5)
    user, item, score = model.recommend(users[:1], 1)[["user", "item", "score"]].iloc[0]
    assert model.explain(user, item)["contribution"].sum() == pytest.approx(score, rel=1e-4)


def test_a_rival_that_is_ahead_by_chance_does_not_win():
    scores = {("auto", "new"): [np.arange(50) % 2 * 1.0], ("popular", "new"): [np.full(50, 0.51)]}
    assert not rivals.Scoreboard(scores).winners(trained().fitted.parameters.weights)


def test_a_long_quiet_tail_does_not_leave_a_log_without_periods():
    """Nearly all rows come in the first weeks, as in MovieLens."""
    start = ROWS["time"].min()
    stretch = np.where(ROWS.index < 3650, 0.2, 0.2 + (ROWS.index - 3650) / 100)
    rows = ROWS.assign(time=start + (ROWS["time"] - start) * stretch)
    assert "periods of" in daskrec.Auto(**FIXED).fit(log_of(rows)).summary()


@pytest.mark.parametrize("kind", ["value", "rating"])
def test_the_embeddings_are_the_factors(kind):
    model = daskrec.Auto(factors=4, regularization=1.0).fit(log_of(ROWS, kind))
    vectors = model.embeddings("items", normalize=False).compute()
    assert vectors["item"].tolist() == model.fitted.matrix.items.tolist()
    expected = model.fitted.parameters.factors.parameters.item_vectors.whole()[:, :4]
    np.testing.assert_array_equal(vectors.drop(columns="item"), expected)
    assert len(model.embeddings("users").compute()) == model.fitted.matrix.shape[0]

from functools import cache
from itertools import combinations

import dask
import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec import FactorizationMachine, Hybrid
from daskrec.engine import stratified
from daskrec.engine.progress import listening
from daskrec.io.synthetic import purchases
from daskrec.kernels.sgd import BIAS
from tests.clusters import processes
from tests.engine.test_memory import cramped
from tests.samples import log_of, shop

ROWS = shop(rows=6000, users=400, items=120)
ITEMS = pd.DataFrame(
    {"aisle": [f"a{i // 30}" for i in range(120)], "price": np.arange(120) % 30}, [f"sku{i:03}" for i in range(120)]
)
USERS = pd.DataFrame({"club": [f"c{u % 4}" for u in range(400)]}, np.arange(400) + 1000)
NEW_ITEMS, NEW_USERS = ITEMS.index[2::5], USERS.index[::7]
WARM = ROWS[~ROWS["item"].isin(NEW_ITEMS) & ~ROWS["user"].isin(NEW_USERS)]
BOTH = pytest.mark.parametrize("kind", [Hybrid, FactorizationMachine])


def fit(kind=Hybrid, rows=WARM, users=USERS, items=ITEMS, checkpoint=None, **settings):
    log = log_of(rows, "rating" if settings.get("loss") == "squared" else "value")
    return kind(**{"factors": 6, "epochs": 8} | settings).fit(log, users, items, checkpoint=checkpoint)


fitted = cache(fit)


def scores(model, users=USERS.index, items=ITEMS.index):
    return model.predict(np.repeat(users, len(items)), np.tile(items, len(users))).reshape(len(users), -1)


def in_own_aisle(top):
    return np.mean(top["user"] % 4 == top["item"].str[3:].astype(int) // 30)


@BOTH
@pytest.mark.parametrize("loss", ["warp", "bpr", "logistic", "squared"])
def test_newcomers_are_served_from_their_features(kind, loss):
    model = fitted(kind, loss=loss)
    for top in model.recommend(NEW_USERS, 3), model.recommend(USERS.index, 2, allow=NEW_ITEMS):
        assert set(top["source"]) == {"model"}
        assert in_own_aisle(top) > 0.9
    similar = model.similar_items(NEW_ITEMS, 3)
    assert np.mean(ITEMS["aisle"][similar["item"]].to_numpy() == ITEMS["aisle"][similar["similar"]].to_numpy()) > 0.8
    assert model.history["loss"].iloc[-1] < model.history["loss"].iloc[0]


def test_with_identities_alone_it_is_biased_matrix_factorisation():
    model = fit(rows=ROWS, users=None, items=None, loss="squared", factors=3, epochs=600, regularization=0.2)
    matrix = model.fitted.matrix
    p, q, ratings = model.user_factors.to_numpy(), model.item_factors.to_numpy(), matrix.to_scipy().toarray()
    dense = matrix.facts.mean + model.user_biases.to_numpy()[:, None] + model.item_biases.to_numpy() + p @ q.T
    np.testing.assert_allclose(scores(model, matrix.users, matrix.items), dense.clip(1, 5), atol=1e-5)
    # It is a stationary point of Σ_observed (r − μ − b_u − b_i − p·q)² + λ σ (‖p‖² + ‖q‖²).
    errors, penalty = (ratings - dense) * (ratings > 0), 0.2 * matrix.facts.deviation
    for error, own, other, counts in (errors, p, q, matrix.user_counts), (errors.T, q, p, matrix.item_counts):
        assert np.abs(error.sum(axis=1) / counts).mean() < 0.01
        assert np.abs(error @ other / counts[:, None] - penalty * own).mean() < 0.03 * np.abs(own).mean()


def test_without_features_a_factorization_machine_is_the_same_model():
    hybrid, machine = (fit(kind, users=None, items=None, epochs=1) for kind in (Hybrid, FactorizationMachine))
    np.testing.assert_allclose(scores(machine), scores(hybrid), atol=1e-4)


def test_only_a_factorization_machine_learns_an_attribute_times_an_attribute():
    items = pd.DataFrame({"a": ["x", "y"] * 20, "b": ["x", "x", "y", "y"] * 10})
    rows = pd.DataFrame([(u, i, 5 if i % 4 in (0, 3) else 1) for u in range(20) for i in range(36)])
    log = daskrec.read_log(rows, user=0, item=1, rating=2)
    hybrid, machine = (
        kind(factors=6, loss="squared", item_identity=False).fit(log, None, items).predict(0, range(36, 40))
        for kind in (Hybrid, FactorizationMachine)
    )
    np.testing.assert_allclose(machine, [5, 1, 1, 5], atol=0.3)
    np.testing.assert_allclose(hybrid, 3, atol=0.5)


def test_without_identities_equal_features_give_equal_scores():
    model = fit(items=ITEMS[["aisle"]], user_identity=False, item_identity=False)
    assert len(np.unique(scores(model))) == 16


@BOTH
def test_adding_later_is_the_same_as_having_been_in_the_tables(kind, tmp_path):
    fit(kind, users=USERS.drop(NEW_USERS), items=ITEMS.drop(NEW_ITEMS), blocks=1).save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model").add_items(ITEMS.loc[NEW_ITEMS]).add_users(USERS)
    assert model.fitted.matrix.shape == (400, 120)
    before = daskrec.load(tmp_path / "model")
    known = before.fitted.matrix.users, before.fitted.matrix.items
    np.testing.assert_allclose(scores(model, *known), scores(before, *known), atol=1e-4)
    np.testing.assert_allclose(scores(model), scores(fitted(kind, blocks=1)), atol=1e-3)
    pd.testing.assert_frame_equal(model.recommend(known[0], allow=known[1]), before.recommend(known[0]), atol=1e-4)


def test_unseen_values_are_counted_and_an_item_with_nothing_else_is_not_listed():
    model = fit().add_items(pd.DataFrame({"aisle": ["a9", "a9"], "price": [3, None], "more": 1}, ["half", "none"]))
    assert model.unseen_values == {"user": {}, "item": {"aisle": 2}}
    assert "aisle: 2" in model.summary() and "aisle (4 categories), price (number)" in model.summary()
    assert set(model.recommend([1001], allow=["half", "none"])["item"]) == {"half"}


def test_a_known_item_gets_its_new_values():
    model = fit().add_items(ITEMS[:1].assign(aisle="a3"))
    assert "aisle=a3" in set(model.explain(1003, "sku000")["part"])
    assert model.predict(1003, "sku000") > fitted().predict(1003, "sku000")


@BOTH
@pytest.mark.parametrize("loss", ["warp", "squared"])
def test_an_explanation_adds_up_to_the_score(kind, loss):
    model = fitted(kind, loss=loss)
    for item in "sku030", "sku032":
        terms = model.explain(1001, item).set_index("part")["contribution"]
        assert terms.sum() == pytest.approx(model.predict(1001, item)[0], abs=1e-4)
        assert terms["aisle=a1"] > 0.1
        assert ("item" in terms) == (item not in NEW_ITEMS)
        assert ("feature pairs" in terms) == (kind is FactorizationMachine)


@BOTH
@pytest.mark.parametrize("loss", ["warp", "squared"])
def test_each_term_of_an_explanation_matches_a_dense_computation(kind, loss):
    model = fitted(kind, loss=loss)
    matrix, rank = model.fitted.matrix, model.factors
    stored = model.fitted.parameters.sides[1]
    unit = matrix.facts.deviation if loss == "squared" else 1.0
    factors = stored.shared[:, :rank].astype(np.float64) * unit**0.5
    biases = stored.shared[:, rank + BIAS].astype(np.float64) * unit
    for user, item in (1001, "sku030"), (1001, "sku032"), (1002, "sku005"), (NEW_USERS[1], "sku100"):
        p, q = model.user_factors.loc[user].to_numpy(float), model.item_factors.loc[item].to_numpy(float)
        row = stored.features.weights.rows(matrix.item_ids.codes([item]))
        weighted = dict(zip(row.indices, row.values, strict=True))
        expected = {stored.features.encoding.label(f): w * (p @ factors[f] + biases[f]) for f, w in weighted.items()}
        parts = [w * factors[f] for f, w in weighted.items()]
        own = q - sum(parts)
        pairs = sum(a @ b for a, b in combinations([own, *parts], 2)) if kind is FactorizationMachine else 0.0
        own_bias = model.item_biases[item] - pairs - sum(w * biases[f] for f, w in weighted.items())
        expected |= {"item": p @ own + own_bias, "feature pairs": pairs}
        expected["baseline"] = model.user_biases[user] + (matrix.facts.mean if loss == "squared" else 0)
        raw = sum(expected.values())
        expected["cut to scale"] = np.clip(raw, 1, 5) - raw if loss == "squared" else 0.0
        found = model.explain(user, item).set_index("part")["contribution"].to_dict()
        assert dict.fromkeys(expected, 0.0) | found == pytest.approx(expected, abs=1e-4)
        assert sum(found.values()) == pytest.approx(model.predict(user, item)[0], abs=1e-4)


@BOTH
def test_someone_new_gets_a_list_from_a_history_or_from_features(kind):
    model = fitted(kind, loss="warp")
    for aisle in range(4):
        top = model.recommend_for(ITEMS.index[30 * aisle :][3:15], n=3)
        assert in_own_aisle(top.assign(user=aisle)) == 1
    expected = model.recommend(NEW_USERS[1:2]).drop(columns="user")
    pd.testing.assert_frame_equal(model.recommend_for(features=USERS.loc[NEW_USERS[1]]), expected, atol=1e-5)
    assert "sku090" not in set(model.recommend_for(["sku090"], features={"club": "c3"})["item"])
    assert set(model.recommend_for(features={"club": "unheard of"})["source"]) == {"popular"}


@BOTH
def test_an_update_learns_the_new_rows_from_a_warm_start(kind):
    model = fit(kind, users=None)
    before, first = scores(model, model.fitted.matrix.users[:50]), model.history["loss"].iloc[0]
    users = model.fitted.matrix.users[:50]
    model.update(log_of(ROWS[ROWS["user"].isin(NEW_USERS)]))
    assert in_own_aisle(model.recommend(NEW_USERS, 3)) > 0.8
    assert np.corrcoef(before.ravel(), scores(model, users).ravel())[0, 1] > 0.9
    assert len(model.history) < 8 and model.history["loss"].iloc[0] < first
    assert "aisle=a0" in set(model.explain(1000, "sku000")["part"])


@pytest.mark.parametrize("scale", ["log", "linear"])
def test_one_huge_order_does_not_bend_the_model(scale):
    huge = WARM.assign(value=np.where(np.arange(len(WARM)) == 5, 80_995, WARM["value"]))
    assert np.corrcoef(scores(fit(rows=huge, scale=scale)).ravel(), scores(fit(scale=scale)).ravel())[0, 1] > 0.93


def test_larger_amounts_weigh_more():
    rows = pd.DataFrame([(u, i, 20 if i == 0 else 1) for u in range(60) for i in (0, 1, 2 + u % 30)])
    log = daskrec.read_log(rows, user=0, item=1, value=2)
    much, little = Hybrid(factors=6, loss="bpr", scale="linear").fit(log).predict(0, [0, 1])
    assert much > little + 0.5


def test_each_side_has_its_own_penalty():
    pairs = (0.5, 0.005), (0.005, 0.5)
    users, items = (fit(users=None, items=None, user_regularization=u, item_regularization=i) for u, i in pairs)
    assert users.user_factors.abs().mean(axis=None) < items.user_factors.abs().mean(axis=None)
    assert items.item_factors.abs().mean(axis=None) < users.item_factors.abs().mean(axis=None)


def test_logistic_loss_takes_low_ratings_as_negatives():
    model = Hybrid(factors=6, loss="logistic").fit(log_of(ROWS, "rating"), USERS, ITEMS)
    found = model.predict(ROWS["user"], ROWS["item"])
    assert np.mean(1 / (1 + np.exp(-found))) == pytest.approx(np.mean(ROWS["rating"] > 3), abs=0.03)


def test_ratings_on_another_scale_give_the_same_model():
    large = fit(rows=WARM.assign(rating=WARM["rating"] * 1000 - 7000), loss="squared")
    np.testing.assert_allclose((scores(large) + 7000) / 1000, scores(fitted(Hybrid, loss="squared")), atol=1e-2)


@pytest.mark.parametrize("blocks", [2, 12])
def test_more_blocks_learn_as_well(blocks):
    test = log_of(shop(rows=6000, users=400, items=120, seed=1))
    one, many = (daskrec.evaluate(fitted(Hybrid, blocks=count), test).auc for count in (1, blocks))
    assert many > one - 0.01


def test_threads_memory_and_the_order_of_a_table_change_nothing():
    expected = scores(fitted(Hybrid, blocks=3))
    with dask.config.set(num_workers=5):
        assert (scores(fit(blocks=3, items=ITEMS[::-1])) == expected).all()
    with cramped(table_bytes=10**6):
        assert (scores(fit(blocks=3)) == expected).all()
    assert (scores(fit(blocks=3, seed=1)) != expected).any()


def at_epoch(epoch, action):
    return listening(lambda stage: stage.name.startswith("train") and stage.done == epoch and action())


def test_a_killed_worker_changes_nothing_and_costs_a_few_epochs(tmp_path):
    expected = scores(fitted(Hybrid, blocks=3))
    with processes(tmp_path) as running:
        running.start_scheduler()
        workers = running.start_worker(), running.start_worker()
        with daskrec.cluster(running.address) as client:
            client.wait_for_workers(2, timeout=90)
            steps = []

            def kill():
                steps.append(len([key for key in client.run_on_scheduler(task_names) if "descend" in key]))
                workers[0].kill()

            def task_names(dask_scheduler):
                return list(map(str, dask_scheduler.tasks))

            with at_epoch(stratified.SNAPSHOT_EVERY + 1, kill):
                model = fit(blocks=3)
    assert (scores(model) == expected).all()
    assert steps[0] <= 2 * 3 * 3


def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    with at_epoch(4, interrupt), pytest.raises(KeyboardInterrupt):
        fit(blocks=3, checkpoint=tmp_path)
    assert (tmp_path / "daskrec.json").exists()
    assert (scores(fit(blocks=3, checkpoint=tmp_path)) == scores(fitted(Hybrid, blocks=3))).all()
    with pytest.raises(daskrec.DaskrecError, match="made with other data"):
        fit(blocks=3, checkpoint=tmp_path, items=ITEMS.assign(price=ITEMS["price"].to_numpy()[::-1]))


def test_a_memory_limit_that_cannot_work_is_refused_with_one_that_would():
    matrix = daskrec.pivot(
        log_of(pd.DataFrame({"user": np.arange(40_000), "item": np.arange(40_000) % 50, "value": 1}))
    )
    with dask.config.set({"daskrec.memory-limit": "1GB"}), pytest.raises(daskrec.DaskrecError) as refusal:
        Hybrid(factors=1000, blocks=1).fit(matrix)
    assert "blocks=1" in str(refusal.value) and "at least" in str(refusal.value)


@BOTH
@pytest.mark.parametrize("rate", [100.0, 1e25])
@pytest.mark.parametrize("loss", ["warp", "squared"])
def test_divergence_is_an_error_and_is_never_saved(kind, loss, rate, tmp_path):
    with pytest.raises(daskrec.DaskrecError, match=r"diverged .* smaller learning_rate"):
        fit(kind, loss=loss, learning_rate=rate, checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: Hybrid(loss="squared").fit(log_of(ROWS)), "predicts ratings"),
        (lambda: Hybrid(liked_from=6).fit(log_of(ROWS, "rating")), "No rating reaches"),
        (lambda: fit(items=None, item_identity=False), "Give item_features"),
        (lambda: fit(items=ITEMS.reset_index(drop=True)), "indexed by row numbers"),
        (lambda: fit(items=ITEMS[:0]), "No id of item_features is in the log"),
        (lambda: fit(items=ITEMS[[]].assign(note=None)), r"nothing to learn from: its columns \(note\)"),
        (lambda: fit(items=None, epochs=1).add_items(ITEMS), "without item features"),
        (lambda: fitted().add_items(ITEMS[["aisle"]]), "lack the column 'price'"),
        (lambda: fitted().recommend_for(features={"clubb": "c1"}), "no feature 'clubb'"),
    ],
)
def test_what_cannot_work_says_why(job, message):
    with pytest.raises(daskrec.DaskrecError, match=message):
        job()


def test_the_ids_may_be_a_column_named_as_in_the_log():
    assert (scores(fit(items=ITEMS.rename_axis("item").reset_index())) == scores(fitted())).all()


def test_movielens_reaches_the_figures_in_lightfms_documentation(shared_data):
    train, test = (
        daskrec.read_log(shared_data / "ml-100k" / f"ua.{part}", user=0, item=1) for part in ("base", "test")
    )
    found = daskrec.evaluate(Hybrid(factors=10, epochs=10).fit(train), test, exclude_seen=False)
    assert found.auc >= 0.90 and found.precision >= 0.105


def test_features_that_many_items_share_are_not_overshot_when_blocks_merge(tmp_path):
    purchases(400_000, 4000, 1000).write(tmp_path / "log")
    matrix = daskrec.pivot(daskrec.read_log(tmp_path / "log", "customer_id", "product_id"))
    train, test = daskrec.hold_out(matrix, "random")
    items = pd.DataFrame({"floor": np.arange(1000) % 5, "brand": np.arange(1000) % 37}, matrix.items).astype(str)
    models = (Hybrid(factors=12, epochs=3, max_sampled=10, blocks=n).fit(train, item_features=items) for n in (1, 4))
    alone, merged = (daskrec.evaluate(model, test, metrics="recall").recall for model in models)
    assert merged > 0.96 * alone


@BOTH
def test_a_known_user_with_a_basket_keeps_their_features(kind):
    model = fitted(kind, loss="warp")
    user = NEW_USERS[0]
    features = USERS.loc[user].to_dict()
    found = model.recommend_for(["sku001"], user=user)
    pd.testing.assert_frame_equal(found, model.recommend_for(["sku001"], features=features))
    assert not np.allclose(found["score"], model.recommend_for(["sku001"])["score"])

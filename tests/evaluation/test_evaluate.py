"""`evaluate` against naive twins that use only `recommend`, `predict` and the written definitions."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.errors import SettingError
from daskrec.ids.types import labels
from daskrec.kernels.csr import Csr
from daskrec.kernels.metrics import LIST_METRICS, Moments, auc, list_metrics
from daskrec.matrix.pivoting import with_ids
from daskrec.registry import MODELS
from tests.samples import log_of, shop, table

FRAME = shop(2500, users=150, items=80)
TRAIN = FRAME[:2000][lambda frame: (frame["user"] % 30 != 0) & (frame["item"] != "sku001")]
TEST = FRAME[2000:]


def naive_list(items, relevant, n):
    ranks = [rank for rank, item in enumerate(items[:n], 1) if item in relevant]
    ideal = range(1, min(n, len(relevant)) + 1)
    return {
        "precision": len(ranks) / n,
        "recall": len(ranks) / len(relevant),
        "hit_rate": float(bool(ranks)),
        "ndcg": sum(1 / math.log2(rank + 1) for rank in ranks) / sum(1 / math.log2(rank + 1) for rank in ideal),
        "map": sum(len(set(items[:rank]) & relevant) / rank for rank in ranks) / len(ideal),
        "mrr": 1 / ranks[0] if ranks else 0,
    }


def naive_auc(good, bad):
    return np.mean([(a > b) + (a == b) / 2 for a in good for b in bad]) if len(bad) else np.nan


def naive(model, n=10, exclude_seen=True, allow=None, candidates=None, fallback=False, kind="value", areas=True):
    """Each user's metrics, and the coverage."""
    users, items = set(TRAIN["user"]), sorted(set(TRAIN["item"]) & set(allow or FRAME["item"]))
    past = TRAIN.groupby(["user", "item"])["value"].sum()
    barred = set(past.index if exclude_seen else past.index[past <= 0] if kind == "value" else [])
    by_pair = TEST.groupby(["user", "item"])[kind]
    truth = (by_pair.sum() > 0) if kind == "value" else (by_pair.last() > 3)
    lists = model.recommend(TEST["user"].unique(), n, exclude_seen, allow).groupby("user")["item"].agg(list)
    buyers = (past > 0).groupby("item").sum()
    found, listed = {}, set()
    for user, mine in truth[truth].reset_index().groupby("user")["item"]:
        relevant = {i for i in mine if (user, i) not in barred and (i in items or fallback)}
        if not relevant or not (user in users or fallback) or (candidates and user not in candidates):
            continue
        others = [i for i in items if i not in relevant and (user, i) not in barred]
        others = [i for i in others if not candidates or i in candidates[user]]
        scores = dict(zip(items, model.predict(user, items) if user in users else buyers[items], strict=True))
        ranking = (
            sorted([*relevant & set(items), *others], key=lambda i: (-scores[i], i)) if candidates else lists[user]
        )
        found[user] = naive_list(ranking, relevant, n)
        if areas:
            found[user]["auc"] = naive_auc([scores.get(i, -np.inf) for i in relevant], [scores[i] for i in others])
        listed |= set(ranking[:n])
    return pd.DataFrame(found).T, len(listed) / len(items)


def agree(result, each, coverage):
    assert result.counts["users"] == len(each)
    assert result["coverage"] == pytest.approx(coverage)
    for name, values in each.items():
        assert result[name] == pytest.approx(values.mean(), abs=1e-9), name
        low, high = values.mean() + np.array([-1.96, 1.96]) * values.sem()
        assert result.intervals[name] == pytest.approx((max(low, 0), min(high, 1)), abs=1e-7), name


@pytest.fixture(scope="module")
def model():
    return daskrec.ImplicitALS(factors=6, iterations=4, regularization=3).fit(daskrec.pivot(log_of(TRAIN), blocks=3))


@given(st.permutations(range(12)), st.sets(st.integers(0, 14), min_size=1), st.integers(1, 12), st.integers(0, 12))
def test_list_metrics_follow_their_definitions(order, relevant, n, length):
    items = [*order[: min(length, n)], *[-1] * (n - length)]
    truth = Csr(np.array([0, len(relevant)]), np.int32(sorted(relevant)), np.ones(len(relevant), np.float32))
    found = dict(zip(LIST_METRICS, list_metrics(np.array([items]), truth, n)[:, 0], strict=True))
    assert found == pytest.approx(naive_list(items, relevant, n))


@pytest.mark.parametrize("sizes", [(1, 1), (3, 40), (300, 280), (2, 0)])
def test_auc_counts_ties_as_half(sizes):
    good, bad = (np.float32(np.random.default_rng(size).integers(0, 9, size)) for size in sizes)
    blocks = [Csr(np.array([0, len(scores)]), np.zeros(len(scores), np.int32), scores) for scores in (good, bad)]
    assert auc(*blocks)[0] == pytest.approx(naive_auc(good, bad), nan_ok=True)


def test_the_interval_of_a_ratio_covers_the_truth_nineteen_times_in_twenty():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        rows = rng.geometric(0.2, 300)
        moments = Moments.of(rows * rng.normal(1, 0.5, 300), rows)  # a user's rows err together
        covered += abs(moments.mean - 1) < moments.margin
    assert 365 <= covered <= 392


@pytest.mark.parametrize(
    "options", [{}, {"n": 3, "exclude_seen": False}, {"n": 200}, {"allow": [f"sku{i:03}" for i in range(0, 80, 2)]}]
)
def test_every_metric_matches_its_twin(model, options):
    result = daskrec.evaluate(model, log_of(TEST), per_user=True, **options)
    each, coverage = naive(model, **options)
    agree(result, each, coverage)
    np.testing.assert_allclose(result.per_user.loc[each.index, each.columns], each, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_judged_by_the_lists_that_it_gives(name):
    kind = "rating" if name == "explicit-als" else "value"
    fitted = MODELS[name]().fit(daskrec.pivot(log_of(TRAIN, kind), blocks=2))
    result = daskrec.evaluate(fitted, log_of(TEST, kind))
    agree(result, *naive(fitted, exclude_seen=not fitted.lists_seen, kind=kind, areas=False))
    assert 0 < result["auc"] < 1


def test_cold_rows_are_counted_and_left_out_or_served_by_the_fallback(model):
    stranger = ~TEST["user"].isin(TRAIN["user"])
    expected = {"cold_user_rows": stranger.sum(), "cold_item_rows": (~stranger & (TEST["item"] == "sku001")).sum()}
    assert min(expected.values()) > 0
    for cold, words in ("drop", "left out"), ("fallback", "fallback"):
        result = daskrec.evaluate(model, log_of(TEST), cold=cold)
        assert result.counts.items() >= (expected | {"rows": len(TEST)}).items()
        assert words in str(result)
        agree(result, *naive(model, fallback=cold == "fallback"))


def test_a_matrix_with_ids_of_its_own_is_evaluated_like_its_log(model):
    for cold in "drop", "fallback":
        result = daskrec.evaluate(model, daskrec.pivot(log_of(TEST), blocks=3), cold=cold)
        assert dict(result) == pytest.approx(dict(daskrec.evaluate(model, log_of(TEST), cold=cold)))
        assert result.counts["cold_user_rows"] > 0


def test_candidates_in_any_form(model):
    rng, items = np.random.default_rng(0), sorted(set(TRAIN["item"]))
    lists = {user: rng.choice(items, 15).tolist() for user in sorted(set(TRAIN["user"]))[10:]}
    frame = pd.DataFrame([(user, item) for user, some in lists.items() for item in some], columns=["user", "item"])
    for candidates in lists, frame, daskrec.read_log(frame, "user", "item"):
        result = daskrec.evaluate(model, log_of(TEST), 4, candidates=candidates)
        agree(result, *naive(model, 4, candidates=lists))
    assert result.counts["users_without_candidates"] > 0
    misspelt = daskrec.evaluate(model, log_of(TEST), candidates={user: [*some, "SKU"] for user, some in lists.items()})
    assert f"{len(lists)} candidates are items unknown" in str(misspelt)
    result = daskrec.evaluate(model, log_of(TEST), 4, candidates=lists, cold="fallback")
    agree(result, *naive(model, 4, candidates=lists, fallback=True))


@pytest.mark.parametrize("cold", ["drop", "fallback"])
def test_rating_errors_are_those_of_predict(cold):
    model = daskrec.ExplicitALS(factors=4).fit(log_of(TRAIN, "rating"))
    truth = TEST.groupby(["user", "item"], as_index=False)["rating"].last()
    if cold == "drop":
        truth = truth[truth["user"].isin(TRAIN["user"]) & truth["item"].isin(TRAIN["item"])]
    misses = model.predict(truth["user"], truth["item"]) - truth["rating"]
    result = daskrec.evaluate(model, log_of(TEST, "rating"), cold=cold, metrics=["rmse", "mae"])
    assert dict(result) == pytest.approx({"rmse": (misses**2).mean() ** 0.5, "mae": misses.abs().mean()})
    assert result.intervals["rmse"][0] < result.rmse < result.intervals["rmse"][1]


def test_a_return_is_no_truth():
    model = daskrec.ImplicitALS(factors=2).fit(log_of(table([(1, "a", 1), (2, "b", 1), (2, "c", 1), (3, "a", 1)])))
    result = daskrec.evaluate(model, log_of(table([(1, "b", 2), (1, "b", -2), (1, "c", 1), (3, "b", -1)])))
    assert [result.counts[name] for name in ("users", "relevant_pairs", "returned_pairs")] == [1, 1, 2]


def test_drawn_auc_is_near_the_exact_one_and_does_not_depend_on_blocks(model):
    exact, drawn = (daskrec.evaluate(model, log_of(TEST), negatives=negatives) for negatives in ("all", 400))
    assert drawn.auc != exact.auc
    assert drawn.auc == pytest.approx(exact.auc, abs=0.01)
    whole = daskrec.ImplicitALS(**model.get_params()).fit(daskrec.pivot(log_of(TRAIN), blocks=1))
    assert daskrec.evaluate(whole, log_of(TEST), negatives=400).auc == pytest.approx(drawn.auc, abs=1e-4)
    assert "400 seeded draws" in str(drawn)


def test_ids_that_a_model_knows_without_rows_are_not_cold():
    matrix = with_ids(daskrec.pivot(log_of(TRAIN)), *(labels(TEST[side]) for side in ("user", "item")))
    result = daskrec.evaluate(daskrec.ImplicitALS(factors=2).fit(matrix), log_of(TEST), allow=["sku001", "sku002"])
    assert result.counts["cold_rows"] == 0
    assert result.counts["users"] >= TEST.query("item == 'sku001'").groupby("user")["value"].sum().gt(0).sum()


def test_a_file_is_read_with_the_settings_of_the_training_log(tmp_path):
    def with_views(rows):
        others = rows.assign(user=rows["user"] + 1)
        parts = rows.assign(kind="buy"), others.assign(kind="view"), others.assign(kind="buy", status="void")
        return pd.concat(parts).fillna({"status": "paid"})

    model = daskrec.ItemKNN().fit(log_of(with_views(TRAIN), event="kind", purchase="buy", where={"status": "paid"}))
    with_views(TEST).to_csv(tmp_path / "test.csv")
    assert dict(daskrec.evaluate(model, tmp_path / "test.csv")) == dict(daskrec.evaluate(model, log_of(TEST)))


def test_exclude_seen_may_be_any_truth_value(model):
    assert not daskrec.evaluate(model, log_of(TEST), exclude_seen=np.False_).settings["exclude_seen"]


def test_a_result_survives_json_and_pickle(model):
    result = daskrec.evaluate(model, log_of(TEST))
    assert json.loads(json.dumps(result.to_dict()))["ndcg"] == pickle.loads(pickle.dumps(result)).ndcg


def test_worker_processes_give_the_same_figures(model):
    def run():
        train, test = daskrec.split(log_of(TEST), "leave-one-out")
        truth = daskrec.hold_out(daskrec.pivot(train), "random")[1]
        return [
            daskrec.evaluate(model, data, cold=cold).metrics for data, cold in ((test, "fallback"), (truth, "drop"))
        ]

    here = run()
    with daskrec.cluster(workers=2, threads=1, dashboard_port=None):
        assert run() == [pytest.approx(metrics) for metrics in here]


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (TRAIN, {"in_sample": True}, "every test pair is also in the training data"),
        (TEST.assign(user=-1), {}, "does not know"),
        (TEST, {"metrics": "rmse"}, "predicts ratings"),
        (TEST, {"metrics": ["f1"]}, "must be one of"),
        (TEST, {"cold": "warm"}, "cold must be"),
        (TEST, {"n": 0}, "n must be"),
        (TEST, {"liked_from": 4}, "rating="),
        (TEST, {"candidates": [1, 2]}, "candidates must be"),
        (TEST, {"k": 5}, "no option 'k'"),
    ],
)
def test_what_cannot_be_evaluated_is_an_error(model, test, options, message):
    with pytest.raises(SettingError, match=message):
        daskrec.evaluate(model, log_of(test), **options)

import json
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.engine.progress import listening
from daskrec.engine.remote import OnCluster
from daskrec.errors import SettingError, TrainingError
from daskrec.kernels.row_counts import CELLS
from daskrec.registry import MODELS
from tests.clusters import measuring_gather
from tests.engine.test_memory import cramped
from tests.samples import log_of, shop

FRAME = shop()
LOG, RATINGS = log_of(FRAME), log_of(FRAME, "rating")
AISLES = pd.DataFrame({"aisle": [f"aisle {i // 15}" for i in range(70)]}, [f"sku{i:03}" for i in range(70)])
ALS = daskrec.ImplicitALS(factors=4, iterations=3)


@pytest.fixture(scope="module")
def everything():
    stages = []
    with listening(lambda stage: stages.append(stage.name) if stage.finished else None):
        found = daskrec.compare(LOG, names={f"sku{i:03}": f"Product {i}" for i in range(60)})
    return found, stages


def test_every_model_that_suits_the_log_takes_part_and_the_log_is_read_once(everything):
    found, stages = everything
    assert {entry.model.name for entry in found.entries.values()} == set(MODELS) - {"explicit-als", "fm"}
    assert not found.failed and list(found.tasks) == ["new", "repeats"]
    assert "buy-again" in found.table.loc["repeats"].index.difference(found.table.loc["new"].index)
    assert stages.count("read") == 1
    assert (found.table[["fit_seconds", "evaluate_seconds"]] >= 0).all(axis=None)
    assert found.entries["implicit-als"].model_bytes >= (120 + 60) * 64 * 4
    assert found.entries["implicit-als"].peak_bytes > 50e6


@pytest.mark.parametrize("task", ["new", "repeats"])
def test_the_figures_are_those_of_split_fit_and_evaluate(everything, task):
    table, (train, test) = everything[0].table.loc[task], daskrec.split(LOG)
    assert table["ndcg"].is_monotonic_decreasing
    for label, model in ("implicit-als", daskrec.ImplicitALS()), ("popular (days=14)", daskrec.Popular(days=14)):
        expected = daskrec.evaluate(model.fit(train), test, exclude_seen=task == "new")
        assert table.loc[label, list(expected)].to_dict() == pytest.approx(dict(expected), abs=1e-4)
        assert tuple(table.loc[label, ["low", "high"]]) == pytest.approx(expected.intervals["ndcg"], abs=1e-4)
    assert everything[0].best(task).get_params() == everything[0].entries[table.index[0]].model.get_params()


def test_the_gap_to_the_best_is_paired_by_user():
    found, (train, test) = daskrec.compare(LOG, {"als": ALS, "plain": "popular"}, exclude_seen=True), daskrec.split(LOG)
    fits = daskrec.ImplicitALS(**ALS.get_params()).fit(train), daskrec.Popular().fit(train)
    als, plain = (daskrec.evaluate(model, test, per_user=True).per_user["ndcg"] for model in fits)
    best, second = found.tasks["new"].standings
    assert (best.label, best.tied, second.tied) == ("als", True, False)
    assert second.behind == pytest.approx(
        (als - plain).mean() + np.array([-1.96, 1.96]) * (als - plain).sem(), abs=1e-5
    )
    assert f"{als.mean() / plain.mean() - 1:.0%} above the best baseline, plain" in " ".join(str(found).split())
    assert "_state" not in vars(ALS)


def test_equal_models_are_too_close_to_call():
    assert "too close to call between one" in daskrec.compare(LOG, {"one": ALS, "twin": ALS}).tasks["new"].verdict()


def test_a_handful_of_users_gives_no_clear_verdict():
    few = FRAME[2400:].query("user < 1012")
    task = daskrec.compare(log_of(FRAME[:2400]), ["item-knn", "popular"], test=few, exclude_seen=False).tasks["repeats"]
    assert task.standings[1].behind[0] > 0
    assert task.standings[1].tied and "too few users to tell the models apart: 12" in task.verdict()


def test_users_and_items_with_only_returns_views_or_guests_are_judged_as_evaluate_judges_them():
    rows = FRAME.assign(kind="buy", order=FRAME.index)
    early = rows.index < 2400
    rows.loc[early & ((rows["user"] < 1010) | (rows["item"] == "sku001")), "value"] = -1
    rows.loc[early & ((rows["user"] > 1110) | (rows["item"] == "sku015") | (rows.index > 2300)), "kind"] = "view"
    rows["user"] = rows["user"].mask(early & (rows["item"] == "sku030"))
    log = log_of(rows, event="kind", purchase="buy", order="order")
    train, test = daskrec.split(log, at=rows["time"][2400])
    expected = daskrec.evaluate(daskrec.Popular(days=14).fit(train), test, metrics=["ndcg", "coverage"])
    found = daskrec.compare(log, daskrec.Popular(days=14), at=rows["time"][2400]).tasks["new"].standings[0].evaluation
    assert found.counts == expected.counts
    assert (found.ndcg, found.coverage) == pytest.approx((expected.ndcg, expected.coverage))


def test_the_examples_show_real_histories_and_lists(everything):
    train, test = FRAME[:2400], FRAME[2400:]
    model = daskrec.Popular().fit(log_of(train))
    assert len(everything[0].examples) == 4
    for example in everything[0].examples:
        before, after = (rows[rows["user"] == example.user].groupby("item")["value"].sum() for rows in (train, test))
        assert example.history_size == (before > 0).sum() and example.held_out_size == (after > 0).sum()
        assert all(before[item["item"]] == item["value"] for item in example.history)
        listed = example.lists["new"]["popular"]
        assert [item["item"] for item in listed] == model.recommend([example.user])["item"].tolist()
        assert [item["hit"] for item in listed] == [after.get(item["item"], 0) > 0 for item in listed]
        assert listed[0]["name"] == f"Product {int(listed[0]['item'][3:])}"


def test_a_comparison_survives_json_and_pickle(everything):
    found = everything[0]
    assert json.loads(json.dumps(found.to_dict()))["tasks"]["new"]["best"] == found.table.loc["new"].index[0]
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_ratings_are_judged_by_their_error_and_by_their_lists(metric):
    train, test = daskrec.split(RATINGS, "random")
    found = daskrec.compare(train, ["explicit-als", "item-knn", "popular"], test=test, metric=metric, examples=0)
    assert {name: len(task.standings) for name, task in found.tasks.items()} == {"ratings": 2, "new": 3}
    best, second = found.tasks["ratings"].standings
    assert np.mean(second.behind) == pytest.approx(second.evaluation[metric] - best.evaluation[metric], abs=1e-6)
    expected = daskrec.evaluate(daskrec.ExplicitALS().fit(train), test).rmse
    assert found.table.loc[("ratings", "explicit-als"), "rmse"] == pytest.approx(expected)
    known, held = (daskrec.pivot(side).to_scipy().data for side in (train, test))
    assert found.tasks["ratings"].mean_rmse == pytest.approx(np.sqrt(np.mean((held - known.mean()) ** 2)), rel=1e-5)
    assert not found.examples


def test_no_model_stops_on_the_test_data():
    found = daskrec.compare(RATINGS, [daskrec.ExplicitALS(patience=2), "popular"], by="random")
    assert list(found.failed) == ["explicit-als (patience=2)"]


def test_held_out_items_are_ranked_among_themselves_by_their_features():
    found = daskrec.compare(LOG, ["hybrid", "popular"], by="item-cold", item_features=AISLES)
    assert found.table.loc[("new", "popular"), "ndcg"] == 0
    assert found.table.loc[("new", "hybrid"), "auc"] > 0.65
    assert all(item["item"] < "sku060" for one in found.examples for item in one.lists["new"]["hybrid"])


@pytest.mark.parametrize("by", ["random", "leave-one-out", "user-cold"])
@pytest.mark.parametrize("kind", ["value", "rating"])
def test_any_split_with_list_rules(by, kind):
    allowed = [f"sku{i:03}" for i in range(30)]
    found = daskrec.compare(log_of(FRAME, kind, time=False), [ALS, "item-knn"], by=by, allow=allowed, deny=["sku000"])
    listed = {item["item"] for one in found.examples for items in one.lists["new"].values() for item in items}
    assert listed and listed <= set(allowed[1:]) and not found.failed and "repeats" not in found.tasks


def test_options_that_only_evaluate_takes_leave_the_examples_alone():
    options = {"candidates": {1000 + user: ["sku001", "sku020"] for user in range(99)}, "n": 1}
    found, (train, test) = daskrec.compare(LOG, "popular", **options), daskrec.split(LOG)
    expected = daskrec.evaluate(daskrec.Popular().fit(train), test, **options).ndcg
    assert found.table.loc[("new", "popular"), "ndcg"] == pytest.approx(expected)
    assert [len(one.lists["new"]["popular"]) for one in found.examples] == [1] * 4


def test_a_model_that_fails_is_reported_and_the_others_go_on():
    @dataclass(kw_only=True, eq=False)
    class Broken(daskrec.Popular):
        def _fit(self, matrix, options):
            raise TrainingError("It diverged.")

    found = daskrec.compare(LOG, {"broken": Broken, "fine": "popular"})
    assert list(found.entries) == ["fine"] and "Left out broken: It diverged." in str(found)
    with pytest.raises(SettingError, match="It diverged"):
        daskrec.compare(LOG, Broken)


def bytes_that_a_backtest_fetches(users, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": np.tile(np.arange(users), 3), "item": rng.integers(0, 40, 3 * users), "value": 1})
    rows["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(3 * users) // users, "D")
    matrix = daskrec.pivot(log_of(rows), blocks=2)
    fetched = []
    measured = measuring_gather(fetched)
    with monkeypatch.context() as patch:
        patch.setattr(OnCluster, "gather", staticmethod(measured))
        daskrec.backtest(matrix, ["popular", daskrec.Popular(days=1)], periods=2, days=1)
    return sum(fetched)


def test_little_memory_and_worker_processes_change_no_figure_and_users_stay_on_the_workers(monkeypatch):
    def run():
        found = daskrec.compare(LOG, [ALS, "buy-again"], by="leave-one-out")
        return found.table.sort_index()[["ndcg", "auc", "coverage", "low"]], found.entries["buy-again"].peak_bytes

    here, alone = run()
    with cramped():
        pd.testing.assert_frame_equal(run()[0], here, atol=1e-3)
    with daskrec.cluster(workers=2, threads=1, dashboard_port=None):
        there, together = run()
        few, many = (bytes_that_a_backtest_fetches(users, monkeypatch) for users in (CELLS, 3 * CELLS))
    assert 0 < many < few + CELLS  # under a byte for each further user
    pd.testing.assert_frame_equal(there, here, atol=1e-3)
    assert together > alone + 100e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["als"]}, "no model 'als'"),
        ({"models": []}, "empty"),
        ({"models": {1000: ["sku001"]}}, "labels for keys"),
        ({"models": ["explicit-als"]}, "has amounts"),
        ({"models": "buy-again", "exclude_seen": True}, "no such lists"),
        ({"models": "nmf", "item_features": AISLES}, "No model here takes"),
        ({"metric": "rmse"}, "for ratings"),
        ({"metric": "coverage"}, "must be one of"),
        ({"test": LOG, "fraction": 0.1}, "leave out fraction"),
        ({"test": RATINGS}, "Log of amounts"),
        ({"at": "2030"}, "no row to test on"),
        ({"k": 5}, "no option 'k'"),
        ({"model": "popular"}, "no option 'model'"),
        ({"metrics": ["ndcg"]}, "no option 'metrics'"),
        ({"per_user": True}, "no option 'per_user'"),
        ({"wide": True}, "no option 'wide'"),
        ({"cold": "drop"}, "no option 'cold'"),
        ({"n": 0}, "n must be"),
        ({"names": ["a"]}, "names must be"),
    ],
)
def test_bad_options_are_refused_before_any_model_is_trained(options, message):
    with (
        listening(lambda stage: pytest.fail("trained") if "train" in stage.name and "popular" not in stage.name else 0),
        pytest.raises(SettingError, match=message),
    ):
        daskrec.compare(LOG, **options)

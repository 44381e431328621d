import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import daskrec
from daskrec.engine.progress import listening
from daskrec.errors import SettingError
from daskrec.registry import MODELS
from daskrec.selection.tune import search, tuning
from tests.samples import log_of, shop

FRAME = shop()
LOG, RATINGS = log_of(FRAME), log_of(FRAME, "rating")


def test_the_best_trial_can_be_repeated_by_hand_and_is_fitted_on_everything():
    stages, poor = [], daskrec.ImplicitALS(iterations=4, regularization=0.001)
    space = {"regularization": (0.1, 100), "pivot_half_life": [30, 90], "factors": (2, 8)}
    with listening(lambda stage: stages.append(stage.name) if stage.finished else None):
        found = daskrec.tune(poor, LOG, seconds=None, trials=8, space=space)
    assert stages.count("read") == 1 and poor.regularization == 0.001
    assert len(found.trials) == 8 and found.value == found.trials["value"].max() > found.start_value
    assert found.settings["iterations"] == 4 and found.weighting["half_life"] in (30, 90)

    train, test = daskrec.split(LOG)
    again = daskrec.ImplicitALS(**found.settings)
    by_hand = daskrec.evaluate(again.fit(daskrec.pivot(train, **found.weighting)), test)
    assert by_hand.ndcg == pytest.approx(found.value, abs=1e-4)
    again.fit(daskrec.pivot(LOG, **found.weighting))
    pd.testing.assert_frame_equal(found.model.recommend([1000]), again.recommend([1000]), atol=1e-4)
    assert json.loads(json.dumps(found.to_dict()))["value"] == found.value
    assert f"to {found.value:.4f} with" in str(found)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"auto"}))
def test_every_model_has_a_space_and_never_ends_worse_than_it_began(name):
    found = daskrec.tune(name, RATINGS if name == "explicit-als" else LOG, seconds=None, trials=4, refit=False)
    assert found.trials["state"].tolist() == ["done"] * 4
    assert found.value <= found.start_value if name == "explicit-als" else found.value >= found.start_value


def test_a_seed_repeats_the_search_and_given_settings_stay(capfd):
    runs = [daskrec.tune(daskrec.ItemKNN(neighbours=7), RATINGS, seconds=None, trials=9, seed=s) for s in (1, 1, 2)]
    one, same, other = (run.trials[["shrinkage", "value"]] for run in runs)
    assert one.equals(same) and not one.equals(other)
    assert (runs[0].metric, runs[0].model.neighbours) == ("rmse", 7)
    assert "study" not in capfd.readouterr().err


def test_a_small_space_ends_when_it_is_used_up():
    found = daskrec.tune("popular", LOG, seconds=1e6, space={"days": [7, 30]})
    assert sorted(found.trials["days"][1:]) == [7, 30]
    steps = FloatDistribution(10, 30, step=10)
    assert len(daskrec.tune("popular", LOG, seconds=1e6, space={"days": steps}).trials) == 4


@pytest.mark.parametrize(("seconds", "states"), [(3, ["done"]), (45, ["done"] * 3 + ["out of time"])])
def test_the_budget_stops_a_trial_midway_and_leaves_time_for_the_last_fit(seconds, states, monkeypatch):
    """On this clock an iteration takes a second, and nothing else takes any time."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    for module in tuning, search:
        monkeypatch.setattr(module, "time", clock)

    def tick(stage):
        clock.now += "loss" in stage.metrics and not stage.finished

    with listening(tick):
        found = daskrec.tune(daskrec.ImplicitALS(factors=4, iterations=10), LOG, seconds=seconds)
    assert found.trials["state"].tolist() == states
    assert clock.now <= max(seconds, 20) and len(found.model.history) == 10


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_trial_that_overflows_is_passed_over():
    space = {"alpha": [9e29], "regularization": None, "scale": ["linear"], "factors": None, "pivot_signal": None}
    log = log_of(FRAME.assign(value=1e9))
    found = daskrec.tune("implicit-als", log, trials=2, space=space | {"pivot_half_life": None})
    assert found.trials["state"].tolist() == ["done", "failed"] and found.model.alpha is None


def test_the_kind_of_list_is_the_one_that_evaluate_would_judge():
    train, test = daskrec.split(LOG)
    for name, options in ("popular", {"exclude_seen": None}), ("buy-again", {}), ("buy-again", {"repeat_after": 10}):
        expected = daskrec.evaluate(MODELS[name]().fit(train), test, **options).ndcg
        assert daskrec.tune(name, LOG, trials=1, refit=False, **options).start_value == pytest.approx(expected)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("days", [tuple(np.array([5, 50])), list(np.arange(5, 9)), FloatDistribution(0, 50)])
def test_a_space_may_hold_numpy_numbers_or_begin_at_a_limit(days):
    found = daskrec.tune("popular", LOG, seconds=None, trials=3, space={"days": days})
    assert all(0 < one["tried"]["days"] <= 50 for one in json.loads(json.dumps(found.to_dict()))["trials"][1:])


@pytest.mark.parametrize(
    ("log", "space", "message"),
    [
        (log_of(FRAME, time=False), {"pivot_half_life": range(5, 8)}, "need times"),
        (log_of(FRAME, time=False), {"pivot_half_life": FloatDistribution(0, 8)}, "need times"),
        (RATINGS, {"pivot_half_life": IntDistribution(5, 8)}, "weigh amounts"),
        (LOG, {"pivot_half_life": range(-3, 0)}, "above 0"),
        (LOG, {"pivot_signal": CategoricalDistribution(["clicks"])}, "signal must be"),
        (LOG, {"neighbours": IntDistribution(0, 9)}, "neighbours must be"),
        (LOG, {"similarity": ["cosine", "centred"]}, "is for ratings"),
    ],
)
def test_a_space_in_any_form_is_checked_before_the_log_is_read(log, space, message):
    with listening(lambda stage: pytest.fail(stage.name)), pytest.raises(SettingError, match=message):
        daskrec.tune("item-knn", log, space=space)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("auto", {}, "tunes itself"),
        ("nmf", {"seconds": None}, "seconds or trials"),
        ("nmf", {"seconds": -1}, "seconds must be"),
        ("nmf", {"space": {"rank": (1, 5)}}, "no setting 'rank'"),
        ("nmf", {"space": {"factors": (0, 5)}}, "factors must be"),
        ("nmf", {"space": {"factors": (1.5, 5)}}, "factors must be"),
        ("nmf", {"space": {"factors": (5, 1)}}, "must be a range"),
        ("nmf", {"space": {"pivot_signal": ["clicks"]}}, "signal must be"),
        ("nmf", {"space": {3: [1]}}, "no setting '3'"),
        ("nmf", {"test": LOG}, "no option 'test'"),
        ("nmf", {"exclude_seen": "no"}, "exclude_seen must be"),
        ("nmf", {"validation": LOG, "seed": "a"}, "seed must be"),
        ("nmf", {"metric": "rmse"}, "predicts ratings"),
        ("popular", {"space": {"days": None}}, "no setting left"),
    ],
)
def test_what_cannot_be_searched_is_an_error(model, options, message):
    with pytest.raises(SettingError, match=message):
        daskrec.tune(model, LOG, **options)

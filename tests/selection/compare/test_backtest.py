import json

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.errors import LogError, SettingError
from tests.samples import log_of, shop

FRAME = shop()
STARTS = pd.to_datetime(["2025-05-21", "2025-06-10", "2025-06-30"])
MODELS = {"knn": daskrec.ItemKNN(), "recent": daskrec.Popular(days=14)}


def before(start):
    return FRAME[FRAME["time"] < start]


def during(start):
    return FRAME[FRAME["time"].between(start, start + pd.Timedelta(days=20), inclusive="left")]


def test_each_period_is_judged_as_if_no_later_row_existed_and_the_gap_is_paired_by_user():
    found, each = daskrec.backtest(log_of(FRAME), MODELS, periods=3, days=20), {}
    assert len(found.table) == 6
    for label, model in MODELS.items():
        results = [daskrec.evaluate(model.fit(log_of(before(s))), log_of(during(s)), per_user=True) for s in STARTS]
        rows = found.table[found.table["model"] == label]
        assert rows["period"].tolist() == STARTS.tolist()
        assert rows["ndcg"].tolist() == pytest.approx([result.ndcg for result in results])
        each[label] = pd.concat(result.per_user["ndcg"] for result in results)
    best, second = found.task.standings
    assert best.evaluation.ndcg == pytest.approx(each[best.label].mean())
    gaps = each[best.label] - each[second.label]
    residuals = (gaps - gaps.mean()).groupby("user").sum()
    error = residuals.std() * len(residuals) ** 0.5 / len(gaps)
    assert second.behind == pytest.approx(gaps.mean() + np.array([-1.96, 1.96]) * error)
    assert "knn is clearly ahead" in json.loads(json.dumps(found.to_dict()))["verdict"]
    assert "came first in 3 of the 3 periods" in found.verdict()


def test_dated_lists_are_taken_as_they_stood_when_each_period_began():
    users = FRAME["user"].unique()
    dated = pd.concat(daskrec.ItemKNN().fit(log_of(before(s))).recommend(users).assign(date=s) for s in STARTS)
    cheat = during(STARTS[2]).assign(rank=1, date=STARTS[2] + pd.Timedelta(days=5))[["user", "item", "rank", "date"]]
    found = daskrec.backtest(log_of(FRAME), {"knn": "item-knn", "sent": pd.concat([dated, cheat])}, 3, 20)
    by_period = found.table.pivot(index="period", columns="model", values="ndcg")
    assert by_period["sent"].tolist() == pytest.approx(by_period["knn"].tolist())
    assert "too close to call" in found.verdict() and "made after the test began" in " ".join(str(found).split())


def test_the_verdict_names_a_model_that_was_clearly_ahead_in_one_period():
    answers = during(STARTS[0]).assign(rank=1, date=STARTS[0])[["user", "item", "rank", "date"]]
    lucky = daskrec.read_lists(answers, fill=False)
    found = daskrec.backtest(log_of(FRAME), {"knn": "item-knn", "lucky": lucky}, 3, 20)
    assert "knn came first in 2 of the 3 periods. lucky was clearly ahead of it in 1." in found.verdict()


def test_lists_of_which_none_had_been_made_yet_are_refused_with_the_period():
    late = FRAME[["user", "item"]].assign(rank=1, date=STARTS[1])
    with pytest.raises(LogError, match=r"In the period from 2025-05-21: .* made after the test began"):
        daskrec.backtest(log_of(FRAME), ["popular", late], 3, 20)


def test_a_period_without_rows_is_skipped_and_named():
    found = daskrec.backtest(log_of(FRAME.drop(during(STARTS[1]).index)), ["popular", "buy-again"], 3, 20)
    assert list(found.skipped) == ["2025-06-10"] and len(found.periods) == 2 and found.task.name == "repeats"


def test_ratings_can_be_judged_by_their_error():
    found = daskrec.backtest(log_of(FRAME, "rating"), ["item-knn", "popular"], 2, 20, metric="rmse")
    assert list(found.overall.failed) == ["popular"]
    each = [period.task.standings[0].evaluation for period in found.periods]
    pairs = [one.counts["pairs"] for one in each]
    rmse = np.average([one.rmse**2 for one in each], weights=pairs) ** 0.5
    mae = np.average([one.mae for one in each], weights=pairs)
    by_mae = daskrec.backtest(log_of(FRAME, "rating"), "item-knn", 2, 20, metric="mae")
    for overall in found.task.standings[0].evaluation, by_mae.task.standings[0].evaluation:
        assert (overall.rmse, overall.mae) == pytest.approx((rmse, mae))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"periods": 0}, "periods must"), ({"days": 60}, "nothing to train on"), ({"at": "2025"}, "leave out at")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(SettingError, match=message):
        daskrec.backtest(log_of(FRAME), "popular", **options)

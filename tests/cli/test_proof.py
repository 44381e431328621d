"""Lists made elsewhere, `backtest`, and the scores and the gate of `update`."""

from pathlib import Path

import pytest

import daskrec
from daskrec.models import monitoring
from daskrec.models.live_scores import BaselineScore, LiveScore
from tests.samples import log_of, quick, shop

ROWS = shop(rows=6000, users=400, items=200)
OLD, NEW = ROWS[:5400], ROWS[5400:]
QUIET = "--no-dashboard", "--quiet"
COLUMNS = "--user", "user", "--item", "item", "--value", "value", "--time", "time"


@pytest.fixture(scope="module")
def fitted():
    return quick("implicit-als", iterations=10).fit(log_of(OLD)).fitted


@pytest.mark.parametrize("exclude_seen", [True, False])
def test_update_keeps_what_evaluate_finds_on_the_new_rows(fitted, exclude_seen, tmp_path):
    def each(model):
        return daskrec.evaluate(model, log_of(NEW[:300]), exclude_seen=exclude_seen, per_user=True).per_user["ndcg"]

    own = each(fitted.as_model())
    fitted.as_model().update(NEW[:300], exclude_seen=exclude_seen).save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model").update(NEW[300:]).update(NEW[300:])
    first, _ = model.fitted.live_scores
    assert (first.rows, first.users, first.ndcg) == (300, len(own), pytest.approx(own.mean()))
    baselines = {"bestsellers": daskrec.Popular(), "recent bestsellers": daskrec.Popular(days=14)}
    baselines |= {} if exclude_seen else {"buy again": daskrec.BuyAgain()}
    assert list(first.baselines) == list(baselines)
    for name, baseline in baselines.items():
        lead, score = own - each(baseline.fit(log_of(OLD))), first.baselines[name]
        assert (score.ndcg, score.lead_low) == pytest.approx(
            (own.mean() - lead.mean(), lead.mean() - 1.96 * lead.sem())
        )
    assert f"{first.ndcg:.4f}" in model.summary() and model.live_scores["ndcg"][1] == first.ndcg
    assert model.fit(log_of(OLD)).live_scores.empty


def test_a_large_update_is_scored_on_a_sample_and_a_tiny_one_passes_the_gate(fitted, monkeypatch):
    assert "too few" in fitted.as_model().update(NEW[:5].assign(user=7), gate=True).summary()
    monkeypatch.setattr(monitoring, "MOST_USERS", 100)
    [score] = fitted.as_model().update(NEW).fitted.live_scores
    assert score.sampled and 50 < score.users < 130


@pytest.mark.parametrize(
    ("lead", "outcome"),
    [((-0.2, -0.01), "clearly behind"), ((-0.2, 0.01), "too close to call"), ((0.01, 0.2), "clearly ahead")],
)
def test_the_gate_shuts_only_if_the_whole_interval_lies_below_0(lead, outcome):
    baselines = {"weak": BaselineScore(0.1, 0.2, 0.4), "strong": BaselineScore(0.4, *lead)}
    score = LiveScore(
        rows=900, until=None, users=300, sampled=False, n=10, repeats=False, ndcg=0.4, baselines=baselines
    )
    assert (score.outcome, score.beaten_by) == (outcome, "strong" if outcome == "clearly behind" else None)


def test_the_gate_exits_with_status_2_and_saves_nothing(run, fitted):
    fitted.as_model().save("model")
    NEW.assign(user=NEW["user"] + 1).to_csv("other tastes.csv")
    NEW.to_csv("week.csv")
    assert "clearly behind" in run("update", "model", "other tastes.csv", "--gate", *QUIET, code=2).err
    assert daskrec.load("model").fitted.matrix.facts.read == 5400
    assert "clearly behind" in run("update", "model", "other tastes.csv", "--out", "ungated", *QUIET).out
    assert len(run("update", "model", "week.csv", "--gate", "--json", *QUIET).json["live_scores"]) == 1


def test_a_file_of_lists_goes_into_evaluate_and_backtest(run, fitted):
    model = fitted.as_model()
    model.save("model")
    model.lists(wide=True).write("lists.csv")
    for name, rows in ("old.csv", OLD), ("new.csv", NEW), ("all.csv", ROWS):
        rows.to_csv(name)
    expected = daskrec.evaluate(model, log_of(NEW)).ndcg
    for train in ["model"], ["old.csv", *COLUMNS]:
        assert run("evaluate", "lists.csv", "new.csv", "--train", *train, "--json", *QUIET).json[
            "ndcg"
        ] == pytest.approx(expected)
    assert "--train" in run("evaluate", "lists.csv", "new.csv", *QUIET, code=1).err
    words = "backtest", "all.csv", *COLUMNS, "--models", "popular,lists.csv", "--periods", 2, "--out", "report.html"
    assert len(run(*words, "--json", *QUIET).json["results"]) == 4
    assert "Period by period" in Path("report.html").read_text("utf-8")

"""split, evaluate, compare and tune, as a user runs them."""

import shlex
from pathlib import Path

import pandas as pd
import pytest

import daskrec
from tests.cli.test_main_job import ALS, COLUMNS, SHOP

SALES, QUIET = SHOP / "purchases.csv", ("--no-dashboard", "--quiet")
LOG = daskrec.read_log(SALES, "customer_id", "product_id", "quantity", time="timestamp")


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_the_commands_that_split_suggests_give_the_figures_of_the_api(run, form):
    shown = run("split", SALES, *COLUMNS, "--at", "2025-11-01", "--out", "my split/", "--format", form, *QUIET).out
    train, evaluate = (shlex.split(line.removeprefix("Next:"))[1:] for line in shown.splitlines()[-2:])
    run(*train, *ALS, *QUIET)
    found = run(*evaluate, "--json", "--per-user", "users.csv", *QUIET).json
    expected = daskrec.evaluate(daskrec.load("model"), daskrec.split(LOG, at="2025-11-01")[1])
    assert {name: found[name] for name in expected} == pytest.approx(dict(expected))
    assert found["counts"] == expected.counts
    assert pd.read_csv("users.csv")["ndcg"].mean() == pytest.approx(expected.ndcg)
    assert f"{expected.ndcg:.4f}" in run(*evaluate, *QUIET).out


def test_folds_keep_every_row_with_its_ids_as_they_were(run):
    Path("log.txt").write_text("".join(f"{i % 7:03};{2**60 + i % 11};{i % 5}\n" for i in range(60)))
    found = run(
        "split", "log.txt", "--user", 0, "--item", 1, "--rating", 2, "--folds", 3, "--out", "f", "--json", *QUIET
    )
    tests = [pd.read_parquet(fold["test"]) for fold in found.json["folds"]]
    assert [len(test) for test in tests] == [fold["test_rows"] for fold in found.json["folds"]]
    rows = sorted(pd.concat(tests)[["user", "item", "rating"]].itertuples(index=False, name=None))
    assert rows == sorted((f"{i % 7:03}", 2**60 + i % 11, i % 5) for i in range(60))


def test_evaluate_reads_like_the_model_and_takes_rules_and_candidates(run):
    run("train", SALES, *COLUMNS, *ALS, "--until", "2025-10-31", "--out", "model", *QUIET)
    model, test = daskrec.load("model"), LOG.filter(since="2025-11-01")
    lists = {f"C{i:04}": [f"P{j:03}" for j in range(1, 30)] for i in range(1, 300)}
    Path("negatives").write_text("".join(f"({user},P000)\t" + "\t".join(some) + "\n" for user, some in lists.items()))
    for words, options in [
        (["--include-seen", "-n", 3, "--cold", "fallback"], {"exclude_seen": False, "n": 3, "cold": "fallback"}),
        (["--candidates", "negatives"], {"candidates": lists}),
        (["--deny", "P001,P002", "--negatives", 20], {"deny": ["P001", "P002"], "negatives": 20}),
    ]:
        found = run(
            "evaluate", "model", SALES, "--since", "2025-11-01", "--metrics", "NDCG,auc", "--json", *words, *QUIET
        )
        expected = daskrec.evaluate(model, test, **options)
        assert (found.json["ndcg"], found.json["auc"]) == pytest.approx((expected.ndcg, expected.auc))
    assert "would replace" in run("evaluate", "model", SALES, "--per-user", SALES, *QUIET, code=1).err


def test_a_rating_column_takes_the_place_of_the_models_value_column(run):
    run("train", SALES, *COLUMNS, *ALS, "--out", "model", *QUIET)
    refused = run("update", "model", SALES, "--rating", "quantity", *QUIET, code=1).err
    assert "trained on amounts with times, but the new log has ratings" in refused


def test_compare_prints_a_table_and_writes_a_report_with_names(run):
    words = "compare", SALES, *COLUMNS, "--models", "popular,implicit-als:factors=4:iterations=2", "--lists", "new"
    shown = run(*words, "--items", SHOP / "products.csv", "--names", "name", "--out", "report.html", *QUIET).out
    found = run(*words, "--json", *QUIET).json
    assert [row["model"] for row in found["results"]] == ["implicit-als (factors=4, iterations=2)", "popular"]
    assert all(f"{row['ndcg']:.4f}" in shown for row in found["results"])
    item = found["examples"][0]["history"][0]["item"]
    assert pd.read_csv(SHOP / "products.csv", index_col=0)["name"][item] in Path("report.html").read_text("utf-8")


def test_the_options_that_tune_prints_train_the_model_that_it_saves(run):
    fixed = "--factors", 64, "--iterations", 3, "--signal", "amount"
    space = "--space", "regularization=1..20", "--space", "pivot-half-life=30,none"
    shown = run("tune", SALES, *COLUMNS, *fixed, *space, "--trials", 5, "--out", "tuned", *QUIET).out
    options = next(line for line in shown.splitlines() if line.startswith("Options")).partition(": ")[2]
    run("train", SALES, *COLUMNS, *shlex.split(options), "--out", "again", *QUIET)
    tuned, again = daskrec.load("tuned"), daskrec.load("again")
    assert (tuned.factors, tuned.fitted.matrix.facts.signal) == (64, "amount")
    pd.testing.assert_frame_equal(tuned.recommend(["C0002"]), again.recommend(["C0002"]), atol=1e-4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["split", "--out", "s", "--at", "2030"], "no row to test on"),
        (["split", "--out", "s", "--folds", 3, "--fraction", 0.1], "do not apply"),
        (["split", "--out", "s", "--format", "xlsx"], "--format must be"),
        (["split", "--out", SALES], "would replace"),
        (["compare", "--out", "report.json"], "is HTML"),
        (["compare", "--out", "."], "is a folder"),
        (["compare", "--exclude-items", "ids.txt", "--out", "ids.txt"], "would replace"),
        (["split", "--exclude-items", "s/test.csv", "--out", "s", "--format", "csv"], "would replace"),
        (["train", "--exclude-items", "model/ids.txt", "--out", "model"], "would replace"),
        (["compare", "--models", "svd"], "no model 'svd'"),
        (["compare", "--lists", "old"], "new or repeats"),
        (["tune", "--space", "alpha=9..1"], "must be a range"),
        (["tune", "--out", SHOP], "would replace"),
    ],
)
def test_a_mistake_is_a_message_and_writes_nothing(run, words, message):
    assert message in run(words[0], SALES, *COLUMNS, *words[1:], *QUIET, code=1).err
    assert not list(Path().iterdir())

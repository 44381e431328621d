"""train, recommend, similar, explain, export and update, as a user runs them."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import daskrec
from tests.clusters import ROOT

SHOP = ROOT / "data" / "shop"
COLUMNS = "--user", "customer_id", "--item", "product_id", "--value", "quantity", "--time", "timestamp"
ALS = "--model", "implicit-als", "--factors", 8, "--iterations", 3, "--regularization", 2
DASKREC = sys.executable, "-m", "daskrec"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Trained by the command in a process of its own, on the embedded cluster."""
    path = tmp_path_factory.mktemp("cli") / "model"
    command = *DASKREC, "train", SHOP / "purchases.csv", *COLUMNS, *ALS, "--out", path, "--json"
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["model"] == "implicit-als"
    assert re.search(r"Dashboard: http://127\.0\.0\.1:\d+/", done.stderr)
    assert not re.search("\x1b|Traceback|WARNING|distributed", done.stderr)
    return path


def test_the_command_trains_what_the_api_trains(model):
    log = daskrec.read_log(SHOP / "purchases.csv", user="customer_id", item="product_id", value="quantity")
    expected = daskrec.ImplicitALS(factors=8, iterations=3, regularization=2).fit(log)
    pd.testing.assert_frame_equal(daskrec.load(model).item_factors, expected.item_factors, atol=1e-4)


@pytest.mark.parametrize("out", ["recs.parquet", "recs.csv", "recs"])
def test_lists_for_everyone(run, model, out):
    run("recommend", model, "-n", 3, "--out", out)
    found = pd.read_csv(out) if out.endswith("csv") else pd.read_parquet(out)
    pd.testing.assert_frame_equal(found, daskrec.load(model).recommend(found["user"].unique(), 3), check_dtype=False)
    assert len(found) == 3 * len(daskrec.load(model).user_factors)


def test_lists_for_some_with_rules_from_files(run, model, tmp_path):
    products = pd.read_csv(SHOP / "products.csv", index_col=0)
    best = daskrec.load(model).recommend(["C0001"], n=2)["item"].tolist()
    (tmp_path / "users.csv").write_text("customer_id\nC0001\nnobody\n")
    (tmp_path / "deny.txt").write_text(best[0])
    (tmp_path / "pairs.csv").write_text(f"customer_id,product_id\nC0001,{best[1]}\n")
    files = "--users-file", "users.csv", "--deny", "deny.txt", "--exclude", "pairs.csv"
    table = "--items", SHOP / "products.csv", "--names", "name", "--category", "category", "--max-per-category", 1
    found = pd.DataFrame(run("recommend", model, *files, *table, "-n", 3, "--json").json)
    assert found["source"].tolist() == ["model"] * 3 + ["popular"] * 3
    assert not set(found["item"][:3]) & set(best)
    assert found["name"].tolist() == products["name"][found["item"]].tolist()
    assert products["category"][found["item"][:3]].is_unique


@pytest.mark.parametrize(
    "text", ["product_id,who\n{item},C0001", "what,Customer ID\n{item},C0001", "user,item,x\nC0001,{item},1"]
)
def test_pairs_to_exclude_are_found_by_whichever_names_they_have(run, model, tmp_path, text):
    best, second = daskrec.load(model).recommend(["C0001"], n=2)["item"]
    (tmp_path / "pairs.csv").write_text(text.format(item=best))
    assert run("recommend", model, "--users", "C0001", "--exclude", "pairs.csv", "--json").json[0]["item"] == second


def test_mahouts_format(run, model):
    run("recommend", model, "--users", "C0001,C0002", "-n", 2, "--format", "mahout", "--out", "recs.txt")
    with open("recs.txt") as file:  # noqa: PTH123
        assert re.fullmatch(r"(C000[12]\t\[P\d+:[\d.]+,P\d+:[\d.]+\]\n){2}", file.read())


def test_basket_similar_explain_and_export(run, model):
    loaded = daskrec.load(model)
    basket = run("recommend", model, "--basket", "P001,P012", "--json").json
    assert [row["item"] for row in basket] == loaded.recommend_for(["P001", "P012"])["item"].tolist()
    similar = run("similar", model, "--items", "P001", "-n", 3, "--json").json
    assert [row["similar"] for row in similar] == loaded.similar_items(["P001"], 3)["similar"].tolist()
    parts = run("explain", model, "--user", "C0001", "--item", "P012", "--json").json
    assert sum(row["contribution"] for row in parts) == pytest.approx(loaded.predict("C0001", "P012")[0], abs=1e-5)
    run("export", model, "--side", "items", "--normalize", "--out", "items.parquet")
    np.testing.assert_allclose(np.linalg.norm(pd.read_parquet("items.parquet").set_index("item"), axis=1), 1, 1e-5)


def test_update_takes_a_day_in_once(run, model, tmp_path):
    (tmp_path / "day.csv").write_text("customer_id,product_id,quantity,timestamp\nnew,P001,1,2030-01-01 10:00:00\n")
    run("update", model, "day.csv", "--out", "newer")
    assert "unchanged" in run("update", "newer", "day.csv").out
    assert daskrec.load("newer").fitted.matrix.nnz == daskrec.load(model).fitted.matrix.nnz + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nowhere.csv", *COLUMNS), "nowhere.csv"),
        (("empty.csv", *COLUMNS), "no (usable )?rows|empty"),
        ((SHOP / "purchases.csv", "--user", "customer", "--item", "product_id"), "customer_id"),
        ((SHOP / "purchases.csv", *COLUMNS, "--model", "nmf", "--factors", 0), "factors must be"),
        ((SHOP / "purchases.csv", *COLUMNS, "--model", "svd"), "The models are"),
        ((SHOP / "purchases.csv", *COLUMNS, "--model", "nmf", "--alpha", 1), "no setting 'alpha'"),
        ((SHOP / "purchases.csv", *COLUMNS, "--model", "explicit-als"), "--rating"),
    ],
)
def test_bad_input_is_one_clear_line_and_saves_nothing(run, tmp_path, arguments, message):
    (tmp_path / "empty.csv").write_text("customer_id,product_id,quantity,timestamp\n")
    said = run("train", *arguments, "--out", "model", code=1)
    assert re.search(f"^Error: .*({message})", said.err, re.MULTILINE)
    assert not said.out
    assert not (tmp_path / "model").exists()


def test_an_output_does_not_replace_a_list_that_was_read(run, model, tmp_path):
    (tmp_path / "ids.csv").write_text("C0001\n")
    assert "the input" in run("recommend", model, "--users-file", "ids.csv", "--out", "ids.csv", code=1).err
    assert (tmp_path / "ids.csv").read_text() == "C0001\n"


def test_the_demo_runs_from_start_to_finish(run, tmp_path):
    assert "rank" in run("demo", "--rows", 5000, "--out", "demo").out
    lists = pd.read_parquet("demo/recommendations.parquet")
    assert set(lists["user"]) == set(pd.read_parquet("demo/purchases")["customer_id"])


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_cleanly(tmp_path):
    endless = *ALS, "--iterations", 100_000, "--out", tmp_path / "model", "--scratch", tmp_path / "scratch"
    command = list(map(str, (*DASKREC, "train", SHOP / "purchases.csv", *COLUMNS, *endless)))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child inherits an ignored signal
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, handler)
        next(line for line in process.stderr if line.startswith("pivot"))
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert (process.returncode, said.splitlines()[-1]) == (130, "Interrupted.")
    assert "Traceback" not in said
    assert not (tmp_path / "model").exists()
    assert not list((tmp_path / "scratch").glob("daskrec-*"))


def test_online_retail_as_it_is(run, shared_data):
    columns = "--user", "CustomerID", "--item", "StockCode", "--value", "Quantity", "--time", "InvoiceDate"
    run("train", shared_data / "online-retail" / "by-day", *columns, *ALS, "--out", "model")
    top = run("recommend", "model", "--users", "17850.0", "--json").json
    assert [(row["user"], row["source"]) for row in top] == [(17850, "model")] * 10

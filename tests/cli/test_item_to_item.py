"""The item-to-item models as commands."""

import pytest

import daskrec
from tests.clusters import ROOT

QUIET = "--no-dashboard", "--quiet"
COLUMNS = "--user", "customer_id", "--item", "product_id"
TRAIN = "train", ROOT / "data" / "shop" / "purchases.csv", *COLUMNS, "--out", "model", *QUIET


@pytest.mark.parametrize("name", ["slim", "ease", "rp3beta", "next-item"])
def test_train_recommend_and_explain(run, name):
    run(*TRAIN, "--time", "timestamp", "--model", name, "--neighbours", 30)
    model = daskrec.load("model")
    assert (model.name, model.neighbours) == (name, 30)
    best = model.recommend(["C0001"], n=1)["item"][0]
    assert best in run("recommend", "model", "--users", "C0001").out
    assert "purchase" in run("explain", "model", "--user", "C0001", "--item", best).out


def test_next_item_asks_for_the_column_of_times(run):
    assert "--time" in run(*TRAIN, "--model", "next-item", code=1).err

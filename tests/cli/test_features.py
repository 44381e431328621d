import pytest

import daskrec
from tests.clusters import ROOT

SHOP = ROOT / "data" / "shop"
QUIET = "--no-dashboard", "--quiet"
TRAIN = "train", SHOP / "purchases.csv", "--user", "customer_id", "--item", "product_id", "--out", "model", *QUIET
LAUNCH = "name,Product ID,category,brand,price,tags\nEspresso beans,NEW,Coffee,Unheard of,9.5,beans|refill\n"


@pytest.mark.parametrize("name", ["hybrid", "fm"])
def test_train_with_features_and_add_a_product(run, name, tmp_path):
    tables = "--item-features", SHOP / "products.csv", "--user-features", SHOP / "customers.csv"
    said = run(*TRAIN, "--model", name, "--factors", 6, "--epochs", 5, *tables).out
    assert "category (8 categories)" in said and "Items known by features alone: 8" in said
    (tmp_path / "launch.csv").write_text(LAUNCH)
    assert "(brand: 1)" in run("add", "model", "--item-features", "launch.csv", "--out", "more", *QUIET).out
    assert "NEW" not in daskrec.load("model").fitted.matrix.items
    report = run("add", "more", "--item-features", "launch.csv", "--json", *QUIET).json
    assert report["items"] == {"added": 0, "known": 1, "unseen": {"brand": 1}}
    similar = daskrec.load("more").similar_items(["NEW"], 1)["similar"]
    assert daskrec.read_features(SHOP / "products.csv", "product_id")["category"][similar].tolist() == ["Coffee"]


def test_add_says_what_it_needs(run):
    run(*TRAIN, "--model", "popular")
    assert "--item-features" in run("add", "model", *QUIET, code=1).err
    assert "--model hybrid" in run("add", "model", "--item-features", SHOP / "products.csv", *QUIET, code=1).err

from pathlib import Path

import pandas as pd
import pytest

import daskrec

SHOP = Path(__file__).parents[2] / "data" / "shop"
PRODUCTS = pd.read_csv(SHOP / "products.csv").set_index("product_id")
NAMES = "--catalogue", SHOP / "products.csv", "--names", "name"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("pages") / "model"
    log = daskrec.read_log(SHOP / "purchases.csv", "customer_id", "product_id", value="quantity", time="timestamp")
    daskrec.NMF(factors=5, iterations=10).fit(log).save(path)
    return path, daskrec.load(path)


@pytest.mark.parametrize(("command", "method"), [("similar", "similar_items"), ("together", "bought_together")])
def test_lists_for_items_take_the_rules(command, method, saved, run):
    path, model = saved
    ask = getattr(model, method)
    run(command, path, "-n", 1, "--out", "first.csv")
    first = pd.read_csv("first.csv")
    assert first.iloc[:, 1].tolist() == ask(n=1).compute().iloc[:, 1].tolist()
    Path("boost.csv").write_text("product_id,boost\nP005,3\nP006,0.5\n")
    options = "--exclude", "first.csv", "--boost", "boost.csv", "--novelty", 0.3, *NAMES
    found = run(command, path, "--items", "P001,launch,P002", *options, "--json")
    expected = ask(["P001", "P002"], exclude=first, boost={"P005": 3, "P006": 0.5}, novelty=0.3, names=PRODUCTS["name"])
    assert found.json == expected.to_dict("records")
    assert "input" in run(command, path, "--boost", "boost.csv", "--out", "boost.csv", code=1).err
    run(command, path, "-n", 2, "--wide", "--out", "wide.csv", *NAMES)
    third = run(command, path, "--items", "P001", "-n", 1, "--exclude", "wide.csv", "--json").json[0]
    assert third == ask("P001", 3).assign(rank=1).to_dict("records")[2]


@pytest.mark.parametrize(
    "text",
    [
        "P005,30\nP006,0.5\n",
        "sku;factor\nP005;30\nP006;0,5\nP007;\n",
        "boost,name,product_id\n30,Tea,P005\n0.5,Jam,P006\n",
        "item,name,boost\nP005,Tea,30\nP006,Jam,0.5\n",
        "Weight,SKU\n30,P005\n0.5,P006\n",
        "sku,name,multiplier\nP005,Tea,30\nP006,Jam,0.5\n",
        "P005,30,\nP006,0.5,\n",
    ],
)
def test_a_file_of_boosts_is_read_as_people_save_it(text, saved, run):
    path, model = saved
    Path("boost.csv").write_text(text)
    found = run("recommend", path, "--users", "new", "-n", 30, "--boost", "boost.csv", "--json").json
    assert found == model.recommend("new", 30, boost={"P005": 30, "P006": 0.5}).to_dict("records")


def test_a_customer_comes_with_a_basket(saved, run):
    path, model = saved
    found = run("recommend", path, "--users", "C0001", "--basket", "P001,P012", *NAMES, "--json").json
    assert found == model.recommend_for(["P001", "P012"], user="C0001", names=PRODUCTS["name"]).to_dict("records")
    assert "one customer" in run("recommend", path, "--users", "C0001,C0002", "--basket", "P001", code=1).err


def test_an_audience_is_for_products_or_a_category(saved, run):
    path, model = saved
    category = PRODUCTS["category"].iloc[0]
    everyone = model.audience(PRODUCTS["category"] == category, 6)["user"].tolist()
    Path("unsubscribed.csv").write_text(f"customer_id\n{everyone[0]}\n")
    options = "--catalogue", SHOP / "products.csv", "--category", "category", "--in"
    run("audience", path, *options, category, "-n", 5, "--deny-users", "unsubscribed.csv", "--out", "mail.csv")
    assert pd.read_csv("mail.csv")["user"].tolist() == everyone[1:]
    assert repr(category) in run("audience", path, *options, category + "x", code=1).err
    found = run("audience", path, "--items", "P001", "--exclude-seen", "--json").json
    assert found == model.audience("P001", exclude_seen=True).to_dict("records")


def test_segments_are_shown_and_their_members_written(saved, run):
    path, model = saved
    found = run("segments", path, *NAMES, "--out", "segments.parquet", "--json").json
    assert found == model.segments(PRODUCTS["name"]).summary.to_dict("records")
    assert pd.read_parquet("segments.parquet")["segment"].value_counts().tolist() == [row["size"] for row in found]
    daskrec.Popular().fit(model.fitted.matrix).save("popular")
    assert "--model nmf" in run("segments", "popular", code=1).err


def test_an_explanation_shows_names(saved, run):
    daskrec.ItemKNN().fit(saved[1].fitted.matrix).save("knn")
    item = daskrec.load("knn").recommend("C0001", 1)["item"][0]
    terms = run("explain", "knn", "--user", "C0001", "--item", item, *NAMES, "--json").json
    assert terms
    assert [term["name"] for term in terms] == [PRODUCTS["name"][term["item"]] for term in terms]
    listed = run("recommend", "knn", "--users", "C0001", "-n", 1, "--because", *NAMES, "--json").json[0]
    assert (listed["because"], listed["because_name"]) == (terms[0]["item"], terms[0]["name"])

import pandas as pd
import pytest

LOG = "customer,sku\n1,0101\n2,0101\n2,0102\n3,5103\n3,0102\n4,5104\n4,0101\n"
TRAIN = "train", "log.csv", "--user", "customer", "--item", "sku", "--no-dashboard", "--out", "model", "--model"
ASK = "recommend", "model", "--users", "1"


@pytest.fixture
def write(run, tmp_path):
    def file(name, text, encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return name

    file("log.csv", LOG)
    run(*TRAIN, "item-knn")
    return file


def listed(run, *options):
    return {row["item"] for row in run(*ASK, *options, "--json").json}


def test_lost_zeros_are_refused_and_matches_are_counted(run, write):
    deny = write("deny.csv", "sku\n102\n5103\n")
    assert "--exact-ids" in run(*ASK, "--deny", deny, code=1).err
    assert "Matched 1 of the 2 items in the deny list" in run(*ASK, "--deny", deny, "--exact-ids").err
    assert not run(*ASK, "--deny", "5103", "--quiet").err
    assert "--exact-ids" in run(*TRAIN, "popular", "--exclude-items", deny, code=1).err
    assert "excluded item: 1" in run(*TRAIN, "popular", "--exclude-items", deny, "--exact-ids").out


@pytest.mark.parametrize("name", ["last.csv", "last.parquet", "last"])
def test_wide_output_is_excluded_whole(run, write, name):
    products = write("products.csv", "sku,name\n0102,Tea\n5103,Mug\n")
    run(
        "recommend", "model", "-n", 2, "--wide", "--items", products, "--names", "name", "--out", name, "--no-dashboard"
    )
    assert listed(run, "--exclude", name) == listed(run) - listed(run, "-n", 2) != set()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("customer,first,second\n1,0102,5103\n", "more than one column"),
        ("1\t[0102:0.5,5103:0.25]\n2\t[5104:0.5,5103:0.25]\n", "several items"),
        ("5103,1\n5104,1\n", "No item in"),
    ],
)
def test_pairs_in_another_layout_are_refused(run, write, text, message):
    assert message in run(*ASK, "--exclude", write("pairs.txt", text), code=1).err


def test_lists_of_ids_in_any_guise(run, write):
    assert listed(run, "--deny", ",".join(["商品" * 30] * 4 + ["5103"])) == {"0102", "5104"}
    assert listed(run, "--deny", write("deny.txt", "çay\n5103\n", "cp1254"), "--encoding", "cp1254") == {"0102", "5104"}
    assert "has no ids" in run(*ASK, "--allow", write("none.csv", "sku\n"), code=1).err
    assert {row["user"] for row in run(*ASK[:3], write("users.csv", "customer\n2\n3\n"), "--json").json} == {2, 3}


def test_a_first_column_of_row_numbers_is_not_taken_for_ids(run, write, tmp_path):
    pd.DataFrame({"product_id": ["0102", "5103"], "name": ["Tea", "Mug"]}).to_csv(tmp_path / "products.csv")
    names = "--items", "products.csv", "--names", "name"
    assert "--items-id" in run(*ASK, *names, code=1).err
    assert "Mug" in run(*ASK, *names, "--items-id", "product_id").out


def test_evaluate_refuses_the_training_rows(run, write):
    write("log.csv", "customer,sku,day\n" + "".join(f"{n % 7},{n % 5},2024-01-{n:02}\n" for n in range(1, 20)))
    run(*TRAIN, "popular", "--time", "day")
    evaluate = "evaluate", "model", "log.csv", "--include-seen", "--no-dashboard"
    assert "--in-sample" in run(*evaluate, code=1).err
    assert "19 test rows" in run(*evaluate, "--in-sample").out

"""`daskrec update` and `daskrec add`: what they say, their overrides, and two at once."""

import threading
import time
from pathlib import Path

import daskrec
from daskrec.storage.outputs import StorePath
from daskrec.storage.store import reserved
from tests.samples import log_of, quick, shop

ROWS = shop(1500, users=200, items=200).assign(item=lambda rows: rows["item"].str.replace("sku", "0"))
NEW = "new.parquet", "--no-dashboard"


def rows_read():
    return daskrec.load("model").fitted.matrix.facts.read


def test_an_overlap_is_refused_until_the_rows_are_called_new(run):
    daskrec.Popular().fit(log_of(ROWS[:1200], time=False)).save("model")
    ROWS[800:].to_parquet("new.parquet")
    assert "--all-new" in run("update", "model", *NEW, code=1).err
    assert rows_read() == 1200
    result = run("update", "model", *NEW, "--all-new")
    said = result.err
    assert "Read 700 rows." in result.out
    old, new = set(ROWS["item"][:1200]), set(ROWS["item"][800:])
    assert f"Matched {len(old & new)} of the {len(new)} items in the new rows" in said
    assert rows_read() == 1900


def test_ids_that_lost_their_zeros_need_the_option(run):
    Path("products.csv").write_text("item,aisle\n0001,a\n0002,b\n")
    Path("more.csv").write_bytes("item,aisle\n1,é\n0002,a\n".encode("cp1252"))
    products = daskrec.read_features("products.csv", "item")
    quick("hybrid").fit(log_of(ROWS[:1200]), item_features=products).save("model")
    ROWS[1200:].astype({"item": int}).to_parquet("new.parquet")
    adding = "add", "model", "--item-features", "more.csv", "--encoding", "cp1252", "--no-dashboard"
    updating = "update", "model", *NEW
    for command in adding, updating:
        assert "--exact-ids" in run(*command, code=1).err
    assert "Matched 0 of the" in run(*updating, "--exact-ids", "--out", "other").err
    added = run(*adding, "--exact-ids", "--out", "other")
    assert "Items added: 1. Known, and given these values: 1." in added.out
    assert "Matched" not in added.err


def test_an_update_waits_for_another_and_keeps_its_rows(run):
    daskrec.Popular().fit(log_of(ROWS[:1000])).save("model")
    earlier = daskrec.load("model").update(ROWS[1000:1200])
    ROWS[1200:].to_parquet("new.parquet")
    holding = threading.Event()

    def other_job():
        with reserved(StorePath("model"), "model"):
            holding.set()
            time.sleep(1)
            earlier.save("model")

    other = threading.Thread(target=other_job)
    other.start()
    holding.wait()
    run("update", "model", *NEW)
    other.join()
    assert rows_read() == 1500

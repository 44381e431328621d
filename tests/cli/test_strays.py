"""What the commands say of stray values, and of ratings that cannot be learnt from."""

from pathlib import Path

import pytest

COLUMNS = "--user", "user", "--item", "item", "--no-dashboard", "-q"
TRAIN = "train", "log.csv", *COLUMNS, "--out", "model"
HEADER = "user,item,stars,time\n"
ROWS = "".join(f"{row},{row % 3},{row % 5 + 1},2025-03-{row + 1:02}\n" for row in range(20))


def test_train_and_update_report_stray_rows(run):
    Path("log.csv").write_text(HEADER + ROWS + "1,2,4,2052-03-05\n")
    said = run(*TRAIN, "--model", "popular", "--rating", "stars", "--time", "time").out
    assert "Stray dates in 1 row (2052-03-05): the rest of the log runs from 2025-03-01 to 2025-03-20." in said
    Path("new.csv").write_text(HEADER + "30,1,45,2025-03-21\n31,1,2,9999-12-31\n")
    said = run("update", "model", "new.csv", "--no-dashboard", "-q").out
    assert "Stray dates in 2 rows (2052-03-05, 9999-12-31)" in said
    assert "Stray ratings in 1 row (45): the rest run from 1 to 5." in said


@pytest.mark.parametrize("model", ["auto", "explicit-als", "implicit-als", "hybrid"])
def test_ratings_that_are_all_equal_are_refused_with_the_remedy(run, model):
    Path("log.csv").write_text("user,item,stars\n1,mug,1\n1,tea,1\n2,mug,1\n")
    said = " ".join(run(*TRAIN, "--model", model, "--rating", "stars", code=1).err.split())
    assert "Every rating is 1" in said
    assert "leave out rating= (--rating)" in said
    assert not Path("model").exists()


def test_liked_from_is_refused_without_ratings(run):
    Path("log.csv").write_text(HEADER + ROWS)
    assert "liked_from is a rating" in run(*TRAIN, "--value", "stars", "--liked-from", 4, code=1).err


@pytest.mark.parametrize("command", [TRAIN, ("tune", "log.csv", *COLUMNS, "--model", "hybrid", "--trials", 1)])
def test_exact_ids_reaches_the_fit(run, command):
    Path("log.csv").write_text("user,item\n" + "".join(f"{row % 17},0{row % 7 + 100}\n" for row in range(60)))
    Path("items.csv").write_text("item,colour\n0100,red\n0102,blue\n0103,red\n101,blue\n")
    assert "--exact-ids" in run(*command, "--item-features", "items.csv", code=1).err
    run(*command, "--item-features", "items.csv", "--exact-ids")

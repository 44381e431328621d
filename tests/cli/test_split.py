from pathlib import Path

import pytest

import daskrec
from daskrec.io.results import Results

WORDS = "log.csv", "--user", "u", "--item", "i", "--out", "split", "--no-dashboard", "--quiet"


@pytest.fixture
def users(run):
    users = [f"{start}{i}" for start in ("+49", "-", "=A", "it's") for i in range(1, 15)]
    Path("log.csv").write_text("u,i\n" + "".join(f"{user},A{i % 7}\n" for i, user in enumerate(users)))
    return users


def files():
    return {path.name: path.read_bytes() for path in Path("split").iterdir()}


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_files_of_a_split_read_back_with_the_ids_of_the_log(run, users, form):
    run("split", *WORDS, "--format", form)
    assert daskrec.pivot(daskrec.read_log("split", "u", "i")).users.tolist() == sorted(users)


def test_a_split_that_fails_halfway_keeps_both_earlier_files(run, users, monkeypatch):
    run("split", *WORDS)
    before = files()
    write_file = Results.write_file

    def full_at_the_second(results, file, form):
        if Path(file.name).stem == "test":
            raise OSError("No space left on device")
        write_file(results, file, form)

    monkeypatch.setattr(Results, "write_file", full_at_the_second)
    assert "No space left" in run("split", *WORDS, "--seed", 1, code=1).err
    assert files() == before


def test_the_folds_of_two_splits_do_not_mix(run, users):
    run("split", *WORDS, "--folds", 2)
    assert "test-1-of-2.parquet" in run("split", *WORDS, "--folds", 3, code=1).err
    assert len(files()) == 4

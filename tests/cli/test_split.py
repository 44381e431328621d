from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("user", "form", "told"), [("+49", "csv", True), ("+49", "parquet", False), ("-", "csv", False)]
)
def test_split_says_when_csv_changes_ids(run, user, form, told):
    Path("log.csv").write_text("u,i\n" + "".join(f"{user}{i},A{i % 7}\n" for i in range(1, 60)))
    words = "--user", "u", "--item", "i", "--out", "split", "--format", form, "--no-dashboard", "--quiet"
    assert ("+491 are written with an apostrophe" in run("split", "log.csv", *words).err) == told

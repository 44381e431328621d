import json
import os
import shlex

import pytest
from typer.testing import CliRunner

from daskrec.cli import application
from daskrec.errors import LogError

SALES = (
    "Order ID;Customer ID;SKU;Unit Price;Qty;Order Date\n"
    "1;17850.0;=1+1;2,50;2;31.01.2024\n"
    "2;17850;=1+1;2,50;-2;01.02.2024\n"
    "3;;A7;1,00;1;02.02.2024\n"
    "4;NULL;[red]<b>\x1b[2J;1,00;900;03.02.2024\n"
    "5;13047;a7;1,00;1;04.02.2024\n"
    "6;13047;A7;1,00;1;05.02.2024\n"
)
COLUMNS = ["--user", "Customer ID", "--item", "SKU", "--value", "Qty", "--time", "Order Date"]


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def inspect(*options, content=SALES, encoding="utf-8"):
        (tmp_path / "my sales.csv").write_text(content, encoding)
        words = ["inspect", "my sales.csv", "--no-dashboard", "--quiet", *options]
        result = CliRunner().invoke(application(), words, catch_exceptions=False)
        assert result.exit_code == 0
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return inspect


def test_without_columns_it_lists_them_and_suggests_the_command(inspect):
    shown = inspect()
    assert "Unit Price" in shown and "17850.0 | 17850" in shown
    assert "[red]<b>\\x1b[2J" in shown and "\x1b" not in shown
    command = inspect("--json")["command"]
    assert command in shown
    if os.name != "nt":
        assert shlex.split(command) == ["daskrec", "inspect", "my sales.csv", *COLUMNS]


@pytest.mark.parametrize(
    ("content", "options", "ending"),
    [
        ("7\t8\t4\t881250949\n9\t8\t5\t881250950\n", [], "--user 0 --item 1 --rating 2 --time 3"),
        ("a,b,plays\n1,2,3\n", [], "--user COLUMN --item COLUMN --value plays"),
        ("a,sku,qty,b\n1,2,3,4\n", ["--user", "a", "--rating", "b"], "--user a --item sku --rating b"),
        ("user~item\n1~2\n", ["--separator", "~", "--header"], "--header"),
    ],
)
def test_suggestions(content, options, ending, inspect):
    assert inspect("--json", *options, content=content)["command"].endswith(ending)


def test_with_columns_it_accounts_for_every_row(inspect):
    found = inspect(*COLUMNS, "--json", "--until", "2024-02-04", "--missing", "NULL")
    assert (found["rows_read"], found["rows_used"], found["rows_dropped"]) == (6, 3, 3)
    assert found["dropped"] == {"no user": 2, "after until": 1}
    assert (found["users"], found["items"], found["pairs"], found["returns"], found["repeats"]) == (2, 2, 1, 1, 1)


def test_the_report_shows_ids_as_text(inspect):
    shown = " ".join(inspect(*COLUMNS).split())
    for expected in (
        "Rows read 6 Rows used 5 Rows dropped 1 1 no user",
        "2024-01-31 00:00:00 to 2024-02-05 00:00:00 (day first)",
        "900 (user NULL, item [red]<b>\\x1b[2J)",
        "One item holds 100% of the amount",
        "'A7' and 'a7'",
        "--missing=NULL",
        "Next: daskrec train",
    ):
        assert expected in shown


def test_a_log_without_usable_rows_shows_why(inspect):
    shown = inspect(*COLUMNS, "--since", "2025")
    assert "5 before since" in shown and "Next" not in shown


def test_a_wrong_column_is_an_error(inspect):
    with pytest.raises(LogError, match="Did you mean 'Qty'"):
        inspect(*COLUMNS[:4], "--value", "Qtys")


def test_the_options_that_it_prints_drop_placeholders(inspect):
    rows = [f"0,{i}" for i in range(100, 130)] + [f"{i},{100 + i}" for i in range(1, 9)] + ["1,POST", "2,BANK CHARGES"]
    content = "\n".join(["user,item", *rows])
    columns = ["--user", "user", "--item", "item"]
    shown = inspect(*columns, content=content)
    assert "The user 0 has 30 rows (75.0%)" in shown
    options = [shlex.split(line)[0] for line in shown.splitlines() if line.startswith("--")]
    assert options == ["--missing=0", "--exclude-items=BANK CHARGES,POST"]
    assert inspect(*columns, *options, "--json", content=content)["dropped"] == {"no user": 30, "excluded item": 2}


def test_it_shows_now_and_the_rows_that_do_not_move_it(inspect):
    rows = [f"{i % 7},{i % 11},1,2024-03-{i % 28 + 1:02}" for i in range(200)] + ["1,2,1,2204-03-01"]
    columns = ["--user", "u", "--item", "i", "--rating", "r", "--time", "t"]
    shown = " ".join(inspect(*columns, content="\n".join(["u,i,r,t", *rows])).split())
    assert "Now 2024-03-28 00:00:00" in shown
    assert "Stray dates in 1 row (2204-03-01)" in shown
    assert "All ratings are equal" in shown and "--rating" not in shown.split("Next:")[1]


@pytest.mark.parametrize(
    ("content", "needed"),
    [
        ("customer,product,qty\nada,Yağlı kağıt,1\n", True),
        ("müşteri,product,qty\nada,kalem,1\n", True),
        ("customer,product,note\nada,kalem,Yağlı kağıt\n", False),
    ],
)
def test_a_file_in_another_encoding_is_listed_without_a_guess(inspect, content, needed):
    shown = inspect(content=content, encoding="cp1254")
    assert "product" in shown and "\\x" in shown
    assert ("--encoding ENCODING" in shown) == needed
    shown = inspect("--encoding", "cp1254", content=content, encoding="cp1254")
    assert "\\x" not in shown and shown.endswith("--encoding cp1254\n")

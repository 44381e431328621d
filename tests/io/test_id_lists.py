import pandas as pd
import pytest

from daskrec.errors import LogError
from daskrec.ingest import read_ids


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("1\n2\n\n1.0\n", [1, 2]),
        ("\ufeffCustomer ID\r\n1\r\n 2 \r\n", [1, 2]),
        ("Best customers\n\nKundennummer\n1\n2", [1, 2]),
        ("1, 2\n", [1, 2]),
        (",sku\n0,1\n1,2\n", [1, 2]),
        ("name,productId\ntea,1\njam,2\n", [1, 2]),
        ("POST\n22423\n", ["POST", "22423"]),
        ("BANK CHARGES\nAMAZON FEE\n", ["BANK CHARGES", "AMAZON FEE"]),
        ("user_1\nNA\n", ["user_1", "NA"]),
        ("007", ["007"]),
        ("```csv\nid\n1\n```\n", [1]),
        ("item\n", []),
        ("", []),
    ],
)
def test_id_lists(content, ids, write):
    assert read_ids(write(content)).to_pylist() == ids


def test_id_lists_with_help(write, tmp_path):
    path = write("wer\n1\n2\n")
    for hint in ({"prefer": ["Wer"]}, {"prefer": "Wer"}, {"known": [1, 2, 3]}, {"column": "wer"}, {"header": True}):
        assert read_ids(path, **hint).to_pylist() == [1, 2]
    assert read_ids(write("CODE\n1\n"), known=["CODE", 1]).to_pylist() == ["CODE", "1"]
    with pytest.raises(LogError, match="column="):
        read_ids(write("order_id,user_id\n1,2\n"))
    pd.DataFrame({"x": [2.0, None]}).to_parquet(tmp_path / "ids.parquet")
    assert read_ids(tmp_path / "ids.parquet").to_pylist() == [2]


@pytest.mark.parametrize(
    ("text", "column"),
    [("sku\n1\n2\nsku\n3\n", None), ("sku\n1\n2\nsku\n3\n", "sku"), ("sku,n\n1,5\n2,5\n\ufeffsku,n\n3,5\n", "sku")],
)
def test_files_that_were_joined_repeat_no_header_as_an_id(tmp_path, text, column):
    (tmp_path / "joined.csv").write_text(text, "utf-8")
    assert read_ids(tmp_path / "joined.csv", column).to_pylist() == [1, 2, 3]

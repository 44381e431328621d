"""Text is UTF-8, has a byte-order mark, or has its encoding named. Our own CSV reads back as it was."""

import codecs

import pytest

from daskrec.errors import LogError
from daskrec.ingest import preview, read_features, read_ids, read_log, read_table

NAMES = {
    "cp1250": "Żółć gęślą",
    "cp1251": "Чайник белый",
    "cp1252": "Café crème",
    "cp1254": "Yağlı kağıt",
    "cp1257": "Šviežias sūris",
    "cp932": "りんごジュース",
    "utf-16-le": "Café crème",
    "utf-16-be": "Café crème",
}


@pytest.mark.parametrize(("encoding", "name"), NAMES.items())
def test_no_encoding_is_guessed(encoding, name, write):
    path = write(f"id,name\n1,{name}\n".encode(encoding))
    for read in (read_table, lambda path: read_features(path, "id"), lambda path: read_ids(path, "name")):
        with pytest.raises(LogError, match=r"log\.csv.*encoding= \(--encoding"):
            read(path)
    assert read_features(path, "id", encoding=encoding)["name"].tolist() == [name]


def test_a_bad_byte_far_down_is_found_only_in_a_column_that_is_read(write):
    path = write(b"id,name,size\n" + b"1,tea,2\n" * 10_000 + b"2,caf\xe9,3\n")
    assert read_features(path, "id", ["size"])["size"].tolist() == [2, 3]
    with pytest.raises(LogError, match=r"column 'name': 'caf\\xe9' is not valid UTF-8"):
        read_features(path, "id")


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (b"id,name\n1,a\x81\n", "cp1252"),
        (b"id,name\n1,caf\xe9\n", "utf-8"),
        (codecs.BOM_UTF8 + b"id,name\n1,caf\xe9\n", None),
        ("id,name\n1,a\ud800b\n".encode("utf-16", "surrogatepass"), None),
    ],
)
def test_bytes_that_do_not_fit_a_known_encoding_are_not_replaced(content, encoding, write):
    with pytest.raises(LogError, match=r"column 'name'.*encoding="):
        read_table(write(content), encoding=encoding)


def test_a_replacement_character_in_the_file_is_text(write):
    assert read_table(write("id,name\n1,a\ufffd\n".encode("utf-16")))["name"].to_pylist() == ["a\ufffd"]


def test_a_header_must_decode_where_its_names_are_needed(write, listed):
    path = write("Käufer;Artikel;Größe\n1;2;3\n".encode("cp1252"))
    with pytest.raises(LogError, match=r"header, 'K\\xe4ufer'.*encoding="):
        read_log(path, "Käufer", "Artikel")
    with pytest.raises(LogError, match=r"header.*encoding="):
        read_features(path, "Artikel")
    assert listed(read_log(path, 0, 1)) == [(1, 2)]
    assert listed(read_log(path, "Käufer", "Artikel", encoding="cp1252")) == [(1, 2)]
    assert [column.name for column in preview(path).columns] == [r"K\xe4ufer", "Artikel", r"Gr\xf6\xdfe"]


def test_a_japanese_header_needs_its_encoding(write, listed):
    path = write("顧客番号|商品名|数量\n1|ポット|2\n2|りんご|1\n".encode("cp932"))
    with pytest.raises(LogError, match="encoding="):
        read_log(path, "顧客番号", "商品名", "数量")
    assert listed(read_log(path, "顧客番号", "商品名", encoding="cp932")) == [(1, "ポット"), (2, "りんご")]


def test_one_apostrophe_before_a_formula_is_taken_off(write, listed):
    cells = {"'=A1": "=A1", "'+49": "+49", "''-x": "'-x", "'@me": "@me", "'t Hooft": "'t Hooft", "a'=b": "a'=b"}
    path = write("user,item\n" + "".join(f'"{cell}",{cell}\n' for cell in cells))
    expected = list(cells.values())
    assert listed(read_log(path, "user", "item")) == list(zip(expected, expected, strict=True))
    assert read_table(path, ids=["user"]).to_pydict() == {"user": expected, "item": expected}
    assert read_ids(write("'=a,'+b,7\n")).to_pylist() == ["=a", "+b", "7"]

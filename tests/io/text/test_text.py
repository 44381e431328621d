import bz2
import csv
import gzip
import io
import lzma
import random
import zipfile

import pyarrow as pa
import pytest

from daskrec.errors import LogError, SettingError
from daskrec.ingest import read_log
from daskrec.ingest.text import records

CLEAN = "user,item,note,qty\n1,A7,red,2\n2,007,blue,1.5\n1,NA,green,-1\n"
ROWS = [(1, "A7", 2.0), (2, "007", 1.5), (1, "NA", -1.0)]
BODY = CLEAN.partition("\n")[2]


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", data)
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in (";", "\t", "|", "::", " ", "   ", ", ", "\x01")},
    "aligned": 'user item  note        qty\n   1 A7    "a  b"        2 \n   2 007   blue        1.5\n   1 NA x -1',
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "float ids with decimal commas": "user;item;note;qty\n1,0;A7;a;2\n2,0;007;b;1,5\n1,0;NA;c;-1\n",
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "blank rows": "\n\n" + CLEAN.replace("\n2", "\n\n  \n,,,\n2") + ",,,\n\n\x1a",
    "title": "Sales, by customer\n\n" + CLEAN,
    "padded title": "Sales report,,,\nPrinted:,2024-01-31,,\n,,,\n" + CLEAN,
    "comments": "# Exported 2024-01-31\n# Till 4\n" + CLEAN,
    "group row": "Who,,What,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "underlined header": CLEAN.replace("qty\n", "qty\n----,----,----,---\n"),
    "invisible marks": CLEAN.replace("\n2", "\n\ufeff2").replace("A7", "A7\0"),
    "row count": CLEAN + "\n(3 rows affected)\n",
    "header case": CLEAN.replace("user,item", " USER , Item"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": "user,item,note,qty\n" + BODY.replace("\n", ",\n"),
    "joined files": CLEAN.replace("\n2", "\n\ufeffuser,item,note,qty\n2"),
    "quotes": CLEAN.replace("red", '"a,""b""\n9,9,c,9"').replace("blue", '12" pan').replace("A7", '"A7"'),
    "quotes after spaces": CLEAN.replace(",", ", ").replace("red", '"a, b"'),
    "backslashes": CLEAN.replace("red", '"12\\" pan, red"'),
    "tabs without quoting": CLEAN.replace(",", "\t").replace("red", '"Big').replace("green", '"Small" one'),
    "protected zeros": CLEAN.replace("007", '="007"'),
    "junk in another column": CLEAN.encode().replace(b"red", b"\xff\x81\x00"),
    **{name: CLEAN.replace("red", "赤").encode(name) for name in ("utf-16", "utf-32", "cp932")},
    "cp1252": CLEAN.replace("note", "Größe").replace("red", "café").encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:25].encode()) + gzip.compress(CLEAN[25:].encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("columns", [("user", "item", "qty"), (0, "1", 3)], ids=["names", "positions"])
def test_every_form_gives_the_same_rows(form, columns, write, listed, whole):
    log = read_log(write(FORMS[form]), *columns)
    assert listed(log) == ROWS
    assert whole(log).read == 3


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "::", " "])
@pytest.mark.parametrize("top", ["", "Sales report\n\n"])
def test_no_header(separator, top, write, listed):
    assert listed(read_log(write(top + BODY.replace(",", separator)), 0, 1, 3)) == ROWS


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("C-1,S-1\nC-2,S-2\n", 2),
        ("ann,POST\nbob,22423\nann,22424\n", 3),
        ("ann,tea\nbob,tea\n", 2),
        ("user1,item1\nuser2,item2\n", 2),
        ("customer,product\nann,tea\n", 1),
        ("wer,was\nC-1,S-1\n", 1),
        ("1,2\n", 1),
        (",7,2\n1,8,3\n", 2),
    ],
)
def test_the_first_row_is_told_from_a_header(text, count, write, whole):
    assert whole(read_log(write(text), 0, 1)).read == count


def test_a_first_row_that_could_be_either_takes_an_option(write, listed):
    path = write("ann,tea\nbob,jam\n")
    with pytest.raises(LogError, match=r"log\.csv.*header="):
        read_log(path, 0, 1)
    assert listed(read_log(path, 0, 1, header=False)) == [("ann", "tea"), ("bob", "jam")]
    assert listed(read_log(path, 0, 1, header=True)) == [("bob", "jam")]


@pytest.mark.parametrize("columns", [("user", "item", "qty"), (0, 1, 3)])
def test_the_files_of_a_folder_may_differ(columns, write, listed):
    write("user,item,note,qty\n1,A7,red,2\n", "in/part-1.csv")
    write("QTY;Item;User\n1,5;007;2.0\n", "in/part-2.csv")
    write("", "in/part-3.csv")
    write("user,item,note,qty\n", "in/part-4.csv")
    write("About these files", "in/README.txt")
    folder = write("1,NA,green,-1\n", "in/part-10.csv").parent
    assert listed(read_log(folder, *columns)) == ROWS


def test_the_header_of_one_file_is_no_row_in_another(write, listed):
    write("wer,was\nann,T-1\n", "in/a.csv")
    write("wer,was\n", "in/b.csv")
    folder = write("Was;Wer\njam;bob\n", "in/c.csv").parent
    assert listed(read_log(folder, 0, 1)) == [("ann", "T-1"), ("bob", "jam")]


def test_a_row_that_equals_a_header_of_numbers_is_kept(write, listed):
    assert listed(read_log(write("0,1\n5,6\n0,1\n"), 0, 1, header=True)) == [(5, 6), (0, 1)]


def test_ids_that_stop_being_numbers(write, whole, tiny_partitions):
    ids = [str(i) for i in range(3000)] + ["007", "x"]
    log = read_log(write("u,i\n" + "".join(f"{i},1\n" for i in ids)), "u", "i")
    assert log.npartitions > 3
    assert whole(log).users.to_pylist() == ids


@pytest.mark.parametrize(("name", "encoding"), [("Müller", "cp1252"), ("山田さん", "cp932")])
def test_ids_in_a_code_page_are_not_guessed(name, encoding, write, listed):
    write(f"u,i\n{name},1\n", "in/a.csv")
    folder = write(f"u,i\n{name},2\n".encode(encoding), "in/b.csv").parent
    with pytest.raises(LogError, match=r"b\.csv, column 'u'.*encoding="):
        listed(read_log(folder, "u", "i"))
    assert listed(read_log(folder, "u", "i", encoding=encoding)) == [(name, 1), (name, 2)]


def test_utf8_ids_are_read_beside_other_bytes_in_another_column(write, listed):
    path = write("u,i,note\nMüller,1,a\nGäste,2,b\n(2 rows)\n".encode().replace(b",a", b",\xe9"))
    assert listed(read_log(path, "u", "i", missing=["Gäste"])) == [("Müller", 1)]


def test_words_for_no_id_can_be_named(write, whole):
    path = write("u,i\nNULL,1\n\\N,2\n3,3\n")
    assert whole(read_log(path, "u", "i")).dropped == {"no user": 1}
    assert whole(read_log(path, "u", "i", missing=["NULL"])).dropped == {"no user": 2}


NOTES = ["plain", "a,b", 'say "hi"', "two\nlines", "\n", '"', "", "x\n1,2,3\n4,5,6\n7,8,9", '5,5,"\n6,6,"', "é\r\n"]


@pytest.mark.parametrize("pack", ["utf-8", "utf-16", gzip.compress, bz2.compress], ids=["utf8", "utf16", "gz", "bz2"])
@pytest.mark.parametrize("seed", range(4))
def test_a_split_file_keeps_its_quoted_line_breaks(seed, pack, write, listed, tiny_partitions, monkeypatch):
    monkeypatch.setattr("daskrec.ingest.text.input.SAMPLE_BYTES", 1024)
    monkeypatch.setattr("daskrec.ingest.sources.SAMPLE_BYTES", 1024)
    rng = random.Random(seed)
    weights = [200 if seed == 3 else 1] + [1] * (len(NOTES) - 1)
    rows = [(i, rng.randrange(10**9), rng.choices(NOTES, weights)[0]) for i in range(1500)]
    buffer = io.StringIO()
    quoting = csv.QUOTE_ALL if seed == 1 else csv.QUOTE_MINIMAL
    csv.writer(buffer, quoting=quoting, lineterminator="\r\n").writerows([("u", "i", "note"), *rows])
    text = buffer.getvalue()
    log = read_log(write(text.encode(pack) if isinstance(pack, str) else pack(text.encode())), "u", "i")
    assert log.npartitions > 5
    assert listed(log) == [row[:2] for row in rows]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "3,B1", r"line 5 \('3,B1'\) has 2 fields where 4"),
        ((CLEAN + "3,Größe").encode("cp1252"), "line 5 .* has 2 fields where 4"),
        (CLEAN + "3,B1,red, large,1\n", "line 5 .* has 5 fields"),
        (CLEAN.replace("red", '"red').replace("green", '"green'), "line 2 .*quoted=False"),
        ('user,item,qty,note\n1,2,3,"open\n4,5,6,x\n', "line 2 .*quoted=False"),
        (CLEAN.replace("1.5", "lots"), "column 'qty': 'lots' is not a number"),
        (CLEAN.replace("A7", "4.71E+12"), r"column 'item': the id '4\.71E\+12'"),
        (CLEAN.replace("item", "items"), "no column 'item' for item. Did you mean 'items'"),
        (CLEAN.replace("note", "item"), "all called 'item'"),
        (BODY, "no column 'user'.*positions from 0 to 3"),
        ("user,item,qty\n", "empty"),
        ("", "empty"),
        ("<html><body>Please sign in</body></html>\n", "HTML"),
        (bytes(range(256)), "neither Parquet nor text"),
        (gzip.compress(CLEAN.encode())[:-12], "truncated"),
        (CLEAN + "x" * (records.MAX_LINE + 1), "longer than the limit"),
        (CLEAN + BODY * 3000 + "1,2," + "x" * records.MAX_LINE + ",3\n", "line 9,005 .*longer than the limit"),
        (gzip.compress(b"x" * 8 * records.MAX_LINE, 1), "longer than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 45 else "",
)
def test_a_broken_file_is_named_with_its_fault(text, message, write, whole):
    with pytest.raises(LogError, match=rf"log\.csv.*{message}"):
        whole(read_log(write(text), "user", "item", "qty"))


def test_a_long_field_within_the_limit_is_read(write, listed):
    assert listed(read_log(write(CLEAN.replace("red", "x" * 900_000)), "user", "item", "qty")) == ROWS


def test_options_override_what_is_found(write, listed):
    path = write('one\n1 2\nu~i\n"a~1\n')
    assert listed(read_log(path, 0, 1, separator="~", skip_rows=2, header=True, quoted=False)) == [('"a', 1)]


@pytest.mark.parametrize(
    "option", [{"sep": ";"}, {"separator": ""}, {"encoding": "hex"}, {"decimal": ";"}, {"header": 0}, {"skip_rows": -1}]
)
def test_bad_options_are_refused(option, write):
    with pytest.raises(SettingError, match=next(iter(option))):
        read_log(write(CLEAN), "user", "item", **option)


def test_spaces_separate_only_where_nothing_else_does(write, listed):
    assert listed(read_log(write("Sales report\n1,2,2024-01-31 10:00\n3,4,2024-01-31 11:00\n"), 0, 1)) == [
        (1, 2),
        (3, 4),
    ]
    assert listed(read_log(write("1 2 3,5\n4 5 6,5\n"), 0, 1, 2)) == [(1, 2, 3.5), (4, 5, 6.5)]


def test_rows_after_many_blank_ones_are_found(write, listed):
    assert listed(read_log(write("\n" * 999 + "u,i" + "\n" * 999 + "1,2\n"), "u", "i")) == [(1, 2)]


def test_ids_with_thousands_points_are_not_merged_with_others(write, listed):
    assert listed(read_log(write("u;i\n1.000;5\n17850.000;5\n"), "u", "i")) == [(1, 5), (17850, 5)]
    with pytest.raises(LogError, match=r"'1\.000' may have a thousands separator"):
        read_log(write("u;i\n1;5\n1.000;5\n"), "u", "i")


def test_a_broken_first_row_is_not_taken_for_a_title(write, whole):
    with pytest.raises(LogError, match="fields"):
        whole(read_log(write("C-1,S-1,red, large,1\nC-2,S-2,red,1\nC-3,S-1,blue,2\n"), 0, 1))

import gzip

import pytest

import daskrec
from daskrec.errors import LogError, SettingError
from daskrec.evaluation.candidates import candidate_matrix
from tests.samples import log_of, table

FRAME = table([(user, item) for user in (7, 8) for item in "abcd"], ("Customer", "SKU"))
NEGATIVES = "(7,d)\ta\tb\n(8,a)\tc\tunknown\n(9,a)\tb\tc\n"


def read(path):
    matrix = candidate_matrix(path, daskrec.pivot(daskrec.read_log(FRAME, "Customer", "SKU")))
    rows, columns = matrix.to_scipy().nonzero()
    return list(zip(matrix.users[rows], matrix.items[columns], strict=True))


@pytest.mark.parametrize(
    "content",
    [
        NEGATIVES.encode(),
        gzip.compress(NEGATIVES.encode(), mtime=0),
        NEGATIVES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        NEGATIVES.replace("\t", " ").replace(",", ", ").encode(),
        b'"(7,d)",a,b\n"(8,a)",c,\n',
        b"7,a\n7,b\n8,c\n",
        b"item,user\na,7\nb,7\nc,8\n",
        b"rank;sku;customer\n1;a;7\n2;b;7\n1;c;8\n",
        NEGATIVES.encode("utf-16"),
        f"Negatives, 99 each\nSeed:\t1\n\n{NEGATIVES}".encode(),
        f"```\n{NEGATIVES}```\n".encode(),
        b'"(7,d)",a,b\n,,\n"(8,a)",c,\n',
        b"rank,S_K_U,CUSTOMER\n1,a,7\n2,b,7\n1,c,8\n",
        b"Who,What\nCustomer,SKU\n7,a\n7,b\n8,c\n",
        b"SKU,who\na,7\nb,7\nc,8\n",
    ],
)
def test_every_form_of_file_gives_the_same_candidates(content, tmp_path):
    (tmp_path / "candidates").write_bytes(content)
    assert read(tmp_path / "candidates") == [(7, "a"), (7, "b"), (8, "c")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"(7,d)\ta\n\n8\tb\n", r"'8\\tb' does not start"),
        (b"7,a,b\n8,c,d\n", "two columns"),
        (b"(7,d)\t\xff", "save them as UTF-8"),
        (b"ann,tea\nbob,jam\n", "the header user,item"),
    ],
)
def test_a_file_that_is_neither_form_is_an_error(content, message, tmp_path):
    (tmp_path / "candidates").write_bytes(content)
    with pytest.raises(LogError, match=message):
        read(tmp_path / "candidates")


def test_between_tabs_an_id_may_hold_spaces(tmp_path):
    (tmp_path / "candidates").write_text("(7,d)\ta\tb c\n")
    assert read(tmp_path / "candidates") == [(7, "a")]


def test_the_amounts_of_a_log_of_candidates_do_not_count():
    assert read(log_of(table([(7, "a", 0), (8, "c", -1)]))) == [(7, "a"), (8, "c")]


def test_empty_lists_are_an_error():
    with pytest.raises(SettingError, match="no candidates"):
        read({7: []})


def test_the_published_negatives_give_the_figure_of_a_plain_loop(shared_data):
    folder = shared_data / "ml-1m-ncf"
    train, test = (daskrec.read_log(folder / f"ml-1m.{side}.rating", 0, 1) for side in ("train", "test"))
    model = daskrec.Popular().fit(train)
    buyers = dict(zip(model.fitted.matrix.items, model.fitted.matrix.item_counts, strict=True))
    hits = []
    for line in (folder / "ml-1m.test.negative").read_text().splitlines():
        _, item, *others = map(int, line.replace(",", " ").translate({40: "", 41: ""}).split())
        hits.append(item in sorted([item, *others], key=lambda i: (-buyers.get(i, 0), i))[:10])
    found = daskrec.evaluate(model, test, candidates=folder / "ml-1m.test.negative", cold="fallback")
    assert (found.counts["users"], found.hit_rate) == (6040, pytest.approx(sum(hits) / 6040))

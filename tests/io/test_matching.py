import bisect
import logging

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskrec.errors import LogError
from daskrec.ids.matching import match_ids
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.types import TEXT, labels, narrow
from daskrec.ids.vocabulary import Vocabulary


def vocabulary(ids, kind=Vocabulary):
    return kind(narrow(labels(ids)).unique().sort())


@pytest.mark.parametrize("kind", [Vocabulary, SortedIds])
@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("whole", "damaged"),
    [
        ("0101", "101"),
        ("000", "0"),
        ("0012345678905", "012345678905"),
        ("1.10", "1.1"),
        ("12345.1740819600", "12345.17408196"),
        ("1234567890.1740819600", "1234567890.174082"),
        (2**53 + 1, 2**53),
        (-(2**60) - 5, -(2**60)),
        (1234567890123456789, 1234567890123456768),
        (1234567890123456789, 1234567890123456800),
        (1234567890123456789, 1234567890123450000),
        (1234567890123456789, 1234567890123460000),
        (4111111111111111, 4111111111111110),
        (2**63 + 12345, int(float(2**63 + 12345))),
        ("00340434161094042557", "340434161094042000"),
        (10**24 + 123456789123, int(float(10**24 + 123456789123))),
    ],
)
def test_damaged_ids_are_refused_on_either_side(whole, damaged, swapped, kind):
    mine, theirs = (damaged, whole) if swapped else (whole, damaged)
    for others in ([7, 5103], [7, "POST", "-"]):
        known = vocabulary([mine, *others], kind)
        with pytest.raises(LogError, match=rf"'{theirs}' in the list .*'{mine}'.*exact_ids=True \(--exact-ids\)"):
            match_ids([7, theirs, None], known, "the list", "item")
        with pytest.raises(LogError, match="exact_ids"):
            match_ids([theirs], known, "the query", "user")
        assert match_ids([theirs], known, "the list", "item", exact_ids=True).tolist() == [-1]


def test_unknown_ids_are_ordinary(caplog):
    known = vocabulary(["0101", "101", "0102", "A7", "1234567890.1740819600", "1.5"])
    asked = ["101", "0101", "103", "0103", "0A7", "a7", "1234567890.1740819601", "1.05", "9" * 400, None, "101"]
    with caplog.at_level(logging.DEBUG, "daskrec.matching"):
        codes = match_ids(asked, known, "the list", "item")
    assert (codes >= 0).tolist() == [True, True, *[False] * 8, True]
    assert caplog.messages == ["Matched 2 of the 9 items in the list"]


@pytest.mark.parametrize("start", [6034120000000000, 10**17, 2**62])
def test_long_ids_from_a_counter_raise_no_alarm_unless_all_are_round(start):
    ids = start + np.random.default_rng(0).permutation(5000)
    known = vocabulary(ids[:3000])
    assert (match_ids(ids[3000:], known, "the batch", "user") == -1).all()
    for one in ids[3000:3100]:
        assert match_ids([one], known, "the query", "user").tolist() == [-1]
    cut = [int(str(one)[:15].ljust(len(str(one)), "0")) for one in start + np.arange(1, 50_000, 1001)]
    with pytest.raises(LogError, match="rounding"):
        match_ids(cut, vocabulary(start + np.arange(1, 50_000, 2)), "the batch", "user")


def test_a_list_of_which_nothing_matches_can_be_refused():
    with pytest.raises(LogError, match=r"No item in the list is in the log. It has 'tea', and the log has 1, 2"):
        match_ids(["tea"], vocabulary([1, 2]), "the list", "item", require_some=True, exact_ids=True)


@given(st.sets(st.text("01.é", min_size=1, max_size=4), min_size=1), st.lists(st.text("01.é", max_size=4), min_size=1))
def test_text_is_searched_as_bisect_does(known, wanted):
    ordered = sorted(known)
    ids = SortedIds(pa.array(["cut off", *ordered], TEXT)[1:])
    assert ids.places(pa.array(wanted, TEXT)).tolist() == [bisect.bisect_left(ordered, text) for text in wanted]
    assert ids.padded_widths == sorted({len(text.encode()) for text in known if text[0] == "0"})

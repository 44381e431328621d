import re
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskrec.errors import LogError
from daskrec.ids.types import as_text, canonical, labels, narrow


@pytest.mark.parametrize(
    "array",
    [
        pa.array([17850, None, -3], pa.int32()),
        pa.array([17850.0, np.nan, -3.0]),
        pa.array([17850.0, None, -3.0], pa.float32()),
        pa.array([Decimal("17850.00"), None, Decimal("-3.00")]),
        pa.array([" 17850\xa0", "  ", "-3.0"]),
        pa.array(["1.7850e+04", "", "-3"]),
        pa.array([b"17850", None, b"-3"]),
        pa.array(["17850", None, "-3"], pa.string_view()),
        pa.DictionaryArray.from_arrays([2, None, 0], ["-3", "4.71E+12", "17850"]),
        pa.chunked_array([pa.array(["17850", None]).dictionary_encode(), pa.array(["-3"]).dictionary_encode()]),
        pa.array(["x", "17850", None, "-3"], pa.large_string())[1:],
    ],
    ids=lambda array: str(array.type),
)
def test_one_whole_number_is_one_id_in_any_type(array):
    assert canonical(array).equals(pa.array([17850, None, -3]))


@pytest.mark.parametrize(
    "ids",
    [["007", "7"], ["1.10", "1.1"], ["0x1F", "31"], ["+5", "5"], ["-0", "0"], ["a", "A"], ["1E5", "NA", "None", "nan"]],
)
def test_ids_are_labels(ids):
    assert canonical(pa.array(ids)).to_pylist() == ids
    assert canonical(pa.array(ids[::-1])).to_pylist() == ids[::-1]


def test_large_integers_stay_exact():
    assert canonical(pa.array([2**53, None, 2**53 + 1])).to_pylist() == [2**53, None, 2**53 + 1]
    assert canonical(pa.array([2**64 - 1, 1], pa.uint64())).to_pylist() == [str(2**64 - 1), "1"]
    assert canonical(pa.array([Decimal(10**20), Decimal("1.50")])).to_pylist() == [str(10**20), "1.50"]
    assert narrow(labels([2**64 - 1, 1])).equals(pa.array([2**64 - 1, 1], pa.uint64()))
    assert narrow(labels([2**64 - 1, -1])).type == pa.large_string()


@pytest.mark.parametrize(
    "ids",
    [[2.0**53], np.float32([2**24]), [np.inf], ["9007199254740992.0"], ["4.71E+12"], ["4,71E+12"], ["a", "5E+12"]],
    ids=str,
)
def test_rounded_ids_are_refused(ids):
    with pytest.raises(LogError, match="may have been merged"):
        labels(ids)


def test_queries_take_any_container():
    for ids in ([1, 2], (1.0, "2"), np.int8([1, 2]), pd.Series([1, 2], dtype="Int64"), pd.Index(["1", "2"])):
        assert labels(ids).equals(pa.array([1, 2]))
    assert labels("ann").to_pylist() == ["ann"]
    assert labels(np.int64(7)).to_pylist() == labels(np.array(7)).to_pylist() == [7]
    assert labels([1, "a ", 2.0, None, pd.NA, 1.5]).to_pylist() == ["1", "a", "2", None, None, "1.5"]
    assert labels([]).type == pa.int64()
    one = uuid.UUID(int=5)
    assert labels([one]).equals(canonical(pa.array([one.bytes], pa.uuid())))
    with pytest.raises(LogError, match="one"):
        labels([[1, 2]])


@settings(max_examples=300)
@given(st.lists(st.text("0019-. x\xa0", max_size=4) | st.integers(-(2**65), 2**65).map(str), max_size=4))
def test_text_follows_the_rules_whatever_its_neighbours(ids):
    expected = [re.sub(r"^(0|-?[1-9]\d*)\.0+$", r"\1", text.strip()) or None for text in ids]
    assert as_text(canonical(pa.array(ids, pa.string()))).to_pylist() == expected
    assert as_text(labels(ids)).to_pylist() == expected

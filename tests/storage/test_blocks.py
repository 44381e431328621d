"""Lists of blocks that are opened as they are read."""

from operator import getitem

import pytest

from daskrec.engine import Call
from daskrec.storage.blocks import BlockRef, Blocks


def test_an_index_error_in_a_block_is_not_taken_for_the_end_of_the_list():
    assert list(Blocks([BlockRef.of(1), Call(getitem, (2,), 0), 3])) == [1, 2, 3]
    with pytest.raises(IndexError):
        list(Blocks([BlockRef.of(1), Call(getitem, (2,), 5), 3]))

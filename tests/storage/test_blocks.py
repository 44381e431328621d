"""Lists of blocks that are opened as they are read."""

import pickle
import weakref
from operator import getitem
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

from daskrec.engine import Call, span
from daskrec.storage import locations
from daskrec.storage.blocks import BlockRef, Blocks
from daskrec.storage.locations import mapped
from daskrec.storage.row_blocks import RowBlocks
from daskrec.storage.scratch import remove_with


def test_an_index_error_in_a_block_is_not_taken_for_the_end_of_the_list():
    assert list(Blocks([BlockRef.of(1), Call(getitem, (2,), 0), 3])) == [1, 2, 3]
    with pytest.raises(IndexError):
        list(Blocks([BlockRef.of(1), Call(getitem, (2,), 5), 3]))


@pytest.mark.parametrize("ids", [range(10_000), [f"user{number}" for number in range(10_000)]])
def test_a_few_ids_travel_without_the_rest_of_their_block(ids):
    table = RowBlocks.of(pa.array(ids))
    for some, expected in (table.rows([5]), ids[5:6]), (span(table, 5, 8).open(), ids[5:8]):
        assert some.to_pylist() == list(expected)
        assert len(pickle.dumps(some)) < 1000


def test_numpy_reads_a_table_as_its_rows():
    rows = np.arange(12).reshape(6, 2)
    table = RowBlocks(np.array([0, 4, 6]), [BlockRef.of(rows[:4]), BlockRef.of(rows[4:])])
    assert np.asarray(table).tolist() == rows.tolist()
    assert np.asarray(table, np.float32).dtype == np.float32


def test_a_scratch_file_that_was_still_mapped_on_windows_goes_with_the_next_one(tmp_path):
    owners = [set(), set()]
    for number in range(2):
        (tmp_path / str(number)).touch()
        remove_with(owners[number], str(tmp_path / str(number)))
    with mock.patch.object(Path, "unlink", side_effect=PermissionError):
        owners.pop()
    assert len(list(tmp_path.iterdir())) == 2
    owners.pop()
    assert not list(tmp_path.iterdir())


def test_a_small_array_of_a_spilled_block_does_not_keep_its_file_mapped(monkeypatch):
    maps = []

    def watched(file):
        view = mapped(file)
        maps.append(weakref.ref(view.obj))
        return view

    monkeypatch.setattr(locations, "mapped", watched)
    rows, summary = BlockRef.spill((np.arange(100_000), np.arange(5)), allowance=0).open()
    assert maps[0]() is not None
    del rows
    assert maps[0]() is None
    summary += 1
    assert summary.tolist() == [1, 2, 3, 4, 5]

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daskrec.ids import to_pandas as conversion


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_small_table_converts_as_a_large_one_does_and_can_be_changed(monkeypatch, rows):
    text = pa.array(["007", None, "é"], pa.large_string())
    table = pa.table({"a": [2**60, 1, 2], "b": text, "c": np.float32([1, 2, 3]), "d": [None, 1, 2]})[:rows]
    quick = conversion.to_pandas(table)
    changed = conversion.to_pandas(table)
    changed.iloc[:1] = [5, "x", 0.5, 5]
    changed.columns.name = "changed"
    pd.testing.assert_frame_equal(conversion.to_pandas(table), quick)
    monkeypatch.setattr(conversion, "FEW_ROWS", -1)
    pd.testing.assert_frame_equal(conversion.to_pandas(table), quick)
    assert quick.columns.name is None


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64(), pa.large_string()])
def test_a_small_table_keeps_its_ids_exact_beside_a_missing_one(monkeypatch, kind):
    table = pa.table({"item": pa.array([2**60 + 1, None]).cast(kind), "b": [0.5, 1]}, metadata={"nullable": "true"})
    quick = conversion.to_pandas(table)
    assert int(quick["item"][0]) == 2**60 + 1 and pd.isna(quick["item"][1])
    monkeypatch.setattr(conversion, "FEW_ROWS", -1)
    pd.testing.assert_frame_equal(conversion.to_pandas(table), quick)

import os

import pyarrow as pa
import pytest

from daskrec.errors import StoreError
from daskrec.io.results import Results


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["lists.csv", "parts"])
def test_a_pipe_is_not_replaced(name, tmp_path):
    os.mkfifo(tmp_path / name)
    with pytest.raises(StoreError, match="pipe or a device"):
        Results.of(pa.table({"user": [1]})).write(tmp_path / name)
    assert (tmp_path / name).is_fifo()

"""The CSV files that daskrec writes read back with the ids and names that went in."""

import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from daskrec.ids.types import TEXT, labels
from daskrec.ingest import read_ids, read_table
from daskrec.io.results import Results

CELLS = st.text("'=+-@\"\\,;|: a7é\n", min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5))
@example([("-7", "'-7"), ("=A1", "''=A1"), ("007", "+49")])
@example([('="7"', '="7"')])
def test_ids_and_names_read_back(tmp_path_factory, rows):
    ids = labels([row[0] for row in rows])
    table = pa.table({"item": ids, "rank": range(len(rows)), "name": pa.array([row[1] for row in rows], TEXT)})
    path = tmp_path_factory.mktemp("written") / "list.csv"
    Results.of(table).write(path)
    assert read_table(path, ids=["item"], numeric=False).select([0, 2]).to_pydict() == table.select([0, 2]).to_pydict()
    assert read_ids(path, "item").to_pylist() == ids.unique().to_pylist()

"""Files and DataFrames to logs, side tables and id lists."""

from daskrec.io.id_lists import read_ids
from daskrec.io.ids import alike, as_text, labels
from daskrec.io.log import Log
from daskrec.io.preview import preview
from daskrec.io.read import read_log
from daskrec.io.rows import Rows
from daskrec.io.tables import read_features, read_table

__all__ = [
    "Log",
    "Rows",
    "alike",
    "as_text",
    "labels",
    "preview",
    "read_features",
    "read_ids",
    "read_log",
    "read_table",
]

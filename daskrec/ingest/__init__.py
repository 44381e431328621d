"""Files and DataFrames to logs, side tables and id lists."""

from daskrec.ingest.id_lists import read_ids
from daskrec.ingest.log import Log
from daskrec.ingest.preview import preview
from daskrec.ingest.read import read_log
from daskrec.ingest.rows import Rows
from daskrec.ingest.tables import read_features, read_table

__all__ = [
    "Log",
    "Rows",
    "preview",
    "read_features",
    "read_ids",
    "read_log",
    "read_table",
]

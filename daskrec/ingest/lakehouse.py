"""Delta and Iceberg tables, read by their own libraries, which know which rows are live."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ingest.arrow_input import StreamInput, naming_errors, needed_columns, with_event_columns
from daskrec.ingest.inputs import Column
from daskrec.storage.urls import without_secrets

_TABLE_CLASSES = {"deltalake": ("deltalake", "DeltaTable"), "pyiceberg": ("pyiceberg.table", "Table")}
_EXTRAS = {"deltalake": "delta", "pyiceberg": "iceberg"}


def library_of(source: Any) -> str | None:
    """The library whose table object this is, if any."""
    for library, (module, name) in _TABLE_CLASSES.items():
        if isinstance(source, getattr(sys.modules.get(module), name, ())):
            return library
    return None


def load_table(library: str, location: str) -> Any:
    """Open a table with its library. `location` is its folder or, for Iceberg, a metadata file."""
    try:
        module = import_module(_TABLE_CLASSES[library][0])
    except ImportError:
        extra = _EXTRAS[library]
        raise LogError(f"{location}: to read {extra.title()} tables, run: pip install 'daskrec[{extra}]'") from None
    with naming_errors(location):
        if library == "deltalake":
            return module.DeltaTable(location)
        try:
            return module.StaticTable.from_metadata(location)
        except FileNotFoundError as error:
            if "version-hint" not in str(error):
                raise
    raise LogError(
        f"{location}: this is an Iceberg table whose catalog knows its current version. Pass the table, as in "
        "read_log(catalog.load_table('shop.sales'), ...), or the path of its current metadata/*.metadata.json file."
    )


def open_table(table: Any, keep: Sequence[Column] | None) -> StreamInput:
    """The live rows of a table. `keep` is as in `StreamInput.open`, and other columns are not read."""
    is_delta = library_of(table) == "deltalake"
    name = without_secrets(table.table_uri if is_delta else table.location()).rstrip("/")
    name = _as_path(unquote(name) if is_delta else name)
    with naming_errors(name):
        names = _columns_to_read([field.name for field in table.schema().fields], keep)
        rows = _delta_rows(table, names) if is_delta else _iceberg_rows(table, names)
    return StreamInput.open(rows, keep, name)


def _as_path(location: str) -> str:
    """A file:// location as this system writes its paths. Any other stays as it is."""
    from urllib.request import url2pathname

    path = location.removeprefix("file://")
    return location if path == location else url2pathname(quote(path, safe="/:"))


def _delta_rows(table: Any, names: list[str]) -> Any:
    """The live rows, by a query. `to_pyarrow_dataset` would not apply deletion vectors or renamed columns."""
    quoted = ", ".join('"' + column.replace('"', '""') + '"' for column in names)
    return import_module("deltalake").QueryBuilder().register("log", table).execute(f"select {quoted} from log")


def _iceberg_rows(table: Any, names: list[str]) -> pa.RecordBatchReader:
    """The live rows, one data file at a time. The scan's own reader would run ahead and hold the whole table."""
    arrow = import_module("pyiceberg.io.pyarrow")
    scan = table.scan(selected_fields=tuple(names))
    reader = arrow.ArrowScan(scan.table_metadata, scan.io, scan.projection(), scan.row_filter)
    schema = arrow.schema_to_pyarrow(scan.projection())
    batches = (batch.cast(schema) for file in scan.plan_files() for batch in reader.to_record_batches([file]))
    return pa.RecordBatchReader.from_batches(schema, batches)


def _columns_to_read(names: list[str], keep: Sequence[Column] | None) -> list[str]:
    """The columns to ask the table for. Positions need all of them, and so does the error about a missing name."""
    if not keep or any(str(column).isdecimal() or not needed_columns(names, [column]) for column in keep):
        return names
    return [names[position] for position in with_event_columns(names, needed_columns(names, keep))]

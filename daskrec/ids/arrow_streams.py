"""Other libraries' tables and columns, through Arrow's stream interface. None of those libraries is imported."""

import sys
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd


def is_stream(source: Any) -> bool:
    """Whether this is, say, a Polars frame, an Arrow table, a DuckDB relation or an ADBC cursor. pandas is not."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(source, pandas.DataFrame | pandas.Series | pandas.Index):
        return False
    return any(hasattr(type(source), name) for name in ("__arrow_c_stream__", "fetch_record_batch", "collect_batches"))


def exporter(source: Any) -> Any:
    """The object with `__arrow_c_stream__`: the source itself, a cursor's result, or a lazy Polars frame's batches."""
    if hasattr(type(source), "__arrow_c_stream__"):
        return source
    return source.fetch_record_batch() if hasattr(type(source), "fetch_record_batch") else source.collect_batches()


def gathered(source: Any) -> pa.Table | pa.ChunkedArray:
    """All of a stream: a table if it has named columns, and else its one column."""
    found = pa.chunked_array(exporter(source))
    found = found.cast(plain_type(found.type))
    return pa.Table.from_struct_array(found) if pa.types.is_struct(found.type) else found


def in_pandas(source: Any) -> "pd.DataFrame | pd.Series | Any":
    """A small stream as a pandas frame or Series, with integers that stay exact beside nulls. All else as it is."""
    if not is_stream(source):
        return source
    import pandas as pd

    def exact(kind: pa.DataType) -> Any:
        return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None

    return gathered(source).to_pandas(types_mapper=exact)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Without the string views that Polars exports, for which Arrow lacks many functions."""
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, plain_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(plain_type(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(plain_type(kind.value_type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(plain_type(kind.value_type), kind.list_size)
    return kind

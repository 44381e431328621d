"""Arrow tables as pandas DataFrames."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec.ids.types import TEXT

if TYPE_CHECKING:
    import pandas as pd

FEW_ROWS = 10_000
_NUMBERS = {kind.id for kind in (pa.int64(), pa.uint64(), pa.float32(), pa.float64())}


@cache
def text_type() -> Any:
    """pandas 3's string type, in pandas 2 as well."""
    import pandas as pd

    return pd.StringDtype("pyarrow", na_value=np.nan)


def to_pandas(table: pa.Table) -> "pd.DataFrame":
    """The table as a DataFrame. With "nullable" in its metadata, a missing id does not turn integers into floats."""
    import pandas as pd

    metadata = table.schema.metadata or {}
    small = len(table) <= FEW_ROWS and table.num_columns <= 8
    nullable = b"nullable" in metadata
    simple = small and metadata.keys() <= {b"nullable"} and hasattr(pd.api, "internals")
    if simple and (frame := _quickly(table, nullable)) is not None:
        return frame
    types = dict.fromkeys([TEXT, pa.string()], text_type())
    if nullable:
        types |= {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(types_mapper=types.get, use_threads=False)


def _quickly(table: pa.Table, nullable: bool) -> "pd.DataFrame | None":
    """Build a small DataFrame directly, as pandas 3 allows. Arrow's conversion would take a third of a query's time."""
    import pandas as pd

    blocks = []
    for place, column in enumerate(table.columns):
        if (kind := column.type) == TEXT:
            blocks.append((pd.arrays.ArrowStringArray(column, dtype=text_type()), np.array([place])))
        elif nullable and kind in (pa.int64(), pa.uint64()):
            missing = column.is_null().to_numpy()
            integers = pd.arrays.IntegerArray(np.array(column.fill_null(0).to_numpy()), missing)
            blocks.append((integers, np.array([place])))
        elif kind.id in _NUMBERS:
            blocks.append((np.array(column.to_numpy(), ndmin=2), np.array([place])))
        else:
            return None
    names = _names(tuple(table.column_names)).view()
    return pd.api.internals.create_dataframe_from_blocks(blocks, pd.RangeIndex(len(table)), names)


@lru_cache(64)
def _names(names: tuple[str, ...]) -> "pd.Index":
    import pandas as pd

    return pd.Index(names)

"""pandas and Dask DataFrames as inputs."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import methodcaller
from typing import Any, Self

import pyarrow as pa

from daskrec.ingest import inputs
from daskrec.ingest.inputs import Arrays, Input, Piece, even_cuts
from daskrec.ingest.numbers import typed_number
from daskrec.storage.blocks import BlockRef


def is_frame(source: Any) -> bool:
    """Whether this is a pandas or a Dask DataFrame, without importing either."""
    modules = (sys.modules.get(name) for name in ("pandas", "dask.dataframe"))
    return any(isinstance(source, getattr(module, "DataFrame", ())) for module in modules)


@dataclass(eq=False)
class FrameInput(Input):
    """The spans of a pandas DataFrame are blocks of its rows. A Dask one is itself the span of each partition."""

    frame: Any

    @classmethod
    def open(cls, frame: Any) -> Self:
        """A named index counts as columns, after the others."""
        meta = _without_lazy_rows(frame)
        levels = [name for name in meta.index.names if name is not None and name not in meta.columns]
        if levels:
            columns = [*meta.columns, *levels]
            frame = (frame.reset_index() if meta is not frame else frame.reset_index(levels))[columns]
            meta = _without_lazy_rows(frame)
        # A column of Python objects shows no type without its values, and counts as text.
        types = [to_arrow(meta.iloc[:0, i]).type for i in range(meta.shape[1])]
        types = [pa.string() if pa.null() in (kind, getattr(kind, "value_type", None)) else kind for kind in types]
        return cls("the DataFrame", [str(name) for name in meta.columns], frame, types=types)

    @property
    def lazy(self) -> bool:
        return hasattr(self.frame, "to_delayed")

    @property
    def has_rows(self) -> bool:
        return self.lazy or len(self.frame) > 0

    def pieces(self, fields: Sequence[int], weight: float) -> list[Piece]:
        """Pieces carry only the columns that they need, and an input without the frame."""
        used = sorted(set(fields))
        narrowed = replace(
            self,
            frame=self.frame[list(self.frame.columns[used])] if self.lazy else self.frame.iloc[:, used],
            names=[self.names[i] for i in used],
            types=[self.type_of(i) for i in used],
        )
        bare = replace(narrowed, frame=None)
        positions = tuple(map(used.index, fields))
        return [Piece(bare, positions, span, rows, weight) for span, rows in narrowed.spans(weight)]

    @property
    def estimated_rows(self) -> int:
        return self.frame.npartitions * inputs.PARTITION_ROWS if self.lazy else len(self.frame)

    def text_bytes(self, fields: Sequence[int]) -> float:
        """A Dask DataFrame keeps the partitions that its owner gave it, so nothing is computed to measure them."""
        return 0 if self.lazy else super().text_bytes(fields)

    def spans(self, weight: float = 1.0) -> list[tuple[Any, int]]:
        if self.lazy:
            optimized = self.frame.optimize()  # which settles the number of partitions
            return [(optimized, inputs.PARTITION_ROWS)] * optimized.npartitions
        cuts = even_cuts(len(self.frame), inputs.partition_rows(len(self.frame), weight))
        return [(BlockRef.of(self.frame.iloc[start:stop]), stop - start) for start, stop in cuts]

    def read(self, fields: list[int], span: Any) -> Iterator[Arrays]:
        yield [to_arrow(span.iloc[:, i]) for i in fields]

    def scan(self, fields: Sequence[int]) -> Iterator[Arrays]:
        for part in self.frame.partitions if self.lazy else [self.frame]:
            yield from self.read(list(fields), part.compute() if self.lazy else part)

    def head(self, fields: list[int]) -> Arrays:
        return next(self.read(fields, self.frame.head(4096) if not self.lazy else self._lazy_head))

    @cached_property
    def _lazy_head(self) -> Any:
        return (
            self.frame.partitions[0]
            .map_partitions(methodcaller("head", 4096), meta=_without_lazy_rows(self.frame))
            .compute()
        )


def _without_lazy_rows(frame: Any) -> Any:
    """A pandas frame itself, and for a Dask one an empty frame with its columns and index."""
    if not hasattr(frame, "to_delayed"):
        return frame
    from dask.dataframe.utils import make_meta

    return make_meta(frame)


def without_intervals(column: Any) -> Any:
    """The bands that `pd.cut` makes as categories with names such as 18.0 to 30.0, which Arrow can hold."""
    if not str(getattr(column.dtype, "categories", column).dtype).startswith("interval"):
        return column
    return column.astype("category").cat.rename_categories(lambda band: band_name(band.left, band.right))


def band_name(left: Any, right: Any) -> str:
    return f"{left} to {right}"


def to_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    """A pandas Series, without a copy if Arrow backs it."""
    column = without_intervals(column)
    values = getattr(column.dtype, "categories", column).dtype
    if str(values).startswith("period"):
        column = column.astype(values).dt.start_time
    elif str(column.dtype).startswith("Sparse"):
        column = column.sparse.to_dense()
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Python objects of mixed types: as text, they are read like the cells of a file.
        return pa.array(map(_cell, column), pa.large_string())


def _cell(value: Any) -> str | None:
    missing = value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))
    if missing:
        return None
    return typed_number(value) if isinstance(value, float) else str(value)

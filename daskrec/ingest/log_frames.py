"""The Dask DataFrame of a log's rows: how it is read, and how steps are applied to its partitions.

Each partition is made by `Rows.to_frame`. Its ids are int64 if all of them are integers, and else text. A text file
does not tell which in advance, so the frame's `meta` says text wherever the sources' types leave it open.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from daskrec.engine._compat import CHANGED
from daskrec.ids.types import TEXT
from daskrec.ingest.cleaning import Cleaner
from daskrec.ingest.frame_tasks import Opaque
from daskrec.ingest.frames import is_frame, to_arrow
from daskrec.ingest.inputs import Partition, Piece
from daskrec.ingest.parquet import ParquetInput
from daskrec.ingest.rows import Rows
from daskrec.storage.blocks import BlockRef, opened

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


def read_frame(partitions: Sequence[Partition], cleaner: Cleaner) -> "dd.DataFrame":
    """The clean rows of these partitions, in order."""
    plain = type(cleaner) is Cleaner  # after a join, ids may come from the other table
    types = [pa.int64() if plain and has_integer_ids(partitions, side) else TEXT for side in (0, 1)]
    nothing = cleaner.nothing()
    meta = replace(nothing, users=pa.array([], types[0]), items=pa.array([], types[1])).to_frame(cleaner.number)
    first = partitions[0][0]
    how = Opaque(cleaner)
    if (source := given_frame(partitions)) is not None:
        return _map(source, _clean_given, Opaque(replace(first, span=None)), how, meta=meta)
    # Our checks extend Dask's Parquet engine, which Dask does not promise to keep. `from_map` reads the same rows.
    with suppress(*CHANGED):
        from daskrec.ingest import dask_parquet

        if dask_parquet.is_ordinary(partitions):
            return _map(dask_parquet.read(partitions), _clean_parquet, Opaque(first), how, meta=meta)
    return _from_map(_read, [Opaque(pieces) for pieces in partitions], how, meta=meta, label="read")


def given_frame(partitions: Sequence[Partition]) -> "dd.DataFrame | None":
    """The user's own Dask DataFrame, if the log is made of one."""
    span = partitions[0][0].span
    return span if is_frame(span) else None


def has_integer_ids(partitions: Sequence[Partition], side: int) -> bool:
    """Whether the sources' types promise that all users (side 0) or all items (side 1) fit an int64."""
    types = {piece.input.type_of(piece.fields[side]) for pieces in partitions for piece in pieces}
    return all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in types)


def map_rows(
    frame: "dd.DataFrame", step: Callable[..., Rows], args: Sequence[Any], meta: "pd.DataFrame"
) -> "dd.DataFrame":
    """`step(rows, *args)` of each partition. BlockRefs among the arguments are opened."""
    return _map(frame, _apply_step, Opaque((step, args)), meta=meta)


def from_blocks(blocks: Sequence[BlockRef[Rows]], meta: "pd.DataFrame") -> "dd.DataFrame":
    """A frame of rows that have been read already."""
    return _from_map(_reopen, blocks, _number(meta), meta=meta, label="recall")


def _from_map(function: Callable[..., Any], inputs: Sequence[Any], *args: Any, **options: Any) -> "dd.DataFrame":
    import dask
    import dask.dataframe as dd

    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(function, inputs, args=args, enforce_metadata=False, **options)


def _map(frame: "dd.DataFrame", function: Callable[..., Any], *args: Any, meta: "pd.DataFrame") -> "dd.DataFrame":
    return frame.map_partitions(function, *args, meta=meta, enforce_metadata=False, clear_divisions=True)


def _read(pieces: Opaque[Partition], cleaner: Opaque[Cleaner]) -> "pd.DataFrame":
    return cleaner.value.read(pieces.value).to_frame(cleaner.value.number)


def _clean_given(partition: "pd.DataFrame", piece: Opaque[Piece], cleaner: Opaque[Cleaner]) -> "pd.DataFrame":
    return _read(Opaque((replace(piece.value, span=partition),)), cleaner)


def _clean_parquet(partition: "pd.DataFrame", first: Opaque[Piece], cleaner: Opaque[Cleaner]) -> "pd.DataFrame":
    """Clean a partition of `dd.read_parquet`. All its files have the same columns, so `first` describes this one."""
    source = first.value.input
    fields = first.value.fields
    assert isinstance(source, ParquetInput)
    arrays = [to_arrow(partition[source.names[position]]) for position in fields]
    rows = cleaner.value.clean(replace(source, name=partition.attrs["file"]), fields, arrays)
    return rows.to_frame(cleaner.value.number)


def _apply_step(partition: "pd.DataFrame", call: Opaque[tuple[Callable[..., Rows], Sequence[Any]]]) -> "pd.DataFrame":
    step, args = call.value
    return Rows.from_frame(partition).after(step, *map(opened, args)).to_frame(_number(partition))


def _reopen(block: BlockRef[Rows], number: str) -> "pd.DataFrame":
    return block.open().to_frame(number)


def _number(partition: "pd.DataFrame") -> str:
    return "rating" if "rating" in partition.columns else "value"

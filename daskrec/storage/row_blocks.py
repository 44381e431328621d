"""A table that is cut into blocks of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from daskrec.kernels.jit import Array
from daskrec.storage.blocks import BlockRef

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class RowBlocks(Generic[T]):
    """Block i holds the rows from divisions[i] up to divisions[i + 1].

    A block is a NumPy or Arrow array, or anything that is indexed like one and has a class method `stack`.
    """

    divisions: Array
    blocks: list[BlockRef[T]]

    @classmethod
    def of(cls, table: T) -> "RowBlocks[T]":
        """A table that is in memory, as one block."""
        return cls(np.array([0, len(table)]), [BlockRef.of(table)])  # type: ignore[arg-type]

    def __len__(self) -> int:
        return int(self.divisions[-1])

    def ranges(self) -> list[tuple[int, int]]:
        return list(pairwise(self.divisions.tolist()))

    def __iter__(self) -> Iterator[T]:
        """The blocks, opened one at a time."""
        return (block.open() for block in self.blocks)

    def localize(self) -> "RowBlocks[T]":
        """Move every block to this process or its scratch folder."""
        for block in self.blocks:
            block.localize()
        return self

    def whole(self) -> T:
        """The table as one block, in this process."""
        return stack(list(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """`whole`, for NumPy, which would otherwise wrap this object itself in an array."""
        return np.asarray(self.whole(), dtype, copy=copy)

    def map(self, function: Callable[..., Any], *args: Any) -> "RowBlocks[Any]":
        """Apply a function to each block, where the block is. The results stay there, and are never spilled."""
        return RowBlocks(self.divisions, [block.map(function, *args) for block in self.blocks])

    def rows(self, rows: Array) -> T:
        """Any rows, in the order given. Only those rows come to this process."""
        rows = np.asarray(rows, np.intp)
        if len(rows) == 1:
            owner = self.divisions.searchsorted(rows[0], side="right") - 1
            return self.blocks[owner].map(_one_row, int(rows[0] - self.divisions[owner])).open()
        if len(self.blocks) == 1 or not len(rows):
            return self.blocks[0].map(_take, rows).open()
        owners = np.searchsorted(self.divisions, rows, side="right") - 1
        order = np.argsort(owners.astype(np.uint16 if len(self.blocks) < 2**16 else np.intp), kind="stable")
        groups = np.split(rows[order], np.cumsum(np.bincount(owners))[:-1])
        parts = [self.blocks[i].map(_take, group - self.divisions[i]) for i, group in enumerate(groups) if len(group)]
        gathered = stack([part.open() for part in parts])
        if (owners[1:] >= owners[:-1]).all():
            return gathered
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return _take(gathered, back)


def stack(blocks: Sequence[Any]) -> Any:
    """Join blocks into one, in order."""
    blocks = list(blocks)
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    return pa.concat_arrays(blocks) if isinstance(blocks[0], pa.Array) else type(blocks[0]).stack(blocks)


def cut(block: Any, start: int, stop: int) -> Any:
    """A range of a block's rows that pickles without the other rows, which a slice of an Arrow array would not."""
    rows = block[start:stop]
    return pa.concat_arrays([rows]) if isinstance(rows, pa.Array) else rows


def _take(block: Any, rows: Array) -> Any:
    return block.take(rows) if isinstance(block, pa.Array) else block[rows]


def _one_row(block: Any, row: int) -> Any:
    """Take a single row by a slice, which is several times quicker than an index array."""
    found = cut(block, row, row + 1)
    return found.copy() if isinstance(found, np.ndarray) else found

"""A table cut into stripes of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from daskrec.engine.graphs import Inline, Opened, piece
from daskrec.engine.held import Held, hold
from daskrec.engine.resources import resources
from daskrec.kernels.jit import Array
from daskrec.kernels.stripe import Stripe

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Striped(Generic[T]):
    """Block i holds rows bounds[i]..bounds[i + 1]. Blocks are arrays, or index like them and have a `stack`."""

    bounds: Array
    blocks: list[Held[T]]

    @classmethod
    def of(cls, table: T) -> "Striped[T]":
        """A table that is in memory, as one block."""
        return cls(np.array([0, len(table)]), [hold(table)])  # type: ignore[arg-type]

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def ranges(self) -> list[tuple[int, int]]:
        return list(pairwise(self.bounds.tolist()))

    def __iter__(self) -> Iterator[T]:
        """The blocks, fetched one at a time."""
        return (block.get() for block in self.blocks)

    def bring(self) -> "Striped[T]":
        return Striped(self.bounds, [block.bring() for block in self.blocks])

    def whole(self) -> T:
        return stack(list(self))

    def map(self, function: Callable[[T], Any]) -> "Striped[Any]":
        """Apply a function to each block, here and now."""
        return Striped(self.bounds, [hold(function(block), spill=True) for block in self])

    def rows(self, rows: Array) -> T:
        """Any rows, in the order given, gathered in this process."""
        rows = np.asarray(rows, np.intp)
        if len(rows) == 1:
            owner = self.bounds.searchsorted(rows[0], side="right") - 1
            place = int(rows[0] - self.bounds[owner])
            found = _slice(self.blocks[owner].get(), place, place + 1)
            return found.copy() if isinstance(found, np.ndarray) else found  # type: ignore[return-value]
        if len(self.blocks) == 1:
            return self.blocks[0].get()[rows]  # type: ignore[index,no-any-return]
        return _gather(Opened(self.blocks), self.bounds, rows)

    def copy_rows(self, rows: Array, out: Array) -> None:
        """out[i] = row rows[i] of an array table, wherever that is not −1."""
        for block, (start, stop) in zip(self.blocks, self.ranges(), strict=True):
            if len(here := np.flatnonzero((rows >= start) & (rows < stop))):
                out[here] = np.take(block.get(), rows[here] - start, axis=0)  # type: ignore[call-overload]

    def span(self, start: int, stop: int) -> Any:
        """Rows start..stop, as an argument for a task."""
        parts = [
            block
            if start <= low and high <= stop
            else piece("cut", _slice, block, max(start, low) - low, min(stop, high) - low)
            for block, (low, high) in zip(self.blocks, self.ranges(), strict=True)
            if low < stop and start < high
        ]
        return parts[0] if len(parts) == 1 else Inline(stack, [parts])


class Side(NamedTuple):
    """A matrix by user or by item, and the pairs in each row."""

    stripes: Striped[Stripe]
    counts: Array


def _slice(block: Any, start: int, stop: int) -> Any:
    return block[start:stop]


def stack(blocks: Sequence[Any]) -> Any:
    blocks = list(blocks)
    if len(blocks) == 1:
        return blocks[0]
    return np.concatenate(blocks) if isinstance(blocks[0], np.ndarray) else type(blocks[0]).stack(blocks)


def _gather(blocks: Sequence[Any], bounds: Array, rows: Array) -> Any:
    """Rows of a striped table in the order given, opening one block at a time."""
    owners = np.searchsorted(bounds, rows, side="right") - 1
    first, last = (owners.min(), owners.max()) if len(rows) else (0, 0)
    if first == last:
        return blocks[first][rows - bounds[first]]
    order = np.argsort(owners.astype(np.uint16 if len(bounds) < 2**16 else np.intp), kind="stable")
    groups = np.split(rows[order], np.cumsum(np.bincount(owners))[:-1])
    gathered = stack([blocks[i][group - bounds[i]] for i, group in enumerate(groups) if len(group)])
    if (owners[1:] >= owners[:-1]).all():
        return gathered
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return gathered[back]


def recut(bounds: Array, row_bytes: Array, limit: float | None = None) -> Array:
    """These bounds and more, so that no range's rows take much over `limit` bytes: by default, what a task has."""
    limit = limit or resources().task_bytes
    spent = np.concatenate(([0], np.cumsum(row_bytes, dtype=np.float64)))
    cuts = [bounds]
    for start, stop in pairwise(bounds):
        parts = int((spent[stop] - spent[start]) // limit) + 1
        cuts.append(np.searchsorted(spent, np.linspace(spent[start], spent[stop], parts + 1)[1:-1]))
    return np.unique(np.concatenate(cuts))

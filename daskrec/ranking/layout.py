"""From lists of item codes to tables, or plain Python values, with ids in them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.ids.types import TEXT
from daskrec.kernels.csr import offsets
from daskrec.kernels.jit import Array
from daskrec.ranking.ranker import Lists

SOURCES = pa.array(["model", "popular"], TEXT)

Entries = list[dict[str, Any]]


@dataclass(frozen=True)
class Layout:
    """The columns of a table of lists.

    items, names: by code. wide: one row for each list, with this many places. With None, one row for each place.
    owner, listed: the names of the column that says whose list it is, and of the one with its items.
    """

    items: pa.Array
    names: pa.Array | None = None
    wide: int | None = None
    owner: str = "user"
    listed: str = "item"

    def for_items(self, listed: str) -> "Layout":
        """The layout of lists that belong to an item."""
        return Layout(self.items, self.names, self.wide, "item", listed)

    def table(self, owners: pa.Array, lists: Lists, **more: Array) -> pa.Table:
        """more: further columns of a long table, each with the shape of `lists.items`."""
        if self.wide is not None:
            return self._wide(owners, lists.items, self.wide)
        filled = lists.items >= 0
        rows, places = filled.nonzero()
        items = pa.array(lists.items[filled])
        columns = {self.owner: owners.take(rows), self.listed: self.items.take(items), "score": lists.scores[filled]}
        for name, values in more.items():
            columns[name] = values[filled]
        columns["rank"] = places + 1
        if self.owner == "user":
            columns["source"] = SOURCES.take((places >= lists.given[rows]).view(np.int8))
        if self.names is not None:
            columns["name"] = self.names.take(items)
        return pa.table(columns)

    def _wide(self, owners: pa.Array, items: Array, n: int) -> pa.Table:
        columns = {self.owner: owners}
        for place in range(min(n, items.shape[1])):
            codes = pa.array(items[:, place], mask=items[:, place] < 0)
            columns[f"{self.listed}_{place + 1}"] = self.items.take(codes)
            if self.names is not None:
                columns[f"name_{place + 1}"] = self.names.take(codes)
        return pa.table(columns, metadata={"nullable": "true"})

    def schema(self, user_type: pa.DataType) -> pa.Schema:
        shape = 0, self.wide or 1
        nothing = Lists(np.empty(shape, np.int32), np.empty(shape, np.float32), np.empty(0, np.int64))
        return self.table(pa.array([], user_type), nothing).schema


class PlainLayout:
    """Turns lists into plain Python values. For speed it keeps the ids and names as Python objects."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    @cached_property
    def _columns(self) -> list[Array]:
        columns = [self._layout.items] if self._layout.names is None else [self._layout.items, self._layout.names]
        return [np.fromiter(column.to_pylist(), object, len(column)) for column in columns]

    def entries(self, lists: Lists) -> list[Entries]:
        """For each list, a dict for each of its items."""
        filled = lists.items >= 0
        rows, places = filled.nonzero()
        codes = lists.items[filled]
        items, *names = (column[codes].tolist() for column in self._columns)
        columns = items, lists.scores[filled].tolist(), (places + 1).tolist(), (places < lists.given[rows]).tolist()
        entries = [
            {"item": item, "score": score, "rank": rank, "source": "model" if given else "popular"}
            for item, score, rank, given in zip(*columns, strict=True)
        ]
        for column in names:
            for entry, name in zip(entries, column, strict=True):
                entry["name"] = name
        return [entries[start:stop] for start, stop in pairwise(offsets(filled.sum(axis=1)).tolist())]

"""Lists as tables with ids in them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.ids.types import TEXT
from daskrec.kernels.csr import offsets
from daskrec.kernels.jit import Array
from daskrec.ranking.ranker import Lists

SOURCES = pa.array(["model", "popular"], TEXT)


@dataclass(frozen=True)
class Layout:
    """items, names: by code. wide: one row for each list, with this many places; else one row for each place.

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

    def records(self, lists: Lists) -> list[list[dict[str, Any]]]:
        """Each list as plain Python values, with a dict for each place."""
        filled = lists.items >= 0
        rows, places = filled.nonzero()
        codes = pa.array(lists.items[filled])
        items = self.items.take(codes).to_pylist()
        columns = items, lists.scores[filled].tolist(), (places + 1).tolist(), (places < lists.given[rows]).tolist()
        records = [
            {"item": item, "score": score, "rank": rank, "source": "model" if given else "popular"}
            for item, score, rank, given in zip(*columns, strict=True)
        ]
        if self.names is not None:
            for record, name in zip(records, self.names.take(codes).to_pylist(), strict=True):
                record["name"] = name
        return [records[start:stop] for start, stop in pairwise(offsets(filled.sum(axis=1)).tolist())]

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

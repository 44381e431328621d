"""One partition of a log as arrays: clean rows, and an account of those that were dropped."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.ids.to_pandas import text_type
from daskrec.ids.types import TEXT, alike, flat

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows in file order, with `read == len(rows) + sum(dropped.values())`.

    users, items: canonical ids without nulls, int64 or large_string. Partitions of one log may differ in type.
    values: float32, or None where each row counts 1.
    times: int64 microseconds since 1970 (UTC where the source has a zone), or None.
    extra: further columns by name, which follow the rows through filters.
    The arrays may be read-only views of Arrow's memory.
    """

    users: pa.Array
    items: pa.Array
    values: np.ndarray | None
    times: np.ndarray | None
    read: int
    dropped: dict[str, int] = field(default_factory=dict)
    extra: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.users)

    def __sizeof__(self) -> int:
        """What Dask takes for the size of a task's result."""
        arrays = self.users, self.items, self.values, self.times, *self.extra.values()
        return sum(array.nbytes for array in arrays if array is not None)

    @classmethod
    def from_frame(cls, partition: "pd.DataFrame") -> Self:
        """A view of a partition that `to_frame` made."""
        columns = {str(name): column.array for name, column in partition.items()}
        users, items = (flat(pa.array(columns.pop(role))) for role in ("user", "item"))
        numbers = {name: np.asarray(column) for name, column in columns.items()}
        values = numbers.pop("rating" if "rating" in numbers else "value", None)
        times = numbers.pop("time").view(np.int64) if "time" in numbers else None
        return cls(users, items, values, times, partition.attrs["read"], partition.attrs["dropped"], numbers)

    def to_frame(self, number: str) -> "pd.DataFrame":
        """A view as a partition of the log's frame, with the counts in its `attrs`. `number` names the values."""
        import pandas as pd

        columns = {"user": _id_column(self.users), "item": _id_column(self.items)}
        if self.values is not None:
            columns[number] = self.values
        if self.times is not None:
            columns["time"] = self.times.view("datetime64[us]")
        partition = pd.DataFrame(columns | self.extra, copy=False)
        partition.attrs = {"read": self.read, "dropped": self.dropped}
        return partition

    def keep(self, mask: np.ndarray | pa.Array, reason: str) -> Self:
        """The rows where `mask` is true. The others are counted under `reason`."""
        mask = np.asarray(mask, dtype=bool)
        lost = len(self) - int(np.count_nonzero(mask))
        if not lost:
            return self
        chosen = np.flatnonzero(mask)  # several times faster than a mask whose runs are short
        return type(self)(
            pc.take(self.users, chosen, boundscheck=False),
            pc.take(self.items, chosen, boundscheck=False),
            None if self.values is None else self.values[chosen],
            None if self.times is None else self.times[chosen],
            self.read,
            {**self.dropped, reason: self.dropped.get(reason, 0) + lost},
            {name: column[chosen] for name, column in self.extra.items()},
        )

    @classmethod
    def concat(cls, parts: Iterable[Self]) -> Self:
        """One or more Rows without `extra`, end to end. From an iterator, only one column at a time is held twice."""
        columns: list[list[Any]] = [[], [], [], []]
        read, dropped = 0, Counter[str]()
        for part in parts:
            for column, array in zip(columns, (part.users, part.items, part.values, part.times), strict=True):
                column.append(array)
            read += part.read
            dropped.update(part.dropped)
        users, items, values, times = (_joined(columns.pop(0)) for _ in range(4))
        return cls(users, items, values, times, read, dict(dropped))

    def table(self, names: Sequence[str], id_types: Sequence[pa.DataType]) -> pa.Table:
        """The user and the item, and where the log has them the value and the time."""
        columns = [self.users.cast(id_types[0]), self.items.cast(id_types[1])]
        if self.values is not None:
            columns.append(pa.array(self.values))
        if self.times is not None:
            columns.append(pa.array(self.times.view("datetime64[us]")))
        return pa.table(columns, list(names))


def _joined(arrays: list[Any]) -> Any:
    if len(arrays) == 1 or arrays[0] is None:
        return arrays[0]
    return np.concatenate(arrays) if isinstance(arrays[0], np.ndarray) else pa.concat_arrays(alike(*arrays))


def _id_column(ids: pa.Array) -> Any:
    import pandas as pd

    return pd.arrays.ArrowStringArray(ids, dtype=text_type()) if ids.type == TEXT else ids.to_numpy()

"""One partition of a log as arrays: clean rows, and an account of those that were dropped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.ids.to_pandas import text_type
from daskrec.ids.types import TEXT, alike, flat

if TYPE_CHECKING:
    import pandas as pd

# The columns of `Rows.extra` that readers fill.
EVENT = "event"  # each row's kind, as a dictionary array of text in lower case
INTEREST = "is interest"  # true where that kind is no purchase
ORDER = "order"  # canonical ids, null where a row has none
NO_PURCHASE = "not a purchase"


class FileRuns(NamedTuple):
    """Which file each row came from: the rows of `names[i]` end before the row `ends[i]`."""

    names: tuple[str, ...] = ()
    ends: tuple[int, ...] = ()

    def among(self, chosen: np.ndarray) -> "FileRuns":
        """The runs that are left when only these rows, which ascend, are kept."""
        return FileRuns(self.names, tuple(np.searchsorted(chosen, self.ends).tolist()))

    def followed_by(self, other: "FileRuns") -> "FileRuns":
        before = self.ends[-1] if self.ends else 0
        return FileRuns(self.names + other.names, (*self.ends, *(before + end for end in other.ends)))


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows in file order, with `read == len(rows) + sum(dropped.values())`.

    users, items: canonical ids without nulls, int64 or large_string. Partitions of one log may differ in type.
    values: float32, or None where each row counts 1.
    times: int64 microseconds since 1970 (UTC where the source has a zone), or None.
    extra: further columns by name, of NumPy or Arrow, which follow the rows through filters.
    guests: the purchases that have an order but no user, with their orders' keys for users. Here they count as dropped.
    The arrays may be read-only views of Arrow's memory.
    """

    users: pa.Array
    items: pa.Array
    values: np.ndarray | None
    times: np.ndarray | None
    read: int
    dropped: dict[str, int] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    guests: "Rows | None" = None
    files: FileRuns = field(default_factory=FileRuns)

    def __len__(self) -> int:
        return len(self.users)

    def __sizeof__(self) -> int:
        """What Dask takes for the size of a task's result."""
        arrays = self.users, self.items, self.values, self.times, *self.extra.values()
        return sum(array.nbytes for array in arrays if array is not None) + (self.guests or ()).__sizeof__()

    @classmethod
    def from_frame(cls, partition: "pd.DataFrame") -> Self:
        """A view of a partition that `to_frame` made."""
        columns = {str(name): column.array for name, column in partition.items()}
        users, items = (flat(pa.array(columns.pop(role))) for role in ("user", "item"))
        extra = {name: _array_of(column) for name, column in columns.items()}
        values = extra.pop("rating" if "rating" in extra else "value", None)
        times = extra.pop("time").view(np.int64) if "time" in extra else None
        attrs = partition.attrs
        return cls(users, items, values, times, attrs["read"], attrs["dropped"], extra, attrs["guests"], attrs["files"])

    def __deepcopy__(self, memo: object) -> Self:
        """Rows never change. pandas would copy the guests in a partition's `attrs` at every step."""
        return self

    def to_frame(self, number: str) -> "pd.DataFrame":
        """A view as a partition of the log's frame, with the counts in its `attrs`. `number` names the values."""
        import pandas as pd

        columns = {"user": _id_column(self.users), "item": _id_column(self.items)}
        if self.values is not None:
            columns[number] = self.values
        if self.times is not None:
            columns["time"] = self.times.view("datetime64[us]")
        for name, column in self.extra.items():
            columns[name] = pd.arrays.ArrowExtensionArray(column) if isinstance(column, pa.Array) else column
        partition = pd.DataFrame(columns, copy=False)
        partition.attrs = {"read": self.read, "dropped": self.dropped, "guests": self.guests, "files": self.files}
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
            {name: column.take(chosen) for name, column in self.extra.items()},
            self.guests,
            self.files.among(chosen),
        )

    def purchases(self) -> Self:
        """The purchases alone. Rows of other kinds of event are counted as dropped."""
        return self.keep(~self.extra[INTEREST], NO_PURCHASE) if INTEREST in self.extra else self

    def after(self, step: Callable[..., "Rows"], *args: Any) -> "Rows":
        """`step(rows, *args)`, applied to the guests' rows as well, so that filters and splits hold for them."""
        done = step(self, *args)
        return done if done.guests is None else replace(done, guests=step(done.guests, *args))

    @classmethod
    def concat(cls, parts: Iterable["Rows"]) -> Self:
        """One or more Rows, end to end. From an iterator, only one column at a time is held twice."""
        columns: list[list[Any]] = [[], [], [], []]
        extra = defaultdict[str, list[Any]](list)
        guests = []
        files = FileRuns()
        read = 0
        dropped = Counter[str]()
        for part in parts:
            for column, array in zip(columns, (part.users, part.items, part.values, part.times), strict=True):
                column.append(array)
            for name, array in part.extra.items():
                extra[name].append(array)
            if part.guests:
                guests.append(part.guests)
            files = files.followed_by(part.files)
            read += part.read
            dropped.update(part.dropped)
        users, items, values, times = (joined(columns.pop(0)) for _ in range(4))
        others = {name: joined(extra.pop(name)) for name in list(extra)}
        all_guests = cls.concat(guests) if guests else None
        return cls(users, items, values, times, read, dict(dropped), others, all_guests, files)

    def table(self, names: Sequence[str], id_types: Sequence[pa.DataType]) -> pa.Table:
        """The user and the item, and where the log has them the value, the time, the event and the order."""
        columns = [self.users.cast(id_types[0]), self.items.cast(id_types[1])]
        if self.values is not None:
            columns.append(pa.array(self.values, from_pandas=INTEREST in self.extra))  # a view has no amount
        if self.times is not None:
            columns.append(pa.array(self.times.view("datetime64[us]")))
        columns += [flat(self.extra[name]).cast(TEXT) for name in (EVENT, ORDER) if name in self.extra]
        return pa.table(columns, list(names))

    def table_with_guests(self, names: Sequence[str], id_types: Sequence[pa.DataType]) -> pa.Table:
        """`table`, and below it the guests' rows with no user."""
        if not self.guests:
            return self.table(names, id_types)
        guests = replace(self.guests, users=pa.nulls(len(self.guests), pa.int64()))
        return pa.concat_tables([self.table(names, id_types), guests.table(names, id_types)])


def joined(arrays: list[Any]) -> Any:
    """Parts of one column, end to end."""
    if len(arrays) == 1 or arrays[0] is None:
        return arrays[0]
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays)
    return pa.concat_arrays(arrays if isinstance(arrays[0], pa.DictionaryArray) else alike(*arrays))


def _array_of(column: Any) -> Any:
    """A column of a partition as the array that it was made from."""
    if not hasattr(column.dtype, "pyarrow_dtype"):
        return np.asarray(column)
    array = pa.array(column)
    if isinstance(array, pa.Array):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _id_column(ids: pa.Array) -> Any:
    import pandas as pd

    return pd.arrays.ArrowStringArray(ids, dtype=text_type()) if ids.type == TEXT else ids.to_numpy()

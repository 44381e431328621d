"""Join the lines of orders with a table that has one row for each order.

The orders are read once, into hash tables that wait in scratch files when memory is short. Each partition of lines then
looks its orders up, so lines are never shuffled and keep their file order.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec import engine
from daskrec.errors import LogError, SettingError
from daskrec.ids.types import TEXT, as_text
from daskrec.ids.vocabulary import Vocabulary, in_type, keys
from daskrec.ingest.cleaning import JOIN_KEY, Cleaner, Converted
from daskrec.ingest.inputs import Arrays, Column, Input, Partition, Piece, loose
from daskrec.ingest.rows import joined
from daskrec.storage.blocks import BlockRef

NO_ORDER_FOUND = "no order"
SIDES = "lines", "orders"
TABLE_BYTES = 60  # to build the hash table, for each order


def parse_on(join: Any, on: Any) -> tuple[str, str]:
    """The name of the orders' id among the lines, and among the orders."""
    if join is None:
        raise SettingError(
            "on names the column that joins lines with their orders. Give the orders with join= (--join)."
        )
    names = [on, on] if isinstance(on, str) else on
    if not isinstance(names, list | tuple) or len(names) != 2 or not all(isinstance(name, str) for name in names):
        raise SettingError(
            "join needs the name of the column that lines and orders share, as on='order_id' (--on order_id). If they "
            "call it differently, give on=('order_id', 'id') (--on order_id=id)."
        )
    return names[0], names[1]


def without_side(column: Column) -> str:
    if not isinstance(column, str):
        raise SettingError(f"With join=, columns are given by name, and not by a position such as {column!r}.")
    side, dot, name = column.partition(".")
    return name if dot and side in SIDES else column


def side_of(column: Column, option: str, tables: Sequence[Input], on: tuple[str, str]) -> int:
    """0 if the lines have this column, and 1 if the orders do. A prefix settles a name that both have."""
    name = without_side(column)
    if name != column:
        return SIDES.index(str(column).partition(".")[0])
    has_it = [loose(name) in map(loose, table.columns) for table in tables]
    if all(has_it) and loose(name) != loose(on[0]):
        raise LogError(
            f"Both {tables[0].name} and {tables[1].name} have a column {name!r}. For {option}, write 'lines.{name}' or "
            f"'orders.{name}'."
        )
    if not any(has_it):
        listed = "; ".join(f"{table.name} has {', '.join(map(repr, table.columns[:40]))}" for table in tables)
        raise LogError(f"There is no column {name!r} for {option}: {listed}.")
    return has_it.index(True)


class _Index(Vocabulary):
    """A vocabulary in file order. Its hash table is pickled too, because every partition of lines needs it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Index, (self.ids,), {"_table": self._table}


class _Orders(NamedTuple):
    """Rows of the table of orders, with their columns by role. `failed` is as in `Cleaner.failed_conditions`."""

    ids: pa.Array
    columns: dict[str, Any]
    failed: np.ndarray

    @classmethod
    def concat(cls, parts: Sequence["_Orders"]) -> "_Orders":
        columns = {role: joined([part.columns[role] for part in parts]) for role in parts[0].columns}
        return cls(joined([part.ids for part in parts]), columns, joined([part.failed for part in parts]))

    def take(self, rows: np.ndarray) -> "_Orders":
        columns = {role: column.take(rows) for role, column in self.columns.items()}
        return _Orders(self.ids.take(rows), columns, self.failed[rows])

    def outline(self) -> tuple[int, bool, list[int]]:
        """The bytes that its hash table takes to build, whether its ids are text, and the lengths of those like 007."""
        size = 2 * sum(array.nbytes for array in (self.ids, *self.columns.values())) + TABLE_BYTES * len(self.ids)
        if self.ids.type != TEXT:
            return size, False, []
        return size, True, pc.binary_length(self.ids.filter(pc.starts_with(self.ids, "0"))).unique().to_pylist()


Bucket = tuple[_Index, _Orders]


class OrderIndex(NamedTuple):
    """All orders, in hash tables. padded_widths: the lengths of the ids that start with a zero."""

    buckets: list[BlockRef[Bucket]]
    key_type: pa.DataType
    padded_widths: list[int]


@dataclass(frozen=True, eq=False)
class Join:
    """The plan of a join, which reads the orders when it is first used.

    lines, orders: how each side is read. The first role of both is JOIN_KEY.
    partitions, name, files: of the orders.
    exact_ids: order ids that differ only by leading zeros really are different.
    """

    lines: Cleaner
    orders: Cleaner
    partitions: tuple[Partition, ...]
    name: str
    files: tuple[str, ...]
    exact_ids: bool

    def cleaner(self, whole: Cleaner) -> "JoiningCleaner":
        """A cleaner that fills the roles of `whole` from lines and their orders. The first call reads the orders."""
        return JoiningCleaner(
            **vars(whole), lines=self.lines, orders=self.orders, index=self._index, exact_ids=self.exact_ids
        )

    @cached_property
    def _index(self) -> OrderIndex:
        with engine.stage("read orders", len(self.partitions)) as progress:
            parts = engine.persist(self._read_tasks(), progress)
            outlines = engine.compute(engine.piece("outline", _Orders.outline, part) for part in parts)
            sizes, texts, widths = zip(*outlines, strict=True)
            count = int(sum(sizes) // engine.resources().task_bytes) + 1
            buckets = engine.persist(
                engine.task("index-orders", _bucket, parts, any(texts), number, count, self.name, spill="resident")
                for number in range(count)
            )
        engine.outlive_cluster(buckets)
        return OrderIndex(buckets, TEXT if any(texts) else pa.int64(), sorted(set().union(*widths)))

    def _read_tasks(self) -> list[Any]:
        first = self.partitions[0][0]
        if hasattr(first.span, "to_delayed"):  # the user's own Dask DataFrame
            bare = replace(first, span=None)
            given: list[Any] = [engine.Call(_with_span, bare, part) for part in first.span.to_delayed()]
        else:
            given = [engine.ship(pieces) for pieces in self.partitions]
        return [engine.task("read-orders", _read_orders, pieces, self.orders, spill="shuffle") for pieces in given]


def _with_span(piece: Piece, span: Any) -> Partition:
    return (replace(piece, span=span),)


def _read_orders(pieces: Partition, cleaner: Cleaner) -> _Orders:
    """Read a partition of the orders. Those that fail a condition stay, so that their lines are counted under it."""
    unconditional = replace(cleaner, conditions=())
    parts = [_orders(cleaner.no_columns(), np.empty(0, np.int16))]
    for piece in pieces:
        for arrays in piece.batches():
            columns = unconditional.convert(piece.input, piece.fields, arrays).columns
            parts.append(_orders(columns, cleaner.failed_conditions(piece.input, piece.fields, arrays)))
    return _Orders.concat(parts[1:] or parts)


def _orders(columns: Mapping[str, Any], failed: np.ndarray) -> _Orders:
    orders = _Orders(columns[JOIN_KEY], {role: column for role, column in columns.items() if role != JOIN_KEY}, failed)
    return orders.take(np.flatnonzero(orders.ids.is_valid())) if orders.ids.null_count else orders


def _bucket_numbers(ids: pa.Array, count: int) -> np.ndarray:
    return keys(ids) % 1_000_003 % count  # the prime spreads ids that go up in round steps


def _bucket(parts: Sequence[_Orders], text: bool, number: int, count: int, name: str) -> Bucket:
    chosen = []
    for part in parts:
        part = part._replace(ids=as_text(part.ids)) if text else part
        chosen.append(part if count == 1 else part.take(np.flatnonzero(_bucket_numbers(part.ids, count) == number)))
    orders = _Orders.concat(chosen)
    index = _Index(orders.ids)
    if len(repeated := np.flatnonzero(index.codes(orders.ids) != np.arange(len(index)))):
        raise LogError(
            f"{name}: the order {orders.ids[repeated[0]].as_py()!r} stands twice, so its lines would count twice. "
            "join= takes the table with one row for each order, and the log itself is the table of lines."
        )
    return index, orders


@dataclass(frozen=True, kw_only=True)
class JoiningCleaner(Cleaner):
    """Reads the lines' columns, and takes the others from each line's order."""

    lines: Cleaner
    orders: Cleaner
    index: OrderIndex
    exact_ids: bool

    def convert(self, source: Input, fields: Sequence[int], arrays: Arrays) -> Converted:
        lines = self.lines.convert(source, fields, arrays)
        ids = lines.columns.pop(JOIN_KEY)
        rows, orders = self._look_up(ids)
        if len(rows) < len(ids) and not self.exact_ids:
            self._refuse_lost_zeros(source, ids, rows)
        dropped = Counter(lines.dropped) + Counter({NO_ORDER_FOUND: len(ids) - len(rows)})
        if orders.failed.any():
            dropped.update(self.orders.count_failures(orders.failed))
            passed = np.flatnonzero(orders.failed == 0)
            rows = rows[passed]
            orders = orders.take(passed)
        own = {role: column.take(rows) if dropped else column for role, column in lines.columns.items()}
        return Converted(own | orders.columns, dict(dropped))

    def _refuse_lost_zeros(self, source: Input, ids: pa.Array, matched: np.ndarray) -> None:
        """Fail if a line lacks its order only because one of the tables has lost the zeros in front of its ids."""
        if ids.type != TEXT and not self.index.padded_widths:
            return
        unmatched = as_text(ids.take(np.delete(np.arange(len(ids)), matched)).unique().drop_null())
        numbers = unmatched.filter(pc.ascii_is_decimal(unmatched))
        stripped = pc.ascii_ltrim(numbers, "0")
        for width in (1, *self.index.padded_widths) if len(numbers) else ():
            found, twins = self._look_up(pc.ascii_lpad(stripped, width, "0"))
            if len(found):
                raise LogError(
                    f"{source.name}: the order {numbers[found[0]].as_py()!r} is not among the orders, but "
                    f"{str(twins.ids[0])!r} is. One table has probably lost its leading zeros, as in a spreadsheet: "
                    "export its ids again as text. If they really are different orders, give exact_ids=True "
                    "(--exact-ids)."
                )

    def _look_up(self, ids: pa.Array) -> tuple[np.ndarray, _Orders]:
        """The lines that have an order, in ascending order, and the order of each."""
        usable, ids = in_type(ids, self.index.key_type)
        buckets = self.index.buckets
        lines = np.arange(len(ids)) if usable is None else np.flatnonzero(usable)
        if len(buckets) == 1:
            return _found_in(buckets[0].open(), ids, lines)
        numbers = _bucket_numbers(ids, len(buckets))
        places = (np.flatnonzero(numbers == number) for number in range(len(buckets)))
        found = [
            _found_in(bucket.open(), ids.take(some), lines[some]) for bucket, some in zip(buckets, places, strict=True)
        ]
        rows = np.concatenate([some for some, _ in found])
        in_file_order = np.argsort(rows, kind="stable")
        return rows[in_file_order], _Orders.concat([orders for _, orders in found]).take(in_file_order)


def _found_in(bucket: Bucket, ids: pa.Array, lines: np.ndarray) -> tuple[np.ndarray, _Orders]:
    index, orders = bucket
    codes = index.codes(ids)
    matched = slice(None) if codes.min(initial=0) >= 0 else codes >= 0
    return lines[matched], orders.take(codes[matched])

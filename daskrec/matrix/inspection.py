"""What a log holds, what was dropped from it, and what could mislead a model."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.types import TEXT, alike
from daskrec.ingest import Log, Rows
from daskrec.ingest.inputs import PARTITION_ROWS
from daskrec.ingest.log import require_log
from daskrec.kernels.matrix_block import MatrixBlock, Strays
from daskrec.kernels.orders import GUEST, orders_of
from daskrec.matrix.assembly import assemble
from daskrec.matrix.facts import Facts
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.interactions import Interactions
from daskrec.matrix.pivoting import read_tasks
from daskrec.matrix.placeholders import placeholder_items, placeholder_users
from daskrec.storage.memory import LIBRARIES

SHOWN = 5
_COARSE = np.uint32(0xFFFFE000)  # keeps 11 significant bits of a float32, so whole numbers up to 2,048 stay exact
Record = dict[str, Any]


@dataclass(frozen=True)
class Inspection:
    """Made by `inspect`, with `rows_read == rows_used + sum(dropped.values())`. Times are ISO text.

    pairs: the entries of the matrix. cancelled_pairs: those left out of it, whose amounts add up to 0 or less,
        or whose only ratings are strays.
    repeats: rows beyond the first of their pair. returns: rows with a negative amount.
    first_time, last_time: the span of the rows whose dates are no strays. `last_time` is the log's "now".
    stray_times, stray_ratings: how many rows lie far from all others. stray_notes: which, and what becomes of them.
    values: the lowest, median and highest amount or rating of a row. The median has three significant digits.
    outliers: how many rows are at least `threshold` in size, far beyond 99% of all, and the largest of them.
    dominant_items: where a few items hold most of the amount, how many, their shares, and the largest of them.
    lookalikes: for users and items, how many ids differ from another only by case, commas or leading zeros.
    placeholder_users: ids such as guest, or a 0 with an outsize share of the rows, which stand for many people.
    placeholder_items: ids such as POST or NULL, which are probably no products.
    events: for each kind that is no purchase, its rows and its weight. The pairs and values are of purchases alone.
    orders: where the log names them, how many there are in all, and how many are guests'.
    memory: estimated bytes for training a factor model with `factors` factors entirely in memory.
    """

    kind: str
    files: int
    rows_read: int
    rows_used: int
    dropped: dict[str, int]
    settings: dict[str, Any]
    users: int = 0
    items: int = 0
    pairs: int = 0
    cancelled_pairs: int = 0
    repeats: int = 0
    returns: int = 0
    first_time: str | None = None
    last_time: str | None = None
    values: Record | None = None
    outliers: Record | None = None
    dominant_items: Record | None = None
    lookalikes: dict[str, Record] = field(default_factory=dict)
    placeholder_users: list[Record] = field(default_factory=list)
    memory: dict[str, int] | None = None
    placeholder_items: list[Record] = field(default_factory=list)
    stray_times: int = 0
    stray_ratings: int = 0
    stray_notes: list[str] = field(default_factory=list)
    events: dict[str, Record] = field(default_factory=dict)
    orders: dict[str, int] | None = None

    @property
    def rows_dropped(self) -> int:
        """The number of rows that were dropped, for any reason."""
        return sum(self.dropped.values())

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {**asdict(self), "rows_dropped": self.rows_dropped}


class _PartitionCounts(NamedTuple):
    """What `inspect` counts in one partition, or in several.

    items: each id with its rows and its positive amount. values: each rounded value with its rows.
    """

    read: int
    dropped: Counter[str]
    days: Histogram
    ratings: Histogram
    extremes: list[tuple[float, Any, Any]]
    values: pa.Table
    items: pa.Table


def inspect(log: Log, factors: int = 64) -> Inspection:
    """Read a log and describe it. The memory of training is estimated for a model with this many `factors`."""
    require_log(log)
    if not isinstance(factors, int | np.integer) or factors < 1:
        raise SettingError(f"factors must be a whole number, 1 or more, not {factors!r}.")
    tallies: list[_PartitionCounts] = []
    tasks = log.tasks(partial(_tally, log.kind), name="inspect")
    with engine.stage("inspect", len(tasks)) as progress:
        for tally in engine.stream(tasks):
            tallies = [_merged([*tallies, tally])] if len(tallies) >= 16 else [*tallies, tally]
            progress.advance()
    total = _merged(tallies)
    used = total.read - total.dropped.total()
    found = Inspection(log.kind, len(log.sources), total.read, used, dict(total.dropped), log.settings)
    if not used:
        return found
    matrix = Interactions.of(assemble(read_tasks(log, with_times=False), Facts(log.kind)))
    facts = Facts(log.kind, log.has_time).judged(total.days, total.ratings)
    weights = replace(matrix.facts, chosen_weights=log.settings.get("event_weights", {})).event_weights
    others = matrix.facts.event_rows
    found = replace(
        found,
        events={kind: {"rows": rows, "weight": weights[kind]} for kind, rows in others.items()},
        orders=_count_orders(matrix) if matrix.facts.has_orders else None,
        users=matrix.shape[0],
        items=matrix.shape[1],
        pairs=matrix.nnz,
        cancelled_pairs=matrix.facts.returned,
        repeats=used - sum(others.values()) - matrix.nnz - matrix.facts.returned,
        first_time=_iso(facts.first_time) if log.has_time else None,
        last_time=_iso(facts.last_time) if log.has_time else None,
        stray_times=facts.stray_times,
        stray_ratings=facts.stray_ratings,
        stray_notes=facts.stray_notes(),
        lookalikes={
            side: alike_ids
            for side, ids in (("users", matrix.user_ids), ("items", matrix.item_ids))
            if (alike_ids := _lookalikes(ids.canonical))
        },
        placeholder_users=placeholder_users(log, matrix, used),
        placeholder_items=placeholder_items(total.items, matrix),
        memory=_memory(matrix, used, log.has_time, int(factors)),
        dominant_items=_dominant(total.items, matrix) if log.kind == "amount" else None,
    )
    return _with_values(found, total, matrix) if total.extremes else found


def _count_orders(matrix: Interactions) -> dict[str, int]:
    calls = [engine.Call(_orders_in, block, matrix.shape[1]) for block in matrix.by_user.blocks]
    return dict(zip(("all", "guests"), engine.tree_reduce("count-orders", np.add, calls).tolist(), strict=True))


def _orders_in(block: MatrixBlock, n_items: int) -> np.ndarray:
    users = orders_of(block, n_items, Strays()).users
    return np.array([len(users), np.count_nonzero(users == GUEST)])


def _iso(time: int) -> str:
    return str(np.datetime64(time, "us").astype("datetime64[s]"))


def _tally(kind: str, every_row: Rows) -> _PartitionCounts:
    rows = every_row.purchases()
    values = np.ones(len(rows), np.float32) if rows.values is None else rows.values
    extremes = []
    if rows.values is not None and len(rows):
        count = min(SHOWN, len(rows))
        order = np.argpartition(values, [count - 1, len(rows) - count])
        for i in np.union1d(order[:count], order[-count:]):
            extremes.append((_short(values[i]), rows.users[i].as_py(), rows.items[i].as_py()))
    coarse, counts = np.unique((values.view(np.uint32) & _COARSE).view(np.float32), return_counts=True)
    items = rows.items.dictionary_encode()
    codes = items.indices.to_numpy()
    size = len(items.dictionary)
    sums = {"rows": np.bincount(codes, minlength=size), "amount": np.bincount(codes, np.maximum(values, 0), size)}
    return _PartitionCounts(
        rows.read,
        Counter(every_row.dropped),
        Histogram.empty() if every_row.times is None else Histogram.of_times(every_row.times),
        Histogram.of_ratings(values) if kind == "rating" else Histogram.empty(),
        extremes,
        pa.table({"key": coarse, "rows": counts}),
        pa.table({"key": items.dictionary, "rows": sums["rows"], "amount": sums["amount"].astype(np.float64)}),
    )


def _merged(tallies: list[_PartitionCounts]) -> _PartitionCounts:
    extremes = sorted((row for tally in tallies for row in tally.extremes), key=lambda row: row[0])
    keys = alike(*(tally.items["key"] for tally in tallies))
    return _PartitionCounts(
        sum(tally.read for tally in tallies),
        sum((tally.dropped for tally in tallies), Counter()),
        Histogram.merge(tally.days for tally in tallies),
        Histogram.merge(tally.ratings for tally in tallies),
        extremes[:SHOWN] + extremes[SHOWN:][-SHOWN:],
        _summed([tally.values for tally in tallies]),
        _summed([tally.items.set_column(0, "key", key) for tally, key in zip(tallies, keys, strict=True)]),
    )


def _summed(tables: list[pa.Table]) -> pa.Table:
    names = tables[0].column_names
    summed = pa.concat_tables(tables).group_by("key").aggregate([(name, "sum") for name in names[1:]])
    return summed.select(["key", *(f"{name}_sum" for name in names[1:])]).rename_columns(names)


def _short(value: float) -> float:
    """2.55 rather than the 2.549999952 that a float32 stands for."""
    return float(str(np.float32(value)))


def _quantile(values: np.ndarray, rows: np.ndarray, share: float) -> float:
    """NumPy's "lower" quantile, which takes no weights. Its weighted one is a small log's outlier itself."""
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(rows[order]), int(share * (rows.sum() - 1)), "right")])


def _id(value: Any, like: SortedIds) -> Any:
    """An id of one partition in the type that the whole log's ids have."""
    return int(value) if pa.types.is_integer(like.type) else str(value)


def _with_values(found: Inspection, total: _PartitionCounts, matrix: Interactions) -> Inspection:
    values = total.values["key"].to_numpy()
    rows = total.values["rows"].to_numpy()
    median = _quantile(values, rows, 0.5)
    summary = {"lowest": total.extremes[0][0], "median": float(f"{median:.3g}"), "highest": total.extremes[-1][0]}
    found = replace(found, values=summary, returns=int(rows[values < 0].sum()) if found.kind == "amount" else 0)
    if not values.any():
        return found
    sizes = np.abs(values[values != 0])
    rows = rows[values != 0]
    # Rounded as the values are, which makes the count exact.
    far = np.float32(min(_quantile(sizes, rows, 0.99) * (10 if found.kind == "amount" else 3), 3e38))
    threshold = (far.view(np.uint32) & _COARSE).view(np.float32)
    largest = [
        {"user": _id(user, matrix.user_ids), "item": _id(item, matrix.item_ids), "value": value}
        for value, user, item in sorted(total.extremes, key=lambda row: (-abs(row[0]), -row[0]))[:SHOWN]
        if np.float32(abs(value)) >= threshold
    ]
    outliers = {"rows": int(rows[sizes >= threshold].sum()), "threshold": _short(float(threshold)), "largest": largest}
    return replace(found, outliers=outliers if largest else None)


def _dominant(items: pa.Table, matrix: Interactions) -> Record | None:
    """Goods sold in bulk, such as fuel by the millilitre, if they hold most of the amount; else the very largest."""
    items = items.sort_by([("amount", "descending"), ("key", "ascending")])
    amounts = items["amount"].to_numpy()
    rows = items["rows"].to_numpy()
    if not len(amounts) or not amounts[0]:
        return None
    shares = amounts / amounts.sum()
    per_row = amounts / rows
    chosen = np.flatnonzero((per_row >= 20 * np.median(per_row[per_row > 0])) & (shares >= 1e-4))
    if shares[chosen].sum() <= 0.5:
        chosen = np.arange(np.searchsorted(np.cumsum(shares), 0.5, "right") + 1)
        if len(chosen) > min(10, len(items) // 10):
            return None
    return {
        "items": len(chosen),
        "amount_share": float(shares[chosen].sum()),
        "row_share": float(rows[chosen].sum() / rows.sum()),
        "largest": [
            {"item": _id(items["key"][i].as_py(), matrix.item_ids.ids), "amount_share": float(shares[i])}
            for i in chosen[:SHOWN]
        ],
    }


def _lookalikes(ids: pa.Array) -> Record | None:
    if ids.type != TEXT:
        return None
    codes = pc.utf8_ltrim(pc.replace_substring(pc.utf8_lower(ids), ",", ""), "0").dictionary_encode().indices.to_numpy()
    shared = np.bincount(codes) > 1
    examples = [ids.filter(codes == code)[:SHOWN].to_pylist() for code in np.flatnonzero(shared)[:3]]
    return {"ids": int(shared[codes].sum()), "examples": examples} if examples else None


def _memory(matrix: Interactions, rows: int, has_time: bool, factors: int) -> dict[str, int]:
    """Estimate the bytes of training. The parts add up, because allocators keep much of what reading took.

    The matrix is held by user and by item, 8 bytes an entry, beside the dated rows. Factors are held old and new.
    """
    ids = sum(side.ids.nbytes + 20 * len(side.ids) for side in matrix.vocabularies)
    parts = {
        "libraries": LIBRARIES,
        "reading": (24 + 8 * has_time) * rows + 100 * min(rows, PARTITION_ROWS * engine.resources().threads),
        "matrix": 16 * matrix.nnz + 16 * rows * has_time + ids,
        "tables": 2 * 4 * factors * sum(matrix.shape),
    }
    return {"factors": factors, **parts, "total": sum(parts.values())}

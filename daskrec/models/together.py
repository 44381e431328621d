"""Items that are bought together. They are counted from the orders that every model keeps, when first asked for."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.ids.to_pandas import to_pandas
from daskrec.io.results import Results
from daskrec.kernels.baskets import BasketIndex, Baskets, BasketTotals, Partners, strongest_partners
from daskrec.kernels.csr import Csr, balanced
from daskrec.kernels.events import DAY
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Strays
from daskrec.kernels.orders import GUEST, orders_of
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.models.fitted import Fitted
from daskrec.models.queries import Query
from daskrec.models.related import item_ranges, ranked
from daskrec.ranking.ranker import Lists
from daskrec.ranking.similar import ListedScorer
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

if TYPE_CHECKING:
    import pandas as pd

MOST_PARTNERS = 300  # are kept for each item. The rules choose among them.
MIN_ORDERS = 2
LARGEST_ORDER = 2000  # items. The work grows with the square of an order's size, and such an order is no basket.
HALF_WEIGHT_DAYS = 30  # an order of this age counts half, one of twice the age a third, and so on
TREND_HALF_LIFE = 21  # days, of an order's recency
LINE_BYTES = 32  # of working memory, for each item of an order
PARTNER_BYTES = 48  # likewise, for each partner that is kept
TASK_PAIRS = 2_000_000  # fewer pairs of items in an order are not worth a task of their own


def partners_of(fitted: Fitted, min_orders: int = MIN_ORDERS) -> RowBlocks[Partners]:
    """Every item's strongest partners. They are counted once for each fit and `min_orders`."""
    min_orders = Limits(int, 1, 2**31 - 1).checked("min_orders", min_orders)
    return fitted.once(("partners", min_orders), lambda: _partners(fitted.matrix, min_orders))


def together_lists(partners: Partners, query: Query, codes: Array) -> tuple[Lists, Array]:
    """The lists of the items `codes`, which have a row of `partners` each, and the orders behind each place."""
    lists = ranked(ListedScorer(partners.scores, query.rules.n_items), query, codes)
    return lists, partners.orders_with(lists.items)


def together_frame(table: RowBlocks[Partners], codes: Array, query: Query) -> "pd.DataFrame":
    batches = (codes[start:stop] for start, stop in item_ranges(len(codes), query.rules.n))
    return to_pandas(pa.concat_tables(_together(table.rows(some), query, some) for some in batches))


def together_results(fitted: Fitted, table: RowBlocks[Partners], codes: Array | None, query: Query) -> Results:
    """The lists of the items with these codes, or of all items, as tasks."""
    shared = BlockRef.of(query)
    calls = []
    for start, stop in item_ranges(len(table) if codes is None else len(codes), query.rules.n):
        some = np.arange(start, stop, dtype=np.int32) if codes is None else codes[start:stop]
        partners = engine.span(table, start, stop) if codes is None else BlockRef.spill(table.rows(some))
        calls.append(engine.Call(_together, partners, shared, BlockRef.of(some)))
    nothing = np.empty(0, np.int32)
    return Results("together", calls, _together(table.rows(nothing), query, nothing).schema, fitted.inputs)


def _together(partners: Partners, query: Query, codes: Array) -> pa.Table:
    lists, orders = together_lists(partners, query, codes)
    return query.layout.table(query.layout.items.take(codes), lists, orders=orders)


def _partners(matrix: Interactions, min_orders: int) -> RowBlocks[Partners]:
    """Each task counts the partners of a range of items, so the items × items counts are never held."""
    n_items = matrix.shape[1]
    facts = matrix.facts
    now = facts.last_time if facts.has_dates else None
    parts = engine.persist(
        [
            engine.Call(_baskets, block, first_user, n_items, facts.strays, now)
            for block, (first_user, _) in zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True)
        ],
        name="together-orders",
    )
    sums = engine.stream((engine.Call(Baskets.totals, part, n_items) for part in parts), name="together-totals")
    totals = BasketTotals(*np.ascontiguousarray(reduce(np.add, sums).T))

    index_fits = totals.orders.sum() * LINE_BYTES <= engine.resources().table_bytes
    divisions = _divisions(totals, index_fits, min_orders)
    ranges = list(pairwise(divisions.tolist()))
    shared = BlockRef.of(totals)
    calls = (
        engine.Call(strongest_partners, index, shared, start, stop, MOST_PARTNERS, min_orders)
        for index, (start, stop) in zip(_indexes(parts, ranges, n_items, index_fits), ranges, strict=True)
    )
    blocks = []
    variants = []
    with engine.stage("count orders", len(ranges)) as progress:
        for found, (start, _) in zip(engine.stream(calls, progress, name="together-count"), ranges, strict=True):
            blocks.append(BlockRef.spill(found))
            variants.append(found.variants(start, totals.orders))
    all_variants = Csr.stack(variants)
    for number, block in enumerate(blocks):
        blocks[number] = BlockRef.spill(block.open().diversified(all_variants))
    return RowBlocks(divisions, blocks)


def _baskets(block: MatrixBlock, first_user: int, n_items: int, strays: Strays, now: int | None) -> Baskets:
    """A block's orders. A large one says less about any two of its items, and an old one less about today."""
    orders = orders_of(block, n_items, strays)
    sizes = orders.items.counts()
    weights = np.maximum(sizes - 1, 1) ** -0.5
    days = np.zeros(len(sizes)) if now is None else np.maximum(now - orders.times, 0) / DAY
    weights /= 1 + days / HALF_WEIGHT_DAYS
    recency = np.exp2(-days / TREND_HALF_LIFE)
    customers = np.where(orders.users == GUEST, GUEST, orders.users + first_user)
    baskets = Baskets(orders.items, weights.astype(np.float32), recency.astype(np.float32), customers.astype(np.int32))
    return baskets if sizes.max(initial=0) <= LARGEST_ORDER else baskets.rows(np.flatnonzero(sizes <= LARGEST_ORDER))


def _divisions(totals: BasketTotals, index_fits: bool, min_orders: int) -> Array:
    """Ranges of items that share the work evenly among the threads, and that each fit in a task's memory."""
    available = engine.resources()
    memory = np.minimum(totals.other_items / min_orders, MOST_PARTNERS) * PARTNER_BYTES
    if not index_fits:
        memory += (totals.other_items + totals.orders) * LINE_BYTES
    work = totals.other_items + 1
    tasks = min(work.sum() // TASK_PAIRS + 1, (4 if index_fits else 1) * available.threads)
    shares = np.maximum(work * (tasks / work.sum()), memory / available.task_bytes)
    return balanced(shares, int(np.ceil(shares.sum() - 1e-6)))


def _indexes(
    parts: list[BlockRef[Baskets]], ranges: list[tuple[int, int]], n_items: int, index_fits: bool
) -> Iterable[Any]:
    """A task's argument for each range of items: all orders if a worker can hold them, and else those that it needs."""
    if index_fits:
        return engine.persist([engine.Call(BasketIndex.of, parts, n_items)], name="together-index") * len(ranges)
    return _partial_indexes(parts, ranges, n_items)


def _partial_indexes(parts: list[BlockRef[Baskets]], ranges: list[tuple[int, int]], n_items: int) -> Iterator[Any]:
    for start, stop in ranges:
        pieces = [engine.piece("together-cut", Baskets.holding, part, start, stop) for part in parts]
        yield engine.Call(BasketIndex.of, pieces, n_items)

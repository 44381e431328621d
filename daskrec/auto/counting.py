"""The passes over the purchases that components are trained from."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import balanced, offsets
from daskrec.kernels.habits import Clock, Habits, baskets, merged_item_sums, no_item_sums
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Purchases
from daskrec.kernels.row_counts import RowCounts
from daskrec.matrix import Interactions
from daskrec.models.item_to_item.counts import Counts, cooccurrence
from daskrec.models.item_to_item.sequences import transitions
from daskrec.storage.row_blocks import RowBlocks

DAMPING = 0.5  # a user counts for the length of their history to the power of minus this
CHUNK_PAIRS = 50_000


def item_sums(purchases: Interactions, clock: Clock) -> Array:
    """What `Habits.add_to` counts of each item, over all users."""
    calls = [engine.Call(_item_sums, block, clock, purchases.shape[1]) for block in purchases.by_user.blocks]
    return engine.tree_reduce("auto-count", merged_item_sums, calls)


def _item_sums(block: MatrixBlock, clock: Clock, n_items: int) -> Array:
    """A few users at a time, so that their counts stay in the cache."""
    sums = no_item_sums(n_items)
    for start, stop in pairwise(balanced(block.pairs.counts() + 1, block.pairs.nnz // CHUNK_PAIRS + 1).tolist()):
        Habits.of(block[start:stop], clock).add_to(sums)
    return sums


def cooccurrence_counts(purchases: Interactions, clock: Clock) -> Counts:
    """How much each two items are bought by the same users."""
    return cooccurrence(purchases, Purchases("binary"), DAMPING)


def buyer_counts(purchases: Interactions, clock: Clock) -> Counts:
    """How many users have bought each two items."""
    return cooccurrence(purchases, Purchases("binary"))


def transition_counts(purchases: Interactions, clock: Clock) -> Counts:
    """How much each item is bought soon after each other one."""
    if purchases.facts.event_rows:  # a view of an item that the user has bought would count as buying it again
        purchases = purchases.derive("auto-weigh", _without_interest)
    return transitions(purchases, Purchases("binary"))


def _without_interest(block: MatrixBlock, first_user: int) -> MatrixBlock:
    return replace(block, interest={})


@dataclass(frozen=True)
class _VisitMatrix:
    """A matrix with a row for each visit, as `cooccurrence` takes it."""

    by_user: RowBlocks[MatrixBlock]
    user_rows: RowCounts
    shape: tuple[int, int]


def basket_counts(purchases: Interactions, clock: Clock) -> Counts:
    """How much each two items are bought in the same visit."""
    blocks = engine.persist(
        engine.task("auto-baskets", _baskets, block, clock, spill="resident") for block in purchases.by_user.blocks
    )
    divisions = offsets(np.array([block.map(len).open() for block in blocks]))
    n_visits = int(divisions[-1])
    starts = divisions[:-1].tolist()
    calls = [engine.Call(_row_counts, block, start, n_visits) for block, start in zip(blocks, starts, strict=True)]
    rows = engine.tree_reduce("auto-count", RowCounts.__add__, calls)
    visits = _VisitMatrix(RowBlocks(divisions, blocks), rows, (n_visits, purchases.shape[1]))
    return cooccurrence(visits, Purchases("linear"))


def _baskets(block: MatrixBlock, clock: Clock) -> MatrixBlock:
    return MatrixBlock(baskets(block, clock))


def _row_counts(block: MatrixBlock, first_row: int, n_rows: int) -> RowCounts:
    return RowCounts.of(block.pairs.counts(), first_row, n_rows)

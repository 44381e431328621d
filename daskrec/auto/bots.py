"""Users who have bought a large part of the catalogue, such as a crawler, or one id for all of a shop's guests.

One such user makes every item look as if it had sold lately, and can hold most of the rows of a validation period.
A trade account can look the same, so each such user keeps the items that it has bought most.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions

# A bot has more items than each of these three allows. In eight public sets, the longest history is under three times
# that of a heavy buyer, although it may cover over half of the catalogue.
FEWEST_ITEMS = 500
CATALOGUE_SHARE = 0.1
TIMES_HEAVY = 10
# A heavy buyer is the last of the top thousandth of the users, or of the top ten.
HEAVY_SHARE = 0.001
FEWEST_HEAVY = 10


class Trimmed(NamedTuple):
    matrix: Interactions
    n_bots: int


def trim_bots(matrix: Interactions) -> Trimmed:
    """The same matrix, in which no bot has more items than a heavy buyer."""
    n_users, n_items = matrix.active
    most_items = max(FEWEST_ITEMS, CATALOGUE_SHARE * n_items)
    if matrix.user_rows.largest <= most_items or n_users <= FEWEST_HEAVY:
        return Trimmed(matrix, 0)
    n_heavy = max(int(HEAVY_SHARE * n_users), FEWEST_HEAVY)
    calls = [engine.Call(_longest_histories, block, n_heavy) for block in matrix.by_user.blocks]
    lengths = engine.tree_reduce("auto-bots", partial(_largest, n_heavy), calls)
    heavy = int(lengths[0])
    most_items = max(most_items, TIMES_HEAVY * heavy)
    n_bots = int(np.count_nonzero(lengths > most_items))
    if not n_bots:
        return Trimmed(matrix, 0)
    return Trimmed(matrix.derive("auto-bots", _trimmed, most_items, heavy), n_bots)


def _longest_histories(block: MatrixBlock, count: int) -> Array:
    return _largest(count, block.pairs.counts())


def _largest(count: int, *lengths: Array) -> Array:
    """The `count` largest of all these lengths, in ascending order."""
    return np.sort(np.concatenate(lengths))[-count:].copy()


def _favourites(history: Csr, count: int) -> Array:
    """Up to `count` items with the largest values. Items that tie across that limit all go, so a crawler keeps none."""
    first_dropped = np.sort(history.values)[-count - 1]
    return history.indices[history.values > first_dropped]


def _trimmed(block: MatrixBlock, first_user: int, most_items: float, n_kept: int) -> MatrixBlock:
    bots = np.flatnonzero(block.pairs.counts() > most_items).tolist()
    if not bots:
        return block
    favourites = {bot: _favourites(block.pairs.span(bot, bot + 1), n_kept) for bot in bots}

    def flags(entries: Csr) -> Array:
        is_kept = np.ones(entries.nnz, bool)
        for bot, items in favourites.items():
            row = slice(entries.indptr[bot], entries.indptr[bot + 1])
            is_kept[row] = np.isin(entries.indices[row], items)
        return is_kept

    def pairs(some: Csr) -> Csr:
        return some.where(flags(some))

    def rows(some: Events) -> Events:
        return some.where(flags(some.entries))

    return replace(
        block,
        pairs=pairs(block.pairs),
        returned=block.returned and pairs(block.returned),
        events=block.events and rows(block.events),
        interest={kind: rows(shown) for kind, shown in block.interest.items()},
        purchased=block.purchased and pairs(block.purchased),
        orders=block.orders and block.orders.where(flags(block.orders.rows.entries)),
    )

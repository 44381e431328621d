"""Users who have bought a large part of the catalogue, such as a crawler, or one id for all of a shop's guests.

One such user makes every item look as if it had sold lately, and can hold most of the rows of a validation period.
A trade account can look the same, so each such user keeps the items that it has bought most often, once a day.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import DAY, NO_TIMES, Events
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


def _first_of_day(rows: Events) -> Array:
    """Flags for the first purchase of each item on each day, in one user's rows with times."""
    purchases = np.flatnonzero(rows.entries.values > 0)
    is_new_item = np.diff(rows.entries.indices[purchases], prepend=-1) != 0
    is_new_day = np.diff(rows.times[purchases] // DAY, prepend=0) != 0
    is_first = np.zeros(rows.entries.nnz, bool)
    is_first[purchases[is_new_item | is_new_day]] = True
    return is_first


def _favourites(user: MatrixBlock, count: int) -> Array:
    """Up to `count` items that one user bought on the most days, or that have the largest values without times.

    They must be above the user's median, so a crawler that took one of everything has none.
    """
    items = user.pairs.indices
    strengths = user.pairs.values
    if user.events:
        daily_items = user.events.entries.indices[_first_of_day(user.events)]
        strengths = np.bincount(daily_items, minlength=items[-1] + 1)[items]
    strongest = np.argsort(-strengths, kind="stable")[:count]
    return items[strongest[strengths[strongest] > np.median(strengths)]]


def _trimmed(block: MatrixBlock, first_user: int, most_items: float, n_kept: int) -> MatrixBlock:
    bots = np.flatnonzero(block.pairs.counts() > most_items).tolist()
    if not bots:
        return block
    favourites = {bot: _favourites(block[bot : bot + 1], n_kept) for bot in bots}

    def flags(rows: Events) -> Array:
        entries = rows.entries
        is_kept = np.ones(entries.nnz, bool)
        for bot, items in favourites.items():
            own = slice(entries.indptr[bot], entries.indptr[bot + 1])
            is_kept[own] = np.isin(entries.indices[own], items)
            if len(rows.times):
                is_kept[own] &= _first_of_day(rows.span(bot, bot + 1))
        return is_kept

    def kept_rows(rows: Events) -> Events:
        return rows.where(flags(rows))

    def kept_pairs(pairs: Csr) -> Csr:
        return kept_rows(Events(pairs, NO_TIMES)).entries

    return replace(
        block,
        pairs=kept_pairs(block.pairs),
        returned=block.returned and kept_pairs(block.returned),
        events=block.events and kept_rows(block.events),
        interest={kind: kept_rows(shown) for kind, shown in block.interest.items()},
        purchased=block.purchased and kept_pairs(block.purchased),
        orders=block.orders and block.orders.where(flags(block.orders.rows)),
    )

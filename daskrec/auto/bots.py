"""Users who have bought a large part of the catalogue, such as a crawler, or one id for all of a shop's guests.

One such user makes every item look as if it had sold lately, and can hold most of the rows of a validation period.
A trade account can look the same, so each such user keeps the items that it has bought most often, once a day.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskrec import engine
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import DAY, NO_TIMES, Events, OrderLines
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.strays import closures

# A bot has more items than each of these three allows. In eight public sets, the longest history is under three times
# that of a heavy buyer, although it may cover over half of the catalogue.
FEWEST_ITEMS = 500
CATALOGUE_SHARE = 0.1
TIMES_HEAVY = 10
# A heavy buyer is the last of the top thousandth of the users, or of the top ten.
HEAVY_SHARE = 0.001
FEWEST_HEAVY = 10


@dataclass(frozen=True)
class Trimming:
    """How a log's bots were trimmed. The model keeps it, so that a query reads a history as training did.

    most_items: a user with more is a bot, and keeps at most `n_kept`.
    ratings: whether the values are ratings.
    """

    most_items: float
    n_kept: int
    ratings: bool

    def __call__(self, block: MatrixBlock, first_user: int = 0) -> MatrixBlock:
        bots = np.flatnonzero(block.pairs.counts() > self.most_items).tolist()
        if not bots:
            return block
        favourites = {bot: _favourites(block[bot : bot + 1], self.n_kept) for bot in bots}

        def kept_rows(rows: Events) -> Events:
            return _merged(rows, favourites, self.ratings)[0]

        def kept_pairs(pairs: Csr) -> Csr:
            return kept_rows(Events(pairs, NO_TIMES)).entries

        def kept_lines(lines: OrderLines) -> OrderLines:
            rows, is_kept = _merged(lines.rows, favourites, self.ratings)
            return OrderLines(rows, lines.keys[is_kept])

        orders = block.orders and kept_lines(block.orders)
        events = block.events and (orders.rows if orders else kept_rows(block.events))
        return replace(
            block,
            pairs=kept_pairs(block.pairs),
            returned=block.returned and kept_pairs(block.returned),
            events=events,
            interest={kind: kept_rows(shown) for kind, shown in block.interest.items()},
            purchased=block.purchased and kept_pairs(block.purchased),
            orders=orders,
        )


class Trimmed(NamedTuple):
    matrix: Interactions
    n_bots: int = 0
    trimming: Trimming | None = None


def trim_bots(matrix: Interactions) -> Trimmed:
    """The same matrix, in which no bot has more items than a heavy buyer."""
    n_users, n_items = matrix.active
    most_items = max(FEWEST_ITEMS, CATALOGUE_SHARE * n_items)
    if matrix.user_rows.largest <= most_items or n_users < FEWEST_HEAVY:
        return Trimmed(matrix)
    n_heavy = max(int(HEAVY_SHARE * n_users), FEWEST_HEAVY)
    calls = [engine.Call(_longest_histories, block, n_heavy) for block in matrix.by_user.blocks]
    lengths = engine.tree_reduce("auto-bots", partial(_largest, n_heavy), calls)
    heavy = int(lengths[0])
    most_items = max(most_items, TIMES_HEAVY * heavy)
    n_bots = int(np.count_nonzero(lengths > most_items))
    if not n_bots:
        return Trimmed(matrix)
    trimming = Trimming(most_items, heavy, matrix.facts.kind == "rating")
    trimmed = matrix.derive("auto-bots", trimming)
    return Trimmed(trimmed.with_facts(closures=_closures(trimmed)), n_bots, trimming)


def _longest_histories(block: MatrixBlock, count: int) -> Array:
    return _largest(count, block.pairs.counts())


def _largest(count: int, *lengths: Array) -> Array:
    """The `count` largest of all these lengths, in ascending order."""
    return np.sort(np.concatenate(lengths))[-count:].copy()


def _days(block: MatrixBlock) -> Histogram:
    return Histogram.of_times(block.all_events().times)


def _closures(matrix: Interactions) -> list[list[int]]:
    """The closures of the rows that remain, since a crawler does not stop while the shop is closed."""
    if not matrix.facts.has_time:
        return []
    days = Histogram.merge(matrix.by_user.map(_days))
    return closures(days, matrix.facts.first_time, matrix.facts.last_time)


def _daily(rows: Events, ratings: bool) -> tuple[Array, Array]:
    """Merge one user's rows with times: the place of the last row of each group, and the group's value.

    A group is an item's purchases on one day or its returns, which add up, or its equal ratings on one day. So a pair
    keeps its amount, its days with a purchase, and its latest rating.
    """
    values = rows.entries.values
    keys = np.array([values if ratings else values > 0, rows.times // DAY, rows.entries.indices], np.float64)
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.diff(keys[:, order], prepend=np.inf).any(axis=0))
    lasts = order[np.append(starts, len(order))[1:] - 1]
    return lasts, values[lasts] if ratings else np.add.reduceat(values[order], starts, dtype=np.float64)


def _favourites(user: MatrixBlock, count: int) -> Array:
    """Up to `count` items that one user bought on the most days, or that have the largest values without times.

    They must be above the user's median, so a crawler that took one of everything has none.
    """
    items = user.pairs.indices
    strengths = user.pairs.values
    if user.events:
        lasts, values = _daily(user.events, ratings=False)
        daily_items = user.events.entries.indices[lasts[values > 0]]
        strengths = np.bincount(daily_items, minlength=items[-1] + 1)[items]
    strongest = np.argsort(-strengths, kind="stable")[:count]
    return items[strongest[strengths[strongest] > np.median(strengths)]]


def _merged(rows: Events, favourites: dict[int, Array], ratings: bool) -> tuple[Events, Array]:
    """The rows in which each bot has only its favourites, merged by day, and flags for the rows that stay."""
    entries = rows.entries
    values = entries.values.copy()
    is_kept = np.ones(entries.nnz, bool)
    for bot, items in favourites.items():
        start, stop = entries.indptr[bot : bot + 2]
        places = np.arange(start, stop)
        if len(rows.times):
            lasts, daily_values = _daily(rows.span(bot, bot + 1), ratings)
            places = places[lasts]
            values[places] = daily_values
        is_kept[start:stop] = False
        is_kept[places] = np.isin(entries.indices[places], items)
    return Events(entries.with_values(values), rows.times).where(is_kept), is_kept

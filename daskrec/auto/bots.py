"""Users who have bought a large part of the catalogue, such as a crawler, or one id for all of a shop's guests.

One such user makes every item look as if it had sold lately, and can hold most of the rows of a validation period.
"""

from dataclasses import replace
from functools import partial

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


def without_bots(matrix: Interactions) -> Interactions:
    """The same matrix, in which the rows of any bots are empty."""
    n_users, n_items = matrix.active
    most_items = max(FEWEST_ITEMS, CATALOGUE_SHARE * n_items)
    if matrix.user_rows.largest <= most_items or n_users <= FEWEST_HEAVY:
        return matrix
    n_heavy = max(int(HEAVY_SHARE * n_users), FEWEST_HEAVY)
    calls = [engine.Call(_longest_histories, block, n_heavy) for block in matrix.by_user.blocks]
    heavy = engine.tree_reduce("auto-bots", partial(_largest, n_heavy), calls)[0]
    most_items = max(most_items, TIMES_HEAVY * int(heavy))
    if matrix.user_rows.largest <= most_items:
        return matrix
    return matrix.derive("auto-bots", _emptied, most_items)


def _longest_histories(block: MatrixBlock, count: int) -> Array:
    return _largest(count, block.pairs.counts())


def _largest(count: int, *lengths: Array) -> Array:
    """The `count` largest of all these lengths, in ascending order."""
    return np.sort(np.concatenate(lengths))[-count:].copy()


def _emptied(block: MatrixBlock, first_user: int, most_items: float) -> MatrixBlock:
    is_kept = block.pairs.counts() <= most_items
    if is_kept.all():
        return block

    def flags(entries: Csr) -> Array:
        return is_kept[entries.entry_rows()]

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

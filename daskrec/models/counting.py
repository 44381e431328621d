"""The counts behind the baselines. They are apart from the model classes, because `Model.update` uses them too."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import AMOUNT, DAY, NEVER, OCCASIONS, RATING
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Purchases, Strays
from daskrec.matrix import Interactions

RECENT_DAYS = 14  # the period of the baseline "recent bestsellers"


def bestsellers(matrix: Interactions, days: float | None, liked_from: float | None) -> tuple[Array, Array]:
    """Each item's share of the users in the last `days`, and that share with its ties broken by all time."""
    purchases = matrix.purchases("binary", liked_from)
    users = matrix.shape[0]
    ever = matrix.item_buyers
    if purchases.liked_from is not None:
        ever = matrix.item_totals("count-buyers", _buyers, purchases, None, matrix.facts.strays)
    buyers = ever
    order = ever
    if days is not None:
        since = max(matrix.facts.last_time - int(days * DAY), int(NEVER))
        buyers = matrix.item_totals("count-buyers", _buyers, purchases, since, matrix.facts.strays)
        order = buyers + ever / (2 * users)
    return (buyers / users).astype(np.float32), np.minimum(order / users, 1).astype(np.float32)


def own_items(matrix: Interactions, half_life: float | None, liked_from: float | None) -> Callable[[MatrixBlock], Csr]:
    """A function from a block of users to their own items, with their scores."""
    facts = matrix.facts
    purchases = matrix.purchases("linear", liked_from)
    return partial(_occasions, purchases, half_life or facts.half_life, facts.last_time, facts.strays)


def _buyers(block: MatrixBlock, purchases: Purchases, since: int | None, strays: Strays) -> Csr:
    """A 1 for each pair that was bought or liked, and with `since` only if its last row is later than that."""
    if since is None or block.events is None:
        return purchases(block.bought)
    ratings = purchases.liked_from is not None
    pairs, last = strays.mended(block.events).aggregate(RATING if ratings else AMOUNT)
    return purchases(pairs.where((last > since) & (ratings | (pairs.values > 0))))


def _occasions(purchases: Purchases, half_life: float | None, now: int, strays: Strays, block: MatrixBlock) -> Csr:
    """For each pair, the number of days on which it was bought, or 1 if it was liked. Older ones count for less."""
    if block.events is None:
        return purchases(block.bought)
    if purchases.liked_from is None:
        pairs, _ = strays.mended(block.events).aggregate(OCCASIONS, half_life, now)
        return pairs.where(pairs.values > 0)
    pairs, last = strays.mended(block.events).aggregate(RATING)
    weights = 0.5 ** ((now - last) / (DAY * (half_life or math.inf)))
    return pairs.with_values(weights).where(pairs.values >= np.float32(purchases.liked_from))

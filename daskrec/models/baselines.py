"""The lists that any other model has to beat: bestsellers, and what the customer bought before."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import AMOUNT, DAY, NEVER, OCCASIONS, RATING
from daskrec.kernels.matrix_block import MatrixBlock, Purchases, Strays
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.models.fitted import Fitted, Learnt
from daskrec.models.settings import number
from daskrec.ranking.sparse import OwnScorer, PopularScorer
from daskrec.storage.outputs import PathLike


@dataclass(kw_only=True, eq=False)
class Popular(Model):
    """The same list for everyone: items by the share of users who bought them, however many units each took.

    days: count only the buyers of the log's last so many days. Ties then go by the buyers of all time.
    liked_from: the lowest rating that counts as a purchase.
    """

    name = "popular"

    days: float | None = number(None, above=True)
    liked_from: float | None = number(None, low=-math.inf)

    def learn(self, matrix: Interactions, checkpoint: PathLike | None = None) -> Learnt:
        for name in "days", "half_life":
            if getattr(self, name, None) is not None:
                matrix.facts.require_dates(name)
        purchases, users = matrix.purchases("binary", self.liked_from), matrix.shape[0]
        ever = matrix.item_counts
        if purchases.liked_from is not None:
            ever = matrix.item_totals("count-buyers", _buyers, purchases, None, matrix.facts.strays)
        buyers = order = ever
        if self.days is not None:
            since = max(matrix.facts.last_time - int(self.days * DAY), int(NEVER))
            buyers = matrix.item_totals("count-buyers", _buyers, purchases, since, matrix.facts.strays)
            order = buyers + ever / (2 * users)
        shares = {"shares": buyers / users, "popularity": np.minimum(order / users, 1)}
        return Learnt(arrays={name: values.astype(np.float32) for name, values in shares.items()})

    def scorer(self, fitted: Fitted, repeats: bool = False) -> Any:
        return PopularScorer(fitted.popularity, fitted.learnt.arrays["shares"])

    def contributions(self, fitted: Fitted, user: int, item: int) -> list[tuple[str, int, float]]:
        return [("popularity", -1, float(fitted.learnt.arrays["shares"][item]))]


@dataclass(kw_only=True, eq=False)
class BuyAgain(Popular):
    """Each user's own items, by the number of days on which they bought them; without times, by the amount.

    half_life: a purchase counts half after this many days.
    days: as in `Popular`, whose list breaks ties and fills the places that are left.
    """

    name = "buy-again"
    lists_seen = True

    half_life: float | None = number(None, above=True)

    def counter(self, matrix: Interactions) -> Any:
        """A function from a block of users to their own items, with their scores."""
        half_life = self.half_life or matrix.facts.half_life
        purchases = matrix.purchases("linear", self.liked_from)
        return partial(_occasions, purchases, half_life, matrix.facts.last_time, matrix.facts.strays)

    def scorer(self, fitted: Fitted, repeats: bool = False) -> Any:
        return OwnScorer(self.counter(fitted.matrix), fitted.popularity)

    def contributions(self, fitted: Fitted, user: int, item: int) -> list[tuple[str, int, float]]:
        own = self.counter(fitted.matrix)(fitted.users(np.array([user])).block)
        return [("own purchases", item, float(value)) for value in own.values[own.indices == item]]


def _buyers(block: MatrixBlock, purchases: Purchases, since: int | None, strays: Strays) -> Csr:
    if since is None or block.events is None:
        return purchases(block.pairs)
    ratings = purchases.liked_from is not None
    pairs, last = strays.mended(block.events).aggregate(RATING if ratings else AMOUNT)
    return purchases(pairs.where((last > since) & (ratings | (pairs.values > 0))))


def _occasions(purchases: Purchases, half_life: float | None, now: int, strays: Strays, block: MatrixBlock) -> Csr:
    if block.events is None:
        return purchases(block.pairs)
    if purchases.liked_from is None:
        pairs, _ = strays.mended(block.events).aggregate(OCCASIONS, half_life, now)
        return pairs.where(pairs.values > 0)
    pairs, last = strays.mended(block.events).aggregate(RATING)
    weights = 0.5 ** ((now - last) / (DAY * (half_life or math.inf)))
    return pairs.with_values(weights).where(pairs.values >= np.float32(purchases.liked_from))

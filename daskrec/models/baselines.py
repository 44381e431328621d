"""The lists that any other model has to beat: bestsellers, and what the customer bought before."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import AMOUNT, DAY, NEVER, OCCASIONS, RATING
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Purchases, Strays
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions, Model
from daskrec.models.fitted import Fitted
from daskrec.models.parameters import Parameters
from daskrec.models.settings import number
from daskrec.models.terms import NO_ITEM, Term
from daskrec.ranking.scorer import Scorer
from daskrec.ranking.sparse import OwnScorer, PopularScorer


@dataclass(frozen=True, kw_only=True, eq=False)
class PopularParameters(Parameters):
    """shares: for each item, the share of the users who bought it in the period that counts."""

    shares: Array


@dataclass(kw_only=True, eq=False)
class Popular(Model[PopularParameters]):
    """The same list for everyone: items by the share of users who bought them, however many units each took.

    days: count only the buyers of the log's last so many days. Ties then go by the buyers of all time.
    liked_from: the lowest rating that counts as a purchase.
    """

    name = "popular"
    parameters_type = PopularParameters

    days: float | None = number(None, above=True)
    liked_from: float | None = number(None, low=-math.inf)

    def _fit(self, matrix: Interactions, options: FitOptions) -> PopularParameters:
        if self.days is not None:
            matrix.facts.require_dates("days")
        purchases, users = matrix.purchases("binary", self.liked_from), matrix.shape[0]
        ever = matrix.item_buyers
        if purchases.liked_from is not None:
            ever = matrix.item_totals("count-buyers", _buyers, purchases, None, matrix.facts.strays)
        buyers = order = ever
        if self.days is not None:
            since = max(matrix.facts.last_time - int(self.days * DAY), int(NEVER))
            buyers = matrix.item_totals("count-buyers", _buyers, purchases, since, matrix.facts.strays)
            order = buyers + ever / (2 * users)
        shares = buyers / users
        popularity = np.minimum(order / users, 1)
        return PopularParameters(shares=shares.astype(np.float32), popularity=popularity.astype(np.float32))

    def _scorer(self, fitted: Fitted[PopularParameters], repeats: bool) -> Scorer:
        return PopularScorer(fitted.popularity, fitted.parameters.shares)

    def _contributions(self, fitted: Fitted[PopularParameters], user: int, item: int) -> list[Term]:
        return [("popularity", NO_ITEM, float(fitted.parameters.shares[item]))]


@dataclass(kw_only=True, eq=False)
class BuyAgain(Popular):
    """Each user's own items, by the number of days on which they bought them; without times, by the amount.

    half_life: a purchase counts half after this many days.
    days: as in `Popular`, whose list breaks ties and fills the places that are left.
    """

    name = "buy-again"
    lists_seen = True

    half_life: float | None = number(None, above=True)

    def _fit(self, matrix: Interactions, options: FitOptions) -> PopularParameters:
        if self.half_life is not None:
            matrix.facts.require_dates("half_life")
        return super()._fit(matrix, options)

    def _counter(self, matrix: Interactions) -> Any:
        """A function from a block of users to their own items, with their scores."""
        half_life = self.half_life or matrix.facts.half_life
        purchases = matrix.purchases("linear", self.liked_from)
        return partial(_occasions, purchases, half_life, matrix.facts.last_time, matrix.facts.strays)

    def _scorer(self, fitted: Fitted[PopularParameters], repeats: bool) -> Scorer:
        return OwnScorer(self._counter(fitted.matrix), fitted.popularity)

    def _contributions(self, fitted: Fitted[PopularParameters], user: int, item: int) -> list[Term]:
        own = self._counter(fitted.matrix)(fitted.users(np.array([user])).block)
        return [("own purchases", item, float(value)) for value in own.values[own.indices == item]]


def _buyers(block: MatrixBlock, purchases: Purchases, since: int | None, strays: Strays) -> Csr:
    if since is None or block.events is None:
        return purchases(block.bought)
    ratings = purchases.liked_from is not None
    pairs, last = strays.mended(block.events).aggregate(RATING if ratings else AMOUNT)
    return purchases(pairs.where((last > since) & (ratings | (pairs.values > 0))))


def _occasions(purchases: Purchases, half_life: float | None, now: int, strays: Strays, block: MatrixBlock) -> Csr:
    if block.events is None:
        return purchases(block.bought)
    if purchases.liked_from is None:
        pairs, _ = strays.mended(block.events).aggregate(OCCASIONS, half_life, now)
        return pairs.where(pairs.values > 0)
    pairs, last = strays.mended(block.events).aggregate(RATING)
    weights = 0.5 ** ((now - last) / (DAY * (half_life or math.inf)))
    return pairs.with_values(weights).where(pairs.values >= np.float32(purchases.liked_from))

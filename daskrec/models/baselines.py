"""The lists that any other model has to beat: bestsellers, and what the customer bought before."""

import math
from dataclasses import dataclass

import numpy as np

from daskrec.kernels.jit import Array
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions, Model
from daskrec.models.counting import bestsellers, own_items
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

    days: count only the buyers in this many days at the end of the log. Ties then go by the buyers of all time.
    liked_from: the lowest rating that counts as a purchase.
    """

    name = "popular"
    parameters_type = PopularParameters

    days: float | None = number(None, above=True)
    liked_from: float | None = number(None, low=-math.inf)

    def _fit(self, matrix: Interactions, options: FitOptions) -> PopularParameters:
        if self.days is not None:
            matrix.facts.require_dates("days")
        shares, popularity = bestsellers(matrix, self.days, self.liked_from)
        return PopularParameters(shares=shares, popularity=popularity)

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

    def _scorer(self, fitted: Fitted[PopularParameters], repeats: bool) -> Scorer:
        return OwnScorer(own_items(fitted.matrix, self.half_life, self.liked_from), fitted.popularity)

    def _contributions(self, fitted: Fitted[PopularParameters], user: int, item: int) -> list[Term]:
        own = own_items(fitted.matrix, self.half_life, self.liked_from)(fitted.users(np.array([user])).block)
        return [("own purchases", item, float(value)) for value in own.values[own.indices == item]]

"""SLIM, EASE, RP3beta and NextItem."""

import math
from dataclasses import dataclass
from functools import partial

from daskrec.errors import SettingError
from daskrec.kernels.csr import Csr
from daskrec.kernels.item_to_item.sequences import recency_weights
from daskrec.kernels.matrix_block import Purchases
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions
from daskrec.models.fitted import Fitted
from daskrec.models.item_to_item.base import History, ItemToItem, P, TableParameters, history_of
from daskrec.models.item_to_item.counts import cooccurrence
from daskrec.models.item_to_item.ease import ASKED, BY_ITEMS, BY_USERS, TOO_LARGE, TOO_SLOW, ease_table
from daskrec.models.item_to_item.sequences import transitions
from daskrec.models.item_to_item.tables import RandomWalk, Regression, build_tables
from daskrec.models.neighbourhood import MOST_NEIGHBOURS
from daskrec.models.settings import SCALES, choice, flag, number, whole
from daskrec.ranking.scorer import Users

MOST_CANDIDATES = 2000  # the Gram matrix of so many takes 16 MB
LONGEST_WINDOW = 100


@dataclass(kw_only=True, eq=False)
class PurchaseModel(ItemToItem[P]):
    """neighbours: how many weights are kept from each item.
    scale: how amounts are read. By default, a pair counts as 1 whatever its amount.
    liked_from: the lowest rating that counts as a purchase.
    """

    neighbours: int = whole(300, high=MOST_NEIGHBOURS)
    scale: str = choice("binary", SCALES)
    liked_from: float | None = number(None, low=-math.inf)

    def _purchases(self, matrix: Interactions) -> Purchases:
        return matrix.purchases(self.scale, self.liked_from)

    def _history(self, fitted: Fitted[P]) -> History:
        return history_of(self._purchases(fitted.matrix))


@dataclass(kw_only=True, eq=False)
class RP3beta(PurchaseModel[TableParameters]):
    """The chance of a walk from an item to one of its buyers and on to another item (Paudel et al., 2016).

    alpha: the chance of each step is raised to this power.
    beta: the weights towards an item are divided by its sales to this power.
    """

    __doc__ = f"{__doc__}{PurchaseModel.__doc__}"
    name = "rp3beta"

    alpha: float = number(0.5, high=2)
    beta: float = number(0.3, high=2)

    def _fit(self, matrix: Interactions, options: FitOptions) -> TableParameters:
        counts = cooccurrence(matrix, self._purchases(matrix), damping=self.alpha, power=self.alpha)
        (table,) = build_tables(counts, [RandomWalk(self.alpha, self.beta, self.neighbours)], self.name)
        return TableParameters(item_weights=table)


@dataclass(kw_only=True, eq=False)
class RegressionModel(PurchaseModel[P]):
    """l2: the ridge penalty. relative_l2: a further one for each item, as a multiple of its count with itself.
    user_damping: a user with n purchases counts n to the power of minus this.
    popularity_discount: the weights towards an item are divided by its sales to this power.
    candidates: how many of its nearest items an item is regressed on.
    """

    __doc__ = f"{__doc__}{PurchaseModel.__doc__}"

    l2: float = number(Regression.l2, above=True, high=1e12)
    relative_l2: float = number(Regression.relative_l2, high=1e6)
    user_damping: float = number(0.5, high=2)
    popularity_discount: float = number(Regression.popularity_discount, high=2)
    candidates: int = whole(Regression.candidates, high=MOST_CANDIDATES)

    def _recipe(self, l1: float, positive: bool) -> Regression:
        return Regression(
            l1=l1,
            l2=self.l2,
            relative_l2=self.relative_l2,
            positive=positive,
            popularity_discount=self.popularity_discount,
            candidates=self.candidates,
            neighbours=self.neighbours,
        )


@dataclass(kw_only=True, eq=False)
class SLIM(RegressionModel[TableParameters]):
    """Each item is predicted from its nearest items by a non-negative elastic net (Ning and Karypis, 2011).

    l1: the lasso penalty, which leaves fewer weights.
    """

    __doc__ = f"{__doc__}{RegressionModel.__doc__}"
    name = "slim"

    # On validation parts of Steam, CiteULike, Beauty and Gowalla, these had the best mean NDCG of 30 settings.
    l2: float = number(20.0, above=True, high=1e12)
    relative_l2: float = number(0.3, high=1e6)
    user_damping: float = number(0.2, high=2)
    candidates: int = whole(127, high=MOST_CANDIDATES)  # the most that fill eight cache lines
    l1: float = number(Regression.l1, high=1e12)

    def _fit(self, matrix: Interactions, options: FitOptions) -> TableParameters:
        counts = cooccurrence(matrix, self._purchases(matrix), self.user_damping)
        (table,) = build_tables(counts, [self._recipe(self.l1, positive=True)], self.name)
        return TableParameters(item_weights=table)


@dataclass(frozen=True, kw_only=True, eq=False)
class EaseParameters(TableParameters):
    """method: as `ease_table` returns it."""

    method: str


@dataclass(kw_only=True, eq=False)
class EASE(RegressionModel[EaseParameters]):
    """Each item is predicted from all others by ridge regression, so weights may be negative (Steck, 2019).

    exact: by default the solution is exact where that is quick and fits in memory, and otherwise each item is
        predicted from its candidates alone. `summary()` says which it was.
    """

    __doc__ = f"{__doc__}{RegressionModel.__doc__}"
    name = "ease"
    parameters_type = EaseParameters

    exact: bool | None = flag(None)

    def _fit(self, matrix: Interactions, options: FitOptions) -> EaseParameters:
        recipe = self._recipe(l1=0.0, positive=False)
        table, method = ease_table(matrix, self._purchases(matrix), self.user_damping, recipe, self.exact)
        return EaseParameters(item_weights=table, method=method)

    def _summary(self) -> str:
        """Whether the solution is exact and, if it is not, why not."""
        fitted = self.fitted
        method = fitted.parameters.method
        n_users, n_items = fitted.matrix.shape
        kept = f"Each item keeps its {fitted.settings['neighbours']:,} largest weights."
        if method in (BY_ITEMS, BY_USERS):
            return f"EASE was solved exactly, from the Gram matrix of the {min(n_users, n_items):,} {method}. {kept}"
        size = f"{n_users:,} users and {n_items:,} items"
        reasons = {
            ASKED: "exact=False asks for that",
            TOO_SLOW: f"the exact solution for {size} would take long (exact=True insists on it)",
            TOO_LARGE: f"the exact solution for {size} does not fit in the memory limit",
        }
        return (
            f"EASE was approximated, because {reasons[method]}. Each item was regressed on its "
            f"{fitted.settings['candidates']:,} nearest items, and not on all. {kept}"
        )


@dataclass(kw_only=True, eq=False)
class NextItem(PurchaseModel[TableParameters]):
    """What other users bought soon after the items that this user bought last. It needs times.

    window: two purchases count as a pair if they are at most so many purchases apart.
    fade: a pair's weight is multiplied by this for each purchase between the two.
    backwards: the share of that weight which also leads from the later item to the earlier.
    history_fade: a past item is multiplied by this for each later time at which its user bought anything.
    alpha, beta: the weight from one item to another is divided by the sales of each, to these powers.
    """

    __doc__ = f"{__doc__}{PurchaseModel.__doc__}"
    name = "next-item"
    needs_times = True

    window: int = whole(8, high=LONGEST_WINDOW)
    fade: float = number(0.7, above=True, high=1)
    backwards: float = number(0.5, high=1)
    history_fade: float = number(0.6, high=1)
    alpha: float = number(0.5, high=2)
    beta: float = number(0.0, high=2)

    def _fit(self, matrix: Interactions, options: FitOptions) -> TableParameters:
        if not matrix.facts.has_time:
            raise SettingError(
                "NextItem needs the order of the purchases. Name the column of times with time= (--time)."
            )
        counts = transitions(matrix, self._purchases(matrix), self.window, self.fade, self.backwards)
        (table,) = build_tables(counts, [RandomWalk(self.alpha, self.beta, self.neighbours)], self.name)
        return TableParameters(item_weights=table)

    def _history(self, fitted: Fitted[TableParameters]) -> History:
        return partial(_recent_history, self._purchases(fitted.matrix), self.history_fade)


def _recent_history(purchases: Purchases, fade: float, users: Users) -> Csr:
    return recency_weights(users.block, purchases, fade)

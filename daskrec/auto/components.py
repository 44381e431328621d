"""The components of the blend. To add one, subclass one of the kinds below and list it in `COMPONENTS`.

A component gives each pair of user and item one or more signals, and the blend learns a weight for each. Its class
says whether it suits a log and how it is trained. An instance is made from the fit, and does the scoring.

The tables' settings were chosen together on validation parts of Steam, CiteULike, Beauty, Gowalla, Online Retail and
MovieLens, and are the same for every log.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskrec.auto.counting import DAMPING, basket_counts, buyer_counts, cooccurrence_counts, transition_counts
from daskrec.auto.features import UserBatch
from daskrec.auto.interest import open_interest
from daskrec.auto.parameters import FACTORS, FEATURES, NEIGHBOURS, BlendParameters, fitted_part, users_of
from daskrec.auto.similar_users import Histories
from daskrec.kernels.csr import Csr
from daskrec.kernels.habits import Clock
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Purchases
from daskrec.kernels.products import rows_of
from daskrec.matrix import Interactions
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid import Hybrid
from daskrec.models.item_to_item.counts import Counts, Table
from daskrec.models.item_to_item.ease import ease_table
from daskrec.models.item_to_item.tables import Cosine, RandomWalk, Recipe, Regression
from daskrec.storage.row_blocks import RowBlocks

POPULARITY = "popularity"
INTEREST = "interest"
LAUNCHES = "launches"
Blend = Fitted[BlendParameters]


@dataclass(frozen=True)
class Profile:
    """What a log has to offer.

    amounts: its pairs differ in how much was bought.
    described: there are features.
    invertible: an exact EASE is quick enough to be trained for every fold.
    comparable: it is small enough for each user to be compared with all others.
    events: the kinds of event, other than purchases, to learn from.
    """

    times: bool
    amounts: bool
    described: bool
    invertible: bool
    comparable: bool
    events: tuple[str, ...] = ()


class Component(ABC):
    """name: what it is saved and shown as.
    model: the name of the model that it stands for, if validation is to show how it does alone.
    essential: it stays in the blend even if it earns little weight.
    overlapping: its signals say much the same, so that a weak one can be dropped.
    leaning: the weights of item features that its gate starts from, before there is any evidence.
    follows_trends: its gate may depend on every item feature, and not only on those of `leaning`.
    """

    name: ClassVar[str]
    model: ClassVar[str | None] = None
    essential: ClassVar[bool] = False
    overlapping: ClassVar[bool] = True
    # A little more of what sells now, at the same weight for an item whose sales are steady.
    leaning: ClassVar[dict[str, float]] = {
        "item_days": 0.05,
        "item_weeks": 0.15,
        "item_months": 0.1,
        "item_buyers": -0.3,
    }
    follows_trends: ClassVar[bool] = True

    def __init__(self, fitted: Blend) -> None:  # noqa: B027
        """Keep what it takes to score users. That must be picklable, and must not be `fitted` itself."""

    @classmethod
    @abstractmethod
    def signals(cls, log: Profile) -> list[str]:
        """The names of the signals that are worth trying on this log. With none, the component is left out."""


class DenseComponent(Component):
    """Its signals are products of a user's vector and an item's."""

    @abstractmethod
    def item_vectors(self, fitted: Blend) -> Array: ...

    @abstractmethod
    def user_vectors(self, batch: UserBatch, signal: str) -> Array: ...


class SparseComponent(Component):
    """Its signals are products of a user's votes and a table, whose values are first raised to `power`."""

    power: ClassVar[int] = 1

    @abstractmethod
    def table(self, fitted: Blend) -> Table: ...

    @abstractmethod
    def votes(self, batch: UserBatch, signals: Sequence[str]) -> Csr:
        """A row for each user. The values have a column for each signal."""


class Direct(SparseComponent):
    """A vote goes to the item itself."""

    def table(self, fitted: Blend) -> Table:
        return RowBlocks.of(MatrixBlock(Csr.one_each(np.arange(fitted.matrix.shape[1]))))


class ItemToItemComponent(SparseComponent):
    """Each item of a history votes for other items. Its signals are the `VOTES` of `features`."""

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return ["steady", "rare", "common", *["ever", "latest"] * log.times, *["amount"] * log.amounts]

    def table(self, fitted: Blend) -> Table:
        return fitted.parameters.tables[self.name]

    def votes(self, batch: UserBatch, signals: Sequence[str]) -> Csr:
        return batch.pairs._replace(values=np.array([batch.votes(signal) for signal in signals]).T)


class Counted(ItemToItemComponent):
    """Its table is a recipe over counts. Components with the same `counts` are trained in one pass over them."""

    counts: ClassVar[Callable[[Interactions, Clock], Counts]] = cooccurrence_counts

    @classmethod
    @abstractmethod
    def recipe(cls, neighbours: int) -> Recipe: ...


class SelfTrained(Component):
    """A component that trains its own table, with a row for each item."""

    @classmethod
    @abstractmethod
    def train(cls, purchases: Interactions, neighbours: int) -> Table: ...


class FactorsComponent(DenseComponent):
    """The score of implicit ALS. Its vectors are also Auto's embeddings."""

    name = FACTORS
    model = "implicit-als"
    essential = True

    def __init__(self, fitted: Blend) -> None:
        self.rank = fitted.parameters.factors.parameters.rank

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return ["history"]

    def item_vectors(self, fitted: Blend) -> Array:
        return fitted.parameters.factors.parameters.item_vectors.whole()[:, : self.rank]

    def user_vectors(self, batch: UserBatch, signal: str) -> Array:
        return batch.users.tables[f"{FACTORS}-vectors"][:, : self.rank]


class PopularityComponent(DenseComponent):
    """The same for every pair, so that the item's gate, which follows its sales, is all there is to it."""

    name = POPULARITY
    essential = True
    leaning = Component.leaning | {"item_buyers": 0.25}

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return ["sales"]

    def item_vectors(self, fitted: Blend) -> Array:
        known = (fitted.parameters.buyers > 0) | (fitted.parameters.features is not None)
        return known[:, None].astype(np.float32)

    def user_vectors(self, batch: UserBatch, signal: str) -> Array:
        return np.ones((len(batch), 1), np.float32)


class BestsellersComponent(PopularityComponent):
    """The sales of all time. Beside `PopularityComponent`, this is the hedge against a trend that does not last."""

    name = "bestsellers"
    essential = False
    leaning: ClassVar[dict[str, float]] = {"item_buyers": 0.7}
    follows_trends = False

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return ["sales"] * log.times


class SlimComponent(Counted):
    """A non-negative regression for each item.

    It costs as much for an item with one buyer as for a bestseller, so a huge catalogue's tail is left to RP3beta.
    """

    name = model = "slim"
    MOST_ITEMS = 100_000  # whose counts with each other take 160 MB

    @classmethod
    def recipe(cls, neighbours: int) -> Recipe:
        return Regression(
            l1=0.05,
            l2=10.0,
            relative_l2=0.2,
            candidates=min(neighbours, 100),
            neighbours=neighbours,
            most_items=cls.MOST_ITEMS,
        )


class Rp3BetaComponent(Counted):
    """A random walk from item to buyer to item, which is the best evidence on items with few buyers."""

    name = model = "rp3beta"

    @classmethod
    def recipe(cls, neighbours: int) -> Recipe:
        return RandomWalk(alpha=0.7, beta=0.3, neighbours=neighbours)


class EaseComponent(SelfTrained, ItemToItemComponent):
    """A ridge regression for each item on all others. Its weights may be negative.

    It is tried only where it can be solved exactly, since its approximation adds nothing to `SlimComponent`.
    """

    name = model = "ease"
    WIDER = 3  # its rows have many small weights, and 1,500 gained 1% over 300 on a part of CiteULike

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return super().signals(log) * log.invertible

    @classmethod
    def train(cls, purchases: Interactions, neighbours: int) -> Table:
        recipe = Regression(l2=10.0, relative_l2=1.0, positive=False, neighbours=cls.WIDER * neighbours)
        return ease_table(purchases, Purchases("binary"), DAMPING, recipe)[0]


class NextItemComponent(Counted):
    """What is bought soon after what."""

    name = model = "next-item"
    counts = transition_counts

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return ["steady", "latest"] * log.times

    @classmethod
    def recipe(cls, neighbours: int) -> Recipe:
        return RandomWalk(alpha=0.5, beta=0.0, neighbours=neighbours)


class SimilarUsersComponent(SelfTrained, Direct):
    """What the users with the most similar histories have bought. What it trains is a table of each item's buyers."""

    name = "similar-users"

    def __init__(self, fitted: Blend) -> None:
        self.histories = Histories.of(fitted.parameters.tables[self.name].whole().pairs)

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return ["votes"] * log.comparable

    @classmethod
    def train(cls, purchases: Interactions, neighbours: int) -> Table:
        return purchases.by_item

    def votes(self, batch: UserBatch, signals: Sequence[str]) -> Csr:
        votes = self.histories.votes(batch.pairs)
        return votes._replace(values=votes.values[:, None])


class Retired(Counted):
    """A table of squared cosines. None earned a weight beside the tables above, so only older models have them."""

    power = 2
    shrinkage: ClassVar[float]

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return []

    @classmethod
    def recipe(cls, neighbours: int) -> Recipe:
        return Cosine(neighbours, cls.shrinkage)


class NeighboursComponent(Retired):
    name = NEIGHBOURS
    counts = buyer_counts
    shrinkage = 10


class BasketsComponent(Retired):
    name = "baskets"
    counts = basket_counts
    shrinkage = 3


class InterestComponent(Direct):
    """The user's views, carts and the like of the item. Each kind of event is a signal.

    It is never dropped: few users may have an open cart, so that its share is small, and yet it decides their lists.
    """

    name = INTEREST
    essential = True
    overlapping = False

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return list(log.events)

    def votes(self, batch: UserBatch, signals: Sequence[str]) -> Csr:
        return open_interest(batch.habits.block, batch.clock, signals)


class FeaturesComponent(Direct):
    """The item's place in the user's list by `Hybrid`, whose scores have no scale of their own."""

    name = FEATURES
    essential = True
    PLACES = 50  # five times the usual list; the last has a tenth of the first one's vote

    def __init__(self, fitted: Blend) -> None:
        self.hybrid = fitted_part(fitted, FEATURES, Hybrid).scorer()
        self.places = min(self.PLACES, fitted.matrix.shape[1])

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return ["place"] * log.described

    def votes(self, batch: UserBatch, signals: Sequence[str]) -> Csr:
        items, _ = self.hybrid.top(users_of(FEATURES, batch.users), self.places, None, batch.pairs)
        votes = rows_of(items, np.broadcast_to(5 / np.arange(5, 5 + self.places), items.shape))
        return votes._replace(values=votes.values[:, None])


class LaunchesComponent(DenseComponent):
    """For items that have never sold: `Hybrid`'s score, in deviations from the mean of the user's scores of all items.

    Such items are alike to every other component but `features`, so among themselves they are in `Hybrid`'s order.
    """

    name = LAUNCHES
    essential = True

    def __init__(self, fitted: Blend) -> None:
        vectors = self._hybrid_vectors(fitted)
        self.mean = vectors.mean(axis=0)
        centred = vectors - self.mean
        self.covariance = centred.T @ centred / len(vectors)

    @staticmethod
    def _hybrid_vectors(fitted: Blend) -> Array:
        hybrid = fitted_part(fitted, FEATURES, Hybrid).parameters
        return hybrid.item_vectors.whole()[:, : hybrid.rank + 2]  # with the two biases

    @classmethod
    def signals(cls, log: Profile) -> list[str]:
        return ["score"] * log.described

    def item_vectors(self, fitted: Blend) -> Array:
        return (self._hybrid_vectors(fitted) - self.mean) * (fitted.parameters.buyers == 0)[:, None]

    def user_vectors(self, batch: UserBatch, signal: str) -> Array:
        vectors = batch.users.tables[f"{FEATURES}-vectors"][:, : len(self.mean)]
        variances = np.vecdot(vectors @ self.covariance, vectors)
        return vectors / np.sqrt(np.maximum(variances, np.float32(1e-12)))[:, None]


COMPONENTS: dict[str, type[Component]] = {
    component.name: component
    for component in (
        FactorsComponent,
        PopularityComponent,
        BestsellersComponent,
        SlimComponent,
        Rp3BetaComponent,
        EaseComponent,
        NextItemComponent,
        SimilarUsersComponent,
        NeighboursComponent,
        BasketsComponent,
        InterestComponent,
        FeaturesComponent,
        LaunchesComponent,
    )
}


def item_to_item_tables(parameters: BlendParameters) -> dict[str, Table]:
    """The tables whose columns are items too."""
    tables = parameters.tables
    return {name: table for name, table in tables.items() if issubclass(COMPONENTS[name], ItemToItemComponent)}


def signals_for(log: Profile) -> list[tuple[str, str]]:
    """Each component that suits a log, with each of its signals."""
    return [(name, signal) for name, component in COMPONENTS.items() for signal in component.signals(log)]

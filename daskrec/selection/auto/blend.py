"""Score by a blend.

An item that is new to a user scores Σ_p a_p(user) · b_p(item) · s_p(user, item) over the parts p. The gates a and b
are exponentials of weighted traits, so they fold into the vectors and the neighbour table, and top-N stays exact.
An item of the user's own scores by a second model, which sees that sum and how they have bought it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec.kernels.csr import Csr, balanced, offsets, side_by_side, union
from daskrec.kernels.habits import OWN_TRAITS, USER_TRAITS, Clock, Habits
from daskrec.kernels.jit import Array
from daskrec.kernels.products import SMALLEST, Form, product, rows_of
from daskrec.kernels.simd import aligned, padded
from daskrec.kernels.top import new_heaps, offer, read_heaps
from daskrec.models.factors import FactorParameters
from daskrec.models.fitted import Fitted
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.item_to_item.knn import ItemKnnParameters
from daskrec.models.parameters import NamedParameters, under_prefix
from daskrec.ranking.scorer import FactorScorer, Scorer, Users
from daskrec.ranking.sparse import Rows
from daskrec.selection.auto.nesting import users_of
from daskrec.selection.auto.parts import FACTORS, FEATURES, Reader, Recipe, features_of, part_names
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

REACH = 14  # no gate's exponent goes beyond this
CHUNK = 100_000  # pairs of the users who are scored at once
FEATURE_PLACES = 50  # of the feature model's list count, each less than the one before


@dataclass(frozen=True)
class Weights:
    """mixture: log τ, then for each part a constant and a weight for each user trait and each item trait.
    own: of `BlendScorer.own_columns`, for the log of a score. A new item's odds go with score^τ."""

    mixture: Array
    own: Array

    @classmethod
    def of(cls, learnt: NamedParameters) -> "Weights":
        return cls(learnt.arrays["mixture"], learnt.arrays["own"])

    def gates(self, n_parts: int) -> tuple[Array, Array]:
        """(1 + user traits, parts) and (item traits, parts)."""
        table = self.mixture[1:].reshape(n_parts, -1).T
        return table[: 1 + USER_TRAITS], table[1 + USER_TRAITS :]


@dataclass(frozen=True)
class Shop:
    """What a blend knows of the items, and how it reads users. gates (items, parts); typical: a history's length."""

    reader: Reader
    clock: Clock
    typical: float
    rank: int
    traits: Array
    gates: Array
    weights: Weights


@dataclass(frozen=True)
class Shoppers:
    """A block of users, made ready: gated vectors for the dense parts, and gated votes for each sparse part."""

    habits: Habits
    traits: Array
    gates: Array
    dense: Users
    votes: list[Csr]

    def all_votes(self) -> Csr:
        return side_by_side(self.votes)


@dataclass(frozen=True)
class BlendScorer(Scorer):
    """dense: the factors, and popularity as one more. sparse: a row for each item, once for each other part."""

    shop: Shop
    dense: FactorScorer
    sparse: Rows
    features: Scorer | None

    @property
    def n_items(self) -> int:
        return len(self.shop.gates)

    def shoppers(self, users: Users, visits: bool = False) -> Shoppers:
        shop, n_parts = self.shop, self.shop.gates.shape[1]
        habits = Habits.of(shop.reader.purchases(users.block), shop.clock, visits)
        traits = np.column_stack([np.ones(len(users)), habits.user_traits(shop.typical)])
        gates = _gates(traits, shop.weights.gates(n_parts)[0])
        vectors = _extended(users.tables[f"{FACTORS}-vectors"], shop.rank, gates)
        ballots = [habits.votes()] * (n_parts - 2 - bool(self.features))
        if self.features:
            places = min(FEATURE_PLACES, self.n_items)
            items, _ = self.features.top(users_of(FEATURES, users), places, None, habits.block.pairs)
            ballots.append(rows_of(items, np.broadcast_to(5 / np.arange(5, 5 + places), items.shape)))
        votes = []
        for number, ballot in enumerate(ballots):
            gated = np.maximum(ballot.values * np.repeat(gates[:, 2 + number], ballot.counts()), SMALLEST)
            votes.append(Csr(ballot.indptr, ballot.indices + np.int32(number * self.n_items), gated))
        return Shoppers(habits, traits, gates, Users(users.block, {"vectors": vectors}), votes)

    def terms(self, shoppers: Shoppers, rows: Array, items: Array) -> Array:
        """(pairs, parts): what each part adds to the score of an item that is new to its user."""
        vectors = shoppers.dense.tables["vectors"].copy()
        vectors[:, self.shop.rank] = 0
        factors = self.dense.pairs(Users(shoppers.dense.block, {"vectors": vectors}), rows, items)
        sparse = [self.sparse.products(votes, Form(), rows, items, self.n_items) for votes in shoppers.votes]
        return np.column_stack([factors, shoppers.gates[rows, 1] * self.shop.gates[items, 1], *sparse])

    def _as_new(self, shoppers: Shoppers, rows: Array, items: Array) -> Array:
        sparse = self.sparse.products(shoppers.all_votes(), Form(), rows, items, self.n_items)
        return self.dense.pairs(shoppers.dense, rows, items) + sparse

    def own_columns(self, shoppers: Shoppers, entries: Array, as_new: Array | None = None) -> Array:
        """For some of the users' own pairs: their traits, the log of their score as new, the item's and the user's."""
        pairs = shoppers.habits.block.pairs
        rows, items = pairs.entry_rows()[entries], pairs.indices[entries]
        as_new = self._as_new(shoppers, rows, items) if as_new is None else as_new
        as_new = np.maximum(as_new, np.maximum(shoppers.gates[rows, 1] * self.shop.gates[items, 1], SMALLEST))
        columns = np.empty((len(entries), len(self.shop.weights.own)), np.float32)
        columns[:, :OWN_TRAITS] = shoppers.habits.own_traits(entries, self.shop.clock)
        columns[:, OWN_TRAITS] = np.log(as_new)
        columns[:, OWN_TRAITS + 1 : -USER_TRAITS] = self.shop.traits[items]
        columns[:, -USER_TRAITS:] = shoppers.traits[rows, 1:]
        return columns

    def _own(self, shoppers: Shoppers, entries: Array, as_new: Array | None = None) -> Array:
        logs = np.vecdot(self.own_columns(shoppers, entries, as_new), self.shop.weights.own.astype(np.float32))
        return np.exp(np.clip(logs, -40, 40))

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        scores = np.empty(len(rows), np.float32)
        for start, stop in _chunks(users):
            if len(here := np.flatnonzero((rows >= start) & (rows < stop))):
                some, at = users[start:stop], (rows[here] - start, items[here])
                entries = self.shop.reader.purchases(some.block).pairs.find(*at)
                shoppers = self.shoppers(some, bool((own := entries >= 0).any()))
                scores[here] = found = self._as_new(shoppers, *at)
                if own.any():
                    scores[here[own]] = self._own(shoppers, entries[own], found[own])
        return scores

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        heaps = new_heaps(len(users), n)
        for start, stop in _chunks(users):
            self._offer(heaps[start:stop], users[start:stop], allowed, excluded.span(start, stop))
        return read_heaps(heaps)

    def _offer(self, heaps: Array, users: Users, allowed: Array | None, excluded: Csr) -> None:
        usable = np.ones(self.n_items, bool) if allowed is None else allowed
        own = self.shop.reader.purchases(users.block).pairs
        free = (excluded.find(own.entry_rows(), own.indices) < 0) & usable[own.indices]
        shoppers = self.shoppers(users, bool(free.any()))
        if free.any():
            offer(heaps, own.where(free).with_values(self._own(shoppers, np.flatnonzero(free))), usable, excluded)
            excluded = union([excluded, own], self.n_items)

        # The best by the dense parts alone set a bar, and no other item has more than the last of them from those
        # parts. So only the items whose sparse parts make up the difference need a dense score.
        depth = min(2 * heaps.shape[1], self.n_items)
        items, scores = self.dense.top(shoppers.dense, depth, allowed, excluded)
        leaders, votes = rows_of(items, scores), shoppers.all_votes()
        boosts = self.sparse.products(votes, Form(), leaders.entry_rows(), leaders.indices, self.n_items)
        offer(heaps, leaders.with_values(leaders.values + boosts), usable, excluded)
        bars, bounds = read_heaps(heaps)[1][:, -1], np.where(items[:, -1] >= 0, scores[:, -1], 0)
        least, listed = bars - bounds - 1e-5 * np.abs(bounds), rows_of(np.sort(items, axis=1), scores)
        for part, left, right in self.sparse.named_by(votes):
            rest = product(left, right, self.n_items, least[part])
            rest = rest.where(listed.find(rest.entry_rows() + part.start, rest.indices) < 0)
            dense = self.dense.pairs(shoppers.dense, rest.entry_rows() + part.start, rest.indices)
            offer(heaps[part], rest.with_values(rest.values + dense), usable, excluded.span(part.start, part.stop))


def blend_scorer(fitted: Fitted, weights: Weights) -> BlendScorer:
    learnt, n_items = fitted.named, fitted.matrix.shape[1]
    names, clock = part_names(learnt), Clock(**learnt.facts["clock"])
    rank, traits = learnt.facts["parts"][FACTORS]["facts"]["rank"], learnt.arrays["traits"]
    gates = _gates(traits, weights.gates(len(names))[1])
    if FEATURES not in names:  # nothing at all is known of an item that has not sold
        gates[learnt.arrays["buyers"] == 0, 1] = 0
    table = learnt.items[f"{FACTORS}-vectors"]
    blocks = (_extended(block, rank, gates[a:b]) for block, (a, b) in zip(table, table.ranges(), strict=True))
    vectors = RowBlocks(table.divisions, [BlockRef.spill(block) for block in blocks])
    model = ImplicitALS()
    extended = FactorParameters(user_vectors=learnt.users[f"{FACTORS}-vectors"], item_vectors=vectors, rank=rank + 1)
    dense = model._scorer(Fitted(model, fitted.matrix, extended), False)

    def tables() -> Iterator[Csr]:
        for number, name in enumerate(names[2:], 2):
            for block in _table(learnt, name, n_items):
                yield block.with_values(np.maximum(block.values**2 * gates[block.indices, number], SMALLEST))

    sparse = Rows.of(tables(), n_items * learnt.facts["recipe"]["neighbours"] * (len(names) - 2))
    reader = Recipe(**learnt.facts["recipe"]).reader(fitted.matrix, clock)
    if fitted.matrix.facts.kind != "rating":  # in validation, ratings have been read as purchases already
        reader = replace(reader, liked_from=None)
    shop = Shop(reader, clock, learnt.facts["typical"], rank, traits, gates, weights)
    features: Any = features_of(fitted).fitted.scorer() if FEATURES in names else None
    return BlendScorer(shop, dense, sparse, features)


def _table(learnt: NamedParameters, name: str, n_items: int) -> Iterator[Csr]:
    if name == FEATURES:  # a vote goes to the item itself
        ones = np.ones(n_items, np.float32)
        return iter([Csr(offsets(ones.astype(np.int64)), np.arange(n_items, dtype=np.int32), ones)])
    part = ItemKnnParameters.migrate(NamedParameters(items=under_prefix(name, learnt.items)), {})
    return (block.pairs for block in part.items["weights"])


def _gates(traits: Array, weights: Array) -> Array:
    return np.exp(np.clip(traits @ weights, -REACH, REACH)).astype(np.float32)


def _extended(vectors: Array, rank: int, gates: Array) -> Array:
    """The factors times the first gate, and the second gate as one more factor."""
    extended = aligned(len(vectors), padded(rank + 1))
    np.multiply(vectors[:, :rank], gates[:, :1], out=extended[:, :rank])
    extended[:, rank:] = 0
    extended[:, rank] = gates[:, 1]
    return extended


def _chunks(users: Users) -> list[tuple[int, int]]:
    costs = users.block.pairs.counts() + 8
    if (parts := int(costs.sum()) // CHUNK + 1) == 1:
        return [(0, len(users))] if len(users) else []
    return list(pairwise(balanced(costs, parts).tolist()))

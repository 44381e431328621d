"""From a model's scores to finished lists."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.top import cap_categories, fill
from daskrec.ranking.dials import WeightedScorer
from daskrec.ranking.rules import Rules
from daskrec.ranking.scorer import Scorer, Users, in_batches


class Lists(NamedTuple):
    """A list for each of m users.

    items, scores (m, n): items are −1 past the end of a short list.
    given (m,): how many of each list are from the model. The others are from the fallback.
    """

    items: Array
    scores: Array
    given: Array


@dataclass(frozen=True)
class Popularity:
    """The fallback: items from the most popular down, and the share of users that each has."""

    order: Array
    shares: Array

    @classmethod
    def of(cls, shares: Array, usable: Array) -> "Popularity":
        order = np.argsort(-shares, kind="stable").astype(np.int32)
        return cls(order[usable[order]], shares.astype(np.float32))

    @cached_property
    def places(self) -> Array:
        """Where each item is in the order."""
        places = np.zeros(len(self.shares), np.int32)
        places[self.order] = np.arange(len(self.order))
        return places


class Ranker:
    """Applies the rules to a scorer's lists, and fills short ones with popular items.

    Under boost or novelty, its `scorer` and its `popularity` give the adjusted scores.
    """

    def __init__(self, scorer: Scorer, popularity: Popularity, rules: Rules) -> None:
        self.scorer = scorer
        self.popularity = popularity
        self.rules = rules
        self._first_depth = 4 * rules.n  # it affects only the time that capped lists take
        if rules.dials is not None:
            self.scorer = WeightedScorer(scorer, rules.dials)
            if len(popularity.order):
                self.popularity = Popularity(popularity.order, popularity.shares * rules.dials.weights)

    def lists(self, users: Users, extra: Csr | None = None, known: Array | None = None) -> Lists:
        """extra: more exclusions for each user. known: the users whom the model can score; by default, all."""
        excluded = self.rules.excluded(users.block, extra)
        known = np.ones(len(users), bool) if known is None else known
        if self.rules.categories is None:
            return self._uncapped(users, excluded, known, self.rules.n)
        return self._capped(users, excluded, known)

    def _capped(self, users: Users, excluded: Csr, known: Array) -> Lists:
        """Read longer lists and apply the cap on categories. Read further for the users whom it leaves short."""
        rules = self.rules
        assert rules.categories is not None
        categories = plain(rules.categories, np.int32)
        lists = _no_lists(len(users), rules.n)
        pending = np.arange(len(users))
        depth = min(self._first_depth, rules.n_items)
        deepest = 0
        while len(pending):
            for rows in in_batches(pending, depth):
                if len(rows) == len(users):
                    deep = self._uncapped(users, excluded, known, depth)
                else:
                    deep = self._uncapped(users[rows], excluded.rows(rows), known[rows], depth)
                places = cap_categories(deep.items, categories, min(rules.cap, rules.n), rules.n)
                kept = np.arange(len(rows))[:, None], places
                lists.items[rows] = np.where(places < 0, -1, deep.items[kept])
                lists.scores[rows] = deep.scores[kept]
                lists.given[rows] = ((places >= 0) & (places < deep.given[:, None])).sum(axis=1)
                deepest = max(deepest, int(places.max()) + 1)
            if depth == rules.n_items or lists.items[:, -1].min() >= 0 or not rules.longest:
                break
            pending = pending[lists.items[pending, rules.longest - 1] < 0]
            depth = min(4 * depth, rules.n_items)
        # A longer list costs more, and so does a second reading. So start a little beyond where recent lists ended.
        self._first_depth = min(max(max(deepest, rules.n) + 1, self._first_depth * 15 // 16), 4 * rules.n)
        return lists

    @cached_property
    def _fallback(self) -> Array:
        """The allowed items, from the most popular down."""
        order = self.popularity.order
        if self.rules.allowed is not None:
            order = order[self.rules.allowed[order]]
        if self.rules.dials is None:
            return order
        return order[np.argsort(-self.popularity.shares[order], kind="stable")]

    def _uncapped(self, users: Users, excluded: Csr, known: Array, n: int) -> Lists:
        """Lists of n under every rule but the cap on categories."""
        allowed = self.rules.allowed
        if known.all():
            items, scores = self.scorer.top(users, n, allowed, excluded)
        else:
            items, scores, _ = _no_lists(len(users), n)
            if len(rows := np.flatnonzero(known)):
                items[rows], scores[rows] = self.scorer.top(users[rows], n, allowed, excluded.rows(rows))
        scores = self.scorer.shown(scores)
        empty = items < 0
        if empty.any() and len(self.popularity.order):
            fill(items, self._fallback, excluded.indptr, excluded.indices, np.zeros(self.rules.n_items, bool))
            # A popular item's score is its share of users, but never above the score before it.
            scores = np.minimum.accumulate(np.where(empty, self.popularity.shares[items], scores), axis=1)
        return Lists(items, scores, n - empty.sum(axis=1))


def _no_lists(users: int, n: int) -> Lists:
    return Lists(np.full((users, n), -1, np.int32), np.zeros((users, n), np.float32), np.zeros(users, np.int64))

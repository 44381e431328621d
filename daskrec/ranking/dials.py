"""Boost and novelty: a weight for each item, and the exact top-N of any scorer under those weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.ranking.scorer import Scorer, Users, in_batches

STRONGEST_NOVELTY = 0.6  # an exponent. Beyond it the newest items crowd out the others, and reach falls again.
MOST_BANDS = 6
BAND_RATIO = 2.5  # of a band's highest weight to its lowest, unless that would take more than MOST_BANDS
SCALED_FROM = 200  # users. From this many on, it pays to multiply the weights into the model's item tables


def novelty_weights(buyers: Array, novelty: float) -> Array:
    """A power of 1 + buyers / mean buyers. All rare items get nearly 1, so one buyer more or less changes little."""
    typical = max(buyers.sum() / max(np.count_nonzero(buyers), 1), 1)
    return (1 + buyers / typical) ** (-STRONGEST_NOVELTY * novelty)


def adjusted(scores: Array, weights: Array) -> Array:
    """A positive score times its weight, and a negative one divided by it. A higher weight never gives less.

    The result is float64, in which different float32 scores with the same weight stay different.
    """
    scores = scores.astype(np.float64)
    return np.where(scores < 0, scores / weights, scores * weights)


class Band(NamedTuple):
    """Items with similar weights: a flag for each item, and the range of their weights."""

    flags: Array
    lowest: float
    highest: float


@dataclass(frozen=True, eq=False)
class Dials:
    """Boost and novelty together, as a positive float32 weight for each item, where 1 is neutral."""

    weights: Array

    @cached_property
    def bands(self) -> list[Band]:
        """A band for each weight if there are few, and otherwise for each of some equal ranges of their logarithms."""
        distinct, numbers = np.unique(self.weights, return_inverse=True)
        if len(distinct) > MOST_BANDS // 2:
            logs = np.log(self.weights / np.float64(distinct[0]))
            width = max(np.log(BAND_RATIO), logs.max() / MOST_BANDS)
            numbers = np.minimum(logs // width, MOST_BANDS - 1)
        members = (numbers == number for number in np.unique(numbers))
        return [Band(flags, self.weights[flags].min(), self.weights[flags].max()) for flags in members]


@dataclass(frozen=True)
class WeightedScorer(Scorer):
    """Another scorer's shown scores, adjusted by the dials."""

    scorer: Scorer
    dials: Dials

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        shown = self.scorer.shown(self.scorer.pairs(users, rows, items))
        return adjusted(shown, self.dials.weights[items]).astype(np.float32)

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        if len(users) < SCALED_FROM or self._scaled is None:
            return self._by_bands(users, n, allowed, excluded)
        items, scores = self._scaled.top(users, n, allowed, excluded)
        # Scaling multiplies a negative score too, so a list that reaches down to one must be made again.
        rows = np.flatnonzero(((scores < 0) & (items >= 0)).any(axis=1))
        if len(rows):
            items[rows], scores[rows] = self._by_bands(users[rows], n, allowed, excluded.rows(rows))
        return items, scores

    @cached_property
    def _scaled(self) -> Scorer | None:
        return self.scorer.scaled(self.dials.weights)

    def _by_bands(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        """Fagin's threshold algorithm, with a sorted list from the scorer for each band.

        No item further down a band's list beats the last score read from it, adjusted by the band's highest weight.
        Where that bound reaches a user's n-th best score, the list is read again to a greater depth.
        """
        best = _Best(self.scorer, self.dials.weights, len(users), n)
        bands = list(self._open_bands(allowed))
        bounds = np.empty((len(bands), len(users)))
        pending = [np.arange(len(users))] * len(bands)
        depth = 2 * n
        while any(map(len, pending)):
            for band, waiting, bound in zip(bands, pending, bounds, strict=True):
                size = int(np.count_nonzero(band.flags))
                places = min(n if band.lowest == band.highest else depth, size)
                for rows in in_batches(waiting, places + n):
                    items, raw = self.scorer.top(users[rows], places, band.flags, excluded.rows(rows))
                    best.merge(rows, band, items, raw)
                    unread = (items[:, -1] >= 0) & (band.lowest < band.highest) & (places < size)
                    last = adjusted(self.scorer.shown(raw[:, -1]), np.array(band.highest))
                    bound[rows] = np.where(unread, last, np.nan)  # NaN reaches no score
            pending = [np.flatnonzero(bound >= best.scores[:, -1]) for bound in bounds]
            depth *= 4
        return best.items, best.scores.astype(np.float32)

    def _open_bands(self, allowed: Array | None) -> Iterator[Band]:
        for band in self.dials.bands:
            flags = band.flags if allowed is None else band.flags & allowed
            if flags.any():
                yield band._replace(flags=flags)


class _Best:
    """Each user's best items so far, with their raw and their adjusted scores."""

    def __init__(self, scorer: Scorer, weights: Array, n_users: int, n: int) -> None:
        self.scorer = scorer
        self.weights = weights
        self.items = np.full((n_users, n), -1, np.int32)
        self.raw = np.zeros((n_users, n), np.float32)
        self.scores = np.full((n_users, n), -np.inf)

    def merge(self, rows: Array, band: Band, items: Array, raw: Array) -> None:
        """Take in these users' lists from one band, in place of any shorter ones from that band."""
        earlier = self.items[rows]
        items = np.hstack([np.where(band.flags[earlier], -1, earlier), items])
        raw = np.hstack([self.raw[rows], raw])
        weights = self.weights[items]
        scores = np.where(items < 0, -np.inf, adjusted(self.scorer.shown(raw), weights))
        # Predictions that the rating scale cuts off are shown as equal, and their raw scores decide.
        order = np.lexsort((self.scorer.tie_order(items), -adjusted(raw, weights), -scores))[:, : earlier.shape[1]]
        self.items[rows] = np.take_along_axis(items, order, 1)
        self.raw[rows] = np.take_along_axis(raw, order, 1)
        self.scores[rows] = np.take_along_axis(scores, order, 1)

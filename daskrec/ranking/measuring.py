"""Measure one block of users. This is what runs inside an evaluation's tasks."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, balanced, union
from daskrec.kernels.draws import negatives
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Purchases
from daskrec.kernels.metrics import LIST_METRICS, Moments, auc, list_metrics
from daskrec.kernels.top import new_heaps, offer, read_heaps
from daskrec.ranking.ranker import Ranker
from daskrec.ranking.scorer import Scorer, Users

PAIRS = 1 << 19  # scored at once for AUC


@dataclass(frozen=True)
class Request:
    """negatives: draws for each user's AUC, or None for every item. ratings: whether RMSE and MAE are wanted."""

    n: int
    relevant: Purchases
    ratings: bool
    lists: bool
    auc: bool
    negatives: int | None
    seed: int
    per_user: bool


class Block(NamedTuple):
    """Users and their truth. In `truth`, an item that the model does not know has a code from n_items up.

    codes: each user's row of the test matrix. known: whom the model knows. extra: more exclusions for each user.
    """

    users: Users
    truth: Csr
    codes: Array
    known: Array
    candidates: Csr | None = None
    extra: Csr | None = None

    @classmethod
    def aligned(
        cls, users: Users, truth: MatrixBlock, first: int, candidates: MatrixBlock | None, extra: Csr | None
    ) -> "Block":
        codes = np.arange(first, first + len(users))
        return cls(
            users, truth.pairs, codes, np.ones(len(users), bool), candidates.pairs if candidates else None, extra
        )

    def rows(self, rows: Array) -> "Block":
        if len(rows) == len(self.codes):
            return self
        optional = (part and part.rows(rows) for part in (self.candidates, self.extra))
        return Block(self.users[rows], self.truth.rows(rows), self.codes[rows], self.known[rows], *optional)


@dataclass
class Tally:
    """What a block adds to the result.

    listed: how many places each item has, and then how many are empty. each: for a metric, users' codes and values.
    """

    moments: dict[str, Moments] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    listed: Array | None = None
    each: dict[str, list[tuple[Array, Array]]] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        for name, moments in other.moments.items():
            self.moments[name] = self.moments.get(name, Moments()).plus(moments)
        self.counts.update(other.counts)
        if other.listed is not None:
            self.listed = other.listed if self.listed is None else self.listed + other.listed
        for name, parts in other.each.items():
            self.each.setdefault(name, []).extend(parts)


def measure(
    request: Request, ranker: Ranker, predictor: Scorer | None, block: Block, novelty: Array | None = None
) -> Tally:
    """predictor: the scorer behind `model.predict`, if ratings are wanted. novelty: of each item, if that is wanted."""
    tally = Tally()

    def record(name: str, codes: Array, totals: Array, weights: Array | None = None) -> None:
        tally.moments[name] = Moments.of(totals, weights)
        if request.per_user:
            tally.each[name] = [(codes, totals if weights is None else totals / weights)]

    block = block.rows(np.flatnonzero(block.truth.counts()))
    if not block.truth.nnz:
        return tally
    truth, n_items = block.truth, ranker.rules.n_items
    rows = truth.entry_rows()
    seen = block.users.block.bought.find(rows, truth.indices) >= 0
    tally.counts.update(pairs=truth.nnz, pairs_in_training=int(np.count_nonzero(seen)))
    if predictor is not None:
        asked = np.where(block.known[rows], rows, -1), np.where(truth.indices < n_items, truth.indices, -1)
        misses = predictor.predict(block.users, *asked).astype(np.float64) - truth.values
        record("rmse", block.codes, truth.row_sums(misses**2), truth.counts())
        record("mae", block.codes, truth.row_sums(np.abs(misses)), truth.counts())
    if not (request.lists or request.auc):
        return tally

    excluded = ranker.rules.excluded(block.users.block, block.extra)
    block = block._replace(truth=_open(request.relevant(truth), excluded, ranker.rules.allowed))
    ranked = block.truth.counts() > 0
    if block.candidates:
        tally.counts["users_without_candidates"] = int(np.count_nonzero(ranked & (block.candidates.counts() == 0)))
        ranked &= block.candidates.counts() > 0
    if not len(rows := np.flatnonzero(ranked)):
        return tally
    block, excluded = block.rows(rows), excluded.rows(rows)
    tally.counts.update(users=len(rows), relevant_pairs=block.truth.nnz)
    relevant = _scored(ranker, block, block.truth) if request.auc or block.candidates else block.truth
    if block.candidates:
        others = _open(_open(block.candidates, excluded, ranker.rules.allowed), relevant, None)
        others = _scored(ranker, block, others)
    if request.lists:
        if block.candidates:
            items = _best([relevant.where(relevant.indices < n_items), others], ranker.rules.n, n_items)
        else:
            items, _, given = ranker.lists(block.users, block.extra, block.known)
            empty = int(np.count_nonzero(items < 0))
            tally.counts.update(empty_places=empty, filled_places=items.size - empty - int(given.sum()))
        for name, values in zip(LIST_METRICS, list_metrics(items, relevant, request.n), strict=True):
            record(name, block.codes, values)
        tally.listed = np.roll(np.bincount(items.ravel() + 1, minlength=n_items + 1), -1)  # an empty place is −1
        if novelty is not None:
            filled = items >= 0
            with np.errstate(invalid="ignore"):  # an empty list has no novelty
                record("novelty", block.codes, novelty[items].sum(axis=1, where=filled) / filled.sum(axis=1))
    if request.auc:
        areas = auc(relevant, others) if block.candidates else _auc(request, ranker, block, relevant, excluded)
        record("auc", block.codes, areas)
    return tally


def _open(pairs: Csr, excluded: Csr, allowed: Array | None) -> Csr:
    """The pairs that may be in a list. Where only some items are allowed, an unknown one is not among them."""
    keep = excluded.find(pairs.entry_rows(), pairs.indices) < 0
    if allowed is not None:
        keep &= np.append(allowed, False).take(pairs.indices, mode="clip")
    return pairs.where(keep)


def _scored(ranker: Ranker, block: Block, pairs: Csr, first: int = 0) -> Csr:
    """Raw scores for the users from `first` on. An unknown user goes by popularity, and an unknown item comes last."""
    rows, items = pairs.entry_rows(), pairs.indices
    users, known = block.users[first : first + pairs.n_rows], block.known[first : first + pairs.n_rows]
    if known.all() and items.max(initial=0) < ranker.rules.n_items:
        return pairs.with_values(ranker.scorer.pairs(users, rows, items))
    scores = np.append(ranker.popularity.shares, -np.inf).take(items, mode="clip")
    warm = known[rows] & (items < ranker.rules.n_items)
    scores[warm] = ranker.scorer.pairs(users, rows[warm], items[warm])
    return pairs.with_values(scores)


def _best(scored: list[Csr], n: int, n_items: int) -> Array:
    heaps = new_heaps(scored[0].n_rows, n)
    for pairs in scored:
        finite = pairs.with_values(np.maximum(pairs.values, np.float32(-3e38)))
        offer(heaps, finite, np.ones(n_items, bool), Csr.empty(pairs.n_rows))
    return read_heaps(heaps)[0]


def _auc(request: Request, ranker: Ranker, block: Block, relevant: Csr, excluded: Csr) -> Array:
    rules = ranker.rules
    pool = np.arange(rules.n_items, dtype=np.int32) if rules.allowed is None else np.flatnonzero(rules.allowed)
    barred = union([excluded, relevant.where(relevant.indices < rules.n_items)], rules.n_items)
    parts = min(len(block.codes) * (request.negatives or len(pool)) // PAIRS + 1, len(block.codes))
    areas = []
    for start, stop in pairwise(balanced(np.ones(len(block.codes)), parts).tolist()):
        others = negatives(pool, barred.span(start, stop), request.negatives, block.codes[start:stop], request.seed)
        areas.append(auc(relevant.span(start, stop), _scored(ranker, block, others, start)))
    return np.concatenate(areas)

"""Measure one block of users. This is what runs inside an evaluation's tasks."""

from collections import Counter
from dataclasses import dataclass, field, replace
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

AUC_PAIRS = 1 << 19  # scored at once
RATINGS_PER_USER = "ratings"  # in `Tally.each`, the number of test ratings behind each user's RMSE and MAE


@dataclass(frozen=True)
class Request:
    """What to measure.

    n: the length of a list. relevant: picks the test pairs that count as hits.
    ratings, lists, auc: whether the errors of ratings, the metrics of lists and AUC are wanted.
    negatives, seed: the items drawn for each user's AUC, or None for every item.
    per_user: whether the tally keeps each user's values.
    """

    n: int
    relevant: Purchases
    ratings: bool
    lists: bool
    auc: bool
    negatives: int | None
    seed: int
    per_user: bool


class HeldOutUsers(NamedTuple):
    """Users and their test pairs. In `truth`, an item that the model does not know has a code from n_items up.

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
    ) -> "HeldOutUsers":
        """From blocks of matrices that have the model's ids, and that begin with the user `first`."""
        codes = np.arange(first, first + len(users))
        known = np.ones(len(users), bool)
        return cls(users, truth.pairs, codes, known, candidates.pairs if candidates else None, extra)

    def rows(self, rows: Array) -> "HeldOutUsers":
        """The users at these ascending rows."""
        if len(rows) == len(self.codes):
            return self
        optional = (part and part.rows(rows) for part in (self.candidates, self.extra))
        return HeldOutUsers(self.users[rows], self.truth.rows(rows), self.codes[rows], self.known[rows], *optional)


@dataclass
class Tally:
    """What has been measured on one block or on several. Tallies add up.

    moments: for each metric, the sums behind its mean and its interval.
    listed: how many places each item has in the lists, and in one more element how many places are empty.
    each: for each metric and block, the users' codes and their values. For RMSE those are mean squared errors.
    """

    moments: dict[str, Moments] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    listed: Array | None = None
    each: dict[str, list[tuple[Array, Array]]] = field(default_factory=dict)

    def record(self, name: str, codes: Array, totals: Array, weights: Array | None = None) -> None:
        """Note one block's values of a metric, each a user's total over their weight."""
        self.moments[name] = Moments.of(totals, weights)
        self.each[name] = [(codes, totals if weights is None else totals / weights)]

    def add(self, other: "Tally") -> None:
        for name, moments in other.moments.items():
            self.moments[name] = self.moments.get(name, Moments()).plus(moments)
        self.counts.update(other.counts)
        if other.listed is not None:
            self.listed = other.listed if self.listed is None else self.listed + other.listed
        for name, parts in other.each.items():
            self.each.setdefault(name, []).extend(parts)

    def without_users(self) -> "Tally":
        """Only what does not grow with the number of users."""
        return replace(self, each={})


def measure(
    request: Request, ranker: Ranker, predictor: Scorer | None, block: HeldOutUsers, novelty: Array | None = None
) -> Tally:
    """Measure the block's users who have a test pair.

    predictor: the scorer behind `model.predict`, if ratings are wanted. novelty: of each item, if that is wanted.
    """
    tally = Tally()
    block = block.rows(np.flatnonzero(block.truth.counts()))
    truth = block.truth
    if not truth.nnz:
        return tally
    seen = block.users.block.bought.find(truth.entry_rows(), truth.indices) >= 0
    tally.counts.update(pairs=truth.nnz, pairs_in_training=int(np.count_nonzero(seen)))
    if predictor is not None:
        _measure_errors(tally, predictor, block, ranker.rules.n_items)
    if request.lists or request.auc:
        _measure_ranking(tally, request, ranker, block, novelty)
    return tally if request.per_user else tally.without_users()


def _measure_errors(tally: Tally, predictor: Scorer, block: HeldOutUsers, n_items: int) -> None:
    truth = block.truth
    rows = truth.entry_rows()
    known_rows = np.where(block.known[rows], rows, -1)
    known_items = np.where(truth.indices < n_items, truth.indices, -1)
    errors = predictor.predict(block.users, known_rows, known_items).astype(np.float64) - truth.values
    tally.record("rmse", block.codes, truth.row_sums(errors**2), truth.counts())
    tally.record("mae", block.codes, truth.row_sums(np.abs(errors)), truth.counts())
    tally.each[RATINGS_PER_USER] = [(block.codes, truth.counts())]


def _measure_ranking(
    tally: Tally, request: Request, ranker: Ranker, block: HeldOutUsers, novelty: Array | None
) -> None:
    """Only users with a relevant item that the rules allow are ranked, and with candidates only those who have some."""
    rules = ranker.rules
    excluded = rules.excluded(block.users.block, block.extra)
    block = block._replace(truth=_eligible(request.relevant(block.truth), excluded, rules.allowed))
    ranked = block.truth.counts() > 0
    if block.candidates:
        tally.counts["users_without_candidates"] = int(np.count_nonzero(ranked & (block.candidates.counts() == 0)))
        ranked &= block.candidates.counts() > 0
    rows = np.flatnonzero(ranked)
    if not len(rows):
        return
    block = block.rows(rows)
    excluded = excluded.rows(rows)
    tally.counts.update(users=len(rows), relevant_pairs=block.truth.nnz)

    if block.candidates:
        relevant = _scored(ranker, block, block.truth)
        others = _eligible(_eligible(block.candidates, excluded, rules.allowed), relevant, None)
        others = _scored(ranker, block, others)
        if request.lists:
            items = _best([relevant.where(relevant.indices < rules.n_items), others], rules.n, rules.n_items)
            _measure_lists(tally, items, block, request.n, rules.n_items, novelty)
        if request.auc:
            tally.record("auc", block.codes, auc(relevant, others))
        return

    if request.lists:
        items, _, from_model = ranker.lists(block.users, block.extra, block.known)
        empty = int(np.count_nonzero(items < 0))
        tally.counts.update(empty_places=empty, filled_places=items.size - empty - int(from_model.sum()))
        _measure_lists(tally, items, block, request.n, rules.n_items, novelty)
    if request.auc:
        tally.record("auc", block.codes, _auc(request, ranker, block, excluded))


def _measure_lists(
    tally: Tally, items: Array, block: HeldOutUsers, n: int, n_items: int, novelty: Array | None
) -> None:
    """items (m, at most n): each user's list, with −1 in an empty place."""
    for name, values in zip(LIST_METRICS, list_metrics(items, block.truth, n), strict=True):
        tally.record(name, block.codes, values)
    tally.listed = np.roll(np.bincount(items.ravel() + 1, minlength=n_items + 1), -1)
    if novelty is not None:
        filled = items >= 0
        with np.errstate(invalid="ignore"):  # an empty list has no novelty
            tally.record("novelty", block.codes, novelty[items].sum(axis=1, where=filled) / filled.sum(axis=1))


def _eligible(pairs: Csr, excluded: Csr, allowed: Array | None) -> Csr:
    """The pairs that may be in a list. Where only some items are allowed, an unknown one is not among them."""
    keep = excluded.find(pairs.entry_rows(), pairs.indices) < 0
    if allowed is not None:
        keep &= np.append(allowed, False).take(pairs.indices, mode="clip")
    return pairs.where(keep)


def _scored(ranker: Ranker, block: HeldOutUsers, pairs: Csr, first: int = 0) -> Csr:
    """Raw scores for the users from `first` on. An unknown user goes by popularity, and an unknown item comes last."""
    rows = pairs.entry_rows()
    items = pairs.indices
    users = block.users[first : first + pairs.n_rows]
    known = block.known[first : first + pairs.n_rows]
    if known.all() and items.max(initial=0) < ranker.rules.n_items:
        return pairs.with_values(ranker.scorer.pairs(users, rows, items))
    scores = np.append(ranker.popularity.shares, -np.inf).take(items, mode="clip")
    warm = known[rows] & (items < ranker.rules.n_items)
    scores[warm] = ranker.scorer.pairs(users, rows[warm], items[warm])
    return pairs.with_values(scores)


def _best(scored: list[Csr], n: int, n_items: int) -> Array:
    """Each user's n items with the highest scores in any of these tables."""
    heaps = new_heaps(scored[0].n_rows, n)
    for pairs in scored:
        finite = pairs.with_values(np.maximum(pairs.values, np.float32(-3e38)))
        offer(heaps, finite, np.ones(n_items, bool), Csr.empty(pairs.n_rows))
    return read_heaps(heaps)[0]


def _auc(request: Request, ranker: Ranker, block: HeldOutUsers, excluded: Csr) -> Array:
    """Each user's AUC against the other eligible items, or against a sample of them."""
    rules = ranker.rules
    relevant = _scored(ranker, block, block.truth)
    pool = np.arange(rules.n_items, dtype=np.int32) if rules.allowed is None else np.flatnonzero(rules.allowed)
    barred = union([excluded, relevant.where(relevant.indices < rules.n_items)], rules.n_items)
    parts = min(len(block.codes) * (request.negatives or len(pool)) // AUC_PAIRS + 1, len(block.codes))
    areas = []
    for start, stop in pairwise(balanced(np.ones(len(block.codes)), parts).tolist()):
        others = negatives(pool, barred.span(start, stop), request.negatives, block.codes[start:stop], request.seed)
        areas.append(auc(relevant.span(start, stop), _scored(ranker, block, others, start)))
    return np.concatenate(areas)

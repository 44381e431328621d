"""Score a fitted model on rows that it has not seen yet, beside the baselines."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daskrec import engine
from daskrec.ingest import Log
from daskrec.kernels.draws import HASH_RANGE, hash_pairs
from daskrec.kernels.metrics import Moments
from daskrec.matrix import Interactions
from daskrec.matrix.assembly import UNKNOWN_ITEM, UNKNOWN_USER
from daskrec.matrix.pivoting import aligned
from daskrec.matrix.strays import day_text
from daskrec.models import queries
from daskrec.models.counting import RECENT_DAYS, bestsellers, own_items
from daskrec.models.fitted import Fitted
from daskrec.models.live_scores import FEWEST_USERS, BaselineScore, LiveScore
from daskrec.ranking.measuring import HeldOutUsers, Request, measure
from daskrec.ranking.ranker import Popularity, Ranker
from daskrec.ranking.rules import Rules
from daskrec.ranking.scorer import Scorer
from daskrec.ranking.sparse import OwnScorer, PopularScorer
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    from dask.delayed import Delayed

MOST_USERS = 10_000  # about this many are scored, so that an update of any size pays little for it


class _Sums(NamedTuple):
    """Sums over users of the model's NDCG, of its squared errors, and of its lead in NDCG over each baseline."""

    ndcg: Moments
    squared_errors: Moments
    leads: dict[str, Moments]

    def plus(self, other: "_Sums") -> "_Sums":
        leads = self.leads | {name: lead.plus(self.leads.get(name, Moments())) for name, lead in other.leads.items()}
        return _Sums(self.ndcg.plus(other.ndcg), self.squared_errors.plus(other.squared_errors), leads)


def score_on_new_rows(fitted: Fitted, log: Log, n: int, exclude_seen: bool) -> LiveScore:
    """What `evaluate` would find on `log`. The caller has checked its ids, and that the model lacks its rows."""
    trained = fitted.matrix
    rules = queries.parse_query(fitted, n, exclude_seen).rules
    sums = _Sums(Moments(), Moments(), {})
    with engine.stage("score on new rows"):
        truth = aligned(log, trained)
        share = min(MOST_USERS / max(truth.user_rows.active, 1), 1.0)
        if truth.nnz:
            sums = reduce(_Sums.plus, engine.stream(_tasks(fitted, truth, n, rules, share)), sums)
    facts = truth.facts
    unusable = sum(count for reason, count in facts.dropped.items() if reason not in (UNKNOWN_USER, UNKNOWN_ITEM))
    return LiveScore(
        rows=facts.read - unusable,
        until=day_text(facts.last_time) if trained.facts.has_dates else None,
        users=int(sums.ndcg.users),
        sampled=share < 1,
        n=n,
        repeats=rules.repeats,
        ndcg=sums.ndcg.mean if sums.ndcg.users else None,
        rmse=sums.squared_errors.mean**0.5 if sums.squared_errors.users else None,
        baselines={name: _baseline_score(sums.ndcg, lead) for name, lead in sums.leads.items()},
    )


def _tasks(fitted: Fitted, truth: Interactions, n: int, rules: Rules, share: float) -> Iterator["Delayed"]:
    """A task for each range of users, which scores about that `share` of them."""
    trained = fitted.matrix
    liked_from = fitted.settings.get("liked_from")
    ratings = trained.facts.kind == "rating" and fitted.model.predicts_ratings(trained)
    relevant = trained.purchases("binary", liked_from)
    request = Request(n, relevant, ratings=ratings, lists=True, auc=False, negatives=None, seed=0, per_user=True)
    ranker = queries.ranker_for_tasks(fitted, rules)
    predictor = fitted.scorer_for_tasks() if ratings else None
    baselines = BlockRef.of(_baselines(trained, rules, liked_from))
    for start, stop in fitted.spans(rules.n):
        new_rows = engine.span(truth.by_user, start, stop)
        block = engine.Call(HeldOutUsers.aligned, fitted.span(start, stop), new_rows, start, None, None)
        yield engine.task("score-update", _measure, request, ranker, predictor, baselines, block, share)


def _baselines(trained: Interactions, rules: Rules, liked_from: float | None) -> dict[str, Ranker]:
    """The lists of `Popular()`, of `Popular(days=14)` and, where repeats count, of `BuyAgain()`."""
    periods: dict[str, float | None] = {"bestsellers": None}
    if trained.facts.has_dates:
        periods["recent bestsellers"] = RECENT_DAYS
    rankers = {}
    for name, days in periods.items():
        shares, order = bestsellers(trained, days, liked_from)
        popularity = Popularity.of(order, trained.item_counts > 0)
        rankers[name] = Ranker(PopularScorer(popularity, shares), popularity, rules)
    if rules.repeats:
        popularity = rankers["bestsellers"].popularity
        rankers["buy again"] = Ranker(OwnScorer(own_items(trained, None, liked_from), popularity), popularity, rules)
    return rankers


def _measure(
    request: Request,
    ranker: Ranker,
    predictor: Scorer | None,
    baselines: dict[str, Ranker],
    block: HeldOutUsers,
    share: float,
) -> _Sums:
    drawn = hash_pairs(0, block.codes, np.zeros_like(block.codes)) <= share * HASH_RANGE
    block = block.rows(np.flatnonzero(drawn & (block.truth.counts() > 0)))
    tally = measure(request, ranker, predictor, block)
    leads = {}
    if "ndcg" in tally.each:
        [(_, own)] = tally.each["ndcg"]
        for name, baseline in baselines.items():
            [(_, theirs)] = measure(replace(request, ratings=False), baseline, None, block).each["ndcg"]
            leads[name] = Moments.of(own - theirs)
    return _Sums(tally.moments.get("ndcg", Moments()), tally.moments.get("rmse", Moments()), leads)


def _baseline_score(own: Moments, lead: Moments) -> BaselineScore:
    ndcg = max(own.mean - lead.mean, 0.0)
    if lead.users < FEWEST_USERS:
        return BaselineScore(ndcg, None, None)
    return BaselineScore(ndcg, lead.mean - lead.margin, lead.mean + lead.margin)

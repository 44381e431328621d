"""Score a fitted model on rows that it has not seen yet, beside the baselines."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from daskrec import engine
from daskrec.ingest import Log
from daskrec.kernels.draws import HASH_RANGE, hash_pairs
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.metrics import Moments
from daskrec.matrix import Interactions
from daskrec.matrix.pivoting import aligned
from daskrec.matrix.strays import day_text
from daskrec.models import queries
from daskrec.models.counting import RECENT_DAYS, bestsellers, own_items
from daskrec.models.fitted import Fitted
from daskrec.models.live_scores import FEWEST_USERS, BaselineScore, LiveScore
from daskrec.ranking.measuring import Block, Request, measure
from daskrec.ranking.ranker import Popularity, Ranker
from daskrec.ranking.rules import Rules
from daskrec.ranking.scorer import Scorer, Users
from daskrec.ranking.sparse import OwnScorer, PopularScorer
from daskrec.storage.blocks import BlockRef

MOST_USERS = 10_000  # about this many are scored, so that an update of any size pays little for it
MODEL, RMSE = "model", "rmse"


def score_on_new_rows(fitted: Fitted, log: Log, n: int, exclude_seen: bool) -> LiveScore:
    """What `evaluate` would find on `log`, whose ids and novelty the caller has checked."""
    trained = fitted.matrix
    rules = queries.parse_query(fitted, n, exclude_seen).rules
    liked_from = fitted.settings.get("liked_from")
    ratings = trained.facts.kind == "rating" and fitted.model.predicts_ratings(trained)
    relevant = trained.purchases("binary", liked_from)
    request = Request(n, relevant, ratings=ratings, lists=True, auc=False, negatives=None, seed=0, per_user=True)
    sums: dict[str, Moments] = defaultdict(Moments)
    with engine.stage("score on new rows"):
        truth = aligned(log, trained)
        share = min(MOST_USERS / max(truth.user_rows.active, 1), 1.0)
        if truth.nnz:
            ranker = queries.ranker_for_tasks(fitted, rules)
            predictor = fitted.scorer_for_tasks() if ratings else None
            shared = request, ranker, predictor, BlockRef.of(_baselines(trained, rules, liked_from)), share
            tasks = (
                engine.task(
                    "score-update", _measure, *shared, fitted.span(*span), engine.span(truth.by_user, *span), span[0]
                )
                for span in fitted.spans(rules.n)
            )
            for part in engine.stream(tasks):
                for name, moments in part.items():
                    sums[name] = sums[name].plus(moments)

    own, squares = sums.pop(MODEL, Moments()), sums.pop(RMSE, Moments())
    facts = truth.facts
    unknown = sum(count for reason, count in facts.dropped.items() if reason.startswith("unknown"))
    return LiveScore(
        rows=facts.read - sum(facts.dropped.values()) + unknown,
        until=day_text(facts.last_time) if trained.facts.has_dates else None,
        users=int(own.users),
        sampled=share < 1,
        n=n,
        repeats=rules.repeats,
        ndcg=own.mean if own.users else None,
        rmse=squares.mean**0.5 if squares.users else None,
        baselines={name: _baseline_score(own, lead) for name, lead in sums.items()},
    )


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
    share: float,
    users: Users,
    truth: MatrixBlock,
    first_user: int,
) -> dict[str, Moments]:
    """The model's NDCG and squared error, and its lead over each baseline, for a `share` of a block's users."""
    block = Block.aligned(users, truth, first_user, None, None)
    drawn = hash_pairs(0, block.codes, np.zeros_like(block.codes)) <= share * HASH_RANGE
    block = block.rows(np.flatnonzero(drawn & (block.truth.counts() > 0)))
    tally = measure(request, ranker, predictor, block)
    sums = {RMSE: tally.moments.get("rmse", Moments())}
    if "ndcg" in tally.each:
        sums[MODEL] = tally.moments["ndcg"]
        [(_, own)] = tally.each["ndcg"]
        for name, baseline in baselines.items():
            [(_, theirs)] = measure(replace(request, ratings=False), baseline, None, block).each["ndcg"]
            sums[name] = Moments.of(own - theirs)
    return sums


def _baseline_score(own: Moments, lead: Moments) -> BaselineScore:
    ndcg = max(own.mean - lead.mean, 0.0)
    if lead.users < FEWEST_USERS:
        return BaselineScore(ndcg, None, None)
    return BaselineScore(ndcg, lead.mean - lead.margin, lead.mean + lead.margin)

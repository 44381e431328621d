"""`evaluate`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.evaluation.candidates import candidate_matrix
from daskrec.evaluation.measuring import Request, Tally, measure
from daskrec.evaluation.result import ERRORS, METRICS, Evaluation
from daskrec.evaluation.truth import Truth
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest import Log
from daskrec.ingest.options import listed
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.metrics import LIST_METRICS
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.models import queries
from daskrec.models.base import Model
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import pandas as pd

EXACT_PAIRS = 25_000_000  # up to this many users × items, AUC looks at every item
DRAWN_PAIRS, FEWEST_DRAWS, MOST_DRAWS = 2_000_000, 8, 1000
COUNTS = "pairs", "pairs_in_training", "users", "relevant_pairs", "users_without_candidates"


def evaluate(
    model: Model,
    test: Log | Interactions,
    n: int = 10,
    exclude_seen: bool | None = None,
    allow: Any = None,
    deny: Any = None,
    *,
    candidates: Any = None,
    metrics: str | Iterable[str] | None = None,
    liked_from: float | None = None,
    cold: str = "drop",
    negatives: int | str | None = None,
    seed: int = 0,
    per_user: bool = False,
    in_sample: bool = False,
    **options: Any,
) -> Evaluation:
    """How well a fitted model's lists of n, and its ratings, match held-out data.

    exclude_seen, allow, deny, options: as in `recommend`. What they keep out of a user's list is no truth for that
        user either. Seen items are kept out by default, except for a model that lists nothing else.
    candidates: rank each user's relevant items against these alone. A Log, a DataFrame of user and item, a dict of
        lists, or a file: a table of pairs, or lines of `(user,item)` followed by that user's candidates.
    metrics: of rmse, mae, ndcg, precision, recall, hit_rate, map, mrr, auc and coverage; by default all that apply.
    liked_from: the lowest test rating that is relevant; by default, those above the middle of the scale are.
    cold: "drop" leaves out rows whose user or item the model does not know. "fallback" scores them as they would be
        served: an unknown user gets popular items, and an unknown item is never listed.
    negatives: how many items are drawn, by `seed`, for each user's AUC; or "all". By default all, up to 25 million
        users × items, and beyond that 2 million in all, but from 8 to 1,000 each.
    per_user: also keep each user's own metrics.
    in_sample: accept test rows that the model was trained on, which are otherwise refused as a leak.
    """
    if not isinstance(model, Model):
        raise SettingError(f"evaluate takes a fitted model first, not a {type(model).__name__}.")
    fitted = model.fitted
    trained = fitted.matrix
    keep_cold = Limits(str, choices=("drop", "fallback")).checked("cold", cold) == "fallback"
    liked_from = Limits(float, optional=True).checked("liked_from", liked_from)
    if negatives != "all":
        negatives = Limits(int, low=1, high=1_000_000, optional=True).checked('negatives, unless "all",', negatives)
    query = queries.parse_query(fitted, n, exclude_seen is not False, allow, deny, **options)
    rules = replace(query.rules, exclude_seen=True) if exclude_seen else query.rules
    if candidates is not None and rules.categories is not None:
        raise SettingError("candidates are ranked as they are, so max_per_category does not go with them.")
    truth = Truth.of(test, trained, keep_cold, query.exact_ids, in_sample)
    facts = truth.matrix.facts
    wanted = _wanted(metrics, facts.kind == "rating" and fitted.model.predicts_ratings(trained))
    if liked_from is not None and facts.kind != "rating":
        raise SettingError("liked_from is a rating, and the test data has none. Name their column with rating=.")
    relevant = Purchases("binary")
    if facts.kind == "rating":
        relevant = (trained if trained.facts.kind == "rating" else truth.matrix).purchases("binary", liked_from)
    catalogue = rules.n_items if rules.allowed is None else int(rules.allowed.sum())
    given = None if candidates is None else candidate_matrix(candidates, trained, query.exact_ids)
    draws = None if given else _draws(negatives, truth.matrix.user_rows.active, catalogue)
    errors, lists, areas = (bool(wanted & set(names)) for names in (ERRORS, (*LIST_METRICS, "coverage"), ["auc"]))
    request = Request(int(n), relevant, errors, lists, areas, draws, Limits(int, low=0).checked("seed", seed), per_user)

    shared = request, queries.ranker_for_tasks(fitted, rules), fitted.scorer_for_tasks() if request.ratings else None
    spans, tally = truth.spans(fitted, rules.n, given), Tally()
    exclusions = BlockRef.of(query.exclusions) if query.exclusions else None
    blocks = (truth.block(fitted, span, given, exclusions, keep_cold) for span in spans)
    with engine.stage("evaluate", len(spans)) as progress:
        for part in engine.stream((engine.task("evaluate", measure, *shared, block) for block in blocks), progress):
            tally.add(part)

    counts = {"rows": truth.rows, "cold_rows": sum(truth.cold)}
    counts |= {"cold_user_rows": truth.cold[0], "cold_item_rows": truth.cold[1], "returned_pairs": facts.returned}
    counts |= {name: tally.counts[name] for name in COUNTS}
    counts["unknown_candidates"] = given.facts.dropped.get("unknown item", 0) if given else 0
    values, intervals = _figures(tally, wanted, catalogue)
    if not values:
        raise SettingError(f"There is nothing to evaluate: {_why_nothing(counts, rules.repeats)}.")
    settings = {"n": int(n), "exclude_seen": not rules.repeats, "cold": cold, "candidates": given is not None}
    settings |= {"liked_from": relevant.liked_from, "liked_given": liked_from is not None, "negatives": draws}
    return Evaluation(values, intervals, counts, settings, _per_user(tally, truth, values) if per_user else None)


def _wanted(metrics: str | Iterable[str] | None, ratings: bool) -> set[str]:
    if metrics is None:
        return {name for name in METRICS if ratings or name not in ERRORS}
    wanted = {Limits(str, choices=METRICS).checked("A metric", name) for name in listed(metrics) or [None]}
    if wanted & set(ERRORS) and not ratings:
        raise SettingError("RMSE and MAE need a model that predicts ratings, and test data with rating= (--rating).")
    return wanted


def _draws(negatives: Any, users: int, catalogue: int) -> int | None:
    if negatives is not None:
        return None if negatives == "all" else negatives
    draws = min(max(DRAWN_PAIRS // max(users, 1), FEWEST_DRAWS), MOST_DRAWS)
    return None if users * catalogue <= EXACT_PAIRS or catalogue <= draws else draws


def _figures(tally: Tally, wanted: set[str], catalogue: int) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    values, intervals = {}, {}
    for name in METRICS:
        if name in wanted and (moments := tally.moments.get(name)) and moments.users:
            power, most = 0.5 if name == "rmse" else 1, np.inf if name in ERRORS else 1.0
            low, high = max(moments.mean - moments.margin, 0.0), min(moments.mean + moments.margin, most)
            values[name], intervals[name] = moments.mean**power, (low**power, high**power)
    if "coverage" in wanted and tally.listed is not None:
        values["coverage"] = int(tally.listed[:-1].sum()) / max(catalogue, 1)
    return values, intervals


def _why_nothing(counts: dict[str, int], repeats: bool) -> str:
    if not counts["rows"]:
        return "the test data has no rows. Check the split"
    if not counts["pairs"] and counts["cold_rows"]:
        return (
            f"{counts['cold_rows']:,} of the {counts['rows']:,} test rows have a user or an item that the model does "
            'not know. Check the columns, train with features, or score them with cold="fallback" (--cold fallback)'
        )
    if not counts["pairs"]:
        return "the test data holds only returns"
    if counts["users_without_candidates"]:
        return "no user with a relevant item has candidates that the model knows"
    if counts["pairs_in_training"] == counts["pairs"] and not repeats:
        return (
            "every test pair is also in the training data. Train on the other side of the split, or count repeats "
            "with exclude_seen=False (--include-seen)"
        )
    return "no user has both a relevant item that may be listed and another to rank it against"


def _per_user(tally: Tally, truth: Truth, names: Iterable[str]) -> "pd.DataFrame":
    import pandas as pd

    columns = {}
    for name in names:
        if name in tally.each:
            codes, values = map(np.concatenate, zip(*tally.each[name], strict=True))
            columns[name] = pd.Series(values**0.5 if name == "rmse" else values, codes)
    frame = pd.DataFrame(columns)
    users = Vocabulary(truth.matrix.user_ids.take(frame.index.to_numpy(np.int64)))
    return frame.set_axis(users.index.rename("user"))

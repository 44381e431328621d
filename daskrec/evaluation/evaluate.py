"""`evaluate`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.evaluation import external
from daskrec.evaluation.candidates import candidate_matrix
from daskrec.evaluation.result import ERRORS, METRICS, OF_ALL_LISTS, Evaluation
from daskrec.evaluation.truth import Truth
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest import Log
from daskrec.ingest.lists import ExternalLists, as_lists
from daskrec.ingest.options import listed
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.metrics import LIST_METRICS, Moments
from daskrec.limits import Limits
from daskrec.matrix import Interactions, pivot
from daskrec.models import queries
from daskrec.models.base import Model
from daskrec.models.baselines import Popular
from daskrec.models.fitted import Fitted
from daskrec.ranking.measuring import Request, Tally, measure
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import pandas as pd

EXACT_PAIRS = 25_000_000  # up to this many users × items, AUC looks at every item
DRAWN_PAIRS, FEWEST_DRAWS, MOST_DRAWS = 2_000_000, 8, 1000
TOP_ITEMS = 20
LIST_SOURCES = "a DataFrame, a file or a dict of lists"
COUNTS = "pairs", "pairs_in_training", "users", "relevant_pairs", "users_without_candidates"


def evaluate(
    model: Any,
    test: Log | Interactions,
    n: int = 10,
    exclude_seen: bool | None = None,
    allow: Any = None,
    deny: Any = None,
    *,
    train: Log | Interactions | Model | None = None,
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

    model: a fitted model, or lists that were made elsewhere: a DataFrame or a file with the columns user, item, and
        rank or score, or with user, item_1, item_2 and so on; a dict of lists by user; or the result of `read_lists`.
    train: for such lists, the data from before the test: a Log, a matrix, or a model that was fitted on it. The lists
        are then judged on the same users and items as that model would be, and under the same rules.
    exclude_seen, allow, deny, options: as in `recommend`. What they keep out of a user's list does not count as a
        hit either. Seen items are kept out by default, except for a model that lists nothing else.
    candidates: rank each user's relevant items against these alone. A Log, a DataFrame of user and item, a dict of
        lists, or a file: a table of pairs, or lines of `(user,item)` followed by that user's candidates.
    metrics: of rmse, mae, ndcg, precision, recall, hit_rate, map, mrr, auc, novelty, coverage and top20_share; by
        default all that apply.
    liked_from: the lowest test rating that is relevant; by default, those above the middle of the scale are.
    cold: "drop" leaves out rows whose user or item the model does not know. "fallback" scores them as they would be
        served: an unknown user gets popular items, and an unknown item is never listed.
    negatives: how many items are drawn, by `seed`, for each user's AUC; or "all". By default all, up to 25 million
        users × items, and beyond that 2 million in all, but from 8 to 1,000 each.
    per_user: also keep each user's own metrics.
    in_sample: accept test rows that the model was trained on, which are otherwise refused as a leak.
    """
    keep_cold = Limits(str, choices=("drop", "fallback")).checked("cold", cold) == "fallback"
    lists: ExternalLists | external.AlignedLists | None = None
    if isinstance(model, Model):
        if train is not None:
            raise SettingError("train is for lists that were made elsewhere. A model knows its own training data.")
        fitted = model.fitted
    elif isinstance(model, external.AlignedLists):
        lists, fitted = model, model.bestsellers
    else:
        lists, fitted = _lists_and_bestsellers(model, train)
    if lists is not None and (keep_cold or candidates is not None):
        option = 'cold="fallback" (--cold fallback)' if keep_cold else "candidates (--candidates)"
        raise SettingError(f"Lists that were made elsewhere score no other users or items, so leave out {option}.")
    if lists is not None and (options.get("boost") is not None or options.get("novelty")):
        raise SettingError("boost and novelty adjust a model's scores, so lists that were made elsewhere take neither.")
    trained = fitted.matrix
    liked_from = Limits(float, optional=True).checked("liked_from", liked_from)
    if negatives != "all":
        negatives = Limits(int, low=1, high=1_000_000, optional=True).checked('negatives, unless "all",', negatives)
    query = queries.parse_query(fitted, n, exclude_seen is not False, allow, deny, **options)
    rules = replace(query.rules, exclude_seen=True) if exclude_seen else query.rules
    if candidates is not None and rules.categories is not None:
        raise SettingError("candidates are ranked as they are, so max_per_category does not go with them.")
    truth = Truth.of(test, trained, keep_cold, query.exact_ids, in_sample)
    facts = truth.matrix.facts
    wanted = _wanted(metrics, facts.kind == "rating" and fitted.model.predicts_ratings(trained), lists is None)
    if liked_from is not None and facts.kind != "rating":
        raise SettingError("liked_from is a rating, and the test data has none. Name their column with rating=.")
    relevant = Purchases("binary")
    if facts.kind == "rating":
        relevant = (trained if trained.facts.kind == "rating" else truth.matrix).purchases("binary", liked_from)
    catalogue = rules.n_items if rules.allowed is None else int(rules.allowed.sum())
    given = None if candidates is None else candidate_matrix(candidates, trained, query.exact_ids)
    draws = None if given else _draws(negatives, truth.matrix.user_rows.active, catalogue)
    request = Request(
        int(n),
        relevant,
        ratings=bool(wanted & set(ERRORS)),
        lists=bool(wanted & {*LIST_METRICS, "novelty", *OF_ALL_LISTS}),
        auc="auc" in wanted,
        negatives=draws,
        seed=Limits(int, low=0).checked("seed", seed),
        per_user=per_user,
    )
    if isinstance(lists, ExternalLists):
        lists = external.AlignedLists.of(lists, fitted, truth.matrix, query.exact_ids)

    spans = truth.spans(fitted, rules.n, given if lists is None else lists.matrix)
    novelty = BlockRef.of(_novelty_of_items(trained)) if "novelty" in wanted else None
    exclusions = BlockRef.of(query.exclusions) if query.exclusions else None
    blocks = (truth.block(fitted, span, given, exclusions, keep_cold) for span in spans)
    if lists is None:
        ranker = queries.ranker_for_tasks(fitted, rules)
        predictor = fitted.scorer_for_tasks() if request.ratings else None
        tasks = (engine.task("evaluate", measure, request, ranker, predictor, block, novelty) for block in blocks)
    else:
        ranker = lists.ranker_for_tasks(rules)
        listed_rows = (truth.rows_of(lists.matrix, span) for span in spans)
        tasks = (
            engine.task("evaluate", external.measure_lists, request, ranker, block, rows, novelty)
            for block, rows in zip(blocks, listed_rows, strict=True)
        )
    tally = Tally()
    with engine.stage("evaluate", len(spans)) as progress:
        for part in engine.stream(tasks, progress):
            tally.add(part)

    counts = {"rows": truth.rows, "cold_rows": sum(truth.cold)}
    counts |= {"cold_user_rows": truth.cold[0], "cold_item_rows": truth.cold[1], "returned_pairs": facts.returned}
    counts |= {name: tally.counts[name] for name in COUNTS}
    counts["unknown_candidates"] = given.facts.dropped.get("unknown item", 0) if given else 0
    if lists is not None:
        counts |= lists.counts() | {name: tally.counts[name] for name in external.COUNTS}
    values, intervals = _figures(tally, wanted, catalogue)
    if not values:
        raise SettingError(f"There is nothing to evaluate: {_why_nothing(counts, rules.repeats)}.")
    settings = {"n": int(n), "exclude_seen": not rules.repeats, "cold": cold, "candidates": given is not None}
    settings |= {"liked_from": relevant.liked_from, "liked_given": liked_from is not None, "negatives": draws}
    return Evaluation(values, intervals, counts, settings, _per_user(tally, truth, values) if per_user else None)


def _lists_and_bestsellers(given: Any, train: Any) -> tuple[ExternalLists, Fitted]:
    if train is None or isinstance(given, Log | Interactions):
        raise SettingError(
            f"evaluate takes a fitted model first, not a {type(given).__name__}. Open a saved one with daskrec.load. "
            f"To judge lists that were made elsewhere, give {LIST_SOURCES}, and the earlier rows as train=."
        )
    if not isinstance(train, Log | Interactions | Model):
        raise SettingError(f"train must be a Log, a matrix or a fitted model, not a {type(train).__name__}.")
    lists = as_lists(given)
    if isinstance(train, Log):
        lists.log(train.settings)  # checks the columns before the training log is read
        train = pivot(train)
    return lists, Popular().fit(train.fitted.matrix if isinstance(train, Model) else train).fitted


def _novelty_of_items(trained: Interactions) -> Array:
    """Each item's self-information in bits. An item that nobody had in training counts as having had one user."""
    return np.log2(max(trained.user_rows.active, 1) / np.maximum(trained.item_buyers, 1))


def _wanted(metrics: str | Iterable[str] | None, ratings: bool, scores_all_items: bool) -> set[str]:
    if metrics is None:
        return set(METRICS) - set(() if ratings else ERRORS) - set(() if scores_all_items else ["auc"])
    wanted = {Limits(str, choices=METRICS).checked("A metric", name) for name in listed(metrics) or [None]}
    if wanted & set(ERRORS) and not ratings:
        raise SettingError("RMSE and MAE need a model that predicts ratings, and test data with rating= (--rating).")
    if "auc" in wanted and not scores_all_items:
        raise SettingError("AUC needs a score for every item, which lists that were made elsewhere do not have.")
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
            values[name], intervals[name] = mean_with_interval(name, moments)
    if tally.listed is not None:
        places = tally.listed[:-1]
        if "coverage" in wanted:
            values["coverage"] = int(np.count_nonzero(places)) / max(catalogue, 1)
        if "top20_share" in wanted:
            values["top20_share"] = int(np.sort(places[places > 0])[-TOP_ITEMS:].sum()) / max(int(places.sum()), 1)
    return values, intervals


def mean_with_interval(metric: str, moments: Moments) -> tuple[float, tuple[float, float]]:
    """The moments of RMSE are those of the squared errors."""
    power = 0.5 if metric == "rmse" else 1
    most = np.inf if metric in (*ERRORS, "novelty") else 1.0
    low, high = max(moments.mean - moments.margin, 0.0), min(moments.mean + moments.margin, most)
    return moments.mean**power, (low**power, high**power)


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

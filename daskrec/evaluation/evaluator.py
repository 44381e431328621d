"""Run an evaluation as a task for each range of users, and add up what the tasks measure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.evaluation import external
from daskrec.evaluation.candidates import candidate_matrix
from daskrec.evaluation.external import AlignedLists
from daskrec.evaluation.result import ERRORS, METRICS, OF_ALL_LISTS, Evaluation, mean_with_interval
from daskrec.evaluation.truth import Truth, UserRange
from daskrec.evaluation.user_values import UserValues, values_of_span
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest.options import listed
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.metrics import LIST_METRICS
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.matrix.assembly import UNKNOWN_ITEM
from daskrec.models import queries
from daskrec.models.fitted import Fitted
from daskrec.ranking.measuring import Request, Tally, measure
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

if TYPE_CHECKING:
    import pandas as pd
    from dask.delayed import Delayed

EXACT_AUC_PAIRS = 25_000_000  # up to this many users × items, AUC looks at every item
DRAWN_AUC_PAIRS = 2_000_000  # beyond that, it draws about this many pairs in all
FEWEST_DRAWS = 8  # for each user
MOST_DRAWS = 1000
TOP_ITEMS = 20  # of top20_share
TASKS_PER_THREAD = 8  # whose results wait on the workers at one time
COUNTS = "pairs", "pairs_in_training", "users", "relevant_pairs", "users_without_candidates"


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The options of `evaluate`, which describes them. `list_rules` are keywords of `recommend`."""

    n: int
    exclude_seen: bool | None = None
    list_rules: dict[str, Any] = field(default_factory=dict)
    candidates: Any = None
    metrics: str | Iterable[str] | None = None
    liked_from: float | None = None
    keep_cold: bool = False
    negatives: int | str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        Limits(float, optional=True).checked("liked_from", self.liked_from)
        Limits(int, low=0).checked("seed", self.seed)
        if self.negatives != "all":
            Limits(int, low=1, high=1_000_000, optional=True).checked('negatives, unless "all",', self.negatives)

    def check_for_lists(self) -> None:
        """Refuse the options that need a model's scores."""
        if self.keep_cold or self.candidates is not None:
            option = 'cold="fallback" (--cold fallback)' if self.keep_cold else "candidates (--candidates)"
            raise SettingError(f"Lists that were made elsewhere score no other users or items, so leave out {option}.")
        if self.list_rules.get("boost") is not None or self.list_rules.get("novelty"):
            raise SettingError(
                "boost and novelty adjust a model's scores, so lists that were made elsewhere take neither."
            )

    def query(self, fitted: Fitted) -> queries.Query:
        """The list rules, checked and encoded for this model."""
        query = queries.parse_query(fitted, self.n, self.exclude_seen is not False, **self.list_rules)
        if self.candidates is not None and query.rules.categories is not None:
            raise SettingError("candidates are ranked as they are, so max_per_category does not go with them.")
        if self.exclude_seen:  # where it is given, it also holds for a model that lists only seen items
            return replace(query, rules=replace(query.rules, exclude_seen=True))
        return query


class Evaluator:
    """Measures one fitted model, or one set of lists that were made elsewhere, against one test matrix."""

    def __init__(
        self, judged: Fitted | AlignedLists, truth: Truth, query: queries.Query, options: EvaluationOptions
    ) -> None:
        self.lists = judged if isinstance(judged, AlignedLists) else None
        self.fitted = judged.bestsellers if isinstance(judged, AlignedLists) else judged
        self.truth = truth
        self.query = query
        self.options = options
        self.metrics = self._chosen_metrics()
        self.relevant = self._relevance()
        self.candidates: Interactions | None = None
        if options.candidates is not None:
            self.candidates = candidate_matrix(options.candidates, self.fitted.matrix, query.exact_ids)
        rules = query.rules
        self.eligible_items = rules.n_items if rules.allowed is None else int(rules.allowed.sum())
        self.negatives = self._negatives()

    def run(self, per_user: bool = False) -> Evaluation:
        """With `per_user`, every user's own metrics are gathered in this process."""
        spans = [span for span in self._spans() if span.has_truth]
        tally = Tally()
        with engine.stage("evaluate", len(spans)) as progress:
            for part in engine.stream(self._tasks(spans, per_user), progress):
                tally.add(part)
        evaluation = self._evaluation(tally)
        return replace(evaluation, per_user=self._per_user_frame(tally, evaluation)) if per_user else evaluation

    def run_by_user(self, metric: str) -> tuple[Evaluation, UserValues]:
        """The evaluation, and each user's value of one metric. Those values stay on the workers."""
        spans = self._spans()
        pending = zip(spans, self._tasks(spans, per_user=True), strict=True)
        tally = Tally()
        blocks: list[BlockRef[Array]] = []
        with engine.stage("evaluate", len(spans)) as progress:
            while batch := list(islice(pending, TASKS_PER_THREAD * engine.resources().threads)):
                parts = engine.persist([task for _, task in batch], progress)
                for (span, _), part in zip(batch, parts, strict=True):
                    blocks.append(part.map(values_of_span, metric, span.start, span.stop))
                for totals in [part.map(Tally.without_users) for part in parts]:
                    tally.add(totals.open())
        divisions = np.array([0, *(span.stop for span in spans)])
        return self._evaluation(tally), UserValues(RowBlocks(divisions, blocks))

    def _chosen_metrics(self) -> set[str]:
        has_ratings = self.truth.matrix.facts.kind == "rating"
        has_errors = has_ratings and self.fitted.model.predicts_ratings(self.fitted.matrix)
        has_auc = self.lists is None
        if self.options.metrics is None:
            return {name for name in METRICS if (has_errors or name not in ERRORS) and (has_auc or name != "auc")}
        named = listed(self.options.metrics) or [None]
        chosen = {Limits(str, choices=METRICS).checked("A metric", name) for name in named}
        if not has_errors and not chosen.isdisjoint(ERRORS):
            raise SettingError(
                "RMSE and MAE need a model that predicts ratings, and test data with rating= (--rating)."
            )
        if "auc" in chosen and not has_auc:
            raise SettingError("AUC needs a score for every item, which lists that were made elsewhere do not have.")
        return chosen

    def _relevance(self) -> Purchases:
        """What picks the relevant test pairs. Ratings are judged on the training scale, if there is one."""
        liked_from = self.options.liked_from
        if self.truth.matrix.facts.kind != "rating":
            if liked_from is not None:
                raise SettingError(
                    "liked_from is a rating, and the test data has none. Name their column with rating=."
                )
            return Purchases("binary")
        trained = self.fitted.matrix
        scale = trained if trained.facts.kind == "rating" else self.truth.matrix
        return scale.purchases("binary", None if liked_from is None else float(liked_from))

    def _negatives(self) -> int | None:
        """How many items are drawn for each user's AUC, or None if all are compared."""
        asked = self.options.negatives
        if self.candidates or asked == "all":
            return None
        if asked is not None:
            return int(asked)
        users = self.truth.matrix.user_rows.active
        draws = min(max(DRAWN_AUC_PAIRS // max(users, 1), FEWEST_DRAWS), MOST_DRAWS)
        is_small = users * self.eligible_items <= EXACT_AUC_PAIRS or self.eligible_items <= draws
        return None if is_small else draws

    def _spans(self) -> list[UserRange]:
        return self.truth.spans(self.fitted, self.query.rules.n, self.lists.matrix if self.lists else self.candidates)

    def _tasks(self, spans: Sequence[UserRange], per_user: bool) -> Iterator["Delayed"]:
        """A task for each span, which returns a Tally."""
        fitted = self.fitted
        request = Request(
            int(self.options.n),
            self.relevant,
            ratings=not self.metrics.isdisjoint(ERRORS),
            lists=not self.metrics.isdisjoint([*LIST_METRICS, "novelty", *OF_ALL_LISTS]),
            auc="auc" in self.metrics,
            negatives=self.negatives,
            seed=int(self.options.seed),
            per_user=per_user,
        )
        novelty = BlockRef.of(_novelty_of_items(fitted.matrix)) if "novelty" in self.metrics else None
        exclusions = BlockRef.of(self.query.exclusions) if self.query.exclusions else None
        predictor = fitted.scorer_for_tasks() if request.ratings else None
        if self.lists is None:
            ranker = queries.ranker_for_tasks(fitted, self.query.rules)
        else:
            ranker = self.lists.ranker_for_tasks(self.query.rules)
        for span in spans:
            block = self.truth.block(fitted, span, self.candidates, exclusions, self.options.keep_cold)
            if self.lists is None:
                yield engine.task("evaluate", measure, request, ranker, predictor, block, novelty)
            else:
                rows = self.truth.rows_of(self.lists.matrix, span)
                yield engine.task("evaluate", external.measure_lists, request, ranker, block, rows, novelty)

    def _evaluation(self, tally: Tally) -> Evaluation:
        if self.lists is not None:
            self.lists.require_made_before(tally.counts)
        values = {}
        intervals = {}
        for name in METRICS:
            if name in self.metrics and (moments := tally.moments.get(name)) and moments.users:
                values[name], intervals[name] = mean_with_interval(name, moments)
        if tally.listed is not None:
            places = tally.listed[:-1]
            if "coverage" in self.metrics:
                values["coverage"] = int(np.count_nonzero(places)) / max(self.eligible_items, 1)
            if "top20_share" in self.metrics:
                values["top20_share"] = int(np.sort(places[places > 0])[-TOP_ITEMS:].sum()) / max(int(places.sum()), 1)
        counts = self._counts(tally)
        repeats = self.query.rules.repeats
        if not values:
            raise SettingError(f"There is nothing to evaluate: {_why_nothing(counts, repeats)}.")
        settings = {
            "n": int(self.options.n),
            "exclude_seen": not repeats,
            "cold": "fallback" if self.options.keep_cold else "drop",
            "candidates": self.candidates is not None,
            "liked_from": self.relevant.liked_from,
            "liked_given": self.options.liked_from is not None,
            "negatives": self.negatives,
        }
        if self.lists is not None:
            settings["list_dates_checked"] = self.lists.dates_checked
        return Evaluation(values, intervals, counts, settings)

    def _counts(self, tally: Tally) -> dict[str, int]:
        truth = self.truth
        counts = {
            "rows": truth.rows,
            "cold_rows": truth.cold_user_rows + truth.cold_item_rows,
            "cold_user_rows": truth.cold_user_rows,
            "cold_item_rows": truth.cold_item_rows,
            "returned_pairs": truth.matrix.facts.returned,
            **{name: tally.counts[name] for name in COUNTS},
            "unknown_candidates": self.candidates.facts.dropped.get(UNKNOWN_ITEM, 0) if self.candidates else 0,
        }
        if self.lists is not None:
            counts |= self.lists.counts() | {name: tally.counts[name] for name in external.COUNTS}
        return counts

    def _per_user_frame(self, tally: Tally, names: Iterable[str]) -> "pd.DataFrame":
        import pandas as pd

        columns = {}
        for name in names:
            if name in tally.each:
                codes, values = map(np.concatenate, zip(*tally.each[name], strict=True))
                columns[name] = pd.Series(values**0.5 if name == "rmse" else values, codes)
        frame = pd.DataFrame(columns)
        users = Vocabulary(self.truth.matrix.user_ids.take(frame.index.to_numpy(np.int64)))
        return frame.set_axis(users.index.rename("user"))


def _novelty_of_items(trained: Interactions) -> Array:
    """Each item's self-information in bits. An item that nobody had in training counts as having had one user."""
    return np.log2(max(trained.user_rows.active, 1) / np.maximum(trained.item_buyers, 1))


def _why_nothing(counts: dict[str, int], repeats: bool) -> str:
    if not counts["rows"]:
        return "the test data has no purchases or ratings. Check the split and the filters"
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

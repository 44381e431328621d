"""Queries to a fitted model: ids in, tables out. Small ones are answered at once, large ones as tasks."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ids.matching import match_ids
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.to_pandas import to_pandas
from daskrec.ids.types import TEXT, labels, narrow
from daskrec.ingest.arguments import listed_ids
from daskrec.io.results import Results
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.csr import group, locate
from daskrec.kernels.events import Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import USERS
from daskrec.models.fitted import Fitted
from daskrec.models.reasons import Reasons, with_reasons
from daskrec.ranking.layout import Layout
from daskrec.ranking.ranker import Lists, Ranker
from daskrec.ranking.rules import Exclusions, Rules, by_item, check_length
from daskrec.ranking.scorer import Scorer, Users
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import pandas as pd

# Up to these sizes a query is answered in this process, because tasks would cost more than they save.
FEW_USERS = 2000
FEW_PLACES = 200_000
FEW_PAIRS = 20_000
TASK_PLACES = 300_000  # the most places of lists that one task fills
LEAST_TASK_USERS = 256


class ListOptions(TypedDict, total=False):
    """exclude: pairs never to recommend, as a DataFrame of user and item, or a dict of lists by user.
    sold_within: only items sold in this many days before the log's end.
    repeat_after: an item may be recommended again this many days after the user last bought it.
    categories, max_per_category: a Series or dict by item, and the most items of one category in a list.
    boost: a Series or dict by item of multipliers for their scores, where 1 is neutral and more favours the item.
    novelty: from 0 to 1, how far the scores of bestsellers are lowered in favour of less known items.
    names: a Series or dict by item, for a `name` column.
    because: a column with the past purchase that adds most to each score, and with `names` one with its name.
    wide: one row for each user, with item_1, item_2 and so on.
    exact_ids: ids that differ from the model's only by zeros or rounding, like 101 and 0101, really are different.
    """

    exclude: Any
    sold_within: float | None
    repeat_after: float | None
    categories: Any
    max_per_category: int | None
    boost: Any
    novelty: float
    names: Any
    because: bool
    wide: bool
    exact_ids: bool


@dataclass(frozen=True)
class Query:
    """The options of a list, checked and encoded: what may be listed, and how the result is laid out."""

    rules: Rules
    layout: Layout
    exclusions: Exclusions | None
    exact_ids: bool = False
    because: bool = False

    def table(self, ids: pa.Array, users: Users, lists: Lists, reasons: Reasons | None) -> pa.Table:
        """These users' lists as a table. `reasons` is needed for `because`."""
        table = self.layout.table(ids, lists)
        return table if reasons is None else with_reasons(table, self.layout, lists, reasons.leading(users, lists))

    def schema(self, user_type: pa.DataType) -> pa.Schema:
        """The schema of `table`."""
        schema = self.layout.schema(user_type)
        if not self.because:
            return schema
        items = np.empty((0, self.rules.n), np.int32)
        nothing = Lists(items, items, items[:, 0])
        return with_reasons(schema.empty_table(), self.layout, nothing, items).schema


def parse_query(
    fitted: Fitted, n: int = 10, exclude_seen: bool = True, allow: Any = None, deny: Any = None, **options: Any
) -> Query:
    """Check and encode the options of users' lists, as `Model.recommend` takes them."""
    for unknown in options.keys() - ListOptions.__annotations__.keys():
        raise SettingError(f"Lists have no option {unknown!r}; they have {', '.join(ListOptions.__annotations__)}.")
    if fitted.model.lists_seen and options.get("repeat_after") is None:
        exclude_seen = False
    return encode_query(fitted, n, exclude_seen, allow=allow, deny=deny, **options)


def encode_query(
    fitted: Fitted,
    n: int,
    exclude_seen: bool,
    exclude: Any = None,
    names: Any = None,
    wide: bool = False,
    because: bool = False,
    **options: Any,
) -> Query:
    """The part of `parse_query` that lists for items share."""
    items = fitted.matrix.item_ids
    rules = Rules.of(fitted.matrix, n, exclude_seen, **options)
    exact_ids = options.get("exact_ids", False)
    titles = None if names is None else by_item(items, names, "names", exact_ids)
    exclusions = None if exclude is None else Exclusions(exclude, fitted.matrix, exact_ids)
    return Query(rules, Layout(items.ids, titles, rules.n if wide else None), exclusions, exact_ids, because)


def ranker_for_tasks(fitted: Fitted, rules: Rules) -> engine.Call[Ranker]:
    """A Ranker, as an argument for tasks."""
    return engine.Call(
        Ranker, fitted.scorer_for_tasks(rules.repeats), BlockRef.of(fitted.popularity), BlockRef.of(rules)
    )


def ranker_here(fitted: Fitted, rules: Rules) -> Ranker:
    """A Ranker for use in this process."""
    return Ranker(fitted.scorer(rules.repeats), fitted.popularity, rules)


def reasons_here(fitted: Fitted, query: Query) -> Reasons | None:
    """What the query needs for `because`, for use in this process."""
    return fitted.reasons(query.rules.repeats) if query.because else None


def _shared_by_tasks(fitted: Fitted, query: Query) -> tuple[Any, ...]:
    """The first three arguments of `_list`, for tasks."""
    reasons = None
    if query.because:
        reasons = fitted.for_tasks("prepare-reasons", Fitted.reasons, query.rules.repeats, reads_users=False)
    return ranker_for_tasks(fitted, query.rules), reasons, BlockRef.of(query)


@serial_blas()
def recommend(fitted: Fitted, users: Any, query: Query) -> "pd.DataFrame":
    ids, codes = _look_up(fitted, users, query)
    if len(ids) <= FEW_USERS and len(ids) * query.rules.n <= FEW_PLACES:
        shared = ranker_here(fitted, query.rules), reasons_here(fitted, query), query
        return to_pandas(_list(*shared, ids, users_by_code(fitted, codes), codes >= 0))
    return to_pandas(pa.concat_tables(_chosen_results(fitted, ids, codes, query).stream(pa.table)))


def results(fitted: Fitted, users: Any, query: Query) -> Results:
    """The lists of these users, or of all users, as tasks."""
    if users is not None:
        return _chosen_results(fitted, *_look_up(fitted, users, query), query)
    ids = fitted.matrix.user_ids
    shared = _shared_by_tasks(fitted, query)
    calls = [
        engine.Call(_list, *shared, engine.span(ids.blocks, start, stop), fitted.span(start, stop), None)
        for start, stop in fitted.spans(query.rules.n)
    ]
    return Results("rank", calls, query.schema(ids.type), fitted.inputs)


def _chosen_results(fitted: Fitted, ids: pa.Array, codes: Array, query: Query) -> Results:
    shared = _shared_by_tasks(fitted, query)
    even_share = math.ceil(len(ids) / (2 * engine.resources().threads))
    size = max(min(even_share, TASK_PLACES // query.rules.n), LEAST_TASK_USERS)
    calls = []
    for start in range(0, max(len(ids), 1), size):
        some = codes[start : start + size]
        args = pa.concat_arrays([ids[start : start + size]]), users_by_code(fitted, some), some >= 0
        calls.append(engine.Call(_list, *shared, *(BlockRef.spill(arg) for arg in args)))
    return Results("rank", calls, query.schema(ids.type), fitted.inputs)


def _look_up(fitted: Fitted, users: Any, query: Query) -> tuple[pa.Array, Array]:
    """The distinct ids asked for, in their order and in the model's type where they can be, and their codes."""
    vocabulary = fitted.matrix.user_ids
    ids = listed_ids(users, vocabulary, "users")
    ids = ids.unique() if len(ids) > 1 else ids
    codes = match_users(fitted, ids, query)
    if codes.min(initial=0) >= 0:
        return vocabulary.take(codes), codes
    return ids.cast(TEXT) if vocabulary.type == TEXT else narrow(ids), codes


def match_users(fitted: Fitted, ids: pa.Array, query: Query) -> Array:
    """The code of each id, or −1. An id that looks like a damaged form of a known or an excluded one is refused."""
    if ids.null_count:
        raise SettingError("One of the user ids is missing or blank.")
    codes = match_ids(ids, fitted.matrix.user_ids, "the query", "user", exact_ids=query.exact_ids)
    if query.exclusions and codes.min(initial=0) < 0:
        unknown = ids.filter(codes < 0)
        match_ids(unknown, query.exclusions.users, "the query", "user", exact_ids=query.exact_ids, report=False)
    return codes


def users_by_code(fitted: Fitted, codes: Array) -> Users:
    """The rows of the users with these codes. An unknown user, −1, has an empty history."""
    known = codes >= 0
    if known.all():
        return fitted.users(codes)
    users = fitted.users(np.append(codes[known], 0))  # user 0 lends rows of the tables, which the ranker does not read
    empty = fitted.matrix.aggregation(Events.empty(1), fitted.matrix.facts.has_time)
    block = MatrixBlock.stack([users.block[:-1], empty])
    return Users(block, users.tables)[np.where(known, np.cumsum(known) - 1, known.sum())]


@serial_blas()
def predict(fitted: Fitted, users: Any, items: Any, exact_ids: bool = False) -> Array:
    matrix = fitted.matrix
    user_ids = listed_ids(users, matrix.user_ids, "users")
    item_ids = listed_ids(items, matrix.item_ids, "items")
    rows = match_ids(user_ids, matrix.user_ids, "the query", "user", exact_ids=exact_ids)
    columns = match_ids(item_ids, matrix.item_ids, "the query", "item", exact_ids=exact_ids)
    if len(rows) != len(columns):
        if 1 not in (len(rows), len(columns)):
            raise SettingError(f"predict takes pairs, but got {len(rows):,} users and {len(columns):,} items.")
        rows, columns = (np.array(codes) for codes in np.broadcast_arrays(rows, columns))
    if len(rows) <= FEW_PAIRS:
        scorer = fitted.scorer()
        distinct, places = np.unique(np.maximum(rows, 0), return_inverse=True)
        return scorer.predict(fitted.users(distinct), np.where(rows < 0, -1, places), columns)
    return _predict_in_tasks(fitted, rows, columns)


def _predict_in_tasks(fitted: Fitted, rows: Array, columns: Array) -> Array:
    """Each task scores the pairs of one range of users."""
    spans = fitted.spans(1)
    scores = np.empty(len(rows), np.float32)
    starts, order = group(locate(np.array([0, *(stop for _, stop in spans)]), rows), len(spans))
    parts = [(span, some) for span, some in zip(spans, np.split(order, starts[1:-1]), strict=True) if len(some)]
    shared = fitted.scorer_for_tasks()
    calls = (
        engine.Call(Scorer.predict, shared, fitted.span(a, b), BlockRef.of(rows[some] - a), BlockRef.of(columns[some]))
        for (a, b), some in parts
    )
    streamed = engine.stream(calls, name="predict")
    for (_, some), result in zip(parts, streamed, strict=True):
        scores[some] = result
    return scores


@serial_blas()
def similar_users(fitted: Fitted, ids: Any, n: int, exact_ids: bool = False) -> "pd.DataFrame":
    vocabulary = fitted.matrix.user_ids
    n = min(check_length(n), len(vocabulary))
    codes = _known(vocabulary, listed_ids(ids, vocabulary, "users").unique(), "user", exact_ids)
    others, scores = fitted.nearest(USERS, codes, n)
    rows, places = np.nonzero(others >= 0)
    columns = {
        "user": vocabulary.take(codes[rows]),
        "similar": vocabulary.take(others[rows, places]),
        "score": scores[rows, places],
        "rank": places + 1,
    }
    return to_pandas(pa.table(columns))


@serial_blas()
def explain(fitted: Fitted, user: Any, item: Any, names: Any = None, exact_ids: bool = False) -> "pd.DataFrame":
    matrix = fitted.matrix
    row = _known(matrix.user_ids, labels([user]), "user", exact_ids)
    column = _known(matrix.item_ids, labels([item]), "item", exact_ids)
    terms = sorted(fitted.contributions(int(row[0]), int(column[0])), key=lambda term: -term[2])
    amounts = np.array([amount for *_, amount in terms], np.float64)
    past = pa.array([None if code < 0 else code for _, code, _ in terms], pa.int32())
    columns = {
        "part": pa.array([part for part, *_ in terms], TEXT),
        "item": matrix.item_ids.ids.take(past),
        "contribution": amounts,
        "share": amounts / (amounts.sum() or np.inf),
    }
    if names is not None:
        columns["name"] = by_item(matrix.item_ids, names, "names", exact_ids).take(past)
    return to_pandas(pa.table(columns, metadata={"nullable": "true"} if columns["item"].null_count else None))


def _list(
    ranker: Ranker, reasons: Reasons | None, query: Query, ids: pa.Array, users: Users, known: Array | None
) -> pa.Table:
    """The lists of a block of users. `known` has a flag for each whom the model knows, or is None if it knows all."""
    lists = ranker.lists(users, query.exclusions.of(ids) if query.exclusions else None, known)
    return query.table(ids, users, lists, reasons)


def _known(vocabulary: SortedIds, ids: pa.Array, name: str, exact_ids: bool) -> Array:
    """The codes of these ids, all of which must be known. `name` is "user" or "item"."""
    codes = match_ids(ids, vocabulary, "the query", name, exact_ids=exact_ids, report=False)
    if (codes < 0).any():
        raise SettingError(f"The model does not know the {name} {ids[int(codes.argmin())].as_py()!r}.")
    return codes

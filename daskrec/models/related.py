"""Lists for a product's page: similar items, and items that are bought together. The rules are those of any list."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ids.arrow_streams import in_pandas
from daskrec.ids.matching import match_ids
from daskrec.ids.to_pandas import to_pandas
from daskrec.ingest.arguments import listed_ids
from daskrec.io.results import Results
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.solver import ITEMS
from daskrec.models.fitted import Fitted
from daskrec.models.queries import TASK_PLACES, Query, encode_query
from daskrec.ranking.ranker import Lists, Popularity, Ranker
from daskrec.ranking.rules import Exclusions
from daskrec.ranking.scorer import Scorer
from daskrec.ranking.similar import as_users
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import pandas as pd

SIMILAR, OTHER = "similar", "other"  # the column of listed items, in each kind of list
FEW_CELLS = 20_000_000  # items asked for × all items, up to which tasks would cost more than they save
TASK_ITEMS = 2000  # the most lists that one task makes
_NO_FALLBACK = Popularity(np.empty(0, np.int32), np.empty(0, np.float32))


class RelatedOptions(TypedDict, total=False):
    """As for `recommend`, but `exclude` holds pairs of items: a dict of lists by item, or a long or wide result."""

    allow: Any
    deny: Any
    exclude: Any
    sold_within: float | None
    categories: Any
    max_per_category: int | None
    boost: Any
    novelty: float
    names: Any
    wide: bool
    exact_ids: bool


def parse_related(fitted: Fitted, column: str, n: int, **options: Any) -> Query:
    """Check and encode the options of lists for items. `column` is SIMILAR or OTHER."""
    known = RelatedOptions.__annotations__
    for unknown in options.keys() - known.keys():
        raise SettingError(f"Lists for an item have no option {unknown!r}; they have {', '.join(known)}.")
    pairs = options.pop("exclude", None)
    query = encode_query(fitted, n, True, **options)
    exclusions = None
    if pairs is not None:
        exclusions = Exclusions(_as_user_pairs(pairs), fitted.matrix, query.exact_ids, ITEMS)
    return Query(query.rules, query.layout.for_items(column), exclusions, query.exact_ids)


def listed_columns(columns: Any) -> list[str]:
    """Those columns of a long or a wide result that hold the listed items."""
    return [name for name in columns if re.fullmatch(f"({SIMILAR}|{OTHER})(_[0-9]+)?", str(name))]


def _as_user_pairs(pairs: Any) -> Any:
    """Pairs of items in the form of a wide list for users, with the page's item in the place of the user."""
    if isinstance(pairs, Mapping):
        return pairs
    pairs = in_pandas(pairs)
    columns = list(getattr(pairs, "columns", ()))
    listed = listed_columns(columns)
    if "item" not in columns or not listed:
        raise SettingError(
            f"exclude must be a dict of lists by item, or a DataFrame with the columns item and {SIMILAR} or {OTHER} "
            f"(or {SIMILAR}_1, {SIMILAR}_2 and so on)."
        )
    names = {"item": "user"} | {name: f"item_{place}" for place, name in enumerate(listed, 1)}
    return pairs[list(names)].rename(columns=names)


def for_items(query: Query, column: str) -> Query:
    """Turn a query for users' lists into one for items' lists, by dropping the rules that are about a user."""
    rules = replace(query.rules, exclude_seen=True, seen_after=None)
    return Query(rules, query.layout.for_items(column), None, query.exact_ids)


def known_items(fitted: Fitted, items: Any, exact_ids: bool) -> Array:
    """The codes of the distinct items that the model knows, in their order. At least one must be known."""
    vocabulary = fitted.matrix.item_ids
    ids = listed_ids(items, vocabulary, "items")
    ids = ids.unique() if len(ids) > 1 else ids
    codes = match_ids(ids, vocabulary, "the query", "item", exact_ids=exact_ids, report=False)
    known = codes[codes >= 0]
    if len(known) < len(codes):
        example = ids[int(codes.argmin())].as_py()
        if not len(known):
            others = ", or any of the others" if len(ids) > 1 else ""
            raise SettingError(f"The model does not know the item {example!r}{others}.")
        logging.getLogger("daskrec").warning(
            f"Left out {len(codes) - len(known):,} of the {len(codes):,} items, which the model does not know, "
            f"such as {example!r}."
        )
    return known


def ranked(scorer: Scorer, query: Query, codes: Array) -> Lists:
    """A list for each of these items. A short list stays short, since popular items are not related ones."""
    extra: Csr | None = query.exclusions.of(query.layout.items.take(codes)) if query.exclusions else None
    return Ranker(scorer, _NO_FALLBACK, query.rules).lists(as_users(codes), extra)


def item_ranges(count: int, n: int) -> Iterator[tuple[int, int]]:
    """Cut `count` items into ranges, each for one task that makes lists of n."""
    even_share = math.ceil(count / engine.resources().threads)
    size = max(min(even_share, TASK_ITEMS, TASK_PLACES // n), 1)
    return pairwise([*range(0, max(count, 1), size), count])


@serial_blas()
def similar_frame(fitted: Fitted, codes: Array, query: Query) -> "pd.DataFrame":
    if len(codes) * query.rules.n_items < FEW_CELLS:
        return to_pandas(_similar(fitted.similarity(), query, codes))
    return to_pandas(pa.concat_tables(similar_results(fitted, codes, query).stream(pa.table)))


def similar_results(fitted: Fitted, codes: Array | None, query: Query) -> Results:
    """The lists of the items with these codes, or of all items, as tasks."""
    codes = np.arange(query.rules.n_items, dtype=np.int32) if codes is None else codes
    shared = _similarity_for_tasks(fitted, query), BlockRef.of(query)
    calls = [
        engine.Call(_similar, *shared, BlockRef.of(codes[start:stop]))
        for start, stop in item_ranges(len(codes), query.rules.n)
    ]
    return Results("similar", calls, query.layout.schema(query.layout.items.type), fitted.inputs)


def _similarity_for_tasks(fitted: Fitted, query: Query) -> BlockRef[Scorer]:
    reads_users = fitted.model._similarity_reads_users(fitted)
    return fitted.for_tasks("prepare-similar", _warmed, BlockRef.of(query), reads_users=reads_users)


def _warmed(fitted: Fitted, query: Query) -> Scorer:
    """The scorer, after one trial list. That builds any index, and fails at once if the model has no similar items."""
    scorer = fitted.similarity()
    ranked(scorer, query, np.zeros(1, np.int32))
    return scorer


def _similar(scorer: Scorer, query: Query, codes: Array) -> pa.Table:
    return query.layout.table(query.layout.items.take(codes), ranked(scorer, query, codes))

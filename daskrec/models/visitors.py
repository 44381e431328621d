"""Lists for the visitors of a shop, each of whom is a customer, a basket or both.

Most of the time of one list goes to Python and to one pass over the items' table. A batch of visitors shares both.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError
from daskrec.ids.matching import match_ids
from daskrec.ids.to_pandas import to_pandas
from daskrec.ids.types import labels
from daskrec.ingest.arguments import is_list_of_items, listed_ids
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.csr import Csr, offsets, union
from daskrec.kernels.events import NO_TIMES, Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.models.fitted import Fitted, stack_rows
from daskrec.models.queries import Query, match_users, ranker_here, reasons_here, users_by_code
from daskrec.ranking.ranker import Lists, Ranker
from daskrec.ranking.scorer import Users

if TYPE_CHECKING:
    import pandas as pd

FoldIn = Callable[[MatrixBlock], dict[str, Array]]


class Visitor(NamedTuple):
    """Any field may be None. `basket` is a history as `recommend_for` takes it, and `deny` is a list of item ids."""

    user: Any = None
    basket: Any = None
    deny: Sequence[Any] | None = None


class _Batch(NamedTuple):
    """Visitors as the model knows them: their codes, −1 for an unknown one, and a row each of the other two."""

    codes: Array
    baskets: Events
    denied: Csr


@serial_blas()
def recommend_for(
    fitted: Fitted, history: Any, query: Query, user: Any = None, fold_in: FoldIn | None = None
) -> "pd.DataFrame":
    """See `Model.recommend_for`.

    fold_in: replaces the model's own for a user whom it does not know. It is called even for an empty history, since
        it may draw on something else, such as the user's features.
    """
    if query.exclusions and user is None:
        raise SettingError("exclude is by user, and this user has no id. Use deny.")
    batch = _encode(fitted, query, [Visitor(user, history)], deny_baskets=user is not None)
    lists = _lists(fitted, ranker_here(fitted, query.rules), batch, fold_in)
    if query.because:
        users, _ = _with_baskets(fitted, batch.codes, batch.baskets, fold_in)
        table = query.table(pa.nulls(1), users, lists, reasons_here(fitted, query))
    else:
        table = query.layout.table(pa.nulls(1), lists)
    return to_pandas(table.drop_columns("user"))


def lists_for(fitted: Fitted, query: Query, ranker: Ranker, visitors: Sequence[Visitor]) -> Lists:
    """A list for each of one or more visitors. A basket counts as their latest purchases, and is never in the list."""
    return _lists(fitted, ranker, _encode(fitted, query, visitors, deny_baskets=True), None)


def _encode(fitted: Fitted, query: Query, visitors: Sequence[Visitor], deny_baskets: bool) -> _Batch:
    """deny_baskets: a basket's items stay out of its visitor's list, even where the rules allow seen items."""
    ids, codes = _user_codes(fitted, query, [visitor.user for visitor in visitors])
    baskets = _baskets(fitted, [visitor.basket for visitor in visitors], query.exact_ids)
    denied = [_denied(fitted, [visitor.deny for visitor in visitors], query.exact_ids)]
    if deny_baskets:
        denied.append(baskets.entries)
    if query.exclusions and ids is not None:
        denied.append(query.exclusions.of(ids))
    return _Batch(codes, baskets, union(denied, query.rules.n_items))


def _lists(fitted: Fitted, ranker: Ranker, batch: _Batch, fold_in: FoldIn | None) -> Lists:
    """A visitor without a basket is scored as the model has stored them, and any other is folded in."""
    codes, baskets, denied = batch
    changed = baskets.entries.counts() > 0
    if fold_in is not None:
        changed |= codes < 0
    if not changed.any():
        return ranker.lists(users_by_code(fitted, codes), denied, codes >= 0)
    if changed.all():
        users, known = _with_baskets(fitted, codes, baskets, fold_in)
        return ranker.lists(users, denied, known)
    stored = np.flatnonzero(~changed)
    folded = np.flatnonzero(changed)
    users, known = _with_baskets(fitted, codes[folded], baskets.rows(folded), fold_in)
    first = ranker.lists(users_by_code(fitted, codes[stored]), denied.rows(stored), codes[stored] >= 0)
    second = ranker.lists(users, denied.rows(folded), known)
    back = np.argsort(np.concatenate([stored, folded]))
    return Lists(*(np.concatenate(parts)[back] for parts in zip(first, second, strict=True)))


def _user_codes(fitted: Fitted, query: Query, users: list[Any]) -> tuple[pa.Array | None, Array]:
    """The ids, null for an anonymous visitor and None if all are; and their codes, −1 unless they are known."""
    codes = np.full(len(users), -1, np.int32)
    named = [row for row, user in enumerate(users) if user is not None]
    if not named:
        return None, codes
    ids = labels(users)
    codes[named] = match_users(fitted, ids if len(named) == len(ids) else ids.take(named), query)
    return ids, codes


def _with_baskets(fitted: Fitted, codes: Array, baskets: Events, fold_in: FoldIn | None) -> tuple[Users, Array]:
    """Users whose histories end in these baskets, and a flag for each who has a history for the model to score."""
    matrix = fitted.matrix
    customers = codes >= 0
    aggregation = matrix.aggregation
    if customers.any():
        past = users_by_code(fitted, codes).block
        block = aggregation(_joined(past.rows_as_read(matrix.shape[1]), baskets), matrix.facts.has_time)
        block = aggregation.with_interest(block, past.interest)
    else:
        block = aggregation(baskets, matrix.facts.has_time)
    if fold_in is not None and not customers.any():
        return Users(block, fold_in(block)), np.ones(len(codes), bool)
    known = block.pairs.counts() > 0
    if not known.any():
        return Users(block), known
    rows = np.flatnonzero(known)
    if customers.any() and fitted.model._fold_in_reads_user(fitted):
        tables = stack_rows([_folded_in(fitted, block[row : row + 1], int(codes[row])) for row in rows])
    else:
        tables = fitted.fold_in(block if known.all() else block[rows])
    if not known.all():  # the others borrow a row, which the ranker does not read
        borrowed = np.maximum(np.cumsum(known) - 1, 0)
        tables = {name: table[borrowed] for name, table in tables.items()}
    return Users(block, tables), known


def _folded_in(fitted: Fitted, block: MatrixBlock, code: int) -> dict[str, Array]:
    return fitted.fold_in(block) if code < 0 else fitted.model._fold_in_known(fitted, block, code)


def _baskets(fitted: Fitted, histories: list[Any], exact_ids: bool) -> Events:
    """The known items of each history, as rows that are dated at the end of the log."""
    matrix = fitted.matrix
    contents = [_contents(fitted, history) for history in histories]
    rows, columns = _matched(fitted, [items for items, _ in contents], "the basket", exact_ids)
    if not len(rows):
        return Events.empty(len(histories))
    values = np.array([value for _, some in contents for value in some], np.float32)
    matrix.require_on_scale(values)
    times = np.full(len(rows) * matrix.facts.has_time, matrix.facts.last_time)
    return _sorted(len(histories), rows, columns, values, times)


def _contents(fitted: Fitted, history: Any) -> tuple[list[Any], list[float]]:
    """The items of a history, and their values."""
    matrix = fitted.matrix
    if history is None:
        return [], []
    if not isinstance(history, list) and not is_list_of_items(
        history, matrix.item_ids, matrix.facts.settings.get("item")
    ):
        items = list(history) if isinstance(history, dict) else labels(history.keys()).to_pylist()
        return items, _values(history).tolist()
    items = history if isinstance(history, list) else listed_ids(history, matrix.item_ids, "history").to_pylist()
    if items and matrix.facts.kind == "rating":
        raise SettingError("This model was trained on ratings, so the history must map each item to its rating.")
    return items, [1.0] * len(items)


def _values(history: Any) -> Array:
    try:
        values = np.array(list(history.values()) if isinstance(history, Mapping) else history, np.float32)
    except (TypeError, ValueError, OverflowError):
        values = np.array([np.nan])
    if values.ndim != 1 or not np.isfinite(values).all():
        raise SettingError("A history must map each item to one finite number.")
    return values


def _denied(fitted: Fitted, lists: list[Any], exact_ids: bool) -> Csr:
    """A row of denied items for each visitor."""
    if any(isinstance(some, str) for some in lists):
        raise SettingError("A visitor's deny must be a list of ids, not one piece of text.")
    rows, columns = _matched(fitted, [() if some is None else some for some in lists], "the deny list", exact_ids)
    if not len(rows):
        return Csr.empty(len(lists))
    return _sorted(len(lists), rows, columns, np.ones(len(rows), np.float32), NO_TIMES).entries


def _matched(fitted: Fitted, lists: list[Any], source: str, exact_ids: bool) -> tuple[Array, Array]:
    """For each id of these lists in turn, the number of its list and its item's code, or −1."""
    ids = [item for some in lists for item in some]
    if not ids:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    rows = np.repeat(np.arange(len(lists)), [len(some) for some in lists])
    return rows, match_ids(ids, fitted.matrix.item_ids, source, "item", exact_ids=exact_ids)


def _joined(past: Events, baskets: Events) -> Events:
    """Each user's rows, followed by those of their basket."""
    parts = [(one.entries.entry_rows(), one.entries.indices, one.entries.values, one.times) for one in (past, baskets)]
    return _sorted(past.entries.n_rows, *map(np.concatenate, zip(*parts, strict=True)))


def _sorted(n_rows: int, rows: Array, columns: Array, values: Array, times: Array) -> Events:
    """Sort the entries that have a known item. Unlike in `Events.sort`, the time does not grow with the catalogue."""
    order = np.lexsort((times, columns, rows) if len(times) else (columns, rows))
    order = order[columns[order] >= 0]
    entries = Csr(offsets(np.bincount(rows[order], minlength=n_rows)), columns[order], values[order])
    return Events(entries, times[order] if len(times) else NO_TIMES)

"""What callers pass for ids, such as lists, masks, Series and tables, read as they plainly meant it or refused."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError
from daskrec.ids.arrow_streams import in_pandas, is_stream
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.types import TEXT, alike, labels
from daskrec.ingest.id_lists import has_table_suffix, wide_columns

_RULE_LISTS = "allow", "deny", "exclude_items", "allow_users", "deny_users"  # which rule ids in or out
_STORE_URL = re.compile(r"(s3a?|gc?s|az|abfss?|hdfs|file)://")
_MOST = 0.9  # of the values of a Series, or of its index
_NOTHING = SortedIds(pa.array([], pa.int64()))


def listed_ids(values: Any, known: SortedIds | None, name: str) -> pa.Array:
    """The ids in a list, or those that a boolean Series or dict marks as true. `known` is None before a log is read."""
    if isinstance(values, str):
        _refuse_text_for_list(values, known or _NOTHING, name)
    elif isinstance(values, list | tuple):
        if name in _RULE_LISTS and known and _may_be_text_for_list(values, known):
            _refuse_text_for_list(values[0], known, name)
    elif _is_mask(values):
        if _is_series(values):
            refuse_row_numbers(values, known, name)
            values = values.fillna(False)
        return labels([key for key, marked in values.items() if marked])
    ids = labels(values)
    if known and _is_series(values) and _has_ids_in_index(values, ids, known):
        raise SettingError(
            f"{name} is a Series with ids in its index, and not in its values. Pass its .index, or a Series of "
            "True and False. If its values are the ids, pass its .tolist()."
        )
    return ids


def keyed_by_id(values: Any) -> Any:
    """Frames of other libraries have no index, so one with two columns is read as ids and their values."""
    table = in_pandas(values)
    return table.set_index(table.columns[0]).iloc[:, 0] if table is not values and table.shape[1:] == (2,) else table


def pairs_of(pairs: Any, known: SortedIds, name: str) -> tuple[pa.Array, pa.Array]:
    """The users and the items of a dict of lists by user, or of a DataFrame that is long or wide."""
    if isinstance(pairs, Mapping):
        lists = [listed_ids(some, known, name).to_pylist() for some in pairs.values()]
        users = labels(list(pairs)).take(np.repeat(np.arange(len(lists)), [len(some) for some in lists]))
        return users, labels([item for some in lists for item in some])
    pairs = in_pandas(pairs)
    columns = list(getattr(pairs, "columns", ()))
    item_columns = ["item"] if "item" in columns else wide_columns(columns)
    if "user" not in columns or not item_columns:
        raise SettingError(
            f"{name} must be a DataFrame with the columns user and item (or item_1, item_2 and so on), "
            "or a dict of lists by user."
        )
    users = pa.concat_arrays([labels(pairs["user"])] * len(item_columns))
    return users, pa.concat_arrays(alike(*(labels(pairs[column]) for column in item_columns)))


def is_list_of_items(history: Any, items: SortedIds, item_column: Any) -> bool:
    """Whether a history lists items, as a column of a table does, and does not map items to values."""
    if is_stream(history) or not hasattr(history, "keys") or _is_mask(history):
        return True
    if not _is_series(history) or history.index.name is not None or history.index.dtype.kind not in "iu":
        return False
    if history.dtype.kind not in "iuf" or (history.name is not None and history.name in ("item", item_column)):
        return True
    if not has_row_numbers(history.index):
        return items.codes(history.index).max(initial=-1) < 0 <= _highest_code(history, items)
    if items.codes([0])[0] >= 0:
        raise row_numbers_error("history")
    return True


def has_row_numbers(index: Any) -> bool:
    """Whether an index is what pandas gives a table by default, in any order."""
    if index.name is not None or index.dtype.kind not in "iu" or not len(index):
        return False
    return bool(index.min() == 0 and index.max() == len(index) - 1)


def refuse_row_numbers(series: Any, known: SortedIds | None, name: str) -> None:
    """Fail if a Series that should be indexed by id is indexed by the row numbers of a table."""
    is_column = series.name is not None
    if has_row_numbers(series.index) or (known and has_filtered_row_numbers(series.index, known, is_column)):
        raise row_numbers_error(name)


def has_filtered_row_numbers(index: Any, known: SortedIds, of_table: bool = True) -> bool:
    """Whether an index may be what is left of a table's row numbers after a filter.

    A 0 that is no id shows that. Otherwise, small numbers in a table's unnamed index count as ids if they cover all
    the known ids, or if they match far more of them than the numbers next to them do.
    """
    if index.name is not None or index.dtype.kind not in "iu" or not len(index):
        return False
    if 0 in index and known.codes([0])[0] < 0:
        return True
    if not of_table or not 0 <= index.min() < len(known):
        return False
    numbers = index.unique()
    matched = np.count_nonzero(known.codes(numbers) >= 0)
    matched_by_chance = np.count_nonzero(known.codes(numbers + 1) >= 0)
    return bool(matched < len(known) and matched <= 2 * matched_by_chance)


def row_numbers_error(name: str) -> SettingError:
    return SettingError(
        f"{name} is indexed by row numbers, and not by id. Use table.set_index(the id column) first, or if these "
        'numbers are the ids, name the index with .rename_axis("id").'
    )


def _highest_code(values: Any, known: SortedIds) -> int:
    """The highest code of values that may be no ids at all; −1 if none is known."""
    whole = values.dtype.kind != "f" or bool((values % 1 == 0).all())
    return int(known.codes(values).max(initial=-1)) if whole else -1


def _is_series(values: Any) -> bool:
    """Whether this is a pandas Series. It does not import pandas, which a plain query does not need."""
    return "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].Series)


def _is_mask(values: Any) -> bool:
    if _is_series(values):
        if values.dtype != object:
            return values.dtype.kind == "b"
        flags = values.dropna()
    elif isinstance(values, Mapping):
        flags = values.values()
    else:
        return False
    return len(flags) > 0 and all(isinstance(flag, bool | np.bool_) for flag in flags)


def _has_ids_in_index(series: Any, ids: pa.Array, known: SortedIds) -> bool:
    """Whether this is a column of facts by id, such as the stock of each product."""
    index = series.index
    if not len(index) or index.nlevels > 1 or index.dtype.kind in "fmM":
        return False
    if index.name is None and index.dtype.kind in "iu":
        return False
    zeros_and_ones = ids.type != TEXT and len(ids) > 2 and set(ids.unique().to_pylist()) <= {0, 1}
    is_tally = series.name in ("count", "proportion")  # as `value_counts` names it
    known_values = 0.0 if zeros_and_ones or is_tally else np.mean(known.codes(ids) >= 0)
    if known_values > _MOST or (known_values and not index.is_unique):
        return False
    # Where ids are small numbers, some counts are ids by chance. Then nearly all of the index must be ids.
    known_keys = np.mean(known.codes(index) >= 0)
    return bool(known_keys > (_MOST if known_values else 0.5))


def _names_a_file(text: str) -> bool:
    """Whether text looks like the name of a file. A web address does not count, because it may be the id of a page."""
    return has_table_suffix(text) or bool(_STORE_URL.match(text))


def _may_be_text_for_list(values: list[Any] | tuple[Any, ...], known: SortedIds) -> bool:
    """Whether a list holds one piece of text, or only names of files that are no ids."""
    if len(values) < 2:
        return bool(values) and isinstance(values[0], str)
    return all(isinstance(value, str) and _names_a_file(value) for value in values) and known.codes(values).max() < 0


def _refuse_text_for_list(text: str, known: SortedIds, name: str) -> None:
    """Text is one id. A file is never opened for it, since a server's queries come from strangers."""
    is_path = _names_a_file(text) or (name in _RULE_LISTS and os.path.exists(text))  # noqa: PTH110
    parts = re.split(r"[,;\t\r\n]+", text)
    if (not is_path and len(parts) == 1) or known.codes([text])[0] >= 0:
        return
    if is_path:
        raise SettingError(f"{name} takes ids, and {text!r} looks like a file. Pass daskrec.read_ids({text!r}).")
    if known.codes(parts).max() >= 0:
        raise SettingError(f"{name} is {text!r:.60}, which is one piece of text. Pass a list of ids.")

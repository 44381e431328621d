"""Read recommendation lists that were made elsewhere, long or wide, with the readers that logs use."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError, SettingError
from daskrec.ids.to_pandas import to_pandas
from daskrec.ids.types import alike, flat, labels
from daskrec.ingest.arguments import listed_ids
from daskrec.ingest.cleaning import Cleaner, blame
from daskrec.ingest.format_inference import settle
from daskrec.ingest.frames import FrameInput
from daskrec.ingest.inputs import Arrays, Column, Input, loose
from daskrec.ingest.log import Log
from daskrec.ingest.numbers import to_numbers
from daskrec.ingest.options import Options
from daskrec.ingest.partitioning import plan_partitions
from daskrec.ingest.rows import Rows
from daskrec.ingest.sources import Located, Source, names_in, open_source
from daskrec.ingest.times import NO_TIME
from daskrec.kernels.events import DAY
from daskrec.kernels.list_order import order_keys
from daskrec.limits import Limits
from daskrec.storage.outputs import StorePath
from daskrec.storage.store import MANIFEST

# Reasons for dropping a row.
MADE_LATER = "made after the test began"
NOT_A_DATE = "dated decades before the test"

SECOND = 1_000_000
OLDEST = 20 * 365 * DAY  # before the test. An older time is a number, such as a week's, that was read as one
_THINGS = "item|product|sku|article|movie|rec|reco|recommendation|recommended(item|product)"
_MAKING = "made|created|generated|sent|send|run|snapshot"
# The usual names of each column, as `loose` spells them.
_USUAL_NAMES = {
    "user": "(user|customer|client|household|member)(id)?",
    "item": f"({_THINGS})(id)?s?",
    "rank": "rank|ranking|rnk|position|pos|place|slot",
    "score": "score|prediction|relevance|probability|rating",
    "time": f"({_MAKING})?(at|on|date|time|datetime|timestamp)|dt|day|week|period",
}
_LIKE_A_TIME = re.compile(
    r"(^|[\W_])(date|time|datetime|timestamp|dt|ts|day|week|month|created|sent|as.?of|valid.?from)($|[\W_])"
    r"|([\W_]at|(?<!candi)date|(?<!life)time|timestamp)$",
    re.IGNORECASE,
)
_LAYOUTS = (
    "Lists have the columns user, item, and rank or score; or user, item_1, item_2 and so on. Name other columns with "
    "daskrec.read_lists(..., user=, item=, rank=, score=) (--list-option rank=COLUMN)."
)


@dataclass(frozen=True, eq=False, repr=False)
class ExternalLists:
    """Lists that were made elsewhere, for `evaluate`, `compare` and `backtest`. Made by `read_lists`.

    columns: those that were named, by role. The others are found once the training log's own names are known.
    dated: whether to look for a column that says when each list was made.
    """

    source: Any
    columns: dict[str, Column] = field(default_factory=dict)
    fill: bool = True
    options: Options = field(default_factory=Options)
    storage_options: dict[str, Any] | None = None
    dated: bool = True

    def __repr__(self) -> str:
        return f"ExternalLists({self.open().name})"

    def open(self, log_settings: Mapping[str, Any] | None = None) -> Source:
        wanted = names_in(list(self.columns.values()))
        opened = open_source(self.source, self.options, wanted, self.storage_options)
        if wanted or opened.first.headed or self.options.header is not None:
            return opened
        # A header such as "user,item_1" above ids that are words too can only be told by its names.
        known = [name for name in opened.first.first_row() if _has_role(name, "user", log_settings or {})]
        return open_source(self.source, self.options, known[:1], self.storage_options) if known else opened

    def log(self, log_settings: Mapping[str, Any]) -> Log:
        """A row for each listed item, as `ListCleaner` describes. `log_settings` are those of the training log."""
        opened = self.open(log_settings)
        columns = _find_columns(opened.first, self.columns, log_settings)
        if self.dated and (time := _time_column(opened.first, self.columns, columns, log_settings)) is not None:
            columns["time"] = time
        located = opened.locate(columns)
        if not located:
            raise LogError(f"{opened.name}: the lists are empty: they have columns but no rows.")
        options = self.options
        if options.time_format is None and log_settings.get("time_format") in ("days", "weeks"):
            options = replace(options, time_format=log_settings["time_format"])
        cleaner = ListCleaner.settled(tuple(columns), located, options)
        cleaner = replace(cleaner, item_field=_item_field(opened.first, columns["item 1"], log_settings))
        return Log(plan_partitions(located), cleaner, opened.files, {"user": "user", "item": "item"})


def read_lists(
    source: Any,
    user: Column | None = None,
    item: Column | None = None,
    rank: Column | None = None,
    score: Column | None = None,
    time: Column | bool | None = None,
    *,
    fill: bool = True,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> ExternalLists:
    """Describe lists that were made elsewhere. A file or frame whose columns have usual names needs no such call.

    source: whatever `read_log` takes, or a dict or a Series of lists by user, each with its best item first.
    user, item: columns, by name or position. An item column of Parquet or a frame may hold each user's whole list.
    rank, score: the column that orders a list, from the lowest rank or from the highest score.
    time: when each list was made. A test then uses each user's latest list from before it began.
        False says that no column tells this, although one looks as if it might.
    fill: bestsellers take the places that a list leaves empty, as they do for a model. If False, those are misses.
    options: how to read a file, as in `read_log`.
    """
    if rank is not None and score is not None:
        raise SettingError("Give rank= or score= to order the lists, not both.")
    if isinstance(source, Mapping) or _is_series(source):
        source = _frame_of(source)
    elif isinstance(source, str | os.PathLike):
        _refuse_saved_folder(StorePath(source, storage_options))
    named = {"user": user, "item": item, "rank": rank, "score": score, "time": None if isinstance(time, bool) else time}
    columns = {role: column for role, column in named.items() if column is not None}
    fill = Limits(bool).checked("fill", fill)
    lists = ExternalLists(source, columns, fill, Options.check(**options), storage_options, dated=time is not False)
    lists.open()  # a missing file fails now, before any training
    return lists


def as_lists(given: Any) -> ExternalLists:
    return given if isinstance(given, ExternalLists) else read_lists(given)


def _is_series(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("pandas"), "Series", ()))


def _refuse_saved_folder(store_path: StorePath) -> None:
    if os.path.exists(f"{store_path.path}/{MANIFEST}"):  # noqa: PTH110 (Path fails on long text)
        raise SettingError(
            f"{store_path.path} is a saved model, not a file of lists. To train a model afresh, give its name, such as "
            "item-knn. To judge the saved one, evaluate it, or write its lists to a file (daskrec recommend --out)."
        )


def _frame_of(lists: Any) -> Any:
    """A long table from a dict or a Series of lists by user."""
    each = [listed_ids(items, None, "lists").to_pylist() for _, items in lists.items()]
    users = labels(list(lists.keys())).take(np.repeat(np.arange(len(each)), [len(items) for items in each]))
    ranks = pa.array([rank for items in each for rank in range(len(items))], pa.int64())
    return to_pandas(pa.table({"user": users, "item": labels([i for items in each for i in items]), "rank": ranks}))


def _has_role(name: str, role: str, log_settings: Mapping[str, Any]) -> bool:
    return loose(name) in _exact_names(role, log_settings) or bool(re.fullmatch(_USUAL_NAMES[role], loose(name)))


def _exact_names(role: str, log_settings: Mapping[str, Any]) -> list[str]:
    """A column that is named as in the log, or after its role, comes before one with another usual name."""
    in_log = log_settings.get(role) if role in ("user", "item", "time") else None
    return [loose(in_log), role] if isinstance(in_log, str) else [role]


def _find_column(first: Input, role: str, log_settings: Mapping[str, Any]) -> str | None:
    exact = [name for wanted in _exact_names(role, log_settings) for name in first.columns if loose(name) == wanted]
    usual = exact[:1] or [name for name in first.columns if _has_role(name, role, log_settings)]
    if len(usual) > 1:
        raise LogError(f"{first.name}: the {role} may be in {usual[0]!r} or in {usual[1]!r}. {_LAYOUTS}")
    return usual[0] if usual else None


def _find_columns(first: Input, named: Mapping[str, Column], log_settings: Mapping[str, Any]) -> dict[str, Column]:
    """The user, then the items as "item 1", "item 2" and so on, then any rank or score."""

    def find(role: str) -> Column | None:
        return named[role] if role in named else _find_column(first, role, log_settings)

    def require(role: str) -> Column:
        if (column := find(role)) is None:
            shown = ", ".join(f"{name!r:.40}" for name in first.columns[:12])
            has = f"Its columns are {shown}" if first.headed else "It has no header"
            raise LogError(f"{first.name}: no column is named as the {role} of a list. {has}. {_LAYOUTS}")
        return column

    columns = {"user": require("user")}
    numbered = [] if "item" in named else _numbered_items(first, log_settings)
    items = numbered or [require("item")]
    columns |= {f"item {place}": column for place, column in enumerate(items, 1)}
    if len(items) > 1 or _holds_lists(_type_of(first, first.find(items[0], "item"))):
        return columns
    order = next((role for role in ("rank", "score") if role in named), None)
    order = order or next((role for role in ("rank", "score") if find(role) is not None), None)
    if order is not None:
        columns[order] = require(order)
    elif not numbered:
        raise LogError(f"{first.name}: no column gives the order within a list. {_LAYOUTS}")
    return columns


def _time_column(
    first: Input, named: Mapping[str, Column], used: Mapping[str, Column], log_settings: Mapping[str, Any]
) -> Column | None:
    """The column that says when each list was made.

    Without it, a user's lists of all dates would be judged as one, later ones included. So an unused column that
    only may be that one is an error.
    """
    if "time" in named:
        return named["time"]
    if (found := _find_column(first, "time", log_settings)) is not None:
        return found
    taken = {first.find(column, role) for role, column in used.items()}
    for position, name in enumerate(first.columns):
        words = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
        if position not in taken and (pa.types.is_temporal(_type_of(first, position)) or _LIKE_A_TIME.search(words)):
            raise LogError(
                f"{first.name}: the column {name!r} may say when each list was made. If it does, name it with "
                f"daskrec.read_lists(..., time={name!r}) (--list-option time=COLUMN). If no column does, give "
                "time=False (--list-option time=false)."
            )
    return None


def _item_field(first: Input, column: Column, log_settings: Mapping[str, Any]) -> int:
    """Where lists hold structs, the field that is named as an item is; or else the first, as Spark writes them."""
    kind = _type_of(first, first.find(column, "item"))
    if not _holds_lists(kind) or not pa.types.is_struct(kind.value_type):
        return 0
    names = [one.name for one in kind.value_type]
    items = [name for name in names if _has_role(name, "item", log_settings)]
    others = [name for name in names if not any(_has_role(name, role, {}) for role in ("rank", "score"))]
    return names.index([*items, *others, *names][0])


def _numbered_items(first: Input, log_settings: Mapping[str, Any]) -> list[Column]:
    """The item columns of wide lists in the order of their numbers, so that item_10 follows item_9."""
    by_stem: dict[str, list[tuple[int, str]]] = {}
    for name in first.columns:
        parts = re.fullmatch(r"(.*?)([0-9]+)", loose(name))
        if parts and _has_role(parts[1], "item", log_settings):
            by_stem.setdefault(parts[1], []).append((int(parts[2]), name))
    stems = [stem for stem in _exact_names("item", log_settings) if stem in by_stem][:1] or list(by_stem)
    if len(stems) > 1:
        raise LogError(f"{first.name}: the items may be in the columns {stems[0]}… or {stems[1]}…. {_LAYOUTS}")
    return [name for stem in stems for _, name in sorted(by_stem[stem])]


def _type_of(first: Input, position: int) -> pa.DataType:
    """A DataFrame's column of Python objects, such as lists or dates, shows its type only in its values."""
    return first.sample(position).type if isinstance(first, FrameInput) else first.type_of(position)


def _holds_lists(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


@dataclass(frozen=True)
class ListCleaner(Cleaner):
    """Makes Rows whose `times` are order keys, the best item's lowest, and whose `values` are the list's time.

    The pivot keeps both for every row, and only its times have the 64 bits that a score needs.
    layout: what each column read stands for, as `_find_columns` names them. made_by: later lists are dropped.
    item_field: where the lists hold structs, the position of the item's field.
    """

    layout: tuple[str, ...] = ()
    made_by: int | None = None
    item_field: int = 0

    @classmethod
    def settled(cls, layout: tuple[str, ...], located: Located, options: Options) -> "ListCleaner":
        """A cleaner whose decimal mark and date format are inferred from the files, as a log's are."""
        places = [0, 1, *(place for place, role in enumerate(layout) if role in ("rank", "score", "time"))]
        roles = tuple(layout[place] for place in places)
        plain = Cleaner(roles, options.decimal, options.dayfirst, options.time_format)
        plain = settle(plain, [(one, [fields[place] for place in places]) for one, fields in located])
        formats = plain.decimal, plain.dayfirst, plain.time_format, tuple(options.missing or ())
        return cls(("user", "item", "value", "time"), *formats, layout=layout)

    def clean(self, source: Input, fields: Sequence[int], arrays: Arrays) -> Rows:
        found: dict[str, Any] = {}
        items: list[Any] = []
        owners: list[Any] = []
        places: list[Any] = []
        for role, position, array in zip(self.layout, fields, arrays, strict=True):
            with blame(source, position):
                if role in ("rank", "score"):
                    numbers = to_numbers(source.words(array), self.decimal, source.usual_decimal, np.float64)
                    found["order"] = numbers if role == "rank" else -numbers
                elif role in ("user", "time"):
                    found[role] = self._convert(role, source, array)
                else:
                    cells, rows, within = _unnested(array, self.item_field)
                    items.append(self._convert("item", source, cells))
                    owners.append(rows)
                    places.append(within + len(places))
        rows = np.concatenate(owners)
        order = found["order"][rows] if "order" in found else np.concatenate(places)
        made = found["time"][rows] if "time" in found else np.ones(len(rows), np.int64) * DAY
        seconds = (made // SECOND).astype(np.float32)
        users = found["user"].take(rows)
        listed = pa.concat_arrays(alike(*items))
        cleaned = Rows(users, listed, seconds, order_keys(order), len(rows), extra={"order": order, "made": made})
        cleaned = cleaned.keep(listed.is_valid(), "no item")
        cleaned = cleaned.keep(cleaned.users.is_valid(), "no user")
        cleaned = cleaned.keep(~np.isnan(cleaned.extra["order"]), "no rank or score")
        cleaned = cleaned.keep(cleaned.extra["made"] != NO_TIME, "no time")
        if self.made_by is not None:
            cleaned = cleaned.keep(cleaned.extra["made"] <= self.made_by, MADE_LATER)
            cleaned = cleaned.keep(cleaned.extra["made"] >= self.made_by - OLDEST, NOT_A_DATE)
        return replace(cleaned, extra={})


def _unnested(array: pa.Array | pa.ChunkedArray, item_field: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """The items of a column, the row that each is from, and its place in that row's cell."""
    if not _holds_lists(array.type):
        return array, np.arange(len(array)), np.zeros(len(array))
    lists = flat(array)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)
    cells = pc.list_flatten(lists)
    if pa.types.is_struct(cells.type):
        cells = pc.struct_field(cells, [item_field])
    return cells, rows, (np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]).astype(np.float64)

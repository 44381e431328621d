"""Turn a table of facts about users or items into sparse weights on numbered features."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError, SettingError
from daskrec.ids.types import TEXT, as_text, canonical, flat, labels, to_text
from daskrec.ingest.date_columns import holds_dates, to_dates
from daskrec.ingest.frames import without_intervals
from daskrec.ingest.numbers import is_number
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array

KNOTS = 9
FEWEST_TEXTS = 20  # below this, distinct cells are no sign of free text
QUANTITIES = "flag", "number", "date"
SEPARATORS = ";", ",", ">"
_CODE = re.compile(r"(^|[ _-])(?i:id|sku|ean|code|zip|postcode|zipcode)$|[a-z](I[dD]|Code)$")


class FeatureTable(NamedTuple):
    """Canonical ids, and columns with a cell for each."""

    ids: pa.Array
    columns: dict[str, pa.Array]

    @classmethod
    def of(cls, frame: Any, name: str, id_column: Any = None) -> "FeatureTable":
        """From a DataFrame indexed by id, or one that has the ids in the column that the log has them in."""
        import pandas as pd

        frame = frame.compute() if hasattr(frame, "__dask_graph__") else frame
        frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
        if not isinstance(frame, pd.DataFrame) or frame.index.nlevels > 1:
            raise SettingError(
                f"{name} must be a DataFrame indexed by id, not a {type(frame).__name__}"
                f"{' with several index levels' * isinstance(frame, pd.DataFrame)}. "
                "daskrec.read_features(path, id=...) reads one from a file."
            )
        if frame.columns.has_duplicates:
            raise LogError(f"{name} has two columns called {frame.columns[frame.columns.duplicated()][0]!r}.")
        if isinstance(id_column, str) and id_column in frame.columns:
            frame = frame.set_index(id_column)
        ids = labels(frame.index)
        if ids.null_count:
            raise LogError(f"{name} has {ids.null_count:,} rows without an id. Drop them.")
        if len(ids.unique()) < len(ids):
            raise LogError(f"{name} has several rows for the id {_repeated(ids)[0].as_py()!r}. Keep one row per id.")
        return cls(ids, {str(column): _cells(frame[column], f"{name}, column {column!r}") for column in frame.columns})


def _cells(series: Any, where: str) -> pa.Array:
    """A column in Arrow. Categories become text, so that numbered ones are not taken for quantities."""
    import pandas as pd

    try:
        cells = pa.array(without_intervals(series), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed types
        each = [
            list(cell) if isinstance(cell, list | tuple | set | frozenset | np.ndarray) else [cell] for cell in series
        ]
        texts = pa.array([None if pd.isna(value) is True else str(value) for cell in each for value in cell], TEXT)
        cells = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, each)]), texts)
    if pa.types.is_dictionary(cells.type):
        return _texts(cells)
    cells = flat(cells)
    inner = getattr(cells.type, "value_type", cells.type)
    if pa.types.is_nested(inner):
        raise LogError(f"{where} holds values of type {cells.type}. A cell must be a number, text, a date or a list.")
    return cells


def _texts(cells: pa.Array) -> pa.Array:
    """Values are labels as ids are: 7, 7.0 and " 7" are one, and a blank is missing."""
    try:
        return as_text(canonical(cells))
    except LogError:  # such as 4.7E+12, which would be refused as an id
        return to_text(flat(cells))


def _repeated(values: pa.Array) -> pa.Array:
    counts = values.value_counts()
    return counts.field("values").filter(pc.greater(counts.field("counts"), 1))


def _is_list(cells: pa.Array) -> bool:
    return pa.types.is_nested(cells.type)


def _numbers(cells: pa.Array) -> Array | None:
    """Quantities as float64, with NaN where one is missing; times as seconds. None for a column of anything else."""
    kind = cells.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        cells = cells.cast(pa.timestamp("s", getattr(kind, "tz", None)), safe=False).cast(pa.int64())
    elif pa.types.is_duration(kind):
        cells = cells.cast(pa.duration("s"), safe=False).cast(pa.int64())
    elif not (is_number(kind) or kind == pa.bool_()):
        return np.full(len(cells), np.nan) if cells.null_count == len(cells) else None
    numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _dates(cells: pa.Array, name: str) -> pa.Array | None:
    """The cells as times, if they are times or text such as 2024-01-31 or 31 Jan 2024."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return cells
    if not holds_dates(cells, name):
        return None
    try:
        return to_dates(cells)
    except LogError as error:
        raise LogError(f"Column {name!r}: {error}. daskrec.read_features takes that option, and a DataFrame.") from None


def _tokens(cells: pa.Array, separator: str | None) -> tuple[Array, pa.Array]:
    """The row and the text of each value. A separator of " " stands for the words of free text."""
    if separator and not _is_list(cells):
        text = _texts(cells)
        if separator == " ":
            cells = pc.split_pattern_regex(pc.utf8_lower(text), r"[^\pL\pM\pN]+")
        else:
            cells = pc.split_pattern(text, separator)
    rows = np.arange(len(cells))
    if _is_list(cells):
        rows = np.repeat(rows, pc.list_value_length(cells).fill_null(0).to_numpy())
        cells = cells.flatten()
    values = _texts(cells)
    if separator:
        values = _texts(pc.utf8_trim(values, " []{}'\""))
    return rows[values.is_valid().to_numpy(zero_copy_only=False)], values.drop_null()


def _separator(cells: pa.Array) -> str | None:
    """A bar always separates tags. Other marks do if splitting at them leaves fewer distinct values."""
    texts = _tokens(cells, None)[1]
    distinct = texts.unique()
    if pc.any(pc.match_substring(distinct, "|")).as_py():
        return "|"
    found = [mark for mark in SEPARATORS if pc.any(pc.match_substring(distinct, mark)).as_py()]
    sizes = {None: len(distinct)} | {mark: len(_tokens(distinct, mark)[1].unique()) for mark in found}
    best = min(sizes, key=lambda mark: sizes[mark])
    return " " if len(texts) >= FEWEST_TEXTS and sizes[best] > 0.6 * len(texts) else best


@dataclass(frozen=True)
class Column:
    """How one column is read, in a form that JSON holds.

    kind: "category", "tags" or "words": a feature for each of `values`. "flag": one feature, for 1 or true.
    "number" or "date": `values` are knots at its quantiles, and a cell is shared between the two on either side.
    "vector": lists of floats, of which `values` are the means, then the deviations.
    """

    name: str
    kind: str
    values: list[Any] = field(default_factory=list)
    separator: str | None = None

    @classmethod
    def of(cls, name: str, cells: pa.Array, warm: Array) -> "Column":
        """Choose the column's encoding from the `warm` rows, which the log has. Only their values can be learnt."""
        labels_only = _is_list(cells) or _CODE.search(name)
        dates = None if labels_only else _dates(cells, name)
        numbers = None if labels_only else _numbers(cells if dates is None else dates)
        if numbers is not None:
            known = numbers[warm & ~np.isnan(numbers)]
            distinct = np.unique(known)
            if set(distinct) <= {0, 1}:
                return cls(name, "flag", distinct[distinct == 1].tolist())
            knots = distinct if len(distinct) <= KNOTS else np.quantile(known, np.linspace(0, 1, KNOTS), method="lower")
            return cls(name, "number" if dates is None else "date", np.unique(knots).tolist())
        if _is_list(cells) and pa.types.is_floating(cells.type.value_type):
            lengths = pc.list_value_length(cells).drop_null().unique()
            vectors = _vectors(cells.filter(warm), lengths[0].as_py())[1] if len(lengths) == 1 else np.empty(0)
            if vectors.size:
                return cls(name, "vector", [*vectors.mean(axis=0).tolist(), *vectors.std(axis=0).tolist()])
        separator = None if _is_list(cells) else _separator(cells)
        rows, tokens = _tokens(cells, separator)
        values = tokens.filter(warm[rows]).unique()
        if separator == " ":
            values = values.filter(pc.is_in(values, _repeated(tokens)))
        kind = "words" if separator == " " else "tags" if separator or _is_list(cells) else "category"
        return cls(name, kind, sorted(values.to_pylist()), separator)

    def __len__(self) -> int:
        return len(self.values) // 2 if self.kind == "vector" else len(self.values)

    def summary(self) -> str:
        if self.kind in QUANTITIES or not len(self):
            return self.kind if len(self) else "not used"
        return f"{len(self):,} " + {"category": "categories", "vector": "dimensions"}.get(self.kind, self.kind)

    def label(self, feature: int) -> str:
        if self.kind in ("flag", "vector"):
            return self.name if self.kind == "flag" else f"{self.name}[{feature}]"
        value = self.values[feature]
        if self.kind == "date":
            return f"{self.name}≈{np.datetime64(int(value // 86400), 'D')}"
        return f"{self.name}≈{value:g}" if self.kind == "number" else f"{self.name}={value}"

    def entries(self, cells: pa.Array) -> tuple[Array, Array, Array, int]:
        """Rows, features and weights, and the number of values that have no feature."""
        if self.kind == "vector":
            rows, vectors = _vectors(cells, len(self))
            mean, deviation = np.reshape(self.values, (2, -1))
            scaled = np.clip((vectors - mean) / np.where(deviation > 0, deviation, np.inf), -5, 5) / len(self) ** 0.5
            unseen = len(cells) - cells.null_count - len(rows)
            return np.repeat(rows, len(self)), np.tile(np.arange(len(self)), len(rows)), scaled.ravel(), unseen
        if self.kind in QUANTITIES:
            numbers = self._quantities(cells)
            rows = np.flatnonzero(numbers == 1 if self.kind == "flag" else ~np.isnan(numbers))
            low, share = np.divmod(np.interp(numbers[rows], self.values, np.arange(len(self))), 1)
            unseen = np.count_nonzero(np.nan_to_num(numbers)) - len(rows) if self.kind == "flag" else 0
            return np.tile(rows, 2), np.concatenate([low, low + 1]), np.concatenate([1 - share, share]), int(unseen)
        rows, tokens = _tokens(cells, self.separator)
        found = pc.index_in(tokens, pa.array(self.values, TEXT)).fill_null(-1).to_numpy()
        rows, features = np.divmod(np.unique((rows * len(self) + found)[found >= 0]), len(self))
        unseen = 0 if self.kind == "words" else np.count_nonzero(found < 0)
        return rows, features, np.bincount(rows)[rows] ** -0.5, int(unseen)

    def _quantities(self, cells: pa.Array) -> Array:
        if (numbers := _numbers(cells)) is not None:
            return numbers
        if self.kind == "date" and (dates := _dates(cells, self.name)) is not None:
            return self._quantities(dates)
        for kind in () if self.kind == "date" else (pa.float64(), pa.bool_()):
            with suppress(pa.ArrowException):
                return self._quantities(_texts(cells).cast(kind))
        raise LogError(f"Column {self.name!r} held numbers or dates in training, but now has values that are neither.")


def _vectors(cells: pa.Array, length: int) -> tuple[Array, Array]:
    """The rows whose cells are `length` finite numbers, and those numbers."""
    if not _is_list(cells) or not length:
        return np.empty(0, np.intp), np.empty((0, length))
    rows = np.flatnonzero(pc.list_value_length(cells).fill_null(0).to_numpy() == length)
    numbers = _numbers(cells.take(rows).flatten())
    vectors = np.full((len(rows), length), np.nan) if numbers is None else numbers.reshape(-1, length)
    whole = ~np.isnan(vectors).any(axis=1)
    return rows[whole], vectors[whole]


@dataclass(frozen=True)
class Encoding:
    """The features of one side, numbered column by column. A column without any is kept only to be reported."""

    columns: Sequence[Column] = ()

    @classmethod
    def of(cls, table: FeatureTable, warm: Array) -> "Encoding":
        return cls([Column.of(name, cells, warm) for name, cells in table.columns.items()])

    @classmethod
    def from_json(cls, columns: list[dict[str, Any]]) -> "Encoding":
        return cls([Column(**column) for column in columns])

    def to_json(self) -> list[dict[str, Any]]:
        return [vars(column) for column in self.columns]

    def __len__(self) -> int:
        return sum(map(len, self.columns))

    def label(self, feature: int) -> str:
        for column in self.columns:
            if feature < len(column):
                break
            feature -= len(column)
        return column.label(feature)

    def encode(self, table: FeatureTable, codes: Array, size: int) -> tuple[Csr, dict[str, int]]:
        """`size` rows of weights, with the table's at `codes`; and the values that have no feature, counted by column.

        Each column weighs the same, however many tags it has, and a row's weights have length 1 at most.
        """
        parts = [(np.empty(0, np.intp),) * 3]
        unseen = {}
        first = 0
        for column in filter(len, self.columns):
            if column.name in table.columns:
                rows, features, weights, unseen[column.name] = column.entries(table.columns[column.name])
                parts.append((rows, features + first, weights))
            first += len(column)
        rows, features, weights = (np.concatenate(part) for part in zip(*parts, strict=True))
        weights = weights / np.maximum(np.bincount(rows, weights**2), 1)[rows] ** 0.5
        some = weights != 0
        block = Csr.from_entries(codes[rows[some]], features[some], weights[some], (size, max(first, 1)))
        return block, {name: count for name, count in unseen.items() if count}

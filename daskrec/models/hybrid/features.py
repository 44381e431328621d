"""Tables of features, from what the user gives to each row's weights."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError
from daskrec.ids.matching import match_ids
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.types import labels
from daskrec.ingest import Log
from daskrec.ingest.arguments import has_row_numbers, row_numbers_error
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.matrix import Interactions
from daskrec.matrix.features import Encoding, FeatureTable
from daskrec.matrix.pivoting import with_ids

if TYPE_CHECKING:
    import pandas as pd

SIDES = "user", "item"
Given = tuple[FeatureTable | None, FeatureTable | None]  # for users, and for items


@dataclass(frozen=True)
class Features:
    """One side's encoding, each row's weights, and by column the values of the last table that had no feature."""

    encoding: Encoding
    weights: Csr
    unseen: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, table: FeatureTable | None, ids: SortedIds, counts: Array, side: int) -> "Features":
        if table is None:
            return cls(Encoding(), Csr.empty(len(ids)))
        codes, name = ids.codes(table.ids), SIDES[side]
        if not (warm := counts[codes] > 0).any():
            theirs, ours = table.ids[:3].to_pylist(), ids.ids.take(np.flatnonzero(counts)[:3]).to_pylist()
            raise SettingError(
                f"No id of {name}_features is in the log: the table has ids such as {theirs}, and the log {ours}. "
                f"Index the table by the {name}'s id (--{name}-features-id)."
            )
        if not len(encoding := Encoding.of(table, warm)):
            raise SettingError(
                f"{name}_features has nothing to learn from: its columns ({', '.join(table.columns) or 'none'}) are "
                f"empty for the log's {name}s, or differ in every row."
            )
        return cls(encoding, *encoding.encode(table, codes, len(ids)))

    def carried_over(self, sources: Array, new: SortedIds, table: FeatureTable | None) -> "Features":
        """For the `new` ids, which had the codes `sources`. Those in `table` get its values instead."""
        given, unseen, fresh = Csr.empty(len(new)), self.unseen, sources < 0
        if table is not None:
            codes = new.codes(table.ids)
            given, unseen = self.encoding.encode(table, codes, len(new))
            fresh[codes] = True
        rows = np.where(fresh, self.weights.n_rows + np.arange(len(new)), sources)
        return replace(self, weights=Csr.stack([self.weights, given]).rows(rows), unseen=unseen)

    def require_columns(self, table: FeatureTable, side: int) -> None:
        name, used = SIDES[side], [column.name for column in self.encoding.columns if len(column)]
        if not used:
            raise SettingError(f"This model was trained without {name} features, so it has no use for them.")
        if missing := [column for column in used if column not in table.columns]:
            raise SettingError(
                f"The new {name}s lack the column {missing[0]!r}. The model was trained with {', '.join(used)}; "
                "leave cells empty where a value is not known."
            )

    def one_row(self, values: Any) -> "pd.DataFrame":
        """A table of one row, from a mapping of some of the columns to their values."""
        import pandas as pd

        names = [column.name for column in self.encoding.columns]
        if not hasattr(values, "items") or hasattr(values, "columns"):
            raise SettingError(f"features must map each column to its value, not be a {type(values).__name__}.")
        cells = {str(name): [value] for name, value in values.items()}
        for unknown in cells.keys() - set(names) if names else ():
            raise SettingError(f"The model has no feature {unknown!r}; it has {', '.join(names)}.")
        return pd.DataFrame({name: [None] for name in names} | cells, index=["visitor"])

    def ignored(self, side: int) -> str:
        counts = ", ".join(f"{column}: {count:,}" for column, count in self.unseen.items())
        return counts and f"Ignored {SIDES[side]} feature values that training never met ({counts})."

    def summary(self, side: int, counts: Array) -> str:
        """How each column was read, and who is known by features alone or has none."""
        if not (columns := self.encoding.columns):
            return ""
        name, described = SIDES[side], self.weights.counts() > 0
        read = ", ".join(f"{column.name} ({column.summary()})" for column in columns)
        cold, bare = np.count_nonzero(described & (counts == 0)), np.count_nonzero(~described)
        coverage = f"{name.title()}s known by features alone: {cold:,}. Without features: {bare:,}."
        return "\n".join(filter(None, [f"{name.title()} features: {read}.", coverage, self.ignored(side)]))


def feature_tables(data: Interactions | Log, user_features: Any, item_features: Any) -> Given:
    read_as = data.facts.settings if isinstance(data, Interactions) else getattr(data, "settings", {})
    users, items = (
        None if frame is None else feature_table(frame, f"{name}_features", read_as.get(name))
        for name, frame in zip(SIDES, (user_features, item_features), strict=True)
    )
    return users, items


class NumberedTable(FeatureTable):
    """A table whose index is pandas' row numbers. They are its ids only if the log's ids are row numbers too."""


def feature_table(frame: Any, name: str, id_column: Any) -> FeatureTable:
    frame = frame.compute() if hasattr(frame, "__dask_graph__") else frame
    table = FeatureTable.of(frame, name, id_column)
    has_id_column = isinstance(id_column, str) and id_column in getattr(frame, "columns", ())
    return NumberedTable(*table) if not has_id_column and has_row_numbers(frame.index) else table


def _numbers_are_ids(table: FeatureTable, known: SortedIds) -> bool:
    """Whether the log's ids run from 0 within the table's length, and no column could hold them in another order."""
    if known.ids.type != pa.int64() or known.ids[0].as_py() != 0 or known.codes(table.ids).max() < len(known) - 1:
        return False
    whole = (labels(cells) for cells in table.columns.values() if pa.types.is_integer(cells.type))
    return all(ids.equals(table.ids) or len(np.unique(known.codes(ids))) < len(known) for ids in whole)


def with_described(matrix: Interactions, tables: Given, exact_ids: bool = False) -> Interactions:
    """The matrix with an empty row or column for each id that only a table has."""
    for name, table, known in zip(SIDES, tables, matrix.vocabularies, strict=True):
        if isinstance(table, NumberedTable) and not _numbers_are_ids(table, known):
            raise row_numbers_error(f"{name}_features")
        if table is not None:
            match_ids(table.ids, known, f"the {name} features", name, exact_ids=exact_ids)
    return with_ids(matrix, *(pa.array([], pa.int64()) if table is None else table.ids for table in tables))


def digest_of(features: Sequence[Features]) -> str:
    digest = hashlib.sha256()
    for side in features:
        for array in side.weights:
            digest.update(array.data)
    return digest.hexdigest()[:32]

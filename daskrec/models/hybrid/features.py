"""Tables of features, from what the user gives to each row's weights."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError
from daskrec.ids.arrow_streams import in_pandas
from daskrec.ids.matching import match_ids
from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.types import labels
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest import Log
from daskrec.ingest.arguments import has_filtered_row_numbers, has_row_numbers, row_numbers_error
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import USERS
from daskrec.kernels.sparse_rows import SparseRows
from daskrec.matrix import Interactions
from daskrec.matrix.features import Encoding, FeatureTable
from daskrec.matrix.pivoting import with_ids
from daskrec.storage.row_blocks import RowBlocks

if TYPE_CHECKING:
    import pandas as pd

SIDES = "user", "item"
Given = tuple[FeatureTable | None, FeatureTable | None]  # for users, and for items


@dataclass(frozen=True)
class SideFeatures:
    """One side's features: how its columns are encoded, and each user's or item's weights.

    unseen: for each column, how many values of the last table given had no feature.
    """

    encoding: Encoding
    weights: SparseRows
    unseen: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, table: FeatureTable | None, matrix: Interactions, side: int) -> "SideFeatures":
        if table is None:
            return cls(Encoding(), SparseRows.empty())
        ids = matrix.vocabularies[side]
        name = SIDES[side]
        codes = ids.codes(table.ids)
        active = active_rows(matrix, side)
        if not (warm := active.rows(codes)).any():
            theirs = table.ids[:3].to_pylist()
            ours = ids.take(_first_flagged(active, 3)).to_pylist()
            raise SettingError(
                f"No id of {name}_features is in the log: the table has ids such as {theirs}, and the log {ours}. "
                f"Index the table by the {name}'s id (--{name}-features-id)."
            )
        if not len(encoding := Encoding.of(table, warm)):
            raise SettingError(
                f"{name}_features has nothing to learn from: its columns ({', '.join(table.columns) or 'none'}) are "
                f"empty for the log's {name}s, or differ in every row."
            )
        rows, unseen = encoding.encode(table, np.arange(len(codes), dtype=np.int32), len(codes))
        return cls(encoding, SparseRows.of(codes, rows), unseen)

    def carried_over(self, old: SortedIds, new: SortedIds, table: FeatureTable | None) -> "SideFeatures":
        """The same features for the `new` ids, which include the `old`. Ids in `table` get its values instead."""
        codes = self.weights.codes
        if len(codes) and len(new) != len(old):
            codes = new.codes(Vocabulary(old.take(codes)).canonical)
        if table is None:
            return replace(self, weights=SparseRows.of(codes, self.weights.stored))
        given_codes = new.codes(table.ids)
        given, unseen = self.encoding.encode(table, np.arange(len(given_codes), dtype=np.int32), len(given_codes))
        kept = np.flatnonzero(~np.isin(codes, given_codes))
        rows = Csr.stack([self.weights.stored.rows(kept), given])
        return replace(self, weights=SparseRows.of(np.concatenate([codes[kept], given_codes]), rows), unseen=unseen)

    def sharing(self, matrix: Interactions, side: int) -> float:
        """How many of the log's users, or items, have a feature, on average over the features."""
        if not self.weights.nnz:
            return 0.0
        warm = active_rows(matrix, side).rows(self.weights.codes)
        return self.weights.stored.counts()[warm].sum() / len(self.encoding)

    def require_columns(self, table: FeatureTable, side: int) -> None:
        """Refuse a table of newcomers that lacks a column which the model uses."""
        name = SIDES[side]
        used = [column.name for column in self.encoding.columns if len(column)]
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
        """A sentence about the values that had no feature, or nothing if there were none."""
        counts = ", ".join(f"{column}: {count:,}" for column, count in self.unseen.items())
        return counts and f"Ignored {SIDES[side]} feature values that were not seen in training ({counts})."

    def summary(self, matrix: Interactions, side: int) -> str:
        """How each column was read, and who is known by features alone or has none."""
        if not (columns := self.encoding.columns):
            return ""
        name = SIDES[side]
        read = ", ".join(f"{column.name} ({column.summary()})" for column in columns)
        cold = np.count_nonzero(~active_rows(matrix, side).rows(self.weights.codes))
        bare = matrix.shape[side] - len(self.weights.codes)
        coverage = f"{name.title()}s known by features alone: {cold:,}. Without features: {bare:,}."
        return "\n".join(filter(None, [f"{name.title()} features: {read}.", coverage, self.ignored(side)]))


def active_rows(matrix: Interactions, side: int) -> RowBlocks[Array]:
    """For each user or item, whether it has any pair. The users' flags stay where their blocks are."""
    return matrix.by_user.map(_has_pairs) if side == USERS else RowBlocks.of(matrix.item_counts > 0)


def _has_pairs(block: MatrixBlock) -> Array:
    return block.pairs.counts() > 0


def _first_flagged(flags: RowBlocks[Array], count: int) -> Array:
    """The codes of the first few rows that are flagged, from the first block that has any."""
    for block, (start, _) in zip(flags, flags.ranges(), strict=True):
        if block.any():
            return start + np.flatnonzero(block)[:count]
    return np.empty(0, np.intp)


def feature_tables(data: Interactions | Log, user_features: Any, item_features: Any) -> Given:
    read_as = data.facts.settings if isinstance(data, Interactions) else getattr(data, "settings", {})
    users, items = (
        None if frame is None else feature_table(frame, f"{name}_features", read_as.get(name))
        for name, frame in zip(SIDES, (user_features, item_features), strict=True)
    )
    return users, items


class NumberedTable(FeatureTable):
    """A table whose index is pandas' row numbers. They are its ids only if the log's ids are row numbers too."""


class UnnamedIndexTable(FeatureTable):
    """A table whose index is unnamed integers, which may be the row numbers that a filter has left."""


def feature_table(frame: Any, name: str, id_column: Any) -> FeatureTable:
    frame = frame.compute() if hasattr(frame, "__dask_graph__") else in_pandas(frame)
    table = FeatureTable.of(frame, name, id_column)
    has_id_column = isinstance(id_column, str) and id_column in getattr(frame, "columns", ())
    if has_id_column or frame.index.name is not None or frame.index.dtype.kind not in "iu":
        return table
    return NumberedTable(*table) if has_row_numbers(frame.index) else UnnamedIndexTable(*table)


def _numbers_are_ids(table: FeatureTable, known: SortedIds) -> bool:
    """Whether the log's ids run from 0 within the table's length, and no column could hold them in another order."""
    if known.type != pa.int64() or len(known) > len(table.ids) or known.take([0])[0].as_py() != 0:
        return False
    if known.codes(table.ids).max() < len(known) - 1:
        return False
    whole = (labels(cells) for cells in table.columns.values() if pa.types.is_integer(cells.type))
    return all(ids.equals(table.ids) or len(np.unique(known.codes(ids))) < len(known) for ids in whole)


def with_described(
    matrix: Interactions, tables: Given, exact_ids: bool = False, newcomers: bool = False
) -> Interactions:
    """The matrix with an empty row or column for each id that only a table has.

    newcomers: the tables are meant to have other ids than the log, so that is no sign of row numbers, and how many
    of them match is not reported.
    """
    import pandas as pd

    for name, table, known in zip(SIDES, tables, matrix.vocabularies, strict=True):
        if isinstance(table, NumberedTable) and not _numbers_are_ids(table, known):
            raise row_numbers_error(f"{name}_features")
        suspect = isinstance(table, UnnamedIndexTable) and not newcomers
        if table is not None and suspect and has_filtered_row_numbers(pd.Index(table.ids.to_numpy()), known):
            raise row_numbers_error(f"{name}_features")
        if table is not None:
            match_ids(table.ids, known, f"the {name} features", name, exact_ids=exact_ids, report=not newcomers)
    return with_ids(matrix, *(pa.array([], pa.int64()) if table is None else table.ids for table in tables))


def digest_of(features: Sequence[SideFeatures]) -> str:
    """A digest of the features' weights, by which a checkpoint tells whether it belongs to these tables."""
    digest = hashlib.sha256()
    for side in features:
        for array in side.weights.codes, *side.weights.stored:
            digest.update(array.data)
    return digest.hexdigest()[:32]

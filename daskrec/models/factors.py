"""Models that end as a vector for each user and each item."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.io.results import Results
from daskrec.kernels.dense import gram_of, unit_rows
from daskrec.kernels.jit import Array
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.kernels.top import Catalogue
from daskrec.models.base import Model
from daskrec.models.fitted import SPAN_BYTES, Fitted
from daskrec.models.parameters import ItemTable, Parameters, UserTable
from daskrec.ranking.scorer import FactorScorer, Scorer, ScoreTransform
from daskrec.ranking.similar import CosineScorer, directions, nearest
from daskrec.storage.blocks import BlockRef, Blocks, opened
from daskrec.storage.memory import budget
from daskrec.storage.row_blocks import RowBlocks

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

FEW_COMPARISONS = 20_000_000  # of vectors; below this, tasks would cost more than they save
TASK_RESULTS = 200_000  # similar users or items that one task returns


@dataclass(frozen=True, kw_only=True, eq=False)
class FactorParameters(Parameters):
    """The vectors are float32, and padded with zeros to a multiple of 16 columns.

    The first `rank` columns are the factors. Any after them are biases and constants.
    """

    user_vectors: UserTable
    item_vectors: ItemTable
    rank: int

    def vectors(self, side: int) -> RowBlocks[Array]:
        return self.user_vectors if side == USERS else self.item_vectors


P = TypeVar("P", bound=FactorParameters)


@dataclass(kw_only=True, eq=False)
class FactorModel(Model[P]):
    """A model that scores a pair by the product of the user's vector and the item's."""

    parameters_type: ClassVar[type[FactorParameters]] = FactorParameters

    @abstractmethod
    def _score_transform(self, fitted: Fitted[P]) -> ScoreTransform:
        """Say how the product of two vectors becomes a score."""

    def _recommendable(self, fitted: Fitted[P], vectors: Array, start: int) -> Array:
        """Flag the items that the model knows anything about. `vectors` are those of the items from `start` on."""
        return np.asarray(vectors.any(axis=1))

    def _scorer(self, fitted: Fitted[P], repeats: bool) -> FactorScorer:
        return fitted.once("factor-scorer", lambda: self._factor_scorer(fitted))

    def _factor_scorer(self, fitted: Fitted[P]) -> FactorScorer:
        table = item_table(fitted)
        rank = fitted.parameters.rank
        catalogues = []
        for block, (start, _) in zip(table, table.ranges(), strict=True):
            # After the factors come any biases, and then padding, which need not be scored.
            used = max([rank, *(rank + 1 + np.flatnonzero(block[:, rank:].any(axis=0)))])
            catalogue = Catalogue.of(block, int(used), start, self._recommendable(fitted, block, start))
            catalogues.append(BlockRef.spill(catalogue))
        return FactorScorer(Blocks(catalogues), Blocks(table.blocks), table.divisions, self._score_transform(fitted))

    def _nearest(self, fitted: Fitted[P], side: int, codes: Array, n: int) -> tuple[Array, Array]:
        table = fitted.parameters.vectors(side)
        rank = fitted.parameters.rank
        catalogues = _directions(fitted, side)
        if len(codes) * len(table) < FEW_COMPARISONS:
            return nearest(opened(catalogues), table.rows(codes)[:, :rank], codes, n)
        tasks = max(engine.resources().threads, len(codes) * n // TASK_RESULTS)
        parts = np.array_split(codes, min(tasks, len(codes)))
        arguments = ((BlockRef.of(table.rows(some)[:, :rank]), BlockRef.of(some)) for some in parts)
        found = list(engine.stream((engine.Call(nearest, catalogues, *pair, n) for pair in arguments), name="similar"))
        return np.concatenate([others for others, _ in found]), np.concatenate([scores for _, scores in found])

    def _similarity(self, fitted: Fitted[P]) -> Scorer:
        parameters = fitted.parameters
        return CosineScorer(Blocks(_directions(fitted, ITEMS)), parameters.item_vectors.localize(), parameters.rank)

    def _similarity_reads_users(self, fitted: Fitted[P]) -> bool:
        return False

    def _item_gram(self, fitted: Fitted[P]) -> Array:
        return fitted.once("gram", lambda: reduce(np.add, map(gram_of, fitted.parameters.item_vectors)))

    @property
    def user_factors(self) -> "pd.DataFrame":
        """Every user's factors, in this process's memory. `embeddings` is the lazy way."""
        return self._factors(USERS, self.fitted.matrix.users)

    @property
    def item_factors(self) -> "pd.DataFrame":
        """Every item's factors, indexed by id."""
        return self._factors(ITEMS, self.fitted.matrix.items)

    def _factors(self, side: int, index: "pd.Index") -> "pd.DataFrame":
        import pandas as pd

        rank = self.fitted.parameters.rank
        values = np.concatenate([block[:, :rank] for block in self.fitted.parameters.vectors(side)])
        return pd.DataFrame(values, index, _columns(rank), copy=False)

    def _biases(self, side: int, unit: float = 1.0) -> "pd.Series":
        """One side's biases, which are stored after the factors in multiples of `unit`. With 0, all are zero."""
        import pandas as pd

        matrix = self.fitted.matrix
        column = self.fitted.parameters.rank + side
        values = np.concatenate([block[:, column] for block in self.fitted.parameters.vectors(side)]) if unit else 0.0
        return pd.Series(values * unit, matrix.users if side == USERS else matrix.items, np.float32, "bias")

    def embeddings(self, side: str, normalize: bool = True) -> "dd.DataFrame":
        """The vectors of the "users" or the "items" as a lazy Dask DataFrame: the id, then a column for each factor.

        With `normalize` each has length 1, apart from a zero vector, which stays zero.
        """
        return self.vectors(side, normalize).to_dask()

    def vectors(self, side: str, normalize: bool = True) -> Results:
        """`embeddings`, to be written to a file with `.write(path)`."""
        if side not in ("user", "users", "item", "items"):
            raise SettingError(f'side must be "users" or "items", not {side!r}.')
        fitted = self.fitted
        name = side.removesuffix("s")
        number = USERS if name == "user" else ITEMS
        ids = fitted.matrix.vocabularies[number]
        table = fitted.parameters.vectors(number)
        rank = fitted.parameters.rank
        limit = min(engine.resources().task_bytes / 6, SPAN_BYTES)
        divisions = fitted.matrix.row_counts[number].rechunk(table.divisions, limit, per_row=4 * rank)
        calls = [
            engine.Call(_export, name, engine.span(ids.blocks, a, b), engine.span(table, a, b), rank, normalize)
            for a, b in pairwise(divisions.tolist())
        ]
        schema = _export(name, pa.array([], ids.type), np.empty((0, rank), np.float32), rank, False).schema
        return Results("export-vectors", calls, schema, fitted.inputs)


def item_table(fitted: Fitted[P]) -> RowBlocks[Array]:
    """The items' vectors, in one block if there is room: that prunes best, and is quickest to take rows from."""

    def joined() -> RowBlocks[Array]:
        table = fitted.parameters.item_vectors
        small = len(table) * (fitted.parameters.rank + 16) * 16 < budget().task_bytes
        return RowBlocks.of(table.whole()) if small else table

    return fitted.once("items", joined)


def _directions(fitted: Fitted[P], side: int) -> list[BlockRef[Catalogue]]:
    """One side's vectors at length 1, arranged for a search by cosine."""
    blocks = directions(fitted.parameters.vectors(side), fitted.parameters.rank)
    return fitted.once(("directions", side), lambda: [BlockRef.spill(block) for block in blocks])


def _columns(rank: int) -> list[str]:
    return [f"factor_{j}" for j in range(rank)]


def _export(name: str, ids: pa.Array, vectors: Array, rank: int, normalize: bool) -> pa.Table:
    vectors = unit_rows(vectors, rank) if normalize else vectors[:, :rank]
    columns = np.empty(vectors.shape[::-1], np.float32)
    for start in range(0, len(vectors), 1024):  # transposing in the cache is several times faster
        columns[:, start : start + 1024] = vectors[start : start + 1024].T
    return pa.table([ids, *columns], [name, *_columns(rank)])

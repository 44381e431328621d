"""What a model gives to the ranker and the evaluator: scores for a block of users."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import pair_scores
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.top import Catalogue, new_heaps, read_heaps
from daskrec.storage.blocks import BlockRef, Blocks

CANDIDATES = 2_000_000  # held at once, where lists are read beyond their length


def in_batches(rows: Array, depth: int) -> list[Array]:
    """These rows in batches, each small enough to hold `depth` candidates for every row."""
    return np.array_split(rows, min(len(rows) * depth // CANDIDATES + 1, len(rows))) if len(rows) else []


@dataclass(frozen=True)
class Users:
    """A block of users: their rows of the matrix, and their rows of each table that the model has learnt."""

    block: MatrixBlock
    tables: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, block: MatrixBlock, names: Sequence[str], *tables: Array) -> "Users":
        return cls(block, dict(zip(names, tables, strict=True)))

    def __len__(self) -> int:
        return len(self.block)

    def __getitem__(self, rows: slice | Array) -> "Users":
        return Users(self.block[rows], {name: table[rows] for name, table in self.tables.items()})


class Scorer(ABC):
    """A model's item side. Items are codes, and rows are places in the block of users."""

    @abstractmethod
    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        """Each user's best n items and their raw scores, (m, n) each, as `read_heaps` gives them.

        allowed: a flag for every item, or None. It is never changed afterwards.
        excluded: the items that each user must not get.
        """

    @abstractmethod
    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        """The raw float32 score of each pair."""

    def shown(self, raw: Array) -> Array:
        """Raw scores as users see them, for example within the rating scale. The order does not change."""
        return raw

    def scaled(self, weights: Array) -> "Scorer | None":
        """A scorer whose `top` gives the shown scores times a positive weight for each item, if that is easily made.

        It only makes boost and novelty faster for many users. Without it they take several calls of `top`.
        """
        return None

    def tie_order(self, items: Array) -> Array:
        """A number for each of these items. Among equal scores, `top` puts the lower number first."""
        return items

    def cold(self, users: Users, rows: Array, items: Array) -> Array:
        """The raw score of pairs whose row or item, or both, is −1 for unknown."""
        return np.zeros(len(rows), np.float32)

    def predict(self, users: Users, rows: Array, items: Array) -> Array:
        """The shown score of each pair, unknown ones included."""
        known = (rows >= 0) & (items >= 0)
        if known.all():
            return self.shown(self.pairs(users, rows, items))
        raw = np.empty(len(rows), np.float32)
        raw[known] = self.pairs(users, rows[known], items[known])
        raw[~known] = self.cold(users, rows[~known], items[~known])
        return self.shown(raw)


@dataclass(frozen=True)
class ScoreTransform:
    """How the product of two vectors becomes a score.

    offset, scale: a shown score is product + offset, within the scale.
    floor: smaller products say nothing, and leave their places to popular items.
    blanks: the vectors of an unknown user and an unknown item. Without them such a pair scores `cold`.
    """

    offset: float = 0.0
    scale: tuple[float, float] | None = None
    floor: float = -3e38
    blanks: tuple[Array, Array] | None = None
    cold: float = 0.0


@dataclass(frozen=True)
class FactorScorer(Scorer):
    """Scores that are products of a user's vector, in tables["vectors"], and an item's.

    The item table comes twice, in blocks that are opened one at a time: as it is, and arranged for top-N.
    """

    catalogues: Sequence[Catalogue]
    blocks: Sequence[Array]
    divisions: Array
    transform: ScoreTransform

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        vectors = users.tables["vectors"]
        heaps = new_heaps(len(users), n)
        for catalogue in self.catalogues:
            catalogue.offer(heaps, vectors, allowed, excluded, self.transform.floor)
        return read_heaps(heaps)

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        return self._products(users.tables["vectors"], rows, items)

    def predict(self, users: Users, rows: Array, items: Array) -> Array:
        # An id without ratings has a zero vector, and is cold.
        if self.transform.cold and self.transform.blanks is None:
            known = np.flatnonzero((rows >= 0) & (items >= 0))
            rows = rows.copy()
            rows[known[self.pairs(users, rows[known], items[known]) == 0]] = -1
        return super().predict(users, rows, items)

    def scaled(self, weights: Array) -> "FactorScorer | None":
        if self.transform.offset or self.transform.scale:
            return None
        catalogues = []
        for catalogue, block, start in zip(self.catalogues, self.blocks, self.divisions.tolist(), strict=False):
            scaled = scaled_catalogue(catalogue, block, start, weights)
            catalogues.append(BlockRef.spill(scaled))
        return replace(self, catalogues=Blocks(catalogues))

    def _products(self, vectors: Array, rows: Array, items: Array) -> Array:
        if len(self.blocks) == 1:
            return pair_scores(vectors, self.blocks[0], rows, items)
        scores = np.empty(len(rows), np.float32)
        for i, (start, stop) in enumerate(zip(self.divisions, self.divisions[1:], strict=False)):
            if len(here := np.flatnonzero((items >= start) & (items < stop))):
                scores[here] = pair_scores(vectors, self.blocks[i], rows[here], items[here] - start)
        return scores

    def shown(self, raw: Array) -> Array:
        scores = raw + np.float32(self.transform.offset) if self.transform.offset else raw
        return scores if self.transform.scale is None else np.clip(scores, *self.transform.scale)

    def cold(self, users: Users, rows: Array, items: Array) -> Array:
        if self.transform.blanks is None:
            return np.full(len(rows), self.transform.cold, np.float32)
        user, item = self.transform.blanks
        scores = np.full(len(rows), user @ item, np.float32)
        scores[rows >= 0] = users.tables["vectors"][rows[rows >= 0]] @ item
        scores[items >= 0] = self._products(
            user[None], np.zeros(np.count_nonzero(items >= 0), np.int32), items[items >= 0]
        )
        return scores


def scaled_catalogue(catalogue: Catalogue, vectors: Array, first_item: int, weights: Array) -> Catalogue:
    """The same items as in a catalogue that was made of these vectors, with each vector times its item's weight."""
    usable = np.zeros(len(vectors), bool)
    usable[catalogue.items[catalogue.items >= 0] - first_item] = True
    scaled = vectors * weights[first_item : first_item + len(vectors), None]
    return Catalogue.of(scaled, catalogue.tiles.shape[1], first_item, usable)

"""The sparse users × items matrix."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.engine.saved_folders import saving
from daskrec.errors import LogError, SettingError
from daskrec.ids.vocabulary import Vocabulary, keys
from daskrec.ingest.event_kinds import checked_weights, refuse_misspelt_kinds
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import AMOUNT, NEVER, RATING
from daskrec.kernels.hashing import digest_entries
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.matrix_block import Aggregation, MatrixBlock, Purchases, Strays
from daskrec.kernels.solver import USERS
from daskrec.matrix import conversion, storage
from daskrec.matrix.blocked_matrix import BlockedMatrix
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.strays import ordinary_ratings
from daskrec.matrix.transposing import transposed
from daskrec.storage.outputs import PathLike, StorePath
from daskrec.storage.row_blocks import RowBlocks
from daskrec.storage.store import Reader

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd
    import scipy.sparse
    from matplotlib.figure import Figure


class Interactions(BlockedMatrix):
    """The sparse matrix that `pivot` makes. Rows are users and columns are items, both in the order of their ids."""

    @classmethod
    def from_sparse(
        cls, matrix: Any, users: Any = None, items: Any = None, *, ratings: bool = False, blocks: int | None = None
    ) -> "Interactions":
        """From a users × items matrix of amounts or, with `ratings`, of ratings.

        It is a matrix of SciPy or of `sparse`, or a Dask array of such chunks. Ids default to positions. Rows and
        columns are put in the order of their ids.
        """
        return cls.of(conversion.from_sparse(matrix, users, items, ratings, blocks))

    @classmethod
    def open(cls, path: PathLike, storage_options: dict[str, Any] | None = None) -> "Interactions":
        """A saved matrix, or the one inside a saved model."""
        return cls.of(Reader(StorePath(path, storage_options), "matrix", "model").whole(storage.read))

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        """Write a folder that `Interactions.open` reads."""
        with saving(StorePath(path, storage_options), "matrix", self.facts.sources) as writer:
            storage.write(self, writer)

    @property
    def users(self) -> "pd.Index":
        """The id of each row. This gathers them all in this process."""
        return Vocabulary(self.user_ids.ids).index.rename("user")

    @property
    def items(self) -> "pd.Index":
        """The id of each column."""
        return self.item_ids.index.rename("item")

    def __repr__(self) -> str:
        return f"Interactions({self.shape[0]:,} users × {self.shape[1]:,} items, {self.nnz:,} {self.facts.kind}s)"

    def _repr_html_(self) -> str:
        from daskrec.matrix.view import matrix_view

        return matrix_view(self, self.by_item.divisions if "by_item" in vars(self) else None)

    def plot_long_tail(self) -> "Figure":
        """How unevenly the pairs are spread over items and over users. Needs matplotlib."""
        from daskrec.reporting.plots import long_tail

        return long_tail(self.user_counts, self.item_counts)

    def to_scipy(self) -> "scipy.sparse.csr_array":
        """The whole matrix in this process's memory."""
        return conversion.to_scipy(self.by_user.whole().pairs, self.shape[1])

    def to_dask_array(self) -> "da.Array":
        """A lazy array with one `sparse.COO` chunk for each block of users."""
        return conversion.to_dask_array(self)

    @cached_property
    def by_item(self) -> RowBlocks[MatrixBlock]:
        """The pairs by item. They are shuffled when a model first needs them."""
        return transposed(self.by_user, self.item_counts)

    def blocks_by(self, side: int) -> RowBlocks[MatrixBlock]:
        return self.by_user if side == USERS else self.by_item

    def forget_by_item(self) -> None:
        """Free the blocks by item. They are shuffled again if they are needed."""
        vars(self).pop("by_item", None)

    @property
    def aggregation(self) -> Aggregation:
        return self.facts.aggregation

    def purchases(self, scale: str = "binary", liked_from: float | None = None) -> Purchases:
        """How a model for amounts reads this matrix. By default, ratings above the middle of the scale are liked."""
        if self.facts.kind != "rating":
            kinds = tuple(kind for kind, weight in self.facts.event_weights.items() if weight)
            return Purchases(scale, graded=self.facts.has_interest, kinds=kinds)
        if liked_from is None:
            low, high = np.float32(self.facts.lowest), np.float32(self.facts.highest)
            liked_from = float(np.nextafter((low + high) / 2, high))
        return Purchases(scale, liked_from)

    def require_learnable(self, liked_from: float | None) -> None:
        """Refuse a fit from which nothing can be learnt, or that would ignore `liked_from`."""
        facts = self.facts
        if facts.kind != "rating" and liked_from is not None:
            raise SettingError(
                "liked_from is a rating, and this log has none. Name their column with rating= (--rating), or leave "
                "liked_from out."
            )
        if facts.kind == "rating" and facts.lowest == facts.highest and self.nnz > 1 and liked_from is None:
            raise LogError(
                f"Every rating is {facts.lowest:g}{', apart from strays' if facts.stray_ratings else ''}, so they "
                "cannot tell one item from another. If a row just means a purchase or a like, leave out rating= "
                "(--rating). Otherwise name the column that holds the ratings."
            )
        if liked_from is not None and liked_from > facts.highest:
            raise SettingError(f"No rating reaches liked_from={liked_from:g}: the highest is {facts.highest:g}.")

    @property
    def scale(self) -> Histogram:
        """The matrix's ratings in outline, against which a few others can be judged. Empty for amounts."""
        if self.facts.kind != "rating":
            return Histogram.empty()
        levels = Histogram.of_ratings(np.linspace(self.facts.lowest, self.facts.highest, 5, dtype=np.float32))
        return levels._replace(counts=levels.counts * (self.nnz // 5 + 1))

    def require_on_scale(self, ratings: Array) -> None:
        """Refuse ratings from elsewhere, such as a visitor's, that would be strays in this matrix."""
        if self.facts.kind != "rating":
            return
        scale = ordinary_ratings(Histogram.merge([self.scale, Histogram.of_ratings(ratings)]))
        ordinary = Strays(ratings=(scale.low, scale.high)).on_scale(ratings) & self.facts.strays.on_scale(ratings)
        if not ordinary.all():
            raise SettingError(
                f"A rating of {ratings[~ordinary][0]:g} is off this model's scale, which runs from "
                f"{self.facts.lowest:g} to {self.facts.highest:g}. Correct it, or leave that item out."
            )

    def item_totals(self, name: str, pairs: Callable[..., Any], *args: Any) -> Array:
        """For each item, the sum of the values in `pairs(block, *args) -> Csr` over all blocks of users."""
        calls = [engine.Call(_column_sums, pairs, self.shape[1], block, *args) for block in self.by_user.blocks]
        return engine.tree_reduce(name, np.add, calls)

    @cached_property
    def item_buyers(self) -> Array:
        """How many users bought or rated each item. `item_counts` also counts those who only showed interest."""
        if not self.facts.has_interest:
            return self.item_counts
        return self.item_totals("count-buyers", _buyers).astype(self.item_counts.dtype)

    def with_event_weights(self, weights: Mapping[str, float] | None) -> "Interactions":
        """The same rows with other weights for views and the like. Kinds that are not named get their default.

        With None, the pairs are the purchases alone. The matrix keeps its rows of interest either way.
        """
        if not self.facts.event_rows and "event" not in self.facts.settings:
            return self
        chosen = None if weights is None else checked_weights(weights, tuple(self.facts.settings["purchase"]))
        refuse_misspelt_kinds(chosen or {}, self.facts.event_rows)
        if chosen == self.facts.chosen_weights:
            return self
        aggregation = replace(self.facts, chosen_weights=chosen).aggregation
        return self.derive("weigh-events", _with_interest, aggregation, chosen_weights=chosen)

    @cached_property
    def last_sold(self) -> Array:
        """The time of each item's last purchase or rating."""
        return reduce(
            np.maximum,
            engine.stream(
                (engine.Call(_last_sold, block, self.shape[1], self.aggregation) for block in self.by_user.blocks),
                name="last-sold",
            ),
        )

    def by_user_only(self) -> "Interactions":
        """The same matrix without its blocks by item, which a fitted model does not keep."""
        return Interactions.of(self)

    def derive(self, name: str, function: Callable[..., MatrixBlock], *args: Any, **facts: Any) -> "Interactions":
        """A matrix with the same ids, and `function(block, first_user, *args)` in place of each block of users."""
        count = len(self.by_user.blocks)
        blocks = engine.persist(
            engine.task(name, function, block, start, *args, spill="resident", place=engine.place_of(number, count))
            for number, (block, (start, _)) in enumerate(zip(self.by_user.blocks, self.by_user.ranges(), strict=True))
        )
        by_user = RowBlocks(self.by_user.divisions, blocks)
        return Interactions.measured(self.user_ids, self.item_ids, by_user, replace(self.facts, **facts))

    @cached_property
    def digest(self) -> str:
        """The same for the same ids and rows, however they are cut into blocks.

        Saved models know their batches by it, so its value must never change.
        """
        digest = hashlib.sha256(repr((self.facts.kind, self._rows_digest)).encode())
        for side in self.vocabularies:
            for block in side.blocks.blocks:
                digest.update(block.map(_id_keys).open().data)
        return digest.hexdigest()[:32]

    @cached_property
    def fingerprint(self) -> str:
        """As `digest`, for checkpoints. The ids are hashed where they are, so that none passes through the client."""
        sums = [self._rows_digest]
        for side in self.vocabularies:
            blocks = zip(side.blocks.blocks, side.blocks.ranges(), strict=True)
            parts = [block.map(_digest_ids, start) for block, (start, _) in blocks]
            sums.append(sum(part.open() for part in parts) % 2**64)
        return hashlib.sha256(repr((self.facts.kind, sums)).encode()).hexdigest()[:32]

    @cached_property
    def _rows_digest(self) -> int:
        tasks = (
            engine.task("digest", _digest, block, start, self.shape[1])
            for block, (start, _) in zip(self.by_user.blocks, self.by_user.ranges(), strict=True)
        )
        return sum(engine.compute(tasks)) % 2**64


def _digest_ids(ids: pa.Array, first_code: int) -> int:
    """A sum of one hash for each id with its code."""
    one_each = Csr.one_each(np.zeros(len(ids), np.int32))
    return digest_entries(*one_each, plain(_id_keys(ids), np.int64), int(first_code))


def _id_keys(ids: pa.Array) -> Array:
    return keys(Vocabulary(ids).canonical)


def _buyers(block: MatrixBlock) -> Csr:
    return Purchases("binary")(block.bought)


def _with_interest(block: MatrixBlock, first_user: int, aggregation: Aggregation) -> MatrixBlock:
    return aggregation.with_interest(block, block.interest)


def _column_sums(pairs: Callable[..., Any], n_items: int, matrix_block: MatrixBlock, *args: Any) -> Array:
    block = pairs(matrix_block, *args)
    return np.bincount(block.indices, block.values, n_items)


def _last_sold(block: MatrixBlock, n_items: int, aggregation: Aggregation) -> Array:
    assert block.events
    ratings = aggregation.ratings
    pairs, times = aggregation.strays.mended(block.events).aggregate(RATING if ratings else AMOUNT)
    last = np.full(n_items, NEVER)
    np.maximum.at(last, pairs.indices, times if ratings else np.where(pairs.values > 0, times, NEVER))
    return last


def _digest(block: MatrixBlock, first_user: int, n_items: int) -> int:
    entries, times = block.rows_as_read(n_items)
    interest = sum(digest_entries(*rows.entries, rows.times, first_user) for rows in block.interest.values())
    return interest + digest_entries(*entries, times, first_user) + digest_entries(*block.pairs, times[:0], first_user)

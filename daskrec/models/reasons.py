"""The purchase behind each place of a list, as in "because you bought X". It is the largest term of `explain`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from daskrec.kernels.csr import Csr, balanced
from daskrec.kernels.fold_in import Spectrum
from daskrec.kernels.jit import Array
from daskrec.kernels.least_squares import Implicit
from daskrec.kernels.reasons import NormalEquations, add_rows, largest_terms, least_squares_terms, table_terms
from daskrec.ranking.layout import Layout
from daskrec.ranking.ranker import Lists
from daskrec.ranking.scorer import Users
from daskrec.ranking.sparse import SparseTable
from daskrec.storage.row_blocks import RowBlocks

BATCH_TERMS = 1_000_000  # held at once
BATCH_PLACES = 100  # of a longer list, so that the terms of one long history stay small too

PastTerms = tuple[Csr, Array]  # a row of past items for each user, and each entry's term (nnz, n) in each place


class Reasons(ABC):
    """A model's item side, which splits the scores of lists by past purchase. Like a Scorer, it is picklable."""

    @abstractmethod
    def terms(self, users: Users, items: Array) -> Iterator[PastTerms]:
        """The terms in the scores of `items` (users, n), from each part of the model. Places of −1 are ignored."""

    def leading(self, users: Users, lists: Lists) -> Array:
        """(users, n): the code of the purchase that adds most to each place's score, or −1 if none adds to it.

        An item that the user has bought before is its own reason. A popular item that fills a list has none.
        """
        n = lists.items.shape[1]
        items = np.where(np.arange(n) < lists.given[:, None], lists.items, -1)
        found = np.full(items.shape, -1, np.int32)
        if (items < 0).all():
            return found
        costs = (users.block.pairs.counts() + n) * min(n, BATCH_PLACES)
        for start, stop in pairwise(balanced(costs, int(costs.sum()) // BATCH_TERMS + 1).tolist()):
            for first in range(0, n, BATCH_PLACES):
                cells = slice(start, stop), slice(first, first + BATCH_PLACES)
                found[cells] = self._largest(users[start:stop], items[cells])
        return np.where(items < 0, -1, found)

    def _largest(self, users: Users, items: Array) -> Array:
        bought = users.block.bought
        sums = np.zeros((bought.nnz, items.shape[1]), np.float32)
        for past, terms in self.terms(users, items):
            add_rows(sums, bought.find(past.entry_rows(), past.indices), terms)
        is_own = bought.find(np.arange(len(items)).repeat(items.shape[1]), items.ravel()) >= 0
        return np.where(is_own.reshape(items.shape), items, largest_terms(bought, sums))


@dataclass(frozen=True)
class TableReasons(Reasons):
    """For scores that are a weighted history times an item-to-item table."""

    history: Callable[[Users], Csr]
    table: SparseTable
    n_items: int

    def terms(self, users: Users, items: Array) -> Iterator[PastTerms]:
        votes = self.history(users)
        yield votes, vote_terms(votes, self.table, items, self.n_items)


def vote_terms(votes: Csr, table: SparseTable, items: Array, n_items: int) -> Array:
    """`table_terms` for a table in blocks."""
    parts = [table_terms(some, rows, items[users], n_items) for users, some, rows in table.named_by(votes)]
    return np.concatenate(parts)


@dataclass(frozen=True)
class AlsReasons(Reasons):
    """For implicit ALS: each purchase's term in the exact solution for the user's vector."""

    solver: Implicit
    vectors: RowBlocks[Array]
    spectrum: Spectrum

    def terms(self, users: Users, items: Array) -> Iterator[PastTerms]:
        history = self.solver.prepare(users.block.pairs)
        needed, rows = np.unique(np.append(history.indices, np.maximum(items, 0)), return_inverse=True)
        slope, shift, _ = self.solver.loss_weights
        equations = NormalEquations(
            history._replace(indices=rows[: history.nnz]),
            slope * history.values.astype(np.float64) + shift,
            self.vectors.rows(needed)[:, : self.solver.rank] @ self.spectrum.vectors,
            self.spectrum.values,
            self.solver.ridge(history.counts(), len(self.vectors)),
        )
        yield history, least_squares_terms(equations, rows[history.nnz :].reshape(items.shape))


def with_reasons(table: pa.Table, layout: Layout, lists: Lists, reasons: Array) -> pa.Table:
    """Add `because` to a table of lists, and `because_name` if it has names. A wide table gets them for each place."""
    if layout.wide is None:
        by_suffix = {"": reasons[lists.items >= 0]}
    else:
        by_suffix = {f"_{place}": codes for place, codes in enumerate(reasons.T[: layout.wide], 1)}
    for suffix, codes in by_suffix.items():
        present = pa.array(codes, mask=codes < 0)
        table = table.append_column(f"because{suffix}", layout.items.take(present))
        if layout.names is not None:
            table = table.append_column(f"because_name{suffix}", layout.names.take(present))
    return table.replace_schema_metadata({"nullable": "true"})

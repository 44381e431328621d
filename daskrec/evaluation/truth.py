"""Line a test log up with a model's users, block by block."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ingest import Log
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.row_counts import RowCounts
from daskrec.matrix import Interactions
from daskrec.matrix.assembly import UNKNOWN_ITEM, UNKNOWN_USER, assemble
from daskrec.matrix.facts import Facts
from daskrec.matrix.held_out import held_out
from daskrec.matrix.pivoting import read_tasks
from daskrec.models.fitted import SPAN_BYTES, Fitted
from daskrec.models.queries import users_by_code
from daskrec.ranking.measuring import Block
from daskrec.ranking.rules import Exclusions
from daskrec.ranking.scorer import Users
from daskrec.storage.blocks import BlockRef

COLD = UNKNOWN_USER, UNKNOWN_ITEM
PAIR_BYTES = 64  # of working memory, for a pair of the truth or of the candidates


@dataclass(frozen=True)
class Truth:
    """A test matrix. `rows` counts the test rows, and `cold` those with an unknown user and with an unknown item.

    codes: the model's code for each of the matrix's users and items, or −1; None where both have the same ids.
    """

    matrix: Interactions
    rows: int
    cold: tuple[int, int]
    codes: tuple[Array, Array] | None = None

    @classmethod
    def of(
        cls, test: Log | Interactions, trained: Interactions, keep_cold: bool, exact_ids: bool, in_sample: bool
    ) -> "Truth":
        if not isinstance(test, Log | Interactions):
            raise SettingError(f"The test data must be a Log, not a {type(test).__name__}. Use daskrec.read_log(...).")
        matrix = held_out(test, trained, "the test data", exact_ids=exact_ids, in_sample=in_sample)
        dropped = matrix.facts.dropped
        cold = dropped.get(COLD[0], 0), dropped.get(COLD[1], 0)
        rows = (matrix.facts.read - sum(dropped.values()) + sum(cold)) if matrix.facts.read else matrix.nnz
        if keep_cold and any(cold):
            if not isinstance(test, Log):
                raise SettingError(
                    "This test matrix lacks the unknown users and items. Give the log, or hold out with keep_cold=True."
                )
            matrix = Interactions.of(assemble(read_tasks(test), Facts(test.kind, test.has_time)))
        sides = (matrix.user_ids, trained.user_ids), (matrix.item_ids, trained.item_ids)
        if matrix.has_ids_of(trained):
            return cls(matrix, rows, cold)
        users, items = (theirs.codes(mine.canonical) for mine, theirs in sides)
        if matrix is test:  # a matrix has pairs, where a log has rows
            warm_items = np.zeros(len(items), np.int64)
            for block, (a, b) in zip(matrix.by_user, matrix.by_user.ranges(), strict=True):
                known = np.repeat(users[a:b] >= 0, block.pairs.counts())
                warm_items += np.bincount(block.pairs.indices[known], minlength=len(items))
            cold = cold[0] + int(matrix.user_counts[users < 0].sum()), cold[1] + int(warm_items[items < 0].sum())
        return cls(matrix, rows, cold, (users, items))

    def spans(self, fitted: Fitted, n: int, candidates: Interactions | None) -> list[tuple[int, int]]:
        """Ranges of the test matrix's users that have some truth, each small enough for one task."""
        truth = self.matrix.user_rows
        limit = min(engine.resources().task_bytes / 3, SPAN_BYTES)
        if self.codes is None:
            pairs = truth + candidates.user_rows if candidates else truth
            divisions = pairs.rechunk(np.array([0, *(stop for _, stop in fitted.spans(n))]), limit, PAIR_BYTES)
        else:
            counts = self.matrix.user_counts + sum(
                other.user_counts[self.codes[0]] for other in (fitted.matrix, candidates) if other
            )
            divisions = RowCounts.of(counts).rechunk(
                self.matrix.by_user.divisions, limit, PAIR_BYTES, fitted.row_bytes(n)
            )
        return [span for span, pairs in zip(pairwise(divisions.tolist()), truth.cost(divisions), strict=True) if pairs]

    def rows_of(self, aligned: Interactions, span: tuple[int, int]) -> Any:
        """The rows of a matrix with the model's ids for a span of the test's users, as an argument for a task."""
        if self.codes is None:
            return engine.span(aligned.by_user, *span)
        return BlockRef.spill(aligned.by_user.rows(np.maximum(self.codes[0][slice(*span)], 0)))

    def block(
        self,
        fitted: Fitted,
        span: tuple[int, int],
        candidates: Interactions | None,
        exclusions: BlockRef[Exclusions] | None,
        keep_cold: bool,
    ) -> engine.Call:
        """A Block, as an argument for a task."""
        start, stop = span
        truth = engine.span(self.matrix.by_user, start, stop)
        extra = exclusions and engine.Call(
            Exclusions.of, exclusions, engine.span(self.matrix.user_ids.blocks, start, stop)
        )
        if self.codes is None:
            given = candidates and engine.span(candidates.by_user, start, stop)
            return engine.Call(Block.aligned, fitted.span(start, stop), truth, start, given, extra)
        users, items = self.codes[0][start:stop], self.codes[1]
        if candidates:
            pairs = candidates.by_user.rows(np.maximum(users, 0)).pairs
            given = BlockRef.spill(pairs.where(np.repeat(users >= 0, pairs.counts())))
        held = BlockRef.spill(users_by_code(fitted, users)), BlockRef.of(users >= 0), BlockRef.of(items)
        n_items = fitted.matrix.shape[1]
        return engine.Call(_recoded, *held, truth, start, n_items, keep_cold, candidates and given, extra)


def _recoded(
    users: Users, known: Array, items: Array, block: MatrixBlock, first: int, n_items: int, keep_cold: bool, *more: Any
) -> Block:
    pairs = block.pairs
    if not keep_cold:
        pairs = pairs.where(np.repeat(known, pairs.counts()) & (items[pairs.indices] >= 0))
    codes = np.where(items >= 0, items, n_items + np.arange(len(items)))[pairs.indices]
    truth = Csr.from_entries(pairs.entry_rows(), codes, pairs.values, (len(known), n_items + len(items)))
    return Block(users, truth, np.arange(first, first + len(known)), known, *more)

"""Line the test data up with a model's users, block by block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ingest import Log, read_log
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
from daskrec.ranking.measuring import HeldOutUsers
from daskrec.ranking.rules import Exclusions
from daskrec.ranking.scorer import Users
from daskrec.storage.blocks import BlockRef

PAIR_BYTES = 64  # of working memory, for a pair of the truth or of the candidates


class UserRange(NamedTuple):
    """The users of the test matrix from `start` up to `stop`, and whether any of them has a test pair."""

    start: int
    stop: int
    has_truth: bool


class ModelCodes(NamedTuple):
    """The model's code for each user and for each item of the test matrix, or −1 where it has none."""

    users: Array
    items: Array


def as_test_data(test: Any, settings: Mapping[str, Any]) -> Log | Interactions:
    """A Log or a matrix as it is. Any other source is read with the `settings` of the training log."""
    if isinstance(test, Log | Interactions):
        return test
    if not settings:
        raise SettingError("The training data was not read from a log, so the test's columns are unknown. Pass a Log.")
    return read_log(test, **settings)


@dataclass(frozen=True)
class Truth:
    """The test data as a matrix.

    rows: the number of test rows, the cold ones included.
    cold_user_rows: those whose user the model does not know. cold_item_rows: the others whose item it does not know.
    codes: None where the matrix has the same ids as the model.
    """

    matrix: Interactions
    rows: int
    cold_user_rows: int
    cold_item_rows: int
    codes: ModelCodes | None = None

    @classmethod
    def of(
        cls, test: Log | Interactions, trained: Interactions, keep_cold: bool, exact_ids: bool, in_sample: bool
    ) -> "Truth":
        matrix = held_out(test, trained, "the test data", exact_ids=exact_ids, in_sample=in_sample)
        facts = matrix.facts
        cold_user_rows = facts.dropped.get(UNKNOWN_USER, 0)
        cold_item_rows = facts.dropped.get(UNKNOWN_ITEM, 0)
        cold_rows = cold_user_rows + cold_item_rows
        rows = facts.read - sum(facts.dropped.values()) + cold_rows if facts.read else matrix.nnz
        if keep_cold and cold_rows:
            if not isinstance(test, Log):
                raise SettingError(
                    "This test matrix lacks the unknown users and items. Give the log, or hold out with keep_cold=True."
                )
            matrix = Interactions.of(assemble(read_tasks(test), Facts(test.kind, test.has_time)))
        truth = cls(matrix, rows, cold_user_rows, cold_item_rows)
        if matrix.has_ids_of(trained):
            return truth
        codes = ModelCodes(
            trained.user_ids.codes(matrix.user_ids.canonical), trained.item_ids.codes(matrix.item_ids.canonical)
        )
        truth = replace(truth, codes=codes)
        return truth if isinstance(test, Log) else truth._with_cold_pairs(codes)

    def _with_cold_pairs(self, codes: ModelCodes) -> "Truth":
        """A matrix that was pivoted on its own still holds its cold rows. They are counted here, as pairs."""
        matrix = self.matrix
        pairs_of_known_users = np.zeros(len(codes.items), np.int64)
        for block, (start, stop) in zip(matrix.by_user, matrix.by_user.ranges(), strict=True):
            known = np.repeat(codes.users[start:stop] >= 0, block.pairs.counts())
            pairs_of_known_users += np.bincount(block.pairs.indices[known], minlength=len(codes.items))
        return replace(
            self,
            cold_user_rows=self.cold_user_rows + int(matrix.user_counts[codes.users < 0].sum()),
            cold_item_rows=self.cold_item_rows + int(pairs_of_known_users[codes.items < 0].sum()),
        )

    def spans(self, fitted: Fitted, n: int, beside: Interactions | None) -> list[UserRange]:
        """Ranges that cover the test matrix's users, each small enough for one task.

        beside: another matrix with the model's ids whose rows the tasks hold, such as the candidates.
        """
        truth = self.matrix.user_rows
        limit = min(engine.resources().task_bytes / 3, SPAN_BYTES)
        if self.codes is None:
            pairs = truth + beside.user_rows if beside else truth
            divisions = pairs.rechunk(np.array([0, *(stop for _, stop in fitted.spans(n))]), limit, PAIR_BYTES)
        else:
            others = [other.user_counts[self.codes.users] for other in (fitted.matrix, beside) if other]
            pairs = RowCounts.of(self.matrix.user_counts + sum(others))
            divisions = pairs.rechunk(self.matrix.by_user.divisions, limit, PAIR_BYTES, fitted.row_bytes(n))
        ranges = zip(pairwise(divisions.tolist()), truth.cost(divisions), strict=True)
        return [UserRange(start, stop, bool(cost)) for (start, stop), cost in ranges]

    def rows_of(self, aligned: Interactions, span: UserRange) -> Any:
        """A span's rows of a matrix that has the model's ids, as an argument for a task."""
        if self.codes is None:
            return engine.span(aligned.by_user, span.start, span.stop)
        return BlockRef.spill(aligned.by_user.rows(np.maximum(self.codes.users[span.start : span.stop], 0)))

    def block(
        self,
        fitted: Fitted,
        span: UserRange,
        candidates: Interactions | None,
        exclusions: BlockRef[Exclusions] | None,
        keep_cold: bool,
    ) -> engine.Call[HeldOutUsers]:
        """A span's HeldOutUsers, as an argument for a task."""
        start, stop, _ = span
        truth = engine.span(self.matrix.by_user, start, stop)
        extra = None
        if exclusions is not None:
            extra = engine.Call(Exclusions.of, exclusions, engine.span(self.matrix.user_ids.blocks, start, stop))
        given = None if candidates is None else self.rows_of(candidates, span)
        if self.codes is None:
            return engine.Call(HeldOutUsers.aligned, fitted.span(start, stop), truth, start, given, extra)
        user_codes = self.codes.users[start:stop]
        users = BlockRef.spill(users_by_code(fitted, user_codes))
        recoding = BlockRef.of(_Recoding(user_codes >= 0, self.codes.items, fitted.matrix.shape[1], keep_cold))
        return engine.Call(_Recoding.block, recoding, users, truth, start, given, extra)


@dataclass(frozen=True)
class _Recoding:
    """Gives a block of a test matrix the model's item codes. An item that the model lacks gets one from `n_items` up.

    known: for each of the block's users, whether the model has them. items: as in `ModelCodes`.
    """

    known: Array
    items: Array
    n_items: int
    keep_cold: bool

    def block(
        self, users: Users, test: MatrixBlock, first: int, candidates: MatrixBlock | None, extra: Csr | None
    ) -> HeldOutUsers:
        pairs = test.pairs
        if not self.keep_cold:
            pairs = self._of_known_users(pairs.where(self.items[pairs.indices] >= 0))
        codes = np.where(self.items >= 0, self.items, self.n_items + np.arange(len(self.items)))
        shape = len(self.known), self.n_items + len(self.items)
        truth = Csr.from_entries(pairs.entry_rows(), codes[pairs.indices], pairs.values, shape)
        given = None if candidates is None else self._of_known_users(candidates.pairs)
        return HeldOutUsers(users, truth, np.arange(first, first + len(self.known)), self.known, given, extra)

    def _of_known_users(self, pairs: Csr) -> Csr:
        return pairs.where(np.repeat(self.known, pairs.counts()))

"""The data of a sparse users × items matrix. `Interactions` adds what users and models do with it."""

from collections import Counter
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.ids.vocabulary import Vocabulary
from daskrec.kernels.csr import tally
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.row_counts import RowCounts
from daskrec.matrix.facts import Facts
from daskrec.storage.row_blocks import RowBlocks


@dataclass(eq=False, repr=False)
class BlockedMatrix:
    """Whatever has a row for each user is in blocks. The users' ids have the same divisions as `by_user`.

    user_rows: a summary of the pairs of each user. item_counts: the pairs of each item.
    """

    user_ids: BlockedVocabulary
    item_ids: Vocabulary
    by_user: RowBlocks[MatrixBlock]
    user_rows: RowCounts
    item_counts: Array
    facts: Facts

    @classmethod
    def of(cls, other: "BlockedMatrix") -> Self:
        """The same data, without anything that has been derived from it."""
        return cls(*(getattr(other, field.name) for field in fields(BlockedMatrix)))

    @classmethod
    def measured(
        cls, user_ids: BlockedVocabulary, item_ids: Vocabulary, by_user: RowBlocks[MatrixBlock], facts: Facts
    ) -> Self:
        """Count the pairs of these blocks, and add what their values show to the facts."""
        shape = len(user_ids), len(item_ids)
        blocks = zip(by_user.blocks, by_user.ranges(), strict=True)
        calls = [engine.Call(_Totals.of, block, start, shape) for block, (start, _) in blocks]
        totals = engine.tree_reduce("measure", _Totals.combined, calls)
        nnz = totals.users.pairs
        mean = totals.values / max(nnz, 1)
        facts = replace(
            facts,
            lowest=totals.lowest if nnz else 0.0,
            highest=totals.highest if nnz else 0.0,
            mean=mean,
            deviation=max(totals.squares / max(nnz, 1) - mean**2, 0) ** 0.5,
            mean_log=totals.logs / max(nnz, 1),
            returned=totals.returned,
            ledger_rows=totals.ledger_rows,
            event_rows=dict(totals.event_rows.most_common()),
            has_orders=totals.blocks_with_orders > 0,
        )
        return cls(user_ids, item_ids, by_user, totals.users, totals.items, facts)

    def with_facts(self, **changes: Any) -> Self:
        """The same blocks, with these fields of `facts` changed."""
        return replace(self, facts=replace(self.facts, **changes))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(BlockedMatrix))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""
        return len(self.user_ids), len(self.item_ids)

    @property
    def nnz(self) -> int:
        """The number of stored pairs of user and item."""
        return self.user_rows.pairs

    @property
    def vocabularies(self) -> tuple[BlockedVocabulary, Vocabulary]:
        return self.user_ids, self.item_ids

    def has_ids_of(self, other: "BlockedMatrix") -> bool:
        """Whether every user and item has the same code in both."""
        if self.shape != other.shape or not self.item_ids.ids.equals(other.item_ids.ids):
            return False
        mine, theirs = self.user_ids.blocks, other.user_ids.blocks
        calls = (
            engine.Call(pa.Array.equals, block, engine.span(theirs, *rows))
            for block, rows in zip(mine.blocks, mine.ranges(), strict=True)
        )
        return mine is theirs or all(engine.stream(calls, name="compare-ids"))

    @cached_property
    def row_counts(self) -> tuple[RowCounts, RowCounts]:
        """The numbers of pairs in the users' rows, and in the items' columns."""
        return self.user_rows, RowCounts.of(self.item_counts)

    @property
    def active(self) -> tuple[int, int]:
        """How many users, and how many items, have a pair."""
        return self.user_rows.active, self.row_counts[1].active

    @cached_property
    def user_counts(self) -> Array:
        """The pairs of every user, gathered in this process. `user_rows` is enough to plan with."""
        return self.by_user.map(row_lengths).whole()


def row_lengths(block: MatrixBlock) -> Array:
    return block.pairs.counts().astype(np.int32)


class _Totals(NamedTuple):
    """Statistics of one block or of several. `values`, `squares` and `logs` are sums over the pairs."""

    lowest: float
    highest: float
    users: RowCounts
    items: Array
    values: float
    squares: float
    logs: float
    returned: int
    ledger_rows: int
    event_rows: Counter[str]
    blocks_with_orders: int

    @classmethod
    def of(cls, block: MatrixBlock, first_user: int, shape: tuple[int, int]) -> "_Totals":
        values = block.pairs.values
        return cls(
            lowest=float(values.min(initial=np.inf)),
            highest=float(values.max(initial=-np.inf)),
            users=RowCounts.of(block.pairs.counts(), first_user, shape[0]),
            items=tally(block.pairs.indices, shape[1]),
            values=float(values.sum(dtype=np.float64)),
            squares=float(np.einsum("i,i", values, values, dtype=np.float64)),
            logs=float(np.log1p(np.abs(values)).sum(dtype=np.float64)),
            returned=block.returned.nnz if block.returned else 0,
            ledger_rows=len(block.events.times) if block.events else 0,
            event_rows=+Counter(
                {kind: int(rows.entries.values.sum(dtype=float)) for kind, rows in block.interest.items()}
            ),
            blocks_with_orders=int(block.orders is not None),
        )

    def combined(self, other: "_Totals") -> "_Totals":
        sums = (mine + theirs for mine, theirs in zip(self[2:], other[2:], strict=True))  # type: ignore[operator]
        return _Totals(min(self.lowest, other.lowest), max(self.highest, other.highest), *sums)  # type: ignore[arg-type]

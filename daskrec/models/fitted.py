"""What a model has learnt, in a form that can be saved, and cut into blocks of users, whatever the model."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from daskrec import engine
from daskrec.engine.training import History
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.kernels.jit import Array
from daskrec.matrix import Interactions
from daskrec.ranking.ranker import Popularity
from daskrec.ranking.scorer import Users
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks
from daskrec.storage.store import Lineage

T = TypeVar("T")
SPAN_BYTES = 48_000_000  # more in one task would only make progress coarse


@dataclass
class Learnt:
    """users, items: tables with a row for each. arrays: others. facts: anything that JSON holds.

    arrays["popularity"], each item's share of users, orders the fallback. It is counted if a model gives none.
    Names are lower-case words, digits and hyphens.
    """

    users: dict[str, RowBlocks[Array]] = field(default_factory=dict)
    items: dict[str, RowBlocks[Array]] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    history: History = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Fitted:
    """Apart from its cache and lineage, never changed once made, so that any number of threads can read it."""

    matrix: Interactions
    learnt: Learnt
    settings: dict[str, Any]
    inputs: tuple[str, ...] = ()  # paths that results must not replace
    cache: dict[Any, Any] = field(default_factory=dict)
    lineage: Lineage = field(default_factory=Lineage)

    def following(self, earlier: "Fitted") -> "Fitted":
        """This fit as the extension of an earlier one, whose inputs and saved folders it inherits."""
        inputs = tuple(dict.fromkeys([*earlier.inputs, *self.inputs]))
        return replace(self, inputs=inputs, lineage=Lineage(dict(earlier.lineage.versions), extended=True))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something that follows from this fit, made when it is first asked for."""
        if key not in self.cache:
            self.cache[key] = make()
        return self.cache[key]

    @cached_property
    def popularity(self) -> Popularity:
        return Popularity.of(self.learnt.arrays["popularity"], self.matrix.item_counts > 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (self.matrix, self.learnt, self.settings, self.inputs, {}, self.lineage)

    def blocks(self) -> list[BlockRef[Any]]:
        """All that it holds."""
        tables = (
            self.matrix.user_ids.blocks,
            self.matrix.by_user,
            *self.learnt.users.values(),
            *self.learnt.items.values(),
        )
        return [block for table in tables for block in table.blocks]

    def item_side(self) -> "Fitted":
        """The same fit without its blocks of users, for a worker to build a scorer from."""
        absent: RowBlocks[Any] = RowBlocks(self.matrix.by_user.divisions, [])
        matrix = replace(self.matrix, user_ids=BlockedVocabulary(absent, self.matrix.user_ids.lasts), by_user=absent)
        return Fitted(matrix, replace(self.learnt, users={}), self.settings)

    def row_bytes(self, n: int) -> int:
        """The working memory that a user's list of n takes, apart from their history."""
        tables = self.once(
            "row-bytes", lambda: sum(table.rows(np.zeros(1, np.intp)).nbytes for table in self.learnt.users.values())
        )
        return 60 * n + tables

    def users(self, codes: Array) -> Users:
        """Some users, gathered in this process."""
        tables = {name: table.rows(codes) for name, table in self.learnt.users.items()}
        return Users(self.matrix.by_user.rows(codes), tables)

    def span(self, start: int, stop: int) -> engine.Call:
        """A range of users, as an argument for a task."""
        tables = [engine.span(table, start, stop) for table in self.learnt.users.values()]
        return engine.Call(Users.of, engine.span(self.matrix.by_user, start, stop), tuple(self.learnt.users), *tables)

    def spans(self, n: int = 10) -> list[tuple[int, int]]:
        """Ranges of users, each small enough for a task that makes lists of n, and each within one block."""
        tables: list[RowBlocks[Any]] = [self.matrix.by_user, *self.learnt.users.values()]
        available = engine.resources()
        counts, row = self.matrix.user_rows, self.row_bytes(n)
        divisions = np.unique(np.concatenate([table.divisions for table in tables]))
        even_share = (8 * counts.pairs + row * counts.rows) / available.threads + 1
        limit = min(available.task_bytes / 3, SPAN_BYTES, max(even_share, 2e6))
        return list(pairwise(counts.rechunk(divisions, limit, per_pair=8, per_row=row).tolist()))

"""The state of a fitted model."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from daskrec import engine
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.models.live_scores import LiveScore
from daskrec.models.parameters import NamedParameters, Parameters
from daskrec.models.reasons import Reasons
from daskrec.models.terms import Term
from daskrec.ranking.ranker import Popularity
from daskrec.ranking.scorer import Scorer, Users
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks, stack
from daskrec.storage.store import Lineage

if TYPE_CHECKING:
    from daskrec.models.base import Model

T = TypeVar("T")
P = TypeVar("P", bound=Parameters)
SPAN_BYTES = 48_000_000  # more in one task would only make progress coarse
SMALLEST_SPAN_BYTES = 2_000_000  # less is not worth a task of its own
PLACE_BYTES = 60  # of working memory for each place in a list


@dataclass(frozen=True, eq=False)
class Fitted(Generic[P]):
    """A model's settings, the matrix that it was trained on, and its parameters.

    Apart from its cache and its lineage it never changes, so any number of threads can query it during an update.

    model: an unfitted model with the settings of this fit, whatever the user's own object has been set to since.
    inputs: paths that results must not replace.
    live_scores: for each update since the fit, how the model did on the new rows before it took them in.
    """

    model: "Model[P]"
    matrix: Interactions
    parameters: P
    inputs: tuple[str, ...] = ()
    lineage: Lineage = field(default_factory=Lineage)
    live_scores: tuple[LiveScore, ...] = ()
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def from_named(
        cls, model: "Model[P]", matrix: Interactions, named: NamedParameters, inputs: tuple[str, ...], lineage: Lineage
    ) -> "Fitted[P]":
        """A fit from what was saved of it, by this version or by an older one."""
        migrated = model.parameters_type.migrate(named, model.get_params())
        return cls(model, matrix, model.parameters_type.from_named(migrated), inputs, lineage)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (self.model, self.matrix, self.parameters, self.inputs, self.lineage, self.live_scores)

    def as_model(self) -> "Model[P]":
        """A new model that has this state."""
        return type(self.model)(**self.settings)._restore(self)

    @property
    def settings(self) -> dict[str, Any]:
        return self.model.get_params()

    @cached_property
    def named(self) -> NamedParameters:
        """The parameters in their generic form, for code that handles every model alike."""
        return self.parameters.to_named()

    def following(self, earlier: "Fitted[P]") -> "Fitted[P]":
        """This fit as the extension of an earlier one, whose inputs, saved folders and scores it inherits."""
        inputs = tuple(dict.fromkeys([*earlier.inputs, *self.inputs]))
        lineage = Lineage(dict(earlier.lineage.versions), extended=True)
        return replace(self, inputs=inputs, lineage=lineage, live_scores=earlier.live_scores)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Cache something that is derived from this fit: `make` is called only the first time that `key` is given."""
        if key not in self.cache:
            self.cache[key] = make()
        return self.cache[key]

    @cached_property
    def popularity(self) -> Popularity:
        return Popularity.of(self.named.arrays["popularity"], self.matrix.item_counts > 0)

    # The model's hooks, called on this state

    def scorer(self, repeats: bool = False) -> Scorer:
        """The model's Scorer. Building it moves the item tables to this process."""

        def built() -> Scorer:
            for table in self.named.items.values():
                table.localize()
            return self.model._scorer(self, repeats)

        return self.once(("scorer", repeats), built)

    def scorer_for_tasks(self, repeats: bool = False) -> BlockRef[Scorer]:
        """The model's Scorer, as an argument for tasks."""
        return self.for_tasks("prepare-scorer", Fitted.scorer, repeats, reads_users=self.model.scores_by_other_users)

    def for_tasks(self, name: str, build: Callable[..., T], *args: Any, reads_users: bool) -> BlockRef[T]:
        """`build(self, *args)`, as an argument for tasks.

        A worker process builds it from the blocks on the cluster, so that no table passes through the client.
        reads_users: `build` needs the blocks of users. If it does not, the worker is not sent them.
        """
        here = engine.Call(build, self, *args)
        if engine.resources().local:
            return BlockRef.of(here.open())
        needed = self if reads_users else self.item_side()
        (built,) = engine.persist([engine.task(name, build, engine.ship(needed), *args)])
        engine.recompute_after_cluster(built, here.open)
        return built

    def fold_in(self, block: MatrixBlock) -> dict[str, Array]:
        """The rows of each user table for users who have these histories."""
        if len(block) == 1 or self.model.folds_in_batches:
            return self.model._fold_in(self, block)
        return stack_rows([self.model._fold_in(self, block[row : row + 1]) for row in range(len(block))])

    def nearest(self, side: int, codes: Array, n: int) -> tuple[Array, Array]:
        return self.model._nearest(self, side, codes, n)

    def similarity(self) -> Scorer:
        return self.once("similarity", lambda: self.model._similarity(self))

    def reasons(self, repeats: bool) -> Reasons:
        return self.once(("reasons", repeats), lambda: self.model._reasons(self, repeats))

    def contributions(self, user: int, item: int) -> list[Term]:
        return self.model._contributions(self, user, item)

    # Blocks of users

    def blocks(self) -> list[BlockRef[Any]]:
        """Every block of the matrix and of the model's tables."""
        tables = (
            self.matrix.user_ids.blocks,
            self.matrix.by_user,
            *self.named.users.values(),
            *self.named.items.values(),
        )
        return [block for table in tables for block in table.blocks]

    def item_side(self) -> "Fitted[P]":
        """The same fit without its blocks of users, for a worker to build a scorer from."""
        absent: RowBlocks[Any] = RowBlocks(self.matrix.by_user.divisions, [])
        matrix = replace(self.matrix, user_ids=BlockedVocabulary(absent, self.matrix.user_ids.lasts), by_user=absent)
        users = {name: RowBlocks[Array](table.divisions, []) for name, table in self.named.users.items()}
        return Fitted(self.model, matrix, self.parameters.from_named(replace(self.named, users=users)))

    def row_bytes(self, n: int) -> int:
        """The working memory that a user's list of n takes, apart from their history."""

        def in_tables() -> int:
            return sum(table.rows(np.zeros(1, np.intp)).nbytes for table in self.named.users.values())

        return PLACE_BYTES * n + self.once("row-bytes", in_tables)

    def users(self, codes: Array) -> Users:
        """Gather these users' rows of the matrix and of each user table in this process."""
        tables = {name: table.rows(codes) for name, table in self.named.users.items()}
        return Users(self.matrix.by_user.rows(codes), tables)

    def span(self, start: int, stop: int) -> engine.Call:
        """A range of users, as an argument for a task."""
        tables = [engine.span(table, start, stop) for table in self.named.users.values()]
        return engine.Call(Users.of, engine.span(self.matrix.by_user, start, stop), tuple(self.named.users), *tables)

    def spans(self, n: int = 10) -> list[tuple[int, int]]:
        """Ranges of users, each small enough for a task that makes lists of n, and each within one block."""
        tables: list[RowBlocks[Any]] = [self.matrix.by_user, *self.named.users.values()]
        available = engine.resources()
        counts = self.matrix.user_rows
        row = self.row_bytes(n)
        divisions = np.unique(np.concatenate([table.divisions for table in tables]))
        even_share = (8 * counts.pairs + row * counts.rows) / available.threads + 1
        limit = min(available.task_bytes / 3, SPAN_BYTES, max(even_share, SMALLEST_SPAN_BYTES))
        return list(pairwise(counts.rechunk(divisions, limit, per_pair=8, per_row=row).tolist()))


def stack_rows(users: list[dict[str, Array]]) -> dict[str, Array]:
    """The user tables of several users, from those of each."""
    return {name: stack([tables[name] for tables in users]) for name in users[0]}

"""A blend that was trained on one fold, and the tasks that evaluate it and draw training examples from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.auto import examples, learning, rivals
from daskrec.auto.components import Blend
from daskrec.auto.examples import ExampleBatch, ValidationUsers
from daskrec.auto.report import ANY, AUTO, NEW
from daskrec.auto.scorer import BlendScorer
from daskrec.auto.weights import Weights
from daskrec.kernels.csr import Csr, balanced
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.ranking.measuring import Tally
from daskrec.ranking.scorer import Users
from daskrec.storage.blocks import BlockRef

TASK_PAIRS = 100_000  # a task takes users whose histories and examples come to this many pairs
USER_PAIRS = 120  # the examples of one user, roughly
SCALING_USERS = 200  # enough to tell how large each signal is


@dataclass(frozen=True)
class Trial:
    """codes: a bounded sample of users to evaluate.
    histories: their rows before the cut, since the fit's matrix keeps only pairs. truth: what they bought after it.
    """

    fitted: Blend
    codes: Array
    histories: MatrixBlock
    truth: Csr
    seed: int

    def with_parameters(self, **changes: Any) -> "Trial":
        return replace(self, fitted=replace(self.fitted, parameters=replace(self.fitted.parameters, **changes)))

    @cached_property
    def users(self) -> Users:
        return Users(self.histories, {name: table.rows(self.codes) for name, table in self.fitted.named.users.items()})

    @cached_property
    def asked(self) -> list[BlockRef[ValidationUsers]]:
        """The users of each task. Only their histories decide the cut, so the draws are the same on any cluster."""
        users = self.users
        costs = users.block.pairs.counts() + USER_PAIRS
        divisions = balanced(costs, int(costs.sum()) // TASK_PAIRS + 1).tolist()
        return [
            BlockRef.of(ValidationUsers(users[start:stop], self.truth.span(start, stop), self.seed + start))
            for start, stop in pairwise(divisions)
        ]

    @cached_property
    def scorer(self) -> BlockRef[BlendScorer]:
        return engine.persist([engine.task("prepare-scorer", _blend_scorer, engine.ship(self.fitted.item_side()))])[0]

    def even_weights(self) -> Weights:
        """Scale the parameters' starting weights so that all components have the same share of the scores."""
        some = np.arange(0, len(self.codes), len(self.codes) // SCALING_USERS + 1)
        asked = BlockRef.of(ValidationUsers(self.users[some], self.truth.rows(some), self.seed))
        batch = engine.Call(examples.example_batch, self.scorer, asked, False)
        task = engine.task("auto-scale", learning.even_weights, self.fitted.parameters.weights, batch)
        weights: Weights = engine.compute([task])[0]
        return weights

    def candidates(self) -> list[BlockRef[Csr]]:
        calls = (engine.Call(examples.candidates, self.scorer, some) for some in self.asked)
        return engine.persist(engine.dealt("auto-rank", calls))

    def example_batches(
        self, repeats: bool, candidates: Sequence[BlockRef[Csr]] | None = None
    ) -> list[BlockRef[ExampleBatch]]:
        given: Sequence[BlockRef[Csr] | None] = candidates or [None] * len(self.asked)
        calls = (
            engine.Call(examples.example_batch, self.scorer, some, repeats, pairs)
            for some, pairs in zip(self.asked, given, strict=True)
        )
        return engine.persist(engine.dealt("auto-batch", calls, "resident"))

    def score(self, board: rivals.Scoreboard, timed: bool) -> None:
        """Add the figures of the blend and of each rival."""
        item_side = engine.ship(self.fitted.item_side())
        popularity = BlockRef.of(self.fitted.popularity)
        kinds = (NEW, ANY) if timed else (NEW,)
        jobs = [
            (name, engine.Call(rivals.measure_rival, item_side, name, tuple(some), self.asked))
            for name, some in rivals.rivals_of(self.fitted.parameters.weights, timed).items()
        ]
        jobs += [
            (AUTO, engine.Call(rivals.measure_lists, self.scorer, popularity, kinds, [some])) for some in self.asked
        ]
        totals = {(AUTO, kind): Tally() for kind in kinds}
        measured = engine.compute(engine.dealt("auto-measure", (call for _, call in jobs)))
        for (name, _), tallies in zip(jobs, measured, strict=True):
            for kind, tally in tallies.items():
                totals.setdefault((name, kind), Tally()).add(tally)
        n_items = len(self.fitted.parameters.buyers)
        for (name, kind), tally in totals.items():
            board.add(name, kind, tally, n_items)


def _blend_scorer(fitted: Blend) -> BlendScorer:
    return BlendScorer(fitted, fitted.parameters.weights)

"""Each user's value of one metric, kept in blocks on the workers. Paired intervals are computed from these."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.evaluation.result import ERRORS
from daskrec.kernels.jit import Array
from daskrec.kernels.metrics import Moments
from daskrec.ranking.measuring import RATINGS_PER_USER, Tally
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

TOTAL = 0  # the columns of the table
WEIGHT = 1


@dataclass(frozen=True)
class UserValues:
    """A total and a weight for each user of a test matrix. Their ratio is the user's value, squared for RMSE.

    The weight is 1 for a list, the number of ratings for an error, and 0 for a user who has no value.
    """

    table: RowBlocks[Array]

    def moments(self) -> Moments:
        """The sums from which the mean over the users, and its interval, follow."""
        return _added_up([engine.piece("sum-users", _moments, block) for block in self.table.blocks])

    def lead_over(self, other: "UserValues") -> Moments:
        """The same sums of each user's value here less their value in `other`, over the users who have both."""
        return _added_up([engine.piece("pair-users", _lead, *blocks) for blocks in self._beside(other)])

    def plus(self, other: "UserValues") -> "UserValues":
        """Two periods pooled, so that a user who is in both is still one sample."""
        calls = [engine.Call(np.add, *blocks) for blocks in self._beside(other)]
        return UserValues(RowBlocks(self.table.divisions, engine.persist(calls, name="pool-periods")))

    def _beside(self, other: "UserValues") -> Iterator[tuple[BlockRef[Array], Any]]:
        """Each block with the same users' rows of `other`, which may be cut elsewhere."""
        for block, (start, stop) in zip(self.table.blocks, self.table.ranges(), strict=True):
            yield block, engine.span(other.table, start, stop)


def values_of_span(tally: Tally, metric: str, start: int, stop: int) -> BlockRef[Array]:
    """The table's rows for the users from `start` up to `stop`, from the tally of the task that measured them."""
    rows = np.zeros((stop - start, 2))
    if metric in tally.each:
        [(codes, values)] = tally.each[metric]
        weights = tally.each[RATINGS_PER_USER][0][1] if metric in ERRORS else ~np.isnan(values)
        rows[codes - start, TOTAL] = np.nan_to_num(values) * weights
        rows[codes - start, WEIGHT] = weights
    return BlockRef.spill(rows)


def _added_up(pieces: list[Any]) -> Moments:
    return reduce(Moments.plus, engine.compute(pieces), Moments())


def _moments(rows: Array) -> Moments:
    return Moments.of(rows[:, TOTAL], rows[:, WEIGHT])


def _lead(mine: Array, theirs: Array) -> Moments:
    both = (mine[:, WEIGHT] > 0) & (theirs[:, WEIGHT] > 0)
    weights = mine[both, WEIGHT]
    return Moments.of(mine[both, TOTAL] - theirs[both, TOTAL] * weights / theirs[both, WEIGHT], weights)

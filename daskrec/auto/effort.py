"""How much validation a log gets.

The figures bound the time that it takes on 10M rows to about that of the final fit and the lists.
"""

from dataclasses import dataclass

from daskrec.engine.half_steps import ROW_COST
from daskrec.matrix import Interactions

LARGE = 2_000_000  # pairs
WIDE = 3_000_000  # pairs, where each user and each item counts as the ROW_COST pairs that take ALS as long


@dataclass(frozen=True, kw_only=True)
class Effort:
    """periods, random_folds: how many folds there are, with times and without.
    users: the most that are evaluated in a fold.
    cold_iterations, warm_iterations: of ALS in a fold, from a random start and from the period before.
    tried: the settings that may be picked.
    sampled: they are picked on a sample of the users.
    brief: periods share their tables, and regularization is only tried lower.
    """

    periods: int
    random_folds: int
    users: int
    cold_iterations: int
    warm_iterations: int
    tried: frozenset[str]
    sampled: bool = False
    brief: bool = False


FOR_SMALL = Effort(
    periods=4,
    random_folds=3,
    users=6000,
    cold_iterations=6,
    warm_iterations=2,
    tried=frozenset({"half_life", "signal", "factors", "alpha", "regularization"}),
)
# On a generated log of 1M rows and 218,000 items, only alpha was worth a trial, and a sample did not show that.
FOR_WIDE = Effort(
    periods=2,
    random_folds=2,
    users=6000,
    cold_iterations=4,
    warm_iterations=1,
    tried=frozenset({"half_life", "alpha"}),
    brief=True,
)
FOR_LARGE = Effort(
    periods=2,
    random_folds=2,
    users=3000,
    cold_iterations=4,
    warm_iterations=1,
    tried=frozenset({"half_life", "regularization"}),
    sampled=True,
    brief=True,
)


def effort_for(matrix: Interactions) -> Effort:
    if matrix.nnz > LARGE:
        return FOR_LARGE
    return FOR_WIDE if matrix.nnz + ROW_COST * sum(matrix.shape) > WIDE else FOR_SMALL

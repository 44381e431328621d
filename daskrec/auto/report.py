"""What validation found, in the form in which it is saved."""

from dataclasses import dataclass, field

from daskrec.kernels.jit import Array
from daskrec.kernels.metrics import Moments

# The measures.
NEW = "new"  # NDCG of lists without repeats
ANY = "any"  # NDCG of lists with repeats
RMSE = "rmse"

AUTO = "auto"


@dataclass(frozen=True)
class Figure:
    """A row of `Auto.validation`, with the ends of its 95% interval.

    coverage: the share of the items that were in the list of any evaluated user, in the mean over the folds.
    """

    model: str
    measure: str
    value: float
    low: float
    high: float
    users: int
    coverage: float | None = None

    @classmethod
    def of(cls, model: str, measure: str, moments: Moments, coverage: float | None = None) -> "Figure":
        """For RMSE, the moments are those of the squared errors."""
        mean = moments.mean
        power = 0.5 if measure == RMSE else 1
        margin = min(moments.margin, mean if measure == RMSE else 1.0)  # one user alone gives no finite margin
        low = max(mean - margin, 0.0) ** power
        high = (mean + margin) ** power
        return cls(model, measure, mean**power, low, high, int(moments.users), coverage)


@dataclass(frozen=True)
class Report:
    """folds: how many there were, which is 0 if the log was too small.
    periods: the start and the end of each, unless the folds were drawn at random.
    kept: for each measure, the rival that clearly beat the blend.
    skipped: the components that were tried and earned no weight.
    bots: how many users had their histories trimmed as such.
    """

    folds: int = 0
    periods: list[list[int]] = field(default_factory=list)
    scores: list[Figure] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    bots: int = 0


def clearly_positive(differences: Array) -> bool:
    """Whether the 95% interval of their mean lies above zero."""
    moments = Moments.of(differences)
    return moments.users > 1 and moments.mean > moments.margin

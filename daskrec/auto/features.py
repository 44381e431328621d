"""What the blend knows of users, items and pairs. Weights are saved under these names, so a name keeps its meaning.

Nearly every feature is a logarithm. The small constants that are added first say how little still counts as some: a
fraction of one purchase. The clips keep a value that training never met from deciding a list.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from daskrec.kernels import habits as rows
from daskrec.kernels.csr import Csr
from daskrec.kernels.habits import Clock, Habits
from daskrec.kernels.item_to_item.sequences import recency_weights
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Purchases
from daskrec.ranking.scorer import Users

USER_FEATURES = "user_length", "user_freshness"
LATEST_FADE = 0.5  # for each later purchase; "steady" covers the slower fades
CONSTANT = "constant"
LOG_SCORE = "log_score"  # of an item of the user's own, if it were new to them


class FeatureColumns(NamedTuple):
    """A float32 table with a named row for each feature, and a column for each example."""

    names: tuple[str, ...]
    values: Array

    @classmethod
    def of(cls, features: Mapping[str, Array]) -> "FeatureColumns":
        return cls(tuple(features), np.array(list(features.values()), np.float32))

    def select(self, names: Iterable[str]) -> Array:
        return self.values[[self.names.index(name) for name in names]]

    def at(self, examples: Array | slice) -> dict[str, Array]:
        return dict(zip(self.names, self.values[:, examples], strict=True))

    def weighted(self, weights: Mapping[str, float]) -> Array:
        """The sum of the features, each times its weight. One without a weight counts for nothing."""
        return np.array([weights.get(name, 0.0) for name in self.names], np.float32) @ self.values


def item_features(sums: Array, clock: Clock) -> FeatureColumns:
    """From the sums of `counting.item_sums`. Each is 0 for the item of the average purchase."""
    buyers = sums[:, rows.BUYERS]
    total = max(buyers.sum(), 1)
    usual_repeats = max(sums[:, rows.COUNT].sum(), 1) / total
    year_ago = sums[:, rows.YEAR_AGO]
    idle = np.where(buyers > 0, -sums[:, rows.LAST], 0)
    ratios = {
        "item_days": sums[:, rows.DAYS] + 0.5,
        "item_weeks": sums[:, rows.WEEKS] + 0.5,
        "item_months": sums[:, rows.MONTHS] + 0.5,
        "item_year": sums[:, rows.YEAR] + 0.5,
        "item_recent": sums[:, rows.RECENT] + 0.5,
        "item_buyers": buyers + 0.5,
        "item_repeats": (sums[:, rows.COUNT] + 3 * usual_repeats) / (buyers + 3),
        "item_age": 1 + (sums[:, rows.FIRST] / clock.period).clip(0, 60),
        "item_idle": 1 + (idle / clock.period).clip(0, 60),
        "item_season": (year_ago + 1) / (buyers * year_ago.sum() / total + 1),
    }
    logs = {name: np.log(ratio) for name, ratio in ratios.items()}
    return FeatureColumns.of({name: values - buyers @ values / total for name, values in logs.items()})


@dataclass(frozen=True)
class UserBatch:
    """Some users, with what has been counted of their purchases. typical_length: of a history in the whole log."""

    users: Users
    habits: Habits
    clock: Clock
    typical_length: float
    item_features: FeatureColumns

    def __len__(self) -> int:
        return len(self.users)

    @property
    def pairs(self) -> Csr:
        return self.habits.block.pairs

    @cached_property
    def features(self) -> FeatureColumns:
        """The length of each history against the typical one, and how much of it is recent."""
        length = self.pairs.counts() + 0.5
        recent = self.pairs.row_sums(self.habits.pairs[rows.MONTHS]) + 0.25
        logs = np.log([length / self.typical_length, 2 * recent / length], dtype=np.float32)
        return FeatureColumns(USER_FEATURES, logs.clip(-4, 4))

    @cached_property
    def _votes(self) -> dict[str, Array]:
        return {}

    def votes(self, kind: str) -> Array:
        """For each pair, how much it says about what its user wants now, by one of the `VOTES`."""
        if kind not in self._votes:
            self._votes[kind] = VOTES[kind](self)
        return self._votes[kind]

    def visit_features(self) -> FeatureColumns:
        """How often, how steadily and how lately each user has come. The habits must have been counted with visits."""
        count, faded, age = self.habits.visits
        ratios = {
            "visit_count": np.maximum(count, 1),
            "visit_months": faded + 0.05,
            "visit_idle": 1 + age / self.clock.period,
            "visit_repeats": (self.pairs.row_sums(self.habits.pairs[rows.COUNT]) + 1) / (self.pairs.counts() + 1),
        }
        return FeatureColumns.of({name: np.log(ratio) for name, ratio in ratios.items()})

    def pair_features(self, entries: Array) -> FeatureColumns:
        """What tells whether each of these pairs is bought again. The habits must have been counted with visits."""
        own = self.habits.pairs[:, entries]
        period = self.clock.period
        count = own[rows.COUNT]
        again = count > 1
        usual_gap = (own[rows.FIRST] - own[rows.LAST]) / np.maximum(count - 1, 1)
        overdue = again * np.log((own[rows.LAST] + period / 2) / (usual_gap + 1)).clip(-3, 3)
        months = np.log(own[rows.MONTHS] + 0.02)
        return FeatureColumns.of(
            {
                "pair_days": np.log(own[rows.DAYS] + 0.1),
                "pair_weeks": np.log(own[rows.WEEKS] + 0.1),
                "pair_months": months,
                "pair_months_squared": np.maximum(months, 0) ** 2 / 2,
                "pair_year": np.log(own[rows.YEAR] + 0.02),
                "pair_amount": np.log1p(own[rows.AMOUNT] / count),
                "pair_count": np.log(count),
                "pair_again": again,
                "pair_idle": np.log1p(own[rows.LAST] / period),
                "pair_age": np.log1p(own[rows.FIRST] / period),
                "pair_overdue": overdue,
                "pair_overdue_squared": overdue**2 / 2,
                "pair_last_visits": own[rows.LAST_VISITS],
                "pair_many_visits": np.log(own[rows.MANY_VISITS] + 0.05),
                "pair_rate": np.log((count + 0.5) / (own[rows.CHANCES] + 2)),
                "pair_season": np.minimum(own[rows.YEAR_AGO], 1),
            }
        )


def _steady(batch: UserBatch) -> Array:
    """Every purchase counts, the recent and the repeated ones more. Without times, all count alike."""
    return np.sqrt(np.maximum(batch.habits.pairs[rows.MONTHS], np.float32(1e-4)))


def _latest(batch: UserBatch) -> Array:
    """The user's last few purchases, however long ago those were."""
    faded = recency_weights(replace(batch.habits.block, interest={}), Purchases("binary"), LATEST_FADE)
    votes = np.zeros(batch.pairs.nnz, np.float32)
    votes[batch.pairs.find(faded.entry_rows(), faded.indices)] = faded.values
    return votes


def _amount(batch: UserBatch) -> Array:
    """What the user has had most of, such as the artists they play all day."""
    roots = np.sqrt(batch.habits.pairs[rows.AMOUNT], dtype=np.float64)
    means = batch.pairs.row_sums(roots) / np.maximum(batch.pairs.counts(), 1)
    return (roots / np.maximum(means, 1e-30).repeat(batch.pairs.counts())).astype(np.float32)


def _ever(batch: UserBatch) -> Array:
    """Every item counts the same, however long ago it was bought."""
    return np.ones(batch.pairs.nnz, np.float32)


def _by_buyers(power: float, batch: UserBatch) -> Array:
    """The steady votes, times the number of each item's buyers to this power."""
    features = batch.item_features
    log_buyers = features.values[features.names.index("item_buyers")]
    return batch.votes("steady") * np.exp(np.float32(power) * log_buyers[batch.pairs.indices])


VOTES: dict[str, Callable[[UserBatch], Array]] = {
    "steady": _steady,
    "ever": _ever,
    "latest": _latest,
    "amount": _amount,
    # Mixed with "steady", these two give any power in between. They gained 0.5% on parts of Steam and Gowalla.
    "rare": partial(_by_buyers, -0.4),
    "common": partial(_by_buyers, 0.4),
}

"""How a matrix was made, and what is known of its values."""

from dataclasses import dataclass, field, replace
from typing import Any

from daskrec.errors import SettingError
from daskrec.kernels.interest import weight_of
from daskrec.kernels.matrix_block import Aggregation, Strays
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.strays import closures, day_text, ordinary_ratings, ordinary_times

COUNTED_TIMES = 25_000_000_000  # a log that ends before this, 25,000 seconds into 1970, has counts for times


@dataclass(frozen=True)
class Facts:
    """How a matrix was made, and what is known of its values. Times are microseconds since 1970.

    `last_time` is "now". It, `first_time` and the figures of the values leave out the rows with stray values.
    """

    kind: str = "amount"
    has_time: bool = False
    signal: str = "amount"
    half_life: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # of read_log
    sources: list[str] = field(default_factory=list)
    stamps: dict[str, str] = field(default_factory=dict)  # of the sources, as they were when read
    read: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    first_time: int = 0
    last_time: int = 0
    lowest: float = 0.0
    highest: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    mean_log: float = 0.0  # of log(1 + |value|), which no single large order moves
    returned: int = 0  # pairs whose amounts add up to 0 or less, or whose only ratings are strays
    ledger_rows: int = 0
    batches: list[str] = field(default_factory=list)  # digests of what `update` has taken in
    stray_times: int = 0  # rows
    stray_ratings: int = 0
    stray_examples: dict[str, list[str]] = field(default_factory=dict)  # the commonest "times" and "ratings"
    rating_range: list[float] = field(default_factory=list)  # of the ordinary rows, if some ratings are strays
    closures: list[list[int]] = field(default_factory=list)  # the days, since 1970, before and after each
    has_orders: bool = False
    event_rows: dict[str, int] = field(default_factory=dict)  # of each kind of event that is no purchase
    chosen_weights: dict[str, float] | None = (
        None  # of those kinds, beside the defaults. With None, none of them counts
    )

    def judged(self, times: Histogram, ratings: Histogram) -> "Facts":
        """These facts with the time span, the rating scale and the strays of a log that has these histograms."""
        span = ordinary_times(times)
        scale = ordinary_ratings(ratings)
        examples = {"times": span.examples, "ratings": scale.examples}
        return replace(
            self,
            first_time=int(span.low),
            last_time=int(span.high),
            stray_times=span.strays,
            stray_ratings=scale.strays,
            stray_examples={name: values for name, values in examples.items() if values},
            rating_range=[scale.low, scale.high] if scale.strays else [],
            closures=closures(times, span.low, span.high),
        )

    @property
    def strays(self) -> Strays:
        times = (self.first_time, self.last_time) if self.stray_times else None
        return Strays(times, (self.rating_range[0], self.rating_range[1]) if self.stray_ratings else None)

    @property
    def aggregation(self) -> Aggregation:
        weights = None if self.chosen_weights is None else tuple(self.chosen_weights.items())
        return Aggregation(self.kind == "rating", self.signal, self.half_life, self.last_time, self.strays, weights)

    @property
    def event_weights(self) -> dict[str, float]:
        """What one event of each kind adds to the value of its pair."""
        chosen = self.chosen_weights
        return {kind: 0.0 if chosen is None else weight_of(kind, chosen) for kind in self.event_rows}

    @property
    def has_interest(self) -> bool:
        """Whether the pairs hold more than purchases."""
        return any(self.event_weights.values())

    @property
    def has_dates(self) -> bool:
        """Whether the log has times that are more than an order, as 1, 2, 3 would be."""
        return self.has_time and not 0 <= self.first_time < self.last_time < COUNTED_TIMES

    def require_dates(self, name: str) -> None:
        """Refuse a setting that counts days where the log's times cannot tell one day from another."""
        if not self.has_time:
            raise SettingError(f"{name} needs times, and this log has none. Name the column with time= (--time).")
        if not self.has_dates:
            raise SettingError(
                f"{name} counts days, but the log's times run from {self.first_time / 1e6:g} to "
                f"{self.last_time / 1e6:g} and were read as seconds. If they count days or weeks, say so with "
                "time_format= (--time-format)."
            )

    def stray_notes(self) -> list[str]:
        """A sentence for the user on stray times, and one on stray ratings, where there are any."""

        def rows(count: int, name: str) -> str:
            return f"{count:,} {'row' if count == 1 else 'rows'} ({', '.join(self.stray_examples[name])})"

        notes = []
        if self.stray_times:
            first, last = day_text(self.first_time), day_text(self.last_time)
            notes.append(
                f"Stray dates in {rows(self.stray_times, 'times')}: the rest of the log runs from {first} to {last}. "
                f"Such rows count as being from {first}."
            )
        if self.stray_ratings:
            lowest, highest = self.rating_range
            notes.append(
                f"Stray ratings in {rows(self.stray_ratings, 'ratings')}: the rest run from {lowest:g} to {highest:g}. "
                "Such rows count as seen, but not rated."
            )
        return notes

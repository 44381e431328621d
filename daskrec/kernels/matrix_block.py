"""A range of rows of the interaction matrix, and how its values are read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskrec.kernels.csr import Csr, union
from daskrec.kernels.events import AMOUNT, NO_TIMES, OCCASIONS, RATING, Events
from daskrec.kernels.jit import Array


@dataclass(frozen=True)
class MatrixBlock:
    """`pairs` is the matrix. A block of users also keeps what later rows and business rules need.

    returned: pairs whose amounts add up to 0 or less, with that sum, or whose only ratings are strays, with the latest
        of those; None if there are none.
    events: the rows as they were read, strays included, where the log has times. See `Strays`.
    """

    pairs: Csr
    returned: Csr | None = None
    events: Events | None = None

    def __len__(self) -> int:
        return self.pairs.n_rows

    def __getitem__(self, rows: slice | Array) -> "MatrixBlock":
        parts = self.pairs, self.returned, self.events
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            return MatrixBlock(*(part and part.span(start, stop) for part in parts))  # type: ignore[arg-type]
        return MatrixBlock(*(part and part.rows(rows) for part in parts))  # type: ignore[arg-type]

    @classmethod
    def stack(cls, blocks: Sequence["MatrixBlock"]) -> "MatrixBlock":
        returned = events = None
        if any(block.returned for block in blocks):
            returned = Csr.stack([block.returned or Csr.empty(len(block)) for block in blocks])
        if all_events := [block.events for block in blocks if block.events]:
            events = Events(
                Csr.stack([one.entries for one in all_events]), np.concatenate([one.times for one in all_events])
            )
        return cls(Csr.stack([block.pairs for block in blocks]), returned, events)

    def rows_as_read(self, n_columns: int) -> Events:
        """Rows that aggregate to this block again: the events or, without times, one row for each pair."""
        return self.events or Events(union([self.pairs, self.returned or Csr.empty(len(self))], n_columns), NO_TIMES)


@dataclass(frozen=True)
class Strays:
    """What a row with a stray value counts as. Each range holds the ordinary values, and is None if all are ordinary.

    A row with a stray time counts as being from the first ordinary time. A stray rating counts as no rating.
    """

    times: tuple[int, int] | None = None
    ratings: tuple[float, float] | None = None

    def redated(self, times: Array) -> Array:
        if self.times is None:
            return times
        first, last = self.times
        return np.where((times < first) | (times > last), first, times)

    def on_scale(self, values: Array) -> Array:
        lowest, highest = self.ratings or (-np.inf, np.inf)
        return (values >= np.float32(lowest)) & (values <= np.float32(highest))

    def mended(self, events: Events) -> Events:
        """The rows as they count. Whatever weighs the events' times or ratings reads them through this."""
        if self.ratings is not None:
            events = events.where(self.on_scale(events.entries.values))
        if self.times is not None and len(events.times):
            events = events.with_times(self.redated(events.times))
        return events


@dataclass(frozen=True)
class Aggregation:
    """How rows become pairs. `now` is the time from which `half_life` counts back."""

    ratings: bool
    signal: str = "amount"
    half_life: float | None = None
    now: int = 0
    strays: Strays = Strays()

    def __call__(self, events: Events, timed: bool) -> MatrixBlock:
        signal = RATING if self.ratings else OCCASIONS if self.signal == "occasions" else AMOUNT
        pairs, _ = self.strays.mended(events).aggregate(signal, self.half_life, self.now)
        kept = events if timed else None
        if self.ratings:
            return MatrixBlock(pairs, self._unrated(events, pairs), kept)
        if (bought := pairs.values > 0).all():
            return MatrixBlock(pairs, None, kept)
        return MatrixBlock(pairs.where(bought), pairs.where(~bought), kept)

    def _unrated(self, events: Events, rated: Csr) -> Csr | None:
        """The pairs that have only stray ratings."""
        if self.strays.ratings is None:
            return None
        strays, _ = events.where(~self.strays.on_scale(events.entries.values)).aggregate(RATING)
        unrated = strays.where(rated.find(strays.entry_rows(), strays.indices) < 0)
        return unrated if unrated.nnz else None


@dataclass(frozen=True)
class Purchases:
    """A matrix as a model for amounts sees it: positive weights. Ratings from `liked_from` up are one purchase each."""

    scale: str = "log"
    liked_from: float | None = None

    def __call__(self, pairs: Csr) -> Csr:
        if self.liked_from is not None:
            pairs = pairs.where(pairs.values >= np.float32(self.liked_from))
        if self.liked_from is not None or self.scale == "binary":
            pairs = pairs.with_values(np.ones_like(pairs.values))
        return pairs.with_values(np.log1p(pairs.values)) if self.scale == "log" else pairs

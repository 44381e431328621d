"""A range of rows of the interaction matrix, and how its values are read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskrec.kernels.csr import Csr, union
from daskrec.kernels.jit import Array
from daskrec.kernels.ledger import AMOUNT, NO_TIMES, OCCASIONS, RATING, Ledger


@dataclass(frozen=True)
class Stripe:
    """`pairs` is the matrix. A stripe of users also keeps what later rows and business rules need.

    returned: pairs whose amounts add up to 0 or less, with that sum, or whose only ratings are strays, with the latest
        of those; None if there are none.
    ledger: the rows as they were read, strays included, where the log has times. See `Strays`.
    """

    pairs: Csr
    returned: Csr | None = None
    ledger: Ledger | None = None

    def __len__(self) -> int:
        return self.pairs.n_rows

    def __getitem__(self, rows: slice | Array) -> "Stripe":
        parts = self.pairs, self.returned, self.ledger
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            return Stripe(*(part and part.span(start, stop) for part in parts))  # type: ignore[arg-type]
        return Stripe(*(part and part.rows(rows) for part in parts))  # type: ignore[arg-type]

    @classmethod
    def stack(cls, stripes: Sequence["Stripe"]) -> "Stripe":
        returned = ledger = None
        if any(stripe.returned for stripe in stripes):
            returned = Csr.stack([stripe.returned or Csr.empty(len(stripe)) for stripe in stripes])
        if ledgers := [stripe.ledger for stripe in stripes if stripe.ledger]:
            ledger = Ledger(Csr.stack([one.entries for one in ledgers]), np.concatenate([one.times for one in ledgers]))
        return cls(Csr.stack([stripe.pairs for stripe in stripes]), returned, ledger)

    def rows_as_read(self, n_columns: int) -> Ledger:
        """Rows that fold into this stripe again: the ledger or, without times, one row for each pair."""
        return self.ledger or Ledger(union([self.pairs, self.returned or Csr.empty(len(self))], n_columns), NO_TIMES)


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

    def mended(self, ledger: Ledger) -> Ledger:
        """The rows as they count. Whatever weighs a ledger's times or ratings reads it through this."""
        if self.ratings is not None:
            ledger = ledger.where(self.on_scale(ledger.entries.values))
        if self.times is not None and len(ledger.times):
            ledger = ledger.with_times(self.redated(ledger.times))
        return ledger


@dataclass(frozen=True)
class Folding:
    """How rows become pairs. `now` is the time from which `half_life` counts back."""

    ratings: bool
    signal: str = "amount"
    half_life: float | None = None
    now: int = 0
    strays: Strays = Strays()

    def __call__(self, ledger: Ledger, timed: bool) -> Stripe:
        signal = RATING if self.ratings else OCCASIONS if self.signal == "occasions" else AMOUNT
        pairs, _ = self.strays.mended(ledger).fold(signal, self.half_life, self.now)
        kept = ledger if timed else None
        if self.ratings:
            return Stripe(pairs, self._unrated(ledger, pairs), kept)
        if (bought := pairs.values > 0).all():
            return Stripe(pairs, None, kept)
        return Stripe(pairs.where(bought), pairs.where(~bought), kept)

    def _unrated(self, ledger: Ledger, rated: Csr) -> Csr | None:
        """The pairs that have only stray ratings."""
        if self.strays.ratings is None:
            return None
        strays, _ = ledger.where(~self.strays.on_scale(ledger.entries.values)).fold(RATING)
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

"""A range of rows of the interaction matrix, and how its values are read."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskrec.kernels.csr import Csr, union
from daskrec.kernels.events import AMOUNT, NO_TIMES, OCCASIONS, RATING, Events, OrderLines
from daskrec.kernels.interest import added, weight_of, width_of
from daskrec.kernels.jit import Array


@dataclass(frozen=True)
class MatrixBlock:
    """`pairs` is the matrix, which models learn from. A block of users also keeps what updates and list rules need.

    returned: pairs whose amounts add up to 0 or less, with that sum, or whose only ratings are strays, with the latest
        of those; None if there are none.
    events: the rows of purchases or ratings as they were read, strays included, where the log has times. See `Strays`.
    interest: by kind, the rows of other events, such as views. Their values count rows.
    purchased: `pairs` without the interest, where that has been added to them. Read it as `bought`.
    orders: the rows of purchases with their orders, where the log names those. With times, its rows are `events`.
    guests: the lines of orders without a customer. Each order is stored in an arbitrary user's row, which
        lets it be sliced, moved and saved with the block.
    """

    pairs: Csr
    returned: Csr | None = None
    events: Events | None = None
    interest: dict[str, Events] = field(default_factory=dict)
    purchased: Csr | None = None
    orders: OrderLines | None = None
    guests: OrderLines | None = None

    @property
    def bought(self) -> Csr:
        """The pairs that were bought or rated. Only these count as seen, as sales, or as hits in a test."""
        return self.purchased or self.pairs

    def __len__(self) -> int:
        return self.pairs.n_rows

    def __getitem__(self, rows: slice | Array) -> "MatrixBlock":
        def cut(part: Any) -> Any:
            if part is None:
                return None
            if isinstance(rows, slice):
                return part.span(*rows.indices(len(self))[:2])
            return part.of_rows(rows) if isinstance(part, OrderLines) else part.rows(rows)

        orders = cut(self.orders)
        events = orders.rows if orders and self.events else cut(self.events)
        interest = {kind: cut(part) for kind, part in self.interest.items()}
        return MatrixBlock(
            cut(self.pairs), cut(self.returned), events, interest, cut(self.purchased), orders, cut(self.guests)
        )

    @classmethod
    def stack(cls, blocks: Sequence["MatrixBlock"]) -> "MatrixBlock":
        def stacked(kind: Any, parts: list[Any]) -> Any:
            if not any(parts):
                return None
            return kind.stack([part or kind.empty(len(block)) for part, block in zip(parts, blocks, strict=True)])

        orders = stacked(OrderLines, [block.orders for block in blocks])
        timed = [block.events for block in blocks]
        kinds = sorted({kind for block in blocks for kind in block.interest})
        return cls(
            Csr.stack([block.pairs for block in blocks]),
            stacked(Csr, [block.returned for block in blocks]),
            orders.rows if orders and any(timed) else stacked(Events, timed),
            {kind: stacked(Events, [block.interest.get(kind) for block in blocks]) for kind in kinds},
            Csr.stack([block.bought for block in blocks]) if any(block.purchased for block in blocks) else None,
            orders,
            stacked(OrderLines, [block.guests for block in blocks]),
        )

    def rows_as_read(self, n_columns: int) -> Events:
        """Rows that aggregate to `bought` and `returned` again. Without times or orders, a row for each pair."""
        if self.orders:
            return self.orders.rows
        return self.events or Events(union([self.bought, self.returned or Csr.empty(len(self))], n_columns), NO_TIMES)

    def all_events(self, kinds: Container[str] | None = None) -> Events:
        """The rows of purchases and of interest together, in a log that has times. `kinds` limits the interest."""
        assert self.events
        shown = [events for kind, events in self.interest.items() if kinds is None or kind in kinds]
        if not shown:
            return self.events
        parts = [self.events, *shown]
        columns = [(entries.entry_rows(), entries.indices, entries.values, times) for entries, times in parts]
        rows, items, values, times = map(np.concatenate, zip(*columns, strict=True))
        return Events.sort(rows, items, values, times, (len(self), width_of([part.entries for part in parts])))


@dataclass(frozen=True)
class Strays:
    """The ranges of the ordinary times and ratings. A value outside is a stray. A range is None if there is no stray.

    A row with a stray time counts as being from the first ordinary time. A stray rating counts as no rating.
    """

    times: tuple[int, int] | None = None
    ratings: tuple[float, float] | None = None

    def redated(self, times: Array) -> Array:
        """The times, with each stray replaced by the first ordinary time."""
        if self.times is None:
            return times
        first, last = self.times
        return np.where((times < first) | (times > last), first, times)

    def on_scale(self, values: Array) -> Array:
        lowest, highest = self.ratings or (-np.inf, np.inf)
        return (values >= np.float32(lowest)) & (values <= np.float32(highest))

    def mended(self, events: Events) -> Events:
        """The rows with stray times replaced and stray ratings left out. Use this wherever times or ratings count."""
        if self.ratings is not None:
            events = events.where(self.on_scale(events.entries.values))
        if self.times is not None and len(events.times):
            events = events.with_times(self.redated(events.times))
        return events


# Flags for rows of a block. For guests' rows it is also given their orders' keys, which stand in for users.
RowChoice = Callable[[Events, Array | None], Array]


@dataclass(frozen=True)
class Aggregation:
    """How rows become pairs. `now` is the time from which `half_life` counts back.

    event_weights: of the kinds of event that do not have their default weight. With None, no interest is added.
    """

    ratings: bool
    signal: str = "amount"
    half_life: float | None = None
    now: int = 0
    strays: Strays = Strays()
    event_weights: tuple[tuple[str, float], ...] | None = None

    def __call__(self, events: Events, timed: bool) -> MatrixBlock:
        """Aggregate rows to a block, which also keeps the rows if they are `timed`."""
        pairs = self._summed(events)
        kept = events if timed else None
        if self.ratings:
            return MatrixBlock(pairs, self._unrated(events, pairs), kept)
        if (bought := pairs.values > 0).all():
            return MatrixBlock(pairs, None, kept)
        return MatrixBlock(pairs.where(bought), pairs.where(~bought), kept)

    def with_interest(self, block: MatrixBlock, interest: dict[str, Events]) -> MatrixBlock:
        """Add weighted interest to a block's purchases. Interest in an item that the user has returned is left out."""
        given = dict(self.event_weights or ())
        shown = []
        for kind, events in interest.items():
            if self.event_weights is not None and (weight := weight_of(kind, given)):
                counts = self._summed(events)
                shown.append(counts.with_values(np.maximum(counts.values * weight, np.float32(1e-30))))
        if not shown:
            return replace(block, pairs=block.bought, purchased=None, interest=interest)
        pairs = added([block.bought, *shown])
        if block.returned:
            pairs = pairs.where(block.returned.find(pairs.entry_rows(), pairs.indices) < 0)
        return replace(block, pairs=pairs, purchased=block.bought, interest=interest)

    def again(self, block: MatrixBlock, n_items: int, keep: RowChoice | None = None) -> MatrixBlock:
        """A block aggregated anew from its rows of every kind, or from those that `keep` chooses."""
        purchases = block.rows_as_read(n_items)
        interest = block.interest
        orders = block.orders
        guests = block.guests
        if keep is not None:
            chosen = keep(purchases, None)
            orders = orders and orders.where(chosen)
            purchases = orders.rows if orders else purchases.where(chosen)
            interest = {kind: events.where(keep(events, None)) for kind, events in interest.items()}
            guests = guests and guests.where(keep(guests.rows, guests.keys))
        aggregated = replace(self(purchases, block.events is not None), orders=orders, guests=guests)
        return self.with_interest(aggregated, interest)

    def _summed(self, events: Events) -> Csr:
        signal = RATING if self.ratings else OCCASIONS if self.signal == "occasions" else AMOUNT
        return self.strays.mended(events).aggregate(signal, self.half_life, self.now)[0]

    def _unrated(self, events: Events, rated: Csr) -> Csr | None:
        """The pairs that have only stray ratings."""
        if self.strays.ratings is None:
            return None
        strays, _ = events.where(~self.strays.on_scale(events.entries.values)).aggregate(RATING)
        unrated = strays.where(rated.find(strays.entry_rows(), strays.indices) < 0)
        return unrated if unrated.nnz else None


@dataclass(frozen=True)
class Purchases:
    """Turns pairs into the positive weights of a model for amounts. A rating from `liked_from` up is a purchase.

    graded: values below 1 are interest, such as views, which the binary scale must not raise to a purchase.
    kinds: the kinds of event, beside purchases, that have a weight.
    """

    scale: str = "log"
    liked_from: float | None = None
    graded: bool = False
    kinds: tuple[str, ...] = ()

    def __call__(self, pairs: Csr) -> Csr:
        if self.liked_from is not None:
            pairs = pairs.where(pairs.values >= np.float32(self.liked_from))
        if self.graded and self.scale == "binary":
            return pairs.with_values(np.minimum(pairs.values, np.float32(1)))
        if self.liked_from is not None or self.scale == "binary":
            pairs = pairs.with_values(np.ones_like(pairs.values))
        return pairs.with_values(np.log1p(pairs.values)) if self.scale == "log" else pairs

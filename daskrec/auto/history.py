"""How Auto reads a log: which rows are purchases, what they weigh, and which of them a fold holds out."""

from dataclasses import dataclass, field, replace

import numpy as np

from daskrec import engine
from daskrec.auto.bots import Trimming
from daskrec.auto.calendar import Calendar
from daskrec.evaluation.cuts import Cut, From, Keyed, Lottery
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import RATING, Events
from daskrec.kernels.habits import Clock
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import Aggregation, MatrixBlock
from daskrec.matrix import Interactions
from daskrec.storage.row_blocks import RowBlocks

RANDOM_SHARE = 0.15  # of the pairs: the usual 10 to 20%, so that three folds do not overlap and each trains on most


@dataclass(frozen=True)
class Fold:
    """`held_out` flags the rows that are not trained on. They are the truth, apart from those that are `later`."""

    held_out: Cut
    later: Cut | None = None

    @classmethod
    def last_periods(cls, clock: Clock, count: int) -> list["Fold"]:
        """The log's last periods, the earliest first. Each ends at the end of a tick."""
        end = (clock.now // clock.tick + 1) * clock.tick
        length = clock.period * clock.tick
        return [cls(From(end - back * length), From(end - (back - 1) * length)) for back in range(count, 0, -1)]

    @classmethod
    def random(cls, seed: int, count: int) -> list["Fold"]:
        return [cls(Lottery("random", seed, k * RANDOM_SHARE, (k + 1) * RANDOM_SHARE)) for k in range(count)]

    @property
    def start(self) -> int | None:
        """When the period begins. None for pairs that are drawn at random."""
        return self.held_out.time if isinstance(self.held_out, From) else None

    def sides(self, events: Events, users: Array) -> tuple[Array, Array]:
        """Flags for the rows to train on, and for those of the truth. `users` has the code of each user.

        Lots are drawn by code, so they are independent of a split by id that this log may be one side of.
        """
        entries = events.entries
        rows = Keyed(lambda: np.repeat(users, entries.counts()), lambda: entries.indices, entries.values, events.times)
        held = self.held_out(rows)
        return ~held, held if self.later is None else held & ~self.later(rows)


@dataclass(frozen=True)
class PurchaseWeighting:
    """The settings by which rows become weighted purchases. `signal` and `half_life` are as in `pivot`.

    trimming: None if the log has no bot.
    """

    signal: str = "amount"
    half_life: float | None = None
    liked_from: float | None = None
    trimming: Trimming | None = None

    def reader(self, matrix: Interactions, clock: Clock) -> "PurchaseReader":
        aggregation = Aggregation(False, self.signal, self.half_life, clock.now)
        liked_from = self.liked_from if matrix.facts.kind == "rating" else None
        return PurchaseReader(matrix.shape[1], aggregation, liked_from, Calendar.of(matrix.facts), self.trimming)

    def purchases(self, matrix: Interactions, clock: Clock, fold: Fold | None = None) -> Interactions:
        """The matrix to train on, with the times of Auto's calendar."""
        weighting = {"kind": "amount", "signal": self.signal, "half_life": self.half_life, "last_time": clock.now}
        mended = {"stray_times": 0, "stray_ratings": 0, "closures": []}
        return matrix.derive("auto-weigh", self.reader(matrix, clock), fold, **weighting, **mended)


def pairs_only(purchases: Interactions) -> Interactions:
    """The same matrix without its rows as read, which take twice the room of the pairs and are no use to ALS."""
    blocks = [engine.Call(_pairs_only, block) for block in purchases.by_user.blocks]
    return replace(purchases, by_user=RowBlocks(purchases.by_user.divisions, engine.persist(blocks, name="auto-weigh")))


def _pairs_only(block: MatrixBlock) -> MatrixBlock:
    return MatrixBlock(block.pairs)


@dataclass(frozen=True)
class PurchaseReader:
    """Turns a block of rows into weighted purchases. A rating that is liked is one purchase."""

    n_items: int
    aggregation: Aggregation
    liked_from: float | None
    calendar: Calendar = field(default_factory=Calendar)
    trimming: Trimming | None = None

    def __call__(self, block: MatrixBlock, first_user: int = 0, fold: Fold | None = None) -> MatrixBlock:
        """With a fold, only its rows to train on. That goes for views and the like too, which stay out of the pairs."""
        return self._weighted(self.trimming(block) if self.trimming else block, first_user, fold)

    def _weighted(self, block: MatrixBlock, first_user: int = 0, fold: Fold | None = None) -> MatrixBlock:
        events = self.calendar(block.rows_as_read(self.n_items))
        interest = self._interest(block)
        if fold is not None:
            users = np.arange(first_user, first_user + len(block))
            events = events.where(fold.sides(events, users)[0])
            interest = {kind: rows.where(fold.sides(rows, users)[0]) for kind, rows in interest.items()}
        return replace(self.aggregation(self._liked(events), block.events is not None), interest=interest)

    def truth(self, block: MatrixBlock, users: Array, fold: Fold) -> Csr:
        """The purchases that a fold holds out. `users` has the code of each of the block's users."""
        events = self.calendar(block.rows_as_read(self.n_items))
        _, asked = fold.sides(events, users)
        return Aggregation(False)(self._liked(events.where(asked)), False).pairs

    def unweighted(self, block: MatrixBlock) -> MatrixBlock:
        """The pairs and events that a call gives, but with all of a bot's, for a reader with no use for the values."""
        if self.liked_from is not None:
            return self._weighted(block)
        events = block.events and self.calendar(block.events)
        return MatrixBlock(block.pairs, block.returned, events, self._interest(block))

    def _interest(self, block: MatrixBlock) -> dict[str, Events]:
        return {kind: self.calendar(rows) for kind, rows in block.interest.items()}

    def _liked(self, events: Events) -> Events:
        """A pair's latest rating decides, so any cut in time has to be made first."""
        if self.liked_from is None:
            return events
        pairs, times = events.aggregate(RATING)
        return Events(pairs.with_values(np.ones(pairs.nnz)), times).where(pairs.values >= np.float32(self.liked_from))

"""The sparse users × items matrix."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from daskrec import engine
from daskrec.engine.progress import Stage
from daskrec.engine.striped import Side
from daskrec.errors import LogError, SettingError
from daskrec.io.outputs import PathLike, Place
from daskrec.io.store import Reader, saving
from daskrec.kernels.hashing import digest_entries
from daskrec.kernels.jit import Array
from daskrec.kernels.ledger import AMOUNT, NEVER, RATING
from daskrec.kernels.stripe import Folding, Purchases, Strays, Stripe
from daskrec.matrix import shuffle
from daskrec.matrix.histogram import Histogram
from daskrec.matrix.strays import closures, day_text, ordinary_ratings, ordinary_times
from daskrec.matrix.vocabulary import Vocabulary, keys

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd
    import scipy.sparse
    from matplotlib.figure import Figure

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

    def judged(self, times: Histogram, ratings: Histogram) -> "Facts":
        """These facts with the time span, the rating scale and the strays of a log that has these histograms."""
        span, scale = ordinary_times(times), ordinary_ratings(ratings)
        examples = {"times": span.examples, "ratings": scale.examples}
        return replace(
            self,
            first_time=int(span.low),
            last_time=int(span.high),
            stray_times=span.strays,
            stray_ratings=scale.strays,
            stray_examples={name: values for name, values in examples.items() if values},
            rating_range=[scale.low, scale.high] if scale.strays else [],
            closures=closures(times, span),
        )

    @property
    def strays(self) -> Strays:
        times = (self.first_time, self.last_time) if self.stray_times else None
        return Strays(times, (self.rating_range[0], self.rating_range[1]) if self.stray_ratings else None)

    @property
    def folding(self) -> Folding:
        return Folding(self.kind == "rating", self.signal, self.half_life, self.last_time, self.strays)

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


class Interactions:
    """Made by `pivot`. Rows are users and columns are items, both in the order of their ids."""

    def __init__(
        self,
        user_ids: Vocabulary,
        item_ids: Vocabulary,
        by_user: engine.Striped[Stripe],
        counts: tuple[Array, Array],
        facts: Facts,
    ) -> None:
        self.user_ids, self.item_ids, self.by_user, self.facts = user_ids, item_ids, by_user, facts
        self.user_counts, self.item_counts = counts

    @classmethod
    def of_stripes(
        cls,
        users: Vocabulary,
        items: Vocabulary,
        stripes: engine.Striped[Stripe],
        facts: Facts,
        item_bounds: Array,
        progress: Stage | None = None,
    ) -> "Interactions":
        counts, sums = zip(*engine.compute(engine.task("measure", _measure, b) for b in stripes.blocks), strict=True)
        user_counts, table = np.concatenate(counts), np.array(sums)
        nnz = int(user_counts.sum())
        total, squares, logs, returned, ledger_rows = table[:, 2:].sum(axis=0).tolist()
        mean = total / max(nnz, 1)
        facts = replace(
            facts,
            lowest=float(table[:, 0].min()) if nnz else 0.0,
            highest=float(table[:, 1].max()) if nnz else 0.0,
            mean=mean,
            deviation=max(squares / max(nnz, 1) - mean**2, 0) ** 0.5,
            mean_log=logs / max(nnz, 1),
            returned=int(returned),
            ledger_rows=int(ledger_rows),
        )
        by_item, item_counts = shuffle.by_item(stripes, nnz, item_bounds, progress)
        matrix = cls(users, items, stripes, (user_counts, item_counts), facts)
        matrix.by_item = by_item
        return matrix

    @classmethod
    def from_sparse(
        cls, matrix: Any, users: Any = None, items: Any = None, *, ratings: bool = False, blocks: int | None = None
    ) -> "Interactions":
        """From a SciPy or `sparse` users × items matrix of amounts or, with `ratings`, of ratings.

        Ids default to positions. Rows and columns are put in the order of their ids.
        """
        from daskrec.matrix.conversion import from_sparse

        return from_sparse(matrix, users, items, ratings, blocks)

    @classmethod
    def open(cls, path: PathLike, storage_options: dict[str, Any] | None = None) -> "Interactions":
        """A saved matrix, or the one inside a saved model."""
        from daskrec.matrix.storage import read

        return Reader(Place(path, storage_options), "matrix", "model").whole(read)

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        from daskrec.matrix.storage import write

        with saving(Place(path, storage_options), "matrix", self.facts.sources) as writer:
            write(self, writer)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    @property
    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        return self.user_ids, self.item_ids

    @property
    def counts(self) -> tuple[Array, Array]:
        """The pairs of each user, and of each item."""
        return self.user_counts, self.item_counts

    @cached_property
    def nnz(self) -> int:
        return int(self.user_counts.sum())

    @cached_property
    def active(self) -> tuple[int, int]:
        """How many users, and how many items, have a pair."""
        return int(np.count_nonzero(self.user_counts)), int(np.count_nonzero(self.item_counts))

    @property
    def users(self) -> "pd.Index":
        return self.user_ids.index.rename("user")

    @property
    def items(self) -> "pd.Index":
        return self.item_ids.index.rename("item")

    def __repr__(self) -> str:
        return f"Interactions({self.shape[0]:,} users × {self.shape[1]:,} items, {self.nnz:,} {self.facts.kind}s)"

    def _repr_html_(self) -> str:
        from daskrec.reporting.views import matrix_view

        return matrix_view(self)

    def plot_long_tail(self) -> "Figure":
        """How unevenly the pairs are spread over items and over users. Needs matplotlib."""
        from daskrec.reporting.plots import long_tail

        return long_tail(self)

    def to_scipy(self) -> "scipy.sparse.csr_array":
        """The whole matrix in this process's memory."""
        from daskrec.matrix.conversion import to_scipy

        return to_scipy(self.by_user.whole().pairs, self.shape[1])

    def to_dask_array(self) -> "da.Array":
        """A lazy array with one `sparse.COO` chunk for each stripe of users."""
        from daskrec.matrix.conversion import to_dask_array

        return to_dask_array(self)

    @cached_property
    def by_item(self) -> engine.Striped[Stripe]:
        return shuffle.by_item(self.by_user, self.nnz, shuffle.stripe_bounds(self.item_counts))[0]

    @property
    def sides(self) -> list[Side]:
        return [Side(self.by_user, self.user_counts), Side(self.by_item, self.item_counts)]

    @property
    def folding(self) -> Folding:
        return self.facts.folding

    def purchases(self, scale: str = "binary", liked_from: float | None = None) -> Purchases:
        """How a model for amounts reads this matrix. By default, ratings above the middle of the scale are liked."""
        if self.facts.kind != "rating":
            return Purchases(scale)
        if liked_from is None:
            low, high = np.float32(self.facts.lowest), np.float32(self.facts.highest)
            liked_from = float(np.nextafter((low + high) / 2, high))
        return Purchases(scale, liked_from)

    def require_learnable(self, liked_from: float | None) -> None:
        """Refuse a fit from which nothing can be learnt, or that would ignore `liked_from`."""
        facts = self.facts
        if facts.kind != "rating" and liked_from is not None:
            raise SettingError(
                "liked_from is a rating, and this log has none. Name their column with rating= (--rating), or leave "
                "liked_from out."
            )
        if facts.kind == "rating" and facts.lowest == facts.highest and self.nnz > 1 and liked_from is None:
            raise LogError(
                f"Every rating is {facts.lowest:g}{', apart from strays' if facts.stray_ratings else ''}, so they "
                "cannot tell one item from another. If a row just means a purchase or a like, leave out rating= "
                "(--rating). Otherwise name the column that holds the ratings."
            )
        if liked_from is not None and liked_from > facts.highest:
            raise SettingError(f"No rating reaches liked_from={liked_from:g}: the highest is {facts.highest:g}.")

    @property
    def scale(self) -> Histogram:
        """The matrix's ratings in outline, against which a few others can be judged. Empty for amounts."""
        if self.facts.kind != "rating":
            return Histogram.empty()
        levels = Histogram.of_ratings(np.linspace(self.facts.lowest, self.facts.highest, 5, dtype=np.float32))
        return levels._replace(counts=levels.counts * (self.nnz // 5 + 1))

    def require_on_scale(self, ratings: Array) -> None:
        """Refuse ratings from elsewhere, such as a visitor's, that would be strays in this matrix."""
        if self.facts.kind != "rating":
            return
        scale = ordinary_ratings(Histogram.merge([self.scale, Histogram.of_ratings(ratings)]))
        ordinary = Strays(ratings=(scale.low, scale.high)).on_scale(ratings) & self.facts.strays.on_scale(ratings)
        if not ordinary.all():
            raise SettingError(
                f"A rating of {ratings[~ordinary][0]:g} is off this model's scale, which runs from "
                f"{self.facts.lowest:g} to {self.facts.highest:g}. Correct it, or leave that item out."
            )

    def item_totals(self, name: str, pairs: Callable[..., Any], *args: Any) -> Array:
        """For each item, the sum of the values in `pairs(stripe, *args) -> Csr` over all stripes of users."""
        tasks = (engine.task(name, _column_sums, pairs, self.shape[1], block, *args) for block in self.by_user.blocks)
        return sum(engine.stream(tasks))  # type: ignore[return-value]

    @cached_property
    def last_sold(self) -> Array:
        """The time of each item's last purchase or rating."""
        folding = self.folding
        tasks = (engine.task("last-sold", _last_sold, block, self.shape[1], folding) for block in self.by_user.blocks)
        return reduce(np.maximum, engine.stream(tasks))

    def in_this_process(self) -> "Interactions":
        """The user side alone, held here so that it outlives the cluster."""
        return Interactions(self.user_ids, self.item_ids, self.by_user.bring(), self.counts, self.facts)

    def derive(self, name: str, function: Callable[..., Stripe], *args: Any, **facts: Any) -> "Interactions":
        """A matrix with the same ids, and `function(stripe, first_user, *args)` in place of each stripe of users."""
        blocks = engine.keep(
            engine.task(name, function, block, start, *args, store=True)
            for block, (start, _) in zip(self.by_user.blocks, self.by_user.ranges(), strict=True)
        )
        stripes, item_bounds = engine.Striped(self.by_user.bounds, blocks), shuffle.stripe_bounds(self.item_counts)
        return Interactions.of_stripes(self.user_ids, self.item_ids, stripes, replace(self.facts, **facts), item_bounds)

    @cached_property
    def digest(self) -> str:
        """The same for the same ids and rows, however they are cut into blocks."""
        tasks = (
            engine.task("digest", _digest, block, start, self.shape[1])
            for block, (start, _) in zip(self.by_user.blocks, self.by_user.ranges(), strict=True)
        )
        digest = hashlib.sha256(repr((self.facts.kind, sum(engine.compute(tasks)) % 2**64)).encode())
        for side in self.vocabularies:
            digest.update(keys(side.canonical).data)
        return digest.hexdigest()[:32]


def _measure(stripe: Stripe) -> tuple[Array, list[float]]:
    values = stripe.pairs.values
    extremes = [values.min(initial=np.inf), values.max(initial=-np.inf)]
    sums = [values.sum(dtype=np.float64), np.einsum("i,i", values, values, dtype=np.float64)]
    sums.append(np.log1p(np.abs(values)).sum(dtype=np.float64))
    sizes = [stripe.returned.nnz if stripe.returned else 0, len(stripe.ledger.times) if stripe.ledger else 0]
    return shuffle.pair_counts(stripe), [*extremes, *sums, *sizes]


def _column_sums(pairs: Callable[..., Any], n_items: int, stripe: Stripe, *args: Any) -> Array:
    block = pairs(stripe, *args)
    return np.bincount(block.indices, block.values, n_items)


def _last_sold(stripe: Stripe, n_items: int, folding: Folding) -> Array:
    assert stripe.ledger
    ratings = folding.ratings
    pairs, times = folding.strays.mended(stripe.ledger).fold(RATING if ratings else AMOUNT)
    last = np.full(n_items, NEVER)
    np.maximum.at(last, pairs.indices, times if ratings else np.where(pairs.values > 0, times, NEVER))
    return last


def _digest(stripe: Stripe, first_user: int, n_items: int) -> int:
    entries, times = stripe.rows_as_read(n_items)
    return digest_entries(*entries, times, first_user) + digest_entries(*stripe.pairs, times[:0], first_user)

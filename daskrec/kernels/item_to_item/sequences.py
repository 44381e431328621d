"""What is bought soon after what: counts over each user's purchases in the order of their times."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskrec.kernels.csr import Csr, group, take
from daskrec.kernels.draws import hash_pairs
from daskrec.kernels.item_to_item.counts import ItemTotals, Product
from daskrec.kernels.item_to_item.shards import Shard, joined_summary
from daskrec.kernels.jit import Array, kernel, plain, uncounted
from daskrec.kernels.matrix_block import MatrixBlock, Purchases
from daskrec.kernels.simd import prefetch

FAINTEST = 1e-3  # a past item that has faded below this no longer counts
AHEAD = 8  # purchases between asking for one's surroundings and reading them


class Window(NamedTuple):
    """A purchase that comes d places after another, up to `size`, adds fade^(d − 1) to the earlier item's row.

    It adds `backwards` times that to the later item's row. Purchases of one moment add the mean of the two both ways.
    """

    size: int
    fade: float
    backwards: float


class Timeline(NamedTuple):
    """Each user's purchases, oldest first, as places among the entries of `bought`.

    moments: a number that rises by 1 from one time to the next, and by 2 from one user to the next.
    """

    bought: Csr
    indptr: Array
    pairs: Array
    moments: Array

    @classmethod
    def of(cls, block: MatrixBlock, purchases: Purchases) -> "Timeline":
        """Purchases of one moment are shuffled, since ids imply no order."""
        bought = purchases(block.pairs)
        entries, times = block.all_events(purchases.kinds)
        pairs = bought.find(entries.entry_rows(), entries.indices)
        counted = pairs >= 0
        if purchases.liked_from is None:
            counted &= entries.values > 0  # a return is no purchase, but a rating of 0 may be liked
        kept = entries.where(counted)
        times = times[counted]
        pairs = pairs[counted]
        moments = np.empty(len(times), np.int32)
        _order(kept.indptr, times, hash_pairs(0, times, kept.indices), pairs, moments)
        return cls(bought, kept.indptr, pairs, moments)


def recency_weights(block: MatrixBlock, purchases: Purchases, fade: float) -> Csr:
    """Each user's purchases, multiplied by `fade` for each later moment at which the user bought anything.

    A history without times counts as one moment.
    """
    if block.events is None or not len(block.events.times):
        return purchases(block.pairs)
    bought, *timeline = Timeline.of(block, purchases)
    factors = np.zeros(bought.nnz, np.float32)
    _fade(*timeline, float(fade), factors)
    return bought.with_values(bought.values * factors).where(factors >= FAINTEST)


@dataclass(frozen=True)
class SequenceShard(Shard):
    """items, moments: the users' timelines, one after the other. The index has each item's places in them."""

    items: Array
    moments: Array
    window: Window

    @classmethod
    def of(
        cls, block: MatrixBlock, first_user: int, n_items: int, purchases: Purchases, window: Window
    ) -> tuple[Self, Csr]:
        """A block's shard and its index."""
        timeline = Timeline.of(block, purchases)
        items = take(timeline.bought.indices, timeline.pairs)
        indptr, places = group(items, n_items)
        sales = np.diff(indptr).astype(np.float64)
        totals = ItemTotals(sales, sales, sales * 2 * window.size, sales)
        index = Csr(indptr, places, np.zeros(len(places), np.float32))
        return cls((len(items),), totals, items, timeline.moments, window), index

    @classmethod
    def join(cls, shards: Sequence[Self]) -> Self:
        sizes, totals = joined_summary(shards)
        items = np.empty(sum(sizes), np.int32)
        moments = np.empty(sum(sizes), np.int32)
        start = 0
        for shard in shards:
            own = slice(start, start + len(shard.items))
            items[own] = shard.items
            moments[own] = shard.moments + (moments[start - 1] if start else 0)
            start = own.stop
        return cls(sizes, totals, items, moments, shards[0].window)

    def _product(self, index: Csr) -> Product:
        size = index.nnz * 2 * self.window.size
        near = Csr(np.zeros_like(index.indptr), np.empty(size, np.int32), np.empty(size, np.float32))
        fades = plain(self.window.fade ** np.arange(self.window.size), np.float32)
        _windows(index, self.items, self.moments, fades, float(self.window.backwards), near)
        return Product(Csr.one_each(np.arange(near.n_rows)), near.span(0, near.n_rows))


@uncounted
def _order(indptr: Array, times: Array, draws: Array, pairs: Array, moments: Array) -> None:
    """Sort each user's purchases by time and draw, with Shell's method, and number their moments."""
    moment = 0
    for user in range(len(indptr) - 1):
        first = indptr[user]
        last = indptr[user + 1]
        gap = last - first
        while gap > 1:
            gap = gap * 5 // 11 | 1 if gap > 12 else 1
            for t in range(first + gap, last):
                time = times[t]
                draw = draws[t]
                pair = pairs[t]
                s = t
                while s - gap >= first and (times[s - gap], draws[s - gap]) > (time, draw):
                    times[s] = times[s - gap]
                    draws[s] = draws[s - gap]
                    pairs[s] = pairs[s - gap]
                    s -= gap
                times[s] = time
                draws[s] = draw
                pairs[s] = pair
        for t in range(first, last):
            moment += 2 if t == first else int(times[t] != times[t - 1])
            moments[t] = moment


@uncounted
def _fade(indptr: Array, pairs: Array, moments: Array, fade: float, factors: Array) -> None:
    """factors[pair] = fade^m, where m is the number of its user's moments after the pair's last purchase."""
    for user in range(len(indptr) - 1):
        factor = 1.0
        for t in range(indptr[user + 1] - 1, indptr[user] - 1, -1):
            factors[pairs[t]] = max(factors[pairs[t]], factor)
            if moments[t - 1] != moments[t]:
                factor *= fade
            if factor < FAINTEST:
                break


@kernel
def _windows(by_item: Csr, items: Array, moments: Array, fades: Array, backwards: float, out: Csr) -> None:
    """For each item, list the purchases around each of its own in `out`, with the weights that `Window` defines.

    by_item: each item's places in the timelines `items` and `moments`. fades (window size,): fade^(d − 1).
    """
    indptr, places, _ = by_item
    to_indptr, to_items, to_weights = out
    end = 0
    for row in range(len(indptr) - 1):
        for t in range(indptr[row], indptr[row + 1]):
            later = np.int64(places[min(t + AHEAD, len(places) - 1)]) - len(fades)
            prefetch(items, later, (0, 0))
            prefetch(moments, later, (0, 0))
            place = np.int64(places[t])
            for step in (1, -1):
                for distance in range(len(fades)):
                    other = place + step * (distance + 1)
                    if other < 0 or other >= len(items):
                        break
                    moment = moments[np.uint64(other)]
                    if abs(moment - moments[np.uint64(other - step)]) > 1:
                        break
                    share = 1.0 if step == 1 else backwards
                    if moment == moments[np.uint64(place)]:
                        share = (1 + backwards) / 2
                    to_items[np.uint64(end)] = items[np.uint64(other)]
                    to_weights[np.uint64(end)] = share * fades[distance]
                    end += 1
        to_indptr[row + 1] = end

"""Count which items are bought in the same order, and score each pair as an add-on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.item_to_item.pruning import keep_largest, new_keys
from daskrec.kernels.jit import Array, kernel, plain
from daskrec.kernels.orders import GUEST

HALF_LIFT = 10.0  # a pair with this lift keeps half of its score
HALF_TRUST = 15.0  # so does a pair that this many customers have bought together
PRIOR_ORDERS = 5.0  # shrink an item's repeat rate towards 0, and its trend towards 1
VARIANT_SHRINKAGE = 10.0  # orders added to each item's own in a cosine, so that one shared order makes no variant
VARIANT_COSINE = 0.2  # above this cosine of their orders, two items count as variants, like the colours of one product
VARIANT_POWER = 4
DIVERSE_PLACES = 20  # the leading partners of an item, each of which lowers the scores of its variants


class BasketTotals(NamedTuple):
    """Sums over the orders that hold each item, (n_items,) float64 each. Those of several blocks add up.

    orders: of 1. weights: of the orders' weights. recent_weights: of their weights times their recency.
    other_items: of the number of other items in the order. weighted_other_items: of that number times the weight.
    regular_orders: of 1, over the orders of customers who have several.
    repeats: over the same orders, of the share of the customer's other orders that hold the item too.
    """

    orders: Array
    weights: Array
    recent_weights: Array
    other_items: Array
    weighted_other_items: Array
    regular_orders: Array
    repeats: Array

    def appeal(self) -> Array:
        """For each item, (1 − repeat rate) × trend, by which its score as anything's partner is multiplied.

        The repeat rate is the chance that a buyer of the item has it in another of their orders anyway. It is near 1
        for a postage fee. The trend is the item's share of recent orders, divided by its share of all orders.
        """
        repeat_rate = self.repeats / (self.regular_orders + PRIOR_ORDERS)
        total_weight = max(self.weights.sum(), 1e-30)
        recent = self.recent_weights * (total_weight / max(self.recent_weights.sum(), 1e-30))
        prior = PRIOR_ORDERS * total_weight / max(self.orders.sum(), 1)
        return np.asarray((1 - repeat_rate) * (recent + prior) / (self.weights + prior))


class Baskets(NamedTuple):
    """Orders, with those of one customer next to each other.

    items: a row for each order. weights, recency (orders,) float32. customers (orders,) int32: a code, or GUEST.
    """

    items: Csr
    weights: Array
    recency: Array
    customers: Array

    @classmethod
    def stack(cls, parts: Sequence["Baskets"]) -> "Baskets":
        items, *arrays = zip(*parts, strict=True)
        return cls(Csr.stack(items), *map(np.concatenate, arrays))

    def rows(self, rows: Array) -> "Baskets":
        return Baskets(self.items.rows(rows), self.weights[rows], self.recency[rows], self.customers[rows])

    def totals(self, n_items: int) -> Array:
        """(n_items, 7), with the fields of BasketTotals as its columns."""
        sums = np.zeros((n_items, len(BasketTotals._fields)))
        _add_totals(self, sums)
        return sums

    def holding(self, start: int, stop: int) -> "Baskets":
        """The orders that have any of the items from `start` up to `stop`."""
        wanted = self.items.where((self.items.indices >= start) & (self.items.indices < stop))
        return self.rows(np.flatnonzero(wanted.counts()))


class BasketIndex(NamedTuple):
    """Baskets, and for each item the orders that have it."""

    baskets: Baskets
    by_item: Csr

    @classmethod
    def of(cls, parts: Sequence[Baskets], n_items: int) -> "BasketIndex":
        baskets = Baskets.stack(parts)
        return cls(baskets, baskets.items.transposed(n_items))


@dataclass(frozen=True)
class Partners:
    """A row for each of some items. Its entries are other items, in no order, with a score and a count of orders."""

    scores: Csr
    orders: Array

    def __len__(self) -> int:
        return self.scores.n_rows

    def __getitem__(self, rows: slice | Array) -> "Partners":
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        indptr, entries = self.scores.entries_of(rows)
        return Partners(Csr(indptr, self.scores.indices[entries], self.scores.values[entries]), self.orders[entries])

    @classmethod
    def stack(cls, parts: Sequence["Partners"]) -> "Partners":
        return cls(Csr.stack([part.scores for part in parts]), np.concatenate([part.orders for part in parts]))

    def orders_with(self, others: Array) -> Array:
        """The orders that each row shares with each of its `others` (rows, n), or 0 for one that is no partner."""
        found = np.zeros(others.shape, np.int64)
        _look_up(self.scores.indptr, self.scores.indices, plain(self.orders, np.int32), plain(others, np.int32), found)
        return found

    def variants(self, first_item: int, item_orders: Array) -> Csr:
        """The partners that are variants of the row's item, each with the multiplier of its score once that is listed.

            multiplier = ((1 − cosine) / (1 − VARIANT_COSINE)) ^ VARIANT_POWER

        first_item: the item of the first row. item_orders (n_items,): the number of orders of each item.
        """
        roots = np.sqrt(item_orders + VARIANT_SHRINKAGE)
        own = np.repeat(roots[first_item : first_item + len(self)], self.scores.counts())
        cosines = self.scores.with_values(self.orders / (own * roots[self.scores.indices]))
        close = cosines.where(cosines.values > VARIANT_COSINE)
        return close.with_values(((1 - close.values) / (1 - VARIANT_COSINE)) ** VARIANT_POWER)

    def diversified(self, variants: Csr) -> "Partners":
        """Going down each list, every item lowers the scores of its variants, as in maximal marginal relevance."""
        scores = self.scores.with_values(self.scores.values.copy())
        _diversify(scores, variants)
        return Partners(scores, self.orders)


class _ItemTerms(NamedTuple):
    """What the score of a pair needs of its two items, (n_items,) float64 each.

    The product of two items' `chance` is HALF_LIFT × e.
    """

    weights: Array
    chance: Array
    appeal: Array


class _Selection(NamedTuple):
    """Which partners are kept. `keys` is the working space of `keep_largest`."""

    first_item: int
    min_orders: int
    most: int
    keys: Array


def strongest_partners(
    index: BasketIndex, totals: BasketTotals, start: int, stop: int, most: int, min_orders: int
) -> Partners:
    """For each item i from `start` up to `stop`, the best `most` of the items j that share `min_orders` orders with it.

        score = c / (weight of i's orders)  ×  c / (c + HALF_LIFT × e)  ×  u / (u + HALF_TRUST)  ×  appeal of j

    c is the weight of the orders with both, and u counts their customers, with each guest's order as one.
    With t for `weighted_other_items`, e = tᵢ tⱼ / Σ t is what c would be if the orders were filled at random.
    """
    room = int(np.minimum(totals.other_items[start:stop] // min_orders, most).sum())
    found = Csr(offsets(np.zeros(stop - start, np.int64)), np.empty(room, np.int32), np.empty(room, np.float32))
    orders = np.empty(room, np.int32)
    chance = totals.weighted_other_items * np.sqrt(HALF_LIFT / max(totals.weighted_other_items.sum(), 1e-30))
    terms = _ItemTerms(plain(totals.weights, np.float64), chance, totals.appeal())
    _count(index, terms, _Selection(start, min_orders, most, new_keys(most)), found, orders)
    size = found.indptr[-1]
    return Partners(Csr(found.indptr, found.indices[:size].copy(), found.values[:size].copy()), orders[:size].copy())


@kernel
def _add_totals(baskets: Baskets, sums: Array) -> None:
    """See `Baskets.totals`. If k of a customer's n orders hold an item, its `repeats` grow by k (k − 1) / (n − 1)."""
    (indptr, items, _), weights, recency, customers = baskets
    last_buyer = np.full(len(sums), GUEST, np.int32)
    earlier_orders = np.zeros(len(sums), np.int32)  # of that buyer, with the item
    first = 0
    while first < len(customers):
        customer = customers[first]
        last = first + 1
        while customer != GUEST and last < len(customers) and customers[last] == customer:
            last += 1
        for order in range(first, last):
            weight = np.float64(weights[order])
            others = indptr[order + 1] - indptr[order] - 1
            for t in range(indptr[order], indptr[order + 1]):
                item = np.uint32(items[t])
                sums[item, 0] += 1
                sums[item, 1] += weight
                sums[item, 2] += weight * recency[order]
                sums[item, 3] += others
                sums[item, 4] += weight * others
                if last - first > 1:
                    earlier_orders[item] = (earlier_orders[item] + 1) * (last_buyer[item] == customer)
                    last_buyer[item] = customer
                    sums[item, 5] += 1
                    sums[item, 6] += 2 * earlier_orders[item] / (last - first - 1)
        first = last


@kernel
def _count(index: BasketIndex, terms: _ItemTerms, selection: _Selection, found: Csr, found_orders: Array) -> None:
    """See `strongest_partners`. It fills `found`, and `found_orders` with the orders behind each of its entries."""
    (indptr, items, _), weights, _, customers = index.baskets
    item_indptr, item_orders, _ = index.by_item
    item_weights, chance, appeal = terms
    first_item, min_orders, most, keys = selection
    to_indptr, to_items, to_scores = found
    n_items = len(chance)
    sums = np.zeros(n_items, np.float64)
    counts = np.zeros((n_items, 3), np.int32)  # orders, customers, and 1 + the last customer, which is 0 for a guest
    touched = np.empty(n_items + 1, np.uint32)
    candidates = np.empty(n_items, np.int32)
    scores = np.empty(n_items, np.float32)
    for row in range(len(to_indptr) - 1):
        item = first_item + row
        n_touched = 0
        for order in item_orders[item_indptr[item] : item_indptr[item + 1]]:
            weight = weights[order]
            customer = customers[order] + 1
            for t in range(np.uint64(indptr[order]), np.uint64(indptr[order + 1])):
                other = np.uint32(items[t])
                touched[n_touched] = other
                n_touched += counts[other, 0] == 0
                sums[other] += weight
                counts[other, 0] += 1
                counts[other, 1] += (counts[other, 2] != customer) | (customer == 0)
                counts[other, 2] = customer
        kept = 0
        for other in touched[:n_touched]:
            if counts[other, 0] >= min_orders and other != item:
                together = sums[other]
                beyond_chance = together / (together + chance[item] * chance[other])
                trust = counts[other, 1] / (counts[other, 1] + HALF_TRUST)
                candidates[kept] = other
                scores[kept] = together / item_weights[item] * beyond_chance * trust * appeal[other]
                kept += 1
        first = to_indptr[row]
        last = keep_largest(candidates, scores, np.int64(0), kept, most, keys, to_items, to_scores, first)
        to_indptr[row + 1] = last
        for t in range(first, last):
            found_orders[t] = counts[to_items[t], 0]
        for other in touched[:n_touched]:
            sums[other] = counts[other, 0] = counts[other, 1] = counts[other, 2] = 0


@kernel
def _diversify(partners: Csr, variants: Csr) -> None:
    """See `Partners.diversified`. It changes the values of `partners`. `variants` has a row for every item."""
    indptr, items, scores = partners
    variant_indptr, variant_items, multipliers = variants
    places = np.full(len(variant_indptr), -1, np.int64)  # where each item is in this row, until it has been listed
    for row in range(len(indptr) - 1):
        first, last = indptr[row], indptr[row + 1]
        has_variants = False
        for t in range(first, last):
            places[items[t]] = t
            has_variants |= variant_indptr[items[t]] < variant_indptr[items[t] + 1]
        for _ in range(min(DIVERSE_PLACES, last - first) if has_variants else 0):
            best = -1
            for t in range(first, last):
                if places[items[t]] >= 0 and (
                    best < 0 or scores[t] > scores[best] or (scores[t] == scores[best] and items[t] < items[best])
                ):
                    best = t
            listed = items[best]
            places[listed] = -1
            for s in range(variant_indptr[listed], variant_indptr[listed + 1]):
                if places[variant_items[s]] >= 0:
                    scores[places[variant_items[s]]] *= multipliers[s]
        for t in range(first, last):
            places[items[t]] = -1


@kernel
def _look_up(indptr: Array, items: Array, orders: Array, others: Array, found: Array) -> None:
    """See `Partners.orders_with`. A row's entries are in no order, so each is searched from its start."""
    for row in range(len(others)):
        for place in range(others.shape[1]):
            for t in range(indptr[row], indptr[row + 1]):
                if items[t] == others[row, place]:
                    found[row, place] = orders[t]
                    break

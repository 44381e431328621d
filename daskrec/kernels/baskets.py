"""Which items are bought in the same order, and how strongly one calls for the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.item_to_item.pruning import keep_largest, new_keys
from daskrec.kernels.jit import Array, kernel, plain

CHANCE = 10.0  # a pair that is bought together this many times as often as by chance keeps half of its score
HALF_TRUST = 5.0  # and so does a pair that this many customers have bought together
KIN_DAMPING = 10.0  # orders added to each item's own in a cosine, so that one shared order makes no kin
KIN_FROM = 0.2  # the cosine above which two items are kin, as the colours of one product are
KIN_POWER = 4
VARIED_PLACES = 20  # the leading partners, each of which marks its kin down


class BasketTotals(NamedTuple):
    """Sums over each item's orders, in float64: of 1, of their weights, of their other items, and of both's product."""

    orders: Array
    weights: Array
    terms: Array
    weighted_terms: Array


@dataclass(frozen=True)
class Baskets:
    """A row of `items` for each order, with its weight, and its customer or −1. A customer's orders are adjacent."""

    items: Csr
    weights: Array
    customers: Array

    @classmethod
    def stack(cls, parts: Sequence["Baskets"]) -> "Baskets":
        parts = list(parts)
        weights = np.concatenate([part.weights for part in parts])
        customers = np.concatenate([part.customers for part in parts])
        return cls(Csr.stack([part.items for part in parts]), weights, customers)

    def __getitem__(self, rows: Array) -> "Baskets":
        return Baskets(self.items.rows(rows), self.weights[rows], self.customers[rows])

    def totals(self, n_items: int) -> Array:
        """(n_items, 4), with the fields of BasketTotals as its columns."""
        others = self.items.counts() - 1.0
        each = np.column_stack([np.ones(len(others)), self.weights, others, self.weights * others])
        return column_sums(self.items, each, n_items)

    def holding(self, start: int, stop: int) -> "Baskets":
        """The orders that have any of the items from `start` up to `stop`."""
        wanted = self.items.where((self.items.indices >= start) & (self.items.indices < stop))
        return self[np.flatnonzero(wanted.counts())]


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
        indptr, entries = self.scores.entries_of(
            np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        )
        return Partners(Csr(indptr, self.scores.indices[entries], self.scores.values[entries]), self.orders[entries])

    @classmethod
    def stack(cls, parts: Sequence["Partners"]) -> "Partners":
        return cls(Csr.stack([part.scores for part in parts]), np.concatenate([part.orders for part in parts]))

    def orders_with(self, others: Array) -> Array:
        """The orders that each row shares with each of its `others` (rows, n), or 0 for one that is no partner."""
        found = np.zeros(others.shape, np.int64)
        _look_up(self.scores.indptr, self.scores.indices, plain(self.orders, np.int32), plain(others, np.int32), found)
        return found

    def kin(self, first_item: int, item_orders: Array) -> Csr:
        """The partners that are kin, each with the factor by which listing the row's item marks it down."""
        roots = np.sqrt(item_orders + KIN_DAMPING)
        own = np.repeat(roots[first_item : first_item + len(self)], self.scores.counts())
        cosines = self.scores.with_values(self.orders / (own * roots[self.scores.indices]))
        close = cosines.where(cosines.values > KIN_FROM)
        return close.with_values(((1 - close.values) / (1 - KIN_FROM)) ** KIN_POWER)

    def varied(self, kin: Csr) -> "Partners":
        """Going down each list, every item marks its kin down, as in maximal marginal relevance."""
        scores = self.scores.values.copy()
        _vary(self.scores.indptr, self.scores.indices, scores, *kin)
        return Partners(self.scores.with_values(scores), self.orders)


def strongest_partners(
    index: BasketIndex, totals: BasketTotals, start: int, stop: int, most: int, min_orders: int
) -> Partners:
    """For each item i from `start` up to `stop`, the `most` items j that score highest among those in `min_orders`.

        score = c / (weight of i's orders)  ×  c / (c + CHANCE × e)  ×  u / (u + HALF_TRUST)

    c is the weight of the orders with both, and u counts their customers. e = tᵢ tⱼ / Σ t is what c would be if orders
    of the same sizes were filled at random, where t is `weighted_terms`.
    """
    sizes = np.minimum(totals.terms[start:stop] // min_orders, most).astype(np.int64)
    indptr = np.zeros_like(offsets(sizes))
    found = Csr(indptr, np.empty(sizes.sum(), np.int32), np.empty(sizes.sum(), np.float32))
    orders = np.empty(sizes.sum(), np.int32)
    chances = totals.weighted_terms * np.sqrt(CHANCE / max(totals.weighted_terms.sum(), 1e-30))
    baskets, by_item = index
    _count(
        by_item.indptr, by_item.indices, baskets.items.indptr, baskets.items.indices, baskets.weights,
        baskets.customers, plain(totals.weights, np.float64), chances, start, min_orders, most, new_keys(most),
        *found, orders,
    )  # fmt: skip
    size = indptr[-1]
    return Partners(Csr(indptr, found.indices[:size].copy(), found.values[:size].copy()), orders[:size].copy())


def column_sums(pattern: Csr, by_row: Array, n_columns: int) -> Array:
    """(n_columns, k): for each column, the sum of `by_row` (rows, k) over the rows that have an entry there."""
    sums = np.zeros((n_columns, by_row.shape[1]))
    _add_to_columns(pattern.indptr, pattern.indices, plain(by_row, np.float64), sums)
    return sums


@kernel
def _add_to_columns(indptr: Array, indices: Array, by_row: Array, sums: Array) -> None:
    for row in range(len(by_row)):
        for t in range(indptr[row], indptr[row + 1]):
            for j in range(by_row.shape[1]):
                sums[np.uint32(indices[t]), j] += by_row[row, j]


@kernel
def _count(
    item_indptr: Array, item_orders: Array, indptr: Array, items: Array, weights: Array, customers: Array,
    item_weights: Array, chances: Array, first_item: int, min_orders: int, most: int, keys: Array,
    to_indptr: Array, to_items: Array, to_scores: Array, to_orders: Array,
) -> None:  # fmt: skip
    n_items = len(chances)
    sums = np.zeros(n_items, np.float64)
    cells = np.zeros((n_items, 3), np.int32)  # orders, customers, and 1 + the last customer
    touched = np.empty(n_items + 1, np.uint32)
    candidates = np.empty(n_items, np.int32)
    scores = np.empty(n_items, np.float32)
    for row in range(len(to_indptr) - 1):
        item = first_item + row
        count = 0
        for order in item_orders[item_indptr[item] : item_indptr[item + 1]]:
            weight = weights[order]
            customer = customers[order] + 1
            for t in range(np.uint64(indptr[order]), np.uint64(indptr[order + 1])):
                other = np.uint32(items[t])
                touched[count] = other
                count += cells[other, 0] == 0
                sums[other] += weight
                cells[other, 0] += 1
                cells[other, 1] += (cells[other, 2] != customer) | (customer == 0)
                cells[other, 2] = customer
        kept = 0
        for other in touched[:count]:
            if cells[other, 0] >= min_orders and other != item:
                together = sums[other]
                beyond_chance = together / (together + chances[item] * chances[other])
                trust = cells[other, 1] / (cells[other, 1] + HALF_TRUST)
                candidates[kept] = other
                scores[kept] = together / item_weights[item] * beyond_chance * trust
                kept += 1
        first = to_indptr[row]
        last = keep_largest(candidates, scores, np.int64(0), kept, most, keys, to_items, to_scores, first)
        to_indptr[row + 1] = last
        for t in range(first, last):
            to_orders[t] = cells[to_items[t], 0]
        for other in touched[:count]:
            sums[other] = cells[other, 0] = cells[other, 1] = cells[other, 2] = 0


@kernel
def _vary(indptr: Array, items: Array, scores: Array, kin_indptr: Array, kin: Array, factors: Array) -> None:
    places = np.full(len(kin_indptr), -1, np.int64)  # where each item is in this row, until it has been listed
    for row in range(len(indptr) - 1):
        first, last = indptr[row], indptr[row + 1]
        has_kin = False
        for t in range(first, last):
            places[items[t]] = t
            has_kin |= kin_indptr[items[t]] < kin_indptr[items[t] + 1]
        for _ in range(min(VARIED_PLACES, last - first) if has_kin else 0):
            best = -1
            for t in range(first, last):
                if places[items[t]] >= 0 and (
                    best < 0 or scores[t] > scores[best] or (scores[t] == scores[best] and items[t] < items[best])
                ):
                    best = t
            listed = items[best]
            places[listed] = -1
            for s in range(kin_indptr[listed], kin_indptr[listed + 1]):
                if places[kin[s]] >= 0:
                    scores[places[kin[s]]] *= factors[s]
        for t in range(first, last):
            places[items[t]] = -1


@kernel
def _look_up(indptr: Array, items: Array, orders: Array, others: Array, found: Array) -> None:
    for row in range(len(others)):
        for place in range(others.shape[1]):
            for t in range(indptr[row], indptr[row + 1]):
                if items[t] == others[row, place]:
                    found[row, place] = orders[t]
                    break

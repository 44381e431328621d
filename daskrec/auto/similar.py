"""Similar items and users, by the best evidence that a blend has on each.

An item with n buyers is trusted to t = n / (n + HALF_TRUST). The similarity of two items is

    √(t t′) × (the cosine of their factors + their link in the tables) / 2
    + √((1 − t)(1 − t′)) × the cosine of their vectors by features, where there are any.

The link is how strongly the one leads to the other in the item-to-item tables, where 1 is its strongest link. So the
similarity is at most 1, and an item that hardly anybody has bought scores high only by its features.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskrec.auto.components import COMPONENTS, Blend, ItemToItemComponent, item_to_item_tables
from daskrec.auto.index import BlendIndex
from daskrec.auto.parameters import FACTORS, FEATURES, fitted_part
from daskrec.kernels.csr import Csr, side_by_side
from daskrec.kernels.dense import unit_rows
from daskrec.kernels.jit import Array
from daskrec.kernels.simd import aligned, padded
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.kernels.top import new_heaps, read_heaps
from daskrec.models.hybrid import Hybrid
from daskrec.models.implicit_als import ImplicitALS
from daskrec.ranking.scorer import Users
from daskrec.ranking.similar import ItemScorer, as_users

HALF_TRUST = 10  # buyers, as in the default shrinkage of `ItemKNN`


def similar_users(fitted: Blend, codes: Array, n: int) -> tuple[Array, Array]:
    """By the factors. Of a user without purchases, the features may know something."""
    others, scores = fitted_part(fitted, FACTORS, ImplicitALS).nearest(USERS, codes, n)
    cold = np.flatnonzero(others[:, 0] < 0)
    if fitted.parameters.features is not None and len(cold):
        others[cold], scores[cold] = fitted_part(fitted, FEATURES, Hybrid).nearest(USERS, codes[cold], n)
    return others, scores


@dataclass(frozen=True)
class BlendSimilarity(ItemScorer):
    """Ranks similar items under the rules. The index holds `n_tables` item-to-item tables below each other."""

    index: BlendIndex
    n_tables: int

    @classmethod
    def of(cls, fitted: Blend) -> "BlendSimilarity":
        return cls(_index(fitted), len(item_to_item_tables(fitted.parameters)))

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        codes = users.block.pairs.indices
        votes = [Csr.one_each(codes + number * self.index.n_items) for number in range(self.n_tables)]
        heaps = new_heaps(len(codes), n)
        vectors = self.index.vectors.open()[codes]
        self.index.offer(heaps, vectors, side_by_side(votes or [Csr.empty(len(codes))]), allowed, excluded)
        return read_heaps(heaps)


def similar_items(fitted: Blend, codes: Array, n: int) -> tuple[Array, Array]:
    """The n most similar other items of each, without any rule."""
    return fitted.similarity().top(as_users(codes), n, None, Csr.one_each(codes))


def _index(fitted: Blend) -> BlendIndex:
    parameters = fitted.parameters
    buyers = parameters.buyers * max(fitted.matrix.active[USERS], 1)
    trust = buyers / (buyers + HALF_TRUST)
    factors = parameters.factors.parameters
    tables = item_to_item_tables(parameters)
    by_factors = trust / 2 if tables else trust
    parts = [unit_rows(factors.vectors(ITEMS).whole(), factors.rank) * np.sqrt(by_factors)[:, None]]
    if parameters.features is not None and parameters.features.parameters.item_feature_indices.size:
        hybrid = parameters.features.parameters
        parts.append(unit_rows(hybrid.vectors(ITEMS).whole(), hybrid.rank) * np.sqrt(1 - trust)[:, None])
    rank = sum(part.shape[1] for part in parts)
    vectors = aligned(len(trust), padded(rank))
    vectors[:, :rank] = np.hstack(parts)
    vectors[:, rank:] = 0
    nnz = sum(block.pairs.nnz for table in tables.values() for block in table)
    return BlendIndex.of(vectors, rank, _links(fitted, np.sqrt(trust)), nnz)


def _links(fitted: Blend, root_trust: Array) -> Iterator[Csr]:
    """The tables below each other. Each counts by its share of the blend, and its negative weights for nothing."""
    tables = item_to_item_tables(fitted.parameters)
    shares = {name: fitted.parameters.shares.get(name, 0.0) + 1e-6 for name in tables}
    for name, table in tables.items():
        component = COMPONENTS[name]
        assert issubclass(component, ItemToItemComponent)
        for block, (start, stop) in zip(table, table.ranges(), strict=True):
            links = block.pairs.where(block.pairs.values > 0)
            rows = links.entry_rows()
            strengths = links.values**component.power
            strongest = np.full(links.n_rows, 1e-30, np.float32)
            np.maximum.at(strongest, rows, strengths)
            scales = root_trust[start:stop] * (shares[name] / sum(shares.values()) / 2)
            yield links.with_values(strengths / strongest[rows] * scales[rows] * root_trust[links.indices])
    yield Csr.empty(0 if tables else 1)

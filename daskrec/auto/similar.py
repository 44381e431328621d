"""Similar items and users, by the best evidence that a blend has on each.

An item with n buyers is trusted to t = n / (n + HALF_TRUST). The similarity of two items is

    √(t t′) × (the cosine of their factors + their link in the tables) / 2
    + √((1 − t)(1 − t′)) × the cosine of their vectors by features, where there are any.

The link is how strongly the one leads to the other in the item-to-item tables, where 1 is its strongest link. So the
similarity is at most 1, and an item that hardly anybody has bought scores high only by its features.
"""

from collections.abc import Iterator

import numpy as np

from daskrec import engine
from daskrec.auto.components import COMPONENTS, Blend, ItemToItemComponent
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
from daskrec.storage.blocks import BlockRef

HALF_TRUST = 10  # buyers, as in the default shrinkage of `ItemKNN`
TASK_ITEMS = 2000


def similar_users(fitted: Blend, codes: Array, n: int) -> tuple[Array, Array]:
    """By the factors. Of a user without purchases, the features may know something."""
    others, scores = fitted_part(fitted, FACTORS, ImplicitALS).nearest(USERS, codes, n)
    cold = np.flatnonzero(others[:, 0] < 0)
    if fitted.parameters.features is not None and len(cold):
        others[cold], scores[cold] = fitted_part(fitted, FEATURES, Hybrid).nearest(USERS, codes[cold], n)
    return others, scores


def similar_items(fitted: Blend, codes: Array, n: int) -> tuple[Array, Array]:
    index = fitted.once("similar", lambda: BlockRef.of(_index(fitted)))
    n_tables = len(fitted.parameters.tables)
    if len(codes) <= TASK_ITEMS:
        return _nearest(index.open(), n_tables, codes, n)
    parts = np.array_split(codes, len(codes) // TASK_ITEMS + 1)
    calls = (engine.Call(_nearest, index, n_tables, BlockRef.of(some), n) for some in parts)
    others, scores = zip(*engine.stream(calls, name="similar"), strict=True)
    return np.concatenate(others), np.concatenate(scores)


def _nearest(index: BlendIndex, n_tables: int, codes: Array, n: int) -> tuple[Array, Array]:
    itself = Csr.one_each(codes)
    votes = [Csr.one_each(codes + number * index.n_items) for number in range(n_tables)]
    heaps = new_heaps(len(codes), n)
    index.offer(heaps, index.vectors.open()[codes], side_by_side(votes or [Csr.empty(len(codes))]), None, itself)
    return read_heaps(heaps)


def _index(fitted: Blend) -> BlendIndex:
    parameters = fitted.parameters
    buyers = parameters.buyers * max(fitted.matrix.active[USERS], 1)
    trust = buyers / (buyers + HALF_TRUST)
    factors = parameters.factors.parameters
    by_factors = trust / 2 if parameters.tables else trust
    parts = [unit_rows(factors.vectors(ITEMS).whole(), factors.rank) * np.sqrt(by_factors)[:, None]]
    if parameters.features is not None and parameters.features.parameters.item_feature_indices.size:
        hybrid = parameters.features.parameters
        parts.append(unit_rows(hybrid.vectors(ITEMS).whole(), hybrid.rank) * np.sqrt(1 - trust)[:, None])
    rank = sum(part.shape[1] for part in parts)
    vectors = aligned(len(trust), padded(rank))
    vectors[:, :rank] = np.hstack(parts)
    vectors[:, rank:] = 0
    nnz = sum(block.pairs.nnz for table in parameters.tables.values() for block in table)
    return BlendIndex.of(vectors, rank, _links(fitted, np.sqrt(trust)), nnz)


def _links(fitted: Blend, root_trust: Array) -> Iterator[Csr]:
    """The tables below each other. Each counts by its share of the blend, and its negative weights for nothing."""
    tables = fitted.parameters.tables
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

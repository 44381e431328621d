"""Customer segments from non-negative factors."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.ids.to_pandas import to_pandas
from daskrec.ids.types import TEXT
from daskrec.io.results import Results
from daskrec.kernels.jit import Array
from daskrec.limits import Limits
from daskrec.models.factors import FactorParameters
from daskrec.models.fitted import Fitted
from daskrec.ranking.rules import by_item
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """What `NMF.segments` returns. Segments are numbered from 1, the largest first.

    summary: a row for each segment: segment, size, share (of the users), component, and its leading products as text.
    products: those products, one to a row: segment, item, weight, rank and, if names were given, name.
    members: `users`, to be written to a file with `.write(path)`.
    """

    summary: "pd.DataFrame"
    products: "pd.DataFrame"
    members: Results

    @cached_property
    def users(self) -> "dd.DataFrame":
        """A lazy frame of user, segment and share: the part of the user's purchases that their segment explains."""
        return self.members.to_dask()

    def __repr__(self) -> str:
        return self.summary.to_string(index=False)

    def _repr_html_(self) -> str:
        return self.summary.to_html(index=False)


def segments(fitted: Fitted[FactorParameters], names: Any, n: int, exact_ids: bool) -> Segments:
    """U Vᵀ is the same if a column of V is scaled up and that of U down, so U's columns do not compare as they are.

    With each column of V scaled to a sum of 1, U[u, k] is the amount of user u's purchases that component k explains.
    """
    n = Limits(int, 1, 1000).checked("n", n)
    parameters = fitted.parameters
    rank = parameters.rank
    items = fitted.matrix.item_ids
    titles = None if names is None else by_item(items, names, "names", exact_ids)
    masses = sum(block[:, :rank].sum(axis=0, dtype=np.float64) for block in parameters.item_vectors)
    scales = BlockRef.of(np.asarray(masses, np.float32))

    spans = fitted.spans(rank // 8 + 1)
    vectors = [engine.span(parameters.user_vectors, start, stop) for start, stop in spans]
    sizes = reduce(np.add, engine.stream((engine.Call(_sizes, v, scales) for v in vectors), name="segment-sizes"))
    components = np.argsort(-sizes, kind="stable")
    numbers = BlockRef.of(np.argsort(components) + 1)
    user_ids = fitted.matrix.user_ids
    calls = [
        engine.Call(_members, engine.span(user_ids.blocks, *span), some, scales, numbers)
        for span, some in zip(spans, vectors, strict=True)
    ]
    schema = _members(
        pa.array([], user_ids.type), np.empty((0, rank), np.float32), scales.open(), numbers.open()
    ).schema

    codes, weights = _leading_items(fitted, n)
    weights = weights[components] / np.maximum(scales.open()[components, None], np.float32(1e-30))
    rows, places = np.nonzero(weights > 0)
    listed = codes[components][rows, places]
    products = {"segment": rows + 1, "item": items.take(listed), "weight": weights[rows, places], "rank": places + 1}
    labels = items.take(listed).cast(TEXT)
    if titles is not None:
        products["name"] = titles.take(listed)
        labels = pa.compute.coalesce(products["name"], labels)
    summary = {
        "segment": np.arange(rank) + 1,
        "size": sizes[components],
        "share": sizes[components] / max(sizes.sum(), 1),
        "component": components,
        "products": pa.array(["; ".join(labels.filter(rows == row).to_pylist()) for row in range(rank)], TEXT),
    }
    members = Results("segments", calls, schema, fitted.inputs)
    return Segments(to_pandas(pa.table(summary)), to_pandas(pa.table(products)), members)


def _leading_items(fitted: Fitted[FactorParameters], n: int) -> tuple[Array, Array]:
    """The codes and the weights of each component's n heaviest items, (rank, n) each."""
    table = fitted.parameters.item_vectors
    codes, weights = [], []
    for block, (start, _) in zip(table, table.ranges(), strict=True):
        columns = np.ascontiguousarray(block[:, : fitted.parameters.rank].T)
        heaviest = np.sort(np.argpartition(-columns, min(n, len(block) - 1), axis=1)[:, :n], axis=1)
        codes.append(heaviest + start)
        weights.append(np.take_along_axis(columns, heaviest, 1))
    order = np.argsort(-np.hstack(weights), axis=1, kind="stable")[:, :n]
    return np.take_along_axis(np.hstack(codes), order, 1), np.take_along_axis(np.hstack(weights), order, 1)


def _strongest(vectors: Array, scales: Array) -> tuple[Array, Array, Array]:
    """The rows that any component explains, the strongest component of each, and its share of all."""
    amounts = vectors[:, : len(scales)] * scales
    totals = np.einsum("ij->i", amounts)
    rows = np.flatnonzero(totals > 0)
    components = amounts.argmax(axis=1)[rows]
    return rows, components, amounts[rows, components] / totals[rows]


def _sizes(vectors: Array, scales: Array) -> Array:
    return np.bincount(_strongest(vectors, scales)[1], minlength=len(scales))


def _members(ids: pa.Array, vectors: Array, scales: Array, numbers: Array) -> pa.Table:
    rows, components, shares = _strongest(vectors, scales)
    return pa.table({"user": ids.take(rows), "segment": numbers[components], "share": shares})

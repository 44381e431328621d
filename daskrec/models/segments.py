"""Customer segments from non-negative factors."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
    """See `NMF.segments`.

    U Vᵀ is the same if a column of V is scaled up and that of U down, so U's columns do not compare as they are. With
    each column of V scaled to a sum of 1, U[u, k] is the amount of user u's purchases that component k explains.
    """
    n = Limits(int, 1, 1000).checked("n", n)
    titles = None if names is None else by_item(fitted.matrix.item_ids, names, "names", exact_ids)
    parameters = fitted.parameters
    rank = parameters.rank
    column_sums = sum(block[:, :rank].sum(axis=0, dtype=np.float64) for block in parameters.item_vectors)
    scales = np.asarray(column_sums, np.float32)
    shared_scales = BlockRef.of(scales)

    spans = fitted.spans(rank // 8 + 1)  # a user's amounts take no more memory than a list of this length
    vectors = [engine.span(parameters.user_vectors, start, stop) for start, stop in spans]
    counting = (engine.Call(_sizes, some, shared_scales) for some in vectors)
    sizes = reduce(np.add, engine.stream(counting, name="segment-sizes"))
    components = np.argsort(-sizes, kind="stable")  # of each segment
    numbers = np.argsort(components) + 1  # of each component's segment

    user_ids = fitted.matrix.user_ids
    calls = [
        engine.Call(_members, engine.span(user_ids.blocks, *span), some, shared_scales, BlockRef.of(numbers))
        for span, some in zip(spans, vectors, strict=True)
    ]
    nobody = _members(pa.array([], user_ids.type), np.empty((0, rank), np.float32), scales, numbers)
    products = _products(fitted, n, components, scales, titles)
    members = Results("segments", calls, nobody.schema, fitted.inputs)
    return Segments(to_pandas(_summary(sizes[components], components, products)), to_pandas(products), members)


def _products(
    fitted: Fitted[FactorParameters], n: int, components: Array, scales: Array, titles: pa.Array | None
) -> pa.Table:
    """The table `Segments.products`, for segments that have these components in turn."""
    codes, weights = _leading_items(fitted, n)
    weights = weights[components] / np.maximum(scales[components, None], np.float32(1e-30))
    rows, places = np.nonzero(weights > 0)
    listed = codes[components][rows, places]
    items = fitted.matrix.item_ids.take(listed)
    products = pa.table({"segment": rows + 1, "item": items, "weight": weights[rows, places], "rank": places + 1})
    return products if titles is None else products.append_column("name", titles.take(listed))


def _summary(sizes: Array, components: Array, products: pa.Table) -> pa.Table:
    """The table `Segments.summary`. A product without a name is shown by its id."""
    labels = products["item"].cast(TEXT)
    if "name" in products.column_names:
        labels = pc.coalesce(products["name"], labels)
    numbers = np.arange(len(sizes)) + 1
    texts = ["; ".join(labels.filter(pc.equal(products["segment"], number)).to_pylist()) for number in numbers]
    columns = {"segment": numbers, "size": sizes, "share": sizes / max(sizes.sum(), 1), "component": components}
    return pa.table(columns | {"products": pa.array(texts, TEXT)})


def _leading_items(fitted: Fitted[FactorParameters], n: int) -> tuple[Array, Array]:
    """The codes and the weights of each component's n heaviest items, (rank, n) each."""
    table = fitted.parameters.item_vectors
    codes = []
    weights = []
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
    totals = np.einsum("ij->i", amounts)  # faster than `sum` for short rows
    rows = np.flatnonzero(totals > 0)
    components = amounts.argmax(axis=1)[rows]
    return rows, components, amounts[rows, components] / totals[rows]


def _sizes(vectors: Array, scales: Array) -> Array:
    return np.bincount(_strongest(vectors, scales)[1], minlength=len(scales))


def _members(ids: pa.Array, vectors: Array, scales: Array, numbers: Array) -> pa.Table:
    rows, components, shares = _strongest(vectors, scales)
    return pa.table({"user": ids.take(rows), "segment": numbers[components], "share": shares})

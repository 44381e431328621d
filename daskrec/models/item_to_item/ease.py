"""EASE's table: exact where the smaller Gram matrix allows it, and otherwise a ridge regression for each item."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskrec import engine
from daskrec.errors import TrainingError
from daskrec.kernels.csr import Csr, balanced
from daskrec.kernels.item_to_item.ease import STRIP, add_sparse_gram, invert, leverages, projected_rows
from daskrec.kernels.item_to_item.pruning import pruned_dense
from daskrec.kernels.item_to_item.shards import CountWeighting
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Purchases
from daskrec.matrix import Interactions
from daskrec.models.item_to_item.counts import CELL_BYTES, Table, cooccurrence, worker_runs
from daskrec.models.item_to_item.tables import Regression, build_tables, inverse_power
from daskrec.storage.row_blocks import RowBlocks

PAIR_BYTES = 32  # to solve by users, the matrix is held both ways, and is copied on the way there
LARGEST_INVERSE = 6500  # rows; inverting so many takes a core about three seconds
MOST_OPERATIONS = 2e10  # for the rest of the exact solution, which is about as long again

# How a table was made: exactly, from one of the two Gram matrices, or else why it was approximated.
BY_ITEMS = "items"
BY_USERS = "users"
TOO_SLOW = "time"
TOO_LARGE = "memory"
ASKED = "asked"


def ease_table(
    matrix: Interactions, purchases: Purchases, damping: float, recipe: Regression, exact: bool | None = None
) -> tuple[Table, str]:
    """The table, and how it was made: exactly, BY_ITEMS or BY_USERS, or else the reason for approximating.

    exact: None to choose by the matrix's size. True disregards the time that it takes.
    """
    method = _method(matrix, exact)
    if method not in (BY_ITEMS, BY_USERS):
        return build_tables(cooccurrence(matrix, purchases, damping), [recipe], "ease")[0], method
    available = engine.resources()
    n_items = matrix.shape[1]
    weighting = CountWeighting(purchases, damping)
    if method == BY_ITEMS:
        inverting = engine.task("ease-invert", _invert_by_items, _gram_shares(matrix, weighting), recipe)
    else:
        inverting = engine.task("ease-invert", _invert_by_users, matrix.by_user.blocks, n_items, weighting, recipe)
    parts = max(available.threads, n_items * min(recipe.neighbours, n_items) * CELL_BYTES // available.task_bytes + 1)
    divisions = balanced(np.ones(n_items), min(parts, n_items // STRIP + 1))
    with engine.stage("train ease", len(divisions)) as progress:
        (inverse,) = engine.persist([inverting], progress)
        calls = (engine.Call(_weights, inverse, *rows, recipe.neighbours) for rows in pairwise(divisions.tolist()))
        tasks = engine.dealt("ease-weights", calls, "resident")
        return RowBlocks(divisions, engine.persist(tasks, progress)), method


def solves_exactly(matrix: Interactions) -> bool:
    """Whether `ease_table`, left to choose, gives this matrix the exact solution."""
    return _method(matrix, None) in (BY_ITEMS, BY_USERS)


def _method(matrix: Interactions, exact: bool | None) -> str:
    if exact is False:
        return ASKED
    n_users, n_items = matrix.shape
    if n_items <= n_users:
        method = BY_ITEMS
        size = n_items
        memory = 4 * size**2 * min(engine.resources().workers, 3)  # the sum, a worker's own share, and one in transit
        operations = 0.0 if exact or size > LARGEST_INVERSE else _gram_terms(matrix)
    else:
        method = BY_USERS
        size = n_users
        memory = 4 * size**2 + PAIR_BYTES * matrix.nnz
        operations = (matrix.nnz / 8 + n_items) * float(n_items) + np.square(matrix.item_counts, dtype=np.float64).sum()
    available = engine.resources()
    if exact:
        available.require(f"invert a Gram matrix of {size:,} {method} for exact EASE", table=memory)
        return method
    if size > LARGEST_INVERSE or operations > MOST_OPERATIONS:
        return TOO_SLOW
    return method if memory <= available.table_bytes else TOO_LARGE


def _gram_terms(matrix: Interactions) -> float:
    """Σ length² over the users, or a bound on it that is small enough."""
    bound = float(matrix.user_rows.largest) * matrix.nnz
    if bound <= MOST_OPERATIONS:
        return bound
    return engine.tree_reduce("ease-measure", np.add, [engine.Call(_squares, block) for block in matrix.by_user.blocks])


def _squares(block: MatrixBlock) -> float:
    return float(np.square(block.pairs.counts(), dtype=np.float64).sum())


class _Inverse(NamedTuple):
    """The weight from i to j is row_scales[i] × M[i, j] × column_scales[j].

    M is `inverse` itself or, where there is a `by_item`, by_item @ inverse @ by_itemᵀ.
    """

    inverse: Array
    by_item: Csr | None
    row_scales: Array
    column_scales: Array


def _damped(values: Csr, weighting: CountWeighting) -> Csr:
    """Rows whose Gram matrix is the weighted counts."""
    return values.with_values(values.values * np.repeat(np.sqrt(weighting.user_weights(values)), values.counts()))


def _gram_shares(matrix: Interactions, weighting: CountWeighting) -> list[Any]:
    """A task's argument: each worker's share of the items' Gram matrix, which it adds up over its own users."""
    blocks = matrix.by_user.blocks
    runs = worker_runs(len(blocks))
    if len(runs) == 1:
        return [engine.Call(_gram_share, blocks, matrix.shape[1], weighting)]
    return [
        engine.task("ease-gram", _gram_share, blocks[run], matrix.shape[1], weighting, spill="resident", place=place)
        for run, place in runs
    ]


def _gram_share(blocks: Sequence[MatrixBlock], n_items: int, weighting: CountWeighting) -> tuple[Array, Array]:
    """The upper triangle of these users' Gram matrix, and each item's sales to them."""
    gram = np.zeros((n_items, n_items), np.float32)
    amounts = np.zeros(n_items)
    for block in blocks:
        values = weighting.read(block.pairs)
        amounts += np.bincount(values.indices, values.values, n_items)
        add_sparse_gram(_damped(values, weighting), gram)
    return gram, amounts


def _invert_by_items(shares: Sequence[tuple[Array, Array]], recipe: Regression) -> _Inverse:
    """A lone share was made by this task, and is inverted in place. Other tasks' results must not change."""
    if len(shares) == 1:
        gram, amounts = shares[0]
    else:
        gram, amounts = (array.copy() for array in shares[0])
        for number in range(1, len(shares)):
            more_gram, more_amounts = shares[number]
            gram += more_gram
            amounts += more_amounts
    n_items = len(gram)
    diagonal = gram.diagonal().copy()
    np.fill_diagonal(gram, diagonal + recipe.ridge(diagonal))
    inverse = _inverted(gram)
    column_scales = -inverse_power(amounts, recipe.popularity_discount) / inverse.diagonal()
    return _Inverse(inverse, None, np.ones(n_items, np.float32), np.where(amounts > 0, column_scales, np.float32(0)))


def _invert_by_users(
    blocks: Sequence[MatrixBlock], n_items: int, weighting: CountWeighting, recipe: Regression
) -> _Inverse:
    values = Csr.stack([weighting.read(block.pairs) for block in blocks])
    amounts = np.bincount(values.indices, values.values, n_items)
    rows = _damped(values, weighting)
    ridge = recipe.ridge(np.bincount(rows.indices, np.square(rows.values, dtype=np.float64), n_items))
    scales = inverse_power(ridge, 0.5)
    by_item = rows.with_values(rows.values * scales[rows.indices]).transposed(n_items)
    gram = np.eye(rows.n_rows, dtype=np.float32)
    add_sparse_gram(by_item, gram)
    inverse = _inverted(gram)
    column_scales = inverse_power(amounts, recipe.popularity_discount) / scales / (1 - leverages(by_item, inverse))
    return _Inverse(inverse, by_item, scales, np.where(amounts > 0, column_scales, 0).astype(np.float32))


def _inverted(gram: Array) -> Array:
    try:
        return invert(gram)
    except np.linalg.LinAlgError:
        raise TrainingError("EASE cannot invert the Gram matrix of this log. Raise l2 or relative_l2.") from None


def _weights(solved: _Inverse, start: int, stop: int, neighbours: int) -> MatrixBlock:
    kept = []
    for first in range(start, stop, STRIP):
        last = min(first + STRIP, stop)
        if solved.by_item is None:
            rows = solved.inverse[first:last] * solved.column_scales
        else:
            rows = projected_rows(solved.by_item, solved.inverse, first, last)
            rows *= solved.column_scales
        rows[np.arange(last - first), np.arange(first, last)] = 0
        strip = pruned_dense(rows, min(neighbours, rows.shape[1]))
        kept.append(strip.with_values(strip.values * np.repeat(solved.row_scales[first:last], strip.counts())))
    return MatrixBlock(Csr.stack(kept))

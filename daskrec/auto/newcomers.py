"""Take users or items into a fitted Auto by their features, with no training."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec.auto import purchases, ratings, training
from daskrec.auto.bots import trim_bots
from daskrec.auto.components import item_to_item_tables
from daskrec.auto.counting import item_sums
from daskrec.auto.parameters import (
    FACTORS,
    FEATURES,
    NEIGHBOURS,
    AutoParameters,
    BlendParameters,
    RatingParameters,
    fitted_part,
    part_of,
)
from daskrec.errors import SettingError
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix import Interactions
from daskrec.matrix.growing import carried_over
from daskrec.matrix.transposing import even_divisions
from daskrec.models.base import FitOptions
from daskrec.models.factors import FactorParameters
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid import Hybrid
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.item_to_item.counts import Table
from daskrec.models.parameters import Part
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks


def hybrid_of(fitted: Fitted[Any]) -> Hybrid:
    """The part that reads features, as a model of its own."""
    if fitted.parameters.features is None:
        reason = "found no use for its features" if fitted.parameters.described else "was trained without features"
        raise SettingError(
            f"This Auto {reason}, so it cannot add users or items by them. Train it with user_features or "
            "item_features (--user-features, --item-features), or take in their rows with update."
        )
    model = fitted_part(fitted, FEATURES, Hybrid).as_model()
    assert isinstance(model, Hybrid)
    return model


def added(fitted: Fitted[Any], hybrid: Hybrid) -> tuple[Interactions, AutoParameters]:
    """The matrix and the parameters, once `hybrid`, which `hybrid_of` gave, has taken in the newcomers."""
    old = fitted.parameters
    matrix = replace(hybrid.fitted.matrix, facts=fitted.matrix.facts)
    features = part_of(hybrid.fitted.model, hybrid.fitted.parameters)
    if isinstance(old, RatingParameters):
        members = ratings.members_of(fitted)
        parts: dict[str, Part[Any]] = {FEATURES: features}
        if FACTORS in members:
            parts[FACTORS] = _carried_factors(members[FACTORS], matrix)
        if NEIGHBOURS in members:  # counting again gives the same neighbours, and only small logs have this part
            model = members[NEIGHBOURS].model
            parts[NEIGHBOURS] = part_of(model, model._fit(matrix, FitOptions()))
        return matrix, ratings.with_parts(old, {name: parts[name] for name in members})

    assert isinstance(old, BlendParameters)
    factors = _carried_factors(fitted_part(fitted, FACTORS, ImplicitALS), matrix)
    if matrix.shape[ITEMS] == fitted.matrix.shape[ITEMS]:
        return matrix, replace(old, factors=factors, features=features)
    codes = matrix.item_ids.codes(fitted.matrix.item_ids.canonical)
    square = item_to_item_tables(old)
    tables = {
        name: _renumbered(table, codes, matrix.shape[ITEMS], name in square) for name, table in old.tables.items()
    }
    bought = old.recipe.reading.purchases(trim_bots(matrix).matrix, old.clock)
    sums = item_sums(bought, old.clock)
    new = training.assemble(bought, old.recipe, old.clock, old.weights, factors, features, tables, sums)
    return matrix, purchases.with_validation_of(old, replace(new, closures=old.closures))


def _carried_factors(als: Fitted[Any], matrix: Interactions) -> Part[FactorParameters]:
    """Newcomers get the vector of someone of whom nothing is known."""
    solver = als.model._solver(als.matrix)  # type: ignore[attr-defined]
    divisions = matrix.by_user.divisions, even_divisions(matrix.item_counts)
    users, items = (
        carried_over(
            als.parameters.vectors(side),
            als.matrix.vocabularies[side],
            matrix.vocabularies[side],
            solver.blank(side),
            divisions[side],
        )
        for side in (USERS, ITEMS)
    )
    return part_of(als.model, replace(als.parameters, user_vectors=users, item_vectors=items))


def _renumbered(table: Table, codes: Array, n_items: int, item_columns: bool) -> Table:
    """`codes` has the new code of each item of the table. The other items get an empty row."""
    sources = np.full(n_items, -1)
    sources[codes] = np.arange(len(codes))
    divisions = np.append(table.divisions[:-1], n_items)
    blocks = []
    for start, stop in pairwise(divisions.tolist()):
        known = sources[start:stop] >= 0
        rows = table.rows(sources[start:stop][known]).pairs
        indptr = rows.indptr[np.append(0, known.cumsum())]
        columns = codes[rows.indices].astype(np.int32) if item_columns else rows.indices
        blocks.append(BlockRef.spill(MatrixBlock(Csr(indptr, columns, rows.values))))
    return RowBlocks(divisions, blocks)

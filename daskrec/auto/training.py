"""Train the components of a blend on the purchases up to some moment."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskrec.auto.components import COMPONENTS, Counted, SelfTrained
from daskrec.auto.features import item_features
from daskrec.auto.parameters import FACTORS, BlendConfig, BlendParameters, part_of
from daskrec.auto.weights import Weights
from daskrec.kernels.habits import BUYERS, RECENT, Clock
from daskrec.kernels.jit import Array
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions
from daskrec.models.factors import FactorParameters
from daskrec.models.hybrid import Hybrid
from daskrec.models.hybrid.parameters import HybridParameters
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.item_to_item.counts import Table
from daskrec.models.item_to_item.tables import build_tables
from daskrec.models.parameters import Part
from daskrec.storage.outputs import PathLike
from daskrec.storage.row_blocks import RowBlocks

Vectors = list[RowBlocks[Array]]  # of the users, and of the items


def factor_model(purchases: Interactions, config: BlendConfig) -> ImplicitALS:
    model = ImplicitALS(**config.als)
    if model.alpha is None:
        model.alpha = model.strengths(purchases)[0] * config.alpha_factor
    if model.regularization is None:
        model.regularization = model.strengths(purchases)[1] * config.regularization_factor
    return model


def train_factors(
    purchases: Interactions,
    config: BlendConfig,
    warm: Vectors | None = None,
    iterations: int | None = None,
    checkpoint: PathLike | None = None,
) -> Part[FactorParameters]:
    """warm: vectors to start from. The list is emptied, as in `alternate`.
    iterations: at most this many, instead of the configured number.
    """
    model = factor_model(purchases, config)
    most = config.als["iterations"]
    parameters = model._alternate(
        purchases,
        warm=warm,
        iterations=min(iterations or most, most),
        checkpoint=model._checkpoint_folder(part_folder(checkpoint, FACTORS), purchases),
    )
    return part_of(model, parameters)


def train_features(purchases: Interactions, config: BlendConfig, options: FitOptions) -> Part[HybridParameters] | None:
    if config.hybrid is None:
        return None
    model = Hybrid(**config.hybrid)
    return part_of(model, model._fit(purchases, options))


def part_folder(checkpoint: PathLike | None, name: str) -> str | None:
    """Each part's last fit has a checkpoint inside the model's."""
    return None if checkpoint is None else f"{checkpoint}/{name}"


def train_tables(purchases: Interactions, config: BlendConfig, clock: Clock, names: Sequence[str]) -> dict[str, Table]:
    """The table of each of these components that trains one."""
    tables = {}
    by_counts: dict[Any, list[type[Counted]]] = defaultdict(list)
    for name in names:
        component = COMPONENTS[name]
        if issubclass(component, Counted):
            by_counts[component.counts].append(component)
        elif issubclass(component, SelfTrained):
            tables[name] = component.train(purchases, config.neighbours)
    for count, components in by_counts.items():
        recipes = [component.recipe(config.neighbours) for component in components]
        built = build_tables(count(purchases, clock), recipes, components[0].name)
        tables |= {component.name: table for component, table in zip(components, built, strict=True)}
    return tables


def assemble(
    purchases: Interactions,
    config: BlendConfig,
    clock: Clock,
    weights: Weights,
    factors: Part[FactorParameters],
    features: Part[HybridParameters] | None,
    tables: dict[str, Table],
    sums: Array,
) -> BlendParameters:
    """The trained components, with what follows from the `item_sums`."""
    users = max(purchases.active[0], 1)
    described = item_features(sums, clock)
    buyers = (sums[:, BUYERS] / users).astype(np.float32)
    recent = (sums[:, RECENT] / users).astype(np.float32)
    return BlendParameters(
        factors=factors,
        features=features,
        tables=tables,
        recipe=config,
        clock=clock,
        typical_length=max(purchases.nnz / users, 1),
        item_feature_names=described.names,
        item_feature_values=described.values,
        buyers=buyers,
        recent=recent,
        weights=weights,
        popularity=(40 * recent + buyers) / np.float32(41),  # what sells now, and the sales of all time break ties
        history=factors.parameters.history,
    )

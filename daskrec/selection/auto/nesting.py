"""Keep what several models have learnt in one NamedParameters, each under its own name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.models.baselines import Popular
from daskrec.models.fitted import Fitted
from daskrec.models.parameters import NamedParameters, Parameters, under_prefix, with_prefix
from daskrec.ranking.scorer import Users
from daskrec.storage.store import Lineage


@dataclass(frozen=True, kw_only=True, eq=False)
class AutoParameters(Parameters):
    """The parameters of all parts and of the blend, in their generic form."""

    named: NamedParameters

    def to_named(self) -> NamedParameters:
        if self.popularity is not None:
            self.named.arrays["popularity"] = self.popularity
        return self.named

    @classmethod
    def from_named(cls, named: NamedParameters) -> Self:
        return cls(named=named, popularity=named.arrays.get("popularity"), history=named.history)


def trial_fit(matrix: Interactions, named: NamedParameters) -> Fitted:
    """The parts that were trained on a matrix, before there is a blend to query."""
    model: Model = Popular()
    return Fitted(model, matrix, AutoParameters.from_named(named))


def nest(whole: NamedParameters, name: str, model: Model, part: Parameters) -> None:
    whole.add_part(name, model.get_params(), part.to_named())


def users_of(name: str, users: Users) -> Users:
    return Users(users.block, under_prefix(name, users.tables))


def part_of(fitted: Fitted, name: str, kind: type[Model], matrix: Interactions | None = None) -> Any:
    """One part as a fitted model of its own. `matrix`: what it takes itself to have been trained on."""

    def restored() -> Model:
        settings, named = fitted.named.part(name)
        return Fitted.from_named(kind(**settings), matrix or fitted.matrix, named, (), Lineage()).as_model()

    return fitted.once(("part", name), restored)


def folded_in(parts: Mapping[str, Model], block: MatrixBlock) -> dict[str, Array]:
    """Every part's rows for one user who is not in the model."""
    rows: dict[str, Array] = {}
    for name, part in parts.items():
        rows |= with_prefix(name, part.fitted.fold_in(block))
    return rows


def as_amounts(matrix: Interactions) -> Interactions:
    """The same ids and counts, for a part that was trained on the purchases that ratings stand for."""
    return replace(matrix, facts=replace(matrix.facts, kind="amount"))


def settings_for(kind: type[Model], given: dict[str, Any], *but: str) -> dict[str, Any]:
    """Those of the settings given to Auto that a part has."""
    return {name: given[name] for name in kind.setting_names() if name in given and name not in ("liked_from", *but)}

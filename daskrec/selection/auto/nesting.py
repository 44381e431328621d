"""Keep what several models have learnt in one Learnt, each under its own name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.models.fitted import Fitted, Learnt
from daskrec.ranking.scorer import Users

T = TypeVar("T")


def nest(whole: Learnt, name: str, model: Model, part: Learnt) -> None:
    for field in "users", "items", "arrays":
        getattr(whole, field).update(_named(name, getattr(part, field)))
    whole.facts["parts"] = whole.facts.get("parts", {}) | {name: {"settings": model.get_params(), "facts": part.facts}}


def under(name: str, tables: dict[str, T]) -> dict[str, T]:
    return {key.removeprefix(f"{name}-"): value for key, value in tables.items() if key.startswith(f"{name}-")}


def _named(name: str, tables: dict[str, T]) -> dict[str, T]:
    return {f"{name}-{key}": value for key, value in tables.items()}


def users_of(name: str, users: Users) -> Users:
    return Users(users.block, under(name, users.tables))


def part_of(fitted: Fitted, name: str, kind: type[Model], matrix: Interactions | None = None) -> Any:
    """One part as a fitted model of its own. `matrix`: what it takes itself to have been trained on."""

    def restored() -> Model:
        learnt, saved = fitted.learnt, fitted.learnt.facts["parts"][name]
        own = Learnt(under(name, learnt.users), under(name, learnt.items), under(name, learnt.arrays), saved["facts"])
        part = Fitted(matrix or fitted.matrix, own, saved["settings"])
        return kind(**saved["settings"]).restore(part)

    return fitted.once(("part", name), restored)


def folded_in(parts: Mapping[str, Model], block: MatrixBlock) -> dict[str, Array]:
    """Every part's rows for one user who is not in the model."""
    rows: dict[str, Array] = {}
    for name, part in parts.items():
        rows |= _named(name, part.fold_in(part.fitted, block))
    return rows


def as_amounts(matrix: Interactions) -> Interactions:
    """The same ids and counts, for a part that was trained on the purchases that ratings stand for."""
    return replace(matrix, facts=replace(matrix.facts, kind="amount"))


def settings_for(kind: type[Model], given: dict[str, Any], *but: str) -> dict[str, Any]:
    """Those of the settings given to Auto that a part has."""
    return {name: given[name] for name in kind.setting_names() if name in given and name not in ("liked_from", *but)}

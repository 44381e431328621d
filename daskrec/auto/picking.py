"""The settings of ALS that Auto tries. Each takes a fit, so there are few, and they are tried one at a time."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from daskrec import engine
from daskrec.auto import stages
from daskrec.auto.effort import Effort
from daskrec.auto.parameters import BlendConfig
from daskrec.auto.report import clearly_positive
from daskrec.kernels.events import DAY
from daskrec.kernels.habits import Clock
from daskrec.kernels.jit import Array
from daskrec.matrix import Interactions
from daskrec.models.factors import FactorParameters
from daskrec.models.parameters import Part

HIGH_RANK = 256  # on parts of CiteULike and Beauty, ALS alone gained over a quarter from 64 factors to 192
HIGH_RANK_ROWS = 200_000  # the most users and items for it to be tried: their vectors then take 200 MB
HALF_LIFE_PERIODS = 3  # a season, with monthly periods

Step = Callable[[BlendConfig], BlendConfig]


class SettingSearch(NamedTuple):
    """The directions in which one setting may go. The first that helps is followed, for at most this many steps.

    name, cost: those of its stage. The cost is in fits with the usual settings.
    """

    name: str
    directions: list[Step]
    steps: int = 1
    cost: float = 1.0


def searches_for(matrix: Interactions, clock: Clock, free: set[str], effort: Effort) -> list[SettingSearch]:
    """free: the names of the settings that may change."""
    half_life = HALF_LIFE_PERIODS * clock.period * clock.tick / DAY
    searches = {
        "half_life": SettingSearch("try a half-life", [_reading(half_life=half_life)]),
        "signal": SettingSearch("try amounts", [_reading(signal="amount")]),
    }
    if min(matrix.active) > 2 * HIGH_RANK and sum(matrix.shape) <= HIGH_RANK_ROWS:  # well below full rank
        searches["factors"] = SettingSearch(
            stages.MORE_FACTORS, [lambda recipe: recipe.with_als(factors=HIGH_RANK)], cost=3
        )
    # The best alpha rises with the rank, up to nine times the default, so it comes after that.
    searches["alpha"] = SettingSearch(
        "try alpha", [_times("alpha_factor", 3), _times("alpha_factor", 1 / 3)], steps=2, cost=3
    )
    directions = [_times("regularization_factor", factor) for factor in ((0.5,) if effort.brief else (0.5, 1.6))]
    searches["regularization"] = SettingSearch(stages.REGULARIZATION, directions, cost=1.0 if effort.brief else 2.5)
    return [search for name, search in searches.items() if name in free & effort.tried]


def _reading(**changes: Any) -> Step:
    return lambda recipe: replace(recipe, reading=replace(recipe.reading, **changes))


def _times(name: str, factor: float) -> Step:
    return lambda recipe: replace(recipe, **{name: getattr(recipe, name) * factor})


class Attempt(NamedTuple):
    """Some settings, the factors that they gave on a fold, and the loss of each of its users."""

    recipe: BlendConfig
    factors: Part[FactorParameters]
    losses: Array


def climb(best: Attempt, searches: list[SettingSearch], attempt: Callable[[BlendConfig], Attempt]) -> Attempt:
    """Take each step that clearly lowers the users' losses."""
    for search in searches:
        before = best.recipe
        trials = count(1)
        with engine.stage(search.name):
            for direction in search.directions:
                for _ in range(search.steps):
                    with engine.stage(f"trial {next(trials)}"):
                        tried = direction(best.recipe)
                        best = _better(best, attempt(tried))
                    if best.recipe is not tried:
                        break
                if best.recipe is not before:
                    break
    return best


def _better(best: Attempt, other: Attempt) -> Attempt:
    return other if clearly_positive(best.losses - other.losses) else best

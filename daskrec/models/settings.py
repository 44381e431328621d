"""Hyperparameters that state their own limits."""

import math
from collections.abc import Sequence
from dataclasses import field, fields
from difflib import get_close_matches
from typing import Any, Self

from daskrec.errors import SettingError
from daskrec.limits import Limits

LARGEST_RANK = 1024
MOST_ITERATIONS = 100_000
SCALES = "log", "linear", "binary"


def _setting(default: Any, kind: type, **limits: Any) -> Any:
    limits["optional"] = limits.get("optional") or default is None
    return field(default=default, metadata={"limits": Limits(kind, **limits)})


def whole(default: int | None, low: int = 1, high: float = math.inf) -> Any:
    """A setting that is a whole number from `low` to `high`. If the default is None, it may be None."""
    return _setting(default, int, low=low, high=high)


def number(
    default: float | None, low: float = 0, high: float = math.inf, above: bool = False, optional: bool = False
) -> Any:
    """A setting that is a number from `low` to `high`. above: `low` itself is refused. optional: it may be None."""
    return _setting(default, float, low=low, high=high, above=above, optional=optional)


def choice(default: str | None, choices: Sequence[str]) -> Any:
    """A setting that is one of these words."""
    return _setting(default, str, choices=choices)


def flag(default: bool | None) -> Any:
    """A setting that is True or False."""
    return _setting(default, bool)


class Settings:
    """The base of a dataclass whose fields are hyperparameters. Each is checked whenever it is set."""

    def __new__(cls, *args: Any, **given: Any) -> Self:
        cls._require_known(given)
        return super().__new__(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        known = getattr(self, "__dataclass_fields__", {}).get(name)
        if known is not None and "limits" in known.metadata:
            value = known.metadata["limits"].checked(name, value)
        super().__setattr__(name, value)

    @classmethod
    def setting_names(cls) -> list[str]:
        """The names of the model's hyperparameters."""
        return [known.name for known in fields(cls)]  # type: ignore[arg-type]

    @classmethod
    def _require_known(cls, given: dict[str, Any]) -> None:
        names = cls.setting_names()
        for name in given.keys() - set(names):
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, names, 1))
            raise SettingError(f"{cls.__name__} has no setting {name!r}; it has {', '.join(names) or 'none'}.{hint}")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The hyperparameters as a dict, as in scikit-learn."""
        return {name: getattr(self, name) for name in self.setting_names()}

    def set_params(self, **params: Any) -> Self:
        """Change hyperparameters for the next `fit`: all of them or, if one is wrong, none."""
        checked = type(self)(**self.get_params() | params)
        for name in params:
            setattr(self, name, getattr(checked, name))
        return self

"""Check a setting or an argument, and say what it must be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskrec.errors import SettingError


@dataclass(frozen=True)
class Limits:
    kind: type
    low: float = -math.inf
    high: float = math.inf
    above: bool = False  # `low` itself is not allowed
    choices: Sequence[str] = ()
    optional: bool = False

    def checked(self, name: str, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None and self.optional:
            return None
        if self.kind is str:
            fits = value in self.choices
            wanted = "one of " + ", ".join(map(repr, self.choices))
        elif self.kind is bool:
            fits = isinstance(value, bool)
            wanted = "True or False"
        else:
            fits = type(value) in (int, self.kind) and self.low <= value <= self.high and abs(value) < 1e30
            fits = fits and not (self.above and value == self.low)
            wanted = "a whole number" if self.kind is int else "a number"
            wanted += f" {'above' if self.above else 'from'} {self.low:,}" if self.low > -math.inf else ""
            wanted += f" up to {self.high:,}" if self.high < math.inf else ""
        if not fits:
            raise SettingError(f"{name} must be {wanted}, not {value!r}.")
        return value

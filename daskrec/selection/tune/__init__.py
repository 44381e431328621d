"""The search for one model's settings."""

from daskrec.selection.tune.result import Tuning
from daskrec.selection.tune.tuning import tune

__all__ = ["Tuning", "tune"]

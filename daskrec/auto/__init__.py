"""`Auto`, the default model. docs/auto.md describes what it does.

On purchases, `purchases` runs `validation` and then trains the `components`. The `scorer` blends them by `weights`,
which `learning` fits to `examples`, and which depend on `features`. On ratings, `ratings` does all of that.
"""

from daskrec.auto.model import Auto

__all__ = ["Auto"]

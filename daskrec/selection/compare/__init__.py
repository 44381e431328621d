"""Several models side by side, on one split."""

from daskrec.selection.compare.comparing import compare
from daskrec.selection.compare.result import Comparison

__all__ = ["Comparison", "compare"]

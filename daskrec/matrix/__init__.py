"""From a log to the sparse matrix: the pivot and Interactions."""

from daskrec.matrix.interactions import Interactions
from daskrec.matrix.pivoting import pivot

__all__ = ["Interactions", "pivot"]

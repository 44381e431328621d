"""What stochastic gradient descent learns from: a value for each pair, whose meaning depends on the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Purchases
from daskrec.kernels.sgd import LOGISTIC, SQUARED

HEAVIEST = 5.0  # times the mean weight
SAMPLE = 20_000


@dataclass(frozen=True)
class Examples:
    """SQUARED: ratings less `centre`, in `unit`s. LOGISTIC: 1 if liked, else −1. Others: weights in `unit`s."""

    loss: int
    purchases: Purchases
    centre: float = 0.0
    unit: float = 1.0

    def __call__(self, block: MatrixBlock) -> Csr:
        pairs = block.pairs
        if self.loss == SQUARED:
            return pairs.with_values((pairs.values - np.float32(self.centre)) / np.float32(self.unit))
        if self.loss == LOGISTIC:
            return pairs.with_values(np.where(pairs.values >= np.float32(self.purchases.liked_from), 1, -1))
        bought = self.purchases(pairs)
        return bought.with_values(np.minimum(bought.values, np.float32(HEAVIEST * self.unit)) / np.float32(self.unit))

    def sample(self, block: MatrixBlock, first_entry: int, nnz: int) -> Array:
        """The weights of evenly spaced pairs, which are the same ones however the matrix is cut."""
        step = nnz // SAMPLE + 1
        values = block.pairs.values[-first_entry % step :: step]
        return self.purchases(Csr(np.array([0, len(values)]), np.zeros(len(values), np.int32), values)).values


def typical(samples: Sequence[Array]) -> float:
    """The unit in which weights, once capped at HEAVIEST, have a mean of 1. One huge order cannot move it."""
    weights = np.concatenate(samples, dtype=float)
    if not weights.any():
        return 1.0
    unit = weights.mean()
    for _ in range(60):
        unit = np.minimum(weights, HEAVIEST * unit).mean()
    return max(float(unit), 1e-30)

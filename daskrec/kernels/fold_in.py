"""The exact vectors of implicit ALS for short histories, without a k × k system for each."""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.jit import Array


class Spectrum(NamedTuple):
    """The Gram matrix of all items' vectors, as G = Q diag(values) Qᵀ with Q in `vectors`."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, gram: Array) -> "Spectrum":
        values, vectors = np.linalg.eigh(gram.astype(np.float64))
        # The small floor keeps a singular G solvable where there is no regularization.
        return cls(np.maximum(values, 0) + 1e-9 * gram.max(initial=1), vectors)


def short_rows(indptr: Array, items: Array, weights: Array, targets: Array, ridge: Array, spectrum: Spectrum) -> Array:
    """Solve (G + λI + Yᵀ A Y) x = Yᵀ b for each row, where Y holds the vectors of its h entries.

    By Woodbury's identity, x = M Yᵀ (I + A Y M Yᵀ)⁻¹ b with M = (G + λI)⁻¹, which is diagonal in G's eigenvectors.
    That leaves an h × h system, so it pays while h is below the rank k.

    indptr (m + 1,). items (nnz, k): Y. weights, targets (nnz,): the diagonal of A, and b. ridge (m,): λ.
    Returns X (m, k).
    """
    rotated = items @ spectrum.vectors
    inverse = 1 / (spectrum.values + ridge[:, None])
    solved = np.zeros(inverse.shape)
    lengths = indptr[1:] - indptr[:-1]
    for length in set(lengths.tolist()) - {0}:  # rows of one length are solved in one call
        rows = np.flatnonzero(lengths == length)
        entries = indptr[rows, None] + np.arange(length)
        y = rotated[entries]
        scaled = y * inverse[rows, None]
        systems = weights[entries, None] * (y @ scaled.mT) + np.eye(length)
        solved[rows] = (np.linalg.solve(systems, targets[entries, None]).mT @ scaled)[:, 0]
    return solved @ spectrum.vectors.T

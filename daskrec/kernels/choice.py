"""Fit the probability of a purchase, with a Gaussian prior on the weights: among a group of items, or of one item.

Tables of examples are float32, with a row for each feature and a column for each example.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskrec.kernels.jit import Array

MOST_STEPS = 60
SETTLED = 0.01  # the fit ends when the next step is expected to gain less log-likelihood than this
LONGEST_STEP = 2.0  # in any one weight
CURVATURE_EXAMPLES = 80_000  # enough for the first estimate of the curvature, which later steps correct
KNEE = np.float32(0.002)  # a mixture's logit is the logarithm of scores well above this, and linear around zero


class Logits(NamedTuple):
    """The logit of each example, and its derivatives by the weights.

    The first derivatives are the rows of `direct`. Then come those of every row of `outer` times every row of `inner`.
    """

    values: Array
    direct: Array
    outer: Array | None = None
    inner: Array | None = None

    def gradient(self, slopes: Array) -> Array:
        """The gradient of a loss that has these slopes in the logits."""
        if self.outer is None or self.inner is None:
            return self.direct @ slopes
        return np.append(self.direct @ slopes, (self.outer * slopes) @ self.inner.T)

    def derivatives(self) -> Array:
        if self.outer is None or self.inner is None:
            return self.direct
        products = self.outer[:, None, :] * self.inner[None, :, :]
        return np.vstack([self.direct, products.reshape(-1, len(self.values))])


Link = Callable[[Array, Array], Logits]  # from the weights and a table of examples


def linear(weights: Array, table: Array) -> Logits:
    return Logits(weights.astype(np.float32) @ table, table)


@dataclass(frozen=True)
class Mixture:
    """The score Σ_t s_t exp(c_t + w_p(t) · g), and its logit τ asinh(score / KNEE).

    owners: p(t), the component of each signal t, ascending from 0.
    A table holds the signals s and then the features g. The weights are log τ, each c_t, and each w_p.
    """

    owners: Array

    def terms(self, weights: Array, table: Array) -> Array:
        """(signals, examples): what each signal adds to the score."""
        n_signals = len(self.owners)
        weights = weights.astype(np.float32)
        exponents = weights[1 + n_signals :].reshape(self.owners[-1] + 1, -1) @ table[n_signals:]
        terms = np.exp(np.clip(exponents, -25, 25))[self.owners]
        terms *= np.exp(weights[1 : 1 + n_signals, None])
        terms *= table[:n_signals]
        return terms

    def __call__(self, weights: Array, table: Array) -> Logits:
        terms = self.terms(weights, table)
        scores = terms.sum(axis=0)
        sharpness = np.float32(np.exp(weights[0]))
        values = sharpness * np.arcsinh(scores / KNEE)
        terms *= sharpness / np.sqrt(scores * scores + KNEE * KNEE)
        membership = (np.arange(self.owners[-1] + 1)[:, None] == self.owners).astype(np.float32)
        return Logits(values, np.vstack([values, terms]), membership @ terms, table[len(self.owners) :])


class Choices(NamedTuple):
    """A softmax over each group of examples. `chosen` is the weight of each example that was chosen, and else 0."""

    starts: Array
    sizes: Array
    table: Array
    chosen: Array

    @classmethod
    def of(cls, groups: Array, table: Array, chosen: Array) -> "Choices":
        """`groups` ascend. Those in which nothing was chosen say nothing, and are left out."""
        keep = (np.bincount(groups, chosen) > 0)[groups]
        _, starts, sizes = np.unique(groups[keep], return_index=True, return_counts=True)
        return cls(starts, sizes, np.ascontiguousarray(table[:, keep], np.float32), chosen[keep].astype(np.float32))

    def _group_sums(self, values: Array) -> Array:
        """For each example, the sum over its group."""
        return np.add.reduceat(values, self.starts, axis=-1).repeat(self.sizes, axis=-1)

    def _log_shares(self, logits: Array) -> Array:
        logits = logits - np.maximum.reduceat(logits, self.starts).repeat(self.sizes)
        return logits - np.log(self._group_sums(np.exp(logits)))

    def losses(self, logits: Array) -> tuple[Array, Array]:
        """Each group's negative log-likelihood, and the slope of their sum in each logit."""
        log_shares = self._log_shares(logits)
        losses = -np.add.reduceat(self.chosen * log_shares, self.starts, dtype=np.float64)
        return losses, np.exp(log_shares) * self._group_sums(self.chosen) - self.chosen

    def information(self, logits: Logits) -> Array:
        """The Fisher information of the weights: the covariance of the derivatives within each group."""
        shares = np.exp(self._log_shares(logits.values))
        derivatives = logits.derivatives()
        centred = derivatives - self._group_sums(derivatives * shares)
        centred *= np.sqrt(shares * self._group_sums(self.chosen))
        return centred @ centred.T


class Outcomes(NamedTuple):
    """A logistic model of each example. `bought` has a flag for each."""

    table: Array
    bought: Array

    def losses(self, logits: Array) -> tuple[Array, Array]:
        """Each example's negative log-likelihood, and its slope in the logit."""
        losses = np.log1p(np.exp(-np.abs(logits))) + np.maximum(logits, 0) - logits * self.bought
        return losses, _chances(logits) - self.bought

    def information(self, logits: Logits) -> Array:
        chances = _chances(logits.values)
        scaled = logits.derivatives() * np.sqrt(chances * (1 - chances))
        return scaled @ scaled.T


def _chances(logits: Array) -> Array:
    return 1 / (1 + np.exp(-np.clip(logits, -40, 40)))


Batches = Sequence[tuple[float, Choices | Outcomes]]  # each with how much it counts


class Prior(NamedTuple):
    mean: Array
    precision: Array


def likelihood_loss(link: Link, batches: Batches, weights: Array) -> tuple[float, Array]:
    """The negative log-likelihood, and its gradient."""
    loss = 0.0
    gradient = np.zeros(len(weights))
    for importance, batch in batches:
        logits = link(weights, batch.table)
        losses, slopes = batch.losses(logits.values)
        loss += importance * losses.sum(dtype=np.float64)
        gradient += importance * logits.gradient(slopes)
    return loss, gradient


def information(link: Link, batches: Batches, weights: Array) -> Array:
    """The Fisher information of all batches, estimated from evenly spaced ones where there are many."""
    sizes = np.array([importance * batch.table.shape[1] for importance, batch in batches])
    step = sum(batch.table.shape[1] for _, batch in batches) // CURVATURE_EXAMPLES + 1
    total = np.zeros((len(weights), len(weights)))
    for importance, batch in batches[::step]:
        total += importance * batch.information(link(weights, batch.table))
    return total * (sizes.sum() / max(sizes[::step].sum(), 1e-30))


def most_probable(link: Link, batches: Batches, prior: Prior, start: Array) -> Array:
    """The weights that maximise the posterior, by BFGS with the Fisher information as its first curvature."""

    def objective(weights: Array) -> tuple[float, Array]:
        loss, gradient = likelihood_loss(link, batches, weights)
        pull = prior.precision @ (weights - prior.mean)
        return loss + (weights - prior.mean) @ pull / 2, gradient + pull

    weights = start
    loss, gradient = objective(weights)
    inverse = np.linalg.inv(information(link, batches, weights) + prior.precision)
    for _ in range(MOST_STEPS):
        direction = -inverse @ gradient
        if not -direction @ gradient / 2 > max(SETTLED, 2e-6 * loss):
            break
        for length in 0.5 ** np.arange(8) * min(1, LONGEST_STEP / np.abs(direction).max()):
            step = length * direction
            next_loss, next_gradient = objective(weights + step)
            if next_loss < loss:
                break
        else:
            break
        change = next_gradient - gradient
        if (curvature := step @ change) > 0:
            pushed = inverse @ change
            cross = np.outer(step, pushed)
            inverse += (np.outer(step, step) * (1 + change @ pushed / curvature) - cross - cross.T) / curvature
        weights = weights + step
        loss = next_loss
        gradient = next_gradient
    return weights

"""Fit the probability of a purchase, with a Gaussian prior on the weights: among a group of items, or of one item.

Tables of examples are float32, with a row for each feature and a column for each example.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import offsets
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
        return np.append(self.direct @ slopes, (self.inner @ (self.outer * slopes).T).T)

    def derivatives(self) -> Array:
        if self.outer is None or self.inner is None:
            return self.direct
        products = self.outer[:, None, :] * self.inner[None, :, :]
        return np.vstack([self.direct, products.reshape(-1, len(self.values))])


Link = Callable[[Array, Array], Logits]  # from the weights and a table of examples


def linear(weights: Array, table: Array) -> Logits:
    """The link of a logistic regression: weights (features,) @ table (features, examples)."""
    return Logits(weights.astype(np.float32) @ table, table)


@dataclass(frozen=True)
class Mixture:
    """The score Σ_t s_t exp(c_t + w_p(t) · g), and its logit τ asinh(score / KNEE).

    owners: p(t), the component of each signal t, ascending from 0.
    A table holds the signals s and then the features g. The weights are log τ, each c_t, and each w_p.
    """

    owners: Array

    def terms(self, weights: Array, table: Array, out: Array | None = None) -> Array:
        """(signals, examples): what each signal adds to the score."""
        n_signals = len(self.owners)
        weights = weights.astype(np.float32)
        gates = weights[1 + n_signals :].reshape(self.owners[-1] + 1, -1) @ table[n_signals:]
        np.exp(gates.clip(-25, 25, out=gates), out=gates)
        terms = np.multiply(table[:n_signals], np.exp(weights[1 : 1 + n_signals, None]), out=out)
        for term, owner in zip(terms, self.owners, strict=True):
            term *= gates[owner]
        return terms

    def __call__(self, weights: Array, table: Array) -> Logits:
        direct = np.empty((1 + len(self.owners), table.shape[1]), np.float32)  # by log τ, and by each c_t
        terms = self.terms(weights, table, out=direct[1:])
        scores = terms.sum(axis=0) / KNEE
        roots = np.sqrt(scores * scores + 1)
        sharpness = np.float32(np.exp(weights[0]))
        direct[0] = sharpness * np.copysign(np.log(np.abs(scores) + roots), scores)  # np.arcsinh is 5 times slower
        terms *= sharpness / KNEE / roots
        membership = (np.arange(self.owners[-1] + 1)[:, None] == self.owners).astype(np.float32)
        return Logits(direct[0], direct, membership @ terms, table[len(self.owners) :])


class Choices(NamedTuple):
    """A softmax over each group of examples. `chosen` is the weight of each example that was chosen, and else 0."""

    starts: Array
    sizes: Array
    table: Array
    chosen: Array

    @classmethod
    def of(cls, groups: Array, table: Array, chosen: Array) -> "Choices":
        """`groups` ascend. Those in which nothing was chosen say nothing, and are left out."""
        counted = np.bincount(groups, chosen) > 0
        sizes = np.bincount(groups)[counted]
        kept = np.flatnonzero(counted[groups])
        table = np.asarray(table, np.float32).take(kept, axis=1)
        return cls(offsets(sizes)[:-1], sizes, table, chosen[kept].astype(np.float32))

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


class Likelihood(NamedTuple):
    """The likelihood of some batches. `each` is `map`, or a `map` that works on several batches at a time."""

    link: Link
    batches: Batches
    each: Callable[..., Iterable[Any]] = map

    def loss(self, weights: Array) -> tuple[float, Array]:
        """The negative log-likelihood, and its gradient."""

        def of_batch(counted: tuple[float, Choices | Outcomes]) -> Array:
            importance, batch = counted
            logits = self.link(weights, batch.table)
            losses, slopes = batch.losses(logits.values)
            return importance * np.append(losses.sum(dtype=np.float64), logits.gradient(slopes))

        total = sum(self.each(of_batch, self.batches), np.zeros(1 + len(weights)))
        return total[0], total[1:]

    def information(self, weights: Array) -> Array:
        """The Fisher information of all batches, estimated from evenly spaced ones where there are many."""

        def of_batch(counted: tuple[float, Choices | Outcomes]) -> Array:
            importance, batch = counted
            return importance * batch.information(self.link(weights, batch.table))

        sizes = np.array([importance * batch.table.shape[1] for importance, batch in self.batches])
        step = sum(batch.table.shape[1] for _, batch in self.batches) // CURVATURE_EXAMPLES + 1
        total = sum(self.each(of_batch, self.batches[::step]), np.zeros((len(weights), len(weights))))
        return total * (sizes.sum() / max(sizes[::step].sum(), 1e-30))


def most_probable(likelihood: Likelihood, prior: Prior, start: Array) -> Array:
    """The weights that maximise the posterior, by BFGS with the Fisher information as its first curvature."""

    def objective(weights: Array) -> tuple[float, Array]:
        loss, gradient = likelihood.loss(weights)
        pull = prior.precision @ (weights - prior.mean)
        return loss + (weights - prior.mean) @ pull / 2, gradient + pull

    weights = start
    loss, gradient = objective(weights)
    inverse = np.linalg.inv(likelihood.information(weights) + prior.precision)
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

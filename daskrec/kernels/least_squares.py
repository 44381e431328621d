"""The solvers of implicit and explicit ALS.

Where every cell counts, both tables are rotated into the eigenbasis of the fixed side's Gram matrix. That matrix is
then diagonal, so a conjugate gradient step needs no k × k product and has a good preconditioner for free.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import Solved, gram_of, pair_scores, scaled, symmetric, widest
from daskrec.kernels.exact import normal_equations, solve_exactly
from daskrec.kernels.gradients import Iterate, Origin, Problem, RowTerms, Steps, advance, finish, solve_by_gradients
from daskrec.kernels.hashing import random_rows
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.matrix_block import Purchases
from daskrec.kernels.shares import Coefficients, add_curvatures, add_share
from daskrec.kernels.simd import LANES, aligned, lanes, padded
from daskrec.kernels.solver import (
    ITEMS,
    USERS,
    BlockStatistics,
    Exchange,
    Factors,
    FixedSide,
    Marginals,
    PartialSums,
    Parts,
    Pending,
    Solver,
)

EQUATIONS = 1 << 17  # numbers in one batch of normal equations
LARGE_TABLE = 1 << 21  # numbers. A larger table outgrows the cache, and reading it takes most of the time.
# Implicit ALS takes each item this much beyond its update, once the first large moves are over. On MovieLens 1M and
# a generated log, that reached a given loss in about three quarters of the iterations; 0.7 did no better.
OVERSHOOT = 0.5
PLAIN_ITERATIONS = 2


class LossWeights(NamedTuple):
    """An entry with value b weighs slope · b + shift, and every cell, stored or not, another `everywhere`."""

    slope: float
    shift: float
    everywhere: float


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Solver):
    regularization: float
    steps: int | None  # of conjugate gradients; None solves exactly
    nonnegative: bool = False
    overshoot: float = 0.0  # of the items' conjugate gradients. Users end at their minimum, as in a fold-in.

    @property
    @abstractmethod
    def loss_weights(self) -> LossWeights: ...

    @abstractmethod
    def ridge(self, counts: Array, others: int) -> Array:
        """Each row's λ, from its number of entries and the size of the other side."""

    def free(self, side: int) -> Array:
        """1 for the coordinates that are learnt, 0 for constants and padding."""
        return (np.arange(self.width) < self.rank).astype(np.float32)

    def _halves(self, rows: int) -> bool:
        """Whether a fixed table of so many rows is packed as half floats."""
        return self.steps is not None and self.width > LANES and rows * self.width >= LARGE_TABLE

    def packed_bytes(self, rows: int) -> int:
        return super().packed_bytes(rows) // (2 if self._halves(rows) else 1)

    def fixed_side(self, fixed: BlockStatistics) -> FixedSide:
        side = super().fixed_side(fixed)
        if not np.isfinite(fixed.gram).all():
            return side
        if self.loss_weights.everywhere:
            basis = np.eye(self.width)
            basis[: self.rank, : self.rank] = np.linalg.eigh(fixed.gram[: self.rank, : self.rank]).eigenvectors
            side = FixedSide(basis, basis.T @ fixed.gram @ basis, fixed.rows)
        if not self._halves(fixed.rows):
            return side
        # No value exceeds its column's root mean square by more than √rows, so none overflows a half float.
        return side._replace(unit=16 * np.sqrt(self._spread(side) + np.float32(1e-30)))

    def _spread(self, fixed: FixedSide) -> Array:
        """The mean square of each of the fixed side's columns, but no less than rounding may hide."""
        spread = (np.maximum(np.diagonal(fixed.gram), 0) / fixed.rows).astype(np.float32)
        return spread + np.float32(1e-6) * spread[: self.rank].max()

    def problem(self, side: int, table: Array, fixed: FixedSide) -> Problem:
        slope, shift, everywhere = map(np.float32, self.loss_weights)
        diagonal = everywhere * np.maximum(np.diagonal(fixed.gram), 0).astype(np.float32)
        return Problem(slope, shift, table, fixed.units(), diagonal, self._spread(fixed), self.free(side))

    def solve(self, side: int, block: Csr, own: Factors, table: Array, fixed: FixedSide) -> Factors:
        problem = self.problem(side, table, fixed)
        ridge = self.ridge(block.counts(), fixed.rows).astype(np.float32)
        rows = aligned(block.n_rows, self.width)
        if self.steps is None:
            own.rotate(fixed.basis, rows)
            objective = 0.0
            size = max(EQUATIONS // self.width**2, 1)
            for first in range(0, len(rows), size):
                some = slice(first, min(first + size, len(rows)))
                equations = normal_equations(block.span(some.start, some.stop), problem.slope, problem.shift, table)
                objective += self.solve_exactly(equations, problem, ridge[some], rows[some])
            return _solved(rows, fixed, objective, _penalty(rows, problem, ridge), gram_of(rows))
        rotation = own.rotation(fixed.basis) if self.loss_weights.everywhere else np.empty((0, self.width), np.float32)
        start = Origin(plain(own.values, np.float32), rotation)
        solved = Solved(rows, np.zeros((self.width, self.width)))
        steps = Steps(self.steps, self.overshoot_of(side))
        objective, penalty = solve_by_gradients(
            block, ridge, problem, steps, start, solved, lanes(self.width), widest()
        )
        return _solved(rows, fixed, objective, penalty, symmetric(solved.gram))

    def overshoot_of(self, side: int) -> np.float32:
        return np.float32(self.overshoot if side == ITEMS else 0)

    def solve_exactly(self, equations: Array, problem: Problem, ridge: Array, rows: Array) -> float:
        bounded = (np.arange(self.width) < self.rank) & self.nonnegative
        return solve_exactly(equations, problem.diagonal, problem.free, bounded, ridge, rows)

    @property
    def exchange(self) -> Exchange:
        if self.steps is None:
            equations = 8 * self.width * (self.width + 1)
            return Exchange(1, 3 * equations, equations)
        vector = 4 * self.width
        passes = self.steps + 1  # each sends a vector and gets one back, but the last gets back a single number
        return Exchange(passes, 10 * vector, (2 * passes - 1) * vector)

    def begin(self, side: int, marginals: Marginals, own: Factors, fixed: FixedSide) -> Pending:
        problem = self.problem(side, np.empty((0, self.width), np.float32), fixed)
        weights = self.loss_weights.slope * marginals.totals + self.loss_weights.shift * marginals.counts
        ridge = self.ridge(marginals.counts, fixed.rows)
        terms = RowTerms(plain(marginals.counts, np.int32), weights.astype(np.float32), ridge.astype(np.float32))
        rows = own.rotate(fixed.basis, aligned(len(ridge), self.width))
        none = np.empty(0, np.float32)
        iterate = Iterate(rows, problem.table, problem.table, none, none, none)
        return _PendingRows(self, side, fixed, problem, terms, rows, iterate)

    def partial_sums(self, number: int, rows: int, probes: Array, parts: Parts) -> PartialSums:
        slope, shift, _ = map(np.float32, self.loss_weights)
        if self.steps is None:
            equations = np.zeros((rows, self.width + 1, self.width))
            for share, table in parts:
                equations[share.rows] += normal_equations(share.entries, slope, shift, plain(table, np.float32))
            return PartialSums(equations, 0.0)
        coefficients = Coefficients(np.float32(number == 0), slope, shift)
        if number == self.steps:
            curvatures = np.zeros(rows, np.float32)
            for share, table in parts:
                add_curvatures(share, table, probes, coefficients, curvatures)
            return PartialSums(curvatures, 0.0)
        sums = aligned(rows, self.width)
        sums[:] = 0
        loss = sum(add_share(share, table, probes, coefficients, sums) for share, table in parts)
        return PartialSums(sums, loss if number == 0 else 0.0)

    def summarise(
        self, first: BlockStatistics, second: BlockStatistics, constant: float, entries: int
    ) -> dict[str, Any]:
        return {"loss": max(constant + second.objective + first.penalty, 0.0)}

    def user_system(self, history: Csr, vectors: Array, gram: Array, others: int) -> tuple[slice, Array, Array]:
        """Which coordinates of a user are learnt, their normal equations, and each entry's part of the right side.

        history: one row of prepared values. vectors: the item of each entry. gram: of all `others` items.
        """
        slope, shift, everywhere = self.loss_weights
        learnt = slice(np.count_nonzero(self.free(USERS)))
        b = history.values.astype(np.float64)
        y = vectors[:, learnt].astype(np.float64)
        a = slope * b + shift
        system = (y.T * a) @ y + everywhere * gram[learnt, learnt]
        system.flat[:: len(system) + 1] += self.ridge(history.counts(), others)[0] + 1e-9 * system.max(initial=1)
        return learnt, system, y.T * (b - a * (vectors @ self.blank(USERS)))

    def fold_in(self, history: Csr, vectors: Array, gram: Array, others: int) -> Array:
        """The exact vector, (1, width), of a user with one row of prepared values."""
        if not self.nonnegative:
            learnt, system, parts = self.user_system(history, vectors, gram, others)
            user = self.blank(USERS)
            user[learnt] = np.linalg.solve(system, parts.sum(axis=1))
            return user[None]
        compact = history._replace(indices=np.arange(history.nnz, dtype=np.int32))
        return self.solve(
            USERS, compact, Factors.of(self.blank(USERS)[None]), vectors, FixedSide(None, gram, others)
        ).values


@dataclass(frozen=True)
class _PendingRows(Pending):
    """`done` counts the passes so far, and `objective` is that of the rows at the `start`."""

    solver: LeastSquares
    side: int
    fixed: FixedSide
    problem: Problem
    terms: RowTerms
    start: Array
    iterate: Iterate
    done: int = 0
    objective: float = 0.0

    def probes(self) -> Array:
        if self.solver.steps is None:
            return self.problem.table
        probes = self.iterate.directions if self.done else self.iterate.rows
        return probes if self.fixed.unit is None else scaled(probes, self.fixed.unit, aligned(*probes.shape))

    def advance(self, sums: PartialSums) -> Pending | Factors:
        shape = self.start.shape
        width = lanes(shape[1])
        if self.solver.steps is not None and self.done < self.solver.steps:
            new = Iterate(aligned(*shape), aligned(*shape), aligned(*shape), *np.empty((3, shape[0]), np.float32))
            totals = plain(sums.rows, np.float32)
            damped = advance(not self.done, totals, self.terms, self.problem, self.iterate, new, width)
            return replace(self, iterate=new, done=self.done + 1, objective=self.objective + sums.loss + damped)
        rows = aligned(*shape)
        rows[:] = self.start
        if self.solver.steps is None:
            objective = self.solver.solve_exactly(sums.rows.copy(), self.problem, self.terms.ridge, rows)
        else:
            curvatures = plain(sums.rows, np.float32)
            overshoot = self.solver.overshoot_of(self.side)
            gain = finish(curvatures, self.terms, self.problem, self.iterate, overshoot, rows, width)
            objective = self.objective - gain
        return _solved(rows, self.fixed, objective, _penalty(rows, self.problem, self.terms.ridge), gram_of(rows))


def _penalty(rows: Array, problem: Problem, ridge: Array) -> float:
    return float(np.einsum("ij,ij,j->i", rows, rows, problem.free).astype(np.float64) @ ridge)


def _solved(rows: Array, fixed: FixedSide, objective: float, penalty: float, gram: Array) -> Factors:
    """`rows` and their `gram` are in the fixed side's basis."""
    if fixed.basis is not None:
        gram = fixed.basis @ gram @ fixed.basis.T
    return Factors(rows, fixed.basis, BlockStatistics(gram, len(rows), objective, penalty))


@dataclass(frozen=True, kw_only=True)
class Implicit(LeastSquares):
    """Σ c (p − x·y)² over all cells, with c = 1 + α · weight and p = 1 where stored, else c = 1 and p = 0.

    With an `unobserved_weight` α₀ it is Σ_stored c (1 − x·y)² + α₀ Σ_all (x·y)² instead.
    Each row adds λ (count + α₀ · size of the other side)^`frequency_scaling` ‖row‖².
    """

    purchases: Purchases
    alpha: float
    unobserved_weight: float | None = None
    frequency_scaling: float = 0.0

    @property
    def order(self) -> tuple[int, int]:
        """Users come last, so that a stored user agrees with the same history folded in."""
        return ITEMS, USERS

    @property
    def balanced(self) -> bool:
        return not self.frequency_scaling

    def after(self, iterations: int) -> "Implicit":
        return replace(self, overshoot=OVERSHOOT) if iterations >= PLAIN_ITERATIONS else self

    @property
    def loss_weights(self) -> LossWeights:
        return LossWeights(1, -1, 1) if self.unobserved_weight is None else LossWeights(1, 0, self.unobserved_weight)

    def ridge(self, counts: Array, others: int) -> Array:
        if not self.frequency_scaling:
            return np.full(len(counts), self.regularization, np.float32)
        return self.regularization * (counts + self.loss_weights.everywhere * others) ** self.frequency_scaling

    def prepare(self, pairs: Csr) -> Csr:
        bought = self.purchases(pairs)
        with np.errstate(over="ignore"):  # the loop reports what is not finite
            confidence = bought.values * np.float32(self.alpha)
        confidence += 1
        return bought.with_values(confidence)

    def constant(self, prepared: Csr) -> float:
        return float(prepared.values.sum(dtype=np.float64))

    def start(self, side: int, first_row: int, marginals: Marginals) -> Array:
        if side == self.order[0]:
            return np.zeros((len(marginals.counts), self.width), np.float32)
        rows = random_rows(self.seed, first_row, len(marginals.counts), self.rank, self.width)
        rows *= np.float32(0.1 / self.rank**0.5)
        return rows


@dataclass(frozen=True, kw_only=True)
class Explicit(LeastSquares):
    """Σ_stored (rating − mean − x·y)² + Σ (λ · count + damping) ‖row‖².

    With biases a user is (factors, bias / a, a) and an item (factors, a, bias / a), so that both are learnt jointly.
    a is the `anchor`: the larger it is, the less the biases are penalised.
    """

    biases: bool
    mean: float  # 0 without biases
    scale: tuple[float, float]
    damping: float = 0.0
    anchor: float = 1.0

    @property
    def width(self) -> int:
        return padded(self.rank + 2 * self.biases)

    @property
    def loss_weights(self) -> LossWeights:
        return LossWeights(0, 1, 0)

    def ridge(self, counts: Array, others: int) -> Array:
        return self.regularization * counts + self.damping

    def free(self, side: int) -> Array:
        free = super().free(side)
        if self.biases:
            free[self.rank + side] = 1
        return free

    def blank(self, side: int) -> Array:
        row = super().blank(side)
        if self.biases:
            row[self.rank + 1 - side] = self.anchor
        return row

    def prepare(self, pairs: Csr) -> Csr:
        return pairs.with_values(pairs.values - np.float32(self.mean))

    def constant(self, prepared: Csr) -> float:
        return float(np.square(prepared.values).sum(dtype=np.float64))

    def start(self, side: int, first_row: int, marginals: Marginals) -> Array:
        if side == USERS:
            return np.tile(self.blank(side), (len(marginals.counts), 1))
        rows = random_rows(self.seed, first_row, len(marginals.counts), self.rank, self.width) * np.float32(0.1)
        if self.biases:
            rows[:, self.rank + ITEMS] = marginals.totals / (marginals.counts + 10) / self.anchor
        else:
            rows[:, 0] = marginals.totals / np.maximum(marginals.counts, 1)
        if self.nonnegative:
            np.abs(rows[:, : self.rank], out=rows[:, : self.rank])
        return rows + self.blank(side)

    def summarise(
        self, first: BlockStatistics, second: BlockStatistics, constant: float, entries: int
    ) -> dict[str, Any]:
        squares = max(constant + second.objective - second.penalty, 0.0)
        return super().summarise(first, second, constant, entries) | {"train_rmse": (squares / max(entries, 1)) ** 0.5}

    def squared_errors(self, ratings: Csr, users: Array, items: Array) -> float:
        """The sum of the squared errors of the predictions for these ratings, from plain tables of factors."""
        scores = pair_scores(plain(users, np.float32), plain(items, np.float32), ratings.entry_rows(), ratings.indices)
        misses = np.clip(scores + np.float32(self.mean), *self.scale) - ratings.values
        return float(np.square(misses, dtype=np.float64).sum())

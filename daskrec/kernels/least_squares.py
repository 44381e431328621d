"""The rules of implicit and explicit ALS.

Where every cell counts, both tables are turned into the eigenbasis of the fixed side's Gram matrix. That matrix is
then diagonal, so a conjugate gradient step needs no k × k product and has a good preconditioner for free.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import gram_of, pair_scores, symmetric, widest
from daskrec.kernels.exact import normal_equations, solve_exactly
from daskrec.kernels.gradients import Problem, improve
from daskrec.kernels.hashing import random_rows
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.rule import ITEMS, USERS, Factors, Rule, Shared, Sums, Work
from daskrec.kernels.simd import HALF, LANES, aligned, lanes, padded
from daskrec.kernels.stripe import Purchases

EQUATIONS = 1 << 17  # numbers in one batch of normal equations
LARGE_TABLE = 1 << 21  # numbers. A larger table outgrows the cache, and reading it takes most of the time.


class Terms(NamedTuple):
    """An entry with value b weighs slope · b + shift, and every cell, stored or not, another `everywhere`."""

    slope: float
    shift: float
    everywhere: float


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Rule):
    regularization: float
    steps: int | None  # of conjugate gradients; None solves exactly
    nonnegative: bool = False

    @property
    @abstractmethod
    def terms(self) -> Terms: ...

    @abstractmethod
    def ridge(self, counts: Array, others: int) -> Array:
        """Each row's λ, from its number of entries and the size of the other side."""

    def free(self, side: int) -> Array:
        """1 for the coordinates that are learnt, 0 for constants and padding."""
        return (np.arange(self.width) < self.rank).astype(np.float32)

    def share(self, fixed: Sums) -> Shared:
        shared = super().share(fixed)
        if not np.isfinite(fixed.gram).all():
            return shared
        if self.terms.everywhere:
            basis = np.eye(self.width)
            basis[: self.rank, : self.rank] = np.linalg.eigh(fixed.gram[: self.rank, : self.rank]).eigenvectors
            shared = Shared(basis, basis.T @ fixed.gram @ basis, fixed.rows)
        if self.steps is None or self.width == LANES or fixed.rows * self.width < LARGE_TABLE:
            return shared
        # No value exceeds its column's root mean square by more than √rows, so none overflows a half float.
        return shared._replace(unit=16 * np.sqrt(self._spread(shared) + np.float32(1e-30)))

    def _spread(self, shared: Shared) -> Array:
        """The mean square of each of the fixed side's columns, but no less than rounding may hide."""
        spread = (np.maximum(np.diagonal(shared.gram), 0) / shared.rows).astype(np.float32)
        return spread + np.float32(1e-6) * spread[: self.rank].max()

    def partial(self, long: Csr, table: Array) -> Array:
        return normal_equations(long, self.terms.slope, self.terms.shift, table)

    def solve(self, side: int, work: Work, own: Factors, table: Array, shared: Shared, long: Array) -> Factors:
        slope, shift, everywhere = map(np.float32, self.terms)
        diagonal = everywhere * np.maximum(np.diagonal(shared.gram), 0).astype(np.float32)
        problem = Problem(slope, shift, table, shared.units(), diagonal, self._spread(shared), self.free(side))
        ridge, rows = self.ridge(work.counts, shared.rows).astype(np.float32), aligned(len(work.counts), self.width)
        sums = np.array([work.constant, 0.0])  # the objective, and the ridge's part of it
        if self.steps is None:
            own.rotate(shared.basis, rows)
            for first in range(0, len(rows), size := max(EQUATIONS // self.width**2, 1)):
                some = slice(first, min(first + size, len(rows)))
                equations = self.partial(work.short.span(some.start, some.stop), table)
                sums += self._solve_exactly(equations, problem, ridge[some], rows[some])
            gram = gram_of(rows)
        else:
            turn = own.turn(shared.basis) if everywhere else np.empty((0, self.width), np.float32)
            start, upper = (plain(own.values, np.float32), turn), np.zeros((self.width,) * 2)
            sums += improve(*work.short, ridge, problem, self.steps, *start, rows, upper, lanes(self.width), widest())
            gram = symmetric(upper)
        if len(places := work.long_rows):
            exact = rows[places]
            gram -= gram_of(exact)
            sums += self._solve_exactly(long.copy(), problem, ridge[places], exact)
            gram += gram_of(exact)
            rows[places] = exact
        if shared.basis is not None:
            gram = shared.basis @ gram @ shared.basis.T
        return Factors(rows, shared.basis, Sums(gram, len(rows), int(work.counts.sum()), *sums.tolist()))

    def _solve_exactly(self, equations: Array, problem: Problem, ridge: Array, rows: Array) -> tuple[float, float]:
        if problem.table.dtype == HALF:
            equations = equations * np.outer([*problem.unit, 1], problem.unit)
        bounded = (np.arange(self.width) < self.rank) & self.nonnegative
        objective = solve_exactly(equations, problem.diagonal, problem.free, bounded, ridge, rows)
        return objective, float(np.square(rows, dtype=float) @ problem.free @ ridge)

    def summarise(self, first: Sums, second: Sums) -> dict[str, Any]:
        return {"loss": max(second.objective + first.penalty, 0.0)}

    def _user_system(self, history: Csr, vectors: Array, gram: Array, others: int) -> tuple[slice, Array, Array]:
        """Which coordinates of a user are learnt, their normal equations, and each entry's part of the right side.

        history: one row of prepared values. vectors: the item of each entry. gram: of all `others` items.
        """
        slope, shift, everywhere = self.terms
        learnt = slice(np.count_nonzero(self.free(USERS)))
        b, y = history.values.astype(np.float64), vectors[:, learnt].astype(np.float64)
        a = slope * b + shift
        system = (y.T * a) @ y + everywhere * gram[learnt, learnt]
        system.flat[:: len(system) + 1] += self.ridge(history.counts(), others)[0] + 1e-9 * system.max(initial=1)
        return learnt, system, y.T * (b - a * (vectors @ self.blank(USERS)))

    def contributions(self, history: Csr, vectors: Array, gram: Array, others: int, item: Array) -> Array:
        """What each entry adds to the product of the user's exact vector with that of an `item`."""
        learnt, system, parts = self._user_system(history, vectors, gram, others)
        return np.linalg.solve(system, item[learnt]) @ parts

    def fold_in(self, history: Csr, vectors: Array, gram: Array, others: int) -> Array:
        """The exact vector, (1, width), of a user with one row of prepared values."""
        if not self.nonnegative:
            (learnt, system, parts), user = self._user_system(history, vectors, gram, others), self.blank(USERS)
            user[learnt] = np.linalg.solve(system, parts.sum(axis=1))
            return user[None]
        compact = history._replace(indices=np.arange(history.nnz, dtype=np.int32))
        own, shared = Factors.of(self.blank(USERS)[None]), Shared(None, gram, others)
        work = Work.of(compact, 0.0)
        return self.solve(USERS, work, own, vectors, shared, self.partial(work.long, vectors)).values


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

    @property
    def terms(self) -> Terms:
        return Terms(1, -1, 1) if self.unobserved_weight is None else Terms(1, 0, self.unobserved_weight)

    def ridge(self, counts: Array, others: int) -> Array:
        if not self.frequency_scaling:
            return np.full(len(counts), self.regularization, np.float32)
        return self.regularization * (counts + self.terms.everywhere * others) ** self.frequency_scaling

    def prepare(self, pairs: Csr) -> Work:
        bought = self.purchases(pairs)
        confidence = bought.values * np.float32(self.alpha)
        confidence += 1
        return Work.of(bought.with_values(confidence), float(confidence.sum(dtype=np.float64)))

    def start(self, side: int, first_row: int, work: Work) -> Array:
        if side == self.order[0]:
            return np.zeros((len(work.counts), self.width), np.float32)
        rows = random_rows(self.seed, first_row, len(work.counts), self.rank, self.width)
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
    def terms(self) -> Terms:
        return Terms(0, 1, 0)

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

    def prepare(self, pairs: Csr) -> Work:
        centred = pairs.values - np.float32(self.mean)
        return Work.of(pairs.with_values(centred), float(np.square(centred).sum(dtype=np.float64)))

    def start(self, side: int, first_row: int, work: Work) -> Array:
        if side == USERS:
            return np.tile(self.blank(side), (len(work.counts), 1))
        rows = random_rows(self.seed, first_row, len(work.counts), self.rank, self.width) * np.float32(0.1)
        sums = work.short.row_sums(work.short.values)
        sums[work.long_rows] = work.long.row_sums(work.long.values)
        if self.biases:
            rows[:, self.rank + ITEMS] = sums / (work.counts + 10) / self.anchor
        else:
            rows[:, 0] = sums / np.maximum(work.counts, 1)
        if self.nonnegative:
            np.abs(rows[:, : self.rank], out=rows[:, : self.rank])
        return rows + self.blank(side)

    def summarise(self, first: Sums, second: Sums) -> dict[str, Any]:
        squares = max(second.objective - second.penalty, 0.0)
        return super().summarise(first, second) | {"train_rmse": (squares / max(second.entries, 1)) ** 0.5}

    def prepare_held_out(self, pairs: Csr) -> Work:
        """For `errors`, which scores long rows like any other."""
        centred = pairs.with_values(pairs.values - np.float32(self.mean))
        return Work(centred, np.empty(0, np.intp), Csr.empty(0), pairs.counts(), 0.0)

    def errors(self, side: int, work: Work, own: Factors, table: Array, shared: Shared, long: Array) -> Array:
        """The sum of the squared errors of the predictions for `work`, and their number."""
        rows = own.rotate(shared.basis, np.empty_like(own.values))
        scores = pair_scores(rows * shared.units(), table, work.short.entry_rows(), work.short.indices)
        misses = np.clip(scores, self.scale[0] - self.mean, self.scale[1] - self.mean) - work.short.values
        return np.array([np.square(misses, dtype=np.float64).sum(), work.short.nnz])

"""What the alternating loop needs to know about a model: how to update one side's rows while the other side is fixed.

A solver offers two ways to do that, with the same result up to rounding. `solve` needs the whole fixed table. `begin`
needs only sums over the entries, which can be taken wherever the blocks of that table are.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import gram_of, multiply, scaled
from daskrec.kernels.jit import Array
from daskrec.kernels.shares import Share
from daskrec.kernels.simd import HALF, aligned, padded

USERS, ITEMS = 0, 1
Parts = Iterable[tuple[Share, Array]]


class Marginals(NamedTuple):
    """The number of entries in each row, and the sum of their prepared values."""

    counts: Array
    totals: Array

    @classmethod
    def of(cls, block: Csr) -> "Marginals":
        counts = block.counts()
        totals = np.zeros(len(counts))
        filled = counts > 0
        totals[filled] = np.add.reduceat(block.values, block.indptr[:-1][filled], dtype=np.float64)
        return cls(counts.astype(np.int32), totals)

    @classmethod
    def of_shares(cls, shares: Sequence[Share], start: int, stop: int) -> "Marginals":
        """The marginals of the rows from `start` up to `stop`, summed over the shares."""
        whole = cls(np.zeros(stop - start, np.int32), np.zeros(stop - start))
        for share in shares:
            rows, entries = share.span(start, stop)
            for total, part in zip(whole, cls.of(entries), strict=True):
                total[rows] += part
        return whole

    @classmethod
    def total(cls, parts: Sequence["Marginals"]) -> "Marginals":
        return cls(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


class BlockStatistics(NamedTuple):
    """What a block of factors adds to the next half-step and to the loss.

    gram: a solver that uses only its diagonal may leave out the rest.
    objective: the loss without its constant, and without the other side's penalty.
    """

    gram: Array
    rows: int = 0
    objective: float = 0.0
    penalty: float = 0.0
    change: float = 0.0

    @classmethod
    def total(cls, parts: Sequence["BlockStatistics"]) -> "BlockStatistics":
        return cls(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]

    def times(self, matrix: Array) -> "BlockStatistics":
        """The statistics that the factors have after they are multiplied by a symmetric matrix."""
        return self._replace(gram=matrix @ self.gram @ matrix)


@dataclass(frozen=True)
class Factors:
    """A block of factors, `values @ basis.T`. Each block stays in the basis in which it was last solved."""

    values: Array
    basis: Array | None
    statistics: BlockStatistics

    @classmethod
    def of(cls, values: Array) -> "Factors":
        values = np.require(values, np.float32, ["C", "W"])
        return cls(values, None, BlockStatistics(gram_of(values), len(values)))

    def rotate(self, basis: Array | None, out: Array) -> Array:
        """Write the rows, expressed in another basis, into `out`."""
        if self.basis is None and basis is None:
            out[:] = self.values
            return out
        return multiply(self.values, self.rotation(basis), out)

    def rotation(self, basis: Array | None) -> Array:
        """The matrix that expresses `values` in another basis."""
        back = np.eye(self.values.shape[1]) if self.basis is None else self.basis.T
        return np.ascontiguousarray(back if basis is None else back @ basis, np.float32)

    def times(self, matrix: Array) -> "Factors":
        """These factors times a symmetric matrix. No row is touched."""
        basis = matrix if self.basis is None else matrix @ self.basis
        return Factors(self.values, basis, self.statistics.times(matrix))

    def unrotated(self) -> Array:
        """The factors themselves, without a basis."""
        return self.values if self.basis is None else self.rotate(None, np.empty_like(self.values))


class FixedSide(NamedTuple):
    """The fixed side as a whole: the basis in which its rows are packed, and its Gram matrix in that basis.

    With a `unit` for each column, the rows are packed as half floats, in those units.
    """

    basis: Array | None
    gram: Array
    rows: int
    unit: Array | None = None

    def table(self, rows: int) -> Array:
        """An empty table for this many packed rows."""
        return aligned(rows, len(self.gram), np.float32 if self.unit is None else HALF)

    def pack(self, block: Factors, out: Array | None = None) -> Array:
        """A block's rows in the form that the kernels read."""
        if out is None and self.unit is None and self.basis is None and block.basis is None:
            return block.values
        out = self.table(len(block.values)) if out is None else out
        if self.unit is None:
            return block.rotate(self.basis, out)
        if self.basis is None and block.basis is None:
            return scaled(block.values, 1 / self.unit, out)
        return multiply(block.values, block.rotation(self.basis) / self.unit, out)

    def units(self) -> Array:
        return np.ones(len(self.gram), np.float32) if self.unit is None else self.unit


class PartialSums(NamedTuple):
    """What some of the entries add to one pass: a sum for each row, and to the loss."""

    rows: Array
    loss: float

    @classmethod
    def total(cls, parts: Sequence["PartialSums"]) -> "PartialSums":
        rows, loss = parts[0]
        for number in range(1, len(parts)):
            part = parts[number]
            rows = np.add(rows, part.rows, out=rows if number > 1 else None)
            loss += part.loss
        return cls(rows, loss)


class Pending(ABC):
    """A block of rows part of the way through a half-step. It never changes, since a task may be run again."""

    @abstractmethod
    def probes(self) -> Array:
        """What the next pass needs to know of each row: (m, k), or (0, k) for nothing."""

    @abstractmethod
    def advance(self, sums: PartialSums) -> "Pending | Factors":
        """Take in a pass over all the entries. After the last pass, this gives the solved rows."""


class Exchange(NamedTuple):
    """What a half-step by partial sums takes.

    passes: over the entries. row_bytes: of working memory for a row. sent_bytes: for a row, over all passes, between
    its owner and one other worker.
    """

    passes: int
    row_bytes: int
    sent_bytes: int


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    rank: int
    seed: int

    @property
    def width(self) -> int:
        return padded(self.rank)

    @property
    def order(self) -> tuple[int, int]:
        """The sides, in the order in which an iteration solves them."""
        return USERS, ITEMS

    @property
    def balanced(self) -> bool:
        """Whether each iteration starts with `balance`."""
        return False

    def after(self, iterations: int) -> "Solver":
        """The solver for the iteration that follows this many of them."""
        return self

    def balance(self, users: BlockStatistics, items: BlockStatistics) -> tuple[Array, Array]:
        """S⁻¹ for the users and S for the items, which keep every product and give the least ‖U S⁻¹‖² + ‖V S‖².

        Alternating alone takes many iterations to share the penalty out. At the minimum both Gram matrices are equal.
        """
        scaling = np.eye(self.width)
        part = np.s_[: self.rank, : self.rank]
        grams = users.gram[part], items.gram[part]
        if all(0 < np.trace(gram) < np.inf for gram in grams):
            floor = 1e-6 * np.eye(self.rank) * max(np.trace(gram) for gram in grams) / self.rank
            root = _power(grams[ITEMS] + floor, 0.5)
            inverse = _power(grams[ITEMS] + floor, -0.5)
            scaling[part] = _power(inverse @ _power(root @ (grams[USERS] + floor) @ root, 0.5) @ inverse, 0.5)
        return np.linalg.inv(scaling), scaling

    @abstractmethod
    def prepare(self, pairs: Csr) -> Csr:
        """The entries that count, with the values that the solver reads."""

    @abstractmethod
    def constant(self, prepared: Csr) -> float:
        """The part of these entries' loss that no factor changes."""

    @abstractmethod
    def start(self, side: int, first_row: int, marginals: Marginals) -> Array:
        """Starting factors, (rows, width), which depend on the seed and the row alone."""

    def blank(self, side: int) -> Array:
        """A row that has learnt nothing yet."""
        return np.zeros(self.width, np.float32)

    def packed_bytes(self, rows: int) -> int:
        """The size of a fixed table of this many rows, once it is packed."""
        return 4 * self.width * rows

    def fixed_side(self, fixed: BlockStatistics) -> FixedSide:
        return FixedSide(None, fixed.gram, fixed.rows)

    @abstractmethod
    def solve(self, side: int, block: Csr, own: Factors, table: Array, fixed: FixedSide) -> Factors:
        """Update the rows of a prepared block against the whole packed `table`."""

    @property
    @abstractmethod
    def exchange(self) -> Exchange: ...

    @abstractmethod
    def begin(self, side: int, marginals: Marginals, own: Factors, fixed: FixedSide) -> Pending:
        """Start to update rows by partial sums."""

    @abstractmethod
    def partial_sums(self, number: int, rows: int, probes: Array, parts: Parts) -> PartialSums:
        """Pass `number`, from 0, for this many rows. `parts` yields each Share with its block of the packed table."""

    @abstractmethod
    def summarise(
        self, first: BlockStatistics, second: BlockStatistics, constant: float, entries: int
    ) -> dict[str, Any]:
        """One row of the history, from the sides in the order in which they were solved."""


def _power(matrix: Array, exponent: float) -> Array:
    """Raise a symmetric positive definite matrix to a power."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-15 * values[-1]) ** exponent) @ vectors.T

"""What the alternating loop needs to know about a model: how to update one side's rows, given the other's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import gram_of, multiply, scaled
from daskrec.kernels.jit import Array
from daskrec.kernels.simd import HALF, aligned, padded

USERS, ITEMS = 0, 1
LONG_ROW = 1 << 17  # entries. A longer row is summed in parts, so that no task needs all the vectors that it names.


@dataclass(frozen=True)
class Work:
    """A stripe with a rule's own values in it, and the long rows set apart."""

    short: Csr  # every row, the long ones emptied
    long_rows: Array
    long: Csr
    counts: Array
    constant: float  # the part of the loss that no factor changes

    @classmethod
    def of(cls, block: Csr, constant: float) -> "Work":
        counts = block.counts().astype(np.int32)
        long = counts > LONG_ROW
        if not len(rows := np.flatnonzero(long)):
            return cls(block, rows, Csr.empty(0), counts, constant)
        return cls(block.where(np.repeat(~long, counts)), rows, block.rows(rows), counts, constant)


class Sums(NamedTuple):
    """What a block of factors adds to the next half-step and to the loss.

    Of `gram`, a rule that uses only the diagonal may leave out the rest.
    """

    gram: Array
    rows: int = 0
    entries: int = 0
    objective: float = 0.0
    penalty: float = 0.0
    change: float = 0.0

    @classmethod
    def total(cls, parts: Sequence["Sums"]) -> "Sums":
        return cls(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Factors:
    """A block of factors, `values @ basis.T`. Each block stays in the basis in which it was last solved."""

    values: Array
    basis: Array | None
    sums: Sums

    @classmethod
    def of(cls, values: Array) -> "Factors":
        values = np.require(values, np.float32, ["C", "W"])
        return cls(values, None, Sums(gram_of(values), len(values)))

    def rotate(self, basis: Array | None, out: Array, rows: slice | Array = slice(None)) -> Array:
        """Write some rows, expressed in another basis, into `out`."""
        if self.basis is None and basis is None:
            out[:] = self.values[rows]
            return out
        return multiply(self.values[rows], self.turn(basis), out)

    def turn(self, basis: Array | None) -> Array:
        """The matrix that expresses `values` in another basis."""
        back = np.eye(self.values.shape[1]) if self.basis is None else self.basis.T
        return np.ascontiguousarray(back if basis is None else back @ basis, np.float32)

    def times(self, matrices: Sequence[Array], side: int) -> "Factors":
        """These factors times a symmetric matrix, matrices[side]. No row is touched."""
        matrix = matrices[side]
        basis = matrix if self.basis is None else matrix @ self.basis
        return Factors(self.values, basis, self.sums._replace(gram=matrix @ self.sums.gram @ matrix))

    def plain(self) -> Array:
        return self.values if self.basis is None else self.rotate(None, np.empty_like(self.values))


class Shared(NamedTuple):
    """The fixed side as a whole: the basis in which its rows are handed over, and its Gram matrix in that basis.

    With a `unit` for each column, the rows are handed over as half floats, in those units.
    """

    basis: Array | None
    gram: Array
    rows: int
    unit: Array | None = None

    def table(self, rows: int) -> Array:
        """Room for so many of the rows."""
        return aligned(rows, len(self.gram), np.float32 if self.unit is None else HALF)

    def hand_over(self, block: Factors, out: Array, rows: slice | Array = slice(None)) -> Array:
        if self.unit is None:
            return block.rotate(self.basis, out, rows)
        if self.basis is None and block.basis is None:
            return scaled(block.values[rows], 1 / self.unit, out)
        return multiply(block.values[rows], block.turn(self.basis) / self.unit, out)

    def units(self) -> Array:
        return np.ones(len(self.gram), np.float32) if self.unit is None else self.unit


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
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

    def balance(self, users: Sequence[Sums], items: Sequence[Sums]) -> tuple[Array, Array]:
        """S⁻¹ for the users and S for the items, which keep every product and give the least ‖U S⁻¹‖² + ‖V S‖².

        Alternating alone takes many iterations to share the penalty out. At the minimum both Gram matrices are equal.
        """
        turn, part = np.eye(self.width), np.s_[: self.rank, : self.rank]
        grams = [Sums.total(list(side)).gram[part] for side in (users, items)]
        if all(0 < np.trace(gram) < np.inf for gram in grams):
            floor = 1e-6 * np.eye(self.rank) * max(np.trace(gram) for gram in grams) / self.rank
            root, inverse = _power(grams[ITEMS] + floor, 0.5), _power(grams[ITEMS] + floor, -0.5)
            turn[part] = _power(inverse @ _power(root @ (grams[USERS] + floor) @ root, 0.5) @ inverse, 0.5)
        return np.linalg.inv(turn), turn

    @abstractmethod
    def prepare(self, pairs: Csr) -> Work: ...

    @abstractmethod
    def start(self, side: int, first_row: int, work: Work) -> Array:
        """Starting factors, (rows, width), which depend on the seed and the row alone."""

    def blank(self, side: int) -> Array:
        """A row that has learnt nothing yet."""
        return np.zeros(self.width, np.float32)

    def share(self, fixed: Sums) -> Shared:
        return Shared(None, fixed.gram, fixed.rows)

    @abstractmethod
    def partial(self, long: Csr, table: Array) -> Array:
        """Whatever `solve` needs of the long rows, in a form that adds up over any split of their entries."""

    @abstractmethod
    def solve(self, side: int, work: Work, own: Factors, table: Array, shared: Shared, long: Array) -> Factors: ...

    @abstractmethod
    def summarise(self, first: Sums, second: Sums) -> dict[str, Any]:
        """One row of the history, from the sides in the order in which they were solved."""


def _power(matrix: Array, exponent: float) -> Array:
    """Of a symmetric positive definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-15 * values[-1]) ** exponent) @ vectors.T

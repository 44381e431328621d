"""The terms that `explain` shows. Each is computed from its own definition, never as what the others leave over."""

from typing import NamedTuple

NO_ITEM = -1
ROUNDING = 1e-5  # of the size of a score's terms, which are computed from float32 tables


class Term(NamedTuple):
    """One addend of a score: the part of the model, the code of the past item that it is due to, and its size."""

    part: str
    item: int
    amount: float


def unconverged(gap: float, terms: list[Term]) -> list[Term]:
    """A term for the gap between the stored vector's score and the exact solution's, unless it is only rounding."""
    size = sum(abs(term.amount) for term in terms)
    return [Term("unconverged", NO_ITEM, gap)] if abs(gap) > ROUNDING * size else []


def cut_to_scale(prediction: float, scale: tuple[float, float]) -> list[Term]:
    """A term for what brings a raw prediction within the rating scale, unless it is there already."""
    lowest, highest = scale
    cut = min(max(prediction, lowest), highest) - prediction
    return [Term("cut to scale", NO_ITEM, cut)] if cut else []

"""The terms that `explain` shows. Each is computed from its own definition, never as what the others leave over."""

import numpy as np

from daskrec.kernels.jit import Array

Term = tuple[str, int, float]  # the part of the model, the code of the past item that it is due to, and the amount
NO_ITEM = -1
ROUNDING = 1e-5  # of the size of a score's terms, which are computed from float32 tables


def unconverged(gap: float, amounts: Array) -> list[Term]:
    """A term for how far the stored vector's score is from the exact solution's `amounts`, unless that is rounding."""
    return [("unconverged", NO_ITEM, gap)] if abs(gap) > ROUNDING * np.abs(amounts).sum() else []


def cut_to_scale(prediction: float, scale: tuple[float, float]) -> list[Term]:
    """A term for what brings a raw prediction within the rating scale, unless it is there already."""
    lowest, highest = scale
    cut = min(max(prediction, lowest), highest) - prediction
    return [("cut to scale", NO_ITEM, cut)] if cut else []

"""Non-negative matrix factorisation."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec.engine.alternate import EarlyStopping
from daskrec.engine.training import History
from daskrec.errors import SettingError
from daskrec.kernels.nmf import NonNegative
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.models.alternating import AlternatingModel
from daskrec.models.factors import FactorParameters
from daskrec.models.fitted import Fitted
from daskrec.models.segments import Segments, segments
from daskrec.models.settings import LARGEST_RANK, MOST_ITERATIONS, SCALES, choice, number, whole
from daskrec.ranking.rules import by_item
from daskrec.ranking.scorer import ScoreTransform

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTTED_COMPONENTS = 16  # unless others are asked for


@dataclass(kw_only=True, eq=False)
class NMF(AlternatingModel):
    """Non-negative matrix factorisation: it minimises ‖scale(X) − U Vᵀ‖² over all cells, with U, V ≥ 0.

    solver: "hals" (Cichocki and Phan, 2009), or "mu", the multiplicative updates of Lee and Seung (2001).
    tol: stop once an iteration changes the loss by less than this fraction. 0 runs every iteration.
    patience: stop after this many iterations without a new low of ‖ΔU‖·‖ΔV‖.
    """

    name = "nmf"

    factors: int = whole(16, high=LARGEST_RANK)
    iterations: int = whole(100, high=MOST_ITERATIONS)
    seed: int = whole(0, low=0)
    scale: str = choice("log", SCALES)
    solver: str = choice("hals", ("hals", "mu"))
    tol: float = number(1e-5)
    patience: int = whole(20)
    liked_from: float | None = number(None, low=-math.inf)

    def _solver(self, matrix: Interactions) -> NonNegative:
        purchases = matrix.purchases(self.scale, self.liked_from)
        typical = matrix.facts.mean if self.scale == "linear" and purchases.liked_from is None else 1.0
        mean = typical * matrix.nnz / (matrix.shape[0] * matrix.shape[1])
        return NonNegative(
            rank=self.factors, seed=self.seed, purchases=purchases, multiplicative=self.solver == "mu", mean=mean
        )

    def _stopping(self, history: History) -> EarlyStopping:
        if not self.tol or len(history) < 3:
            return EarlyStopping()
        before, now = history[-2]["loss"], history[-1]["loss"]
        # From a random start the loss lingers before it falls, so a small change counts only while changes shrink.
        settled = abs(before - now) <= min(self.tol * before, abs(history[-3]["loss"] - before))
        since_low = len(history) - 1 - int(np.argmin([row["change"] for row in history]))
        return EarlyStopping(stop=settled or since_low >= self.patience)

    def _score_transform(self, fitted: Fitted[FactorParameters]) -> ScoreTransform:
        return ScoreTransform(floor=1e-30)

    def segments(self, names: Any = None, n: int = 5, *, exact_ids: bool = False) -> Segments:
        """Put each user in the segment of the component that explains most of their purchases.

        names: a dict or a Series that gives the name of each item id. n: how many leading products describe a segment.
        """
        return segments(self.fitted, names, n, exact_ids)

    def plot_components(
        self, n: int = 8, names: Any = None, components: Any = None, *, exact_ids: bool = False
    ) -> "Figure":
        """The n heaviest items of each of `components`, by default the first 16. Needs matplotlib.

        names: a dict or a Series that gives the name of each item id. exact_ids: as in `recommend`.
        """
        from daskrec.reporting import plots

        n = Limits(int, 1, 100).checked("n", n)
        factors = self.item_factors
        rank = factors.shape[1]
        asked = (
            range(min(rank, PLOTTED_COMPONENTS)) if components is None else np.atleast_1d(np.array(components, object))
        )
        chosen = [Limits(int, 0, rank - 1).checked("A component", component) for component in asked]
        if not chosen:
            raise SettingError("components is empty. Name some, or leave it out.")
        items = self.fitted.matrix.item_ids
        titles = pa.nulls(len(items)) if names is None else by_item(items, names, "names", exact_ids)
        leading = []
        for component in chosen:
            top = factors.iloc[:, component].reset_index(drop=True).nlargest(n)
            top = top[top > 0]
            labels = [titles[code].as_py() or str(factors.index[code]) for code in top.index]
            leading.append((component, labels, top.to_numpy()))
        return plots.components(leading, n)

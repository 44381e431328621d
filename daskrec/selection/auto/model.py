"""The model itself: its settings, and which of its two kinds of blend answers."""

import hashlib
import logging
import math
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from daskrec.engine.progress import accounted_as
from daskrec.engine.training import Progress
from daskrec.errors import SettingError
from daskrec.ingest import Log
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions, Model
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid.features import Features, feature_tables, with_described
from daskrec.models.hybrid.training import LOSSES
from daskrec.models.neighbourhood import MOST_NEIGHBOURS
from daskrec.models.settings import LARGEST_RANK, MOST_ITERATIONS, SCALES, choice, flag, number, whole
from daskrec.selection.auto import purchases, ratings
from daskrec.selection.auto.nesting import AutoParameters
from daskrec.selection.auto.summary import summary
from daskrec.storage.outputs import PathLike

if TYPE_CHECKING:
    import pandas as pd

OUTGROWN = 1.5  # an update validates afresh once the matrix has this many times the pairs of the last validation


@dataclass(kw_only=True, eq=False)
class Auto(Model[AutoParameters]):
    """Validates on the log itself, picks settings, blends several models, and refits them on everything.

    It keeps to any setting that is given. factors, regularization, alpha, iterations, scale, solver, biases and
    nonnegative are ALS's, neighbours is ItemKNN's, and loss and epochs are Hybrid's, which reads the features.
    liked_from: on ratings, make lists of what will be rated this or higher, instead of predicting the ratings.
    """

    name = "auto"
    parameters_type = AutoParameters
    takes = frozenset({"user_features", "item_features", "exact_ids"})

    factors: int | None = whole(None, high=LARGEST_RANK - 1)
    regularization: float | None = number(None)
    alpha: float | None = number(None)
    iterations: int | None = whole(None, high=MOST_ITERATIONS)
    scale: str | None = choice(None, SCALES)
    solver: str | None = choice(None, ("cg", "exact"))
    biases: bool | None = flag(None)
    nonnegative: bool | None = flag(None)
    neighbours: int | None = whole(None, high=MOST_NEIGHBOURS)
    loss: str | None = choice(None, tuple(LOSSES))
    epochs: int | None = whole(None, high=MOST_ITERATIONS)
    liked_from: float | None = number(None, low=-math.inf)
    seed: int = whole(0, low=0)

    def fit(
        self,
        data: Interactions | Log,
        user_features: "pd.DataFrame | None" = None,
        item_features: "pd.DataFrame | None" = None,
        *,
        checkpoint: PathLike | None = None,
        exact_ids: bool = False,
    ) -> Self:
        """Features are DataFrames indexed by id. Their users and items need not be in the log.

        exact_ids: ids of a table that differ from the log's only by zeros or rounding really are other ids.
        """
        tables = feature_tables(data, user_features, item_features)
        described = any(table is not None for table in tables)
        if not described:
            self._check_hybrid_settings()
        matrix = with_described(self._matrix_of(data, checkpoint), tables, exact_ids)
        # Tables that do not suit the log are refused here, before any training.
        Features.of(tables[USERS], matrix, USERS)
        Features.of(tables[ITEMS], matrix, ITEMS)
        with accounted_as(f"train {self.name}"):
            digest = checkpoint and described and _digest(user_features, item_features)
            return self._set_state(matrix, self._learn(matrix, checkpoint, tables if described else None, digest))

    def _check_hybrid_settings(self) -> None:
        """Without features there is no Hybrid part for its settings to go to."""
        if self.loss is not None:
            raise SettingError("loss is for the part of Auto that reads features. Give features, or use Hybrid.")
        if self.epochs is None:
            return
        unused = "epochs is for the part of Auto that reads features, and none were given."
        if self.iterations is None:
            raise SettingError(f"{unused} To set the length of training, give iterations (--iterations).")
        logging.getLogger("daskrec").warning("%s Auto trains for its %d iterations.", unused, self.iterations)

    def check_kind(self, kind: str) -> None:
        predicts = kind == "rating" and self.liked_from is None
        job = "predicts ratings, unless liked_from is given" if predicts else "ranks purchases"
        for name in ("alpha", "scale") if predicts else ("biases", "nonnegative"):
            if getattr(self, name) is not None:
                raise SettingError(f"{name} does not apply: on this log Auto {job}.")
        if self.loss is not None and (self.loss == "squared") != predicts:
            raise SettingError(f'loss="{self.loss}" does not apply: on this log Auto {job}.')

    def predicts_ratings(self, matrix: Interactions) -> bool:
        return matrix.facts.kind == "rating" and self.liked_from is None

    def _blend(self, matrix: Interactions) -> ModuleType:
        return ratings if self.predicts_ratings(matrix) else purchases

    def _fit(self, matrix: Interactions, options: FitOptions) -> AutoParameters:
        return self._learn(matrix, options.checkpoint, options.features if any(options.features) else None)

    def _learn(
        self, matrix: Interactions, checkpoint: PathLike | None = None, tables: Any = None, feature_data: Any = None
    ) -> AutoParameters:
        """The checkpoint keeps what validation settled. Each part's last fit has a checkpoint inside it."""
        blend, saved = self._blend(matrix), self._checkpoint_folder(checkpoint, matrix, feature_data=feature_data)
        given = {name: value for name, value in self.get_params().items() if value is not None}
        with serial_blas():
            if progress := saved and saved.load():
                plan = progress.history[0]
            else:
                plan = blend.validate(matrix, given, tables)
                if saved:
                    saved.save(Progress([], [plan]))
            learnt = blend.fit(matrix, plan, tables, checkpoint)
        learnt.facts |= {"validated_pairs": matrix.nnz, "described": tables is not None}
        return AutoParameters.from_named(learnt)

    def _warm_fit(self, fitted: Fitted, matrix: Interactions) -> AutoParameters:
        """What validation settled stays, until the log has outgrown it. The tables of features are not kept, so a
        model that has them never validates afresh."""
        kept = {name: fitted.named.facts[name] for name in ("validated_pairs", "described")}
        if matrix.nnz > OUTGROWN * kept["validated_pairs"] and not kept["described"]:
            return self._learn(matrix)
        learnt = self._blend(matrix).relearn(fitted, matrix)
        learnt.facts |= kept
        return AutoParameters.from_named(learnt)

    def _scorer(self, fitted: Fitted, repeats: bool = False) -> Any:
        """New items and a user's own are scored on one scale, so both kinds of list have the same scorer."""
        return self._blend(fitted.matrix).scorer(fitted)

    def _fold_in(self, fitted: Fitted, block: MatrixBlock) -> dict[str, Array]:
        return self._blend(fitted.matrix).fold_in(fitted, block)

    def _nearest(self, fitted: Fitted, side: int, codes: Array, n: int) -> tuple[Array, Array]:
        return self._blend(fitted.matrix).nearest(fitted, side, codes, n)

    def _contributions(self, fitted: Fitted, user: int, item: int) -> list[tuple[str, int, float]]:
        return self._blend(fitted.matrix).contributions(fitted, user, item)

    def summary(self) -> str:
        """What it chose, and how that scored against the baselines."""
        return summary(self.fitted)

    @property
    def validation(self) -> "pd.DataFrame":
        """The figures of the summary: model, measure, value, the ends of its 95% interval, and the users asked."""
        import pandas as pd

        scores = self.fitted.named.facts["report"].get("scores", [])
        return pd.DataFrame(scores, columns=["model", "measure", "value", "low", "high", "users"])

    @property
    def chosen(self) -> dict[str, dict[str, Any]]:
        """The settings of each part."""
        return {name: dict(part["settings"]) for name, part in self.fitted.named.facts["parts"].items()}


def _digest(*frames: "pd.DataFrame | None") -> str:
    import dask

    text = (b"" if frame is None else frame.to_csv().encode() for frame in dask.compute(*frames))
    return hashlib.sha256(b"\0".join(text)).hexdigest()[:32]

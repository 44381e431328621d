"""The model itself: its settings, and which of its two kinds of blend answers."""

import logging
import math
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

from daskrec import engine
from daskrec.auto import explaining, newcomers, purchases, ratings, similar, stages
from daskrec.auto.effort import effort_for
from daskrec.auto.parameters import (
    FACTORS,
    FEATURES,
    NEIGHBOURS,
    AutoParameters,
    BlendParameters,
    RatingParameters,
    fitted_part,
)
from daskrec.auto.reasons import BlendReasons
from daskrec.auto.report import Figure
from daskrec.auto.summary import summary
from daskrec.errors import SettingError
from daskrec.ingest import Log
from daskrec.io.results import Results
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import ITEMS, USERS
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions, Model
from daskrec.models.factors import FactorModel
from daskrec.models.fitted import Fitted
from daskrec.models.hybrid.features import SideFeatures, digest_of, feature_tables, with_described
from daskrec.models.hybrid.training import LOSSES
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.neighbourhood import MOST_NEIGHBOURS
from daskrec.models.reasons import Reasons
from daskrec.models.settings import LARGEST_RANK, MOST_ITERATIONS, SCALES, choice, flag, number, whole
from daskrec.models.terms import Term
from daskrec.ranking.scorer import Scorer
from daskrec.storage.outputs import PathLike

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

OUTGROWN = 1.5  # an update validates afresh once the matrix has this many times the pairs of the last validation


@dataclass(kw_only=True, eq=False)
class Auto(Model[AutoParameters]):
    """Validates on the log itself, picks settings, blends several models, and refits them on everything.

    It keeps to any setting that is given. factors, regularization, alpha, iterations, scale, solver, biases and
    nonnegative are ALS's, neighbours is the item-to-item tables', and loss and epochs are Hybrid's, which reads the
    features.
    liked_from: on ratings, make lists of what will be rated this or higher, instead of predicting the ratings.
    """

    name = "auto"
    folds_in_batches = True
    parameters_type = AutoParameters
    parameters_variants = BlendParameters, RatingParameters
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
        if not any(tables):
            self._check_hybrid_settings()
        matrix = with_described(self._matrix_of(data, checkpoint).with_event_weights(None), tables, exact_ids)
        return self._train(matrix, FitOptions(checkpoint=checkpoint, features=(tables[USERS], tables[ITEMS])))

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

    def _fit(self, matrix: Interactions, options: FitOptions) -> AutoParameters:
        """The checkpoint keeps what validation settled. Each part's last fit has a checkpoint inside it."""
        described = any(options.features)
        digest = None
        if described:  # tables that do not suit the log are refused here, before any training
            features = [SideFeatures.of(options.features[side], matrix, side) for side in (USERS, ITEMS)]
            digest = options.checkpoint and digest_of(features)
        saved = self._checkpoint_folder(options.checkpoint, matrix, feature_data=digest)
        given = {name: value for name, value in self.get_params().items() if value is not None}
        parameters: AutoParameters
        predicts = self.predicts_ratings(matrix)
        plan = ratings.plan(matrix, given, options) if predicts else stages.fit(effort_for(matrix))
        with engine.stage(f"train {self.name}", plan=plan):
            if predicts:
                parameters = ratings.fit(matrix, given, options, saved)
            else:
                parameters = purchases.fit(Auto(**given), matrix, given, options, saved)
        return replace(parameters, validated_pairs=matrix.nnz, described=described)

    def _warm_fit(self, fitted: Fitted[Any], matrix: Interactions) -> AutoParameters:
        """What validation settled stays, until the log has outgrown it.

        The tables of features are not kept, so a model that has them never validates afresh.
        """
        if matrix.nnz > OUTGROWN * fitted.parameters.validated_pairs and not fitted.parameters.described:
            return self._fit(matrix, FitOptions())
        return purchases.update(fitted, matrix) if _ranks(fitted) else ratings.update(fitted, matrix)

    def _scorer(self, fitted: Fitted[Any], repeats: bool) -> Scorer:
        return purchases.scorer(fitted, repeats) if _ranks(fitted) else ratings.scorer(fitted)

    def _fold_in(self, fitted: Fitted[Any], block: MatrixBlock, user: int | None = None) -> dict[str, Array]:
        return purchases.fold_in(fitted, block, user) if _ranks(fitted) else ratings.fold_in(fitted, block, user)

    def _fold_in_reads_user(self, fitted: Fitted[Any]) -> bool:
        return fitted.parameters.features is not None

    def _fold_in_known(self, fitted: Fitted[Any], block: MatrixBlock, user: int) -> dict[str, Array]:
        return self._fold_in(fitted, block, user)

    def _nearest(self, fitted: Fitted[Any], side: int, codes: Array, n: int) -> tuple[Array, Array]:
        if not _ranks(fitted):
            first, *_ = ratings.members_of(fitted).values()
            return first.nearest(side, codes, n)
        return similar.similar_users(fitted, codes, n) if side == USERS else similar.similar_items(fitted, codes, n)

    def _similarity(self, fitted: Fitted[Any]) -> Scorer:
        if _ranks(fitted):
            return similar.BlendSimilarity.of(fitted)
        first, *_ = ratings.members_of(fitted).values()
        return first.similarity()

    def _similarity_reads_users(self, fitted: Fitted[Any]) -> bool:
        return not _ranks(fitted)

    def _contributions(self, fitted: Fitted[Any], user: int, item: int) -> list[Term]:
        return (explaining if _ranks(fitted) else ratings).contributions(fitted, user, item)  # type: ignore[no-any-return]

    def _reasons(self, fitted: Fitted[Any], repeats: bool) -> Reasons:
        return BlendReasons.of(fitted, repeats) if _ranks(fitted) else super()._reasons(fitted, repeats)

    def add_users(self, features: "pd.DataFrame", *, exact_ids: bool = False) -> Self:
        """Know these users by their features, with no training. Users that the model has get the new values."""
        fitted = self.fitted
        hybrid = newcomers.hybrid_of(fitted).add_users(features, exact_ids=exact_ids)
        return self._extend(fitted, *newcomers.added(fitted, hybrid))

    def add_items(self, features: "pd.DataFrame", *, exact_ids: bool = False) -> Self:
        """Know these items by their features, with no training. Items that the model has get the new values."""
        fitted = self.fitted
        hybrid = newcomers.hybrid_of(fitted).add_items(features, exact_ids=exact_ids)
        return self._extend(fitted, *newcomers.added(fitted, hybrid))

    @property
    def unseen_values(self) -> dict[str, dict[str, int]]:
        """For "user" and "item", by column: how many values of the last table given were ignored as unknown."""
        return newcomers.hybrid_of(self.fitted).unseen_values

    def embeddings(self, side: str, normalize: bool = True) -> "dd.DataFrame":
        """The factors of the "users" or the "items" as a lazy Dask DataFrame: the id, then a column for each factor.

        With `normalize` each vector has length 1. That of a user or an item without a purchase is zero.
        """
        return self.vectors(side, normalize).to_dask()

    def vectors(self, side: str, normalize: bool = True) -> Results:
        """`embeddings`, to be written to a file with `.write(path)`."""
        fitted: Fitted[Any] = self.fitted
        parts = [fitted_part(fitted, FACTORS, ImplicitALS)] if _ranks(fitted) else ratings.members_of(fitted).values()
        for part in parts:
            model = replace(part, inputs=fitted.inputs).as_model()
            if isinstance(model, FactorModel):
                return model.vectors(side, normalize)
        raise SettingError("This Auto kept only neighbours, so it has no vectors. Train ExplicitALS for those.")

    def _summary(self) -> str:
        """What it chose, and how that scored against the baselines."""
        return summary(self.fitted)

    @property
    def validation(self) -> "pd.DataFrame":
        """The summary's figures: model, measure, value, its 95% interval, the number of users, and coverage."""
        import pandas as pd

        figures = [asdict(figure) for figure in self.fitted.parameters.report.scores]
        return pd.DataFrame(figures, columns=[column.name for column in fields(Figure)])

    @property
    def chosen(self) -> dict[str, dict[str, Any]]:
        """The settings of each part."""
        parameters = self.fitted.parameters
        parts = {name: getattr(parameters, name, None) for name in (FACTORS, NEIGHBOURS, FEATURES)}
        chosen = {name: dict(part.settings) for name, part in parts.items() if part is not None}
        if isinstance(parameters, BlendParameters):
            chosen[NEIGHBOURS] = {"neighbours": parameters.recipe.neighbours}
        return chosen


def _ranks(fitted: Fitted[Any]) -> bool:
    """Whether this fit ranks purchases. Otherwise it predicts ratings."""
    return isinstance(fitted.parameters, BlendParameters)

"""`Model`: the hooks that a model defines, and how every model is fitted, updated and saved."""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from daskrec import engine
from daskrec.engine.checkpoint import CheckpointFolder
from daskrec.engine.progress import accounted_as
from daskrec.errors import GateError, SettingError, TrainingError
from daskrec.ingest import Log, read_log
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import ITEMS
from daskrec.matrix import Interactions, pivot
from daskrec.matrix.features import FeatureTable
from daskrec.matrix.growing import grown
from daskrec.models import live_scores
from daskrec.models.fitted import Fitted
from daskrec.models.monitoring import score_on_new_rows
from daskrec.models.parameters import Parameters, check_blocks, check_parameters
from daskrec.models.query_methods import QueryMethods
from daskrec.models.reasons import Reasons
from daskrec.models.saving import save_fitted
from daskrec.models.settings import Settings
from daskrec.models.terms import Term
from daskrec.ranking.rules import check_length
from daskrec.ranking.scorer import Scorer
from daskrec.ranking.similar import NearestScorer
from daskrec.storage.outputs import PathLike, StorePath
from daskrec.storage.store import check_destination

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


P = TypeVar("P", bound=Parameters)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The arguments of `fit` other than the data. A model gets the checkpoint, and those that it declares in `takes`.

    features: the table of the users' features and that of the items'.
    """

    checkpoint: PathLike | None = None
    validation: Interactions | Log | None = None
    features: tuple[FeatureTable | None, FeatureTable | None] = (None, None)
    exact_ids: bool = False


@dataclass(kw_only=True, eq=False)
class Model(Settings, QueryMethods, Generic[P]):
    """The base of every model. Its dataclass fields are its settings, and `fit` learns its parameters.

    A subclass declares `name` and `parameters_type`, and defines `_fit` and `_scorer`. docs/own-model.md has the rest.
    """

    name: ClassVar[str]
    parameters_type: ClassVar[type[Any]] = Parameters
    parameters_variants: ClassVar[tuple[type[Any], ...]] = ()  # subclasses of it that `_fit` may return instead
    takes: ClassVar[frozenset[str]] = frozenset()  # the keywords of `fit`, beside `checkpoint`
    search_space: ClassVar[Mapping[str, Any]] = {}  # for `tune`, where the ranges do not depend on the data
    folds_in_batches: ClassVar[bool] = False  # `_fold_in` takes a block of any number of users, and not only one
    lists_seen: ClassVar[bool] = False  # it ranks the user's own past items, so those are never left out
    needs_times: ClassVar[bool] = False  # it cannot learn from a log without times
    scores_by_other_users: ClassVar[bool] = False  # its scorer reads the histories of users other than those it scores

    # Hooks. Those that take `fitted` are called on `fitted.model`, so `self` has the settings of that fit.

    @abstractmethod
    def _fit(self, matrix: Interactions, options: FitOptions) -> P:
        """Learn the parameters."""

    def _warm_fit(self, fitted: Fitted[P], matrix: Interactions) -> P:
        """Learn from a matrix that has grown since `fitted`. By default this starts afresh."""
        return self._fit(matrix, FitOptions())

    @abstractmethod
    def _scorer(self, fitted: Fitted[P], repeats: bool) -> Scorer:
        """Make the Scorer of a fit. With `repeats`, the lists may hold items that their users have seen.

        It may be built on a worker, where `fitted` has no blocks of users unless the model `scores_by_other_users`.
        """

    def _fold_in(self, fitted: Fitted[P], block: MatrixBlock) -> dict[str, Array]:
        """A row of each user table, by its saved name, for one user who is not in the model."""
        if fitted.named.users:
            raise SettingError(f"{type(self).__name__} cannot make a list for someone who is not in the model.")
        return {}

    def _fold_in_known(self, fitted: Fitted[P], block: MatrixBlock, user: int) -> dict[str, Array]:
        """`_fold_in` for a user who is in the model, and whose history has grown by a basket to `block`."""
        return self._fold_in(fitted, block)

    def _fold_in_reads_user(self, fitted: Fitted[P]) -> bool:
        """Whether `_fold_in_known` may differ from `_fold_in`. If not, known users are folded in as one batch."""
        return type(self)._fold_in_known is not Model._fold_in_known

    def _nearest(self, fitted: Fitted[P], side: int, codes: Array, n: int) -> tuple[Array, Array]:
        """The n most similar users (side 0) or items (1) of each, and the similarities; −1 where there are fewer."""
        raise SettingError(f"{type(self).__name__} has no notion of similar {('users', 'items')[side]}.")

    def _similarity(self, fitted: Fitted[P]) -> Scorer:
        """Make the Scorer that ranks similar items. By default it applies the list rules to the lists of `_nearest`."""
        return NearestScorer(partial(fitted.nearest, ITEMS), fitted.matrix.shape[1])

    def _similarity_reads_users(self, fitted: Fitted[P]) -> bool:
        """Whether similar items may need the users' rows or tables. If not, workers are sent only the items' side."""
        return True

    def _contributions(self, fitted: Fitted[P], user: int, item: int) -> list[Term]:
        """Terms that add up to a pair's score: the part of the model, the past item (−1 for none), and how much."""
        raise SettingError(f"{type(self).__name__} cannot explain a score by past purchases.")

    def _reasons(self, fitted: Fitted[P], repeats: bool) -> Reasons:
        """Make the finder of the purchase behind each listed item. Like `_scorer`, it may be built on a worker."""
        raise SettingError(
            f"This {type(self).__name__} cannot name the purchase behind a score, so leave out because (--because). "
            "That takes Auto on purchases, ImplicitALS or an item-to-item model."
        )

    def predicts_ratings(self, matrix: Interactions) -> bool:
        """Whether scores are on the rating scale, so that RMSE means something."""
        return False

    def check_kind(self, kind: str) -> None:
        """Refuse a log of this kind, "amount" or "rating", if the model cannot learn from it."""
        return

    def _summary(self) -> str:
        """Describe the result of training, as plain text."""
        return ""

    # Fitting

    def fit(self, data: Interactions | Log, *, checkpoint: PathLike | None = None) -> Self:
        """Train afresh. With `checkpoint`, progress is kept in that folder, and the same job resumes from it."""
        return self._train(self._matrix_of(data, checkpoint), FitOptions(checkpoint=checkpoint))

    @serial_blas()
    def update(
        self,
        log: Any,
        *,
        all_new: bool = False,
        exact_ids: bool = False,
        gate: bool = False,
        n: int = 10,
        exclude_seen: bool = True,
    ) -> Self:
        """Take in new rows, with new users and items, from a warm start. Rows given twice are not counted twice.

        First the model as it stands is scored on the new rows, beside the baselines, and that joins `live_scores`.

        log: a Log, or a source that is read with the settings of the log that the model was trained on.
        all_new: rows that look like ones the model has are repeat purchases, and count.
        exact_ids: ids that look like damaged forms of the model's, such as 101 for 0101, really are different.
        gate: if a baseline is clearly better on the new rows, raise GateError and leave the model as it is.
        n, exclude_seen: the lists that are scored, as in `recommend`.
        """
        fitted = self.fitted
        n = check_length(n)
        if not isinstance(log, Log):
            log = _read_like(fitted.matrix, log, exact_ids)
        matrix = grown(fitted.matrix, log, all_new=all_new, exact_ids=exact_ids)
        if matrix is None:
            logging.getLogger("daskrec").info("The model has these rows already, and is unchanged")
            fitted.lineage.extended = True  # a job that saves it all the same must not undo another's update
            return self
        score = score_on_new_rows(fitted, log, n, exclude_seen)
        if gate and score.beaten_by:
            raise GateError(f"{score.verdict()} The model was left as it was.", score)
        scored = replace(fitted, live_scores=(*fitted.live_scores, score))
        return self._extend(scored, matrix, fitted.model._warm_fit(fitted, matrix))

    def _matrix_of(self, data: Interactions | Log, checkpoint: PathLike | None = None) -> Interactions:
        """Check the destination of the checkpoint and the kind of log before any long work, and then pivot."""
        if checkpoint is not None:
            check_destination(StorePath(checkpoint), "checkpoint")
        if isinstance(data, Interactions | Log):
            self.check_kind(data.facts.kind if isinstance(data, Interactions) else data.kind)
        matrix = data if isinstance(data, Interactions) else pivot(data)
        matrix.require_learnable(self.get_params().get("liked_from"))
        return matrix

    @serial_blas()
    def _train(self, matrix: Interactions, options: FitOptions) -> Self:
        with accounted_as(f"train {self.name}"):
            return self._set_state(matrix, self._fit(matrix, options))

    def _set_state(self, matrix: Interactions, parameters: P) -> Self:
        """Store the fitted parameters and the training matrix."""
        return self._restore(self._state_of(matrix, parameters))

    def _extend(self, earlier: Fitted[P], matrix: Interactions, parameters: P) -> Self:
        """Store the result of updating an earlier fit, whose settings still hold."""
        return self._restore(earlier.model._state_of(matrix, parameters).following(earlier))

    def _state_of(self, matrix: Interactions, parameters: P) -> Fitted[P]:
        """Check what `_fit` has returned, and combine it with the matrix and with a copy of the settings."""
        if type(parameters) not in (self.parameters_type, *self.parameters_variants):
            raise SettingError(
                f"{type(self).__name__} learnt a {type(parameters).__name__}, but its parameters_type is "
                f"{self.parameters_type.__name__}."
            )
        check_parameters(parameters, matrix.shape)
        if not type(self).__module__.startswith("daskrec."):  # this takes a task for each block on a cluster
            check_blocks(parameters)
        settings = self.get_params()
        if parameters.popularity is None:
            parameters = replace(parameters, popularity=_shares_of_users(matrix, settings.get("liked_from")))
        return Fitted(type(self)(**settings), matrix.by_user_only(), parameters, tuple(matrix.facts.sources))

    def _restore(self, fitted: Fitted[P]) -> Self:
        """Make this the model's state. Its blocks are fetched when `daskrec.cluster` closes."""
        engine.outlive_cluster(fitted.blocks())
        self._state = fitted
        return self

    def _checkpoint_folder(self, path: PathLike | None, matrix: Interactions, **more: Any) -> CheckpointFolder | None:
        """The checkpoint of this job, if there is a path for it.

        more: whatever else decides the result. The name of another input's digest must end in `_data`.
        """
        if path is None:
            return None
        return CheckpointFolder(path, {"model": self.name, "data": matrix.fingerprint, **self.get_params(), **more})

    @property
    def is_fitted(self) -> bool:
        """Whether the model has been fitted or loaded."""
        return "_state" in vars(self)

    @property
    def fitted(self) -> Fitted[P]:
        """The state of the last fit or update: its `matrix`, its `settings` and its `parameters`."""
        if not self.is_fitted:
            raise TrainingError(f"This {type(self).__name__} has not been fitted. Call fit first, or daskrec.load.")
        return self._state

    @property
    def history(self) -> "pd.DataFrame":
        """One row for each iteration."""
        import pandas as pd

        return pd.DataFrame(self.fitted.parameters.history)

    @property
    def live_scores(self) -> "pd.DataFrame":
        """One row for each update: the NDCG of the model and of the baselines on the new rows, before it saw them."""
        return live_scores.as_frame(self.fitted.live_scores)

    def summary(self) -> str:
        """The result of training, and the model's scores at each update since, as plain text."""
        scores = self.fitted.live_scores if self.is_fitted else ()
        return "\n\n".join(filter(None, [self._summary(), live_scores.as_text(scores)]))

    def plot_history(self) -> "Figure":
        """The learning curves. Needs matplotlib."""
        from daskrec.reporting import plots

        return plots.history(type(self).__name__, self.fitted.parameters.history)

    def _repr_html_(self) -> str:
        from daskrec.reporting import views

        name = type(self).__name__
        if not self.is_fitted:
            return views.unfitted_model(name, self.get_params())
        fitted = self.fitted
        users, items = fitted.matrix.shape
        trained_on = f"{users:,} users, {items:,} items, {fitted.matrix.nnz:,} pairs"
        history = fitted.parameters.history
        return views.fitted_model(name, fitted.settings, self.get_params(), trained_on, history, self.summary())

    # Saving

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        """Write a folder that `daskrec.load` opens. It holds the users' histories.

        An updated model is not saved over its own folder if somebody else has replaced that meanwhile.
        """
        save_fitted(self.fitted, self.name, StorePath(path, storage_options))


def _read_like(matrix: Interactions, source: Any, exact_ids: bool) -> Log:
    """Read new rows with the settings of the log that the matrix was made of."""
    if not matrix.facts.settings:
        raise SettingError("This model was not trained on a log, so it does not know the columns. Pass a Log.")
    options: dict[str, Any] = {"exact_ids": True} if exact_ids else {}
    return read_log(source, **matrix.facts.settings | options)


def _shares_of_users(matrix: Interactions, liked_from: float | None) -> Array:
    """For each item, the share of the users who bought it or liked it."""
    buyers = matrix.item_buyers
    if matrix.facts.kind == "rating":
        buyers = matrix.item_totals("count-likes", _liked, matrix.purchases("binary", liked_from))
    return (buyers / matrix.shape[0]).astype(np.float32)


def _liked(block: MatrixBlock, purchases: Any) -> Any:
    return purchases(block.pairs)

"""What every model does: fit, answer, and save."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np

from daskrec import engine
from daskrec.engine.checkpoint import CheckpointFolder
from daskrec.engine.progress import accounted_as
from daskrec.errors import SettingError, TrainingError
from daskrec.ingest import Log, read_log
from daskrec.io.results import Results
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions, pivot
from daskrec.matrix.growing import grown
from daskrec.models.answers import Answers, ListOptions
from daskrec.models.fitted import Fitted, Learnt
from daskrec.models.saving import save_fitted
from daskrec.models.settings import Settings
from daskrec.ranking.scorer import Scorer
from daskrec.storage.outputs import PathLike, Place
from daskrec.storage.store import check_destination

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(kw_only=True, eq=False)
class Model(Settings, ABC):
    """A family supplies `learn` and `scorer`, and where it can, `fold_in`, `nearest` and `contributions`.

    Those hooks read hyperparameters from `self`. Once a model is fitted they are called on `self.as_fitted`, which
    has the settings of the fit, whatever has been set since.
    """

    name: ClassVar[str]
    lists_seen: ClassVar[bool] = False  # the model is about what users have seen, so that is never left out
    scores_by_other_users: ClassVar[bool] = False

    # For the families to supply

    @abstractmethod
    def learn(self, matrix: Interactions, checkpoint: PathLike | None = None) -> Learnt: ...

    @abstractmethod
    def scorer(self, fitted: Fitted, repeats: bool = False) -> Scorer:
        """What scores a block of users. `repeats`: the lists may hold what their users have seen.

        It may be built on a worker, where `fitted` has no blocks of users unless the model `scores_by_other_users`.
        """

    def fold_in(self, fitted: Fitted, block: MatrixBlock) -> dict[str, Array]:
        """The rows of `learnt.users` for one user who is not in the model."""
        return {}

    def nearest(self, fitted: Fitted, side: int, codes: Array, n: int) -> tuple[Array, Array]:
        """The n most similar users (side 0) or items (1) of each, and the similarities; −1 where there are fewer."""
        raise SettingError(f"{type(self).__name__} has no notion of similar {('users', 'items')[side]}.")

    def contributions(self, fitted: Fitted, user: int, item: int) -> list[tuple[str, int, float]]:
        """Terms that add up to a pair's score: the part of the model, the past item (−1 for none), and how much."""
        raise SettingError(f"{type(self).__name__} cannot explain a score by past purchases.")

    def relearn(self, fitted: Fitted, matrix: Interactions) -> Learnt:
        """Learn from a matrix that has grown since `fitted`. A family may start from what it knows."""
        return self.learn(matrix)

    def predicts_ratings(self, matrix: Interactions) -> bool:
        """Whether scores are on the rating scale, so that RMSE means something."""
        return False

    def check_kind(self, kind: str) -> None:
        """Refuse a log of this kind, "amount" or "rating", if the model cannot learn from it."""
        return

    def summary(self) -> str:
        """What training found that its user should know, as plain text."""
        return ""

    # Fitting

    @serial_blas()
    def fit(self, data: Interactions | Log, *, checkpoint: PathLike | None = None, **more: Any) -> Self:
        """Train afresh. With `checkpoint`, progress is kept in that folder, and the same job resumes from it."""
        matrix = self.matrix_of(data, checkpoint)
        with accounted_as(f"train {self.name}"):
            return self.adopt(matrix, self.learn(matrix, checkpoint, **more))

    @serial_blas()
    def update(self, log: Any, *, all_new: bool = False, exact_ids: bool = False) -> Self:
        """Take in new rows, with new users and items, from a warm start. Rows given twice are not counted twice.

        log: a Log, or a source that is read with the settings of the log that the model was trained on.
        all_new: rows that look like ones the model has are repeat purchases, and count.
        exact_ids: ids that look like damaged forms of the model's, such as 101 for 0101, really are different.
        """
        fitted, model = self._fitted_state()
        if not isinstance(log, Log):
            log = _read_like(fitted.matrix, log, exact_ids)
        matrix = grown(fitted.matrix, log, all_new=all_new, exact_ids=exact_ids)
        if matrix is None:
            logging.getLogger("daskrec").info("The model has these rows already, and is unchanged")
            fitted.lineage.extended = True  # a job that saves it all the same must not undo another's update
            return self
        return self.restore(copy(model).adopt(matrix, model.relearn(fitted, matrix)).fitted.following(fitted))

    def matrix_of(self, data: Interactions | Log, checkpoint: PathLike | None = None) -> Interactions:
        """Refuse what can be refused before any long work, and then pivot."""
        if checkpoint is not None:
            check_destination(Place(checkpoint), "checkpoint")
        if isinstance(data, Interactions | Log):
            self.check_kind(data.facts.kind if isinstance(data, Interactions) else data.kind)
        matrix = data if isinstance(data, Interactions) else pivot(data)
        matrix.require_learnable(getattr(self, "liked_from", None))
        return matrix

    def adopt(self, matrix: Interactions, learnt: Learnt) -> Self:
        """Become the model that has learnt this of this matrix."""
        if "popularity" not in learnt.arrays:
            buyers = matrix.item_counts
            if matrix.facts.kind == "rating":
                buyers = matrix.item_totals(
                    "count-likes", _liked, matrix.purchases("binary", getattr(self, "liked_from", None))
                )
            learnt.arrays["popularity"] = (buyers / matrix.shape[0]).astype(np.float32)
        return self.restore(Fitted(matrix.without_columns(), learnt, self.get_params(), tuple(matrix.facts.sources)))

    def restore(self, fitted: Fitted) -> Self:
        engine.outlive_cluster(fitted.blocks())
        self._state = fitted, type(self)(**fitted.settings)
        return self

    def checkpoint_for(self, path: PathLike | None, matrix: Interactions, **more: Any) -> CheckpointFolder | None:
        """`more`: whatever else decides the result. Name digests of other inputs `..._data`."""
        if path is None:
            return None
        return CheckpointFolder(path, {"model": self.name, "data": matrix.digest, **self.get_params(), **more})

    @property
    def is_fitted(self) -> bool:
        return "_state" in vars(self)

    def _fitted_state(self) -> "tuple[Fitted, Model]":
        if not self.is_fitted:
            raise TrainingError(f"This {type(self).__name__} has not been fitted. Call fit first, or daskrec.load.")
        return self._state

    @property
    def fitted(self) -> Fitted:
        return self._fitted_state()[0]

    @property
    def as_fitted(self) -> Self:
        return self._fitted_state()[1]  # type: ignore[return-value]

    @property
    def answers(self) -> Answers:
        return Answers(*self._fitted_state())

    @property
    def history(self) -> "pd.DataFrame":
        """One row for each iteration."""
        import pandas as pd

        return pd.DataFrame(self.fitted.learnt.history)

    def plot_history(self) -> "Figure":
        """The learning curves. Needs matplotlib."""
        from daskrec.reporting.plots import history

        return history(self)

    def _repr_html_(self) -> str:
        from daskrec.reporting.views import model_view

        return model_view(self)

    # Answering

    def recommend(
        self,
        users: Any,
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        **options: Unpack[ListOptions],
    ) -> "pd.DataFrame":
        """The best n items for each user: user, item, score, rank and source. An unknown user gets popular items."""
        return self.answers.for_users(users, self.answers.query(n, exclude_seen, allow, deny, **options))

    def recommend_all(
        self,
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        **options: Unpack[ListOptions],
    ) -> "dd.DataFrame":
        """`recommend` for every user, as a lazy Dask DataFrame."""
        return self.lists(None, n, exclude_seen, allow, deny, **options).to_dask()

    def lists(self, users: Any = None, *args: Any, **options: Any) -> Results:
        """`recommend` for some users or for all, to be written to a file with `.write(path)`."""
        return self.answers.results(users, self.answers.query(*args, **options))

    def recommend_for(
        self,
        history: Mapping[Any, float] | Any,
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        **options: Unpack[ListOptions],
    ) -> "pd.DataFrame":
        """The best n items for someone who is not in the model. `history` maps item to value, or lists items."""
        return self.answers.for_history(history, self.answers.query(n, exclude_seen, allow, deny, **options))

    def predict(self, users: Any, items: Any, *, exact_ids: bool = False) -> Array:
        """One score for each pair. One user or one item may stand for all."""
        return self.answers.predict(users, items, exact_ids)

    def similar_items(self, items: Any, n: int = 10, *, exact_ids: bool = False) -> "pd.DataFrame":
        """The n most similar other items of each: item, similar, score and rank."""
        return self.answers.similar(1, items, n, exact_ids)

    def similar_users(self, users: Any, n: int = 10, *, exact_ids: bool = False) -> "pd.DataFrame":
        """The n most similar other users of each: user, similar, score and rank."""
        return self.answers.similar(0, users, n, exact_ids)

    def explain(self, user: Any, item: Any, *, exact_ids: bool = False) -> "pd.DataFrame":
        """Where a score comes from, largest term first: part, past item, contribution and share."""
        return self.answers.explain(user, item, exact_ids)

    # Keeping

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        """Write a folder that `daskrec.load` opens. It holds the users' histories.

        An updated model is not saved over its own folder if somebody else has replaced that meanwhile.
        """
        save_fitted(self.fitted, self.name, Place(path, storage_options))


def _read_like(matrix: Interactions, source: Any, exact_ids: bool) -> Log:
    if not matrix.facts.settings:
        raise SettingError("This model was not trained on a log, so it does not know the columns. Pass a Log.")
    options: dict[str, Any] = {"exact_ids": True} if exact_ids else {}
    return read_log(source, **matrix.facts.settings | options)


def _liked(block: MatrixBlock, purchases: Any) -> Any:
    return purchases(block.pairs)

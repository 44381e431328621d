"""`tune`: search for one model's best settings on one split."""

import math
import time
from collections.abc import Mapping
from typing import Any

from daskrec import engine
from daskrec.auto import Auto
from daskrec.errors import SettingError
from daskrec.evaluation.result import ERRORS, METRICS
from daskrec.ingest import Log
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.matrix.pivoting import reweighted
from daskrec.selection.experiment import RATINGS, Experiment, kind_of
from daskrec.selection.models import model_of
from daskrec.selection.tune.result import Tuning


def tune(
    model: Any,
    log: Log | Interactions,
    *,
    seconds: float | None = 60,
    trials: int | None = None,
    space: Mapping[str, Any] | None = None,
    validation: Any = None,
    metric: str | None = None,
    n: int = 10,
    exclude_seen: bool = True,
    seed: int = 0,
    refit: bool = True,
    **options: Any,
) -> Tuning:
    """Search a model's settings with Optuna, on one split of one pivot.

    model: a name, a class or a model. Settings that differ from their defaults are kept.
    seconds: for everything, the last fit included. The first trial, of the model as given, always finishes.
    trials: the most to make. With `seconds=None`, the same seed gives the same search.
    space: by setting, a range `(low, high)`, a list of choices or an Optuna distribution, in place of the usual one.
        None leaves a setting alone. `pivot_signal` and `pivot_half_life` are the weighting of the matrix.
    validation: a log to judge on, in place of a split. A file or a frame is read with the settings of `log`.
    metric: by default RMSE for a model that predicts ratings, else NDCG.
    refit: fit the best settings on all of `log`.
    options: as in `compare`.
    """
    from daskrec.selection.tune.search import Search  # both import Optuna, which nothing else needs
    from daskrec.selection.tune.spaces import distributions, usual_space

    began = time.monotonic()
    model = model_of(model)
    kind, has_time = kind_of(log)
    if isinstance(model, Auto):
        raise SettingError("Auto tunes itself whenever it is fitted. Name another model, or just train it.")
    model.check_kind(kind)
    seconds = Limits(float, low=0, above=True, optional=True).checked("seconds", seconds)
    trials = Limits(int, low=1, optional=True).checked("trials", trials)
    Limits(str, choices=[name for name in METRICS if name != "top20_share"], optional=True).checked("metric", metric)
    exclude_seen = Limits(bool, optional=True).checked("exclude_seen", exclude_seen) is not False
    if model.lists_seen and options.get("repeat_after") is None:
        exclude_seen = False
    if seconds is None and trials is None:
        raise SettingError("Give seconds or trials, so that the search ends.")
    if not isinstance(space, Mapping | None):
        raise SettingError(f"space must be a dict by setting, not a {type(space).__name__}.")
    space = dict(space or {})
    distributions(space, model, kind, has_time)  # checks it before the log is read
    with engine.stage("prepare the split"):
        experiment = Experiment.of(log, validation, [model], n, seed, options)
        experiment.train.require_learnable(model.get_params().get("liked_from"))
        metric = metric or ("rmse" if model.predicts_ratings(experiment.train) else "ndcg")
        task = RATINGS if metric in ERRORS else experiment.list_tasks(exclude_seen)[0]
    space = usual_space(model, experiment.train, metric in ERRORS) | space
    if not (searched := distributions(space, model, kind, has_time)):
        raise SettingError(f"{type(model).__name__} has no setting left to tune on this log. Give a space.")

    search = Search(experiment, model, task, metric, searched)
    search.run(began + (seconds or math.inf), trials, seed, refit)
    best, weighting = search.candidate(search.best["tried"])
    if refit:
        experiment.fit(best, reweighted(experiment.whole, weighting))
    return Tuning(
        model=best,
        weighting=weighting,
        metric=metric,
        n=experiment.n,
        value=search.best["value"],
        start_value=search.records[0]["value"],
        records=search.records,
        data=experiment.about(),
    )

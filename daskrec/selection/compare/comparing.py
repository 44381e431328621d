"""`compare`."""

import gc
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskrec import engine
from daskrec.errors import ClusterError, SettingError, TrainingError
from daskrec.evaluation import Evaluation
from daskrec.evaluation.result import ERRORS, METRICS
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest import Log
from daskrec.kernels.jit import Array
from daskrec.kernels.metrics import Moments
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.models.explicit_als import ExplicitALS
from daskrec.selection.compare import lineup
from daskrec.selection.compare.costs import measured, model_bytes
from daskrec.selection.compare.examples import Examples
from daskrec.selection.compare.result import Comparison, Entry, Standing, Task
from daskrec.selection.experiment import NEW, RATINGS, REPEATS, Experiment, kind_of
from daskrec.selection.models import model_of

MOST_EXAMPLES = 50


def compare(
    log: Log | Interactions,
    models: Any = None,
    *,
    test: Log | None = None,
    n: int = 10,
    exclude_seen: bool | None = None,
    metric: str | None = None,
    seed: int = 0,
    names: Any = None,
    examples: int = 4,
    **options: Any,
) -> Comparison:
    """Fit models on one split of one pivot, and set their accuracy, time and memory side by side.

    models: names, classes or models, as a list or as a dict by label. By default, all that suit the log, as they come.
    test: a log to test on, in place of a split.
    exclude_seen: judge only lists of new items, or if False only lists with repeats. By default both, where the test
        data has repeats. Ratings are also judged by their error.
    metric: what decides the order; by default NDCG for lists and RMSE for ratings.
    seed: of the split, and of the choice of the `examples`, users whose lists the report shows.
    names: a Series or dict by item, to show in the examples.
    options: `by`, `at`, `fraction` and `basket_minutes` as in `split`; `user_features` and `item_features` for the
        models that take them; `liked_from`, `negatives`, `allow`, `deny` and the other list rules as in `evaluate`.
    """
    kind, _ = kind_of(log)
    Limits(str, choices=[name for name in METRICS if name != "coverage"], optional=True).checked("metric", metric)
    Limits(bool, optional=True).checked("exclude_seen", exclude_seen)
    examples = Limits(int, low=0, high=MOST_EXAMPLES).checked("examples", examples)
    if metric in ERRORS and kind != "rating":
        raise SettingError(f"{metric} is for ratings. Name their column with rating= (--rating).")
    entrants = None if models is None else lineup.chosen(models, kind)
    with engine.stage("prepare the split"):
        experiment = Experiment.of(log, test, None if entrants is None else entrants.values(), n, seed, options)
        lists = experiment.list_tasks(exclude_seen)
    metrics = {RATINGS: metric if metric in ERRORS else "rmse"} if kind == "rating" else {}
    metrics |= dict.fromkeys(lists, "ndcg" if metric in (None, *ERRORS) else metric)

    contest = _Contest(experiment, metrics, Examples(experiment, examples, names, NEW in lists))
    entrants = entrants or lineup.applicable(experiment.train, REPEATS in lists, bool(experiment.features))
    failed = {}
    for label, model in entrants.items():
        try:
            contest.enter(label, model)
        except (SettingError, TrainingError, ClusterError) as error:
            engine.resources()  # raises if the cluster itself is gone
            failed[label] = str(error)
    if not contest.entries:
        raise SettingError("No model could be compared. " + " ".join(f"{who}: {why}" for who, why in failed.items()))
    tasks = {name: contest.task(name) for name, scored in contest.scored.items() if scored}
    inputs = *experiment.whole.facts.sources, *(test.sources if test else ())
    return Comparison(experiment.about(), tasks, contest.entries, contest.examples.found, failed, inputs)


class _Scored(NamedTuple):
    standing: Standing
    value: float  # of the task's metric
    by_user: Array  # NaN for a test user who has none


class _Contest:
    """Only one fitted model is held at a time."""

    def __init__(self, experiment: Experiment, metrics: dict[str, Any], examples: Examples) -> None:
        self.experiment, self.metrics, self.examples = experiment, metrics, examples
        self.entries: dict[str, Entry] = {}
        self.scored: dict[str, list[_Scored]] = {task: [] for task in metrics}
        tested = np.flatnonzero(experiment.truth.user_counts)
        self.users = Vocabulary(experiment.truth.user_ids.take(tested)).index.astype(str)
        self.pairs = experiment.truth.user_counts[tested]

    def enter(self, label: str, settings: Model) -> None:
        experiment, model = self.experiment, model_of(settings)
        able = {RATINGS: model.predicts_ratings(experiment.train), NEW: not model.lists_seen, REPEATS: True}
        if not (tasks := [task for task in self.metrics if able[task]]):
            raise SettingError("It lists what users have had before, and no such lists are judged here.")
        # The test ratings only draw a curve. A model that would stop on them does not get them.
        curve = (
            isinstance(model, ExplicitALS)
            and model.patience is None
            and experiment.by not in ("item-cold", "user-cold")
        )
        gc.collect()
        scored = {}
        with engine.stage(label):
            with measured() as fit:
                experiment.fit(model, **({"validation": experiment.truth} if curve else {}))
            for task in tasks:
                with measured() as cost:
                    found = experiment.evaluate(model, task, per_user=True)
                if (metric := self.metrics[task]) not in found:
                    raise SettingError(f"The test data gives no {metric} for it.")
                standing = Standing(label, replace(found, per_user=None), cost.seconds)
                scored[task] = _Scored(standing, found[metric], self._by_user(found, metric))
                if task != RATINGS:
                    self.examples.add(label, model, task)
        history = model.fitted.parameters.history
        self.entries[label] = Entry(settings, fit.seconds, fit.peak_bytes, model_bytes(model), history, model.summary())
        for task, one in scored.items():
            self.scored[task].append(one)

    def _by_user(self, found: Evaluation, metric: str) -> Array:
        """Ids are matched as text: a model with features may know more of them, and so have another type."""
        assert found.per_user is not None
        values = found.per_user[metric]
        return values.set_axis(values.index.astype(str)).reindex(self.users).to_numpy(np.float32)

    def task(self, name: str) -> Task:
        metric = self.metrics[name]
        best, *others = sorted(self.scored[name], key=lambda one: one.value, reverse=metric not in ERRORS)
        standings = [best.standing, *(self._behind(one, best, metric) for one in others)]
        baseline = next((one for one in standings if self.entries[one.label].baseline), None)
        if name != RATINGS:
            return Task(name, metric, standings, baseline)
        train, truth = self.experiment.train.facts, self.experiment.truth.facts
        return Task(name, metric, standings, mean_rmse=float(np.hypot(truth.deviation, truth.mean - train.mean)))

    def _behind(self, one: _Scored, best: _Scored, metric: str) -> Standing:
        mine, theirs = one.by_user.astype(np.float64), best.by_user.astype(np.float64)
        if metric not in ERRORS:
            gap, unit = Moments.of(theirs - mine), 1.0
        elif metric == "mae":
            gap, unit = Moments.of((mine - theirs) * self.pairs, self.pairs), 1.0
        else:  # a − b = (a² − b²) / (a + b)
            gap = Moments.of((mine**2 - theirs**2) * self.pairs, self.pairs)
            unit = (one.value + best.value) or 1.0
        return replace(one.standing, behind=((gap.mean - gap.margin) / unit, (gap.mean + gap.margin) / unit))

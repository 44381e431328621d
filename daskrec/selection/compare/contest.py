"""Fit and judge several models on one split. `compare` holds one contest, and `backtest` one for each period."""

import gc
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskrec import engine
from daskrec.errors import ClusterError, SettingError, TrainingError
from daskrec.evaluation import Evaluation
from daskrec.evaluation.external import AlignedLists
from daskrec.evaluation.result import ERRORS
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest.lists import ExternalLists
from daskrec.kernels.jit import Array
from daskrec.kernels.metrics import Moments
from daskrec.models.base import Model
from daskrec.models.baselines import Popular
from daskrec.models.explicit_als import ExplicitALS
from daskrec.selection.compare.costs import measured, model_bytes
from daskrec.selection.compare.examples import ExampleLists
from daskrec.selection.compare.lineup import Entrant, planned_costs
from daskrec.selection.compare.result import Comparison, Entry, Standing, Task
from daskrec.selection.experiment import NEW, RANKING_METRICS, RATINGS, REPEATS, Experiment
from daskrec.selection.models import model_of


class Scored(NamedTuple):
    """One entrant on one task. A user's total over their weight is their value of the metric, squared for RMSE.

    The weight is 1 for a list, the number of ratings for an error, and 0 for a test user who has no value.
    """

    standing: Standing
    totals: Array
    weights: Array


class Contest:
    """Only one fitted model is held at a time. metrics: what decides each task. auc: whether AUC is measured."""

    def __init__(
        self, experiment: Experiment, metrics: dict[str, str], examples: ExampleLists, auc: bool = True
    ) -> None:
        self.experiment = experiment
        self.metrics = metrics
        self.examples = examples
        self.auc = auc
        self.entries: dict[str, Entry] = {}
        self.failed: dict[str, str] = {}
        self.scored: dict[str, dict[str, Scored]] = {task: {} for task in metrics}
        self.tested = np.flatnonzero(experiment.truth.user_counts)
        self.users = Vocabulary(experiment.truth.user_ids.take(self.tested)).index

    def run(self, entrants: dict[str, Entrant], inputs: tuple[str, ...] = ()) -> Comparison:
        for label in planned_costs(entrants):
            entrant = entrants[label]
            try:
                with engine.stage(label):
                    if isinstance(entrant, Model):
                        self._enter_model(label, entrant)
                    else:
                        self._enter_lists(label, entrant)
            except (SettingError, TrainingError, ClusterError) as error:
                engine.resources()  # raises if the cluster itself is gone
                self.failed[label] = str(error)
        if not self.entries:
            reasons = " ".join(f"{who}: {why}" for who, why in self.failed.items())
            raise SettingError(f"No model could be compared. {reasons}")
        tasks = {name: self._task(name) for name, scored in self.scored.items() if scored}
        return Comparison(self.experiment.about(), tasks, self.entries, self.examples.finished(), self.failed, inputs)

    def _enter_model(self, label: str, settings: Model) -> None:
        experiment = self.experiment
        model = model_of(settings)
        able = {RATINGS: model.predicts_ratings(experiment.train), NEW: not model.lists_seen, REPEATS: True}
        if not (tasks := [task for task in self.metrics if able[task]]):
            if NEW not in self.metrics:
                raise SettingError("It predicts no ratings, and only those are judged here.")
            raise SettingError("It lists what users have had before, and no such lists are judged here.")
        # The test ratings only draw a curve. A model that would stop on them does not get them.
        cold = experiment.by in ("item-cold", "user-cold")
        curve = isinstance(model, ExplicitALS) and model.patience is None and not cold
        if not isinstance(model, Popular):
            gc.collect()  # the model before this one must not count towards its peak of memory
        with measured() as fit:
            experiment.fit(model, **({"validation": experiment.truth} if curve else {}))
        self._judge(label, model, tasks)
        history = model.fitted.parameters.history
        self.entries[label] = Entry(settings, fit.seconds, fit.peak_bytes, model_bytes(model), history, model.summary())

    def _enter_lists(self, label: str, lists: ExternalLists) -> None:
        experiment = self.experiment
        tasks = [task for task, metric in self.metrics.items() if task != RATINGS and metric != "auc"]
        if not tasks:
            raise SettingError("Lists that were made elsewhere give neither an AUC nor predicted ratings.")
        bestsellers = Popular().fit(experiment.train).fitted
        aligned = AlignedLists.of(lists, bestsellers, experiment.truth, experiment.rules.get("exact_ids", False))
        self._judge(label, aligned, tasks)
        self.entries[label] = Entry(None, 0.0, 0, 0, [], "")

    def _judge(self, label: str, entrant: Model | AlignedLists, tasks: list[str]) -> None:
        with_auc = self.auc and isinstance(entrant, Model)
        ranking = [name for name in RANKING_METRICS if with_auc or name != "auc"]
        scored = {}
        for task in tasks:
            with measured() as cost:
                found = self.experiment.evaluate(entrant, task, None if task == RATINGS else ranking, per_user=True)
            if (metric := self.metrics[task]) not in found:
                raise SettingError(f"The test data gives no {metric} for it.")
            standing = Standing(label, replace(found, per_user=None), cost.seconds)
            scored[task] = Scored(standing, *self._by_user(found, metric))
            if task != RATINGS:
                self.examples.add(label, entrant, task)
        for task, one in scored.items():
            self.scored[task][label] = one

    def _by_user(self, found: Evaluation, metric: str) -> tuple[Array, Array]:
        assert found.per_user is not None
        column, users = found.per_user[metric], self.users
        if column.index.dtype != users.dtype:  # a model with features may know more ids, and so have them as text
            column, users = column.set_axis(column.index.astype(str)), users.astype(str)
        values = column.reindex(users).to_numpy(np.float64)
        weights = ~np.isnan(values) * (self.experiment.truth.user_counts[self.tested] if metric in ERRORS else 1)
        return np.nan_to_num(values) ** (2 if metric == "rmse" else 1) * weights, weights

    def _task(self, name: str) -> Task:
        task = ranked(name, self.metrics[name], list(self.scored[name].values()), self.entries)
        if name != RATINGS:
            return task
        train, truth = self.experiment.train.facts, self.experiment.truth.facts
        return replace(task, mean_rmse=float(np.hypot(truth.deviation, truth.mean - train.mean)))


def ranked(name: str, metric: str, scored: list[Scored], entries: dict[str, Entry]) -> Task:
    """The standings from the best down, each with its paired gap to the best."""
    best, *others = sorted(scored, key=lambda one: one.standing.evaluation[metric], reverse=metric not in ERRORS)
    standings = [best.standing, *(replace(one.standing, behind=_gap(one, best, metric)) for one in others)]
    baselines = [one for one in standings if entries[one.label].baseline and name != RATINGS]
    return Task(name, metric, standings, baselines[0] if baselines else None)


def _gap(one: Scored, best: Scored, metric: str) -> tuple[float, float]:
    """The 95% interval of how far one entrant is behind the best, over the users who have a value from both."""
    both = (one.weights > 0) & (best.weights > 0)
    weights = best.weights[both]
    differences = best.totals[both] - one.totals[both] * (weights / one.weights[both])
    gap = Moments.of(-differences if metric in ERRORS else differences, weights)
    if not gap.users:
        return -np.inf, np.inf
    unit = 1.0
    if metric == "rmse":  # a − b = (a² − b²) / (a + b)
        unit = (one.standing.evaluation[metric] + best.standing.evaluation[metric]) or 1.0
    return (gap.mean - gap.margin) / unit, (gap.mean + gap.margin) / unit

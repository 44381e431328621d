"""Fit and judge several models on one split. `compare` holds one contest, and `backtest` one for each period."""

import gc
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskrec import engine
from daskrec.errors import ClusterError, SettingError, TrainingError
from daskrec.evaluation.external import AlignedLists
from daskrec.evaluation.result import ERRORS
from daskrec.evaluation.user_values import UserValues
from daskrec.ingest.lists import ExternalLists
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
    """One entrant on one task, with each user's value of the metric that decides the task."""

    standing: Standing
    by_user: UserValues


class Contest:
    """Fits and judges the entrants in turn, so that only one fitted model is held at a time.

    metrics: for each task, the metric that decides it. auc: whether AUC is measured too.
    """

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
        aligned = AlignedLists.of(lists, bestsellers, experiment.truth, experiment.exact_ids)
        self._judge(label, aligned, tasks)
        self.entries[label] = Entry(None, 0.0, 0, 0, [], "")

    def _judge(self, label: str, entrant: Model | AlignedLists, tasks: list[str]) -> None:
        with_auc = self.auc and isinstance(entrant, Model)
        ranking = [name for name in RANKING_METRICS if with_auc or name != "auc"]
        scored = {}
        for task in tasks:
            metric = self.metrics[task]
            with measured() as cost:
                evaluator = self.experiment.evaluator(entrant, task, ERRORS if task == RATINGS else ranking)
                evaluation, by_user = evaluator.run_by_user(metric)
            if metric not in evaluation:
                raise SettingError(f"The test data gives no {metric} for it.")
            scored[task] = Scored(Standing(label, evaluation, cost.seconds), by_user)
            if task != RATINGS:
                self.examples.add(label, entrant, task)
        for task, one in scored.items():
            self.scored[task][label] = one

    def _task(self, name: str) -> Task:
        task = ranked(name, self.metrics[name], list(self.scored[name].values()), self.entries)
        if name != RATINGS:
            return task
        train = self.experiment.train.facts
        truth = self.experiment.truth.facts
        return replace(task, mean_rmse=float(np.hypot(truth.deviation, truth.mean - train.mean)))


def ranked(name: str, metric: str, scored: list[Scored], entries: dict[str, Entry]) -> Task:
    """The standings from the best down, each with its paired gap to the best."""
    best, *others = sorted(scored, key=lambda one: one.standing.evaluation[metric], reverse=metric not in ERRORS)
    standings = [best.standing, *(_behind(one, best, metric) for one in others)]
    baselines = [one for one in standings if entries[one.label].baseline and name != RATINGS]
    return Task(name, metric, standings, baselines[0] if baselines else None)


def _behind(one: Scored, best: Scored, metric: str) -> Standing:
    """An entrant's standing with the 95% interval of its gap to the best, over the users who have a value from both."""
    gap = one.by_user.lead_over(best.by_user) if metric in ERRORS else best.by_user.lead_over(one.by_user)
    if not gap.users:
        return replace(one.standing, behind=(-np.inf, np.inf))
    scale = 1.0
    if metric == "rmse":  # the gap is in squared errors, and a − b = (a² − b²) / (a + b)
        scale = (one.standing.evaluation[metric] + best.standing.evaluation[metric]) or 1.0
    interval = (gap.mean - gap.margin) / scale, (gap.mean + gap.margin) / scale
    return replace(one.standing, behind=interval, paired_users=int(gap.users))

"""Run trials, as Optuna proposes them, until the time or the space is used up."""

import math
import threading
import time
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna

from daskrec import engine
from daskrec.engine.progress import Stage, listening
from daskrec.errors import TrainingError
from daskrec.evaluation.result import ERRORS
from daskrec.matrix.pivoting import reweighted
from daskrec.models.base import Model
from daskrec.selection.experiment import Experiment
from daskrec.selection.models import model_of
from daskrec.selection.tune.spaces import WEIGHTING, first_changes, nearest_point, rounded

MOST_REPEATS = 200  # proposals in a row that have been tried already, as in a small space


class _OutOfTimeError(Exception):
    pass


class Search:
    """The trials of one model on one experiment. `records` has a dict for each, as `Tuning.trials` describes."""

    def __init__(self, experiment: Experiment, model: Model, task: str, metric: str, space: dict[str, Any]) -> None:
        self.experiment = experiment
        self.model = model
        self.task = task
        self.metric = metric
        self.space = space
        self.records: list[dict[str, Any]] = []
        self.stop_at = math.inf  # when trials must stop. The first always finishes.

    @property
    def best(self) -> dict[str, Any]:
        return max(self.records, key=self._merit)

    def _merit(self, record: dict[str, Any]) -> float:
        if record["state"] != "done":
            return -math.inf
        return -record["value"] if self.metric in ERRORS else record["value"]

    def candidate(self, tried: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
        """A model and a weighting of the matrix, for a point of the space."""
        settings = {name: value for name, value in tried.items() if name not in WEIGHTING}
        weighting = {option: tried[name] for name, option in WEIGHTING.items() if name in tried}
        return model_of(self.model).set_params(**settings), weighting

    def run(self, deadline: float, trials: int | None, seed: int, refit: bool) -> None:
        """Run trials until the deadline. With `refit`, leave the time to fit the best model on all the data."""
        growth = self.experiment.whole.nnz / self.experiment.train.nnz if refit else 0
        seconds = deadline - time.monotonic()
        with _quiet(), engine.stage(f"tune {self.model.name}", trials, time_limit=seconds) as progress:
            for tried in self._proposals(seed):
                self._try(tried)
                self.stop_at = deadline - growth * self.best["fit_seconds"]
                progress.advance(**{f"best_{self.metric}": self.best["value"]})
                if len(self.records) == trials or time.monotonic() >= self.stop_at:
                    break

    def _proposals(self, seed: int) -> Iterator[dict[str, Any]]:
        """The points to try, each of which must be tried before the next is asked for.

        The model as it was given comes first, and then single changes. The sampler starts from those that helped.
        """
        yield {}
        yield from first_changes(self.space)
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=4)
        study = optuna.create_study(direction="minimize" if self.metric in ERRORS else "maximize", sampler=sampler)
        helped = [one["tried"] for one in self.records if self._merit(one) > self._merit(self.records[0])]
        study.enqueue_trial(nearest_point(self.space, dict(ChainMap(*helped, self.model.get_params()))))
        size = math.prod(len(getattr(values, "choices", ())) or math.inf for values in self.space.values())
        known = {repr(one["tried"]): one["value"] for one in self.records}
        asked: set[str] = set()
        repeats = 0
        while len(asked) < size and repeats < MOST_REPEATS and time.monotonic() < self.stop_at:
            trial = study.ask(self.space)
            tried = {name: rounded(value, self.space[name]) for name, value in trial.params.items()}
            key = repr(tried)
            asked.add(key)
            if key in known:
                repeats += 1
            else:
                yield tried
                known[key] = self.records[-1]["value"]
                repeats = 0
            study.tell(trial, known[key], optuna.trial.TrialState.FAIL if known[key] is None else None)

    def _try(self, tried: dict[str, Any]) -> None:
        began = time.monotonic()
        model, weighting = self.candidate(tried)
        state = "done"
        value = None
        fit_seconds = None
        try:
            with _until(self.stop_at):
                self.experiment.fit(model, reweighted(self.experiment.train, weighting))
                fit_seconds = time.monotonic() - began
                value = self.experiment.evaluate(model, self.task, self.metric)[self.metric]
        except _OutOfTimeError:
            state = "out of time"
        except TrainingError:
            if not tried:
                raise
            state = "failed"
        record = {"trial": len(self.records) + 1, "state": state, "value": value, "fit_seconds": fit_seconds}
        self.records.append(record | {"seconds": time.monotonic() - began, "tried": tried})


@contextmanager
def _until(deadline: float) -> Iterator[None]:
    """Stop this thread's work at the end of the first step that passes the deadline."""
    thread = threading.get_ident()

    def check(stage: Stage) -> None:
        midway = stage.done and not stage.finished and stage.done != stage.total
        if midway and threading.get_ident() == thread and time.monotonic() > deadline:
            raise _OutOfTimeError

    with listening(check):
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)

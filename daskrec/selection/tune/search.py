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
from daskrec.selection.tune.spaces import WEIGHTING, middle, openers, rounded

MOST_REPEATS = 200  # proposals in a row that have been tried already, as in a small space


class _OutOfTimeError(Exception):
    pass


class Search:
    def __init__(self, experiment: Experiment, model: Model, task: str, metric: str, space: dict[str, Any]) -> None:
        self.experiment, self.model, self.task, self.metric, self.space = experiment, model, task, metric, space
        self.records: list[dict[str, Any]] = []
        self.last_call = math.inf  # when trials must stop. The first always finishes.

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
        return model_of(self.model).set_params(**settings), {WEIGHTING[n]: tried[n] for n in WEIGHTING if n in tried}

    def run(self, deadline: float, trials: int | None, seed: int, refit: bool) -> None:
        """`refit`: leave the time to fit the best model on all the data."""
        growth = self.experiment.whole.nnz / self.experiment.train.nnz if refit else 0
        seconds = deadline - time.monotonic()
        with _quiet(), engine.stage(f"tune {self.model.name}", trials, time_limit=seconds) as progress:
            for tried in self._proposals(seed):
                self._try(tried)
                self.last_call = deadline - growth * self.best["fit_seconds"]
                progress.advance(**{f"best_{self.metric}": self.best["value"]})
                if len(self.records) == trials or time.monotonic() >= self.last_call:
                    break

    def _proposals(self, seed: int) -> Iterator[dict[str, Any]]:
        """Each is tried before the next is asked for. The sampler starts from the openers that paid, together."""
        yield {}
        yield from openers(self.space)
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=4)
        study = optuna.create_study(direction="minimize" if self.metric in ERRORS else "maximize", sampler=sampler)
        paid = [one["tried"] for one in self.records if self._merit(one) > self._merit(self.records[0])]
        study.enqueue_trial(middle(self.space, dict(ChainMap(*paid, self.model.get_params()))))
        size = math.prod(len(getattr(values, "choices", ())) or math.inf for values in self.space.values())
        known, asked, repeats = {repr(one["tried"]): one["value"] for one in self.records}, set[str](), 0
        while len(asked) < size and repeats < MOST_REPEATS and time.monotonic() < self.last_call:
            trial = study.ask(self.space)
            tried = {name: rounded(value, self.space[name]) for name, value in trial.params.items()}
            asked.add(key := repr(tried))
            if key in known:
                repeats += 1
            else:
                yield tried
                known[key], repeats = self.records[-1]["value"], 0
            study.tell(trial, known[key], optuna.trial.TrialState.FAIL if known[key] is None else None)

    def _try(self, tried: dict[str, Any]) -> None:
        began, (model, weighting) = time.monotonic(), self.candidate(tried)
        state, value, fitting = "done", None, None
        try:
            with _until(self.last_call):
                self.experiment.fit(model, reweighted(self.experiment.train, weighting))
                fitting = time.monotonic() - began
                value = self.experiment.evaluate(model, self.task, self.metric)[self.metric]
        except _OutOfTimeError:
            state = "out of time"
        except TrainingError:
            if not tried:
                raise
            state = "failed"
        record = {"trial": len(self.records) + 1, "state": state, "value": value, "fit_seconds": fitting}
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

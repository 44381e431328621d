"""`backtest`: a comparison on each of a log's last periods, and one over all of them."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.errors import LogError, SettingError
from daskrec.evaluation import Evaluation
from daskrec.evaluation.result import ERRORS, mean_with_interval
from daskrec.evaluation.user_values import UserValues
from daskrec.ingest import Log
from daskrec.kernels.events import DAY
from daskrec.kernels.metrics import Moments
from daskrec.limits import Limits
from daskrec.matrix import Interactions, pivot
from daskrec.matrix.strays import day_text
from daskrec.selection.compare import lineup
from daskrec.selection.compare.backtest_result import Backtest, Period
from daskrec.selection.compare.comparing import MOST_EXAMPLES, check_metric
from daskrec.selection.compare.contest import Contest, Scored, ranked
from daskrec.selection.compare.examples import ExampleLists
from daskrec.selection.compare.result import Comparison, Standing
from daskrec.selection.experiment import NEW, RATINGS, REPEATS, SPLITTING, Experiment, GroupedOptions, kind_of

MOST_PERIODS = 366


def backtest(
    log: Log | Interactions,
    models: Any = None,
    periods: int = 4,
    days: int = 7,
    *,
    n: int = 10,
    exclude_seen: bool | None = None,
    metric: str | None = None,
    seed: int = 0,
    names: Any = None,
    examples: int = 4,
    **options: Any,
) -> Backtest:
    """Test models on each of the log's last periods, training them afresh on all the rows before that period.

    models: as in `compare`, with lists that were made elsewhere among them. Lists that have a column of dates are
        taken as they stood when each period began.
    periods, days: how many periods there are, and how long each is. The last ends with the log's last day.
    exclude_seen: judge lists of new items, or if False lists with repeats. By default new items, unless one of the
        models lists nothing but repeats.
    metric: what decides the order; NDCG by default. RMSE and MAE judge predicted ratings in place of lists.
    names, examples: as in `compare`. The examples are from the last period.
    options: as in `compare`, without those of the split.
    """
    kind, has_time = kind_of(log)
    periods = Limits(int, low=1, high=MOST_PERIODS).checked("periods", periods)
    days = Limits(int, low=1).checked("days", days)
    examples = Limits(int, low=0, high=MOST_EXAMPLES).checked("examples", examples)
    Limits(bool, optional=True).checked("exclude_seen", exclude_seen)
    check_metric(metric, kind)
    if not has_time:
        raise SettingError("A backtest needs times, and this log has none. Name the column with time= (--time).")
    if splitting := [name for name in SPLITTING if options.get(name) is not None]:
        raise SettingError(f"A backtest is split by periods and days, so leave out {', '.join(splitting)}.")
    entrants = None if models is None else lineup.chosen(models, log)
    trained = None if entrants is None else lineup.models_among(entrants)
    GroupedOptions.of(options, trained)  # checks them before the log is read
    if exclude_seen is None:
        exclude_seen = not any(model.lists_seen for model in trained or ())
    task = REPEATS if not exclude_seen or options.get("repeat_after") is not None else NEW
    task = RATINGS if metric in ERRORS else task
    metric = metric or "ndcg"

    whole = pivot(log) if isinstance(log, Log) else log
    finished: list[Period] = []
    skipped: dict[str, str] = {}
    pooled: dict[str, UserValues] = {}  # for each entrant, summed over the periods
    starts = _starts(whole, periods, days)
    for start in starts:
        first_day = day_text(start)
        last_day = day_text(start + days * DAY - 1)
        with engine.stage(f"from {first_day}", plan=lineup.planned_costs(entrants or {})):
            try:
                experiment = Experiment.of(whole, None, trained, n, seed, options | {"at": first_day}, until=last_day)
                if task != RATINGS:
                    experiment.list_tasks(None if "repeat_after" in experiment.rules else exclude_seen)
            except SettingError as error:  # such as a week in which the shop was closed
                skipped[first_day] = str(error).removesuffix(" Choose another.")
                continue
            if entrants is None:
                entrants = _all_that_suit(experiment, task)
            shown = ExampleLists(experiment, examples if start == starts[-1] else 0, names, task == NEW)
            contest = Contest(experiment, {task: metric}, shown, auc=metric == "auc")
            try:
                finished.append(Period(first_day, last_day, contest.run(entrants)))
            except LogError as error:  # such as lists of which none had been made yet
                raise LogError(f"In the period from {first_day}: {error}") from None
            for label, scored in contest.scored[task].items():
                pooled[label] = pooled[label].plus(scored.by_user) if label in pooled else scored.by_user
    if not finished:
        raise SettingError(f"No period could be tested. {list(skipped.values())[-1]}")
    assert entrants is not None
    inputs = *whole.facts.sources, *lineup.files_of(entrants)
    return Backtest(finished, _overall(finished, pooled, task, metric, inputs), skipped)


def _starts(whole: Interactions, periods: int, days: int) -> list[int]:
    """The midnight at which each period begins."""
    facts = whole.facts
    facts.require_dates("A backtest")
    end = (facts.last_time // DAY + 1) * DAY
    if end - periods * days * DAY <= facts.first_time:
        raise SettingError(
            f"{periods} periods of {days} days leave nothing to train on: the log runs from "
            f"{day_text(facts.first_time)} to {day_text(facts.last_time)}. Give fewer periods or days."
        )
    return [end - back * days * DAY for back in range(periods, 0, -1)]


def _all_that_suit(experiment: Experiment, task: str) -> dict[str, lineup.Entrant]:
    models = lineup.applicable(experiment.train, task == REPEATS, bool(experiment.features))
    return {label: one for label, one in models.items() if task != RATINGS or one.predicts_ratings(experiment.train)}


def _overall(
    periods: list[Period], pooled: dict[str, UserValues], task: str, metric: str, inputs: tuple[str, ...]
) -> Comparison:
    """All the periods as one comparison. An entrant that failed in any of them is left out."""
    each = [period.comparison for period in periods]
    failed = {
        label: f"In the period from {period.first_day}: {why}"
        for period in reversed(periods)
        for label, why in period.comparison.failed.items()
    }
    entries = {}
    scored = []
    for label in (label for label in each[-1].entries if label not in failed):
        fits = [comparison.entries[label] for comparison in each]
        seconds = sum(fit.fit_seconds for fit in fits)
        peak = max(fit.peak_bytes for fit in fits)
        entries[label] = replace(fits[-1], fit_seconds=seconds, peak_bytes=peak)
        standings = [period.standing(label) for period in periods]
        evaluation = _pooled([one.evaluation for one in standings], metric, pooled[label].moments())
        scored.append(Scored(Standing(label, evaluation, sum(one.seconds for one in standings)), pooled[label]))
    if not scored:
        reasons = " ".join(f"{label}: {why}" for label, why in failed.items())
        raise SettingError(f"No model finished every period. {reasons}")
    tasks = {task: ranked(task, metric, scored, entries)}
    return replace(each[-1], tasks=tasks, entries=entries, failed=failed, inputs=inputs)


def _pooled(evaluations: list[Evaluation], metric: str, moments: Moments) -> Evaluation:
    """Each metric's mean over the periods, weighted by their users or ratings. Only `metric` gets an interval."""
    weights = [one.counts["pairs" if metric in ERRORS else "users"] for one in evaluations]
    values = {}
    for name in (name for name in evaluations[0] if all(name in one for one in evaluations)):
        power = 2 if name == "rmse" else 1
        values[name] = float(np.average([one[name] ** power for one in evaluations], weights=weights) ** (1 / power))
    values[metric], interval = mean_with_interval(metric, moments)
    counts: Counter[str] = Counter()
    for one in evaluations:
        counts.update(one.counts)
    last = evaluations[-1]
    of_the_file = {name: count for name, count in last.counts.items() if "list_rows" in name}  # read for every period
    return Evaluation(values, {metric: interval}, dict(counts) | of_the_file, last.settings)

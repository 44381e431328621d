"""`compare`: several models, fitted and judged on one split."""

from typing import Any

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.evaluation.result import ERRORS, METRICS, OF_ALL_LISTS
from daskrec.evaluation.truth import as_test_data
from daskrec.ingest import Log
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.selection.compare import lineup
from daskrec.selection.compare.contest import Contest
from daskrec.selection.compare.examples import ExampleLists
from daskrec.selection.compare.result import Comparison
from daskrec.selection.experiment import NEW, RATINGS, REPEATS, Experiment, kind_of, settings_of

MOST_EXAMPLES = 50


def compare(
    log: Log | Interactions,
    models: Any = None,
    *,
    test: Any = None,
    n: int = 10,
    exclude_seen: bool | None = None,
    metric: str | None = None,
    seed: int = 0,
    names: Any = None,
    examples: int = 4,
    **options: Any,
) -> Comparison:
    """Fit models on one split of one pivot, and set their accuracy, time and memory side by side.

    models: names, classes or models, as a list or as a dict by label. By default, all that suit the log, untuned.
        Lists that were made elsewhere may be among them, in any form that `evaluate` takes.
    test: a log to test on, in place of a split. A file or a frame is read with the settings of `log`.
    exclude_seen: judge only lists of new items, or if False only lists with repeats. By default both, where the test
        data has repeats. Ratings are also judged by their error.
    metric: what decides the order; by default NDCG for lists and RMSE for ratings.
    seed: of the split, and of the choice of the `examples`, users whose lists the report shows.
    names: a Series or dict by item, to show in the examples.
    options: `by`, `at`, `fraction` and `basket_minutes` as in `split`; `user_features` and `item_features` for the
        models that take them; `liked_from`, `negatives`, `allow`, `deny` and the other list rules as in `evaluate`.
    """
    kind, _ = kind_of(log)
    check_metric(metric, kind)
    Limits(bool, optional=True).checked("exclude_seen", exclude_seen)
    examples = Limits(int, low=0, high=MOST_EXAMPLES).checked("examples", examples)
    entrants = None if models is None else lineup.chosen(models, log)
    trained = None if entrants is None else lineup.models_among(entrants)
    test = None if test is None else as_test_data(test, settings_of(log))
    with engine.stage("prepare the split"):
        experiment = Experiment.of(log, test, trained, n, seed, options)
        lists = experiment.list_tasks(exclude_seen)
    metrics: dict[str, Any] = {RATINGS: metric if metric in ERRORS else "rmse"} if kind == "rating" else {}
    metrics |= dict.fromkeys(lists, "ndcg" if metric in (None, *ERRORS) else metric)

    contest = Contest(experiment, metrics, ExampleLists(experiment, examples, names, NEW in lists))
    entrants = entrants or dict(lineup.applicable(experiment.train, REPEATS in lists, bool(experiment.features)))
    inputs = *experiment.whole.facts.sources, *(test.sources if test else ()), *lineup.files_of(entrants)
    with engine.stage("compare", plan=lineup.planned_costs(entrants)):
        return contest.run(entrants, inputs)


def check_metric(metric: str | None, kind: str) -> None:
    """A metric can decide the order if each user has a value of it."""
    Limits(str, choices=[name for name in METRICS if name not in OF_ALL_LISTS], optional=True).checked("metric", metric)
    if metric in ERRORS and kind != "rating":
        raise SettingError(f"{metric} is for ratings. Name their column with rating= (--rating).")

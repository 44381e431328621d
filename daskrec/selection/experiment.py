"""One split of one pivot, on which `compare` and `tune` fit and judge any number of models."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError
from daskrec.evaluation import Evaluation, hold_out
from daskrec.evaluation.cuts import Plan
from daskrec.evaluation.evaluator import EvaluationOptions, Evaluator
from daskrec.evaluation.external import AlignedLists
from daskrec.evaluation.holdout import items_with_rows
from daskrec.evaluation.result import ERRORS, METRICS
from daskrec.evaluation.truth import Truth, as_test_data
from daskrec.ingest import Log
from daskrec.limits import Limits
from daskrec.matrix import Interactions, pivot
from daskrec.matrix.assembly import UNKNOWN_ITEM, UNKNOWN_USER
from daskrec.matrix.held_out import held_out
from daskrec.models.base import Model
from daskrec.models.baselines import Popular
from daskrec.ranking.rules import check_length, item_flags

# The tasks that a model can be judged on: predicting ratings, lists of new items, and lists that may hold repeats.
RATINGS = "ratings"
NEW = "new"
REPEATS = "repeats"
RANKING_METRICS = tuple(name for name in METRICS if name not in ERRORS)

# The options, by where they go: to `hold_out`, to `fit`, to both `recommend` and `evaluate`, and to `evaluate` alone.
SPLITTING = "by", "at", "fraction", "basket_minutes"
FEATURES = "user_features", "item_features"
RULES = "allow", "deny", "exclude", "sold_within", "repeat_after", "categories", "max_per_category", "exact_ids"
JUDGING = "liked_from", "negatives", "candidates"

SPLITS = {
    None: "The test log was given.",
    "random": "Pairs of user and item were held out at random.",
    "leave-one-out": "Each user's last basket or rating was held out.",
    "item-cold": "Whole items were held out, and are ranked among themselves.",
    "user-cold": "Whole users were held out.",
}


def kind_of(data: Any) -> tuple[str, bool]:
    """Whether a log or a matrix has amounts or ratings, and whether it has times."""
    if not isinstance(data, Log | Interactions):
        raise SettingError(f"Expected a Log or a matrix, not a {type(data).__name__}. Use daskrec.read_log(...).")
    facts = data if isinstance(data, Log) else data.facts
    return facts.kind, facts.has_time


def settings_of(data: Log | Interactions) -> dict[str, Any]:
    """The keywords of `read_log` with which it was read."""
    return data.settings if isinstance(data, Log) else data.facts.settings


class GroupedOptions(NamedTuple):
    """The options that are set, as keywords of `hold_out`, of `fit`, of `recommend`, and of `evaluate` alone."""

    splitting: dict[str, Any]
    features: dict[str, Any]
    rules: dict[str, Any]
    judging: dict[str, Any]

    @classmethod
    def of(cls, options: dict[str, Any], models: Iterable[Model] | None) -> "GroupedOptions":
        """Refuse an unknown option, and features that none of the models takes."""
        groups = SPLITTING, FEATURES, RULES, JUDGING
        known = [name for group in groups for name in group]
        given = {name: value for name, value in options.items() if value is not None}
        for unknown in given.keys() - known:
            raise SettingError(f"There is no option {unknown!r}. Beside the named ones, there are {', '.join(known)}.")
        for name in given.keys() & FEATURES:
            if models is not None and not any(name in model.takes for model in models):
                raise SettingError(f"No model here takes {name}. Those that do are hybrid, fm and auto.")
        return cls(*({name: given[name] for name in group if name in given} for group in groups))


@dataclass(frozen=True)
class Experiment:
    """A training matrix, a test matrix, and the options under which every model is fitted and judged on them.

    whole: all the data. by: how it was split, or None for a given test log.
    features, rules, judging: as in `GroupedOptions`.
    """

    whole: Interactions
    train: Interactions
    truth: Interactions
    by: str | None
    n: int
    seed: int
    features: dict[str, Any]
    rules: dict[str, Any]
    judging: dict[str, Any]

    @classmethod
    def of(
        cls,
        data: Log | Interactions,
        test: Any,
        models: Iterable[Model] | None,
        n: int,
        seed: int,
        options: dict[str, Any],
        until: str | None = None,
    ) -> "Experiment":
        """Split the data, unless there is a test log.

        models: those that will be fitted, if they are known yet. until: the last day to test on.
        """
        kind, has_time = kind_of(data)
        splitting, features, rules, judging = GroupedOptions.of(options, models)
        n = check_length(n)
        seed = Limits(int, low=0).checked("seed", seed)
        exact_ids = rules.get("exact_ids", False)
        if test is not None:
            if splitting:
                named = ", ".join(splitting)
                raise SettingError(f"With a log to judge on there is no split to make, so leave out {named}.")
            test = as_test_data(test, settings_of(data))
            if not isinstance(test, Log) or test.kind != kind:
                raise SettingError(f"The data to judge on must be a Log of {kind}s, like the data to train on.")
            by = None
            whole = train = pivot(data) if isinstance(data, Log) else data
            truth = held_out(test, train, "the log to judge on", exact_ids=exact_ids, overridable=False)
        else:
            asked: dict[str, Any] = dict.fromkeys(("by", "at", "fraction")) | splitting
            time_format = settings_of(data).get("time_format")
            by = Plan.of(kind, has_time, time_format, seed=seed, **asked).by  # checked before the log is read
            whole = pivot(data) if isinstance(data, Log) else data
            train, truth = hold_out(whole, seed=seed, until=until, **splitting)
        # Every model ranks the same items, whichever more it may know from its features or from the test period's ids.
        eligible = truth.item_counts > 0 if by == "item-cold" else items_with_rows(train)
        if "allow" in rules:
            eligible &= item_flags(rules["allow"], train.item_ids, "allow", exact_ids)
        allow = train.item_ids.ids.filter(pa.array(eligible))
        return cls(whole, train, truth, by, n, seed, features, rules | {"allow": allow}, judging)

    @property
    def exact_ids(self) -> bool:
        return self.rules.get("exact_ids", False)

    def fit(self, model: Model, matrix: Interactions | None = None, **more: Any) -> Model:
        """Fit a model on the training matrix, or on another, with the features if it takes them."""
        offered: dict[str, Any] = self.features | {"exact_ids": self.exact_ids}
        taken = {name: value for name, value in offered.items() if name in model.takes}
        return model.fit(self.train if matrix is None else matrix, **taken, **more)

    def evaluator(self, entrant: Model | AlignedLists, task: str, metrics: Any) -> Evaluator:
        options = EvaluationOptions(
            n=self.n,
            exclude_seen=None if task == RATINGS or "repeat_after" in self.rules else task == NEW,
            list_rules=self.rules,
            metrics=metrics,
            seed=self.seed,
            **self.judging,
        )
        judged = entrant.fitted if isinstance(entrant, Model) else entrant
        if isinstance(judged, AlignedLists):
            options.check_for_lists()
        fitted = judged.bestsellers if isinstance(judged, AlignedLists) else judged
        # `of` has ruled out a leak already, so that each model need not look for one.
        truth = Truth.of(self.truth, fitted.matrix, keep_cold=False, exact_ids=self.exact_ids, in_sample=True)
        return Evaluator(judged, truth, options.query(fitted), options)

    def evaluate(self, model: Model, task: str, metric: str) -> Evaluation:
        return self.evaluator(model, task, metric).run()

    def list_tasks(self, exclude_seen: bool | None) -> list[str]:
        """The kinds of list that the test data can judge.

        It evaluates bestsellers to find out, which also shows any fault in the options before a long training.
        """
        if "repeat_after" in self.rules:
            if exclude_seen is False:
                raise SettingError("Give only one of repeat_after and exclude_seen=False.")
            exclude_seen = False
        probe = Popular().fit(self.train)
        counts = self.evaluate(probe, NEW if exclude_seen else REPEATS, "coverage").counts
        if exclude_seen is not None:
            return [NEW if exclude_seen else REPEATS]
        if self.train.facts.kind == "rating" or not counts["pairs_in_training"]:
            return [NEW]
        return [NEW, REPEATS] if counts["pairs_in_training"] < counts["pairs"] else [REPEATS]

    def about(self) -> dict[str, Any]:
        """The data and the split, ready for JSON."""
        facts = self.whole.facts
        users, items = self.train.active
        found = {"kind": facts.kind, "rows_read": facts.read, "dropped": facts.dropped, "by": self.by}
        found |= {"users": users, "items": items, "train_pairs": self.train.nnz, "test_pairs": self.truth.nnz}
        found["cold_rows"] = sum(self.truth.facts.dropped.get(reason, 0) for reason in (UNKNOWN_USER, UNKNOWN_ITEM))
        if self.by == "time":
            times = self.train.facts.first_time, self.train.facts.last_time, facts.last_time
            found["times"] = [str(np.datetime64(time, "us").astype("datetime64[m]")) for time in times]
        return found | {"features": list(self.features), "strays": facts.stray_notes()}


def notes(data: dict[str, Any]) -> list[str]:
    """`Experiment.about` in sentences."""
    if "times" in data:
        first, cut, last = (time.replace("T", " ").removesuffix(" 00:00") for time in data["times"])
        how = f"Trained on {first[:10]} to {cut}, and tested on the rest, up to {last[:10]}."
    else:
        how = SPLITS[data["by"]]
    sizes = f"{data['users']:,} users, {data['items']:,} items and {data['train_pairs']:,} pairs in training"
    found = [how, f"{sizes}; {data['test_pairs']:,} pairs to test on."]
    if data["cold_rows"]:
        found.append(f"{data['cold_rows']:,} test rows have a user or an item that training lacks, and were left out.")
    return found + notes_on_reading(data)


def notes_on_reading(data: dict[str, Any]) -> list[str]:
    """The rows of the log that were dropped or that have stray values, in sentences."""
    found = []
    if data["dropped"]:
        found.append(f"Rows dropped: {', '.join(f'{why} {count:,}' for why, count in data['dropped'].items())}.")
    return found + data["strays"]

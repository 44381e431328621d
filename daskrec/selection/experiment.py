"""One split of one pivot, on which `compare` and `tune` fit and judge any number of models."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError
from daskrec.evaluation import Evaluation, evaluate, hold_out
from daskrec.evaluation.cuts import Plan
from daskrec.evaluation.external import AlignedLists
from daskrec.evaluation.result import ERRORS, METRICS
from daskrec.ingest import Log
from daskrec.limits import Limits
from daskrec.matrix import Interactions, pivot
from daskrec.matrix.held_out import held_out
from daskrec.models.base import Model
from daskrec.models.baselines import Popular
from daskrec.ranking.rules import check_length, item_flags

RATINGS, NEW, REPEATS = "ratings", "new", "repeats"  # the tasks that a model can be judged on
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


@dataclass(frozen=True)
class Experiment:
    """whole: all the data. by: how it was split, or None for a given test log.

    features, rules, judging: keywords of `fit`, of `recommend`, and the further ones of `evaluate`.
    """

    whole: Interactions
    train: Interactions
    truth: Interactions
    by: str | None
    features: dict[str, Any]
    rules: dict[str, Any]
    judging: dict[str, Any]

    @classmethod
    def of(
        cls,
        data: Log | Interactions,
        test: Log | None,
        models: Iterable[Model] | None,
        n: int,
        seed: int,
        options: dict[str, Any],
        until: str | None = None,
    ) -> "Experiment":
        """models: those that will be fitted, if they are known yet. until: the last day to test on."""
        kind, has_time = kind_of(data)
        how, features, rules, judging = grouped_options(options, models)
        n, seed = check_length(n), Limits(int, low=0).checked("seed", seed)
        exact_ids = rules.get("exact_ids", False)
        if test is not None:
            if how:
                raise SettingError(f"With a log to judge on there is no split to make, so leave out {', '.join(how)}.")
            if not isinstance(test, Log) or test.kind != kind:
                raise SettingError(f"The data to judge on must be a Log of {kind}s, like the data to train on.")
            train = pivot(data) if isinstance(data, Log) else data
            truth = held_out(test, train, "the log to judge on", exact_ids=exact_ids, overridable=False)
            whole, by = train, None
        else:
            unit = data.cleaner.time_format if isinstance(data, Log) else data.facts.settings.get("time_format")
            asked: dict[str, Any] = dict.fromkeys(("by", "at", "fraction")) | how
            by = Plan.of(kind, has_time, unit, seed=seed, **asked).by  # checks the options before the log is read
            whole = pivot(data) if isinstance(data, Log) else data
            train, truth = hold_out(whole, seed=seed, until=until, **how)
        # Every model ranks the same items, whichever more it may know from its features or from the test period's ids.
        listable = (truth if by == "item-cold" else train).item_counts > 0
        if "allow" in rules:
            listable &= item_flags(rules["allow"], train.item_ids, "allow", exact_ids)
        allow = train.item_ids.ids.filter(pa.array(listable))
        return cls(whole, train, truth, by, features, rules | {"n": n, "allow": allow}, judging | {"seed": seed})

    def fit(self, model: Model, matrix: Interactions | None = None, **more: Any) -> Model:
        offered = self.features | {"exact_ids": self.rules.get("exact_ids", False)}
        taken = {name: value for name, value in offered.items() if name in model.takes}
        return model.fit(self.train if matrix is None else matrix, **taken, **more)

    def evaluate(
        self, model: Model | AlignedLists, task: str, metrics: Any = None, per_user: bool = False
    ) -> Evaluation:
        metrics = metrics or (ERRORS if task == RATINGS else RANKING_METRICS)
        seen = None if task == RATINGS or "repeat_after" in self.rules else task == NEW
        options: dict[str, Any] = self.rules | self.judging | {"in_sample": True}  # `of` has ruled out a leak already
        return evaluate(model, self.truth, exclude_seen=seen, metrics=metrics, per_user=per_user, **options)

    def list_tasks(self, exclude_seen: bool | None) -> list[str]:
        """The kinds of list that the test data can judge. A trial with bestsellers finds any fault in the options."""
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
        facts, dropped, (users, items) = self.whole.facts, self.truth.facts.dropped, self.train.active
        found = {"kind": facts.kind, "rows_read": facts.read, "dropped": facts.dropped, "by": self.by}
        found |= {"users": users, "items": items, "train_pairs": self.train.nnz, "test_pairs": self.truth.nnz}
        found["cold_rows"] = sum(count for reason, count in dropped.items() if reason.startswith("unknown"))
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
    found = []
    if data["dropped"]:
        found.append(f"Rows dropped: {', '.join(f'{why} {count:,}' for why, count in data['dropped'].items())}.")
    return found + data["strays"]


def grouped_options(options: dict[str, Any], models: Iterable[Model] | None) -> list[dict[str, Any]]:
    """The options that are set, by where they go."""
    groups, given = (SPLITTING, FEATURES, RULES, JUDGING), {k: v for k, v in options.items() if v is not None}
    known = [name for group in groups for name in group]
    for unknown in given.keys() - known:
        raise SettingError(f"There is no option {unknown!r}. Beside the named ones, there are {', '.join(known)}.")
    for name in given.keys() & FEATURES:
        if models is not None and not any(name in model.takes for model in models):
            raise SettingError(f"No model here takes {name}. Those that do are hybrid, fm and auto.")
    return [{name: given[name] for name in group if name in given} for group in groups]

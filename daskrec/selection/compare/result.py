"""What `compare` returns."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from daskrec.errors import SettingError
from daskrec.evaluation import Evaluation
from daskrec.evaluation.result import label
from daskrec.models.base import Model
from daskrec.models.baselines import Popular
from daskrec.models.live_scores import FEWEST_USERS
from daskrec.selection.compare.examples import Example
from daskrec.selection.experiment import NEW, RATINGS, REPEATS, notes
from daskrec.selection.models import model_of
from daskrec.storage.outputs import PathLike, StorePath, check_file, failing_clearly, whole_file

if TYPE_CHECKING:
    import pandas as pd

TITLES = {RATINGS: "Predicting ratings", NEW: "Lists of new items", REPEATS: "Lists with repeats"}


@dataclass(frozen=True)
class Entry:
    """One model's training. `model` has its settings, and is not fitted. It is None for lists made elsewhere."""

    model: Model | None
    fit_seconds: float
    peak_bytes: int
    model_bytes: int
    history: list[dict[str, Any]]
    summary: str

    @property
    def baseline(self) -> bool:
        return isinstance(self.model, Popular)


@dataclass(frozen=True)
class Standing:
    """One model on one task.

    seconds: that the evaluation took.
    behind: the 95% interval of how far it is behind the best. paired_users: on how many users that rests.
    """

    label: str
    evaluation: Evaluation
    seconds: float
    behind: tuple[float, float] = (0.0, 0.0)
    paired_users: int = 0

    @property
    def tied(self) -> bool:
        """Whether the test data cannot tell it from the best."""
        return self.behind[0] <= 0 or self.paired_users < FEWEST_USERS


@dataclass(frozen=True)
class Task:
    """The models on one task, the best by `metric` first. `baseline`: the best of the baselines among them."""

    name: str
    metric: str
    standings: list[Standing]
    baseline: Standing | None = None
    mean_rmse: float | None = None  # of predicting the mean of the training ratings

    @property
    def title(self) -> str:
        return TITLES[self.name]

    def label(self, metric: str | None = None) -> str:
        return label(metric or self.metric, self.standings[0].evaluation.settings["n"])

    def verdict(self) -> str:
        best, *others = self.standings
        value = best.evaluation[self.metric]
        figure = f"{self.label()} {value:.4f}"
        tied = [other for other in others if other.tied]
        if not others:
            sentences = [f"{best.label} has {figure}."]
        elif (users := max(other.paired_users for other in others)) < FEWEST_USERS:
            sentences = [
                f"The test has too few users to tell the models apart: {users}, where it takes {FEWEST_USERS}."
            ]
            sentences.append(f"{best.label} has the best figure, {figure}.")
        elif tied:
            *first, last = (one.label for one in (best, *tied))
            sentences = [f"It is too close to call between {', '.join(first)} and {last}."]
            sentences.append(f"{best.label} has the best figure, {figure}.")
        else:
            runner_up = f"{others[0].evaluation[self.metric]:.4f} for {others[0].label}"
            sentences = [f"{best.label} is clearly ahead, with {figure} against {runner_up}."]
        if self.baseline is best and others:
            sentences.append("The leader is a simple baseline, and no model beats it.")
        elif self.baseline and self.baseline is not best and (plain := self.baseline.evaluation[self.metric]):
            lead = f"{value / plain - 1:.0%} above the best baseline, {self.baseline.label}"
            sentences.append(f"{best.label} is {lead}.")
        if self.mean_rmse is not None:
            sentences.append(f"Predicting the mean rating gives RMSE {self.mean_rmse:.4f}.")
        return " ".join(sentences)

    def scope(self) -> str:
        counts = self.standings[0].evaluation.counts
        if self.name == RATINGS:
            return f"{counts['pairs']:,} ratings"
        return f"{counts['users']:,} users, {counts['relevant_pairs']:,} relevant items"


@dataclass(frozen=True, repr=False)
class Comparison:
    """tasks: "ratings", "new" or "repeats", each with its standings. entries: each model's training, by label.

    data: the sizes of the data, and its split. failed: why a model could not take part.
    """

    data: dict[str, Any]
    tasks: dict[str, Task]
    entries: dict[str, Entry]
    examples: list[Example] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()

    def best(self, task: str | None = None) -> Model:
        """An unfitted model with the settings of a task's best model; by default, the first task's."""
        if task is not None and task not in self.tasks:
            raise SettingError(f"This comparison has no task {task!r}; it has {', '.join(self.tasks)}.")
        for standing in self.tasks[task or next(iter(self.tasks))].standings:
            if (model := self.entries[standing.label].model) is not None:
                return model_of(model)
        raise SettingError("Only lists that were made elsewhere were compared, so there is no model to return.")

    def rows(self) -> list[dict[str, Any]]:
        """One for each task and model. `low` and `high` bound the task's `metric`, and `behind_...` its gap."""
        rows = []
        for task in self.tasks.values():
            for standing in task.standings:
                entry = self.entries[standing.label]
                low, high = standing.evaluation.intervals[task.metric]
                row = {"task": task.name, "model": standing.label, "metric": task.metric, **standing.evaluation}
                row |= {"low": low, "high": high, "tied_with_best": standing.tied}
                row |= {"behind_low": standing.behind[0], "behind_high": standing.behind[1]}
                row |= {"fit_seconds": entry.fit_seconds, "evaluate_seconds": standing.seconds}
                rows.append(row | {"peak_bytes": entry.peak_bytes, "model_bytes": entry.model_bytes})
        return rows

    @property
    def table(self) -> "pd.DataFrame":
        """`rows`, indexed by task and model."""
        import pandas as pd

        return pd.DataFrame(self.rows()).set_index(["task", "model"])

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        tasks = {
            task.name: {
                "metric": task.metric,
                "best": task.standings[0].label,
                "verdict": task.verdict(),
                "models": {one.label: one.evaluation.to_dict() | {"behind": one.behind} for one in task.standings},
            }
            for task in self.tasks.values()
        }
        models = {
            name: vars(entry)
            | {"model": entry.model and entry.model.name, "settings": entry.model and entry.model.get_params()}
            for name, entry in self.entries.items()
        }
        found = {"data": self.data, "results": self.rows(), "tasks": tasks, "models": models}
        return found | {"failed": self.failed, "examples": [asdict(example) for example in self.examples]}

    def notes(self) -> list[str]:
        """Sentences about the data and how the models were compared."""
        return notes(self.data)

    def to_html(self) -> str:
        """A page that needs no other file and no network."""
        from daskrec.selection.compare.report.page import page

        return page(self)

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        """Write `to_html` to a file. It shows the example users' ids and histories."""
        save_page(self.to_html(), path, storage_options, self.inputs)

    def _repr_html_(self) -> str:
        from daskrec.selection.compare.report.page import summary

        return summary(self)

    def __repr__(self) -> str:
        from daskrec.selection.compare.report.tables import as_text

        return as_text(self)


def save_page(page: str, path: PathLike, storage_options: dict[str, Any] | None, inputs: tuple[str, ...]) -> None:
    store_path = StorePath(path, storage_options)
    check_file(store_path, inputs)
    with failing_clearly(store_path), whole_file(store_path) as file:
        file.write(page.encode(errors="replace"))

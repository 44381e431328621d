"""What `tune` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskrec.evaluation.result import label
from daskrec.models.base import Model
from daskrec.selection.experiment import notes

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Tuning:
    """The outcome of a search.

    model: the best found, fitted on all the data unless `refit` was False.
    weighting: the `signal` and `half_life` to give to `pivot`, where the search chose them.
    value, start_value: the metric on the validation data, of the best and of the model as it was given.
    records: one for each trial, in order.
    """

    model: Model
    weighting: dict[str, Any]
    metric: str
    n: int
    value: float
    start_value: float
    records: list[dict[str, Any]]
    data: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        """The best model's hyperparameters."""
        return self.model.get_params()

    @property
    def trials(self) -> "pd.DataFrame":
        """trial, state ("done", "failed" or "out of time"), value, seconds, and a column for each setting searched."""
        import pandas as pd

        return pd.DataFrame([record | record["tried"] for record in self.records]).drop(columns="tried")

    def to_dict(self) -> dict[str, Any]:
        """The settings, the scores and the trials, ready for JSON."""
        found = {"model": self.model.name, "settings": self.settings, "weighting": self.weighting}
        values = {"metric": self.metric, "value": self.value, "start_value": self.start_value}
        return found | values | {"trials": self.records, "data": self.data}

    def __repr__(self) -> str:
        done = sum(one["state"] == "done" for one in self.records)
        metric = label(self.metric, self.n)
        lines = notes(self.data)
        if done == 1:
            alone = f"Only {self.model.name} as it was given was measured, at {metric} {self.value:.4f}."
            return "\n".join([*lines, f"{alone} Allow more time or more trials."])
        lines.append(f"{done:,} trials of {self.model.name}, the first with the settings as given.")
        if self.value == self.start_value:
            return "\n".join([*lines, f"None did better than its {metric} of {self.value:.4f}."])
        best = next(one["tried"] for one in self.records if one["value"] == self.value)
        lines.append(f"{metric} went from {self.start_value:.4f} to {self.value:.4f} with")
        lines.append("  " + ", ".join(f"{name}={value}" for name, value in best.items()))
        lines.append("The best score of many trials is optimistic. Check it on rows that tuning never saw.")
        return "\n".join(lines)

"""What `backtest` returns."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from daskrec.models.base import Model
from daskrec.selection.compare.report import page, tables
from daskrec.selection.compare.result import Comparison, Standing, Task, save_page
from daskrec.selection.experiment import RATINGS, notes_on_reading
from daskrec.storage.outputs import PathLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Period:
    """The days that were tested on, both included, and the comparison of the models that were trained before them."""

    first_day: str
    last_day: str
    comparison: Comparison

    @property
    def task(self) -> Task:
        return next(iter(self.comparison.tasks.values()))

    def standing(self, label: str) -> Standing:
        return next(standing for standing in self.task.standings if standing.label == label)


@dataclass(frozen=True, repr=False)
class Backtest:
    """The comparisons of a backtest.

    periods: from the earliest on. overall: all of them together. skipped: by first day, why a period was not tested.
    """

    periods: list[Period]
    overall: Comparison
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        """The standings over all the periods."""
        return next(iter(self.overall.tasks.values()))

    def best(self) -> Model:
        """An unfitted model with the settings of the best one over all the periods."""
        return self.overall.best()

    def rows(self) -> list[dict[str, Any]]:
        """One for each period and model, as in `Comparison.rows`. A gap is to the leader of that period."""
        return [
            {"period": period.first_day, "model": row["model"], "last_day": period.last_day} | row
            for period in self.periods
            for row in period.comparison.rows()
        ]

    @property
    def table(self) -> "pd.DataFrame":
        """`rows`. The column `period` has each period's first day."""
        import pandas as pd

        return pd.DataFrame(self.rows()).astype(dict.fromkeys(["period", "last_day"], "datetime64[us]"))

    def scope(self) -> str:
        counts = self.task.standings[0].evaluation.counts
        judged = f"{counts['pairs']:,} ratings" if self.task.name == RATINGS else f"{counts['users']:,} users' lists"
        return f"{judged} in {len(self.periods)} {'period' if len(self.periods) == 1 else 'periods'}"

    def verdict(self) -> str:
        """The verdict over all the periods, and how far they agree with it."""
        leader = self.task.standings[0].label
        if len(self.periods) == 1 or len(self.task.standings) == 1:
            return self.task.verdict()
        led = sum(period.task.standings[0].label == leader for period in self.periods)
        sentences = [self.task.verdict(), f"{leader} came first in {led} of the {len(self.periods)} periods."]
        upsets = Counter(period.task.standings[0].label for period in self.periods if not period.standing(leader).tied)
        sentences += [f"{label} was clearly ahead of it in {count}." for label, count in upsets.items()]
        return " ".join(sentences)

    def notes(self) -> list[str]:
        data = self.overall.data
        first = self.periods[0]
        last = self.periods[-1]
        found = [
            f"Tested on each period from {first.first_day} to {last.last_day}, after training afresh on all the rows "
            f"before that period. The last training had {data['users']:,} users and {data['items']:,} items."
        ]
        if cold := sum(period.comparison.data["cold_rows"] for period in self.periods):
            found.append(f"{cold:,} test rows have a user or an item that training lacks, and were left out.")
        found += [f"The period from {day} was skipped. {why}" for day, why in self.skipped.items()]
        return found + notes_on_reading(data)

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        periods = [
            {"period": one.first_day, "last_day": one.last_day, "verdict": one.task.verdict()} for one in self.periods
        ]
        found = {"verdict": self.verdict(), "periods": periods, "skipped": self.skipped, "results": self.rows()}
        return found | {"overall": self.overall.to_dict()}

    def to_html(self) -> str:
        """A page that needs no other file and no network."""
        return page.page(self.overall, self)

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        """Write `to_html` to a file. It shows the example users' ids and histories."""
        save_page(self.to_html(), path, storage_options, self.overall.inputs)

    def _repr_html_(self) -> str:
        return page.summary(self.overall, self)

    def __repr__(self) -> str:
        return tables.as_text(self.overall, self)

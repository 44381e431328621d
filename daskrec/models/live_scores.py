"""How a model did on new rows before it took them in. Each `update` adds one record to the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

FEWEST_USERS = 20  # with fewer, an interval from the normal distribution cannot be trusted
SHOWN = 8  # updates in a summary


@dataclass(frozen=True)
class BaselineScore:
    """A baseline's NDCG, and the 95% interval of the model's lead over it, paired by user. None for too few users."""

    ndcg: float
    lead_low: float | None
    lead_high: float | None


@dataclass(frozen=True)
class LiveScore:
    """How the model and the baselines did on the rows of one update.

    rows: how many the update had. until: the date of the latest, if they have dates.
    users: how many were scored. Each is known to the model, and has a relevant item among the new rows.
    sampled: whether they were drawn from more such users.
    repeats: whether the lists could hold what their users had before.
    ndcg: of the model's lists of n; None if no user could be scored. rmse: for a model that predicts ratings.
    """

    rows: int
    until: str | None
    users: int
    sampled: bool
    n: int
    repeats: bool
    ndcg: float | None = None
    rmse: float | None = None
    baselines: dict[str, BaselineScore] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "LiveScore":
        baselines = {name: BaselineScore(**figures) for name, figures in saved["baselines"].items()}
        return replace(cls(**saved), baselines=baselines)

    @property
    def beaten_by(self) -> str | None:
        """The best of the baselines that are clearly better than the model."""
        better = [name for name, one in self.baselines.items() if one.lead_high is not None and one.lead_high < 0]
        return max(better, key=lambda name: self.baselines[name].ndcg, default=None)

    @property
    def outcome(self) -> str:
        if self.users < FEWEST_USERS:
            return "too few users"
        if self.beaten_by:
            return "clearly behind"
        ahead = all(one.lead_low is not None and one.lead_low > 0 for one in self.baselines.values())
        return "clearly ahead" if ahead else "too close to call"

    def verdict(self) -> str:
        if self.users < FEWEST_USERS:
            return f"The new rows test too few known users for a verdict: {self.users}, where it takes {FEWEST_USERS}."
        name = self.beaten_by or max(self.baselines, key=lambda name: self.baselines[name].ndcg)
        standing = {
            "clearly behind": "the model was clearly behind the baseline",
            "clearly ahead": "the model was clearly ahead of the best baseline",
            "too close to call": "it was too close to call between the model and the best baseline",
        }[self.outcome]
        figures = f"NDCG@{self.n} {self.ndcg:.4f} against {self.baselines[name].ndcg:.4f}"
        users = f"{'a sample of ' if self.sampled else ''}{self.users:,} users"
        return f"On the newest rows {standing}, {name}: {figures}, for {users}."


def as_frame(scores: Sequence[LiveScore]) -> "pd.DataFrame":
    """A row for each update."""
    import pandas as pd

    rows = []
    for score in scores:
        row = {name: getattr(score, name) for name in ("until", "rows", "users", "n", "repeats", "outcome", "ndcg")}
        row |= {} if score.rmse is None else {"rmse": score.rmse}
        for name, baseline in score.baselines.items():
            column = name.replace(" ", "_")
            row[column] = baseline.ndcg
            row[f"{column}_lead_low"] = baseline.lead_low
            row[f"{column}_lead_high"] = baseline.lead_high
        rows.append(row)
    return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="update"))


def as_text(scores: Sequence[LiveScore]) -> str:
    """A table of the latest updates, and the verdict on the last."""
    if not scores:
        return ""
    shown = scores[-SHOWN:]
    names = list(dict.fromkeys(name for score in shown for name in score.baselines))
    has_rmse = any(score.rmse is not None for score in shown)
    rows = [["update", "rows until", "lists", "users", "model", *names, *["RMSE"] * has_rmse, "the model was"]]
    for number, score in enumerate(shown, len(scores) - len(shown) + 1):
        figures = [score.ndcg, *(score.baselines[name].ndcg if name in score.baselines else None for name in names)]
        if has_rmse:
            figures.append(score.rmse)
        cells = ["" if figure is None else f"{figure:.4f}" for figure in figures]
        lists = f"{score.n} {'with repeats' if score.repeats else 'new'}"
        outcome = score.outcome if score.users >= FEWEST_USERS else "not judged"
        rows.append([str(number), score.until or "", lists, f"{score.users:,}", *cells, outcome])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
    return "\n".join(["NDCG on each update's rows, before the model took them in:", *table, scores[-1].verdict()])

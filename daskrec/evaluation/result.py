"""What `evaluate` returns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskrec.kernels.metrics import Moments

if TYPE_CHECKING:
    import pandas as pd

ERRORS = "rmse", "mae"  # lower is better
OF_ALL_LISTS = "coverage", "top20_share"  # no single user has a value of these, so they have no interval
METRICS = *ERRORS, "ndcg", "precision", "recall", "hit_rate", "map", "mrr", "auc", "novelty", *OF_ALL_LISTS


def label(metric: str, n: int) -> str:
    """A metric's name in a table."""
    words = metric.upper() if len(metric) <= 4 else metric.replace("_", " ").replace("top20", "top-20")
    return words if metric in (*ERRORS, "auc") else f"{words}@{n}"


def mean_with_interval(metric: str, moments: Moments) -> tuple[float, tuple[float, float]]:
    """A metric's value and its 95% interval, cut to the metric's range. For RMSE the moments are of squared errors."""
    power = 0.5 if metric == "rmse" else 1
    highest = math.inf if metric in (*ERRORS, "novelty") else 1.0
    low = max(moments.mean - moments.margin, 0.0)
    high = min(moments.mean + moments.margin, highest)
    return moments.mean**power, (low**power, high**power)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """Each metric by name, as in `result["ndcg"]` or `result.ndcg`.

    intervals: each metric's 95% confidence interval over users. Coverage and the top-20 share have none.
    counts: of test rows, cold rows, pairs and users. settings: how the model was evaluated.
    per_user: if asked for, each user's own metrics.
    """

    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    counts: dict[str, int]
    settings: dict[str, Any]
    per_user: "pd.DataFrame | None" = None

    def __getitem__(self, name: str) -> float:
        return self.metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __getattr__(self, name: str) -> float:
        if name not in vars(self).get("metrics", ()):
            raise AttributeError(f"This evaluation has no {name!r}.")
        return self.metrics[name]

    def to_dict(self) -> dict[str, Any]:
        """Everything but `per_user`, ready for JSON."""
        intervals = {name: list(ends) for name, ends in self.intervals.items()}
        return {**self.metrics, "intervals": intervals, "counts": self.counts, "settings": self.settings}

    def notes(self) -> list[str]:
        """What was measured and what was left out, in sentences."""
        counts = self.counts
        settings = self.settings
        notes = [f"{counts['rows']:,} test rows; {counts['pairs']:,} pairs of user and item were evaluated."]
        if counts["cold_rows"]:
            done = "left out" if settings["cold"] == "drop" else "answered by the model's fallback"
            notes.append(
                f"{counts['cold_rows']:,} rows were cold ({counts['cold_user_rows']:,} with an unknown user, "
                f"{counts['cold_item_rows']:,} more with an unknown item) and were {done}."
            )
        else:
            notes.append("No rows were cold.")
        if counts["returned_pairs"] and settings["liked_from"] is not None:
            notes.append(f"{counts['returned_pairs']:,} pairs have only stray ratings, and cannot be hits.")
        elif counts["returned_pairs"]:
            notes.append(f"{counts['returned_pairs']:,} pairs add up to 0 or less, as returns do, and cannot be hits.")
        if counts["users"]:
            what = "items new to each user" if settings["exclude_seen"] else "all items, repeats included"
            what = "the given candidates" if settings["candidates"] else what
            notes.append(
                f"Ranked for {counts['users']:,} users with {counts['relevant_pairs']:,} relevant items: {what}."
            )
        notes += self.list_notes()
        if counts["users_without_candidates"]:
            notes.append(f"{counts['users_without_candidates']:,} users have no candidates and were not ranked.")
        if counts["unknown_candidates"]:
            notes.append(
                f"{counts['unknown_candidates']:,} candidates are items unknown to the model, and were ignored."
            )
        if counts["users"] and settings["liked_from"] is not None:
            liked = f"from {settings['liked_from']:g} up" if settings["liked_given"] else "above the scale's middle"
            notes.append(f"Ratings {liked} are relevant.")
        if "auc" in self and settings["negatives"]:
            notes.append(f"AUC is estimated from {settings['negatives']:,} seeded draws of items for each user.")
        if counts["pairs_in_training"] == counts["pairs"]:
            notes.append("Every test pair is also in the training data.")
        return notes

    def list_notes(self) -> list[str]:
        """For lists that were made elsewhere: what was done to them, so that they are judged as a model's are."""
        counts = self.counts
        settings = self.settings
        if "list_rows" not in counts:
            return []
        barred = "that the user had before or that a rule bars" if settings["exclude_seen"] else "that a rule bars"
        sentences = {
            "later_list_rows": "were made after the test began, and were not used.",
            "incomplete_list_rows": "lack a user, a rank, a score or a time, and were left out.",
            "unknown_user_list_rows": "are for users that training lacks, who are not evaluated.",
            "unknown_item_list_rows": "name items that training lacks. They were skipped, and later items moved up.",
        }
        rows = f"of the lists' {counts['list_rows']:,} rows"
        notes = [f"{counts[name]:,} {rows} {sentence}" for name, sentence in sentences.items() if counts[name]]
        places = f"of the {counts['users'] * settings['n']:,} places"
        sentences = {
            "users_without_list": f"of the {counts['users']:,} evaluated users have no list.",
            "superseded_rows": "rows belong to a user's earlier lists, and only the latest list was judged.",
            "barred_places": f"{places} held items {barred}. They were skipped, and later items moved up.",
            "duplicate_rows": "rows repeat an item within a list. Each item kept its best place.",
            "tied_places": "items tie with the one before. The lower item id came first.",
            "filled_places": f"{places} were left empty, and were filled with bestsellers, as a model's would be.",
            "empty_places": f"{places} stayed empty, and count as misses.",
        }
        notes += [f"{counts[name]:,} {sentence}" for name, sentence in sentences.items() if counts[name]]
        notes = notes or ["Every evaluated user had a full list, which was judged as it was given."]
        if not settings["list_dates_checked"]:
            notes.append("Without dates on both the lists and the test, make sure that the lists were made before it.")
        return notes

    def __repr__(self) -> str:
        lines = [f"{'metric':<18}{'value':>8}  95% interval"]
        for name, value in self.items():
            ends = "{:.4f} to {:.4f}".format(*self.intervals[name]) if name in self.intervals else ""
            lines.append(f"{label(name, self.settings['n']):<18}{value:8.4f}  {ends}".rstrip())
        return "\n".join([*lines, "", *self.notes()])

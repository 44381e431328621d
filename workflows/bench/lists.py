"""The quality of Auto's lists on public sets, beside peers that are tuned on a part of the training rows.

python -m workflows.bench.lists                                  Auto() on every set
python -m workflows.bench.lists --peers strongest                with each set's strongest peers
python -m workflows.bench.lists --peers all                      with every peer, which takes over an hour
python -m workflows.bench.lists steam beauty --peers slim ease   some sets, and some peers
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

import daskrec
from daskrec.kernels.csr import Csr
from daskrec.kernels.metrics import LIST_METRICS, list_metrics
from workflows.bench.list_peers import PEERS, TIME_GRID, Grid, History, Scores, timed_scores
from workflows.bench.shapes import log_of

TUNING_USERS = 3000  # on whom a peer's settings are compared


class Measure(NamedTuple):
    """new: what a user had is left out of both list and truth."""

    metric: str
    n: int
    new: bool
    target: float

    def __str__(self) -> str:
        return f"{self.metric}@{self.n}{'' if self.new else ' with repeats'}"


class Set(NamedTuple):
    """strongest: the peers that have done best on it.
    cut: where a shop's log is split.
    published: test pairs count even if their item is not in training.
    """

    measures: list[Measure]
    strongest: list[str]
    cut: str | None = None
    published: bool = False


SETS = {
    "steam": Set([Measure("ndcg", 10, True, 0.529)], ["slim", "ease"]),
    "citeulike": Set([Measure("ndcg", 10, True, 0.280)], ["ease"]),
    "beauty": Set([Measure("ndcg", 10, True, 0.068)], ["next-item"], published=True),
    "gowalla": Set([Measure("ndcg", 20, True, 0.158), Measure("recall", 20, True, 0.188)], ["rp3beta"], published=True),
    "amazon-grocery": Set([Measure("ndcg", 10, True, 0.047)], ["ials", "next-item"]),
    "online-retail": Set(
        [Measure("ndcg", 10, True, 0.173), Measure("ndcg", 10, False, 0.398)], ["ease", "own"], "2011-11-10"
    ),
    "complete-journey": Set(
        [Measure("ndcg", 10, True, 0.060), Measure("ndcg", 10, False, 0.446)], ["own"], "2017-12-01"
    ),
}


def read_set(name: str, data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    cut = SETS[name].cut
    if cut is None:
        folder = data / "lists" / name
        return pd.read_parquet(folder / "train.parquet"), pd.read_parquet(folder / "test.parquet")
    with tempfile.TemporaryDirectory() as work:
        rows = pd.read_parquet(log_of(name, data, Path(work)))
    rows = rows.rename(columns={"customer_id": "user", "product_id": "item", "timestamp": "time"})
    return rows[rows["time"] < cut], rows[rows["time"] >= cut]


@dataclass(frozen=True)
class Split:
    """Training rows, and the test pairs of their users. In `truth`, the items that training lacks come last."""

    rows: pd.DataFrame
    history: History
    truth: Any

    @classmethod
    def of(cls, train: pd.DataFrame, test: pd.DataFrame, published: bool = False) -> "Split":
        history = History.of(train)
        test = test[test["user"].isin(history.users) & (published | test["item"].isin(history.items))]
        items = history.items.append(pd.Index(test["item"].unique()).difference(history.items))
        places = history.users.get_indexer(test["user"]), items.get_indexer(test["item"])
        truth = scipy.sparse.csr_array((np.ones(len(test)), places), (len(history.users), len(items)))
        return cls(train, history, truth.sign())

    def validation(self) -> "Split":
        """The last twelfth of the training rows or, without times, a random fifth."""
        rows = self.rows
        if "time" in rows:
            held = rows["time"] >= rows["time"].quantile(11 / 12, interpolation="higher")
        else:
            held = pd.Series(np.random.default_rng(0).random(len(rows)) < 0.2, rows.index)
        return Split.of(rows[~held], rows[held])

    def relevant(self, new: bool) -> Any:
        seen = self.history.bought.copy()
        seen.resize(self.truth.shape)
        relevant = self.truth - self.truth.multiply(seen) if new else self.truth
        relevant.eliminate_zeros()
        return relevant


Lists = Callable[[np.ndarray, int, bool], np.ndarray]  # from users, a length and `new` to (users, n) items


def quality(split: Split, lists: Lists, measure: Measure, most_users: int | None = None) -> float:
    """The mean over the users who have a relevant item. Auto and every peer are judged by this function."""
    relevant = split.relevant(measure.new)
    users = np.flatnonzero(np.diff(relevant.indptr))
    users = np.sort(np.random.default_rng(0).permutation(users)[:most_users])
    relevant = relevant[users].sorted_indices()
    truth = Csr(relevant.indptr.astype(np.int64), relevant.indices.astype(np.int32), relevant.data)
    found = list_metrics(lists(users, measure.n, measure.new), truth, measure.n)
    return float(found[LIST_METRICS.index(measure.metric)].mean())


def auto_lists(split: Split) -> Lists:
    rows, history = split.rows, split.history
    columns: dict[str, Any] = {key: name for key, name in (("value", "quantity"), ("time", "time")) if name in rows}
    model = daskrec.Auto().fit(daskrec.read_log(rows, "user", "item", **columns))

    def lists(users: np.ndarray, n: int, new: bool) -> np.ndarray:
        top = model.recommend(history.users[users].tolist(), n, exclude_seen=new)
        items = np.full((len(history.users), n), -1, np.int32)
        items[history.users.get_indexer(top["user"]), top["rank"] - 1] = history.items.get_indexer(top["item"])
        return items[users]

    return lists


def top_lists(history: History, scores: Scores) -> Lists:
    def lists(users: np.ndarray, n: int, new: bool) -> np.ndarray:
        found = []
        for some in np.array_split(users, len(users) // 256 + 1):
            table = scores(some)
            if new:
                table[history.bought[some].nonzero()] = -np.inf
            best = np.argpartition(table, -n, axis=1)[:, -n:]
            found.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(table, best, 1)), 1))
        return np.vstack(found)

    return lists


def tuned_peer(name: str, split: Split, measure: Measure) -> tuple[dict[str, Any], Lists]:
    """The settings that do best on a validation part, and the lists of a fit on all training rows with them.

    On a log with times, the settings of `timed_scores` are picked first, and again once the model's are known.
    """
    peer = PEERS[name]
    part = split.validation()
    time_grid = TIME_GRID if "time" in split.rows else {}

    @lru_cache(maxsize=1)
    def fitted(**settings: Any) -> Any:
        return peer.fit(part.history, **settings)

    @cache
    def judged(**settings: Any) -> float:
        timing = {key: settings.pop(key) for key in time_grid}
        scores = timed_scores(part.history, fitted(**settings), **timing)
        return quality(part, top_lists(part.history, scores), measure, TUNING_USERS)

    best = {key: values[0] for key, values in (peer.grid | time_grid).items()}
    for grid in time_grid, peer.grid, time_grid:
        best = _improved(best, grid, judged)
    model = peer.fit(split.history, **{key: best[key] for key in peer.grid})
    return best, top_lists(split.history, timed_scores(split.history, model, **{key: best[key] for key in time_grid}))


def _improved(settings: dict[str, Any], grid: Grid, judged: Callable[..., float]) -> dict[str, Any]:
    """Each setting of the grid in turn takes its best value, while the others stay."""
    for key, values in grid.items():
        settings = max((settings | {key: value} for value in values), key=lambda trial: judged(**trial))
    return settings


def report(name: str, data: Path, peers: list[str]) -> Iterator[str]:
    """A row of the table for each model and measure."""
    measures = SETS[name].measures
    split = Split.of(*read_set(name, data), SETS[name].published)
    began = time.process_time()
    lists = auto_lists(split)
    seconds = time.process_time() - began
    for measure in measures:
        value = quality(split, lists, measure)
        verdict = "met" if round(value, 3) >= measure.target else "MISSED"
        notes = f"target {measure.target:.3f} {verdict}; fit in {seconds:.0f} CPU s"
        yield f"| {name} | {measure} | Auto() | {value:.4f} | {notes} |"
    for peer in peers:
        if not PEERS[peer].suits(split.history):
            continue
        tuned: dict[bool, tuple[dict[str, Any], Lists]] = {}
        for measure in measures:
            began = time.process_time()
            if measure.new not in tuned:
                tuned[measure.new] = tuned_peer(peer, split, measure)
            settings, lists = tuned[measure.new]
            value = quality(split, lists, measure)
            shown = ", ".join(f"{key} {chosen}" for key, chosen in settings.items())
            notes = f"{shown}; tuned and scored in {time.process_time() - began:.0f} CPU s"
            yield f"| {name} | {measure} | {PEERS[peer].label} | {value:.4f} | {notes} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)}")
    parser.add_argument("--peers", nargs="+", default=[], choices=[*PEERS, "strongest", "all"])
    parser.add_argument("--data", type=Path, default=os.environ.get("DASKREC_DATA", "../shared/data"))
    args = parser.parse_args()
    if unknown := set(args.sets) - set(SETS):
        parser.error(f"no such set: {', '.join(sorted(unknown))}")
    print("| Set | Measure | Model | Result | Notes |\n| --- | --- | --- | --- | --- |")
    for name in args.sets or SETS:
        groups = {"all": list(PEERS), "strongest": SETS[name].strongest}
        peers = dict.fromkeys(peer for asked in args.peers for peer in groups.get(asked, [asked]))
        for row in report(name, args.data, list(peers)):
            print(row, flush=True)


if __name__ == "__main__":
    main()

"""Judging lists made elsewhere, a backtest and an update's score, beside the pandas scripts that a user would write."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import daskrec
from daskrec.models.monitoring import score_on_new_rows
from workflows.bench.harness import COLUMNS, Row, Run, benchmark

N, PERIODS, WEEK = 10, 4, pd.Timedelta(days=7)
PAIR = ["user", "item"]
GAINS = 1 / np.log2(np.arange(N) + 2)


def read_frame(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path, columns=[*COLUMNS.values(), "timestamp"])
    return frame.set_axis([*PAIR, "time"], axis=1)


def without(pairs: pd.DataFrame, seen: pd.DataFrame) -> pd.DataFrame:
    return pairs[pairs.merge(seen, how="left", on=PAIR, indicator=True)["_merge"].eq("left_only").to_numpy()]


def truth_and_seen(train: pd.DataFrame, test: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The new pairs of known users and items, and the training pairs of the test's users."""
    seen = train.loc[train["user"].isin(test["user"].unique()), PAIR].drop_duplicates()
    known = test["user"].isin(seen["user"].unique()) & test["item"].isin(train["item"].unique())
    return without(test.loc[known, PAIR].drop_duplicates(), seen), seen


def ndcg_by_user(lists: pd.DataFrame, truth: pd.DataFrame, seen: pd.DataFrame) -> pd.Series:
    lists = without(lists[lists["user"].isin(truth["user"].unique())], seen).sort_values(["user", "rank"])
    hits = lists.assign(place=lists.groupby("user").cumcount()).query("place < @N").merge(truth, on=PAIR)
    relevant = truth.groupby("user").size()
    gains = pd.Series(GAINS[hits["place"]]).groupby(hits["user"]).sum().reindex(relevant.index, fill_value=0)
    return gains / GAINS.cumsum()[relevant.clip(upper=N) - 1]


def pandas_lists(train: Path, test: Path, lists: Path) -> float:
    given = pd.read_parquet(lists, columns=[*PAIR, "rank"])
    return ndcg_by_user(given, *truth_and_seen(read_frame(train), read_frame(test))).mean()


def pandas_backtest(log: Path) -> float:
    """Bestsellers on each of the last weeks. The script looks only 30 items deep for ten that a user has not had."""
    rows, scores = read_frame(log), []
    end = rows["time"].max().normalize() + pd.Timedelta(days=1)
    for start in (end - back * WEEK for back in range(PERIODS, 0, -1)):
        train, test = rows[rows["time"] < start], rows[rows["time"].between(start, start + WEEK, inclusive="left")]
        best = train.drop_duplicates(PAIR)["item"].value_counts().index[: 3 * N]
        truth, seen = truth_and_seen(train, test)
        ranked = pd.DataFrame({"item": best, "rank": range(len(best))})
        scores.append(ndcg_by_user(truth[["user"]].drop_duplicates().merge(ranked, how="cross"), truth, seen))
    return pd.concat(scores).mean()


@benchmark
def proof(run: Run) -> Iterator[Row]:
    """The last week is the test of the lists, and the rows of the update."""
    train, test, lists = (run.work / f"proof-{name}.parquet" for name in ("train", "test", "lists"))
    rows = pd.read_parquet(run.log, columns=[*COLUMNS.values(), "timestamp"])
    late = rows["timestamp"] > rows["timestamp"].max() - WEEK
    rows[~late].to_parquet(train, index=False, row_group_size=1_000_000)
    rows[late].to_parquet(test, index=False)
    del rows
    read = partial(daskrec.read_log, **COLUMNS, time="timestamp")

    def judge() -> float:
        return daskrec.evaluate(lists, read(test), train=read(train)).ndcg

    def backtest() -> float:
        return daskrec.backtest(read(run.log), "popular", PERIODS, examples=0).task.standings[0].evaluation.ndcg

    with run.cluster():
        model = daskrec.ImplicitALS(factors=32, iterations=2).fit(read(train))
        model.lists(n=N).write(lists)
        judged = run.time(judge, judge)
        rolled = run.time(backtest, backtest)
        score = partial(score_on_new_rows, model.fitted, read(test), N, True)
        scoring, live = run.time(score, score)
        updating, _ = run.time(lambda: model.fitted.as_model().update(read(test)))
    peers = partial(pandas_lists, train, test, lists), partial(pandas_backtest, run.log)
    jobs = "Evaluate lists from a file", f"Backtest bestsellers on {PERIODS} weeks"
    for job, (ours, mine), (theirs, other) in zip(jobs, (judged, rolled), map(run.time, peers), strict=True):
        yield Row(
            job, f"NDCG {mine:.5f} against {other:.5f}", abs(mine - other) < 0.02 * other, ours, "pandas", theirs, 1
        )
    quality = f"NDCG {live.ndcg:.4f} on {live.users:,} users, against {judged[1]:.4f} on all"
    yield Row("Score an update's rows", quality, True, scoring, "the whole update", updating, 4)

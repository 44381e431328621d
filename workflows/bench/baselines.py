"""Bestsellers and "buy it again", from Parquet to lists, beside pandas."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import daskrec
from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.peer_commands import COLUMNS


def _buyers(run: Run) -> pd.Series:
    pairs = pd.read_parquet(run.log, columns=COLUMNS).groupby(COLUMNS[:2], sort=False)["quantity"].sum()
    return pairs.index[pairs > 0].get_level_values(1).value_counts()[:10]


def _own_items(run: Run) -> pd.Series:
    pairs = pd.read_parquet(run.log, columns=COLUMNS).groupby(COLUMNS[:2], sort=False)["quantity"].sum()
    return pairs[pairs > 0].sort_values(ascending=False).groupby(level=0, sort=False).head(10)


@benchmark
def baselines(run: Run) -> Iterator[Row]:
    def bestsellers() -> pd.DataFrame:
        return daskrec.Popular().fit(run.read(value="quantity")).recommend_for([])

    def again() -> pd.DataFrame:
        return daskrec.BuyAgain().fit(run.read(value="quantity")).recommend_all().compute()

    with run.cluster():
        (popular, shares), (own, lists) = run.time(bestsellers, bestsellers), run.time(again, again)
    theirs, buyers = run.time(partial(_buyers, run))
    same = np.allclose(shares["score"] * run.amounts.shape[0], buyers)
    yield Row(
        "Popular, read and fit", "the same counts" if same else "other counts", same, popular, "pandas", theirs, 1
    )
    theirs, amounts = run.time(partial(_own_items, run))
    same = np.isclose(lists["score"][lists["source"] == "model"].astype(float).sum(), amounts.sum(), rtol=1e-3)
    quality = "the same amounts" if same else "other amounts"
    yield Row("BuyAgain, read, fit and top 10 for all", quality, same, own, "pandas", theirs, 1)

"""What splitting and evaluating cost."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
from threadpoolctl import threadpool_limits

import daskrec
from workflows.bench.factorisation import our_als
from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.operations import MOST_FOR_THE_PEER
from workflows.bench.pipeline import as_peer


@benchmark
def evaluate(run: Run) -> Iterator[Row]:
    """Every user's last basket is held out, so that nearly all are evaluated.

    The peers are our own `recommend_all`, and implicit's NDCG, whose time is scaled up from 20,000 users.
    """
    log = run.read(value="quantity", time="timestamp")
    with run.cluster():
        train, truth = daskrec.hold_out(daskrec.pivot(log), "leave-one-out")
        test = daskrec.split(log, "leave-one-out")[1].frame.compute()
        test = daskrec.read_log(test, "user", "item", "value")
        model = our_als(run.ranks[0] if run.ranks else 64, 15).fit(train)

        def recommend() -> pd.DataFrame:
            return model.recommend_all(10).compute()

        theirs, _ = run.time(recommend, partial(model.recommend, train.users[:5000]))
        daskrec.evaluate(model, truth, 1)
        for form, data in ("a held-out matrix", truth), ("a test log", test):
            ours, found = run.time(partial(daskrec.evaluate, model, data))
            quality = f"{found.counts['users']:,} of {train.shape[0]:,} users, {len(found)} metrics"
            yield Row(f"Evaluate on {form}", quality, True, ours, "recommend_all", theirs, 0.67)
        ours, found = run.time(partial(daskrec.evaluate, model, truth, metrics="ndcg", per_user=True))
    peer, relevant = as_peer(run, model), scipy.sparse.csr_matrix(truth.to_scipy())
    some = min(MOST_FOR_THE_PEER, train.shape[0])
    with threadpool_limits(1, "blas"):
        theirs, other = run.time(partial(peer.ndcg, relevant, slice(some)))
    mine = found.per_user["ndcg"].reindex(train.users[:some]).mean()
    quality = f"NDCG@10 {mine:.4f} against {other:.4f}", abs(mine - other) < 0.02 * other
    yield Row("Evaluate NDCG", *quality, ours, "implicit", [seconds * train.shape[0] / some for seconds in theirs], 1)


def pandas_split(run: Run, by: str) -> list[int]:
    """The same rule, written as an analyst would: its rows on each side."""
    frame = pd.read_parquet(run.log, columns=["customer_id", "product_id", "quantity", "timestamp"])
    if by == "time":
        held = frame["timestamp"] >= frame["timestamp"].quantile(0.8)
    elif by == "random":
        pairs = pd.util.hash_pandas_object(frame[["customer_id", "product_id"]], index=False)
        held = pairs < np.uint64(0.2 * 2**64)
    else:
        times = frame["timestamp"].where(frame["quantity"] > 0).groupby(frame["customer_id"])
        last = times.transform("max")
        held = (frame["timestamp"] >= last) & (times.transform("min") < last)
    return [len(frame[~held]), len(frame[held])]


@benchmark
def split(run: Run) -> Iterator[Row]:
    """From Parquet to the rows of both sides. Ours reads the log again for each side, and never holds all of it."""
    for by in "time", "random", "leave-one-out":

        def job(by: str = by) -> list[int]:
            return [side.counts.used for side in daskrec.split(run.read(value="quantity", time="timestamp"), by)]

        with run.cluster():
            ours, rows = run.time(job, job)
        theirs, peer = run.time(partial(pandas_split, run, by))
        equal = sum(rows) == sum(peer) and abs(rows[1] - peer[1]) <= 0.002 * sum(rows)
        yield Row(f"Split, {by}", f"{rows[1]:,} test rows against {peer[1]:,}", equal, ours, "pandas", theirs, 1)

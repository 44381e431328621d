"""Read and pivot, top-N, and the whole job."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from threadpoolctl import threadpool_limits

import daskrec
from daskrec.storage.row_blocks import RowBlocks
from workflows.bench.factorisation import factors, implicit_loss, our_als
from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.peer_commands import ALPHA, LAMBDA, Peer, read_and_pivot
from workflows.bench.processes import DASKREC, Measured, measured

ALS_OPTIONS = ["--model", "implicit-als", "--factors", 64, "--scale", "linear"]
ALS_OPTIONS += ["--alpha", ALPHA, "--regularization", LAMBDA]


@benchmark
def pivot(run: Run) -> Iterator[Row]:
    """Both orientations. The log is also timed as CSV."""
    csv = run.work / "log.csv"
    pd.read_parquet(run.log, columns=["customer_id", "product_id", "quantity"]).to_csv(csv, index=False)
    for name, path, target in ("Parquet", run.log, 2), ("CSV", csv, 2):

        def job(path: Path = path) -> daskrec.Interactions:
            matrix = daskrec.pivot(daskrec.read_log(path, user="customer_id", item="product_id", value="quantity"))
            _ = matrix.by_item
            return matrix

        with run.cluster():
            ours, matrix = run.time(job, job)
        theirs, (peer, *_) = run.time(partial(read_and_pivot, path, both=True))
        same = (matrix.to_scipy() != peer).nnz == 0
        quality = "the same matrix" if same else "the matrices differ"
        yield Row(f"Read {name} and pivot", quality, same, ours, "pandas + SciPy", theirs, target)


def as_peer(run: Run, model: daskrec.ImplicitALS) -> Peer:
    """Our factors in a model of the peer."""
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(model.factors, LAMBDA, num_threads=run.threads)
    peer.user_factors, peer.item_factors = factors(model)
    matrix = model.fitted.matrix
    confidence = scipy.sparse.csr_matrix(matrix.to_scipy())
    confidence.data = 1 + ALPHA * confidence.data
    return Peer(peer, confidence, matrix.users, matrix.items)


def with_equal_norms(model: daskrec.ImplicitALS) -> daskrec.ImplicitALS:
    """The worst case for our pruning."""
    fitted = model.fitted
    items = fitted.parameters.item_vectors.whole()
    unit = items / np.maximum(np.linalg.norm(items, axis=1, keepdims=True), 1e-30)
    return replace(fitted, parameters=replace(fitted.parameters, item_vectors=RowBlocks.of(unit))).as_model()


@benchmark
def top_n(run: Run) -> Iterator[Row]:
    rows = np.sort(np.random.default_rng(0).permutation(run.amounts.shape[0])[:20_000])
    for rank in run.ranks or (64,):
        trained = our_als(rank, 15).fit(run.amounts)
        for case, model, target in ("", trained, 10), (", equal item norms", with_equal_norms(trained), 5):
            job = partial(model.recommend, run.amounts.users[rows], n=10)
            with run.cluster():
                ours, lists = run.time(job, job)
            peer = as_peer(run, model).model
            with threadpool_limits(1, "blas"):
                theirs, (items, scores) = run.time(partial(peer.recommend, rows, run.csr[rows], N=10))
            same = np.mean(lists["item"].to_numpy() == run.amounts.items[items.ravel()])
            equal = np.allclose(lists["score"], scores.ravel(), rtol=1e-4, atol=1e-6)
            quality = f"{'the same' if equal else 'other'} scores; {same:.2%} the same items"
            yield Row(f"Top 10 for 20,000 users, k {rank}{case}", quality, equal, ours, "implicit", theirs, target)


def peer_command(run: Run, name: str, *arguments: Any) -> Measured:
    """One of `peer_commands`, with the one BLAS thread that implicit wants."""
    (run.work / "peer").mkdir(exist_ok=True)
    command = sys.executable, "-m", "workflows.bench.peer_commands", name, run.work / "peer", run.threads, *arguments
    return measured(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


@benchmark
def whole_job(run: Run) -> Iterator[Row]:
    """In new processes: Parquet, ALS k 64, top 10 for everyone, Parquet.

    The peer takes 15 iterations, and runs once since that takes minutes. Ours stops by its default rule.
    """
    log, threads = (run.log, "--user", "customer_id", "--item", "product_id", "--value", "quantity"), run.threads
    commands = [
        [*DASKREC, "train", *log, *ALS_OPTIONS, "--out", run.work / "model", "--threads", threads],
        [*DASKREC, "recommend", run.work / "model", "--out", run.work / "recs.parquet", "--threads", threads],
    ]
    ours = [[measured(command) for command in commands] for _ in range(run.repeats + 1)][1:]
    theirs = peer_command(run, "whole-job", run.log)
    peak = max(step.peak for steps in ours for step in steps)
    with np.load(run.work / "peer/factors.npz") as saved:
        goal = implicit_loss(run.csr, saved["users"], saved["items"])
    gap = implicit_loss(run.csr, *factors(daskrec.load(run.work / "model"))) / goal - 1
    complete = len(pd.read_parquet(run.work / "recs.parquet")) == len(pd.read_parquet(run.work / "peer/lists.parquet"))
    quality = f"loss {gap:+.3%}; peak {peak / 1e9:.2f} GB against {theirs.peak / 1e9:.2f} GB"
    seconds = [sum(step.seconds for step in steps) for steps in ours]
    equal = complete and gap <= 0.0005 and peak <= 1.2e9
    yield Row("Whole job", quality, equal, seconds, "pandas + implicit", [theirs.seconds], 15)

    commands[0] = [*DASKREC, "train", *log, "--time", "timestamp", "--out", run.work / "model", "--threads", threads]
    ours = [[measured(command) for command in commands] for _ in range(run.repeats + 1)][1:]
    peak = max(step.peak for steps in ours for step in steps)
    seconds = [sum(step.seconds for step in steps) for steps in ours]
    quality = f"peak {peak / 1e9:.2f} GB; `lists` compares the lists"
    yield Row("Whole job, default model", quality, peak <= 2e9, seconds, "pandas + implicit", [theirs.seconds], 6)

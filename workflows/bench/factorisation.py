"""Implicit ALS, explicit ALS and NMF beside their peers."""

import io
import statistics
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

import daskrec
from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.peer_commands import ALPHA, LAMBDA

ITERATIONS = 8
NMF_SEEDS = 5


def products(matrix: Any, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """users @ items.T at the stored entries."""
    rows, columns = matrix.tocoo().coords
    parts = (slice(start, start + 50_000) for start in range(0, len(rows), 50_000))
    return np.concatenate([np.einsum("ij,ij->i", users[rows[p]], items[columns[p]]) for p in parts]).astype(float)


def all_squares(users: np.ndarray, items: np.ndarray) -> float:
    users, items = users.astype(float), items.astype(float)
    return float(np.vdot(users.T @ users, items.T @ items))


def implicit_loss(matrix: Any, users: np.ndarray, items: np.ndarray) -> float:
    scores = products(matrix, users, items)
    stored = (1 + ALPHA * matrix.data.astype(float)) @ (1 - scores) ** 2 - scores @ scores
    return stored + all_squares(users, items) + LAMBDA * sum(np.square(f).sum(dtype=float) for f in (users, items))


def our_als(rank: int, iterations: int = ITERATIONS) -> daskrec.ImplicitALS:
    return daskrec.ImplicitALS(factors=rank, iterations=iterations, alpha=ALPHA, regularization=LAMBDA, scale="linear")


def factors(model: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.array(model.user_factors, order="C"), np.array(model.item_factors, order="C")


def each(seconds: list[float], count: int) -> list[float]:
    return [total / count for total in seconds]


def _irspack(run: Run, rank: int) -> tuple[np.ndarray, np.ndarray]:
    from irspack.recommenders.ials import IALSRecommender

    options = {"alpha0": 1, "nu": 0, "reg": LAMBDA, "loss_type": "ORIGINAL", "n_threads": run.threads}
    with redirect_stdout(io.StringIO()):  # its progress bar
        model = IALSRecommender(run.csr * ALPHA, n_components=rank, train_epochs=ITERATIONS, **options).learn()
    return model.get_user_embedding(), model.get_item_embedding()


@benchmark
def als(run: Run) -> Iterator[Row]:
    """Seconds an iteration, set-up included. irspack is the fastest peer at every rank."""
    import_module("irspack")
    for rank in run.ranks or (16, 64, 128):
        with run.cluster():
            ours, model = run.time(partial(our_als(rank).fit, run.amounts), partial(our_als(rank, 1).fit, run.amounts))
        theirs, peer = run.time(partial(_irspack, run, rank))
        goal = implicit_loss(run.csr, *peer)
        gap = implicit_loss(run.csr, *factors(model)) / goal - 1
        times = each(ours, ITERATIONS), "irspack", each(theirs, ITERATIONS)
        yield Row(f"Implicit ALS, k {rank}, an iteration", f"loss {gap:+.3%}", gap <= 0.0005, *times, target=6)
        needed = int(np.argmax(np.append(model.history["loss"][:-1] <= goal * 1.0005, True))) + 1
        with run.cluster():
            ours, _ = run.time(partial(our_als(rank, needed).fit, run.amounts))
        quality = f"{needed} iterations against {ITERATIONS}"
        yield Row(f"Implicit ALS, k {rank}, to the peer's loss", quality, gap <= 0.0005, ours, "irspack", theirs)


@benchmark
def explicit_als(run: Run) -> Iterator[Row]:
    """ALS-WR with biases on 90% of the pairs, set-up included; RMSE on the rest.

    It takes 10 iterations for the RMSE to settle. Before that it depends mostly on the size of the starting values.
    """
    from cmfrec import CMF

    iterations, pairs = 10, daskrec.pivot(run.read(rating="rating")).to_scipy().tocoo()
    held = np.random.default_rng(0).random(pairs.nnz) < 0.1
    train = scipy.sparse.coo_matrix((pairs.data[~held], (pairs.row[~held], pairs.col[~held])), pairs.shape)
    held &= (train.getnnz(1) > 0)[pairs.row] & (train.getnnz(0) > 0)[pairs.col]
    matrix = daskrec.Interactions.from_sparse(train, ratings=True)

    def rmse(model: Any) -> float:
        predicted = np.clip(model.predict(pairs.row[held], pairs.col[held]), pairs.data.min(), pairs.data.max())
        return float(np.sqrt(np.mean((predicted - pairs.data[held]) ** 2)))

    for rank in run.ranks or (20, 64):
        model = daskrec.ExplicitALS(factors=rank, regularization=0.065, iterations=iterations)
        with run.cluster():
            ours, _ = run.time(partial(model.fit, matrix), partial(model.fit, matrix))
        fast = {"use_cg": True, "finalize_chol": False, "precompute_for_predictions": False, "use_float": True}
        peer = CMF(k=rank, lambda_=0.065, scale_lam=True, niter=iterations, nthreads=run.threads, verbose=False, **fast)
        theirs, _ = run.time(partial(peer.fit, train))
        mine, other = rmse(model), rmse(peer)
        times = each(ours, iterations), "cmfrec", each(theirs, iterations)
        quality = f"RMSE {mine:.4f} against {other:.4f}"
        yield Row(f"Explicit ALS, k {rank}, an iteration", quality, mine <= other + 0.002, *times, target=6)


@benchmark
def nmf(run: Run) -> Iterator[Row]:
    """Our time to come within 0.01% of the error of 50 iterations of `cd`, and the time of a multiplicative update.

    The first is timed once for each of five seeds, on both sides. A seed of ours that never gets there counts with
    the time of 100 iterations.
    """
    from sklearn.decomposition import NMF

    def error(users: np.ndarray, items: np.ndarray) -> float:
        data = run.csr.data.astype(float)
        return (data @ data - 2 * data @ products(run.csr, users, items) + all_squares(users, items)) ** 0.5

    def scikit(rank: int, solver: str, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        model = NMF(rank, init="random", solver=solver, max_iter=50, tol=0, random_state=seed)
        with warnings.catch_warnings(action="ignore"), threadpool_limits(run.threads):
            return model.fit_transform(run.csr), np.ascontiguousarray(model.components_.T)

    once = replace(run, repeats=1)
    for rank in run.ranks or (16,):
        ours = partial(daskrec.NMF, factors=rank, scale="linear", tol=0)
        theirs, errors = [], []
        for seed in range(NMF_SEEDS):
            seconds, peer = once.time(partial(scikit, rank, "cd", seed))
            theirs += seconds
            errors.append(error(*peer))
        goal = statistics.median(errors)
        times, needed, gaps = [], [], []
        with run.cluster():
            for seed in range(NMF_SEEDS):
                close = ours(iterations=100, seed=seed).fit(run.amounts).history["loss"] ** 0.5 <= goal * 1.0001
                needed.append(int(close.argmax()) + 1 if close.any() else 100)
                seconds, model = once.time(partial(ours(iterations=needed[-1], seed=seed).fit, run.amounts))
                times += seconds
                gaps.append(error(*factors(model)) / goal - 1)
        reached = sum(gap <= 0.0001 for gap in gaps)
        quality = f"{reached} of {NMF_SEEDS} seeds reach its median error, {goal:.1f}; iterations {needed}"
        yield Row(f"NMF, k {rank}", quality, reached > NMF_SEEDS / 2, times, "scikit-learn cd", theirs, 10)

        theirs, peer = run.time(partial(scikit, rank, "mu"))
        with run.cluster():
            seconds, model = run.time(partial(ours(iterations=50, solver="mu").fit, run.amounts))
        mine, goal = error(*factors(model)), error(*peer)
        sides = each(seconds, 50), "scikit-learn mu", each(theirs, 50)
        quality = f"error {mine:.1f} against {goal:.1f}"
        yield Row(f"NMF mu, k {rank}, an iteration", quality, mine <= goal * 1.001, *sides, target=2)

"""SLIM, RP3beta and EASE beside their peers, on the fixed splits in the public data's `lists` folder.

`--log steam` chooses one set. RecTools and SANSA need an older NumPy, so they run under the Python that the
variable EASE_PEERS_PYTHON names.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

import daskrec
from workflows.bench.ease_peers import best_unseen
from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.shops import ndcg_of_lists

SETS = "steam", "citeulike", "beauty", "amazon-grocery", "gowalla"
SLIM_PENALTIES = {"l1": 0.5, "l2": 20.0}  # for irspack, chosen on validation parts of steam and citeulike
EASE_PENALTY = 100.0  # for RecTools and SANSA, chosen on a validation part of steam


@dataclass
class Split:
    name: str
    train: daskrec.Interactions
    matrix: Any
    truth: Any

    def ndcg_of(self, model: Any) -> float:
        found = model.recommend(self.train.users)
        lists = np.full((self.train.shape[0], 10), -1, np.int32)
        lists[self.train.users.get_indexer(found["user"]), found["rank"] - 1] = self.train.items.get_indexer(
            found["item"]
        )
        return ndcg_of_lists(lists, self.truth)


def _splits(run: Run, usual: tuple[str, ...]) -> Iterator[Split]:
    for name in [run.shape] if run.shape in SETS else usual:
        folder = run.data / "lists" / name
        train = daskrec.pivot(daskrec.read_log(folder / "train.parquet", user="user", item="item"))
        test = pd.read_parquet(folder / "test.parquet")
        users, items = train.users.get_indexer(test["user"]), train.items.get_indexer(test["item"])
        known = (users >= 0) & (items >= 0)
        ones = np.ones(known.sum(), np.float32)
        truth = scipy.sparse.csr_matrix((ones, (users[known], items[known])), train.shape)
        matrix = scipy.sparse.csr_matrix(train.to_scipy(), dtype=np.float32).sign()
        yield Split(name, train, matrix, truth)


def _time_fit(run: Run, model: Any, split: Split) -> list[float]:
    fit: Callable[[], Any] = partial(model.fit, split.train)
    with run.cluster():
        return run.time(fit, fit)[0]


def _quality(mine: float, other: float) -> tuple[str, bool]:
    return f"NDCG@10 {mine:.4f} against {other:.4f}", mine >= 0.99 * other


@benchmark
def slim(run: Run) -> Iterator[Row]:
    from irspack import SLIMRecommender

    def their_fit(matrix: Any) -> Any:
        penalty = sum(SLIM_PENALTIES.values())
        settings = {"alpha": penalty / matrix.shape[0], "l1_ratio": SLIM_PENALTIES["l1"] / penalty}
        return SLIMRecommender(matrix, n_threads=run.threads, **settings).learn()

    for split in _splits(run, ("steam", "citeulike")):
        model = daskrec.SLIM()
        ours = _time_fit(run, model, split)
        theirs, peer = run.time(partial(their_fit, split.matrix))
        lists = best_unseen(lambda histories, peer=peer: histories @ peer.W, split.matrix)
        quality = _quality(split.ndcg_of(model), ndcg_of_lists(lists, split.truth))
        yield Row(f"SLIM on {split.name}, fit", *quality, ours, "irspack", theirs, 10)


@benchmark
def rp3beta(run: Run) -> Iterator[Row]:
    """Rows are compared by their sorted weights, since ties at the last place may go to different items."""
    import similaripy

    model = daskrec.RP3beta()

    def their_fit(by_item: Any) -> Any:
        settings = {"alpha": model.alpha, "beta": model.beta, "k": model.neighbours + 1}  # it keeps the diagonal
        return similaripy.rp3beta(by_item, verbose=False, format_output="csr", num_threads=run.threads, **settings)

    for split in _splits(run, ("steam", "citeulike", "gowalla")):
        ours = _time_fit(run, model, split)
        by_item = split.matrix.T.tocsr()
        theirs, table = run.time(partial(their_fit, by_item), partial(their_fit, by_item[:9]))
        table = scipy.sparse.csr_matrix(table - scipy.sparse.diags(table.diagonal()))
        own = model.fitted.parameters.item_weights.whole().pairs
        mine, other = (
            _sorted_rows(*rows, model.neighbours) for rows in ((own.indptr, own.values), (table.indptr, table.data))
        )
        difference = float(np.max(np.abs(mine - other) / np.maximum(other, 1e-30)))
        quality = f"weights differ by at most {difference:.0e} of their size", difference < 1e-3
        yield Row(f"RP3beta on {split.name}, fit", *quality, ours, "similaripy", theirs, 3)


def _sorted_rows(indptr: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    counts = np.diff(indptr)
    rows = np.zeros((len(counts), width + 1), np.float32)
    rows[np.arange(width + 1) < counts[:, None]] = values
    return np.sort(rows)[:, -width:]


@benchmark
def ease(run: Run) -> Iterator[Row]:
    python = os.environ.get("EASE_PEERS_PYTHON", sys.executable)
    script = Path(__file__).with_name("ease_peers.py")
    for split in _splits(run, ("steam",)):
        model = daskrec.EASE()
        ours = _time_fit(run, model, split)
        mine = split.ndcg_of(model)
        job = f"EASE on {split.name}, fit, {'exact' if 'exactly' in model.summary() else 'approximate'}"
        scipy.sparse.save_npz(run.work / "matrix.npz", split.matrix)
        for peer in "RecTools", "SANSA":
            command = [python, "-P", script, peer, run.work, str(EASE_PENALTY), str(run.repeats)]
            threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), str(run.threads))
            done = subprocess.run(command, env=os.environ | threads, check=True, stdout=subprocess.PIPE)
            quality = _quality(mine, ndcg_of_lists(np.load(run.work / "lists.npy"), split.truth))
            yield Row(job, *quality, ours, peer, json.loads(done.stdout), 2)

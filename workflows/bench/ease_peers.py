"""Fit RecTools' EASE or SANSA, in an environment that need not have daskrec.

python ease_peers.py PEER FOLDER PENALTY REPEATS reads matrix.npz, writes lists.npy and prints each fit's seconds.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

Scores = Callable[[Any], Any]  # from some users' rows of the matrix


def best_unseen(scores_of: Scores, matrix: Any, n: int = 10) -> np.ndarray:
    lists = np.empty((matrix.shape[0], n), np.int32)
    for start in range(0, len(lists), 512):
        histories = matrix[start : start + 512]
        scores = scores_of(histories)
        scores = scores.toarray() if scipy.sparse.issparse(scores) else np.asarray(scores)
        scores[histories.nonzero()] = -np.inf
        best = np.argpartition(-scores, n, axis=1)[:, :n]
        lists[start : start + 512] = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
    return lists


def rectools(matrix: Any, penalty: float) -> Callable[[], Scores]:
    """Its Dataset is made outside the timing, as our matrix is."""
    import pandas as pd
    from rectools.dataset import Dataset, IdMap, Interactions
    from rectools.models import EASEModel

    users, items = matrix.nonzero()
    rows = pd.DataFrame({"user_id": users, "item_id": items, "weight": 1.0, "datetime": pd.Timestamp(0)})
    dataset = Dataset(IdMap(np.arange(matrix.shape[0])), IdMap(np.arange(matrix.shape[1])), Interactions(rows))

    def fit() -> Scores:
        weights = np.ascontiguousarray(EASEModel(regularization=penalty).fit(dataset).weight)
        return lambda histories: histories @ weights

    return fit


def sansa(matrix: Any, penalty: float) -> Callable[[], Scores]:
    """With CHOLMOD, which it advises at these sizes, and 300 weights for each item, as we keep."""
    from sansa import SANSA, CHOLMODGramianFactorizerConfig, SANSAConfig, UMRUnitLowerTriangleInverterConfig

    logging.disable(logging.WARNING)
    inverter = UMRUnitLowerTriangleInverterConfig(scans=1, finetune_steps=5)
    config = SANSAConfig(penalty, min(300 / matrix.shape[1], 1), CHOLMODGramianFactorizerConfig(), inverter)
    SANSA(config).fit(matrix[:, :400])  # it compiles its kernels
    return lambda: SANSA(config).fit(matrix).forward


def main(peer: str, folder: str, penalty: str, repeats: str) -> None:
    matrix = scipy.sparse.load_npz(Path(folder, "matrix.npz"))
    fit = {"RecTools": rectools, "SANSA": sansa}[peer](matrix, float(penalty))
    seconds = []
    for _ in range(int(repeats)):
        began = time.perf_counter()
        scores_of = fit()
        seconds.append(time.perf_counter() - began)
    np.save(Path(folder, "lists.npy"), best_unseen(scores_of, matrix))
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])

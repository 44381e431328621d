"""The peers of `lists`. None uses daskrec: each is another library's model, or a few lines of NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse

LARGEST_EASE = 20_000  # items, whose dense inverse takes 1.6 GB
Scores = Callable[[np.ndarray], np.ndarray]  # from some users to a row of scores for each
Trained = Callable[[np.ndarray, Any], np.ndarray]  # the same, given those users' weighted histories


@dataclass(frozen=True)
class History:
    """Training rows by the codes of their users and items. `days`: the age of each, where the log has times."""

    users: pd.Index
    items: pd.Index
    rows: np.ndarray
    columns: np.ndarray
    days: np.ndarray | None
    bought: Any

    @classmethod
    def of(cls, log: pd.DataFrame) -> "History":
        log = log.drop_duplicates([name for name in ("user", "item", "time") if name in log])
        rows, users = pd.factorize(log["user"], sort=True)
        columns, items = pd.factorize(log["item"], sort=True)
        days = ((log["time"].max() - log["time"]) / pd.Timedelta(days=1)).to_numpy() if "time" in log else None
        bought = scipy.sparse.csr_array((np.ones(len(log), np.float32), (rows, columns))).sign()
        return cls(users, items, rows, columns, days, bought)

    def faded(self, half_life: float | None) -> Any:
        """Each pair's rows, halved for every `half_life` days of their age. Without one, 1 for each pair."""
        if half_life is None or self.days is None:
            return self.bought
        weights = (0.5 ** (self.days / half_life)).astype(np.float32)
        return scipy.sparse.csr_array((weights, (self.rows, self.columns)), self.bought.shape)


def timed_scores(
    history: History, model: Trained, half_life: float | None = None, trend: float = 0, bestsellers: float = 0
) -> Scores:
    """A model's scores of a history that fades, times each item's sales trend to a power, plus recent bestsellers."""
    weighted = history.faded(half_life)
    recent = history.faded(14).sum(axis=0)
    rising = ((recent + 1) / (history.bought.sum(axis=0) + 10)) ** trend

    def scores(users: np.ndarray) -> np.ndarray:
        table = model(users, weighted[users]) * rising
        table /= np.maximum(table.max(axis=1, keepdims=True), 1e-30)
        return table + (bestsellers + 1e-6) * recent / recent.max()

    return scores


def _by_table(table: Any) -> Trained:
    if scipy.sparse.issparse(table):
        table = scipy.sparse.csr_array(table)
        return lambda _, histories: (histories @ table).toarray()
    return lambda _, histories: histories @ table


def _ials(history: History, factors: int, regularization: float, alpha: float) -> Trained:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularization, alpha, iterations=10, random_state=0)
        model.fit(scipy.sparse.csr_matrix(history.bought), show_progress=False)
    return lambda users, _: model.user_factors[users] @ model.item_factors.T


def _slim(history: History, alpha: float, l1_ratio: float) -> Trained:
    from irspack import SLIMRecommender

    model = SLIMRecommender(scipy.sparse.csr_matrix(history.bought), alpha=alpha, l1_ratio=l1_ratio, n_iter=10)
    return _by_table(model.learn().W)


def _rp3beta(history: History, alpha: float, beta: float) -> Trained:
    import similaripy

    by_item = scipy.sparse.csr_array(history.bought.T)
    return _by_table(similaripy.rp3beta(by_item, alpha=alpha, beta=beta, k=300, verbose=False))


def _ease(history: History, l2: float, damping: float) -> Trained:
    """With `damping`, heavy users count less, and each item's own count is added to its ridge."""
    lengths = np.diff(history.bought.indptr).astype(np.float32)
    rows = scipy.sparse.diags_array(lengths ** (-damping / 2)) @ history.bought
    gram = (rows.T @ rows).toarray()
    gram[np.diag_indices_from(gram)] += l2 + (damping > 0) * gram.diagonal()
    table = scipy.linalg.inv(gram, overwrite_a=True, assume_a="pos")
    table /= -table.diagonal()
    np.fill_diagonal(table, 0)
    return _by_table(np.ascontiguousarray(table))


def _next_item(history: History, beta: float) -> Trained:
    """Counts of purchases up to eight apart, fading by 0.7, and half as much backwards."""
    assert history.days is not None
    order = np.lexsort((-history.days, history.rows))
    users, items = history.rows[order], history.columns[order]
    counts = scipy.sparse.csr_array((len(history.items),) * 2, dtype=np.float32)
    for gap in range(1, 9):
        same = users[gap:] == users[:-gap]
        weights = np.full(same.sum(), 0.7 ** (gap - 1), np.float32)
        counts += scipy.sparse.csr_array((weights, (items[:-gap][same], items[gap:][same])), counts.shape)
    counts += counts.T / 2
    totals = counts.sum(axis=1) + 1
    return _by_table(scipy.sparse.diags_array(totals**-0.7) @ counts @ scipy.sparse.diags_array(totals**-beta))


def _own(history: History) -> Trained:
    return lambda _, histories: histories.toarray()


class Peer(NamedTuple):
    label: str
    fit: Callable[..., Trained]
    grid: dict[str, list[Any]]
    suits: Callable[[History], bool] = lambda _: True


def _has_times(history: History) -> bool:
    return history.days is not None


PEERS = {
    "ials": Peer("implicit's ALS", _ials, {"factors": [64, 256], "regularization": [5, 50], "alpha": [2, 15]}),
    "slim": Peer("irspack's SLIM", _slim, {"alpha": [0.002, 0.01, 0.05], "l1_ratio": [0.01]}),
    "rp3beta": Peer("similaripy's RP3beta", _rp3beta, {"alpha": [0.4, 0.7, 1.0], "beta": [0.0, 0.3, 0.5]}),
    "ease": Peer(
        "dense EASE",
        _ease,
        {"l2": [10, 50, 300], "damping": [0, 0.5]},
        lambda history: len(history.items) <= LARGEST_EASE,
    ),
    "next-item": Peer("next item", _next_item, {"beta": [0.0, 0.3]}, _has_times),
    "own": Peer("own purchases and bestsellers", _own, {}, _has_times),
}

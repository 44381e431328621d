"""The peers of `lists`. None uses daskrec: each is another library's model, or a few lines of NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse

LARGEST_EASE = 15_000  # users or items, whichever are fewer; their dense inverse takes 0.9 GB
Grid = dict[str, list[Any]]  # the values to try of each setting, from the one to start with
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


# The values of `timed_scores` that are tried on a log with times. The first of each leaves a model as it is.
TIME_GRID: Grid = {
    "half_life": [None, 10, 30, 120, 480],
    "trend": [0, 0.25, 0.5],
    "bestsellers": [0, 0.2, 0.6, 2],
    "sales_half_life": [14, 4, 60],
}


def timed_scores(
    history: History,
    model: Trained,
    half_life: float | None = None,
    trend: float = 0,
    bestsellers: float = 0,
    sales_half_life: float = 14,
) -> Scores:
    """A model's scores of a history that fades, times each item's sales trend to a power, plus recent bestsellers."""
    weighted = history.faded(half_life)
    recent = history.faded(sales_half_life).sum(axis=0)
    rising = ((recent + 1) / (history.bought.sum(axis=0) + 10)) ** trend
    bonus = (bestsellers + 1e-6) * recent / recent.max()  # they break ties even where they have no weight

    def scores(users: np.ndarray) -> np.ndarray:
        table = model(users, weighted[users])
        table *= rising
        table /= np.maximum(table.max(axis=1, keepdims=True), 1e-30)
        table += bonus
        return table

    return scores


def _by_table(table: Any) -> Trained:
    table = scipy.sparse.csr_array(table, dtype=np.float32)
    return lambda _, histories: (histories @ table).toarray()


def _ials(history: History, factors: int, regularization: float, alpha: float) -> Trained:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularization, alpha, iterations=10, random_state=0)
        model.fit(scipy.sparse.csr_matrix(history.bought), show_progress=False)
    return lambda users, _: model.user_factors[users] @ model.item_factors.T


def _slim(history: History, l2: float, l1: float) -> Trained:
    """irspack multiplies its penalties by the number of users, so that no one grid of its own suits every set."""
    from irspack import SLIMRecommender

    penalties = {"alpha": (l1 + l2) / len(history.users), "l1_ratio": l1 / (l1 + l2)}
    return _by_table(SLIMRecommender(scipy.sparse.csr_matrix(history.bought), **penalties).learn().W)


def _rp3beta(history: History, alpha: float, beta: float) -> Trained:
    import similaripy

    by_item = scipy.sparse.csr_array(history.bought.T)
    return _by_table(similaripy.rp3beta(by_item, alpha=alpha, beta=beta, k=300, verbose=False))


def _ease(history: History, l2: float, damping: float, relative_l2: float, discount: float) -> Trained:
    """Exact and unpruned. With P = (XᵀX + ridge)⁻¹, a history h scores h − hP / diag(P).

    damping: a user with n items counts n to the power of minus this.
    relative_l2: this multiple of each item's own count is added to its ridge.
    discount: the scores of an item are divided by its buyers to this power.
    """
    lengths = np.diff(history.bought.indptr).astype(np.float32)
    rows = scipy.sparse.diags_array(lengths ** (-damping / 2)) @ history.bought
    scales = (l2 + relative_l2 * rows.power(2).sum(axis=0)) ** -0.5
    times_inverse, diagonal = _unit_ridge_inverse(scipy.sparse.csr_array(rows * scales))
    discounts = history.bought.sum(axis=0) ** -discount

    def scores(_: np.ndarray, histories: Any) -> np.ndarray:
        product = times_inverse(scipy.sparse.csr_array(histories * scales))
        return (histories.toarray() - product / (scales * diagonal)) * discounts

    return scores


def _unit_ridge_inverse(rows: Any) -> tuple[Callable[[Any], np.ndarray], np.ndarray]:
    """The product with (YᵀY + I)⁻¹, and its diagonal. With fewer rows than columns it is I − Yᵀ(YYᵀ + I)⁻¹Y."""
    wide = rows.shape[0] < rows.shape[1]
    gram = (rows @ rows.T if wide else rows.T @ rows).toarray()
    gram[np.diag_indices_from(gram)] += 1
    inverse = np.ascontiguousarray(scipy.linalg.inv(gram, overwrite_a=True, assume_a="pos"))
    if not wide:
        return lambda left: left @ inverse, inverse.diagonal()
    columns = scipy.sparse.csr_array(rows.T)
    projected = columns @ inverse
    return lambda left: left.toarray() - (left @ projected) @ rows, 1 - columns.multiply(projected).sum(axis=1)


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
    grid: Grid
    suits: Callable[[History], bool] = lambda _: True


def _has_times(history: History) -> bool:
    return history.days is not None


PEERS = {
    "ials": Peer(
        "implicit's ALS", _ials, {"regularization": [20, 5, 60], "alpha": [10, 3, 30], "factors": [64, 16, 256]}
    ),
    "slim": Peer("irspack's SLIM", _slim, {"l2": [100, 20, 500], "l1": [0.5, 3]}),
    "rp3beta": Peer("similaripy's RP3beta", _rp3beta, {"beta": [0.3, 0, 0.15, 0.5], "alpha": [0.7, 0.4, 1]}),
    "ease": Peer(
        "exact EASE",
        _ease,
        {"l2": [50, 10, 300], "relative_l2": [1, 0], "damping": [0.5, 0], "discount": [0, 0.15]},
        lambda history: min(history.bought.shape) <= LARGEST_EASE,
    ),
    "next-item": Peer("next item", _next_item, {"beta": [0, 0.3]}, _has_times),
    "own": Peer("own purchases and bestsellers", _own, {}, _has_times),
}

"""Each command as people write it with pandas and implicit. It imports nothing of daskrec's, and only what it needs.

python -m workflows.bench.peer_commands NAME FOLDER THREADS ARGUMENT...
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

ALPHA, LAMBDA = 10.0, 10.0
COLUMNS = ["customer_id", "product_id", "quantity"]


def read_and_pivot(path: Path, both: bool = False) -> tuple[Any, pd.Index, pd.Index, Any]:
    import scipy.sparse

    if path.suffix == ".csv":
        log = pd.read_csv(path, usecols=COLUMNS, engine="pyarrow")
    else:
        log = pd.read_parquet(path, columns=COLUMNS)
    rows, users = pd.factorize(log["customer_id"], sort=True)
    columns, items = pd.factorize(log["product_id"], sort=True)
    matrix = scipy.sparse.csr_matrix((log["quantity"].to_numpy(np.float32), (rows, columns)))
    return matrix, users, items, matrix.tocsc() if both else None


class Peer:
    """An ALS model of `implicit` with its ids and confidences, answering in ids."""

    def __init__(self, model: Any, confidence: Any, users: pd.Index, items: pd.Index) -> None:
        self.model, self.confidence, self.users, self.items = model, confidence, users, items

    @classmethod
    def trained(cls, log: Path, threads: int) -> "Peer":
        from implicit.cpu.als import AlternatingLeastSquares

        matrix, users, items, _ = read_and_pivot(log)
        matrix.data = 1 + ALPHA * matrix.data
        model = AlternatingLeastSquares(64, LAMBDA, iterations=15, num_threads=threads, random_state=0)
        model.fit(matrix, show_progress=False)
        return cls(model, matrix, users, items)

    @classmethod
    def load(cls, folder: Path) -> "Peer":
        import scipy.sparse
        from implicit.cpu.als import AlternatingLeastSquares

        model, seen = AlternatingLeastSquares.load(folder / "model.npz"), scipy.sparse.load_npz(folder / "seen.npz")
        return cls(model, seen, *(pd.Index(pd.read_parquet(folder / side)["id"]) for side in ("users", "items")))

    def save(self, folder: Path) -> None:
        import scipy.sparse

        self.model.save(folder / "model.npz")
        scipy.sparse.save_npz(folder / "seen.npz", self.confidence, compressed=False)
        for side, ids in ("users", self.users), ("items", self.items):
            ids.to_frame(index=False, name="id").to_parquet(folder / side)

    def table(self, ids: Any, items: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"id": np.repeat(ids, 10), "item": self.items[items.ravel()], "score": scores.ravel()})

    def recommend(self, ids: Any) -> pd.DataFrame:
        rows = self.users.get_indexer(ids)
        return self.table(ids, *self.model.recommend(rows, self.confidence[rows], N=10))

    def recommend_all(self) -> pd.DataFrame:
        return self.table(self.users, *self.model.recommend(np.arange(len(self.users)), self.confidence, N=10))

    def recommend_for(self, history: list[Any]) -> pd.DataFrame:
        entries = np.full(len(history), 1 + ALPHA), self.items.get_indexer(history), [0, len(history)]
        row = type(self.confidence)(entries, (1, len(self.items)), np.float32)
        return self.table([0], *self.model.recommend(0, row, N=10, recalculate_user=True))

    def predict(self, pairs: tuple[Any, Any]) -> pd.DataFrame:
        rows, columns = self.users.get_indexer(pairs[0]), self.items.get_indexer(pairs[1])
        scores = np.einsum("ij,ij->i", self.model.user_factors[rows], self.model.item_factors[columns])
        return pd.DataFrame({"score": scores})

    def similar(self, ids: Any) -> pd.DataFrame:
        items, scores = self.model.similar_items(self.items.get_indexer(ids), N=11)
        return self.table(ids, items[:, 1:], scores[:, 1:])

    def explain(self, pair: tuple[Any, Any]) -> pd.DataFrame:
        row, column = self.users.get_loc(pair[0]), self.items.get_loc(pair[1])
        _, terms, _ = self.model.explain(row, self.confidence, column, N=len(self.items))
        return pd.DataFrame({"item": self.items[[item for item, _ in terms]], "score": [term for _, term in terms]})

    def export(self, path: Path) -> None:
        vectors = self.model.user_factors
        unit = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
        pd.DataFrame(unit, self.users).rename(columns=str).to_parquet(path)

    def matrix_of(self, log: Path) -> Any:
        """Another log's quantities, for known users and items."""
        rows = pd.read_parquet(log, columns=COLUMNS)
        places = np.array([self.users.get_indexer(rows["customer_id"]), self.items.get_indexer(rows["product_id"])])
        known = (places >= 0).all(axis=0)
        entries = rows["quantity"].to_numpy(np.float32)[known], tuple(places[:, known])
        return type(self.confidence)(entries, self.confidence.shape)

    def ndcg(self, test: Any, users: slice = slice(None)) -> float:
        from implicit.evaluation import ndcg_at_k

        seen = self.confidence[users]
        new = test[users] - test[users].multiply(seen.sign())
        return ndcg_at_k(self.model, seen, new, 10, show_progress=False, num_threads=self.model.num_threads)


def inspect(log: Path) -> None:
    rows = pd.read_parquet(log, columns=[*COLUMNS, "timestamp"])
    print(rows.isna().sum(), rows[["quantity", "timestamp"]].describe(), rows.duplicated(COLUMNS[:2]).sum())
    print(*(rows[side].value_counts().describe() for side in COLUMNS[:2]))


def split(log: Path, folder: Path) -> None:
    rows = pd.read_parquet(log, columns=[*COLUMNS, "timestamp"])
    held = rows["timestamp"] >= rows["timestamp"].quantile(0.8)
    for name, side in ("train", rows[~held]), ("test", rows[held]):
        side.to_parquet(folder / f"{name}.parquet", index=False)


def main(name: str, folder: Path, threads: int, *arguments: Any) -> None:
    if name == "inspect":
        return inspect(Path(arguments[0]))
    if name == "split":
        return split(Path(arguments[0]), folder)
    if name == "whole-job":
        peer = Peer.trained(Path(arguments[0]), threads)
        np.savez(folder / "factors.npz", users=peer.model.user_factors, items=peer.model.item_factors)
        return peer.recommend_all().to_parquet(folder / "lists.parquet")
    if name == "train":
        return Peer.trained(Path(arguments[0]), threads).save(folder)
    peer = Peer.load(folder)
    ids = [int(text) if text.isdecimal() else text for text in arguments]
    jobs = {
        "recommend": lambda: print(peer.recommend(ids)),
        "recommend-all": lambda: peer.recommend_all().to_parquet(folder / "lists.parquet"),
        "similar": lambda: print(peer.similar(ids)),
        "explain": lambda: print(peer.explain((ids[0], ids[1]))),
        "evaluate": lambda: print(peer.ndcg(peer.matrix_of(Path(arguments[0])))),
        "export": lambda: peer.export(folder / "vectors.parquet"),
    }
    jobs[name]()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])

"""What users do with a fitted model, beside `implicit` with pandas for the ids."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import daskrec
from workflows.bench.factorisation import our_als
from workflows.bench.harness import COLUMNS, Row, Run, benchmark
from workflows.bench.peer_commands import Peer
from workflows.bench.pipeline import as_peer

MOST_FOR_THE_PEER = 20_000  # users; its time for more is scaled up from these


def each_call(run: Run, job: Callable[[Any], Any], arguments: list[Any]) -> tuple[list[float], Any]:
    seconds, results = run.time(lambda: [job(argument) for argument in arguments], partial(job, arguments[0]))
    return [total / len(arguments) for total in seconds], results[-1]


@benchmark
def queries(run: Run) -> Iterator[Row]:
    """Single queries are asked of a model with no cluster, and the others on one. Both sides have the same factors."""
    rng, users, items = np.random.default_rng(0), run.amounts.users, run.amounts.items
    some_users, some_items = (ids[rng.permutation(len(ids))[:1000]] for ids in (users, items))
    pairs = users[rng.integers(len(users), size=1_000_000)], items[rng.integers(len(items), size=1_000_000)]
    for rank in run.ranks or (64,):
        model = our_als(rank, 15).fit(run.amounts)
        peer = as_peer(run, model)

        def compare(name: str, ours: Any, theirs: Any, arguments: list[Any], rank: int = rank) -> Row:
            mine, found = each_call(run, ours, arguments)
            with threadpool_limits(1, "blas"):
                others, expected = each_call(run, theirs, arguments)
            equal = np.allclose(found["score"], expected["score"], rtol=1e-3, atol=1e-4)
            return Row(
                f"{name}, k {rank}", f"{'the same' if equal else 'other'} scores", equal, mine, "implicit", others, 1
            )

        def explain(pair: tuple[Any, Any], model: Any = model) -> pd.DataFrame:
            return model.explain(*pair)

        baskets = [list(some_items[start : start + 5]) for start in range(50)]
        yield compare("Recommend for one", model.recommend, peer.recommend, [[user] for user in some_users[:100]])
        yield compare("Recommend for a basket", model.recommend_for, peer.recommend_for, baskets)
        yield compare("Similar to one item", model.similar_items, peer.similar, [[item] for item in some_items[:100]])
        asked = list(zip(some_users[:30], some_items, strict=False))
        mine, found = each_call(run, explain, asked)
        with threadpool_limits(1, "blas"):
            others, expected = each_call(run, peer.explain, asked)
        purchases = found[found["part"] == "purchase"]
        gap = np.abs(purchases["contribution"].to_numpy() - expected["score"]).max()
        yield Row(f"Explain, k {rank}", f"terms within {gap:.0e}", gap < 0.02, mine, "implicit", others, 1)
        with run.cluster():
            yield compare("Recommend for 1,000", model.recommend, peer.recommend, [some_users])
            yield compare("Similar to 1,000 items", model.similar_items, peer.similar, [some_items])
            yield compare("Predict 1M pairs", lambda p, m=model: {"score": m.predict(*p)}, peer.predict, [pairs])
            mine, found = each_call(run, lambda m: m.recommend_all().compute(), [model])
        first = users[:MOST_FOR_THE_PEER]
        with threadpool_limits(1, "blas"):
            others, expected = run.time(partial(peer.recommend, first))
        equal = np.allclose(found["score"][: len(expected)], expected["score"], rtol=1e-3, atol=1e-4)
        others = [seconds * len(users) / len(first) for seconds in others]
        yield Row(
            f"Recommend for all, k {rank}",
            f"{'the same' if equal else 'other'} scores",
            equal,
            mine,
            "implicit",
            others,
            1,
        )


@benchmark
def keeping(run: Run) -> Iterator[Row]:
    """Both sides keep factors, ids and seen items. Only ours flushes them to the disk and checks them on loading."""
    model = our_als(run.ranks[0] if run.ranks else 64, 2).fit(run.amounts)
    peer, folder = as_peer(run, model), run.work / "peer"
    folder.mkdir(exist_ok=True)

    ours, _ = run.time(partial(model.save, run.work / "model"), partial(model.save, run.work / "model"))
    theirs, _ = run.time(partial(peer.save, folder), partial(peer.save, folder))
    with threadpool_limits(1, "blas"):
        their_loading, _ = run.time(partial(Peer.load, folder))
    loading, loaded = run.time(partial(daskrec.load, run.work / "model"))
    equal = loaded.user_factors.equals(model.user_factors)
    yield Row("Save", "loads back the same" if equal else "loads back changed", equal, ours, "implicit", theirs, 1)
    yield Row("Load", "the same factors" if equal else "other factors", equal, loading, "implicit", their_loading, 1)
    with run.cluster():
        job = partial(model.vectors("users").write, run.work / "vectors")
        ours, _ = run.time(job, job)
    theirs, _ = run.time(partial(peer.export, folder / "vectors.parquet"))
    mine, other = pd.read_parquet(run.work / "vectors").set_index("user"), pd.read_parquet(folder / "vectors.parquet")
    equal = np.allclose(mine, other, atol=1e-5)
    yield Row(
        "Export users' vectors", "the same vectors" if equal else "other vectors", equal, ours, "pandas", theirs, 1
    )


@benchmark
def update(run: Run) -> Iterator[Row]:
    """The last 5% of the rows are the test, and the 1% before them the update. The peer is our own refit."""
    rows = pd.read_parquet(run.log).sort_values("timestamp", kind="stable")
    cuts = rows["timestamp"].quantile([0.9405, 0.95]).tolist()
    parts = np.searchsorted(rows["timestamp"], cuts).tolist()
    paths = [run.work / f"{name}.parquet" for name in ("old", "new", "test")]
    for path, first, last in zip(paths, [0, *parts], [*parts, len(rows)], strict=True):
        rows[first:last].to_parquet(path, index=False, row_group_size=1_000_000)
    del rows
    read = partial(daskrec.read_log, **COLUMNS, value="quantity", time="timestamp")
    with run.cluster():
        old = daskrec.ImplicitALS().fit(read(paths[0]))

        def job() -> daskrec.ImplicitALS:
            return old.fitted.as_model().update(paths[1])

        ours, updated = run.time(job, job)
        theirs, refitted = run.time(lambda: daskrec.ImplicitALS().fit(read(paths[:2])))
        mine, other = (daskrec.evaluate(model, read(paths[2]), metrics="ndcg").ndcg for model in (updated, refitted))
    quality = f"NDCG {mine:.4f} against {other:.4f}"
    yield Row("Update with 1% new rows", quality, mine >= 0.98 * other, ours, "a refit", theirs, 5)

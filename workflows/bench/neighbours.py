"""The neighbourhood models beside implicit's."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import daskrec
from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.shops import ndcg_of_lists

NEIGHBOURS, USERS = 20, 100_000


def _their_fit(run: Run, matrix: Any) -> Any:
    from implicit.nearest_neighbours import CosineRecommender

    model = CosineRecommender(K=NEIGHBOURS + 1, num_threads=run.threads)  # it keeps each item as its own neighbour
    with warnings.catch_warnings(action="ignore"):
        model.fit(matrix, show_progress=False)
    return model


@benchmark
def item_knn(run: Run) -> Iterator[Row]:
    """Plain cosine of the quantities on 90% of the pairs. Quality is NDCG@10 on the rest, by one function."""
    model = daskrec.ItemKNN(neighbours=NEIGHBOURS, similarity="cosine", shrinkage=0, scale="linear")
    with run.cluster():
        train, test = daskrec.hold_out(run.amounts, "random", fraction=0.1)
        codes = np.arange(min(USERS, train.shape[0]))
        users = train.users[codes]
        fits, _ = run.time(partial(model.fit, train), lambda: model.fit(train).recommend(users[:1]))
        asks, found = run.time(partial(model.recommend, users))
    lists = np.full((len(codes), 10), -1, np.int32)
    found = found[found["source"] == "model"]
    lists[users.get_indexer(found["user"]), found["rank"] - 1] = train.items.get_indexer(found["item"])

    matrix, truth = (scipy.sparse.csr_matrix(side.to_scipy(), dtype=np.float64) for side in (train, test))
    their_fits, peer = run.time(partial(_their_fit, run, matrix), partial(_their_fit, run, matrix[:9]))
    their_asks, (their_lists, _) = run.time(partial(peer.recommend, codes, matrix[codes]))
    mine, other = (ndcg_of_lists(some, truth[codes]) for some in (lists, their_lists))
    quality = f"NDCG@10 {mine:.4f} against {other:.4f}", mine >= 0.99 * other
    yield Row(f"ItemKNN, {NEIGHBOURS} neighbours, fit", *quality, fits, "implicit", their_fits, 2)
    yield Row(f"ItemKNN, top 10 for {USERS:,} users", *quality, asks, "implicit", their_asks, 2)


@benchmark
def user_knn(run: Run) -> Iterator[Row]:
    """implicit finds the nearest users when it is given the matrix turned over. Quality is their mean similarity."""
    model = daskrec.UserKNN(neighbours=NEIGHBOURS, similarity="cosine", shrinkage=0, scale="linear")
    with run.cluster():
        ours, _ = run.time(
            partial(model.fit, run.amounts), partial(model.fit, daskrec.Interactions.from_sparse(run.csr[:99]))
        )
    turned = run.csr.T.tocsr().astype(np.float64)
    theirs, peer = run.time(partial(_their_fit, run, turned), partial(_their_fit, run, run.csr[:9].astype(float)))
    users = run.amounts.shape[0]
    mine = model.similar_users(run.amounts.users, NEIGHBOURS)["score"].astype(float).sum() / users / NEIGHBOURS
    other = (peer.similarity.sum() - peer.similarity.diagonal().sum()) / users / NEIGHBOURS
    quality = f"mean similarity {mine:.4f} against {other:.4f}", mine >= 0.98 * other
    yield Row(f"UserKNN, {NEIGHBOURS} neighbours, fit", *quality, ours, "implicit", theirs, 1)

"""implicit's ALS behind daskrec's HTTP application, with the web shop's rules prepared once. `http` starts it."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

import daskrec
from daskrec.models.visitors import Visitor
from workflows.bench.web_shop import CAP, WebShop

N = 10


def _confidences(matrix: daskrec.Interactions) -> scipy.sparse.csr_matrix:
    confidences = scipy.sparse.csr_matrix(matrix.to_scipy())
    confidences.data = 1 + 10 * np.log1p(confidences.data)
    return confidences


def train(shop: WebShop) -> None:
    from implicit.cpu.als import AlternatingLeastSquares

    saved = shop.folder / "implicit.npz"
    if not saved.exists():
        with threadpool_limits(1, "blas"):
            als = AlternatingLeastSquares(factors=64, iterations=15, random_state=0)
            als.fit(_confidences(daskrec.load(shop.model).fitted.matrix), show_progress=False)
        als.save(saved)


class Peer:
    """Stands in for a Recommender. With `batched`, waiting requests share one call, as daskrec's do."""

    def __init__(self, shop: WebShop, matrix: daskrec.Interactions, batched: bool) -> None:
        from implicit.cpu.als import AlternatingLeastSquares

        self.batched = batched
        self.als = AlternatingLeastSquares.load(shop.folder / "implicit.npz")
        self.als.num_threads = 1
        self.bought = _confidences(matrix)
        self.items = matrix.items.tolist()
        self.item_codes = {item: code for code, item in enumerate(self.items)}
        self.user_codes = {user: code for code, user in enumerate(matrix.users)}
        rules = shop.rules()
        self.sold_out = np.flatnonzero(~matrix.items.isin(rules["allow"])).astype(np.int32)
        self.categories = rules["categories"][matrix.items].tolist()
        self.names = rules["names"][matrix.items].tolist()

    def narrow(self, *_: Any, **__: Any) -> "Peer":
        """The benchmark's requests add no rules."""
        return self

    def top_many(self, visitors: Sequence[Visitor]) -> list[list[dict[str, Any]]]:
        if self.batched and len({visitor.user is None for visitor in visitors}) == 1:
            return self._lists(visitors, 2 * N)
        return [self._lists([visitor], 2 * N)[0] for visitor in visitors]

    def _lists(self, visitors: Sequence[Visitor], depth: int) -> list[list[dict[str, Any]]]:
        anonymous = visitors[0].user is None
        if anonymous:
            users = np.arange(len(visitors))
            columns = [self.item_codes[item] for visitor in visitors for item in visitor.basket]
            indptr = np.cumsum([0, *(len(visitor.basket) for visitor in visitors)])
            values = np.full(len(columns), 1 + 10 * np.log(2), np.float32)
            rows = scipy.sparse.csr_matrix((values, columns, indptr), (len(visitors), len(self.items)))
        else:
            users = np.array([self.user_codes[visitor.user] for visitor in visitors])
            rows = self.bought[users]
        found, scores = self.als.recommend(users, rows, depth, filter_items=self.sold_out, recalculate_user=anonymous)
        lists = [self._capped(*ranked) for ranked in zip(found.tolist(), scores.tolist(), strict=True)]
        return [
            places if len(places) == N else self._lists([visitor], 4 * depth)[0]
            for visitor, places in zip(visitors, lists, strict=True)
        ]

    def _capped(self, codes: list[int], scores: list[float]) -> list[dict[str, Any]]:
        used: Counter[str] = Counter()
        places: list[dict[str, Any]] = []
        for code, score in zip(codes, scores, strict=True):
            used[self.categories[code]] += 1
            if used[self.categories[code]] <= CAP:
                place = {"item": self.items[code], "score": score, "rank": len(places) + 1, "source": "model"}
                places.append(place | {"name": self.names[code]})
                if len(places) == N:
                    break
        return places


def main() -> None:
    from daskrec.serving import Application, create_app, server

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shop", type=Path)
    parser.add_argument("mode", choices=["batched", "single"])
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    shop = WebShop(args.shop)

    def application() -> Application:
        app = create_app(shop.model, check_every=0)
        ours = app.live.current
        threadpool_limits(1, "blas")
        peer = Peer(shop, ours.model.fitted.matrix, args.mode == "batched")
        app.live.current = replace(ours, recommender=peer)
        return app

    server.run(application, server.bind(*server.resolve("127.0.0.1", args.port)))


if __name__ == "__main__":
    main()

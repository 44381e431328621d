"""Write format-N.zip: a saved folder of each kind, and the answers that it gives.

Run `python -m tests.formats.archive` once for each new format, and never again for one that has been released.
"""

import json
import shutil
import tempfile
from pathlib import Path

import pandas as pd

import daskrec
from daskrec.registry import MODELS
from daskrec.storage.store import FORMAT
from tests.samples import log_of, quick, shop

USERS, HISTORY = [1000, 1001, 1017, 5], {"sku000": 5, "sku011": 4}
KINDS = {"explicit-als": ["rating"]} | {
    name: ["value", "rating"] for name in ("auto", "item-knn", "user-knn", "hybrid")
}


def answers(model):
    users, items = model.fitted.matrix.users, model.fitted.matrix.items
    return {
        "settings": model.get_params(),
        "iterations": len(model.history),
        "new": model.recommend(USERS, n=3)["score"].tolist(),
        "any": model.recommend(USERS, n=3, exclude_seen=False, sold_within=30)["score"].tolist(),
        "basket": model.recommend_for(HISTORY, n=3)["score"].tolist(),
        "pairs": model.predict(users[: len(items)], items).tolist(),
    }


def contents(matrix):
    entries = matrix.to_scipy().tocoo()
    return [matrix.users[entries.row].tolist(), matrix.items[entries.col].tolist(), entries.data.tolist()]


def main():
    rows = shop(rows=1500, users=80, items=40)
    features = {"item_features": pd.DataFrame({"aisle": [f"a{i // 10}" for i in range(42)], "price": range(42)})}
    features["item_features"].index = [f"sku{i:03}" for i in range(42)]
    with tempfile.TemporaryDirectory() as folder:
        expected = {}
        for name in MODELS:
            for kind in KINDS.get(name, ["value"]):
                model = quick(name).fit(log_of(rows, kind), **(features if name in ("hybrid", "fm", "auto") else {}))
                model.save(Path(folder, f"{name}-{kind}"))
                expected[f"{name}-{kind}"] = answers(model)
        matrix = daskrec.pivot(log_of(rows), signal="occasions", half_life=30)
        matrix.save(Path(folder, "matrix"))
        Path(folder, "expected.json").write_text(json.dumps({"models": expected, "matrix": contents(matrix)}))
        shutil.make_archive(str(Path(__file__).with_name(f"format-{FORMAT}")), "zip", folder)


if __name__ == "__main__":
    main()

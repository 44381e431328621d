"""Small made-up logs."""

import numpy as np
import pandas as pd

import daskrec
from daskrec.registry import MODELS


def shop(rows=3000, users=120, items=60, seed=0):
    """Purchases with tastes, repeats and a few returns, and a rating for each row."""
    rng = np.random.default_rng(seed)
    user = rng.integers(0, users, rows)
    aisle = np.where(rng.random(rows) < 0.8, user % 4, rng.integers(0, 4, rows))
    item = aisle * (items // 4) + (rng.random(rows) ** 2 * (items // 4)).astype(int)
    return pd.DataFrame(
        {
            "user": user + 1000,
            "item": [f"sku{i:03}" for i in item],
            "value": rng.geometric(0.6, rows) * np.where(rng.random(rows) < 0.03, -1, 1),
            "rating": np.clip(np.rint(2.5 + 1.5 * (aisle == user % 4) + rng.normal(0, 0.8, rows)), 1, 5),
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 200 * 86400, rows)), "s"),
        }
    )


def log_of(frame, kind="value", time=True, **options):
    columns = {kind: kind} | ({"time": "time"} if time and "time" in frame else {})
    return daskrec.read_log(frame, user="user", item="item", **columns, **options)


def table(rows, columns=("user", "item", "value", "time")):
    return pd.DataFrame(rows, columns=list(columns[: len(rows[0])]))


def quick(name, **more):
    """A model of the registry, with settings for a small log."""
    model = MODELS[name]
    settings = {"factors": 6, "iterations": 4, "epochs": 3, "exact": False}  # exact EASE depends on the memory limit
    settings |= {"regularization": 2} if name == "implicit-als" else {}
    return model(**{key: value for key, value in settings.items() if key in model.setting_names()} | more)

"""A made-up purchase log, for the demo and for benchmarks."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec import engine
from daskrec.io.results import Results
from daskrec.kernels.jit import Array

PART = 1_000_000
YEAR = 365 * 86_400


def purchases(
    rows: int, users: int | None = None, items: int | None = None, seed: int = 0, string_ids: bool = False
) -> Results:
    """A year of rows in time order: customer_id, product_id, quantity, rating and timestamp.

    Customers and products are long-tailed, and each customer buys mostly from two aisles, so that there is
    something to learn. By default there is a customer for every 20 rows and a product for every 100.
    """
    shape = users or max(rows // 20, 10), items or max(rows // 100, 50)
    parts = math.ceil(rows / PART)
    calls = [
        engine.Call(_part, min(PART, rows - part * PART), part, parts, shape, seed, string_ids) for part in range(parts)
    ]
    return Results("generate", calls, _part(0, 0, 1, shape, seed, string_ids).schema)


def _trait(codes: Array, salt: int) -> Array:
    """A number in [0, 1) that belongs to each code, the same in every part."""
    mixed = (codes.astype(np.uint64) + np.uint64(salt * 0x632BE59BD9B4E019 % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)) / 2.0**53


def _part(rows: int, part: int, parts: int, shape: tuple[int, int], seed: int, string_ids: bool) -> pa.Table:
    rng = np.random.default_rng([seed, part])
    aisles = int(np.clip(shape[1] // 100, 2, 200))
    shelf = shape[1] // aisles
    user = (shape[0] * rng.random(rows) ** 1.6).astype(np.int64)
    loyal = rng.random(rows) < 0.8
    aisle = np.where(loyal, _trait(2 * user + (rng.random(rows) < 0.35), seed + 1), rng.random(rows)) ** 1.5 * aisles
    item = aisle.astype(np.int64) * shelf + np.minimum((shelf + 1) ** rng.random(rows) - 1, shelf - 1).astype(np.int64)
    stars = 1.6 + loyal + _trait(user, seed + 2) + 1.5 * _trait(item, seed + 3) + rng.normal(0, 0.6, rows)
    seconds = np.sort((part + rng.random(rows)) * YEAR / parts).astype("timedelta64[s]")
    columns = {}
    for name, codes, size in ("customer_id", user, shape[0]), ("product_id", item, shape[1]):
        ids = pa.array(100_000 + codes * 2_147_483_647 % size)  # a prime, so ids say nothing of popularity
        columns[name] = pc.binary_join_element_wise(name[0].upper(), ids.cast(pa.string()), "") if string_ids else ids
    return pa.table(
        {
            **columns,
            "quantity": rng.geometric(0.7, rows).astype(np.int32),
            "rating": np.clip(np.rint(stars), 1, 5).astype(np.float32),
            "timestamp": np.datetime64("2025-01-01T00:00:00") + seconds,
        }
    )

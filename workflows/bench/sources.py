"""From files to a sparse matrix with a condition, a join, JSON Lines or events, beside the Polars script for each."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import scipy.sparse

import daskrec
from workflows.bench.harness import COLUMNS, Row, Run, benchmark

USER, ITEM = COLUMNS.values()
WARM_UP_ROWS = 20_000


def _write(rows: Any, folder: Path) -> Path:
    """A log in each layout. A tenth of the rows are voided, and of the events 70% are views and 10% carts."""
    import polars as pl

    folder.mkdir(parents=True, exist_ok=True)
    lot = pl.Series(np.random.default_rng(0).integers(10, size=len(rows)))
    status = pl.Series(["voided", *["paid"] * 9]).gather(lot)
    kind = pl.Series([*["view"] * 7, "cart", "purchase", "purchase"]).gather(lot)
    rows.with_columns(status=status).write_parquet(folder / "log.parquet")
    rows.with_columns(kind=kind).write_parquet(folder / "events.parquet")
    rows.write_ndjson(folder / "log.jsonl")
    # Each customer has up to two orders, whose numbers are sparse as real ones are.
    lines = rows.with_columns(order_id=pl.col(USER).cast(pl.Int64) * 1000 + lot % 2)
    lines.select("order_id", ITEM, "quantity").write_parquet(folder / "lines.parquet")
    lines.select("order_id", USER).unique().write_parquet(folder / "orders.parquet")
    return folder


def _to_matrix(rows: Any) -> Any:
    """What a user would write: number the ids, and let SciPy add up the repeats."""
    import polars as pl

    table = rows.select(pl.col(USER, ITEM).rank("dense") - 1, pl.col("quantity").cast(pl.Float32)).collect()
    users, items, amounts = (column.to_numpy() for column in table)
    return scipy.sparse.csr_array((amounts, (users, items)))


def _jobs() -> dict[str, tuple[Callable[[Path], daskrec.Log], Callable[[Path], Any]]]:
    import polars as pl

    read = partial(daskrec.read_log, **COLUMNS, value="quantity")
    weight = pl.col("kind").replace_strict({"view": 0.1, "cart": 0.5}, default=pl.col("quantity"))
    return {
        "where": (
            lambda folder: read(folder / "log.parquet", where={"status": "paid"}),
            lambda folder: pl.scan_parquet(folder / "log.parquet").filter(pl.col("status") == "paid"),
        ),
        "join": (
            lambda folder: read(folder / "lines.parquet", join=folder / "orders.parquet", on="order_id"),
            lambda folder: pl.scan_parquet(folder / "lines.parquet").join(
                pl.scan_parquet(folder / "orders.parquet"), on="order_id"
            ),
        ),
        "JSON Lines": (lambda folder: read(folder / "log.jsonl"), lambda folder: pl.scan_ndjson(folder / "log.jsonl")),
        "events": (
            lambda folder: read(folder / "events.parquet", event="kind", purchase="purchase"),
            lambda folder: pl.scan_parquet(folder / "events.parquet").with_columns(quantity=weight),
        ),
    }


def _our_job(read: Callable[[Path], daskrec.Log], folder: Path) -> daskrec.Interactions:
    return daskrec.pivot(read(folder))


def _their_job(scan: Callable[[Path], Any], folder: Path) -> Any:
    return _to_matrix(scan(folder))


@benchmark
def sources(run: Run) -> Iterator[Row]:
    """Both sides must find the same number of pairs and the same total."""
    import polars as pl

    rows = pl.DataFrame(pq.read_table(run.log, columns=[USER, ITEM, "quantity"])).filter(pl.col("quantity") > 0)
    count = len(rows)
    whole, few = _write(rows, run.work / "sources"), _write(rows[:WARM_UP_ROWS], run.work / "sources" / "few")
    del rows
    try:
        for name, (read, scan) in _jobs().items():
            with run.cluster():
                ours, matrix = run.time(partial(_our_job, read, whole), partial(_our_job, read, few))
            theirs, other = run.time(partial(_their_job, scan, whole), partial(_their_job, scan, few))
            total = other.data.sum(dtype=np.float64)
            equal = matrix.nnz == other.nnz and bool(np.isclose(matrix.facts.mean * matrix.nnz, total, rtol=1e-4))
            quality = f"{matrix.nnz:,} pairs against {other.nnz:,}"
            yield Row(f"Read and pivot {count:,} rows: {name}", quality, equal, ours, "Polars", theirs, 1)
    finally:
        shutil.rmtree(whole)

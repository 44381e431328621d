"""Logs larger than memory. Peak memory is resident memory over all our processes, sampled from outside."""

import json
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.dataset

from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.processes import DASKREC, Measured, measured


class Trained(NamedTuple):
    process: Measured
    facts: dict[str, Any]
    seconds: dict[str, float]  # of reading and the pivot, and of a typical iteration

    @property
    def size(self) -> str:
        return f"{self.facts['rows_read']:,} rows, {self.facts['users']:,} × {self.facts['items']:,}"


def train(run: Run, log: Path, *options: Any, rank: int = 64, iterations: int = 3) -> Trained:
    columns = "--user", "customer_id", "--item", "product_id", "--value", "quantity"
    model = "--model", "implicit-als", "--factors", rank, "--iterations", iterations
    done = measured([*DASKREC, "train", log, *columns, *model, "--out", run.work / "model", "--json", *options])
    facts = json.loads(done.stdout)
    stages = {name: _seconds(took) for name, took in re.findall(r"^(read|encode ids|pivot) +(.+)$", done.stderr, re.M)}
    iteration = statistics.median(row["seconds"] for row in facts["history"])
    seconds = {"Read and pivot": sum(stages.values()), "An iteration": iteration}
    return Trained(done, facts, seconds)


def _seconds(text: str) -> float:
    return sum(float(x) * {"h": 3600, "min": 60, "s": 1}[unit] for x, unit in re.findall(r"([\d.]+) (h|min|s)", text))


def _multiples(small: list[Trained], large: Trained, most: int) -> Iterator[Row]:
    for name, seconds in large.seconds.items():
        base = statistics.median(one.seconds[name] for one in small)
        quality = f"{seconds / base:.1f} times the {base:.2f} s of {small[0].facts['rows_read']:,} rows, of {most}"
        yield Row(f"{name}, {large.size}", quality, seconds <= most * base, [seconds])


@benchmark
def four_gigabytes(run: Run) -> Iterator[Row]:
    """100M rows, ALS k 64 and top 10 for everyone, beside the usual log with all the memory it wants."""
    limit = "--memory-limit", "4GB"
    small = [train(run, run.log, iterations=5) for _ in range(run.repeats + 1)][1:]
    large = train(run, run.large_log("100m"), *limit)
    yield from _multiples(small, large, 12)
    lists = measured([*DASKREC, "recommend", run.work / "model", "--out", run.work / "lists", *limit])
    complete = pyarrow.dataset.dataset(run.work / "lists").count_rows() == 10 * large.facts["users"]
    for name, done in ("Train, 3 iterations", large.process), ("Top 10 for everyone", lists):
        yield Row(name, f"peak {done.peak / 1e9:.2f} GB, of 4", complete and done.peak <= 4e9, [done.seconds])


@benchmark
def default_in_four_gigabytes(run: Run) -> Iterator[Row]:
    """The default model on 100M rows with times, beside the usual log with all the memory it wants."""
    columns = "--user", "customer_id", "--item", "product_id", "--value", "quantity", "--time", "timestamp"
    scratch = run.work / "scratch"
    scratch.mkdir()

    def default(log: Path, *options: Any) -> Measured:
        paths = "--out", run.work / "model", "--scratch", scratch
        return measured([*DASKREC, "train", log, *columns, *paths, *options], scratch)

    small = [default(run.log) for _ in range(2)][-1]
    large = default(run.large_log("100m"), "--memory-limit", "4GB")
    multiple = large.cpu_seconds / small.cpu_seconds
    quality = f"peak {large.peak / 1e9:.2f} GB, of 4; {multiple:.1f} times the CPU, of 12; "
    quality += f"{large.scratch / 1e9:.1f} GB of scratch, of 8"
    met = large.peak <= 4e9 and multiple <= 12 and large.scratch <= 8e9
    yield Row("The default model, 100M rows", quality, met, [large.seconds])


@benchmark
def small_workers(run: Run) -> Iterator[Row]:
    """A user table that fits neither of two workers."""
    log = run.large_log("most-users")
    ample, small = (train(run, log, "--workers", 2, "--threads", 1, "--memory-limit", size) for size in ("8GB", "1GB"))
    table, worker = small.facts["users"] * 64 * 4, small.process.largest_child
    quality = f"user table {table / 1e9:.2f} GB; a worker peaks at {worker / 1e9:.2f} GB"
    quality += f", all processes at {small.process.peak / 1e9:.2f} GB"
    ours, theirs = ([done.seconds["An iteration"]] for done in (small, ample))
    job = f"Two workers of 1 GB, {small.size}, an iteration"
    yield Row(job, quality, table >= 1.5e9 and worker <= 1e9, ours, "of 8 GB", theirs, 0.5)


@benchmark
def billion(run: Run) -> Iterator[Row]:
    """It needs some 60 GB of disk."""
    small = [train(run, run.log, rank=32, iterations=5) for _ in range(run.repeats + 1)][1:]
    large = train(run, run.large_log("1b"), "--memory-limit", "8GB", rank=32, iterations=2)
    yield from _multiples(small, large, 130)
    first, second = (row["loss"] for row in large.facts["history"])
    met = second < first and large.process.peak <= 8e9
    yield Row(
        "Train, k 32, 2 iterations", f"peak {large.process.peak / 1e9:.1f} GB, of 8", met, [large.process.seconds]
    )


@benchmark
def skew(run: Run) -> Iterator[Row]:
    """The log, plus one product that half of all customers bought and one bot that bought everything."""
    rows = pd.read_parquet(run.log, columns=["customer_id", "product_id", "quantity"])
    users, items = rows.drop_duplicates("customer_id"), rows.drop_duplicates("product_id")
    bag, bot = users[::2].assign(product_id=items["product_id"].iloc[0]), items.assign(customer_id=rows.iloc[0, 0])
    rows = pd.concat([rows, bag, bot])
    rows.iloc[np.random.default_rng(0).permutation(len(rows))].to_parquet(run.work / "skewed.parquet", index=False)
    plain, skewed = (train(run, log, "--memory-limit", "1.5GB") for log in (run.log, run.work / "skewed.parquet"))
    quality, times = (
        f"peak {skewed.process.peak / 1e9:.2f} GB, of 1.5",
        [t.seconds["An iteration"] for t in (skewed, plain)],
    )
    yield Row("An iteration with skew", quality, skewed.process.peak <= 1.5e9, times[:1], "without", times[1:])

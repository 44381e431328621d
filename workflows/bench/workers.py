"""Worker processes: what a second one adds, what they move, and Spark beside them. Also Dask's share."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import dask.dataframe as dd
import numpy as np
import psutil
from distributed import Client, LocalCluster, get_task_stream
from tornado.iostream import IOStream

import daskrec
from daskrec.engine.progress import Stage, listening
from workflows.bench.factorisation import our_als
from workflows.bench.harness import COLUMNS, Row, Run, benchmark
from workflows.bench.peer_commands import ALPHA
from workflows.bench.processes import folder_bytes
from workflows.bench.shapes import generate


@contextmanager
def worker_processes(count: int) -> Iterator[Client]:
    """Dask's own cluster, with its usual settings, since ours would keep a single worker in this process."""
    pages = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, silence_logs=50, **pages) as local,
        Client(local) as client,
    ):
        yield client


def _received(dask_worker: Any) -> int:
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def iteration_seconds(log: Path, count: int, repeats: int) -> tuple[list[float], float]:
    """The median seconds of an iteration on so many workers, and the bytes that they fetch from each other in one.

    The bytes are the difference between a long fit and a short one, which leaves out what is moved once.
    """
    with worker_processes(count) as client:
        matrix = daskrec.pivot(daskrec.read_log(log, **COLUMNS, value="quantity"))

        def fit(iterations: int) -> tuple[float, int]:
            before = sum(client.run(_received).values())
            seconds = our_als(64, iterations).fit(matrix).history["seconds"].median()
            return seconds, sum(client.run(_received).values()) - before

        fit(1)
        _, fewer = fit(1)
        seconds, more = zip(*(fit(9) for _ in range(repeats)), strict=True)
    return list(seconds), (statistics.median(more) - fewer) / 8


@benchmark
def two_workers(run: Run) -> Iterator[Row]:
    for name, log, target in ("the log", run.log, 1.5), ("many users", run.large_log("many-users"), 1.7):
        (one, _), (two, moved) = (iteration_seconds(log, count, run.repeats) for count in (1, 2))
        job = f"Two worker processes, k 64, an iteration on {name}"
        yield Row(job, f"{moved / 1e6:.0f} MB moved", True, two, "one", one, target)


@benchmark
def two_workers_default(run: Run) -> Iterator[Row]:
    seconds = []
    for count in 2, 1:
        with worker_processes(count):
            job = partial(daskrec.Auto().fit, run.read(value="quantity", time="timestamp"))
            seconds.append(run.time(job, job)[0])
    yield Row("Two worker processes, all of `Auto().fit`", "", True, seconds[0], "one", seconds[1], 1.5)


@benchmark
def worker_bytes(run: Run) -> Iterator[Row]:
    """Ten times the users for the same 10,000 items. With few users an item, a broadcast moves less than sums would."""
    for fewer in 50_000, 200_000:
        moved = []
        for users in fewer, 10 * fewer:
            log = generate(run.work / f"users-{users}", f"--rows={4 * users}", f"--users={users}", "--items=1e4")
            moved.append(iteration_seconds(log, 2, 1)[1])
        quality = f"{moved[1] / 1e6:.1f} MB against {moved[0] / 1e6:.1f} MB: {moved[1] / moved[0]:.2f} times, of 1.2"
        job = f"Bytes between two workers in an iteration, {10 * fewer:,} users against {fewer:,}"
        yield Row(job, quality, moved[1] <= 1.2 * moved[0])


@benchmark
def client_bytes(run: Run) -> Iterator[Row]:
    """All that the client's process, which also holds the scheduler, sends, receives and writes to files."""
    traffic = []

    def counted(transfer: Callable[..., int | None]) -> Callable[..., int | None]:
        def counting(*args: Any) -> int | None:
            traffic.append(size := transfer(*args))
            return size

        return counting

    with (
        worker_processes(2),
        mock.patch.object(IOStream, "read_from_fd", counted(IOStream.read_from_fd)),
        mock.patch.object(IOStream, "write_to_fd", counted(IOStream.write_to_fd)),
    ):
        before = psutil.Process().io_counters().write_chars
        model = our_als(64).fit(run.read(value="quantity"), checkpoint=run.work / "checkpoint")
        model.save(run.work / "model")
        model.recommend_all().to_parquet(run.work / "lists")
        through = sum(filter(None, traffic)) + psutil.Process().io_counters().write_chars - before
    size = folder_bytes(run.work / "model")
    quality = f"{through / 1e6:.0f} MB for a model of {size / 1e6:.0f} MB: {through / size:.2f} of it, of 0.1"
    yield Row("Bytes through the client: fit with a checkpoint, save, and all lists", quality, through <= size / 10)


@benchmark
def spark(run: Run) -> Iterator[Row]:
    """Spark's time for an iteration is the difference between a fit of three and a fit of one."""
    from pyspark.ml.recommendation import ALS
    from pyspark.sql import SparkSession

    entries = run.csr.tocoo()
    pairs = {"user": entries.row.astype(np.int32), "item": entries.col.astype(np.int32), "rating": entries.data}
    dd.from_dict(pairs, npartitions=4).to_parquet(run.work / "pairs", write_index=False)
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "SPARK_LOCAL_IP": "127.0.0.1"}
    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "12g")
    session = builder.config("spark.ui.enabled", False).config("spark.ui.showConsoleProgress", False).getOrCreate()
    try:
        blas = session._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
        frame = session.read.parquet(str(run.work / "pairs")).cache()
        frame.count()
        als = partial(ALS, rank=64, implicitPrefs=True, alpha=ALPHA, regParam=0.1, numUserBlocks=4, numItemBlocks=4)
        als(maxIter=1).fit(frame.sample(0.02))
        seconds = []
        for iterations in 1, 3:
            began = time.perf_counter()
            als(maxIter=iterations).fit(frame)
            seconds.append(time.perf_counter() - began)
    finally:
        session.stop()
        del os.environ["OPENBLAS_NUM_THREADS"]
    ours, _ = iteration_seconds(run.log, 2, run.repeats)
    quality = f"Spark on {blas}; it scales λ by count, so losses do not compare"
    theirs = [(seconds[1] - seconds[0]) / 2]
    yield Row("Two worker processes, k 64, an iteration", quality, blas == "JNIBLAS", ours, "Spark ALS", theirs, 15)


@benchmark
def long_run(run: Run) -> Iterator[Row]:
    """The share of the threads' time that is spent outside tasks, and time and memory over 500 iterations."""
    memory, process = [], psutil.Process()

    def sample(stage: Stage) -> None:
        memory.append(process.memory_info().rss)

    with run.cluster():
        our_als(64, 1).fit(run.amounts)
        with get_task_stream() as stream:
            our_als(64, 30).fit(run.amounts)
        spans = [s for task in stream.data if task["key"][0].startswith("solve") for s in task["startstops"]]
        busy = sum(span["stop"] - span["start"] for span in spans if span["action"] == "compute")
        wall = max(span["stop"] for span in spans) - min(span["start"] for span in spans)
        share = 1 - busy / wall / run.threads
        yield Row("Dask's share of an iteration, k 64", f"{share:.1%}, of 15%", share < 0.15, [wall / 30])
        with listening(sample):
            seconds = our_als(64, 500).fit(run.amounts).history["seconds"].tolist()
    # A sample catches the next iteration with more or fewer of its blocks made, so single ones differ by a tenth.
    early, late = (statistics.median(some) for some in (memory[20:120], memory[400:500]))
    times = [[statistics.mean(some)] for some in (seconds[400:], seconds[20:120])]
    quality = f"{late / 1e9:.2f} GB against {early / 1e9:.2f} GB; "
    quality += f"at most {max(memory[400:]) / 1e9:.2f} against {max(memory[:120]) / 1e9:.2f}"
    yield Row("Iterations 401–500", quality, late < 1.05 * early, times[0], "iterations 21–120", times[1], 0.95)

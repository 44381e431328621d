"""Worker processes: what a second one adds, what they move, and Spark beside them. Also Dask's share."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import psutil
from distributed import Client, LocalCluster, get_task_stream

import daskrec
from daskrec.engine.progress import Stage, listening
from workflows.bench.factorisation import our_als
from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.peer_commands import ALPHA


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


def iteration_seconds(run: Run, count: int) -> tuple[list[float], float]:
    """Seconds an iteration on so many workers, and the bytes that they fetch from each other in one."""
    with worker_processes(count) as client:
        matrix = daskrec.pivot(run.read(value="quantity"))
        our_als(64, 1).fit(matrix)
        before = sum(client.run(_received).values())
        histories = [our_als(64).fit(matrix).history for _ in range(run.repeats)]
        moved = sum(client.run(_received).values()) - before
    return [history["seconds"].mean() for history in histories], moved / run.repeats / len(histories[0])


@benchmark
def two_workers(run: Run) -> Iterator[Row]:
    (one, _), (two, moved) = iteration_seconds(run, 1), iteration_seconds(run, 2)
    quality = f"{moved / 1e6:.0f} MB moved; both tables are {sum(run.amounts.shape) * 256 / 1e6:.0f} MB"
    yield Row("Two worker processes, k 64, an iteration", quality, True, two, "one", one, 1.6)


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
    ours, _ = iteration_seconds(run, 2)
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

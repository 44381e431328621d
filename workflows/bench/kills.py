"""The whole job with a worker killed, against the same job undisturbed."""

import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask
import numpy as np
import pandas as pd
import psutil
from dask.utils import key_split
from distributed import Client, WorkerPlugin, get_task_stream

import daskrec
from daskrec.engine.resources import REFRESH
from workflows.bench.harness import COLUMNS, Row, Run, benchmark
from workflows.bench.workers import worker_processes

RUNS = 20
# A fit that starts while one worker is down adds its sums in another order, and then differs by about 1e-4.
ROUNDING = 1e-3
# A worker is killed in each of these tasks in turn. `save` writes checkpoints and models, and `rank` writes lists.
TARGETS = "read-and-encode", "pivot-partition", "pivot-users", "partial-sums", "solve-users", "solve-items"
TARGETS += "partial-sums", "save", "save", "rank"


class _Killer(WorkerPlugin):
    """Kills the first worker to begin more than `spared` tasks of one name, `delay` seconds into that task."""

    name = "killer"

    def __init__(self, task: str, spared: int, delay: float, record: Path) -> None:
        self.task = task
        self.spared = spared
        self.delay = delay
        self.record = record

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if finish == "executing" and key_split(key) == self.task:
            self.spared -= 1
            if self.spared < 0:
                with suppress(FileExistsError):
                    self.record.touch(exist_ok=False)
                    threading.Timer(self.delay, psutil.Process().kill).start()


@contextmanager
def killing(client: Client, folder: Path, task: str, spared: int = 0, delay: float = 0) -> Iterator[None]:
    """Kill one of two workers during the enclosed job, and wait afterwards until its nanny has replaced it."""
    client.wait_for_workers(2, timeout=120)
    time.sleep(REFRESH)  # until daskrec has noticed a worker that was just replaced
    before = set(client.nthreads())
    record = folder / f"killed-{uuid4().hex}"
    client.register_plugin(_Killer(task, spared, delay, record))
    yield
    if not record.exists():
        raise RuntimeError(f"No worker was killed, since none began {spared + 1} {task} tasks.")
    deadline = time.monotonic() + 120
    while not set(client.nthreads()) - before and time.monotonic() < deadline:
        time.sleep(0.1)
    client.unregister_worker_plugin(_Killer.name)


@contextmanager
def two_mortal_workers() -> Iterator[Client]:
    """By default, LocalCluster gives up on a worker that happens to be down again 15 s after it was lost."""
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}), worker_processes(2) as client:
        yield client


def whole_job(log: Path, folder: Path) -> list[np.ndarray]:
    """Read, pivot, train with a checkpoint, save and list. Returns the factors and scores as they were written."""
    matrix = daskrec.pivot(daskrec.read_log(log, **COLUMNS, value="quantity"), blocks=4)
    model = daskrec.ImplicitALS(factors=16, iterations=12).fit(matrix, checkpoint=folder / "checkpoint")
    model.save(folder / "model")
    model.lists().write(folder / "lists")
    saved = daskrec.load(folder / "model")
    lists = pd.read_parquet(folder / "lists")
    return [table.to_numpy() for table in (saved.user_factors, saved.item_factors, lists[["user", "score"]])]


def largest_difference(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    return max(float(np.abs(a - b).max()) for a, b in zip(found, expected, strict=True))


@benchmark
def kills(run: Run) -> Iterator[Row]:
    """It needs a log with many users an item, such as `--log tall`, so that the item step adds up partial sums."""
    rng = np.random.default_rng(0)
    seconds, gaps = [], []
    with two_mortal_workers() as client:
        whole_job(run.log, run.work / "warm-up")
        with get_task_stream() as stream:
            began = time.perf_counter()
            expected = whole_job(run.log, run.work / "undisturbed")
            calm = time.perf_counter() - began
        durations = defaultdict(list)
        for task in stream.data:
            spans = [span for span in task["startstops"] if span["action"] == "compute"]
            durations[key_split(task["key"])] += [span["stop"] - span["start"] for span in spans]
        if absent := set(TARGETS) - set(durations):
            raise RuntimeError(f"The job on this log has no {' or '.join(sorted(absent))} tasks. Try --log tall.")
        for number, name in enumerate(islice(cycle(TARGETS), RUNS)):
            spared = int(rng.integers(max(len(durations[name]) // 3, 1)))  # one worker runs at least half of them
            delay = rng.uniform(0, statistics.median(durations[name]))
            with killing(client, run.work, name, spared, delay):
                began = time.perf_counter()
                found = whole_job(run.log, run.work / f"run-{number}")
                seconds.append(time.perf_counter() - began)
            gaps.append(largest_difference(found, expected))
    quality = f"{sum(gap == 0 for gap in gaps)} of {RUNS} identical; largest difference {max(gaps):.1e}"
    yield Row("The whole job with a worker killed", quality, max(gaps) < ROUNDING, seconds, "undisturbed", [calm])

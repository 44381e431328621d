"""What more cores would give: two threads against one, and the share of each stage that holds the GIL."""

import json
import os
import signal
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import daskrec
from workflows.bench.factorisation import our_als
from workflows.bench.harness import Row, Run, benchmark

RATE = 200  # samples a second
LAPTOP_CORES = 12
TRAIN = {
    "ALS": ("Read and pivot", "Fit ALS", "Save ALS"),
    "Auto": ("Read and pivot with times", "Fit Auto", "Save Auto"),
}
TARGETS = {"ALS": 1.9, "Auto": 1.85}


def _whole_job(run: Run, threads: int, measuring: Callable[[str], AbstractContextManager[None]]) -> None:
    models = {"ALS": (our_als(64), {}), "Auto": (daskrec.Auto(), {"time": "timestamp"})}
    for name, (model, columns) in models.items():
        reading, fitting, saving = TRAIN[name]
        with run.cluster(threads=threads):
            with measuring(reading):
                matrix = daskrec.pivot(run.read(value="quantity", **columns))
            with measuring(fitting):
                model.fit(matrix)
            with measuring(saving):
                model.save(run.work / "cores-model")
            with measuring(f"Lists of {name} for everyone"):
                model.lists().write(run.work / "cores-lists")


@contextmanager
def _sampling_the_gil(path: Path) -> Iterator[None]:
    """py-spy looks at this process from outside, which on Linux needs root or a ptrace_scope of 0."""
    options = ["--gil", "--nonblocking", "--rate", RATE, "--format", "speedscope", "--output", path]
    command = ["py-spy", "record", "--pid", os.getpid(), *options]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as spy:
        spy.stdout.readline()  # it says when it has attached
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            spy.communicate()


@benchmark
def cores(run: Run) -> Iterator[Row]:
    """Each stage on one thread and on two, and on one with py-spy on the other core.

    The estimate for a laptop is Amdahl's law. Its serial part is the time with the GIL, or the time that a second
    thread fails to halve, whichever is longer. It ignores the limit of the memory's bandwidth.
    """
    seconds: dict[int, dict[str, list[float]]] = {1: defaultdict(list), 2: defaultdict(list)}
    with_gil: dict[str, float] = {}

    @contextmanager
    def sampled(stage: str) -> Iterator[None]:
        with _sampling_the_gil(run.work / "gil.json"):
            yield
        profiles = json.loads((run.work / "gil.json").read_text())["profiles"]
        with_gil[stage] = sum(len(profile["samples"]) for profile in profiles) / RATE

    @contextmanager
    def timed(stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds[threads][stage].append(time.perf_counter() - began)

    threads = 2
    _whole_job(run, threads, timed)  # loads the compiled kernels
    seconds[threads].clear()
    for threads in [1, 2] * run.repeats:
        _whole_job(run, threads, timed)
    _whole_job(run, 1, sampled)

    for stage, held in with_gil.items():
        one = statistics.median(seconds[1][stage])
        two = statistics.median(seconds[2][stage])
        serial = min(max(held, 2 * two - one), one)
        estimate = serial + (one - serial) / LAPTOP_CORES
        quality = f"{held / one:.0%} holds the GIL; about {estimate:.1f} s on {LAPTOP_CORES} cores"
        yield Row(stage, quality, True, seconds[2][stage], "one thread", seconds[1][stage])
    for name, stages in TRAIN.items():
        one, two = ([sum(repeat) for repeat in zip(*map(seconds[count].get, stages), strict=True)] for count in (1, 2))
        yield Row(f"All of train, {name}, two threads", "", True, two, "one thread", one, TARGETS[name])

"""The command line in new processes, beside scripts that do the same with pandas and implicit."""

import os
import shutil
from collections.abc import Iterator
from typing import Any

import pandas as pd

import daskrec
from daskrec.registry import model_type
from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.pipeline import ALS_OPTIONS, peer_command
from workflows.bench.processes import DASKREC, measured

QUERIES = "recommend, one user", "similar", "explain"  # mostly start-up, which is longer with Numba
LONG = 10  # seconds. A script that takes longer runs once.


@benchmark
def commands(run: Run) -> Iterator[Row]:
    """With a warm compile cache. The benchmarks of the API check that the answers agree."""
    log = run.log, "--user", "customer_id", "--item", "product_id", "--value", "quantity", "--time", "timestamp"
    user, item, work = run.amounts.users[0], run.amounts.items[0], run.work
    model, day = work / "command-model", work / "day.parquet"
    rows = pd.read_parquet(run.log).sample(frac=0.01, random_state=0)
    rows.assign(product_id=rows["product_id"].to_numpy()[::-1], timestamp=pd.Timestamp("2100")).to_parquet(day)
    jobs: dict[str, tuple[tuple[Any, ...], tuple[Any, ...]]] = {
        "inspect": (("inspect", *log), ("inspect", run.log)),
        "split": (("split", *log, "--out", work / "split"), ("split", run.log)),
        "train, ALS k 64": (("train", *log, *ALS_OPTIONS, "--out", model), ("train", run.log)),
        "recommend, one user": (("recommend", model, "--users", user), ("recommend", user)),
        "recommend, everyone": (("recommend", model, "--out", work / "recs.parquet"), ("recommend-all",)),
        "similar": (("similar", model, "--items", item), ("similar", item)),
        "explain": (("explain", model, "--user", user, "--item", item), ("explain", user, item)),
        "evaluate, 1% of the rows": (("evaluate", model, day), ("evaluate", day)),
        "export": (("export", model, "--normalize", "--out", work / "vectors.parquet"), ("export",)),
        "update, 1% of the rows": (("update", model, day, "--out", work / "updated"), ()),
        "train, Auto": (("train", *log, "--out", work / "auto"), ()),
    }
    for name, (arguments, peer) in jobs.items():
        runs = [measured([*DASKREC, *arguments]) for _ in range(run.repeats)]
        if "Compiling" in runs[0].stderr:
            runs[0] = measured([*DASKREC, *arguments])
        others = [peer_command(run, *peer).seconds] if peer else []
        others += [peer_command(run, *peer).seconds for _ in range(run.repeats - 1) if others and others[0] < LONG]
        quality = f"peak {max(done.peak for done in runs) / 1e9:.2f} GB"
        ours = [done.seconds for done in runs]
        target = None if not peer else 0.8 if name in QUERIES else 1
        yield Row(f"daskrec {name}", quality, True, ours, "a script" * bool(peer), others, target)


@benchmark
def small_job(run: Run) -> Iterator[Row]:
    """MovieLens 100K through the API and as a command, and the first command ever, with nothing compiled."""
    path, cache = run.data / "ml-100k" / "u.data", run.work / "cache"
    log = path, "--user", 0, "--item", 1, "--rating", 2
    for name in "implicit-als", "explicit-als":

        def job(name: str = name) -> Any:
            return model_type(name)().fit(daskrec.read_log(path, user=0, item=1, rating=2))

        with run.cluster():
            seconds, _ = run.time(job, job)
        yield Row(f"MovieLens 100K, {name}, API", "under 1 s", max(seconds) < 1, seconds)
        shutil.rmtree(cache, ignore_errors=True)
        command = *DASKREC, "train", *log, "--model", name, "--out", run.work / name
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        first, *warm = (measured(command, env=environment) for _ in range(run.repeats + 1))
        seconds = [done.seconds for done in warm]
        yield Row(f"MovieLens 100K, {name}, command", "under 4 s", max(seconds) < 4, seconds)
        extra = first.seconds - min(seconds)
        yield Row(f"Compiling for {name}, once", "under 15 s", extra < 15, [extra])
    seconds = [measured([*DASKREC, "--help"]).seconds for _ in range(5)]
    yield Row("daskrec --help", "under 0.3 s", max(seconds) < 0.3, seconds)


@benchmark
def first_run(run: Run) -> Iterator[Row]:
    """What the first `daskrec train` ever takes more than the second, with the default model."""
    log = run.log, "--user", "customer_id", "--item", "product_id", "--value", "quantity", "--time", "timestamp"
    command = *DASKREC, "train", *log, "--out", run.work / "first"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(run.work / "first-cache")}
    first = measured(command, env=environment)
    second = measured(command, env=environment)
    extra = first.seconds - second.seconds
    yield Row("Compiling for the default model, once", "of 14 s", extra <= 14, [extra])

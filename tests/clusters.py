"""Clusters for tests: `dask scheduler` and `dask worker` as processes of their own, on loopback."""

import json
import os
import pickle
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from daskrec.engine.remote import OnCluster
from daskrec.storage.blocks import opened

ROOT = Path(__file__).parent.parent


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def measuring_gather(sizes):
    """A stand-in for `OnCluster.gather` that appends the size of each value that the client fetches to `sizes`."""
    gather = OnCluster.gather

    def measured(locations):
        values = gather(locations)
        sizes.extend(len(pickle.dumps(opened(value))) for value in values)
        return values

    return measured


class Processes:
    """Each process has a folder of its own as its working and scratch folder."""

    def __init__(self, folder, environment):
        self.folder, self.environment, self.started = folder, environment, []

    def start(self, *arguments, **environment):
        own = self.folder / f"process-{len(self.started)}"
        own.mkdir(parents=True)
        variables = os.environ | {"TMPDIR": str(own)} | self.environment | environment
        with (own / "log").open("w") as log:
            command = [sys.executable, "-m", *map(str, arguments)]
            self.started.append(psutil.Popen(command, cwd=own, env=variables, stdout=log, stderr=subprocess.STDOUT))
        return self.started[-1]

    def start_scheduler(self, protocol="tcp", **environment):
        file = self.folder / f"scheduler-{len(self.started)}.json"
        where = "--host", "127.0.0.1", "--port", 0, "--protocol", protocol, "--scheduler-file", file
        self.scheduler = self.start("dask", "scheduler", *where, *QUIET, **environment)
        self.address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]

    def start_worker(self, memory="2GB", **environment):
        options = "--host", "127.0.0.1", "--nthreads", 1, "--memory-limit", memory, "--no-nanny"
        return self.start("dask", "worker", self.address, *options, *QUIET, **environment)


QUIET = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@contextmanager
def processes(folder, **environment):
    running = Processes(Path(folder), environment)
    try:
        yield running
    finally:
        for process in running.started:
            if process.poll() is None:
                process.kill()
            process.wait()

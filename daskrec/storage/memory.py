"""How much memory a process has, and how it is shared among blocks, the broadcast table and running tasks."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from daskrec.errors import ClusterError
from daskrec.storage.config import setting

LIBRARIES = 350_000_000  # bytes that Python, Dask, Arrow and Numba take in an idle worker
HEADROOM = 0.8  # Dask pauses a worker at this share of its limit
# The shares of what is left: for blocks, for the broadcast table, and for running tasks.
RESIDENT = 0.2
TABLE = 0.5
TASKS = 0.3
SMALLEST_TASK = 64_000_000

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Budget:
    """The memory limit of one process, in bytes, and the number of tasks that it runs at once."""

    memory: int
    worker_threads: int

    @property
    def usable(self) -> float:
        """What is left for data once the libraries are loaded."""
        return max(HEADROOM * self.memory - LIBRARIES, 0)

    @property
    def resident_bytes(self) -> int:
        """Blocks beyond this much are spilled to scratch files."""
        return int(RESIDENT * self.usable)

    @property
    def shuffle_bytes(self) -> int:
        """The same for a shuffle's blocks. They are gone before training, so they may use half the table's share."""
        return self.resident_bytes + self.table_bytes // 2

    @property
    def table_bytes(self) -> int:
        """The largest table that a worker holds whole."""
        return int(TABLE * self.usable)

    @property
    def task_bytes(self) -> int:
        """The working memory of one running task."""
        return int(TASKS * self.usable / self.worker_threads)

    def require(self, purpose: str, *, task: float = SMALLEST_TASK, table: float = 0) -> None:
        """Refuse a limit that leaves a task, or a whole table, fewer bytes than it needs."""
        needed = (max(task * self.worker_threads / TASKS, table / TABLE) + LIBRARIES) / HEADROOM
        if needed > self.memory:
            raise ClusterError(
                f"A memory limit of {self.memory / 1e9:.2f} GB is too small to {purpose} on a worker with "
                f"{self.worker_threads} thread(s). Give each worker at least {needed // 1e8 / 10 + 0.1:.1f}GB "
                "(--memory-limit), or use fewer threads."
            )


_task_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


def budget() -> Budget:
    """Inside one of our tasks this is the worker's budget, and otherwise the configured one or the machine's."""
    if (inside_task := _task_budget.get()) is not None:
        return inside_task
    limit = setting("daskrec.memory-limit")
    if limit is not None:
        from dask.utils import parse_bytes

        limit = parse_bytes(limit)
    return Budget(limit or machine_memory(), int(setting("num_workers") or machine_cores()))


@contextmanager
def within(given: Budget) -> Iterator[None]:
    """Make `budget()` return a worker's budget on this thread."""
    token = _task_budget.set(given)
    try:
        yield
    finally:
        _task_budget.reset(token)


@cache
def machine_memory() -> int:
    """The least of the physical memory, the limits of this process's cgroups, and its limit on resident memory."""
    limits = [psutil.virtual_memory().total]
    for words in _cgroup_values("memory", "memory.max", "memory.high", "memory.limit_in_bytes"):
        limits.append(int(words[0]))
    if hasattr(psutil, "RLIMIT_RSS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    return min(limit for limit in limits if limit > 0)


@cache
def machine_cores() -> int:
    """The cores that this process may run on, within its cgroups' quotas."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    # Version 2 of cgroups states a quota and its period in one file, and version 1 in two.
    v1_quotas = _cgroup_values("cpu", "cpu.cfs_quota_us")
    v1_periods = _cgroup_values("cpu", "cpu.cfs_period_us")
    v1 = [quota + period for quota, period in zip(v1_quotas, v1_periods, strict=False)]
    counts += [math.ceil(int(quota) / int(period)) for quota, period in [*_cgroup_values("cpu", "cpu.max"), *v1]]
    return min(count for count in counts if count > 0)


def _cgroup_values(controller: str, *names: str) -> Iterator[list[str]]:
    """The words of these files in this process's cgroup and in each one above it, where they state a limit.

    Slurm and systemd set their limits on a nested group, which Dask does not look at.
    """
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            for name in names:
                with suppress(OSError):
                    words = (CGROUPS / controllers / folder / name).read_text().split()
                    if words[0] != "max":
                        yield words

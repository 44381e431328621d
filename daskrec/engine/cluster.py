"""The embedded cluster."""

import logging
import os
import warnings
from contextlib import ExitStack
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed import LocalCluster, Nanny, Worker

from daskrec.engine import _compat
from daskrec.errors import SettingError
from daskrec.storage.memory import Budget, machine_cores, machine_memory
from daskrec.storage.scratch import scratch_folder

LOOPBACK = "127.0.0.1"

QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.disk": False,
}
# A worker in our process counts the user's own arrays against its limit, and would pause for good.
# Blocks keep to the limit by themselves (see storage/locations.py).
IN_PROCESS = {
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.admin.large-graph-warning-threshold": "1PB",  # within one process, arrays are not copied
}


class _Worker(Worker):
    def __init__(self, *args: Any, **options: Any) -> None:
        options["dashboard"] = False
        super().__init__(*args, **options)

    async def start_unsafe(self) -> Any:
        await super().start_unsafe()
        _compat.add_lazy_dashboard(self, "distributed.dashboard.worker")
        _compat.disable_worker_batching(self)
        return self


class _Nanny(Nanny):
    def __init__(self, *args: Any, **options: Any) -> None:
        options["worker_class"] = _Worker
        super().__init__(*args, **options)


def embedded(
    cleanup: ExitStack, workers: int | None, threads: int | None, memory_limit: str | int | None, port: int | None
) -> LocalCluster:
    """Start it, with the settings of `daskrec.cluster`. `cleanup` ends it."""
    for name, count in ("workers", workers), ("threads", threads):
        if count is not None and count < 1:
            raise SettingError(f"{name} must be at least 1, not {count}.")
    workers = workers or 1
    threads = threads or max(machine_cores() // workers, 1)
    try:
        memory = machine_memory() // workers if memory_limit is None else parse_bytes(memory_limit)
    except ValueError as error:
        raise SettingError(f"The memory limit {memory_limit!r} is not a size such as 4GB.") from error
    Budget(memory, threads).require("work")
    try:
        folder = scratch_folder()
    except OSError as error:
        raise SettingError(f"The scratch folder cannot be used: {error}") from error

    # Dask would put the machine's network address in the link. A user's own pattern, such as a proxy's, stays.
    link = {"distributed.dashboard.link": dask.config.get("distributed.dashboard.link").replace("{host}", LOOPBACK)}
    limit = {"daskrec.memory-limit": memory, "num_workers": threads}  # the client keeps to a worker's budget too
    cleanup.enter_context(dask.config.set(QUIET | link | limit | (IN_PROCESS if workers == 1 else {})))
    cleanup.callback(_restore_environment, dict(os.environ))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Port .* is already in use")
        started = LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            processes=workers > 1,
            worker_class=_Nanny if workers > 1 else _Worker,
            memory_limit=memory,
            local_directory=folder,
            silence_logs=logging.CRITICAL,
            # Without these two, the pages listen on every interface, even when the dashboard is off.
            dashboard_address=f"{LOOPBACK}:{port or 0}",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
        )
    if port is not None:
        _compat.add_lazy_dashboard(started.scheduler, "distributed.dashboard.scheduler")
    return cleanup.enter_context(started)


def _restore_environment(before: dict[str, str]) -> None:
    """Starting worker processes sets BLAS to one thread in our own environment too."""
    for name in dask.config.get("distributed.nanny.pre-spawn-environ"):
        if name not in before:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before[name]

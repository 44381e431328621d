"""The embedded cluster: a LocalCluster on loopback, whose only worker lives in this process by default."""

import logging
import multiprocessing
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed import LocalCluster, Nanny, Worker, WorkerPlugin

from daskrec.engine import _compat
from daskrec.errors import ClusterError, SettingError
from daskrec.storage.memory import Budget, machine_cores, machine_memory
from daskrec.storage.scratch import scratch_folder

LOOPBACK = "127.0.0.1"
UNGUARDED = "DASKREC_UNGUARDED_MARKER"  # names the file that a worker process creates if the script has no guard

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


class _WorkerSetup(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        _compat.add_lazy_dashboard(worker, "distributed.dashboard.worker")
        _compat.disable_worker_batching(worker)


class _Worker(Worker):
    def __init__(self, *args: Any, **options: Any) -> None:
        options |= {"dashboard": False, "plugins": (_WorkerSetup(),)}
        super().__init__(*args, **options)


class _Nanny(Nanny):
    def __init__(self, *args: Any, **options: Any) -> None:
        options["worker_class"] = _Worker
        super().__init__(*args, **options)


def embedded(
    cleanup: ExitStack, workers: int | None, threads: int | None, memory_limit: str | int | None, port: int | None
) -> LocalCluster:
    """Start a cluster on this machine, with the settings of `daskrec.cluster`. Closing `cleanup` ends it."""
    _leave_if_importing_the_script()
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
    with warnings.catch_warnings(), _explaining_a_missing_guard(Path(folder)):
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


def _leave_if_importing_the_script() -> None:
    """A new worker process imports the user's script. If that starts a cluster again, tell the parent and leave."""
    importing = multiprocessing.parent_process() is None and multiprocessing.current_process().name != "MainProcess"
    if importing and UNGUARDED in os.environ:
        Path(os.environ[UNGUARDED]).touch()
        raise SystemExit(1)


@contextmanager
def _explaining_a_missing_guard(folder: Path) -> Iterator[None]:
    """If the workers fail to start because the script has no `__main__` guard, say so."""
    marker = folder / "unguarded"
    os.environ[UNGUARDED] = str(marker)
    try:
        yield
    except RuntimeError:
        if not marker.exists():
            raise
        marker.unlink()
        raise ClusterError(
            "Each worker process imports your script as it starts, and so would start a cluster of its own. "
            'Put the script\'s work under `if __name__ == "__main__":`.'
        ) from None
    finally:
        os.environ.pop(UNGUARDED, None)


def _restore_environment(before: dict[str, str]) -> None:
    """Undo what starting worker processes does to our own environment, such as setting BLAS to one thread."""
    for name in dask.config.get("distributed.nanny.pre-spawn-environ"):
        if name not in before:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before[name]

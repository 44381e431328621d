"""Which scheduler is active, and what it has to work with."""

import math
import os
import pkgutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from daskrec._version import __version__
from daskrec.engine import _compat
from daskrec.errors import ClusterError
from daskrec.storage.allocators import trim_allocators
from daskrec.storage.config import setting
from daskrec.storage.locations import AtUrl
from daskrec.storage.memory import Budget, budget, machine_memory

if TYPE_CHECKING:
    from distributed import Client, Worker

REFRESH = 1.0  # seconds for which what we know of a cluster is taken to hold


@dataclass(frozen=True)
class Resources(Budget):
    """The budget of the smallest worker, and the threads of all.

    addresses: of the worker processes, in an order that stays as it is when workers come and go. There are none
        where tasks run in this process.
    readable: for each folder that has been asked about, whether all of these workers can read it.
    """

    threads: int
    addresses: tuple[str, ...] = ()
    readable: dict[str, bool] = field(default_factory=dict, compare=False)

    @property
    def local(self) -> bool:
        """Whether tasks run in this process, so that blocks pass by reference and no worker can be lost."""
        return not self.addresses

    @property
    def workers(self) -> int:
        return len(self.addresses) or 1


@dataclass
class _Known:
    """What the workers of one client have told us."""

    resources: Resources | None = None
    asked: float = 0.0
    host_memory: dict[str, int] = field(default_factory=dict)  # by a worker's address


_known: "WeakKeyDictionary[Client, _Known]" = WeakKeyDictionary()
_inherited: "list[Client | None]" = []  # from the parent of a forked process, in which their event loops do not run


def current_worker() -> "Worker | None":
    """The worker whose task this thread is running."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


def active_client() -> "Client | None":
    """The client that Dask would use, if we can too. Inside a task there is none: waiting for others could deadlock."""
    if "distributed" not in sys.modules or current_worker():
        return None
    client = _compat.current_client()
    return None if client in _inherited else client


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.append(active_client()))


def resources() -> Resources:
    """What the active scheduler has now. Workers may come and go, so a cluster is asked again after a second."""
    client = active_client()
    if client is None:
        own = budget()
        return Resources(own.memory, own.worker_threads, 1 if current_worker() else own.worker_threads)
    known = _known.setdefault(client, _Known())
    if known.resources is None or time.monotonic() - known.asked > REFRESH:
        known.resources = _ask(client, known)
        known.asked = time.monotonic()
    return known.resources


def _ask(client: "Client", known: _Known) -> Resources:
    workers = worker_states(client) or _wake(client)
    threads = sum(worker["nthreads"] for worker in workers.values())
    if all(address.startswith("inproc://") for address in workers):
        memory = sum(worker["memory_limit"] or machine_memory() for worker in workers.values())
        return Resources(min(memory, machine_memory()), threads, threads)
    if known.resources is None:
        _check_versions(client)
    addresses = _in_their_places(known.resources.addresses if known.resources else (), sorted(workers))
    return Resources(_smallest_limit(client, workers, known), math.ceil(threads / len(workers)), threads, addresses)


def _in_their_places(before: tuple[str, ...], now: list[str]) -> tuple[str, ...]:
    """Order the workers as before. A newcomer replaces one that has left, so that the others keep their blocks."""
    newcomers = [address for address in now if address not in before]
    places = []
    for address in before:
        if address in now:
            places.append(address)
        elif newcomers:
            places.append(newcomers.pop(0))
    return (*places, *newcomers)


def _smallest_limit(client: "Client", workers: dict[str, Any], known: _Known) -> int:
    """The least memory that any worker has.

    A worker without a limit shares its host's memory with the others there. One with a limit is held to its cgroup's
    too, since Dask's automatic limit overlooks a nested cgroup.
    """
    if unknown := [address for address in workers if address not in known.host_memory]:
        known.host_memory |= client.run(machine_memory, workers=unknown, on_error="ignore")
    neighbours = Counter(worker["host"] for worker in workers.values())
    limits = []
    for address, worker in workers.items():
        limit = worker["memory_limit"]
        host = known.host_memory.get(address) or limit or machine_memory()  # a worker that has just left has no answer
        limits.append(min(limit, host) if limit else host // neighbours[worker["host"]])
    return min(limits)


def _wake(client: "Client") -> dict[str, Any]:
    """Wait for a first worker. An adaptive cluster starts one only while it has a task to run."""
    waiting = client.submit(os.getpid, key=f"wait-for-workers-{client.id}")
    deadline = time.monotonic() + patience()
    while not (workers := worker_states(client)):
        if time.monotonic() > deadline:
            raise no_workers()
        time.sleep(0.1)
    waiting.release()
    return workers


def ask_workers(function: Callable[..., Any], *args: Any) -> list[Any]:
    """What `function(*args)` returns or raises in each worker process. Without such processes the list is empty."""
    client = active_client()
    if client is None or resources().local:
        return []
    answers = client.run(function, *args, on_error="return")
    return [answer for answer in answers.values() if not _has_left(answer)]


def workers_can_read(file: AtUrl) -> bool:
    """Whether there are worker processes, and all find this file.

    The answer stands for the file's whole folder, whose name must therefore be unique.
    """
    readable = resources().readable
    folder = os.path.dirname(file.path)  # noqa: PTH120
    if folder not in readable:
        answers = ask_workers(file.exists)
        readable[folder] = bool(answers) and all(answer is True for answer in answers)
    return readable[folder]


def _has_left(answer: Any) -> bool:
    """Whether this is what `client.run` returns for a worker that has just been lost."""
    return isinstance(answer, OSError) and not isinstance(answer, PermissionError)


def release_freed_memory() -> None:
    """Give freed memory back to the system, here and in every worker process."""
    trim_allocators()
    ask_workers(trim_allocators)


def patience() -> float:
    """Seconds to put up with a cluster that has no workers, or a paused one."""
    seconds = setting("daskrec.patience")
    return 120.0 if seconds is None else float(seconds)


def worker_states(client: "Client") -> dict[str, Any]:
    try:
        if client.status == "running":
            return _compat.worker_states(client)
    except OSError as error:
        raise scheduler_lost() from error
    raise scheduler_lost()


def no_workers() -> ClusterError:
    return ClusterError(
        f"The scheduler has had no workers for {patience():g} s. Start one with `dask worker ADDRESS` or, if they "
        "are waiting in a queue, raise daskrec.patience in Dask's configuration."
    )


def scheduler_lost() -> ClusterError:
    return ClusterError("The connection to the scheduler was lost. A run with --checkpoint resumes where it stopped.")


def wrong_version(where: str, version: object) -> ClusterError:
    has = f"has daskrec {version}" if isinstance(version, str) else "does not have daskrec"
    return ClusterError(f"{where} {has}. Install daskrec {__version__} on the scheduler and on every worker.")


def _check_versions(client: "Client") -> None:
    """Refuse a cluster with another version of daskrec, or none. The probe needs only the standard library."""
    probe = pkgutil.resolve_name, "daskrec:__version__"
    try:
        versions = {"The scheduler": client.run_on_scheduler(*probe)}
    except (ImportError, AttributeError):
        versions = {"The scheduler": None}
    for address, version in client.run(*probe, on_error="return").items():
        if not _has_left(version):
            versions[f"Worker {address}"] = version
    for where, version in versions.items():
        if version != __version__:
            raise wrong_version(where, version)

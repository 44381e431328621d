"""A value that lives in this process or on the cluster, and that tasks can take as an argument."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from distributed import Future, KilledWorker, Worker, wait

from daskrec.engine.lending import Loan
from daskrec.engine.resources import no_workers, patience, resources, scheduler_lost, worker_states, wrong_version
from daskrec.engine.scratch import Stored
from daskrec.errors import ClusterError

T = TypeVar("T")


class Held(Generic[T]):
    """A loan from this process, or a future together with the loans that would be needed to compute it again."""

    def __init__(self, place: Loan | Future, lineage: object = None) -> None:
        self.place, self.lineage = place, lineage

    def get(self) -> T:
        """The value, fetched if it is on the cluster."""
        return self._stored().open()

    def bring(self) -> "Held[T]":
        """The same value in this process, in a scratch file if it is large, where it outlives the cluster."""
        return self if isinstance(self.place, Loan) else Held(Loan(self._stored()))

    def wait(self) -> None:
        """Wait for the value; raise its task's error, or one about a cluster that has stopped working."""
        if isinstance(self.place, Future):
            future = self.future()
            with explained(future):
                _wait(future)
                if future.status == "error":
                    future.result()

    def future(self) -> Future:
        assert isinstance(self.place, Future)
        if self.place.client.status != "running":
            raise ClusterError(
                "This data was kept on a cluster that has closed. Save it first, with .save(), and open it afterwards."
            )
        return self.place

    def _stored(self) -> Stored:
        if isinstance(self.place, Loan):
            return self.place.stored
        self.wait()
        return lend(_results([self.place])[0]).stored

    def __reduce__(self) -> tuple[Any, ...]:
        return hold, (self.get(),)


def hold(value: T, spill: bool = False) -> Held[T]:
    """Make a value available to tasks. With `spill`, it may wait in a scratch file instead of in memory."""
    return Held(lend(Stored(value, resources().resident_bytes) if spill else value))


def lend(value: Any) -> Loan:
    return Loan(value if isinstance(value, Stored) else Stored.borrowed(value, resources().resident_bytes))


def gather(values: Sequence[Held[T]]) -> list[Held[T]]:
    """Bring several values in one round trip. For small values, or workers in this process."""
    for value in values:
        value.wait()
    futures = [value.place for value in values if isinstance(value.place, Future)]
    if not futures:
        return list(values)
    results = iter(_results(futures))
    return [Held(lend(next(results))) if isinstance(value.place, Future) else value for value in values]


def _results(finished: list[Future]) -> list[Any]:
    """A worker in this process need not be asked through the scheduler, unless it spills."""
    client = finished[0].client
    for worker in list(getattr(client.cluster, "workers", {}).values()):
        if isinstance(worker, Worker) and isinstance(worker.data, dict):
            with suppress(KeyError):
                return [worker.data[future.key] for future in finished]
    with explained(finished[0]):
        return client.gather(finished)


def _wait(future: Future) -> None:
    troubled: dict[str, float] = {}
    while future.status != "finished":
        try:
            wait([future], timeout=min(5, patience() / 2))
            return
        except TimeoutError:
            workers = worker_states(future.client)
        now = time.monotonic()
        stuck = [address for address, worker in workers.items() if worker["status"] == "paused"] if workers else [""]
        troubled = {address: troubled.get(address, now) for address in stuck}
        for address, since in troubled.items():
            if now - since > patience():
                raise _paused(address, workers[address]) if address else no_workers()


def _paused(address: str, worker: dict[str, Any]) -> ClusterError:
    return ClusterError(
        f"Worker {address} has been paused for {patience():g} s, with {worker['metrics']['memory'] / 1e9:.2f} GB in "
        f"use of its {worker['memory_limit'] / 1e9:.2f} GB. Raise its memory limit, or free what else it holds."
    )


@contextmanager
def explained(future: Future) -> Iterator[None]:
    """Turn Dask's failures into errors that say what to do."""
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"Workers keep dying in task {error.task}, most likely for lack of memory. Raise --memory-limit."
        ) from error
    except ModuleNotFoundError as error:
        if "daskrec" not in str(error):
            raise
        raise wrong_version("A worker", None) from error
    except CancelledError as error:
        raise scheduler_lost() from error
    except (OSError, RuntimeError) as error:
        if future.client.status == "running":
            raise
        raise scheduler_lost() from error

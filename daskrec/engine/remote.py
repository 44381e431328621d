"""Blocks that are on a cluster: waiting for them, fetching them, and explaining what went wrong."""

import gc
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4
from weakref import WeakSet

from daskrec.engine import _compat
from daskrec.engine.keys import task_key
from daskrec.engine.progress import logger
from daskrec.engine.resources import no_workers, patience, scheduler_lost, worker_states, wrong_version
from daskrec.errors import ClusterError
from daskrec.storage.blocks import BlockRef, opened
from daskrec.storage.locations import InMemory, Location, OnDemand

if TYPE_CHECKING:
    from distributed import Client, Future

_must_outlive: "WeakSet[BlockRef[Any]]" = WeakSet()


class OnCluster(Location):
    """The result of a task, which may not have run yet.

    needs: what must exist for as long as Dask may have to compute it, such as blocks that are read by their paths.
    """

    def __init__(self, future: "Future", needs: Collection[object] = ()) -> None:
        self._future = future
        self.needs = needs

    @property
    def client(self) -> "Client":
        return self._future.client

    @property
    def future(self) -> "Future":
        if self.client.status == "connecting":
            raise scheduler_lost()
        if self.client.status != "running":
            raise ClusterError(
                "This data was kept on a cluster that has closed. Save it first, with .save(), and open it afterwards."
            )
        return self._future

    def wait(self) -> None:
        """Wait for the task. Raise its error, or one about a cluster that has stopped working."""
        future = self.future
        with _explained(self.client):
            _wait(future)
            if future.status == "error":
                future.result()

    def open(self) -> Any:
        return opened(*self.gather([self]))

    def map(self, function: Callable[..., Any], *args: Any) -> Location:
        key = task_key("look-up", [self.future.key], uuid4().hex)
        look_up = partial(_look_up, function, args)
        future = self.client.submit(look_up, self.future, key=key, **_compat.BESIDE_ITS_INPUTS)
        return OnCluster(future, self.needs)

    def localized(self, allowance: float) -> Location:
        with _compat.reentrant(self.client):
            return _location_of(*self.gather([self]))

    @staticmethod
    def gather(locations: Sequence["OnCluster"]) -> list[Any]:
        """The results of tasks on one cluster, in one round trip."""
        for location in locations:
            location.wait()
        with _explained(locations[0].client):
            return _compat.gather([location.future for location in locations])


class _Recomputable(OnCluster):
    """A result that this process computes anew when it needs it, instead of fetching it."""

    def __init__(self, result: OnCluster, recompute: Callable[[], Any]) -> None:
        super().__init__(result.future, result.needs)
        self.recompute = recompute

    def open(self) -> Any:
        return self.recompute()

    def localized(self, allowance: float) -> Location:
        return OnDemand(self.recompute)


def _look_up(function: Callable[..., Any], args: tuple[Any, ...], block: Any) -> Any:
    return function(opened(block), *args)


def _location_of(result: Any) -> Location:
    return result.location if isinstance(result, BlockRef) else InMemory(result)


def wait(block: BlockRef[Any]) -> None:
    """Wait until a block has been computed, without fetching it."""
    if isinstance(block.location, OnCluster):
        block.location.wait()


def fetch(blocks: Sequence[BlockRef[Any]]) -> None:
    """Bring several blocks of one cluster to this process, in one round trip.

    It is meant for small values, and for a worker in this process, whose blocks are not copied.
    """
    remote = {block: block.location for block in blocks if isinstance(block.location, OnCluster)}
    if remote:
        for block, result in zip(remote, OnCluster.gather(list(remote.values())), strict=True):
            block.location = _location_of(result)


def outlive_cluster(blocks: Iterable[BlockRef[Any]]) -> None:
    """Have `daskrec.cluster` fetch these blocks as it closes, if they are still in use."""
    _must_outlive.update(block for block in blocks if isinstance(block.location, OnCluster))


def recompute_after_cluster(block: BlockRef[Any], recompute: Callable[[], Any]) -> None:
    """Let a block outlive its cluster without being fetched. Any reader outside the cluster calls `recompute`."""
    if isinstance(block.location, OnCluster):
        block.location = _Recomputable(block.location, recompute)


def fetch_before_closing(client: "Client") -> None:
    """Fetch the blocks that must outlive this client. One that cannot be fetched says so when it is next used."""
    if _must_outlive:
        gc.collect()
    for block in list(_must_outlive):
        if isinstance(block.location, OnCluster) and block.location.client is client:
            try:
                block.localize()
            except ClusterError:
                return  # the cluster has stopped working, so the other blocks would fail too
            except Exception as error:  # its task has failed, which must not cost the other models their blocks
                logger.warning("A block of a model could not be fetched from the cluster: %s", error)


def _wait(future: "Future") -> None:
    """Wait for a task to end, unless the cluster stays without workers, or with a paused one, for too long."""
    last_had_workers = time.monotonic()
    paused_since: dict[str, float] = {}
    while future.status != "finished":
        try:
            future.exception(timeout=min(5, patience() / 2))  # this waits without fetching the result
            return
        except TimeoutError:
            workers = worker_states(future.client)
        now = time.monotonic()
        if workers:
            last_had_workers = now
        elif now - last_had_workers > patience():
            raise no_workers()
        paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
        paused_since = {address: paused_since.get(address, now) for address in paused}
        for address, since in paused_since.items():
            if now - since > patience():
                raise _paused(address, workers[address])


def _paused(address: str, worker: dict[str, Any]) -> ClusterError:
    return ClusterError(
        f"Worker {address} has been paused for {patience():g} s, with {worker['metrics']['memory'] / 1e9:.2f} GB in "
        f"use of its {worker['memory_limit'] / 1e9:.2f} GB. Raise its memory limit, or free what else it holds."
    )


@contextmanager
def _explained(client: "Client") -> Iterator[None]:
    """Turn Dask's failures into errors that say what to do."""
    from dask.utils import key_split
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"Workers keep dying in task {key_split(error.task)}, most likely for lack of memory. Raise --memory-limit."
        ) from error
    except ModuleNotFoundError as error:
        if "daskrec" not in str(error):
            raise
        raise wrong_version("A worker", None) from error
    except CancelledError as error:
        raise scheduler_lost() from error
    except (OSError, RuntimeError) as error:
        if client.status == "running":
            raise
        raise scheduler_lost() from error

"""Run tasks on the active scheduler.

`submit` starts tasks, `persist` also waits for them, and `stream` and `compute` fetch their results. `persist` and
`stream` also take Calls with a `name`. Those become tasks of that name if there is a client, and otherwise run on plain
threads, so that a loaded model answers large queries without importing Dask.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import reduce
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from daskrec.engine import _compat
from daskrec.engine.calls import Call
from daskrec.engine.graphs import place_of, task
from daskrec.engine.plans import pickled_for_submission
from daskrec.engine.progress import Stage
from daskrec.engine.remote import OnCluster, fetch, wait
from daskrec.engine.resources import REFRESH, active_client, current_worker, resources
from daskrec.errors import FileGoneError
from daskrec.kernels.blas import serial_blas
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    from dask.delayed import Delayed

T = TypeVar("T")

# Tasks, Calls, or results that `submit` has returned. They are all of one kind.
Work: TypeAlias = "Iterable[Delayed | Call[Any] | BlockRef[Any]]"

TASKS_PER_THREAD = 4  # in a batch
FAN_IN = 8  # results that one task of a tree reduction combines


def submit(tasks: Sequence["Delayed"]) -> list[BlockRef[Any]]:
    """Start tasks as one graph. On a cluster this returns at once."""
    from dask.highlevelgraph import HighLevelGraph

    graph = HighLevelGraph.merge(*(node.__dask_graph__() for node in tasks))
    keys = [node.key for node in tasks]
    client = active_client()
    if client is None:
        return [result if isinstance(result, BlockRef) else BlockRef.of(result) for result in _get(graph, keys)]
    with pickled_for_submission(graph) as needs:
        futures = client.get(graph, keys, sync=False)
    return [BlockRef(OnCluster(future, needs)) for future in futures]


def persist(work: Work, progress: Stage | None = None, *, name: str | None = None) -> list[BlockRef[Any]]:
    """Compute results and leave them where they are, for later tasks to use.

    name: the work is a Call for each block of a table, in order, and the results are that table's blocks.
    """
    if name is not None:
        calls: list[Any] = list(work)
        if active_client() is None:
            return [BlockRef.spill(result) for result in _counted(_on_threads(calls), progress)]
        work = (
            task(name, call.function, *call.args, spill="resident", place=place_of(number, len(calls)))
            for number, call in enumerate(calls)
        )
    if not resources().local:
        # Neighbouring tasks share a worker, so with a few at a time the other workers would be idle, and an adaptive
        # cluster would see no reason to grow.
        return list(_counted(map(_awaited, _start(list(work))), progress))
    results = list(_counted(_in_batches(work), progress))
    fetch(results)  # by reference, which ends their lineage and lets them outlive the cluster
    return results


def stream(work: Work, progress: Stage | None = None, *, name: str | None = None) -> Iterator[Any]:
    """Yield the results in order, holding only a few at a time.

    name: the work is Calls, each of which is to be a task of its own.
    """
    if name is not None and active_client() is None:
        return _counted(_on_threads(work), progress)  # type: ignore[arg-type]
    return (result.open() for result in _counted(_in_batches(work, name), progress))


def compute(work: Work, progress: Stage | None = None) -> list[Any]:
    """Return results that are small, fetched in one round trip."""
    results = list(_counted(_in_batches(work), progress))
    fetch(results)
    return [result.open() for result in results]


def tree_reduce(name: str, combine: Callable[[T, T], T], calls: Sequence[Call[T]]) -> T:
    """Combine the results of calls on the workers, so that only the total reaches the client.

    There is a call for each block of a table, in order. Each thread takes a run of them, where those blocks are.
    """
    runs = min(resources().threads, len(calls))
    level = []
    for run in range(runs):
        some = list(calls[len(calls) * run // runs : len(calls) * (run + 1) // runs])
        level.append(task(name, reduce, combine, some, place=place_of(run, runs)))
    while len(level) > 1:
        level = [task(name, reduce, combine, level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
    return compute(level)[0]


def _in_batches(work: Work, name: str | None = None) -> Iterator[BlockRef[Any]]:
    """Yield each result once it is computed. A client gets the next batch while this one runs.

    Another process may save over a folder that the tasks read. Named Calls are then made into tasks a second time,
    and those get their blocks from the client's copies.
    """
    remaining = iter(work)
    running: deque[BlockRef[Any]] = deque()
    running_calls: deque[Any] = deque()
    is_second_attempt = False
    while True:
        size = TASKS_PER_THREAD * resources().threads
        if len(running) <= (size // 2 if active_client() else 0):
            batch: list[Any] = list(islice(remaining, size))
            if name is not None:
                running_calls.extend(batch)
                batch = [task(name, call.function, *call.args) for call in batch]
            running.extend(_start(batch))
            del batch  # a task keeps its arguments alive
        if not running:
            return
        try:
            wait(running[0])
        except FileGoneError:
            if name is None or is_second_attempt:
                raise
            is_second_attempt = True
            remaining = chain(list(running_calls), remaining)
            running_calls.clear()
            running.clear()
            time.sleep(REFRESH)  # until the workers are asked again what they can read
            continue
        if name is not None:
            running_calls.popleft()
        yield running.popleft()


def _start(batch: list[Any]) -> list[BlockRef[Any]]:
    """A Call without a name is a `piece` of a block in this process, which is too little work for a task."""
    if not batch or isinstance(batch[0], BlockRef):
        return batch
    if isinstance(batch[0], Call):
        return [BlockRef.of(call.open()) for call in batch]
    return submit(batch)


def _awaited(result: BlockRef[T]) -> BlockRef[T]:
    wait(result)
    return result


def _counted(results: Iterable[T], progress: Stage | None) -> Iterator[T]:
    for result in results:
        if progress is not None:
            progress.advance()
        yield result


def _get(graph: Any, keys: list[Any]) -> Sequence[Any]:
    """Compute a graph without a client: inline within a task, or else on the configured scheduler or on new threads.

    Dask's shared pool of threads does not survive a fork.
    """
    import dask
    import dask.threaded

    if current_worker():
        return dask.get(graph, keys)
    if (get := _compat.configured_scheduler()) is not None:
        return get(graph, keys)
    with ThreadPoolExecutor(resources().threads) as pool:
        return dask.threaded.get(graph, keys, pool=pool)


def _on_threads(calls: Iterable[Call[T]]) -> Iterator[T]:
    """Yield the results of calls in order, without Dask."""
    threads = resources().threads
    remaining = iter(calls)
    running: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while True:
            for call in islice(remaining, 2 * threads - len(running)):
                running.append(pool.submit(serial_blas()(call.open)))
            if not running:
                return
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

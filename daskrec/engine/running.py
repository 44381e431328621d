"""Run tasks on the active scheduler, a bounded number at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import reduce
from itertools import islice
from operator import getitem
from typing import TYPE_CHECKING, Any, TypeVar

from daskrec.engine.calls import Call
from daskrec.engine.graphs import by_reference, needs_of, piece, task
from daskrec.engine.progress import Stage
from daskrec.engine.remote import OnCluster, fetch, wait
from daskrec.engine.resources import active_client, current_worker, resources
from daskrec.kernels.blas import serial_blas
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    from dask.delayed import Delayed

T = TypeVar("T")

BUNDLES = 4  # in which a worker receives its part of each source of a shuffle
FAN_IN = 8  # results that one task of a tree reduction combines


def submit(tasks: Sequence["Delayed"]) -> list[BlockRef[Any]]:
    """Start tasks as one graph. On a cluster this returns at once."""
    from dask.highlevelgraph import HighLevelGraph

    graph = HighLevelGraph.merge(*(node.__dask_graph__() for node in tasks))
    keys = [node.key for node in tasks]
    client = active_client()
    if client is None:
        return [result if isinstance(result, BlockRef) else BlockRef.of(result) for result in _get(graph, keys)]
    needs = needs_of(graph)
    with by_reference() if resources().local else nullcontext():
        futures = client.get(graph, keys, sync=False)
    return [BlockRef(OnCluster(future, needs)) for future in futures]


def _get(graph: Any, keys: list[Any]) -> Sequence[Any]:
    """Without a client: inline within a task, and else on the configured scheduler or on threads of our own.

    Dask's shared pool of threads does not survive a fork.
    """
    import dask
    import dask.threaded

    if current_worker():
        return dask.get(graph, keys)
    configured = dask.config.get("scheduler", None)
    if isinstance(configured, str) and configured not in ("threads", "threading", "dask.distributed", "distributed"):
        return dask.base.get_scheduler(scheduler=configured)(graph, keys)
    with ThreadPoolExecutor(resources().threads) as pool:
        return dask.threaded.get(graph, keys, pool=pool)


def _finished(tasks: Iterable["Delayed | Call[Any]"], progress: Stage | None) -> Iterator[BlockRef[Any]]:
    """Each task's result in order, with the next batch submitted while this one runs."""
    remaining = iter(tasks)
    running: deque[BlockRef[Any]] = deque()
    while True:
        size = 4 * resources().threads
        if len(running) <= (size // 2 if active_client() else 0) and (batch := list(islice(remaining, size))):
            running.extend(_start(batch))
            del batch
        if not running:
            return
        wait(running[0])
        if progress is not None:
            progress.advance()
        yield running.popleft()


def _start(batch: list[Any]) -> list[BlockRef[Any]]:
    """A batch is all tasks or all pieces, and a piece that is not a task is cut here."""
    return [BlockRef.of(call.open()) for call in batch] if isinstance(batch[0], Call) else submit(batch)


def persist(tasks: Iterable["Delayed"], progress: Stage | None = None) -> list[BlockRef[Any]]:
    """Compute tasks and leave the results where they are, for later tasks to use.

    Worker processes get all the tasks at once. Neighbouring tasks share a worker, so a few at a time would leave the
    other workers idle, and an adaptive cluster would see no reason to grow.
    """
    if resources().local:
        results = list(_finished(tasks, progress))
        fetch(results)  # by reference, so that they outlive the cluster
        return results
    results = submit(list(tasks))
    for result in results:
        wait(result)
        if progress is not None:
            progress.advance()
    return results


def compute(tasks: Iterable["Delayed | Call[Any]"], progress: Stage | None = None) -> list[Any]:
    """Compute tasks or pieces whose results are small, and return them."""
    results = list(_finished(tasks, progress))
    fetch(results)
    return [result.open() for result in results]


def stream(tasks: Iterable["Delayed"], progress: Stage | None = None) -> Iterator[Any]:
    """Compute tasks and yield their results in order, holding only a few at a time."""
    return (result.open() for result in _finished(tasks, progress))


def stream_calls(name: str, calls: Iterable[Call[T]], progress: Stage | None = None) -> Iterator[T]:
    """`stream` for queries. Where there is no client they run on plain threads, so that Dask need not be imported."""
    if active_client() is not None:
        yield from stream((task(name, call.function, *call.args) for call in calls), progress)
        return
    threads = resources().threads
    remaining = iter(calls)
    running: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while True:
            running.extend(
                pool.submit(serial_blas()(call.open)) for call in islice(remaining, 2 * threads - len(running))
            )
            if not running:
                return
            result = running.popleft().result()
            if progress is not None:
                progress.advance()
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def tree_reduce(name: str, combine: Callable[[T, T], T], calls: Sequence[Call[T]]) -> T:
    """Combine the results of calls on the workers, so that only the total reaches the client.

    There is a call for each block of a table, in order. Each thread takes a run of them, where those blocks are.
    """
    runs = min(resources().threads, len(calls))
    level = [
        task(
            name,
            reduce,
            combine,
            list(calls[len(calls) * i // runs : len(calls) * (i + 1) // runs]),
            place=place_of(i, runs),
        )
        for i in range(runs)
    ]
    while len(level) > 1:
        level = [task(name, reduce, combine, level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
    return compute(level)[0]


def routed(name: str, cut: Callable[[Any, int], Any], sources: Sequence[Any], count: int) -> Iterator[list[Any]]:
    """A shuffle's arguments: for each of `count` blocks in turn, the piece `cut(source, number)` of every source.

    Across processes one task cuts the pieces of several neighbouring blocks, so that the number of tasks grows with
    sources × workers, and not with sources × blocks.
    """
    available = resources()
    size = -(-count // (BUNDLES * available.workers))
    for first in range(0, count, size):
        numbers = range(first, min(first + size, count))
        if available.local:
            yield from ([Call(cut, source, number) for source in sources] for number in numbers)
        else:
            bundles = [piece(name, _cut_each, cut, source, numbers) for source in sources]
            yield from ([Call(getitem, bundle, i) for bundle in bundles] for i in range(len(numbers)))


def _cut_each(cut: Callable[[Any, int], Any], source: Any, numbers: range) -> list[Any]:
    return [cut(source, number) for number in numbers]


def place_of(number: int, count: int) -> float:
    """The `place` of block `number` among `count`. Each worker gets a run of neighbouring blocks."""
    return (number + 0.5) / count

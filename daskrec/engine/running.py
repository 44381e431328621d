"""Run graphs on the active scheduler, a bounded number of tasks at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import dask.threaded
from dask.base import get_scheduler
from dask.delayed import Delayed

from daskrec.engine.graphs import Inline, Part, opened, task
from daskrec.engine.held import Held, gather, lend
from daskrec.engine.lending import Loan, watched
from daskrec.engine.progress import Stage
from daskrec.engine.resources import active_client, resources

T = TypeVar("T")


def start(tasks: Sequence[Delayed], priority: int = 0) -> list[Held[Any]]:
    """Submit tasks as one graph. On a cluster this returns at once."""
    graph: dict[Any, Any] = {}
    keys = []
    for node in tasks:
        graph.update(node.__dask_graph__())
        keys.append(node.key)
    client = active_client()
    if client is None:
        results = (get_scheduler() or dask.threaded.get)(graph, keys)
        return [Held(lend(result)) for result in results]
    with watched(client):
        futures = client.get(graph, keys, sync=False, priority=priority)
    return [Held(future, getattr(node, "rests_on", None)) for future, node in zip(futures, tasks, strict=True)]


def start_parts(parts: Sequence[Part]) -> list[Part]:
    """`start` the tasks that these are parts of."""
    wholes = {part.args[0].key: part.args[0] for part in parts}
    started = dict(zip(wholes, start(list(wholes.values())), strict=True))
    return [Part(started[part.args[0].key], part.args[1]) for part in parts]


def _finished(tasks: Iterable[Delayed], progress: Stage | None) -> Iterator[Held[Any]]:
    """Each task's result in order, with the next batch submitted while this one runs."""
    available, remaining = resources(), iter(tasks)
    size = 4 * available.threads
    running: deque[Held[Any]] = deque()
    while True:
        if len(running) <= (size // 2 if active_client() else 0) and (batch := list(islice(remaining, size))):
            running.extend(start(batch))
        if not running:
            return
        running[0].wait()
        if progress is not None:
            progress.advance()
        yield running.popleft()


def keep(tasks: Iterable[Delayed], progress: Stage | None = None) -> list[Held[Any]]:
    """Compute tasks and leave the results where they are, for later tasks to use."""
    results = list(_finished(tasks, progress))
    return gather(results) if resources().local else results


def ready(tasks: Iterable[Delayed], count: int, readers: int) -> list[Any]:
    """`keep` these `count` tasks for the `readers` that come next or, if both are few, let them share one graph."""
    threads = resources().threads
    return list(tasks) if count <= max(threads, 2) and readers <= 2 * threads else keep(tasks)


def compute(tasks: Iterable[Delayed], progress: Stage | None = None) -> list[Any]:
    """Compute tasks whose results are small, and return them."""
    return [result.get() for result in gather(list(_finished(tasks, progress)))]


def stream(tasks: Iterable[Delayed], progress: Stage | None = None) -> Iterator[Any]:
    """Compute tasks and yield their results in order, holding only a few at a time."""
    return (result.get() for result in _finished(tasks, progress))


def peek(name: str, function: Callable[[Any], T], values: Sequence[Held[Any] | Inline]) -> list[T]:
    """A small, quick fact about each finished or started value, without moving the values."""
    if resources().local or all(isinstance(value, Held) and isinstance(value.place, Loan) for value in values):
        return [function(opened(value)) for value in values]
    return [fact.get() for fact in gather(start([task(name, function, value) for value in values], priority=1))]

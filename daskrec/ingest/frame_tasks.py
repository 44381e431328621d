"""Fuse each partition of a Dask DataFrame into the engine's task that consumes it.

`to_delayed` would give every partition the whole graph. The engine submits a few tasks at a time, so the cost of that
would grow with the square of their number. It would also leave rows waiting between two tasks, outside the budget.
"""

import math
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from operator import getitem
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from uuid import uuid4

from daskrec import engine
from daskrec.engine import _compat

if TYPE_CHECKING:
    import dask.dataframe as dd
    from dask.delayed import Delayed

T = TypeVar("T")
Graph = Mapping[Any, Any]

MOST_CULLED = 64  # tasks; a partition that needs more, as after a shuffle, shares the graph with the others


class Opaque(Generic[T]):
    """An argument that Dask neither searches for keys nor hashes, which for rows in memory would take long."""

    def __init__(self, value: T) -> None:
        self.value = value
        self.token = uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token


def partition_calls(frame: "dd.DataFrame", source: "dd.DataFrame | None", has_blocks: bool) -> list[engine.Call[Any]]:
    """For each partition of `frame`, an argument for `engine.task` that stands for it.

    source: the user's own frame, from which `frame` derives partition by partition. Its tasks stay tasks of their own,
        because they may share work.
    has_blocks: whether the graph holds BlockRefs, which then travel to workers as the engine's blocks do.
    """
    try:
        return _fused_calls(frame, source, has_blocks)
    except _compat.CHANGED:
        return [engine.Call(getitem, [partition], 0) for partition in frame.to_delayed(optimize_graph=False)]


def _fused_calls(frame: "dd.DataFrame", source: "dd.DataFrame | None", has_blocks: bool) -> list[engine.Call[Any]]:
    run = _compat.inline_runner()
    graph = frame.__dask_graph__()
    given = {} if source is None else _delayed_partitions(source)
    calls = []
    for key in frame.__dask_keys__():
        own = _ancestors(graph, key, given)
        needed = [other for other in own if other in given]
        tasks = {other: node for other, node in own.items() if other not in given}
        shipped = engine.ship(tasks) if has_blocks else tasks
        calls.append(engine.Call(_compute, run, shipped, key, tuple(needed), [given[other] for other in needed]))
    return calls


def _compute(
    run: Callable[..., Any], tasks: Graph, key: Hashable, given_keys: Sequence[Hashable], given: Sequence[Any]
) -> Any:
    return run(tasks, key, dict(zip(given_keys, given, strict=True)))


def _delayed_partitions(frame: "dd.DataFrame") -> "dict[Hashable, Delayed]":
    from dask.delayed import Delayed

    graph = frame.__dask_graph__()
    partitions = {}
    for shared in frame.to_delayed(optimize_graph=False):
        own = _ancestors(graph, shared.key, most=MOST_CULLED)
        partitions[shared.key] = Delayed(shared.key, own) if len(own) <= MOST_CULLED else shared
    return partitions


def _ancestors(graph: Graph, key: Any, leaves: Container[Hashable] = (), most: float = math.inf) -> Graph:
    """The task of `key` and those that it needs, as far as `leaves`. The search ends once it has more than `most`."""
    found: dict[Any, Any] = {}
    waiting = [key]
    while waiting and len(found) <= most:
        key = waiting.pop()
        if key in graph and key not in found:
            found[key] = graph[key]
            if key not in leaves:
                waiting.extend(_compat.dependencies(graph, key))
    return found

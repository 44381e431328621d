"""Build delayed graphs. Nothing here waits for a result."""

import io
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from operator import getitem
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from daskrec.engine import _compat
from daskrec.engine.calls import Call
from daskrec.engine.keys import task_key
from daskrec.engine.plans import Dependency, TaskPlan, read_on_worker
from daskrec.engine.remote import OnCluster
from daskrec.engine.resources import active_client, resources, workers_can_read
from daskrec.storage import row_blocks
from daskrec.storage.blocks import BlockRef, Blocks, opened
from daskrec.storage.memory import Budget
from daskrec.storage.row_blocks import RowBlocks, stack

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.delayed import Delayed
    from distributed import Client

T = TypeVar("T")
Spill = Literal["resident", "shuffle", "table"] | None

BUNDLES = 4  # a worker receives its part of each source of a shuffle in this many transfers

_uploads: "WeakKeyDictionary[BlockRef[Any], OnCluster]" = WeakKeyDictionary()


def task(
    name: str, function: Callable[..., Any], *args: Any, spill: Spill = None, place: float | None = None
) -> "Delayed":
    """`function(*args)` as a task, shown on the dashboard as `name`: lower-case words joined by hyphens.

    An argument may be a Delayed, a BlockRef, a Call or a list of those, and the function gets their values. Pass
    anything large as a BlockRef. The progress pane cuts a name of more than 15 characters down to its first 12.

    spill: the result is a block, which is spilled to a scratch file once that share of the memory is full.
    place: from 0 up to 1. Tasks with the same place run on the same worker, and so find each other's blocks there.
    """
    return _Builder(lazy=False).task(name, Call(function, *args), spill, place)


def place_of(number: int, count: int) -> float:
    """The `place` of block `number` among `count`. Each worker gets a run of neighbouring blocks."""
    return (number + 0.5) / count


def dealt(name: str, calls: Iterable[Call[Any]], spill: Spill = None) -> Iterator["Delayed"]:
    """A task for each call, dealt to the workers in turn.

    It is for tasks whose largest input is one that they share. Dask would queue most of them where that input is.
    """
    for number, call in enumerate(calls):
        workers = resources().workers
        yield task(name, call.function, *call.args, spill=spill, place=place_of(number % workers, workers))


def lazy_tasks(name: str, calls: Iterable[Call[Any]]) -> list["Delayed"]:
    """Tasks for a collection that the user computes. Its graph holds the blocks, so it can outlive the cluster."""
    return [_Builder(lazy=True).task(name, call, None, None) for call in calls]


def frame(tasks: Sequence["Delayed"], meta: "pd.DataFrame") -> "dd.DataFrame":
    """A lazy Dask DataFrame with a partition for each task."""
    import dask
    import dask.dataframe as dd

    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(tasks), meta=meta, verify_meta=False)


# Arguments for tasks


def piece(name: str, function: Callable[..., Any], *args: Any) -> "Delayed | Call[Any]":
    """`function(*args)`, where the function cuts out the part of a block that another task needs.

    Across processes it is a task of its own, so that only the part travels. In one process the reader cuts it itself.
    """
    if resources().local:
        return Call(function, *args)
    return _Builder(lazy=False).task_beside_its_inputs(name, Call(function, *args))


def routed(name: str, cut: Callable[[Any, int], Any], sources: Sequence[Any], count: int) -> Iterator[list[Any]]:
    """A shuffle's arguments: for each of `count` blocks in turn, the piece `cut(source, number)` of every source.

    Across processes one task cuts the pieces of several neighbouring blocks, so that the number of tasks grows with
    sources × workers, and not with sources × blocks.
    """
    available = resources()
    if available.local:
        yield from ([Call(cut, source, number) for source in sources] for number in range(count))
        return
    size = math.ceil(count / (BUNDLES * available.workers))
    for first in range(0, count, size):
        numbers = range(first, min(first + size, count))
        bundles = [piece(name, _cut_each, cut, source, numbers) for source in sources]
        yield from ([Call(getitem, bundle, i) for bundle in bundles] for i in range(len(numbers)))


def _cut_each(cut: Callable[[Any, int], Any], source: Any, numbers: range) -> list[Any]:
    return [cut(source, number) for number in numbers]


def span(table: RowBlocks[Any], start: int, stop: int) -> Any:
    """The rows of a table from `start` up to `stop`, as an argument for a task."""
    parts: list[Any] = []
    for block, (low, high) in zip(table.blocks, table.ranges(), strict=True):
        if start <= low and high <= stop:
            parts.append(block)
        elif low < stop and start < high:
            parts.append(_Cut(block, max(start, low) - low, min(stop, high) - low))
    return parts[0] if len(parts) == 1 else Call(stack, parts)


class _Cut(Call[Any]):
    """Some rows of a block. If the block is on the cluster when a task is built, they are cut out where it is."""

    def __init__(self, block: BlockRef[Any], start: int, stop: int) -> None:
        super().__init__(row_blocks.cut, block, start, stop)
        self.block = block


def ship(value: T) -> BlockRef[T]:
    """An object that holds BlockRefs, such as a fitted model, as an argument for a task.

    Blocks that are on the cluster reach the task from there, without passing through the client.
    """
    return _Composite.of(value)


class _Composite(BlockRef[T]):
    """A value whose blocks travel to a worker process apart from the rest of it."""

    @cached_property
    def reassembly(self) -> Call[T]:
        """A call that makes the value again from its blocks and from a pickle of the rest."""
        from cloudpickle import Pickler  # it can send a model whose class a script or a notebook defines

        blocks: list[BlockRef[Any]] = []

        class BlockCollector(Pickler):
            def persistent_id(self, found: Any) -> int | None:
                if not isinstance(found, BlockRef):
                    return None
                blocks.append(found)
                return len(blocks) - 1

        outline = io.BytesIO()
        BlockCollector(outline, protocol=5).dump(self.open())
        return Call(_reassemble, BlockRef.of(outline.getvalue()), blocks)


class _BlockInserter(pickle.Unpickler):
    blocks: Sequence[Any]

    def persistent_load(self, index: int) -> BlockRef[Any]:
        element = self.blocks[index]
        return element if isinstance(element, BlockRef) else BlockRef.spill(opened(element))


def _reassemble(outline: bytes, blocks: Sequence[Any]) -> Any:
    unpickler = _BlockInserter(io.BytesIO(outline))
    unpickler.blocks = blocks.elements if isinstance(blocks, Blocks) else blocks
    return unpickler.load()


class _Builder:
    """Turns one call into a Delayed, and its arguments into dependencies or into parts of its plan.

    lazy: the task may be computed later and elsewhere, so nothing is uploaded for it now.
    """

    def __init__(self, lazy: bool) -> None:
        self.lazy = lazy
        self.client = active_client()
        self.available = resources()
        self.dependencies: list[Any] = []
        self.needs: set[object] = set()

    def task(self, name: str, call: Call[Any], spill: Spill, place: float | None) -> "Delayed":
        import dask

        available = self.available
        allowance = None if spill is None else getattr(available, f"{spill}_bytes")
        plan = TaskPlan(self._argument(call), Budget(available.memory, available.worker_threads), allowance)
        plan.needs = self.needs
        key = task_key(name, (source.key for source in self.dependencies), plan.token)
        placement: Any = nullcontext()
        if place is not None and available.workers > 1:
            worker = available.addresses[int(place * available.workers)]
            placement = dask.annotate(workers=[worker], allow_other_workers=True)
        with placement:
            return dask.delayed(plan, name=name, traverse=False)(*self.dependencies, dask_key_name=key)

    def task_beside_its_inputs(self, name: str, call: Call[Any]) -> "Delayed":
        import dask

        with dask.annotate(**_compat.BESIDE_ITS_INPUTS):
            return self.task(name, call, "resident", None)

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, BlockRef):
            return self._block(argument)
        if isinstance(argument, _Cut) and isinstance(argument.block.location, OnCluster):
            cut = Call(argument.function, *argument.args)
            return self._depend_on(_Builder(self.lazy).task_beside_its_inputs("cut", cut))
        if isinstance(argument, Call):
            return Call(argument.function, *map(self._argument, argument.args))
        if isinstance(argument, list):
            return [self._argument(element) for element in argument]
        if hasattr(type(argument), "__dask_graph__") and hasattr(type(argument), "key"):
            return self._depend_on(argument)
        return argument

    def _depend_on(self, source: Any) -> Dependency:
        self.dependencies.append(source)
        return Dependency(len(self.dependencies) - 1)

    def _block(self, block: BlockRef[Any]) -> Any:
        """Choose how a block reaches the task: from the cluster, by reference, from its file, or from the client."""
        location = block.location
        if isinstance(location, OnCluster) and location.client is self.client:
            self.needs.update(need for need in location.needs if not (isinstance(need, TaskPlan) and need.has_started))
            future = location.future
            return self._depend_on(_compat.future_or_value(future, block) if self.lazy else future)
        if self.available.local:
            return block
        if isinstance(block, _Composite):
            return self._argument(block.reassembly)
        if (url := location.url) is not None and workers_can_read(url):
            self.needs.add(block)
            return Call(read_on_worker, url)
        block.localize()  # pickling would do so too, but Dask reports any error there as a failure to serialise
        if self.lazy:
            import dask

            return self._depend_on(dask.delayed(block, name=f"send-{block.token}", traverse=False))
        assert self.client is not None
        return self._depend_on(_uploaded(self.client, block).future)


def _uploaded(client: "Client", block: BlockRef[Any]) -> OnCluster:
    """Send a block once. As a task, unlike scattered data, it survives the loss of its worker."""
    import dask

    upload = _uploads.get(block)
    if upload is None or upload.client is not client:
        # The client's own data has to reach the workers somehow, so Dask's advice against large graphs is no help.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            future = client.submit(partial(_identity, block), key=f"send-{block.token}")
        upload = OnCluster(future)
        _uploads[block] = upload
    return upload


def _identity(block: BlockRef[Any]) -> BlockRef[Any]:
    return block

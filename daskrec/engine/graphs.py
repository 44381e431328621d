"""Build delayed graphs. Nothing here waits for a result."""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary

from daskrec._version import __version__
from daskrec.engine import _compat
from daskrec.engine.calls import Call
from daskrec.engine.keys import task_key
from daskrec.engine.remote import OnCluster
from daskrec.engine.resources import active_client, current_worker, resources, workers_can_read, wrong_version
from daskrec.errors import ClusterError
from daskrec.kernels.blas import serial_blas
from daskrec.storage import memory, scratch
from daskrec.storage.blocks import BlockRef, Blocks, Lazy, opened
from daskrec.storage.row_blocks import RowBlocks, stack

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.delayed import Delayed
    from distributed import Client

Spill = Literal["resident", "shuffle"] | None

_uploads: "WeakKeyDictionary[BlockRef[Any], OnCluster]" = WeakKeyDictionary()
_plans_by_token: "WeakValueDictionary[str, _Plan]" = WeakValueDictionary()
_by_reference: ContextVar[bool] = ContextVar("by_reference", default=False)


def task(
    name: str, function: Callable[..., Any], *args: Any, spill: Spill = None, place: float | None = None
) -> "Delayed":
    """`function(*args)` as a task, shown on the dashboard as `name`: lower-case words joined by hyphens.

    An argument may be a Delayed, a BlockRef, a Call or a list of those, and the function gets their values. Pass
    anything large as a BlockRef. The progress pane cuts a name of more than 15 characters down to its first 12.

    spill: the result is a block, which waits in a scratch file once that share of the memory is full.
    place: from 0 up to 1. Tasks with the same place run on the same worker, and so find each other's blocks there.
    """
    return _Builder(lazy=False).task(name, Call(function, *args), spill, place)


def piece(name: str, function: Callable[..., Any], *args: Any) -> "Delayed | Call[Any]":
    """The part of a block that its reader needs.

    Across processes it is a task of its own, so that only the part travels. In one process the reader cuts it itself.
    """
    if resources().local:
        return Call(function, *args)
    import dask

    with dask.annotate(**_compat.BESIDE_ITS_INPUTS):
        return task(name, function, *args, spill="resident")


def span(table: RowBlocks[Any], start: int, stop: int) -> Any:
    """The rows from `start` up to `stop`, as an argument for a task."""
    parts: list[Any] = []
    for block, (low, high) in zip(table.blocks, table.ranges(), strict=True):
        if start <= low and high <= stop:
            parts.append(block)
        elif low < stop and start < high:
            parts.append(_rows(block, max(start, low) - low, min(stop, high) - low))
    return parts[0] if len(parts) == 1 else Call(stack, parts)


def _rows(block: BlockRef[Any], start: int, stop: int) -> Any:
    """A block on a cluster is cut where it is, and any other by its reader."""
    if isinstance(block.location, OnCluster):
        return piece("cut", _slice, block, start, stop)
    return Call(_slice, block, start, stop)


def _slice(block: Any, start: int, stop: int) -> Any:
    return block[start:stop]


def ship(value: Any) -> Lazy[Any]:
    """An object that holds BlockRefs, such as a fitted model, as an argument for a task.

    Blocks that are on the cluster reach the task from there, without passing through the client.
    """
    if resources().local:
        return BlockRef.of(value)
    from cloudpickle import Pickler  # it can send a model whose class a script or a notebook defines

    blocks: list[BlockRef[Any]] = []

    class BlockCollector(Pickler):
        def persistent_id(self, found: Any) -> int | None:
            if not isinstance(found, BlockRef):
                return None
            blocks.append(found)
            return len(blocks) - 1

    outline = io.BytesIO()
    BlockCollector(outline, protocol=5).dump(value)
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


def lazy_tasks(name: str, calls: Iterable[Call[Any]]) -> list["Delayed"]:
    """Tasks for a collection that the user computes. The client's blocks are in the graph, so it runs anywhere."""
    return [_Builder(lazy=True).task(name, call, None, None) for call in calls]


def frame(tasks: Sequence["Delayed"], meta: "pd.DataFrame") -> "dd.DataFrame":
    """A lazy Dask DataFrame with a partition for each task."""
    import dask
    import dask.dataframe as dd

    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(tasks), meta=meta, verify_meta=False)


class _Dependency(NamedTuple):
    """Stands, in a plan's call, for the result of another task."""

    number: int


class _Plan:
    """The function that Dask calls for one task, with the results of its dependencies.

    needs: what the client must keep alive for it and for the tasks before it. This does not travel.
    """

    def __init__(self, call: Call[Any], budget: memory.Budget, allowance: int | None, version: str) -> None:
        self.call = call
        self.budget = budget
        self.allowance = allowance
        self.version = version
        self.token = uuid4().hex
        self.needs: set[object] = set()
        self.has_started = False

    def __call__(self, *results: Any) -> Any:
        if self.version != __version__:
            raise wrong_version("A worker that joined", f"{__version__}, but the client has {self.version}")
        if (worker := current_worker()) is not None:
            _compat.register_block_sizes()
            if not worker.address.startswith("inproc://"):
                scratch.use_worker_folder(worker.local_directory)
        with serial_blas(), memory.within(self.budget):
            result = _filled(self.call, results).open()
        return result if self.allowance is None else BlockRef.spill(result, self.allowance)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        if not _by_reference.get():
            return _Plan, (self.call, self.budget, self.allowance, self.version)
        return partial, (_run_by_token, self.token)


def _run_by_token(token: str, *results: Any) -> Any:
    """Dask keeps finished tasks in its logs, so a task that held its plan itself would keep its blocks in memory."""
    plan = _plans_by_token.get(token)
    if plan is None:
        raise ClusterError("A worker in this process was closed while a job needed its results. Run the job again.")
    plan.has_started = True
    plan.needs = set()
    return plan(*results)


def _filled(argument: Any, results: Sequence[Any]) -> Any:
    if isinstance(argument, _Dependency):
        return results[argument.number]
    if isinstance(argument, Call):
        return Call(argument.function, *(_filled(inner, results) for inner in argument.args))
    if isinstance(argument, list):
        return [_filled(element, results) for element in argument]
    return argument


@contextmanager
def by_reference() -> Iterator[None]:
    """Dask pickles a graph even for a scheduler in this process. Within this, only each task's token is pickled."""
    token = _by_reference.set(True)
    try:
        yield
    finally:
        _by_reference.reset(token)


def needs_of(graph: Any) -> set[object]:
    """What must stay alive for this graph to run: the blocks that it reads by their paths, or its plans themselves."""
    tokens = (key[-1] for key in graph if isinstance(key, tuple))
    plans = [plan for token in tokens if (plan := _plans_by_token.get(token)) is not None]
    needs = {need for plan in plans for need in plan.needs}
    return needs.union(plans) if resources().local else needs


class _Builder:
    """Turns one call into a Delayed, and its arguments into dependencies or into parts of its plan."""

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
        plan = _Plan(
            self._argument(call), memory.Budget(available.memory, available.worker_threads), allowance, __version__
        )
        plan.needs = self.needs
        _plans_by_token[plan.token] = plan
        key = task_key(name, (source.key for source in self.dependencies), plan.token)
        placement: Any = nullcontext()
        if place is not None and available.workers > 1:
            placement = dask.annotate(
                workers=[available.addresses[int(place * available.workers)]], allow_other_workers=True
            )
        with placement:
            return dask.delayed(plan, name=name, traverse=False)(*self.dependencies, dask_key_name=key)

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, BlockRef):
            return self._block(argument)
        if isinstance(argument, Call):
            return Call(argument.function, *map(self._argument, argument.args))
        if isinstance(argument, list):
            return [self._argument(element) for element in argument]
        if hasattr(type(argument), "__dask_graph__") and hasattr(type(argument), "key"):
            return self._depend_on(argument)
        return argument

    def _depend_on(self, source: Any) -> _Dependency:
        self.dependencies.append(source)
        return _Dependency(len(self.dependencies) - 1)

    def _block(self, block: BlockRef[Any]) -> Any:
        location = block.location
        if isinstance(location, OnCluster) and location.client is self.client:
            self.needs.update(need for need in location.needs if not (isinstance(need, _Plan) and need.has_started))
            return self._depend_on(location.future)
        if self.available.local:
            return block
        if location.url is not None and workers_can_read(location.url):
            self.needs.add(block)
            return Call(location.url.open)
        if self.lazy:
            import dask

            return self._depend_on(dask.delayed(block, name=f"send-{block.token}", traverse=False))
        assert self.client is not None
        return self._depend_on(_uploaded(self.client, block).future)


def _uploaded(client: "Client", block: BlockRef[Any]) -> OnCluster:
    """Send a block once. As a task, unlike scattered data, it survives the loss of its worker."""
    upload = _uploads.get(block)
    if upload is None or upload.client is not client:
        with quietly_large():
            upload = _uploads[block] = OnCluster(client.submit(partial(_identity, block), key=f"send-{block.token}"))
    return upload


def _identity(block: BlockRef[Any]) -> BlockRef[Any]:
    return block


def quietly_large() -> Any:
    """Our graphs are large only where the client's own data has to reach the workers, and Dask's advice is no help."""
    import dask

    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"})

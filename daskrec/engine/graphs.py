"""Build delayed graphs. Nothing here computes."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import getitem
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from daskrec._version import __version__
from daskrec.engine.held import Held, hold
from daskrec.engine.lending import Claim, Loan
from daskrec.engine.resources import resources, wrong_version
from daskrec.engine.scratch import Stored
from daskrec.kernels.blas import serial_blas

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


class Node(Delayed):
    """A delayed task that keeps alive the held values it rests on."""

    __slots__ = ("rests_on",)

    def __reduce__(self) -> tuple[Any, ...]:
        return Delayed, (self.key, self.dask)


class _Unique(Task):
    """Its key is new, so Dask need not hash its arguments to tell it from others."""

    __slots__ = ()

    def __dask_tokenize__(self) -> Any:
        return self.key


class Inline:
    """A call made inside the task that reads its result."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.function, self.args = function, args


class Part(Inline):
    """One of the results of a task that was made by `together`."""

    def __init__(self, whole: Delayed | Held[Any], index: int) -> None:
        super().__init__(getitem, [whole, index])

    def bring(self) -> Held[Any]:
        return hold(opened(self))


class Opened(Sequence[Any]):
    """A list argument. Each element is opened when it is read, so that a task need not hold them all."""

    def __init__(self, elements: Sequence[Any]) -> None:
        self._elements = elements

    def __len__(self) -> int:
        return len(self._elements)

    def __getitem__(self, index: Any) -> Any:
        return opened(self._elements[index])


def task(name: str, function: Callable[..., Any], *args: Any, store: bool = False, passing: bool = False) -> Delayed:
    """`function(*args)` as a task, shown on the dashboard as `name` (lower-case words joined by hyphens).

    The progress pane cuts a name of more than 15 characters down to its first 12.

    An argument may be a Delayed, a Held, a piece, or a list of them; the function gets their values. Pass anything
    large as a Held. With `store`, the result waits in a scratch file when memory is short; such a result is only
    for other tasks of ours, or for `keep`. One that is `passing` goes before training starts, and gets more room.
    """
    available = resources()
    graph: dict[Any, Any] = {}
    rests_on: list[object] = []

    def refer(arg: Any) -> Any:
        if isinstance(arg, Delayed):
            graph.update(arg.__dask_graph__())
            if isinstance(arg, Node):
                rests_on.append(arg.rests_on)
            return TaskRef(arg.key)
        if isinstance(arg, Held):
            if not isinstance(arg.place, Loan):
                rests_on.append(arg.lineage)
                return arg.future()
            rests_on.append(arg.place)
            if available.local:
                return arg.place
            key = f"send-{arg.place.token}"
            graph[key] = Task(key, _claim, arg.place)
            return TaskRef(key)
        if _refers(arg):
            return Task(None, Opened, List(*map(refer, arg)))
        if isinstance(arg, Inline):
            return Task(None, Inline, arg.function, List(*map(refer, arg.args)))
        return arg

    key = f"{name}-{uuid4().hex}"
    allowance = available.passing_bytes if passing else available.resident_bytes if store else None
    graph[key] = _Unique(key, _run, __version__, allowance, function, *map(refer, args))
    # `refer` is in a cycle with itself, which would keep the graph's blocks and futures until a garbage collection.
    refer = None  # type: ignore[assignment]
    node = Node(key, graph)
    object.__setattr__(node, "rests_on", rests_on)
    return node


def piece(name: str, function: Callable[..., Any], *args: Any) -> Delayed | Inline:
    """The part of a block that another task needs.

    Across processes it is a task of its own, so that only the part travels. In one process the reader cuts it itself.
    """
    return Inline(function, args) if resources().local else task(name, function, *args, store=True)


def together(name: str, calls: Sequence[Inline]) -> list[Part]:
    """One task that makes each call on a thread of its own, for calls that are briefer than scheduling them."""
    whole = task(name, _on_threads, list(calls), store=True)
    return [Part(whole, index) for index in range(len(calls))]


_threads = ThreadPoolExecutor(thread_name_prefix="daskrec-together")


def _on_threads(calls: Opened) -> list[Any]:
    others = _threads.map(calls.__getitem__, range(1, len(calls)))
    return [calls[0], *others]


def frame(tasks: Sequence[Delayed], meta: "pd.DataFrame") -> "dd.DataFrame":
    """A lazy Dask DataFrame with one partition per task."""
    import dask
    import dask.dataframe as dd

    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(tasks), meta=meta, verify_meta=False)


def opened(arg: Any) -> Any:
    """The value of a task's argument. The client may ask too, for any argument that involves no Delayed."""
    if isinstance(arg, Loan | Claim):
        return arg.stored.open()
    if isinstance(arg, Held):
        return arg.get()
    if _refers(arg):
        return Opened(arg)
    if isinstance(arg, Stored):
        return arg.open()
    if isinstance(arg, Inline):
        return arg.function(*map(opened, arg.args))
    return arg


def _refers(arg: Any) -> bool:
    return isinstance(arg, list) and any(isinstance(element, Delayed | Held | Inline) for element in arg)


def _claim(loan: Loan | Claim) -> Stored:
    stored = loan.stored
    stored.maker = threading.get_ident()
    return stored


def _run(version: str, allowance: int | None, function: Callable[..., Any], *args: Any) -> Any:
    if version != __version__:
        raise wrong_version("A worker that joined", f"{__version__}, but the client has {version}")
    with serial_blas():
        result = function(*map(opened, args))
    return result if allowance is None else Stored(result, allowance)

"""Every use of a Dask interface that is not public. Each has a fallback for the day when that interface changes."""

import asyncio
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache, partial
from graphlib import TopologicalSorter
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from daskrec.storage.blocks import BlockRef
from daskrec.storage.locations import InMemory

if TYPE_CHECKING:
    from distributed import Client, Future

CHANGED = AttributeError, ImportError, KeyError, TypeError  # what a change to Dask's internals would raise

# Dask takes a large group of tasks with few inputs for the roots of a graph, and sends them to any idle worker. A task
# that prefers a worker is exempt, and if that worker does not exist, it runs where its inputs are. Fallback: a whole
# block travels where a part of it would have done.
BESIDE_ITS_INPUTS: dict[str, Any] = {"workers": ["inproc://no-such-worker"], "allow_other_workers": True}


def current_client() -> "Client | None":
    """The synchronous client that `dask.compute` would use. Fallback: the current one, whatever is configured."""
    from distributed import Client

    try:
        from dask.base import get_scheduler

        client = getattr(get_scheduler(), "__self__", None)
    except RuntimeError:  # the default client is asynchronous
        return _newest_synchronous_client()
    except CHANGED:
        try:
            client = Client.current()
        except ValueError:
            return None
    return client if isinstance(client, Client) and not client.asynchronous else None


def _newest_synchronous_client() -> "Client | None":
    """The default client from before an asynchronous one took its place. Fallback: none, so jobs run on threads."""
    with suppress(*CHANGED):
        for _, client in sorted(sys.modules["distributed.client"]._global_clients.items(), reverse=True):
            if not client.asynchronous and client.status == "running":
                return client
    return None


def configured_scheduler() -> Callable[..., Any] | None:
    """The `get` of a scheduler that Dask's configuration names, unless that is threads or a cluster. Fallback: None."""
    import dask

    name = dask.config.get("scheduler", None)
    if isinstance(name, str) and name not in ("threads", "threading", "dask.distributed", "distributed"):
        with suppress(*CHANGED):
            return dask.base.get_scheduler(scheduler=name)
    return None


def client_of(worker: Any) -> "AbstractContextManager[Client]":
    """A client for a task's own use. Fallback: `get_client`, whose client stays as the process's default."""
    from distributed import Client, get_client

    try:
        return closing(Client(worker.scheduler.address, security=worker.security, set_as_default=False))
    except CHANGED:
        return nullcontext(get_client())


def worker_states(client: "Client") -> dict[str, Any]:
    """Every worker's state. Fallback: `scheduler_info`, which can race with a callback that asks for fewer workers."""
    try:
        return client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    except CHANGED:
        return client.scheduler_info(n_workers=-1)["workers"]


def gather(finished: Sequence["Future"]) -> list[Any]:
    """Take results straight from a worker in this process, which saves a round trip. Fallback: `client.gather`."""
    client = finished[0].client
    with suppress(*CHANGED):
        for worker in list(client.cluster.workers.values()):
            if type(worker.data) is dict:  # a worker that spills is not safe to read from this thread
                return [worker.data[future.key] for future in finished]
    return client.gather(list(finished))


@contextmanager
def reentrant(client: "Client") -> Iterator[None]:
    """Let this thread wait for the client in the middle of pickling a graph.

    Dask pickles under a lock that its event loop also takes whenever a future is released. Fallback: keep the lock.
    """
    try:
        client._refcount_lock.release()
    except (*CHANGED, RuntimeError):  # as a rule, this thread does not hold it
        yield
        return
    try:
        yield
    finally:
        client._refcount_lock.acquire()


@cache
def register_block_sizes() -> None:
    """Tell a worker what a block in a file costs to move, and that it costs nothing to hold.

    It asks for the first on the task's thread, and for the second on its event loop. Fallback: if it ever asks for both
    in one place, it steals or spills more than it should, and the results stay the same.
    """
    from dask.sizeof import sizeof

    @sizeof.register(BlockRef)
    def block_size(block: BlockRef[Any]) -> int:
        if isinstance(block.location, InMemory):
            return block.location.nbytes or sizeof(block.location.value)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return block.location.nbytes
        return 0


def disable_batching(client: "Client") -> None:
    """Make a cluster in this process send its messages at once. Fallback: Dask holds each for up to 10 ms."""
    with suppress(*CHANGED):
        scheduler = client.cluster.scheduler
        for stream in client.scheduler_comm, *scheduler.client_comms.values(), *scheduler.stream_comms.values():
            stream.interval = 0


def disable_worker_batching(worker: Any) -> None:
    """Make a worker send its messages to the scheduler at once. Fallback: Dask batches them."""
    with suppress(*CHANGED):
        worker.batched_stream.interval = 0


class TaskSpan(NamedTuple):
    """Where and when a task was computed. The times are the scheduler's."""

    key: Any
    thread: str
    start: float
    stop: float


def task_span(key: Any, details: dict[str, Any]) -> TaskSpan | None:
    """Read the keywords that a scheduler plugin gets when a task ends. Fallback: None, and an empty task stream."""
    with suppress(*CHANGED):
        for span in details["startstops"]:
            if span["action"] == "compute":
                return TaskSpan(key, f"{details['worker']} {details['thread']}", span["start"], span["stop"])
    return None


def add_lazy_dashboard(server: Any, module: str) -> None:
    """Load Dask's pages at the first visit, since importing Bokeh takes half a second. Fallback: no such pages."""
    from tornado.web import Application

    class LazyDashboard(Application):
        """Stands in the server's list of web applications, and puts Dask's after itself."""

        def __init__(self) -> None:
            super().__init__()
            self.loaded = False
            self.when_loaded: list[Callable[[], None]] = []

        def find_handler(self, request: Any, **kwargs: Any) -> Any:
            if not self.loaded:
                self.loaded = True
                with suppress(*CHANGED):
                    import_module(module).connect(server.http_application, server.http_server, server)
                    for action in self.when_loaded:
                        action()
            return super().find_handler(request, **kwargs)

    with suppress(*CHANGED):
        server.http_application.add_application(LazyDashboard())


def add_page(scheduler: Any, name: str, suffixes: str, handler: type, arguments: dict[str, Any]) -> bool | None:
    """Serve a page on the scheduler's dashboard, and say whether Dask's own pages are there too.

    `suffixes` is a regular expression for what may follow the name. Fallback: None, and links lead to /status.
    """
    from tornado.web import RedirectHandler

    with suppress(*CHANGED):
        application = scheduler.http_application
        prefix = ""
        for panes in application.applications:
            if getattr(panes, "loaded", True):
                prefix = getattr(panes, "prefix", "")
                _adjust_pages(scheduler, name)
            else:
                panes.when_loaded.append(partial(_adjust_pages, scheduler, name))
        page = f"{prefix}/{name}"
        application.add_handlers(".*", [(f"{re.escape(page)}({suffixes})", handler, arguments)])
        if prefix:  # clients are not told of --dashboard-prefix, so their links lack it
            application.add_handlers(".*", [(f"/{name}", RedirectHandler, {"url": page, "permanent": False})])
        return bool(application.applications)
    return None


def _adjust_pages(scheduler: Any, name: str) -> None:
    """Link to our page from Dask's menu, and lay out its Groups page. Fallback: Dask's pages stay as they are."""
    with suppress(*CHANGED):
        from distributed.dashboard.scheduler import template_variables

        if name not in (pages := template_variables(scheduler)["pages"]):
            pages.insert(0, name)
    with suppress(*CHANGED):
        from dask.order import order
        from distributed.dashboard.components.scheduler import TaskGroupGraph

        # The page asks `order` to sort the groups by their dependencies, and fails where it sorts them by name.
        if order({"a": 1, "b": 1}, dependencies={"a": set(), "b": {"a"}})["b"] == 0:
            TaskGroupGraph.update_layout = _groups_layout  # type: ignore[method-assign]


def _groups_layout(page: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each group's position, one column to the right of those that it reads from, and the arrows that lead to it."""
    groups = page.scheduler.task_groups
    sources = {
        name: {other.name for other in group.dependencies if other.name != name and other.name in groups}
        for name, group in groups.items()
    }
    nodes: dict[str, Any] = {}
    heights: Counter[int] = Counter()
    for name in TopologicalSorter(sources).static_order():
        column = max((nodes[source]["x"] + 1 for source in sources[name]), default=0)
        nodes[name] = {"x": column, "y": heights[column]}
        heights[column] += 1
    return nodes, {name: {"nstart": some, "nend": [name] * len(some)} for name, some in sources.items()}


def future_or_value(future: "Future", value: Any) -> Any:
    """A dependency that stands for the future while its client runs, and for `value` afterwards.

    Fallback: the future alone, so that a lazy frame has to be computed before its cluster closes.
    """
    try:
        from dask.delayed import Delayed
        from dask.task_spec import DataNode

        return Delayed(future.key, _GraphOnceClosed(future, DataNode(future.key, value)))
    except CHANGED:
        return future


class _GraphOnceClosed(Mapping[Any, Any]):
    """A graph that is empty while the future's client runs, and then has `node` under the future's key."""

    def __init__(self, future: "Future", node: Any) -> None:
        self.future = future
        self.node = node

    def _graph(self) -> dict[Any, Any]:
        return {} if self.future.client.status == "running" else {self.future.key: self.node}

    def __getitem__(self, key: Any) -> Any:
        return self._graph()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._graph())

    def __len__(self) -> int:
        return len(self._graph())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._graph(),)


def in_dasks_order(paths: Iterable[str]) -> list[str]:
    """Sort files as `dd.read_parquet` does. Fallback: the caller reads them with `dd.from_map`."""
    from dask.utils import natural_sort_key

    return sorted(paths, key=natural_sort_key)


@cache
def parquet_engine() -> type:
    """Dask's Parquet engine, with the further option `guard`: an object whose `read(path, read)` reads each file.

    Fallback: the caller reads the files with `dd.from_map`.
    """
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

    class GuardedEngine(ArrowDatasetEngine):
        __qualname__ = "GuardedEngine"  # pickle finds it through this module's `__getattr__`

        @classmethod
        def read_partition(cls, fs: Any, pieces: Any, *args: Any, guard: Any, **options: Any) -> Any:  # type: ignore[override]
            return guard.read(pieces[0], partial(super().read_partition, fs, pieces, *args, **options))

    return GuardedEngine


def __getattr__(name: str) -> type:
    """The engine's class is made on first use, since that imports dask.dataframe."""
    if name == "GuardedEngine":
        return parquet_engine()
    raise AttributeError(name)


def dependencies(graph: Any, key: Any) -> set[Any]:
    """The keys that a task of a collection's graph needs. Fallback: its callers use `to_delayed` instead."""
    from dask.core import get_dependencies

    return get_dependencies(graph, key)


def inline_runner() -> Callable[..., Any]:
    """`run(tasks, key, given)`, which computes a key on this thread from given values. Fallback: `to_delayed`."""
    _run_inline({}, "probe", {"probe": 0})
    return _run_inline


def _run_inline(tasks: Any, key: Any, given: dict[Any, Any]) -> Any:
    from dask.core import get
    from dask.task_spec import DataNode

    return get({**tasks, **{other: DataNode(other, value) for other, value in given.items()}}, [key])[0]

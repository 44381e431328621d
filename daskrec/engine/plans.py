"""What a worker does for one of our tasks: it opens the arguments, calls the function, and keeps to its budget."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import WeakValueDictionary

from daskrec._version import __version__
from daskrec.engine import _compat
from daskrec.engine.calls import Call
from daskrec.engine.resources import current_worker, resources, wrong_version
from daskrec.errors import ClusterError, FileGoneError
from daskrec.kernels.blas import serial_blas
from daskrec.storage import memory, scratch
from daskrec.storage.allocators import reusing_memory
from daskrec.storage.blocks import BlockRef
from daskrec.storage.locations import AtUrl

_plans_by_token: "WeakValueDictionary[str, TaskPlan]" = WeakValueDictionary()
_pickle_only_tokens: ContextVar[bool] = ContextVar("pickle_only_tokens", default=False)


class Dependency(NamedTuple):
    """Stands, in a plan's call, for the result of another task."""

    number: int


class TaskPlan:
    """The function that Dask calls for one task, with the results of the task's dependencies.

    allowance: if the result is a block, the resident bytes beyond which it is spilled to a scratch file.
    version: the client's version of daskrec.
    needs: what the client must keep alive for this task and for those before it. It is not sent to the worker.
    """

    def __init__(
        self, call: Call[Any], budget: memory.Budget, allowance: int | None, version: str = __version__
    ) -> None:
        self.call = call
        self.budget = budget
        self.allowance = allowance
        self.version = version
        self.needs: set[object] = set()
        self.has_started = False
        self.token = uuid4().hex
        _plans_by_token[self.token] = self

    def __call__(self, *results: Any) -> Any:
        if self.version != __version__:
            raise wrong_version("A worker that joined", f"{__version__}, but the client has {self.version}")
        if (worker := current_worker()) is not None:
            _compat.register_block_sizes()
            if not worker.address.startswith("inproc://"):
                scratch.use_worker_folder(worker.local_directory)
        with serial_blas(), reusing_memory(), memory.within(self.budget):
            result = _with_dependencies(self.call, results).open()
        return result if self.allowance is None else BlockRef.spill(result, self.allowance)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        if _pickle_only_tokens.get():
            return partial, (_run_by_token, self.token)
        return TaskPlan, (self.call, self.budget, self.allowance, self.version)


def _with_dependencies(argument: Any, results: Sequence[Any]) -> Any:
    """Replace each Dependency by its result, also inside Calls and lists."""
    if isinstance(argument, Dependency):
        return results[argument.number]
    if isinstance(argument, Call):
        return Call(argument.function, *(_with_dependencies(inner, results) for inner in argument.args))
    if isinstance(argument, list):
        return [_with_dependencies(element, results) for element in argument]
    return argument


@contextmanager
def pickled_for_submission(graph: Any) -> Iterator[set[object]]:
    """Submit a graph inside this context. It gives what the client must keep alive until the graph has run.

    That is the blocks which workers read by their paths. Dask pickles a graph even for a worker in this process. There
    only each plan's token is pickled, so that no block is copied, and the plans must be kept alive too.
    """
    tokens = (key[-1] for key in graph if isinstance(key, tuple))
    plans = [plan for token in tokens if (plan := _plans_by_token.get(token)) is not None]
    needs = {need for plan in plans for need in plan.needs}
    if not resources().local:
        yield needs
        return
    before = _pickle_only_tokens.set(True)
    try:
        yield needs.union(plans)
    finally:
        _pickle_only_tokens.reset(before)


def _run_by_token(token: str, *results: Any) -> Any:
    """Dask keeps finished tasks in its logs, so a task that held its plan itself would keep its blocks in memory."""
    plan = _plans_by_token.get(token)
    if plan is None:
        raise ClusterError("A worker in this process was closed while a job needed its results. Run the job again.")
    plan.has_started = True
    plan.needs = set()
    return plan(*results)


def read_on_worker(file: AtUrl) -> Any:
    """Open a block that every worker could read when the task was built.

    A worker that has joined since may be on a host without the file, and then gets the block from one that has it.
    """
    try:
        return file.open()
    except (FileGoneError, OSError):
        if (worker := current_worker()) is None:
            raise
        with _compat.client_of(worker) as client:
            answers = client.run(file.exists, on_error="ignore")
            for peer in (address for address, exists in answers.items() if exists and address != worker.address):
                for pickled in client.run(_pickled_block, file, workers=[peer], on_error="ignore").values():
                    return pickle.loads(pickled)
        raise


def _pickled_block(file: AtUrl) -> bytes:
    return pickle.dumps(file.open(), protocol=5)

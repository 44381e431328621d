"""The time and the memory that a piece of work takes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
from numba.core import event

from daskrec import engine
from daskrec.engine.resources import active_client, worker_states
from daskrec.errors import ClusterError
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.models.base import Model

LOOK_EVERY = 0.02  # seconds between samples of this process's memory
ASK_WORKERS_EVERY = 0.25  # or of the workers' memory


@dataclass
class Cost:
    """seconds: without any that this process spent compiling. peak_bytes: of this process and its workers together."""

    seconds: float = 0.0
    peak_bytes: int = 0


@contextmanager
def measured() -> Iterator[Cost]:
    """Measure the work inside the `with` block. The Cost is complete when the block ends."""
    cost = Cost()
    done = threading.Event()
    compiling = [0.0]  # Numba appends the seconds that it took
    process = psutil.Process()
    client = None if engine.resources().local else active_client()

    def watch() -> None:
        while True:
            workers = 0
            with suppress(ClusterError):  # the work itself reports that
                workers = sum(state["metrics"]["memory"] for state in worker_states(client).values()) if client else 0
            cost.peak_bytes = max(cost.peak_bytes, process.memory_info().rss + workers)
            if done.wait(ASK_WORKERS_EVERY if client else LOOK_EVERY):
                return

    watcher = threading.Thread(target=watch, name="daskrec-memory", daemon=True)
    watcher.start()
    began = time.perf_counter()
    try:
        with event.install_timer("numba:compiler_lock", compiling.append):
            yield cost
    finally:
        cost.seconds = max(time.perf_counter() - began - compiling[-1], 0.0)
        done.set()
        watcher.join()


def _block_bytes(block: Array | MatrixBlock) -> int:
    """A sparse table, such as that of an item's neighbours, is held as MatrixBlocks."""
    return sum(array.nbytes for array in block.pairs) if isinstance(block, MatrixBlock) else block.nbytes


def model_bytes(model: Model) -> int:
    """The size of a model's parameters, without the users' histories, which all models hold alike."""
    named = model.fitted.named
    tables = *named.users.values(), *named.items.values()
    block_sizes = [table.map(_block_bytes) for table in tables]
    return sum(map(sum, block_sizes)) + sum(array.nbytes for array in named.arrays.values())

"""Keep BLAS to one thread inside our work, where Dask owns the cores, and give the user's setting back afterwards."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController


class _Libraries(NamedTuple):
    """The loaded BLAS libraries, by what a change to their number of threads affects."""

    process_wide: list[Any]
    per_thread: list[Any]


class _Limit:
    """A process-wide limit lasts from the first thread that enters until the last one leaves."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.original: dict[str, tuple[Any, int]] = {}  # by path: the library, and the user's number of threads

    def acquire(self) -> _Libraries:
        with self.lock:
            libraries = _libraries(len(sys.modules))
            self.holders += 1
            for library in libraries.process_wide:
                if library.filepath not in self.original:
                    self.original[library.filepath] = library, library.num_threads
                    _set_threads(library, 1)
            return libraries

    def release(self) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.restore()

    def restore(self) -> None:
        while self.original:
            _set_threads(*self.original.popitem()[1])


_limit = _Limit()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread, as a context manager or a decorator. It may be nested, and used by many threads."""
    limit = _limit
    own = [(library, library.num_threads) for library in limit.acquire().per_thread]
    try:
        for library, _ in own:
            _set_threads(library, 1)
        yield
    finally:
        for library, threads in own:
            _set_threads(library, threads)
        limit.release()


@lru_cache(maxsize=1)
def _libraries(modules_imported: int) -> _Libraries:
    """Find the BLAS libraries. That takes milliseconds, so it is repeated only after an import, which may load one."""
    found = _Libraries([], [])
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        per_thread = library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"
        (found.per_thread if per_thread else found.process_wide).append(library)
    return found


def _set_threads(library: Any, threads: int) -> None:
    """Set a library's threads. OpenBLAS obeys only the Python thread that did so first, unless that is cleared."""
    if library.num_threads == threads:
        return
    if library.internal_api != "openblas":
        library.set_num_threads(threads)
        return
    library.clear_controlling_thread(force=True)
    library.set_num_threads(threads)
    library.clear_controlling_thread()


def _reset_in_child() -> None:
    """Lift the limit in a forked child, where the threads that held it do not exist."""
    global _limit
    inherited = _limit
    _limit = _Limit()
    inherited.restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)

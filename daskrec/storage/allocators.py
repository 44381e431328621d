"""When freed memory goes back to the system."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import pyarrow as pa

# The settings of `mallopt`, as glibc's malloc.h numbers them.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
USUAL_MMAP_THRESHOLD = 128 * 1024
LARGEST_REUSED = 8 * 2**20  # bytes. Left to itself, glibc reuses four times as much.

_lock = threading.Lock()
_reusing: set[object] = set()  # one token for each open `reusing_memory`


@cache
def _glibc() -> ctypes.CDLL | None:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "malloc_trim") else None


def trim_allocators() -> None:
    """Give this process's freed memory back to the system. Arrow and glibc keep it, in pieces too small to reuse."""
    pa.default_memory_pool().release_unused()
    if glibc := _glibc():
        glibc.malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Let NumPy's temporary arrays reuse each other's memory, in a worker that Dask's nanny has started.

    The nanny sets MALLOC_TRIM_THRESHOLD_, after which glibc maps fresh pages for every array above 128 kB. That can
    triple a task's time. The worker's own thresholds hold again once none of our tasks is running.
    """
    glibc = _glibc()
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not glibc or not trim_threshold.isdecimal() or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        yield
        return
    token = object()
    with _lock:
        _reusing.add(token)
        glibc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        glibc.mallopt(M_TRIM_THRESHOLD, max(8 * LARGEST_REUSED, int(trim_threshold)))
    try:
        yield
    finally:
        with _lock:
            _reusing.remove(token)
            if not _reusing:
                glibc.mallopt(M_MMAP_THRESHOLD, USUAL_MMAP_THRESHOLD)
                glibc.mallopt(M_TRIM_THRESHOLD, int(trim_threshold))

"""The disk cache of compiled kernels.

Numba's own cache notices changes to a kernel's file, but not to the files whose helpers and constants it inlines. It
also numbers its entries in an index that two processes can write at once. Here an entry is named after everything
that it depends on, so there is no index, and no stale entry is ever looked up.

This is the only place that uses Numba's private attributes.
"""

import hashlib
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core import config
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


SOURCES = _digest(*(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


class _Entries:
    """One kernel's files, named KERNEL.SOURCES.VARIANT.nbc. A variant is a signature, a CPU and a compiler."""

    def __init__(self, folder: str, kernel: str) -> None:
        self.folder = Path(folder)
        self.kernel = kernel

    def _path(self, key: Any) -> Path:
        compiler = numba.__version__, sys.implementation.cache_tag, config.BOUNDSCHECK  # type: ignore[attr-defined]
        return self.folder / f"{self.kernel}.{SOURCES}.{_digest(repr((key, compiler)).encode())}.nbc"

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # absent, or cut short by a crash: compile it again
            return None

    def save(self, key: Any, compiled: Any) -> None:
        path = self._path(key)
        partial = path.with_suffix(f".{uuid4().hex[:8]}")
        try:
            partial.write_bytes(dumps(compiled))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        for entry in self.folder.glob(f"{self.kernel}.*.nbc"):
            if SOURCES not in entry.name:
                entry.unlink(missing_ok=True)


class _KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        module = function.__module__.removeprefix("daskrec.kernels.")
        self._cache_file: Any = _Entries(self.cache_path, f"{module}.{function.__name__}")

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # on a full disk the kernel still runs, and the next process compiles it again
            super().save_overload(signature, compiled)


def enable_cache(dispatcher: Any) -> None:
    """Keep a kernel's machine code in the folder that Numba picks, if there is one that can be written."""
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)

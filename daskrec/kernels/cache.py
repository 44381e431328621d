"""The disk cache of compiled kernels.

Numba's own cache notices changes to a kernel's file, but not to the files whose helpers and constants it inlines. It
also numbers its entries in an index that two processes can write at once. Here an entry is named after everything
that it depends on, so there is no index, and no stale entry is ever looked up.

This is the only place that uses Numba's private attributes.
"""

import hashlib
import pickle
import re
import sys
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core import config
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_IMPORT = re.compile(rb"^from daskrec\.kernels(?:\.| import )([\w.]+)", re.MULTILINE)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@cache
def _sources(module: str) -> frozenset[bytes]:
    """The text of a module of kernels, and of those that it imports. The import contract allows no cycle."""
    text = Path(__file__).parent.joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    imported = (name.decode() for name in _IMPORT.findall(text))
    return frozenset([text]).union(*map(_sources, imported))


class _Entries:
    """One kernel's files, named KERNEL.SOURCES.VARIANT.nbc. A variant is a signature, a CPU and a compiler."""

    def __init__(self, folder: str, module: str, name: str) -> None:
        self.folder = Path(folder)
        self.kernel = f"{module}.{name}"
        self.module = module

    @cached_property
    def sources(self) -> str:
        return _digest(*sorted(_sources(self.module)))

    def _path(self, key: Any) -> Path:
        compiler = numba.__version__, sys.implementation.cache_tag, config.BOUNDSCHECK  # type: ignore[attr-defined]
        return self.folder / f"{self.kernel}.{self.sources}.{_digest(repr((key, compiler)).encode())}.nbc"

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
            if self.sources not in entry.name:
                entry.unlink(missing_ok=True)


class _KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        module = function.__module__.removeprefix("daskrec.kernels.")
        self._cache_file: Any = _Entries(self.cache_path, module, function.__name__)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Machine code needs only Numba's runtime. Importing its compiler too would add a third to a query command."""
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # on a full disk the kernel still runs, and the next process compiles it again
            super().save_overload(signature, compiled)


def enable_cache(dispatcher: Any) -> None:
    """Keep a kernel's machine code in the folder that Numba picks, if there is one that can be written."""
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)

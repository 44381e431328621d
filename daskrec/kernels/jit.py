"""Numba's settings, in one place: serial, without the GIL, and cached on disk."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding
from numba import njit
from numba.core import config
from numpy.typing import NDArray

from daskrec.kernels.cache import enable_cache

Array = NDArray[Any]

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def cpu_features() -> str:
    """The CPU features that kernels are compiled for, as in "+avx2,-avx512f"."""
    chosen = config.CPU_FEATURES  # type: ignore[attr-defined]
    return binding.get_host_cpu_features().flatten() if chosen is None else chosen


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A function that Python calls."""
    dispatcher = njit(**_OPTIONS, **options)(function)
    enable_cache(dispatcher)
    return dispatcher


def uncounted(function: Callable[..., Any]) -> Any:
    """A kernel that makes no arrays, and so can pass them to helpers without counting references, which is slow."""
    return kernel(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that only kernels call, and that is compiled into them."""
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
    return njit(**options, **_OPTIONS)(function)


class _Alias:
    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def plain(array: Any, dtype: Any) -> Array:
    """An array that a kernel only reads, in the one form it is compiled for.

    Numba compiles again for a read-only array, such as Arrow's, so this drops the flag rather than copy.
    """
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy() if array.size < 1024 else np.asarray(_Alias(array))

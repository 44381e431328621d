"""Recommendations from purchase and rating logs, on a laptop or a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskrec._api import MODULES as _MODULES
from daskrec._version import __version__ as __version__
from daskrec.errors import DaskrecError as DaskrecError
from daskrec.errors import GateError as GateError

if TYPE_CHECKING:
    from daskrec._api import *  # noqa: F403


_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `--help` does not wait for Numba, nor a query for Dask."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'daskrec' has no attribute {name!r}")
    from daskrec.reporting import compiling, notebook

    value = getattr(import_module(_MODULE_OF[name]), name)
    compiling.listen()
    notebook.listen()
    return value


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)

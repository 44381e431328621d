"""The keys of our tasks, from which Dask takes their names and groups on the dashboard."""

import zlib
from collections.abc import Iterable
from typing import Any


def task_key(name: str, dependency_keys: Iterable[Any], token: str) -> tuple[str, str]:
    """A key in the form that Dask's collections use: the task's group, and then what tells it from the others there.

    Tasks share a group if they have the same name and read from the same groups. So each iteration has groups of its
    own, and the groups never form a cycle, which the dashboard's Groups page could not draw.
    """
    sources = {key[0] if isinstance(key, tuple) else key.rpartition("-")[0] for key in dependency_keys}
    return f"{name}-{zlib.crc32(repr(sorted(sources)).encode())}", token

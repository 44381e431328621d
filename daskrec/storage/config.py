"""Read Dask's configuration without importing Dask, which a loaded model does not need."""

import os
import sys
from typing import Any


def setting(key: str) -> Any:
    """The value of a key such as "daskrec.memory-limit", or None. Until Dask is imported, only variables count."""
    if (config := sys.modules.get("dask.config")) is not None:
        return config.get(key, None)
    return os.environ.get("DASK_" + key.upper().replace(".", "__").replace("-", "_"))

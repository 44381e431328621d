"""Say once that Numba is compiling, so that a slow first run is not taken for the usual speed."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from numba.core import event

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("daskrec.compiling")

TOPIC = "daskrec-compiling"
MESSAGE = "Compiling for this machine and these settings. That takes a while, once: later runs reuse the result."
UNCACHED = "Compiling, and there is no folder to keep the result in. Set NUMBA_CACHE_DIR to one that you can write to."

_told = threading.Lock()


def tell(kept: bool) -> None:
    if _told.acquire(blocking=False):
        logger.warning(MESSAGE if kept else UNCACHED)


class _Listener(event.Listener):
    """Numba sends the event only for a function that is not in its cache."""

    def __init__(self, report: Callable[[bool], None]) -> None:
        self.report = report

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        function = getattr(dispatcher, "py_func", None)
        if (getattr(function, "__module__", None) or "").startswith("daskrec."):
            self.report(dispatcher.stats.cache_path is not None)  # helpers have none, but their kernel comes first

    def on_end(self, ended: Any) -> None:
        return


@cache
def listen() -> None:
    event.register("numba:compile", _Listener(tell))


def hear_workers(client: "Client") -> None:
    """Workers in other processes do the compiling there, and report it through the scheduler."""
    with suppress(Exception):  # a worker without daskrec, or a lost scheduler: the job has a message for each
        workers = client.scheduler_info(n_workers=-1)["workers"]
        if remote := [address for address in workers if not address.startswith("inproc://")]:
            client.subscribe_topic(TOPIC, lambda heard: tell(heard[1]))
            client.run(_listen_on_worker, workers=remote, on_error="ignore")


def _listen_on_worker(dask_worker: Any) -> None:
    _report_to(dask_worker)


@cache
def _report_to(worker: Any) -> None:
    _told.acquire(blocking=False)  # the client says it, once for all workers
    event.register("numba:compile", _Listener(partial(worker.log_event, TOPIC)))

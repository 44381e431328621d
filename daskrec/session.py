"""`cluster`: a client of the embedded cluster or of another, with the daskrec page on its dashboard."""

import os
from contextlib import ExitStack, suppress
from typing import Any

import dask
from distributed import Client

from daskrec.engine import _compat
from daskrec.engine.cluster import embedded
from daskrec.engine.remote import fetch_before_closing
from daskrec.errors import ClusterError, SettingError
from daskrec.reporting import watching
from daskrec.reporting.worker_compiling import hear_workers


class Session(Client):
    """A Client that, when it closes, fetches the unsaved models and then ends what was started for it."""

    error: BaseException | None = None  # what ended its `with` block

    def __init__(self, address: Any) -> None:
        self.cleanup = ExitStack()
        try:
            super().__init__(address)
        except BaseException:
            with suppress(Exception):
                super().close()  # or it would stay as Dask's default scheduler
            raise

    @property
    def dashboard_link(self) -> str:
        """The address of daskrec's page. Dask's own setting for the link would change it for every other client too."""
        return watching.link(self)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.error = error
        super().__exit__(kind, error, traceback)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        if self.asynchronous:  # Dask says so of any client while it is on the client's own event loop
            return super().close(*args, **kwargs)
        with self.cleanup:
            try:
                if self.status == "running":
                    fetch_before_closing(self)
                    watching.finish(self, self.error)
            finally:
                super().close(*args, **kwargs)
        return None


def cluster(
    scheduler: str | None = None,
    *,
    workers: int | None = None,
    threads: int | None = None,
    memory_limit: str | int | None = None,
    scratch: str | os.PathLike[str] | None = None,
    dashboard_port: int | None = 8787,
) -> Session:
    """Start a cluster on this machine, or join the one at `scheduler`, and return its `distributed.Client`.

    workers: worker processes. By default, and with 1, the only worker lives in this process, which is fastest.
    threads: per worker; by default the cores are shared out.
    memory_limit: per worker, such as "4GB"; by default the machine's memory is shared out.
    scratch: the folder for blocks that do not fit in memory.
    dashboard_port: on loopback. Another port is taken if this one is busy; None turns the dashboard off.
    """
    with ExitStack() as cleanup:
        if scratch is not None:
            cleanup.enter_context(dask.config.set({"temporary-directory": os.fspath(scratch)}))
        if scheduler is None:
            address: Any = embedded(cleanup, workers, threads, memory_limit, dashboard_port)
        elif (workers, threads, memory_limit) != (None, None, None):
            raise SettingError(
                "With a scheduler, set workers, threads and the memory limit where you start its workers."
            )
        else:
            address = scheduler
        try:
            session = Session(address)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise ClusterError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        session.cleanup = cleanup.pop_all()
    try:
        if scheduler is None:
            _compat.disable_batching(session)
        if dashboard_port is None:
            hear_workers(session)
        else:
            watching.watch(session)
    except BaseException:
        session.close()
        raise
    return session

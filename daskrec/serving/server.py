"""Run the application on uvicorn, in this process or in several workers."""

import gc
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from daskrec.errors import DaskrecError, SettingError
from daskrec.serving.app import Application
from daskrec.serving.live import LOG
from daskrec.serving.metrics import SHARED_FOLDER
from daskrec.serving.protocol import LimitedProtocol

GRACE_SECONDS = 30  # for the requests that are under way at SIGTERM
WORKER_SILENCE_SECONDS = 60  # after which a worker counts as hung. It is silent while it imports daskrec.
YOUNG_OBJECTS = 20_000  # between garbage collections. Python's 700 are fewer than the requests under way hold.

_LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "%(asctime)s [%(process)d] %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "loggers": {
        LOG.name: {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
    },
}


def resolve(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """The address to listen on. A name such as localhost may have one of each family, and IPv4 is preferred."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise SettingError(f"--host {host!r} is no address of this machine: {error}.") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, address


def bind(family: socket.AddressFamily, address: Any) -> socket.socket:
    """A socket that does not listen yet, so connections are refused until a worker is warm."""
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if os.name != "nt":  # there it would let two servers share the port
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind(address)
    except OSError as error:
        bound.close()
        raise SettingError(
            f"Cannot listen on {address[0]}, port {address[1]}: {error.strerror}. Give another --host or --port."
        ) from None
    return bound


def run(factory: Callable[[], Application], bound: socket.socket, workers: int = 1) -> None:
    """Serve until SIGTERM or Ctrl-C. With several workers, `factory` is pickled, and each calls it."""
    host, port = bound.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    config = uvicorn.Config(
        partial(_start, factory, url, workers > 1),
        factory=True,
        workers=workers,
        http=LimitedProtocol,
        ws="none",
        access_log=False,  # its lines hold the URLs, and so the ids
        log_config=_LOGGING,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=GRACE_SECONDS,
        timeout_worker_healthcheck=WORKER_SILENCE_SECONDS,
    )
    if workers == 1:
        # Once it has finished its requests, uvicorn raises the signal again, which would skip Python's clean-up.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        config.load()
        uvicorn.Server(config).run([bound])
        return
    with tempfile.TemporaryDirectory(prefix="daskrec-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        supervisor = _Supervisor(config, sockets=[bound])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise SettingError("A worker could not start, for the reason above.")


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        """With the workers' ends of the pipes open here, a ping to one that has just ended would wait a minute."""
        for process in self.processes:
            process.child_conn.close()
        super().keep_subprocess_alive()


def _start(factory: Callable[[], Application], url: str, is_worker: bool) -> Application:
    gc.freeze()  # the modules stay for good, and a collection stops all requests while it goes through them
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        app = factory()
    except Exception as error:
        if not is_worker:
            raise
        LOG.error("%s", error, exc_info=not isinstance(error, DaskrecError))
        # With any other status the supervisor would start it again, as it would after killing it during a slow exit.
        os._exit(STARTUP_FAILURE)
    snapshot = app.live.current
    LOG.info("Serving %s, %s, at %s", snapshot.model.name, snapshot.version, url)
    return app

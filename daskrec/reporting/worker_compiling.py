"""Let a client hear when its worker processes compile. They report it through the scheduler."""

from contextlib import suppress
from functools import cache
from typing import Any

from distributed import Client, Scheduler, SchedulerPlugin

from daskrec.reporting import compiling

TOPIC = "daskrec-compiling"


def hear_workers(client: Client) -> None:
    """Notice compiling on the client's worker processes as in this one, until the client closes."""
    with suppress(Exception):  # a process without daskrec, or a lost scheduler: the job has a message for each
        workers = client.scheduler_info(n_workers=-1)["workers"]
        if remote := [address for address in workers if not address.startswith("inproc://")]:
            client.subscribe_topic(TOPIC, lambda heard: compiling.hear(*heard[1]))
            client.run(_listen_on_worker, workers=remote, on_error="ignore")
            client.register_plugin(_Unsubscriber())


class _Unsubscriber(SchedulerPlugin):
    """Ends a client's subscription when it leaves.

    Dask keeps it, and prints a traceback for each report that arrives while the client's connection is closing.
    """

    name = TOPIC
    idempotent = True

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        scheduler.unsubscribe_topic(TOPIC, client)


def _listen_on_worker(dask_worker: Any) -> None:
    _report_to(dask_worker)


@cache
def _report_to(worker: Any) -> None:
    def report(started: bool, kept: bool) -> None:
        worker.log_event(TOPIC, [worker.address, started, kept])

    compiling.pass_on(report)

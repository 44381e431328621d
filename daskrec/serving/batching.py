"""Run queries beside the event loop, and answer those that have been waiting in one batch.

A request never waits for others to arrive. Those that arrive while a batch runs make up the next one, so batches grow
with the load, and the cost of each list falls.
"""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

LARGEST_BATCH = 64

Answer = Callable[[list[Any]], list[Any]]


class _Waiting(NamedTuple):
    """The arguments of `Batcher.submit`, and the future that it returned."""

    key: Hashable
    answer: Answer
    query: Any
    future: asyncio.Future[Any]


class Batcher:
    """One thread answers the queries. Each event loop that submits any has a queue, and a task that empties it."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "daskrec-query")  # more would only contend for the GIL
        self._queues: dict[asyncio.AbstractEventLoop, tuple[list[_Waiting], asyncio.Task[None]]] = {}

    def submit(self, key: Hashable, answer: Answer, query: Any) -> asyncio.Future[Any]:
        """The result of one query. `answer` takes a list of queries, and any with the same `key` may go in it."""
        loop = asyncio.get_running_loop()
        if loop not in self._queues:
            self._queues[loop] = [], loop.create_task(self._drain(loop))
        future = loop.create_future()
        self._queues[loop][0].append(_Waiting(key, answer, query, future))
        return future

    async def _drain(self, loop: asyncio.AbstractEventLoop) -> None:
        queue, _ = self._queues[loop]
        try:
            while queue:
                await self._run(loop, _take_batch(queue))
        finally:
            del self._queues[loop]

    async def _run(self, loop: asyncio.AbstractEventLoop, batch: list[_Waiting]) -> None:
        queries = [waiting.query for waiting in batch]
        outcomes = await loop.run_in_executor(self._thread, _outcomes, batch[0].answer, queries)
        for waiting, outcome in zip(batch, outcomes, strict=True):
            if waiting.future.cancelled():
                continue
            if isinstance(outcome, Exception):
                waiting.future.set_exception(outcome)
            else:
                waiting.future.set_result(outcome)


def _take_batch(queue: list[_Waiting]) -> list[_Waiting]:
    """Remove the query that has waited longest, and those that can go with it."""
    key = queue[0].key
    batch: list[_Waiting] = []
    rest = []
    for waiting in queue:
        if waiting.key == key and len(batch) < LARGEST_BATCH:
            batch.append(waiting)
        else:
            rest.append(waiting)
    queue[:] = rest
    return batch


def _outcomes(answer: Answer, queries: list[Any]) -> list[Any]:
    """A result or an error for each query. A batch that fails is halved, so that a bad query fails alone."""
    try:
        return answer(queries)
    except Exception as error:
        if len(queries) == 1:
            return [error]
    middle = len(queries) // 2
    return _outcomes(answer, queries[:middle]) + _outcomes(answer, queries[middle:])

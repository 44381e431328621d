"""The ASGI application and its routes."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from daskrec.errors import SettingError
from daskrec.ids.types import labels
from daskrec.limits import Limits
from daskrec.models.recommender import Recommender
from daskrec.models.visitors import Visitor
from daskrec.ranking.layout import Entries
from daskrec.serving import openapi, parsing
from daskrec.serving.access import Access, OpenAccess
from daskrec.serving.batching import Batcher
from daskrec.serving.live import LiveModel, RuleSource, Snapshot
from daskrec.serving.metrics import Metrics
from daskrec.serving.responses import PROMETHEUS_TEXT, Response, error_response, json_response, refusal
from daskrec.serving.schemas import ItemRequest, Narrowing, RecommendRequest
from daskrec.storage.outputs import PathLike

Handler = Callable[[Scope, Receive], Awaitable[Response]]


def create_app(
    model: PathLike,
    rules: RuleSource | None = None,
    *,
    watch: Sequence[PathLike] = (),
    check_every: float = 2.0,
    token: str | None = None,
    hosts: Sequence[str] | None = None,
    cors: Sequence[str] = (),
    check_access: bool = True,
    storage_options: dict[str, Any] | None = None,
) -> "Application":
    """Load and warm a saved model, and return an ASGI application that serves it and follows its folder.

    rules: the keywords of `Model.prepare`, or a function that returns them for a model.
    watch: files that this function reads. It is called again when one changes, and for each new model.
    check_every: seconds between checks for a change. 0 turns them off.
    token: what requests must send as `Authorization: Bearer`. Without one, only this machine may ask.
    hosts: names that the Host header may have beside those of loopback. With a token, the default is any.
    cors: the origins of web pages whose scripts may read the answers.
    check_access: False answers everybody, for use behind checks of your own.
    """
    check_every = Limits(float, 0).checked("check_every", check_every)
    for name, values in ("watch", watch), ("hosts", () if hosts is None else hosts), ("cors", cors):
        if not isinstance(values, list | tuple):
            raise SettingError(f"{name} must be a list, not a {type(values).__name__}.")
    if watch and not callable(rules):
        raise SettingError("watch needs rules that are a function, which reads those files again when they change.")
    if not check_access and (token is not None or hosts is not None):
        raise SettingError("check_access=False would ignore token and hosts. Give one or the other.")
    if {"*", "null"} & set(cors) and check_access and token is None:  # any page can give a frame the origin null
        raise SettingError("With the origin * or null and no token, any web page could read the lists. Name origins.")
    access = Access(token, hosts) if check_access else OpenAccess()
    return Application(LiveModel(model, rules or {}, watch, check_every, storage_options), access, cors)


@dataclass(frozen=True)
class _Endpoint:
    """One route as an ASGI application. It checks access, answers every error in JSON, and counts the request.

    methods: those that the route takes, or none for any. check: raises if the request may not be answered.
    """

    label: str
    handler: Handler
    methods: tuple[str, ...]
    check: Callable[[Scope], None]
    live: LiveModel
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        self.live.watch()
        try:
            self.check(scope)
            if self.methods and scope["method"] not in self.methods:
                allowed = ", ".join(self.methods)
                raise HTTPException(405, f"This route takes {allowed}.", {"Allow": allowed})
            body, status, headers = await self.handler(scope, receive)
        except Exception as error:
            body, status, headers = error_response(error)
        self.metrics.count_request(self.label, status, time.perf_counter() - began)
        length = b"content-length", b"%d" % len(body)
        await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
        await send({"type": "http.response.body", "body": body})


class Application(Router):
    """What `create_app` returns. It needs no lifespan events, which a mounted application does not get."""

    def __init__(self, live: LiveModel, access: Access, cors: Sequence[str] = ()) -> None:
        self.live = live
        self._access = access
        self._metrics = Metrics(live)
        self._batcher = Batcher()
        endpoint = partial(_Endpoint, methods=("GET", "HEAD"), check=access.check, live=live, metrics=self._metrics)
        endpoints = [
            endpoint("/recommend", self._recommend, methods=("GET", "HEAD", "POST")),
            endpoint("/similar", partial(self._about_item, Recommender.top_similar)),
            endpoint("/together", partial(self._about_item, Recommender.top_together)),
            endpoint("/health", self._health, check=access.check_host),
            endpoint("/metrics", self._report_metrics),
            endpoint("/openapi.json", self._describe),
        ]
        self._no_route = endpoint("other", _not_found, methods=(), check=access.check_host)
        sharing = Middleware(
            CORSMiddleware, allow_origins=cors, allow_methods=["GET", "POST"], allow_headers=["Authorization"]
        )
        super().__init__(
            [Route(one.label, one, name=one.label[1:]) for one in endpoints],
            redirect_slashes=False,
            lifespan=self._closing,
            middleware=[sharing] if cors else [],
        )
        live.watch()

    def close(self) -> None:
        """Stop following the model's folder and the watched files."""
        self.live.close()

    async def not_found(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._no_route if scope["type"] == "http" else super().not_found)(scope, receive, send)

    @asynccontextmanager
    async def _closing(self, _: Any) -> AsyncIterator[None]:
        yield
        self.close()

    async def _recommend(self, scope: Scope, receive: Receive) -> Response:
        if scope["method"] == "POST":
            asked = await parsing.from_body(scope, receive, RecommendRequest)
        else:
            asked = parsing.from_query(scope, RecommendRequest, self.live.current.items)
        snapshot = self.live.current
        allowed = None if asked.allow is None else tuple(asked.allow)
        same_rules = snapshot, asked.n, asked.max_per_category, allowed
        answer = partial(_lists, snapshot, asked)
        entries = await self._batcher.submit(same_rules, answer, Visitor(asked.user, asked.basket or None, asked.deny))
        self._metrics.count_list(entries)
        return _item_list(snapshot, entries)

    async def _about_item(self, query: Callable[[Recommender, Any], Entries], scope: Scope, _: Receive) -> Response:
        snapshot = self.live.current
        asked = parsing.from_query(scope, ItemRequest, snapshot.items)

        def answer(items: list[Any]) -> list[Entries]:
            recommender = _narrowed(snapshot, asked, asked.deny)
            return [query(recommender, item) for item in items]

        return _item_list(snapshot, await self._batcher.submit(object(), answer, asked.item))

    async def _health(self, scope: Scope, _: Receive) -> Response:
        """A stale server still answers well, so it must not be taken out of service: the status code stays 200."""
        snapshot = self.live.current
        error = self.live.error
        health: dict[str, Any] = {"status": "stale" if error else "ok"}
        if self._access.admits(scope):
            health["model"] = snapshot.model.name
            health["version"] = snapshot.version
            health["age_seconds"] = round(snapshot.age, 1)
            health["error"] = error
        return json_response(health)

    async def _report_metrics(self, scope: Scope, _: Receive) -> Response:
        return Response(self._metrics.text(), headers=PROMETHEUS_TEXT)

    async def _describe(self, scope: Scope, _: Receive) -> Response:
        return json_response(openapi.describe(scope.get("root_path", ""), self._access.has_token))


async def _not_found(scope: Scope, _: Receive) -> Response:
    return refusal(404, "There is no such route. /openapi.json lists the routes.")


def _lists(snapshot: Snapshot, asked: Narrowing, visitors: list[Visitor]) -> list[Entries]:
    return _narrowed(snapshot, asked).top_many(visitors)


def _narrowed(snapshot: Snapshot, asked: Narrowing, deny: list[Any] | None = None) -> Recommender:
    """The ids go in as Arrow arrays. Given a list, the API's error would reveal whether an id is a file's name here."""
    allowed, denied = (None if ids is None else labels(ids) for ids in (asked.allow, deny))
    return snapshot.recommender.narrow(asked.n, allow=allowed, deny=denied, max_per_category=asked.max_per_category)


def _item_list(snapshot: Snapshot, entries: Entries) -> Response:
    if snapshot.long_ids:
        entries = [entry | {"item": str(entry["item"])} for entry in entries]
    return json_response({"items": entries, "version": snapshot.version})

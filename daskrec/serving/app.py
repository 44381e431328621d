"""The ASGI application: its routes, and how errors become answers."""

import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from daskrec.errors import LogError, SettingError
from daskrec.ids.types import labels
from daskrec.limits import Limits
from daskrec.models.recommender import Recommender
from daskrec.models.visitors import Visitor
from daskrec.serving import openapi, parsing
from daskrec.serving.access import Access, OpenAccess
from daskrec.serving.batching import Batcher
from daskrec.serving.live import LOG, LiveModel, Rules, Snapshot
from daskrec.serving.metrics import Metrics
from daskrec.serving.schemas import ItemRequest, Narrowing, RecommendRequest, first_cause
from daskrec.storage.outputs import PathLike

Handler = Callable[[Request], Awaitable[Response]]
Places = list[dict[str, Any]]

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_PROMETHEUS_TEXT = "text/plain; version=0.0.4"


def create_app(
    model: PathLike,
    rules: Rules | None = None,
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
    for name, values in ("watch", watch), ("hosts", hosts), ("cors", cors):
        if not isinstance(values, list | tuple | None):
            raise SettingError(f"{name} must be a list, not a {type(values).__name__}.")
    if watch and not callable(rules):
        raise SettingError("watch needs rules that are a function, which reads those files again when they change.")
    if not check_access and (token is not None or hosts is not None):
        raise SettingError("check_access=False would ignore token and hosts. Give one or the other.")
    if "*" in cors and check_access and token is None:
        raise SettingError("With the origin * and no token, any web page could read the lists. Name the origins.")
    access = Access(token, hosts) if check_access else OpenAccess()
    return Application(LiveModel(model, rules or {}, watch, check_every, storage_options), access, cors)


class Application(Starlette):
    """What `create_app` returns. It needs no lifespan events, which a mounted application does not get."""

    def __init__(self, live: LiveModel, access: Access, cors: Sequence[str] = ()) -> None:
        self.live = live
        self._access = access
        self._metrics = Metrics(live)
        self._batcher = Batcher()
        routes = [
            self._route("/recommend", self._recommend, ["GET", "POST"]),
            self._route("/similar", self._similar, ["GET"]),
            self._route("/together", self._together, ["GET"]),
            self._route("/health", self._health, ["GET"], public=True),
            self._route("/metrics", self._report_metrics, ["GET"]),
            self._route("/openapi.json", self._describe, ["GET"]),
        ]
        sharing = Middleware(
            CORSMiddleware, allow_origins=cors, allow_methods=["GET", "POST"], allow_headers=["Authorization"]
        )
        super().__init__(
            routes=routes,
            middleware=[sharing] if cors else [],
            exception_handlers={HTTPException: self._no_route},
            lifespan=self._closing,
        )
        self.router.redirect_slashes = False
        live.watch()

    def close(self) -> None:
        """Stop following the model's folder and the watched files."""
        self.live.close()

    @asynccontextmanager
    async def _closing(self, _: Starlette) -> AsyncIterator[None]:
        yield
        self.close()

    def _route(self, path: str, handler: Handler, methods: list[str], public: bool = False) -> Route:
        check = self._access.check_host if public else self._access.check

        async def endpoint(request: Request) -> Response:
            began = time.perf_counter()
            self.live.watch()
            try:
                check(request)
                response = await handler(request)
            except Exception as error:
                response = _refusal(error)
            self._metrics.count_request(path, response.status_code, time.perf_counter() - began)
            return response

        return Route(path, endpoint, methods=methods, name=path[1:])

    async def _no_route(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        self._metrics.count_request("other", error.status_code, 0.0)
        return _json({"error": f"{error.detail}. /openapi.json lists the routes."}, error.status_code, error.headers)

    async def _recommend(self, request: Request) -> Response:
        if request.method == "POST":
            asked = await parsing.from_body(request, RecommendRequest)
            snapshot = self.live.current
        else:
            snapshot = self.live.current
            asked = parsing.from_query(request, RecommendRequest, snapshot.model.fitted.matrix.item_ids)

        def answer(visitors: list[Visitor]) -> list[Places]:
            return _narrowed(snapshot, asked).top_many(visitors)

        allowed = None if asked.allow is None else tuple(asked.allow)
        same_rules = id(snapshot), asked.n, asked.max_per_category, allowed
        places = await self._batcher.submit(same_rules, answer, Visitor(asked.user, asked.basket or None, asked.deny))
        self._metrics.count_list(places)
        return _item_list(snapshot, places)

    async def _similar(self, request: Request) -> Response:
        return await self._about_item(request, Recommender.top_similar)

    async def _together(self, request: Request) -> Response:
        return await self._about_item(request, Recommender.top_together)

    async def _about_item(self, request: Request, query: Callable[[Recommender, Any], Places]) -> Response:
        snapshot = self.live.current
        asked = parsing.from_query(request, ItemRequest, snapshot.model.fitted.matrix.item_ids)

        def answer(items: list[Any]) -> list[Places]:
            recommender = _narrowed(snapshot, asked, asked.deny)
            return [query(recommender, item) for item in items]

        return _item_list(snapshot, await self._batcher.submit(object(), answer, asked.item))

    async def _health(self, request: Request) -> Response:
        """A stale server still answers well, so it must not be taken out of service: the status code stays 200."""
        snapshot = self.live.current
        error = self.live.error
        health: dict[str, Any] = {"status": "stale" if error else "ok"}
        if self._access.admits(request):
            health["model"] = snapshot.model.name
            health["version"] = snapshot.version
            health["age_seconds"] = round(snapshot.age, 1)
            health["error"] = error
        return _json(health)

    async def _report_metrics(self, request: Request) -> Response:
        return Response(self._metrics.text(), headers=_HEADERS, media_type=_PROMETHEUS_TEXT)

    async def _describe(self, request: Request) -> Response:
        return _json(openapi.describe(request.scope.get("root_path", ""), self._access.has_token))


def _narrowed(snapshot: Snapshot, asked: Narrowing, deny: list[Any] | None = None) -> Recommender:
    """The ids go in as Arrow arrays. Of a plain list, the API would tell a stranger whether it names a file here."""
    allowed, denied = (None if ids is None else labels(ids) for ids in (asked.allow, deny))
    return snapshot.recommender.narrow(asked.n, allow=allowed, deny=denied, max_per_category=asked.max_per_category)


def _item_list(snapshot: Snapshot, places: Places) -> Response:
    if snapshot.long_ids:
        places = [place | {"item": str(place["item"])} for place in places]
    return _json({"items": places, "version": snapshot.version})


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = to_json(content, inf_nan_mode="null")
    return Response(body, status, {**_HEADERS, **headers} if headers else _HEADERS, "application/json")


def _refusal(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ValidationError):
        cause = first_cause(error)
        return _json({"error": cause}, 400 if error.errors()[0]["type"] == "json_invalid" else 422)
    if isinstance(error, LogError | SettingError):
        return _json({"error": str(error)}, 422)
    # The error's own text may quote an id, so the log gets only its type and where it was raised.
    LOG.error("A request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return _json({"error": "The server failed to answer. Its log says where."}, 500)

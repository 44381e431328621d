"""Responses, and the one that each kind of error becomes."""

import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from daskrec.errors import LogError, SettingError
from daskrec.serving.live import LOG
from daskrec.serving.schemas import first_cause

Headers = tuple[tuple[bytes, bytes], ...]

_ALWAYS: Headers = (b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")
JSON: Headers = (*_ALWAYS, (b"content-type", b"application/json"))
PROMETHEUS_TEXT: Headers = (*_ALWAYS, (b"content-type", b"text/plain; version=0.0.4; charset=utf-8"))


class Response(NamedTuple):
    """Unlike Starlette's, it has headers that are encoded once for all requests. They lack only the length."""

    body: bytes
    status: int = 200
    headers: Headers = JSON


def json_response(content: Any) -> Response:
    return Response(to_json(content, inf_nan_mode="null"))


def refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    more = ((name.lower().encode(), value.encode()) for name, value in (headers or {}).items())
    return Response(to_json({"error": cause}), status, (*JSON, *more))


def error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, ValidationError):
        return refusal(400 if error.errors()[0]["type"] == "json_invalid" else 422, first_cause(error))
    if isinstance(error, LogError | SettingError):
        return refusal(422, str(error))
    # The error's own text may quote an id, so the log gets only its type and where it was raised.
    LOG.error("A request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return refusal(500, "The server failed to answer. Its log says where.")

"""From the bytes of a request to its checked fields. Whatever is past a limit is refused before it is parsed."""

from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope

from daskrec.ids.vocabulary import Vocabulary
from daskrec.serving.schemas import MAX_BODY_BYTES, MAX_QUERY_BYTES, QUERY_TOO_LONG, Narrowing

R = TypeVar("R", bound=Narrowing)
_LISTS = "basket", "allow", "deny"


def header(scope: Scope, name: bytes) -> bytes:
    """The value of the first header with this lower-case name, or an empty one."""
    for key, value in scope["headers"]:
        if key == name:
            return value  # type: ignore[no-any-return]
    return b""


async def from_body(scope: Scope, receive: Receive, kind: type[R]) -> R:
    if scope["query_string"]:
        raise HTTPException(422, "A POST request takes its fields in the body, and none in the URL.")
    declared = header(scope, b"content-length")
    if declared.isdigit() and float(declared) > MAX_BODY_BYTES:
        raise _body_too_large()
    body = bytearray()
    more = True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "The connection was closed before the end of the body.")
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            raise _body_too_large()
        more = message.get("more_body", False)
    if not body and header(scope, b"upgrade"):  # Java's HttpClient sends it by default, and uvicorn then reads no body
        raise HTTPException(
            400, "The body of a request with an Upgrade header is not read. Set the client to HTTP/1.1."
        )
    return kind.model_validate_json(body, strict=True)


def _body_too_large() -> HTTPException:
    return HTTPException(413, f"The body may have at most {MAX_BODY_BYTES:,} bytes.")


def from_query(scope: Scope, kind: type[R], items: Vocabulary) -> R:
    """A list of ids may be given as `deny=A,B` or as `deny=A&deny=B`."""
    query = scope["query_string"]
    if len(query) > MAX_QUERY_BYTES:
        raise HTTPException(414, QUERY_TOO_LONG)
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise HTTPException(400, "The query is not percent-encoded UTF-8.") from None
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in _LISTS:
            fields.setdefault(name, []).append(value)
        elif name in fields:
            raise HTTPException(422, f"{name:.60} is given more than once.")
        else:
            fields[name] = value
    for name in fields.keys() & _LISTS:
        fields[name] = _split(fields[name], items)
    return kind.model_validate(fields)


def _split(values: list[str], items: Vocabulary) -> list[str]:
    """Commas separate ids, except in a value that is itself an item's id."""
    if not any("," in value for value in values):
        return [value for value in values if value]
    is_item = (items.codes(values) >= 0).tolist()
    parts = ([value] if whole else value.split(",") for value, whole in zip(values, is_item, strict=True))
    return [part for some in parts for part in some if part]

"""The OpenAPI description of the routes, made from the classes that check the requests."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from daskrec._version import __version__
from daskrec.serving.schemas import Health, ItemList, ItemRequest, RecommendRequest, Refusal

_REFERENCE = "#/components/schemas/{model}"


def describe(root_path: str, has_token: bool) -> dict[str, Any]:
    """`root_path` is where the application is mounted."""
    kinds = RecommendRequest, ItemList, Health, Refusal
    _, schemas = models_json_schema([(kind, "validation") for kind in kinds], ref_template=_REFERENCE)
    components = {"schemas": schemas["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    recommend = "The best items for a customer, a basket or both"
    body = {"required": True, "content": _json(RecommendRequest)}
    metrics = {"200": {"description": "Prometheus's text format.", "content": {"text/plain": {}}}}
    paths = {
        "/recommend": {
            "get": _operation("recommend", recommend, ItemList) | _parameters(RecommendRequest),
            "post": _operation("recommendByBody", recommend, ItemList) | {"requestBody": body},
        },
        "/similar": {"get": _operation("similar", "The items most like an item", ItemList) | _parameters(ItemRequest)},
        "/together": {
            "get": _operation("together", "The items bought with an item", ItemList) | _parameters(ItemRequest)
        },
        "/health": {"get": _operation("health", "Whether the model is the newest", Health) | {"security": []}},
        "/metrics": {"get": {"operationId": "metrics", "summary": "Counts and latencies", "responses": metrics}},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "daskrec", "version": __version__},
        "servers": [{"url": root_path or "/"}],
        "security": [{"token": []}] if has_token else [],
        "paths": paths,
        "components": components,
    }


def _json(kind: type[BaseModel]) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _REFERENCE.format(model=kind.__name__)}}}


def _operation(name: str, summary: str, answer: type[BaseModel]) -> dict[str, Any]:
    responses = {
        "200": {"description": answer.__doc__, "content": _json(answer)},
        "4XX": {"description": Refusal.__doc__, "content": _json(Refusal)},
    }
    return {"operationId": name, "summary": summary, "responses": responses}


def _parameters(kind: type[BaseModel]) -> dict[str, Any]:
    """A query has no null and no object, and its ids are text, so each field keeps only its first form."""
    schema = kind.model_json_schema()
    parameters = [
        {
            "name": name,
            "in": "query",
            "required": name in schema.get("required", ()),
            "description": field["description"],
            "schema": _first_form(field),
        }
        for name, field in schema["properties"].items()
    ]
    return {"parameters": parameters}


def _first_form(schema: dict[str, Any]) -> dict[str, Any]:
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return _first_form(forms[0])
    return schema | {"items": _first_form(schema["items"])} if "items" in schema else schema

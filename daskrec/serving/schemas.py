"""What requests and responses hold, and the limits on requests."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, GetPydanticSchema, Tag, ValidationError
from pydantic_core import core_schema

MAX_BODY_BYTES = 1 << 20
MAX_QUERY_BYTES = 1 << 14
MAX_HEAD_BYTES = 1 << 16
MAX_N = 1000
MAX_BASKET = 1000
MAX_LISTED = 10_000
MAX_ID_LENGTH = 256
MAX_AMOUNT = 1e9
QUERY_TOO_LONG = f"The query may have at most {MAX_QUERY_BYTES:,} bytes. POST /recommend takes more."


def _with_one_message(kind: Any, handler: Any) -> core_schema.CoreSchema:
    """Pydantic would report each type of the union that a bad id is not."""
    message = f"An id must be an integer, or text of 1 to {MAX_ID_LENGTH} characters"
    return core_schema.custom_error_schema(handler(kind), "id", custom_error_message=message)


def _form_of(basket: Any) -> str:
    return "amounts" if isinstance(basket, dict) else "items"


Text = Annotated[str, Field(strict=True, min_length=1, max_length=MAX_ID_LENGTH)]
Id = Annotated[Text | Annotated[int, Field(strict=True)], GetPydanticSchema(_with_one_message)]
Ids = Annotated[list[Id], Field(max_length=MAX_LISTED, fail_fast=True)]
Amount = Annotated[float, Field(strict=True, ge=-MAX_AMOUNT, le=MAX_AMOUNT, allow_inf_nan=False)]
Basket = Annotated[
    Annotated[list[Id], Field(max_length=MAX_BASKET, fail_fast=True), Tag("items")]
    | Annotated[dict[Text, Amount], Field(max_length=MAX_BASKET), Tag("amounts")],
    Discriminator(_form_of),
]


class Narrowing(BaseModel):
    """What any request may add to the rules that the server was started with."""

    model_config = ConfigDict(extra="forbid")

    n: int | None = Field(None, ge=1, le=MAX_N, description="The length of the list. By default, the server's.")
    allow: Ids | None = Field(None, description="Only these items, as far as the server's rules allow them.")
    deny: Ids | None = Field(None, description="Never these items.")
    max_per_category: int | None = Field(None, ge=1, le=MAX_N, description="A lower cap than the server's.")


class RecommendRequest(Narrowing):
    """A customer, a basket or both. With neither, the list holds popular items."""

    user: Id | None = Field(None, description="The customer's id.")
    basket: Basket | None = Field(
        None, description="Items, or in a body also an object that maps each item to its amount or rating."
    )


class ItemRequest(Narrowing):
    """The item that a page is about."""

    item: Id = Field(description="The item's id.")


class ListEntry(BaseModel):
    """One entry of a list."""

    item: str | int
    score: float
    rank: int = Field(description="From 1.")
    source: Literal["model", "popular"]
    name: str | None = Field(None, description="Only if the server was given names.")
    orders: int | None = Field(None, description="Only in /together: the orders that held both items.")


class ItemList(BaseModel):
    """A list, best first."""

    items: list[ListEntry]
    version: str = Field(description="Names the save of the model that made the whole list.")


class Health(BaseModel):
    """The server is warm and answers. If it has a token, a request without that gets only `status`."""

    status: Literal["ok", "stale"] = Field(description="`stale`: a newer model or file could not be loaded.")
    model: str | None = None
    version: str | None = None
    age_seconds: float | None = Field(None, description="Since the model was saved.")
    error: str | None = None


class Refusal(BaseModel):
    """Why the request was refused."""

    error: str


def first_cause(error: ValidationError) -> str:
    """The field and what is wrong with it, without the value, which may be large."""
    first = error.errors(include_url=False, include_context=False, include_input=False)[0]
    if not first["loc"]:
        return f"The body must be a JSON object. {first['msg']}."
    field = f"{first['loc'][0]!s:.60}"
    if first["type"] == "extra_forbidden":
        return f"This route has no field {field!r}. /openapi.json lists the fields."
    return f"{field}: {first['msg']}."

"""A first look at a source whose columns nobody has named yet."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.errors import LogError
from daskrec.io.ids import TEXT, is_text
from daskrec.io.inputs import Column, loose
from daskrec.io.numbers import readings
from daskrec.io.options import Options
from daskrec.io.sources import open_source
from daskrec.io.times import is_date

_KEY = "(id|code|no|nr|number|nummer|key|ref|番号|コード)"
_USER = "(user|customer|cust|client|cliente|member|household|shopper|buyer|visitor|account|kunden?|顧客|会員)"
_ITEM = "(item|product|prod|produkt|produit|article|artikel|stock|movie|film|book|track|song|artist|game|商品)"
# For each role, patterns of names from the likeliest down.
_NAMES = {
    "user": (f"{_USER}{_KEY}|uid", f"{_KEY}?{_USER}", f".*{_USER}.*{_KEY}", f".*{_USER}(name)?|.*email"),
    "item": (f"{_ITEM}{_KEY}|iid|sku", f"{_KEY}?{_ITEM}|ean|upc|gtin|asin|isbn", f".*{_ITEM}.*{_KEY}", f"{_ITEM}name"),
    "value": ("quantity|qty|menge|units|count|plays|数量", ".*(quantity|qty).*", "amount|value|weight"),
    "rating": ("rating|stars|score", ".*rating"),
    "time": ("time|timestamp|date|datetime", "(order|invoice|transaction|purchase|sale|event).*", ".*"),
}
_KINDS = {"value": "number", "rating": "number", "time": "time"}


@dataclass(frozen=True)
class ColumnPreview:
    """kind: what its first values look like: "number", "time", "text" or "empty"."""

    position: int
    name: str | None
    kind: str
    samples: list[str]


@dataclass(frozen=True)
class Preview:
    """suggested: keywords for `read_log`. It lacks user or item where no column looks like one."""

    files: int
    columns: list[ColumnPreview]
    suggested: dict[str, Column]


def preview(source: Any, *, storage_options: dict[str, Any] | None = None, **options: Any) -> Preview:
    """The columns of the first file, with samples, and a guess at what each is for."""
    opened = open_source(source, Options.check(**options), (), storage_options)
    first = opened.first
    columns, ranges = [], []
    for position, name in enumerate(first.columns):
        array = first.sample(position)[:200].drop_null()
        with suppress(LogError):  # text in an unknown encoding is shown as bytes
            array = first.words(array)
        if pa.types.is_timestamp(array.type):
            array = array.cast(pa.timestamp("s"), safe=False)
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            array = array.cast(TEXT)  # Python's own dates end with the year 9999
        cells = [cell for value in array.to_pylist() if (cell := str(value).strip())]
        found = np.array([next(iter(readings(cell).values()), np.nan) for cell in cells])
        ranges.append(found[np.isfinite(found)])
        named = first.headed or position >= len(first.names)
        kind = _kind(name, cells, ranges[-1], is_text(array.type) or pa.types.is_temporal(array.type))
        columns.append(ColumnPreview(position, name if named else None, kind, list(dict.fromkeys(cells))[:3]))
    return Preview(len(opened.files), columns, _by_name(columns) if first.headed else _by_place(columns, ranges))


def _kind(name: str, cells: list[str], numbers: np.ndarray, spelt: bool) -> str:
    if not cells:
        return "empty"
    if all(map(readings, cells)):
        # Only its name, or the lack of one, tells a Unix time from a long id.
        timely = re.search(r"time|date|day|(^|[^a-z])(ts|at)$|^\d+$", name.lower()) and name not in ("0", "1")
        unix = len(numbers) and ((numbers > 5e8) & (numbers < 3e9) | (numbers > 5e11) & (numbers < 3e12)).all()
        return "time" if timely and (unix or all(map(is_date, cells))) else "number"
    dated = [is_date(cell) for cell in cells if any(map(str.isdigit, cell))]
    return "time" if spelt and dated and all(dated) else "text"


def _by_name(columns: list[ColumnPreview]) -> dict[str, Column]:
    found: dict[str, Column] = {}
    for role, patterns in _NAMES.items():
        names = [str(c.name) for c in columns if c.name not in found.values() and _KINDS.get(role, c.kind) == c.kind]
        fitting = [name for pattern in patterns for name in names if re.fullmatch(pattern, loose(name))]
        if fitting and not (role == "rating" and "value" in found):
            found[role] = fitting[0]
    return found


def _by_place(columns: list[ColumnPreview], numbers: list[np.ndarray]) -> dict[str, Column]:
    """Logs without a header mostly run user, item, number, time."""
    others = [column for column in columns if column.kind not in ("time", "empty")]
    found: dict[str, Column] = {role: column.position for role, column in zip(("user", "item"), others, strict=False)}
    if len(others) > 2 and others[2].kind == "number":
        values = numbers[others[2].position]
        stars = len(values) and values.min() >= 0 and values.max() <= 5 and np.median(values) >= 3
        found["rating" if stars else "value"] = others[2].position
    timed = [column.position for column in columns if column.kind == "time"]
    return found | {"time": timed[0]} if timed else found

"""Guess which columns hold the user, the item, the number and the time, from their names and their first rows.

A name makes a column a candidate, and its contents can rule it out. No suggestion is better than a wrong one.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from daskrec.ingest.inputs import Column, loose
from daskrec.ingest.numbers import readings

_KEY = "(id|uuid|guid|code|no|nr|num|number|nummer|key|ref|reference|番号|コード)"
_USER = "(user|customer|cust|client|cliente|member|household|shopper|buyer|visitor|reviewer|account|kunden?|顧客|会員)"
_PRODUCT = "(product|prod|produkt|produit|article|artikel|stock|listing|movie|film|book|track|song|artist|game|商品)"
_ITEM = f"(item|{_PRODUCT})"
_QUANTITY = "(quantity|qty|menge|anzahl|units|数量)"
_ORDER = "(order|invoice|receipt|transaction|basket|increment|bestell|rechnungs?)"

# For each role, patterns of names without spaces or punctuation, from the likeliest down.
_NAMES = {
    "user": (
        f"{_USER}unique{_KEY}",
        f"{_USER}{_KEY}|uid",
        f"{_KEY}?{_USER}",
        f".*{_USER}(pseudo|external|master|card|account)?{_KEY}",
        ".*email(address)?",
        f".*{_USER}(name)?",
    ),
    "item": (
        f"{_PRODUCT}{_KEY}|sku{_KEY}?",
        f"item{_KEY}|iid",
        f"{_KEY}?{_ITEM}|(ean|upc|gtin|asin|isbn)\\d*",
        f"\\D*sku|\\D*{_ITEM}(variant|variation)?{_KEY}|variant{_KEY}",
        f"(line|order)?{_ITEM}(name|title)",
    ),
    "value": (
        f"{_QUANTITY}|count|plays|playcount",
        f"{_QUANTITY}(ordered|sold|purchased)|(line|lineitem|item|product|order|ordered){_QUANTITY}",
        "\\D*(quantity|qty)\\D*",
        "amount|value|weight",
    ),
    "rating": ("rating|stars|score|overall", ".*rating"),
    "time": (
        "time|timestamp|date|datetime",
        f"({_ORDER}|purchase|sale|event)(created|placed|purchase)?(time|datetime|timestamp|at|ts)",
        f"({_ORDER}|purchase|sale|event)(created|placed|purchase)?(date|datum|on)",
        ".*(created|placed|ordered|purchase).*",
        "(?!.*(updated|modified|ship|deliver|fulfil|complete|paid)).*",
        ".*",
    ),
}
# Names that fit a pattern above but mean something else.
_OTHER_MEANINGS = {
    "user": "seller|vendor|supplier|merchant|staff|employee|admin|agent|cashier|edby|(store|shop|sales)(email|user)",
    "item": f"(line|quote|parent|cart|{_ORDER}s?)item(id|uuid|guid|key|no|nr|num|number)$|^(tax|shipping)",
    "value": "^(is|has|min|max|total)|cancel|refund|return|backorder|fulfillable|stock|onhand|available|price|perunit",
    "rating": "average|avg|mean|^num|^total",
    "time": (
        "birth|dob$|cancel|refund|return|expir|due|signup|regist|since|release|export"
        f"|^({_USER}|{_PRODUCT})(created|updated|added|joined|first|last)"
    ),
}
_STATUS = f"({_ORDER}|payment|financial|line|item)?(status|state)"
_VOID = "cancell?ed|void(ed)?|refunded|returned|failed|declined|rejected|expired|abandoned|fraud|unavailable|test"
_KINDS = {"value": "number", "rating": "number", "time": "time"}
_FLAG_WORDS = {"true", "false", "yes", "no", "y", "n", "t", "f"}
_NOBODY = {"0", "0.0", "-1", "null", "none", "nan", "n/a", "guest", "(not set)"}
NEARLY_AS_FULL = 0.95  # a likelier name wins unless its column has less than this share of another's values
WIDEST_WITHOUT_HEADER = 5
MANY_ROWS = 50


@dataclass(frozen=True)
class Sample:
    """The first rows of one column, with None for an empty cell. `kind` is as in `ColumnPreview`."""

    position: int
    name: str
    kind: str
    cells: list[str | None]
    nested: bool = False

    @cached_property
    def plain_name(self) -> str:
        """The name in lower case, without punctuation or a remark in brackets, as in "Email (Billing)"."""
        name = re.sub(r"\s+\(.*\)\s*$", "", self.name.rpartition(".")[2] if self.nested else self.name).replace(
            "#", "no"
        )
        return re.sub(r"\W", "", loose(name))

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell is not None]

    @cached_property
    def numbers(self) -> np.ndarray:
        """Its values, if all are numbers."""
        if self.kind != "number":
            return np.empty(0)
        found = np.array([next(iter(readings(cell).values())) for cell in self.filled])
        return found[np.isfinite(found)]


def by_name(samples: list[Sample], has_events: bool = False) -> dict[str, Column]:
    """Keywords for `read_log`, for a table with a header. Where it `has_events`, only purchases have a quantity."""
    orders = _order_column(samples)
    found: dict[str, Column] = {}
    for role in _NAMES:
        if role == "rating" and "value" in found:
            continue
        free = [sample for sample in samples if sample.name not in found.values()]
        if role == "value" and has_events:
            free = [replace(sample, cells=[*sample.filled]) for sample in free if sample.filled]
        candidates = [sample for sample in _named_like(role, free) if _could_be(role, sample, orders or samples[0])]
        if role == "item":
            candidates = _without_line_keys(candidates, orders is not None)
        if candidates:
            found[role] = _likeliest_full(role, candidates).name
    return found


def order_of_lines(samples: list[Sample]) -> Sample | None:
    """The column of order ids, if it shows that some rows belong together or have no order."""
    found = _order_column(samples)
    return found if found and len(set(found.filled)) < len(found.cells) else None


def void_statuses(samples: list[Sample]) -> dict[str, dict[str, list[str]]]:
    """A `where` that leaves out the rows whose status says that nothing was sold."""
    orders = _order_column(samples) or samples[0]
    where = {}
    for sample in samples:
        if re.fullmatch(_STATUS, sample.plain_name) and not _is_on_first_lines_only(sample, orders):
            void = sorted({cell.lower() for cell in sample.filled if re.fullmatch(_VOID, cell.lower())})
            if void:
                where[sample.name] = {"not": void}
    return where


def by_place(samples: list[Sample]) -> dict[str, Column]:
    """Narrow logs without a header mostly run user, item, number, time. Of a wide one, nothing can be said."""
    if len(samples) > WIDEST_WITHOUT_HEADER:
        return {}
    others = [sample for sample in samples if sample.kind not in ("time", "empty")]
    found: dict[str, Column] = {role: sample.position for role, sample in zip(("user", "item"), others, strict=False)}
    if len(others) > 2 and len(values := others[2].numbers):
        stars = values.min() >= 0 and values.max() <= 5 and np.median(values) >= 3
        found["rating" if stars else "value"] = others[2].position
    timed = [sample.position for sample in samples if sample.kind == "time"]
    return found | {"time": timed[0]} if timed else found


def _named_like(role: str, samples: list[Sample]) -> list[Sample]:
    """The columns whose names suit a role, the likeliest first."""
    suitable = [sample for sample in samples if not re.search(_OTHER_MEANINGS[role], sample.plain_name)]
    ranked = {
        sample.position: sample
        for pattern in _NAMES[role]
        for sample in suitable
        if re.fullmatch(pattern, sample.plain_name)
    }
    return list(ranked.values())


def _order_column(samples: list[Sample]) -> Sample | None:
    """The column that says which order a row is a line of, if its name shows that."""
    return next((sample for sample in samples if re.fullmatch(f"{_ORDER}{_KEY}?", sample.plain_name)), None)


def _could_be(role: str, sample: Sample, orders: Sample) -> bool:
    """Whether a column's contents suit a role. `orders` is the column that tells one order's lines from the next's."""
    if sample.kind != _KINDS.get(role, sample.kind):
        return False
    if not sample.cells:
        return True  # only the header is there to judge by
    if not sample.filled:
        return role == "user" and len(sample.cells) >= MANY_ROWS  # a log may start with a long sale to a guest
    if _is_on_first_lines_only(sample, orders):
        return False
    if role in ("user", "item"):
        return not _is_flag(role, sample) and sample.kind != "time"
    if 2 * len(sample.filled) <= len(sample.cells):
        return False
    if role != "value":
        return True
    if 2 * np.count_nonzero(sample.numbers) <= len(sample.numbers):
        return False  # a flag, or a count of something rare
    # With a fraction, an "amount" is money and a "weight" is the parcel's.
    return not (re.fullmatch(_NAMES["value"][-1], sample.plain_name) and (sample.numbers % 1).any())


def _is_flag(role: str, sample: Sample) -> bool:
    values = {cell.lower() for cell in sample.filled}
    if values <= _FLAG_WORDS:
        return True
    # A log that is sorted by its ids may well start with nothing but the ids 0 and 1.
    plainly_named = any(re.fullmatch(pattern, sample.plain_name) for pattern in _NAMES[role][:3])
    return values <= {"0", "1"} and not plainly_named


def _is_on_first_lines_only(sample: Sample, orders: Sample) -> bool:
    """Whether the further lines of an order leave this column empty, although its first line has it."""
    named = _order_column([orders]) is not None
    further: list[str | None] = []
    order = None
    first_cell = None
    for key, cell in zip(orders.cells, sample.cells, strict=False):
        continues = named if key is None else key == order
        if not continues:
            order = key
            first_cell = cell
        elif first_cell is not None:
            further.append(cell)
    return bool(further) and not any(further)


def _without_line_keys(candidates: list[Sample], has_orders: bool) -> list[Sample]:
    """Leave out the columns that number an order's lines, or all the lines of the table.

    Outside a table of orders, a column of that look may hold ids that were given out in order, and stays if it is
    the only candidate.
    """
    products = [sample for sample in candidates if not _counts_lines(sample)]
    return products or [sample for sample in candidates if not has_orders and not _restarts_often(sample)]


def _counts_lines(sample: Sample) -> bool:
    numbers = sample.numbers
    if len(numbers) < 2 or (numbers % 1).any():
        return False
    steps = np.abs(np.diff(numbers))
    is_row_key = len(numbers) >= 5 and len(set(numbers)) == len(numbers) and np.median(steps) == 1
    return bool(is_row_key) or _counts_up(numbers)


def _counts_up(numbers: np.ndarray) -> bool:
    """Whether each number is the next after the one before, or starts again: 1, 2, 3, 1, 1, 2, or 10, 20, 10."""
    start = numbers.min()
    step = max(start, 1)
    return start in (0, 1, 10) and all(after in (start, before + step) for before, after in pairwise(numbers))


def _restarts_often(sample: Sample) -> bool:
    numbers = sample.numbers
    return _counts_up(numbers) and int(np.count_nonzero(np.diff(numbers) < 0)) >= 3


def _likeliest_full(role: str, candidates: list[Sample]) -> Sample:
    """The likeliest column that is nearly as full as any. Guests have an e-mail address but no customer number."""

    def usable(sample: Sample) -> int:
        return sum(role not in ("user", "item") or cell.lower() not in _NOBODY for cell in sample.filled)

    most = max(map(usable, candidates))
    return next(sample for sample in candidates if usable(sample) >= NEARLY_AS_FULL * most)

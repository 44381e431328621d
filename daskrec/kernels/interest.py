"""Views, carts and other events that show interest in an item, and what each is worth beside a purchase."""

import re
from collections.abc import Mapping, Sequence

from daskrec.kernels.csr import Csr, union
from daskrec.kernels.events import AMOUNT, NO_TIMES, Events

# By a pattern in the kind's name. The first that fits counts, so "remove_from_cart" is worth nothing.
DEFAULT_WEIGHTS = (
    (r"remov|delet|refund|return|cancel|dislike|unlike|unfav|impression|item.?list", 0.0),
    (r"cart|basket|(?<![a-z])bag|tobag|checkout|payment|shipping", 0.5),
    (r"wish|fav|like|save|bookmark", 0.4),
)
OTHER_WEIGHT = 0.1  # of a view, a click, and any kind that no pattern fits


def weight_of(kind: str, given: Mapping[str, float]) -> float:
    """What one event of this kind is worth, where a purchase of one unit is worth 1."""
    if kind in given:
        return given[kind]
    return next((weight for pattern, weight in DEFAULT_WEIGHTS if re.search(pattern, kind)), OTHER_WEIGHT)


def added(tables: Sequence[Csr]) -> Csr:
    """The sum of tables that have the same rows, and values above 0."""
    return Events(union(tables, width_of(tables)), NO_TIMES).aggregate(AMOUNT)[0]


def width_of(tables: Sequence[Csr]) -> int:
    """A number of columns that is enough for all these tables."""
    return max(int(table.indices.max(initial=0)) for table in tables) + 1

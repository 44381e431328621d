"""The settings of a log that has several kinds of event, and the signs that a log is one."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from numbers import Real
from typing import Any

import pyarrow as pa

from daskrec.errors import LogError, SettingError
from daskrec.ids.types import flat
from daskrec.ingest.conditions import categories, spelt
from daskrec.ingest.frames import is_frame
from daskrec.ingest.inputs import Input, Piece, loose, may_name_events, spread

SAMPLED_FILES = 16
MOST_BATCHES = 16  # that are read at either end of a log, to find its kinds of event

_PURCHASE = re.compile(
    r"purchased?|buy|bought|transaction|order(ed|s|_?placed|_?completed)?|placed_?order|sale|sold|checkout_?completed?"
)
_BROWSING = re.compile(  # whole values, because a column called "type" may as well hold "cartridge" or "gift basket"
    r"pv|(page|product|item|detail)?(view|click)(s|ed)?(item|product|content)?"
    r"|(product)?(add(ed)?(to)?)?(cart|wishlist)(add)?|addto(basket|bag)"
)


def is_event_column(name: str, kinds: Iterable[str]) -> bool:
    """Whether a column's name and its distinct values, in lower case, show that it tells browsing from other events."""
    kinds = list(kinds)
    return may_name_events(name) and len(kinds) > 1 and any(_BROWSING.fullmatch(loose(kind)) for kind in kinds)


def purchase_kinds(kinds: Iterable[str]) -> list[str]:
    """The kinds whose names say that they are purchases."""
    return [kind for kind in kinds if _PURCHASE.fullmatch(kind.replace(" ", "_"))]


def sampled_kinds(inputs: Sequence[Input], name: str) -> list[str]:
    """The distinct values at the start of a column, and further on while those may be only some of its events.

    Most logs start with a long run of views, and some are sorted or partitioned by kind.
    """
    kinds: dict[str, None] = {}
    for source, cells in _samples([(one, one.columns.index(name)) for one in inputs if name in one.columns]):
        kinds |= dict.fromkeys(categories(source.words(flat(cells))).dictionary.to_pylist())
        purchases = purchase_kinds(kinds)
        browsing = any(_BROWSING.fullmatch(loose(kind)) for kind in kinds)
        holds_other_things = not browsing and len(purchases) < len(kinds) and not loose(name).startswith("event")
        if (browsing and purchases) or holds_other_things:
            break
    return list(kinds)


def _samples(places: list[tuple[Input, int]]) -> Iterator[tuple[Input, pa.Array | pa.ChunkedArray]]:
    """From the cheapest up: the first rows of some files, and then the log's first stretch and its last."""
    for source, position in spread(places, SAMPLED_FILES):
        yield source, source.sample(position)
    stretches = [
        (source, position, span)
        for source, position in dict.fromkeys([places[0], places[-1]])
        for span in source.spans()
    ]
    for source, position, (span, rows) in spread(stretches, 2):
        if position < len(source.names) and not is_frame(span):  # a Dask DataFrame may be costly to compute
            for (cells,) in islice(Piece(source, (position,), span, rows).batches(), MOST_BATCHES):
                yield source, cells


def refuse_unnamed_events(inputs: Sequence[Input], used: Iterable[int]) -> None:
    """Fail if a column that is not read shows that some rows are views, which would all count as purchases.

    used: the positions of the columns that are read, in the first of the inputs.
    """
    source = inputs[0]
    for position in sorted(set(range(len(source.columns))) - set(used)):
        name = source.columns[position]
        if not may_name_events(name) or pa.types.is_nested(source.type_of(position)):
            continue
        try:
            kinds = sampled_kinds(inputs, name)
        except LogError:  # a column that is not read may hold anything
            continue
        if is_event_column(name, kinds):
            purchase = next(iter(purchase_kinds(kinds)), "KIND")
            raise LogError(
                f"{source.name}: the column {name!r} tells kinds of event apart ({', '.join(kinds[:8])}), and every "
                f"row would count as a purchase. Give event={name!r} and purchase={purchase!r} (--event, --purchase), "
                "or choose rows with where= (--where). To count several kinds as purchases, name them all."
            )


def checked_purchase(event: Any, purchase: Any, rating: Any) -> tuple[str, ...]:
    """The kinds that are purchases. There are none without an event column."""
    if event is None:
        if purchase is not None:
            raise SettingError("purchase names a kind of event. Name the column of those with event= (--event).")
        return ()
    if rating is not None:
        raise SettingError("A log of ratings has no kinds of event. Keep the rows that rate with where= (--where).")
    kinds = () if purchase is None else spelt(purchase)
    if not kinds or "" in kinds:
        raise SettingError(f"Say which value of {event!r} stands for a purchase, with purchase= (--purchase).")
    return kinds


def checked_weights(weights: Any, purchase: tuple[str, ...]) -> dict[str, float]:
    """The weights by kind in lower case."""
    if weights is None:
        return {}
    if not purchase:
        raise SettingError("event_weights needs the kinds of event. Give event= and purchase= (--event, --purchase).")
    if not isinstance(weights, Mapping):
        raise SettingError(f'event_weights must be a dict by kind, such as {{"view": 0.1}}, not {weights!r:.80}.')
    checked = {}
    for kind, weight in weights.items():
        (name,) = spelt([kind])
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise SettingError(f"The weight of the event {kind!r} must be a number from 0, not {weight!r}.")
        if name not in purchase:
            checked[name] = float(weight)
        elif weight != 1:
            raise SettingError(f"{kind!r} is a purchase, which weighs 1. Give the others' weights relative to that.")
    return checked


def refuse_misspelt_kinds(weights: Mapping[str, float], kinds: Iterable[str]) -> None:
    """Fail if a weight is for a kind that no row has, while a kind with a like name is left with its default."""
    unnamed = [kind for kind in kinds if kind not in weights]
    for name in sorted(weights.keys() - set(kinds)):
        meant = [kind for kind in unnamed if loose(name) in loose(kind)] or get_close_matches(name, unnamed, 1, 0.75)
        if meant:
            raise SettingError(
                f"event_weights names {name!r}, which no row has. Did you mean {meant[0]!r}? If not, give that kind a "
                "weight too (--event-weights)."
            )

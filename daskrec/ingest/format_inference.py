"""Decide once for a whole log what its values leave open one by one: decimal mark, day order and time unit."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ids.types import is_text
from daskrec.ingest import numbers, times
from daskrec.ingest.cleaning import Cleaner, blame
from daskrec.ingest.inputs import Input, spread
from daskrec.ingest.sources import Located
from daskrec.ingest.text.input import TextInput

_SMALL_BYTES = 2**22
_SAMPLED_FILES = 16
_MOST_DAYS = 25_000
_LONGER_UNIT = re.compile(r"day|week|month|year|date", re.IGNORECASE)
Places = list[tuple[Input, int]]


def settle(cleaner: Cleaner, located: Located) -> Cleaner:
    """The cleaner with its formats filled in, from the first rows or, while those are ambiguous, from further ones."""
    for i, role in enumerate(cleaner.roles):
        if role not in ("value", "rating", "time"):
            continue
        places = [(one, fields[i]) for one, fields in located]
        text = [(one, position) for one, position in places if is_text(one.type_of(position))]
        if role != "time":
            if cleaner.decimal is None and text:
                cleaner = replace(cleaner, decimal=_decimal(text))
        elif "%" not in (cleaner.time_format or ""):
            if cleaner.dayfirst is None and text:
                cleaner = replace(cleaner, dayfirst=_dayfirst(text))
            counted = [(one, position) for one, position in places if numbers.is_number(one.type_of(position))]
            if cleaner.time_format is None and (text or counted):
                sampled = spread(text, _SAMPLED_FILES) + spread(counted, 2)
                sample = np.concatenate([times.numbers_in(_start(*place)) for place in sampled])
                with blame(*sampled[0]):
                    cleaner = replace(cleaner, time_format=times.unit_of(sample))
                    if cleaner.time_format == "s":
                        _require_seconds(sample, *sampled[0])
    return cleaner


def _require_seconds(sample: np.ndarray, one: Input, position: int) -> None:
    """Small numbers are taken for seconds, unless the column's name says that they count something longer."""
    if np.abs(sample).max() < _MOST_DAYS and _LONGER_UNIT.search(one.columns[position]):
        raise LogError(
            f"its numbers, such as {sample[0]:g}, are too small to be dates. Say what they count with time_format= "
            "(--time-format): 'days', 'weeks' or 's', or '%Y' for years"
        )


def _decimal(places: Places) -> str | None:
    proofs, doubt = _investigate(places, lambda array: numbers.clues(numbers.with_marks(array)))
    if len(proofs) == 1:
        return next(iter(proofs))
    if doubt and not proofs:
        (one, position), value = doubt
        if one.usual_decimal and one.usual_decimal in value:
            return one.usual_decimal
        with blame(one, position):
            raise numbers.undecided(value)
    return None  # no marks so far, or files that differ: each value must then speak for itself


def _dayfirst(places: Places) -> bool | None:
    # A log that starts on 01/01/2024, or without times, shows no doubt at first but needs an order all the same.
    start = _start(*places[0])
    needed = start.null_count == len(start) or (is_text(start.type) and bool(times.numbered_days(start)))
    proofs, doubt = _investigate(places, lambda array: times.clues(times.numbered_days(array)), needed)
    if len(proofs) == 2:
        ((one, position), day) = proofs[True]
        ((other, _), month) = proofs[False]
        with blame(one, position):
            raise LogError(
                f"{day!r} has the day first, but {month!r}{'' if other is one else f' in {other.name}'} has the month "
                "first. A log has one order throughout (dayfirst=), so write all its dates in the same way"
            )
    if doubt and not proofs:
        (one, position), value = doubt
        if "." in value:  # nobody writes month.day.year
            return True
        with blame(one, position):
            raise times.undecided(value)
    return next(iter(proofs), None)


def _investigate(
    places: Places, clues: Callable[[pa.Array], tuple[dict, str | None]], needed: bool = False
) -> tuple[dict, Any]:
    """The proofs and one doubtful value, each with its place. If a proof is `needed`, read on until there is one."""
    proofs: dict[Any, Any] = {}
    doubts: dict[bool, Any] = {}

    def note(place: tuple[Input, int], array: pa.Array) -> None:
        with blame(*place):
            found, doubtful = clues(place[0].words(array)) if is_text(array.type) else ({}, None)
        for key, value in found.items():
            proofs.setdefault(key, (place, value))
        if doubtful:
            doubts.setdefault("," in doubtful or not place[0].usual_decimal, (place, doubtful))

    at_hand = [place for place in places if isinstance(place[0], TextInput)]
    for place in at_hand + spread([place for place in places if not isinstance(place[0], TextInput)], _SAMPLED_FILES):
        note(place, place[0].sample(place[1]))
    small = len(at_hand) == len(places) <= 64 and sum(getattr(one, "size", 0) for one, _ in places) < _SMALL_BYTES
    if not proofs and (doubts or small or needed):
        for place, array in _everything(places):
            note(place, array)
            if proofs:
                break
    return proofs, doubts.get(True) or doubts.get(False)


def _start(one: Input, position: int) -> pa.Array:
    sample = one.sample(position)
    with blame(one, position):
        return one.words(sample)


def _everything(places: Places) -> Iterator[tuple[tuple[Input, int], pa.Array]]:
    for one, position in places:
        for (array,) in one.scan([position]):
            yield (one, position), array

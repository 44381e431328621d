"""Compare the ids of a second source, such as a deny list or a new batch, with the ids that are known.

A program that holds ids as numbers damages them: 0101 loses its zero, and a long id is rounded. Either side may be the
damaged one. Such ids are refused and never merged, because the damage may have made two ids one.
"""

import logging
import math
from dataclasses import dataclass
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.sorted_ids import LONGEST_NUMBER, SortedIds
from daskrec.ids.types import TEXT, as_text, has_byte, labels
from daskrec.kernels.jit import Array

COUNTS = logging.getLogger("daskrec.matching")  # at the level DEBUG, how many ids matched

_SAFE_DIGITS = 15  # a float64, and so a spreadsheet, keeps this many
_SPREADSHEETS = Context(_SAFE_DIGITS, ROUND_DOWN), Context(_SAFE_DIGITS, ROUND_HALF_UP)
_SAMPLE = 32  # ids that tell whether all the long ids of one side have been rounded
_MOST_PAIRS = 256  # pairs of close numbers that are examined one by one


@dataclass(frozen=True)
class _Twins:
    """An id that did not match, the known id that it resembles, and what would explain the difference."""

    given: str
    known: str
    damage: str


def match_ids(
    ids: Any,
    known: SortedIds,
    source: str,
    side: str,
    *,
    exact_ids: bool = False,
    require_some: bool = False,
    report: bool = True,
) -> Array:
    """The code in `known` of each id, or −1 for one that is simply unknown.

    Raises LogError for an id that would match only if lost zeros or a float's rounding were undone.

    ids: canonical ones, or anything that `labels` takes.
    source: names the ids in messages, such as "the deny list". side: "user" or "item".
    exact_ids: the user says that ids which look alike really are different.
    require_some: also refuse ids of which none is known.
    report: log how many ids matched, which commands print. Turn it off for one partition of a source.
    """
    if not isinstance(ids, pa.Array) or ids.type not in (pa.int64(), TEXT):
        ids = labels(ids)
    codes = known.codes(ids)
    unmatched = codes < 0
    if not exact_ids and unmatched.any():
        unknown = ids if unmatched.all() else ids.filter(unmatched)
        twins = _find_twins(unknown, ids, known, side) or _find_lost_plus(unknown, known)
        if twins:
            raise LogError(
                f"The {side} {twins.given!r} in {source} does not match the log's {twins.known!r}, but would if "
                f"{twins.damage} were undone. One side has probably been held as numbers, as spreadsheets and "
                "pandas.read_csv do: export or read its ids again as text. If they really are different ids, give "
                "exact_ids=True (--exact-ids)."
            )
    if require_some and unmatched.all():
        examples = f"It has {_examples(ids)}, and the log has {_examples(known.take(np.arange(min(len(known), 3))))}"
        raise LogError(f"No {side} in {source} is in the log. {examples}. Check that it holds the {side} ids.")
    if report and COUNTS.isEnabledFor(logging.DEBUG):
        matched = len(np.unique(codes[~unmatched]))
        COUNTS.debug(f"Matched {matched:,} of the {pc.count_distinct(ids).as_py():,} {side}s in {source}")
    return codes


def _examples(ids: pa.Array) -> str:
    return ", ".join(f"{value!r:.40}" for value in ids[:1000].drop_null().unique()[:3].to_pylist()) or "no ids"


def _find_twins(unmatched: pa.Array, given: pa.Array, known: SortedIds, side: str) -> _Twins | None:
    """Look up every other way in which the unmatched numbers could be written among the known ids."""
    if not len(known):
        return None
    if unmatched.type != TEXT and not known.padded_widths:
        values = unmatched.drop_null().to_numpy()
        if max(int(values.max(initial=0)), -int(values.min(initial=0))) < 10**_SAFE_DIGITS:
            return None
    numbers = _numbers(unmatched)
    if not len(numbers):
        return None
    stripped = pc.utf8_lpad(pc.ascii_ltrim(numbers, "0"), 1, "0")
    for spelt in (stripped, *(pc.utf8_lpad(stripped, width, "0") for width in known.padded_widths)):
        codes = known.codes(spelt)
        if codes.max() >= 0:
            first = int(np.argmax(codes >= 0))
            return _Twins(numbers[first].as_py(), str(known.take(codes[[first]])[0].as_py()), "lost leading zeros")
        if twins := _find_rounded(numbers, spelt, given, known, side):
            return twins
    return None


def _find_lost_plus(unmatched: pa.Array, known: SortedIds) -> _Twins | None:
    """A telephone number such as +4917 loses its sign when it is held as a number."""
    pairs = []
    if unmatched.type == TEXT and has_byte(unmatched, "+"):
        signed = unmatched.filter(pc.match_substring_regex(unmatched, r"^\+[0-9]+$"))
        pairs.append((signed, pc.utf8_ltrim(signed, "+")))
    if known.type == TEXT and len(numbers := _numbers(unmatched)):
        pairs.append((numbers, pc.utf8_replace_slice(numbers, 0, 0, "+")))
    for given, respelt in pairs:
        found = np.flatnonzero(known.codes(respelt) >= 0)
        if len(found):
            return _Twins(given[found[0]].as_py(), respelt[found[0]].as_py(), "a lost plus sign")
    return None


def _numbers(ids: pa.Array) -> pa.Array:
    """As text, the ids that are written as numbers."""
    ids = ids.unique() if len(ids) > 1 else ids
    if ids.type != TEXT:
        return as_text(ids.drop_null())
    if len(ids) == 1 and not (ids[0].as_py() or "").lstrip("-")[:1].isdigit():
        return ids[:0]
    return ids.filter(pc.match_substring_regex(ids, rf"^-?[0-9]{{1,{LONGEST_NUMBER}}}(\.[0-9]+)?$"))


def _is_fragile(numbers: pa.Array) -> Array:
    """Whether a float could have changed each number: it is long, or has a fraction."""
    long = pc.binary_length(numbers).to_numpy() > _SAFE_DIGITS
    return long | pc.match_substring(numbers, ".").to_numpy(zero_copy_only=False)


def _find_rounded(numbers: pa.Array, spelt: pa.Array, given: pa.Array, known: SortedIds, side: str) -> _Twins | None:
    """A number and its rounding sort next to each other, so only the known ids on either side need a look."""
    fragile = np.flatnonzero(_is_fragile(spelt))
    if not len(fragile):
        return None
    places = known.places(spelt.take(fragile))
    rows = np.repeat(fragile, 2)
    codes = np.clip(np.stack([places - 1, places], axis=1).ravel(), 0, len(known) - 1)
    mine = spelt.take(rows).cast(pa.float64()).to_numpy()
    close = np.flatnonzero(np.abs(_as_floats(known.take(codes)) - mine) <= 2e-14 * np.abs(mine))
    for pair in close[:_MOST_PAIRS]:
        number = numbers[int(rows[pair])].as_py()
        code = int(codes[pair])
        twin = str(known.take([code])[0].as_py())
        around = known.take(np.arange(max(code - _SAMPLE // 2, 0), min(code + _SAMPLE // 2, len(known))))
        if Decimal(number) == Decimal(twin):
            return _Twins(number, twin, "lost zeros")
        if Decimal(number) in _roundings(twin) and not _is_chance(number, twin, around, given, side == "user"):
            return _Twins(number, twin, "the rounding of a float")
        if Decimal(twin) in _roundings(number) and not _is_chance(number, twin, around, around, False):
            return _Twins(number, twin, "the rounding of a float")
    return None


def _as_floats(ids: pa.Array) -> Array:
    """The value of each id, or NaN for one that is no number."""
    if ids.type != TEXT:
        return ids.to_numpy().astype(np.float64)
    numbers = _numbers(ids)
    return numbers.cast(pa.float64()).take(pc.index_in(ids, numbers)).to_numpy(zero_copy_only=False)


def _roundings(number: str) -> set[Decimal]:
    """What programs write for this number once they have held it as a float64."""
    found = {context.plus(Decimal(number)) for context in _SPREADSHEETS}
    nearest = float(number)
    decimals = len(number.partition(".")[2])
    if decimals or abs(nearest) >= 2**53:
        # pandas' default parser may miss the nearest float by a step.
        for value in (nearest, math.nextafter(nearest, math.inf), math.nextafter(nearest, -math.inf)):
            found |= {Decimal(text) for text in (repr(value), f"{value:.15g}", f"{value:.{decimals}f}")}
    return found


def _is_chance(number: str, twin: str, around: pa.Array, suspects: pa.Array, are_users: bool) -> bool:
    """Whether one id looks like a rounding of another only because the ids lie close together, as a counter's do.

    around: the known ids near `twin`. suspects: ids of the side that would be the rounded one.
    """
    gaps = [abs(Decimal(other) - Decimal(twin)) for other in _numbers(around).to_pylist() if other != twin]
    gap = min(gaps, default=Decimal("Infinity"))
    if gap > abs(Decimal(twin)) / 10**9:
        return False
    sample = _numbers(suspects[: 100 * _SAMPLE])
    sample = sample.filter(_is_fragile(sample))[:_SAMPLE].to_pylist()
    if not all(Decimal(other) in _roundings(other) for other in sample):
        return True
    # Among card numbers, one new customer in ten has a round number. It takes several of those to tell.
    return are_users and len(sample) < 3 and "." not in twin and max(gap, abs(Decimal(number) - Decimal(twin))) <= 10

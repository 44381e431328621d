"""Amounts and ratings as numbers, however a till or a spreadsheet spelt them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import flat, has_byte, is_text, to_text

# What exports write where a number or a time is absent. As ids, these are ids.
MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "\\n"])
_WORDS = {"true": 1.0, "false": 0.0, "inf": np.inf, "+inf": np.inf, "-inf": -np.inf}
_WORDS |= {word + "inity": value for word, value in _WORDS.items() if "inf" in word}
_SIGNED = re.compile(r"(\(|[-+])? ?[$€£¥₹]? ?(-)?([0-9.,][0-9.,' ]*?(?:e[-+]?[0-9]+)?) ?[$€£¥₹]? ?([-)])?")
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{group}' ])(?:[0-9]{{2,3}}\1)*[0-9]{{3}})(?:[{mark}][0-9]*)?(?:e[-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
# Follows a cell that was stored as a number in a column of text. It is white space, so it is no part of an id.
TYPED = "\x1f"
Readings = dict[str, float]


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def to_numbers(array: pa.Array, decimal: str | None, usual: str | None = None, dtype: type = np.float32) -> np.ndarray:
    """A column as floats, NaN where it has none.

    decimal: the decimal mark of the whole log, if that is settled. If not, 1.234 is read by what the other values
    here show, or else by `usual`, the mark that its kind of file has unless shown otherwise.
    """
    array = flat(array)
    kind = array.type
    target = pa.from_numpy_dtype(dtype)
    if is_text(kind):
        text = to_text(array)
        if decimal == "." or not has_byte(text, "."):
            try:
                text[:64].cast(target)  # failing on every row is slow
                return text.cast(target).to_numpy(zero_copy_only=False)
            except pa.ArrowInvalid:
                pass
        distinct = text.dictionary_encode()
        numbers = _read_all(distinct.dictionary.to_pylist(), decimal, usual)
        array = pa.array(numbers, pa.float64()).take(distinct.indices)
    elif pa.types.is_decimal(kind):
        array = array.cast(pa.float64())
    elif not (is_number(kind) or kind in (pa.bool_(), pa.null())):
        raise LogError(f"its values are of type {kind}, not numbers. Name another column")
    return array.cast(target, safe=False).to_numpy(zero_copy_only=False)


@lru_cache(2**16)
def readings(text: str) -> Readings:
    """The number under each decimal mark with which `text` is one. Empty if it is no number at all."""
    if text.endswith(TYPED) and (found := readings(text[:-1])).keys() >= {"."}:
        return dict.fromkeys(".,", found["."])
    text = unicodedata.normalize("NFKC", text[:400]).strip().lower().replace("−", "-").replace("’", "'")
    if text in MISSING or text in _WORDS:
        return dict.fromkeys(".,", _WORDS.get(text, np.nan))
    match = _SIGNED.fullmatch(text)
    if not match or len(text) >= 400:
        return {}
    before, inner, digits, after = match.groups()
    signs = f"{before or ''}{inner or ''}{after or ''}"
    if signs not in ("", "+", "-", "()") or not any(map(str.isdigit, digits.partition("e")[0])):
        return {}
    found = {}
    for mark, pattern in _DIGITS.items():
        if spelt := pattern.fullmatch(digits):
            number = float(digits.replace(spelt[1] or " ", "").replace(mark, "."))
            found[mark] = -number if signs in ("-", "()") else number
    return found


def clues(texts: Iterable[str]) -> tuple[dict[str, str], str | None]:
    """A value that proves each decimal mark in use, and a value whose meaning depends on the mark."""
    proofs: dict[str, str] = {}
    doubtful = None
    for text in texts:
        found = readings(text)
        if len(found) == 1:
            proofs.setdefault(next(iter(found)), text)
        elif found and found["."] != found[","] and not np.isnan(found["."]):
            doubtful = doubtful if doubtful and "," in doubtful else text
    return proofs, doubtful


def typed_number(number: float) -> str:
    """The text of a stored number in a column that also holds text. It keeps its value under either decimal mark."""
    return f"{number}{TYPED}"


def with_marks(array: pa.Array) -> list[str]:
    """The distinct values of a text column that can say something about the decimal mark."""
    distinct = to_text(flat(array)).unique()
    return distinct.filter(pc.match_substring_regex(distinct, "[.,]")).to_pylist()


def undecided(text: str) -> LogError:
    found = readings(text)
    return LogError(
        f"{text!r} may be {found['.']:g} or {found[',']:g}, and the other values do not tell which. "
        "Name the decimal mark with decimal='.' or decimal=',' (--decimal)"
    )


def _read_all(texts: list[str], decimal: str | None, usual: str | None) -> list[float]:
    mark = decimal
    if mark is None:
        proofs, doubtful = clues(texts)
        if doubtful and len(proofs) != 1 and (proofs or usual is None or usual not in doubtful):
            raise undecided(doubtful)
        mark = next(iter(proofs), usual or ".")
    numbers = []
    for text in texts:
        found = readings(text)
        if not found:
            raise LogError(f"{text!r:.80} is not a number. Correct it, or name another column")
        if decimal and decimal not in found:
            raise LogError(
                f"{text!r} does not have the decimal mark {decimal!r}. Correct it, or set decimal= (--decimal)"
            )
        numbers.append(found[mark] if mark in found else next(iter(found.values())))
    return numbers

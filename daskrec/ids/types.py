"""Ids are labels. These functions give each label one form, whatever type it was stored or typed in.

The canonical form is int64 where every id at hand is a plain integer that fits, and text otherwise. The two agree:
the text of the integer 17850 is "17850", and no other text stands for it.
"""

import os
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.arrow_streams import gathered, is_stream

TEXT = pa.large_string()
_TEXT_TYPES = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")
_INTEGER = "(0|-?[1-9][0-9]*)"
_PLAIN = re.compile(_INTEGER)
_SCIENTIFIC = r"-?[0-9]([.,][0-9]+)?[eE]\+[0-9]{1,3}"
_EXACT_BELOW = {16: 2**11, 32: 2**24, 64: 2**53}


def canonical(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Any Arrow array as int64 or canonical text. Nulls stay, and NaN and blank text become null."""
    array = flat(array)
    kind = array.type
    if kind == pa.int64():
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.int64())
    if pa.types.is_integer(kind):
        fits = kind != pa.uint64() or pc.max(array).as_py() < 2**63
        return array.cast(pa.int64() if fits else TEXT)
    if pa.types.is_floating(kind):
        return _from_floats(array)
    if pa.types.is_decimal(kind):
        if kind.bit_width < 128:  # Arrow casts and encodes only the wider kinds
            array = array.cast(pa.decimal128(kind.precision, kind.scale))
        try:
            return array.cast(pa.int64())
        except pa.ArrowInvalid:
            distinct = array.dictionary_encode()
            return _from_text(pa.array(map(_spell, distinct.dictionary.to_pylist()), TEXT).take(distinct.indices))
    if pa.types.is_nested(kind):
        raise LogError(f"values of type {kind} cannot be ids; an id is one number or one piece of text")
    return _from_text(to_text(array))


def labels(values: Any) -> pa.Array:
    """`canonical` for the ids in a query: one id, or a list, set, array, Series, Index or Arrow stream of them."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _refuse_flags() if pa.types.is_boolean(values.type) else canonical(values)
    if not isinstance(values, list | str | np.ndarray) and is_stream(values):
        values = gathered(values)
        if isinstance(values, pa.ChunkedArray) or values.num_columns == 1:
            return labels(values[0] if isinstance(values, pa.Table) else values)
    if isinstance(values, pa.Table) or getattr(values, "ndim", 1) > 1:
        raise LogError(f"ids must be one flat list, not a table of shape {values.shape}; pass one column")
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    if hasattr(values, "dtype"):
        if values.ndim == 0:
            return labels(values[()])
        if values.dtype != object:
            try:
                return labels(pa.array(values, from_pandas=True))
            except (pa.ArrowException, OverflowError):
                pass  # categories of mixed types
    values = list(values)
    kinds = set(map(type, values))
    if kinds <= {int} and (not values or (min(values) >= -(2**63) and max(values) < 2**63)):
        return pa.array(values, pa.int64())
    if kinds != {str}:
        values = [_spell(value) for value in values]
    elif len(values) <= 32 and all(value[:1].isalpha() and not value[-1].isspace() for value in values):
        return pa.array(values, TEXT)
    return _from_text(pa.array(values, TEXT))


def as_text(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Canonical ids as text, the form in which ids of either type compare."""
    return array if array.type == TEXT else array.cast(TEXT)


def alike(*arrays: pa.Array) -> list[pa.Array]:
    """Canonical arrays in one type: as they are if all are integers, else as text."""
    return list(arrays) if all(array.type == pa.int64() for array in arrays) else [as_text(a) for a in arrays]


def narrow(labels: pa.Array) -> pa.Array:
    """A complete set of canonical ids as users get them back: int64, else uint64, if all fit; else text."""
    labels = flat(labels)
    if pa.types.is_integer(labels.type):
        return labels
    labels = as_text(labels)
    if _plain_integers(labels):
        for kind in (pa.int64(), pa.uint64()):
            try:
                return labels.cast(kind)
            except pa.ArrowInvalid:
                continue
    return labels


def flat(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array of plain values: no chunks, dictionary or extension type."""
    if isinstance(array, pa.ChunkedArray):
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        return flat(array.dictionary_decode())
    if isinstance(array, pa.ExtensionArray):
        if array.type.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in array.to_pylist()], TEXT)
        return array.storage
    return array


def is_text(kind: pa.DataType) -> bool:
    """Whether values of this type are strings or bytes."""
    return str(getattr(kind, "value_type", kind) if pa.types.is_dictionary(kind) else kind) in _TEXT_TYPES


def to_text(array: pa.Array) -> pa.Array:
    """Any values as text, just as they are."""
    try:
        return array.cast(TEXT)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise LogError(f"its values, of type {array.type}, are neither numbers nor UTF-8 text") from None


def nullify(array: pa.Array, where: pa.Array) -> pa.Array:
    """Null where `where` is true. A slice is copied first, because pyarrow 22's if_else corrupts sliced text."""
    return pc.if_else(where, pa.scalar(None, array.type), pa.concat_arrays([array]) if array.offset else array)


def has_byte(text: pa.Array, character: str) -> bool:
    """Whether a large_string array holds this byte anywhere. Far cheaper than looking at each value."""
    return bool(len(text) and (text_bytes(text)[1] == ord(character)).any())


def _spell(value: Any) -> str | None:
    """The text of one Python or NumPy value."""
    if isinstance(value, str) or value is None:
        return value
    if isinstance(value, bool | np.bool_):
        _refuse_flags()
    if isinstance(value, os.PathLike):
        raise LogError(f"{str(value)!r} is a path, where ids are expected. daskrec.read_ids(path) reads them from it.")
    if isinstance(value, float | np.floating | bytes):
        return as_text(canonical(pa.array([value])))[0].as_py()
    if isinstance(value, Decimal):
        return (
            str(int(value)) if value.is_finite() and value == int(value) else None if value.is_nan() else f"{value:f}"
        )
    if isinstance(value, pa.Scalar):
        return _spell(value.as_py())
    if isinstance(value, Iterable):
        raise LogError(f"{value!r:.60} cannot be an id; an id is one number or one piece of text")
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


def _refuse_flags() -> NoReturn:
    raise LogError("True and False are not ids. Select the ids with the mask first, as in ids[mask].")


def _from_floats(array: pa.Array) -> pa.Array:
    numbers = array.to_numpy(zero_copy_only=False)
    inexact = np.abs(numbers) >= _EXACT_BELOW[array.type.bit_width]
    if inexact.any():
        raise _inexact(repr(float(numbers[inexact][0])))
    missing = np.isnan(numbers)
    whole = pa.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing if missing.any() else None)
    fraction = (numbers != np.trunc(numbers)) & ~missing
    if not fraction.any():
        return whole
    text = array.cast(TEXT)
    digits = pc.utf8_length(pc.ascii_ltrim(pc.replace_substring(text.filter(fraction), ".", ""), "-0"))
    if pc.max(digits).as_py() >= np.finfo(numbers.dtype).precision:
        raise _inexact(text.filter(fraction)[int(digits.to_numpy().argmax())].as_py())
    return pc.if_else(fraction, text, as_text(whole))


def _inexact(value: str) -> LogError:
    return LogError(
        f"the id {value} is a floating-point number too long to be exact, so different ids may have been merged. "
        "Export the ids again as integers or text, or have pandas read them with dtype=str"
    )


def text_bytes(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of a text array, from 0, and the bytes that they index."""
    _, offsets, data = text.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    data = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return (offsets - offsets[0] if offsets[0] else offsets), data


def _from_text(text: pa.Array) -> pa.Array:
    """Canonical ids from text. A look at the raw bytes skips most rules, which is far cheaper than applying them."""
    if text.null_count == len(text):
        return pa.nulls(len(text), pa.int64())
    offsets, data = text_bytes(text)
    signed = data.view(np.int8)  # bytes outside ASCII, which may be spaces too, are negative
    lowest = signed.min() if len(data) else 0
    if lowest <= ord(" "):
        text = pc.utf8_trim_whitespace(text)
        offsets, data = text_bytes(text)
    if np.count_nonzero(offsets[1:] == offsets[:-1]) > 0:
        text = nullify(text, pc.equal(pc.binary_length(text), 0))
    if lowest <= ord(".") and (data == ord(".")).any():
        text = _without_point_zero(text)
    if lowest <= ord("+") and (data == ord("+")).any():
        text = _without_exponents(text)
    if _plain_integers(text):
        try:
            return text.cast(pa.int64())
        except pa.ArrowInvalid:
            pass  # beyond 64 bits
    return text


def _plain_integers(text: pa.Array) -> bool:
    """Whether every id is written as Python would print an integer of at most 20 characters."""
    if text.null_count:
        text = text.drop_null()
    if not len(text):
        return True
    if not _PLAIN.fullmatch(text[0].as_py()):
        return False
    offsets, data = text_bytes(text)
    lengths = np.diff(offsets)
    if data.max() > ord("9") or lengths.max() > 20 or lengths.min() == 0:
        return False
    if data.min() < ord("0"):
        return pc.all(pc.match_substring_regex(text, f"^{_INTEGER}$")).as_py()
    return not ((data[offsets[:-1]] == ord("0")) & (lengths > 1)).any()


def _without_point_zero(text: pa.Array) -> pa.Array:
    """17850.0 is 17850, written by a program that held it as a float."""
    floats = pc.match_substring_regex(text, rf"^{_INTEGER}\.0+$")
    if not pc.any(floats).as_py():
        return text
    whole = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    for value in whole.filter(pc.and_(floats, pc.greater(pc.binary_length(whole), 15))).unique().to_pylist():
        if abs(Decimal(value)) >= 2**53:
            raise _inexact(f"{value}.0")
    return pc.if_else(floats, whole, text)


def _without_exponents(text: pa.Array) -> pa.Array:
    """Spell out 1.7850e+04 and R's 1e+05, which are exact, and refuse 4.71E+12, which has lost its last digits."""
    found = text.filter(pc.match_substring_regex(text, f"^{_SCIENTIFIC}$")).unique()
    if not len(found):
        return text
    spelt = []
    for value in found.to_pylist():
        number = Decimal(value.replace(",", "."))
        if int(number.as_tuple().exponent) > 0 and not re.fullmatch(r"[1-9]e\+0[5-9]", value):
            raise LogError(
                f"the id {value!r} has been rounded, as spreadsheets do to long numbers, so different ids may have "
                "been merged. Export the data again with this column formatted as text"
            )
        if abs(number) >= 2**53:
            raise _inexact(value)
        spelt.append(str(int(number)) if number == int(number) else value)
    return pc.coalesce(pa.array(spelt, TEXT).take(pc.index_in(text, found)), text)

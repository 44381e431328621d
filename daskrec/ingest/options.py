"""The reading options that logs, side tables and id lists share."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from daskrec.errors import SettingError

TIME_UNITS = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 1e-3, "days": 86_400 * 10**6, "weeks": 7 * 86_400 * 10**6}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "spaces": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class Options:
    """How a file is to be read. An option that is None is found from the data."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    quoted: bool | None = None
    encoding: str | None = None
    missing: Sequence[str] | None = None
    sheet: str | int | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    time_format: str | None = None
    allow_copies: bool | None = None

    @classmethod
    def check(cls, **given: Any) -> Self:
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            raise SettingError(f"There is no reading option {name!r}. The options are {', '.join(known)}.")
        given = {name: value for name, value in given.items() if value is not None}
        if isinstance(given.get("separator"), str):
            given["separator"] = _SEPARATOR_NAMES.get(given["separator"], given["separator"])
        if "missing" in given:
            given["missing"] = sorted(map(str, listed(given["missing"])))
        for name, value in given.items():
            valid, wanted = _RULES.get(name, (lambda _: True, ""))
            if not valid(value):
                raise SettingError(f"{name} must be {wanted}, not {value!r}.")
        return cls(**given)

    @property
    def empty_cells(self) -> tuple[str, ...]:
        """Databases write \\N for no value, and spreadsheets #N/A or #REF! where a lookup found none."""
        return ("", "\\N", "#N/A", "#REF!", *(self.missing or ()))

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def listed(given: Any) -> list[Any]:
    """The values of an option that takes none, one, or a collection of them, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def _is_encoding(name: Any) -> bool:
    try:
        "a".encode(name)
        return codecs.lookup(name).name not in ("idna", "punycode")
    except (LookupError, TypeError, ValueError):
        return False


_FLAG = (lambda value: isinstance(value, bool), "True or False")
_RULES: dict[str, tuple[Any, str]] = {
    "separator": (
        lambda value: isinstance(value, str) and value.isascii() and value and not set(value) & set('"\r\n\0'),
        "one or more ASCII characters, such as ';', '::', 'tab' or 'space'",
    ),
    "header": _FLAG,
    "quoted": _FLAG,
    "dayfirst": _FLAG,
    "allow_copies": _FLAG,
    "skip_rows": (lambda value: type(value) is int and value >= 0, "a whole number, 0 or more"),
    "encoding": (_is_encoding, "the name of a text encoding, such as 'utf-8', 'cp1252' or 'cp932'"),
    "sheet": (lambda value: type(value) in (str, int), "a sheet's name or 0-based position"),
    "decimal": (lambda value: value in (".", ","), "'.' or ','"),
    "time_format": (
        lambda value: isinstance(value, str) and (value in (*TIME_UNITS, "excel") or "%" in value),
        f"a pattern such as '%d.%m.%Y %H:%M', or one of {', '.join(TIME_UNITS)} and excel",
    ),
}

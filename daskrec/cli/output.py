"""Print results to stdout and notes to stderr. Users' text is shown as text: never as markup or control codes."""

import json
import math
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object, lines: bool = False) -> str:
    """Text with its control characters spelt out, apart from line breaks if `lines`."""
    return _CONTROL.sub(lambda found: found[0] if lines and found[0] == "\n" else ascii(found[0])[1:-1], str(value))


def say(text: str = "") -> None:
    """Print a result. Characters that the output's encoding lacks are written as escapes."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text, lines=True).encode(encoding, "backslashreplace").decode(encoding))


def note(text: str) -> None:
    """Print a remark on stderr, where it does not mix with results."""
    print(printable(text, lines=True), file=sys.stderr, flush=True)


def command_line(*words: str) -> str:
    """A daskrec command as it is typed into this system's shell."""
    return printable((subprocess.list2cmdline if os.name == "nt" else shlex.join)(["daskrec", *words]))


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), allow_nan=False))


def _plain(value: Any) -> Any:
    """A value in JSON's own types. Missing and infinite numbers become null."""
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if _missing(value):
        return None
    if isinstance(value, str | int | float):
        return value
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def _missing(value: Any) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns, numbers to the right. Nothing is wrapped or cut, so that ids can be copied."""
    from rich.cells import cell_len

    rows = list(rows)
    numeric = [all(isinstance(row[i], int | float) or _missing(row[i]) for row in rows) for i in range(len(header))]
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(cell_len(row[i]) for row in cells) for i in range(len(header))]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (gap + cell if right else cell + gap for cell, gap, right in zip(row, gaps, numeric, strict=True))
        say("  ".join(padded).rstrip())


def _cell(value: Any) -> str:
    return "" if _missing(value) else f"{value:.4f}" if isinstance(value, float) else printable(value)


def print_frame(frame: "pd.DataFrame", as_json: bool = False) -> None:
    records = frame.to_dict("records")
    if as_json:
        print_json(records)
    else:
        print_table(list(frame.columns), [list(record.values()) for record in records])

"""Tell the row of totals that ends a spreadsheet from a product that is called Total."""

import math

import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import TEXT
from daskrec.ingest.inputs import loose
from daskrec.ingest.numbers import is_number

_LABELS = frozenset(
    ["total", "totals", "grandtotal", "sum", "summe", "gesamt", "gesamtergebnis", "totaal", "totale", "合計", "総計"]
)


def ends_with_totals(table: pa.Table, source: str) -> bool:
    """Whether the last row sums up the others. The first column holds the ids, which may be missing.

    There are two signs: its numbers are the sums of those above it, and it does not look like the other rows. With
    both it is a row of totals, with neither it is a product, and with one the user is asked.
    """
    if len(table) < 2 or table.column(0).type != TEXT:
        return False
    above = table[:-1]
    label, *cells = (column[-1].as_py() for column in table.columns)
    if label is None or loose(label).rstrip(":") not in _LABELS or any(isinstance(cell, str) for cell in cells):
        return False
    columns = list(zip(above.columns[1:], cells, strict=True))
    numbers = [(column, cell) for column, cell in columns if cell is not None and is_number(column.type)]
    adds_up = any(math.isclose(pc.sum(column).as_py() or 0, cell, rel_tol=1e-4) for column, cell in numbers if cell)
    among_codes = pc.all(pc.match_substring_regex(above.column(0), r"\d")).as_py()
    lacks_text = any(column.type == TEXT and not column.null_count for column, _ in columns)
    if not numbers:
        return bool(among_codes)
    if adds_up and (among_codes or lacks_text):
        return True
    if adds_up or among_codes:
        raise LogError(
            f"{source}: its last row, {label!r}, may be a row of totals or have an id of that name. To leave it out, "
            f"set missing=[{label!r}] (--table-option missing={label}). To keep it, move it above another row."
        )
    return False

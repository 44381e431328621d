"""Where a table starts among the first rows of a file or sheet, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from daskrec.ingest.inputs import loose
from daskrec.ingest.numbers import MISSING, readings
from daskrec.ingest.times import is_date

Cells = list[str]
_WORDS = (
    "user|customer|cust|client|member|account|household|shopper|buyer|visitor|person|kunden?|cliente|klant|"
    "item|product|prod|article|artikel|produkt|produit|producto|stock|sku|ean|upc|gtin|asin|isbn|barcode|movie|film|"
    "artist|track|order|invoice|u?u?id|iid|code|key|no|nr|num|number|nummer|numero|ref|name|title|email|category|"
    "quantity|qty|amount|value|rating|count|price|date|time|timestamp|顧客|会員|商品|番号|コード"
)
_NAME = re.compile(rf"(?:(?:{_WORDS})s?\.?){{1,4}}")


@dataclass(frozen=True)
class Start:
    """The `row` at which a table starts, and whether that row is a `header`, or None where nothing tells."""

    row: int
    header: bool | None


def is_name(cell: str) -> bool:
    """Whether this is what people call a column."""
    return bool(_NAME.fullmatch(loose(cell[:80])) or re.search(r"[a-z]([_ ](?i:id)|I[dD])\s*$", cell[-8:]))


def named_row(rows: Sequence[Cells], wanted: Sequence[str]) -> int | None:
    """The first row that has all the wanted names."""
    names = set(map(loose, wanted))
    return next((i for i, row in enumerate(rows) if names <= set(map(loose, row))), None) if names else None


def usual_width(rows: Sequence[Cells]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    counts = Counter(len(row) for row in rows if _filled(row) and not _is_comment(row))
    counts = counts or Counter(map(len, rows))
    return max(counts.items(), key=lambda pair: (pair[1], pair[0]), default=(0, 0))


def find_start(rows: Sequence[Cells], wanted: Sequence[str], header: bool | None) -> Start:
    """Where the table starts among `rows`, not all of which are blank. A row that looks like data is never a title."""
    if header is not False and (row := named_row(rows, wanted)) is not None:
        return Start(row, True)
    width = usual_width(rows)[0]
    filled = [i for i, row in enumerate(rows) if _filled(row)]
    most = max(_filled(rows[i]) for i in filled)
    body = next((i for i in filled if not _is_title(rows[i], width, most)), filled[0])
    if header is False:
        return Start(body, False)
    below = [row for row in rows[body + 1 :] if _filled(row)]
    if below and _filled(rows[body]) < _filled(below[0]) - 1 and _is_header(below[0], below[1:]):
        return Start(rows.index(below[0], body + 1), True)  # the row above only groups the columns
    return Start(body, header or _is_header(rows[body], below))


def _filled(row: Cells) -> int:
    return sum(1 for cell in row if cell.strip())


def _is_comment(row: Cells) -> bool:
    return bool(row) and row[0].startswith(("# ", "##", "% ", "// ", "```"))


def _is_title(row: Cells, width: int, most: int) -> bool:
    if _is_comment(row) and (len(row) != width or not any(map(is_name, row[1:]))):
        return True
    cells = [cell for cell in row if cell.strip()]
    if len(cells) == 1 and most > 1:
        return not _is_value(cells[0]) and (len(row) != width or most > 2 or " " in cells[0].strip())
    fits = len(row) == width or (len(row) == width - 1 and any(map(is_name, row)))
    prose = " " in cells[0].strip() or cells[0].rstrip().endswith(":") or not re.search(r"\d", "".join(cells))
    return not fits and prose and not _is_value(cells[0]) and sum(map(_is_value, cells)) <= 1


def _is_value(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and (bool(readings(cell)) or is_date(cell))


def _is_header(first: Cells, below: Sequence[Cells]) -> bool | None:
    columns = [
        (cell.strip(), [row[i].strip() for row in below if i < len(row) and row[i].strip()])
        for i, cell in enumerate(first)
        if cell.strip().lower() not in MISSING
    ]
    names = sum(is_name(cell) and not any(is_name(other) for other in column[:5]) for cell, column in columns)
    values = sum(_is_value(cell) for cell, _ in columns)
    if values:
        # Years and positions can head the columns of a feature table.
        return bool(names and is_name(first[0]) and first[0].strip() not in columns[0][1])
    if names:
        return True
    if any(cell in column for cell, column in columns):
        return False
    shapes = [
        (any(map(str.isdigit, cell)), _shape(cell) in map(_shape, column))
        for cell, column in columns
        if column and all(any(map(str.isdigit, other)) or other.lower() in MISSING for other in column)
    ]
    if any(digits and same for digits, same in shapes):
        return False
    return True if any(not same for _, same in shapes) else None


def _shape(cell: str) -> str:
    """C-1042 and C-77 have one shape, and so do two hexadecimal ids."""
    return "hex" if re.fullmatch(r"[0-9a-fA-F-]{8,}", cell) else re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", cell))

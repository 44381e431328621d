"""One sheet of a small workbook, read at once through python-calamine."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from daskrec.errors import LogError
from daskrec.ids.types import TEXT, canonical
from daskrec.ingest.files import File
from daskrec.ingest.headers import find_start, named_row
from daskrec.ingest.inputs import Arrays, Input, Piece, loose
from daskrec.ingest.numbers import typed_number
from daskrec.ingest.options import Options
from daskrec.storage.blocks import BlockRef

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 50 * 10**6
Sheet = list[list[Any]]


@dataclass(eq=False)
class ExcelInput(Input):
    table: pa.Table | None

    @classmethod
    def open(cls, file: File, options: Options, wanted: Sequence[str]) -> Self | None:
        """Read the sheet. The result is None if the workbook is empty."""
        sheets = {name: rows[options.skip_rows or 0 :] for name, rows in _sheets(file, options.sheet).items()}
        sheets = {name: [row for row in rows if any(map(_text, row))] for name, rows in sheets.items()}
        tops = {name: [[_text(cell) for cell in row] for row in rows[:64]] for name, rows in sheets.items() if rows}
        if not tops:
            return None
        fitting = [name for name, top in tops.items() if named_row(top, wanted) is not None]
        fitting = fitting or [name for name, top in tops.items() if sum(map(bool, top[-1])) > 1] or list(tops)
        if len(fitting) > 1:
            raise LogError(f"{file.name}: the sheets {fitting} could each be meant. Name one with sheet= (--sheet).")
        top = tops[fitting[0]]
        start = find_start(top, wanted, options.header)
        names = [(start.header and cell) or str(i) for i, cell in enumerate(top[start.row])]
        rows = sheets[fitting[0]][start.row + bool(start.header) :]
        if start.header and not all(map(str.isdecimal, names)):  # tables pasted end to end repeat their header
            rows = [row for row in rows if row != sheets[fitting[0]][start.row]]
        table = pa.table([_column([row[i] for row in rows], options.empty_cells) for i in range(len(names))], names)
        return cls(file.name, names, table, headed=start.header)

    def pieces(self, fields: Sequence[int], weight: float) -> list[Piece]:
        bare = replace(self, table=None)
        return [Piece(bare, tuple(fields), BlockRef.of(table), rows, weight) for table, rows in self.spans()]

    def spans(self, weight: float = 1.0) -> list[tuple[Any, int]]:
        return [(self.table, len(self.table))] if self.table else []

    def read(self, fields: list[int], span: pa.Table) -> Iterator[Arrays]:
        yield [span.column(i) for i in fields]

    def head(self, fields: list[int]) -> Arrays:
        return [column[:4096] for column in next(self.read(fields, self.table))]

    def ids(self, array: pa.Array | pa.ChunkedArray) -> pa.Array:
        if pa.types.is_floating(array.type) and (largest := pa.compute.max(array).as_py() or 0) >= 1e15:
            raise LogError(
                f"the id {largest:.0f} is stored as a number, of which a spreadsheet keeps 15 digits, so different ids "
                "may have been merged. Export the data again with this column formatted as text"
            )
        return canonical(array)


def _sheets(file: File, sheet: str | int | None) -> dict[str, Sheet]:
    try:
        from python_calamine import CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise LogError(f"{file.name}: reading workbooks takes an extra: pip install 'daskrec[excel]'") from None
    if file.size > MAX_BYTES:
        raise LogError(f"{file.name}: workbooks are limited to {MAX_BYTES // 10**6} MB. Save the sheet as CSV.")
    with file.open() as handle:
        book = CalamineWorkbook.from_filelike(io.BytesIO(handle.read()))
        # Add-ins keep their own data in "very hidden" sheets, which Excel does not show in any list.
        names = [found.name for found in book.sheets_metadata if found.visible != SheetVisibleEnum.VeryHidden]
        if sheet is not None:
            chosen = [name for name in book.sheet_names if loose(name) == loose(str(sheet)) and isinstance(sheet, str)]
            chosen = chosen or (names[int(sheet) : int(sheet) + 1] if str(sheet).isdecimal() else [])
            if not chosen:
                raise LogError(f"{file.name}: there is no sheet {sheet!r}. Its sheets are {names}.")
            names = chosen[:1]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        return {name: found.to_python(skip_empty_area=False) for name, found in sheets.items()}


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # Beyond 15 digits a number has been rounded, and is spelt so that it shows.
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.14E}"
    return "" if cell is None else str(cell).strip()


def _column(cells: list[Any], missing: Sequence[str]) -> pa.Array:
    """Numbers if all cells are, else text, which is read as that of a CSV file would be."""
    cells = [None if _text(cell) in missing else cell for cell in cells]
    if all(cell is None or type(cell) in (int, float) for cell in cells):
        whole = all(cell is None or (float(cell).is_integer() and abs(cell) < 1e15) for cell in cells)
        return pa.array([cell and float(cell) for cell in cells], pa.float64()).cast(
            pa.int64() if whole else pa.float64()
        )
    return pa.array([_among_text(cell) for cell in cells], TEXT)


def _among_text(cell: Any) -> str | None:
    if isinstance(cell, float) and not cell.is_integer():
        return typed_number(cell)
    return None if cell is None else _text(cell)

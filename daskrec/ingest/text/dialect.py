"""How a text file is written, from its first lines. The standard library's csv module tries each separator."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from daskrec.errors import LogError
from daskrec.ingest.headers import Cells, find_start, named_row, usual_width
from daskrec.ingest.options import Options
from daskrec.ingest.text.decoding import decode, encoding_of

UNIT = "\x1f"  # stands in for a separator of several characters, and separates nothing in a file of one column
_SEPARATORS = ("\t", "::", ";", "|", "\x01", ",")
_LISTED = re.compile(r"[\t;|\x01]|::|[^\d],|,[^\d]|,[^ \r\n]*[^\d \r\n]")
_SAMPLE_ROWS = 64
_BLANK = " \t\r\n,;|\x1a"
MAX_COLUMNS = 2**16


@dataclass(frozen=True)
class Dialect:
    """How a text file is written.

    skip: the lines before the first data row.
    padded: spaces follow each separator. escaped: a quote inside quotes is written \\", as Spark does.
    """

    encoding: str
    separator: str
    quoted: bool
    padded: bool
    escaped: bool
    width: int
    skip: int

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator) == 1 else UNIT

    @property
    def code_unit(self) -> int:
        """The bytes in a line break."""
        return len("\n".encode(self.encoding)) if self.encoding[:6] in ("utf-16", "utf-32") else 1


@dataclass(frozen=True)
class Sniffed:
    """What a file's first lines show.

    header: its cells, if there is one. certain: whether that is known. rows: the first rows of data.
    """

    dialect: Dialect
    header: Cells | None
    certain: bool
    rows: list[Cells]


def sniff(sample: bytes, whole: bool, options: Options, wanted: Sequence[str], spaces: bool) -> Sniffed | None:
    """Find the dialect and the header in a file's first bytes, or return None if they hold nothing.

    whole: the sample is all of the file. spaces: they may separate columns.
    """
    encoding = encoding_of(sample, options.encoding)
    text = decode(sample, encoding).lstrip("\ufeff")
    if not whole:
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    _require_table(text)

    skip = options.skip_rows or 0
    lines = enumerate(io.StringIO(text, newline=""))
    numbered = list(islice(((i, line) for i, line in lines if i >= skip and line.strip(_BLANK)), 4 * _SAMPLE_ROWS))
    hint = re.fullmatch(r'"?sep=(.)"?\s*', numbered[0][1]) if numbered else None
    numbered = numbered[1:] if hint else numbered
    if not numbered:
        return None
    text = "".join(line for _, line in numbered)
    given = options.separator or (hint and hint[1])
    escaped = bool(re.search(r'[^\\]\\"[^",;\t|\r\n]', text))
    if escaped:
        text = text.replace('\\"', '""')
    separator, quoted, rows, ends = _choose(text, given, options.quoted, wanted, spaces)
    if not whole and len(rows) > 2:
        rows = rows[:-1]  # it may end inside quotes
    if not any(cell.strip() for row in rows for cell in row):
        raise LogError("its first rows hold nothing but empty cells. If data follows, set skip_rows=")
    start = find_start(rows, wanted, options.header)
    first = start.row + (start.header is True)
    if start.header and rows[first:] and re.fullmatch(r"[ :+|]*-[- :+|]*-[- :+|]*", "".join(rows[first])):
        first += 1  # database shells underline the header
    data = [row for row in rows[first:] if any(cell.strip() for cell in row)]
    width = len(rows[start.row])
    if data and all(len(row) == width + 1 and not row[-1].strip() for row in data):
        width += 1  # every row but the header ends with a separator
    elif data and all(len(row) == width - 1 for row in data) and not rows[start.row][-1].strip():
        width -= 1
    padded = separator != " " and f'{separator} "' in text and not re.search(rf'{re.escape(separator)}"[^"]', text)
    skip = numbered[ends[first - 1] - 1][0] + 1 if first else numbered[0][0]
    dialect = Dialect(encoding, separator, quoted, padded, escaped, width, skip)
    header = [cell.strip() for cell in rows[start.row]] if start.header else None
    return Sniffed(dialect, header, start.header is not None, data)


def _require_table(text: str) -> None:
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html)', text[:200], re.IGNORECASE):
        raise LogError("this is JSON, XML or HTML. Save the table as CSV or Parquet")
    if len(re.findall(r"[\x00\x02-\x08\x0e-\x19]", text[:400])) > max(len(text[:400]) // 20, 2):
        raise LogError(
            "this is neither Parquet nor text in UTF-8, and may be corrupt. If it is text, name its encoding with "
            "encoding= (--encoding), such as utf-16-le"
        )


def _choose(
    text: str, given: str | None, quoted: bool | None, wanted: Sequence[str], spaces: bool
) -> tuple[str, bool, list[Cells], list[int]]:
    """The separator that shows the wanted names, or else gives most rows one width, the wider the better."""
    best = None
    for separator in [given] if given else [s for s in (*_SEPARATORS, " ") if s in text]:
        if separator == " " and not given and (not spaces or (best and best[0][0])):
            continue
        rows, ends = _split(text, separator, quoted is not False)
        quotes = quoted is not False
        if quoted is None and separator not in ",;" and '"' in text and not _well_quoted(text, separator):
            rows, ends = _split(text, separator, False)
            quotes = False
        width, count = usual_width(rows)
        named = named_row(rows, wanted)
        share = count / max(sum(1 for row in rows if any(map(str.strip, row))), 1)
        named_here = named is not None and len(rows[named]) > 1
        # Spaces also stand in titles, names and times, so they outdo no separator but the comma of decimals.
        outdone = separator == " " and best and _LISTED.search(text)
        if given or named_here or (width > 1 and share >= 0.5 and not outdone):
            score = (named_here, share, width)
            if best is None or score > best[0]:
                best = (score, (separator, quotes, rows, ends))
    return best[1] if best else (UNIT, quoted is not False, *_split(text, UNIT, quoted is not False))


def _well_quoted(text: str, separator: str) -> bool:
    """Files with tabs or bars often know no quoting, and then a title may begin with a quote that means nothing."""
    edge = rf"{re.escape(separator)}|[\r\n]"
    opened = re.finditer(rf'(?:^|{edge}) *"(?:[^"]|"")*+(?:" *(?={edge}|$)|(?P<stray>")|(?P<open>\Z))', text)
    return not any(match["stray"] or (match["open"] is not None and separator in match[0][1:]) for match in opened)


def _split(text: str, separator: str, quoted: bool) -> tuple[list[Cells], list[int]]:
    """The first rows, and the line on which each ends."""
    delimiter = separator if len(separator) == 1 else UNIT
    if separator == " ":
        text = re.sub(r" +(?=[\r\n]|$)", "", re.sub(" {2,}", " ", text))
    reader = csv.reader(
        io.StringIO(text.replace(separator, delimiter), newline=""),
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    rows = []
    ends = []
    if len(text) > csv.field_size_limit():
        csv.field_size_limit(len(text))
    for row in islice(reader, _SAMPLE_ROWS):
        rows.append([cell.replace(UNIT, separator) for cell in row] if delimiter != separator else row)
        ends.append(reader.line_num)
        if len(row) > MAX_COLUMNS and separator != " ":
            raise LogError(f"line {reader.line_num} has more than {MAX_COLUMNS:,} fields, which is the limit")
    return rows, ends

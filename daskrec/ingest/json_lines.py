"""JSON Lines: an object on each line. Its keys are the columns.

Arrow parses a block with the types that were last seen. A block that does not fit them, as when ids are numbers in some
lines and text in others, is parsed by Python and gives text.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.json

from daskrec.errors import LogError
from daskrec.ingest.files import File
from daskrec.ingest.inputs import Arrays, Input, Path, loose
from daskrec.ingest.nested import flattened
from daskrec.ingest.numbers import TYPED
from daskrec.ingest.options import Options
from daskrec.ingest.text import records
from daskrec.ingest.text.decoding import encoding_of
from daskrec.ingest.text.dialect import Dialect
from daskrec.ingest.text.input import SAMPLE_BYTES, TextInput
from daskrec.ingest.text.parsing import prepared
from daskrec.ingest.text.records import Malformed
from daskrec.ingest.text.streams import estimated_size, reading

# What values look like: a dict by key for objects, a list of one shape for arrays, a type, or None if all are null.
Shape = Any
_TEXT = pa.string()
_OPENING = re.compile(r'\ufeff?\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_EXACT_CHARACTERS = 16  # 15 digits and a point
_EXAMPLES = 20  # of the lines that have a key which the file's first lines lack


class _LongFloat(float):
    """A number with more digits than a float keeps. If it is an id, its `text` tells it from its neighbours."""

    text: str


def _float(text: str) -> float:
    if len(text) <= _EXACT_CHARACTERS:
        return float(text)
    number = _LongFloat(text)
    number.text = text
    return number


_DECODER = json.JSONDecoder(parse_float=_float)


def is_json(start: bytes) -> bool:
    """Whether text begins with a JSON object, or with an array of them."""
    return bool(_OPENING.match(start[:1024].decode(encoding_of(start, None), "replace")))


@dataclass(eq=False)
class JsonInput(TextInput):
    """A file of JSON Lines.

    Its `types` say text for every plain value, since any line may differ. `shape` is what the first lines show.
    """

    shape: dict[str, Shape] = field(default_factory=dict)
    first_objects: list[dict[str, Any]] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, file: File, compression: str | None, options: Options, lines: int = 8) -> Self:
        """If its first 64 KiB have fewer than this many `lines`, its columns are learnt from about 2 MiB."""
        with reading(file, compression) as read:
            asked = SAMPLE_BYTES
            sample = read(asked)
            if sample.count(b"\n") < lines:
                sample += read(2 * records.MAX_LINE)
                asked += 2 * records.MAX_LINE
        encoding = encoding_of(sample, options.encoding)
        dialect = Dialect(encoding, ",", quoted=False, padded=False, escaped=False, width=0, skip=0)
        if sample[:64].decode(encoding, "replace").lstrip("\ufeff \t\r\n").startswith("["):
            raise LogError(
                f"{file.name}: this is one JSON array, which cannot be read in parts. Write an object on each line, "
                "as jq -c '.[]' does, or pass pandas.read_json(path)."
            )
        complete = len(sample) < asked
        size = len(sample) if complete else estimated_size(file, compression) if compression else file.size
        source = cls(file.name, [], file, compression, dialect, options.empty_cells, size, 0, [])
        with source._naming_lines():
            text = prepared(sample, dialect, first=True)
            source.first_objects = _objects(text if complete else text[: text.rfind(b"\n") + 1])
        source.row_bytes = len(sample) / max(len(source.first_objects), 1)
        source.learn(_shape_of(source.first_objects))
        return source

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"first_objects": []}

    def learn(self, shape: dict[str, Shape]) -> None:
        """Add the keys of these further lines to its columns."""
        self.shape = _merged(self.shape, shape)
        self.names = list(self.shape)
        self.types = [_type_of(part, as_text=True) for part in self.shape.values()]
        self.constants = {key: value for key, value in self.file.hive.items() if key not in self.names}
        self.first_rows = [[json.dumps(row.get(name)) for name in self.names] for row in self.first_objects[:20]]

    def borrow(self, shape: dict[str, Shape]) -> None:
        """Add the keys of other files, but none that is another spelling of one of its own, as userId is of user_id."""
        self.learn(_without_respelt(shape, self.shape))

    def search(self, key: str) -> None:
        """Read on until some lines have this key, and learn their columns."""
        quoted = json.dumps(key, ensure_ascii=False).encode()
        with reading(self.file, self.compression) as read, self._naming_lines():
            for number, block in enumerate(records.blocks(read, 0, None, self.dialect)):
                text = prepared(block, self.dialect, first=number == 0)
                if quoted in text:
                    lines = [line for line in text.splitlines() if quoted in line]
                    return self.learn(_shape_of(_objects(b"\n".join(lines[:_EXAMPLES]))))

    def with_fields_only(self, paths: Sequence[Path]) -> Input:
        return replace(self, shape=_pruned(self.shape, paths))

    def head(self, fields: list[int]) -> Arrays:
        return _as_columns(self.first_objects, self._shape_at(fields))

    def read(self, fields: list[int], span: Any) -> Iterator[Arrays]:
        """Read a span through a copy of this input, because `_parse` keeps the types that it last saw."""
        return TextInput.read(replace(self, shape=self._shape_at(fields)), fields, span)

    def _shape_at(self, fields: list[int]) -> dict[str, Shape]:
        return {self.names[i]: self.shape[self.names[i]] for i in fields}

    def _parse(self, block: bytes, fields: list[int], first: bool) -> Arrays:
        text = prepared(block, self.dialect, first)
        schema = pa.schema(_type_of(self.shape))
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(text),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            return table.columns
        except pa.ArrowInvalid:
            objects = _objects(text)
        self.shape = _retyped(self.shape, _shape_of([{key: row.get(key) for key in self.shape} for row in objects]))
        try:
            return _as_columns(objects, self.shape)
        except LogError as error:
            raise LogError(f"{self.name}: {error}") from None


def share_columns(sources: Sequence[Input], wanted: Sequence[str]) -> None:
    """A key that a line lacks is null, so JSON files get each other's columns, and those that only later lines have."""
    files = [source for source in sources if isinstance(source, JsonInput)]

    def share() -> None:
        shape = _shape_of([])
        for source in files:
            shape = _merged(shape, source.shape)
        for source in files:
            source.borrow(shape)

    share()
    for name in wanted:
        for source in files:
            if loose(name) in map(loose, flattened(source).columns):
                share()
                break
            source.search(name.removesuffix("[]").rpartition(".")[2])
        else:
            share()


def _objects(text: bytes) -> list[dict[str, Any]]:
    objects = []
    for line in filter(bytes.strip, text.splitlines()):
        try:
            found = _DECODER.decode(line.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise Malformed("is not valid UTF-8. Name the file's encoding with encoding= (--encoding).", line) from None
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise Malformed(
                "is not a whole JSON object. The file may be cut short, or not have one on each line.", line
            )
        objects.append(found)
    return objects


def _shape_of(objects: Sequence[dict[str, Any]]) -> dict[str, Shape]:
    keys = dict.fromkeys(key for row in objects for key in row)
    return {key: _common_shape([value for row in objects if (value := row.get(key)) is not None]) for key in keys}


def _common_shape(values: list[Any]) -> Shape:
    kinds = set(map(type, values))
    if dict in kinds:
        return _shape_of([value for value in values if isinstance(value, dict)]) or None
    if list in kinds:
        return [_common_shape([one for value in values if isinstance(value, list) for one in value if one is not None])]
    if kinds == {int}:
        return pa.int64() if max(map(abs, values)) < 2**63 else _TEXT
    if kinds == {bool}:
        return pa.bool_()
    return None if not kinds else pa.float64() if kinds <= {int, float, _LongFloat} else _TEXT


def _merged(ours: Shape, theirs: Shape) -> Shape:
    """The first shape, extended by the keys and types that only the second has."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: _merged(ours.get(key), theirs.get(key)) for key in ours | theirs}
    if isinstance(ours, list) and isinstance(theirs, list):
        return [_merged(ours[0], theirs[0])]
    return theirs if ours is None else ours


def _without_respelt(theirs: Shape, ours: Shape) -> Shape:
    if isinstance(ours, list) and isinstance(theirs, list):
        return [_without_respelt(theirs[0], ours[0])]
    if not isinstance(ours, dict) or not isinstance(theirs, dict):
        return theirs
    known = set(map(loose, ours))
    kept = (key for key in theirs if key in ours or loose(key) not in known)
    return {key: _without_respelt(theirs[key], ours.get(key)) for key in kept}


def _retyped(ours: Shape, theirs: Shape) -> Shape:
    """The keys and nesting of the first shape, with the types of the second."""
    if isinstance(ours, dict):
        return (
            {key: _retyped(part, theirs.get(key)) for key, part in ours.items()} if isinstance(theirs, dict) else ours
        )
    if isinstance(ours, list):
        return [_retyped(ours[0], theirs[0])] if isinstance(theirs, list) else ours
    return theirs if isinstance(theirs, pa.DataType) else ours


def _pruned(shape: Shape, paths: Sequence[Path]) -> Shape:
    if isinstance(shape, list):
        return [_pruned(shape[0], paths)]
    if not isinstance(shape, dict) or () in paths:
        return shape
    below = {key: [path[1:] for path in paths if path[0] == key] for key in shape}
    return {key: _pruned(part, below[key]) for key, part in shape.items() if below[key]}


def _type_of(shape: Shape, as_text: bool = False) -> pa.DataType:
    if isinstance(shape, dict):
        return pa.struct({key: _type_of(part, as_text) for key, part in shape.items()})
    if isinstance(shape, list):
        return pa.list_(_type_of(shape[0], as_text))
    return _TEXT if as_text or shape is None else shape


def _as_columns(objects: Sequence[dict[str, Any]], shape: dict[str, Shape]) -> Arrays:
    return [
        pa.array([_spelt(row.get(key), part, key) for row in objects], _type_of(part, as_text=True))
        for key, part in shape.items()
    ]


def _spelt(value: Any, shape: Shape, key: str) -> Any:
    """A value in this shape, with text for every plain value within it."""
    if value is None or value in ({}, []):
        return None
    if isinstance(shape, list):
        return [_spelt(one, shape[0], key) for one in (value if isinstance(value, list) else [value])]
    if isinstance(value, list) or isinstance(value, dict) != isinstance(shape, dict):
        raise LogError(f"the key {key!r} holds {json.dumps(value):.80}, which is nested unlike its other values.")
    if isinstance(shape, dict):
        return {name: _spelt(value.get(name), part, name) for name, part in shape.items()}
    if isinstance(value, float):  # the mark keeps its point from being taken for a thousands separator
        return None if math.isnan(value) else f"{getattr(value, 'text', value)}{TYPED}"
    return value if isinstance(value, str) else json.dumps(value)

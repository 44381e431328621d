"""Nested fields as columns of a log. A list gives a row for each of its elements."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError
from daskrec.ids.types import flat
from daskrec.ingest import inputs
from daskrec.ingest.inputs import Arrays, Input, Path, Piece


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def leaves(kind: pa.DataType, path: Path = ()) -> Iterator[tuple[Path, pa.DataType, str]]:
    """For each plain field within a type: the names on the way to it, its type, and "[]" if it is a list's element."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from leaves(field.type, (*path, field.name))
    elif is_list(kind):
        for found, leaf, mark in leaves(kind.value_type, path):
            yield found, leaf, "[]" if found == path else mark
    elif not pa.types.is_nested(kind):
        yield path, kind, ""


def flattened(source: Input) -> Input:
    """The input with a further column for each nested field, such as items.item_id, or itself if it has none."""
    names = source.columns
    types = [source.type_of(i) for i in range(len(source.columns))]
    paths: dict[int, tuple[int, Path]] = {i: (i, ()) for i in range(len(names))}
    fields = [(top, *leaf) for top, kind in enumerate(types) if pa.types.is_nested(kind) for leaf in leaves(kind)]
    for top, path, kind, mark in fields:
        paths[len(names)] = top, path
        names.append(".".join([names[top], *path]) + mark)
        types.append(kind)
    return FlattenedInput(source.name, names, source, paths, types=types) if fields else source


@dataclass(eq=False)
class FlattenedInput(Input):
    """Another input, with its nested fields as further columns.

    paths: for each column, the position of the column of `inner` that holds it, and the field names from there.
    """

    inner: Input
    paths: dict[int, tuple[int, Path]]

    @property
    def file(self) -> Any:
        return getattr(self.inner, "file", None)

    @property
    def has_rows(self) -> bool:
        return self.inner.has_rows

    @property
    def estimated_rows(self) -> int:
        return self.inner.estimated_rows

    @property
    def is_slow(self) -> bool:
        return self.inner.is_slow

    def ids(self, array: pa.Array | pa.ChunkedArray) -> pa.Array:
        return self.inner.ids(array)

    def spans(self, weight: float = 1.0) -> list[tuple[Any, int]]:
        return self.inner.spans(weight)

    def text_bytes(self, fields: Sequence[int]) -> float:
        """Each row of the source counts as the rows that its list gives."""
        stored = self._stored_head(fields)
        picked = self._picked(fields, stored)
        return max(sum(array.nbytes for array in picked), inputs.ROW_TEXT * len(picked[0])) / max(len(stored[0]), 1)

    def pieces(self, fields: Sequence[int], weight: float) -> list[Piece]:
        tops = self._tops(fields)
        found = []
        for piece in self._narrowed(fields).pieces(tops, weight):
            moved = dict(zip(tops, piece.fields, strict=True))
            paths = {i: (moved[self.paths[i][0]], self.paths[i][1]) for i in fields}
            found.append(replace(piece, input=replace(self, inner=piece.input, paths=paths), fields=tuple(fields)))
        return found

    def read(self, fields: list[int], span: Any) -> Iterator[Arrays]:
        for stored in Piece(self.inner, tuple(self._tops(fields)), span, 0).batches():
            yield self._picked(fields, stored)

    def scan(self, fields: Sequence[int]) -> Iterator[Arrays]:
        for stored in self._narrowed(fields).scan(self._tops(fields)):
            yield self._picked(fields, stored)

    def head(self, fields: list[int]) -> Arrays:
        return self._picked(fields, self._stored_head(fields))

    def _stored_head(self, fields: Sequence[int]) -> Arrays:
        inner = self._narrowed(fields)
        samples = [inner.sample(top) for top in self._tops(fields)]
        rows = max(map(len, samples))  # a column from the file's path has one value
        return [sample if len(sample) == rows else sample.take(np.zeros(rows, int)) for sample in samples]

    def _tops(self, fields: Sequence[int]) -> list[int]:
        return sorted({self.paths[i][0] for i in fields})

    def _narrowed(self, fields: Sequence[int]) -> Input:
        return self.inner.with_fields_only([(self.inner.columns[self.paths[i][0]], *self.paths[i][1]) for i in fields])

    def _picked(self, fields: Sequence[int], stored: Arrays) -> Arrays:
        columns = {self.inner.columns[top]: flat(array) for top, array in zip(self._tops(fields), stored, strict=True)}
        whole = {
            i: columns[self.inner.columns[self.paths[i][0]]] for i in fields if pa.types.is_nested(self.type_of(i))
        }
        wanted = {i: (self.inner.columns[self.paths[i][0]], *self.paths[i][1]) for i in fields if i not in whole}
        try:
            parents, found = _side_by_side(columns, wanted)
        except LogError as error:
            raise LogError(f"{self.name}: {error}") from None
        return [found[i] if i in found else whole[i] if parents is None else whole[i].take(parents) for i in fields]


Unnested = tuple[np.ndarray | None, dict[int, pa.Array]]  # the outer row of each row, unless they are the same; columns


def _side_by_side(columns: Mapping[str, pa.Array], wanted: Mapping[int, Path]) -> Unnested:
    """The wanted fields of columns that have the same rows. Those outside a list are repeated for its elements."""
    groups = defaultdict[str, dict[int, Path]](dict)
    for position, path in wanted.items():
        groups[path[0]][position] = path[1:]
    parts = {name: _unnested(columns[name], paths) for name, paths in groups.items()}
    lists = [name for name, (rows, _) in parts.items() if rows is not None]
    if len(lists) > 1:
        raise LogError(f"{lists[0]!r} and {lists[1]!r} are different lists, but the rows of a log come from one.")
    parents = parts[lists[0]][0] if lists else None
    found: dict[int, pa.Array] = {}
    for rows, arrays in parts.values():
        repeat = rows is None and parents is not None
        found |= {position: array.take(parents) if repeat else array for position, array in arrays.items()}
    return parents, found


def _unnested(array: pa.Array, wanted: Mapping[int, Path]) -> Unnested:
    if pa.types.is_struct(array.type):
        return _side_by_side({path[0]: pc.struct_field(array, [path[0]]) for path in wanted.values()}, wanted)
    if not is_list(array.type):
        return None, dict.fromkeys(wanted, array)
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    elements = pc.list_flatten(array)
    parents = np.repeat(np.arange(len(array)), np.maximum(lengths, 1))
    if len(parents) > len(elements):  # an empty list gives a row of nulls, which is then counted as dropped
        filled = lengths[parents] > 0
        elements = elements.take(pa.array(np.cumsum(filled) - 1, mask=~filled))
    rows, found = _unnested(elements, wanted)
    return parents if rows is None else parents[rows], found

"""Results that come block by block: to a Dask DataFrame, to Parquet or to text."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from daskrec import engine
from daskrec.engine.graphs import lazy_tasks
from daskrec.errors import SettingError
from daskrec.ids.to_pandas import to_pandas
from daskrec.io.part_files import Files, deliver, write_parts
from daskrec.io.result_frames import result_frame
from daskrec.storage.blocks import BlockRef
from daskrec.storage.outputs import PathLike, StorePath, check_file, failing_clearly, whole_file
from daskrec.storage.parts import check_parts, part_names

if TYPE_CHECKING:
    import dask.dataframe as dd

FORMATS = "parquet", "csv", "mahout"
SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv"}


@dataclass(frozen=True)
class Results:
    """Arrow tables with one schema, one for each call. A call is `engine.Call`, and runs in a task of its own."""

    name: str
    calls: list[engine.Call]
    schema: pa.Schema
    inputs: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: pa.Table, inputs: tuple[str, ...] = ()) -> "Results":
        return cls("write", [engine.Call(pa.table, BlockRef.of(table))], table.schema, inputs)

    def stream(self, then: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """`then(table, *args)` of each table in order, computed in parallel."""
        with engine.stage(self.name.replace("-", " "), len(self.calls)) as progress:
            yield from engine.stream((engine.Call(then, call, *args) for call in self.calls), progress, name=self.name)

    def to_dask(self) -> "dd.DataFrame":
        """The table as a lazy Dask DataFrame."""
        meta = to_pandas(self.schema.empty_table())
        return result_frame(
            lazy_tasks(self.name, (engine.Call(to_pandas, call) for call in self.calls)),
            meta,
            self.inputs,
            self.write_parts,
        )

    def write(self, path: PathLike, form: str | None = None, storage_options: dict[str, Any] | None = None) -> None:
        """One file if `path` ends in .parquet or .csv or `form` is text, else a folder of Parquet parts."""
        store_path = StorePath(path, storage_options)
        form = check_output(store_path, form, self.inputs)
        if form is None:
            return self.write_parts(store_path)
        with failing_clearly(store_path), whole_file(store_path) as file:
            self.write_file(file, form)

    def write_file(self, file: IO[bytes], form: str) -> None:
        if form != "parquet":
            return self.write_text(file, form)
        with pq.ParquetWriter(file, self.schema, **_parquet_options(self.schema)) as writer:
            for table in self.stream(pa.table):
                writer.write_table(table)

    def write_text(self, file: IO[bytes], form: str) -> None:
        if form == "csv":
            file.write(_csv(self.schema.empty_table(), header=True))
        for text in self.stream(_csv if form == "csv" else _mahout):
            file.write(text)

    def write_parts(self, store_path: StorePath) -> None:
        store_path.refuse_inputs(self.inputs)
        names = part_names(store_path, len(self.calls))
        encoded = [engine.Call(_part, call, name) for call, name in zip(self.calls, names, strict=True)]
        write_parts(store_path, partial(replace(self, calls=encoded).stream, deliver))


def check_output(store_path: StorePath, form: str | None, inputs: Iterable[PathLike]) -> str | None:
    """Refuse what `write` would refuse, before any work. Returns the format of one file, or None for a folder."""
    suffix = store_path.path[store_path.path.rfind(".") :].lower() if "." in store_path.path.rpartition("/")[2] else ""
    named = SUFFIXES.get(suffix)
    if form is not None and form not in FORMATS:
        raise SettingError(f"The format must be one of {', '.join(FORMATS)}, not {form!r}.")
    if named and form and (named == "parquet") != (form == "parquet"):
        raise SettingError(f"{store_path} is named as {named}, but the format asked for is {form}.")
    if suffix in (".xlsx", ".json", ".tsv", ".txt", ".gz") and not form:
        raise SettingError(f"Cannot write a {suffix} file. End the name in .parquet or .csv, or name a folder.")
    if named is None and form in (None, "parquet"):
        check_parts(store_path, inputs)
        return None
    check_file(store_path, inputs)
    return form or named


def _parquet_options(schema: pa.Schema) -> dict[str, Any]:
    """The writer's options. Scores hardly repeat, so a dictionary or compression for them would only cost time."""
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    compression = {name: "snappy" if name in repeating else "none" for name in schema.names}
    return {"use_dictionary": repeating, "compression": compression, "write_statistics": schema.names[:1]}


def _part(table: pa.Table, name: str) -> Files:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **_parquet_options(table.schema))
    return {name: sink.getvalue()}


def _csv(table: pa.Table, header: bool = False) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    safe = pa.table([as_plain_text(column) for column in table.columns], table.column_names)
    pyarrow.csv.write_csv(safe, sink, pyarrow.csv.WriteOptions(include_header=header))
    return sink.getvalue()


def as_plain_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A spreadsheet runs a cell that starts with = + - or @ as a formula, unless an apostrophe comes first.

    Text that has such apostrophes of its own gets one more, so that a reader can always take exactly one away.
    """
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    first = pc.utf8_slice_codeunits(column, 0, 1)
    if not pc.any(pc.is_in(first, pa.array(list("'=+-@\t\r"), first.type))).as_py():
        return column
    escaped = pc.replace_substring_regex(column, r"^('*[=+\-@\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(column, r"^-[0-9]+(\.[0-9]+)?$"), column, escaped)


def _mahout(table: pa.Table) -> bytes:
    """Lines of `user<TAB>[item:score,item:score]`."""
    user, item, score = (table[name].combine_chunks().cast(pa.string()) for name in ("user", "item", "score"))
    for ids, separators in (user, r"[\t\r\n]"), (item, r"[\t\r\n,:\[\]]"):
        if len(clashing := ids.filter(pc.match_substring_regex(ids, separators))):
            raise SettingError(f"Mahout's format cannot hold the id {clashing[0].as_py()!r}. Write CSV or Parquet.")
    starts = np.flatnonzero(table["rank"].to_numpy() == 1)
    lists = pa.ListArray.from_arrays(np.append(starts, len(table)), pc.binary_join_element_wise(item, score, ":"))
    lines = pc.binary_join_element_wise(user.take(starts), "\t[", pc.binary_join(lists, ","), "]\n", "")
    return "".join(lines.to_pylist()).encode()

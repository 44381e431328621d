"""The Dask DataFrames that daskrec returns, whose `to_parquet` harms no input and leaves no earlier parts."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from daskrec import engine
from daskrec.engine.shared_folder import SharedFolder
from daskrec.errors import SettingError
from daskrec.io.part_files import Delivery, Files, deliver, write_parts
from daskrec.storage.outputs import PathLike, StorePath, scratch_draft
from daskrec.storage.parts import part_names

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.delayed import Delayed

_configuring = threading.Lock()  # Dask's configuration is shared by all threads


@dataclass(frozen=True)
class _Source:
    """What a frame was made of. It holds only while the frame's expression is still this object."""

    expression: object
    tasks: "list[Delayed]"
    inputs: tuple[str, ...]
    write_plain: Callable[[StorePath], None] | None


def result_frame(
    tasks: "list[Delayed]",
    meta: "pd.DataFrame",
    inputs: tuple[str, ...],
    write_plain: Callable[[StorePath], None] | None = None,
) -> "dd.DataFrame":
    """A lazy frame with one partition for each task.

    inputs: paths that its `to_parquet` must not replace.
    write_plain: a quicker way to write its parts, for a call without options.
    """
    frame = _frame_type()(engine.frame(tasks, meta).expr)
    frame.__dict__["_source"] = _Source(frame.expr, tasks, inputs, write_plain)
    return frame


@cache
def _frame_type() -> type:
    import dask.dataframe as dd

    class DataFrame(dd.DataFrame):
        def to_parquet(self, path: Any, **options: Any) -> Any:
            """Write a folder of parts, with Dask's options. It replaces an earlier result whole, and nothing else."""
            source = self.__dict__.get("_source")
            if source is None or source.expression is not self.expr:
                return super().to_parquet(path, **options)
            return _write(dd.DataFrame(self.expr), source, path, options)

        def __reduce__(self) -> tuple[Any, ...]:
            return dd.DataFrame, (self.expr,)

    return DataFrame


def _write(frame: "dd.DataFrame", source: _Source, path: PathLike, options: dict[str, Any]) -> Any:
    store_path = _store_path(path, options.get("storage_options"), options.get("filesystem"))
    store_path.refuse_inputs(source.inputs)
    if options.get("append"):  # the earlier parts are wanted, and Dask deletes nothing
        return frame.to_parquet(path, **options)
    if not options.get("compute", True):
        raise SettingError(
            "With compute=False the earlier result could not be replaced safely. Leave it out, or write "
            "frame.copy(), which follows Dask's rules."
        )
    settled = {"storage_options", "filesystem", "overwrite", "append", "compute", "compute_kwargs"}
    options = {name: value for name, value in options.items() if name not in settled}
    if source.write_plain and not options:
        return source.write_plain(store_path)
    name_of = options.pop("name_function", None) or part_names(store_path, frame.npartitions).__getitem__
    names = [name_of(number) for number in range(frame.npartitions)]
    if len(set(names)) < len(names):
        raise SettingError("name_function must give each partition a name of its own.")

    def compute(folder: SharedFolder | None) -> Iterator[Delivery]:
        parts = zip(source.tasks, names, strict=True)
        files = (engine.Call(_encoded_by_dask, partition, name, options) for partition, name in parts)
        return engine.stream(engine.task("write", deliver, call, folder) for call in files)

    return write_parts(store_path, compute)


def _store_path(path: PathLike, storage_options: dict[str, Any] | None, filesystem: Any) -> StorePath:
    """Dask's `filesystem` is a file system of fsspec or of Arrow, or the name of one of those libraries."""
    import pyarrow.fs
    from fsspec.implementations.arrow import ArrowFSWrapper

    if filesystem is None or isinstance(filesystem, str | pyarrow.fs.LocalFileSystem):
        return StorePath(path, storage_options)
    if isinstance(filesystem, pyarrow.fs.FileSystem):
        filesystem = ArrowFSWrapper(filesystem)
    return StorePath(path, fs=filesystem)


def _encoded_by_dask(partition: "pd.DataFrame", name: str, options: dict[str, Any]) -> Files:
    """The files that Dask's writer makes of one partition, so that every option means what it means there."""
    import dask
    import dask.dataframe as dd

    with _configuring, dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(partition, npartitions=1, sort=False)
    with scratch_draft() as folder:
        frame.to_parquet(folder, name_function=lambda _: name, compute=False, **options).compute(scheduler=dask.get)
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

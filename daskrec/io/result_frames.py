"""The Dask DataFrames that daskrec returns, whose `to_parquet` harms no input and leaves no earlier parts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daskrec import engine
from daskrec.errors import SettingError, StoreError
from daskrec.storage.outputs import PathLike, Place, failing_clearly, scratch_draft
from daskrec.storage.parts import part_names, whole_parts

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.delayed import Delayed


@dataclass(frozen=True)
class _Source:
    """What a frame was made of. It holds only while the frame's expression still has this `name`."""

    name: str
    tasks: "list[Delayed]"
    meta: "pd.DataFrame"
    inputs: tuple[str, ...]
    write_plain: Callable[[Place], None] | None


def result_frame(
    tasks: "list[Delayed]",
    meta: "pd.DataFrame",
    inputs: tuple[str, ...],
    write_plain: Callable[[Place], None] | None = None,
) -> "dd.DataFrame":
    """A lazy frame with one partition for each task.

    inputs: paths that its `to_parquet` must not replace.
    write_plain: a quicker way to write its parts, for a call without options.
    """
    frame = _frame_type()(engine.frame(tasks, meta).expr)
    frame.__dict__["_source"] = _Source(frame.expr._name, tasks, meta, inputs, write_plain)
    return frame


@cache
def _frame_type() -> type:
    import dask.dataframe as dd

    class DataFrame(dd.DataFrame):
        def to_parquet(self, path: Any, **options: Any) -> Any:
            """Write a folder of parts, with Dask's options. It replaces an earlier result whole, and nothing else."""
            source = self.__dict__.get("_source")
            if source is None or source.name != self.expr._name:
                return super().to_parquet(path, **options)
            return _write(dd.DataFrame(self.expr), source, path, options)

        def __reduce__(self) -> tuple[Any, ...]:
            return dd.DataFrame, (self.expr,)

    return DataFrame


def _write(frame: "dd.DataFrame", source: _Source, path: PathLike, options: dict[str, Any]) -> Any:
    place = _place(path, options.get("storage_options"), options.get("filesystem"))
    place.refuse_inputs(source.inputs)
    if options.get("append"):  # the earlier parts are wanted, and Dask deletes nothing
        return frame.to_parquet(path, **options)
    if not options.get("compute", True):
        raise SettingError(
            "With compute=False the earlier result could not be replaced safely. Leave it out, or write "
            "frame.copy(), which follows Dask's rules."
        )
    settled = {"storage_options", "filesystem", "overwrite", "append", "compute"}
    options = {name: value for name, value in options.items() if name not in settled}
    if source.write_plain and not options:
        return source.write_plain(place)
    if options.get("name_function") is None:
        options["name_function"] = part_names(place, frame.npartitions).__getitem__
    with failing_clearly(place), whole_parts(place) as draft:
        if place.local:
            frame.to_parquet(draft, **options)
        else:
            _write_in_this_process(source, draft, options)
        if not any(draft.iterdir()) and not options.get("partition_on"):
            raise StoreError(f"The workers do not share the disk that holds {place}. Name a bucket or a shared folder.")
    return None


def _place(path: PathLike, storage_options: dict[str, Any] | None, filesystem: Any) -> Place:
    """Dask's `filesystem` is a file system of fsspec or of Arrow, or the name of one of those libraries."""
    import pyarrow.fs
    from fsspec.implementations.arrow import ArrowFSWrapper

    if filesystem is None or isinstance(filesystem, str | pyarrow.fs.LocalFileSystem):
        return Place(path, storage_options)
    return Place(path, fs=ArrowFSWrapper(filesystem) if isinstance(filesystem, pyarrow.fs.FileSystem) else filesystem)


def _write_in_this_process(source: _Source, draft: Path, options: dict[str, Any]) -> None:
    """Workers on other machines cannot write to the client's scratch folder, so the partitions are brought here."""
    import dask
    import dask.dataframe as dd
    import pandas as pd

    with scratch_draft() as folder:
        files = [folder / f"{number}.feather" for number in range(len(source.tasks))]
        for partition, file in zip(engine.stream(source.tasks), files, strict=True):
            partition.to_feather(file)
        with dask.config.set({"dataframe.convert-string": False}):
            local = dd.from_map(pd.read_feather, files, meta=source.meta, enforce_metadata=False)
        local.to_parquet(draft, **options | {"compute_kwargs": {"scheduler": "threads"}})

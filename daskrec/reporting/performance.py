"""Dask's own performance report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import distributed

from daskrec.errors import SettingError
from daskrec.storage.outputs import PathLike, StorePath, check_file, failing_clearly, whole_file


def report_place(path: PathLike) -> StorePath:
    """Check the report's path. It has to name an HTML file, so that the report never replaces a log or a model."""
    store_path = StorePath(path)
    if not store_path.path.lower().endswith((".html", ".htm")):
        raise SettingError(
            f"The performance report is a web page. Give it a name that ends in .html, not {store_path}."
        )
    check_file(store_path)
    return store_path


@contextmanager
def performance_report(store_path: StorePath) -> Iterator[None]:
    """Record the active client's work, and if all goes well save it as a page that needs no network."""
    with TemporaryDirectory() as folder:
        draft = Path(folder, "report.html")
        recording = distributed.performance_report(str(draft), mode="inline", storage_options={"encoding": "utf-8"})
        recording.__enter__()  # not `with`: after an error, Dask would still ask a cluster that may be gone
        yield
        recording.__exit__(None, None, None)
        with failing_clearly(store_path), whole_file(store_path) as file:
            file.write(draft.read_bytes())

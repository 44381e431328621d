"""This process's scratch folder. It outlives clusters, as fitted models do, and is removed when the process ends."""

import atexit
import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from daskrec.storage.config import setting

PREFIX = "daskrec-scratch-"

_folders: dict[tuple[int, str], str] = {}  # by process and parent folder
_creating = threading.Lock()
_worker_folder: str | None = None
_unused: set[str] = set()  # files that are still to be removed


def use_worker_folder(path: str) -> None:
    """In a worker process, keep scratch files in the worker's own directory, which Dask cleans up."""
    global _worker_folder
    _worker_folder = path


def scratch_folder() -> str:
    """A private folder under Dask's `temporary-directory`, or else under the system's."""
    if _worker_folder is not None:
        return _worker_folder
    parent = os.path.abspath(setting("temporary-directory") or tempfile.gettempdir())  # noqa: PTH100
    key = os.getpid(), parent
    if key not in _folders:
        with _creating:
            if key not in _folders:
                _folders[key] = _create(Path(parent))
    return _folders[key]


def remove_with(owner: object, path: str) -> None:
    """Remove a scratch file when its owner is garbage-collected."""
    weakref.finalize(owner, _remove_file, path, os.getpid())


def _remove_file(path: str, process: int) -> None:
    if os.getpid() == process:  # a forked child inherits its parent's finalizers
        _unused.add(path)
        remove_unused_files()


def remove_unused_files() -> None:
    """Windows keeps a file while an array maps it, which may outlive the file's owner. Such a file is tried again."""
    for path in _unused.copy():
        try:
            Path(path).unlink(missing_ok=True)
        except PermissionError:
            continue
        except OSError:
            pass  # it goes with its folder
        _unused.discard(path)


def _create(parent: Path) -> str:
    """Make a new scratch folder, and remove those of killed runs.

    A folder is locked from before it exists until its process ends, so one that can be locked is abandoned.
    """
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(f"{PREFIX}{'[0-9a-f]' * 12}"):
        with suppress(OSError):  # in use, or somebody else's
            _remove(left, _locked(left), os.getpid())
    folder = parent / f"{PREFIX}{uuid4().hex[:12]}"
    atexit.register(_remove, folder, _locked(folder), os.getpid())
    folder.mkdir(mode=0o700)
    return str(folder)


def _locked(folder: Path) -> FileLock:
    lock = FileLock(folder.with_suffix(".lock"), thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(folder: Path, lock: FileLock, owner: int) -> None:
    if os.getpid() == owner:  # a forked child inherits its parent's exit handlers
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)

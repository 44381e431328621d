"""A folder of Parquet parts that replaces an earlier one, and nothing else."""

import errno
import json
import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from uuid import uuid4

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from daskrec.errors import StoreError
from daskrec.storage import commits
from daskrec.storage.outputs import LITTER, PathLike, StorePath, draft_beside, failing_clearly, not_ours, scratch_draft

MARKER = "_daskrec.json"  # lists the parts that we wrote; Parquet readers skip names that start with an underscore
_DRAFT = re.compile(r"\.(_daskrec\.json|daskrec|.+\.parquet|_(common_)?metadata)\.[0-9a-f]{8}\.partial")
SUMMARIES = {"_metadata", "_common_metadata"}  # Parquet fixes these names
_LOOKS = 3  # at a folder that another writer may be changing, before it is called foreign


def part_names(store_path: StorePath, count: int) -> list[str]:
    """Name the parts. Where folders cannot be exchanged each run has its own names, and so overwrites no old part."""
    run = "" if store_path.local and not _stays_put(Path(store_path.path)) else f"-{uuid4().hex[:8]}"
    return [f"part-{number:05}{run}.parquet" for number in range(count)]


def _stays_put(folder: Path) -> bool:
    """Whether a local folder cannot be renamed, or is the working directory, which should not be."""
    if not folder.is_dir():
        return False
    return folder.is_mount() or not os.access(folder.parent, os.W_OK) or folder.samefile(".")


@dataclass(frozen=True)
class _Marker:
    """The contents of a folder's marker file, which lists the files that we have written there.

    parts: the current result. arriving: the parts of runs that are under way or were killed.
    replaced: the parts of earlier results, which may not have been removed yet.
    """

    parts: frozenset[str] = frozenset()
    arriving: frozenset[str] = frozenset()
    replaced: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, text: bytes | None) -> "_Marker":
        """A marker that is missing or unreadable claims no file."""
        try:
            return cls(**{key: frozenset(names) for key, names in json.loads(text or b"{}").items()})
        except (ValueError, AttributeError, TypeError):
            return cls()

    @property
    def names(self) -> frozenset[str]:
        return self.parts | self.arriving | self.replaced

    def encode(self) -> bytes:
        return json.dumps({key: sorted(names) for key, names in vars(self).items()}).encode()


def _files(store_path: StorePath, entries: set[str], ours: frozenset[str]) -> set[str]:
    """The folder's files, as relative paths. Only the subfolders that we made are searched."""
    subfolders = entries & {name.partition("/")[0] for name in ours if "/" in name}
    found = entries - subfolders
    for subfolder in subfolders:
        found |= {path[len(store_path.path) + 1 :] for path in store_path.fs.find(f"{store_path.path}/{subfolder}")}
    return {name for name in found if PurePosixPath(name).name not in LITTER}


def check_parts(store_path: StorePath, inputs: Iterable[PathLike] = ()) -> set[str]:
    """Refuse a folder that holds anything but parts that we wrote, and return those."""
    store_path.refuse_inputs(inputs)
    store_path.require_writable()
    with failing_clearly(store_path):
        for _ in range(_LOOKS):
            store_path.fs.invalidate_cache()
            entries = store_path.entries()
            marker = (
                commits.read_if_present(store_path.fs, f"{store_path.path}/{MARKER}") if MARKER in entries else None
            )
            ours = _Marker.parse(marker).names
            found = _files(store_path, entries, ours) - ({MARKER} if marker and b'"parts"' in marker else set())
            foreign = {name for name in found - ours if not _DRAFT.fullmatch(PurePosixPath(name).name)}
            if not foreign:
                return found
    raise not_ours(store_path, foreign)


@dataclass(frozen=True)
class PartsDraft:
    """A new folder for the next parts. `files` maps the final path of each part to its name in this folder."""

    fs: AbstractFileSystem
    path: str
    files: dict[str, str] = field(default_factory=dict)


@contextmanager
def whole_parts(store_path: StorePath, on_store: bool = False) -> Iterator[PartsDraft]:
    """Once the draft has been filled, its files replace all the parts at `store_path`.

    on_store: for a remote path, the draft is there too, where workers can reach it, and not in the scratch folder.
    """
    path = Path(store_path.path)
    with ExitStack() as stack:
        fs: AbstractFileSystem = LocalFileSystem()
        finish = _move_in
        if store_path.local and _stays_put(path):
            stack.enter_context(store_path.locked())
            folder = stack.enter_context(draft_beside(path / "daskrec")).as_posix()
        elif store_path.local:
            stack.enter_context(commits.locked_beside(path))
            folder = stack.enter_context(draft_beside(path)).as_posix()
            finish = _swap
        elif on_store:
            fs = store_path.fs
            folder = f"{store_path.path}/{commits.partial_name('daskrec')}"
            stack.callback(store_path.remove, folder)
        else:
            folder = stack.enter_context(scratch_draft()).as_posix()
        check_parts(store_path)
        commits.make_folder(fs, folder)
        draft = PartsDraft(fs, folder)
        yield draft
        finish(draft, store_path)


def _swap(draft: PartsDraft, store_path: StorePath) -> None:
    """Exchange the folders, so that nobody sees the parts of two runs together."""
    path = Path(store_path.path)
    folder = Path(draft.path)
    aside = folder.with_name(f"{folder.name}.old")
    for name, drafted in draft.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / drafted).rename(folder / name)
    (folder / MARKER).write_bytes(_Marker(frozenset(draft.files)).encode())
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(commits.flush_to_disk, [*folder.rglob("*"), folder]))
    check_parts(store_path)  # somebody may have put a file there meanwhile
    try:
        with suppress(FileNotFoundError):
            shutil.copymode(path, folder)
            path.rename(aside)
        folder.rename(path)
    except BaseException as error:
        if aside.exists() and not path.exists():
            aside.rename(path)
        if not isinstance(error, OSError) or error.errno not in (errno.EBUSY, errno.EXDEV):
            raise
        # A folder that is mounted from the same disk, or lies in a container's image, shows only now that it is fixed.
        run = "" if "_metadata" in draft.files else f"-{uuid4().hex[:8]}"  # that file names the parts
        files = {re.sub(r"(\bpart-[^/]*)(\.parquet)$", rf"\1{run}\2", name): name for name in draft.files}
        with store_path.locked():
            _move_in(PartsDraft(draft.fs, draft.path, files), store_path)
    commits.flush_to_disk(path.parent)
    store_path.remove(aside.as_posix())


def _move_in(draft: PartsDraft, store_path: StorePath) -> None:
    """Where folders cannot be exchanged: announce the new parts, add them, commit them, and remove the old ones.

    A later writer's announcement makes this one's commit fail, so the parts of only one of them stay.
    """
    marker = commits.Manifest(store_path.fs, f"{store_path.path}/{MARKER}")
    old = check_parts(store_path) - {posixpath.basename(draft.path)}
    drafted = frozenset(draft.files)
    new = drafted - SUMMARIES
    if clashing := new & old:
        raise StoreError(
            f"{store_path} already has a part named {min(clashing)!r}, which cannot be replaced safely there. "
            "Leave out name_function, or name a new folder."
        )
    before = _Marker.parse(marker.text)
    replaced = (before.arriving | old) - drafted
    commits.make_folder(store_path.fs, store_path.path)
    marker.commit(_Marker(before.parts, before.arriving | drafted, replaced - before.parts).encode())
    committed = _Marker(drafted, replaced=replaced).encode()
    try:
        if draft.fs is store_path.fs:  # the store copies them, and the client only waits
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(partial(_put, draft, store_path), sorted(new)))
        else:
            for name in sorted(new):
                _put(draft, store_path, name)
        marker.commit(committed)
    except BaseException:
        if commits.read_if_present(store_path.fs, marker.path) != committed:
            _remove_parts(store_path, new)
        raise
    for name in drafted & SUMMARIES:
        _put(draft, store_path, name)
    _remove_parts(store_path, replaced)


def _put(draft: PartsDraft, store_path: StorePath, name: str) -> None:
    source = f"{draft.path}/{draft.files[name]}"
    target = f"{store_path.path}/{name}"
    if store_path.local:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)
        commits.flush_to_disk(target)
        commits.flush_to_disk(Path(target).parent)
    elif draft.fs is store_path.fs:
        commits.make_folder(store_path.fs, posixpath.dirname(target))
        commits.move(store_path.fs, source, target)
    else:
        commits.upload(store_path.fs, Path(source), target)


def _remove_parts(store_path: StorePath, names: frozenset[str]) -> None:
    """Remove the files, and the subfolders that this leaves empty. A part that stays would double rows: an error."""
    for name in names:
        if _DRAFT.fullmatch(name):  # it may be a folder
            store_path.remove(f"{store_path.path}/{name}")
            continue
        with suppress(FileNotFoundError):
            store_path.fs.rm_file(f"{store_path.path}/{name}")
    if not commits.is_object_store(store_path.fs):
        subfolders = {str(parent) for name in names for parent in PurePosixPath(name).parents[:-1]}
        for subfolder in sorted(subfolders, reverse=True):
            if not store_path.fs.find(f"{store_path.path}/{subfolder}"):
                store_path.remove(f"{store_path.path}/{subfolder}")

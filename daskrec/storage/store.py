"""Folders that hold a model, a matrix or a checkpoint. docs/formats.md describes them.

Files go into a new subfolder, and the manifest that names it is replaced last. So a folder is whole at every moment,
also on an object store, which cannot rename. `commits` keeps two writers apart.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np

from daskrec._version import __version__
from daskrec.errors import StoreError
from daskrec.storage import commits
from daskrec.storage.memory import budget
from daskrec.storage.outputs import PathLike, StorePath, draft_beside, failing_clearly, not_ours
from daskrec.storage.saved_blocks import damaged, withdraw

FORMAT = 2
MANIFEST = "daskrec.json"
_OURS = re.compile(r"data-[0-9a-f]{12}|\.daskrec\.json\.[0-9a-f]{8}\.partial")
_MOST_READS = 50  # of a folder that is saved over each time

T = TypeVar("T")


@dataclass
class Lineage:
    """The saved folders that a model stems from, so that saving it loses nobody else's rows.

    versions: for each folder's address, the name of its data when the model was loaded from it or saved to it.
    extended: the model was given more rows or features, so it is meant to follow those versions and no others.
    """

    versions: dict[str, str] = field(default_factory=dict)
    extended: bool = False

    def require_current(self, store_path: StorePath, manifest: bytes | None) -> None:
        expected = self.versions.get(store_path.address)
        found = _facts(manifest).get("data")
        if self.extended and expected and found and found != expected:
            raise StoreError(
                f"{store_path} has been replaced since this model was loaded from it or saved to it, and saving would "
                "lose that change. Nothing was saved. Repeat the update on the model that is there now, or name "
                "another folder."
            )


def _facts(manifest: bytes | None) -> dict[str, Any]:
    """What a manifest says, unchecked. One that is missing or unreadable says nothing."""
    try:
        facts = json.loads(manifest or b"{}")
    except ValueError:
        return {}
    return facts if isinstance(facts, dict) else {}


def _python_number(value: Any) -> Any:
    """JSON's encoder calls this for a value that it does not know, which may only be one of NumPy's numbers."""
    if not isinstance(value, np.generic):
        raise StoreError(f"Cannot save a setting that is a {type(value).__name__}. Use a value that JSON can store.")
    return value.item()


def _digest(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


@dataclass
class DataDraft:
    """The new data folder of a save.

    data: its name. path: where it is until the save ends. facts: for the manifest.
    once_committed: called before the old data is removed.
    """

    store_path: StorePath
    data: str
    path: str
    facts: dict[str, Any] = field(default_factory=dict)
    once_committed: Callable[[], None] = lambda: None


def check_destination(store_path: StorePath, kind: str, inputs: Iterable[PathLike] = ()) -> set[str]:
    """Refuse anything but a new or empty folder, or an earlier one of this kind. Returns the data to be replaced."""
    store_path.refuse_inputs(inputs)
    store_path.require_writable()
    with failing_clearly(store_path):
        entries = store_path.entries()
        manifest = (
            commits.read_if_present(store_path.fs, f"{store_path.path}/{MANIFEST}") if MANIFEST in entries else None
        )
    ours = {name for name in entries if _OURS.fullmatch(name)}
    if MANIFEST not in entries and entries - ours:
        raise not_ours(store_path, entries - ours)
    if MANIFEST in entries:
        found = _facts(manifest).get("kind", kind if ours else "file named daskrec.json")  # ours may be damaged
        if found != kind:
            raise StoreError(f"{store_path} holds a {found}, which a {kind} will not replace. Name another folder.")
    return ours


@contextmanager
def reserved(store_path: StorePath, kind: str, inputs: Iterable[PathLike] = ()) -> Iterator[None]:
    """Check a destination and, on a disk, keep other writers waiting. An update holds this from `load` to `save`."""
    check_destination(store_path, kind, inputs)
    with ExitStack() as stack:
        with failing_clearly(store_path):
            stack.enter_context(store_path.locked())
        yield


@contextmanager
def replacing(
    store_path: StorePath, kind: str, inputs: Iterable[PathLike] = (), lineage: Lineage | None = None
) -> Iterator[DataDraft]:
    """Once the caller has filled a folder's new data folder, commit its manifest, and remove the old data."""
    lineage = lineage or Lineage()
    data = f"data-{uuid4().hex[:12]}"
    with reserved(store_path, kind, inputs), failing_clearly(store_path), _root(store_path) as root:
        # The manifest is read before the listing, so whoever writes data that is listed will fail to commit after us.
        manifest = commits.Manifest(store_path.fs, f"{root}/{MANIFEST}")
        lineage.require_current(store_path, manifest.text)
        old = check_destination(store_path, kind)
        abandoned: set[str] = set()
        if not manifest.excludes_others:
            # Unnamed data may be that of a writer who commits at this very moment, so it is left for the next save.
            before = _facts(manifest.text)
            abandoned = old - {before.get("data"), *before.get("abandoned", ())}
        try:
            commits.make_folder(store_path.fs, f"{root}/{data}")
            draft = DataDraft(store_path, data, f"{root}/{data}")
            yield draft
            if store_path.local:
                commits.flush_to_disk(draft.path)
                commits.flush_to_disk(root)
            content: dict[str, Any] = {"format": FORMAT, "kind": kind, "daskrec": __version__, "data": data}
            if abandoned:
                content["abandoned"] = sorted(abandoned)
            content = json.loads(json.dumps(content | draft.facts, default=_python_number))
            manifest.commit(json.dumps(content | {"checksum": _digest(content)}, indent=1).encode())
        except BaseException:
            if _facts(commits.read_if_present(store_path.fs, manifest.path)).get("data") != data:
                store_path.remove(f"{root}/{data}")
            raise
        draft.once_committed()
        for name in old - abandoned:
            withdraw(store_path, name, download=kind != "checkpoint")  # training has moved on from an old checkpoint
            store_path.remove(f"{store_path.path}/{name}")
    lineage.versions[store_path.address] = data


@contextmanager
def _root(store_path: StorePath) -> Iterator[str]:
    """The folder to write into. A new one on a disk gets its name only once it is complete."""
    path = Path(store_path.path)
    if not store_path.local or path.exists():
        yield store_path.path
        return
    with draft_beside(path) as draft:
        yield draft.as_posix()
        draft.rename(path)
        commits.flush_to_disk(path.parent)


class Reader:
    """Reads and checks a saved folder's manifest.

    facts: what the manifest says. small: whether the files fit in the memory that this process has for blocks.
    """

    def __init__(self, store_path: StorePath, *kinds: str) -> None:
        self.store_path = store_path
        self._kinds = kinds
        self._parse(self._current_manifest())

    def _current_manifest(self) -> bytes:
        store_path = self.store_path
        with failing_clearly(store_path, "read"):
            text = commits.read_if_present(store_path.fs, f"{store_path.path}/{MANIFEST}")
            if text is None:
                cause = f"it has no {MANIFEST}" if store_path.fs.exists(store_path.path) else "there is no such folder"
                raise StoreError(f"{store_path} is not a saved {self._kinds[0]}: {cause}.")
        return text

    def _parse(self, text: bytes) -> None:
        store_path = self.store_path
        kinds = self._kinds
        self._manifest = text
        try:
            self.facts = json.loads(text)
            if self.facts["format"] > FORMAT:
                raise StoreError(
                    f"{store_path} was saved in format {self.facts['format']}, and this daskrec ({__version__}) reads "
                    f"formats up to {FORMAT}. Upgrade daskrec to open it."
                )
            if self.facts.pop("checksum") != _digest(self.facts):
                raise ValueError
        except (ValueError, KeyError, TypeError):
            raise damaged(store_path, MANIFEST, "has been changed or cut short") from None
        if self.facts["kind"] not in kinds:
            raise StoreError(f"{store_path} holds a {self.facts['kind']}, not a {kinds[0]}.")
        self.small = sum(file["bytes"] for file in self.facts["files"].values()) <= budget().resident_bytes

    def whole(self, read: "Callable[[Reader], T]") -> T:
        """Call `read(self)`. If a save replaces the folder meanwhile, call it again on the new version."""
        for _ in range(_MOST_READS):
            try:
                return read(self)
            except StoreError:
                text = self._current_manifest()
                if text == self._manifest:
                    raise
                self._parse(text)
        raise StoreError(f"{self.store_path} is saved over faster than it can be read. Try again, or save less often.")

"""The model that is being served, and its replacement when its folder or the files of its rules change."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError, StoreError
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest.files import list_files
from daskrec.models.base import Model
from daskrec.models.recommender import Recommender
from daskrec.models.visitors import Visitor
from daskrec.registry import load
from daskrec.serving.batching import LARGEST_BATCH
from daskrec.serving.schemas import MAX_BASKET
from daskrec.storage.allocators import trim_allocators
from daskrec.storage.outputs import PathLike, StorePath
from daskrec.storage.store import MANIFEST, Reader
from daskrec.storage.urls import without_secrets

LOG = logging.getLogger("daskrec.serving")
LONGEST_RETRY = 60.0  # seconds between attempts at something that has failed and has not changed
SETTLING_SECONDS = 0.5  # for which a changed file must stay the same before it is read
MOST_READS = 5  # of files that change during each
EXACT_IN_JAVASCRIPT = 2**53

Stamps = list[tuple[Any, ...]]
RuleSource = Mapping[str, Any] | Callable[[Model], Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """All that a request needs. It takes one snapshot, so a swap never changes the model under it.

    version: the name of the save's data folder. saved_at: in seconds since 1970.
    stamps: the sizes and versions of the files that the rules were read from.
    long_ids: some item ids are integers that JavaScript would round, so all are sent as text.
    """

    model: Model
    recommender: Recommender
    version: str
    saved_at: float
    stamps: Stamps
    long_ids: bool

    @cached_property
    def items(self) -> Vocabulary:
        return self.model.fitted.matrix.item_ids

    @property
    def age(self) -> float:
        return max(time.time() - self.saved_at, 0.0)


@dataclass
class _Failure:
    """What could not be loaded, why, and when to try it again although it has not changed."""

    wanted: object
    message: str
    delay: float
    retry_at: float


class LiveModel:
    """`current` is the newest snapshot that could be loaded and warmed. Only the first one's errors are raised."""

    def __init__(
        self,
        path: PathLike,
        rules: RuleSource,
        files: Sequence[PathLike],
        check_every: float,
        storage_options: dict[str, Any] | None,
    ) -> None:
        self._path = path
        self._rules = rules
        self._files = list(files)
        self._check_every = check_every
        self._storage_options = storage_options
        self._failures: dict[str, _Failure] = {}  # of "model" and of "rules"
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._has_garbage = False
        self.current = self._prepared(*self._load(), self._stamps())

    @property
    def error(self) -> str | None:
        """Why `current` is not the newest, if it is not."""
        return " ".join(failure.message for failure in list(self._failures.values())) or None

    def watch(self) -> None:
        """Start the thread that checks for changes, unless it runs. A forked child does not inherit it."""
        if self._check_every and not self._stopping.is_set() and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._keep_checking, name="daskrec-reload", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._stopping.set()

    def _keep_checking(self) -> None:
        while not self._stopping.wait(self._check_every):
            self.check()

    def check(self) -> None:
        """Swap in whatever has changed. A new stock list still applies while the newest model is damaged."""
        if self._has_garbage:
            # Requests have let go of the last snapshot by now, but a fit and its scorers refer to each other.
            self._has_garbage = False
            _release_memory()
        stamps = self._attempt("rules", None, self._stamps)
        version = self._attempt("model", None, self._saved_version)
        if version == self.current.version:
            self._failures.pop("model", None)
        elif None not in (version, stamps) and self._attempt("model", (version, stamps), self._swap_model):
            stamps = self.current.stamps
        if stamps == self.current.stamps:
            self._failures.pop("rules", None)
        elif stamps is not None:
            self._attempt("rules", stamps, self._swap_rules)

    def _attempt(self, part: str, wanted: object, action: Callable[[], Any]) -> Any:
        """The result of `action`, or None if it fails. The failure is then recorded for `part`, "model" or "rules".

        wanted: what a swap is to load, or None for a cheap look at the files. A swap that failed is retried at growing
            intervals, since it may succeed without a visible change, as when a copy's data arrives after its manifest.
        """
        earlier = self._failures.get(part)
        delay = self._check_every
        if wanted is not None and earlier is not None and earlier.wanted == wanted:
            if time.monotonic() < earlier.retry_at:
                return None
            delay = min(2 * earlier.delay, LONGEST_RETRY)
        self._has_garbage |= wanted is not None
        try:
            result = action()
        except Exception as error:  # whatever is wrong with the new files, the old snapshot still works
            message = self._cause(error)
            if earlier is None or earlier.message != message:
                LOG.error("Still serving %s. %s", self.current.version, message)
            self._failures[part] = _Failure(wanted, message, delay, time.monotonic() + delay)
            return None
        if wanted is not None:
            self._failures.pop(part, None)
        return result

    def _cause(self, error: Exception) -> str:
        """Errors in the rules quote the cells of their tables, and no id may reach the log."""
        if isinstance(error, StoreError):
            return str(error)
        names = " or ".join(without_secrets(str(path)) for path in (*self._files, self._path))
        return (
            f"{names} is missing, empty, unreadable or does not fit the rest ({type(error).__name__}). "
            "`daskrec recommend` with the same options prints the cause, which may quote ids."
        )

    def _swap_model(self) -> Snapshot:
        self.current = self._prepared(*self._load(), self.current.stamps)
        LOG.info("Swapped in a new model: %s, %s", self.current.model.name, self.current.version)
        return self.current

    def _swap_rules(self) -> Snapshot:
        old = self.current
        self.current = self._prepared(old.model, old.version, old.saved_at, old.stamps)
        LOG.info("Swapped in the changed files of the rules")
        return self.current

    def _stamps(self) -> Stamps:
        listings = (list_files(path, self._storage_options) for path in self._files)
        return [(file.name, file.size, file.version) for files in listings for file in files]

    def _saved_version(self) -> str:
        return Reader(StorePath(self._path, self._storage_options), "model").facts["data"]

    def _load(self) -> tuple[Model, str, float]:
        model = load(self._path, self._storage_options)
        (version,) = model.fitted.lineage.versions.values()
        store_path = StorePath(self._path, self._storage_options)
        try:
            saved_at = store_path.fs.modified(f"{store_path.path}/{MANIFEST}").timestamp()
        except (NotImplementedError, OSError):  # a web server, for one, does not tell
            saved_at = time.time()
        return model, version, saved_at

    def _read_rules(self, model: Model, known_stamps: Stamps) -> tuple[Mapping[str, Any], Stamps]:
        """A file that has changed may still be being written, so it must first stay as it is for a moment."""
        for _ in range(MOST_READS):
            stamps = self._stamps()
            if stamps != known_stamps:
                time.sleep(SETTLING_SECONDS)
            rules = self._rules(model) if callable(self._rules) else self._rules
            if self._stamps() == stamps:
                return rules, stamps
        raise StoreError("The files of the rules change faster than they can be read. Write them less often.")

    def _prepared(self, model: Model, version: str, saved_at: float, known_stamps: Stamps) -> Snapshot:
        rules, stamps = self._read_rules(model, known_stamps)
        recommender = model.prepare(**rules)
        _warm(model, recommender)
        items = model.fitted.matrix.item_ids.ids
        extremes = items[0].as_py(), items[-1].as_py()
        long_ids = any(isinstance(item, int) and abs(item) >= EXACT_IN_JAVASCRIPT for item in extremes)
        return Snapshot(model, recommender, version, saved_at, stamps, long_ids)


def _release_memory() -> None:
    """Left alone, glibc keeps much of what an old model has freed, and the process grows with each swap."""
    gc.collect()
    trim_allocators()


def _warm(model: Model, recommender: Recommender) -> None:
    """Ask each kind of query once, which builds the scorers and their tables, and loads the compiled code.

    A full batch and a long basket may take other kernels than one user and a short basket.
    """
    matrix = model.fitted.matrix
    user = str(matrix.user_ids.take(np.array([0]))[0].as_py())
    popular = [str(item) for item in matrix.item_ids.take(np.argsort(-matrix.item_counts)[:MAX_BASKET]).to_pylist()]
    items = popular[:3]
    value = matrix.facts.highest if matrix.facts.kind == "rating" else 1.0
    basket = dict.fromkeys(items, value)
    recommender.top(user)
    recommender.top_many([Visitor(user, deny=items)] * LARGEST_BATCH + [Visitor("an unknown customer")])
    recommender.narrow(allow=pa.array(items), deny=pa.array(items[:1])).top(user)
    queries: list[Callable[[], object]] = [
        lambda: recommender.top(None, basket),
        lambda: recommender.top(user, basket),
        lambda: recommender.top(None, dict.fromkeys(popular, value)),
        lambda: recommender.top_similar(items[0]),
        lambda: recommender.top_together(items[0]),
    ]
    for query in queries:
        with suppress(SettingError):  # not every model answers every kind
            query()

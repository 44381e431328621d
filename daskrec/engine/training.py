"""What both training loops share: their progress so far, and saving it."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from daskrec.engine import snapshots
from daskrec.engine.resources import workers_can_read
from daskrec.kernels.jit import Array
from daskrec.storage.locations import AtUrl
from daskrec.storage.row_blocks import RowBlocks

History = list[dict[str, Any]]


class TrainingState(NamedTuple):
    """The model's tables, the users' first, and a row of history for each iteration that made them."""

    tables: Sequence[RowBlocks[Array]]
    history: History


class Checkpoint(Protocol):
    def load(self) -> TrainingState | None: ...

    def save(self, state: TrainingState) -> TrainingState | None:
        """Save the progress. If worker processes can read the files, return it with its blocks at their URLs."""


class Saver:
    """Saves progress as often as it can while that takes under a tenth of the time."""

    def __init__(self, checkpoint: Checkpoint | None) -> None:
        self.checkpoint = checkpoint
        self._not_before = 0.0
        self._loaded_from: AtUrl | None = None

    def load(self) -> TrainingState | None:
        state = self.checkpoint.load() if self.checkpoint else None
        if state is not None:
            self._loaded_from = state.tables[0].blocks[0].location.url
        return state

    def must_be_followed(self) -> bool:
        """Whether the loop has to go on from each checkpoint's files.

        It has to if nothing else can cut its lineage, or if that lineage begins at files which the next save removes.
        """
        if self.checkpoint is None:
            return False
        return (self._loaded_from is not None and workers_can_read(self._loaded_from)) or not snapshots.can_snapshot()

    def offer(self, state: Callable[[], TrainingState], force: bool = False) -> TrainingState | None:
        """Save if it is time to. The loop can cut its lineage by going on from what this returns, if anything."""
        began = time.monotonic()
        if self.checkpoint is None or (began < self._not_before and not force):
            return None
        saved = self.checkpoint.save(state())
        self._not_before = began + 10 * (time.monotonic() - began)
        return saved

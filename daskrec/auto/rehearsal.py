"""Compile the kernels that Auto needs last in a second process, while the first compiles those that it needs first.

Numba compiles one function at a time in a process, and the two share their work through the cache on disk. Run as a
program, this module takes a made-up matrix through the late steps of a fit. It reads and keeps nothing else.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.auto import learning, training
from daskrec.auto.components import Profile, signals_for
from daskrec.auto.counting import item_sums
from daskrec.auto.history import PurchaseWeighting
from daskrec.auto.model import Auto
from daskrec.auto.parameters import FACTORS, BlendConfig, part_of
from daskrec.auto.rivals import Scoreboard
from daskrec.auto.trial import Trial
from daskrec.auto.weights import Weights
from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.ids.vocabulary import Vocabulary
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import Events
from daskrec.kernels.habits import Clock
from daskrec.kernels.least_squares import LARGE_TABLE
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.matrix.facts import Facts
from daskrec.models.factors import FactorParameters
from daskrec.models.fitted import Fitted
from daskrec.models.implicit_als import ImplicitALS
from daskrec.reporting import compiling
from daskrec.storage.row_blocks import RowBlocks

LEAST_MEMORY = 3_000_000_000  # bytes of a limit, for it to have room for a second process of about 300 MB
RANK = 64
SIZE = LARGE_TABLE // RANK  # users, and items. With so many, ALS takes the kernels of a large log.


@contextmanager
def rehearsing() -> Iterator[None]:
    """Start the second process if this one begins to compile, and end it with the context."""
    available = engine.resources()
    with ExitStack() as stack:

        def start() -> None:
            command = [sys.executable, "-P", "-m", __name__]
            quiet = subprocess.DEVNULL
            with suppress(OSError):  # this process then compiles all that it needs
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
                stack.enter_context(process)
                stack.callback(process.kill)

        if available.local and available.threads > 1 and available.memory >= LEAST_MEMORY:
            stack.enter_context(compiling.at_first_kernel(start))
        yield


def rehearse() -> None:
    """Scoring comes first, since a fit of any size needs it soon after ALS."""
    matrix = _made_up_matrix()
    clock = Clock()
    config = BlendConfig(reading=PurchaseWeighting(), als={"factors": RANK, "iterations": 1}, hybrid=None, neighbours=2)
    signals = signals_for(Profile(times=True, amounts=False, described=False, invertible=False, comparable=False))
    components = list(dict(signals))
    _score(matrix, config, clock, signals)
    training.train_tables(matrix, config, clock, components)
    training.train_factors(matrix, config)


def _made_up_matrix() -> Interactions:
    """Each user has bought one item."""
    pairs = Csr.one_each(np.arange(SIZE))
    by_user = RowBlocks.of(MatrixBlock(pairs, events=Events(pairs, np.zeros(SIZE, np.int64))))
    ids = pa.array(np.arange(SIZE))
    return Interactions.measured(
        BlockedVocabulary.of(ids, by_user.divisions), Vocabulary(ids), by_user, Facts(has_time=True)
    )


def _score(matrix: Interactions, config: BlendConfig, clock: Clock, signals: list[tuple[str, str]]) -> None:
    """Draw examples from a blend, and measure it. Its factors are ones, and each of its tables is the matrix."""
    vectors = RowBlocks.of(np.ones((SIZE, RANK), np.float32))
    factors = part_of(ImplicitALS(), FactorParameters(user_vectors=vectors, item_vectors=vectors, rank=RANK))
    tables = {name: matrix.by_user for name, _ in signals if name != FACTORS}
    blend = training.assemble(matrix, config, clock, Weights({}), factors, None, tables, item_sums(matrix, clock))
    codes = np.arange(2)
    trial = Trial(Fitted[Any](Auto(), matrix, blend), codes, matrix.by_user.rows(codes), Csr.one_each(codes + 1), 0)
    trial = trial.with_parameters(weights=learning.unscaled_weights(signals, blend.item_feature_names))
    trial.example_batches(repeats=True)
    trial.score(Scoreboard(), timed=True)


def _end_with_parent() -> None:
    """The pipe on standard input closes when the first process ends, even if that is killed."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    rehearse()

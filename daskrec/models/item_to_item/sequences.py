"""Counts of what is bought soon after what."""

from dataclasses import replace

from daskrec.kernels.item_to_item.sequences import SequenceShard, Window
from daskrec.kernels.matrix_block import Purchases
from daskrec.matrix import Interactions
from daskrec.models.item_to_item.counts import SHARD_BYTES, Counts


def transitions(
    matrix: Interactions, purchases: Purchases, window: int = 8, fade: float = 0.7, backwards: float = 0.5
) -> Counts:
    """How much each item is followed by each other one, as `Window` defines it. The matrix must have times."""
    pair_bytes = SHARD_BYTES * matrix.facts.ledger_rows / max(matrix.nnz, 1)
    counts = Counts.of(matrix, pair_bytes, SequenceShard, purchases, Window(window, fade, backwards))
    return replace(counts, working_cells=counts.working_cells + counts.totals.terms)

"""What a matrix looks like in a notebook. The view reads no file and runs no task."""

import numpy as np
from markupsafe import Markup

from daskrec.kernels.jit import Array
from daskrec.matrix.blocked_matrix import BlockedMatrix
from daskrec.reporting.figures import figure
from daskrec.reporting.views import block_map, card


def matrix_view(matrix: BlockedMatrix, item_divisions: Array | None) -> Markup:
    """The matrix as HTML. `item_divisions` is None until it has been cut into blocks of items."""
    users, items = matrix.shape
    known = matrix.facts
    facts: dict[str, object] = {
        "shape": f"{users:,} users × {items:,} items",
        "pairs": f"{matrix.nnz:,} ({100 * matrix.nnz / max(users * items, 1):.3g}% of the cells)",
        "values": f"{figure(known.lowest)} to {figure(known.highest)}, mean {figure(known.mean)}",
    }
    if known.has_time:
        facts["period"] = " to ".join(str(np.datetime64(t, "us"))[:10] for t in (known.first_time, known.last_time))
    if known.dropped:
        facts["rows dropped"] = ", ".join(f"{reason}: {count:,}" for reason, count in known.dropped.items())
    maps = [block_map("user", matrix.by_user.divisions, matrix.user_rows)]
    if item_divisions is not None:
        maps.append(block_map("item", item_divisions, matrix.row_counts[1]))
    return card("Interactions", f"of {known.kind}s", facts, *maps)

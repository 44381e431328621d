"""Move rows to the stripe of their user, and pairs to the stripe of their item."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.engine.progress import Stage
from daskrec.errors import ClusterError, LogError
from daskrec.kernels.csr import Csr, balanced, side_by_side
from daskrec.kernels.dealing import Dealt
from daskrec.kernels.jit import Array
from daskrec.kernels.ledger import NO_TIMES, Ledger
from daskrec.kernels.stripe import Folding, Stripe
from daskrec.matrix.coded import Coded
from daskrec.matrix.vocabulary import Vocabulary

ROW_BYTES = 80  # of working memory, for one row in any step of the pivot
ID_COST = 8  # a user or an item costs as much time to solve as this many of its pairs
SMALLEST, LARGEST = 100_000, 8_000_000  # rows in a stripe, unless asked otherwise


def stripe_bounds(counts: Array, blocks: int | None = None) -> Array:
    """Stripes of equal cost: two for each thread, fewer for a small log, and more if memory is short."""
    available, costs = engine.resources(), counts + ID_COST
    total = int(costs.sum())
    needed = total // min(available.task_bytes // ROW_BYTES + 1, LARGEST if blocks is None else 2**30) + 1
    if blocks is None:
        wanted = min(total // SMALLEST, available.threads * (2 if total > 40 * SMALLEST else 1))
        blocks = max(wanted, -(-needed // available.threads) * available.threads if needed > 1 else 1)
    return balanced(costs, max(blocks, needed))


def by_user(
    parts: list[engine.Held[Coded]],
    rows: list[int],
    vocabularies: Sequence[Vocabulary],
    counts: Array,
    bounds: Array,
    folding: Folding,
    timed: bool,
    progress: Stage,
) -> engine.Striped[Stripe]:
    """Empties `parts` as it goes. `rows` is the size of each, and `counts` the number of rows of each user."""
    # A part that is lost with its worker is read again, and must then be what it was.
    checksums = [None] * len(parts) if engine.resources().local else engine.peek("checksum", Coded.checksum, parts)
    groups = list(pairwise(balanced(np.add(rows, 1), max(len(bounds) - 1, 8 * engine.resources().threads))))
    indexed = (engine.task("index-ids", Vocabulary.prepared, engine.hold(side)) for side in vocabularies)
    codes = engine.ready(indexed, 2, len(groups))

    def deal(first: int, last: int) -> Any:
        some = [parts.pop(0) for _ in range(first, last)]
        return engine.task("pivot-deal", _deal, some, checksums[first:last], *codes, bounds, passing=True)

    dealt = engine.ready((deal(*ends) for ends in groups), len(groups), len(bounds) - 1)
    tasks = (
        engine.task(
            "pivot-users",
            _assemble,
            [engine.piece("pivot-cut", list.__getitem__, hand, number) for hand in dealt],
            (stop - start, len(vocabularies[1])),
            int(counts[start:stop].sum()),
            folding,
            timed,
            store=True,
        )
        for number, (start, stop) in enumerate(pairwise(bounds.tolist()))
    )
    return engine.Striped(bounds, engine.keep(tasks, progress))


def _deal(parts: Sequence[Coded], checksums: list[int | None], *rest: Any) -> list[Dealt]:
    hands = []
    for part, checksum in zip(parts, checksums, strict=True):
        if checksum is not None and part.checksum() != checksum:
            raise LogError("The log changed while it was being read. Run the job again once it is stable.")
        hands.append(_deal_one(part, *rest))
    return [Dealt.join(same) for same in zip(*hands, strict=True)]


def _deal_one(part: Coded, users: Vocabulary, items: Vocabulary, bounds: Array) -> list[Dealt]:
    user_codes, item_codes = users.codes(part.sides[0].ids, known=True), items.codes(part.sides[1].ids, known=True)
    rows = Dealt(part.codes[0], part.codes[1], part.values, part.times)
    return rows.by_stripe(user_codes, item_codes, part.sides[0].counts, bounds)


def _assemble(pieces: Sequence[Dealt], shape: tuple[int, int], expected: int, folding: Folding, timed: bool) -> Stripe:
    users, items, values, times = Dealt.join(pieces)
    _require_count(len(users), expected)
    stripe = folding(Ledger.sort(users, items, values, times if timed else NO_TIMES, shape), timed)
    if not np.isfinite(stripe.pairs.values).all():
        raise LogError("The amounts of one user and item add up to more than 3e38. Is the right column the value?")
    return stripe


def by_item(
    users: engine.Striped[Stripe], nnz: int, bounds: Array, progress: Stage | None = None
) -> tuple[engine.Striped[Stripe], Array]:
    """The same pairs by item, and the number of each item's. They come from the user stripes, so the two agree."""
    size = int(bounds[-1])
    blocks = zip(users.blocks, users.ranges(), strict=True)
    turning = (engine.task("pivot-turn", _transpose, block, size, start, passing=True) for block, (start, _) in blocks)
    turned = engine.ready(turning, len(users.blocks), len(bounds) - 1)
    pieces = ([engine.piece("pivot-cut", Csr.span, block, *ends) for block in turned] for ends in pairwise(bounds))
    joined = engine.keep((engine.task("pivot-items", _join, some, store=True) for some in pieces), progress)
    counts = np.concatenate(engine.peek("count-pairs", pair_counts, joined))
    _require_count(int(counts.sum()), nnz)
    return engine.Striped(bounds, joined), counts


def pair_counts(stripe: Stripe) -> Array:
    return stripe.pairs.counts().astype(np.int32)


def _transpose(stripe: Stripe, n_items: int, first_user: int) -> Csr:
    return stripe.pairs.transposed(n_items, first_user)


def _join(pieces: Sequence[Csr]) -> Stripe:
    return Stripe(side_by_side(pieces))


def _require_count(arrived: int, sent: int) -> None:
    if arrived != sent:
        raise ClusterError(f"{sent:,} rows went into a shuffle and {arrived:,} came out. Did the log change meanwhile?")

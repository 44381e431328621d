"""What a user's views, carts and other events say about the very items that they were for."""

from collections.abc import Sequence

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.events import AMOUNT, Events
from daskrec.kernels.habits import WEEKS, Clock, Habits
from daskrec.kernels.interest import added, weight_of
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix.facts import Facts

MOST_KINDS = 16  # each is a column of every example, and of every vote


def kinds_to_learn(facts: Facts) -> tuple[str, ...]:
    """The most frequent kinds of event, without those that weigh nothing, such as removals from a cart.

    There are none without times, because nothing then tells a cart that is open from one that led to a purchase.
    """
    given = facts.settings.get("event_weights") or {}
    kinds = sorted(kind for kind in facts.event_rows if facts.has_time and weight_of(kind, given) > 0)
    return tuple(sorted(kinds, key=lambda kind: -facts.event_rows[kind])[:MOST_KINDS])


def open_interest(block: MatrixBlock, clock: Clock, kinds: Sequence[str]) -> Csr:
    """The pairs with events since their last purchase. The values have a column for each kind.

    A value is the root of the days with such an event, each halved for every half of a period since. The odds of a
    purchase go with about the square of a score, and so with those days.
    """
    shown = {kind: block.interest[kind] for kind in kinds if kind in block.interest}
    purchases = block.events or Events.empty(len(block))
    bought, last_bought = purchases.aggregate(AMOUNT)
    strengths = {}
    for kind, events in shown.items():
        places = bought.find(events.entries.entry_rows(), events.entries.indices)
        is_open = places < 0
        is_open[~is_open] = events.times[~is_open] > last_bought[places[~is_open]]
        if is_open.any():
            events = events.where(is_open)
            pairs, _ = events.aggregate(AMOUNT)
            days = Habits.of(MatrixBlock(pairs, None, events), clock).pairs[WEEKS]
            strengths[kind] = pairs.with_values(np.sqrt(days))
    votes = added(list(strengths.values())) if strengths else Csr.empty(len(block))
    values = np.zeros((len(kinds), votes.nnz), np.float32)
    for kind, pairs in strengths.items():
        values[kinds.index(kind), votes.find(pairs.entry_rows(), pairs.indices)] = pairs.values
    return votes._replace(values=values.T)

"""Whether a batch of rows holds some that a matrix has taken in already.

With times of day, a row that is like an old one is that row. With dates alone, or no times, it may be a repeat
purchase. Then the batch is held against the rate at which the log repeats itself.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.errors import LogError
from daskrec.io import Log
from daskrec.kernels.jit import Array
from daskrec.kernels.ledger import DAY, NEVER
from daskrec.kernels.overlap import common_rows, repeated_rows
from daskrec.kernels.stripe import Stripe
from daskrec.matrix.interactions import Interactions
from daskrec.matrix.pivoting import aligned

# A batch that repeats this share of a matrix of at least this many pairs is an export of the whole log.
WHOLE_LOG, ENOUGH_PAIRS = 0.9, 50
SLACK = 0.1  # how far a batch's repeat rate may differ from the log's, as a share of the way to 0 or to 1
FALSE_ALARMS = 0.01  # the most that chance alone may cause

_REMEDY = "or train afresh. If every one of them is new, give all_new=True (--all-new)."


def is_taken_in(matrix: Interactions, log: Log, batch: Interactions) -> bool:
    """Whether all of the batch, which is `log` pivoted, is in the matrix. If only some of it is, that is an error."""
    if matrix.facts.has_time:
        return _is_taken_in_with_times(matrix, log, batch)
    repeated = known_files(matrix, log)
    if repeated and len(repeated) < len(log.sources):
        raise LogError(f"{repeated[0]} is in the model already. Give only the files that are new, or train afresh.")
    if not repeated:
        _refuse_too_many_known_pairs(matrix, log, batch)
    return bool(repeated)


def known_files(matrix: Interactions, log: Log) -> list[str]:
    """The log's files that the matrix has read, and that have not changed since."""
    return [name for name, stamp in log.stamps.items() if matrix.facts.stamps.get(name) == stamp]


def _is_taken_in_with_times(matrix: Interactions, log: Log, batch: Interactions) -> bool:
    # The facts' first and last times leave stray ones out, so the rows themselves are asked.
    last = max(_each(_last_time, matrix))
    if min(_each(_first_time, batch)) > last:
        return False
    rows = batch.facts.ledger_rows
    common = sum(_each(_count_common_rows, matrix, aligned(log, matrix)))
    if common in (0, rows):
        return common == rows
    alike = "time"
    usual = ""
    if all(_each(_has_dates_only, batch)):
        old_rows = matrix.facts.ledger_rows
        rate = next_repeat_rate(old_rows, old_rows - sum(_each(_count_repeated_rows, matrix)))
        days = engine.hold(np.unique(np.concatenate(_each(_days, matrix))))
        tasks = (engine.task("find-overlap", _rows_on, block, days) for block in batch.by_user.blocks)
        if not is_beyond(rate, common, np.concatenate(engine.compute(tasks))):
            return False
        alike = "date"
        usual = f" Of the rows of one day, the log's own repeats would explain {rate:.1%}."
    raise LogError(
        f"{common:,} of the {rows:,} new rows are in the model already, with the same user, item, {alike} and value."
        f"{usual} Its last row is from {np.datetime64(last, 'us').astype('datetime64[s]')}. "
        f"Give only the rows that are new (--since may help), {_REMEDY}"
    )


def _refuse_too_many_known_pairs(matrix: Interactions, log: Log, batch: Interactions) -> None:
    facts = matrix.facts
    most = WHOLE_LOG * matrix.nnz
    may_be_whole_log = batch.nnz >= most >= ENOUGH_PAIRS
    if facts.kind == "rating" and not may_be_whole_log:
        return  # a rating that comes again replaces itself
    common = sum(_each(_count_common_pairs, matrix, aligned(log, matrix)))
    if may_be_whole_log and common >= most:
        raise LogError(
            "The new log repeats nearly every pair of the model, so it seems to hold the old rows too. "
            f"Give only the rows that are new, {_REMEDY}"
        )
    pairs = matrix.nnz + facts.returned
    rows = max(facts.read - sum(facts.dropped.values()), pairs)
    rate = next_repeat_rate(rows + 1, pairs)  # one more, since a short log without repeats rules none out
    if facts.kind != "rating" and is_beyond(rate, common, batch.user_counts):
        raise LogError(
            f"{common:,} of the {batch.nnz:,} pairs of user and item in the new rows ({common / batch.nnz:.0%}) are in "
            f"the model already, where the log's own repeat purchases would explain {rate:.0%}. So they seem to hold "
            f"old rows, which without times would count twice. Give only the rows that are new, {_REMEDY}"
        )


def next_repeat_rate(rows: int, distinct: int) -> float:
    """The chance that one more row is like an earlier one, in a log with so many rows and so many distinct ones.

    Rows that fall evenly on their kinds, λ to a kind, meet a share m = 1 − exp(−λ) of them, so that distinct / rows is
    m / λ. The next row is a repeat with chance m. Rows that fall unevenly, as real ones do, give somewhat less.
    """
    if distinct >= rows:
        return 0.0
    low, high = 0.0, 1.0
    for _ in range(40):
        rate = (low + high) / 2
        if rate / -math.log1p(-rate) > distinct / rows:
            low = rate
        else:
            high = rate
    return rate


def is_beyond(rate: float, repeats: int, per_user: Array) -> bool:
    """Whether so many repeats are too many for that rate. `per_user` counts each user's rows that could be repeats.

    A customer may order a whole basket again, so the users are the independent trials, weighted by their rows (Kish's
    effective sample size). Chernoff's bound then limits the chance of a share this high.
    """
    if not repeats:
        return False
    weights = per_user.astype(np.float64)
    share = repeats / weights.sum()
    rate += SLACK * min(rate, 1 - rate)
    if share <= rate:
        return False
    if not rate:
        return True
    divergence = share * math.log(share / rate)
    if share < 1:
        divergence += (1 - share) * math.log((1 - share) / (1 - rate))
    trials = weights.sum() ** 2 / np.square(weights).sum()
    return bool(trials * divergence > -math.log(FALSE_ALARMS))


def _each(function: Callable[..., Any], *matrices: Interactions) -> list[Any]:
    """`function` of each stripe of users, or of those that belong together in matrices that are cut alike."""
    blocks = zip(*(matrix.by_user.blocks for matrix in matrices), strict=True)
    return list(engine.compute(engine.task("find-overlap", function, *stripes) for stripes in blocks))


def _times(stripe: Stripe) -> Array:
    assert stripe.ledger
    return stripe.ledger.times


def _first_time(stripe: Stripe) -> int:
    return int(_times(stripe).min(initial=np.iinfo(np.int64).max))


def _last_time(stripe: Stripe) -> int:
    return int(_times(stripe).max(initial=NEVER))


def _days(stripe: Stripe) -> Array:
    return np.unique(_times(stripe) // DAY)


def _has_dates_only(stripe: Stripe) -> bool:
    return not (_times(stripe) % DAY).any()


def _rows_on(stripe: Stripe, days: Array) -> Array:
    """Each user's number of rows on these days."""
    assert stripe.ledger
    return np.bincount(stripe.ledger.entries.entry_rows()[np.isin(_times(stripe) // DAY, days)])


def _count_repeated_rows(stripe: Stripe) -> int:
    assert stripe.ledger
    return repeated_rows(stripe.ledger)


def _count_common_rows(old: Stripe, new: Stripe) -> int:
    return common_rows(old.ledger, new.ledger) if old.ledger and new.ledger else 0


def _count_common_pairs(old: Stripe, new: Stripe) -> int:
    return int(np.count_nonzero(old.pairs.find(new.pairs.entry_rows(), new.pairs.indices) >= 0))

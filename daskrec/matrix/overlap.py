"""Whether a batch of rows holds some that a matrix has taken in already.

With times of day, a row that is like an old one is that row. With dates alone, or no times, it may be a repeat
purchase. Then the batch is held against the rate at which the log repeats itself.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.errors import LogError
from daskrec.ingest import Log
from daskrec.ingest.rows import joined
from daskrec.kernels.events import DAY, NEVER, Events
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.overlap import common_rows, repeated_rows
from daskrec.matrix.interactions import Interactions
from daskrec.matrix.pivoting import aligned
from daskrec.storage.blocks import BlockRef

# A batch that repeats this share of a matrix of at least this many pairs is an export of the whole log.
WHOLE_LOG = 0.9
ENOUGH_PAIRS = 50
SLACK = 0.1  # how far a batch's repeat rate may differ from the log's, as a share of the way to 0 or to 1
FALSE_ALARMS = 0.01  # the most that chance alone may cause
SECOND = 1_000_000

_REMEDY = "or train afresh. If every one of them is new, give all_new=True (--all-new)."


def is_taken_in(matrix: Interactions, log: Log, batch: Interactions, codes: list[Array]) -> bool:
    """Whether all of the batch is in the matrix. If only some of it is, that is an error.

    batch: `log` pivoted. codes: for its users and for its items, their codes in the matrix, or −1.
    """
    if matrix.facts.has_time:
        return _is_taken_in_with_times(matrix, log, batch)
    repeated = known_files(matrix, log)
    if repeated and len(repeated) < log.files_of_rows:
        raise LogError(f"{repeated[0]} is in the model already. Give only the files that are new, or train afresh.")
    if not repeated:
        _refuse_too_many_known_pairs(matrix, batch, codes)
    return bool(repeated)


def known_files(matrix: Interactions, log: Log) -> list[str]:
    """The log's files that the matrix has read, and that have not changed since.

    A stamp without a version is only a size, which two exports from one web address may share.
    """
    versioned = {name: stamp for name, stamp in log.stamps.items() if not stamp.endswith(" ()")}
    return [name for name, stamp in versioned.items() if matrix.facts.stamps.get(name) == stamp]


def _is_taken_in_with_times(matrix: Interactions, log: Log, batch: Interactions) -> bool:
    last = matrix.facts.last_time
    first = batch.facts.first_time
    if matrix.facts.stray_times or batch.facts.stray_times:  # which those two leave out
        last = max(_each(_last_time, matrix))
        first = min(_each(_first_time, batch))
    if first - first % _precision(np.array([last])) > last:
        return False
    rows = _rows_of(batch)
    new = aligned(log, matrix)
    common = sum(_each(partial(_count_common_rows, unit=1), matrix, new))
    if common == rows:
        return True
    # A spreadsheet drops the seconds, or the time of day, so rows are compared at the coarser of the two precisions.
    finest, unit = sorted(time_precision(side) for side in (matrix, batch))
    if unit != finest:
        common = sum(_each(partial(_count_common_rows, unit=unit), matrix, new))
    if not common:
        return False
    alike = "time"
    usual = ""
    if unit == DAY:
        old_rows = _rows_of(matrix)
        rate = next_repeat_rate(old_rows, old_rows - sum(_each(_count_same_day_repeats, matrix)))
        days = BlockRef.of(np.unique(np.concatenate(_each(_days, matrix))))
        tasks = (engine.task("find-overlap", _rows_on, block, days) for block in batch.by_user.blocks)
        if not is_beyond(rate, common, np.concatenate(engine.compute(tasks))):
            return False
        alike = "date"
        usual = f" Of the rows of one day, the log's own repeats would explain {rate:.1%}."
    latest = np.datetime64(matrix.facts.last_time, "us").astype("datetime64[s]")
    raise LogError(
        f"{common:,} of the {rows:,} new rows are in the model already, with the same user, item, {alike} and value."
        f"{usual} Its last row is from {latest}. "
        f"Give only the rows that are new (--since may help), {_REMEDY}"
    )


def _refuse_too_many_known_pairs(matrix: Interactions, batch: Interactions, codes: list[Array]) -> None:
    facts = matrix.facts
    most = WHOLE_LOG * matrix.nnz
    may_be_whole_log = batch.nnz >= most >= ENOUGH_PAIRS
    if facts.kind == "rating" and not may_be_whole_log:
        return  # a rating that comes again replaces itself
    common = _known_pairs(matrix, batch, *codes)
    if may_be_whole_log and common >= most:
        raise LogError(
            "The new log repeats nearly every pair of the model, so it seems to hold the old rows too. "
            f"Give only the rows that are new, {_REMEDY}"
        )
    if facts.kind == "rating" or not common:
        return
    rate = _pair_repeat_rate(matrix)
    if is_beyond(rate, common, batch.user_counts):
        raise LogError(
            f"{common:,} of the {batch.nnz:,} pairs of user and item in the new rows ({common / batch.nnz:.0%}) are in "
            f"the model already, where the log's own repeat purchases would explain {rate:.0%}. So they seem to hold "
            f"old rows, which without times would count twice. Give only the rows that are new, {_REMEDY}"
        )


def _pair_repeat_rate(matrix: Interactions) -> float:
    """The chance that the next row of a log without times is of a pair that it has.

    By Good and Turing, the chance of a new pair is the share of rows that are alone in their pair. The matrix keeps
    only sums, so those rows are estimated from the pairs whose amount is 1, as if amounts were geometric. That is
    rough, so the result is kept between the rates of a long-tailed log and of an even one.
    """
    facts = matrix.facts
    pairs = matrix.nnz + facts.returned
    rows = max(facts.read - sum(facts.dropped.values()), pairs) + 1  # a short log without repeats rules none out
    mean_amount = facts.mean * matrix.nnz / rows
    alone = sum(_each(_count_units, matrix)) * mean_amount
    return min(max(1 - alone / rows, _long_tailed_repeat_rate(rows, pairs)), next_repeat_rate(rows, pairs))


def _known_pairs(matrix: Interactions, batch: Interactions, users: Array, items: Array) -> int:
    """How many of the batch's pairs the matrix has. `users` and `items` are the batch's ids as the matrix's codes."""
    held_items = BlockRef.of(items)
    tasks = []
    for block, (start, stop) in zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True):
        here = (users >= start) & (users < stop)
        if len(places := np.flatnonzero(here)):
            first, end = int(places[0]), int(places[-1]) + 1
            rows = BlockRef.of(np.where(here, users - start, -1)[first:end])
            new = engine.span(batch.by_user, first, end)
            tasks.append(engine.task("find-overlap", _count_common_pairs, block, new, rows, held_items))
    return sum(engine.compute(tasks))


def next_repeat_rate(rows: int, distinct: int) -> float:
    """The chance that one more row is like an earlier one, in a log with so many rows and so many distinct ones.

    Rows that fall evenly on their kinds, λ to a kind, meet a share m = 1 − exp(−λ) of them, so that distinct / rows is
    m / λ. The next row is a repeat with chance m. Rows that fall unevenly, as real ones do, give somewhat less.
    """
    return _solve(lambda rate: rate / -math.log1p(-rate), distinct / rows)


def _long_tailed_repeat_rate(rows: int, distinct: int) -> float:
    """The same chance m under Fisher's logarithmic series, where distinct / rows is −(1 − m) log(1 − m) / m."""
    return _solve(lambda rate: (1 - rate) * -math.log1p(-rate) / rate, distinct / rows)


def _solve(distinct_share: Callable[[float], float], found: float) -> float:
    """The rate, from 0 to 1, at which a falling function has the value that was found."""
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        if distinct_share(middle) > found:
            low = middle
        else:
            high = middle
    return low if found < 1 else 0.0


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
    """`function` of each block of users, or of those that belong together in matrices that are cut alike."""
    blocks = zip(*(matrix.by_user.blocks for matrix in matrices), strict=True)
    return list(engine.compute(engine.task("find-overlap", function, *matrix_blocks) for matrix_blocks in blocks))


def time_precision(matrix: Interactions) -> int:
    """A day, a minute or a second, if all the matrix's times are whole ones. Otherwise a microsecond."""
    return min(_each(_block_precision, matrix))


def _rows_of(matrix: Interactions) -> int:
    """The number of rows of every kind of event, in a log with times."""
    return matrix.facts.ledger_rows + sum(matrix.facts.event_rows.values())


def _times(block: MatrixBlock) -> Array:
    assert block.events
    return joined([block.events.times, *(events.times for events in block.interest.values())])


def _first_time(block: MatrixBlock) -> int:
    return int(_times(block).min(initial=np.iinfo(np.int64).max))


def _last_time(block: MatrixBlock) -> int:
    return int(_times(block).max(initial=NEVER))


def _days(block: MatrixBlock) -> Array:
    return np.unique(_times(block) // DAY)


def _precision(times: Array) -> int:
    """A day, a minute or a second, if all these times are whole ones. Otherwise a microsecond."""
    for unit in DAY, 60 * SECOND, SECOND:
        if not (times[:100] % unit).any() and not (times % unit).any():  # the first few mostly settle it
            return unit
    return 1


def _block_precision(block: MatrixBlock) -> int:
    return _precision(_times(block))


def _cut_to(block: MatrixBlock, unit: int) -> Events:
    """The block's rows, with their times rounded down to the unit."""
    entries, times = block.all_events()
    return Events(entries, times if unit == 1 else times - times % unit)


def _rows_on(block: MatrixBlock, days: Array) -> Array:
    """Each user's number of rows on these days."""
    entries, times = block.all_events()
    return np.bincount(entries.entry_rows()[np.isin(times // DAY, days)])


def _count_units(block: MatrixBlock) -> int:
    return int(np.count_nonzero(block.pairs.values == 1))


def _count_same_day_repeats(block: MatrixBlock) -> int:
    return repeated_rows(_cut_to(block, DAY))


def _count_common_rows(old: MatrixBlock, new: MatrixBlock, unit: int) -> int:
    return common_rows(_cut_to(old, unit), _cut_to(new, unit)) if old.events and new.events else 0


def _count_common_pairs(old: MatrixBlock, new: MatrixBlock, to_row: Array, to_column: Array) -> int:
    rows = to_row[new.pairs.entry_rows()]
    columns = to_column[new.pairs.indices]
    known = (rows >= 0) & (columns >= 0)
    return int(np.count_nonzero(old.pairs.find(rows[known], columns[known]) >= 0))

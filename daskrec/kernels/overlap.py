"""Count rows that are alike in user, item, time and value, within one block of events or between two."""

import numpy as np

from daskrec.kernels.events import Events
from daskrec.kernels.jit import Array, kernel


def repeated_rows(events: Events) -> int:
    """How many rows are like an earlier one."""
    return _count_repeats(*events.entries, events.times)


def common_rows(old: Events, new: Events) -> int:
    """How many rows two blocks of the same users share. An old row answers for only one new row."""
    return _count_common(*old.entries, old.times, *new.entries, new.times)


@kernel
def _end_of_run(indices: Array, times: Array, start: int, stop: int) -> int:
    """Where the entries with the item and time of `start` end."""
    end = start + 1
    while end < stop and indices[end] == indices[start] and times[end] == times[start]:
        end += 1
    return end


@kernel
def _count_repeats(indptr: Array, indices: Array, values: Array, times: Array) -> int:
    """Σ (size − 1) over the groups of entries with one row, item, time and value.

    indptr (m + 1,), indices, values, times (nnz,): events in CSR form, sorted by item and time within each row.
    """
    repeats = 0
    for row in range(len(indptr) - 1):
        start = indptr[row]
        while start < indptr[row + 1]:
            end = _end_of_run(indices, times, start, indptr[row + 1])
            if end - start > 1:
                ordered = np.sort(values[start:end])
                for place in range(1, len(ordered)):
                    repeats += ordered[place] == ordered[place - 1]
            start = end
    return repeats


@kernel
def _count_shared_values(first: Array, second: Array) -> int:
    """The size of the intersection of two multisets."""
    if len(first) == 1 and len(second) == 1:
        return 1 if first[0] == second[0] else 0
    left, right = np.sort(first), np.sort(second)
    shared = i = j = 0
    while i < len(left) and j < len(right):
        a, b = left[i], right[j]
        shared += a == b
        i += a <= b
        j += b <= a
    return shared


@kernel
def _count_common(
    indptr: Array,
    indices: Array,
    values: Array,
    times: Array,
    new_indptr: Array,
    new_indices: Array,
    new_values: Array,
    new_times: Array,
) -> int:
    """Σ min(old entries, new entries) over the groups with one row, item, time and value, by a merge of each row.

    Both sets of arrays are as in `_count_repeats`, and have the same m rows.
    """
    common = 0
    for row in range(len(indptr) - 1):
        old = indptr[row]
        stop = indptr[row + 1]
        new = new_indptr[row]
        while new < new_indptr[row + 1]:
            item = new_indices[new]
            time = new_times[new]
            new_end = _end_of_run(new_indices, new_times, new, new_indptr[row + 1])
            while old < stop and (indices[old] < item or (indices[old] == item and times[old] < time)):
                old += 1
            if old < stop and indices[old] == item and times[old] == time:
                old_end = _end_of_run(indices, times, old, stop)
                common += _count_shared_values(values[old:old_end], new_values[new:new_end])
            new = new_end
    return common

"""However one log is spelt and cut into files, it gives one matrix."""

import csv
import datetime as dt
import gzip
import io
import tempfile
from collections import defaultdict
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from daskrec.ingest import read_log
from daskrec.matrix import pivot

NAMES = ["user id", "item", "amount", "sold", "note"]
USERS = ["1", "17850", "-4", str(2**53 + 1), str(2**64 - 1), "007", "NA", None]
ITEMS = ["7", "70", "1.10", "1.1", "a,b", 'x "y"', "None", "Größe", "=1+1"]
NOTES = ["", "plain", "a;b,c|d", "two\nlines", '"', "é"]
ROWS = st.lists(
    st.tuples(
        st.sampled_from(USERS),
        st.sampled_from(ITEMS),
        st.sampled_from([1, 2, -1, 0.25, 1250, 12345.5]),
        st.datetimes(dt.datetime(2020, 1, 1), dt.datetime(2024, 1, 1)).map(lambda time: time.replace(microsecond=0)),
        st.sampled_from(NOTES),
    ),
    max_size=20,
)
# Its day and its amount show the order and the decimal mark, without which the log could be ambiguous.
TELLING = ("2", "8", 0.5, dt.datetime(2022, 5, 25, 12), "")


def seconds(time):
    return int(time.replace(tzinfo=dt.UTC).timestamp())


def typed(draw, ids):
    """Ids in any Arrow type that holds them exactly."""
    choices = [pa.array(ids, pa.string()), pa.array(ids, pa.large_string()).dictionary_encode()]
    if all(i is None or (i.lstrip("-").isdigit() and i == str(int(i))) for i in ids):
        numbers = [i and int(i) for i in ids]
        choices.append(pa.array([None if n is None else Decimal(n) for n in numbers], pa.decimal128(25, 2)))
        low, high = min([0, *filter(None, numbers)]), max([0, *filter(None, numbers)])
        fits = {"int32": high < 2**31, "float64": high < 2**53, "int64": high < 2**63, "uint64": low >= 0}
        choices += [pa.array(numbers, kind) for kind, fit in fits.items() if fit]
    return draw(st.sampled_from(choices[::-1]))


def as_parquet(draw, rows):
    users, items, amounts, times, notes = ([row[i] for row in rows] for i in range(5))
    stamps = draw(st.sampled_from([pa.timestamp("ms"), pa.timestamp("ns", "UTC"), pa.int64()]))
    columns = [typed(draw, users), typed(draw, items), pa.array(amounts, pa.float64())]
    columns += [pa.array(map(seconds, times) if stamps == pa.int64() else times, stamps), pa.array(notes, pa.string())]
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns, NAMES).select(draw(st.permutations(NAMES))), buffer, draw(st.integers(1, 9)))
    return buffer.getvalue()


def as_text(draw, rows, marks, days):
    spell_time = draw(
        st.sampled_from(
            [
                f"{{:{days} %H:%M:%S}}".format,
                f"{{:{days} %I:%M:%S %p}}".format,
                dt.datetime.isoformat,
                lambda time: (time + dt.timedelta(hours=2)).isoformat() + "+02:00",
                seconds,
                lambda time: seconds(time) * 1000,
            ][: 2 if TELLING in rows else None]
        )
    )
    grouping, suffix = draw(st.sampled_from(["", ","])), draw(st.sampled_from(["", ".0", " "]))
    order = draw(st.permutations(range(5)))
    table = [[draw(st.sampled_from([name, name.upper(), f" {name} "])) for name in NAMES]]
    for user, item, amount, time, note in rows:
        user = user + suffix if user in USERS[:3] else user
        table.append([user, item, format(amount, grouping).translate(marks), spell_time(time), note])
    separator, end = draw(st.sampled_from([",", ";", "\t", "|", " "])), draw(st.sampled_from(["\n", "\r\n"]))
    buffer = io.StringIO()
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    if separator == " ":
        quoting = csv.QUOTE_ALL  # or an empty cell would vanish
    writer = csv.writer(buffer, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([row[i] for i in order] for row in table)
    text = (
        draw(st.sampled_from(["", end, f"Sales report{end}{end}"]))
        + buffer.getvalue()
        + draw(st.sampled_from(["", end]))
    )
    data = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    return gzip.compress(data) if draw(st.booleans()) else data


@settings(max_examples=80)
@given(ROWS, st.data())
def test_any_spelling_and_partitioning_gives_one_matrix(rows, data):
    draw = data.draw
    marks = draw(st.sampled_from([{}, str.maketrans(".,", ",.")]))
    days = draw(st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y"]))
    cuts = [0, *sorted(draw(st.lists(st.integers(0, len(rows)), max_size=3))), len(rows)]
    parts = [rows[start:stop] for start, stop in pairwise(cuts)]
    files = [as_parquet(draw, part) if draw(st.booleans()) else as_text(draw, part, marks, days) for part in parts]
    files.insert(draw(st.integers(0, len(files))), as_text(draw, [TELLING], marks, days))

    sums, times = defaultdict(float), []
    for user, item, amount, time, _ in [*rows, TELLING]:
        if user is not None:
            sums[user, item] += amount
            times.append(time)
    with tempfile.TemporaryDirectory() as folder:
        for i, content in enumerate(files):
            Path(folder, f"part-{i}").write_bytes(content)
        log = read_log(folder, "user id", "item", "amount", time="sold")
        if draw(st.booleans()):
            log = replace(log, partitions=tuple((piece,) for pieces in log.partitions for piece in pieces))
        matrix = pivot(log)
        assert sorted(log.frame["time"].compute()) == sorted(times)
    found = matrix.to_scipy().todok().items()
    assert {(str(matrix.users[u]), str(matrix.items[i])): value for (u, i), value in found} == {
        pair: total for pair, total in sums.items() if total > 0
    }

import pytest

from daskrec import engine
from daskrec.ingest import Rows, inputs
from daskrec.ingest.text import records


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def whole():
    """All of a log as one Rows, whose account must add up."""

    def whole(log):
        rows = Rows.concat(engine.compute(log.tasks()))
        assert rows.read == len(rows) + sum(rows.dropped.values())
        return rows

    return whole


@pytest.fixture(scope="session")
def listed(whole):
    """A log as tuples: user, item, and where it has them value and ISO time."""

    def listed(log):
        rows = whole(log)
        columns = [rows.users.to_pylist(), rows.items.to_pylist()]
        if rows.values is not None:
            columns.append(rows.values.tolist())
        if rows.times is not None:
            columns.append([time.isoformat() for time in rows.times.view("datetime64[us]").tolist()])
        return list(zip(*columns, strict=True))

    return listed


@pytest.fixture
def tiny_partitions(monkeypatch):
    """Makes a file of a few kilobytes large enough to be split."""
    monkeypatch.setattr(inputs, "PARTITION_ROWS", 100)
    monkeypatch.setattr(inputs, "machine_cores", lambda: 1)
    monkeypatch.setattr(records, "MAX_LINE", 256)
    monkeypatch.setattr(records, "BLOCK", 2048)

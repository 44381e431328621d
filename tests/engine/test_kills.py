"""A worker that is killed in the middle of a task changes no result."""

import pytest

from daskrec.io.synthetic import purchases
from workflows.bench.kills import ROUNDING, killing, largest_difference, two_mortal_workers, whole_job


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    purchases(20_000, users=4000, items=100).write(folder / "log")
    with two_mortal_workers() as client:
        yield client, folder / "log", whole_job(folder / "log", folder)


@pytest.mark.parametrize(("task", "spared"), [("pivot-users", 1), ("partial-sums", 32), ("save", 0), ("rank", 0)])
def test_the_saved_model_and_lists_are_the_same(undisturbed, tmp_path, task, spared):
    client, log, expected = undisturbed
    with killing(client, tmp_path, task, spared, delay=0.002):
        found = whole_job(log, tmp_path)
    assert largest_difference(found, expected) < ROUNDING
    assert not list(tmp_path.rglob("*partial*"))

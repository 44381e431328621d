"""Checkpoints, and input that changes under a running job."""

import pandas as pd
import pytest

import daskrec
from daskrec.engine.progress import listening
from daskrec.matrix import shuffle
from daskrec.registry import MODELS
from tests.clusters import processes, until
from tests.samples import log_of, quick, shop

ROWS = shop()
ITERATIVE = [
    name for name, model in MODELS.items() if name != "auto" and {"iterations", "epochs"} & {*model.setting_names()}
]


def at_step(stage, step, action):
    def listen(current):
        if current.name.startswith(stage) and current.done == step and not current.finished:
            action()

    return listening(listen)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ITERATIVE)
def test_an_interrupted_fit_resumes_to_the_same_model(name, tmp_path):
    log = log_of(ROWS, "rating")
    with at_step("train", 2, interrupt), pytest.raises(KeyboardInterrupt):
        quick(name).fit(log, checkpoint=tmp_path)
    assert (tmp_path / "daskrec.json").exists()
    resumed, expected = quick(name).fit(daskrec.pivot(log, blocks=3), checkpoint=tmp_path), quick(name).fit(log)
    pd.testing.assert_frame_equal(resumed.item_factors, expected.item_factors, atol=1e-3)
    assert len(resumed.history) == len(expected.history)
    pd.testing.assert_frame_equal(quick(name).fit(log, checkpoint=tmp_path).history, resumed.history)


def test_a_checkpoint_from_other_data_or_settings_is_refused(tmp_path):
    quick("nmf").fit(log_of(ROWS), checkpoint=tmp_path)
    with pytest.raises(daskrec.DaskrecError, match="made with other data"):
        quick("nmf").fit(log_of(ROWS[1:]), checkpoint=tmp_path)
    with pytest.raises(daskrec.DaskrecError, match="made with seed=0, not 1"):
        quick("nmf", seed=1).fit(log_of(ROWS), checkpoint=tmp_path)
    with pytest.raises(daskrec.DaskrecError, match="made with model='nmf'"):
        quick("implicit-als").fit(log_of(ROWS), checkpoint=tmp_path)


def test_the_same_command_resumes_after_the_client_and_then_the_scheduler_is_killed(tmp_path):
    ROWS.to_parquet(tmp_path / "log.parquet")
    manifest = tmp_path / "checkpoint" / "daskrec.json"
    settings = "--model", "implicit-als", "--factors", 6, "--regularization", 2, "--iterations", 60
    paths = "--checkpoint", manifest.parent, "--out", tmp_path / "model"
    command = "daskrec", "train", tmp_path / "log.parquet", "--user", "user", "--item", "item", *settings, *paths

    def train_until_a_new_checkpoint():
        before = manifest.read_text() if manifest.exists() else ""
        client = running.start(*command, "--scheduler", running.address)
        until(lambda: manifest.exists() and manifest.read_text() != before)
        return client

    with processes(tmp_path) as running:
        running.start_scheduler()
        running.start_worker()
        train_until_a_new_checkpoint().kill()
        client = train_until_a_new_checkpoint()
        running.scheduler.kill()
        assert client.wait(300) == 1
        said = (tmp_path / f"process-{len(running.started) - 1}" / "log").read_text()
        assert "connection to the scheduler was lost" in said
        assert "Traceback" not in said
        assert not (tmp_path / "model").exists()
        assert running.start(*command, "--no-dashboard").wait(300) == 0
    expected = quick("implicit-als", iterations=60).fit(daskrec.read_log(ROWS, user="user", item="item"))
    pd.testing.assert_frame_equal(daskrec.load(tmp_path / "model").user_factors, expected.user_factors, atol=1e-3)


def test_a_log_that_changes_after_it_is_read_does_not_reach_either_orientation(tmp_path):
    ROWS.to_parquet(tmp_path / "log.parquet")
    log = daskrec.read_log(tmp_path / "log.parquet", user="user", item="item", value="value", time="time")
    with at_step("pivot", 1, lambda: shop(seed=1).to_parquet(tmp_path / "log.parquet")):
        matrix = daskrec.pivot(log, blocks=3)
    assert matrix.digest == daskrec.pivot(log_of(ROWS)).digest
    assert (matrix.by_item.whole().pairs.values == matrix.to_scipy().T.tocsr().data).all()
    with pytest.raises(daskrec.DaskrecError, match="has changed"):
        daskrec.pivot(log)


def test_rows_lost_in_a_shuffle_stop_the_job(monkeypatch):
    whole = shuffle._Partitioned.run

    def without_the_first(*args):
        *columns, guests = whole(*args)
        return shuffle._Rows(*(column[1:] for column in columns), guests)

    monkeypatch.setattr(shuffle._Partitioned, "run", without_the_first)
    with pytest.raises(daskrec.DaskrecError, match="3,000 rows went into a shuffle and 2,999 came out"):
        daskrec.pivot(log_of(ROWS))

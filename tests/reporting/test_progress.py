"""The figures of a running stage, and what the command line prints of them."""

import logging
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

import daskrec
from daskrec import engine
from daskrec.engine import progress
from daskrec.reporting import compiling
from daskrec.reporting.figures import charts_of, compact, duration
from daskrec.reporting.performance import report_place
from daskrec.reporting.tracking import Tracker
from tests.samples import log_of, shop


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(progress.Stage, "seconds", property(lambda _: now.seconds))
    return now


@pytest.fixture
def tracks():
    seen = {}
    with progress.listening(Tracker(lambda track: seen.update({track.stage.name: track}))):
        yield seen


def test_the_pace_leaves_out_the_first_iteration_once_there_is_a_second(clock, tracks):
    with engine.stage("train", 10, rows_per_step=1000) as stage:
        track = tracks["train"]
        assert (track.rows_per_second, track.seconds_left) == (None, None)
        clock.seconds = 20
        stage.advance(loss=3.0)
        assert (track.rows_per_second, track.seconds_left) == (50, 180)
        for clock.seconds in 22, 24:
            stage.advance(loss=2.0, change=1.0, validation_rmse=0.91234567)
        clock.seconds = 25
        shown = track.shown()
        assert track.seconds_left == 13
    assert [shown[key] for key in ("steps", "share", "rate")] == ["3/10", 0.3, "500"]
    assert shown["figures"] == "loss 2  validation RMSE 0.91235"
    clock.seconds = 99
    assert [track.shown()[key] for key in ("state", "share", "took")] == ["done", 1, "25.0 s"]


def test_iterations_from_a_checkpoint_do_not_count_towards_the_pace(clock, tracks):
    with engine.stage("train", 10) as stage:
        for clock.seconds in 0, 0, 0, 0, 0, 30, 32:
            stage.advance(loss=1.0)
        assert tracks["train"].seconds_left == 6


def test_stages_nest_and_only_those_that_raise_are_stopped(tracks):
    with engine.stage("outer"):
        try:
            with engine.stage("failing"):
                raise KeyError
        except KeyError:
            with engine.stage("recovering"):
                pass
    found = {name: (track.depth, track.state) for name, track in tracks.items()}
    assert found == {"outer": (0, "done"), "failing": (1, "stopped"), "recovering": (1, "done")}


def test_a_stage_that_is_cut_short_counts_only_for_what_it_did(tracks):
    with pytest.raises(KeyError), engine.stage("outer", plan={"fit": 8, "save": 2}), engine.stage("fit", 4) as stage:
        stage.advance()
        raise KeyError
    assert tracks["outer"].share == pytest.approx(0.2)


def test_curves_of_one_measure_share_a_chart():
    history = [
        {"iteration": 1, "loss": 9, "train_rmse": 1.0, "validation_rmse": float("nan"), "seconds": 2, "note": "x"},
        {"iteration": 2, "loss": 8, "train_rmse": 0.5, "validation_rmse": 0.7, "seconds": 2, "note": None},
    ]
    assert charts_of(history) == {
        "loss": {"loss": [(1, 9), (2, 8)]},
        "RMSE": {"train RMSE": [(1, 1.0), (2, 0.5)], "validation RMSE": [(2, 0.7)]},
    }


def test_durations_and_counts_are_short():
    assert [duration(s) for s in (0.04, 59.6, 61, 3599.7, 7500)] == [
        "0.0 s",
        "1 min 00 s",
        "1 min 01 s",
        "1 h 00 min",
        "2 h 05 min",
    ]
    assert [compact(count) for count in (12, 1500, 10_400_000, 2e9)] == ["12", "1.5k", "10.4M", "2.0G"]


def test_the_library_logs_its_stages_and_prints_nothing(caplog, capsys):
    with caplog.at_level(logging.DEBUG, "daskrec"):
        daskrec.ImplicitALS(factors=4, iterations=2).fit(log_of(shop()))
    records = [record for record in caplog.records if record.name == "daskrec"]
    stages = [record.args[0] for record in records if record.levelno == logging.INFO]
    assert stages == ["read", "encode ids", "pivot", "train implicit-als"]
    assert sum("loss" in record.getMessage() for record in records if record.levelno == logging.DEBUG) == 2
    assert capsys.readouterr() == ("", "")
    assert not logging.getLogger("daskrec").handlers


@pytest.fixture
def train(tmp_path):
    shop().to_csv(tmp_path / "log.csv", index=False)
    model = ["--model", "implicit-als", "--factors", "4", "--iterations", "3", "--out", tmp_path / "model"]
    columns = ["--user", "user", "--item", "item", "--value", "value"]
    return [sys.executable, "-m", "daskrec", "train", tmp_path / "log.csv", *columns, *model, "--dashboard-port", "0"]


def piped(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_pipe_gets_one_plain_line_a_stage_and_nothing_from_dask(train, tmp_path, workers):
    done = piped(*train, "--workers", workers, "--performance-report", tmp_path / "report.html", FORCE_COLOR="1")
    link, *lines = (line for line in done.stderr.splitlines() if line != compiling.MESSAGE)
    assert re.fullmatch(r"Dashboard: http://127\.0\.0\.1:\d+/daskrec", link)
    stages = [re.fullmatch(r"([a-z -]+?) +(?:\d+ min )?[\d.]+ s(  loss [\d,.]+)?", line) for line in lines]
    assert [stage and stage[1] for stage in stages] == ["read", "encode ids", "pivot", "train implicit-als", "save"]
    assert done.stdout.startswith("Read 3,000 rows")
    assert "solve-users" in (tmp_path / "report.html").read_text("utf-8")


def test_quiet_prints_no_progress(train):
    assert piped(*train, "--quiet", "--json").stderr == ""


def test_a_terminal_gets_bars_and_its_cursor_back(train):
    ours, theirs = pytest.importorskip("pty").openpty()
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "80", "PYTHONIOENCODING": "utf-8"}
    environment.pop("NO_COLOR", None)
    with subprocess.Popen(train, stdout=subprocess.DEVNULL, stderr=theirs, env=environment) as job:
        os.close(theirs)
        written = b""
        with pytest.raises(OSError), open(ours, "rb", buffering=0) as screen:  # noqa: PTH123
            while True:
                if not (chunk := screen.read(4096)):
                    raise OSError  # how the end of a terminal shows differs between systems
                written += chunk
    text = written.decode()
    assert job.returncode == 0
    assert re.search(r"train implicit-als .*━.* \d/3", text)
    assert "to come: save" in text
    assert text.count("\x1b[?25l") == text.count("\x1b[?25h") > 0


ONE_KERNEL = """
import sys
from daskrec import cluster

def work():
    import numpy as np
    from daskrec.kernels.csr import Csr
    from daskrec.kernels.hashing import digest_entries

    return digest_entries(*Csr.empty(1), np.zeros(0, np.int64), 0)

if __name__ == "__main__":
    if sys.argv[1] == "here":
        work()
    else:
        with cluster(workers=2, dashboard_port=None) as client:
            client.gather([client.submit(work, workers=worker, pure=False) for worker in client.nthreads()])
"""


def test_the_first_run_says_once_that_it_compiles_and_the_second_does_not(tmp_path):
    (script := tmp_path / "job.py").write_text(ONE_KERNEL)
    said = f"{compiling.MESSAGE}\n"
    assert piped(sys.executable, script, "workers", NUMBA_CACHE_DIR=str(tmp_path / "a")).stderr == said
    assert piped(sys.executable, script, "here", NUMBA_CACHE_DIR=str(tmp_path / "a")).stderr == ""
    assert piped(sys.executable, script, "here", NUMBA_CACHE_DIR=str(tmp_path / "b")).stderr == said


LATE_REPORT = """
import sys
import distributed
import daskrec

def report_while_closing(client_id, dask_scheduler):
    stream = dask_scheduler.client_comms[client_id]
    close = stream.close

    async def close_and_report():
        await close()
        dask_scheduler.log_event("daskrec-compiling", ["a worker", False, True])
        print("reported")

    stream.close = close_and_report

if __name__ == "__main__":
    if sys.argv[1] == "ours":
        with daskrec.cluster(workers=2, dashboard_port=None) as client:
            client.run_on_scheduler(report_while_closing, client.id)
    else:
        with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
            with distributed.Client(cluster) as client:
                daskrec.watch(client)
                client.run_on_scheduler(report_while_closing, client.id)
"""


@pytest.mark.parametrize("client", ["ours", "theirs"])
def test_a_worker_that_reports_its_compiling_while_the_client_closes_prints_nothing(tmp_path, client):
    (script := tmp_path / "job.py").write_text(LATE_REPORT)
    done = piped(sys.executable, script, client)
    assert (done.stdout, done.stderr) == ("reported\n", "")


def test_the_performance_report_replaces_only_a_web_page(tmp_path):
    (tmp_path / "folder.html").mkdir()
    for name, cause in ("log.csv", "ends in .html"), ("folder.html", "is a folder"):
        with pytest.raises(daskrec.DaskrecError, match=cause):
            report_place(tmp_path / name)

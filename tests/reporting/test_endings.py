"""A page that is kept open while real commands finish, fail, are stopped or are killed."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.reporting.helpers import free_port, stage_rows
from tests.samples import shop

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

# The command line as it is, but it waits for a line of input as the stage named by HOLD begins.
HELD = """
import os, sys
from daskrec.cli import main
from daskrec.engine import progress

def hold(stage):
    if stage.name == os.environ["HOLD"] and stage.done == 1 and not stage.finished:
        print("held", flush=True)
        sys.stdin.readline()

progress.listeners.append(hold)
main()
"""


@pytest.fixture
def train(tmp_path, page):
    shop().to_csv(tmp_path / "log.csv", index=False)
    port = free_port()
    arguments = ["train", tmp_path / "log.csv", "--user", "user", "--item", "item", "--time", "time"]
    arguments += ["--model", "implicit-als", "--factors", "4", "--iterations", "3", "--out", tmp_path / "model"]

    @contextmanager
    def held(stage, *more):
        command = [sys.executable, "-c", HELD, *arguments, "--dashboard-port", str(port), *more]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, env=os.environ | {"HOLD": stage}, text=True, **pipes) as job:
            try:
                assert job.stdout.readline() == "held\n", job.stderr.read()
                if page.url == "about:blank":
                    page.goto(f"http://127.0.0.1:{port}/daskrec")
                expect(page.locator("#state")).to_have_text("Running")
                expect(page.locator("#stage")).to_have_text(stage)
                yield job
            finally:
                job.kill()

    return held


def expect_closed(page, state):
    expect(page.locator("#notice")).to_contain_text("has closed")
    expect(page.locator("#state")).to_have_text(state)
    expect(page.locator("tr.running, tr.upcoming")).to_have_count(0)
    expect(page.locator("#left")).to_have_text("–")
    assert page.title() == f"{state} · daskrec"


def test_a_job_finishes_and_the_next_one_fails_with_its_own_task_stream(page, train):
    with train("train implicit-als") as job:
        expect(page.locator("#command")).to_have_text("daskrec train")
        expect(page.locator("tr.upcoming th")).to_have_text(["save"])
        expect(page.locator("#scope")).to_have_text("Time left")
        expect(page.locator("#left")).to_contain_text("about")
        job.communicate("\n")
    assert job.returncode == 0
    expect_closed(page, "Finished")
    assert stage_rows(page) == dict.fromkeys(["read", "encode ids", "pivot", "train implicit-als", "save"], "done")
    expect(page.locator("tr", has_text="train implicit-als")).to_contain_text("3/3")
    expect(page.locator("#task-names")).to_contain_text("solve-users 3 tasks")
    expect(page.locator("#message")).to_be_hidden()

    with train("read", "--since", "2099-01-01") as job:
        _, printed = job.communicate("\n")
    expect_closed(page, "Failed")
    expect(page.locator("#message")).to_have_text(printed.partition("Error: ")[2].strip())
    expect(page.locator("#message")).to_contain_text("no usable rows")
    expect(page.locator("#task-names")).to_contain_text("read-and-encode")
    expect(page.locator("#task-names")).not_to_contain_text("solve-users")
    expect(page.locator("circle")).to_have_count(0)


@pytest.mark.skipif(os.name == "nt", reason="Windows sends Ctrl-C to every process of the console")
@pytest.mark.parametrize(("sent", "state"), [("SIGINT", "Stopped"), ("SIGKILL", "Contact lost")])
def test_a_job_that_is_cut_short_is_not_left_running(page, train, sent, state):
    with train("train implicit-als") as job:
        job.send_signal(getattr(signal, sent))
        job.wait()
    expect_closed(page, state)
    assert list(stage_rows(page).items())[-2:] == [("pivot", "done"), ("train implicit-als", "stopped")]


SCRIPT_WITHOUT_WITH = """
import sys, daskrec
from daskrec import engine

client = daskrec.cluster(dashboard_port=int(sys.argv[1]))
with engine.stage("first"):
    print("held", flush=True)
input()
raise KeyError("oops")
"""


@pytest.mark.parametrize(("killed", "state"), [(False, "Failed"), (True, "Contact lost")])
def test_a_script_that_dies_between_stages_has_not_finished(page, killed, state):
    port = free_port()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", SCRIPT_WITHOUT_WITH, str(port)], text=True, **pipes) as job:
        try:
            assert job.stdout.readline() == "held\n", job.stderr.read()
            page.goto(f"http://127.0.0.1:{port}/daskrec")
            expect(page.locator("#state")).to_have_text("Idle")
            if not killed:
                job.communicate("\n")
        finally:
            job.kill()
    expect_closed(page, state)
    expect(page.locator("#message")).to_contain_text("did not say" if killed else "KeyError: 'oops'")

"""The time left for a whole job, on a clock that the tests move."""

import time
from itertools import pairwise
from types import SimpleNamespace

import pytest

import daskrec
from daskrec import engine
from daskrec.auto import stages
from daskrec.cli import progress as terminal
from daskrec.engine import progress
from daskrec.reporting import compiling, estimate
from daskrec.reporting.estimate import Countdown
from daskrec.reporting.figures import roughly
from daskrec.reporting.tracking import Tracker
from tests.reporting.helpers import until
from tests.samples import log_of, shop

PLAN = {"read": 1, "train": 10, "save": 0.2}


class Job:
    """Keeps the estimate that each second of a job would show."""

    def __init__(self):
        self.now = 0.0
        self.estimates = []

    def follow(self, plan):
        self.tracker = Tracker(lambda track: None, plan)
        self.countdown = Countdown(self.tracker.job)
        return progress.listening(self.tracker)

    def work(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.estimates.append(self.countdown.seconds())

    def steps(self, name, count, seconds):
        with engine.stage(name, count) as stage:
            for _ in range(count):
                self.work(seconds)
                stage.advance()


@pytest.fixture
def job(monkeypatch):
    job, starts = Job(), {}
    monkeypatch.setattr(progress.Stage, "seconds", property(lambda stage: job.now - starts.setdefault(stage, job.now)))
    monkeypatch.setattr(progress, "listeners", [lambda stage: stage.seconds])  # a stage starts when that is first read
    for module in estimate, compiling:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: job.now))
    monkeypatch.setattr(compiling, "clock", compiling.CompileTimer())
    return job


@pytest.mark.parametrize("reading", [2, 5, 10])
def test_the_estimate_covers_the_whole_job_and_is_steady_though_the_plan_is_rough(job, reading):
    with job.follow(PLAN):
        job.steps("read", 8, reading)
        with engine.stage("train", plan={"fold 1": 2, "fold 2": 1, "fold 3": 1, "final fit": 3}):
            for name, fits in ("fold 1", 6), ("fold 2", 4), ("fold 3", 2), ("final fit", 8):
                with engine.stage(name, fits) as fold:
                    for _ in range(fits):
                        job.steps("train implicit-als", 10, 2)
                        fold.advance()
        job.steps("save", 1, 5)
    ratios = [(found or 0) / (job.now - second) for second, found in enumerate(job.estimates)]
    assert sum(0.5 <= ratio <= 2 for ratio in ratios) > 0.75 * len(ratios)
    known = [found for found in job.estimates if found and found > 30]
    assert all(0.75 < later / earlier < 1.33 for earlier, later in pairwise(known))


def test_on_many_ratings_the_estimate_allows_for_a_final_fit_on_more_than_the_sample(job):
    models = ["explicit-als"]
    with job.follow({}), engine.stage("train auto", plan=stages.fit_on_ratings(models, False, sampled_share=0.01)):
        job.steps(stages.VALIDATE, 4, 10)
        job.steps(stages.FINAL, 15, 40)
    assert all(300 < found < 1200 for found in job.estimates[10:40])


def test_compiling_does_not_count_towards_the_estimate(job):
    with job.follow(PLAN), engine.stage("read", 2) as stage:
        assert job.countdown.seconds() is None
        compiling.clock.switch("here", True)
        compiling.clock.switch("worker", True)
        job.work(60)
        compiling.clock.switch("here", False)
        job.work(30)
        compiling.clock.switch("worker", False)
        job.work(5)
        stage.advance()
        assert job.countdown.seconds() == pytest.approx(5 + 10 * 10.2)


def test_a_worker_that_is_lost_while_compiling_stops_counting(job):
    compiling.clock.switch("worker", True)
    job.now = 1000
    assert (compiling.clock.running, compiling.clock.seconds) == (False, compiling.LONGEST)


def test_a_skipped_stage_is_no_longer_to_come(job):
    with job.follow(PLAN), engine.stage("train"):
        assert list(job.tracker.job.upcoming) == ["save"]


@pytest.mark.parametrize(("steps", "left"), [(None, 50), (3, 20), (100, 50)])
def test_a_time_limit_bounds_the_estimate(job, steps, left):
    with job.follow({}), engine.stage("tune", steps, time_limit=60) as stage:
        job.now += 10
        stage.advance()
        assert job.countdown.seconds() == left


def test_an_estimate_has_few_digits():
    texts = [roughly(seconds).removeprefix("about ") for seconds in (0.1, 12.4, 43, 58, 100, 427, 3590, 8000)]
    assert texts == ["1 s", "12 s", "45 s", "1 min", "1.5 min", "7 min", "1 h 00 min", "2 h 10 min"]


def test_a_pipe_gets_a_line_now_and_then_during_a_long_stage(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "LONGEST_SILENCE", 0.05)
    lines = []

    def printed():
        lines.extend(line for line in capsys.readouterr().err.splitlines() if "left" in line)
        return len(lines) >= 2

    with terminal.showing_progress(PLAN), engine.stage("train", plan={"fit": 1}), engine.stage("fit", 10_000) as stage:
        time.sleep(0.01)
        stage.advance(loss=2.0)
        until(printed)
    assert lines[0].startswith("  after ")
    assert ": train > fit 1/10,000, loss 2, about " in lines[0]


@pytest.mark.parametrize("kind", ["value", "rating"])
def test_auto_runs_the_stages_that_it_plans_and_no_two_fits_have_one_name(kind):
    begun = {}
    with progress.listening(Tracker(lambda track: begun.update({track: None}))):
        daskrec.Auto().fit(log_of(shop(rows=6000), kind))
    paths = [track.path for track in begun if track.stage.name.endswith("-als")]
    assert len(paths) == len(set(paths)) > 3
    for track in begun:
        if track.stage.plan:
            inside = [other.stage.name for other in begun if other.parent is track]
            planned = [name for name in inside if name in track.stage.plan]
            assert planned == list(track.stage.plan), track.path
